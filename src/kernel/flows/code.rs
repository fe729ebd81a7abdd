//! Writes the kernels for flows, and the way that a filter which uses them is judged.

use super::layout::TRACKED_SIZE;
use crate::filter::{Implied, NOTE_SIZE, Parameter};
use crate::kernel::caller::{Caller, Start};
use crate::kernel::records::{Answer, Fragment, Header, Sighting, Text};
use crate::kernel::schedule::has_scan_launches;
use crate::kernel::target::Layout;
use crate::kernel::tasks::{FlowTask, Order, Question};

/// A kernel that uses flows starts with these.
pub const BATCH_PARAMETERS: &str = "PKS_BATCH, PKS_FLOW_PARAMETERS";
pub const OPEN: &str = "PKS_OPEN_FLOWS(pks_table);\n";

const TRACKED: &str = "(pks_table.tracked + pks_index)";
const UNDECIDED: &str = "pks_fate.fate == PKS_UNDECIDED";
const FIND_PACKET: &str = "uint pks_index = pks_answer_at(&pks_table, pks_place)->packet;\n";
const IS_SCANNED: &str = "pks_answer_at(&pks_table, pks_place)->flags & PKS_IS_SCANNED";
const SHOW_TEXT: &str = "pks_show_text(&pks_table, &pks_packet, pks_place);\n";
const SHOW_UNREAD: &str = "pks_show_unread(&pks_table, &pks_packet, pks_place);\n";

pub fn headers() -> String {
    let sizes = [
        ("SIGHTING", size_of::<Sighting>()),
        ("FRAGMENT", size_of::<Fragment>()),
        ("HEADER", size_of::<Header>()),
        ("ANSWER", size_of::<Answer>()),
        ("TEXT", size_of::<Text>()),
        ("TRACKED", TRACKED_SIZE),
        ("NOTE", NOTE_SIZE),
    ];
    let files = [
        ("records", include_str!("records.h")),
        ("ask", include_str!("ask.h")),
        ("notes", include_str!("notes.h")),
        ("take", include_str!("take.h")),
        ("openings", include_str!("openings.h")),
        ("stage", include_str!("stage.h")),
    ];
    let files = files.iter().map(|(name, text)| format!("#line 1 \"pktsieve/flows/{name}.h\"\n{text}"));
    sizes.iter().map(|(name, size)| format!("#define PKS_{name}_SIZE {size}u\n")).chain(files).collect()
}

pub fn body(task: FlowTask, only: &Caller, start: &Start, layout: Layout) -> String {
    let lanes = if layout == Layout::Wide { ", (uint)get_global_id(0) & (pks_share - 1), pks_share" } else { ", 0, 1" };
    match task {
        FlowTask::Ask(question) if question.is_for_stage => format!(
            "PKS_EACH_PACKET(pks_index) {{\n{}uint pks_route = PKS_NOWHERE;\nif ({}) {{\n\
             PKS_LOAD(&pks_packet, pks_index);\npks_route = pks_ask_stage(&pks_table, &pks_packet);\n}}\n\
             pks_questions[pks_index] = pks_route;\n}}\n",
            start.unparsed(),
            only.sees()
        ),
        FlowTask::Mark => format!(
            "PKS_EACH_PAYLOAD(pks_index) {{\npacket pks_packet;\n\
             if (pks_show_payload(&pks_table, &pks_packet, pks_index)) pks_add_marks(&pks_table, pks_index, {});\n}}\n",
            only.link.definition.stage.iter().map(|search| only.call(search, lanes)).collect::<String>()
        ),
        // The launch that acts on the verdicts reads them where they are.
        FlowTask::Take(question) if question.is_for_stage => String::new(),
        FlowTask::Ask(question) if question.has_own_table => only.survey(start),
        FlowTask::Take(question) if question.has_own_table => format!(
            "PKS_EACH_ANSWER(pks_place) pks_follow_leader(&pks_table, pks_answer_at(&pks_table, pks_place));\n\
             PKS_EACH_IN_TURN(&pks_table, pks_place) {{\npacket pks_packet;\n\
             pks_show_arrival(&pks_table, &pks_packet, pks_place);\n\
             {}}}\n",
            only.judge_arrival()
        ),
        FlowTask::Ask(question) => ask(question, only, start),
        FlowTask::Take(question) => {
            let (each, lanes) =
                if question.has_texts { ("PKS_EACH_LANE", lanes) } else { ("PKS_EACH_ANSWER", ", 0, 1") };
            let count = |is_asked: bool, count| if is_asked { only.implied(count) } else { "0".into() };
            format!(
                "{each}(pks_place) pks_take(&pks_table, pks_place, min(pks_place + 8, pks_answered - 1), {}, {}, {}, {}{lanes});\n",
                question.is_for_filter,
                count(question.has_texts || question.tracks_flows, Implied::Notes),
                count(question.tracks_flows, Implied::FlowEvictions),
                count(question.joins_fragments, Implied::DatagramEvictions),
            )
        }
        FlowTask::Scan(pass) => format!(
            "PKS_EACH_LANE(pks_place) if ({IS_SCANNED} && !{}) {{\n{}{SHOW_TEXT}{}{};\n}}\n",
            only.is_stuck_at("(pks_table.tracked + pks_answer_at(&pks_table, pks_place)->packet)"),
            FIND_PACKET.to_owned() + &start.with_ports() + &only.show_flow(false),
            if only.link.definition.reads_stream { SHOW_UNREAD } else { "" },
            only.call(&only.link.definition.scans[pass], lanes)
        ),
        FlowTask::Evaluate(order) => only.evaluate(order, start, layout),
    }
}

