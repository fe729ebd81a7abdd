//! Binds a config's `args` to a filter's parameters.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use toml::Value;

use super::bound_table::BoundTable;
use super::buffers;
use super::definition::Definition;
use super::link::Link;
use super::lists::ListReader;
use super::number::{Numeric, as_bool, as_float, as_integer, show};
use super::parameter::{Length, Parameter};
use super::records::Record;
use super::safeguards::LastGood;
use super::traffic::Rate;
use super::types::{Element, Role, Scalar};
use super::value::{Bound, BoundValue};
use crate::config::{Port, find_egress, one_or_many, parse_duration};
use crate::error::{Error, Place, Result};
use crate::table::{self, Edits};
use crate::text::{printable, quote, suggest};

/// Asks the compiler for the size of a type that a filter's file defines.
pub type MeasureType<'a> = &'a dyn Fn(&Definition, &str) -> Result<usize>;

impl Link {
    /// A value for each parameter. `earlier` gives, by name, those of the filter that it replaces.
    pub fn bind<'a>(
        &self,
        ports: &[Port],
        measure: MeasureType,
        earlier: &dyn Fn(&str) -> Option<&'a BoundValue>,
    ) -> Result<Vec<BoundValue>> {
        let known = || self.definition.arguments().map(|parameter| &parameter.name);
        if let Some(stray) = self.settings.args.iter().find(|arg| !known().any(|name| *name == arg.name)) {
            let (filter, name, remedy) = (printable(&self.name), quote(&stray.name), suggest(&stray.name, known()));
            return Err(stray.place.invalid(format!("{filter} has no argument {name}; {remedy}")));
        }
        let bind = |parameter: &Parameter| self.bind_one(parameter, ports, measure, earlier(&parameter.name));
        self.definition.parameters.iter().map(bind).collect()
    }

    pub(super) fn bind_one(
        &self,
        parameter: &Parameter,
        ports: &[Port],
        measure: MeasureType,
        earlier: Option<&BoundValue>,
    ) -> Result<BoundValue> {
        let (value, place) = self.given(parameter);
        let size = |element: &Element| element.size().map_or_else(|| measure(&self.definition, &element.spelling), Ok);
        let zeroes = |element| {
            let elements = self.least_length(parameter, element);
            Ok(Bound::Buffer { initial: Vec::new(), elements, element_size: size(element)? })
        };
        let bound = match (&parameter.role, value) {
            (Role::Scratch(element), _) => Ok(Bound::Scratch { element_size: size(element)? }),
            (Role::Local(element), _) => {
                let elements = self.least_length(parameter, element).max(1) as usize;
                Ok(Bound::Local { bytes: elements.saturating_mul(size(element)?.max(1)) })
            }
            (Role::PerBatch(element), _) => zeroes(element),
            (Role::State(element), None) if parameter.length.is_some() => zeroes(element),
            // Another of its users may give it.
            (Role::Input(element) | Role::State(element), None) if parameter.shared.is_some() => zeroes(element),
            // The standard library keys this hash from the kernel's random source.
            (Role::Scalar(Scalar::Secret), None) => {
                Ok(Bound::Scalar(RandomState::new().hash_one(0).to_le_bytes().into()))
            }
            (_, None) => Err(self.missing(parameter)),
            (Role::Scalar(scalar), Some(value)) => encode(*scalar, parameter, value, ports, self.first_rate()?)
                .map(Bound::Scalar)
                .map_err(|complaint| place.invalid(complaint)),
            (Role::Signatures, Some(value)) => {
                return self
                    .safeguards
                    .before_compiling(|| 0)
                    .and_then(|()| self.bind_signatures(value, &place, earlier));
            }
            (Role::Table(kind), Some(value)) => {
                let bind =
                    |copies: Option<&LastGood>| self.bind_table((parameter, kind), value, &place, earlier, copies);
                return bind(None).or_else(|error| self.fall_back(error, bind));
            }
            (Role::Input(element) | Role::State(element), Some(value)) => {
                let buffer = buffers::Wanted {
                    numeric: element.numeric,
                    element_size: size(element)?,
                    least: self.least_length(parameter, element),
                    is_state: matches!(parameter.role, Role::State(_)),
                };
                buffer.bind(value, &self.settings.folder, &place)
            }
        };
        bound.map(BoundValue::new)
    }

    /// The rate that gives a burst its unit.
    fn first_rate(&self) -> Result<Option<Rate>> {
        let parse = |parameter| {
            let (value, place) = self.given(parameter);
            Rate::parse(value.ok_or_else(|| self.missing(parameter))?).map_err(|complaint| place.invalid(complaint))
        };
        self.definition.arguments().find(|ours| matches!(ours.role, Role::Scalar(Scalar::Rate))).map(parse).transpose()
    }

    fn least_length(&self, parameter: &Parameter, element: &Element) -> u64 {
        let declared = parameter.length.map_or(0, |length| self.number(length));
        declared.max(element.record.map_or(0, Record::least_length))
    }

    fn number(&self, length: Length) -> u64 {
        match length {
            Length::Fixed(number) => number,
            // A value that is no integer is refused when its own parameter is bound.
            Length::Argument(index) => {
                let value = self.given(&self.definition.parameters[index]).0.and_then(as_integer);
                value.and_then(|number| u64::try_from(number).ok()).unwrap_or(0)
            }
        }
    }

    /// How many of an output's `whole` bytes the host takes.
    pub fn fetched_bytes(&self, output: &Parameter, whole: usize, element_size: usize) -> Result<usize> {
        let bytes = output.fetched.map_or(whole, |bytes| self.number(bytes) as usize);
        if bytes > whole || !bytes.is_multiple_of(element_size) {
            let complaint = format!("cannot fetch {bytes} bytes; use a multiple of {element_size}, up to {whole}");
            return Err(self.given(output).1.invalid(complaint));
        }
        Ok(bytes)
    }

    /// Binds the last good copies of a list's files, if there are any.
    fn fall_back(&self, error: Error, bind: impl Fn(Option<&LastGood>) -> Result<BoundValue>) -> Result<BoundValue> {
        let Some(bound) = self.safeguards.last_good.as_ref().and_then(|copies| bind(Some(copies)).ok()) else {
            return Err(error);
        };
        log::error!("{error}");
        log::error!("{} starts with the list's last good copy; mend the list, and reload", quote(&self.name));
        Ok(bound)
    }

    /// An earlier table is kept if its list is unchanged, and its edits are kept in any case.
    fn bind_table(
        &self,
        (parameter, kind): (&Parameter, &'static table::Kind),
        value: &Value,
        place: &Place,
        earlier: Option<&BoundValue>,
        copies: Option<&LastGood>,
    ) -> Result<BoundValue> {
        let argument = |name| self.given(self.definition.parameters.iter().find(|it| it.name == name)?).0;
        let nocase = argument("nocase").and_then(as_bool).unwrap_or(false);
        let pcre = argument("syntax").and_then(Value::as_str) == Some("pcre");
        let streams = self.flows.stream.is_some();
        let is_trail = |it: &Parameter| it.is_per_flow && it.spelling.contains("regex_trail");
        let follows = self.definition.reads_stream && self.definition.parameters.iter().any(is_trail);
        let across_labels = argument("across_labels").and_then(as_bool).unwrap_or(false);
        let options = table::Options { nocase, across_labels, pcre, drops: self.drops_matches(), streams, follows };
        let running = earlier.and_then(|old| if let Bound::Table(old) = &**old { Some(&old.list) } else { None });
        let running = running.into_iter().flat_map(|list| list.all_files()).map(|file| (&*file.path, file)).collect();
        let (folder, safeguards) = (&self.settings.folder, &self.safeguards);
        let list = ListReader { kind, options, folder, place, safeguards, running, copies }.read(value)?;
        let builds_alike = |old| table::Options { drops: options.drops, ..old } == options;
        let edits = match earlier.map(|earlier| (earlier, &**earlier)) {
            Some((_, Bound::Table(old))) if old.kind.type_name != kind.type_name => Edits::default(),
            Some((same, Bound::Table(old))) if builds_alike(old.options) && old.list.has_lines_of(&list) => {
                return Ok(same.clone());
            }
            Some((_, Bound::Table(old))) => old.edits(),
            _ => safeguards.stored_edits.get(&parameter.name).cloned().unwrap_or_default(),
        };
        self.safeguards.before_compiling(|| list.lines().map(|line| line.text.len()).sum())?;
        let bound = BoundTable::compile(kind, Arc::new(list), options, edits)?;
        if bound.table.lines.is_empty() && !self.safeguards.takes_bans {
            log::warn!("{place}: the list has no {}, so nothing will match it", kind.entries);
        }
        Ok(BoundValue::new(Bound::Table(bound)))
    }
}

