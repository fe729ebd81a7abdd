//! The values of filters' parameters, as a device needs them.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::error::Result;
use crate::signatures::RuleSet;
use crate::table::{self, Edits, List};

pub enum Bound {
    Scalar(Vec<u8>),
    /// `initial` is followed by zeroes.
    Buffer {
        initial: Vec<u8>,
        elements: u64,
        element_size: usize,
    },
    Table(BoundTable),
    Signatures(BoundSignatures),
    Scratch {
        element_size: usize,
    },
    Local {
        bytes: usize,
    },
}

pub struct BoundSignatures {
    pub set: Arc<RuleSet>,
    pub image: Vec<u8>,
    /// The id of the first value that it has replaced, whose flows it goes on with.
    pub lineage: Option<u64>,
}

impl Bound {
    pub fn signatures(&self) -> Option<&BoundSignatures> {
        if let Self::Signatures(signatures) = self { Some(signatures) } else { None }
    }

    /// A buffer's number of elements and the size of one, or zeroes for any other value.
    pub fn shape(&self) -> (usize, usize) {
        if let Self::Buffer { elements, element_size, .. } = self {
            (*elements as usize, *element_size)
        } else {
            (0, 0)
        }
    }
}

/// A value with an id, which clones share. A device keeps one buffer for each id, from one chain to the next.
#[derive(Clone, derive_more::Deref)]
pub struct BoundValue {
    pub id: u64,
    #[deref(forward)]
    bound: Arc<Bound>,
}

impl BoundValue {
    pub fn new(bound: Bound) -> Self {
        static MADE: AtomicU64 = AtomicU64::new(0);
        // Held bytes are tagged with these, and may come from an earlier process.
        let id = (u64::from(std::process::id()) << 32) + MADE.fetch_add(1, Ordering::Relaxed);
        Self { id, bound: Arc::new(bound) }
    }

    pub fn has_clones(&self) -> bool {
        Arc::strong_count(&self.bound) > 1
    }
}

impl PartialEq for BoundValue {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

/// A table, and what it is compiled from.
pub struct BoundTable {
    pub table: table::Table,
    pub(super) kind: &'static table::Kind,
    pub list: Arc<List>,
    pub(super) options: table::Options,
    pub(super) edits: Edits,
}

impl BoundTable {
    pub(super) fn compile(
        kind: &'static table::Kind,
        list: Arc<List>,
        options: table::Options,
        edits: Edits,
    ) -> Result<Self> {
        let table = (kind.compile)(edits.apply(kind, &list).as_ref().unwrap_or(&list), &options)?;
        Ok(Self { table, kind, list, options, edits })
    }
}
