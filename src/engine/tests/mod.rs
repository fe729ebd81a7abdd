//! The engine's rules, on a fake device.

pub mod fake;

use std::path::Path;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender, unbounded};

use super::*;
use crate::batch::{Batch, Descriptor, Event, Outcome};
use crate::config::{Config, FilterFile};
use crate::error::Result;
use crate::filter::Slot;
use crate::port::memory::add_packet;
use crate::port::{Feed, Loss, Losses, Sink, Source, Stop};
use fake::{Fake, PATIENCE};

const LIVE: Purpose = Purpose::Live;
const FORWARD: &str = "on_failure = 'forward'";
const FILTER: &str = "LENGTH(state, 4) FILTER f(const packet *pkt, uint first, global uchar *state) { return NEXT; }";
const STATE: Slot = Slot { filter: 0, parameter: 1 };

/// A bridge that drops the packets which start with `dropped`. `more` goes before the filter's source.
fn plan(processor: &str, dropped: char, more: &str) -> Plan {
    let text = format!(
        "ports = {{ a = {{ interface = 'a', to = 'b' }}, b = {{ interface = 'b' }} }}
        filters = [{{ use = 'f.cl', args = {{ first = {} }} }}]
        [processor]\nbatch_size = '4KiB'\n{processor}",
        dropped as u8
    );
    let mut config = Config::parse(Path::new("test.toml"), &text).unwrap();
    config.filters[0].file = FilterFile::Text("f.cl".into(), format!("{more}\n{FILTER}"));
    Plan::new(config).unwrap()
}

/// Makes a batch of each line's words.
struct Lines(Receiver<String>);

impl Source for Lines {
    fn run(&mut self, feed: &mut dyn Feed, stop: &Stop) -> Result<()> {
        for line in self.0.iter().take_while(|_| !stop.is_requested()) {
            let Some(mut batch) = feed.take() else { break };
            line.split(' ').for_each(|word| assert!(add_packet(&mut batch, &(Descriptor::default(), word.as_bytes()))));
            feed.send(batch);
        }
        Ok(())
    }
}

struct Words(Sender<String>);

impl Sink for Words {
    fn send(&mut self, batch: &Batch, picks: &[u32]) -> Result<Losses> {
        let word = |pick: &u32| String::from_utf8(batch.packet(&batch.descriptors()[*pick as usize]).to_vec()).unwrap();
        picks.iter().map(word).for_each(|word| self.0.send(word).unwrap());
        Ok(Losses::default())
    }
}

struct Bridge {
    fake: Fake,
    engine: Engine,
    pipeline: Arc<Pipeline>,
    stop: Stop,
    input: Sender<String>,
    output: Receiver<String>,
    run: JoinHandle<Result<()>>,
}

impl Bridge {
    fn start(fake: Fake, plan: Plan, purpose: Purpose) -> Self {
        let opener = fake.clone();
        let mut engine = Engine::with_opener(Box::new(move |selectors, _| opener.open(selectors.len())));
        let pipeline = Arc::new(engine.start(plan, purpose, Ports::default()).unwrap());
        let ((input, lines), (words, output), stop) = (unbounded(), unbounded(), Stop::default());
        let (theirs, their_stop, mut sinks) = (Arc::clone(&pipeline), stop.clone(), pipeline.output());
        sinks.connect(1, Box::new(Words(words)));
        let run = thread::spawn(move || theirs.run(vec![Box::new(Lines(lines))], sinks, &their_stop).1);
        Self { fake, engine, pipeline, stop, input, output, run }
    }

    fn send(&self, line: &str) {
        self.input.send(line.to_owned()).unwrap();
    }

    #[track_caller]
    fn expect(&self, words: &str) {
        let next = |_| self.output.recv_timeout(PATIENCE).unwrap();
        assert_eq!(words.split(' ').map(next).collect::<Vec<_>>().join(" "), words);
    }

    /// Sends a batch that stays at the device.
    fn send_stuck(&self, line: &str) {
        let before = self.fake.with(|state| {
            state.is_stuck = true;
            state.submitted
        });
        self.send(line);
        drop(self.fake.wait_until(|state| state.submitted > before));
    }

