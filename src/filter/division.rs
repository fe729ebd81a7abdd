//! Whether, and how, several devices or lanes can share a chain's work without changing its verdicts.

use super::chain::Chain;
use super::link::Link;
use super::number::show;
use super::parameter::Parameter;
use super::records::Record;
use super::types::Role;
use crate::error::Result;
use crate::text::quote;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Division {
    /// No filter remembers anything, so any device can judge any batch.
    Batches,
    /// Each flow belongs to one device. Where fragments must stay with their flows, so does each pair of hosts.
    Flows,
}

impl Chain {
    /// Refuses a chain whose state would be split wrongly: each device would have a limit of its own.
    pub fn division(&self) -> Result<Division> {
        let stateful =
            self.links.iter().find(|link| link.remembers() || link.flows.fragments || link.definition.reads_hello);
        let Some(stateful) = stateful else { return Ok(Division::Batches) };
        for (index, link) in self.links.iter().enumerate() {
            let has_state = link.remembers()
                || self.links.iter().any(|other| other.remembers() && link.shares_whole_buffer_with(other));
            let whole = link.definition.parameters.iter().find(|parameter| matches!(parameter.role, Role::PerBatch(_)));
            let part = || format!("{} leaves each device only part of a batch", quote(&stateful.name));
            let rewriter = self.links[..index].iter().find(|earlier| earlier.definition.writes_packet);
            let obstacle = match (&link.definition.per_flow, rewriter) {
                _ if link.definition.stage.is_some() => Some("its thresholds and xbits span flows".to_owned()),
                _ if whole.is_some() => whole.map(|ours| format!("{} is for a whole batch, and {}", ours.name, part())),
                (None, _) if !has_state && link.definition.raw.is_some() => {
                    Some(format!("it is a raw kernel that is not declared PER_FLOW, and {}", part()))
                }
                (_, Some(rewriter)) if has_state || link.flows.has_flows() || link.definition.reads_hello => {
                    Some(format!("{} rewrites its flows", quote(&rewriter.name)))
                }
                _ if !has_state => None,
                (None, _) => Some("its state is not declared PER_FLOW".to_owned()),
                (Some(conditions), _) => link.unmet(conditions).map(|(parameter, wanted)| {
                    format!("its state is per flow only with {} = {}", parameter.name, show(wanted))
                }),
            };
            if let Some(obstacle) = obstacle {
                let name = quote(&link.name);
                return Err(link.settings.place.invalid(format!(
                    "the filter {name} cannot be divided among several devices, as {obstacle}; use one device"
                )));
            }
        }
        Ok(Division::Flows)
    }

    /// Whether a filter must have one batch at a time, though live batches are judged side by side.
    pub fn takes_turns(&self, filter: usize) -> bool {
        let keeps_order = |link: &Link| {
            let is_memory = |ours: &Parameter| ours.is_state() && ours.implied.is_none();
            let definition = &link.definition;
            definition.reads_hello
                || definition.order_key.is_some()
                || definition.raw.is_some()
                || definition.parameters.iter().any(is_memory)
        };
        // A flow's slot must stay its own from the question that finds it until the last that counts on that.
        let mut sharers = self.links.iter().filter(|link| link.flows.has_flows()).enumerate();
        let asks_again = |(place, link): (usize, &Link)| {
            let is_stream = link.flows.stream.is_some();
            keeps_order(link)
                || (is_stream && !link.definition.prepasses.is_empty())
                || (place > 0 && (is_stream || link.flows.has_volumes))
        };
        keeps_order(&self.links[filter]) || (self.links[filter].flows.has_flows() && sharers.any(asks_again))
    }
}

impl Link {
    /// Statistics are summed over the devices, and the flow table is divided with the flows, so neither counts.
    fn remembers(&self) -> bool {
        self.definition.stage.is_some()
            || self.definition.parameters.iter().any(|parameter| parameter.is_state() && !parameter.follows_flows())
    }
}

impl Parameter {
    fn is_state(&self) -> bool {
        matches!(&self.role, Role::State(element) if element.record != Some(Record::Statistic))
    }
}
