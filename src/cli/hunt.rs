//! `pktsieve hunt`

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use indicatif::{DecimalBytes, HumanCount};
use time::format_description::well_known::Iso8601;
use time::{Date, OffsetDateTime, PrimitiveDateTime, Time};

use super::chain_options::ChainOptions;
use super::device_option::DeviceOption;
use super::progress::Progress;
use super::terminal::{table, to_stdout};
use crate::config::{Config, parse_size};
use crate::engine::ports::Claims;
use crate::error::{Error, Result};
use crate::process::{Interrupt, with_stdout_diverted};
use crate::text::{printable, quote};
use crate::tools::hunt::{Archive, FileResult, Found, Hunt, Indicators, OUTPUTS, Quarry, Shard};

/// So many files that could not be read, and lines that are not searched for, are named on the terminal.
const FAULTS_NAMED: usize = 10;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("quarry").required(true).args(["indicators", "rules", "config", "expr", "filter", "keep"]))]
pub struct Options {
    /// Captures, and folders of them
    #[arg(value_name = "PATH", required = true)]
    paths: Vec<PathBuf>,
    /// Addresses, prefixes, names, URLs, JA3 and JA4 hashes and quoted strings, as a list or a CSV
    #[arg(long, value_name = "FILE", conflicts_with_all = ["args", "as_port"])]
    indicators: Option<PathBuf>,
    /// Suricata's or Snort's rules, in a file or a folder; --arg gives the other arguments of `signatures`
    #[arg(long, value_name = "PATH")]
    rules: Option<String>,
    #[command(flatten)]
    chain: ChainOptions,
    /// Write hits.pcapng, report.csv and report.html into this folder
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// Leave out earlier packets: 2026-12-01, or 2026-12-01T14:30 in UTC, or with an offset
    #[arg(long, value_name = "TIME", value_parser = |text: &str| parse_time(text, Time::MIDNIGHT))]
    from: Option<u64>,
    /// Leave out later packets; a date includes its day
    #[arg(long, value_name = "TIME", value_parser = |text: &str| parse_time(text, Time::MAX))]
    to: Option<u64>,
    /// Read only this share of the archive, for --merge; I counts from 0
    #[arg(long, value_name = "I/N")]
    shard: Option<Shard>,
    /// Join the shards' results; it takes the same arguments as they did
    #[arg(long, conflicts_with = "shard")]
    merge: bool,
    /// How much of the archive is judged with one state, such as 10GB [default: 256MiB to 4GiB, by the archive's size]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    part_size: Option<u64>,
    /// How many parts are read at once [default: one for every four cores, or for each core with compressed files]
    #[arg(long, value_name = "N")]
    jobs: Option<NonZeroUsize>,
    #[command(flatten)]
    device: DeviceOption,
}

pub fn run(options: &Options, interrupt: &Interrupt) -> Result<()> {
    let (started, period) = (Instant::now(), options.from.unwrap_or(0)..=options.to.unwrap_or(u64::MAX));
    if period.is_empty() {
        return Err(Error::invalid("--from is after --to; swap them"));
    }
    let quarry = options.quarry()?;
    let archive = Archive::find(&options.paths, &options.out, period, options.part_size)?;
    std::fs::create_dir_all(&options.out)
        .map_err(|error| Error::invalid(format!("--out: cannot create {}: {error}", options.out.display())))?;
    let lists = options.indicators.iter().cloned().chain(quarry.plan.chain.files());
    let is_named_like_ours = |path: &&PathBuf| OUTPUTS.iter().any(|name| path.ends_with(name));
    let mut claims = Claims::of_inputs(options.paths.iter().filter(is_named_like_ours).cloned().chain(lists));
    OUTPUTS.iter().try_for_each(|name| claims.add("--out", &options.out.join(name)))?;

    if options.indicators.is_none() && archive.parts.len() > 1 {
        log::info!(
            "the archive is judged in {} parts, each from a fresh state; for rules that need one state, raise --part-size",
            archive.parts.len()
        );
    }
    let mut hunt = Hunt::new(archive, quarry, &options.out, options.jobs.map(usize::from), &interrupt.stop);
    interrupt.begin_work();
    if options.merge {
        hunt.check_shards()?;
    } else {
        scan(&mut hunt, options.shard.unwrap_or(Shard::ALL))?;
    }
    if let Some(shard @ Shard { index, count }) = options.shard {
        return hunt
            .note_shard(shard, true)
            .map(|()| log::info!("shard {index}/{count} is done; --merge joins all {count}"));
    }
    let found = hunt.merge(&options.out.join(OUTPUTS[0]), true)?;
    hunt.write_reports(&found, &options.out)?;
    options.sum_up(&hunt.archive, &found, started.elapsed())?;
    if options.merge { Ok(()) } else { hunt.clean_up() }
}

