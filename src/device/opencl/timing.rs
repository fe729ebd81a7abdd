//! Waiting for a device, and where its time for a batch went.

use std::time::Duration;

use super::api::Event;
use crate::batch::DeviceSeconds;
use crate::config::Wait;
use crate::error::Result;

/// How long a thread that waits by sleeping leaves the device alone.
const NAP: Duration = Duration::from_micros(20);

pub fn wait_for(event: &Event, wait: Wait) -> Result<()> {
    while wait == Wait::Sleep && event.is_pending() {
        std::thread::sleep(NAP);
    }
    event.wait()
}

/// The first and the last of some commands that follow each other.
#[derive(Clone)]
pub struct Span(pub Event, pub Event);

/// The commands for one batch. A device that works in place has no transfers.
pub struct Commands {
    pub upload: Option<Span>,
    pub kernels: Span,
    pub download: Option<Span>,
}

impl Commands {
    pub fn last(&self) -> &Event {
        &self.download.as_ref().unwrap_or(&self.kernels).1
    }

    /// Whatever is neither transfer nor kernel is waiting in a queue.
    pub fn times(&self) -> Option<DeviceSeconds> {
        let busy = |Span(first, last): &Span| Some(last.times()?[2].saturating_sub(first.times()?[1]));
        let transfer: u64 = self.upload.iter().chain(&self.download).map(busy).sum::<Option<_>>()?;
        let kernel = busy(&self.kernels)?;
        let whole = self.last().times()?[2].saturating_sub(self.upload.as_ref().unwrap_or(&self.kernels).0.times()?[0]);
        let [queue, transfer, kernel] =
            [whole.saturating_sub(transfer + kernel), transfer, kernel].map(|nanos| nanos as f64 / 1e9);
        Some(DeviceSeconds { queue, transfer, kernel })
    }
}
