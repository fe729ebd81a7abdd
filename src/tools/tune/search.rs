//! Varies one knob at a time, keeps each real gain, and goes round until nothing changes.

use std::cell::RefCell;
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use indicatif::{DecimalBytes, HumanCount};
use log::LevelFilter;

use super::findings::{Findings, START, Status};
use super::knobs::{self, Knob, Setting, Setup};
use super::request::Request;
use super::rig::{Limit, Rig};
use super::timing::{Contest, Sample};
use super::verdicts::{Difference, Reference};
use crate::device::DeviceInfo;
use crate::engine::{Engine, Purpose};
use crate::error::{Error, Result};

use crate::port::file::MAX_RECORD;
use crate::process::lock;

/// Shares of the budget: for one run that checks verdicts, one timed run, and confirming the winner.
const CHECK_SHARE: u32 = 20;
const TIMING_SHARE: u32 = 400;
const CONFIRMING_SHARE: u32 = 8;
/// Shorter runs are repeated until they add up to this.
const LEAST_SAMPLE: Duration = Duration::from_millis(40);
/// With fewer batches in a run, its start and end weigh more than the flow between them.
const FEW_BATCHES: u64 = 8;

/// A trial that is on the device.
struct Contender {
    trial: usize,
    rig: Rig,
}

/// Its steps give `None` when the time is up, or when a setting fails, which is then noted in the findings.
struct Search<'a> {
    request: &'a Request,
    engine: RefCell<Engine>,
    devices: Vec<DeviceInfo>,
    findings: &'a Mutex<Findings>,
    knobs: Vec<Knob>,
    reference: Reference,
    timed_packets: u64,
    until: Instant,
}

pub fn run(request: Request, findings: &Mutex<Findings>) -> Result<()> {
    let Request { config, chain, course, budget, .. } = &request;
    let mut engine = Engine::default();
    lock(findings).begin(Setting::new());
    let first = Rig::load(&mut engine, config.clone(), course)?;
    lock(findings).device = first.pipeline.device_names().join(" + ");
    let devices =
        engine.devices(&first.pipeline.plan(), Purpose::Replay)?.iter().map(|device| device.info().clone()).collect();
    let loaded = Instant::now();
    // What warns about the chain has been said, and every other load would say it again.
    if log::max_level() < LevelFilter::Debug {
        log::set_max_level(log::max_level().min(LevelFilter::Error));
    }
    let reference = Reference::record(&first, course, chain, &config.ports, loaded + *budget / CHECK_SHARE)?;
    if reference.run.sample.packets == 0 && !course.stop.is_requested() {
        return Err(Error::invalid("there is no packet to tune on; give a capture of your traffic"));
    }
    let (until, knobs, engine) = (request.started + *budget, Vec::new(), engine.into());
    let mut search = Search { request: &request, engine, devices, findings, knobs, reference, timed_packets: 0, until };
    // A second load, so that whatever differs from load to load shows now.
    let start = search.load(START);
    drop(first);
    if let Some(start) = start.filter(|start| search.calibrate(start).is_some()) {
        search.until = until - *budget / CONFIRMING_SHARE;
        let best = search.climb(start);
        search.until = until;
        best.and_then(|best| search.confirm(&best));
    }
    match lock(findings).trials[START].status.clone() {
        Status::Rejected(Difference { words, .. }) => Err(Error::invalid(format!(
            "the chain's verdicts differ between two runs with the same settings, so no other setting can be checked: \
             {words}; if packets race for a filter's state, give it an ORDER_KEY"
        ))),
        Status::Skipped(error) => Err(error),
        _ => Ok(()),
    }
}

