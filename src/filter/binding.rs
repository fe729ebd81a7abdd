//! A filter's values, and the changes to them that can be made while packets flow.

use toml::Value;

use super::parameter::{Length, Parameter};
use super::types::{Role, Scalar};
use super::value::BoundValue;
use super::{Link, Slot};
use crate::config::Argument;
use crate::error::{Place, Result};

/// One filter's values.
#[derive(Clone)]
pub struct Binding {
    /// By parameter.
    pub values: Vec<BoundValue>,
    /// Scalars that were set since the config was read.
    pub(super) overrides: Vec<Argument>,
}

/// By filter.
#[derive(Clone, Default)]
pub struct Bindings(pub Vec<Binding>);

impl Bindings {
    pub fn at(&self, slot: Slot) -> &BoundValue {
        &self.0[slot.filter].values[slot.parameter]
    }
}

impl Link {
    /// Whether a scalar shapes the kernels, the buffers, the tables or the routes.
    fn is_fixed(&self, parameter: usize) -> bool {
        let all = &self.definition.parameters;
        let conditions = [&self.definition.per_flow, &self.definition.stream, &self.definition.fragment_ports];
        let is_ours = |length| matches!(length, Some(Length::Argument(index)) if index == parameter);
        let is_regexes = |other: &Parameter| matches!(other.role, Role::Table(kind) if kind.type_name == "regex_set");
        matches!(all[parameter].role, Role::Scalar(Scalar::Expression | Scalar::Ports))
            || self.definition.stage.is_some()
            || all[parameter].name == "nocase"
            || all[parameter].name == "across_labels"
            || all[parameter].name == "syntax" && all.iter().any(is_regexes)
            || all.iter().flat_map(|other| [other.length, other.fetched]).any(is_ours)
            || self.definition.raw.as_ref().is_some_and(|raw| raw.is_sized_by(parameter))
            || self.definition.stand_ins.iter().any(|((index, _), _)| *index == parameter)
            || self.definition.chosen_by.contains(&all[parameter].name)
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

    pub(super) fn has_edits(&self) -> bool {
        self.values.iter().filter_map(|value| value.table()).any(|table| !table.edits().is_empty())
    }
}
