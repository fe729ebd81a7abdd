//! Buffers that several filters reach by one name. All of a buffer's users are bound to the same value.

use std::collections::BTreeMap;

use super::binding::Binding;
use super::link::{ChainParameter, Link};
use super::types::Role;
use super::value::{Bound, BoundValue};
use crate::error::{Error, Result};
use crate::text::quote;

/// A parameter that stands for a shared buffer.
type User<'a> = ChainParameter<'a>;

impl User<'_> {
    fn value<'b>(&self, bindings: &'b [Binding]) -> &'b BoundValue {
        &bindings[self.slot.filter].values[self.slot.parameter]
    }

    fn gives_contents(&self) -> bool {
        self.link.given(self.parameter).0.is_some()
    }

    fn lifetime(&self) -> &'static str {
        match self.parameter.role {
            Role::Scratch(_) => "one element a packet",
            Role::PerBatch(_) => "a buffer for each batch",
            _ => "a lasting buffer",
        }
    }

    fn clash(&self, ours: &str, other: &Self, theirs: &str, remedy: &str) -> Error {
        let name = quote(self.parameter.shared.as_deref().unwrap_or_default());
        let (here, there) = (quote(&self.link.name), quote(&other.link.name));
        let complaint = format!("the shared buffer {name} is {ours} in {here}, but {theirs} in {there}; {remedy}");
        self.link.settings.place.invalid(complaint)
    }
}

fn shared_buffers(links: &[Link]) -> BTreeMap<&str, Vec<User<'_>>> {
    let mut buffers: BTreeMap<&str, Vec<User>> = BTreeMap::new();
    for user in ChainParameter::all(links) {
        if let Some(name) = &user.parameter.shared {
            buffers.entry(name).or_default().push(user);
        }
    }
    buffers
}

/// Refuses users that disagree on a buffer's type, and a per-batch buffer that nothing could fill.
pub fn check_types(links: &[Link]) -> Result<()> {
    for (name, users) in shared_buffers(links) {
        let type_of = |user: &User| user.parameter.role.global_element().map(|of| of.name()).unwrap_or_default();
        let first = &users[0];
        for user in &users[1..] {
            if user.lifetime() != first.lifetime() {
                let remedy = "declare SCRATCH or OUTPUT, and LENGTH, alike in both";
                return Err(user.clash(user.lifetime(), first, first.lifetime(), remedy));
            }
            if type_of(user) != type_of(first) {
                return Err(user.clash(&type_of(user), first, &type_of(first), "give both the same type"));
            }
        }
        if first.parameter.is_transient() && users.iter().all(|user| user.parameter.is_read_only) {
            let complaint = format!("no filter writes the shared buffer {}; add the one that does", quote(name));
            return Err(first.link.settings.place.invalid(complaint));
        }
    }
    Ok(())
}

/// Gives all users of each buffer one value in `bindings`: the one that they had, if each is `unchanged`, and
/// otherwise a new one from `fresh`.
pub fn share(links: &[Link], fresh: &[Binding], unchanged: &[bool], bindings: &mut [Binding]) -> Result<()> {
    for users in shared_buffers(links).into_values() {
        let (new, old) = (agree(&users, fresh)?, users[0].value(bindings));
        let keeps = |user: &User| unchanged[user.slot.filter] && user.value(bindings) == old;
        let is_kept = users.iter().all(keeps) && shape(old) == shape(new);
        let value = if is_kept { old } else { new }.clone();
        users.iter().for_each(|user| bindings[user.slot.filter].values[user.slot.parameter] = value.clone());
    }
    Ok(())
}

/// The size of an element, their number, and the first contents.
fn shape(value: &Bound) -> (usize, u64, &[u8]) {
    match value {
        Bound::Buffer { initial, elements, element_size } => (*element_size, *elements, initial),
        Bound::Scratch { element_size } => (*element_size, 0, &[]),
        _ => (0, 0, &[]),
    }
}

