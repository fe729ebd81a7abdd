//! The old daemon's hold on its successor.

use std::io;
use std::path::Path;
use std::process::Child;
use std::time::{Duration, Instant};

use serde::Serialize;

use super::protocol::{VERSION, Will};
use crate::error::{Error, Result};
use crate::process::{Channel, command_for};

/// The flag of `run` that makes it a successor.
pub const SUCCEEDS: &str = "succeed";
const LOOK_INTERVAL: Duration = Duration::from_millis(50);
const SENDING_PATIENCE: Duration = Duration::from_secs(10);

/// It is killed on drop, unless it has taken over.
pub struct Heir {
    process: Child,
    channel: Channel,
    pub has_taken_over: bool,
}

fn lost(error: io::Error) -> Error {
    Error::failed(format!("the new process has ended or does not answer ({error}); see the log"))
}

impl Heir {
    /// Runs `program` with our own arguments.
    pub fn start(program: &Path, will: &Will) -> Result<Self> {
        let flag = format!("--{SUCCEEDS}");
        let start = || {
            let ((channel, theirs), mut command) = (Channel::pair(SENDING_PATIENCE)?, command_for(program));
            command.args(std::env::args_os().skip(1).filter(|word| *word != *flag)).arg(&flag).stdin(theirs.0);
            io::Result::Ok(Self { process: command.spawn()?, channel, has_taken_over: false })
        };
        let heir = start().map_err(|error| Error::failed(format!("cannot start {}: {error}", program.display())))?;
        // One that refuses the version says so, and reads no further.
        let _ = heir.tell(&VERSION).and_then(|()| heir.tell(will));
        Ok(heir)
    }

    pub fn id(&self) -> u32 {
        self.process.id()
    }

    pub fn tell(&self, message: &impl Serialize) -> Result<()> {
        self.channel
            .set_patience(Some(SENDING_PATIENCE))
            .and_then(|()| self.channel.tell_by_name(message))
            .map_err(lost)
    }

    /// `meanwhile` is called now and then, and may give up.
    pub fn await_word(&self, patience: Duration, mut meanwhile: impl FnMut() -> Result<()>) -> Result<()> {
        let started = Instant::now();
        self.channel.set_patience(Some(LOOK_INTERVAL)).map_err(lost)?;
        loop {
            match self.channel.hear() {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock && started.elapsed() < patience => meanwhile()?,
                word => return word.map_err(lost)?,
            }
        }
    }
}

impl Drop for Heir {
    fn drop(&mut self) {
        if !self.has_taken_over {
            let _ = self.process.kill().and_then(|()| self.process.wait());
        }
    }
}
