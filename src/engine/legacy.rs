//! What a live chain leaves to one in a later process: first its [`Traits`], before that loads, and then its [`State`].

use std::collections::{BTreeMap, HashMap};
use std::io;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::homes::Homes;
use super::pipeline::{Pipeline, Running};
use super::plan::Plan;
use super::watchdog::Health;
use crate::batch::{Anchor, Memory};
use crate::error::{Error, Result};
use crate::filter::{ChainParameter, Implied, Imprint, Kinship, Link, Role};
use crate::flow::{self, SavedTables};
use crate::kernel::flow_seed;
use crate::process::Passed;

/// Raise it with any change to these types, to what `flow` keeps, or to what `pktsieve.h` keeps in filters' buffers.
const VERSION: u32 = 1;

/// What is left.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Extent {
    /// The state of the filters that follow flows.
    Flows,
    /// Also that of the others, and what `ctl` has changed.
    Everything,
}

impl Extent {
    fn covers(self, link: &Link) -> bool {
        self == Self::Everything || link.asks_host()
    }

    fn lasting(self, plan: &Plan) -> Vec<(u64, ChainParameter<'_>)> {
        let kinship = |link| if self.covers(link) { Kinship::Whole } else { Kinship::None };
        lasting(plan, &plan.chain.links.iter().map(kinship).collect::<Vec<_>>())
    }
}

/// Another version can skip it.
#[derive(Serialize, Deserialize)]
pub struct Sealed {
    version: u32,
    bytes: ByteBuf,
}

impl Sealed {
    fn new(value: &impl Serialize) -> io::Result<Self> {
        Ok(Self { version: VERSION, bytes: rmp_serde::to_vec(value).map_err(io::Error::other)?.into() })
    }

    fn open<T: DeserializeOwned>(&self) -> Result<T> {
        match self.version {
            VERSION => {
                rmp_serde::from_slice(&self.bytes).map_err(|error| Error::failed(format!("it is damaged: {error}")))
            }
            other => Err(Error::failed(format!("it has version {other}, and this pktsieve reads {VERSION}"))),
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Traits {
    flow_seed: u64,
    lasting_ports: Vec<(String, u8)>,
    imprints: Vec<Imprint>,
    /// By device, as indices into the memories that come with it.
    homes: Vec<BTreeMap<String, usize>>,
}

/// The [`Traits`] travel as one too.
#[derive(Serialize, Deserialize)]
pub struct State {
    pub manifest: Sealed,
    pub memories: Vec<Passed>,
}

/// By device. The numbers are indices into the memories.
type Manifest = Vec<(SavedTables, BTreeMap<String, usize>)>;

impl Traits {
    pub fn of(pipeline: &Pipeline, extent: Extent) -> io::Result<State> {
        let (Running { plan, homes: all, .. }, mut memories, mut homes) = (pipeline.running(), Vec::new(), Vec::new());
        for Homes(ours) in &all {
            let mut named = BTreeMap::new();
            for (home, found) in extent.lasting(&plan).iter().filter_map(|(id, found)| Some((ours.get(id)?, found))) {
                named.insert(found.full_name(), memories.len());
                memories.push(home.pass()?);
            }
            homes.push(named);
        }
        let filters = plan.chain.links.iter().zip(plan.bindings.iter().flat_map(|all| &all.0));
        let imprints = filters.filter(|(link, _)| extent.covers(link));
        let imprints = imprints.map(|(link, binding)| link.imprint(binding, extent == Extent::Everything)).collect();
        let traits = Self { flow_seed: flow_seed(None), lasting_ports: plan.lasting_ports(), imprints, homes };
        Ok(State { manifest: Sealed::new(&traits)?, memories })
    }

    /// Before the process loads its first chain. Its flows can then be handed on in turn.
    pub fn pass_to(traits: Option<State>, plan: &mut Plan) -> bool {
        flow::share_tables();
        let Some(State { manifest, memories }) = traits else { return false };
        let Ok(Self { flow_seed: seed, lasting_ports, imprints, homes }) = manifest.open().inspect_err(warn_of_loss)
        else {
            return false;
        };
        let memories: Vec<_> = memories.into_iter().map(|memory| Some(Memory::map(memory).ok()?.anchor())).collect();
        let mapped = |(name, at): (String, usize)| Some((name, memories.get(at)?.clone()?));
        plan.forebears_homes = homes.into_iter().map(|homes| homes.into_iter().filter_map(mapped).collect()).collect();
        flow_seed(Some(seed));
        plan.continue_ports(&lasting_ports);
        plan.forebears = imprints;
        true
    }
}

/// For a plan that has just been bound.
pub(super) fn inherit_homes(plan: &mut Plan) -> Vec<Homes> {
    let (theirs, lasting) = (std::mem::take(&mut plan.forebears_homes), lasting(plan, &plan.kinship));
    let inherit = |theirs: &HashMap<String, Anchor>| {
        Homes(lasting.iter().filter_map(|(id, found)| Some((*id, theirs.get(&found.full_name())?.clone()))).collect())
    };
    theirs.iter().map(inherit).collect()
}

pub fn warn_of_loss(why: &impl std::fmt::Display) {
    log::warn!("cannot go on with the last run's state: {why}; flows start afresh");
}

/// The parameters whose state goes from one process to the other.
fn lasting<'a>(plan: &'a Plan, kinship: &[Kinship]) -> Vec<(u64, ChainParameter<'a>)> {
    let Some(bindings) = &plan.bindings else { return Vec::new() };
    let with_id = |found: ChainParameter<'a>| {
        let value = bindings.at(found.slot);
        (value.signatures().and_then(|ours| ours.lineage).unwrap_or(value.id), found)
    };
    let is_kept = |ChainParameter { slot, parameter, .. }: &ChainParameter| {
        let outlasts_arguments =
            parameter.implied == Some(Implied::Streams) || matches!(parameter.role, Role::Signatures);
        kinship.get(slot.filter) >= Some(if outlasts_arguments { &Kinship::Code } else { &Kinship::Whole })
    };
    let (kept, fresh): (Vec<_>, Vec<_>) = plan.chain.parameters().map(with_id).partition(|(_, found)| is_kept(found));
    // A shared buffer is kept only if all its users keep it.
    kept.into_iter().filter(|(id, _)| fresh.iter().all(|(other, _)| id != other)).collect()
}

fn name_of(lasting: &[(u64, ChainParameter)], id: u64) -> Option<String> {
    lasting.iter().find(|(ours, _)| *ours == id).map(|(_, found)| found.full_name())
}

fn is_on_device((_, found): &&(u64, ChainParameter)) -> bool {
    matches!(found.parameter.role, Role::State(_) | Role::Input(_))
}

impl Pipeline {
    /// While no packets flow. It changes nothing.
    pub fn save(&self, extent: Extent) -> Result<State> {
        let Running { plan, buffers, flows, homes, .. } = self.running();
        let lasting = extent.lasting(&plan);
        let failed = |error: io::Error| Error::failed(format!("cannot save the filters' state: {error}"));
        let (mut manifest, mut memories) = (Manifest::new(), Vec::new());
        for (device, tables) in flows.iter().enumerate() {
            let (tables, mut saved) = (tables.save(&|id| name_of(&lasting, id), &mut memories), BTreeMap::new());
            for buffers in buffers.iter().filter(|_| self.health() == Health::Judging) {
                for (_, found) in
                    lasting.iter().filter(is_on_device).filter(|(id, _)| !homes[device].0.contains_key(id))
                {
                    let Some(memory) = buffers.copy_out(found.slot, device)? else { continue };
                    saved.insert(found.full_name(), memories.len());
                    memories.push(memory.anchor().pass().map_err(failed)?);
                }
            }
            manifest.push((tables.map_err(failed)?, saved));
        }
        Ok(State { manifest: Sealed::new(&manifest).map_err(failed)?, memories })
    }

