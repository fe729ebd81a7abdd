//! Starts the pipeline, and attends to it until it is stopped, or until only a restart can bring its device back.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, TryRecvError};
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use super::clients::Server;
use super::control_socket::ControlSocket;
use super::eve::EveLog;
use super::events::Broadcast;
use super::fault_note::FaultNote;
use super::http::Http;
use super::loader::{ConfigFile, Loader};
use super::recovery::{Recovery, Step};
use super::requests::Responder;
use super::status::Status;
use super::systemd::{self, NotifyState};
use super::work_queue::WorkQueue;
use crate::config::{Config, Fallback, bridges};
use crate::engine::ports::{LivePorts, Relays, Tenures, describe_routes, expected_ports};
use crate::engine::summary::Summary;
use crate::engine::{Engine, Health, LOOKS_PER_DEADLINE, Output, Purpose, Tap, Watchdog};
use crate::error::{Error, Result};
use crate::port::Source;
use crate::process::{Interrupt, MainLoop, Worker, lock, with_stdout_diverted};

/// The longest between two turns, which also keep systemd's watchdog fed.
const TICK: Duration = Duration::from_millis(250);
/// How long a stop waits for a request that has begun.
const LAST_REQUEST: Duration = Duration::from_secs(1);

/// Runs the daemon on the main thread. `show` gets the summary, however a run that has begun ends. The process must
/// exit afterwards, since a thread may be stuck in a driver.
pub fn run(file: ConfigFile, show: impl FnOnce(Summary) -> Result<()> + Send + 'static) -> Result<()> {
    // Each capture thread may open sockets on each port, which soon passes the usual soft limit.
    let _ = getrlimit(Resource::RLIMIT_NOFILE).and_then(|(_, most)| setrlimit(Resource::RLIMIT_NOFILE, most, most));
    let mut main_loop = MainLoop::new(true)?;
    let Some(Started { loader, note, control, metrics, relays, sources, mut output }) =
        main_loop.attend(|interrupt| start(file, interrupt))?
    else {
        return Ok(());
    };
    let (status, events) = (Arc::clone(&loader.status), Broadcast::new(Arc::clone(&main_loop.waker)));
    if control.is_some() {
        output.tap(Tap::Batches, Box::new(events.clone()));
    }
    let (plan, waker) = (status.pipeline.plan(), Arc::clone(&main_loop.waker));
    status.pipeline.watchdog().map(|watchdog| watchdog.on_fault.set(Box::new(move || _ = waker.wake())));
    let mut service = Service {
        control: control.map(|socket| Server::new(socket, &main_loop)).transpose()?,
        metrics: metrics.map(|socket| Server::new(socket, &main_loop)).transpose()?,
        responder: Responder {
            status: Arc::clone(&status),
            events,
            loader: WorkQueue::start(&main_loop, "loader", loader)?,
            reader: WorkQueue::start(&main_loop, "reader", Arc::clone(&status))?,
        },
        recovery: Recovery::new(&plan.config.processor, note, systemd::is_supervising(), Instant::now()),
        look_interval: plan.config.processor.deadline / LOOKS_PER_DEADLINE,
        routes: describe_routes(&plan.config),
    };
    drop(plan);
    status.startup();
    let stop = main_loop.interrupt.stop.clone();
    let counted = Arc::clone(&status);
    let count = move |port, packets, bytes| counted.pipeline.count_passed(port, packets, bytes);
    relays.map(|relays| relays.take_over(stop.clone(), count)).transpose()?;
    crate::text::refuse_pipes();
    let pipeline = main_loop.spawn("pipeline", move || {
        let ran = with_stdout_diverted(|| status.pipeline.run(sources, output, &stop).1);
        if ran.is_ok() && status.pipeline.health() == Health::Judging {
            status.eve.add(&status.pipeline.finish_stages().eve);
        }
        status.eve.finish();
        ran.and(show(status.summary(usize::MAX)))
    })?;
    log::info!("ready: {}", service.routes);
    systemd::notify(&[NotifyState::Ready]);
    let outcome = service.attend(&mut main_loop, pipeline);
    let (Service { responder: Responder { loader, reader, .. }, recovery, .. }, deadline) =
        (service, Instant::now() + LAST_REQUEST);
    recovery.end();
    loader.finish(&mut main_loop, deadline);
    reader.finish(&mut main_loop, deadline);
    outcome
}

/// Everything that is ready to serve.
struct Started {
    loader: Loader,
    note: FaultNote,
    control: Option<ControlSocket>,
    metrics: Option<Http>,
    relays: Option<Relays>,
    sources: Vec<Box<dyn Source>>,
    output: Output,
}

