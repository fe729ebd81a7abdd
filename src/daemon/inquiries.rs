//! `ctl why` and `ctl flows`.

use std::net::IpAddr;

use super::arguments::logged;
use super::lists::table_at;
use super::loader::Loader;
use super::protocol::{Reason, Reasons};
use super::status::Status;
use crate::batch::RuleOrigin;
use crate::engine::events::ListedFlow;
use crate::error::{Error, Result};
use crate::process::lock;
use crate::table::Subject;

impl Status {
    pub(super) fn why(&self, subject: &str) -> Result<Reasons> {
        let (subject, plan) = (Subject::parse(subject).map_err(Error::invalid)?, self.pipeline.plan());
        self.check_judging()?;
        let mut reasons = Reasons::default();
        for found in plan.chain.parameters() {
            let Ok((_, table)) = table_at(&plan, found.slot) else { continue };
            let entries = table.entries_for(&subject);
            reasons.unasked.extend(entries.is_none().then(|| found.link.name.clone()));
            for (RuleOrigin { file, line, entry, .. }, is_exception) in entries.unwrap_or_default() {
                let end = lock(&table.terms).by_entry.get(&entry).copied();
                let end = end.filter(|_| file.as_deref() == Some(crate::table::ADDED));
                reasons.entries.push(Reason {
                    filter: found.link.name.clone(),
                    action: if is_exception {
                        "exception".into()
                    } else {
                        found.link.describe_action(plan.chain.dry_run)
                    },
                    seconds_left: end.map(|end| end.saturating_sub(super::stored_edits::now()).div_ceil(1000)),
                    entry,
                    file,
                    line,
                });
            }
        }
        reasons
            .unasked
            .extend(plan.chain.links.iter().filter(|link| link.runs_signatures()).map(|link| link.name.clone()));
        Ok(reasons)
    }

    pub(super) fn flows(&self, host: Option<IpAddr>) -> Vec<ListedFlow> {
        self.recorder.with_flows(|flows| flows.list(host))
    }
}

impl Loader {
    pub(super) fn forget(&mut self, id: u64) -> Result<String> {
        let Status { recorder, pipeline, .. } = &*self.status;
        let ends = recorder.with_flows(|flows| flows.find(id));
        let ends = ends.ok_or_else(|| Error::invalid(format!("no flow has the id {id}; take one from `ctl flows`")))?;
        pipeline.change_buffers(|buffers| buffers.forget_flow(&ends))?;
        recorder.with_flows(|flows| flows.forget(ends));
        Ok(logged(format!("forgot the flow {id}")))
    }
}
