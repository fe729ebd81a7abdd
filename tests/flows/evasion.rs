//! Particular ways to split or hide a pattern, and the exact packet at which each ends.

use crate::support::*;
use crate::wire::*;

fn evil(more: &str) -> String {
    SMALL.to_owned() + &stream_filter("literals", &format!(r"patterns = ['harmless?', 'EVIL', '\x00ZERO']{more}"))
}

fn splits(script: &mut Script) {
    let a = script.open("the rest of the flow follows the match");
    script.passes([a.data(0, "an EV")]).stops([a.data(5, "IL"), a.data(7, "more"), a.peer(5).data(0, "reply")]);
    script.stops([a.data(5, "I"), a.data(6, "L"), a.syn()]);

    let a = script.open("a gap is filled later");
    script.passes([a.data(3, "L"), a.data(0, "EV")]).stops([a.data(2, "I")]);

    let a = script.open("the two directions are two streams");
    script.passes([a.data(0, "EV"), a.peer(1000).data(2, "IL"), a.data(2, "E")]);

    let a = Sender { isn: u32::MAX - 2, ..script.case("sequence numbers wrap") };
    script.passes([a.syn(), a.data(0, "EV")]).stops([a.data(2, "IL")]);

    let a = script.case("data on the SYN");
    script.passes([a.send(-1, SYN, "EV")]).stops([a.data(2, "IL")]);

    let a = script.case("met mid-stream, and out of order");
    script.passes([a.data(502, "IL")]).stops([a.data(500, "EV")]);

    let a = script.open("far ahead of a SYN that the receiver never took");
    script.passes([a.data(1 << 30, "EV"), a.data(-9000, "IL")]).stops([a.data((1 << 30) + 2, "IL")]);

    let a = script.open("across the point opposite the stream");
    script.stops([a.data((1 << 31) - 2, "EV"), a.data(1 << 31, "IL")]);

    let a = script.case("UDP is judged by datagram, and then by flow");
    script.passes([udp(a.from, a.to, b"EV"), udp(a.from, a.to, b"IL")]);
    script.stops([udp(a.from, a.to, b"EVIL"), udp(a.to, a.from, b"fine")]);
}

fn overlaps(script: &mut Script) {
    let a = script.open("other bytes over forwarded ones");
    script.passes([a.data(0, "EVxx")]).stops([a.data(2, "Ix"), a.data(3, "Lost")]);
    script.passes([a.data(1, "Vxxfine"), a.data(0, "EVxx")]);

    let a = script.open("other bytes over early ones");
    script.passes([a.data(2, "xL")]).stops([a.data(0, "EVy")]).passes([a.data(0, "EVx")]);

    let a = script.open("other bytes over acknowledged ones");
    script.passes([a.data(0, "EVx".to_owned() + &"-".repeat(2000)), a.peer(5).ack(0, 0, a.seq(2003))]);
    script.passes([a.data(2003, "go on")]).stops([a.data(2, "I")]).passes([a.data(0, "EVx")]);

    let a = script.open("the padding of a short frame is no data");
    script.passes([[a.ack(0, 0, 6), b"\0\0EVIL".to_vec()].concat(), a.data(0, "harmless")]);
    let a = script.open("a keep-alive probe is no conflict");
    script.passes([a.data(0, "idle")]).stops([a.data(3, "\0")]);
    script.passes([a.peer(5).ack(0, 0, a.seq(4)), a.data(3, "\0")]);

    let a = script.open("a zero on a repeated SYN is no probe");
    script.passes([a.peer(5).ack(-1, SYN, a.seq(0)), a.send(-1, SYN, "\0")]).stops([a.data(1, "ZERO")]);
}

fn resets(script: &mut Script) {
    let a = script.open("a forged RST");
    script.passes([a.data(0, "EV"), a.send(2, RST, "xx"), a.peer(5).send(0, RST, "")]).stops([a.data(2, "IL")]);

    let a = script.open("a forged FIN, with the other end half closed");
    script.passes([a.data(0, "EV"), a.send(2, FIN, ""), a.peer(5).ack(0, FIN, a.seq(2)), a.ack(3, 0, 7), a.syn()]);
    script.wait(100).stops([a.data(2, "IL")]);

    let a = script.open("a forged SYN");
    let other = Sender { isn: 5000, ..a };
    script.passes([a.data(0, "EV"), other.syn(), a.peer(5).ack(0, 0, a.seq(2))]);
    script.stops([other.send(-1, SYN, "data"), a.data(2, "IL")]);

    let a = script.open("a new connection on the same ports, once it is answered");
    let again = Sender { isn: 1001, ..a };
    script.passes([a.peer(5).ack(-1, SYN, a.seq(0)), a.data(0, "xEV"), again.syn()]);
    script.passes([a.peer(77).ack(-1, SYN, again.seq(0)), again.data(0, "yyIL")]);

    let a = script.open("the same numbers again after a full close");
    let b = a.peer(5);
    script.passes([b.ack(-1, SYN, a.seq(0)), a.send(0, FIN, "EV"), b.ack(0, FIN, a.seq(3)), a.ack(3, 0, b.seq(1))]);
    script.passes([a.syn(), b.ack(-1, SYN, a.seq(0)), a.data(0, "xxIL")]);

    let a = script.open("a FIN that only seems to be acknowledged");
    let b = a.peer(5);
    script.passes([a.data(0, "EV"), a.send(1, FIN, ""), b.ack(0, FIN, a.seq(2)), a.ack(2, 0, b.seq(1)), a.syn()]);
    script.stops([a.data(2, "IL")]);

    let a = script.open("a pause within the time-out, and one past it");
    script.passes([a.data(0, "E")]).wait(590).passes([a.data(1, "VI")]).wait(590).stops([a.data(3, "L")]);
    script.wait(610).passes([a.data(4, "EV")]).stops([a.data(6, "IL")]);
}