fn encode(
    scalar: Scalar,
    parameter: &Parameter,
    value: &Value,
    ports: &[Port],
    rate: Option<Rate>,
) -> std::result::Result<Vec<u8>, String> {
    let text = || value.as_str().map_or_else(|| show(value), str::to_owned);
    let mut bytes = Vec::new();
    match scalar {
        Scalar::Bool => {
            bytes.push(as_bool(value).ok_or_else(|| format!("use true or false, not {}", show(value)))?.into())
        }
        Scalar::Duration => {
            let nanoseconds = u64::try_from(parse_duration(&text())?.as_nanos());
            bytes.extend(nanoseconds.map_err(|_| "use a duration under 500 years")?.to_le_bytes());
        }
        Scalar::Setting => bytes.extend(0u32.to_le_bytes()),
        Scalar::Expression if value.is_str() => bytes.extend(0u32.to_le_bytes()),
        Scalar::Expression => return Err("give a tcpdump expression in quotes".into()),
        Scalar::Secret => Numeric::ULONG.encode(value, &mut bytes)?,
        Scalar::Rate => bytes.extend(Rate::parse(value)?.encode().to_le_bytes()),
        Scalar::Burst => {
            let rate = rate.ok_or("a traffic_burst has no unit by itself; give the filter a traffic_rate too")?;
            bytes.extend(rate.burst(value)?.to_le_bytes());
        }
        Scalar::Ports => {
            let mut set = 0u32;
            for name in one_or_many(value) {
                set |= 1 << find_egress(ports, name.as_str().ok_or("give a port's name, or a list of names")?)?;
            }
            bytes.extend(set.to_le_bytes());
        }
        Scalar::Number(numeric) if !parameter.choices.is_empty() => {
            let given = text();
            let index = parameter.choices.iter().position(|choice| choice.eq_ignore_ascii_case(given.trim()));
            let unknown = || format!("{} is unknown; {}", show(value), suggest(&given, &parameter.choices));
            numeric.encode(&Value::Integer(index.ok_or_else(unknown)? as i64), &mut bytes)?;
        }
        Scalar::Number(numeric) => {
            if let Some((least, most)) = parameter.range
                && let Some(number) =
                    one_or_many(value).iter().filter_map(as_float).find(|number| !(least..=most).contains(number))
            {
                return Err(format!("{number} is out of range; use {least} to {most}"));
            }
            numeric.encode(value, &mut bytes)?;
        }
    }
    Ok(bytes)
}
