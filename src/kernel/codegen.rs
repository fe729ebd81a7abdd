//! Writes the kernels that call users' filters. `launch.h` has their building blocks.
//!
//! Only numbers and the filters' own text go into this source. That text starts with the config's defines.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;

use super::buffers::PREAMBLE;
use super::caller::{Caller, LEND_PORTS, Start};
use super::target::{Layout, Share, Target};
use super::tasks::{Step, Task};
use super::{flows, lines};
use crate::batch::{Event, MAX_FILTERS};
use crate::config::BalanceBy;
use crate::expression::Translation;
use crate::filter::{Chain, Definition, bundled};

/// The name of the kernel for a program's step.
pub fn kernel_name(step: usize) -> String {
    format!("pks_step_{step}")
}

/// A kernel that stores the size of one of a filter's types.
pub fn size_probe(definition: &Definition, spelling: &str) -> String {
    let (header, source, name) = (bundled::header(), definition.text_without_kernel(), kernel_name(0));
    let no_expressions = Translation::default().source(0..0);
    format!(
        "{header}{no_expressions}{source}\n\nkernel void {name}(global uint *pks_size) {{ *pks_size = sizeof({spelling}); }}\n"
    )
}

/// The source for some neighbours in the chain, and each step's kernel. Steps that are alike share one.
pub fn program(
    chain: &Chain,
    filters: Range<usize>,
    steps: &[Step],
    expressions: &Translation,
    target: Target,
) -> (String, Vec<String>) {
    let constants = [
        ("MAX_FILTERS", MAX_FILTERS),
        ("PREAMBLE", PREAMBLE),
        ("NO_FILTER", Event::NO_FILTER.into()),
        ("FIELDS_PER_PACKET", Event::FIELDS_PER_PACKET),
        ("SPARE_FIELDS", Event::SPARE_FIELDS),
        ("DEVICE", target.share.index),
        ("DEVICES", target.share.count),
        ("DIVIDES_HOSTS", chain.asks_host().into()),
        ("BALANCES", chain.balance_by.is_some().into()),
        ("BALANCE_BY_FLOW", (chain.balance_by == Some(BalanceBy::Flow)).into()),
        ("LIVE", target.is_live.into()),
        ("OFFLOADS", (chain.offloads && target.is_live).into()),
        ("TUNNELS", chain.tunnels.into()),
        ("DRY_RUN", chain.dry_run.into()),
        ("DEFAULT_DROP", chain.default_drop.into()),
        ("EGRESS_PORTS", chain.egress_ports as usize),
    ];
    let mut text: String = constants.iter().map(|(name, value)| format!("#define PKS_{name} {value}u\n")).collect();
    if target.layout() == Layout::Wide {
        text += "#define PKS_WIDE\n";
    }
    text += &bundled::header();
    text += concat!("#line 1 \"pktsieve/launch.h\"\n", include_str!("launch.h"));
    if steps.iter().any(|step| step.task == Task::JoinLines) {
        text += &lines::header(target.layout());
    }
    if steps.iter().any(|step| step.uses_flows) {
        text += &flows::headers();
    }
    text += &expressions.source(chain.expressions_of(filters.clone()));
    let links = &chain.links[filters.clone()];
    for (index, link) in links.iter().enumerate() {
        if let Some((raw, step)) =
            link.definition.raw.as_ref().zip(steps.iter().position(|step| step.task == Task::Raw))
        {
            text +=
                &Caller::new(chain, filters.start + index, filters.start + index).with_kernel(raw, &kernel_name(step));
        } else if !links[..index].iter().any(|earlier| earlier.definition.source.text == link.definition.source.text) {
            text += &link.definition.source.text;
        }
        text += "\n\n";
    }
    // PoCL caches its log by the preprocessed source, and would repeat the old file and line of a warning that moved.
    let mut hasher = DefaultHasher::new();
    links.iter().for_each(|link| link.definition.source.text.hash(&mut hasher));
    text += &format!("#line 1 \"pktsieve/generated\"\nenum {{ pks_text_{:x} }};\n", hasher.finish());
    let (mut written, mut names) = (HashMap::new(), Vec::new());
    for (number, step) in steps.iter().enumerate() {
        let name = kernel_name(number);
        let write = |rest: &String| {
            text += &format!("kernel void {name}{rest}");
            name.clone()
        };
        names.push(match step.task {
            Task::Raw => name.clone(),
            _ => written.entry(kernel(chain, step, target)).or_insert_with_key(write).clone(),
        });
    }
    (text, names)
}