    /// Before the first packet. Returns memory that is no longer needed, and takes time to free.
    pub fn restore(&self, State { manifest, memories }: State) -> Result<impl Send + use<>> {
        let (Running { plan, buffers, flows, .. }, manifest) = (self.running(), manifest.open::<Manifest>()?);
        let (lasting, buffers) =
            (lasting(&plan, &plan.kinship), buffers.ok_or_else(|| Error::failed("there is no device"))?);
        let mut memories: Vec<Option<Memory>> = memories.into_iter().map(|memory| Memory::map(memory).ok()).collect();
        let name_of = |id| name_of(&lasting, id);
        if manifest.len() != flows.len() {
            return Err(Error::failed("the number of devices has changed"));
        }
        let fits = flows.iter().zip(&manifest).all(|(tables, (saved, _))| tables.fit(&name_of, saved, &memories));
        let anchors: Vec<_> = memories.iter().flatten().map(Memory::anchor).collect();
        for (device, (tables, (saved, saved_buffers))) in flows.iter().zip(manifest).enumerate() {
            // What is kept by flow means nothing without the table.
            let wanted = lasting.iter().filter(is_on_device).filter(|(_, found)| fits || !found.link.asks_host());
            let outcome = if fits { tables.restore(&name_of, saved, &mut memories) } else { Ok(()) };
            for (_, found) in wanted {
                let memory = saved_buffers.get(&found.full_name()).and_then(|at| memories.get(*at)?.as_ref());
                memory.iter().try_for_each(|memory| buffers.copy_in(found.slot, device, memory))?;
            }
            outcome?;
        }
        if !fits {
            let by_flow = lasting
                .iter()
                .filter(|(_, found)| found.parameter.follows_flows() || found.link.definition.opening.is_some());
            by_flow
                .filter(|(_, found)| matches!(found.parameter.role, Role::State(_)))
                .try_for_each(|(_, found)| buffers.clear(found.slot))?;
        }
        if !fits && plan.kinship.iter().any(|kinship| *kinship != Kinship::None) {
            warn_of_loss(&"[flows] or the number of cores has changed");
        }
        Ok(Leftovers { anchors, memories })
    }
}

struct Leftovers {
    anchors: Vec<Anchor>,
    memories: Vec<Option<Memory>>,
}

impl Drop for Leftovers {
    /// So that packets need not wait for the kernel to map the pages of the tables that were taken over.
    fn drop(&mut self) {
        self.memories.clear();
        self.anchors.iter().filter(|anchor| anchor.is_in_use()).for_each(|anchor| anchor.populate());
    }
}
