//! The Rust API, used from outside the crate, on real OpenCL.

#[path = "../support/mod.rs"]
mod support;

use std::io::{self, Write};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::Stdio;
use std::sync::mpsc::channel;
use std::time::Duration;

use pktsieve::{Action, Arg, Filter, Packet, Packets, Processor, Sink, Source, Verdict};
use support::example;

/// pktsieve parses no headers in this link type, so the whole frame is payload.
const PLAIN_BYTES: u16 = 147;

const SOURCE: &str = r#"
#include "pktsieve.h"
DEFAULT(pause, "1s")
LENGTH(own, 1)
OUTPUT(doubled)
WRITES_PACKET

FILTER probe(const packet *pkt, uint limit, global const uchar *weights, global uint *sums, uchar4 mask, float scale,
             duration pause, global uint *own, global ushort *doubled)
{
    uchar first = pkt->payload[0];
    atomic_add(&sums[first % LEN(sums)], weights[first % LEN(weights)]);
    *doubled = (ushort)(first * scale) + (pause == 1500000000) * EXTRA;
    writable_data(pkt)[1] = mask.w;
    return atomic_inc(own) >= limit || first == mask.x ? MATCH(first) : NEXT;
}"#;

fn open() -> Processor {
    Processor::open(&std::env::var("PKTSIEVE_TEST_DEVICE").unwrap_or("auto".into())).unwrap()
}

fn plain(data: &[u8]) -> Packet<'_> {
    let mut packet = Packet::new(data);
    packet.link_type = PLAIN_BYTES;
    packet
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(result: pktsieve::Result<T>, part: &str) {
    let error = result.unwrap_err();
    assert!(error.is_invalid_input() && error.to_string().contains(part), "{error}");
}

/// Gives packets of three bytes, and then fails if it is asked to.
struct Numbers(std::ops::Range<usize>, bool);

impl Source for Numbers {
    fn fill(&mut self, packets: &mut Packets<'_>) -> io::Result<bool> {
        if self.0.is_empty() && self.1 {
            return Err(io::Error::other("the source broke"));
        }
        while !self.0.is_empty() && packets.push(plain(&[self.0.start as u8, 0, (self.0.start >> 8) as u8])) {
            self.0.start += 1;
        }
        Ok(!self.0.is_empty() || self.1)
    }
}

/// Fails once it has this many.
struct Collect(Vec<(Vec<u8>, Verdict)>, usize);

impl Sink for Collect {
    fn accept(&mut self, packet: Packet<'_>, verdict: Verdict) -> io::Result<()> {
        self.0.push((packet.data.to_vec(), verdict));
        if self.0.len() == self.1 { Err(io::Error::other("the sink broke")) } else { Ok(()) }
    }
}

