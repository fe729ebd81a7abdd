//! The one error type: a message that names the cause and the remedy, and an exit status.

use std::path::Path;
use std::{fmt, io};

use derive_more::Display;

use serde::{Deserialize, Serialize};

/// A result whose error is ready to show to the user.
pub type Result<T> = std::result::Result<T, Error>;

/// Why something was refused or failed.
#[derive(Debug, Clone, PartialEq, Eq, Display, Serialize, Deserialize)]
#[display("{message}")]
pub struct Error {
    message: String,
    details: Vec<String>,
    invalid_input: bool,
    #[serde(skip)]
    io_kind: Option<io::ErrorKind>,
}

impl Error {
    /// Bad usage, config, filter or list: exit status 2.
    pub fn invalid(message: impl Into<String>) -> Self {
        Self { invalid_input: true, ..Self::failed(message) }
    }

    /// A failure while running: exit status 1.
    pub fn failed(message: impl Into<String>) -> Self {
        Self { message: message.into(), details: Vec::new(), invalid_input: false, io_kind: None }
    }

    /// Puts `context: ` in front of the message.
    pub fn within(mut self, context: impl fmt::Display) -> Self {
        self.message = format!("{context}: {}", self.message);
        self
    }

    /// Adds lines to show below the message, such as a compiler's.
    pub fn with_details(self, details: Vec<String>) -> Self {
        Self { details, ..self }
    }

    /// Notes the system's error that it stands for.
    pub fn caused_by(self, error: &io::Error) -> Self {
        Self { io_kind: Some(error.kind()), ..self }
    }

    /// A panic, on a thread that the run needs.
    pub fn internal() -> Self {
        Self::failed("an internal error ended the run")
    }

    pub fn io_kind(&self) -> Option<io::ErrorKind> {
        self.io_kind
    }

    pub fn is_invalid_input(&self) -> bool {
        self.invalid_input
    }

    pub fn details(&self) -> &[String] {
        &self.details
    }

    pub fn exit_status(&self) -> u8 {
        if self.invalid_input { 2 } else { 1 }
    }
}

impl std::error::Error for Error {}

/// Where the user wrote something: `FILE:LINE`, or a command-line flag.
#[derive(Debug, Clone, PartialEq, Eq, Display)]
pub struct Place(String);

impl Place {
    pub fn line(file: &Path, line: usize) -> Self {
        Self(format!("{}:{line}", file.display()))
    }

    pub fn flag(flag: impl Into<String>) -> Self {
        Self(flag.into())
    }

    /// A refusal of what stands at this place.
    pub fn invalid(&self, message: impl fmt::Display) -> Error {
        Error::invalid(format!("{self}: {message}"))
    }
}
