//! Reads a filter's file into a definition, and refuses one whose parts do not fit together.

use super::definition::{Definition, Function, MapStep, Tunable};
use super::directives::Directives;
use super::entries::Entries;
use super::lexer::{Kind, Token, tokens};
use super::number::Numeric;
use super::outline::{Outline, Signature, check_passes};
use super::parameter::Parameter;
use super::records::Record;
use super::source::Source;
use super::types::Role;
use crate::config::{Build, FilterFile};
use crate::error::{Place, Result};
use crate::text::quote;

impl Definition {
    pub fn load(file: &FilterFile, build: &Build, place: &Place) -> Result<Self> {
        let source = Source::load(file, build, place)?;
        let text = source.text.clone();
        let mut all = tokens(&text);
        all.retain(|token| token.offset >= source.start());
        let mut directives = Directives::of(&all);
        if let Some((name, offset)) = build.defines().find_map(|(name, _)| directives.fixed.get_key_value(name)) {
            let remedy = format!("put this line between `#ifndef {name}` and `#endif`");
            return Err(source.refuse(*offset, format!("{name} is also defined by {place}; {remedy}")));
        }
        directives.constants.extend(build.defines());
        let has_macros = directives.affect_later_text || build.defines().next().is_some();
        let tokens: Vec<Token> = all.into_iter().filter(|token| token.kind != Kind::Directive).collect();
        let mut outline = Outline::of(&tokens, &directives, &source)?;
        // A macro that a config can set may stand for a parameter's type.
        for name in build.defines().map(|(name, _)| name).chain(directives.defaults.iter().copied()) {
            let value =
                directives.constants.get(name).filter(|value| Numeric::named(value).is_some() && !value.is_empty());
            outline.aliases.extend(value.map(|value| (name, value.split(' ').collect())));
        }
        let entries = Entries::choose(&outline, build.entry.as_deref(), &source, place)?;
        let entry = entries.chosen;
        let is_pass = |found: &&Signature| !found.is_entry() && entries.needs_pass(found.marker.offset, &tokens);
        let passes: Vec<&Signature> = outline.signatures.iter().filter(is_pass).collect();
        check_passes(&passes, &source)?;
        if entry.raw.is_some() {
            if let Some(Signature { marker, .. }) = passes.first() {
                let complaint = format!("a raw kernel has no {}; make that a stage of its own", marker.text);
                return Err(source.refuse(marker.offset, complaint));
            }
            if directives.is_conditional(entry.marker.offset) {
                return Err(source.refuse(entry.marker.offset, "move the #if into the kernel's body"));
            }
        }

        let parameters = entry.parameters(1, &outline.aliases, &source)?;
        let pass = |marker, fixed| -> Result<Vec<Function>> {
            let marked = passes.iter().filter(|found| found.marker.text == marker);
            marked.map(|found| found.pass(fixed, &parameters, &outline.aliases, &source)).collect()
        };
        let spans: Vec<_> = outline.declarations.iter().map(|declaration| declaration.span.clone()).collect();
        let may_read = || has_macros || outline.signatures.len() > 1 || entry.reads_packet(&tokens);
        let body = tokens.partition_point(|token| token.offset < entry.marker.offset)
            ..tokens.partition_point(|token| token.offset < entry.end);
        let step = pass("MAP_STEP", 1)?.pop();
        let mut definition = Self {
            filter: Function { name: entry.name.to_owned(), parameters: (0..parameters.len()).collect() },
            raw: entry.raw.clone(),
            options: build.options(),
            declared: spans.iter().map(|span| &text[span.clone()]).collect(),
            doc: entry.doc.clone(),
            prepasses: pass("PREPASS", 1)?,
            scans: pass("SCAN", 3)?,
            order_key: pass("ORDER_KEY", 1)?.pop(),
            opening: pass("PKS_OPENING", 1)?.pop(),
            stage: pass("PKS_STAGE", 3)?.pop(),
            parameters,
            // A raw kernel parses for itself.
            reads_packet: entry.raw.is_none() && may_read(),
            entry_reads_packet: has_macros || entry.reads_packet(&tokens[body]),
            names: (!has_macros).then(|| outline.names.clone()),
            source,
            ..Self::default()
        };
        let mut declarations: Vec<_> =
            outline.declarations.iter().filter(|ours| entries.needs_declaration(ours)).collect();
        // The entry's own come last, and so prevail.
        declarations.sort_by_key(|declaration| entries.is_own(declaration.span.start));
        for declaration in declarations {
            declaration.apply(&mut definition, &outline.constants, &directives)?;
        }
        definition.settle_parameters().map_err(|why| definition.source.refuse(entry.marker.offset, why))?;
        if let Some(write) = tokens.iter().find(|token| token.text == "writable_data" && !definition.writes_packet) {
            let complaint = "this filter changes packets; put WRITES_PACKET on a line above it";
            return Err(definition.source.refuse(write.offset, complaint));
        }
        let is_map = |role: &Role| matches!(role, Role::State(element) if element.record == Some(Record::MapEntry));
        let has_map = definition.parameters.iter().any(|parameter| is_map(&parameter.role));
        if has_map && entry.raw.is_none() && definition.order_key.is_none() {
            let complaint = "packets would race for this filter's map; add an ORDER_KEY that returns map_order(), or map_ask() for a MAP_STEP";
            return Err(definition.source.refuse(entry.marker.offset, complaint));
        }
        if let Some(ask) = tokens.iter().find(|token| token.text == "map_ask" && entries.is_own(token.offset))
            && step.is_none()
        {
            return Err(definition.source.refuse(ask.offset, "nothing would answer this request; add a MAP_STEP"));
        }
        let step = step.map(|function| definition.settle_step(function)).transpose();
        definition.map_step = step.map_err(|why| definition.source.refuse(entry.marker.offset, why))?;
        definition.source.blank(&spans);
        // A raw kernel compiles only once its parameters are rewritten, and only the chosen one's are.
        let mut unused = outline.kernels.clone();
        unused.retain(|span| entry.raw.as_ref().is_none_or(|raw| raw.whole != *span));
        definition.source.blank_code(&unused);
        Ok(definition)
    }

