//! Pauses the pipeline's threads, to go on with other ports or in another process. Packets wait in the kernel meanwhile.

use std::sync::Arc;

use crossbeam_channel::{Receiver, Sender, bounded};

use super::events::Broadcast;
use super::status::Status;
use crate::engine::ports::{LivePorts, OpenPorts};
use crate::engine::{Output, Tap};
use crate::error::{Error, Result};
use crate::port::Source;
use crate::port::live::Pause;
use crate::process::Stop;

/// What the threads run with from one pause to the next.
pub type Wiring = (Vec<Box<dyn Source>>, Output);

/// For whoever changes ports.
pub struct Switchboard {
    status: Arc<Status>,
    events: Broadcast,
    pause: Arc<Pause>,
    paused: Receiver<()>,
    /// `None` ends the run.
    resume: Sender<Option<Wiring>>,
}

/// For the pipeline's thread.
pub struct Traffic {
    pause: Arc<Pause>,
    paused: Sender<()>,
    resume: Receiver<Option<Wiring>>,
}

#[derive(PartialEq, Eq)]
pub enum Ending {
    Stopped,
    HandedOver,
}

impl Switchboard {
    /// The traffic begins as paused.
    pub fn new(status: Arc<Status>, events: Broadcast) -> Result<(Self, Traffic)> {
        let (pause, paused, resume) = (Arc::new(Pause::new()?), bounded(1), bounded(1));
        let traffic = Traffic { pause: Arc::clone(&pause), paused: paused.0, resume: resume.1 };
        Ok((Self { status, events, pause, paused: paused.1, resume: resume.0 }, traffic))
    }

    /// It takes no packet yet.
    pub fn wire(&self, ports: &LivePorts, open: &OpenPorts) -> Wiring {
        let (sources, mut output) = ports.wire(open, &self.pause);
        output.tap(Tap::Batches, Box::new(self.events.clone()));
        let recorder = self.status.recorder.clone();
        output.gather(Tap::Batches, move |(), batch, _| recorder.add(batch));
        (sources, output)
    }

    /// Returns once every batch is delivered. Follow it with [`Self::resume`].
    pub fn pause(&self) -> Result<()> {
        self.pause.set(true);
        self.paused.recv().map_err(|_| Error::failed("the daemon is stopping"))
    }

    pub fn resume(&self, wiring: Option<Wiring>) {
        self.pause.set(false);
        let _ = self.resume.send(wiring);
    }
}

impl Traffic {
    pub fn run(self, status: &Status, stop: &Stop) -> Result<Ending> {
        let mut next = self.resume.recv();
        while let Ok(Some((sources, mut output))) = next {
            output.name_ports(&status.pipeline.plan().config.port_names());
            let ran = status.pipeline.run_unfinished(sources, &output, stop);
            if ran.is_err() || !self.pause.is_requested() {
                return ran.and(status.pipeline.finish(output)).map(|()| Ending::Stopped);
            }
            // So that whoever closes a port is the last to have it.
            drop(output);
            let _ = self.paused.send(());
            next = self.resume.recv();
        }
        next.map(|_| Ending::HandedOver).map_err(|_| Error::internal())
    }
}
