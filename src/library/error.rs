//! The error that callers see.

use std::any::Any;
use std::sync::{Mutex, PoisonError};
use std::{fmt, io};

use crate::error;

/// The result of a call that can be refused or fail.
pub type Result<T> = std::result::Result<T, Error>;

/// Why a call was refused or failed. Its text names the cause and the remedy, with the compiler's messages if any.
pub struct Error(Cause);

enum Cause {
    Ours(error::Error),
    Callers(io::Error),
    /// Never returned to the caller. The lock is only to make it `Sync`.
    Panic(Mutex<Box<dyn Any + Send>>),
}

impl Error {
    /// True where a filter, a list, an argument or a setting is at fault, and not the device, a source or a sink.
    pub fn is_invalid_input(&self) -> bool {
        matches!(&self.0, Cause::Ours(error) if error.is_invalid_input())
    }

    /// What a [`Source`](super::Source) or a [`Sink`](super::Sink) returned, if that ended a run.
    pub fn io_error(&self) -> Option<&io::Error> {
        if let Cause::Callers(error) = &self.0 { Some(error) } else { None }
    }

    pub(super) fn ours(error: error::Error) -> Self {
        Self(Cause::Ours(error))
    }

    pub(super) fn invalid(message: impl Into<String>) -> Self {
        Self::ours(error::Error::invalid(message))
    }

    pub(super) fn callers(error: io::Error) -> Self {
        Self(Cause::Callers(error))
    }

    pub(super) fn panicked(panic: Box<dyn Any + Send>) -> Self {
        Self(Cause::Panic(Mutex::new(panic)))
    }

    /// Lets the caller's own panic go on.
    pub(super) fn or_unwind(self) -> Self {
        let Cause::Panic(panic) = self.0 else { return self };
        std::panic::resume_unwind(panic.into_inner().unwrap_or_else(PoisonError::into_inner))
    }
}

/// As `Display`, since this is what `unwrap` and `main` show.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Cause::Ours(error) => {
                write!(f, "{error}")?;
                error.details().iter().try_for_each(|line| write!(f, "\n{line}"))
            }
            Cause::Callers(error) => write!(f, "{error}"),
            Cause::Panic(_) => f.write_str("a callback panicked"),
        }
    }
}

impl std::error::Error for Error {}
