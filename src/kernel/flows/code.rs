//! Writes the kernels for flows, and the way that a filter which uses them is judged.

use super::layout::{
    DATAGRAM_BUCKET_SIZE, FLOW_BUCKET_SIZE, GLOBALS_SIZE, PAGE_BUCKET_SIZE, TEXT_PADDING, TRACKED_SIZE,
};
use crate::filter::{Chain, FlowUse, Implied, NOTE_SIZE, Parameter, STREAM_SIZE};
use crate::kernel::caller::{Caller, Start};
use crate::kernel::schedule::is_evaluated_ahead;
use crate::kernel::target::Layout;
use crate::kernel::tasks::{FlowTask, SPREAD};

/// A kernel that uses flows starts with these.
pub const BATCH_PARAMETERS: &str = "PKS_BATCH, PKS_FLOW_PARAMETERS";
pub const OPEN: &str = "PKS_OPEN_FLOWS(pks_table);\n";
/// The loop of a kernel that judges each flow's packets in order.
pub const EACH_IN_TURN: &str =
    "PKS_EACH_WALKER(pks_walker) PKS_EACH_IN_LINE(&pks_table, pks_index, pks_table.tracked[pks_walker].first)";

const TRACKED: &str = "(pks_table.tracked + pks_index)";
const EACH_IN_LINE: &str = "PKS_EACH_IN_LINE(&pks_table, pks_index, pks_table.tracked[pks_walker].first)";

/// As much of the device's code as the chain uses.
pub fn headers(chain: &Chain) -> String {
    let (has_flows, has_streams) = (chain.first_with(FlowUse::has_flows).is_some(), chain.has_streams());
    let constants = [
        ("STREAMS", has_streams.into()),
        ("SPREAD", SPREAD),
        ("TEXT_PADDING", TEXT_PADDING),
        ("GLOBALS_SIZE", GLOBALS_SIZE),
        ("TRACKED_SIZE", TRACKED_SIZE),
        ("DATAGRAM_BUCKET_SIZE", DATAGRAM_BUCKET_SIZE),
        ("FLOW_BUCKET_SIZE", FLOW_BUCKET_SIZE),
        ("PAGE_BUCKET_SIZE", PAGE_BUCKET_SIZE),
        ("NOTE_SIZE", NOTE_SIZE),
        ("STREAM_SIZE", STREAM_SIZE),
    ];
    let files = [
        (true, "tables", include_str!("tables.h")),
        (has_streams, "pages", include_str!("pages.h")),
        (has_streams, "held", include_str!("held.h")),
        (true, "datagrams", include_str!("datagrams.h")),
        (has_flows, "tracking", include_str!("tracking.h")),
        (has_streams, "streams", include_str!("streams.h")),
        (has_streams, "texts", include_str!("texts.h")),
    ];
    let used = files.iter().filter(|(is_used, ..)| *is_used);
    let used = used.map(|(_, name, text)| format!("#line 1 \"pktsieve/flows/{name}.h\"\n{text}"));
    constants.iter().map(|(name, value)| format!("#define PKS_{name} {value}u\n")).chain(used).collect()
}

/// The body of a kernel that does not judge.
pub fn body(task: FlowTask, only: &Caller, start: &Start, layout: Layout) -> String {
    let (parsed, unparsed, own) = (start.parsed(), start.unparsed(), start.with_ports());
    let (each, undecided) = ("PKS_EACH_PACKET(pks_index)", "pks_fate.fate == PKS_UNDECIDED");
    let (each_lane, lanes) = match layout {
        Layout::Wide => ("PKS_EACH_LANE(pks_index)", ", (uint)get_global_id(0) & (pks_share - 1), pks_share"),
        Layout::Runs => (each, ", 0, 1"),
    };
    let join = |condition| {
        format!(
            "{each} {{\n{parsed}if (!({undecided})) pks_skip_flow(&pks_table, pks_index);\n\
             else if ({condition}) pks_join_flow(&pks_table, &pks_packet);\n}}\n"
        )
    };
    let if_due = format!("{each_lane} if (pks_is_due(&pks_table, pks_index, pks_round))");
    let show = format!("{own}pks_show_text(&pks_table, &pks_packet, pks_round);\n");
    match task {
        FlowTask::FindFragments => format!(
            "pks_begin_batch(&pks_table);\n{each} if (pks_may_be_fragment(&pks_table, pks_index)) {{\n\
             {parsed}if ({undecided} && pks_packet.is_fragment) pks_join_datagram(&pks_table, &pks_packet);\n}}\n"
        ),
        FlowTask::TrackDatagrams { joins_flows } => {
            let track =
                format!("pks_track_datagrams(&pks_table, pks_walker, {})", only.implied(Implied::DatagramEvictions));
            match joins_flows {
                true => format!(
                    "{}PKS_EACH_WALKER(pks_walker) pks_join_fragments(&pks_table, {track});\n",
                    join("!pks_packet.is_fragment")
                ),
                false => format!("PKS_EACH_WALKER(pks_walker) {track};\n"),
            }
        }
        FlowTask::JoinFlows => join("true"),
        FlowTask::TrackFlows => format!(
            "PKS_EACH_WALKER(pks_walker) pks_track_flows(&pks_table, pks_walker, {});\n",
            only.implied(Implied::FlowEvictions)
        ),
        FlowTask::Plan => format!(
            "PKS_EACH_WALKER(pks_walker) {{\n\
             pks_planner pks_plans = {{{}, {}, pks_limits.own_reach, {}, pks_table.tracked[pks_walker].first}};\n\
             {EACH_IN_LINE} {{\n{unparsed}if ({}) pks_plan_packet(&pks_table, &pks_plans, pks_index);\n\
             else pks_plan_nothing(&pks_table, pks_index);\n}}\n}}\n",
            only.implied(Implied::Streams),
            only.index,
            only.link.drops_matches(),
            only.is_asked(),
        ),
        FlowTask::Hold => {
            format!("pks_end_plans(&pks_table);\n{each_lane} pks_write_piece(&pks_table, pks_index{lanes});\n")
        }
        FlowTask::JoinTexts => {
            let scans = if layout == Layout::Runs { show + &only.scans() } else { String::new() };
            format!("{if_due} {{\npks_join_text(&pks_table, pks_index, pks_round{lanes});\n{scans}}}\n")
        }
        FlowTask::Scan(pass) => {
            format!("{if_due} {{\n{show}{};\n}}\n", only.call(&only.link.definition.scans[pass], lanes))
        }
        FlowTask::Evaluate { is_ordered } => {
            let each = if is_ordered { "PKS_EACH_PACKET_IN_LINE(pks_index)" } else { each };
            let scans = if layout == Layout::Runs { only.scans() } else { String::new() };
            let call = only.call(&only.link.definition.filter, "");
            format!("{each} {{\n{own}if ({}) {{\n{scans}{TRACKED}->result = {call};\n}}\n}}\n", only.is_asked())
        }
        FlowTask::Judge => String::new(),
    }
}

