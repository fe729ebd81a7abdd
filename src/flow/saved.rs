//! Hands the host's tables to another process. Their memory is not copied, so only one process may judge with it.

use std::collections::BTreeMap;
use std::io;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::array::Leaf;
use super::tables::Tables;
use crate::batch::Memory;
use crate::error::{Error, Result};
use crate::process::{Passed, lock};

/// Gives the value with an id a name that the other process knows too, unless its state is to stay behind.
pub type NameOf<'a> = &'a dyn Fn(u64) -> Option<String>;

type Walk<'a> = &'a dyn Fn(&mut dyn FnMut(Leaf));

/// One device's, by name.
#[derive(Default, Serialize, Deserialize)]
pub struct SavedTables {
    /// Each is an index into the memories that come with it.
    arrays: BTreeMap<String, usize>,
    numbers: BTreeMap<String, u64>,
    stages: BTreeMap<String, Vec<ByteBuf>>,
}

impl Tables {
    /// Between batches.
    pub fn save(&self, name_of: NameOf, memories: &mut Vec<Passed>) -> io::Result<SavedTables> {
        let (mut saved, mut outcome) = (SavedTables::default(), Ok(()));
        self.visit(name_of, &mut |name, leaf| match leaf {
            Leaf::Number(number) => _ = saved.numbers.insert(name, *number),
            Leaf::Memory(memory) => {
                saved.arrays.insert(name, memories.len());
                memory.anchor().pass().map(|passed| memories.push(passed)).unwrap_or_else(|error| outcome = Err(error));
            }
        });
        for (name, stage) in self.stages(name_of) {
            saved.stages.insert(name, stage.memory.save().into_iter().map(ByteBuf::from).collect());
        }
        outcome.map(|()| saved)
    }

    /// Whether each of its arrays can be replaced.
    pub fn fit(&self, name_of: NameOf, saved: &SavedTables, memories: &[Option<Memory>]) -> bool {
        let mut fits = true;
        self.visit(name_of, &mut |name, leaf| {
            let theirs = saved.arrays.get(&name).and_then(|at| memories.get(*at)?.as_ref());
            fits &= match leaf {
                Leaf::Number(_) => saved.numbers.contains_key(&name),
                Leaf::Memory(ours) => theirs.is_some_and(|theirs| theirs.bytes().len() == ours.bytes().len()),
            }
        });
        fits
    }

    /// For tables that [`Self::fit`]. Their own memory is left in `memories`, since freeing it takes time.
    pub fn restore(&self, name_of: NameOf, mut saved: SavedTables, memories: &mut [Option<Memory>]) -> Result<()> {
        self.visit(name_of, &mut |name, leaf| match leaf {
            Leaf::Number(number) => *number = saved.numbers[&name],
            Leaf::Memory(ours) => memories[saved.arrays[&name]].iter_mut().for_each(|it| std::mem::swap(ours, it)),
        });
        self.stages(name_of).try_for_each(|(name, stage)| {
            let parts = saved.stages.remove(&name).ok_or_else(|| Error::failed("a filter's flows are missing"))?;
            stage.memory.restore(&parts.into_iter().map(ByteBuf::into_vec).collect::<Vec<_>>(), &stage.plan.set)
        })
    }

    fn stages(&self, name_of: NameOf) -> impl Iterator<Item = (String, &super::tables::Staged)> {
        self.0.iter().filter_map(move |(id, stores)| Some((name_of((*id)?)?, stores.stage.as_ref()?)))
    }

    fn visit(&self, name_of: NameOf, visit: &mut dyn FnMut(String, Leaf)) {
        for (id, stores) in &self.0 {
            let Some(table) = id.map_or(Some(String::new()), name_of) else { continue };
            // Leaves are numbered within their store.
            let mut store = |name: &str, walk: Walk| {
                let mut numbers = 0..;
                walk(&mut |leaf| visit(format!("{table}/{name}/{}", numbers.next().unwrap_or(0)), leaf));
            };
            store("datagrams", &|visit| stores.datagrams.iter().for_each(|(_, ours)| lock(ours).visit_leaves(visit)));
            store("connections", &|visit| stores.connections.iter().for_each(|(_, ours)| ours.visit_leaves(visit)));
            store("pages", &|visit| {
                stores.pages.iter().flat_map(|(_, all)| all.iter()).for_each(|ours| lock(ours).visit_leaves(visit))
            });
            for (table, generation) in stores.flows.iter().map(|(_, flows)| &**flows) {
                store("flows", &|visit| table.visit_leaves(visit));
                store("generation", &|visit| Leaf::visit_number(&mut *lock(generation), visit));
            }
            for (name, streams) in stores.streams.iter().filter_map(|(id, ours)| Some((name_of(*id)?, ours))) {
                store(&name, &|visit| streams.visit_leaves(visit));
            }
            for (name, counts) in stores.counts.iter().filter_map(|(id, ours)| Some((name_of(*id)?, ours))) {
                store(&name, &|visit| counts.visit_leaves(visit));
            }
        }
    }
}
