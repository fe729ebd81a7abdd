//! The loops are private, so the feature `hot-loops` compiles this file into the library.

use std::path::Path;
use std::time::Duration;

use criterion::{Criterion, Throughput};

use crate::batch::{Batch, Capacity, Descriptor, LINK_ETHERNET};
use crate::config::Config;
use crate::device::pack_headers;
use crate::engine::{Engine, NO_PORT, Plan, Ports, Purpose};
use crate::error::{Place, Result};
use crate::port::file::{CaptureSource, Inputs};
use crate::port::{Feed, Source, Stop};
use crate::table::{Kind, List, Options};

const CAPACITY: Capacity = Capacity { bytes: 2 << 20, packets: 32 << 10 };
const BRIDGE: &str = r#"
processor = { on_failure = "forward" }
ports.wan = { interface = "wan", to = "lan" }
ports.lan = { interface = "lan" }
"#;

/// `folder` has the files of `pktsieve bench`.
pub fn run(folder: &Path) {
    let mut criterion = Criterion::default().sample_size(10).configure_from_args();
    for name in ["headers", "text"] {
        walk_and_pack(&mut criterion, name, &folder.join(name).with_extension("pcap"));
    }
    let lists = [
        ("pattern_set", "patterns-100k"),
        ("regex_set", "regexes"),
        ("prefix_set", "addresses"),
        ("rule_set", "rules"),
    ];
    for (kind, name) in lists {
        let list = List::read(&folder.join(name).with_extension("txt"), &Place::flag(name)).unwrap();
        let compile = Kind::named(kind).unwrap().compile;
        criterion.bench_function(&format!("compile/{name}"), |timer| {
            timer.iter(|| compile(&list, &Options::default()).unwrap())
        });
    }
    let mut group = criterion.benchmark_group("route");
    group
        .throughput(Throughput::Elements(CAPACITY.packets as u64))
        .bench_function("bridge", |timer| timer.iter_custom(route));
    group.finish();
    criterion.final_summary();
}

/// A walk includes the read from the page cache, as it does in a replay.
fn walk_and_pack(criterion: &mut Criterion, name: &str, capture: &Path) {
    let new_batch = || Batch::new(0, CAPACITY).unwrap();
    let walk = |feed: &mut Recycler| {
        let inputs = Inputs::open(&[capture.to_owned()], false).unwrap();
        CaptureSource::new(inputs, NO_PORT, 1).run(feed, &Stop::default()).unwrap();
    };
    let mut feed = Recycler { empty: vec![new_batch(), new_batch(), new_batch()], first: None, packets: 0 };
    walk(&mut feed);
    let mut group = criterion.benchmark_group(name);
    group.throughput(Throughput::Elements(feed.packets)).bench_function("walk", |timer| timer.iter(|| walk(&mut feed)));
    let (batch, mut packed) = (feed.first.unwrap(), new_batch());
    group.throughput(Throughput::Elements(batch.len() as u64));
    group.bench_function("pack", |timer| timer.iter(|| pack_headers(&batch, &mut packed)));
}

/// Keeps the first batch, and gives the others out again.
struct Recycler {
    empty: Vec<Batch>,
    first: Option<Batch>,
    packets: u64,
}

impl Feed for Recycler {
    fn take(&mut self) -> Option<Batch> {
        self.empty.pop()
    }

    fn send(&mut self, mut batch: Batch) {
        self.packets += batch.len() as u64;
        if self.first.is_none() {
            self.first = Some(batch);
        } else {
            batch.clear();
            self.empty.push(batch);
        }
    }
}

/// A live pipeline with no device forwards every packet, so that only the output stage works, beside a thread that fills batches.
fn route(batches: u64) -> Duration {
    let config = Config::parse(Path::new("bridge.toml"), BRIDGE).unwrap();
    let ports = Ports { capacity: Some(CAPACITY), ..Ports::default() };
    let pipeline = Engine::with_opener(Box::new(|_, _| Ok(Vec::new())))
        .start(Plan::new(config).unwrap(), Purpose::Live, ports)
        .unwrap();
    let (elapsed, outcome) = pipeline.run(vec![Box::new(FullBatches(batches))], pipeline.output(), &Stop::default());
    outcome.unwrap();
    assert_eq!(pipeline.counters().ports[1].sent, batches * CAPACITY.packets as u64);
    elapsed
}

struct FullBatches(u64);

impl Source for FullBatches {
    fn run(&mut self, feed: &mut dyn Feed, _: &Stop) -> Result<()> {
        let packet = Descriptor { cap_len: 64, wire_len: 64, link_type: LINK_ETHERNET, ..Descriptor::default() };
        for _ in 0..self.0 {
            let mut batch = feed.take().unwrap();
            while batch.filler().describe(packet) {}
            feed.send(batch);
        }
        Ok(())
    }
}