#[test]
fn splitting_overlapping_and_resetting_do_not_hide_a_pattern() {
    let mut script = Script::default();
    [splits, overlaps, resets, crate::fragments::patterns].iter().for_each(|cases| cases(&mut script));
    for backend in [Backend::Native, Backend::Wide, Backend::Oclgrind] {
        let judged = script.check(backend, &evil(""));
        assert_eq!(judged.matches()[..2], [(2, Some(1)), (3, Some(1))]);
        assert_eq!(["conflicts", "past_cap"].map(|name| statistic(&judged.report, "literals", name)), [21, 2]);
    }
}

#[test]
fn padding_after_a_pppoe_payload_is_no_part_of_the_stream() {
    let Some(capture) = corpus("captures/zeek-pppoe-over-qinq.pcap") else { return };
    let (_, report) = replay(&evil(""), "", &decode_pcap(&std::fs::read(capture).unwrap()));
    assert!(report["forwarded"] != 0 && report["dropped"] == 0, "{report}");
}

#[test]
fn flows_met_mid_stream_can_be_dropped() {
    let mut script = Script::default();
    let a = script.case("no SYN");
    script.stops([a.data(0, "fine"), a.ack(4, 0, 1)]).passes([a.send(4, RST, "")]);
    let again = Sender { isn: 9000, ..a };
    script.passes([again.syn(), a.peer(5).ack(-1, SYN, again.seq(0)), again.data(0, "fine")]);
    let a = script.open("after a time-out");
    script.passes([a.data(0, "EV"), udp(a.from, a.to, b"UDP has no SYN")]).wait(700).stops([a.data(2, "IL")]);
    let judged = script.check(Backend::Native, &evil("").replace("[flows]", "[flows]\nmidstream = 'Drop'"));
    assert_eq!(statistic(&judged.report, "literals", "midstream"), 3);
}

#[test]
fn offset_and_depth_count_from_the_start_of_the_stream() {
    let mut script = Script::default();
    for (at, is_within) in [(9, false), (10, true), (16, true), (17, false)] {
        let a = script.open("a window of bytes 10 to 20");
        script.passes([a.data(at + 2, "IL and more"), a.data(0, "-".repeat(at as usize))]);
        if is_within {
            script.stops([a.data(at, "EV")])
        } else {
            script.passes([a.data(at, "EV")])
        };
    }
    for backend in REAL_BACKENDS {
        script.check(backend, &evil(", offset = 10, depth = 10"));
    }
}

#[test]
fn assertions_look_at_the_stream_and_not_at_its_segments() {
    let mut script = Script::default();
    // Regexes with literals are run as NFAs, and the others in a DFA.
    for [start, word, end] in [["GET", "cat", "bye"], ["G1", "c1", "b1"]] {
        let len = word.len() as i64;
        let a = script.open("^ is the stream's start");
        script.passes([a.data(1, &start[1..])]).stops([a.data(0, &start[..1])]);
        let a = script.open("and no segment's");
        script.passes([a.data(9, start), a.data(0, "-"), a.data(1, start)]);
        let a = script.open("which a byte before it cannot hide");
        script.stops([a.data(-1, format!("-{start}"))]);

        let a = script.open("a word that goes on");
        script.passes([a.data(0, format!(" {word}")), a.data(1 + len, "s")]);
        let a = script.open("a word that ends in the next segment");
        script.passes([a.data(0, format!(" {word}"))]).stops([a.data(1 + len, " ")]);
        let a = script.open("a word whose start is still unknown");
        script.passes([a.data(1, format!("{word} ")), a.data(21, format!("{word} ")), a.data(0, "s")]);
        script.stops([a.data(20, " ")]);

        let a = script.open("$ is the FIN");
        script.passes([a.data(0, end), a.data(len, end)]).stops([a.send(2 * len, FIN, "")]);
        let a = script.open("even one that comes early");
        script.passes([a.send(len, FIN, "")]).stops([a.data(0, end)]);
        let a = script.open("or on what looks like a keep-alive probe");
        script.passes([a.data(0, end), a.peer(5).ack(0, 0, a.seq(len))]).stops([a.send(len - 1, FIN, "\0")]);
    }
    let a = script.open("a regex with no bound, as far as the context");
    script.passes([a.data(0, "user="), a.data(5, "-".repeat(90))]).stops([a.data(95, "root")]);
    let patterns = r"patterns = ['^GET', '^G\d', '\bcat\b', '\bc\d\b', 'bye$', 'b\d$', 'user=.*root']";
    for backend in [Backend::Native, Backend::Oclgrind] {
        let judged = script.check(backend, &format!("{SMALL}context = 100\n{}", stream_filter("regex", patterns)));
        assert!(judged.stderr.contains("no bound") && judged.stderr.contains("100 bytes"), "{}", judged.stderr);
    }
}
