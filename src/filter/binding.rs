//! A chain's values over time: what a reload keeps, and what can be changed while packets flow.

use std::sync::Arc;

use toml::Value;

use super::arguments::MeasureType;
use super::parameter::Length;
use super::value::{Bound, BoundTable, BoundValue};
use super::{Chain, Link, Parameter, Role, Scalar, Slot};
use crate::config::{Argument, Port};
use crate::error::{Error, Place, Result};
use crate::table::{Edited, List, Options};
use crate::text::quote;

/// One filter's values.
#[derive(Clone)]
pub struct Binding {
    /// By parameter.
    pub values: Vec<BoundValue>,
    /// Scalars that were set since the config was read.
    overrides: Vec<Argument>,
}

/// By filter.
#[derive(Clone, Default)]
pub struct Bindings(pub Vec<Binding>);

impl Bindings {
    pub fn at(&self, slot: Slot) -> &BoundValue {
        &self.0[slot.filter].values[slot.parameter]
    }
}

#[derive(Debug, Clone, Copy)]
pub enum ListChange {
    Add,
    Remove,
}

impl Chain {
    /// Reads and checks every argument. A filter that `earlier` has unchanged keeps all its values, and a changed
    /// one keeps its unchanged tables. A shared buffer is kept only if all its users are unchanged.
    pub fn bind(&self, ports: &[Port], measure: MeasureType, earlier: Option<(&Self, &Bindings)>) -> Result<Bindings> {
        let forerunners = earlier.map_or(vec![None; self.links.len()], |(chain, _)| self.forerunners(chain));
        if let Some((chain, all)) = earlier {
            let gone = (0..chain.links.len()).filter(|&index| !forerunners.contains(&Some(index)));
            for index in gone.filter(|&index| all.0[index].has_edits()) {
                log::warn!(
                    "the filter {} is gone, and with it what `ctl list` changed",
                    quote(&chain.links[index].name)
                );
            }
        }
        let (mut fresh, mut unchanged, mut bindings) = (Vec::new(), Vec::new(), Vec::new());
        for (link, forerunner) in self.links.iter().zip(forerunners) {
            let earlier = earlier.zip(forerunner).map(|((chain, all), index)| (&chain.links[index], &all.0[index]));
            let namesake = |name: &str| {
                let (other, binding) = earlier?;
                binding.values.get(other.definition.parameters.iter().position(|theirs| theirs.name == name)?)
            };
            let values = link.bind(ports, measure, &namesake)?;
            let earlier = earlier.filter(|(other, _)| link.has_code_of(other));
            let is_unchanged = |(other, binding): &(&Link, &Binding)| {
                let mut pairs = link.definition.parameters.iter().zip(values.iter().zip(&binding.values));
                link.has_arguments_of(other)
                    && pairs.all(|(ours, pair)| ours.shared.is_some() || have_same_contents(pair))
            };
            let kept = earlier.filter(is_unchanged).map(|(_, binding)| binding.clone());
            let mut new = Binding { values, overrides: Vec::new() };
            earlier.into_iter().for_each(|earlier| link.keep_streams(&mut new, earlier));
            link.warn_of_unbounded_matches(&new, &self.flows);
            unchanged.push(kept.is_some());
            bindings.push(kept.unwrap_or_else(|| new.clone()));
            fresh.push(new);
        }
        self.share(&fresh, &unchanged, &mut bindings)?;
        Ok(Bindings(bindings))
    }

    /// Values for filters that are only compiled, and whose arguments a config may yet give. What has no value is
    /// taken as 1, the least that a size can be, and so is every argument without `measure`.
    pub fn bind_defaults(&self, measure: Option<MeasureType>) -> Result<Bindings> {
        let bind = |link: &Link| {
            let is_complete = link.missing_argument().is_none();
            let one = || BoundValue::new(Bound::Scalar(1u64.to_le_bytes().into()));
            let value = |parameter: &Parameter| match (measure, &parameter.role) {
                (None, _) | (_, Role::Scalar(Scalar::Ports) | Role::Table(_) | Role::Input(_)) => Ok(one()),
                (Some(measure), _) if is_complete => link.bind_one(parameter, &[], measure, None),
                (Some(measure), Role::Scalar(_) | Role::Local(_)) => {
                    link.bind_one(parameter, &[], measure, None).or_else(|_| Ok(one()))
                }
                _ => Ok(one()),
            };
            let values = link.definition.parameters.iter().map(value).collect::<Result<_>>()?;
            Ok(Binding { values, overrides: Vec::new() })
        };
        self.links.iter().map(bind).collect::<Result<_>>().map(Bindings)
    }

    /// For each filter, its index in an earlier chain. A name that the config gives decides alone. Numbered names
    /// shift when a filter is put in, so there equal settings count for more.
    fn forerunners(&self, earlier: &Self) -> Vec<Option<usize>> {
        fn is_twin(ours: &Link, theirs: &Link) -> bool {
            ours.settings.name.is_none()
                && theirs.settings.name.is_none()
                && ours.has_code_of(theirs)
                && ours.has_arguments_of(theirs)
        }
        let likenesses: [fn(&Link, &Link) -> bool; 5] = [
            |ours, theirs| ours.name == theirs.name && ours.settings.name.is_some(),
            |ours, theirs| {
                is_twin(ours, theirs) && ours.settings.action == theirs.settings.action && ours.name == theirs.name
            },
            |ours, theirs| is_twin(ours, theirs) && ours.settings.action == theirs.settings.action,
            is_twin,
            |ours, theirs| ours.name == theirs.name,
        ];
        let mut found = vec![None; self.links.len()];
        for is_like in likenesses {
            for (index, ours) in self.links.iter().enumerate() {
                let fits = |&other: &usize| {
                    let theirs = &earlier.links[other];
                    !found.contains(&Some(other)) && is_like(ours, theirs)
                };
                found[index] = found[index].or((0..earlier.links.len()).find(fits));
            }
        }
        found
    }
}