fn ask(question: Question, only: &Caller, start: &Start) -> String {
    let Question { joins_fragments, tracks_flows, is_for_filter, .. } = question;
    let step = |is_needed: bool, text: &str| if is_needed { text.to_owned() } else { String::new() };
    let gate =
        step(!tracks_flows && !is_for_filter, "if (pks_may_be_fragment(pks_bytes, pks_descriptors + pks_index)) ");
    let steps = [
        step(joins_fragments, "pks_route = pks_ask_datagram(&pks_table, &pks_packet);\n"),
        step(tracks_flows, "pks_route = pks_ask_flow(&pks_table, &pks_packet, pks_packet.wire_len, 0);\n"),
        step(is_for_filter, &format!("if ({}) pks_route |= PKS_SEEN;\n", only.sees())),
    ];
    let start = if joins_fragments || tracks_flows { start.parsed() } else { start.unparsed() };
    format!(
        "PKS_EACH_PACKET(pks_index) {{\nuint pks_route = PKS_NOWHERE;\n{gate}{{\n{start}if ({UNDECIDED}) {{\n{}}}\n}}\n\
         pks_questions[pks_index] = pks_route;\n}}\n",
        steps.concat()
    )
}

impl Caller<'_> {
    fn implied(&self, buffer: Implied) -> String {
        self.link.definition.implied(buffer).map_or("0".into(), |number| self.argument(number))
    }

    /// Shows each packet to the filter's `PKS_OPENING`, and tells the host what that makes of it.
    fn survey(&self, start: &Start) -> String {
        let call: String = self.link.definition.opening.iter().map(|survey| self.call(survey, "")).collect();
        format!(
            "PKS_EACH_PACKET(pks_index) {{\n{}\
             pks_questions[pks_index] = {} ? pks_ask_opening(&pks_table, &pks_packet, {call}) : PKS_NOWHERE;\n}}\n",
            start.parsed(),
            self.sees()
        )
    }

    fn judge_arrival(&self) -> String {
        let (call, verdicts) = (self.call(&self.link.definition.filter, ""), self.implied(Implied::HelloVerdicts));
        let result = "pks_opening_verdicts(pks_questions, pks_count)[pks_packet.index]";
        if !self.link.definition.reads_hello {
            return format!("{result} = {call};\n");
        }
        format!(
            "global verdict *pks_lasting = pks_hello_verdict(&pks_packet, {verdicts}, {});\n\
             if (pks_lasting && *pks_lasting == NEXT && pks_packet.stream_len) {{\n\
             pks_show_hello(&pks_packet, pks_bytes, pks_descriptors, pks_port);\n*pks_lasting = pks_as_verdict({call});\n}}\n\
             {result} = pks_lasting ? *pks_lasting : NEXT;\n",
            self.implied(Implied::UnreadHellos)
        )
    }

    fn is_stuck_at(&self, tracked: &str) -> String {
        let sticks = self.link.flows.sticks();
        if sticks { format!("pks_is_stuck({}, {tracked})", self.implied(Implied::Notes)) } else { "false".into() }
    }

    /// The condition for the filter to see a packet whose flow it had not settled when the batch began.
    pub fn is_asked(&self) -> String {
        if self.link.flows.sticks() {
            format!("{} && !{}", self.sees(), self.is_stuck_at(TRACKED))
        } else {
            self.sees()
        }
    }

    /// A stream filter's pre-passes come before its counts.
    pub fn show_flow(&self, is_prepass: bool) -> String {
        let uses = self.link.flows;
        let has_volume = uses.has_volumes && !(is_prepass && uses.stream.is_some());
        if uses.has_flows() {
            format!("pks_show_flow(&pks_table, &pks_packet, {has_volume});\n")
        } else {
            String::new()
        }
    }

    /// Calls the filter for each packet, and keeps its verdicts for the launch that acts on them.
    fn evaluate(&self, order: Order, start: &Start, layout: Layout) -> String {
        let (uses, definition, notes) = (self.link.flows, &self.link.definition, self.implied(Implied::Notes));
        let each = match order {
            Order::ByFlow => format!("PKS_EACH_IN_TURN(&pks_table, pks_place) {{\n{FIND_PACKET}"),
            Order::Any if uses.stream.is_some() => format!("PKS_EACH_ANSWER(pks_place) {{\n{FIND_PACKET}"),
            Order::ByKey if layout == Layout::Wide => "PKS_EACH_PACKET_IN_LINE(pks_index) {\n".into(),
            _ => "PKS_EACH_PACKET(pks_index) {\n".into(),
        };
        let zero = |(number, _): (usize, &Parameter)| self.zero(number);
        let forget: String =
            definition.parameters.iter().enumerate().filter(|(_, ours)| ours.is_per_flow).map(zero).collect();
        let meet =
            if forget.is_empty() { forget } else { format!("if (pks_meet({notes}, {TRACKED})) {{\n{forget}}}\n") };
        let scans = match uses.stream {
            _ if has_scan_launches(self.link, layout) => String::new(),
            None => self.scans(),
            Some(_) => format!(
                "if ({IS_SCANNED}) {{\npacket pks_own = pks_packet;\n{SHOW_TEXT}{}pks_packet = pks_own;\n}}\n",
                self.scans()
            ),
        };
        let reads = definition.reads_stream && uses.stream.is_some();
        let show_unread = if reads { SHOW_UNREAD } else { "" };

        let is_found = uses.stream.map(|_| "pks_verdict != NEXT".to_owned());
        let is_match = uses.sticky.map(|invert| format!("pks_is_match(pks_verdict, {invert})"));
        let sticks: String = is_found.into_iter().chain(is_match).map(|condition| condition + " || ").collect();
        let stick = match (order, layout) {
            (Order::ByFlow, _) | (Order::ByKey, Layout::Runs) => format!("pks_stick({notes}, {TRACKED})"),
            _ => format!("pks_note_match(&pks_table, pks_index, {})", self.number()),
        };
        let ((sees, verdict), step) = (self.question(), self.ask_and_step());
        let parse = if definition.reads_packet { start.finish() + &self.show_flow(false) } else { String::new() };
        format!(
            "{each}{}if ({UNDECIDED}) {{\n{meet}if (pks_is_open({notes}, {TRACKED}, {sees}, {})) {{\n\
             {parse}{scans}{show_unread}{step}verdict pks_verdict = {verdict};\n{TRACKED}->result = pks_verdict;\n\
             if ({sticks}false) {stick};\n}}\n}}\n}}\n",
            start.unparsed(),
            uses.sticks(),
        )
    }

    /// Acts on the verdict that [`Self::evaluate`] has left.
    pub fn judge_evaluated(&self) -> String {
        let counts = [Implied::Conflicts, Implied::PastCap, Implied::Midstream].map(|count| self.implied(count));
        let refuse = self.link.flows.stream.map(|_| {
            format!(
                "if (pks_is_refused(&pks_table, {TRACKED}->answer.fault, {}, {}) && \
                 (pks_verdict == NEXT || PKS_KIND(pks_verdict) > PKS_MATCH)) pks_verdict = DROP | PKS_SILENTLY;\n",
                self.link.drops_matches(),
                counts.join(", ")
            )
        });
        format!(
            "{}if ({UNDECIDED}) {{\nverdict pks_verdict;\nbool pks_is_seen = {TRACKED}->is_seen;\n\
             bool pks_is_settled = pks_recall(&pks_table, {}, pks_index, {}, &pks_verdict);\n\
             pks_waver_if(!pks_is_settled, &pks_fate);\n\
             if (pks_is_seen && !pks_is_settled) {{\n{}{}}}\n\
             if (pks_is_settled || pks_is_seen) {{\n{}}}\nif (pks_is_seen) {{\n{}}}\n}}\n",
            self.watch_tags(true),
            self.implied(Implied::Notes),
            self.number(),
            self.watch_tags(false),
            refuse.unwrap_or_default(),
            self.act("pks_verdict"),
            self.tidy_up(),
        )
    }
}
