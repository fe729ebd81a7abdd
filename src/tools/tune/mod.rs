//! Searches for the fastest settings that leave a chain's verdicts as they are.

mod config_text;
mod findings;
mod knobs;
mod request;
mod rig;
mod search;
mod timing;
mod verdicts;

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crossbeam_channel::{RecvTimeoutError, bounded};

pub use config_text::ConfigText;
pub use findings::{Findings, START, Status, Trial};
pub use request::{Request, refuse_pipes};
pub use rig::Course;

use crate::error::{Error, Result};
use crate::process::{lock, start_thread, with_stdout_diverted};
use crate::text::printable;

/// How long past its end the search may take to come back from a compiler or a kernel.
const GRACE: Duration = Duration::from_secs(2);
const TICK: Duration = Duration::from_millis(100);

/// Neither a compiler nor a kernel can be interrupted, so another thread searches. Also returns whether that is stuck.
pub fn search(
    request: Request,
    max_latency: Option<Duration>,
    progress: impl Fn(String),
) -> Result<(Arc<Mutex<Findings>>, bool)> {
    let (findings, (ended, ending)) = (Arc::new(Mutex::new(Findings::new(max_latency))), bounded(1));
    let (mut end, stop, theirs) =
        (request.started + request.budget, request.course.stop.clone(), Arc::clone(&findings));
    let is_stuck = with_stdout_diverted(|| {
        start_thread("search", move || ended.send(search::run(request, &theirs)))?;
        while Instant::now() < end + GRACE {
            match ending.recv_timeout(TICK) {
                Ok(outcome) => return outcome.map(|()| false),
                Err(RecvTimeoutError::Disconnected) => return Err(Error::internal()),
                Err(RecvTimeoutError::Timeout) if stop.is_requested() => end = end.min(Instant::now()),
                Err(RecvTimeoutError::Timeout) => {}
            }
            let findings = lock(&findings);
            if let Some(trial) = findings.trials.last() {
                let (left, name) = (end.saturating_duration_since(Instant::now()), findings.name(trial));
                progress(format!("at most {} s left; trying {}", left.as_secs(), printable(&name)));
            }
        }
        lock(&findings)
            .warnings
            .push("gave up waiting for the last trial; it compiles slowly, or a filter loops".into());
        Ok(true)
    })?;
    Ok((findings, is_stuck))
}