#[test]
fn arguments_buffers_and_callbacks_follow_a_model() {
    let mut processor = open();
    let ((events, matched), (outputs, doubled)) = (channel(), channel());
    processor.on_event(move |event| events.send((event.packet, event.rule)).unwrap());
    let probe = processor.compile(Filter::from_source("probe.cl", SOURCE).define("EXTRA", 1000)).unwrap();
    processor.on_output(probe, "doubled", move |values: &[u16]| outputs.send(values.to_vec()).unwrap()).unwrap();
    let (weights, sums) = (processor.allocate::<u8>(2).unwrap(), processor.allocate::<u32>(4).unwrap());
    processor.write(&weights, 0, &[1, 10]).unwrap();
    processor.set_arg(probe, 0, u32::MAX).unwrap();
    processor.set_arg(probe, "weights", &weights).unwrap();
    processor.set_arg(probe, 2, &sums).unwrap();
    processor.set_arg(probe, "mask", [7, 0, 0, 9]).unwrap();
    assert_refused(processor.judge([plain(b"ab")]), "probe needs the argument scale");
    processor.set_arg(probe, "scale", Arg::bytes(2f32.to_le_bytes())).unwrap();
    let mut config = processor.config().clone();
    config.batch_size = 4096;
    processor.set_config(config.clone()).unwrap();

    let mut sink = Collect(Vec::new(), 0);
    processor.run(&mut Numbers(0..1024, false), &mut sink).unwrap();
    let verdict = |number: usize| if number as u8 == 7 { Verdict::Drop } else { Verdict::Forward };
    assert!(
        sink.0.into_iter().eq((0..1024).map(|number| (vec![number as u8, 9, (number >> 8) as u8], verdict(number))))
    );
    assert!(matched.try_iter().eq([7, 263, 519, 775].map(|packet| (packet, Some(7)))));
    let batches: Vec<Vec<u16>> = doubled.try_iter().collect();
    assert!(batches.len() > 4 && batches.concat().into_iter().eq((0..1024).map(|number| number % 256 * 2)));
    assert_eq!(processor.read(&sums, ..).unwrap(), [256, 2560, 256, 2560]);

    // The filter's own count of 1,024 outlasts these, and the refusals change nothing.
    processor.set_arg(probe, "limit", 1025).unwrap();
    processor.set_arg(probe, "pause", Duration::from_millis(1500)).unwrap();
    processor.write(&weights, 1, &[3]).unwrap();
    processor.clear(&sums).unwrap();
    assert_refused(processor.set_arg(probe, "limit", -1), "probe: limit: -1 does not fit");
    assert_refused(processor.set_arg(probe, "limt", 1), "did you mean \"limit\"");
    assert_refused(processor.set_arg(probe, 7, 1), "no argument 7; it has 7");
    assert_refused(processor.set_arg(probe, "mask", Arg::bytes([1, 2])), "4 bytes, not 2");
    assert_refused(processor.set_arg(probe, "sums", &weights), "4 bytes, not 1");
    assert_refused(processor.set_arg(probe, "limit", &sums), "takes no buffer");
    assert_refused(processor.read(&sums, 2..=4), "within its 4 elements");
    assert_refused(processor.write(&sums, usize::MAX, &[1]), "within its 4 elements");
    assert_refused(processor.on_output(probe, "doubled", |_: &[u32]| ()), "2 bytes");
    assert_refused(processor.judge([plain(&vec![0; 1 << 24])]), "raise batch_size");
    let judge_one = |processor: &mut Processor| processor.judge([plain(&[1, 0])]).unwrap()[0];
    assert_eq!([judge_one(&mut processor), judge_one(&mut processor)], [Verdict::Forward, Verdict::Drop]);
    assert_eq!((doubled.try_recv().unwrap(), processor.read(&sums, 1..2).unwrap()), (vec![1002], vec![6]));

    // A buffer keeps its contents through a change of config, and while no filter has it.
    config.batches_in_flight = 1;
    processor.set_config(config).unwrap();
    assert_eq!(judge_one(&mut processor), Verdict::Forward);
    processor.set_arg(probe, "sums", 8).unwrap();
    judge_one(&mut processor);
    processor.set_arg(probe, "sums", &sums).unwrap();
    judge_one(&mut processor);
    assert_eq!(processor.read(&sums, ..).unwrap(), [0, 12, 0, 0]);

    for (mut source, most, count) in [(Numbers(0..500, true), 0, 500), (Numbers(0..usize::MAX, false), 300, 300)] {
        let mut sink = Collect(Vec::new(), most);
        let error = processor.run(&mut source, &mut sink).unwrap_err();
        assert!(error.io_error().is_some() && error.to_string().contains("broke") && sink.0.len() == count, "{error}");
    }
    assert_eq!(processor.judge(vec![plain(&[7, 0]); 1000]).unwrap(), [Verdict::Drop; 1000]);
}

const COUNTER: &str = "FILTER count(const packet *pkt, global uint *seen) { return atomic_inc(seen) >= 2; }";

#[test]
fn setting_a_buffer_changes_only_that_filters() {
    let mut processor = open();
    let filters = [(); 2].map(|()| processor.compile(Filter::from_source("count.cl", COUNTER).action(Action::Count)));
    let [first, second] = filters.map(Result::unwrap);
    let [both, other] = [(); 2].map(|()| processor.allocate::<u32>(1).unwrap());
    let mut counts_after = |filter, value: Arg| {
        processor.set_arg(filter, "seen", value).unwrap();
        processor.judge([b"x"]).ok()?;
        Some([&both, &other].map(|buffer| processor.read(buffer, ..).unwrap()[0]))
    };
    assert_eq!(counts_after(first, (&both).into()), None);
    assert_eq!(counts_after(second, (&both).into()), Some([2, 0]));
    assert_eq!(counts_after(first, (&other).into()), Some([3, 1]));
    // State of its own, as long as the buffer that it replaces.
    assert_eq!(counts_after(first, 1.into()), Some([4, 1]));

    let (events, matched) = channel();
    processor.on_event(move |event| events.send(event.filter).unwrap());
    let mut matches_in_three = || {
        processor.set_arg(first, "seen", 1).unwrap();
        processor.judge([b"x"; 3]).unwrap();
        matched.try_iter().filter(|filter| *filter == first).count()
    };
    assert_eq!([matches_in_three(), matches_in_three()], [1, 1], "setting state starts it afresh");
}

