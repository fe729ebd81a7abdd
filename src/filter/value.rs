//! The values of filters' parameters, as a device needs them.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::bound_table::BoundTable;
use crate::batch::{Origins, RuleOrigin};
use crate::signatures::RuleSet;

#[expect(clippy::large_enum_variant, reason = "each is behind an Arc")]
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

    pub fn table(&self) -> Option<&BoundTable> {
        if let Self::Table(table) = self { Some(table) } else { None }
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

impl Origins for BoundValue {
    fn of(&self, rule: usize) -> Option<RuleOrigin> {
        match &**self {
            Bound::Table(table) => table.origin(rule),
            Bound::Signatures(bound) => bound.set.rules.get(rule).map(|rule| RuleOrigin {
                file: Some(rule.about.file.display().to_string()),
                line: rule.about.line,
                entry: rule.about.message.clone(),
                sid: Some(rule.id.sid),
            }),
            _ => None,
        }
    }
}
