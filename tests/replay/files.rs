//! What `replay` reads and writes.

use std::fs::File;
use std::io::{Read, Write};
use std::process::{Command, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};

use crate::support::*;

const DROP_EVIL: [&str; 4] = ["--filter", "literals", "--arg", "patterns=['evil']"];

/// Every third one is evil.
fn numbered(range: std::ops::Range<usize>) -> Vec<Vec<u8>> {
    range.map(|number| datagram(format!("{number} {}", if number % 3 == 0 { "evil" } else { "good" }))).collect()
}

fn frames(file: &[u8]) -> Vec<Vec<u8>> {
    decode_pcap(file).into_iter().map(|packet| packet.bytes).collect()
}

#[test]
fn the_corpus_passes_through_as_tshark_sees_it() {
    let (options, fields) = (
        ["-o", "frame.generate_md5_hash:true", "--disable-protocol", "ip"],
        ["frame.encap_type", "frame.time_epoch", "frame.len", "frame.cap_len", "frame.md5_hash"],
    );
    for capture in corpus_captures().unwrap_or_default() {
        let sandbox = Sandbox::new();
        let name = capture.to_string_lossy();
        let out = if name.ends_with(".pcap") && !name.contains("icmppackets") { "out.pcap" } else { "out.pcapng" };
        let report = sandbox.judge(Backend::Native, "", &capture, &["-w", out]).report;
        let expected = tshark(&capture, &options, &fields[1..]);
        if sandbox.read(out) != std::fs::read(&capture).unwrap() {
            assert_eq!(tshark(&sandbox.path(out), &options, &fields[1..]), expected, "{name}");
        }
        assert_eq!(report["forwarded"], expected.len(), "{name}");
        assert_eq!(report["bytes"], expected.iter().map(|row| row[1].parse::<u64>().unwrap()).sum::<u64>(), "{name}");
    }
}

#[test]
fn carves_several_files_in_order() {
    let sandbox = Sandbox::new();
    sandbox.capture("a.pcap", &numbered(0..5));
    sandbox.capture("b.pcap", &numbered(5..8));
    let outputs = ["-w", "kept.pcap", "--write-dropped", "dropped.pcap", "--events", "-"];
    let ran = sandbox.pktsieve(&[&["replay", "a.pcap", "b.pcap"][..], &DROP_EVIL, &outputs].concat()).succeeded();
    let pick =
        |numbers: &[usize]| -> Vec<Vec<u8>> { numbers.iter().map(|&number| numbered(0..8).remove(number)).collect() };
    assert_eq!(frames(&sandbox.read("kept.pcap")), pick(&[1, 2, 4, 5, 7]));
    assert_eq!(frames(&sandbox.read("dropped.pcap")), pick(&[0, 3, 6]));
    let last: Value = serde_json::from_str(String::from_utf8(ran.stdout).unwrap().lines().nth(2).unwrap()).unwrap();
    let expected = json!({
        "capture": "b.pcap", "packet": 2, "time": "1970-01-01T00:00:00.000001000Z", "src": "192.0.2.1", "dst": "192.0.2.2",
        "protocol": 17, "src_port": 1000, "dst_port": 2000, "filter": "literals", "rule": 0, "line": 1,
        "entry": "evil", "action": "drop", "verdict": "drop", "bytes": "evil",
    });
    assert_eq!(last, expected);
    assert!(ran.stderr.contains("device: ") && ran.stderr.contains("dropped    3"), "{}", ran.stderr);

    sandbox
        .pktsieve(&[
            "replay",
            "a.pcap",
            "b.pcap",
            "--keep",
            "literals",
            "--arg",
            "patterns=['evil']",
            "-w",
            "kept.pcap",
        ])
        .succeeded();
    assert_eq!(frames(&sandbox.read("kept.pcap")), pick(&[0, 3, 6]));
}

