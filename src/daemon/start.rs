//! From a config to flowing packets: afresh, or in the place of a running daemon.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use mio::Waker;

use super::control_socket::ControlSocket;
use super::events::Broadcast;
use super::flows_file::FlowsFile;
use super::http::Http;
use super::link::Link;
use super::loader::{ConfigFile, Loader, last_good};
use super::status::Status;
use super::succession::{Estate, Forerunner, Listeners, Will};
use super::systemd;
use super::traffic::{Ending, Switchboard};
use crate::config::{Config, bridges};
use crate::engine::legacy::{State, Traits, warn_of_loss};
use crate::engine::ports::{LivePorts, OpenPorts, Relays, Tenures, expected_ports};
use crate::engine::{Engine, Plan, Purpose};
use crate::error::{Error, Result};
use crate::process::{Interrupt, Passed, Worker, offer_to_oom_killer, start_thread};

/// What the main loop lends a start.
pub struct Setting {
    pub file: ConfigFile,
    pub events: Broadcast,
    pub waker: Arc<Waker>,
}

pub struct Started {
    pub loader: Loader,
    pub pipeline: Worker<Ending>,
    pub control: Option<ControlSocket>,
    pub metrics: Option<Http>,
}

/// Ports open last, so that no packet waits in a ring while filters compile.
pub fn afresh(setting: Setting, interrupt: &Interrupt) -> Result<Started> {
    let (started, config, mut tenures) = (Instant::now(), Config::load(&setting.file.path)?, Tenures::default());
    // First, so that `while_down` holds whatever else is refused.
    tenures.take(&config, |port| bridges(&config.ports).any(|(ours, _)| ours == port))?;
    let relays = Relays::new(&config)?;
    relays.iter().try_for_each(Relays::add_missing)?;
    let mut plan = setting.file.plan(config, &[])?;
    plan.chain.links.iter_mut().for_each(|link| link.safeguards.last_good = last_good(&plan.config));
    super::stored_edits::restore(&mut plan);
    let ports = LivePorts::check(&setting.file.path, &plan, None)?;
    tenures.take(&plan.config, |port| ports.forwards_from(port))?;
    tenures.warn_of_other_relays();
    let flows_file = FlowsFile::find(socket_path(&plan.config).as_deref());
    let (traits, state) = flows_file.as_ref().and_then(FlowsFile::load).unzip();
    let (mut loader, pipeline, has_traits) =
        load(setting, (plan, traits), (ports, tenures, relays), interrupt, started)?;
    state.filter(|_| has_traits).into_iter().for_each(|state| restore(&loader.status, state, || ()));

    let (Link { ports, open, .. }, sizing) = (&mut loader.link, loader.status.pipeline.sizing());
    ports.check_files(&[])?;
    let (control, metrics) = listen(ports.config(), &mut Listeners::default(), &mut loader.listeners)?;
    ports.open_live(open, sizing)?;
    loader.status.pipeline.clear_old_marks()?;
    interrupt.begin_work();
    ports.open_files(open, false)?;
    flows_file.inspect(FlowsFile::remove);
    take_over_relays(&loader, false)?;
    begin(&loader);
    Ok(Started { loader, pipeline, control, metrics })
}

/// See `succession`.
pub fn as_successor(setting: Setting, forerunner: &Forerunner, interrupt: &Interrupt) -> Result<Started> {
    // If both do not fit in memory, the one that judges is to stay.
    let (started, usual_score, will) = (Instant::now(), offer_to_oom_killer(1000), forerunner.read_will()?);
    let Will { traits, listeners: mut inherited, tenures, openings } = will;
    crate::text::refuse_pipes();
    let plan = setting.file.read(&openings)?;
    let ports = LivePorts::check(&setting.file.path, &plan, None)?;
    let mut tenures = Tenures::adopt(tenures);
    tenures.claim(&plan.config, |port| ports.forwards_from(port))?;
    let relays = Relays::new(&plan.config)?;
    let (mut loader, pipeline, has_traits) =
        load(setting, (plan, Some(traits)), (ports, tenures, relays), interrupt, started)?;
    let status = Arc::clone(&loader.status);
    status.pipeline.health().check().map_err(|_| Error::failed("the new process has no device; see the log"))?;
    let Link { ports, open, .. } = &mut loader.link;
    ports.check_files(&openings)?;
    let (mut control, metrics) = listen(ports.config(), &mut inherited, &mut loader.listeners)?;
    let sizing = status.pipeline.sizing();
    ports.open_beside(&openings, open, sizing)?;

    let Estate { ports: mut handed, state } = forerunner.ask_for()?;
    handed.retain(|(opening, _)| ports.wants(opening));
    open.adopt(handed);
    let (has_begun, begun) = crossbeam_channel::bounded::<()>(0);
    if has_traits {
        restore(&status, state, move || _ = begun.recv());
    }
    offer_to_oom_killer(usual_score);
    forerunner.ask_for::<()>()?;
    interrupt.begin_work();
    ports.open_files(open, true)?;
    let is_whole = ports.are_open(open);
    take_over_relays(&loader, true)?;
    loader.link.open.take_over()?;
    if is_whole {
        begin(&loader);
    }
    forerunner.hear::<()>()?;
    let Link { ports, open, tenures: ours, .. } = &mut loader.link;
    ours.take(ports.config(), |port| ports.forwards_from(port)).unwrap_or_else(|error| log::warn!("{error}"));
    ours.keep_only(ports.config(), |port| ports.forwards_from(port));
    ports.open_live(open, sizing)?;
    if !is_whole {
        log::warn!("some ports have been closed and opened again, and have lost what came between");
        begin(&loader);
    }
    drop(has_begun);
    control.iter_mut().for_each(|control| control.owns_file = true);
    inherited.control.inspect(|(abandoned, _)| _ = std::fs::remove_file(abandoned));
    Ok(Started { loader, pipeline, control, metrics })
}

