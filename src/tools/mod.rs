//! What the commands do beside `run` and `replay`. Nothing here reads flags, or prints.

pub mod bench;
pub mod blind_spots;
mod captures;
pub mod doctor;
pub mod dump;
pub mod event_log;
pub mod explain;
pub mod extcap;
pub mod hunt;
mod inspector;
pub mod offloading;
mod story;
pub mod test;
pub mod top;
pub mod tune;
