//! Network interfaces and netfilter queues as sources and sinks.

mod backoff;
mod batcher;
mod bpf;
mod ethernet;
mod flow_name;
pub mod handover;
mod intake;
mod interface;
pub(super) mod ip;
mod lease;
pub mod netlink;
pub mod nfqueue;
mod offload;
pub mod packet;
mod pause;
mod pinned;
pub mod relay;
mod segment;
mod sockets;
mod tenure;
mod warnings;
mod watch;
pub mod xdp;

pub use batcher::{Batcher, Timing};
pub use bpf::Programs;
pub use flow_name::FlowName;
pub use intake::{Inlet, MAX_FRAME, timestamp_now};
pub use interface::{Interface, State};
pub use lease::{Lease, RENEWAL_INTERVAL};
pub use pause::Pause;
pub use pinned::{cpus_near, move_to, try_cpu};
pub use tenure::Tenure;
