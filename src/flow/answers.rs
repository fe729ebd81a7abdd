//! One shard's answers in one round, and their way into the buffer that goes to the device.

use std::sync::Mutex;

use bytemuck::Pod;

use crate::device::Answered;
use crate::kernel::records::{Answer, Text, Volume, answer_parts, flag};
use crate::process::lock;

/// `volumes` and `texts` are each empty, or have one for every answer.
#[derive(Default)]
pub struct Answers {
    pub answers: Vec<Answer>,
    pub volumes: Vec<Volume>,
    pub texts: Vec<Text>,
    pub held: Vec<u8>,
    /// How much room its joined texts take on the device.
    pub joined_len: usize,
}

/// What is left of the buffer. Shards take their parts in whatever order they finish.
pub struct Room<'a> {
    answers: &'a mut [Answer],
    volumes: &'a mut [Volume],
    texts: &'a mut [Text],
    held: &'a mut [u8],
    held_at: usize,
    count: usize,
    held_len: usize,
    joined_len: usize,
}

impl<'a> Room<'a> {
    pub fn new(buffer: &'a mut [u8], packets: usize, has_volumes: bool, has_texts: bool) -> Self {
        let [volumes_at, texts_at, held_at] = answer_parts(packets, has_volumes, has_texts);
        let (rest, held) = buffer.split_at_mut(held_at);
        let (rest, texts) = rest.split_at_mut(texts_at);
        let (answers, volumes) = rest.split_at_mut(volumes_at);
        let (answers, volumes, texts) = (cast(answers), cast(volumes), cast(texts));
        Self { answers, volumes, texts, held, held_at, count: 0, held_len: 0, joined_len: 0 }
    }

    /// The device has room to join only so many held bytes, however few the packets.
    pub fn with_held_size(mut self, size: usize) -> Self {
        self.held = take(&mut self.held, size);
        self
    }

    pub fn answered(&self, is_last: bool) -> Answered {
        Answered { count: self.count, bytes: if self.count == 0 { 0 } else { self.held_at + self.held_len }, is_last }
    }
}

fn cast<T: Pod>(bytes: &mut [u8]) -> &mut [T] {
    bytemuck::cast_slice_mut(bytes)
}

fn take<'a, T>(from: &mut &'a mut [T], len: usize) -> &'a mut [T] {
    from.split_off_mut(..len).unwrap_or_default()
}

impl Answers {
    pub fn clear(&mut self) {
        self.answers.clear();
        self.volumes.clear();
        self.texts.clear();
        self.held.clear();
        self.joined_len = 0;
    }

    /// Moves them to the buffer, unless they must wait for the next round. They always fit an empty one.
    pub fn hand_in(&mut self, room: &Mutex<Room>) {
        let mut room = lock(room);
        if self.held.len() > room.held.len() {
            return;
        }
        let (answers, volumes) =
            (take(&mut room.answers, self.answers.len()), take(&mut room.volumes, self.volumes.len()));
        let (texts, held) = (take(&mut room.texts, self.texts.len()), take(&mut room.held, self.held.len()));
        let (held_at, joined_at) = (room.held_len as u32, room.joined_len as u32);
        (room.count, room.held_len) = (room.count + answers.len(), room.held_len + held.len());
        room.joined_len += self.joined_len;
        drop(room);

        answers.copy_from_slice(&self.answers);
        volumes.copy_from_slice(&self.volumes);
        held.copy_from_slice(&self.held);
        for ((to, text), answer) in texts.iter_mut().zip(&self.texts).zip(&self.answers) {
            let has = |flag: u16| answer.flags & flag != 0;
            let base = if has(flag::IS_JOINED) {
                joined_at
            } else if has(flag::IS_HELD) {
                held_at
            } else {
                0
            };
            *to = Text { at: text.at + base, lead: text.lead + held_at, ..*text };
        }
        self.clear();
    }
}
