//! `pktsieve replay`

use std::path::{Path, PathBuf};
use std::time::Instant;

use super::chain_options::ChainOptions;
use super::device_option::DeviceOption;
use super::generate::{open_interface, unless_lost};

use super::hunt::scan;
use super::progress::Progress;
use super::report::Report;
use super::traffic_options::parse_rate;
use crate::batch::Batch;
use crate::config::{Audience, Config, Log, Rotation};
use crate::engine::ports::{Claims, file_ports};
use crate::engine::{Engine, Plan, Purpose, Tap};
use crate::error::{Error, Place, Result};
use crate::filter::Chain;
use crate::port::file::{CaptureSource, CaptureWriter, FilePort, Inputs, looped, rotated_files};
use crate::port::{Pace, Source, Stop};
use crate::process::{Interrupt, lock, with_stdout_diverted};
use crate::tools::blind_spots::BlindSpots;
use crate::tools::dump::Dump;
use crate::tools::event_log;
use crate::tools::hunt::{Archive, Hunt, Quarry, Shard};

type FileOutput = (usize, PathBuf, Rotation);

#[derive(clap::Args)]
pub struct Options {
    /// pcap or pcapng files, plain or compressed; - is stdin
    #[arg(value_name = "CAPTURE", required = true)]
    captures: Vec<PathBuf>,
    /// Write the forwarded packets here; the extension picks the format, and - is stdout
    #[arg(short, long, value_name = "OUT")]
    write: Option<PathBuf>,
    #[command(flatten)]
    chain: ChainOptions,
    #[command(flatten)]
    device: DeviceOption,

    /// Write the config's file ports into this folder
    #[arg(long, value_name = "DIR", requires = "config")]
    output_dir: Option<PathBuf>,
    /// Write the dropped packets here
    #[arg(long, value_name = "FILE")]
    write_dropped: Option<PathBuf>,
    /// Write each conversation that has a match here, whole and with comments, as pcapng; it reads the captures again
    #[arg(long, value_name = "FILE", conflicts_with = "rounds")]
    conversations: Option<PathBuf>,
    /// Write the resets, ICMP errors and DNS answers that the daemon would send here
    #[arg(long, value_name = "FILE")]
    write_answers: Option<PathBuf>,
    /// Write a JSON line for each match; only for filters with the action "event", if any has it
    #[arg(long, value_name = "FILE")]
    events: Option<PathBuf>,
    /// Write the log here, as Suricata's EVE records: signatures' alerts, and one for each flow and rule of other filters
    #[arg(long, value_name = "FILE")]
    eve: Option<PathBuf>,
    /// Save a filter's buffer after the run, or its output after each batch: as .json or .csv by the extension, else raw
    #[arg(long = "dump", value_name = "[FILTER.]BUFFER=FILE")]
    dumps: Vec<String>,
    /// Replay the captures this many times, each round later in time than the one before
    #[arg(long = "loop", value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u64).range(1..))]
    rounds: u64,
    /// Send the forwarded packets out of this interface
    #[arg(long, value_name = "INTERFACE")]
    send: Option<String>,
    /// Send this many times as fast as recorded, or at "max" [default: 1]
    #[arg(long, value_name = "FACTOR", requires = "send", value_parser = parse_speed)]
    speed: Option<Pace>,
    /// Send at a set rate instead, such as 100kpps or 1Gbps
    #[arg(long, requires = "send", conflicts_with = "speed", value_parser = parse_rate)]
    rate: Option<Pace>,
    /// Go on to the next capture after a damaged one
    #[arg(long)]
    keep_going: bool,
    /// Print the summary as one JSON object on stdout
    #[arg(long)]
    json: bool,
}

