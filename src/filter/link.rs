//! One filter in a chain: its definition, with what the config says about it.

use toml::Value;

use super::definition::Definition;
use super::flows::{FLOWS_PER_BUCKET, FlowUse};
use super::number::{as_bool, as_integer};
use super::parameter::{Implied, Length, Parameter};
use super::records::OPENINGS_PER_BUCKET;
use super::safeguards::Safeguards;
use super::types::{Role, Scalar};
use crate::batch::Answer;
use crate::config::{self, Decision, FilterFile, Flows};
use crate::error::{Error, Place, Result};
use crate::text::{printable, quote, suggest};

/// One filter in a chain.
#[derive(Clone)]
pub struct Link {
    pub name: String,
    pub settings: config::Filter,
    pub definition: Definition,
    pub flows: FlowUse,
    /// Whether `check` loads it, which names every signature that is skipped.
    pub is_checked: bool,
    pub safeguards: Safeguards,
    pub(super) flow_limits: Flows,
}

/// A parameter of a filter in a chain, by their indices.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Slot {
    pub filter: usize,
    pub parameter: usize,
}

/// A parameter, with its place in the chain.
#[derive(Clone, Copy)]
pub struct ChainParameter<'a> {
    pub slot: Slot,
    pub link: &'a Link,
    pub parameter: &'a Parameter,
}

impl<'a> ChainParameter<'a> {
    pub(super) fn all(links: &'a [Link]) -> impl Iterator<Item = Self> {
        links.iter().enumerate().flat_map(|(filter, link)| {
            let parameters = link.definition.parameters.iter().enumerate();
            parameters.map(move |(at, parameter)| Self { slot: Slot { filter, parameter: at }, link, parameter })
        })
    }

    /// `FILTER.PARAMETER`
    pub fn full_name(&self) -> String {
        format!("{}.{}", self.link.name, self.parameter.name)
    }
}

/// One of a filter's tcpdump expressions.
pub struct Written<'a> {
    /// The parameter that takes it, or `None` for `when`.
    pub parameter: Option<usize>,
    pub(super) text: &'a str,
    pub(super) place: Place,
}

impl Link {
    pub(super) fn new(name: String, settings: config::Filter, definition: Definition, flows: &Flows) -> Result<Self> {
        let mut link = Self {
            name,
            settings,
            definition,
            flows: FlowUse::default(),
            is_checked: false,
            safeguards: Safeguards::default(),
            flow_limits: *flows,
        };
        link.take_stand_in()?;
        link.leave_drops_to_rules()?;
        link.name_shared_buffers()?;
        link.join_flows(flows);
        Ok(link)
    }

    /// Applies `ENTRY_IF`.
    fn take_stand_in(&mut self) -> Result<()> {
        let is_met = |(index, wanted): &(usize, Value)| {
            self.given(&self.definition.parameters[*index]).0.is_some_and(|given| means(given, wanted))
        };
        if let Some((_, entry)) = self.definition.stand_ins.iter().find(|(condition, _)| is_met(condition)) {
            let mut build = self.settings.build.clone();
            build.entry = Some(entry.clone());
            let chosen_by = self.definition.stand_ins.iter().map(|((index, _), _)| &self.definition.parameters[*index]);
            let chosen_by: Vec<String> = chosen_by.map(|parameter| parameter.name.clone()).collect();
            self.definition = Definition::load(&self.settings.file, &build, &self.settings.place)?;
            self.definition.chosen_by = chosen_by;
        }
        Ok(())
    }

    /// An alert is a match, and must not drop because that is every filter's default.
    fn leave_drops_to_rules(&mut self) -> Result<()> {
        let settings = &mut self.settings;
        if self.definition.stage.is_none() {
            return Ok(());
        } else if settings.sticky {
            return Err(settings
                .place
                .invalid("signatures cannot be sticky; a rule's drop holds for its flow already"));
        } else if settings.is_action_given
            && (settings.action.decision, settings.action.answer) == (Some(Decision::Drop), None)
            && !settings.invert
        {
            return Err(settings.place.invalid("each rule has its own action; remove \"drop\" from action, and name rules in the argument drop, or \"all\""));
        }
        settings.action.decision.take_if(|decision| *decision == Decision::Drop && !settings.invert);
        Ok(())
    }

