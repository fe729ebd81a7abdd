//! Writes the calls to one filter's functions.

use super::target::Layout;
use super::tasks::Task;
use crate::config::Decision;
use crate::filter::{Chain, Function, Lasting, Link, MapStep, Parameter, RawKernel, Role, Scalar};

const PARSE: &str = "pks_parse(&pks_packet);\n";
pub const LEND_PORTS: &str = "pks_lend_ports(&pks_table, &pks_packet);\n";

/// Writes the statements with which a kernel takes up a packet.
pub struct Start {
    /// Until the first filter has judged, the outcomes hold an older batch's.
    pub is_first: bool,
    pub always_parses: bool,
}

impl Start {
    fn with(&self, parse: &str) -> String {
        let outcome = if self.is_first { "pks_begin(&pks_packet)" } else { "PKS_OUTCOMES[pks_index]" };
        format!("packet pks_packet;\nPKS_LOAD(&pks_packet, pks_index);\n{parse}pks_outcome pks_fate = {outcome};\n")
    }

    pub fn parsed(&self) -> String {
        self.with(PARSE)
    }

    /// Enough to tell which filters see it.
    pub fn unparsed(&self) -> String {
        self.with(if self.always_parses { PARSE } else { "" })
    }

    /// What [`Self::with_ports`] does beyond [`Self::unparsed`].
    pub fn finish(&self) -> String {
        if self.always_parses { "" } else { PARSE }.to_owned() + LEND_PORTS
    }

    /// The packet as a filter that gives fragments their ports gets it.
    pub fn with_ports(&self) -> String {
        self.parsed() + LEND_PORTS
    }
}

pub struct Caller<'a> {
    /// Among the filters of its kernel. Nothing says where those are in the chain, so equal kernels have equal text.
    pub index: usize,
    pub link: &'a Link,
    /// For each of its expressions: the parameter that takes it (`None` for `when`), and its index in the chain.
    pub expressions: Vec<(Option<usize>, usize)>,
}

impl<'a> Caller<'a> {
    /// `first` is the kernel's first filter.
    pub fn new(chain: &'a Chain, index: usize, first: usize) -> Self {
        let link = &chain.links[index];
        let parameters = link.expressions().map(|written| written.parameter);
        Self {
            index: index - first,
            link,
            expressions: parameters.zip(chain.expressions_of(index..index + 1)).collect(),
        }
    }

    /// Its index in the chain.
    pub fn number(&self) -> String {
        format!("(pks_first + {})", self.index)
    }

    fn expression(&self, parameter: Option<usize>) -> Option<usize> {
        self.expressions.iter().find(|(ours, _)| *ours == parameter).map(|&(_, number)| number)
    }

    /// One for each of the filter's parameters, then its hit counts and its ballots if it has any.
    pub fn kernel_parameters(&self) -> String {
        let definition = &self.link.definition;
        let declare = |(number, role): (usize, &Role)| match role {
            Role::Scalar(scalar) => format!(", {} pks_arg_{}_{number}", scalar.carrier(), self.index),
            Role::Local(element) => format!(", local {} *pks_arg_{}_{number}", element.spelling, self.index),
            _ => format!(", global uchar *pks_arg_{}_{number}", self.index),
        };
        let hits = definition.rules.map(|_| format!(", global uchar *pks_hits_{}", self.index));
        let ballots = definition.raw.as_ref().map(|_| format!(", global uchar *pks_ballots_{}", self.index));
        let roles = definition.parameters.iter().map(|parameter| &parameter.role);
        roles.enumerate().map(declare).chain(hits).chain(ballots).collect()
    }

    pub fn ballots(&self) -> String {
        format!("((global pks_ballot *)(pks_ballots_{} + PKS_PREAMBLE))", self.index)
    }

    /// The filter's text, with its raw kernel made to take what the generated ones do. Its own parameters become
    /// variables, and every line keeps its number. Calling it instead would leave its local arrays undefined.
    pub fn with_kernel(&self, raw: &RawKernel, name: &str) -> String {
        let (definition, text) = (&self.link.definition, &self.link.definition.source.text);
        let variable = |(number, ours): (usize, &Parameter)| {
            format!(" {} {} = {};", ours.spelling, ours.name, self.argument(number))
        };
        let own = definition.parameters.iter().enumerate().filter(|(_, ours)| ours.implied.is_none());
        let variables: String = own.map(variable).collect();
        let (before, body) = (&text[..raw.head.start], raw.body.unwrap_or(raw.head.end));
        let (between, after) = (&text[raw.head.end..body], &text[body..]);
        let line_ends = "\n".repeat(text[raw.head.clone()].matches('\n').count());
        // A launch with no packets only warms up, perhaps on the state of a chain that is running.
        format!(
            "{before}{name}(PKS_BATCH{}){line_ends}{between} if (!pks_count) return; \
             const packet_batch pks_batch = {{pks_bytes, pks_descriptors, {}, pks_count, pks_port}}; \
             const packet_batch *{} = &pks_batch;{variables}{after}",
            self.kernel_parameters(),
            self.ballots(),
            raw.batch,
        )
    }

