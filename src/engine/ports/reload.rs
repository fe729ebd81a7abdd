//! What a reload cannot change.

use std::path::Path;

use super::live::LivePorts;
use super::routes::{self, Route};
use crate::config::{Config, Mode, Port, PortKind, Processor};
use crate::engine::plan::Plan;
use crate::error::{Error, Result};

impl LivePorts {
    /// Refuses a plan that the open ports cannot follow. `path` is its config's.
    pub fn check_reload(&self, path: &Path, plan: &Plan) -> Result<()> {
        let (routes, mut changes) = (routes::all(&plan.config, &plan.chain), fixed_changes(&self.config, &plan.config));
        if changes.is_empty() {
            changes = self.unmet_needs(plan, &routes);
        }
        if !changes.is_empty() {
            let (path, changes) = (path.display(), changes.join(", "));
            return Err(Error::invalid(format!("{path}: a change to {changes} needs a restart; restart, or undo it")));
        }
        let mut steered = routes.iter().filter(|route| route.filter.is_some());
        steered.try_for_each(|route| routes::check(route, &plan.config, &self.interfaces))
    }

    /// What a new chain would need of ports that were opened for the first.
    fn unmet_needs(&self, plan: &Plan, routes: &[Route]) -> Vec<String> {
        let reaches_interface = |routes, port| routes::reaches_interface(routes, port, &self.interfaces);
        let rewriter = plan.chain.links.iter().find(|link| link.definition.writes_packet);
        let rewriter = rewriter.filter(|_| !self.rewrites);
        let need = |(index, port): (usize, &Port)| match (&port.kind, rewriter) {
            (PortKind::Interface { mode: Mode::Xdp, .. } | PortKind::Nfqueue { .. }, Some(link)) => {
                Some(format!("the filter {} (it rewrites the packets of ports.{})", link.name, port.name))
            }
            (PortKind::Nfqueue { gso: true, .. }, _)
                if reaches_interface(routes, index) && !reaches_interface(&self.routes, index) =>
            {
                Some(format!("sending to an interface from ports.{} (it has gso)", port.name))
            }
            _ => None,
        };
        plan.config.ports.iter().enumerate().filter_map(need).collect()
    }
}

/// The keys that differ, among those that hold for the life of the process.
fn fixed_changes(old: &Config, new: &Config) -> Vec<String> {
    let mut changes = Vec::new();
    let same_port = |ours: &Port, theirs: &Port| {
        (&ours.name, &ours.kind, ours.receives, ours.sends, ours.to, &ours.cpus)
            == (&theirs.name, &theirs.kind, theirs.receives, theirs.sends, theirs.to, &theirs.cpus)
    };
    for (ours, theirs) in [(&old.ports, &new.ports), (&new.ports, &old.ports)] {
        let changed =
            ours.iter().enumerate().filter(|(at, port)| theirs.get(*at).is_none_or(|at| !same_port(port, at)));
        for name in changed.map(|(_, port)| format!("ports.{}", port.name)) {
            if !changes.contains(&name) {
                changes.push(name);
            }
        }
    }
    macro_rules! compare {
        ($($field:ident)*) => {{
            let Processor { devices, $($field),* } = &old.processor;
            [("device", *devices != new.processor.devices), $((stringify!($field), *$field != new.processor.$field)),*]
        }};
    }
    let keys = compare! {
        max_delay busy_poll on_failure deadline restart_after wait batch_size batches_in_flight work_group transfer
    };
    changes.extend(keys.iter().filter(|(_, differs)| *differs).map(|(key, _)| format!("processor.{key}")));
    changes.extend((old.is_relayed != new.is_relayed).then(|| "while_down".to_owned()));
    let endpoints =
        |config: &Config| (config.control.socket.clone().unzip().0, config.control.metrics.clone().unzip().0);
    let (ours, theirs) = (endpoints(old), endpoints(new));
    changes.extend((ours.0 != theirs.0).then(|| "control.socket".to_owned()));
    changes.extend((ours.1 != theirs.1).then(|| "control.metrics".to_owned()));
    changes
}