/// Small batches make this file large: many ranges, read by several threads.
#[test]
fn a_large_file_keeps_its_order_even_with_captures_in_its_payloads() {
    let sandbox = Sandbox::new();
    let decoy =
        encode_pcap(1, &numbered(1..3).iter().cycle().take(100).map(|frame| Packet::at(0, frame)).collect::<Vec<_>>());
    let mut all = numbered(0..60_000);
    all.iter_mut().skip(1).step_by(99).for_each(|frame| *frame = datagram(&decoy));
    let config = "[[filters]]\nuse = 'literals'\nargs.patterns = ['evil']";
    let judged = sandbox.judge(Backend::Wide, config, &sandbox.capture("in.pcap", &all), &["-w", "out.pcap"]);
    assert_eq!(judged.matched_packets(), (0..60_000).step_by(3).collect::<Vec<_>>());
    let kept = all.into_iter().enumerate().filter(|(number, _)| number % 3 != 0).map(|(_, frame)| frame);
    assert!(frames(&sandbox.read("out.pcap")).into_iter().eq(kept));
}

#[test]
fn compressed_output_reads_back_through_pipes() {
    let sandbox = Sandbox::new();
    sandbox.capture("in.pcap", &numbered(0..100));
    for name in ["out.pcap.gz", "out.pcap.zst", "OUT.PCAP.LZ4"] {
        sandbox.pktsieve(&["replay", "in.pcap", "-w", name]).succeeded();
        assert!(sandbox.read(name).len() < sandbox.read("in.pcap").len() / 2);
        let mut cat = Command::new("cat").arg(sandbox.path(name)).stdout(Stdio::piped()).spawn().unwrap();
        let ran = Ran::of(sandbox.command(&["replay", "-", "-w", "-"]).stdin(cat.stdout.take().unwrap())).succeeded();
        assert_eq!(decode_pcap(&ran.stdout), decode_pcap(&sandbox.read("in.pcap")));
        cat.wait().unwrap();
    }
}

#[test]
fn a_slow_pipe_is_passed_on_at_once_and_a_signal_ends_it_cleanly() {
    let sandbox = Sandbox::new();
    let file = encode_pcap(1, &[Packet::at(5, &datagram("one"))]);
    let mut command = sandbox.command(&["replay", "-", "-w", "-"]);
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut stdin = child.stdin.take().unwrap();
    stdin.write_all(&file).unwrap();
    let mut echoed = vec![0; file.len()];
    child.stdout.as_mut().unwrap().read_exact(&mut echoed).unwrap();
    assert_eq!(decode_pcap(&echoed), decode_pcap(&file));
    kill(Pid::from_raw(child.id() as i32), Signal::SIGINT).unwrap();
    let output = child.wait_with_output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&output.stderr).contains("forwarded  1"));
}

#[test]
fn each_round_of_a_loop_is_later_than_the_last() {
    let sandbox = Sandbox::new();
    sandbox.capture("in.pcap", &numbered(0..4));
    sandbox.pktsieve(&["replay", "in.pcap", "--loop", "3", "-w", "out.pcap"]).succeeded();
    let expected = numbered(0..4).into_iter().cycle().zip(0..12).map(|(frame, index)| Packet::at(index * 1000, &frame));
    assert_eq!(decode_pcap(&sandbox.read("out.pcap")), expected.collect::<Vec<_>>());
}

#[test]
fn a_cut_file_gives_its_whole_packets_and_fails() {
    let sandbox = Sandbox::new();
    sandbox.capture("whole.pcap", &numbered(0..4));
    let whole = sandbox.read("whole.pcap");
    sandbox.write("cut.pcap", &whole[..whole.len() - 9]);
    let args = ["replay", "cut.pcap", "whole.pcap", "-w", "out.pcap", "--json"];
    let ran = sandbox.pktsieve(&args).failed(1, &["cut.pcap", "--keep-going"]);
    assert_eq!((ran.json()["received"].clone(), frames(&sandbox.read("out.pcap"))), (json!(3), numbered(0..3)));
    sandbox.pktsieve(&[&args[..], &["--keep-going"]].concat()).failed(1, &["cut.pcap"]);
    assert_eq!(frames(&sandbox.read("out.pcap")), [numbered(0..3), numbered(0..4)].concat());
}

