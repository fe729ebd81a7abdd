//! `regex` with `scope = "whole_stream"`, where matches have any length.

use crate::support::*;
use crate::wire::*;

const LONG: i64 = 3000;

fn config(args: &str) -> String {
    format!("{SMALL}[[filters]]\nuse = 'regex'\nargs = {{ scope = 'whole_stream', {args} }}\n")
}

/// `start`, and then dashes up to [`LONG`].
fn opening(sender: Sender, start: &str) -> Vec<Vec<u8>> {
    let text = format!("{start:-<0$}", LONG as usize);
    text.as_bytes().chunks(500).zip(0..).map(|(bytes, nth)| sender.data(500 * nth, bytes)).collect()
}

#[test]
fn the_packet_that_completes_a_long_match_is_stopped() {
    let mut script = Script::default();
    let a = script.open("in order, and in one direction only");
    script.passes(opening(a, "<")).passes([a.peer(5).ack(-1, SYN, a.seq(0)), a.peer(5).data(0, ">")]);
    script.stops([a.data(LONG, ">")]);
    let a = script.open("a byte that ends it");
    script.passes(opening(a, "<")).passes([a.data(LONG, "\n"), a.data(LONG + 1, ">")]);
    let a = script.open("the end comes first");
    script.passes([a.data(LONG + 1, ">")]).passes(opening(a, "<")).stops([a.data(LONG, "-")]);

    let a = script.open("the next byte decides");
    script.passes(opening(a, "key=")).passes([a.data(LONG, "end")]).stops([a.data(LONG + 3, " ")]);
    let a = script.open("and decides against");
    script.passes(opening(a, "key=")).passes([a.data(LONG, "end"), a.data(LONG + 3, "s")]);

    let a = script.open("the FIN decides");
    script.passes(opening(a, "first")).stops([a.send(LONG, FIN, "")]);
    let a = script.open("but not ahead of its turn");
    script.passes(opening(a, "first")).passes([a.send(LONG + 1, FIN, ""), a.data(LONG, "x")]);
    let a = script.open("nor where the start is not the stream's");
    script.passes(opening(a, " first")).passes([a.send(LONG, FIN, "")]);

    let a = script.open("an NFA");
    script.passes(opening(a, "nfa")).passes([a.data(LONG, "a".repeat(20)), a.data(LONG + 20, "b".repeat(30))]);
    script.stops([a.data(LONG + 50, "!")]);

    let a = script.open("bytes that the capture has lost");
    script.passes(opening(a, "<")).passes([a.peer(5).ack(0, 0, a.seq(LONG + 9)), a.data(LONG + 9, ">")]);
    let a = script.open("a match that has waited behind them");
    script.passes(opening(a, "0<").into_iter().skip(1).chain([a.data(1, format!("{:-<499}", "<"))]));
    script.passes([a.data(LONG, ">"), a.peer(5).ack(0, 0, a.seq(LONG + 1))]).stops([a.data(LONG + 1, "-")]);

    let patterns = r"patterns = ['<.*>', 'key=-+end\b', '^first-+$', 'nfa.*a.{40}!']";
    for backend in [Backend::Native, Backend::Wide, Backend::Oclgrind] {
        let report = script.check(backend, &config(patterns)).report;
        assert_eq!(statistic(&report, "regex", "overflows"), 0);
    }
}

#[test]
fn offset_and_depth_cut_long_matches() {
    let mut script = Script::default();
    let a = script.open("from the first byte to the last");
    script.passes(opening(a, "..<")).stops([a.data(LONG, "-->")]);
    let a = script.open("too early");
    script.passes(opening(a, ".<")).passes([a.data(LONG, "-->")]);
    let a = script.open("too late");
    script.passes(opening(a, "..<")).passes([a.data(LONG, "--->"), a.data(LONG + 4, ">")]);
    let a = script.open("the depth is an end");
    script.passes(opening(a, "..first")).passes([a.data(LONG, "--")]).stops([a.data(LONG + 2, "-x")]);
    let args = format!("patterns = ['<.*>', '^first-+$'], offset = 2, depth = {}", LONG + 1);
    script.check(Backend::Native, &config(&args));
}

#[test]
fn a_flow_with_too_many_long_matches_under_way_matches_or_is_counted() {
    let start = |number: usize| format!("{0}{0}{0}{number}", char::from(b'a' + (number % 26) as u8));
    let patterns: Vec<_> = (10..50).map(|number| format!("{}.*!", start(number))).collect();
    let starts = |count| (10..).take(count).map(start).collect::<String>();
    // The second and the third segment still show the starts.
    for (choice, passing, overflows) in [("match", 1, 1), ("count", 6, 2)] {
        let mut script = Script::default();
        let a = script.open("as many as fit");
        script.passes(opening(a, &starts(29))).stops([a.data(LONG, "!")]);
        let a = script.open("one more");
        let frames = opening(a, &starts(30));
        script.passes(frames[..passing].to_vec()).stops(frames[passing..].to_vec());
        let args = format!("patterns = {patterns:?}, on_overflow = '{choice}'");
        let report = script.check(Backend::Native, &config(&args)).report;
        assert_eq!(statistic(&report, "regex", "overflows"), overflows, "{choice}");
    }
}
