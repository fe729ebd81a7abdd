//! What a search is given.

use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::knobs;
use super::rig::Course;
use crate::config::Config;
use crate::error::{Error, Result};
use crate::filter::Chain;

use crate::port::file::Inputs;

pub struct Request {
    pub config: Config,
    pub chain: Chain,
    pub course: Course,
    /// The knobs to vary, or none for all.
    pub only: Vec<String>,
    pub started: Instant,
    pub budget: Duration,
}

impl Request {
    pub fn new(
        mut config: Config,
        mut course: Course,
        only: &[String],
        started: Instant,
        budget: Duration,
    ) -> Result<Self> {
        if course.captures.iter().any(|path| path == Path::new("-")) {
            return Err(not_repeatable("standard input"));
        }
        let chain = Chain::load(&config)?;
        refuse_pipes(&chain.files())?;
        knobs::check_names(&chain, only)?;
        knobs::fix_secrets(&mut config, &chain);
        let inputs = Inputs::open(&course.captures, false)?;
        inputs.total_bytes().ok_or_else(|| not_repeatable("a capture that is no plain file"))?;
        course.ports = (&inputs).into();
        Ok(Self { config, chain, course, only: only.to_vec(), started, budget })
    }
}

pub fn refuse_pipes<'a>(paths: impl IntoIterator<Item = &'a PathBuf>) -> Result<()> {
    let pipe = paths.into_iter().find(|path| path.metadata().is_ok_and(|found| found.file_type().is_fifo()));
    pipe.map_or(Ok(()), |path| Err(not_repeatable(&format!("the pipe {}", path.display()))))
}

fn not_repeatable(what: &str) -> Error {
    Error::invalid(format!("tune cannot read {what} twice; save it to a file first"))
}
