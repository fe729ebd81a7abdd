//! Devices that OpenCL drives: the only user of opencl3.

mod api;
pub mod cache;
pub mod headers;
mod kernels;
mod list;
mod loaded;
mod mailbox;
mod open;
mod parcel;
mod slot;
mod timing;
mod warm_up;

pub use headers::PLAIN_HEADERS;
pub use list::{hidden_gpu_advice, list_devices, prepare_environment};
pub use open::open;
pub use warm_up::warm_cache;