    pub fn argument(&self, number: usize) -> String {
        let name = format!("pks_arg_{}_{number}", self.index);
        match &self.link.definition.parameters[number].role {
            // A constant, so that the compiler keeps only this expression's code.
            Role::Scalar(Scalar::Expression) => {
                format!("(expression){{{}, pks_code}}", self.expression(Some(number)).unwrap_or_default())
            }
            Role::Scalar(_) | Role::Local(_) => name,
            Role::Scratch(element) if self.link.definition.raw.is_none() => {
                format!("((global {} *)({name} + PKS_PREAMBLE) + pks_index)", element.spelling)
            }
            Role::State(element) if self.link.definition.parameters[number].is_per_flow => {
                format!(
                    "((global {} *)({name} + PKS_PREAMBLE) + pks_table.tracked[pks_index].answer.slot)",
                    element.spelling
                )
            }
            _ => format!("(global void *)({name} + PKS_PREAMBLE)"),
        }
    }

    pub fn call(&self, function: &Function, lanes: &str) -> String {
        let log = match self.link.settings.wants_fields {
            true => format!("PKS_OPEN_LOG(&pks_packet, {})", self.number()),
            false => "pks_packet.pks_log.events = 0".to_owned(),
        };
        format!("({log}, {})", self.call_with(function, &format!("&pks_packet{lanes}")))
    }

    fn call_with(&self, function: &Function, first: &str) -> String {
        let arguments: String =
            function.parameters.iter().map(|&number| format!(", {}", self.argument(number))).collect();
        format!("{}({first}{arguments})", function.name)
    }

    /// The condition for the filter to see a packet.
    pub fn sees(&self) -> String {
        let when = self.expression(None).map(|number| format!(" && pks_expression_{number}(pks_code, &pks_packet)"));
        self.is_reached() + &when.unwrap_or_default()
    }

    /// Notes the packet's tag for `when`, or else for the arguments.
    pub fn watch_tags(&self, for_when: bool) -> String {
        let watched = self.expressions.iter().filter(|(parameter, _)| parameter.is_none() == for_when);
        let condition = if for_when { format!("if ({}) ", self.is_reached()) } else { String::new() };
        watched
            .map(|(_, number)| {
                format!("{condition}pks_tags_{number} |= pks_tag_of(&pks_packet) & pks_blind_{number}();\n")
            })
            .collect()
    }

    /// The condition for a packet to get as far as the filter's `when`.
    fn is_reached(&self) -> String {
        let settings = &self.link.settings;
        let on = settings.on.map(|ports| format!(" && pks_port < 32 && ({ports}u >> pks_port & 1)"));
        let marked = settings.if_mark.map(|mark| format!(" && (pks_fate.marks & {mark})"));
        format!("pks_fate.fate == PKS_UNDECIDED{}{}", on.unwrap_or_default(), marked.unwrap_or_default())
    }

    /// Every `SCAN`, for a lone lane.
    pub fn scans(&self) -> String {
        self.link.definition.scans.iter().map(|scan| self.call(scan, ", 0, 1") + ";\n").collect()
    }

    /// The batch's requests and the call that answers one, for a filter with a `MAP_STEP`.
    fn map_step(&self) -> Option<(String, String)> {
        let MapStep { function, request } = self.link.definition.map_step.as_ref()?;
        let requests = format!("((global map_request *)(pks_arg_{}_{request} + PKS_PREAMBLE))", self.index);
        Some((requests, self.call_with(function, "&pks_turn")))
    }

    /// Answers all of the batch's requests.
    pub fn take_turns(&self) -> String {
        self.map_step().map(|(requests, step)| format!("PKS_TAKE_TURNS({requests}, {step});\n")).unwrap_or_default()
    }

    /// Makes and answers this packet's request, in a launch that has its packets in order anyway.
    pub fn ask_and_step(&self) -> String {
        let (Some(key), Some((requests, step))) = (&self.link.definition.order_key, self.map_step()) else {
            return String::new();
        };
        format!(
            "map_turn pks_turn = {{0}};\n{};\n\
             if (pks_begin_turn(&pks_turn, {requests}[pks_index])) {requests}[pks_index].answer = {step};\n\
             pks_end_turns(&pks_turn);\n",
            self.call(key, "")
        )
    }

