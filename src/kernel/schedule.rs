//! Which filters share a program, and which launches a chain takes.

use std::ops::Range;

use super::target::{Layout, Target};
use super::tasks::{FlowTask, Order, Question, Step, Task};
use crate::filter::{Chain, Definition, FlowUse, Link, Parameter, Role, Scalar};

/// Every device takes 1,024 bytes of kernel arguments, and the batch needs some of them.
const ARGUMENT_BYTES: usize = 900;
const FLOW_ARGUMENT_BYTES: usize = 80;
/// With so few, the others are busy reading, and sorting packets into lines would cost more than it saves.
const MOST_CORES_IN_ONE_LINE: usize = 2;

/// Cuts the chain into runs of neighbours that can be compiled together.
pub fn programs(chain: &Chain) -> Vec<Range<usize>> {
    let mut programs = Vec::new();
    let mut start = 0;
    for (index, link) in chain.links.iter().enumerate().skip(1) {
        let together = &chain.links[start..=index];
        if !together.iter().all(|other| can_share(&other.definition, &link.definition)) {
            programs.push(start..index);
            start = index;
        }
    }
    programs.push(start..chain.links.len());
    programs
}

fn can_share(first: &Definition, second: &Definition) -> bool {
    let disjoint =
        first.names.as_ref().zip(second.names.as_ref()).is_some_and(|(ours, theirs)| ours.is_disjoint(theirs));
    let builds_alike = first.options == second.options && first.raw.is_none() && second.raw.is_none();
    builds_alike && (disjoint || first.source.text == second.source.text)
}

fn argument_bytes(link: &Link) -> usize {
    let size = |role: &Role| match role {
        // Twice the size leaves room for alignment.
        Role::Scalar(Scalar::Number(numeric)) if numeric.size() > 8 => 2 * numeric.size(),
        _ => 8,
    };
    let flows = if link.asks_host() { FLOW_ARGUMENT_BYTES } else { 0 };
    8 + flows + link.definition.parameters.iter().map(|parameter| size(&parameter.role)).sum::<usize>()
}

/// The launches for one program's filters. Neighbours share a launch, and so one parse, where they can.
pub fn steps(chain: &Chain, filters: Range<usize>, target: Target) -> Vec<Step> {
    let (mut steps, layout) = (Vec::<Step>::new(), target.layout());
    for index in filters.clone() {
        let definition = &chain.links[index].definition;
        let uses_flows = chain.links[index].asks_host();
        let mut tasks: Vec<Task> = (0..definition.prepasses.len()).map(Task::Prepass).collect();
        if layout == Layout::Wide {
            tasks.extend((0..definition.scans.len()).map(Task::Scan));
        }
        if definition.raw.is_some() {
            tasks.extend([Task::Select, Task::Raw]);
        }
        let has_passes = !(definition.prepasses.is_empty() && definition.scans.is_empty());
        match (&definition.order_key, layout) {
            (None, _) => tasks.push(Task::Judge),
            (Some(_), Layout::Runs) if target.cores <= MOST_CORES_IN_ONE_LINE && !has_passes => {
                tasks.push(Task::JudgeInOneLine)
            }
            (Some(_), Layout::Runs) => tasks.extend([Task::JoinLines, Task::JudgeInOrder]),
            (Some(_), Layout::Wide) => tasks.extend([Task::JoinLines, Task::LinkLines, Task::JudgeInOrder]),
        }
        // Where flows are remembered, the step is taken along with the call to the filter.
        if definition.map_step.is_some()
            && !chain.links[index].flows.has_notes
            && tasks.pop_if(|last| *last == Task::JudgeInOrder).is_some()
        {
            tasks.extend([Task::TakeTurns, Task::Judge]);
        }
        let tasks = with_flows(chain, index, layout, tasks);
        // A filter sees all that an earlier one writes to a shared buffer for the batch.
        let waits_for = |step: &Step| {
            chain.links[step.filters.clone()].iter().any(|earlier| chain.links[index].shares_whole_buffer_with(earlier))
        };
        let fits = |step: &Step| {
            chain.links[step.filters.start..=index].iter().map(argument_bytes).sum::<usize>() <= ARGUMENT_BYTES
        };
        match steps.last_mut() {
            Some(last)
                if last.task == Task::Judge
                    && tasks == [Task::Judge]
                    && fits(last)
                    && !waits_for(last)
                    && !chain.is_traced =>
            {
                last.filters.end += 1;
                last.uses_flows |= uses_flows;
            }
            _ => steps.extend(tasks.into_iter().map(|task| Step {
                task,
                filters: index..index + 1,
                uses_flows: uses_flows && task != Task::Raw,
            })),
        }
    }
    if steps.is_empty() {
        steps.push(Step { task: Task::Judge, filters, uses_flows: false });
    }
    steps
}

