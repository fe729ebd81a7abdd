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
    pub lanes: Vec<TheirLane>,
    pub window: Passed,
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

#[derive(Serialize, Deserialize)]
pub struct TheirLane {
    pub channel: Passed,
    pub hatch: Passed,
    /// The memory for its questions, and for their answers.
    pub desk: Option<[Passed; 2]>,
}

/// Bytes that are read or written lie at the start of the window.
#[derive(Serialize, Deserialize)]
pub enum Access {
    Wait,
    Read(BufferId, Range<usize>),
    Write(BufferId, Range<usize>),
    Clear(BufferId, Range<usize>),
    /// One of frames, which gets the next number.
    AddArea(Passed),
}

#[repr(C)]
#[derive(Clone, Copy, Serialize, Deserialize, Pod, Zeroable)]
pub struct Submit {
    pub batch: usize,
    pub filling: Filling,
    /// The one that its packets lie in, unless no area has that number.
    pub area: usize,
    /// The one that has the packets in its cache.
    pub cpu: usize,
}

/// From a lane, about its batch.
#[derive(Serialize, Deserialize)]
pub enum Note {
    /// A traced chain is about to run this filter.
    Launching(usize),
    Ask(Ask),
    /// Its events. Its report is in its memory.
    Done(Result<(ByteBuf, DeviceSeconds)>),
}

#[derive(Serialize, Deserialize)]
pub struct Ask {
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
