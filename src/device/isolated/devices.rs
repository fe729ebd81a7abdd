//! Stand-ins for the judge's devices.

use std::borrow::Cow;
use std::io;
use std::sync::{Arc, Mutex, Weak};

use super::chain::Chain;
use super::judge::{COMPILER_PATIENCE, Judge, PATIENCE, cannot_start};
use super::protocol::{Loading, Order, Wanted};
use crate::batch::Anchor;
use crate::config::Selector;
use crate::device::boundary::{Compiled, Device, DeviceInfo, Load, LoadedChain};
use crate::error::Result;
use crate::kernel::{Buffer, BufferId, Program};
use crate::process::{Passed, lock};

/// As [`crate::device::open`], in a new judge. Their batches must be shared memory.
pub fn open_isolated(selectors: &[Selector], small_batches: bool) -> Result<Vec<Arc<dyn Device>>> {
    let judge = Arc::new(Judge::start()?);
    let infos: Vec<DeviceInfo> =
        judge.order(Order::Open { selectors: selectors.into(), small_batches }, &[], PATIENCE)?;
    let device = |(number, info)| Isolated { judge: Arc::clone(&judge), number, info, chains: Mutex::default() };
    Ok(infos.into_iter().enumerate().map(|ours| Arc::new(device(ours)) as _).collect())
}

/// With its pipeline and its buffers.
type Loaded = (Weak<Chain>, u64, Vec<BufferId>);

struct Isolated {
    judge: Arc<Judge>,
    number: usize,
    info: DeviceInfo,
    chains: Mutex<Vec<Loaded>>,
}

impl Device for Isolated {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn warm(&self, programs: &[Program], is_busy: bool) -> Result<()> {
        self.judge.order(
            Order::Warm { device: self.number, programs: programs.into(), is_busy },
            &[],
            COMPILER_PATIENCE,
        )
    }

    fn compile(&self, program: &Program) -> Result<Compiled> {
        let order = Order::Compile { device: self.number, program: Cow::Borrowed(program) };
        self.judge.order(order, &[], COMPILER_PATIENCE)
    }

    fn probe(&self, program: &Program) -> Result<u32> {
        self.judge.order(Order::Probe { device: self.number, program: Cow::Borrowed(program) }, &[], PATIENCE)
    }

    fn load(&self, load: Load) -> Result<Arc<dyn LoadedChain>> {
        let Load { plan, programs, pool, tuning, pipeline, .. } = load;
        let mut chains = lock(&self.chains);
        chains.retain(|(chain, ..)| chain.strong_count() > 0);
        // The judge keeps their buffers for as long as we hold these.
        let related = chains.iter().filter(|(_, theirs, _)| *theirs == pipeline);
        let earlier: Vec<_> = related.filter_map(|(chain, _, ids)| Some((chain.upgrade()?, ids))).collect();
        let contents = |buffer: &'_ Buffer<'_>| {
            let is_kept = buffer.id.is_handed_on() && earlier.iter().any(|(_, ids)| ids.contains(&buffer.id));
            if is_kept { 0 } else { buffer.contents.len() }
        };
        let sent = plan.buffers.iter().map(|buffer| (buffer, &buffer.contents[..contents(buffer)]));
        let bytes: Vec<&[u8]> = sent.clone().flat_map(|(_, parts)| parts.iter().map(|(_, bytes)| &**bytes)).collect();
        let place = |(offset, bytes): &(usize, Cow<[u8]>)| *offset..offset + bytes.len();
        let wanted = |(Buffer { id, size, home, .. }, parts): (&Buffer, &[_])| {
            let home = home.as_ref().map(Anchor::pass).transpose()?;
            Ok(Wanted { id: *id, size: *size, parts: parts.iter().map(place).collect(), home })
        };
        let buffers = sent.map(wanted).collect::<io::Result<_>>().map_err(cannot_start)?;

        let is_traced = load.trace.is_some();
        let set_up = || -> io::Result<_> {
            let (chain, [access, window], lanes) = Chain::new(&self.judge, &load)?;
            let batches = pool.placements().iter().map(|placement| placement.memory.pass());
            let loading = Loading {
                device: self.number,
                plan: plan.without_buffers(),
                buffers,
                programs: programs.into(),
                capacity: pool.capacity(),
                batches: batches.collect::<io::Result<Vec<Passed>>>()?,
                tuning,
                pipeline,
                is_traced,
                access,
                lanes,
                window,
            };
            Ok((Arc::new(chain), Order::Load(Box::new(loading))))
        };
        let (chain, order) = set_up().map_err(cannot_start)?;
        self.judge.order::<()>(order, &bytes, COMPILER_PATIENCE)?;
        drop(earlier);
        chains.push((Arc::downgrade(&chain), pipeline, plan.buffers.iter().map(|buffer| buffer.id).collect()));
        Ok(chain)
    }
}
