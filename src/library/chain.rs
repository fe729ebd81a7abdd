//! A chain that grows and changes call by call: first bound, and then loaded when packets come.

use std::sync::Arc;

use super::buffer::shape;
use crate::batch::Pool;
use crate::compute::{self, Contents, Engines, Slot};
use crate::config::Argument;
use crate::error::{Error, Result};
use crate::filter::{Bindings, Bound, Chain, Link, Role, Scalar};
use crate::pipeline::Sizing;

/// The filters, and what their arguments have been set to.
#[derive(Clone)]
pub(super) struct Draft {
    pub chain: Chain,
    /// The caller's buffers, each in place of the value that its argument describes.
    buffers: Vec<(Slot, crate::filter::BoundValue)>,
    /// The arguments that were set since the last binding.
    fresh: Vec<Slot>,
}

/// A chain with a value for every parameter.
pub(super) struct Ready {
    pub chain: Chain,
    pub bindings: Bindings,
    /// The same without the caller's buffers, so that only `SHARED` parameters have a value in common.
    own: Bindings,
}

impl Draft {
    pub fn new(chain: Chain) -> Self {
        Self { chain, buffers: Vec::new(), fresh: Vec::new() }
    }

    pub fn set(&mut self, slot: Slot, argument: Argument, buffer: Option<crate::filter::BoundValue>) {
        self.chain.set_argument(slot.filter, argument);
        self.buffers.retain(|(other, _)| *other != slot);
        self.buffers.extend(buffer.map(|buffer| (slot, buffer)));
        self.fresh.push(slot);
    }

    /// The first argument that still needs a value.
    pub fn missing(&self) -> Option<String> {
        self.chain.links.iter().find_map(|link| {
            let unset = link.definition.arguments().find(|ours| ours.is_required() && link.given(ours).0.is_none())?;
            Some(format!("{} needs the argument {} ({}); call set_arg", link.name, unset.name, unset.spelling))
        })
    }

    /// State stays as it is in `earlier`, unless its own argument has been set or its length has changed.
    pub fn bind(&mut self, engines: &Engines, earlier: Option<&Ready>) -> Result<Ready> {
        let old = earlier.map(|ready| (&ready.chain, &ready.own));
        let mut own = compute::bind(engines.first(), &self.chain, &[], old)?;
        if let Some(earlier) = earlier {
            self.carry_state(&earlier.own, &mut own);
        }
        let mut bindings = Bindings(own.0.clone());
        for (slot, buffer) in &self.buffers {
            let (ours, theirs) = (shape(buffer).1, shape(at(&own, *slot)).1);
            if ours != theirs {
                let link = &self.chain.links[slot.filter];
                let place = link.given(&link.definition.parameters[slot.parameter]).1;
                return Err(place.invalid(format!("its elements are {theirs} bytes, not {ours}; allocate that type")));
            }
            replace(&mut bindings, *slot, buffer);
        }
        self.fresh.clear();
        Ok(Ready { chain: self.chain.clone(), bindings, own })
    }

    fn carry_state(&self, earlier: &Bindings, bindings: &mut Bindings) {
        for (filter, (link, old)) in self.chain.links.iter().zip(&earlier.0).enumerate() {
            for (parameter, old) in old.values.iter().enumerate().filter(|(index, _)| is_memory(link, *index)) {
                let slot = Slot { filter, parameter };
                let new = at(bindings, slot).clone();
                let is_set = self.fresh.iter().any(|fresh| *at(bindings, *fresh) == new);
                match *new {
                    _ if !is_set && shape(old) == shape(&new) => replace(bindings, slot, old),
                    // Binding keeps state whose argument was set to what it was.
                    Bound::Buffer { ref initial, elements, element_size } if is_set && *old == new => {
                        let afresh = Bound::Buffer { initial: initial.clone(), elements, element_size };
                        replace(bindings, slot, &crate::filter::BoundValue::new(afresh));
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

fn at(bindings: &Bindings, slot: Slot) -> &crate::filter::BoundValue {
    &bindings.0[slot.filter].values[slot.parameter]
}

/// Replaces a value, for every filter that shares it.
fn replace(bindings: &mut Bindings, slot: Slot, new: &crate::filter::BoundValue) {
    let old = at(bindings, slot).clone();
    let values = bindings.0.iter_mut().flat_map(|binding| &mut binding.values);
    values.filter(|value| **value == old).for_each(|value| *value = new.clone());
}

/// A chain on the device.
pub(super) struct Running {
    pub processor: compute::Processor,
    pub pool: Pool,
    pub batches_in_flight: usize,
    pub ready: Arc<Ready>,
}

impl Running {
    /// `earlier` must have the same sizing.
    pub fn load(engines: &Engines, ready: &Arc<Ready>, sizing: &Sizing, earlier: Option<&Self>) -> Result<Self> {
        let shape = sizing.shape(engines);
        let pool = earlier.map_or_else(|| shape.pool(1), |earlier| Ok(earlier.pool.clone()))?;
        let (bound, contents) = ((&ready.chain, &ready.bindings), earlier.map(|earlier| earlier.processor.contents()));
        let processor = compute::Processor::new(engines, bound, &pool, &sizing.tunings, contents)?;
        Ok(Self { processor, pool, batches_in_flight: shape.batches_in_flight, ready: Arc::clone(ready) })
    }

    pub fn slot_of(&self, value: &crate::filter::BoundValue) -> Option<Slot> {
        self.ready.bindings.0.iter().enumerate().find_map(|(filter, binding)| {
            let parameter = binding.values.iter().position(|ours| ours == value)?;
            Some(Slot { filter, parameter })
        })
    }

    /// Works on a value's buffer on the device.
    pub fn reach<T>(
        running: Option<&Self>,
        value: &crate::filter::BoundValue,
        work: impl FnOnce(&Contents, Slot) -> Result<T>,
    ) -> Result<T> {
        let found = running.and_then(|running| Some((running, running.slot_of(value)?)));
        let (running, slot) =
            found.ok_or_else(|| Error::failed("a buffer is not on the device; please report this bug"))?;
        work(running.processor.between_batches()?, slot)
    }
}
