//! A filter before it is compiled.

use std::path::{Path, PathBuf};

use super::error::{Error, Result};
use crate::config::{self, Decision, FilterFile};
use crate::error::Place;

/// A filter in a processor's chain.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct FilterId {
    pub(super) processor: u64,
    pub(super) index: usize,
}

/// What a filter's match does.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Action {
    /// The packet is dropped.
    #[default]
    Drop,
    /// The packet is forwarded, and later filters do not see it.
    Forward,
    /// The packet goes on down the chain.
    Count,
}

/// A filter's code and settings, for [`Processor::compile`](super::Processor::compile).
#[derive(Debug, Clone)]
#[must_use]
pub struct Filter {
    file: FilterFile,
    action: Action,
    when: Option<String>,
    entry: Option<String>,
    defines: Vec<(String, String)>,
}

impl Filter {
    fn new(file: FilterFile) -> Self {
        Self { file, action: Action::default(), when: None, entry: None, defines: Vec::new() }
    }

    /// One of those that `pktsieve filters` lists.
    pub fn bundled(name: &str) -> Self {
        Self::new(FilterFile::Bundled(name.to_owned()))
    }

    /// An OpenCL C file. It is read once, when it is compiled.
    pub fn from_file(path: impl Into<PathBuf>) -> Self {
        Self::new(FilterFile::Path(path.into()))
    }

    /// OpenCL C. `name` stands for it in the compiler's messages, and its includes are relative to that.
    pub fn from_source(name: impl Into<PathBuf>, source: impl Into<String>) -> Self {
        Self::new(FilterFile::Text(name.into(), source.into()))
    }

    /// Sets what a match does.
    pub fn action(self, action: Action) -> Self {
        Self { action, ..self }
    }

    /// Lets it see only packets that pass this tcpdump expression.
    pub fn when(self, expression: &str) -> Self {
        Self { when: Some(expression.to_owned()), ..self }
    }

    /// Chooses among several filters in one file.
    pub fn entry(self, function: &str) -> Self {
        Self { entry: Some(function.to_owned()), ..self }
    }

    /// Defines a macro. The value is one line of C.
    pub fn define(mut self, name: &str, value: impl ToString) -> Self {
        self.defines.push((name.to_owned(), value.to_string()));
        self
    }

    pub(super) fn into_settings(self, place: Place) -> Result<config::Filter> {
        let mut settings = config::Filter { file: self.file, ..config::Filter::new("", Path::new(""), place.clone()) };
        settings.action.decision = match self.action {
            Action::Drop => Some(Decision::Drop),
            Action::Forward => Some(Decision::Forward),
            Action::Count => None,
        };
        settings.build.entry = self.entry;
        for (name, value) in self.defines {
            settings.build.define(&name, &value.into()).map_err(|why| Error::ours(place.invalid(why)))?;
        }
        settings.when = self.when.map(|expression| (expression, place));
        Ok(settings)
    }
}