pub fn scan(hunt: &mut Hunt, shard: Shard) -> Result<()> {
    let (pending, ours) = (hunt.pending(shard), shard.parts(hunt.archive.parts.len()).count());
    if pending.len() < ours {
        log::info!("{} of {ours} parts are done already", ours - pending.len());
    }
    if !pending.is_empty() {
        hunt.note_shard(shard, false)?;
    }
    let progress = Progress::new(Some(hunt.archive.bytes_of(&pending))).also_in_the_log();
    with_stdout_diverted(|| hunt.scan(&pending, &|bytes| progress.advance(bytes)))
}

impl Options {
    fn quarry(&self) -> Result<Quarry> {
        if let Some(path) = &self.indicators {
            let indicators = Indicators::read(path)?;
            show_reading(&indicators)?;
            return Quarry::of_indicators(indicators, self.device.apply(Config::default()));
        }
        let config =
            self.rules.as_deref().map_or_else(|| self.chain.load(), |rules| self.chain.load_signatures(rules))?;
        if config.filters.is_empty() {
            return Err(Error::invalid("the config has no filters, so nothing would match; add one"));
        }
        let port = self.chain.ingress(&config)?;
        Quarry::of_chain(self.device.apply(config), port)
    }

    fn sum_up(&self, archive: &Archive, found: &Found, elapsed: Duration) -> Result<()> {
        let damaged =
            archive.files.iter().zip(&found.files).filter_map(|(file, it)| Some((&file.path, it.fault.as_ref()?)));
        let faults: Vec<_> = damaged.chain(archive.refused.iter().map(|(path, _, why)| (path, why))).collect();
        faults.iter().take(FAULTS_NAMED).for_each(|(path, why)| log::warn!("{}: {why}", path.display()));
        if faults.len() > FAULTS_NAMED {
            log::warn!(
                "{} more files could not be read to the end; the report names them",
                faults.len() - FAULTS_NAMED
            );
        }
        let is_opaque = |(_, it): &(_, &FileResult)| it.packets > 0 && it.without_ip == it.packets;
        for (file, _) in archive.files.iter().zip(&found.files).filter(is_opaque).take(FAULTS_NAMED) {
            log::warn!("{}: none of its packets has an IP header that pktsieve can read", file.name());
        }
        let skipped = (archive.skipped > 0).then(|| format!("; {} files lie outside the period", archive.skipped));
        to_stdout(&format!(
            "searched {} packets, {}, in {} files and {:.1} s{}\n{} conversations have a hit, with {} packets; see {}\n",
            HumanCount(found.total(|file| file.packets)),
            DecimalBytes(found.total(|file| file.bytes)),
            HumanCount(archive.files.len() as u64),
            elapsed.as_secs_f64(),
            skipped.unwrap_or_default(),
            HumanCount(found.conversations().count() as u64),
            HumanCount(found.conversations().map(|conversation| conversation.packets).sum()),
            printable(&self.out.join(OUTPUTS[2]).to_string_lossy()),
        ))
    }
}

fn show_reading(indicators: &Indicators) -> Result<()> {
    let mut kinds = BTreeMap::<String, (usize, &str)>::new();
    for label in indicators.all.iter().map(|indicator| &indicator.label) {
        kinds.entry(label.kind.clone()).or_insert((0, &label.text)).0 += 1;
    }
    for label in indicators.unsearched.iter().take(FAULTS_NAMED) {
        log::warn!("{}: packets show no {}, so it is not searched for", label.source, label.kind);
    }
    if let Some(more @ 1..) = indicators.unsearched.len().checked_sub(FAULTS_NAMED) {
        log::warn!("more lines that are not searched for: {more}; the report names them");
    }
    let rows =
        kinds.into_iter().map(|(kind, (count, first))| vec![kind, first.chars().take(60).collect(), count.to_string()]);
    let repeats = (indicators.repeats > 0).then(|| format!("repeats left out: {}\n", indicators.repeats));
    to_stdout(&(table(&["read as", "such as", "count"], 2, rows) + &repeats.unwrap_or_default()))
}

/// In nanoseconds since 1970. A date alone means that `time` of its day.
fn parse_time(text: &str, time: Time) -> std::result::Result<u64, String> {
    let (plain, format) = (text.trim().to_uppercase().replacen(' ', "T", 1), &Iso8601::DEFAULT);
    let moment = OffsetDateTime::parse(&plain, format)
        .or_else(|_| PrimitiveDateTime::parse(&plain, format).map(PrimitiveDateTime::assume_utc))
        .ok()
        .or_else(|| {
            Some(Date::parse(&plain, format).ok().filter(|_| !plain.contains('T'))?.with_time(time).assume_utc())
        });
    let nanoseconds = moment.map(|moment| moment.unix_timestamp_nanos().clamp(0, u64::MAX.into()) as u64);
    nanoseconds.ok_or_else(|| {
        format!("{} is not a time; write 2026-12-01, 2026-12-01T14:30 or 2026-12-01T14:30:00+01:00", quote(text))
    })
}
