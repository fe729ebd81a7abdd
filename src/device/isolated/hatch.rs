//! Passes a batch to a lane, and back, for less than messages cost.
//!
//! Whatever has more to say than that a batch is done goes by the lane's channel, as does all once the caller sleeps.
#![allow(unsafe_code)]

use std::io;
use std::sync::atomic::{AtomicU32, Ordering};

use bytemuck::{Pod, Zeroable};

use crate::batch::{Anchor, DeviceSeconds, Memory};
use crate::process::Passed;

use super::protocol::Submit;

const IDLE: u32 = 0;
const SUBMITTED: u32 = 1;
const TAKEN: u32 = 2;
const DONE: u32 = 3;
/// Added to `SUBMITTED` or `TAKEN`.
const IS_ASLEEP: u32 = 4;
const CLOSED: u32 = 8;
/// After the state's word.
const CONTENTS: usize = 1;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Seconds([f64; 3]);

pub struct Hatch(Anchor);

impl Hatch {
    pub fn new() -> io::Result<(Self, Passed)> {
        let memory = Memory::shared(4096)?.anchor();
        memory.pass().map(|theirs| (Self(memory), theirs))
    }

    pub fn map(memory: Passed) -> io::Result<Self> {
        Ok(Self(Memory::map(memory)?.anchor()))
    }

    pub fn submit(&self, submit: &Submit) {
        self.put(submit);
        self.announce(SUBMITTED);
    }

    pub fn close(&self) {
        self.announce(CLOSED);
    }

    /// The batch's times, if it has come back this way.
    pub fn collect(&self) -> Option<DeviceSeconds> {
        self.state().compare_exchange(DONE, IDLE, Ordering::Acquire, Ordering::Relaxed).ok()?;
        let Seconds([queue, transfer, kernel]) = self.get();
        Some(DeviceSeconds { queue, transfer, kernel })
    }

    /// After this, and one more [`Self::collect`], the caller need only watch the channel.
    pub fn fall_asleep(&self) {
        let is_out = |state| matches!(state, SUBMITTED | TAKEN).then_some(state | IS_ASLEEP);
        let _ = self.state().fetch_update(Ordering::Relaxed, Ordering::Relaxed, is_out);
    }

    /// For the lane. `None` once it is closed.
    pub fn await_batch(&self) -> Option<Submit> {
        let take = |state| (state & !IS_ASLEEP == SUBMITTED).then_some(state & IS_ASLEEP | TAKEN);
        loop {
            match self.state().fetch_update(Ordering::Acquire, Ordering::Acquire, take) {
                Ok(_) => return Some(self.get()),
                Err(CLOSED) => return None,
                Err(state) => self.futex(libc::FUTEX_WAIT, state),
            }
        }
    }

    /// For the lane. False if the caller is asleep.
    pub fn give_back(&self, DeviceSeconds { queue, transfer, kernel }: DeviceSeconds) -> bool {
        self.put(&Seconds([queue, transfer, kernel]));
        self.state().compare_exchange(TAKEN, DONE, Ordering::Release, Ordering::Relaxed).is_ok()
    }

    fn announce(&self, state: u32) {
        self.state().store(state, Ordering::Release);
        self.futex(libc::FUTEX_WAKE, 1);
    }

    fn state(&self) -> &AtomicU32 {
        self.0.word(0)
    }

    fn put<T: Pod>(&self, value: &T) {
        let words: &[u32] = bytemuck::cast_slice(std::slice::from_ref(value));
        (CONTENTS..).zip(words).for_each(|(at, word)| self.0.word(4 * at).store(*word, Ordering::Relaxed));
    }

    fn get<T: Pod>(&self) -> T {
        let mut value = T::zeroed();
        let words: &mut [u32] = bytemuck::cast_slice_mut(std::slice::from_mut(&mut value));
        (CONTENTS..).zip(words).for_each(|(at, word)| *word = self.0.word(4 * at).load(Ordering::Relaxed));
        value
    }

    fn futex(&self, operation: libc::c_int, value: u32) {
        // SAFETY: the word lies in a live mapping, and neither operation reads more, with no time-out given.
        unsafe {
            libc::syscall(libc::SYS_futex, self.state().as_ptr(), operation, value, std::ptr::null::<libc::timespec>())
        };
    }
}
