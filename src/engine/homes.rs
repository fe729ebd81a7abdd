//! The daemon's own memory for filters' state, on a device that can work in it. So that state can outlast the device,
//! and goes to another process with no copy.

use std::collections::HashMap;

use crate::batch::{Anchor, Memory};
use crate::config::FilterFile;
use crate::error::{Error, Result};
use crate::filter::{Bindings, Chain, ChainParameter, Role};
use crate::kernel::{Buffer, BufferId};

/// What a device clears at once.
const GRAIN: usize = 16;

/// For one device, by the value's id. Each is a whole buffer.
#[derive(Default, Clone)]
pub struct Homes(pub HashMap<u64, Anchor>);

impl Homes {
    /// Gives each state buffer its earlier home, or a new one with its first contents.
    pub fn settle(&self, chain: &Chain, bindings: &Bindings, buffers: &mut [Buffer]) -> Result<Self> {
        let mut homes = HashMap::new();
        for found in chain.parameters().filter(|found| matches!(found.parameter.role, Role::State(_))) {
            let id = bindings.at(found.slot).id;
            let Some(buffer) = buffers.iter_mut().find(|it| it.id == BufferId::Value(id) && it.home.is_none()) else {
                continue;
            };
            let (size, contents) = (buffer.size.next_multiple_of(GRAIN), std::mem::take(&mut buffer.contents));
            let build = || {
                let refusal =
                    |error| Error::failed(format!("{}: cannot allocate {size} bytes: {error}", found.full_name()));
                let mut memory = Memory::shared(size).map_err(refusal)?;
                memory.reserve();
                contents.iter().for_each(|(at, bytes)| memory.bytes_mut()[*at..][..bytes.len()].copy_from_slice(bytes));
                Ok(memory.anchor())
            };
            let home = self.0.get(&id).filter(|home| home.size() == size).cloned().map_or_else(build, Ok)?;
            buffer.home = Some(home.clone());
            homes.insert(id, home);
        }
        Ok(Self(homes))
    }

    /// After a fault, only flows' verdicts stay, and what bundled filters know of flows. Other state may have caused it.
    pub fn keep_only_flows(&mut self, chain: &Chain, bindings: &Bindings) {
        let is_kept = |ChainParameter { link, parameter, .. }: &ChainParameter| {
            parameter.implied.is_some() || (link.asks_host() && matches!(link.settings.file, FilterFile::Bundled(_)))
        };
        chain
            .parameters()
            .filter(|found| !is_kept(found))
            .for_each(|found| _ = self.0.remove(&bindings.at(found.slot).id));
    }
}
