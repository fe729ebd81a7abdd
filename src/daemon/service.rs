//! Starts the pipeline, and attends to it until it is stopped.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, TryRecvError};
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use super::clients::Server;
use super::control_socket::ControlSocket;
use super::events::Broadcast;
use super::flows_file::FlowsFile;
use super::http::Http;
use super::loader::{ConfigFile, Loader, keep_lists};
use super::recovery::{Recovery, Step};
use super::requests::Responder;
use super::start::{self, Setting, Started, socket_path};
use super::succession::Forerunner;
use super::systemd::{self, NotifyState};
use super::traffic::Ending;
use super::work_queue::WorkQueue;
use crate::engine::ports::describe_routes;
use crate::engine::summary::Summary;
use crate::engine::{Health, Watchdog};
use crate::error::{Error, Result};
use crate::process::{MainLoop, Worker, lock};

/// The longest between two turns, which also keep systemd's watchdog fed.
const TICK: Duration = Duration::from_millis(250);
/// Bans wait for each other this long, since each change of a list recalls the offloaded flows.
const BAN_INTERVAL: Duration = Duration::from_millis(50);
/// How long a stop waits for a request that has begun.
const LAST_REQUEST: Duration = Duration::from_secs(1);

/// Runs the daemon on the main thread. `show` gets the summary, however a run that has begun ends. The process must
/// exit afterwards, since a thread may be stuck.
pub fn run(
    file: ConfigFile,
    is_successor: bool,
    show: impl FnOnce(Summary) -> Result<()> + Send + 'static,
) -> Result<()> {
    // Each capture thread may open sockets on each port, which soon passes the usual soft limit.
    let _ = getrlimit(Resource::RLIMIT_NOFILE).and_then(|(_, most)| setrlimit(Resource::RLIMIT_NOFILE, most, most));
    let (mut main_loop, forerunner) = (MainLoop::new(true)?, is_successor.then(Forerunner::connect).transpose()?);
    let (events, waker) = (Broadcast::new(Arc::clone(&main_loop.waker)), Arc::clone(&main_loop.waker));
    let setting = Setting { file, events: events.clone(), waker };
    let started = main_loop.attend(move |interrupt| match forerunner {
        Some(forerunner) => {
            let started = start::as_successor(setting, &forerunner, interrupt);
            forerunner.report(started.as_ref().map(drop));
            // systemd hears only its main process.
            let _ = started.is_ok().then(|| forerunner.hear::<()>());
            started
        }
        None => start::afresh(setting, interrupt),
    })?;
    let Some(Started { loader, pipeline, control, metrics }) = started else { return Ok(()) };
    let (status, waker) = (Arc::clone(&loader.status), Arc::clone(&main_loop.waker));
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
        recovery: Recovery::new(status.pipeline.plan().config.processor.deadline, Instant::now()),
    };
    crate::text::refuse_pipes();
    service.responder.loader.add(|loader| {
        let plan = loader.status.pipeline.plan();
        loader.stored.rewrite(&plan);
        keep_lists(&plan, None);
    });
    log::info!("ready: {}", describe_routes(&status.pipeline.plan().config));
    systemd::notify(&[NotifyState::Ready]);
    let ending = service.attend(&mut main_loop, pipeline)?;
    let (Service { responder: Responder { loader, reader, .. }, .. }, deadline) =
        (service, Instant::now() + LAST_REQUEST);
    loader.finish(&mut main_loop, deadline);
    reader.finish(&mut main_loop, deadline);
    // Only now that the ports are closed, as this takes a while.
    main_loop
        .attend(move |_| {
            if ending == Ok(Ending::Stopped) {
                FlowsFile::find(socket_path(&status.pipeline.plan().config).as_deref())
                    .inspect(|file| file.save(&status.pipeline));
                status.eve.add(&status.pipeline.finish_stages().eve);
            }
            status.recorder.finish();
            status.eve.finish();
            ending.and(show(status.summary(usize::MAX)))
        })
        .map(drop)
}