/// The value of the user that gives the buffer its contents or else its length, if that suits the others.
fn agree<'b>(users: &[User], bindings: &'b [Binding]) -> Result<&'b BoundValue> {
    let has_size = |user: &&User| user.parameter.length.is_some() || user.parameter.is_transient();
    let owner = users.iter().find(|user| user.gives_contents()).or(users.iter().find(has_size));
    let owner = owner.ok_or_else(|| users[0].link.missing(users[0].parameter))?;
    let (size, elements, initial) = shape(owner.value(bindings));
    for user in users {
        let ours = shape(user.value(bindings));
        let is_exact = user.gives_contents() || (!owner.gives_contents() && user.parameter.length.is_some());
        let (ours, theirs, remedy) = if ours.0 != size {
            (format!("{} bytes an element", ours.0), size.to_string(), "define the type alike in both")
        } else if ours.1 > elements || (is_exact && ours.1 != elements) {
            (format!("{} elements long", ours.1), elements.to_string(), "give both the same length")
        } else if user.gives_contents() && ours.2 != initial {
            ("filled in one way".into(), "in another".into(), "give its contents only once")
        } else {
            continue;
        };
        return Err(user.clash(&ours, owner, &theirs, remedy));
    }
    Ok(owner.value(bindings))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Config;
    use crate::filter::{Bindings, Chain};

    const SOURCE: &str = "SHARED(common) LENGTH(common, 4) LENGTH(own, 4) DEFAULT(n, 0)
        FILTER a(const packet *pkt, global uint *common, global uint *own, uint n) { return NEXT; }
        FILTER b(const packet *pkt, global uint *common, global uint *own, uint n) { return NEXT; }";
    const A: &str = "entry = 'a'";
    const B: &str = "entry = 'b'";

    #[test]
    fn a_reload_keeps_a_shared_buffer_whole_or_not_at_all() {
        let folder = tempfile::tempdir().unwrap();
        let bind = |source: &str, filters: &[&str], earlier: Option<(&Chain, &Bindings)>| {
            let tables: String = filters.iter().map(|keys| format!("[[filters]]\nuse = 'f.cl'\n{keys}\n")).collect();
            std::fs::write(folder.path().join("f.cl"), source).unwrap();
            std::fs::write(folder.path().join("c.toml"), tables).unwrap();
            let chain = Chain::load(&Config::load(&folder.path().join("c.toml")).unwrap()).unwrap();
            let bindings = chain.bind(&[], &|_, _| unreachable!(), earlier).unwrap();
            (chain, bindings)
        };
        let (chain, old) = bind(SOURCE, &[A, B], None);
        // For each filter, whether its shared and its own buffer are kept; and whether all have the same shared one.
        let reload = |source: &str, filters: &[&str]| {
            let (_, Bindings(new)) = bind(source, filters, Some((&chain, &old)));
            let is_kept = |ours: &Binding, at: usize| old.0.iter().any(|old| old.values[at] == ours.values[at]);
            let kept: Vec<[bool; 2]> = new.iter().map(|ours| [is_kept(ours, 0), is_kept(ours, 1)]).collect();
            (kept, new.iter().all(|ours| ours.values[0] == new[0].values[0]))
        };
        let (all, own, none) = ([true; 2], [false, true], [false; 2]);
        assert_eq!(reload(SOURCE, &[A, B]), (vec![all, all], true));
        assert_eq!(reload(SOURCE, &[B]), (vec![all], true));
        assert_eq!(reload(SOURCE, &[A, B, A]), (vec![own, own, none], true));
        assert_eq!(reload(SOURCE, &[A, A]), (vec![own, none], true));
        for change in ["args = { n = 1 }", "defines = { X = 1 }", "build_options = '-w'"] {
            assert_eq!(reload(SOURCE, &[A, &format!("{B}\n{change}")]), (vec![own, none], true), "{change}");
        }
        assert_eq!(reload(SOURCE, &[A, &format!("{B}\nshare.common = 'other'")]), (vec![all, none], false));
        assert_eq!(reload(&SOURCE.replace("own, 4", "own, 8"), &[A, B]), (vec![none, none], true));
    }
}
