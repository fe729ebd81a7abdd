//! The loop that gathers live packets into batches: small and prompt under light load, large under heavy load.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::intake::{Fill, Inlet};
use super::pause::Pause;
use super::pinned::move_to;
use super::sockets::PollList;
use crate::batch::Batch;
use crate::error::Result;
use crate::port::{Feed, Lender, Losses, Source};
use crate::process::Stop;

/// The longest sleep, which is how long a stop request can go unnoticed.
const IDLE_WAIT: Duration = Duration::from_millis(200);
/// Nothing signals that the device has become free, so a waiting batch asks this often.
const DEVICE_CHECK: Duration = Duration::from_micros(50);
/// How long a thread polls before it sleeps, unless the threads that judge its batch may need the CPU. The least is
/// about what a wake-up costs, and spares the kernel from waking the thread for every few packets of a flood.
const POLLS: RangeInclusive<Duration> = Duration::from_micros(50)..=Duration::from_micros(400);
/// How often a polling thread rehearses. On a shared core, other work soon pushes the chain out of the cache.
const REHEARSAL_INTERVAL: Duration = Duration::from_micros(200);
const UPKEEP_INTERVAL: Duration = Duration::from_millis(100);
/// Enough for a TCP window, whose acknowledgements wait meanwhile.
const MOST_BATCHES_IN_A_ROW: usize = 16;
/// How long a stop may spend on the packets that have already arrived.
const DRAIN_LIMIT: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, Copy)]
pub struct Timing {
    /// The longest that a packet waits for its batch to fill.
    pub max_delay: Duration,
    /// How long after its last batch a thread keeps looking for packets before it sleeps.
    pub busy_poll: Duration,
}

/// Makes one source of several inlets, which take turns a batch at a time. No two belong to the same port.
pub struct Batcher {
    inlets: Vec<Inlet>,
    timing: Timing,
    /// Empty for any.
    cpus: Vec<usize>,
    /// How long it polls before it sleeps.
    poll: Duration,
    /// `None` once the thread may sleep.
    last_batch: Option<Instant>,
    sockets: PollList,
    pause: Option<Arc<Pause>>,
}

/// The pipeline has failed and takes no more batches.
struct FeedClosed;

type Fed<T> = std::result::Result<T, FeedClosed>;

impl Batcher {
    pub fn new(inlets: Vec<Inlet>, timing: Timing) -> Self {
        Self {
            inlets,
            timing,
            cpus: Vec::new(),
            poll: *POLLS.start(),
            last_batch: None,
            sockets: PollList::default(),
            pause: None,
        }
    }

    pub fn with_pause(self, pause: &Arc<Pause>) -> Self {
        Self { pause: Some(Arc::clone(pause)), ..self }
    }

    fn is_to_end(&self, stop: &Stop) -> bool {
        stop.is_requested() || self.pause.as_ref().is_some_and(|pause| pause.is_requested())
    }

    pub fn on_cpus(self, cpus: Vec<usize>) -> Self {
        Self { cpus, ..self }
    }

    fn feed_until_stopped(&mut self, feed: &mut dyn Feed, stop: &Stop) -> Fed<()> {
        let mut last_upkeep = Instant::now();
        while !self.is_to_end(stop) {
            if self.last_batch.is_none() && !self.inlets.iter().any(|inlet| inlet.intake().has_packets()) {
                let started = Instant::now();
                self.sleep();
                self.adapt_poll(started.elapsed());
            }
            self.feed_while_busy(feed, stop)?;
            if last_upkeep.elapsed() >= UPKEEP_INTERVAL {
                for inlet in &self.inlets {
                    let losses = inlet.intake().upkeep();
                    report(inlet, feed, losses);
                }
                last_upkeep = Instant::now();
            }
        }
        Ok(())
    }

    /// Returns in time for upkeep, which thus never comes between a lone request and its prompt reply.
    fn feed_while_busy(&mut self, feed: &mut dyn Feed, stop: &Stop) -> Fed<()> {
        let started = Instant::now();
        let mut last_launch = started;
        while !self.is_to_end(stop) && started.elapsed() < UPKEEP_INTERVAL {
            if self.take_turns(feed, stop)? {
                last_launch = Instant::now();
                self.last_batch = Some(last_launch);
            } else {
                match self.last_batch.map(|sent| sent.elapsed()) {
                    // To yield here could cost a flood's packets a whole time slice.
                    Some(quiet) if quiet < self.poll && feed.device_is_free() => std::hint::spin_loop(),
                    Some(quiet) if quiet < self.timing.busy_poll => {
                        if last_launch.elapsed() >= REHEARSAL_INTERVAL {
                            feed.rehearse();
                            last_launch = Instant::now();
                        }
                        std::thread::yield_now();
                    }
                    _ => {
                        self.last_batch = None;
                        break;
                    }
                }
            }
            self.inlets.iter().for_each(|inlet| inlet.intake().look());
        }
        Ok(())
    }

    /// Polls for longer where that would have saved a sleep, and less where it was in vain.
    fn adapt_poll(&mut self, slept: Duration) {
        let wanted = if self.poll + slept <= *POLLS.end() { 2 * self.poll } else { self.poll / 2 };
        self.poll = wanted.clamp(*POLLS.start(), *POLLS.end());
    }