#[test]
fn no_output_replaces_an_input_or_another_output() {
    let sandbox = Sandbox::new();
    sandbox.capture("in.pcap", &numbered(0..4));
    sandbox.write("list", "evil");
    std::fs::hard_link(sandbox.path("in.pcap"), sandbox.path("link.pcap")).unwrap();
    std::os::unix::fs::symlink("in.pcap", sandbox.path("soft.pcap")).unwrap();
    let before = sandbox.read("in.pcap");
    for outputs in [
        &["-w", "./in.pcap"][..],
        &["--write-dropped", "link.pcap"],
        &["--events", "in.pcap"],
        &["-w", "soft.pcap"],
        &["--events", "list"],
        &["-w", "new.pcap", "--write-dropped", "./new.pcap"],
        &["-w", "-", "--json"],
    ] {
        let args = [&["replay", "in.pcap", "--filter", "literals", "--arg", "patterns=list"], outputs].concat();
        sandbox.pktsieve(&args).failed(2, &["name another file"]);
    }
    Ran::of(sandbox.command(&["replay", "-", "-w", "in.pcap"]).stdin(File::open(sandbox.path("in.pcap")).unwrap()))
        .failed(2, &[]);
    assert_eq!((sandbox.read("in.pcap"), sandbox.read("list")), (before, b"evil".to_vec()));
    assert!(!sandbox.path("new.pcap").exists());
}

#[test]
fn a_refused_run_leaves_the_output_alone() {
    let sandbox = Sandbox::new();
    sandbox.capture("in.pcap", &numbered(0..4));
    sandbox.write("raw.pcap", encode_pcap(101, &[]));
    sandbox.write("broken.cl", "FILTER broken(const packet *pkt) { return nothing; }");
    sandbox.write("out.pcap", "precious");
    for more in [
        &["missing.pcap"][..],
        &["broken.cl"],
        &["raw.pcap"],
        &["--filter", "broken.cl"],
        &["--filter", "literals", "--arg", "patterns=missing"],
        &["--device", "no such device"],
        &["--events", "missing/events"],
    ] {
        sandbox.pktsieve(&[&["replay", "-w", "out.pcap", "in.pcap"], more].concat()).failed(2, &[]);
        assert_eq!(sandbox.read("out.pcap"), b"precious", "{more:?}");
    }
}

#[test]
fn a_full_disk_fails_the_run_and_the_counters_still_balance() {
    let sandbox = Sandbox::new();
    sandbox.capture("in.pcap", &numbered(0..50_000));
    let report = sandbox.pktsieve(&["replay", "in.pcap", "-w", "/dev/full", "--json"]).failed(1, &["/dev/full"]).json();
    let count = |key: &str| report[key].as_u64().unwrap();
    assert!(count("lost") > 0);
    assert_eq!(count("received"), count("forwarded") + count("lost"));
}

#[test]
fn the_progress_bar_shows_only_on_a_terminal() {
    let sandbox = Sandbox::new();
    sandbox.capture("in.pcap", &numbered(0..10));
    assert!(!sandbox.pktsieve(&["replay", "in.pcap"]).succeeded().stderr.contains("left"));
    let replay = format!("'{}' replay in.pcap", env!("CARGO_BIN_EXE_pktsieve"));
    let mut script = Command::new("script");
    script.args(["-qec", &replay, "/dev/null"]).env("TERM", "xterm").current_dir(sandbox.path(""));
    assert!(String::from_utf8_lossy(&Ran::of(&mut script).succeeded().stdout).contains(" left"));
}

#[test]
fn a_disk_that_fills_holds_exactly_what_counts_as_forwarded() {
    let Some(()) = needs_namespaces() else { return };
    let sandbox = Sandbox::new();
    sandbox.capture("in.pcap", &vec![vec![0; 1000]; 3000]);
    sandbox.write("small.toml", "[processor]\nbatch_size = '64KiB'\n");
    let script = "mkdir disk; mount -t tmpfs -o size=1m none disk; \
        $0 replay in.pcap -c small.toml -w disk/out.pcap --json; status=$?; cp disk/out.pcap .; exit $status";
    let mut command = std::process::Command::new("unshare");
    command.args(["--mount", "sh", "-c", script, env!("CARGO_BIN_EXE_pktsieve")]).current_dir(sandbox.path(""));
    let report = Ran::of(&mut command).failed(1, &["free some space"]).json();
    let written = decode_pcap(&sandbox.read("out.pcap")).len();
    assert!(written > 0 && report["forwarded"] == written, "{written}: {report}");
}
