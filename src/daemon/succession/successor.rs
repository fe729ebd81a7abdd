//! The new daemon's line to the one that it follows.

use std::io;

use serde::de::DeserializeOwned;

use super::protocol::{VERSION, Will};
use crate::error::{Error, Result};
use crate::process::Channel;

pub struct Forerunner(Channel);

fn lost(error: io::Error) -> Error {
    Error::failed(format!("cannot take over from the running daemon: {error}; stop it and start it instead"))
}

impl Forerunner {
    pub fn connect() -> Result<Self> {
        Channel::from_parent()
            .map(Self)
            .map_err(|_| Error::invalid("only a daemon gives this flag; use `pktsieve ctl restart`"))
    }

    pub fn read_will(&self) -> Result<Will> {
        match self.hear()? {
            VERSION => self.hear(),
            other => Err(lost(io::Error::other(format!("it hands over in version {other}, not {VERSION}")))),
        }
    }

    pub fn hear<T: DeserializeOwned>(&self) -> Result<T> {
        self.0.hear().map_err(lost)
    }

    /// Says that a step is done, or why not.
    pub fn report(&self, outcome: std::result::Result<(), &Error>) {
        let _ = self.0.tell_by_name(&outcome);
    }

    /// Says that a step is done, and waits for what follows it.
    pub fn ask_for<T: DeserializeOwned>(&self) -> Result<T> {
        self.report(Ok(()));
        self.hear()
    }
}
