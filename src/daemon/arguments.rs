//! Finds a running filter's argument by name, and reads or changes it.

use super::loader::Loader;
use super::protocol::{BufferInfo, Data, Elements};
use super::status::Status;

use crate::config::parse_value;
use crate::engine::Plan;
use crate::error::{Error, Place, Result};
use crate::filter::{Binding, Chain, ChainParameter, Element, ListChange, Role, Scalar, Slot};
use crate::table::Edited;
use crate::text::{quote, suggest};

/// How many of a change's entries its answer and the log show.
const ENTRIES_NAMED: usize = 5;

fn element<'a>(found: &ChainParameter<'a>) -> Option<&'a Element> {
    if let Role::Input(element) | Role::State(element) = &found.parameter.role { Some(element) } else { None }
}

fn info(found: &ChainParameter, plan: &Plan) -> BufferInfo {
    let (elements, element_size) = plan.bindings.as_ref().map_or((0, 0), |values| values.at(found.slot).shape());
    let kind = if matches!(found.parameter.role, Role::State(_)) { "state" } else { "input" };
    let spelling = element(found).map(|element| element.spelling.clone()).unwrap_or_default();
    BufferInfo { name: found.full_name(), r#type: spelling, kind: kind.to_owned(), elements, element_size }
}

/// `FILTER.ARGUMENT`, or either half where only one parameter that `is_wanted` has it.
fn find<'a>(
    chain: &'a Chain,
    name: &str,
    kind: &str,
    is_wanted: fn(&ChainParameter) -> bool,
) -> Result<ChainParameter<'a>> {
    let names = |all: &[ChainParameter]| all.iter().map(ChainParameter::full_name).collect::<Vec<_>>();
    let is_named =
        |ours: &ChainParameter| ours.link.name == name || ours.parameter.name == name || ours.full_name() == name;
    let (fixed, free): (Vec<_>, Vec<_>) = chain.parameters().partition(|ours| ours.link.runs_signatures());
    let (mut found, others): (Vec<_>, Vec<_>) = free.into_iter().filter(is_wanted).partition(is_named);
    if let Some(ours) = fixed.into_iter().find(is_named).filter(|_| found.is_empty()) {
        return Err(Error::invalid(format!(
            "the filter {} runs signatures, which ctl cannot read or change; edit its rules or its arguments, and reload",
            quote(&ours.link.name)
        )));
    }
    if found.len() > 1 {
        let (name, all) = (quote(name), names(&found).join(", "));
        return Err(Error::invalid(format!("{name} fits more than one {kind}; use one of: {all}")));
    }
    found
        .pop()
        .ok_or_else(|| Error::invalid(format!("{} is no {kind}; {}", quote(name), suggest(name, names(&others)))))
}

fn find_buffer<'a>(chain: &'a Chain, name: &str) -> Result<ChainParameter<'a>> {
    find(chain, name, "buffer", |found| element(found).is_some())
}

fn find_list<'a>(chain: &'a Chain, name: &str) -> Result<ChainParameter<'a>> {
    find(chain, name, "list", |found| matches!(found.parameter.role, Role::Table(_)))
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
            find(&plan.chain, name, "scalar argument", |found| matches!(found.parameter.role, Role::Scalar(_)))?;
        let (parameter, place) = (found.slot.parameter, Place::flag("ctl set"));
        self.change(&found, |binding| binding.set(found.link, parameter, parse_value(value), place).map(|()| true))?;
        let is_secret = matches!(found.parameter.role, Role::Scalar(Scalar::Secret));
        let shown = if is_secret { "a new secret".into() } else { quote(value) };
        Ok(logged(format!("set {} to {shown}", found.full_name())))
    }

    pub(super) fn edits(&self, name: &str) -> Result<Vec<String>> {
        let plan = self.status.pipeline.plan();
        let Slot { filter, parameter } = find_list(&plan.chain, name)?.slot;
        Ok(plan.bindings.iter().flat_map(|bindings| bindings.0[filter].edits(parameter)).collect())
    }

    pub(super) fn edit(&mut self, name: &str, change: ListChange, entries: Vec<String>) -> Result<String> {
        let plan = self.status.pipeline.plan();
        let (found, mut answer) = (find_list(&plan.chain, name)?, String::new());
        self.change(&found, |binding| {
            let edited = binding.edit(found.slot.parameter, change, entries, Place::flag(found.full_name()))?;
            answer = describe(change, &edited);
            Ok(!edited.changed.is_empty())
        })?;
        Ok(logged(format!("{}: {answer}", found.full_name())))
    }

    /// Swaps in the chain with one filter's values changed, if `change` says that they are.
    fn change(&mut self, found: &ChainParameter, change: impl FnOnce(&mut Binding) -> Result<bool>) -> Result<()> {
        self.status.check_judging()?;
        let mut plan = Plan::clone(&self.status.pipeline.plan());
        let is_changed = plan.bindings.as_mut().map_or(Ok(false), |values| change(&mut values.0[found.slot.filter]))?;
        if is_changed { self.install(plan) } else { Ok(()) }
    }
}

fn describe(change: ListChange, Edited { changed, others }: &Edited) -> String {
    let (verb, reason) = match change {
        ListChange::Add => ("added", "added already"),
        ListChange::Remove => ("removed", "not in the list"),
    };
    let named: Vec<String> = changed.iter().take(ENTRIES_NAMED).map(quote).collect();
    let more = if changed.len() > ENTRIES_NAMED { ", ..." } else { "" };
    let named = if named.is_empty() { String::new() } else { format!(" ({}{more})", named.join(", ")) };
    let others = if *others == 0 { String::new() } else { format!("; {reason}: {others}") };
    format!("{verb} {}{named}{others}", changed.len())
}

fn logged(change: String) -> String {
    log::info!("{change}");
    change
}
