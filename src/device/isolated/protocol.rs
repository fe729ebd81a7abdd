//! What the daemon and its judge tell each other. Both are the same program.

use std::borrow::Cow;
use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::batch::{Capacity, DeviceSeconds, Filling};
use crate::config::Selector;
use crate::device::boundary::{Answered, Tuning};
use crate::error::Result;
use crate::kernel::{BufferId, DevicePlan, Program, Question};
use crate::process::Passed;

/// Each is answered as the [`crate::device::Device`]'s method is, and the numbers are devices.
#[derive(Serialize, Deserialize)]
pub enum Order<'a> {
    Open {
        selectors: Vec<Selector>,
        small_batches: bool,
    },
    Warm {
        device: usize,
        programs: Cow<'a, [Program]>,
        is_busy: bool,
    },
    Compile {
        device: usize,
        program: Cow<'a, Program>,
    },
    Probe {
        device: usize,
        program: Cow<'a, Program>,
    },
    /// The buffers' contents follow as bare bytes.
    Load(Box<Loading<'a>>),
}

#[derive(Serialize, Deserialize)]
pub struct Loading<'a> {
    pub device: usize,
    /// Without its buffers.
    pub plan: DevicePlan<'a>,
    pub buffers: Vec<Wanted>,
    pub programs: Cow<'a, [Program]>,
    pub capacity: Capacity,
    pub batches: Vec<Passed>,
    pub tuning: Tuning,
    pub pipeline: u64,
    pub is_traced: bool,
    /// The chain lasts while these are open. One takes each [`Access`], and a lane takes each [`Submit`].
    pub access: Passed,
    /// Each has a hatch where launches run in its thread.
    pub lanes: Vec<TheirLane>,
    pub window: Passed,
    pub desks: Vec<Desk>,
}

/// A buffer.
#[derive(Serialize, Deserialize)]
pub struct Wanted {
    pub id: BufferId,
    pub size: usize,
    /// Where its contents lie. One that the judge has already has none.
    pub parts: Vec<Range<usize>>,
    pub home: Option<Passed>,
}

pub type TheirLane = (Passed, Option<Passed>);

/// Where the questions about one batch in flight are asked.
#[derive(Serialize, Deserialize)]
pub struct Desk {
    /// For the questions, and for the answers.
    pub memory: [Passed; 2],
    /// Without one, they go by the batch's lane.
    pub channel: Option<Passed>,
}

/// Bytes that are read or written lie at the start of the window.
#[derive(Serialize, Deserialize)]
pub enum Access {
    Wait,
    Read(BufferId, Range<usize>),
    Write(BufferId, Range<usize>),
    Clear(BufferId, Range<usize>),
}

#[repr(C)]
#[derive(Clone, Copy, Serialize, Deserialize, Pod, Zeroable)]
pub struct Submit {
    pub batch: usize,
    pub filling: Filling,
    /// Where launches run in the lane's thread, the CPU that has the packets in its cache.
    pub cpu: usize,
}

/// From the judge. Both sides number a chain's batches as they are submitted.
#[derive(Serialize, Deserialize)]
pub enum Note {
    /// A traced chain is about to run this filter.
    Launching(usize),
    Ask(Ask),
    /// No more will be asked about the batch with this number.
    Satisfied(u64),
    /// The oldest batch's events. Its report is in its memory.
    Done(Result<(ByteBuf, DeviceSeconds)>),
}

#[derive(Serialize, Deserialize)]
pub struct Ask {
    pub desk: usize,
    pub number: u64,
    pub question: Question,
    pub is_first_round: bool,
    /// How many bytes of questions are in the desk's memory.
    pub at_hand: usize,
}

/// To an [`Ask`].
#[derive(Serialize, Deserialize)]
pub enum Reply {
    /// So many bytes of questions are needed. It is answered with a `Result`, and another reply follows.
    Fetch(usize),
    Answered(Result<Answered>),
}