impl Search<'_> {
    fn findings(&self) -> MutexGuard<'_, Findings> {
        lock(self.findings)
    }

    fn has_time(&self) -> bool {
        Instant::now() < self.until && !self.request.course.stop.is_requested()
    }

    fn or_skip<T>(&self, trial: usize, outcome: Result<T>) -> Option<T> {
        outcome.map_err(|error| self.findings().note(trial, Status::Skipped(error))).ok()
    }

    fn load(&self, trial: usize) -> Option<Contender> {
        self.has_time().then_some(())?;
        let (mut config, setting) = (self.request.config.clone(), self.findings().trials[trial].setting.clone());
        let applied = setting.iter().try_for_each(|(&knob, &number)| self.knobs[knob].apply(number, &mut config));
        let rig = applied.and_then(|()| Rig::load(&mut self.engine.borrow_mut(), config, &self.request.course));
        Some(Contender { trial, rig: self.or_skip(trial, rig)? })
    }

    /// Compares its verdicts in a run that is not timed, and which warms it up.
    fn check(&self, Contender { trial, rig }: &Contender) -> Option<()> {
        let checked = self.or_skip(*trial, self.reference.check(rig, &self.request.course, self.until))?;
        let run = checked.map_err(|difference| self.findings().note(*trial, Status::Rejected(difference))).ok()?;
        self.has_time().then_some(())?;
        let changed = || Error::failed("a capture has become shorter; tune on a copy that nothing writes to");
        let is_whole = run.sample.packets >= self.reference.run.sample.packets;
        self.or_skip(*trial, is_whole.then_some(()).ok_or_else(changed))
    }

    fn sample(&self, Contender { trial, rig }: &Contender) -> Option<Sample> {
        let (mut sample, began) = (Sample::default(), Instant::now());
        while sample.packets == 0 || began.elapsed() < LEAST_SAMPLE {
            let limit = Limit { packets: self.timed_packets, until: self.until };
            let run = self.or_skip(*trial, rig.run(&self.request.course, limit, None))?;
            if let Some(difference) = self.reference.compare_totals(&run) {
                self.findings().note(*trial, Status::Rejected(difference));
                return None;
            }
            self.has_time().then_some(())?;
            sample.merge(&run.sample);
        }
        let trial = &mut self.findings().trials[*trial];
        trial.total.merge(&sample);
        trial.samples += 1;
        Some(sample)
    }

    /// Checks and measures the starting settings, and decides what to time and what to try.
    fn calibrate(&mut self, start: &Contender) -> Option<()> {
        self.check(start)?;
        let (checked, span) = (&self.reference.run, (self.request.budget / TIMING_SHARE).max(LEAST_SAMPLE));
        let limit = Limit { packets: checked.sample.packets, until: self.until.min(Instant::now() + span) };
        let timed = self.or_skip(START, start.rig.run(&self.request.course, limit, None))?;
        let packet_size = (checked.bytes_used / checked.sample.packets.max(1)).max(1);
        let enough = FEW_BATCHES * (start.rig.pipeline.sizing().capacity.bytes - MAX_RECORD) as u64;
        self.timed_packets = timed.sample.packets.max(enough / packet_size).min(checked.sample.packets);
        let times_all = checked.is_whole && self.timed_packets == checked.sample.packets;
        self.sample(start)?;

        let mut findings = lock(self.findings);
        let (sizing, latency) = (start.rig.pipeline.sizing(), findings.trials[START].total.latencies.high());
        let lateness = findings.max_latency.map(|bound| latency.div_duration_f64(bound));
        let setup =
            Setup { devices: &self.devices, sizing, largest_batch: self.timed_packets * packet_size / 2, lateness };
        self.knobs = knobs::list(&self.request.chain, &setup, &self.request.only);
        (findings.knobs, findings.checked_packets) = (self.knobs.clone(), checked.sample.packets);
        findings.note(START, Status::Led);
        let mut warn_of_part = |what: &str, packets| {
            let packets = HumanCount(packets);
            findings
                .warnings
                .push(format!("{what} on only the first {packets} packets; a longer --budget covers more"));
        };
        if !checked.is_whole {
            warn_of_part("verdicts were compared", checked.sample.packets);
        }
        if !times_all {
            warn_of_part("speed was measured", self.timed_packets);
        }
        if checked.is_whole && checked.bytes_used < enough {
            findings.warnings.push(format!(
                "the capture is small ({}), so the result may not hold for more traffic; tune on {} or more",
                DecimalBytes(checked.bytes_used),
                DecimalBytes(enough)
            ));
        }
        Some(())
    }

    /// Returns the best so far.
    fn climb(&self, mut best: Contender) -> Option<Contender> {
        let mut tried = 0;
        while std::mem::replace(&mut tried, self.findings().trials.len()) != tried {
            for (index, knob) in self.knobs.iter().enumerate() {
                for &number in &knob.values {
                    let Some(setting) = self.untried(index, number) else { continue };
                    if !self.has_time() {
                        return Some(best);
                    }
                    let trial = self.findings().begin(setting);
                    if let Some(winner) = self.challenge(&best, trial) {
                        best = winner;
                    } else if !self.findings().trials[best.trial].is_sound() {
                        best = self.load((best.trial != START).then_some(START)?)?;
                    }
                }
            }
        }
        self.findings().is_complete = self.has_time();
        Some(best)
    }

    /// The best setting with one knob changed, unless that was tried or the value is known to change verdicts.
    fn untried(&self, knob: usize, number: i64) -> Option<Setting> {
        let findings = self.findings();
        let mut setting = findings.trials[findings.best].setting.clone();
        setting.insert(knob, number);
        setting.retain(|&knob, number| self.knobs[knob].start != Some(*number));
        let with_value = || findings.trials.iter().filter(|trial| trial.setting.get(&knob) == Some(&number));
        let is_wrong = with_value().any(|trial| matches!(trial.status, Status::Rejected(_)))
            && !with_value().any(|trial| trial.is_sound());
        (!is_wrong && findings.trials.iter().all(|trial| trial.setting != setting)).then_some(setting)
    }

    /// Returns the challenger if it takes the best place.
    fn challenge(&self, holder: &Contender, trial: usize) -> Option<Contender> {
        let challenger = self.load(trial)?;
        self.check(&challenger)?;
        let (is_won, ratio) = self.contest(holder, &challenger)?;
        let mut findings = self.findings();
        findings.trials[trial].ratio = Some(ratio);
        findings.note(trial, if is_won { Status::Led } else { Status::Measured });
        is_won.then(|| {
            findings.best = trial;
            challenger
        })
    }

    /// Whether the challenger wins, and its speed over the holder's.
    fn contest(&self, holder: &Contender, challenger: &Contender) -> Option<(bool, f64)> {
        let bound = self.findings().max_latency;
        let is_late = |ours: &Contender| self.findings().trials[ours.trial].total.latencies.exceed(bound);
        let missed_bound = bound.filter(|_| is_late(holder));
        let mut contest = Contest::new(missed_bound);
        loop {
            // They take turns to go first, so that a drift in the machine's speed favours neither.
            let (theirs, ours) = if contest.rounds().is_multiple_of(2) {
                (self.sample(holder)?, self.sample(challenger)?)
            } else {
                let ours = self.sample(challenger)?;
                (self.sample(holder)?, ours)
            };
            if let Some(is_won) = contest.add(&theirs, &ours) {
                return Some((is_won && (missed_bound.is_some() || !is_late(challenger)), contest.median_ratio()));
            }
        }
    }

    /// Among many challengers one may win by luck, so the last winner is checked again and must beat the start.
    fn confirm(&self, best: &Contender) -> Option<()> {
        (best.trial != START).then_some(())?;
        self.check(best)?;
        let start = self.load(START)?;
        self.check(&start)?;
        let (is_won, ratio) = self.contest(&start, best)?;
        let mut findings = self.findings();
        if is_won || findings.is_late(&findings.trials[START]) {
            findings.speedup = Some(ratio);
        } else {
            findings.best = START;
        }
        Some(())
    }
}