    /// Finds the requests that a `MAP_STEP` answers.
    fn settle_step(&self, function: Function) -> std::result::Result<MapStep, &'static str> {
        let is_request = |number: &&usize| {
            let ours = &self.parameters[**number];
            matches!(&ours.role, Role::Scratch(element) if element.record == Some(Record::MapRequest))
                && !self.is_zeroed_by_host(ours)
        };
        match self.order_key.iter().flat_map(|key| &key.parameters).filter(is_request).collect::<Vec<_>>()[..] {
            [&request] => Ok(MapStep { function, request }),
            _ => Err(
                "its MAP_STEP has no requests; give the ORDER_KEY one `global map_request *`, declared only SCRATCH",
            ),
        }
    }

    /// Draws the conclusions that take several declarations, in whatever order they stand.
    fn settle_parameters(&mut self) -> std::result::Result<(), String> {
        if self.raw.as_ref().is_some_and(|raw| raw.group.len() > raw.range.len()) {
            return Err("its WORK_GROUP has more dimensions than its WORK_RANGE; give both the same number".into());
        }
        for parameter in &mut self.parameters {
            if let (Role::Scratch(element), Some(_)) = (&parameter.role, parameter.length) {
                parameter.role = Role::PerBatch(element.clone());
            }
            let is_whole_output =
                matches!(parameter.role, Role::PerBatch(_)) && (parameter.is_output || parameter.is_read_only);
            let complaint = match parameter.role {
                Role::Local(_) if self.raw.is_none() => "only a raw kernel has local memory; use a global pointer",
                Role::Local(_) if parameter.length.is_none() => "local memory needs a size; declare its LENGTH",
                _ if parameter.fetched.is_some() && !is_whole_output => "FETCH_BYTES needs an OUTPUT with a LENGTH",
                _ if parameter.is_transient() && parameter.is_read_only && parameter.shared.is_none() => {
                    "nothing could write it; remove the const, or declare it SHARED"
                }
                _ => continue,
            };
            return Err(format!("parameter {}: {complaint}", quote(&parameter.name)));
        }
        self.check_flow_use()?;
        for Tunable { name, parameter, values } in &self.tunables {
            if let Some((least, most)) = parameter.and_then(|index| self.parameters[index].range)
                && let Some(value) = values.iter().find(|value| !(least..=most).contains(&(**value as f64)))
            {
                return Err(format!("TUNE gives {name} the value {value}; keep to its RANGE, {least} to {most}"));
            }
        }
        Ok(())
    }

    /// Refuses what cannot go with the declarations about flows.
    fn check_flow_use(&self) -> std::result::Result<(), &'static str> {
        let is_ordered_by_flow = self.has_flow_state() || self.stream.is_some();
        let mut passed = self.prepasses.iter().chain(&self.scans).flat_map(|pass| &pass.parameters);
        let has_passes = self.order_key.is_some() || !self.prepasses.is_empty() || !self.scans.is_empty();
        let is_plain =
            |ours: &Parameter| matches!(ours.role, Role::State(_)) && ours.length.is_none() && ours.shared.is_none();
        let uses_flows = is_ordered_by_flow || self.counts_flows || self.fragment_ports.is_some();
        let sets = self.parameters.iter().filter(|ours| matches!(ours.role, Role::Signatures)).count();
        if self.raw.is_some() && uses_flows {
            Err("a raw kernel has no FLOW_STATE, FLOW_COUNTS, STREAM or FRAGMENT_PORTS; write a FILTER")
        } else if self.reads_hello && (uses_flows || has_passes || self.raw.is_some() || self.writes_packet) {
            Err("a filter with READS_HELLO is one FILTER, with no other pass, no use of flows and no WRITES_PACKET")
        } else if self.opening.is_some() && (is_ordered_by_flow || has_passes) {
            Err("a filter with a PKS_OPENING has no other pass, and no FLOW_STATE or STREAM")
        } else if sets != usize::from(self.stage.is_some())
            || (sets > 0 && (uses_flows || has_passes || self.opening.is_some()))
        {
            Err("a PKS_STAGE goes with one pks_signature_set, and with no other pass or use of flows")
        } else if is_ordered_by_flow && self.order_key.is_some() {
            Err("a filter with FLOW_STATE or STREAM gets its packets in each flow's order; remove the ORDER_KEY")
        } else if passed.any(|&index| self.parameters[index].is_per_flow) {
            Err("only the FILTER can take a FLOW_STATE parameter; hand the pre-pass's result over in a SCRATCH")
        } else if self.parameters.iter().any(|ours| ours.is_per_flow && !is_plain(ours)) {
            Err("a FLOW_STATE parameter has one element a flow; remove its other declarations")
        } else {
            Ok(())
        }
    }
}
