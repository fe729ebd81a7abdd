//! `pktsieve gen`

use std::path::PathBuf;

use indicatif::HumanCount;

use super::traffic_options::{TrafficOptions, parse_rate, pattern_count_parser};
use crate::batch::LINK_ETHERNET;
use crate::config::parse_size;
use crate::engine::ports::Claims;
use crate::error::{Error, Place, Result};
use crate::port::file::CaptureWriter;
use crate::port::generator::{Amount, Generator, Patterns};
use crate::port::live::{Interface, packet};
use crate::port::{Losses, Pace, Paced, Sink};
use crate::process::Interrupt;
use crate::table::{List, read_patterns};
use crate::text::per_second;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("target").required(true))]
pub struct Options {
    /// Write a capture; the extension picks the format, and - is stdout
    #[arg(short, long, value_name = "OUT", group = "target")]
    write: Option<PathBuf>,
    /// Send the packets out of this interface
    #[arg(long, value_name = "INTERFACE", group = "target")]
    send: Option<String>,
    /// Number of packets
    #[arg(long, default_value_t = 100_000, conflicts_with = "bytes")]
    count: u64,
    /// Stop after this much traffic instead, such as 8GB
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    bytes: Option<u64>,
    /// Such as 100kpps or 1Gbps [default: 1Mpps in a file, and as fast as it can on an interface]
    #[arg(long, value_parser = parse_rate)]
    rate: Option<Pace>,
    #[command(flatten)]
    traffic: TrafficOptions,
    /// Plant the patterns of this list
    #[arg(long, value_name = "FILE", conflicts_with = "write_patterns")]
    plant_from: Option<PathBuf>,
    /// Make up patterns, plant them, and write their list here
    #[arg(long, value_name = "FILE")]
    write_patterns: Option<PathBuf>,
    /// How many patterns to make up
    #[arg(long, value_name = "N", default_value_t = 1000, requires = "write_patterns", value_parser = pattern_count_parser())]
    patterns: u32,
}

pub fn run(options: &Options, interrupt: &Interrupt) -> Result<()> {
    let mut claims = Claims::of_inputs(options.plant_from.clone());
    for (flag, path) in [("-w", &options.write), ("--write-patterns", &options.write_patterns)] {
        path.iter().try_for_each(|path| claims.add(flag, path))?;
    }
    let patterns = match (&options.plant_from, &options.write_patterns) {
        (Some(path), _) => Patterns::Given(read_patterns(&List::read(path, &Place::flag("--plant-from"))?)?),
        (_, Some(_)) => Patterns::MadeUp(options.patterns as usize),
        _ => Patterns::MadeUp(0),
    };
    let mut generator = Generator::new(options.traffic.recipe(patterns, options.rate));
    let mut sink: Box<dyn Sink> = match (&options.write, &options.send) {
        (Some(path), _) => Box::new(CaptureWriter::plan_for_generator(path)?.create()?),
        (_, name) => {
            let pace = options.rate.unwrap_or(Pace::Recorded(f64::INFINITY));
            open_interface(name.as_deref().unwrap_or_default(), &[LINK_ETHERNET], pace, interrupt)?
        }
    };
    if let Some(path) = &options.write_patterns {
        std::fs::write(path, generator.pattern_list())
            .map_err(|error| Error::failed(format!("cannot write {}: {error}", path.display())))?;
    }

    interrupt.begin_work();
    let started = std::time::Instant::now();
    let amount = options.bytes.map_or(Amount::Packets(options.count), Amount::Bytes);
    let lost = generator.run(amount, sink.as_mut(), &interrupt.stop)?;
    let (packets, planted) = (generator.packets - lost.total(), generator.planted);
    if options.send.is_some() {
        let rate = per_second(packets as f64 / started.elapsed().as_secs_f64(), "pps");
        log::info!("sent {} packets at {rate}", HumanCount(packets));
    } else {
        log::info!("wrote {} packets, {} of them with a pattern", HumanCount(packets), HumanCount(planted));
    }
    interrupt.unless_cut_short()?;
    unless_lost(lost)
}

pub fn unless_lost(lost: Losses) -> Result<()> {
    if lost.total() == 0 { Ok(()) } else { Err(Error::failed(format!("packets that could not be sent: {lost}"))) }
}

/// The sink behind `--send`, for packets of these link types.
pub fn open_interface(name: &str, link_types: &[u16], pace: Pace, interrupt: &Interrupt) -> Result<Box<dyn Sink>> {
    let interface = Interface::find(name)?;
    let carried = interface.link_type;
    if let Some(other) = link_types.iter().find(|&&link_type| link_type != carried) {
        return Err(Place::flag("--send").invalid(format!(
            "{name} carries link type {carried}, and the packets have {other}; name another interface"
        )));
    }
    let sink = packet::open_patient_sink(&interface, interrupt.stop.clone())?;
    Ok(Box::new(Paced::new(sink, carried, pace, interrupt.stop.clone())))
}
