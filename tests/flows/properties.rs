//! Seeded streams that are cut, reordered, repeated, overlapped and fragmented.

use std::ops::Range;

use fastrand::Rng;
use regex::bytes::{Regex, RegexBuilder};

use crate::receiver::{Reassembly, Winner};
use crate::support::*;
use crate::wire::*;

/// Texts that match. The last is longer than most segments and than a page.
fn words() -> Vec<String> {
    let long = (0..150).map(|number| format!("{number:03}-")).collect();
    vec!["EVIL".into(), "XY".into(), "ATTACK AT DAWN".into(), long]
}

/// One for each way that a regex is run: by its literal, as a wide NFA, in a DFA, and alone.
const REGEXES: [&str; 4] = [r"EV[A-Z]L", r"000-(\d\d\d-){100,148}149-", r"X[YZ]", r"A.{12}N"];

/// One copy of some of a stream's bytes, in one frame or in fragments.
struct Segment {
    at: usize,
    bytes: Vec<u8>,
    /// Each one's index in the capture, and its part of the datagram.
    frames: Vec<(usize, Range<usize>)>,
}

struct Stream {
    text: Vec<u8>,
    /// Whether it has no pattern and no copies that differ.
    is_clean: bool,
    segments: Vec<Segment>,
}

/// Ranges that cover `len`, start at multiples of `unit`, and now and then overlap, repeat or come out of order.
pub fn cut(rng: &mut Rng, len: usize, unit: usize, longest: usize) -> Vec<Range<usize>> {
    let (mut parts, mut at) = (Vec::new(), 0);
    while at < len {
        let end = len.min(at + unit * rng.usize(1..=longest));
        let back = if rng.u8(..4) == 0 { unit * rng.usize(..=longest) } else { 0 };
        parts.extend(std::iter::repeat_n(at.saturating_sub(back)..end, 1 + usize::from(rng.u8(..8) == 0)));
        at = end;
    }
    match rng.u8(..4) {
        0 => {}
        1 => parts.reverse(),
        2 => parts.chunks_mut(4).for_each(|near| rng.shuffle(near)),
        _ => rng.shuffle(&mut parts),
    }
    parts
}

fn traffic(seed: u64, count: usize, longest_text: usize) -> (Vec<Stream>, Vec<Packet>) {
    let (rng, words) = (&mut Rng::with_seed(seed), words());
    let (mut streams, mut queues) = (Vec::new(), Vec::new());
    for number in 0..count {
        let isn = if rng.bool() { rng.u32(..) } else { u32::MAX - rng.u32(..300) };
        let sender = Sender::numbered(number, isn);
        let mut text: Vec<u8> = (0..rng.usize(1..longest_text)).map(|_| rng.lowercase() as u8).collect();
        let word = rng.choice(&words).unwrap().as_bytes();
        let (at, is_clean, is_two_faced) = (rng.usize(..text.len()), number % 3 == 0, number % 3 == 1);
        // A clean stream has all of a pattern but one byte.
        text.splice(at..at, word[..word.len() - usize::from(is_clean)].iter().copied());
        let mut decoy = text.clone();
        decoy[at + rng.usize(..word.len() - 1)] = b'\n';

        let longest = rng.choice([1, 5, 40, 700, 3000]).unwrap().max(text.len() / 60);
        let mut copies: Vec<_> = cut(rng, text.len(), 1, longest).into_iter().map(|part| (part, &text)).collect();
        if is_two_faced {
            copies.splice(..0, cut(rng, text.len(), 1, longest).into_iter().map(|part| (part, &decoy)));
            let mixed = rng.usize(..copies.len());
            rng.shuffle(&mut copies[mixed..]);
        }
        // What was dropped is sent again, cut anew.
        copies.extend(cut(rng, text.len(), 1, longest).into_iter().filter(|_| !is_clean).map(|part| (part, &text)));

        let (mut queue, mut segments) = (vec![(None, sender.syn())], Vec::new());
        for (index, (part, version)) in copies.into_iter().enumerate() {
            let frame = sender.data(part.start as i64, &version[part.clone()]);
            let len = body(&frame).len();
            let pieces = if rng.u8(..8) == 0 { cut(rng, len, 8, 1 + len / 24) } else { Vec::new() };
            for piece in &pieces {
                let id = (number / 200 * 1000 + index) as u16;
                queue.push((Some((index, piece.clone())), fragment(&frame, id, piece.clone())));
            }
            queue.extend(pieces.is_empty().then_some((Some((index, 0..len)), frame)));
            segments.push(Segment { at: part.start, bytes: version[part].to_vec(), frames: Vec::new() });
        }
        queues.push((number, queue.into_iter()));
        streams.push(Stream { text, is_clean, segments });
    }
    let mut packets = Vec::new();
    while !queues.is_empty() {
        let turn = rng.usize(..queues.len().min(20));
        let (number, queue) = &mut queues[turn];
        let Some((place, frame)) = queue.next() else {
            drop(queues.remove(turn));
            continue;
        };
        if let Some((segment, part)) = place {
            streams[*number].segments[segment].frames.push((packets.len(), part));
        }
        packets.push(Packet::at(packets.len() as u64 * 1000, &frame));
    }
    (streams, packets)
}

