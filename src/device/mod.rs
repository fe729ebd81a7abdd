//! Runs launches on batches, and holds buffers. The rest of pktsieve knows a device only by the traits in `boundary`.

mod boundary;
mod isolated;
mod opencl;
mod report;

#[cfg(test)]
pub use boundary::Compiled;
pub use boundary::{
    Answered, Device, DeviceInfo, DeviceKind, Host, Job, Load, LoadedChain, Questions, SLOWEST_BATCH, Trace, Tuning,
};
pub use isolated::{open_isolated, serve};
#[cfg(feature = "hot-loops")]
pub use opencl::headers::pack as pack_headers;
pub use opencl::{PLAIN_HEADERS, cache, hidden_gpu_advice, list_devices, open, prepare_environment, warm_cache};
pub use report::check_report;
