//! The chain that a hunt runs, and what its events and alerts mean.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use indexmap::IndexSet;
use sha2::{Digest, Sha256};

use super::attribution::{Attribution, text_field};
use super::indicators::Indicators;
use super::marks;
use super::records::{Hit, Label};
use crate::batch::{Alert, Batch, Event, Findings, MAX_FILTERS, Origins};
use crate::config::{Audience, Config, Filter, Log};
use crate::engine::events::ends_of;
use crate::engine::{NO_PORT, Plan};
use crate::error::{Error, Result};
use crate::text::printable;

pub struct Quarry {
    pub plan: Plan,
    pub port: u8,
    /// Of all that the matches depend on.
    pub digest: Sha256,
    attribution: Option<Attribution>,
}

fn plan(mut config: Config) -> Result<Plan> {
    if config.filters.len() >= MAX_FILTERS {
        return Err(Error::invalid(format!(
            "finding conversations takes a filter too; use at most {}",
            MAX_FILTERS - 1
        )));
    }
    (config.log, config.offload) = (Log::default(), false);
    config.choose_events(Audience { follows_events: true, ..Audience::default() });
    marks::add_to(&mut config);
    Plan::new(config)
}

impl Quarry {
    /// A hit is a match of a filter with the action "event", or of any filter if none has it.
    pub fn of_chain(config: Config, port: u8) -> Result<Self> {
        let plan = plan(config)?;
        if let Some(link) = plan.chain.links.iter().find(|link| link.definition.writes_packet) {
            let remedy = "find the conversations without it, and replay them through it afterwards";
            return Err(link.settings.place.invalid(format!("{} rewrites packets; {remedy}", link.name)));
        }
        let Config { filters, tunnels, flows, .. } = &plan.config;
        let mut digest =
            Sha256::new_with_prefix(format!("{} {:?}", env!("CARGO_PKG_VERSION"), (filters, tunnels, flows, port)));
        for mut file in plan.chain.files().into_iter().filter(|path| path.is_file()).flat_map(std::fs::File::open) {
            let mut room = vec![0; 1 << 16];
            while let Ok(len @ 1..) = std::io::Read::read(&mut file, &mut room) {
                digest.update(&room[..len]);
            }
        }
        Ok(Self { plan, port, digest, attribution: None })
    }

    /// The config gives the devices.
    pub fn of_indicators(indicators: Indicators, config: Config) -> Result<Self> {
        let attribution = Attribution::new(indicators)?;
        let mut quarry = Self::of_chain(Config { filters: attribution.filters(), tunnels: true, ..config }, NO_PORT)?;
        attribution.indicators.all.iter().for_each(|indicator| quarry.digest.update(format!("{:?}", indicator.label)));
        Ok(Self { attribution: Some(attribution), ..quarry })
    }

    pub fn indicators(&self) -> Option<&Indicators> {
        self.attribution.as_ref().map(|attribution| &attribution.indicators)
    }

    /// Other filters, which see the same conversations.
    pub fn plan_beside(&self, filters: Vec<Filter>) -> Result<Plan> {
        plan(Config { filters, ..self.plan.config.clone() })
    }
}

/// Turns one part's matches into hits.
pub struct Hits<'a> {
    attribution: Option<&'a Attribution>,
    plan: Arc<Plan>,
    pub labels: IndexSet<Label>,
    /// By filter and rule, or by indicator: the label.
    known: HashMap<(u16, u32), usize>,
    /// Alerts that no packet stands for, each with its time.
    pub late: Vec<(u64, Hit)>,
}

impl<'a> Hits<'a> {
    pub fn new(quarry: &'a Quarry, plan: Arc<Plan>) -> Self {
        let (labels, known, late) = Default::default();
        Self { attribution: quarry.attribution.as_ref(), plan, labels, known, late }
    }

    /// By packet.
    pub fn of(&mut self, batch: &Batch) -> BTreeMap<usize, Vec<Hit>> {
        let mut hits = BTreeMap::<usize, Vec<Hit>>::new();
        for event in &batch.events {
            let (filter, packet) = (&batch.filters[usize::from(event.filter)], event.packet as usize);
            let name = || text_field(batch, event, b"name");
            if let Some(attribution) = self.attribution {
                for indicator in attribution.indicators_of(&filter.name, batch, event) {
                    let label = || attribution.indicators.all[indicator].label.clone();
                    let label =
                        *self.known.entry((0, indicator as u32)).or_insert_with(|| self.labels.insert_full(label()).0);
                    hits.entry(packet).or_default().push(Hit { label, name: name(), ends: ends(event) });
                }
            } else if filter.is_followed && !filter.runs_signatures {
                hits.entry(packet).or_default().push(Hit { name: name(), ..self.hit(event) });
            }
        }
        for Alert { packet, event, .. } in &batch.findings.alerts {
            if let Some(packet) = packet.filter(|_| self.is_followed(event)) {
                hits.entry(packet as usize).or_default().push(self.hit(event));
            }
        }
        self.add_late(&batch.findings);
        hits
    }

    pub fn add_late(&mut self, findings: &Findings) {
        for Alert { packet, event, time, .. } in &findings.alerts {
            if packet.is_none() && self.is_followed(event) {
                let hit = self.hit(event);
                self.late.push((*time, hit));
            }
        }
    }

    fn is_followed(&self, event: &Event) -> bool {
        self.plan.chain.links[usize::from(event.filter)].settings.action.event
    }

    fn hit(&mut self, event: &Event) -> Hit {
        let label = || self.labels.insert_full(label_of(&self.plan, event)).0;
        Hit {
            label: *self.known.entry((event.filter, event.rule)).or_insert_with(label),
            name: None,
            ends: ends(event),
        }
    }
}

fn ends(event: &Event) -> Option<crate::signatures::Ends> {
    (event.ip_version != 0).then(|| ends_of(event))
}

fn label_of(plan: &Plan, event: &Event) -> Label {
    let (filter, link) = (usize::from(event.filter), &plan.chain.links[usize::from(event.filter)]);
    let values = plan.bindings.as_ref().map_or(&[][..], |all| &all.0[filter].values);
    let rules = link.definition.rules.map(|at| &values[at]).or(values.iter().find(|it| it.signatures().is_some()));
    let (text, source) = match (rules.zip(event.rule()).and_then(|(rules, rule)| rules.of(rule as usize)), event.rule())
    {
        (Some(origin), _) => (
            origin.sid.map_or(String::new(), |sid| format!("sid {sid}: ")) + &origin.entry,
            origin.file.map_or(format!("entry {}", origin.line), |file| format!("{file}:{}", origin.line)),
        ),
        (None, Some(rule)) => (format!("rule {rule}"), link.settings.place.to_string()),
        (None, None) => (link.name.clone(), link.settings.place.to_string()),
    };
    Label { text: printable(&text), kind: printable(&link.name), source: printable(&source) }
}
