//! Closures as sources and sinks, and as a step between a source and its feed.

use super::loss::Losses;
use super::traits::{Feed, Sink, Source};
use crate::batch::Batch;
use crate::error::Result;
use crate::process::Stop;

impl<F: FnMut(&mut dyn Feed, &Stop) -> Result<()> + Send> Source for F {
    fn run(&mut self, feed: &mut dyn Feed, stop: &Stop) -> Result<()> {
        self(feed, stop)
    }
}

/// A sink that buffers nothing and loses nothing.
impl<F: FnMut(&Batch, &[u32]) -> Result<()> + Send> Sink for F {
    fn send(&mut self, batch: &Batch, picks: &[u32]) -> Result<Losses> {
        self(batch, picks).map(|()| Losses::default())
    }
}

/// For a source that is not live: lets the closure change each batch on its way to the feed.
pub struct OnTheWay<'a, F: FnMut(&mut Batch)>(pub &'a mut dyn Feed, pub F);

impl<F: FnMut(&mut Batch)> Feed for OnTheWay<'_, F> {
    fn take(&mut self) -> Option<Batch> {
        self.0.take()
    }

    fn send(&mut self, mut batch: Batch) {
        self.1(&mut batch);
        self.0.send(batch);
    }
}
