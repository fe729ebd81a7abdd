//! What passes between the engine and a device: programs, buffer ids, bytes and batches.

use std::ffi::c_void;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::batch::{Batch, Findings, Memory, Pool};
use crate::config::{Transfer, Wait};
use crate::error::Result;
use crate::kernel::{BufferId, DevicePlan, KernelLimits, Program, Question};

/// In deadlines: what a live batch may take, if it is seen to get on.
pub const SLOWEST_BATCH: u32 = 30;

/// Is told each filter just before a launch of its own, once all earlier launches have ended.
pub type Trace = Arc<dyn Fn(usize) + Send + Sync>;

/// What a device is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::Display, Serialize, Deserialize)]
#[strum(serialize_all = "lowercase")]
#[non_exhaustive]
pub enum DeviceKind {
    /// A graphics processor.
    Gpu,
    /// The host's own cores.
    Cpu,
    /// Any other accelerator.
    Other,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct DeviceInfo {
    pub index: usize,
    pub name: String,
    pub kind: DeviceKind,
    pub platform: String,
    pub driver: String,
    pub compute_units: u32,
    pub memory: u64,
    pub largest_buffer: u64,
    /// Whether its kernels can work on our memory in place.
    pub shares_memory: bool,
    /// Whether a launch runs to its end in the calling thread.
    pub in_thread: bool,
    /// Whether it has the 64-bit atomics that every chain needs.
    pub has_atomics: bool,
}

impl DeviceInfo {
    /// The compute units that share a launch.
    pub fn cores(&self) -> usize {
        if self.in_thread { 1 } else { self.compute_units.max(1) as usize }
    }
}

impl fmt::Display for DeviceInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({}, {})", self.name, self.kind, self.platform)
    }
}

/// How a chain uses its device.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Tuning {
    /// For a device that has lanes, how many.
    pub batches_in_flight: usize,
    pub work_group: usize,
    pub transfer: Transfer,
    /// Whether only headers are uploaded. Packing costs the host a copy.
    pub pack_headers: bool,
    pub wait: Wait,
    /// Whether batches get their `device_seconds`.
    pub is_timed: bool,
    /// A device that can be killed has hung once a batch has not got on for so long.
    pub deadline: Duration,
}

/// What the compiler made of a program.
#[derive(Default, Serialize, Deserialize)]
pub struct Compiled {
    /// Whether the source or the options are at fault.
    pub is_refused: bool,
    /// Empty for a program that has been compiled before.
    pub log: String,
    /// By launch.
    pub limits: Vec<KernelLimits>,
}

/// A chain to put on a device.
pub struct Load<'a> {
    pub plan: &'a DevicePlan<'a>,
    /// In launch order, and compiled since the last load.
    pub programs: &'a [Program],
    /// The batches that it will be given.
    pub pool: &'a Pool,
    pub tuning: Tuning,
    /// Chains with the same number share the buffers that have the same id, so only one may judge at a time.
    pub pipeline: u64,
    /// For a plan that has questions.
    pub host: Option<Box<dyn Host>>,
    pub trace: Option<Trace>,
    /// Whether it is one of several loads of a chain, which judge side by side and share their buffers.
    pub is_lane: bool,
}

/// Work that the host does between a batch's launches, for one batch at a time.
pub trait Host: Send {
    /// One for another batch. Twins may answer side by side where a chain has only one question.
    fn twin(&self) -> Box<dyn Host>;

    /// Where its questions and answers must lie, if that is not the device's choice.
    fn lend_memory(&mut self) -> Option<[Memory; 2]> {
        None
    }

    /// Gives the next batch its place, behind those that it and its twins have begun. A lane's batch has none.
    fn begin_batch(&mut self);

    /// Lets later batches go on, whatever has become of this one, and adds what was found in it.
    fn end_batch(&mut self, findings: &mut Findings);

    /// Fills `answers` with one round of them, about a batch that is not empty.
    fn answer(
        &mut self,
        question: &Question,
        is_first_round: bool,
        batch: &Batch,
        questions: &mut dyn Questions,
        answers: &mut [u8],
    ) -> Result<Answered>;
}

/// What the kernels have written for the host.
pub trait Questions {
    /// How many bytes need not be fetched: [`Question::usual_bytes`] at least.
    fn at_hand(&self) -> usize {
        usize::MAX
    }

    /// So many bytes.
    fn first(&mut self, len: usize) -> Result<&[u8]>;
}

#[derive(Default, Clone, Copy, Serialize, Deserialize)]
pub struct Answered {
    pub count: usize,
    /// How much of the buffer has been filled.
    pub bytes: usize,
    pub is_last: bool,
}

pub trait Device: Send + Sync {
    fn info(&self) -> &DeviceInfo;

    /// Does most of the work of compiling these, side by side. `is_busy` says that packets are being judged, and must
    /// not be held up.
    fn warm(&self, programs: &[Program], is_busy: bool) -> Result<()>;

    fn compile(&self, program: &Program) -> Result<Compiled>;

    /// Runs a compiled program with no packets, and returns the first word of its report.
    fn probe(&self, program: &Program) -> Result<u32>;

    fn load(&self, load: Load) -> Result<Arc<dyn LoadedChain>>;

    /// Its `cl_context` and `cl_device_id`, which the library promises to its callers. Nothing else uses them.
    fn opencl_handles(&self) -> (*mut c_void, *mut c_void) {
        Default::default()
    }
}

/// A chain on a device. Its buffers can be reached while it judges, though only between batches is the order certain.
pub trait LoadedChain: Send + Sync {
    /// Starts judging a batch after those before it, first waiting for room if too many are in flight.
    fn submit(&self, batch: Batch) -> Box<dyn Job>;

    /// Whether several threads may submit at once. Each batch is then judged within its call, in no order with others'.
    fn has_lanes(&self) -> bool {
        false
    }

    /// Fails if the device is known to be gone. It never waits for it.
    fn check(&self) -> Result<()> {
        Ok(())
    }

    /// Waits for the kernels of every batch so far.
    fn wait_for_kernels(&self) -> Result<()>;

    fn read(&self, buffer: BufferId, offset: usize, bytes: &mut [u8]) -> Result<()>;

    fn write(&self, buffer: BufferId, offset: usize, bytes: &[u8]) -> Result<()>;

    /// Zeroes from a multiple of 16 bytes to the buffer's end.
    fn clear(&self, buffer: BufferId, bytes: Range<usize>) -> Result<()>;
}

/// A batch that a device is working on. Nothing else can reach the batch until the device is done.
pub trait Job: Send {
    /// Waits for the report, which is to be trusted only after [`super::check_report`]. After an error there is none.
    fn wait(self: Box<Self>) -> (Batch, Result<()>);
}
