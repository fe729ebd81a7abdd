//! How much of the input has been read, and the time that is left.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use indicatif::{DecimalBytes, HumanDuration, ProgressBar, ProgressStyle};

use crate::process::lock;

const BETWEEN_LINES: Duration = Duration::from_secs(10);

/// A bar, which shows only on a terminal.
pub struct Progress {
    bar: ProgressBar,
    last_line: Option<Mutex<Instant>>,
}

impl Progress {
    /// `total_bytes` is unknown for a pipe.
    pub fn new(total_bytes: Option<u64>) -> Self {
        let (bar, template) = match total_bytes {
            Some(total) => (ProgressBar::new(total), "{wide_bar} {decimal_bytes} of {decimal_total_bytes}, {eta} left"),
            None => (ProgressBar::no_length(), "{spinner} {decimal_bytes} read in {elapsed}"),
        };
        let style = ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
        Self { bar: bar.with_style(style), last_line: None }
    }

    /// Without a terminal, a line now and then takes its place.
    pub fn also_in_the_log(mut self) -> Self {
        self.last_line = self.bar.is_hidden().then(|| Mutex::new(Instant::now()));
        self
    }

    pub fn advance(&self, bytes: u64) {
        // Compiling says nothing of the time that is left.
        if self.bar.position() == 0 {
            self.bar.reset_elapsed();
            self.last_line.iter().for_each(|last| *lock(last) = Instant::now());
        }
        self.bar.inc(bytes);
        if let Some(mut last) = self.last_line.as_ref().map(lock).filter(|last| last.elapsed() >= BETWEEN_LINES) {
            let (done, all) = (self.bar.position().max(1), self.bar.length().unwrap_or(0));
            let left = self.bar.elapsed().mul_f64((all.saturating_sub(done) as f64 / done as f64).min(1e6));
            log::info!("{} of {}, {} left", DecimalBytes(done), DecimalBytes(all), HumanDuration(left));
            *last = Instant::now();
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}
