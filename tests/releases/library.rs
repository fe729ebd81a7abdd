//! A release's library examples, which Cargo.toml builds against this crate.

use std::fs::File;

use crate::release::Release;
use crate::support::*;

#[test]
fn the_examples_print_what_they_printed() {
    for release in Release::all() {
        let judged = Ran::of(&mut example(&format!("judge-{}", release.name))).succeeded().text();
        assert!(judged.ends_with("verdicts: [Drop, Forward, Forward]\nwith TTL 64: 2\n"), "{judged}");
        let lines = File::open(release.sandbox.write("lines", "one\ntwo\nthree\nfour")).unwrap();
        let streamed =
            Ran::of(example(&format!("stream-{}", release.name)).args(["ee", "wo"]).stdin(lines)).succeeded();
        assert_eq!([streamed.text(), streamed.stderr], ["one\nfour", "line 2 has word 2\nline 3 has word 1\n"]);
    }
}
