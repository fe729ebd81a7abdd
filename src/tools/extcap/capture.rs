//! Runs a chain for Wireshark. It opens packet sockets that receive and one sink, Wireshark's pipe, so it cannot send.

use std::fs::File;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use crate::batch::{Batch, MAX_FILTERS, Outcome};
use crate::config::{Argument, Config, Decision, Filter, PortKind, Rotation, find_ingress};
use crate::engine::ports::Claims;
use crate::engine::{Engine, NO_PORT, Plan, Ports, Purpose, Tap};
use crate::error::{Error, Place, Result};
use crate::filter::Chain;
use crate::port::file::{CaptureSource, FilePort, Inputs};
use crate::port::live::{Batcher, Interface, Timing, packet};
use crate::port::{Losses, Sink, Source, Stop};
use crate::process::{Interrupt, with_stdout_on};

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Show {
    Forwarded,
    Dropped,
    /// By any filter, whatever its action
    Matched,
    All,
}

/// What the user has set in Wireshark.
pub struct Choices<'a> {
    pub listen: Option<&'a str>,
    pub read: Option<&'a str>,
    pub port: Option<&'a str>,
    /// Its capture filter.
    pub selection: Option<&'a str>,
    pub show: Show,
}

pub fn check_selection(expression: &str) -> Result<()> {
    Chain::load(&Config { filters: vec![selector(expression)], ..Config::default() })?.compile_expressions().map(drop)
}

/// Wireshark's capture filter as the first of a chain: what it does not select matches, and goes no further.
fn selector(expression: &str) -> Filter {
    let place = Place::flag("capture filter");
    let mut filter = Filter::new("expr", Path::new(""), place.clone());
    filter.args.push(Argument { name: "expr".into(), value: expression.into(), place });
    filter.action.decision = Some(Decision::Forward);
    Filter { name: Some("capture filter".into()), invert: true, ..filter }
}

/// Returns how many packets were lost.
pub fn capture(path: Option<&Path>, choices: &Choices, fifo: &Path, interrupt: &Interrupt) -> Result<u64> {
    // Wireshark waits for the pipe to be opened and closed, even by a capture that fails to start. It then sends a
    // signal, so the pipe closes only with the process, after the error is out.
    std::mem::forget(if fifo.is_file() { None } else { File::options().write(true).open(fifo).ok() });
    let path = path.ok_or_else(|| Error::invalid("no config is chosen; pick one in the interface's settings"))?;
    let mut config = Config::load(path)?;
    config.filters.splice(..0, choices.selection.map(selector));
    if config.filters.len() > MAX_FILTERS {
        return Err(Error::invalid(format!("a capture filter counts as one of a chain's {MAX_FILTERS}; leave it out")));
    }
    let plan = Plan::with_all_matches(config)?;
    let file = choices.read.map(PathBuf::from);
    Claims::of_inputs(plan.chain.files().into_iter().chain([path.to_owned()]).chain(file.clone()))
        .add("--fifo", fifo)?;
    let inputs = file.map(|file| Inputs::open(&[file], false)).transpose()?;
    let interfaces = if inputs.is_some() { Vec::new() } else { interfaces(&plan.config, choices)? };
    let link_types = interfaces.iter().map(|(interface, _)| interface.link_type).collect();
    let pipeline = match &inputs {
        Some(inputs) => Engine::default().start(plan, Purpose::Replay, inputs.into())?,
        None => Engine::default().start(plan, Purpose::Listen, Ports { link_types, ..Ports::default() })?,
    };
    let config = &pipeline.plan().config;
    let source: Box<dyn Source> = match inputs {
        Some(inputs) => {
            Box::new(CaptureSource::new(inputs, chosen_port(config, choices, None)?, pipeline.sizing().readers))
        }
        None => listen(&interfaces, config)?,
    };

    interrupt.begin_work();
    let pipe = FilePort::create(fifo, config.port_names(), Rotation::default())?;
    let mut output = pipeline.output();
    let (show, has_selector, stop) = (choices.show, choices.selection.is_some(), interrupt.stop.clone());
    output.tap(Tap::Batches, Box::new(Viewer { pipe, show, has_selector, stop, is_closed: false, picks: Vec::new() }));
    // Wireshark may never read what filters print.
    let nowhere =
        File::create("/dev/null").map_err(|error| Error::failed(format!("cannot silence the filters: {error}")))?;
    with_stdout_on(nowhere, || pipeline.run(vec![source], output, &interrupt.stop).1)?;
    Ok(pipeline.counters().total().lost.total())
}

