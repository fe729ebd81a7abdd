//! The kinds of work that a chain's kernels do.

use std::ops::Range;

/// What one kernel does.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Task {
    /// The filter's `PREPASS` with this index.
    Prepass(usize),
    /// The filter's `SCAN` with this index. In runs, scans are part of judging.
    Scan(usize),
    /// Sorts packets into lines by their `ORDER_KEY`.
    JoinLines,
    /// Links each line's packets in order.
    LinkLines,
    /// Notes which packets a raw kernel sees.
    Select,
    /// The user's own kernel. A `Judge` acts on its verdicts.
    Raw,
    Judge,
    /// Judges with one work-item a line; in runs, with one for the whole batch.
    JudgeInOrder,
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

/// How many lines, and packets to a tile, `ORDER_KEY` uses on a GPU.
pub const LINES: usize = 8192;
pub const TILE: usize = 512;
/// On a GPU, one work-item in this many walks a line.
pub const SPREAD: usize = 8;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FlowTask {
    /// Puts fragments in their datagrams' lines.
    FindFragments,
    /// Walks those lines. On a GPU this saves a launch by doing `JoinFlows` too, where that comes next.
    TrackDatagrams {
        joins_flows: bool,
    },
    /// Puts packets in their flows' lines.
    JoinFlows,
    TrackFlows,
    /// Finds each packet's place in its stream.
    Plan,
    /// Copies the packets' bytes there.
    Hold,
    /// Joins each packet to its neighbours' bytes. In runs, it also scans them.
    JoinTexts,
    /// A stream filter's `SCAN` with this index.
    Scan(usize),
    /// Calls a sticky filter, and keeps its verdicts for `Judge`.
    Evaluate {
        is_ordered: bool,
    },
    /// Judges each flow's packets in order.
    Judge,
}

impl FlowTask {
    /// Whether it runs once for each round of joined texts.
    pub fn is_in_rounds(self) -> bool {
        matches!(self, Self::JoinTexts | Self::Scan(_))
    }

    pub fn walks_lines(self) -> bool {
        matches!(self, Self::TrackDatagrams { .. } | Self::TrackFlows | Self::Plan | Self::Judge)
    }

    pub fn has_lanes(self) -> bool {
        self == Self::Hold || self.is_in_rounds()
    }
}