#[test]
fn a_callers_panic_leaves_the_processor_usable() {
    struct Panics;
    impl Sink for Panics {
        fn accept(&mut self, _: Packet<'_>, _: Verdict) -> io::Result<()> {
            panic!("the sink's own")
        }
    }
    let mut processor = open();
    for _ in 0..20 {
        let run = AssertUnwindSafe(|| processor.run(&mut Numbers(0..1, true), &mut Panics));
        assert_eq!(catch_unwind(run).unwrap_err().downcast_ref(), Some(&"the sink's own"));
        let packets = (0..2).map(|index| &[b"x"][index]);
        assert!(catch_unwind(AssertUnwindSafe(|| processor.judge(packets))).is_err());
    }
    assert_eq!(processor.judge([b"x"]).unwrap(), [Verdict::Forward]);
}

#[test]
fn devices_configs_and_chains_are_checked() {
    let (mut processor, mut other) = (open(), open());
    let info = processor.info().clone();
    assert!(pktsieve::devices().unwrap()[info.index] == info && info.to_string().contains(&info.name));
    assert_eq!(opencl3::device::Device::new(processor.cl_device()).name().unwrap().trim(), info.name);
    let devices = opencl3::context::context::get_context_info(
        processor.cl_context(),
        opencl3::context::context::CL_CONTEXT_DEVICES,
    );
    assert_eq!(Vec::<isize>::from(devices.unwrap()), [processor.cl_device() as isize]);
    assert!(Processor::open("no such device").is_err_and(|error| error.is_invalid_input()));

    let mut config = processor.config().clone();
    config.work_group = 0;
    assert_refused(processor.set_config(config), "work_group: 0 is out of range");
    assert_refused(
        processor.compile(Filter::from_source("mine.cl", "\nFILTER f(const packet *p) { return nope; }")),
        "mine.cl:2",
    );
    assert_refused(processor.compile(Filter::bundled("literal")), "did you mean");
    assert_refused(processor.allocate::<u64>(usize::MAX), "cannot allocate");
    let foreign = other.allocate::<u8>(1).unwrap();
    assert_refused(processor.read(&foreign, ..), "another processor's");

    let allowed = processor.compile(Filter::bundled("literals").action(Action::Forward).when("len < 9")).unwrap();
    assert_refused(other.set_arg(allowed, 0, 1), "another processor's");
    processor.set_arg(allowed, "patterns", ["ok"]).unwrap();
    processor.set_arg(allowed, "nocase", true).unwrap();
    let mut config = processor.config().clone();
    config.default = Verdict::Drop;
    processor.set_config(config).unwrap();
    let verdicts = processor.judge([&b"is OK"[..], b"is not", b"too long, ok"]).unwrap();
    assert_eq!(
        (verdicts, processor.judge(Vec::<Packet>::new()).unwrap()),
        (vec![Verdict::Forward, Verdict::Drop, Verdict::Drop], vec![])
    );
}

#[test]
fn the_examples_run() {
    let judged = String::from_utf8(support::Ran::of(&mut example("judge")).succeeded().stdout).unwrap();
    assert!(judged.ends_with("verdicts: [Drop, Forward, Forward]\nwith TTL 64: 2\n"), "{judged}");
    let mut stream = example("stream")
        .args(["ee", "wo"])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    stream.stdin.take().unwrap().write_all(b"one\ntwo\nthree\nfour").unwrap();
    let output = stream.wait_with_output().unwrap();
    assert_eq!([output.stdout, output.stderr], [&b"one\nfour"[..], b"line 2 has word 2\nline 3 has word 1\n"]);
}
