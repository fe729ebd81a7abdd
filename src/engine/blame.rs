//! Names the filter that a batch has failed in.
//!
//! Filters share launches, and a dead device tells nothing. So where several may be at fault, the chain is traced for a
//! while: each filter then has launches of its own, and each is announced.

use std::io::ErrorKind;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::config::FilterFile;
use crate::device::Trace;
use crate::error::Error;
use crate::filter::{Chain, Link};
use crate::text::quote;

pub struct Blame {
    names: Vec<String>,
    suspects: Vec<usize>,
    /// The filter that a traced chain has launched last.
    latest: Option<Arc<AtomicUsize>>,
}

/// The user's own filters, or else all.
pub fn suspects(chain: &Chain) -> Vec<usize> {
    let is_own = |link: &Link| !matches!(link.settings.file, FilterFile::Bundled(_));
    let has_own = chain.links.iter().any(is_own);
    (0..chain.links.len()).filter(|&index| !has_own || is_own(&chain.links[index])).collect()
}

/// Whether something has killed the device's process, whatever it was doing.
pub fn is_from_outside(error: &Error) -> bool {
    error.io_kind() == Some(ErrorKind::Interrupted)
}

impl Blame {
    pub fn new(chain: &Chain) -> Self {
        let names = chain.links.iter().map(|link| quote(&link.name)).collect();
        Self { names, suspects: suspects(chain), latest: chain.is_traced.then(|| Arc::new(usize::MAX.into())) }
    }

    pub fn trace(&self) -> Option<Trace> {
        self.latest.clone().map(|latest| Arc::new(move |filter| latest.store(filter, Ordering::Relaxed)) as Trace)
    }

    pub fn add_to(&self, error: Error) -> Error {
        let traced = self.latest.as_ref().and_then(|latest| self.names.get(latest.load(Ordering::Relaxed)));
        let suspects: Vec<&str> = self.suspects.iter().map(|&index| &*self.names[index]).collect();
        Error::failed(match (traced, &suspects[..]) {
            _ if is_from_outside(&error) => return error,
            (_, []) => return error,
            (Some(name), _) => format!("{error}; it was running the filter {name}"),
            (None, [name]) => format!("{error}; suspect the filter {name}"),
            (None, names) => format!("{error}; suspect one of the filters {}", names.join(", ")),
        })
    }
}