/// A filter's tasks, from those that it would have without flows.
fn with_flows(chain: &Chain, index: usize, layout: Layout, mut own: Vec<Task>) -> Vec<Task> {
    let link = &chain.links[index];
    let (order, is_stream) = (order(link), link.flows.stream.is_some());
    let follows_rewriter = chain.links[..index].iter().any(|earlier| earlier.definition.writes_packet);
    let whole = Question {
        filter: index,
        has_own_table: false,
        is_for_stage: false,
        joins_fragments: chain.first_with(|uses| uses.fragments) == Some(index),
        tracks_flows: chain.first_with(FlowUse::has_flows) == Some(index),
        is_for_filter: is_stream || link.definition.counts_flows || order == Some(Order::ByFlow),
        has_texts: is_stream,
        needs_bytes: chain.has_streams() && follows_rewriter,
    };
    let exchange = |question: Question| {
        let is_needed = question.joins_fragments || question.tracks_flows || question.is_for_filter;
        [FlowTask::Ask(question), FlowTask::Take(question)].into_iter().filter(move |_| is_needed).map(Task::Flow)
    };
    let mut tasks: Vec<Task> = Vec::new();
    if link.definition.opening.is_some() {
        tasks.extend(exchange(Question::about_openings(index, follows_rewriter)));
    }
    if link.definition.stage.is_some() {
        let question =
            Question { is_for_stage: true, has_texts: false, ..Question::about_openings(index, follows_rewriter) };
        tasks.extend([FlowTask::Ask(question), FlowTask::Mark, FlowTask::Take(question)].map(Task::Flow));
    }
    if is_stream {
        // Texts may come in several rounds, and a pre-pass needs the whole batch before the first.
        own.retain(|task| matches!(task, Task::Prepass(_)));
        let (joins_fragments, tracks_flows) =
            (whole.joins_fragments && own.is_empty(), whole.tracks_flows && own.is_empty());
        if !own.is_empty() {
            tasks.extend(exchange(Question { is_for_filter: false, has_texts: false, ..whole }));
        }
        tasks.extend(own.into_iter().chain(exchange(Question { joins_fragments, tracks_flows, ..whole })));
        let scans = (0..link.definition.scans.len()).filter(|_| has_scan_launches(link, layout));
        tasks.extend(scans.map(|pass| Task::Flow(FlowTask::Scan(pass))));
    } else {
        own.pop_if(|_| order.is_some());
        tasks.extend(exchange(whole).chain(own));
    }
    tasks.extend(order.into_iter().flat_map(|order| [Task::Flow(FlowTask::Evaluate(order)), Task::Judge]));
    tasks
}

/// For a filter that remembers flows.
fn order(link: &Link) -> Option<Order> {
    let definition = &link.definition;
    let has_effects = || {
        let is_written = |ours: &&Parameter| matches!(ours.role, Role::State(_)) || definition.is_zeroed_by_host(ours);
        definition.writes_packet || definition.parameters.iter().filter(is_written).any(|ours| ours.implied.is_none())
    };
    link.flows.has_notes.then(|| match definition.order_key {
        Some(_) => Order::ByKey,
        None if definition.has_flow_state() || (link.flows.stream.is_some() && has_effects()) => Order::ByFlow,
        None => Order::Any,
    })
}

/// Whether a filter that remembers flows has its scans in launches before the one that calls it.
pub fn has_scan_launches(link: &Link, layout: Layout) -> bool {
    let order = order(link);
    layout == Layout::Wide
        || order == Some(Order::ByKey)
        || (link.flows.stream.is_some() && order == Some(Order::ByFlow))
}

/// Whether a batch may go as far as its first question while the batch before it is still being answered.
pub fn can_run_ahead(chain: &Chain) -> bool {
    let (early, late) = chain.links.split_at(chain.links.iter().position(Link::asks_host).unwrap_or(0));
    let has_lines = |links: &[Link]| links.iter().any(|link| link.definition.order_key.is_some());
    let shares = |link: &Link| {
        link.definition.parameters.iter().any(|ours| ours.shared.is_some() || link.definition.is_zeroed_by_host(ours))
    };
    !(chain.is_traced || early.iter().any(shares) || (has_lines(early) && has_lines(late)))
}

pub fn takes_turns(chain: &Chain, step: &Step) -> bool {
    // Looking at each packet alone is most of such a filter's work, and touches no state.
    let only_surveys = matches!(step.task, Task::Flow(FlowTask::Ask(question)) if question.has_own_table)
        && chain.links[step.filters.start].definition.opening.is_some();
    !only_surveys && step.filters.clone().any(|filter| chain.takes_turns(filter))
}
