//! Users' filters that read each direction's bytes in order.

use fastrand::Rng;

use crate::properties::cut;
use crate::support::*;
use crate::wire::*;

/// Matches at a > that follows a < of its direction, however far back, unless a gap lies between.
const READER: &str = r#"#include "pktsieve.h"
    typedef struct { ulong next[2]; uint is_inside[2]; } reader;
    READS_STREAM FLOW_STATE(state) LENGTH(sum, 1) LENGTH(gaps, 1) LENGTH(jumps, 1)
    FILTER brackets(const packet *pkt, global reader *state, global statistic *sum, global statistic *gaps,
                    global statistic *jumps)
    {
        uint side = pkt->is_reply;
        if (pkt->stream_has_gap)
            counter_add(gaps, 1);
        else if (pkt->protocol == PROTO_TCP && pkt->stream_len && pkt->stream_position != state->next[side])
            counter_add(jumps, 1);
        state->is_inside[side] &= !pkt->stream_has_gap;
        ulong own = 0;
        bool is_found = false;
        for (uint at = 0; at < pkt->stream_len; at++) {
            own += pkt->stream_bytes[at] * (pkt->stream_position + at + 1);
            is_found |= state->is_inside[side] && pkt->stream_bytes[at] == '>';
            state->is_inside[side] |= pkt->stream_bytes[at] == '<';
            state->next[side] = pkt->stream_position + at + 1;
        }
        counter_add(sum, own);
        return is_found;
    }"#;

fn config(sandbox: &Sandbox) -> String {
    format!("[flows]\nsize = 4096\nmemory = '32MiB'\n[[filters]]\nuse = {:?}\n", sandbox.write("brackets.cl", READER))
}

#[test]
fn a_reader_resumes_where_it_stopped_and_learns_of_gaps() {
    let (mut script, filler) = (Script::default(), [b'-'; 1000]);
    let a = script.open("far beyond any context");
    script.passes([a.data(0, "<")]).passes((0..20).map(|nth| a.data(1 + 1000 * nth, filler)));
    script.passes([a.peer(5).ack(-1, SYN, a.seq(0)), a.peer(5).data(0, ">")]).stops([a.data(20_001, ">")]);

    let a = script.open("the segment that fills a gap brings all that has waited");
    script.passes([a.data(0, "<")]).passes((0..20).map(|nth| a.data(2 + 1000 * nth, filler)));
    script.passes([a.data(20_002, ">")]).stops([a.data(1, "-"), a.data(20_003, "the rest")]);

    let a = script.open("bytes that the capture has lost");
    script.passes([a.data(0, "<"), a.data(5, "-"), a.peer(5).ack(0, 0, a.seq(6)), a.data(6, ">")]);
    let a = script.open("and those that had waited behind them");
    script.passes([a.data(5, "<"), a.peer(5).ack(0, 0, a.seq(6))]).stops([a.data(6, ">")]);
    let a = script.open("even if only one segment follows them");
    script.passes([a.data(0, "-"), a.peer(5).ack(0, 0, a.seq(6))]).stops([a.data(6, "<>")]);
    let a = script.case("a start that was missed");
    script.passes([a.data(70, "<")]).stops([a.data(71, ">")]);

    let a = script.case("a datagram comes whole, with its last fragment");
    let datagram = udp(a.from, a.to, b"<------------------------------>");
    script.passes([0..16, 24..40].map(|part| fragment(&datagram, 1, part))).stops([fragment(&datagram, 1, 16..24)]);
    let sandbox = Sandbox::new();
    for backend in [Backend::Native, Backend::Oclgrind] {
        let report = script.check(backend, &config(&sandbox)).report;
        assert_eq!(["gaps", "jumps"].map(|name| statistic(&report, "brackets", name)), [4, 0]);
    }
}

#[test]
fn every_byte_is_read_once_and_in_its_place() {
    let (rng, mut expected, mut queues) = (&mut Rng::with_seed(3), 0, Vec::new());
    for number in 0..300 {
        let sender = Sender::numbered(number, u32::MAX - rng.u32(..3000));
        let text: Vec<u8> = (0..rng.usize(1..6000)).map(|_| rng.lowercase() as u8).collect();
        expected += text.iter().zip(1..).map(|(byte, place)| u64::from(*byte) * place).sum::<u64>();
        let (longest, mut frames) = (rng.choice([100, 300, 3000]).unwrap(), vec![sender.syn()]);
        for (id, part) in cut(rng, text.len(), 1, longest).into_iter().enumerate() {
            let frame = sender.data(part.start as i64, &text[part]);
            let (id, len) = ((number / 200 * 1000 + id) as u16, body(&frame).len());
            match rng.u8(..10) {
                0 => frames.extend(cut(rng, len, 8, 1 + len / 24).into_iter().map(|piece| fragment(&frame, id, piece))),
                _ => frames.push(frame),
            }
        }
        queues.push(frames.into_iter());
    }
    let (packets, sandbox) = (interleave(rng, queues), Sandbox::new());
    for size in ["4KiB", "4MiB"] {
        let (passed, report) = replay(&config(&sandbox), &format!("batch_size = '{size}'"), &packets);
        assert!(passed.iter().all(|passed| *passed));
        assert_eq!(
            ["sum", "gaps", "jumps"].map(|name| statistic(&report, "brackets", name)),
            [expected, 0, 0],
            "{size}"
        );
    }
}

#[test]
fn no_cap_keeps_forwarded_bytes_from_the_reader() {
    let mut script = Script::default();
    let a = script.open("the last segment that waits passes the cap");
    let last = "-".repeat(9000) + ">";
    script.passes([a.data(0, "<"), a.data(2, [b'-'; 1000]), a.data(1002, last)]).stops([a.data(1, "-")]);

    let sandbox = Sandbox::new();
    script.check(Backend::Native, &config(&sandbox).replace("[[filters]]", "memory_per_flow = '2KiB'\n[[filters]]"));
}

#[test]
fn a_datagram_is_still_read_after_its_last_fragment_was_refused() {
    let mut script = Script::default();
    let a = script.case("repeats use up its share of the spill");
    let datagram = udp(a.from, a.to, format!("<{}>", "-".repeat(59_990)).as_bytes());
    let part = |range| fragment(&datagram, 1, range);
    script.passes([part(0..59_904), part(59_912..60_000)]).passes(vec![part(8..16); 4]).passes([part(37_112..37_120)]);
    script.stops([part(59_904..59_912), part(59_904..60_000)]);
    let sandbox = Sandbox::new();
    let report = script.check(Backend::Native, &config(&sandbox)).report;
    assert_eq!(statistic(&report, "brackets", "past_cap"), 1);
}

#[test]
fn a_gap_is_not_filled_once_bytes_that_waited_behind_it_are_lost() {
    let mut script = Script::default();
    let a = script.open("only the first waiting bytes stay fresh");
    let fresh = [a.data(0, "<"), a.data(2, [b'-'; 1000])];
    script.passes(fresh.clone()).passes([a.data(1002, "-".repeat(1000) + ">")]);
    for _ in 0..300 {
        let other = script.open("others need the room");
        script.passes([other.data(5, "-")]).passes(fresh.clone());
    }
    script.stops([a.data(1, "-")]);
    let sandbox = Sandbox::new();
    let report = script.check(Backend::Native, &config(&sandbox).replace("32MiB", "64KiB")).report;
    assert_eq!(statistic(&report, "brackets", "past_cap"), 1);
}
