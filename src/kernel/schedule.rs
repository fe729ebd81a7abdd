//! Which filters share a program, and which launches a chain takes.

use std::ops::Range;

use super::target::Layout;
use super::tasks::{FlowTask, Step, Task};
use crate::filter::{Chain, Definition, FlowUse, Link, Role, Scalar};

/// Every device takes 1,024 bytes of kernel arguments, and the batch needs some of them.
const ARGUMENT_BYTES: usize = 900;
const FLOW_ARGUMENT_BYTES: usize = 112;

/// Cuts the chain into runs of neighbours that can be compiled together.
pub fn programs(chain: &Chain) -> Vec<Range<usize>> {
    let mut programs = Vec::new();
    let mut start = 0;
    for (index, link) in chain.links.iter().enumerate().skip(1) {
        let together = &chain.links[start..=index];
        let fits = together.iter().map(argument_bytes).sum::<usize>() <= ARGUMENT_BYTES;
        if !fits || !together.iter().all(|other| can_share(&other.definition, &link.definition)) {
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
    let flows = if link.flows.fragments { FLOW_ARGUMENT_BYTES } else { 0 };
    8 + flows + link.definition.parameters.iter().map(|parameter| size(&parameter.role)).sum::<usize>()
}

/// The launches for one program's filters. Neighbours share a launch, and so one parse, where they can.
pub fn steps(chain: &Chain, filters: Range<usize>, layout: Layout) -> Vec<Step> {
    let mut steps: Vec<Step> = Vec::new();
    for index in filters.clone() {
        let definition = &chain.links[index].definition;
        let uses_flows = chain.links[index].flows.fragments;
        let mut tasks: Vec<Task> = (0..definition.prepasses.len()).map(Task::Prepass).collect();
        if layout == Layout::Wide {
            tasks.extend((0..definition.scans.len()).map(Task::Scan));
        }
        if definition.raw.is_some() {
            tasks.extend([Task::Select, Task::Raw]);
        }
        match (&definition.order_key, layout) {
            (None, _) => tasks.push(Task::Judge),
            (Some(_), Layout::Runs) => tasks.push(Task::JudgeInOrder),
            (Some(_), Layout::Wide) => tasks.extend([Task::JoinLines, Task::LinkLines, Task::JudgeInOrder]),
        }
        let tasks = with_flows(chain, index, layout, tasks);
        // A filter sees all that an earlier one writes to a shared buffer for the batch.
        let waits_for = |step: &Step| {
            chain.links[step.filters.clone()].iter().any(|earlier| chain.links[index].shares_whole_buffer_with(earlier))
        };
        match steps.last_mut() {
            Some(last) if last.task == Task::Judge && tasks == [Task::Judge] && !waits_for(last) => {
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
    let (link, is_wide) = (&chain.links[index], layout == Layout::Wide);
    let starts_flows = chain.first_with(FlowUse::has_flows) == Some(index);
    let starts_fragments = chain.first_with(|uses| uses.fragments) == Some(index);
    let joins_flows = starts_flows && starts_fragments && is_wide;
    let tracking = [
        (starts_fragments, FlowTask::FindFragments),
        (starts_fragments, FlowTask::TrackDatagrams { joins_flows }),
        (starts_flows && !joins_flows, FlowTask::JoinFlows),
        (starts_flows, FlowTask::TrackFlows),
    ];
    let mut last = Vec::new();
    if link.flows.has_flows() {
        let is_ordered = own.pop() == Some(Task::JudgeInOrder);
        if link.flows.stream.is_some() {
            own.retain(|task| !matches!(task, Task::Scan(_)));
            last.extend([FlowTask::Plan, FlowTask::Hold, FlowTask::JoinTexts]);
            last.extend((0..link.definition.scans.len()).filter(|_| is_wide).map(FlowTask::Scan));
        }
        last.extend(is_evaluated_ahead(link, layout).then_some(FlowTask::Evaluate { is_ordered }));
        last.push(FlowTask::Judge);
    }
    let tracking = tracking.into_iter().filter_map(|(is_needed, task)| is_needed.then_some(Task::Flow(task)));
    tracking.chain(own).chain(last.into_iter().map(Task::Flow)).collect()
}

/// Whether a filter is called in a launch before the one that goes by flow: to keep an order of its own, or to
/// keep its work spread over the device.
pub fn is_evaluated_ahead(link: &Link, layout: Layout) -> bool {
    let definition = &link.definition;
    let is_in_turn = definition.has_flow_state() || link.flows.stream.is_some() || definition.raw.is_some();
    link.flows.has_flows() && !is_in_turn && (definition.order_key.is_none() || layout == Layout::Wide)
}
