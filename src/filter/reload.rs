//! Binds a whole chain, and keeps what is unchanged of the chain that it replaces.

use super::arguments::MeasureType;
use super::binding::{Binding, Bindings};
use super::chain::Chain;
use super::link::Link;
use super::parameter::Parameter;
use super::sharing;
use super::types::{Role, Scalar};
use super::value::{Bound, BoundValue};
use crate::config::Port;
use crate::error::Result;
use crate::text::quote;

impl Chain {
    /// Reads and checks every argument. A filter that `earlier` has unchanged keeps all its values, and a changed
    /// one keeps its unchanged tables. A shared buffer is kept only if all its users are unchanged.
    pub fn bind(&self, ports: &[Port], measure: MeasureType, earlier: Option<(&Self, &Bindings)>) -> Result<Bindings> {
        let predecessors = earlier.map_or(vec![None; self.links.len()], |(chain, _)| self.predecessors(chain));
        if let Some((chain, all)) = earlier {
            let gone = (0..chain.links.len()).filter(|&index| !predecessors.contains(&Some(index)));
            for index in gone.filter(|&index| all.0[index].has_edits()) {
                let name = quote(&chain.links[index].name);
                log::warn!("the filter {name} is gone, and with it what `ctl list` changed");
            }
        }
        let (mut fresh, mut unchanged, mut bindings) = (Vec::new(), Vec::new(), Vec::new());
        for (link, predecessor) in self.links.iter().zip(predecessors) {
            let earlier = earlier.zip(predecessor).map(|((chain, all), index)| (&chain.links[index], &all.0[index]));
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
            let mut kept = earlier.filter(is_unchanged).map(|(_, binding)| binding.clone());
            kept.iter_mut().for_each(|kept| link.renumber_ports(kept, &values));
            let mut new = Binding { values, overrides: Vec::new() };
            earlier.into_iter().for_each(|earlier| link.keep_streams(&mut new, earlier));
            link.warn_of_unbounded_matches(&new, &self.flows);
            unchanged.push(kept.is_some());
            bindings.push(kept.unwrap_or_else(|| new.clone()));
            fresh.push(new);
        }
        sharing::share(&self.links, &fresh, &unchanged, &mut bindings)?;
        Ok(Bindings(bindings))
    }

    /// Values for filters that are only compiled, and whose arguments a config may yet give. What has no value is
    /// taken as 1, the least that a size can be, and so is every argument without `measure`.
    pub fn bind_defaults(&self, measure: Option<MeasureType>) -> Result<Bindings> {
        let bind = |link: &Link| {
            let is_complete = link.missing_argument().is_none();
            let one = || BoundValue::new(Bound::Scalar(1u64.to_le_bytes().into()));
            let value = |parameter: &Parameter| match (measure, &parameter.role) {
                (None, _) | (_, Role::Scalar(Scalar::Ports) | Role::Table(_) | Role::Signatures | Role::Input(_)) => {
                    Ok(one())
                }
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
    fn predecessors(&self, earlier: &Self) -> Vec<Option<usize>> {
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
        (Bound::Table(_) | Bound::Signatures(_), _) => ours == theirs,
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

    /// The same names stand for other bits once ports have come or gone.
    fn renumber_ports(&self, kept: &mut Binding, fresh: &[BoundValue]) {
        for (parameter, (kept, fresh)) in self.definition.parameters.iter().zip(kept.values.iter_mut().zip(fresh)) {
            if let (Role::Scalar(Scalar::Ports), Bound::Scalar(old), Bound::Scalar(new)) =
                (&parameter.role, &**kept, &**fresh)
                && old != new
            {
                *kept = fresh.clone();
            }
        }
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
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Config;
    use crate::filter::{FlowUse, Implied};

    const STICKY: &str = "[[filters]]\nuse = 'literals'\nargs.patterns = ['a']\nsticky = true\n";
    const STREAM: &str = "[[filters]]\nuse = 'literals'\nargs = { patterns = ['b'], scope = 'Stream' }\n";

    fn bind(config: &str, earlier: Option<&(Chain, Bindings)>) -> (Chain, Bindings) {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, config).unwrap();
        let chain = Chain::load(&Config::load(file.path()).unwrap()).unwrap();
        let bindings = chain.bind(&[], &|_, _| unreachable!(), earlier.map(|(chain, bindings)| (chain, bindings)));
        (chain, bindings.unwrap())
    }

    #[test]
    fn a_reload_keeps_verdicts_and_streams_wherever_the_filters_move() {
        let earlier = bind(&[STICKY, STREAM].concat(), None);
        let old: Vec<_> = earlier.1.0.iter().flat_map(|binding| &binding.values).collect();
        let kept = |config: &[&str]| {
            let (chain, Bindings(new)) = bind(&config.concat(), Some(&earlier));
            let is_kept = |(link, binding): (&Link, &Binding)| {
                let indices = [Implied::Notes, Implied::Streams].map(|buffer| link.definition.implied(buffer));
                indices.map(|index| index.is_some_and(|at| old.iter().any(|old| **old == binding.values[at])))
            };
            chain.links.iter().zip(&new).map(is_kept).collect::<Vec<_>>()
        };
        assert_eq!(kept(&[STREAM, STICKY]), [[true, true], [true, false]]);
        assert_eq!(kept(&[STICKY, &STREAM.replace("'b'", "'c'")]), [[true, false], [false, true]]);
        assert_eq!(kept(&["flows.memory = '1MiB'\n", STICKY, STREAM]), [[true, false], [false, false]]);
        assert_eq!(kept(&["flows.size = 64\n", STICKY, STREAM]), [[false; 2]; 2]);
    }

    #[test]
    fn packet_scope_needs_no_flows() {
        let (chain, _) = bind(&STREAM.replace("Stream", "packet"), None);
        assert_eq!(chain.links[0].flows, FlowUse::default());
        assert!(chain.links[0].definition.parameters.iter().all(|parameter| parameter.implied.is_none()));
    }
}