fn start(file: ConfigFile, interrupt: &Interrupt) -> Result<Started> {
    let (started, config, mut tenures) = (Instant::now(), Config::load(&file.path)?, Tenures::default());
    // First, so that `while_down` holds whatever else is refused.
    tenures.take(&config, |port| bridges(&config.ports).any(|(ours, _)| ours == port))?;
    let relays = Relays::new(&config)?;
    relays.iter().try_for_each(Relays::add_missing)?;
    let plan = file.plan(config)?;
    let (ports, settings) = (LivePorts::check(&file.path, &plan)?, plan.config.control.clone());
    tenures.take(&plan.config, |port| ports.forwards_from(port))?;
    tenures.warn_of_other_relays();
    // `systemctl reload` needs a socket, whether the config names one or not.
    let socket =
        settings.socket.map(|(path, _)| path).or_else(|| Some(systemd::runtime_folder()?.join("control.sock")));
    let note = FaultNote::read(socket.as_deref());
    let waits_for_device = !(plan.config.processor.on_failure == Fallback::Forward && note.follows_fault());
    if !waits_for_device {
        log::warn!("the last run ended over its device; packets are forwarded unjudged until the device is rebuilt");
    }
    let (mut engine, expected) = (Engine::default(), expected_ports(&plan.config));
    let pipeline = engine.start(plan, Purpose::Live { waits_for_device }, expected)?;

    // Ports open last, so that no packet waits in a ring while filters compile.
    ports.check_files()?;
    let control = socket.as_deref().map(ControlSocket::open).transpose()?;
    let metrics = settings.metrics.map(|(address, place)| Http::bind(address, &place)).transpose()?;
    let (mut output, eve) = (pipeline.output(), EveLog::start()?);
    let sources = ports.open(pipeline.sizing(), relays.as_ref(), &mut output)?;
    interrupt.begin_work();
    ports.open_files(&mut output)?;
    eve.reopen(&pipeline.plan().config);
    // Even without the key, which a reload may add.
    let log = eve.clone();
    output.gather(Tap::Batches, move |(), batch, _| log.add(&batch.findings.eve));
    let loader =
        Loader { status: Arc::new(Status::new(pipeline, eve, started)), engine, file, ports, _tenures: tenures };
    Ok(Started { loader, note, control, metrics, relays, sources, output })
}

struct Service {
    control: Option<Server<ControlSocket>>,
    metrics: Option<Server<Http>>,
    responder: Responder,
    recovery: Recovery,
    look_interval: Duration,
    /// The ports' routes, in words.
    routes: String,
}

impl Service {
    fn attend(&mut self, main_loop: &mut MainLoop, pipeline: Worker<()>) -> Result<()> {
        let (mut next_look, mut next_tick) = (Instant::now() + self.look_interval, Instant::now());
        let (mut reload, mut rebuild, mut given_up, mut shown) = (None, None, None, String::new());
        loop {
            let (now, has_ended, status) = (Instant::now(), pipeline.has_ended(), &self.responder.status);
            if let Some(server) = &mut self.control {
                server.serve(main_loop, now, |line| self.responder.control(line));
            }
            if let Some(server) = &mut self.metrics {
                server.serve(main_loop, now, |request| self.responder.metrics(request));
            }
            if has_ended {
                return given_up.map_or(Ok(()), Err).and(pipeline.join());
            }
            if now >= next_look {
                status.pipeline.watchdog().inspect(|watchdog| watchdog.look());
                next_look = now + self.look_interval;
            }
            // Any number of SIGHUPs during a reload make one more.
            take_result(&mut reload);
            if reload.is_none() && std::mem::take(&mut main_loop.wants_reload) {
                reload = Some(self.responder.loader.add(|loader| loader.reload().is_ok()));
            }
            take_result(&mut rebuild).inspect(|has_succeeded| self.recovery.end_rebuild(now, *has_succeeded));
            let (health, obstacle) = (status.pipeline.health(), lock(&status.loads).obstacle.clone());
            let is_stopping = main_loop.interrupt.stop.is_requested();
            match (!is_stopping).then(|| self.recovery.step(now, health, obstacle.is_some())).flatten() {
                Some(Step::Rebuild) => rebuild = Some(self.responder.loader.add(Loader::rebuild)),
                Some(Step::Exit(reason)) => {
                    given_up = Some(Error::failed(reason));
                    main_loop.stop();
                }
                None => {}
            }
            if now >= next_tick {
                let state = self.describe(health, obstacle);
                if state != shown {
                    systemd::status(&state);
                }
                systemd::notify(&[NotifyState::Watchdog]);
                (shown, next_tick) = (state, now + TICK);
            }
            let next_rebuild = self.recovery.next_rebuild().filter(|_| !main_loop.interrupt.stop.is_requested());
            let was_signalled = main_loop.interrupt.is_signalled();
            main_loop.turn(next_rebuild.into_iter().chain([next_look, next_tick]).min())?;
            if main_loop.interrupt.is_signalled() && !was_signalled {
                systemd::notify(&[NotifyState::Stopping]);
            }
        }
    }

    /// For `systemctl status`.
    fn describe(&self, health: Health, obstacle: Option<Error>) -> String {
        let pipeline = &self.responder.status.pipeline;
        let (fate, obstacle) = (pipeline.watchdog().map_or("", Watchdog::fate), obstacle.map(|why| format!(": {why}")));
        match health {
            Health::Judging => format!("{}; on {}", self.routes, pipeline.device_names().join(" + ")),
            Health::Down => format!("packets are {fate} until the device is rebuilt{}", obstacle.unwrap_or_default()),
            Health::Hung => format!("the device has hung; packets are {fate} until a restart"),
        }
    }
}

/// Whether some queued work has succeeded, once it has ended.
fn take_result(work: &mut Option<Receiver<bool>>) -> Option<bool> {
    let result = Some(work.as_ref()?.try_recv()).filter(|result| *result != Err(TryRecvError::Empty))?;
    *work = None;
    Some(result == Ok(true))
}