fn arrives(segment: &Segment, passed: &[bool]) -> bool {
    let has = |at| segment.frames.iter().any(|(index, part)| passed[*index] && part.contains(&at));
    (0..20 + segment.bytes.len()).step_by(8).all(has)
}

fn assert_sound(streams: &[Stream], passed: &[bool], reference: &Regex, run: &str) {
    let rng = &mut Rng::with_seed(1);
    for (number, stream) in streams.iter().enumerate() {
        let arrived: Vec<_> = stream.segments.iter().filter(|segment| arrives(segment, passed)).collect();
        // What passed the filter may still be lost on the way.
        for (winner, loss) in [(Winner::First, 0), (Winner::Last, 0), (Winner::First, 3), (Winner::Last, 3)] {
            let mut receiver = Reassembly::new(winner);
            arrived.iter().filter(|_| rng.u8(..10) >= loss).for_each(|copy| receiver.receive(copy.at, &copy.bytes));
            assert!(!receiver.runs().iter().any(|run| reference.is_match(run)), "{run}: stream {number} has a match");
            assert!(!stream.is_clean || loss > 0 || receiver.delivered() == stream.text, "{run}: stream {number}");
        }
        let mut frames = stream.segments.iter().flat_map(|segment| &segment.frames);
        assert!(
            !stream.is_clean || frames.all(|(index, _)| passed[*index]),
            "{run}: clean stream {number} lost a frame"
        );
    }
}

fn assert_holds(filter: &str, patterns: &[String], layouts: &[&str]) {
    let reference = RegexBuilder::new(&patterns.join("|")).unicode(false).build().unwrap();
    let config = "[flows]\nsize = 4096\nmemory = '64MiB'\n".to_owned()
        + &stream_filter(filter, &format!("patterns = {patterns:?}"));
    let (streams, packets) = traffic(7, 240, 2500);
    assert!(streams.iter().all(|stream| reference.is_match(&stream.text) != stream.is_clean));
    for layout in layouts {
        for size in ["4KiB", "50KiB", "4MiB"] {
            let processor = format!("{layout}\nbatch_size = '{size}'");
            let (passed, report) = replay(&config, &processor, &packets);
            assert_sound(&streams, &passed, &reference, &processor);
            assert!(statistic(&report, filter, "conflicts") > 0 && statistic(&report, filter, "past_cap") == 0);
        }
    }
}

#[test]
fn no_literal_gets_through_and_clean_streams_arrive_whole() {
    assert_holds("literals", &words(), &["", "work_group = 64\ntransfer = 'copy'"]);
}

#[test]
fn no_regex_match_gets_through_and_clean_streams_arrive_whole() {
    assert_holds("regex", &REGEXES.map(String::from), &[""]);
}
