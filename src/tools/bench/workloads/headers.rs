//! Small packets whose addresses and ports spread over the lists.

use std::net::Ipv4Addr;

use fastrand::Rng;

use super::block::{Block, IN_ACL, IN_EXPR, IN_IP_LIST};
use super::firewall::{Addresses, Flow, Rules, public_address};
use crate::frame::{Headers, TCP};

const FRAME_LEN: usize = 64;

pub const EXPRESSION: &str =
    "tcp and src net 64.0.0.0/3 and (dst port 22 or dst port 1433) and not src port 8080 and len < 99";

fn fits_expression(flow: &Flow) -> bool {
    flow.protocol == TCP && flow.addresses[0] >> 29 == 2 && matches!(flow.ports[1], 22 | 1433) && flow.ports[0] != 8080
}

/// Half of the packets lie within a rule, a quarter differ from one in a single field, and the rest come from
/// anywhere. One in a hundred is given a listed address.
pub fn block(bytes: u64, rules: &Rules, addresses: &Addresses, rng: &mut Rng) -> Block {
    Block::new(bytes, FRAME_LEN, |frame| {
        let (mut flow, side) = (rules.pick(rng), rng.usize(..2));
        let kind = rng.u8(..100);
        match kind {
            0..50 => {}
            50..62 => flow.ports[1] = rng.u16(..),
            62..75 => flow.addresses[side] ^= rng.u32(1..4096),
            75..99 => flow.addresses = [public_address(rng), public_address(rng)],
            _ => flow.addresses[side] = addresses.pick(rng),
        }
        write(frame, &flow);
        let is_listed = flow.addresses.iter().any(|&address| addresses.holds(address));
        let marks =
            [(is_listed, IN_IP_LIST), (kind < 50 || rules.matches(&flow), IN_ACL), (fits_expression(&flow), IN_EXPR)];
        marks.iter().filter(|(has_it, _)| *has_it).map(|(_, mark)| mark).sum()
    })
}

/// Only the IP header gets a checksum.
pub fn write(frame: &mut [u8], flow: &Flow) {
    let addresses = flow.addresses.map(|address| Ipv4Addr::from(address).into());
    Headers { is_summed: false, tcp_window: 0, ..Headers::new(addresses, flow.protocol, flow.ports) }.write(frame);
}
