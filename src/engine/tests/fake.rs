//! A device for tests of the engine and the daemon. It runs no kernel, and fails, hangs or lies on request.
//!
//! It drops the packets whose first byte is the chain's first scalar argument. For a chain that rewrites packets, it
//! first overwrites each one's last byte with `!`.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::time::Duration;

use crate::batch::{Batch, Outcome};
use crate::device::{Compiled, Device, DeviceInfo, DeviceKind, Job, Load, LoadedChain};
use crate::error::{Error, Result};
use crate::kernel::{Argument, BufferId, Program};
use crate::process::lock;

/// Only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct State {
    pub in_thread: bool,
    /// No batch comes back meanwhile.
    pub is_stuck: bool,
    /// Loads and batches fail meanwhile.
    pub is_broken: bool,
    /// Changes each report.
    pub lie: Option<fn(&mut Batch)>,
    pub times_opened: usize,
    pub submitted: usize,
    /// Each program's source, and whether the device was busy.
    pub compiled: Vec<(String, bool)>,
    pub loaded: Vec<String>,
    buffers: HashMap<(u64, BufferId), Vec<u8>>,
}

/// A test's hold on all the devices that it opens.
#[derive(Clone, Default)]
pub struct Fake(Arc<(Mutex<State>, Condvar)>);

impl Fake {
    pub fn with<T>(&self, work: impl FnOnce(&mut State) -> T) -> T {
        let result = work(&mut lock(&self.0.0));
        self.0.1.notify_all();
        result
    }

    pub fn wait_until(&self, is_so: impl Fn(&State) -> bool) -> MutexGuard<'_, State> {
        let (state, waited) = self.0.1.wait_timeout_while(lock(&self.0.0), PATIENCE, |state| !is_so(state)).unwrap();
        assert!(!waited.timed_out());
        state
    }

    pub fn open(&self, count: usize) -> Result<Vec<Arc<dyn Device>>> {
        let in_thread = self.with(|state| {
            state.times_opened += 1;
            state.buffers.clear();
            state.in_thread
        });
        let info = |index| DeviceInfo {
            index,
            name: format!("fake {index}"),
            kind: DeviceKind::Other,
            platform: String::new(),
            driver: String::new(),
            compute_units: 1,
            memory: 1 << 30,
            largest_buffer: 1 << 30,
            shares_memory: true,
            in_thread,
            has_atomics: true,
        };
        Ok((0..count.max(1)).map(|index| Arc::new(FakeDevice(self.clone(), info(index))) as Arc<dyn Device>).collect())
    }

    fn unless_broken(&self) -> Result<()> {
        if self.with(|state| state.is_broken) { Err(Error::failed("the fake is broken")) } else { Ok(()) }
    }
}

struct FakeDevice(Fake, DeviceInfo);

impl Device for FakeDevice {
    fn info(&self) -> &DeviceInfo {
        &self.1
    }

    fn warm(&self, programs: &[Program], is_busy: bool) -> Result<()> {
        self.0.with(|state| state.compiled.extend(programs.iter().map(|program| (program.source.clone(), is_busy))));
        Ok(())
    }

    fn compile(&self, program: &Program) -> Result<Compiled> {
        Ok(Compiled {
            is_refused: program.source.contains("#error refused"),
            log: "refused".into(),
            ..Compiled::default()
        })
    }

    fn probe(&self, _: &Program) -> Result<u32> {
        Ok(4)
    }

    fn load(&self, Load { plan, programs, pipeline, .. }: Load) -> Result<Arc<dyn LoadedChain>> {
        self.0.unless_broken()?;
        self.0.with(|state| {
            state.loaded.extend(programs.iter().map(|program| program.source.clone()));
            for buffer in &plan.buffers {
                state.buffers.entry((pipeline, buffer.id)).or_insert_with(|| vec![0; buffer.size]);
            }
        });
        let scalar = |argument: &Argument| if let Argument::Scalar(bytes) = argument { Some(bytes[0]) } else { None };
        let dropped = programs[0].launches[0].arguments.iter().find_map(scalar);
        Ok(Arc::new(FakeChain { fake: self.0.clone(), pipeline, dropped, rewrites: plan.writes_packets }))
    }
}

struct FakeChain {
    fake: Fake,
    pipeline: u64,
    dropped: Option<u8>,
    rewrites: bool,
}

impl FakeChain {
    fn with_bytes(&self, buffer: BufferId, part: Range<usize>, work: impl FnOnce(&mut [u8])) -> Result<()> {
        self.fake.with(|state| work(&mut state.buffers.get_mut(&(self.pipeline, buffer)).unwrap()[part]));
        Ok(())
    }
}

impl LoadedChain for FakeChain {
    fn submit(&self, mut batch: Batch) -> Box<dyn Job> {
        batch.forward_all();
        let descriptors = batch.descriptors().to_vec();
        for (index, packet) in descriptors.iter().enumerate() {
            let bytes = &mut batch.bytes_mut()[packet.offset as usize..][..packet.cap_len as usize];
            if self.rewrites {
                bytes[bytes.len() - 1] = b'!';
            }
            let is_dropped = Some(bytes[0]) == self.dropped;
            let (tally, outcomes) = batch.report_mut();
            tally.filters[0].seen += 1;
            if is_dropped {
                (tally.dropped, outcomes[index].fate) = (tally.dropped + 1, Outcome::DROP);
            }
        }
        self.fake.with(|state| state.submitted += 1);
        drop(self.fake.wait_until(|state| !(state.in_thread && state.is_stuck)));
        Box::new(FakeJob(self.fake.clone(), batch))
    }

    fn wait_for_kernels(&self) -> Result<()> {
        self.fake.unless_broken()
    }

    fn read(&self, buffer: BufferId, offset: usize, bytes: &mut [u8]) -> Result<()> {
        self.with_bytes(buffer, offset..offset + bytes.len(), |ours| bytes.copy_from_slice(ours))
    }

    fn write(&self, buffer: BufferId, offset: usize, bytes: &[u8]) -> Result<()> {
        self.with_bytes(buffer, offset..offset + bytes.len(), |ours| ours.copy_from_slice(bytes))
    }

    fn clear(&self, buffer: BufferId, bytes: Range<usize>) -> Result<()> {
        self.with_bytes(buffer, bytes, |ours| ours.fill(0))
    }
}

struct FakeJob(Fake, Batch);

impl Job for FakeJob {
    fn wait(self: Box<Self>) -> (Batch, Result<()>) {
        let Self(fake, mut batch) = *self;
        let lie = fake.wait_until(|state| !state.is_stuck).lie;
        lie.inspect(|lie| lie(&mut batch));
        (batch, fake.unless_broken())
    }
}
