//! GPUs that the machine has, and OpenCL does not list.

use std::fs;
use std::path::Path;

use nix::unistd::{AccessFlags, eaccess};

use super::findings::{Finding, Status};
use crate::device::{DeviceInfo, DeviceKind, hidden_gpu_advice};

/// PCI classes: display controllers, and the accelerators that have no display.
const GPU_CLASSES: [&str; 2] = ["0x03", "0x12"];

struct Vendor {
    pci_id: &'static str,
    name: &'static str,
    kernel_drivers: &'static [&'static str],
    /// Device nodes that its OpenCL driver opens, and the command that makes each.
    nodes: &'static [(&'static str, &'static str)],
    install: &'static str,
}

const NVIDIA: Vendor = Vendor {
    pci_id: "0x10de",
    name: "NVIDIA",
    kernel_drivers: &["nvidia"],
    nodes: &[("dev/nvidiactl", "nvidia-smi -L"), ("dev/nvidia-uvm", "nvidia-modprobe -u -c 0")],
    install: "apt install nvidia-driver nvidia-opencl-icd (Ubuntu: ubuntu-drivers install)",
};
const AMD: Vendor = Vendor {
    pci_id: "0x1002",
    name: "AMD",
    kernel_drivers: &["amdgpu"],
    nodes: &[("dev/dri/renderD128", "modprobe amdgpu"), ("dev/kfd", "modprobe amdgpu")],
    install: "apt install rocm-opencl-icd (from AMD's own repository: rocm-opencl-runtime)",
};
const INTEL: Vendor = Vendor {
    pci_id: "0x8086",
    name: "Intel",
    kernel_drivers: &["i915", "xe"],
    nodes: &[("dev/dri/renderD128", "modprobe i915")],
    install: "apt install intel-opencl-icd",
};

/// `root` holds sys/ and dev/.
pub fn check(root: &Path, devices: &[DeviceInfo]) -> Vec<Finding> {
    let gpus: Vec<&DeviceInfo> = devices.iter().filter(|device| device.kind == DeviceKind::Gpu).collect();
    let is_listed = |vendor: &Vendor| gpus.iter().any(|gpu| gpu.to_string().contains(vendor.name));
    let mut findings = Vec::new();
    for vendor in [NVIDIA, AMD, INTEL].iter().filter(|vendor| !is_listed(vendor)) {
        // A container may have NVIDIA's nodes and no view of the bus.
        let advice = hidden_gpu_advice(devices).filter(|_| vendor.name == NVIDIA.name && root == Path::new("/"));
        let drivers = vendor.bound_drivers(root);
        if drivers.is_empty() && advice.is_none() {
            continue;
        }
        findings.push(match (vendor.obstacle(root, &drivers), advice) {
            (None, Some(advice)) => Finding::from_message(Status::Warning, "gpu", advice),
            (obstacle, _) => {
                let (cause, fix) = obstacle.unwrap_or(("no driver for it is registered".into(), vendor.install.into()));
                let message = format!("an {} GPU is present, but OpenCL does not list it: {cause}", vendor.name);
                Finding::new(Status::Warning, "gpu", message, fix)
            }
        });
    }
    if findings.is_empty() && gpus.is_empty() && !devices.is_empty() {
        findings.push(Finding::ok("gpu", "none found, so filters run on the CPU"));
    }
    findings
}

impl Vendor {
    /// The kernel driver of each of its GPUs, or "none".
    fn bound_drivers(&self, root: &Path) -> Vec<String> {
        let slots = fs::read_dir(root.join("sys/bus/pci/devices")).into_iter().flatten().flatten();
        let is_ours = |slot: &fs::DirEntry| {
            let read = |file| fs::read_to_string(slot.path().join(file)).unwrap_or_default();
            read("vendor").trim() == self.pci_id && GPU_CLASSES.iter().any(|class| read("class").starts_with(class))
        };
        let driver = |slot: fs::DirEntry| {
            let link = slot.path().join("driver").read_link().unwrap_or_default();
            link.file_name().map_or("none".into(), |name| name.to_string_lossy().into_owned())
        };
        slots.filter(is_ours).map(driver).collect()
    }

    /// What would stop even a registered OpenCL driver, and the fix.
    fn obstacle(&self, root: &Path, drivers: &[String]) -> Option<(String, String)> {
        let fits = |driver: &String| self.kernel_drivers.contains(&driver.as_str());
        if let Some(driver) = drivers.first().filter(|_| !drivers.iter().any(fits)) {
            let wanted = self.kernel_drivers[0];
            let fix = format!("{}, then reboot or run: modprobe {wanted}", self.install);
            return Some((format!("its kernel driver is {driver}, not {wanted}"), fix));
        }
        self.nodes.iter().find_map(|(node, make)| {
            match eaccess(&root.join(node), AccessFlags::R_OK | AccessFlags::W_OK) {
                Ok(()) => None,
                Err(nix::Error::ENOENT) => Some((format!("/{node} is missing"), format!("sudo {make}"))),
                Err(_) => Some((
                    format!("this user may not open /{node}"),
                    "sudo usermod -aG render,video $USER, and log in again".into(),
                )),
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_step_towards_a_working_gpu_gets_its_own_fix() {
        let root = tempfile::tempdir().unwrap();
        let root = root.path();
        let plug = |slot: &str, vendor: &str, class: &str| {
            let slot = root.join("sys/bus/pci/devices").join(slot);
            fs::create_dir_all(&slot).unwrap();
            fs::write(slot.join("vendor"), format!("{vendor}\n")).unwrap();
            fs::write(slot.join("class"), format!("{class}\n")).unwrap();
            slot
        };
        let assert_says = |cause: &str, fix: &str| {
            let [finding] = &check(root, &[])[..] else { panic!("{:?}", check(root, &[])) };
            assert!(finding.message.contains(cause) && finding.fix.as_ref().unwrap().contains(fix), "{finding}");
        };
        let bind = |slot: &Path, driver: &str| {
            let _ = fs::remove_file(slot.join("driver"));
            std::os::unix::fs::symlink(format!("../../drivers/{driver}"), slot.join("driver")).unwrap();
        };

        // An Intel network card, and a server's ASPEED console.
        plug("0000:01:00.0", "0x8086", "0x020000");
        plug("0000:02:00.0", "0x1a03", "0x030000");
        assert!(check(root, &[]).is_empty());
        let gpu = plug("0000:03:00.0", "0x10de", "0x030200");
        assert_says("driver is none, not nvidia", "nvidia-driver");
        bind(&gpu, "nouveau");
        assert_says("driver is nouveau", "nvidia-driver");
        bind(&gpu, "nvidia");
        assert_says("/dev/nvidiactl is missing", "nvidia-smi");
        fs::create_dir(root.join("dev")).unwrap();
        fs::write(root.join("dev/nvidiactl"), "").unwrap();
        assert_says("/dev/nvidia-uvm is missing", "nvidia-modprobe -u");
        fs::write(root.join("dev/nvidia-uvm"), "").unwrap();
        assert_says("no driver for it is registered", "nvidia-opencl-icd");
    }
}
