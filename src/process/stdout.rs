//! Descriptor 1, where a filter's `printf` writes, and where it would spoil packets or JSON.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::path::Path;

use nix::unistd::dup2_stdout;

use crate::error::{Error, Result};

/// Runs `work` with descriptor 1 on `file`.
pub fn with_stdout_on<T>(file: impl AsFd, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let cannot = |error: io::Error| Error::failed(format!("cannot divert the filters' output: {error}"));
    let saved = io::stdout().flush().and_then(|()| io::stdout().as_fd().try_clone_to_owned()).map_err(cannot)?;
    dup2_stdout(file).map_err(|error| cannot(error.into()))?;
    let result = work();
    dup2_stdout(saved).map_err(|error| cannot(error.into())).and(result)
}

pub fn with_stdout_diverted<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    with_stdout_on(io::stderr(), work)
}

/// Creates a file. `-` is standard output as it is now, wherever it is diverted to later.
pub fn create_output(path: &Path) -> io::Result<File> {
    if path.as_os_str() == "-" { Ok(io::stdout().as_fd().try_clone_to_owned()?.into()) } else { File::create(path) }
}