struct Service {
    control: Option<Server<ControlSocket>>,
    metrics: Option<Server<Http>>,
    responder: Responder,
    recovery: Recovery,
}

impl Service {
    /// Returns how the pipeline has ended.
    fn attend(&mut self, main_loop: &mut MainLoop, pipeline: Worker<Ending>) -> Result<Result<Ending>> {
        let (mut next_tick, mut tended, mut tending) = (Instant::now(), Instant::now(), None);
        let (mut reload, mut rebuild, mut shown) = (None, None, String::new());
        loop {
            let (now, has_ended, status) = (Instant::now(), pipeline.has_ended(), &self.responder.status);
            let is_succeeded = status.has_successor();
            if let Some(server) = &mut self.control {
                (server.accepts, server.protocol.owns_file) = (!is_succeeded, !is_succeeded);
                server.serve(main_loop, now, |line| self.responder.control(line));
            }
            if let Some(server) = &mut self.metrics {
                server.accepts = !is_succeeded;
                server.serve(main_loop, now, |request| self.responder.metrics(request));
            }
            if has_ended {
                return Ok(pipeline.join());
            }
            status.pipeline.look_at_device();
            // Any number of SIGHUPs during a reload make one more.
            take_result(&mut reload);
            if reload.is_none() && std::mem::take(&mut main_loop.wants_reload) {
                reload =
                    Some(self.responder.loader.add(|loader| !loader.status.has_successor() && loader.reload().is_ok()));
            }
            take_result(&mut tending);
            let next_tending = tended + if status.recorder.has_bans() { BAN_INTERVAL } else { TICK };
            if tending.is_none() && now >= next_tending {
                (tended, tending) = (now, Some(self.responder.loader.add(|loader| (loader.tend_lists(), true).1)));
            }
            take_result(&mut rebuild).inspect(|is_rebuilt| self.recovery.end_rebuild(now, !is_rebuilt));
            let (health, obstacle) = (status.pipeline.health(), lock(&status.loads).obstacle.clone());
            let is_stopping = main_loop.interrupt.stop.is_requested();
            if is_stopping {
                status.pipeline.watchdog().inspect(|watchdog| watchdog.end_hold());
            }
            match (!is_stopping).then(|| self.recovery.step(now, health, status.pipeline.progress())).flatten() {
                Some(Step::Rebuild) => rebuild = Some(self.responder.loader.add(Loader::rebuild)),
                Some(Step::Trace(is_on)) => _ = self.responder.loader.add(move |loader| loader.trace(is_on)),
                Some(Step::Exit) => {
                    return Err(Error::failed(
                        "a batch is stuck, so pktsieve exits to be restarted; please report this",
                    ));
                }
                None => {}
            }
            if is_succeeded {
                next_tick = now + TICK;
            } else if now >= next_tick {
                let state = self.describe(health, obstacle);
                if state != shown {
                    systemd::status(&state);
                }
                systemd::notify(&[NotifyState::Watchdog]);
                (shown, next_tick) = (state, now + TICK);
            }
            let next_rebuild = self.recovery.next_rebuild(health).filter(|_| !main_loop.interrupt.stop.is_requested());
            let was_signalled = main_loop.interrupt.is_signalled();
            main_loop.turn(
                next_rebuild.into_iter().chain(tending.is_none().then_some(next_tending)).chain([next_tick]).min(),
            )?;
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
            Health::Judging => {
                format!("{}; on {}", describe_routes(&pipeline.plan().config), pipeline.device_names().join(" + "))
            }
            Health::Down => format!("packets {fate} until the device is rebuilt{}", obstacle.unwrap_or_default()),
        }
    }
}

/// Whether some queued work has succeeded, once it has ended.
fn take_result(work: &mut Option<Receiver<bool>>) -> Option<bool> {
    let result = Some(work.as_ref()?.try_recv()).filter(|result| *result != Err(TryRecvError::Empty))?;
    *work = None;
    Some(result == Ok(true))
}
