//! A chain that grows and changes call by call, and the values that it is bound to.

use crate::config::Argument;
use crate::engine::{Engine, Plan};
use crate::error::Result;
use crate::filter::{Bindings, Bound, BoundValue, Link, Role, Scalar, Slot};

/// The filters, and what their arguments have been set to.
#[derive(Clone)]
pub(super) struct Draft {
    pub plan: Plan,
    /// The caller's buffers, each in place of the value that its argument describes.
    buffers: Vec<(Slot, BoundValue)>,
    /// The arguments that were set since the last binding.
    fresh: Vec<Slot>,
}

/// A chain with a value for every parameter.
pub(super) struct Ready {
    pub plan: Plan,
    /// Its values without the caller's buffers, so that only `SHARED` parameters have a value in common.
    own: Bindings,
}

impl Draft {
    pub fn new(plan: Plan) -> Self {
        Self { plan, buffers: Vec::new(), fresh: Vec::new() }
    }

    pub fn set(&mut self, slot: Slot, argument: Argument, buffer: Option<BoundValue>) {
        self.plan.chain.links[slot.filter].settings.set_argument(argument);
        self.buffers.retain(|(other, _)| *other != slot);
        self.buffers.extend(buffer.map(|buffer| (slot, buffer)));
        self.fresh.push(slot);
    }

    /// The first argument that still needs a value.
    pub fn missing(&self) -> Option<String> {
        self.plan.chain.links.iter().find_map(|link| {
            let unset = link.missing_argument()?;
            Some(format!("{} needs the argument {} ({}); call set_arg", link.name, unset.name, unset.spelling))
        })
    }

    /// State stays as it is in `earlier`, unless its own argument has been set or its length has changed.
    pub fn bind(&mut self, engine: &mut Engine, earlier: Option<&Ready>) -> Result<Ready> {
        let old = earlier.map(|ready| (&ready.plan.chain, &ready.own));
        let mut own = engine.bind(&self.plan, old)?;
        if let Some(earlier) = earlier {
            self.carry_state(&earlier.own, &mut own);
        }
        let mut bindings = Bindings(own.0.clone());
        for (slot, buffer) in &self.buffers {
            let (ours, theirs) = (buffer.shape().1, own.at(*slot).shape().1);
            if ours != theirs {
                let link = &self.plan.chain.links[slot.filter];
                let place = link.given(&link.definition.parameters[slot.parameter]).1;
                return Err(place.invalid(format!("its elements are {theirs} bytes, not {ours}; allocate that type")));
            }
            replace(&mut bindings, *slot, buffer);
        }
        self.fresh.clear();
        Ok(Ready { plan: Plan { bindings: Some(bindings), ..self.plan.clone() }, own })
    }

    fn carry_state(&self, earlier: &Bindings, bindings: &mut Bindings) {
        for (filter, (link, old)) in self.plan.chain.links.iter().zip(&earlier.0).enumerate() {
            for (parameter, old) in old.values.iter().enumerate().filter(|(index, _)| is_memory(link, *index)) {
                let slot = Slot { filter, parameter };
                let new = bindings.at(slot).clone();
                let is_set = self.fresh.iter().any(|fresh| *bindings.at(*fresh) == new);
                match *new {
                    _ if !is_set && old.shape() == new.shape() => replace(bindings, slot, old),
                    // Binding keeps state whose argument was set to what it was.
                    Bound::Buffer { ref initial, elements, element_size } if is_set && *old == new => {
                        let afresh = Bound::Buffer { initial: initial.clone(), elements, element_size };
                        replace(bindings, slot, &BoundValue::new(afresh));
                    }
                    _ => {}
                }
            }
        }
    }
}

/// A map's keys are hashed with the filter's secret, so the two last together.
fn is_memory(link: &Link, parameter: usize) -> bool {
    matches!(link.definition.parameters[parameter].role, Role::State(_) | Role::Scalar(Scalar::Secret))
}

/// Replaces a value, for every filter that shares it.
fn replace(bindings: &mut Bindings, slot: Slot, new: &BoundValue) {
    let old = bindings.at(slot).clone();
    let values = bindings.0.iter_mut().flat_map(|binding| &mut binding.values);
    values.filter(|value| **value == old).for_each(|value| *value = new.clone());
}
