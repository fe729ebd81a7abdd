//! `ctl restart`, in the old daemon: see `succession`.

use std::io;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use super::loader::{Loader, log_error};
use super::succession::{Estate, Heir, Listeners, Will};
use super::systemd::{self, NotifyState};
use crate::engine::legacy::{Extent, Traits};
use crate::engine::ports::Relays;
use crate::error::{Error, Result};
use crate::process::{Passed, lock};

const LONGEST_LOAD: Duration = Duration::from_secs(900);
/// Packets wait meanwhile.
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

fn cannot(error: io::Error) -> Error {
    Error::failed(format!("cannot hand over: {error}"))
}

impl Loader {
    /// Follow it with [`Self::leave_if_succeeded`].
    pub(super) fn restart(&mut self) -> Result<String> {
        let restarted = self.try_restart();
        match &restarted {
            Ok(summary) => log::info!("{summary}"),
            Err(error) => log_error("the restart failed, so this process goes on", error),
        }
        restarted
    }

    pub(super) fn leave_if_succeeded(&mut self) {
        if self.status.has_successor() {
            self.link.switchboard.resume(None);
        }
    }

    fn try_restart(&mut self) -> Result<String> {
        if std::process::id() == 1 {
            return Err(Error::failed("this is process 1, whose exit would end its successor; restart the container"));
        }
        let mut heir = Heir::start(&self.program, &self.will().map_err(cannot)?)?;
        log::info!("process {} is loading the config, to take over", heir.id());
        heir.await_word(LONGEST_LOAD, || {
            if lock(&self.status.loads).obstacle.is_none() {
                self.rebuild();
            }
            self.refuse_if_stopping()
        })?;
        let (way_back, paused) = (self.link.switchboard.wire(&self.link.ports, &self.link.open), Instant::now());
        self.link.switchboard.pause()?;
        if let Err(error) = self.bequeath(&heir) {
            self.link.switchboard.resume(Some(way_back));
            return Err(error);
        }
        let paused = paused.elapsed();
        self.status.successor.store(heir.id(), Ordering::Release);
        self.link.relays.iter().for_each(Relays::let_go);
        drop(way_back);
        std::mem::take(&mut self.link.open).close();
        if let Err(error) = heir.tell(&()).and_then(|()| heir.await_word(LONGEST_PAUSE, || Ok(()))) {
            drop(heir);
            self.status.successor.store(0, Ordering::Release);
            self.link.open_again(self.status.pipeline.sizing());
            return Err(error);
        }
        heir.has_taken_over = true;
        systemd::notify(&[NotifyState::MainPid(heir.id())]);
        let _ = heir.tell(&());
        Ok(format!("restarted as process {}; packets waited for {} ms", heir.id(), paused.as_millis()))
    }

    fn will(&self) -> io::Result<Will> {
        fn copy<T: Clone>(listener: &Option<(T, Passed)>) -> io::Result<Option<(T, Passed)>> {
            listener.as_ref().map(|(address, socket)| Ok((address.clone(), Passed::copy_of(&socket.0)?))).transpose()
        }
        Ok(Will {
            traits: Traits::of(&self.status.pipeline, Extent::Everything)?,
            listeners: Listeners { control: copy(&self.listeners.control)?, metrics: copy(&self.listeners.metrics)? },
            tenures: self.link.tenures.hand_over()?,
            openings: self.link.ports.openings().into_iter().map(|(_, opening)| opening).collect(),
        })
    }

    fn bequeath(&self, heir: &Heir) -> Result<()> {
        self.status.pipeline.recall_flows();
        let state = self.status.pipeline.save(Extent::Everything)?;
        heir.tell(&Estate { ports: self.link.open.hand_over().map_err(cannot)?, state })?;
        heir.await_word(LONGEST_PAUSE, || Ok(()))?;
        self.refuse_if_stopping()?;
        heir.tell(&())
    }

    fn refuse_if_stopping(&self) -> Result<()> {
        if self.stop.is_requested() { Err(Error::failed("the daemon is stopping")) } else { Ok(()) }
    }
}
