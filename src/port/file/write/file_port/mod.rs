//! A port that is a pcapng file, where each packet says which port it came from and what it matched.

mod encode;
mod series;
mod spool;

use std::path::Path;

pub use series::{refuse_if_in_use, rotated_files};
pub use spool::SpooledFilePort;

use crate::batch::Batch;
use crate::config::Rotation;
use crate::error::Result;
use crate::port::{Losses, Sink};
use encode::Encoder;
use series::Series;

/// Writes each batch's picks as they come, and loses none: a failed write ends the run.
pub struct FilePort {
    encoder: Encoder,
    series: Series,
}

impl FilePort {
    /// Creates the file, or empties it.
    pub fn create(path: &Path, port_names: Vec<String>, rotation: Rotation) -> Result<Self> {
        let mut series = Series::new(path, rotation);
        series.open()?;
        Ok(Self { encoder: Encoder::new(port_names), series })
    }
}

impl Sink for FilePort {
    fn send(&mut self, batch: &Batch, picks: &[u32]) -> Result<Losses> {
        let chunk = self.encoder.encode(batch, picks);
        self.series.append(&chunk).map(|()| Losses::default()).map_err(|(_, error)| error)
    }

    fn finish(&mut self) -> Result<()> {
        self.series.finish()
    }
}
