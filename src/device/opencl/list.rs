//! Finding OpenCL devices, and the one that the user asked for.

use std::path::Path;
use std::sync::Mutex;

use opencl3::device::{CL_DEVICE_TYPE_ALL, CL_DEVICE_TYPE_CPU, CL_DEVICE_TYPE_GPU};
use opencl3::platform::{Platform, get_platforms};

use super::api::failure;
use crate::config::Selector;
use crate::device::boundary::{DeviceInfo, DeviceKind};
use crate::error::{Error, Result};
use crate::process::{is_our_variable, set_variable_unless_given};
use crate::text::{printable, quote};

const ATOMICS: [&str; 2] = ["cl_khr_int64_base_atomics", "cl_khr_int64_extended_atomics"];

pub struct Listed {
    pub info: DeviceInfo,
    pub handle: opencl3::device::Device,
    /// The same CPU, running kernels in the calling thread.
    pub twin: Option<opencl3::device::Device>,
}

/// Sets the variables that steer OpenCL's start. It does nothing once a second thread exists.
pub fn prepare_environment() {
    // PoCL's in-thread device, beside the usual one.
    set_variable_unless_given("POCL_DEVICES", "basic pthread");
    // The `oclgrind` command preloads its runtime, which loading libOpenCL by name would pass by.
    let preloaded = std::env::var("LD_PRELOAD").unwrap_or_default();
    if let Some(oclgrind) = preloaded.split([':', ' ']).find(|library| library.contains("liboclgrind-rt")) {
        set_variable_unless_given("OPENCL_DYLIB_PATH", oclgrind);
    }
}

fn describe(platform: &Platform, handle: opencl3::device::Device) -> opencl3::Result<Listed> {
    let kind = match handle.dev_type()? {
        bits if bits & CL_DEVICE_TYPE_GPU != 0 => DeviceKind::Gpu,
        bits if bits & CL_DEVICE_TYPE_CPU != 0 => DeviceKind::Cpu,
        _ => DeviceKind::Other,
    };
    let (name, platform) = (printable(handle.name()?.trim()), printable(platform.name()?.trim()));
    let shares_memory = kind == DeviceKind::Cpu && platform == "Portable Computing Language";
    let extensions = handle.extensions()?;
    let info = DeviceInfo {
        index: 0,
        in_thread: shares_memory && (name.starts_with("basic") || name.starts_with("cpu-minimal")),
        name,
        kind,
        platform,
        driver: printable(handle.driver_version()?.trim()),
        compute_units: handle.max_compute_units()?,
        memory: handle.global_mem_size()?,
        largest_buffer: handle.max_mem_alloc_size()?,
        shares_memory,
        has_atomics: ATOMICS.iter().all(|wanted| extensions.split_whitespace().any(|name| name == *wanted)),
    };
    Ok(Listed { info, handle, twin: None })
}

/// Every device, or why there is none.
pub fn list_devices() -> Result<Vec<DeviceInfo>> {
    Ok(list()?.into_iter().map(|listed| listed.info).collect())
}

pub fn list() -> Result<Vec<Listed>> {
    // Some drivers crash when two threads start them at once.
    static START_UP: Mutex<()> = Mutex::new(());
    let _alone = START_UP.lock();
    let platforms = get_platforms().unwrap_or_default();
    let mut devices = Vec::new();
    for platform in &platforms {
        for id in platform.get_devices(CL_DEVICE_TYPE_ALL).unwrap_or_default() {
            devices.push(describe(platform, id.into()).map_err(failure("describe a device"))?);
        }
    }
    if let Some(twin) =
        devices.iter().position(|device| device.info.in_thread).filter(|_| is_our_variable("POCL_DEVICES"))
    {
        let twin = devices.remove(twin);
        match devices.iter_mut().find(|device| device.info.shares_memory) {
            Some(threaded) => threaded.twin = Some(twin.handle),
            None => devices.push(twin),
        }
    }
    if devices.is_empty() {
        return Err(no_devices(&platforms));
    }
    devices.iter_mut().enumerate().for_each(|(index, device)| device.info.index = index);
    Ok(devices)
}

fn no_devices(platforms: &[Platform]) -> Error {
    let is_pocl = |platform: &Platform| platform.name().is_ok_and(|name| name.contains("Portable"));
    Error::failed(if platforms.iter().any(is_pocl) {
        "PoCL lists no device, as happens when it cannot write its cache; set POCL_CACHE_DIR to a writable folder"
    } else {
        "no OpenCL runtime with a device was found; install your GPU's OpenCL driver, or PoCL for the CPU \
         (Debian and Ubuntu: apt install ocl-icd-libopencl1 pocl-opencl-icd)"
    })
}

/// Advice for a machine whose NVIDIA GPU is not among the devices.
pub fn hidden_gpu_advice(devices: &[DeviceInfo]) -> Option<&'static str> {
    let is_listed = devices.iter().any(|device| device.platform.contains("NVIDIA"));
    (!is_listed && Path::new("/dev/nvidiactl").exists()).then_some(
        "an NVIDIA GPU is present, but OpenCL does not list it; register its driver with \
         `echo libnvidia-opencl.so.1 > /etc/OpenCL/vendors/nvidia.icd`",
    )
}

pub fn select<'a>(devices: &'a [DeviceInfo], selector: &Selector, some_taken: bool) -> Result<&'a DeviceInfo> {
    let matches = |device: &&DeviceInfo| match selector {
        Selector::Auto => true,
        Selector::Gpu => device.kind == DeviceKind::Gpu,
        Selector::Cpu => device.kind == DeviceKind::Cpu,
        Selector::Index(index) => device.index == *index,
        Selector::Name(part) => device.to_string().to_lowercase().contains(part),
    };
    let (usable, unusable): (Vec<_>, Vec<_>) = devices.iter().filter(matches).partition(|device| device.has_atomics);
    let lack = format!("lacks the 64-bit atomics that filters need ({})", ATOMICS.join(" and "));
    if let ([], [device, ..]) = (&*usable, &*unusable) {
        return Err(Error::invalid(format!(
            "{device} {lack}; choose another from `pktsieve devices`, or install its maker's OpenCL driver, or PoCL \
             for the CPU"
        )));
    }
    for device in unusable {
        // A GPU that goes unused is a surprise, and a second driver for the CPU is not.
        let level = if device.kind == DeviceKind::Gpu { log::Level::Warn } else { log::Level::Info };
        log::log!(level, "passing over {device}, which {lack}");
    }
    let found = match selector {
        Selector::Auto => usable.iter().find(|device| device.kind == DeviceKind::Gpu).or_else(|| {
            log::info!("found no GPU, so the filters run on the CPU");
            hidden_gpu_advice(devices).inspect(|advice| log::warn!("{advice}"));
            usable.first()
        }),
        _ => usable.first(),
    };
    found.copied().ok_or_else(|| {
        let listed: Vec<String> = devices.iter().map(|device| format!("{}: {device}", device.index)).collect();
        let (other, advice) = match some_taken {
            true => (" other", "list each device once"),
            false => ("", hidden_gpu_advice(devices).unwrap_or("install its OpenCL driver")),
        };
        let choices = if listed.is_empty() { String::new() } else { format!(", or choose from {}", listed.join("; ")) };
        Error::invalid(format!("no{other} OpenCL device matches {}; {advice}{choices}", quote(selector.to_string())))
    })
}
