//! Finds a filter's argument by the name that `ctl` or a ban gives it.

use super::link::{ChainParameter, Link};
use super::types::Role;
use crate::error::{Error, Result};
use crate::text::{quote, suggest};

/// `FILTER.ARGUMENT`, or either half where only one parameter that `is_wanted` has it.
pub fn find<'a>(
    links: &'a [Link],
    name: &str,
    kind: &str,
    is_wanted: fn(&ChainParameter) -> bool,
) -> Result<ChainParameter<'a>> {
    let names = |all: &[ChainParameter]| all.iter().map(ChainParameter::full_name).collect::<Vec<_>>();
    let is_named =
        |ours: &ChainParameter| ours.link.name == name || ours.parameter.name == name || ours.full_name() == name;
    let (fixed, free): (Vec<_>, Vec<_>) = ChainParameter::all(links).partition(|ours| ours.link.runs_signatures());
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

pub fn find_list<'a>(links: &'a [Link], name: &str) -> Result<ChainParameter<'a>> {
    find(links, name, "list", |found| matches!(found.parameter.role, Role::Table(_)))
}

/// Refuses a ban that names no list of addresses.
pub(super) fn check_bans(links: &mut [Link]) -> Result<()> {
    for index in 0..links.len() {
        let settings = &links[index].settings;
        let Some(ban) = &settings.ban else { continue };
        let refuse = |why: String| settings.place.invalid(format!("action: ban: {why}"));
        let found = find_list(links, &ban.list).map_err(|error| refuse(error.to_string()))?;
        if !matches!(found.parameter.role, Role::Table(kind) if kind.type_name == "prefix_set") {
            return Err(refuse(format!("{} holds no addresses; name an ip_list filter", found.full_name())));
        }
        let filter = found.slot.filter;
        links[filter].safeguards.takes_bans = true;
    }
    Ok(())
}
