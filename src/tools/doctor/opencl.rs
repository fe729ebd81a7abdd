//! The OpenCL loader and the drivers that are registered with it.

use std::path::{Path, PathBuf};
use std::{env, fs};

use super::findings::{Finding, Status, shell_word};
use crate::device::{DeviceInfo, list_devices};
use crate::error::Error;
use crate::text;

const LONGEST_ICD_FILE: u64 = 4096;

/// What starting OpenCL in this process gave.
pub struct Runtime {
    pub devices: Vec<DeviceInfo>,
    failure: Option<Error>,
    /// The files that are mapped afterwards, which tells how far it got.
    libraries: Vec<PathBuf>,
}

impl Runtime {
    pub fn start() -> Self {
        let listed = list_devices();
        let maps = fs::read_to_string("/proc/self/maps").unwrap_or_default();
        let libraries = maps.lines().filter_map(|line| Some(line[line.find('/')?..].into())).collect();
        Self { failure: listed.as_ref().err().cloned(), devices: listed.unwrap_or_default(), libraries }
    }

    pub fn has_pocl(&self) -> bool {
        self.loaded("libpocl").is_some()
    }

    /// Versions are ignored, as a library is named by a link to its file.
    fn loaded(&self, library: &str) -> Option<&PathBuf> {
        let stem = |path: &Path| Some(path.file_name()?.to_str()?.split(".so").next()?.to_owned());
        let wanted = stem(Path::new(library))?;
        self.libraries.iter().find(|path| stem(path).as_ref() == Some(&wanted))
    }

    pub fn check(&self) -> Vec<Finding> {
        let mut findings = Vec::new();
        match self.loaded("libOpenCL") {
            Some(path) => findings.push(Finding::ok("loader", path.to_string_lossy())),
            None if self.devices.is_empty() => {
                let fix = "apt install ocl-icd-libopencl1 (elsewhere the package is ocl-icd)";
                return vec![Finding::new(Status::Problem, "loader", "libOpenCL.so.1 cannot be loaded", fix)];
            }
            None => return vec![Finding::ok("loader", "a driver is loaded in its place")],
        }
        findings.extend(registrations().iter().map(|file| self.check_driver(file)));
        findings.extend(self.failure.iter().map(|error| Finding::from_message(Status::Problem, "driver", error)));
        findings
    }

    /// A device without them is passed over, so it is a problem only where there is no other.
    pub fn check_atomics(&self, device: &DeviceInfo) -> Option<Finding> {
        let status = if self.devices.iter().any(|other| other.has_atomics) { Status::Warning } else { Status::Problem };
        let message = format!("{}: {device} lacks 64-bit atomics, so it cannot run filters", device.index);
        let fix = "install its maker's OpenCL driver or, for the CPU: apt install pocl-opencl-icd";
        (!device.has_atomics).then(|| Finding::new(status, "device", message, fix))
    }

    fn check_driver(&self, file: &Path) -> Finding {
        let path = file.to_string_lossy();
        let word = shell_word(&path);
        match text::read_string(file, LONGEST_ICD_FILE).as_deref().map(str::trim) {
            Ok(library) if self.loaded(library).is_some() => Finding::ok("driver", format!("{path}: {library}")),
            Ok(library) => Finding::new(
                Status::Warning,
                "driver",
                format!("{path} names {}, which is missing or did not start", text::quote(library)),
                format!("reinstall that driver, or forget it: rm {word}"),
            ),
            Err(error) => {
                let message = format!("cannot read {path}: {error}");
                Finding::new(Status::Warning, "driver", message, format!("chmod a+r {word}"))
            }
        }
    }
}

/// The files that tell the loader of drivers.
fn registrations() -> Vec<PathBuf> {
    let given = ["OCL_ICD_VENDORS", "OPENCL_VENDOR_PATH"].into_iter().filter_map(env::var_os).find(|to| !to.is_empty());
    let entries = fs::read_dir(given.unwrap_or("/etc/OpenCL/vendors".into())).into_iter().flatten().flatten();
    let mut files: Vec<PathBuf> =
        entries.map(|entry| entry.path()).filter(|path| path.extension().is_some_and(|end| end == "icd")).collect();
    files.sort();
    files
}