pub fn run(options: &Options, interrupt: &Interrupt) -> Result<()> {
    let started = Instant::now();
    let mut config = options.device.apply(options.chain.load()?);
    let port = options.chain.ingress(&config)?;
    let files = options.file_ports(&config);
    if files.is_empty() && file_ports(&config).next().is_some() {
        log::info!("the config's file ports are counted, but written only with --output-dir DIR");
    }
    let quarry = options.conversations.as_ref().map(|_| Quarry::of_chain(config.clone(), port)).transpose()?;
    // The config's log is the daemon's.
    config.log = Log { eve: options.eve.clone().map(|path| (path, Place::flag("--eve"))), ..Log::default() };
    let (follows_events, reacts) = (options.events.is_some(), options.write_answers.is_some());
    config.choose_events(Audience { follows_events, writes_files: !files.is_empty(), reacts });
    if config.filters.iter().any(|filter| filter.ban.is_some()) {
        log::info!("only the daemon bans, so no list changes in this replay");
    }
    let mut plan = Plan::new(config)?;
    let inputs = Inputs::open(&options.captures, options.keep_going)?;
    let dumps: Vec<Dump> =
        options.dumps.iter().map(|request| Dump::plan(request, &mut plan.chain)).collect::<Result<_>>()?;
    options.check_outputs(&plan.chain, &files, &dumps)?;
    let mut writers = Vec::new();
    let captures = [&options.write, &options.write_dropped, &options.write_answers];
    for (tap, path) in [Tap::Forwarded, Tap::Dropped, Tap::Answers].into_iter().zip(captures) {
        let plan = path.as_deref().map(|path| CaptureWriter::plan(path, &inputs)).transpose()?;
        writers.extend(plan.map(|plan| (tap, plan)));
    }

    if options.rounds > 1 && inputs.total_bytes().is_none() {
        return Err(Error::invalid("--loop cannot read a pipe twice; save it to a file first"));
    }
    let is_standard = |path: &PathBuf| path.as_os_str() == "-";
    if quarry.is_some()
        && (inputs.total_bytes().is_none() || options.captures.iter().chain(&options.conversations).any(is_standard))
    {
        return Err(Error::invalid("--conversations cannot use pipes or -, as it reads and writes twice; name files"));
    }
    let pace = options.speed.or(options.rate).unwrap_or(Pace::Recorded(1.0));
    let wire =
        options.send.as_deref().map(|name| open_interface(name, &inputs.link_types(), pace, interrupt)).transpose()?;

    let pipeline = Engine::default().start(plan, Purpose::Replay, (&inputs).into())?;
    let total_bytes = inputs.total_bytes();
    let source = CaptureSource::new(inputs, port, pipeline.sizing().readers);
    let source: Box<dyn Source> = match options.rounds {
        1 => Box::new(source),
        rounds => Box::new(looped(source, options.captures.clone(), rounds)),
    };

    // Nothing can be refused from here on, so existing files may be replaced.
    interrupt.begin_work();
    let mut output = pipeline.output();
    if reacts {
        output.send_answers();
    }
    for (tap, plan) in writers {
        output.tap(tap, Box::new(plan.keeping_secrets(!pipeline.plan().chain.writes_packets()).create()?));
    }
    if let Some(wire) = wire {
        output.tap(Tap::Forwarded, wire);
    }
    for (port, path, rotation) in files {
        output.connect(port, Box::new(FilePort::create(&path, pipeline.plan().config.port_names(), rotation)?));
    }
    if let Some(path) = &options.events {
        output.tap(Tap::Batches, Box::new(event_log::create(path, &options.captures)?));
    }
    let eve = options.eve.as_deref().map(event_log::Eve::create).transpose()?;
    if let Some(eve) = eve.clone() {
        output.tap(Tap::Batches, Box::new(move |batch: &Batch, _: &[u32]| eve.add(batch)));
    }
    let (streamed, lasting): (Vec<Dump>, Vec<Dump>) = dumps.into_iter().partition(Dump::is_streamed);
    for dump in streamed {
        output.tap(Tap::Batches, Box::new(dump.stream()?));
    }
    let progress = Progress::new(total_bytes.and_then(|bytes| bytes.checked_mul(options.rounds)));
    output.gather(Tap::Batches, move |(), batch, _| progress.advance(batch.origin.input_bytes));
    let blind_spots = output.gather(Tap::Batches, |spots: &mut BlindSpots, batch, _| spots.add(batch));
    let startup = started.elapsed();
    let (elapsed, outcome) = with_stdout_diverted(|| Ok(pipeline.run(vec![source], output, &interrupt.stop)))?;
    let finishing = Instant::now();
    let (last, elapsed) = (pipeline.finish_stages(), elapsed + finishing.elapsed());
    let outcome = outcome.and_then(|()| eve.map_or(Ok(()), |eve| eve.finish(&last)));
    lock(&blind_spots).warn(&pipeline.plan().chain, &options.captures);
    // One that fails does not cost the others.
    let saved = lasting.iter().map(|dump| dump.save(&pipeline)).fold(Ok(()), Result::and);
    let shown = Report(pipeline.summary(usize::MAX, startup, elapsed)).show(options.json);
    let lost = pipeline.counters().total().lost;
    drop(pipeline);
    let goes_on = !interrupt.is_signalled() && (outcome.is_ok() || options.keep_going);
    let wanted = quarry.zip(options.conversations.as_deref()).filter(|_| goes_on);
    // A damaged capture has ended the replay by its stop.
    let stop = if outcome.is_ok() { interrupt.stop.clone() } else { Stop::default() };
    let gathered = wanted.map_or(Ok(()), |(quarry, path)| write_conversations(&options.captures, quarry, path, &stop));
    outcome.and(saved).and(shown).and(gathered)?;
    interrupt.unless_cut_short()?;
    unless_lost(lost)
}