/// What follows its name.
fn kernel(chain: &Chain, step: &Step, target: Target) -> String {
    let (layout, share) = (target.layout(), target.share);
    let calls: Vec<Caller> = step.filters.clone().map(|index| Caller::new(chain, index, step.filters.start)).collect();
    let parameters: String = calls.iter().map(Caller::kernel_parameters).collect();
    let (is_first, is_last) = (step.filters.start == 0, step.filters.end == chain.links.len());
    // The warning about expressions that cannot see into tunnels needs the parser too.
    let always_parses = (is_first && share != Share::ALL) || chain.tunnels;
    let only_judges = |call: &Caller| step.task == Task::Judge && call.link.definition.map_step.is_some();
    let parses =
        (is_last && chain.balance_by.is_some()) || calls.iter().any(|call| call.link.needs_parser(only_judges(call)));
    let opening = Start { is_first, always_parses };
    let shared_start = if parses { opening.parsed() } else { opening.unparsed() };
    let show_flow =
        calls.first().map(|first| first.show_flow(matches!(step.task, Task::Prepass(_)))).unwrap_or_default();
    let has_ports = calls.first().is_some_and(|first| first.link.flows.fragments);
    let start = if step.uses_flows && has_ports { opening.with_ports() + &show_flow } else { shared_start.clone() };
    let each = "PKS_EACH_PACKET(pks_index)";
    let body = match (step.task, calls.first()) {
        (Task::Prepass(pass), Some(only)) => {
            let call = only.call(&only.link.definition.prepasses[pass], "");
            format!("{each} {{\n{start}if ({}) {call};\n}}\n", only.is_asked())
        }
        (Task::Scan(pass), Some(only)) => {
            let call =
                only.call(&only.link.definition.scans[pass], ", (uint)get_global_id(0) & (pks_share - 1), pks_share");
            let index = "uint pks_index = (uint)get_global_id(0) / pks_share;\nif (pks_index >= pks_count) return;\n";
            format!("{index}{start}if ({}) {call};\n", only.is_asked())
        }
        (Task::JoinLines, Some(only)) => {
            let key: String = only.link.definition.order_key.iter().map(|key| only.call(key, "")).collect();
            let scans = if layout == Layout::Runs { only.scans() } else { String::new() };
            // Packets that the filter does not see still need their outcome written, by any line.
            format!(
                "{each} {{\n{start}uint pks_key = pks_index;\nif ({}) {{\n{scans}pks_key = {key};\n}}\n\
                 pks_join_line(pks_order, pks_index, pks_key);\n}}\n",
                only.is_asked()
            )
        }
        (Task::Select, Some(only)) => {
            format!(
                "{each} {{\n{start}{}[pks_index] = (pks_ballot){{NEXT, {}}};\n}}\n",
                only.ballots(),
                only.is_asked()
            )
        }
        (Task::LinkLines, _) => format!("{each}\npks_link_line(pks_order, pks_index, pks_count);\n"),
        (Task::TakeTurns, Some(only)) => only.take_turns(),
        (Task::Flow(task), Some(only)) => flows::body(task, only, &opening, layout),
        _ => {
            let is_unread = !parses && !always_parses && calls.iter().all(|call| call.expressions.is_empty());
            let each = match step.task {
                Task::JudgeInOrder if layout == Layout::Wide => "PKS_EACH_PACKET_BY_TURNS(pks_index)",
                Task::JudgeInOrder => "PKS_EACH_PACKET_IN_LINE(pks_index)",
                _ if is_unread => "PKS_EACH_UNREAD_PACKET(pks_index)",
                _ => each,
            };
            judge(&calls, step.task, each, &shared_start, layout, is_last)
        }
    };
    let (batch, open) = if step.uses_flows { (flows::BATCH_PARAMETERS, flows::OPEN) } else { ("PKS_BATCH", "") };
    format!("({batch}{parameters})\n{{\n{open}{body}}}\n")
}

fn judge(calls: &[Caller], task: Task, each: &str, start: &str, layout: Layout, is_last: bool) -> String {
    let per_filter = |line: &dyn Fn(&Caller) -> String| calls.iter().map(line).collect::<String>();
    let tallies = per_filter(&|call| format!("pks_filter_tally pks_tally_{} = {{0}};\n", call.index));
    let filters = per_filter(&|call| judge_one(call, task, layout));
    let publish = per_filter(&|call| {
        format!("pks_publish_filter(pks_report->filters + {}, pks_tally_{});\n", call.number(), call.index)
    });
    let watched = || calls.iter().flat_map(|call| &call.expressions).map(|(_, number)| number);
    let tags: String = watched().map(|number| format!("uint pks_tags_{number} = 0;\n")).collect();
    let report =
        |number| format!("pks_report_tags(pks_tags_{number}, {number}, pks_warned, pks_report, pks_events);\n");
    let report_tags: String = watched().map(report).collect();
    let (settle, publish_unread) = match is_last {
        true => (
            "pks_settle(&pks_packet, &pks_fate, &pks_sums);\n\
             pks_count_unread(pks_bytes, pks_descriptors, pks_index, &pks_packet, &pks_fate, pks_report, &pks_missed);\n",
            "pks_publish_unread(pks_report, &pks_missed);\n",
        ),
        false => ("", ""),
    };
    let mut work = format!("{filters}{settle}PKS_OUTCOMES[pks_index] = pks_fate;\n");
    if (task, layout) == (Task::JudgeInOrder, Layout::Wide) {
        work = format!("PKS_IN_TURN {{\n{work}}}\n");
    }
    format!(
        "pks_totals pks_sums = {{0}};\npks_unread pks_missed = {{0}};\n{tallies}{tags}\
         {each} {{\n{start}{work}}}\n\
         {publish}{publish_unread}{report_tags}pks_publish_totals(&pks_report->totals, pks_sums);\n"
    )
}

fn judge_one(call: &Caller, task: Task, layout: Layout) -> String {
    let judge = if call.link.flows.has_notes {
        call.judge_evaluated()
    } else {
        call.show_flow(false) + &call.judge_alone(task, layout)
    };
    if !call.link.flows.fragments {
        return judge;
    }
    format!(
        "{{\nuchar pks_protocol = pks_packet.protocol;\n{LEND_PORTS}{judge}pks_return_ports(&pks_packet, pks_protocol);\n}}\n"
    )
}
