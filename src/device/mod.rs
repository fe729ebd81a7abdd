//! Runs launches on batches, and holds buffers. The rest of pktsieve knows a device only by the traits in `boundary`.

mod boundary;
#[cfg(test)]
pub mod fake;
mod opencl;
mod report;

pub use boundary::{Device, DeviceInfo, DeviceKind, Job, Load, LoadedChain, Tuning};
#[cfg(feature = "hot-loops")]
pub use opencl::headers::pack as pack_headers;
pub use opencl::{PLAIN_HEADERS, hidden_gpu_advice, list_devices, open, prepare_environment, warm_cache};
pub use report::check_report;
