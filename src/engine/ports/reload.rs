//! What a reload cannot change, and what it can change only in a pause.

use std::path::Path;

use super::live::LivePorts;
use crate::config::{Config, Port, Processor};
use crate::error::{Error, Result};

impl LivePorts {
    /// Refuses a change to the keys that hold for the life of the process. `path` is the new config's.
    pub fn check_reload(&self, path: &Path, new: &Config) -> Result<()> {
        match fixed_changes(&self.config, new).join(", ") {
            changes if changes.is_empty() => Ok(()),
            changes => Err(Error::invalid(format!(
                "{}: a change to {changes} needs a restart; run `pktsieve ctl restart`, or undo it",
                path.display()
            ))),
        }
    }

    /// Whether the same threads and sockets serve both.
    pub fn are_wired_like(&self, other: &Self) -> bool {
        let is_same = |(ours, theirs): (&Port, &Port)| {
            (&ours.name, &ours.kind, ours.to, &ours.cpus, ours.is_automatic)
                == (&theirs.name, &theirs.kind, theirs.to, &theirs.cpus, theirs.is_automatic)
        };
        let has_xdp = self.config.ports.iter().any(Port::is_xdp);
        (self.config.ports.len(), self.openings()) == (other.config.ports.len(), other.openings())
            && self.config.ports.iter().zip(&other.config.ports).all(is_same)
            && (self.rewrites == other.rewrites || !has_xdp)
    }
}

fn fixed_changes(old: &Config, new: &Config) -> Vec<String> {
    macro_rules! compare {
        ($($field:ident)*) => {{
            let Processor { devices, $($field),* } = &old.processor;
            [("device", *devices != new.processor.devices), $((stringify!($field), *$field != new.processor.$field)),*]
        }};
    }
    let keys = compare! {
        max_delay busy_poll on_failure deadline wait batch_size batches_in_flight work_group transfer
    };
    let mut changes: Vec<_> =
        keys.iter().filter(|(_, differs)| *differs).map(|(key, _)| format!("processor.{key}")).collect();
    changes.extend((old.is_relayed != new.is_relayed).then(|| "while_down".to_owned()));
    changes.extend((old.offload != new.offload).then(|| "offload".to_owned()));
    let needs_programs = |config: &Config| config.offload && config.ports.iter().any(Port::receives_from_interface);
    changes.extend(
        (old.offload && needs_programs(new) && !needs_programs(old)).then(|| "interfaces, with offload,".to_owned()),
    );
    let endpoints =
        |config: &Config| (config.control.socket.clone().unzip().0, config.control.metrics.clone().unzip().0);
    let (ours, theirs) = (endpoints(old), endpoints(new));
    changes.extend((ours.0 != theirs.0).then(|| "control.socket".to_owned()));
    changes.extend((ours.1 != theirs.1).then(|| "control.metrics".to_owned()));
    changes
}