    /// Applies the config's `share`.
    fn name_shared_buffers(&mut self) -> Result<()> {
        for (own, (name, place)) in &self.settings.share {
            let buffers = self.definition.parameters.iter_mut().filter(|ours| ours.role.global_element().is_some());
            let (found, others): (Vec<_>, Vec<_>) = buffers.partition(|ours| ours.name == *own);
            let parameter = found.into_iter().next().ok_or_else(|| {
                let remedy = suggest(own, others.iter().map(|other| &other.name));
                place.invalid(format!("share: the filter has no buffer {}; {remedy}", quote(own)))
            })?;
            parameter.shared = Some(name.clone());
        }
        Ok(())
    }

    /// Works out `flows`, and gives the filter the buffers that go with it.
    fn join_flows(&mut self, table: &Flows) {
        let is_declared =
            |conditions: &Option<Vec<_>>| conditions.as_ref().is_some_and(|all| self.unmet(all).is_none());
        let stream = is_declared(&self.definition.stream).then_some(table.memory);
        let has_notes = self.settings.sticky || stream.is_some() || self.definition.has_flow_state();
        let has_flows = has_notes || self.definition.counts_flows;
        let uses = FlowUse {
            fragments: has_flows || is_declared(&self.definition.fragment_ports),
            // One more serves packets that have no flow.
            slots: if has_flows { table.size.next_multiple_of(FLOWS_PER_BUCKET) + 1 } else { 0 },
            has_notes,
            has_volumes: self.definition.counts_flows,
            sticky: self.settings.sticky.then_some(self.settings.invert),
            stream,
            hello_slots: if self.definition.reads_hello {
                table.size.div_ceil(8).next_multiple_of(OPENINGS_PER_BUCKET)
            } else {
                0
            },
        };
        let parameters = &mut self.definition.parameters;
        for parameter in parameters.iter_mut().filter(|parameter| parameter.is_per_flow) {
            parameter.length = Some(Length::Fixed(uses.slots as u64));
        }
        use Implied::*;
        let all = [
            Notes,
            Streams,
            Volumes,
            Conflicts,
            PastCap,
            Midstream,
            FlowEvictions,
            DatagramEvictions,
            HelloVerdicts,
            UnreadHellos,
        ];
        parameters.extend(all.into_iter().filter_map(|implied| implied.parameter(uses)));
        self.flows = uses;
    }