    /// How the run ended, and the packets forwarded, of those unjudged, dropped, and lost to the device.
    fn finish(self) -> (Result<()>, [u64; 4]) {
        drop(self.input);
        let (outcome, total) = (self.run.join().unwrap(), self.pipeline.counters().total());
        assert_eq!(self.output.try_iter().collect::<Vec<_>>(), [""; 0]);
        assert_eq!(total.received, total.forwarded + total.dropped + total.lost.total());
        (outcome, [total.forwarded, total.unjudged, total.dropped, total.lost.get(Loss::DeviceFailed)])
    }
}

/// With threads for the processor and the output, and without.
fn both_kinds() -> [Fake; 2] {
    [false, true].map(|in_thread| {
        let fake = Fake::default();
        fake.with(|state| state.in_thread = in_thread);
        fake
    })
}

#[test]
fn batches_leave_in_order_from_devices_that_take_turns() {
    let mut plan = plan("device = [0, 1, 2]", 'x', "");
    plan.config.filters[0].file = FilterFile::Text("f.cl".into(), "FILTER f(const packet *pkt, uint first) {}".into());
    let bridge = Bridge::start(Fake::default(), Plan::new(plan.config).unwrap(), Purpose::Replay);
    (0..300).for_each(|number| bridge.send(&format!("{number} x{number}")));
    (0..300).for_each(|number| bridge.expect(&number.to_string()));
    let pipeline = Arc::clone(&bridge.pipeline);
    assert_eq!(bridge.finish(), (Ok(()), [300, 0, 300, 0]));
    let devices = pipeline.summary(0, Duration::ZERO, Duration::ZERO).devices;
    assert_eq!(devices.iter().map(|device| device.judged).collect::<Vec<_>>(), [200; 3]);
}

#[test]
fn a_swap_waits_for_the_old_chains_last_batch() {
    for fake in both_kinds() {
        let mut bridge = Bridge::start(fake, plan("", 'x', ""), LIVE);
        bridge.send_stuck("x1 y1");
        let (fake, pipeline) = (&bridge.fake, &bridge.pipeline);
        thread::scope(|scope| {
            let swap = scope.spawn(|| bridge.engine.replace(pipeline, plan("", 'y', "// new")));
            drop(fake.wait_until(|state| state.loaded.len() == 2));
            assert!(!swap.is_finished() && pipeline.counters().total().received == 0);
            fake.with(|state| state.is_stuck = false);
            swap.join().unwrap().unwrap();
            assert_eq!(pipeline.counters().total().received, 2);
        });
        bridge.send("y2 x2");
        bridge.expect("y1 x2");
        // Only the second was compiled beside packets, and it is the very program that was then loaded.
        bridge.fake.with(|state| {
            assert_eq!(state.compiled, [(state.loaded[0].clone(), false), (state.loaded[1].clone(), true)])
        });
        let pipeline = Arc::clone(&bridge.pipeline);
        assert_eq!((bridge.finish(), pipeline.counters().filters[0].seen), ((Ok(()), [2, 0, 2, 0]), 4));
    }
}

#[test]
fn state_outlasts_a_swap_only_for_an_unchanged_filter() {
    let mut bridge = Bridge::start(Fake::default(), plan("", 'x', ""), LIVE);
    bridge.pipeline.with_buffers(|buffers| buffers.write(STATE, 1, &[7])).unwrap();
    for (new, is_taken, state) in
        [(plan("", 'x', ""), true, 7), (plan("", 'y', "#error refused"), false, 7), (plan("", 'z', ""), true, 0)]
    {
        assert_eq!(bridge.engine.replace(&bridge.pipeline, new).is_ok(), is_taken);
        assert_eq!(bridge.pipeline.with_buffers(|buffers| buffers.read(STATE)), Ok(vec![0, state, 0, 0]));
        bridge.send("y");
        bridge.expect("y");
    }
}

