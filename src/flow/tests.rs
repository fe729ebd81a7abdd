//! Whatever a device asks, the answers stay within their buffers.

use std::sync::Mutex;

use bytemuck::Zeroable;
use fastrand::Rng;

use super::answers::{Answers, Room};
use super::array::Sharded;
use super::{Tables, Trackers};
use crate::batch::{Batch, Capacity, Descriptor, READ_AHEAD};
use crate::config::{Fallback, Flows};
use crate::device::{Host, Questions};
use crate::error::Result;
use crate::kernel::records::{Answer, Fragment, NONE, Sighting, Text, answer_parts, flag, hint, question_parts, route};
use crate::kernel::{FlowPlan, OpeningRules, Question, StreamRules};
use crate::port::memory::add_packet;

const PACKETS: usize = 300;
const BYTES: u32 = 100 * PACKETS as u32;

struct Asked(Vec<u64>);

impl Questions for Asked {
    fn first(&mut self, len: usize) -> Result<&[u8]> {
        Ok(&bytemuck::cast_slice(&self.0)[..len])
    }
}

/// Mostly small, so that packets meet.
fn number(rng: &mut Rng) -> u32 {
    let near = rng.u32(..1500);
    [near, near, near, near, near / 100, near.wrapping_neg(), (1 << 31) + near, rng.u32(..)][rng.usize(..8)]
}

fn questions(rng: &mut Rng, now: u64) -> Asked {
    let [sightings_at, fragments_at, end] = question_parts(PACKETS);
    let mut words = vec![0u64; end.div_ceil(8)];
    let bytes: &mut [u8] = bytemuck::cast_slice_mut(&mut words);
    for index in 0..PACKETS {
        let (mut sighting, mut fragment) = (Sighting::zeroed(), Fragment::zeroed());
        sighting.key = rng.u64(1..6).wrapping_mul(0x3456_789a_bcde_f123);
        (sighting.source, sighting.len, sighting.seq, sighting.ack) =
            (number(rng), number(rng), number(rng), number(rng));
        (sighting.tcp_flags, sighting.side, sighting.amount) = (rng.u8(..) & rng.u8(..), rng.u8(..), number(rng));
        sighting.hints = rng.u16(..) | hint::IS_IP | if rng.u8(..9) > 1 { hint::IS_SEGMENT } else { 0 };
        sighting.timestamp = now;
        (fragment.key, fragment.offset, fragment.protocol) =
            (rng.u64(1..300) << 50, rng.u32(..4) * 40, rng.choice([6, 17]).unwrap());
        (fragment.start, fragment.payload, fragment.payload_len) = (rng.u32(..=70), rng.u32(60..90), number(rng) / 8);
        (fragment.transport, fragment.has_more) =
            (rng.choice([NONE, rng.clone().u32(..120), 60]).unwrap(), rng.u8(..3));
        let shard = (sighting.key >> 63) as u8 | route::SEEN;
        bytes[index] = [shard, shard, shard, shard, route::FRAGMENT | route::SEEN, rng.u8(..)][rng.usize(..6)];
        bytemuck::cast_slice_mut(&mut bytes[sightings_at..fragments_at])[index] = sighting;
        bytemuck::cast_slice_mut(&mut bytes[fragments_at..end])[index] = fragment;
    }
    Asked(words)
}

