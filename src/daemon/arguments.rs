//! Finds a running filter's argument by name, and reads or changes it.

use super::loader::Loader;
use super::protocol::{BufferInfo, Data, Elements};
use super::status::Status;

use crate::config::parse_value;
use crate::engine::Plan;
use crate::error::{Error, Place, Result};
use crate::filter::{Binding, Chain, ChainParameter, Element, Role, Scalar};
use crate::text::quote;

fn element<'a>(found: &ChainParameter<'a>) -> Option<&'a Element> {
    if let Role::Input(element) | Role::State(element) = &found.parameter.role { Some(element) } else { None }
}

fn info(found: &ChainParameter, plan: &Plan) -> BufferInfo {
    let (elements, element_size) = plan.bindings.as_ref().map_or((0, 0), |values| values.at(found.slot).shape());
    let kind = if matches!(found.parameter.role, Role::State(_)) { "state" } else { "input" };
    let spelling = element(found).map(|element| element.spelling.clone()).unwrap_or_default();
    BufferInfo { name: found.full_name(), r#type: spelling, kind: kind.to_owned(), elements, element_size }
}

fn find_buffer<'a>(chain: &'a Chain, name: &str) -> Result<ChainParameter<'a>> {
    chain.find(name, "buffer", |found| element(found).is_some())
}

pub fn list_buffers(status: &Status) -> Result<Vec<BufferInfo>> {
    status.check_judging()?;
    let plan = status.pipeline.plan();
    Ok(plan.chain.parameters().filter(|found| element(found).is_some()).map(|found| info(&found, &plan)).collect())
}

impl Loader {
    pub(super) fn read(&self, name: &str, offset: usize, length: Option<usize>) -> Result<Elements> {
        let plan = self.status.pipeline.plan();
        let found = find_buffer(&plan.chain, name)?;
        let info = info(&found, &plan);
        let end = length.map_or(info.elements, |length| offset.saturating_add(length));
        let bytes = self.status.pipeline.with_buffers(|buffers| buffers.read_elements(found.slot, offset..end))?;
        let numeric = element(&found).and_then(|element| Some(element.numeric?.c_name()));
        Ok(Elements { info, numeric, hex: hex::encode(bytes) })
    }

    pub(super) fn write(&self, name: &str, offset: usize, data: Data) -> Result<String> {
        let plan = self.status.pipeline.plan();
        let found = find_buffer(&plan.chain, name)?;
        let place = Place::flag(found.full_name());
        let bytes = match (data, element(&found).and_then(|element| element.numeric)) {
            (Data::Hex(digits), _) => {
                hex::decode(digits).map_err(|_| place.invalid("write two hex digits for each byte"))?
            }
            (Data::Values(_), None) => return Err(place.invalid("it holds structures; give --hex or --file")),
            (Data::Values(values), Some(numeric)) => {
                let mut bytes = Vec::new();
                let mut encode = |value: &String| numeric.encode(&parse_value(value), &mut bytes);
                values.iter().try_for_each(&mut encode).map_err(|why| place.invalid(why))?;
                bytes
            }
        };
        let written = self.status.pipeline.change_buffers(|buffers| buffers.write(found.slot, offset, &bytes));
        written.map_err(|error| error.within(&place))?;
        Ok(logged(format!("wrote {} bytes to {place}", bytes.len())))
    }

    pub(super) fn clear(&self, name: &str) -> Result<String> {
        let plan = self.status.pipeline.plan();
        let found = find_buffer(&plan.chain, name)?;
        self.status.pipeline.change_buffers(|buffers| buffers.clear(found.slot))?;
        Ok(logged(format!("cleared {}", found.full_name())))
    }

    pub(super) fn set(&mut self, name: &str, value: &str) -> Result<String> {
        let plan = self.status.pipeline.plan();
        let found =
            plan.chain.find(name, "scalar argument", |found| matches!(found.parameter.role, Role::Scalar(_)))?;
        let (parameter, place) = (found.slot.parameter, Place::flag("ctl set"));
        self.rebind(found.slot.filter, |binding| binding.set(found.link, parameter, parse_value(value), place))?;
        let is_secret = matches!(found.parameter.role, Role::Scalar(Scalar::Secret));
        let shown = if is_secret { "a new secret".into() } else { quote(value) };
        Ok(logged(format!("set {} to {shown}", found.full_name())))
    }

    /// Swaps in the chain with one filter's values changed.
    pub(super) fn rebind(&mut self, filter: usize, change: impl FnOnce(&mut Binding) -> Result<()>) -> Result<()> {
        self.status.check_judging()?;
        let mut plan = Plan::clone(&self.status.pipeline.plan());
        change(&mut plan.bindings.as_mut().ok_or_else(Error::internal)?.0[filter])?;
        self.install(plan)
    }
}

pub(super) fn logged(change: String) -> String {
    log::info!("{change}");
    change
}