    /// The config's value or else the default, and where to blame for it.
    pub fn given<'a>(&'a self, parameter: &'a Parameter) -> (Option<&'a Value>, Place) {
        let arg = self.settings.args.iter().find(|arg| arg.name == parameter.name);
        let place = arg.map_or(&self.settings.place, |arg| &arg.place);
        let place = Place::flag(format!("{place}: {}", parameter.name));
        (arg.map(|arg| &arg.value).or(parameter.default.as_ref()), place)
    }

    /// The first argument that needs a value and has none.
    pub fn missing_argument(&self) -> Option<&Parameter> {
        self.definition.arguments().find(|ours| ours.is_required() && self.given(ours).0.is_none())
    }

    /// The first of these parameters that does not have its wanted value.
    pub(super) fn unmet<'a>(&'a self, conditions: &'a [(usize, Value)]) -> Option<(&'a Parameter, &'a Value)> {
        let mut conditions = conditions.iter().map(|(index, wanted)| (&self.definition.parameters[*index], wanted));
        conditions.find(|&(parameter, wanted)| self.given(parameter).0.is_some_and(|given| !means(given, wanted)))
    }

    pub(super) fn missing(&self, parameter: &Parameter) -> Error {
        let what = match &parameter.role {
            Role::Table(kind) => format!("a file or a list of {}", kind.entries),
            Role::Signatures => "a file or a folder of rules".to_owned(),
            Role::State(_) => "its number of elements".to_owned(),
            Role::Input(_) => "a list or a file".to_owned(),
            Role::Scalar(Scalar::Rate) => "such as \"200pps\" or \"10Mbps\"".to_owned(),
            _ => format!("type {}", parameter.spelling),
        };
        let (filter, name) = (printable(&self.name), &parameter.name);
        self.settings.place.invalid(format!(
            "{filter} needs the argument {name} ({what}); add args = {{ {name} = ... }} in a config, or --arg {name}=..."
        ))
    }

    pub fn runs_signatures(&self) -> bool {
        self.definition.stage.is_some()
    }

    pub(super) fn is_bundled(&self, name: &str) -> bool {
        matches!(&self.settings.file, FilterFile::Bundled(ours) if ours == name)
    }

    /// Whether a match can decide the rest of its flow.
    pub fn can_hold_flows(&self) -> bool {
        self.flows.sticks()
            || self.is_bundled("flow_cutoff")
            || self.definition.opening.is_some()
            || self.runs_signatures()
    }

    /// Whether the device tells the host of each match that it judges.
    pub fn reports_matches(&self) -> bool {
        self.settings.records_matches || (self.settings.lists_flows && self.can_hold_flows())
    }

    pub fn asks_host(&self) -> bool {
        self.flows.fragments || self.definition.opening.is_some() || self.definition.stage.is_some()
    }

    /// What a match comes to, in a word or two.
    pub fn describe_action(&self, is_dry_run: bool) -> String {
        let (settings, action) = (&self.settings, self.settings.action);
        let word = match (action.decision, action.answer) {
            (_, Some(Answer::Reject)) => "reject",
            (_, Some(Answer::Nxdomain)) => "nxdomain",
            (_, Some(Answer::Sinkhole(..))) => "sinkhole",
            (Some(Decision::Drop), _) => "drop",
            (Some(Decision::Forward), _) => "forward",
            (Some(Decision::To(_)), _) => "steer",
            (None, _) => "none",
        };
        let is_spared = action.decision == Some(Decision::Drop) && (is_dry_run || settings.dry_run);
        format!("{}{}{word}", if settings.invert { "no " } else { "" }, if is_spared { "would_" } else { "" })
    }

    /// A stream filter that does also drops the packets that it cannot vouch for.
    pub fn drops_matches(&self) -> bool {
        self.settings.action.decision == Some(Decision::Drop) && !self.settings.invert
    }

    /// Its `when`, then its arguments. One that is missing or no text counts as empty until binding refuses it.
    pub fn expressions(&self) -> impl Iterator<Item = Written<'_>> {
        let when = self.settings.when.iter();
        let when =
            when.map(|(text, place)| Written { parameter: None, text, place: Place::flag(format!("{place}: when")) });
        let parameters = self.definition.parameters.iter().enumerate();
        let arguments = parameters.filter(|(_, parameter)| matches!(parameter.role, Role::Scalar(Scalar::Expression)));
        when.chain(arguments.map(|(index, parameter)| {
            let (value, place) = self.given(parameter);
            Written { parameter: Some(index), text: value.and_then(Value::as_str).unwrap_or_default(), place }
        }))
    }

    /// Whether both reach a shared buffer in which one packet can see what another has written.
    pub fn shares_whole_buffer_with(&self, other: &Self) -> bool {
        let mut whole = self.definition.parameters.iter().filter(|ours| !matches!(ours.role, Role::Scratch(_)));
        whole.any(|ours| {
            let mut same = other.definition.parameters.iter().filter(|theirs| theirs.shared == ours.shared);
            ours.shared.is_some() && same.any(|theirs| !(ours.is_read_only && theirs.is_read_only))
        })
    }

    /// Whether the launch that acts on its verdicts may use a field that the parser fills in. Compilers keep the parser's
    /// loops even if none is used. `without_passes` asks about the `FILTER` alone.
    pub fn needs_parser(&self, without_passes: bool) -> bool {
        let reads = if without_passes { self.definition.entry_reads_packet } else { self.definition.reads_packet };
        let is_called_there =
            self.definition.opening.is_none() && self.definition.stage.is_none() && !self.flows.has_notes;
        self.reports_matches() || (is_called_there && reads)
    }
}

fn means(given: &Value, wanted: &Value) -> bool {
    match wanted {
        Value::Boolean(flag) => as_bool(given) == Some(*flag),
        Value::String(word) if given.as_str().is_some_and(|given| given.trim().eq_ignore_ascii_case(word)) => true,
        _ => given == wanted || as_integer(given).is_some_and(|number| Some(number) == as_integer(wanted)),
    }
}
