//! The commands that need no privileges, and users' own filters.

#[path = "../support/mod.rs"]
mod support;

mod answers;
mod bench;
mod chain;
mod commands;
mod devices;
mod files;
mod hunt;
mod links;
mod log;
mod many_ports;
mod model;
mod parser;
mod refusals;
mod user_filters;
