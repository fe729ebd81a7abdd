//! The kinds of work that a chain's kernels do.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::records::{question_parts, stage_parts};

/// What one kernel does.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Task {
    /// The filter's `PREPASS` with this index.
    Prepass(usize),
    /// The filter's `SCAN` with this index. In runs, scans are part of judging.
    Scan(usize),
    /// Sorts packets into lines by their `ORDER_KEY`. In runs, it scans them first.
    JoinLines,
    /// Links each line's packets in order.
    LinkLines,
    /// Calls the filter's `MAP_STEP` along each line. A `Judge` follows.
    TakeTurns,
    /// Notes which packets a raw kernel sees.
    Select,
    /// The user's own kernel. A `Judge` acts on its verdicts.
    Raw,
    Judge,
    /// Judges line by line.
    JudgeInOrder,
    /// Judges the whole batch with one work-item, which needs no keys.
    JudgeInOneLine,
    Flow(FlowTask),
}

/// A task, and the filters that it is for.
#[derive(Debug, Clone)]
pub struct Step {
    pub task: Task,
    pub filters: Range<usize>,
    /// Whether its kernel takes the flow tables.
    pub uses_flows: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FlowTask {
    /// Describes packets to the host.
    Ask(Question),
    /// Calls the filter's `PKS_STAGE`, and adds its marks to the questions.
    Mark,
    /// Takes its answers.
    Take(Question),
    /// A stream filter's `SCAN` with this index.
    Scan(usize),
    /// Calls a filter that remembers flows, and keeps its verdicts for a `Judge`.
    Evaluate(Order),
}

/// What the host is asked to do with a batch, just before one filter.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Question {
    pub filter: usize,
    /// Whether it is about the filter's own table, and not the one that the chain shares.
    pub has_own_table: bool,
    /// Whether that is its stage's, and not one of openings.
    pub is_for_stage: bool,
    /// Each of these two is asked once for a table.
    pub joins_fragments: bool,
    pub tracks_flows: bool,
    /// Whether the answers have the filter's own counts, texts and order.
    pub is_for_filter: bool,
    pub has_texts: bool,
    /// Whether an earlier filter may have changed bytes that the host is to hold.
    pub needs_bytes: bool,
}

impl Question {
    pub fn about_openings(filter: usize, needs_bytes: bool) -> Self {
        let [has_own_table, joins_fragments, tracks_flows, is_for_filter, has_texts] = [true; 5];
        Self {
            filter,
            has_own_table,
            is_for_stage: false,
            joins_fragments,
            tracks_flows,
            is_for_filter,
            has_texts,
            needs_bytes,
        }
    }

    /// How much the host reads of the questions about so many packets, unless some are fragments.
    pub fn usual_bytes(&self, packets: usize) -> usize {
        match (self.is_for_stage, self.tracks_flows) {
            (true, _) => stage_parts(packets)[1],
            (false, true) => question_parts(packets)[1],
            (false, false) => packets,
        }
    }
}

/// Which of a filter's calls must follow each other.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Order {
    Any,
    ByKey,
    ByFlow,
}