    /// Whether the filter sees the packet, and its verdict.
    pub fn question(&self) -> (String, String) {
        match self.link.definition.raw {
            Some(_) => (self.ballots() + "[pks_index].is_seen", self.ballots() + "[pks_index].given"),
            None if self.link.definition.opening.is_some() => {
                (self.sees(), "pks_opening_verdict(pks_questions, pks_count, pks_index)".into())
            }
            None if self.link.definition.stage.is_some() => {
                let answer = "pks_packet.pks_arrival.own = ((global const verdict *)pks_answers)[pks_index]";
                (self.sees(), format!("({answer}, {})", self.call(&self.link.definition.filter, "")))
            }
            None => (self.sees(), self.call(&self.link.definition.filter, "")),
        }
    }

    pub fn act(&self, verdict: &str) -> String {
        let index = self.index;
        let hits = self.link.definition.rules.map(|_| format!("(global ulong *)(pks_hits_{index} + PKS_PREAMBLE)"));
        format!(
            "const pks_policy pks_settings = {};\n\
             pks_act({verdict}, pks_settings, &pks_packet, &pks_fate, &pks_tally_{index}, &pks_sums, {}, pks_report, pks_events);\n",
            self.policy(),
            hits.as_deref().unwrap_or("0"),
        )
    }

    /// Zeroes the element that a parameter points to.
    pub fn zero(&self, number: usize) -> String {
        match self.link.definition.parameters[number].role.global_element() {
            // Braces would need a zero for each of a vector's lanes.
            Some(element) if element.numeric.is_some() => format!("*{} = 0;\n", self.argument(number)),
            Some(element) => format!("*{} = ({}){{0}};\n", self.argument(number), element.spelling),
            None => String::new(),
        }
    }

    /// What follows the action, for a packet that the filter has seen.
    pub fn tidy_up(&self) -> String {
        let definition = &self.link.definition;
        let is_own_scratch =
            |ours: &Parameter| matches!(ours.role, Role::Scratch(_)) && !definition.is_zeroed_by_host(ours);
        let scratch = definition.parameters.iter().enumerate().filter(|(_, ours)| is_own_scratch(ours));
        let reparse = definition.writes_packet.then(|| format!("PKS_LOAD(&pks_packet, pks_index);\n{PARSE}"));
        scratch.map(|(number, _)| self.zero(number)).chain(reparse).collect()
    }

    pub fn judge_alone(&self, task: Task, layout: Layout) -> String {
        let passes = match task {
            Task::JudgeInOneLine => self.ask_and_step(),
            _ if layout == Layout::Runs && self.link.definition.order_key.is_none() => self.scans(),
            _ => String::new(),
        };
        let (watch_when, watch_arguments) = (self.watch_tags(true), self.watch_tags(false));
        let (sees, verdict) = self.question();
        let (before, after) = self.note_lasting();
        format!(
            "{before}{watch_when}if ({sees}) {{\n{watch_arguments}{passes}verdict pks_verdict = {verdict};\n{after}{}{}}}\n",
            self.act("pks_verdict"),
            self.tidy_up()
        )
    }

    /// What comes before the filter, and between its verdict and the action, to say whether the outcome lasts.
    fn note_lasting(&self) -> (String, &'static str) {
        let (lasting, is_reached) = (self.link.lasting(), self.is_reached());
        let wavers = match (lasting, self.link.follows_both_directions()) {
            (Lasting::Never(_), true) => "true".to_owned(),
            (Lasting::Never(_), false) => is_reached,
            (_, true) => format!("!({is_reached})"),
            (_, false) => "false".to_owned(),
        };
        let after = match lasting {
            Lasting::OnceMatched => "pks_waver_if(pks_verdict == NEXT, &pks_fate);\n",
            Lasting::ByHost => "pks_await_host(&pks_fate);\n",
            _ => "",
        };
        (format!("pks_waver_if({wavers}, &pks_fate);\n"), after)
    }

    fn policy(&self) -> String {
        let (settings, action) = (&self.link.settings, self.link.settings.action);
        let (kind, to) = match action.decision {
            None => ("PKS_NEXT", 0),
            Some(Decision::Drop) => ("PKS_DROP", 0),
            Some(Decision::Forward) => ("PKS_FORWARD", 0),
            Some(Decision::To(ports)) => ("PKS_STEER", ports),
        };
        let flags = [self.link.reports_matches(), settings.records_matches, settings.invert, settings.dry_run];
        let flags = flags.map(|flag| flag.to_string()).join(", ");
        format!("{{{}, {kind}, {to}u, {}u, {}, {flags}}}", self.number(), action.copies, action.marks)
    }
}