/// Files may have changed under equal arguments.
fn have_same_contents((ours, theirs): (&BoundValue, &BoundValue)) -> bool {
    match (&**ours, &**theirs) {
        (Bound::Buffer { initial, .. }, Bound::Buffer { initial: earlier, .. }) => initial == earlier,
        (Bound::Table(_), _) => ours == theirs,
        _ => true,
    }
}

impl Link {
    /// Whether both have the same parameters and functions, compiled in the same way. Defines are part of the text.
    pub fn has_code_of(&self, other: &Self) -> bool {
        let (ours, theirs) = (&self.definition, &other.definition);
        (&ours.source.text, &ours.declared, &ours.filter.name, &ours.options)
            == (&theirs.source.text, &theirs.declared, &theirs.filter.name, &theirs.options)
    }

    fn has_arguments_of(&self, other: &Self) -> bool {
        let (ours, theirs) = (&self.settings.args, &other.settings.args);
        ours.iter().map(|arg| (&arg.name, &arg.value)).eq(theirs.iter().map(|arg| (&arg.name, &arg.value)))
            && self.shared_names().eq(other.shared_names())
            && self.flows == other.flows
    }

    fn shared_names(&self) -> impl Iterator<Item = &Option<String>> {
        self.definition.parameters.iter().map(|parameter| &parameter.shared)
    }

    /// Whether a scalar shapes the kernels, the buffers, the tables or the routes.
    fn is_fixed(&self, parameter: usize) -> bool {
        let all = &self.definition.parameters;
        let conditions = [&self.definition.per_flow, &self.definition.stream, &self.definition.fragment_ports];
        let is_ours = |length| matches!(length, Some(Length::Argument(index)) if index == parameter);
        matches!(all[parameter].role, Role::Scalar(Scalar::Expression | Scalar::Ports))
            || all[parameter].name == "nocase"
            || all.iter().flat_map(|other| [other.length, other.fetched]).any(is_ours)
            || self.definition.raw.as_ref().is_some_and(|raw| raw.is_sized_by(parameter))
            || conditions.into_iter().flatten().flatten().any(|(index, _)| *index == parameter)
    }
}

impl Binding {
    /// Gives a scalar another value. The filter's state stays.
    pub fn set(&mut self, link: &Link, parameter: usize, value: Value, place: Place) -> Result<()> {
        let name = link.definition.parameters[parameter].name.clone();
        if link.is_fixed(parameter) {
            return Err(place.invalid(format!("{name} shapes the filter; change it in the config, and reload")));
        }
        let mut overrides = self.overrides.clone();
        overrides.retain(|earlier| earlier.name != name);
        overrides.push(Argument { name, value, place });
        let mut changed = link.clone();
        changed.settings.args.splice(..0, overrides.iter().cloned());
        let mut values = self.values.clone();
        // A burst follows its rate.
        for (index, (value, ours)) in values.iter_mut().zip(&link.definition.parameters).enumerate() {
            if index == parameter || matches!(ours.role, Role::Scalar(Scalar::Burst)) {
                *value = changed.bind_one(ours, &[], &|_, _| Ok(0), None)?;
            }
        }
        *self = Self { values, overrides };
        Ok(())
    }

    fn has_edits(&self) -> bool {
        (0..self.values.len()).any(|parameter| !self.edits(parameter).is_empty())
    }

    /// What has been added to a table, each after a +, and what has been removed, after a -.
    pub fn edits(&self, parameter: usize) -> Vec<String> {
        if let Bound::Table(table) = &*self.values[parameter] { table.edits.lines().collect() } else { Vec::new() }
    }

    /// Changes a table's entries. The filter's state stays.
    pub fn edit(&mut self, parameter: usize, change: ListChange, entries: Vec<String>, place: Place) -> Result<Edited> {
        let Bound::Table(table) = &*self.values[parameter] else { return Err(Error::invalid("this is no list")) };
        if let Some(entry) = entries.iter().find(|entry| entry.is_empty() || entry.contains(['\n', '\r'])) {
            return Err(place.invalid(format!("{} is not one line; give each entry by itself", quote(entry))));
        }
        // Alone, a bad entry is refused by its own number, and only the new entries are warned about.
        let (entries, quiet) = (List::Inline { place, entries }, Options { drops: false, ..table.options });
        (table.kind.compile)(&entries, if matches!(change, ListChange::Add) { &table.options } else { &quiet })?;
        let mut edits = table.edits.clone();
        let edited = match change {
            ListChange::Add => edits.add(table.kind, &entries),
            ListChange::Remove => edits.remove(table.kind, &table.list, &entries),
        };
        if !edited.changed.is_empty() {
            let compiled = BoundTable::compile(table.kind, Arc::clone(&table.list), quiet, edits)?;
            self.values[parameter] = BoundValue::new(Bound::Table(BoundTable { options: table.options, ..compiled }));
        }
        Ok(edited)
    }
}
