//! Tells which filters are the same as in another process, and gives them the values that were chosen there.

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use toml::Value;

use super::binding::{Binding, Bindings};
use super::chain::Chain;
use super::link::Link;
use super::types::{Role, Scalar};
use super::value::{Bound, BoundValue};
use crate::error::{Place, Result};
use crate::table::{Edits, List};

/// What is known of a filter beside its buffers.
#[derive(Clone, Serialize, Deserialize)]
pub struct Imprint {
    name: String,
    digests: Digests,
    /// By parameter, as these may be random.
    secrets: Vec<(usize, Vec<u8>)>,
    /// What `ctl` has changed, by the parameter's name. Edits come with their kind of table.
    overrides: Vec<(String, Value)>,
    edits: Vec<(String, String, Edits)>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Digests {
    code: [u8; 32],
    values: [u8; 32],
}

/// How much a filter has in common with its namesake, and so which state it goes on with, as after a reload.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kinship {
    None,
    Code,
    Whole,
}

impl Link {
    fn digests(&self, binding: &Binding) -> Digests {
        let (ours, mut values) = (&self.definition, Sha256::new());
        let code = format!("{:?}", (&ours.source.text, &ours.declared, &ours.filter.name, &ours.options, self.flows));
        let mut add =
            |bytes: &[u8]| [&(bytes.len() as u64).to_le_bytes(), bytes].iter().for_each(|it| values.update(it));
        self.settings.args.iter().for_each(|arg| add(format!("{} = {}", arg.name, arg.value).as_bytes()));
        for (parameter, value) in ours.parameters.iter().zip(&binding.values) {
            add(format!("{:?} {:?}", parameter.shared, value.shape()).as_bytes());
            match &**value {
                Bound::Buffer { initial, .. } => add(initial),
                Bound::Table(table) => table
                    .list
                    .lines()
                    .chain(table.list.except().into_iter().flat_map(List::lines))
                    .for_each(|line| [&line.number.to_le_bytes(), line.text].map(&mut add)[0]),
                _ => {}
            }
        }
        Digests { code: Sha256::digest(code).into(), values: values.finalize().into() }
    }

    /// `with_changes` includes what `ctl` has changed.
    pub fn imprint(&self, binding: &Binding, with_changes: bool) -> Imprint {
        let (mut secrets, mut edits) = (Vec::new(), Vec::new());
        for (index, (parameter, value)) in self.definition.parameters.iter().zip(&binding.values).enumerate() {
            match (&parameter.role, &**value) {
                (Role::Scalar(Scalar::Secret), Bound::Scalar(bytes)) => secrets.push((index, bytes.clone())),
                (_, Bound::Table(table)) if with_changes && !table.edits().is_empty() => {
                    edits.push((parameter.name.clone(), table.kind.type_name.to_owned(), table.edits()));
                }
                _ => {}
            }
        }
        let overrides = binding.overrides.iter().filter(|_| with_changes);
        let overrides = overrides.map(|ours| (ours.name.clone(), ours.value.clone())).collect();
        Imprint { name: self.name.clone(), digests: self.digests(binding), secrets, overrides, edits }
    }

    fn take_after(&self, binding: &mut Binding, imprint: &Imprint) -> Result<Kinship> {
        let find = |name: &str| self.definition.parameters.iter().position(|ours| ours.name == name);
        let digests = self.digests(binding);
        for (index, kind, edits) in
            imprint.edits.iter().filter_map(|(name, kind, edits)| Some((find(name)?, kind, edits)))
        {
            if let Bound::Table(table) = &*binding.values[index]
                && table.kind.type_name == kind
            {
                binding.values[index] = BoundValue::new(Bound::Table(table.with_edits(edits.clone())?));
            }
        }
        if digests != imprint.digests {
            return Ok(if digests.code == imprint.digests.code { Kinship::Code } else { Kinship::None });
        }
        for (index, value) in imprint.overrides.iter().filter_map(|(name, value)| Some((find(name)?, value))) {
            binding.set(self, index, value.clone(), Place::flag("ctl set"))?;
        }
        for (index, bytes) in imprint.secrets.iter().filter(|(index, _)| *index < self.definition.parameters.len()) {
            binding.values[*index] = BoundValue::new(Bound::Scalar(bytes.clone()));
        }
        Ok(Kinship::Whole)
    }
}

impl Chain {
    /// Changes fresh `bindings` to go on from their namesakes'. Returns each filter's kinship.
    pub fn take_after(&self, bindings: &mut Bindings, imprints: &[Imprint]) -> Result<Vec<Kinship>> {
        let take_after = |(link, binding): (&Link, &mut Binding)| {
            let namesake = imprints.iter().find(|imprint| imprint.name == link.name);
            namesake.map_or(Ok(Kinship::None), |imprint| link.take_after(binding, imprint))
        };
        self.links.iter().zip(&mut bindings.0).map(take_after).collect()
    }
}