#[test]
fn nonsense_gets_answers_that_the_device_can_follow() {
    let (rng, held_size) = (&mut Rng::with_seed(1), FlowPlan::HELD_PER_ROUND + (1 << 20));
    let mut buffer = vec![0u64; (answer_parts(PACKETS, true, true)[2] + held_size + READ_AHEAD) / 8];
    let mut batch = Batch::new(0, Capacity { bytes: BYTES as usize, packets: PACKETS }).unwrap();
    while add_packet(&mut batch, &(Descriptor::default(), &[0x50; 100])) {}
    // Each chain takes over from the one before, with less memory.
    let mut tables = Tables::default();
    for (id, enforces, most_unread, memory) in [
        (2, true, 0, 1 << 20),
        (3, false, 0, 64 << 10),
        (4, false, 5000, 64 << 10),
        (5, false, 5000, 64 << 10),
        (6, true, 5000, 64 << 10),
    ] {
        let openings = (id > 4).then_some(OpeningRules { filter: 0, id, window: 1000, gathers_hellos: false });
        let question = Question { has_own_table: openings.is_some(), ..Question::about_openings(0, false) };
        let past_cap = if id == 5 { Fallback::Forward } else { Fallback::Drop };
        let plan = FlowPlan {
            settings: Flows { size: 64, memory, memory_per_flow: 4096, past_cap, ..Flows::default() },
            openings,
            buckets: 2,
            buckets_per_shard: 1,
            shards: 2,
            volumes: vec![openings.is_none().then_some(1)],
            streams: vec![Some(StreamRules { id, reach: if id > 4 { 0 } else { 700 }, enforces, most_unread })],
            spill_size: 1 << 20,
            held_size,
            ..FlowPlan::default()
        };
        let ([_, texts_at, held_at], plans) = (answer_parts(PACKETS, openings.is_none(), true), [plan]);
        tables = Tables::new(&plans, &tables).unwrap();
        let mut tracker = Trackers::new(&plans, &tables);
        for _ in 0..150 {
            batch.shift_time(rng.u64(..20_000_000_000));
            let buffer: &mut [u8] = bytemuck::cast_slice_mut(&mut buffer);
            let asked = &mut questions(rng, batch.descriptors()[0].timestamp);
            let answered = tracker.answer(&question, true, &batch, asked, buffer).unwrap();
            assert!(answered.is_last && answered.count > PACKETS / if openings.is_some() { 10 } else { 2 });
            let answers: &[Answer] = bytemuck::cast_slice(&buffer[..answered.count * size_of::<Answer>()]);
            for (answer, text) in answers.iter().zip(bytemuck::cast_slice::<_, Text>(&buffer[texts_at..held_at])) {
                assert!(answer.slot <= 64 || (answer.slot == NONE && openings.is_some()));
                assert!(answer.leader <= answer.packet && text.unread <= text.len);
                assert!(text.before <= text.len || openings.is_some());
                let (end, room) = match answer.flags {
                    flags if flags & flag::IS_JOINED != 0 => (text.source + text.len - text.before, BYTES),
                    flags if flags & flag::IS_HELD != 0 => (text.at + text.len, (answered.bytes - held_at) as u32),
                    _ => (text.at + text.len, BYTES),
                };
                assert!(end <= room);
            }
        }
    }
}

#[test]
fn held_bytes_beyond_a_rounds_room_wait_for_the_next() {
    let mut buffer = vec![0u64; 1000];
    let room = Mutex::new(Room::new(bytemuck::cast_slice_mut(&mut buffer), 2, false, false).with_held_size(100));
    let waiting = [0, 1].map(|packet| {
        let mut shard = Answers { answers: vec![Answer::about(packet)], held: vec![0; 60], ..Answers::default() };
        shard.hand_in(&room);
        shard.answers.len()
    });
    assert_eq!(waiting, [0, 1]);
}

#[test]
fn a_table_keeps_its_elements_in_place_when_its_shards_change() {
    let table = Sharded::<u32>::new(10, 4, "size").unwrap();
    for (first, piece) in (0..).step_by(4).zip(&*table.pieces(4).unwrap()) {
        piece.lock().unwrap().all().iter_mut().zip(first..).for_each(|(element, number)| *element = number);
    }
    let pieces: Vec<Vec<u32>> = table.pieces(7).unwrap().iter().map(|it| it.lock().unwrap().all().to_vec()).collect();
    assert_eq!(pieces, [(0..7).collect::<Vec<_>>(), (7..10).collect()]);
}