    fn sleep(&mut self) {
        if let ([only], None) = (self.inlets.as_slice(), &self.pause) {
            return only.intake().wait(IDLE_WAIT);
        }
        self.sockets.clear();
        self.pause.iter().for_each(|pause| self.sockets.add(pause));
        self.inlets.iter().for_each(|inlet| inlet.intake().list_sockets(&mut self.sockets));
        // What is no packet in a ring, such as a link's change, is for the intake to deal with.
        if self.sockets.await_input(IDLE_WAIT) && !self.inlets.iter().any(|inlet| inlet.intake().has_packets()) {
            self.inlets.iter().for_each(|inlet| inlet.intake().wait(Duration::ZERO));
        }
    }

    /// Sends a batch from each inlet that has packets. False if none has.
    fn take_turns(&mut self, feed: &mut dyn Feed, stop: &Stop) -> Fed<bool> {
        let mut has_sent = false;
        for inlet in self.inlets.iter().filter(|inlet| inlet.intake().has_packets()) {
            for _ in 0..MOST_BATCHES_IN_A_ROW {
                send_batch(inlet, self.timing.max_delay, feed, stop)?;
                if !(feed.awaits_lull() && inlet.intake().has_packets()) {
                    break;
                }
            }
            has_sent = true;
        }
        Ok(has_sent)
    }

    fn drain(&mut self, feed: &mut dyn Feed, stop: &Stop) {
        let started = Instant::now();
        while started.elapsed() < DRAIN_LIMIT && matches!(self.take_turns(feed, stop), Ok(true)) {}
    }
}

fn send_batch(inlet: &Inlet, max_delay: Duration, feed: &mut dyn Feed, stop: &Stop) -> Fed<()> {
    let (mut batch, mut intake) = (take_batch(inlet, feed)?, inlet.intake());
    let started = Instant::now();
    loop {
        let fill = intake.fill(&mut batch.filler());
        let time_left = max_delay.saturating_sub(started.elapsed());
        match fill {
            _ if time_left.is_zero() => break,
            Fill::Full => break,
            Fill::Dry if batch.is_empty() || feed.device_is_free() || stop.is_requested() => break,
            Fill::Dry => intake.wait(time_left.min(DEVICE_CHECK)),
            Fill::More => {}
        }
    }
    drop(intake);
    feed.send(batch);
    Ok(())
}

/// Leaves no packet and no count behind but in the kernel.
fn settle(inlet: &Inlet, feed: &mut dyn Feed) -> Fed<()> {
    loop {
        let mut batch = take_batch(inlet, feed)?;
        inlet.intake().fill_with_held(&mut batch.filler());
        let is_settled = batch.is_empty();
        feed.send(batch);
        if is_settled {
            let losses = inlet.intake().upkeep();
            report(inlet, feed, losses);
            return Ok(());
        }
    }
}

fn take_batch(inlet: &Inlet, feed: &mut dyn Feed) -> Fed<Batch> {
    let mut batch = feed.take().ok_or(FeedClosed)?;
    batch.origin.port = inlet.port;
    inlet.intake().describe(&mut batch.origin);
    Ok(batch)
}

fn report(inlet: &Inlet, feed: &mut dyn Feed, losses: Losses) {
    if losses.total() > 0 {
        feed.count_lost(inlet.port, losses);
    }
    if let passed @ 1.. = inlet.intake().take_passed() {
        feed.count_passed(inlet.port, passed);
    }
}

impl Source for Batcher {
    fn lender(&self) -> Option<Box<dyn Lender>> {
        let lenders: Vec<_> =
            self.inlets.iter().filter_map(|inlet| Some((inlet.port, inlet.intake().lender()?))).collect();
        (!lenders.is_empty()).then(|| Box::new(LendersByPort(lenders)) as Box<dyn Lender>)
    }

    fn run(&mut self, feed: &mut dyn Feed, stop: &Stop) -> Result<()> {
        if !self.cpus.is_empty() {
            move_to(&self.cpus).unwrap_or_else(|errno| log::warn!("cannot move to the CPUs {:?}: {errno}", self.cpus));
        }
        let mut fed = self.feed_until_stopped(feed, stop);
        // One that slept on would keep the others' shut ports from closing.
        self.pause.iter().filter(|_| stop.is_requested()).for_each(|pause| pause.wake_all());
        if fed.is_ok() && !stop.is_requested() {
            fed = self.inlets.extract_if(.., |inlet| !inlet.is_retired()).try_for_each(|inlet| settle(&inlet, feed));
        }
        self.inlets.iter().for_each(|inlet| inlet.intake().shut());
        if fed.is_ok() {
            self.drain(feed, stop);
        }
        for inlet in &self.inlets {
            let losses = inlet.intake().abandon();
            report(inlet, feed, losses);
        }
        Ok(())
    }
}

struct LendersByPort(Vec<(u8, Box<dyn Lender>)>);