fn write_conversations(captures: &[PathBuf], quarry: Quarry, path: &Path, stop: &Stop) -> Result<()> {
    let scratch = tempfile::tempdir_in(path.parent().unwrap_or(path)).map_err(|error| {
        Error::failed(format!("--conversations: cannot make a folder beside {}: {error}", path.display()))
    })?;
    let mut hunt = Hunt::new(Archive::in_order(captures)?, quarry, scratch.path(), None, stop);
    scan(&mut hunt, Shard::ALL).and_then(|()| hunt.merge(path, false)).map(drop)
}

impl Options {
    /// Each file port's index, and its file under --output-dir.
    fn file_ports(&self, config: &Config) -> Vec<FileOutput> {
        let file = |(index, path, rotation): (_, &Path, _)| {
            Some((index, self.output_dir.as_ref()?.join(path.file_name()?), rotation))
        };
        file_ports(config).filter_map(file).collect()
    }

    fn check_outputs(&self, chain: &Chain, file_ports: &[FileOutput], dumps: &[Dump]) -> Result<()> {
        if let Some(folder) = &self.output_dir {
            std::fs::create_dir_all(folder).map_err(|error| {
                Error::invalid(format!("--output-dir: cannot create {}: {error}", folder.display()))
            })?;
        }
        let flags = [
            ("-w", &self.write),
            ("--write-dropped", &self.write_dropped),
            ("--write-answers", &self.write_answers),
            ("--conversations", &self.conversations),
            ("--events", &self.events),
            ("--eve", &self.eve),
        ];
        let flags = flags.into_iter().filter_map(|(flag, path)| Some((flag, path.as_deref()?)));
        if let Some((_, old)) = file_ports.iter().find_map(|(_, path, _)| rotated_files(path).pop()) {
            let old = old.display();
            return Err(Error::invalid(format!(
                "--output-dir: {old} is from an earlier run; remove it, or name another folder"
            )));
        }
        let ports = file_ports.iter().map(|(_, path, _)| ("--output-dir", path.as_path()));
        let dumps = dumps.iter().map(|dump| ("--dump", dump.path.as_path()));
        let mut claims =
            Claims::of_inputs(self.captures.iter().chain(&self.chain.config).cloned().chain(chain.files()));
        for (flag, path) in flags.chain(ports).chain(dumps).chain(self.json.then_some(("--json", Path::new("-")))) {
            claims.add(flag, path)?;
        }
        Ok(())
    }
}

fn parse_speed(text: &str) -> std::result::Result<Pace, String> {
    let factor =
        if text.eq_ignore_ascii_case("max") { Some(f64::INFINITY) } else { text.trim_end_matches('x').parse().ok() };
    factor.filter(|&factor| factor > 0.0).map(Pace::Recorded).ok_or_else(|| "use a number above 0, or max".to_owned())
}
