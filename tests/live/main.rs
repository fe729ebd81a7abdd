//! `pktsieve run` on real sockets, in network namespaces that each test makes and removes. Needs root.

#[path = "../support/mod.rs"]
mod support;

mod ctl;
mod daemon;
mod disk;
mod frames;
mod memory_limit;
mod mode;
mod net;
mod sys;
mod systemd;
mod wire;

mod answers;
mod bad_days;
mod bans;
mod bridging;
mod broker;
mod control;
mod every_mode;
mod failure;
mod feeds;
mod file_ports;
mod filters;
mod handover;
mod log;
mod mtus;
mod nfqueue;
mod offloads;
mod overload;
mod port_changes;
mod ports;
mod recipes;
mod reload;
mod restart;
mod sending;
mod signatures;
mod stalls;
mod streams;
mod threads;
mod tunnels;
mod vlans;
mod while_down;
mod xdp;

use support::{PATIENCE, eventually};

/// A receive with a time-out fails when another test's child process ends at the wrong moment.
fn uninterrupted<T>(mut receive: impl FnMut() -> std::io::Result<T>) -> std::io::Result<T> {
    loop {
        match receive() {
            Err(error) if error.kind() == std::io::ErrorKind::Interrupted => {}
            result => return result,
        }
    }
}
