//! This process's capabilities and locked-memory limit, against what live ports need.

use std::env;

use indicatif::HumanBytes;
use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit};

use super::findings::{Finding, Status, shell_word};
use crate::config::{Config, Mode, PortKind};
use crate::process::status_field;

/// Its name and its bit.
type Capability = (&'static str, u32);

const NET_ADMIN: Capability = ("cap_net_admin", 12);
const NET_RAW: Capability = ("cap_net_raw", 13);
const IPC_LOCK: Capability = ("cap_ipc_lock", 14);
const SYS_ADMIN: Capability = ("cap_sys_admin", 21);
const BPF: Capability = ("cap_bpf", 39);

struct Held(u64);

impl Held {
    fn now() -> Self {
        Self(status_field("CapEff").and_then(|mask| u64::from_str_radix(&mask, 16).ok()).unwrap_or(0))
    }

    fn has(&self, capability: Capability) -> bool {
        self.0 >> capability.1 & 1 == 1 || capability == BPF && self.has(SYS_ADMIN)
    }
}

/// `locked_bytes` is what the config's AF_XDP ports lock.
pub fn check(config: Option<&Config>, locked_bytes: u64) -> Vec<Finding> {
    let held = Held::now();
    vec![capabilities(&held, config), locked_memory(&held, locked_bytes)]
}

fn needed_by(kind: &PortKind) -> &'static [Capability] {
    match kind {
        PortKind::Interface { mode: Mode::Packet, .. } => &[NET_RAW],
        PortKind::Interface { mode: Mode::Xdp, .. } => &[NET_RAW, NET_ADMIN, BPF],
        PortKind::Nfqueue { .. } => &[NET_ADMIN],
        PortKind::File { .. } | PortKind::Group { .. } => &[],
    }
}

fn capabilities(held: &Held, config: Option<&Config>) -> Finding {
    let is_needed = |capability: &Capability| {
        config.is_none_or(|config| {
            config.is_relayed
                || (config.offload && config.ports.iter().any(|port| matches!(port.kind, PortKind::Interface { .. })))
                || config.ports.iter().any(|port| needed_by(&port.kind).contains(capability))
        })
    };
    let names = |keep: &dyn Fn(&Capability) -> bool| {
        [NET_RAW, NET_ADMIN, BPF].into_iter().filter(keep).map(|(name, _)| name).collect::<Vec<_>>().join(",")
    };
    let missing = names(&|capability| is_needed(capability) && !held.has(*capability));
    let (status, message) = match config {
        None if !missing.is_empty() => {
            (Status::Note, format!("live ports may need {missing}, which `replay` does not"))
        }
        _ if !missing.is_empty() => (Status::Problem, format!("the ports need {missing}, which this process lacks")),
        _ if is_needed(&NET_RAW) && !held.has(NET_ADMIN) => {
            (Status::Warning, "without cap_net_admin, net.core.rmem_max caps the sockets' buffers".to_owned())
        }
        _ => return Finding::ok("capabilities", "this process has all that the ports need"),
    };
    let wanted = names(&|capability| is_needed(capability) || *capability == NET_ADMIN);
    let program = shell_word(&env::current_exe().unwrap_or("pktsieve".into()).to_string_lossy());
    let fix = format!("use sudo or pktsieve.service, or let every user capture: sudo setcap {wanted}=ep {program}");
    Finding::new(status, "capabilities", message, fix)
}

fn locked_memory(held: &Held, needed: u64) -> Finding {
    let limit = getrlimit(Resource::RLIMIT_MEMLOCK).map_or(0, |(soft, _)| soft);
    if limit == RLIM_INFINITY || held.has(IPC_LOCK) {
        return Finding::ok("locked memory", "no limit applies");
    }
    let (limit_text, needed_text) = (HumanBytes(limit), HumanBytes(needed));
    if needed == 0 {
        return Finding::ok("locked memory", format!("the limit is {limit_text}, and only AF_XDP ports need more"));
    }
    let message = format!("the limit is {limit_text}, and the AF_XDP ports need up to {needed_text}");
    if needed <= limit {
        return Finding::ok("locked memory", message);
    }
    let fix = "sudo prlimit --pid $$ --memlock=unlimited (in a unit: LimitMEMLOCK=infinity)";
    Finding::new(Status::Problem, "locked memory", message, fix)
}