#[test]
fn after_an_error_packets_pass_as_they_came_until_a_rebuild() {
    for fake in both_kinds() {
        let mut bridge = Bridge::start(fake, plan(FORWARD, 'x', "WRITES_PACKET"), LIVE);
        bridge.send("a1 x1");
        bridge.expect("a!");
        bridge.fake.with(|state| state.is_broken = true);
        bridge.send("a2 x2");
        bridge.expect("a2 x2");
        bridge.fake.with(|state| state.is_broken = false);
        // A chain on the same device shares its failure.
        bridge.engine.replace(&bridge.pipeline, Plan::clone(&bridge.pipeline.plan())).unwrap();
        bridge.send("x3");
        bridge.expect("x3");
        bridge.engine.unload(&bridge.pipeline, true);
        bridge.engine.replace(&bridge.pipeline, Plan::clone(&bridge.pipeline.plan())).unwrap();
        bridge.send("x4 a4");
        bridge.expect("a!");
        assert_eq!(bridge.fake.with(|state| state.times_opened), 2);
        assert_eq!(bridge.finish(), (Ok(()), [5, 3, 2, 0]));
    }
}

#[test]
fn only_a_live_start_with_forward_goes_on_without_a_device() {
    for (processor, purpose, starts) in [(FORWARD, LIVE, true), ("", LIVE, false), (FORWARD, Purpose::Check, false)] {
        let fake = Fake::default();
        fake.with(|state| state.is_broken = true);
        let mut engine = Engine::with_opener(Box::new(move |_, _| fake.open(1)));
        let started = engine.start(plan(processor, 'x', ""), purpose, Ports::default());
        assert_eq!(started.ok().map(|pipeline| pipeline.health()), starts.then_some(Health::Down));
        assert!(engine.start(plan(processor, 'x', "#error refused"), purpose, Ports::default()).is_err());
    }
}

#[test]
fn an_impossible_report_is_a_failure_of_the_device() {
    type Lie = fn(&mut Batch);
    fn steer(batch: &mut Batch, port: u8) {
        let (tally, outcomes) = batch.report_mut();
        (tally.rerouted, outcomes[0]) = (1, Outcome { fate: Outcome::STEER, port, ..Outcome::default() });
    }
    let lies: [(&str, Lie); 10] = [
        ("verdict", |batch| batch.report_mut().1[1].fate = 0),
        ("verdict", |batch| batch.report_mut().1[1].fate = Outcome::ELSEWHERE),
        ("port", |batch| batch.report_mut().1[0].copies = 1 << 2),
        ("port", |batch| steer(batch, 2)),
        ("port", |batch| steer(batch, 200)),
        ("count", |batch| batch.report_mut().0.dropped = 3),
        ("count", |batch| batch.report_mut().0.filters[0].matched = 3),
        ("event", |batch| batch.events.push(Event { packet: 2, ..Event::default() })),
        ("event", |batch| batch.events.push(Event { filter: 1, ..Event::default() })),
        ("event", |batch| batch.events.push(Event { rule: u32::MAX, ..Event::default() })),
    ];
    for (what, lie) in lies {
        let bridge = Bridge::start(Fake::default(), plan("", 'x', ""), Purpose::Replay);
        bridge.fake.with(|state| state.lie = Some(lie));
        bridge.send("a b");
        let (outcome, counts) = bridge.finish();
        assert!(outcome.unwrap_err().to_string().contains(&format!("impossible {what}")));
        assert_eq!(counts, [0, 0, 0, 2]);
    }
}

#[test]
fn a_stop_delivers_what_is_at_the_device() {
    for fake in both_kinds() {
        let bridge = Bridge::start(fake, plan("", 'x', ""), LIVE);
        bridge.send_stuck("a x");
        bridge.stop.request();
        bridge.send("late");
        assert!(!bridge.run.is_finished());
        bridge.fake.with(|state| state.is_stuck = false);
        bridge.expect("a");
        assert_eq!(bridge.finish(), (Ok(()), [1, 0, 1, 0]));
    }
}

#[test]
fn a_check_has_batches_as_large_as_any_purposes() {
    let device = Fake::default().open(1).unwrap().remove(0);
    for batch_size in [None, Some(4096)] {
        let mut plan = plan("", 'x', "");
        plan.config.processor.batch_size = batch_size;
        let capacity = |purpose| Sizing::new(&[device.info()], &plan, purpose, &Ports::default()).capacity;
        for other in [LIVE, Purpose::Listen, Purpose::Replay, Purpose::Inspect].map(capacity) {
            assert!(other.bytes <= capacity(Purpose::Check).bytes && other.packets <= capacity(Purpose::Check).packets);
        }
    }
}