impl Lender for LendersByPort {
    fn take_back(&mut self, batch: &Batch, is_delivered: bool) -> Losses {
        let lender = self.0.iter_mut().find(|(port, _)| *port == batch.origin.port);
        lender.map(|(_, lender)| lender.take_back(batch, is_delivered)).unwrap_or_default()
    }

    fn is_drained(&self, port: u8) -> bool {
        self.0.iter().any(|(ours, lender)| *ours == port && lender.is_drained(port))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use super::*;
    use crate::batch::{Capacity, Descriptor, Filler, Origin};
    use crate::port::Loss;
    use crate::port::live::intake::Intake;

    const NEVER: Duration = Duration::from_secs(3600);

    /// Gives one group of packets after each wait. The last wait brings a stop as well.
    struct Script {
        waiting: u64,
        later: VecDeque<u64>,
        stop: Stop,
    }

    impl Script {
        fn inlet(self) -> Inlet {
            let mut inlet = Inlet::new(self);
            inlet.port = 3;
            inlet
        }
    }

    impl Intake for Script {
        fn describe(&self, _: &mut Origin) {}

        fn has_packets(&self) -> bool {
            self.waiting > 0
        }

        fn fill(&mut self, filler: &mut Filler) -> Fill {
            match self.waiting {
                0 => Fill::Dry,
                _ if filler.reserve(&[], Descriptor { cap_len: 6, ..Descriptor::default() }).is_none() => Fill::Full,
                _ => {
                    self.waiting -= 1;
                    Fill::More
                }
            }
        }

        fn wait(&mut self, _: Duration) {
            self.waiting += self.later.pop_front().unwrap();
            if self.later.is_empty() {
                self.stop.request();
            }
        }

        fn list_sockets(&self, _: &mut PollList) {}

        fn upkeep(&mut self) -> Losses {
            Losses::default()
        }

        fn shut(&mut self) {}

        fn abandon(&mut self) -> Losses {
            Losses::of(Loss::RingFull, self.waiting)
        }
    }

    /// Hands out batches of ten packets, and fails after `batches_left`.
    struct Recorder {
        is_free: bool,
        batches_left: usize,
        sizes: Vec<usize>,
        lost: u64,
    }

    impl Feed for Recorder {
        fn take(&mut self) -> Option<Batch> {
            self.batches_left = self.batches_left.checked_sub(1)?;
            Batch::new(0, Capacity { bytes: 4096, packets: 10 }).ok()
        }

        fn send(&mut self, batch: Batch) {
            assert_eq!(batch.origin.port, 3);
            self.sizes.push(batch.len());
        }

        fn device_is_free(&self) -> bool {
            self.is_free
        }

        fn count_lost(&mut self, port: u8, losses: Losses) {
            assert_eq!(port, 3);
            self.lost += losses.total();
        }

        fn count_passed(&mut self, _: u8, _: u64) {
            unreachable!("the script lets nothing pass");
        }
    }

    /// The sizes of the batches, and the number of packets lost.
    fn run(groups: &[u64], is_free: bool, max_delay: Duration, batches_left: usize) -> (Vec<usize>, u64) {
        let stop = Stop::default();
        let script = Script { waiting: 0, later: groups.iter().copied().collect(), stop: stop.clone() };
        let mut feed = Recorder { is_free, batches_left, sizes: Vec::new(), lost: 0 };
        Batcher::new(vec![script.inlet()], Timing { max_delay, busy_poll: Duration::ZERO })
            .run(&mut feed, &stop)
            .unwrap();
        (feed.sizes, feed.lost)
    }

    #[test]
    fn a_free_device_gets_each_group_at_once() {
        assert_eq!(run(&[1, 0, 3, 12, 0], true, NEVER, 99), (vec![1, 3, 10, 2], 0));
    }

    #[test]
    fn batches_fill_while_the_device_is_busy() {
        assert_eq!(run(&[1, 0, 3, 12, 0], false, NEVER, 99), (vec![10, 6], 0));
    }

    #[test]
    fn a_batch_leaves_at_its_deadline_however_busy_the_device() {
        assert_eq!(run(&[1, 2, 0], false, Duration::ZERO, 99), (vec![1, 1, 1], 0));
    }

    #[test]
    fn a_stop_drains_what_has_arrived() {
        assert_eq!(run(&[25], false, NEVER, 99), (vec![10, 10, 5], 0));
    }

    #[test]
    fn inlets_take_turns_and_each_is_drained() {
        let stop = Stop::default();
        stop.request();
        let inlet = |waiting| Script { waiting, later: VecDeque::new(), stop: stop.clone() }.inlet();
        let mut feed = Recorder { is_free: true, batches_left: 99, sizes: Vec::new(), lost: 0 };
        let timing = Timing { max_delay: NEVER, busy_poll: NEVER };
        Batcher::new(vec![inlet(35), inlet(0), inlet(12)], timing).run(&mut feed, &stop).unwrap();
        assert_eq!((feed.sizes, feed.lost), (vec![10, 10, 10, 2, 10, 5], 0));
    }

    #[test]
    fn what_a_failed_pipeline_leaves_is_counted() {
        assert_eq!(run(&[25, 0], true, NEVER, 1), (vec![10], 15));
    }
}
