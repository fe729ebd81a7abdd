//! A config's ports: checked against each other and the chain, and then opened.

mod capture_threads;
mod files;
mod live;
mod opened;
mod relays;
mod reload;
mod routes;
mod tenures;

pub use capture_threads::settle_threads;
pub use files::{Claims, file_ports};
pub use live::{LivePorts, expected_ports};
pub use opened::{Handed, OpenPorts, Opening};
pub use relays::Relays;
pub use routes::describe_routes;
pub use tenures::{Tenures, relays_of};
