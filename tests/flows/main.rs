//! Flows, streams and fragments, on real OpenCL.

#[path = "../support/mod.rs"]
mod support;

mod receiver;
mod wire;

mod caps;
mod downloads;
mod evasion;
mod fragments;
mod long_matches;
mod properties;
mod reading;
mod table;