/// The interfaces to listen on, each with the port that its packets count as coming in by.
fn interfaces(config: &Config, choices: &Choices) -> Result<Vec<(Interface, u8)>> {
    let configured = (0..).zip(&config.ports).filter_map(|(index, port)| match &port.kind {
        PortKind::Interface { name, .. } if port.receives => Some((name.as_str(), index)),
        _ => None,
    });
    let mut wanted: Vec<(&str, u8)> = configured.collect();
    if let Some(name) = choices.listen.map(str::trim) {
        let own = wanted.iter().find(|(theirs, _)| *theirs == name).map(|&(_, port)| port);
        wanted = vec![(name, chosen_port(config, choices, own)?)];
    } else if choices.port.is_some() {
        let only = chosen_port(config, choices, None)?;
        wanted.retain(|&(_, port)| port == only);
    }
    if wanted.is_empty() {
        return Err(Error::invalid("the config has no interface to listen on; name one in the interface's settings"));
    }
    wanted.into_iter().map(|(name, port)| Ok((Interface::find(name)?, port))).collect()
}

fn chosen_port(config: &Config, choices: &Choices, usual: Option<u8>) -> Result<u8> {
    match (choices.port, usual, config.filters.iter().find(|filter| filter.on.is_some())) {
        (Some(name), ..) => find_ingress(&config.ports, name.trim()).map_err(Error::invalid),
        (None, None, Some(filter)) => {
            Err(filter.place.invalid("this filter has `on`; name the packets' port in the interface's settings"))
        }
        _ => Ok(usual.unwrap_or(NO_PORT)),
    }
}

/// Always by AF_PACKET, whatever a port's mode: it gets copies, where AF_XDP would take the packets away.
fn listen(interfaces: &[(Interface, u8)], config: &Config) -> Result<Box<dyn Source>> {
    let mut inlets = Vec::new();
    for (interface, port) in interfaces {
        let mut opened = packet::open_inlets(&interface.name, 1)?;
        opened.iter_mut().for_each(|inlet| inlet.port = *port);
        inlets.extend(opened);
    }
    let timing = Timing { max_delay: config.processor.max_delay, busy_poll: std::time::Duration::ZERO };
    Ok(Box::new(Batcher::new(inlets, timing)))
}

/// Picks the packets that Wireshark gets.
struct Viewer {
    pipe: FilePort,
    show: Show,
    has_selector: bool,
    stop: Stop,
    is_closed: bool,
    picks: Vec<u32>,
}

impl Viewer {
    /// Wireshark ends a capture by closing the pipe, which is no failure.
    fn unless_closed(&mut self, written: Result<()>) -> Result<()> {
        match written {
            Err(error) if error.io_kind() == Some(ErrorKind::BrokenPipe) => {
                self.is_closed = true;
                self.stop.request();
                Ok(())
            }
            other => other,
        }
    }
}

impl Sink for Viewer {
    fn send(&mut self, batch: &Batch, _: &[u32]) -> Result<Losses> {
        self.picks.clear();
        for (index, outcome) in (0..).zip(batch.outcomes()) {
            let first = batch.events.get(batch.events.partition_point(|event| event.packet < index));
            let first_match = first.filter(|event| event.packet == index).map(|event| event.filter);
            let is_wanted = match self.show {
                _ if self.has_selector && first_match == Some(0) => false,
                Show::Forwarded => outcome.fate != Outcome::DROP,
                Show::Dropped => outcome.fate == Outcome::DROP,
                Show::Matched => first_match.is_some(),
                Show::All => true,
            };
            self.picks.extend(is_wanted.then_some(index));
        }
        // Writing to a closed pipe again would open it again, and wait for a reader.
        if !self.is_closed {
            let written = self.pipe.send(batch, &self.picks).map(drop);
            self.unless_closed(written)?;
        }
        Ok(Losses::default())
    }

    fn finish(&mut self) -> Result<()> {
        let written = self.pipe.finish();
        self.unless_closed(written)
    }
}