/// `systemctl reload` needs a socket, whether the config names one or not.
pub fn socket_path(config: &Config) -> Option<PathBuf> {
    config
        .control
        .socket
        .clone()
        .map(|(path, _)| path)
        .or_else(|| Some(systemd::runtime_folder()?.join("control.sock")))
}

/// Loads the chain, and starts the pipeline's thread as paused. Also says whether the `traits` were of use.
fn load(
    Setting { file, events, waker }: Setting,
    (mut plan, traits): (Plan, Option<State>),
    (ports, tenures, relays): (LivePorts, Tenures, Option<Relays>),
    interrupt: &Interrupt,
    started: Instant,
) -> Result<(Loader, Worker<Ending>, bool)> {
    // A link that has been given is followed anew at each restart.
    let given =
        std::env::args_os().next().map(PathBuf::from).filter(|path| path.components().count() > 1 && path.is_file());
    let program = given.or_else(|| std::env::current_exe().ok()).unwrap_or_default();
    let has_traits = Traits::pass_to(traits, &mut plan);
    let (mut engine, expected) = (Engine::isolated(), expected_ports(&plan.config));
    let ours = Arc::clone(&waker);
    let status = Arc::new(Status::new(engine.start(plan, Purpose::Live, expected)?, move || _ = ours.wake(), started)?);
    let (switchboard, traffic) = Switchboard::new(Arc::clone(&status), events)?;
    let (theirs, stop) = (Arc::clone(&status), interrupt.stop.clone());
    let pipeline = Worker::start(waker, "pipeline", move || traffic.run(&theirs, &stop))?;
    let link = Link { ports, open: OpenPorts::default(), tenures, relays, switchboard };
    let ((listeners, stored, upkeep), stop) = (Default::default(), interrupt.stop.clone());
    Ok((Loader { status, engine, file, link, listeners, program, stop, stored, upkeep }, pipeline, has_traits))
}

/// What is left over is freed once `wait` returns, on another thread.
fn restore(status: &Status, state: State, wait: impl FnOnce() + Send + 'static) {
    let tidy = |leftovers| start_thread("tidy", move || drop((wait(), leftovers)));
    let _ = status.pipeline.restore(state).and_then(tidy).inspect_err(warn_of_loss);
}

/// Takes from `inherited` what the config names too, and leaves copies of all in `ours`.
fn listen(
    config: &Config,
    inherited: &mut Listeners,
    ours: &mut Listeners,
) -> Result<(Option<ControlSocket>, Option<Http>)> {
    let copy = |socket: &dyn std::os::fd::AsFd| {
        Passed::copy_of(&socket).map_err(|error| Error::failed(format!("cannot copy a socket: {error}")))
    };
    let control = |path: PathBuf| {
        let socket = match inherited.control.take_if(|(theirs, _)| *theirs == path) {
            Some((_, socket)) => ControlSocket::adopt(&path, socket),
            None => ControlSocket::open(&path)?,
        };
        ours.control = Some((path, copy(&socket.listener)?));
        Ok(socket)
    };
    let control = socket_path(config).map(control).transpose()?;
    let metrics = |&(address, ref place)| {
        let socket = match inherited.metrics.take_if(|(theirs, _)| *theirs == address) {
            Some((_, socket)) => Http(socket.0.into()),
            None => Http::bind(address, place)?,
        };
        ours.metrics = Some((address, copy(&socket.0)?));
        Ok(socket)
    };
    Ok((control, config.control.metrics.as_ref().map(metrics).transpose()?))
}

fn take_over_relays(Loader { link, status, stop, .. }: &Loader, is_inherited: bool) -> Result<()> {
    let status = Arc::clone(status);
    let count = move |port, packets, bytes| status.pipeline.count_passed(port, packets, bytes);
    link.relays.as_ref().map_or(Ok(()), |relays| relays.take_over(is_inherited, stop.clone(), count))
}

fn begin(Loader { link, status, .. }: &Loader) {
    status.eve.reopen(link.ports.config());
    status.startup();
    link.switchboard.resume(Some(link.switchboard.wire(&link.ports, &link.open)));
}
