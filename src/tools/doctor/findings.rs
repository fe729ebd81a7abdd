//! What a check has to say.

use std::fmt;

use serde::Serialize;

use crate::text::printable;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Ok,
    /// It may be as intended, or cannot be checked from here.
    Note,
    /// pktsieve runs, but worse than it could.
    Warning,
    /// pktsieve does not run.
    Problem,
}

#[derive(Debug, Serialize)]
pub struct Finding {
    pub check: &'static str,
    pub status: Status,
    pub message: String,
    pub fix: Option<String>,
}

impl Finding {
    pub fn ok(check: &'static str, message: impl Into<String>) -> Self {
        Self { check, status: Status::Ok, message: message.into(), fix: None }
    }

    pub fn new(status: Status, check: &'static str, message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { check, status, message: message.into(), fix: Some(fix.into()) }
    }

    /// From one of pktsieve's own messages, which read "cause; remedy".
    pub fn from_message(status: Status, check: &'static str, message: impl fmt::Display) -> Self {
        let message = message.to_string();
        match message.split_once("; ") {
            Some((cause, remedy)) => Self::new(status, check, cause, remedy),
            None => Self { check, status, message, fix: None },
        }
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let status = match self.status {
            Status::Ok => "ok",
            Status::Note => "note",
            Status::Warning => "WARNING",
            Status::Problem => "PROBLEM",
        };
        writeln!(f, "{status:<8} {:<13} {}", self.check, printable(&self.message))?;
        self.fix.iter().try_for_each(|fix| writeln!(f, "{:22} fix: {}", "", printable(fix)))
    }
}

/// A name or path as one word of a shell command, since fixes get pasted.
pub fn shell_word(text: &str) -> String {
    shlex::try_quote(text).unwrap_or_default().into_owned()
}