impl Caller<'_> {
    fn implied(&self, buffer: Implied) -> String {
        self.link.definition.implied(buffer).map_or("0".into(), |number| self.argument(number))
    }

    fn is_stuck(&self) -> String {
        if self.link.flows.sticks() {
            format!("pks_is_stuck({}, {TRACKED})", self.implied(Implied::Notes))
        } else {
            "false".into()
        }
    }

    /// The condition for the filter to see a packet whose flow it had not settled when the batch began.
    pub fn is_asked(&self) -> String {
        if self.link.flows.sticks() { format!("{} && !{}", self.sees(), self.is_stuck()) } else { self.sees() }
    }

    /// The statements that set `pks_verdict` for a packet that is seen, from the filter's own `verdict`.
    fn decide(&self, verdict: &str) -> String {
        let uses = self.link.flows;
        let is_found = uses.stream.map(|_| "pks_verdict != NEXT".to_owned());
        let is_match = uses.sticky.map(|invert| format!("pks_is_match(pks_verdict, {invert})"));
        let sticks: String = is_found.into_iter().chain(is_match).map(|condition| condition + " || ").collect();
        let counts =
            [Implied::Conflicts, Implied::PastCap, Implied::Midstream].map(|count| self.implied(count)).join(", ");
        let refuse = uses.stream.map(|_| {
            let refused =
                format!("pks_is_refused(&pks_table, {TRACKED}->plan.fault, {}, {counts})", self.link.drops_matches());
            format!(
                "if ({refused} && (pks_verdict == NEXT || PKS_KIND(pks_verdict) > PKS_MATCH)) pks_verdict = DROP;\n"
            )
        });
        let (notes, refuse) = (self.implied(Implied::Notes), refuse.unwrap_or_default());
        format!("pks_verdict = {verdict};\nif ({sticks}false) pks_stick({notes}, {TRACKED}, pks_verdict);\n{refuse}")
    }

    /// Judges one packet in its flow's turn.
    pub fn judge_in_flow(&self, layout: Layout) -> String {
        let (notes, is_ahead) = (self.implied(Implied::Notes), is_evaluated_ahead(self.link, layout));
        let parameters = self.link.definition.parameters.iter().enumerate();
        let zero = |(number, _): (usize, &Parameter)| self.zero(number);
        let forget: String = parameters.filter(|(_, parameter)| parameter.is_per_flow).map(zero).collect();
        let is_scanned = is_ahead || layout == Layout::Wide || self.link.flows.stream.is_some();
        let scans = if is_scanned { String::new() } else { self.scans() };
        let (sees, verdict) = self.question();
        let decide = self.decide(&if is_ahead { format!("{TRACKED}->result") } else { verdict });
        format!(
            "{}if (pks_fate.fate == PKS_UNDECIDED) {{\n\
             pks_packet.is_reply = ({TRACKED}->flags & PKS_IS_REPLY) != 0;\n\
             if (pks_meet({notes}, {TRACKED})) {{\n{forget}}}\n\
             bool pks_is_settled = {}, pks_is_seen = {sees};\nverdict pks_verdict = NEXT;\n\
             if (pks_is_settled) {{\npks_verdict = pks_lasting_verdict({notes}, {TRACKED});\n}} \
             else if (pks_is_seen) {{\n{}{scans}{decide}}}\n\
             if (pks_is_settled || pks_is_seen) {{\n{}}}\nif (pks_is_seen) {{\n{}}}\n}}\n",
            self.watch_tags(true),
            self.is_stuck(),
            self.watch_tags(false),
            self.act("pks_verdict"),
            self.tidy_up(),
        )
    }
}
