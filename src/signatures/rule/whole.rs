//! A rule as a whole.

use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::conditions::{Condition, Effect};
use super::header::Header;
use super::steps::Step;
use super::tracking::{Action, HostBit, Pace, Threshold};
use super::transforms::Transform;
use crate::signatures::model::{Apps, Field, Side, Sides};

/// The same in every version of a rule.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Id {
    pub sid: u32,
    pub gid: u32,
}

/// Steps over one field of a transaction.
pub struct Inspection {
    pub field: Field,
    /// Set in a rule that spans both sides.
    pub side: Option<Side>,
    pub transforms: Vec<Transform>,
    pub steps: Vec<Step>,
    /// Whether it passes without the field, and whether it can with it.
    pub passes_absent: bool,
    pub passes_present: bool,
    pub option: u16,
}

/// What a rule's steps over the payload are shown of TCP. Other protocols have only packets.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    Packets,
    /// The stream, and the packets that are no part of one.
    Streams,
    PacketsAndStreams,
    OnlyStreams,
}

pub struct Rule {
    pub header: Header,
    /// Those on which it is tried.
    pub sides: Sides,
    pub scope: Scope,
    /// Each with its option.
    pub conditions: Vec<(Condition, u16)>,
    pub payload: Vec<Step>,
    pub inspections: Vec<Inspection>,
    /// The protocols that its header and fields allow.
    pub apps: Apps,
    /// `=>`: its header is for the request, and it is tried on the response.
    pub spans_sides: bool,
    /// Whether a match would still be one if more bytes followed, and whether it minds where they start.
    pub is_lasting: bool,
    pub is_anchored: bool,
    /// Whether a verdict depends on it, so that it cannot wait for more bytes.
    pub is_urgent: bool,
    /// Whether it tests nothing that changes within a flow.
    pub is_once: bool,

    pub action: Action,
    pub is_silent: bool,
    pub effects: Vec<Effect>,
    pub host_bits: Vec<HostBit>,
    pub thresholds: Vec<Threshold>,

    pub id: Id,
    pub about: Box<About>,
}

/// What only people need to know of a rule.
pub struct About {
    pub text: Box<str>,
    pub file: Arc<Path>,
    pub line: u32,
    pub rev: u32,
    pub message: String,
    pub class: String,
    pub category: String,
    pub priority: Option<u8>,
    /// The end that is attacked: 0 for the source.
    pub target: Option<usize>,
}

impl Rule {
    /// Its own, and those that a `rate_filter` can give it.
    pub fn actions(&self) -> impl Iterator<Item = Action> {
        let others = self
            .thresholds
            .iter()
            .filter_map(|ours| if let Pace::Rate(action, _) = ours.kind { Some(action) } else { None });
        others.chain([self.action])
    }

    pub fn decides(&self) -> bool {
        self.actions().any(|action| action != Action::Alert)
    }

    /// Whether it looks for its payload's steps in TCP's streams.
    pub fn searches_streams(&self) -> bool {
        !self.payload.is_empty() && (self.scope != Scope::Packets || !self.inspections.is_empty())
    }

    /// The least and the most that its `dsize` allows.
    pub fn payload_sizes(&self) -> (u128, u128) {
        let sizes = self
            .conditions
            .iter()
            .filter_map(|(ours, _)| if let Condition::PayloadSize(size) = ours { Some(size.bounds()) } else { None });
        sizes.fold((0, u128::MAX), |(least, most), ours| (least.max(ours.0.into()), most.min(ours.1.into())))
    }

    pub fn priority(&self) -> u8 {
        self.about.priority.unwrap_or(3)
    }
}
