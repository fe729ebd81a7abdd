//! Everything that a device needs to judge with a chain.

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::buffers::{Buffer, BufferId, BufferList, Elements, FilterBuffers};
use super::codegen;
use super::flows::{FlowLayout, FlowPlan};
use super::launch::{Argument, BatchSize, Group, Items, KernelLimits, Launch, MOST_ITEMS, Program, product};
use super::lines::{self, LINE_LANES};
use super::schedule;
use super::target::{Layout, Target};
use super::tasks::{FlowTask, Order, Step, Task};
use crate::batch::OutputLabel;
use crate::error::{Error, Result};
use crate::expression::Translation;
use crate::filter::{Amount, Bindings, Bound, Chain, ChainParameter, Definition, RawKernel, Role};
use crate::text::quote;

/// The size of a `pks_ballot` in `batch.h`.
const BALLOT: usize = 16;

/// What a device needs to know of a chain, beside its programs.
#[derive(Serialize, Deserialize)]
pub struct DevicePlan<'a> {
    #[serde(skip)]
    pub buffers: Vec<Buffer<'a>>,
    /// Zeroed before each batch. Each comes with whether it has an element a packet.
    pub transients: Vec<(Elements, bool)>,
    /// Fetched after each batch, by label.
    pub outputs: Vec<Elements>,
    pub output_labels: Arc<[OutputLabel]>,
    /// For one batch.
    pub most_events: usize,
    /// The room for a batch's questions, and for their answers.
    pub mailbox: [usize; 2],
    pub has_stage: bool,
    pub writes_packets: bool,
    /// Whether the launches before the first question need not wait for the rest of the batch before.
    pub runs_ahead: bool,
}

impl DevicePlan<'_> {
    pub fn without_buffers(&self) -> DevicePlan<'static> {
        let Self { most_events, mailbox, has_stage, writes_packets, runs_ahead, .. } = *self;
        DevicePlan {
            buffers: Vec::new(),
            transients: self.transients.clone(),
            outputs: self.outputs.clone(),
            output_labels: Arc::clone(&self.output_labels),
            most_events,
            mailbox,
            has_stage,
            writes_packets,
            runs_ahead,
        }
    }
}

/// A chain's buffers, and the source of its [`Program`]s.
pub struct LaunchPlan<'a> {
    pub device: DevicePlan<'a>,
    pub filters: Vec<FilterBuffers>,
    chain: &'a Chain,
    bindings: &'a Bindings,
    expressions: &'a Translation,
    target: Target,
    /// `PKS_BATCH` in `launch.h`, but for its last.
    common: [Argument; 10],
    flows: Option<FlowLayout>,
    /// By filter, for raw kernels: which packets they see, and their verdicts.
    ballots: Vec<Option<BufferId>>,
}

impl<'a> LaunchPlan<'a> {
    pub fn new(chain: &'a Chain, bindings: &'a Bindings, expressions: &'a Translation, target: Target) -> Result<Self> {
        let (mut list, packets) = (BufferList { target, buffers: Vec::new() }, target.capacity.packets);
        let (mut filters, mut ballots) = (Vec::new(), Vec::new());
        for (link, binding) in chain.links.iter().zip(&bindings.0) {
            let add = |_| list.add(list.private_id(), link, "verdicts", Vec::new().into(), packets as u64, BALLOT);
            ballots.push(link.definition.raw.as_ref().map(add).transpose()?.map(|ballots| ballots.buffer));
            filters.push(list.add_filter(link, binding)?);
        }
        let flows = FlowLayout::new(&mut list, chain, bindings)?;
        let has_lines = chain.links.iter().any(|link| link.definition.order_key.is_some());
        let order_words = if has_lines { lines::words(target.layout(), packets) } else { 0 };
        let (watched, code) =
            (chain.expressions_of(0..chain.links.len()).len(), bytemuck::cast_slice(&expressions.interpreted));
        let order = Argument::Buffer(list.add_private(order_words * size_of::<u32>(), &[]));
        let warned = Argument::Buffer(list.add_private(watched * size_of::<u32>(), &[]));
        let code = Argument::Buffer(list.add_private(code.len(), code));

        let (mut transients, mut outputs, mut labels) = (Vec::<(Elements, bool)>::new(), Vec::new(), Vec::new());
        for ChainParameter { slot, link, parameter } in chain.parameters() {
            let elements = filters[slot.filter].parameters[slot.parameter];
            let Some(elements) = elements.filter(|_| link.definition.is_zeroed_by_host(parameter)) else { continue };
            let is_per_packet = matches!(parameter.role, Role::Scratch(_));
            if transients.iter().all(|(other, _)| other.buffer != elements.buffer) {
                transients.push((elements, is_per_packet));
            }
            if parameter.is_output {
                let whole = elements.size * if is_per_packet { 1 } else { elements.count };
                let size = link.fetched_bytes(parameter, whole, elements.size)?;
                labels.push(OutputLabel { filter: slot.filter, parameter: slot.parameter, size, is_per_packet });
                outputs.push(elements);
            }
        }
        let plans = flows.iter().flat_map(|flows| &flows.plans);
        let largest = |size: fn(&FlowPlan) -> usize| plans.clone().map(size).max().unwrap_or(1);
        let device = DevicePlan {
            buffers: list.buffers,
            transients,
            outputs,
            output_labels: labels.into(),
            most_events: chain.most_events(packets) + watched,
            mailbox: [largest(|plan| plan.question_size), largest(|plan| plan.answer_size)],
            has_stage: plans.clone().any(|plan| plan.stage.is_some()),
            writes_packets: chain.writes_packets(),
            runs_ahead: schedule::can_run_ahead(chain),
        };
        use Argument::*;
        Ok(Self {
            device,
            filters,
            chain,
            bindings,
            expressions,
            target,
            common: [Bytes, Descriptors, Report, Events, order, warned, code, PacketCount, Port, Lanes],
            flows,
            ballots,
        })
    }

    /// One for each flow table; none for a chain that asks the host nothing.
    pub fn flows(&self) -> &[FlowPlan] {
        self.flows.as_ref().map_or(&[], |flows| &flows.plans)
    }

    /// The runs of neighbours that can be one program each, unless the compiler finds that their names clash.
    pub fn neighbours(&self) -> Vec<Range<usize>> {
        schedule::programs(self.chain)
    }

    pub fn program(&self, filters: Range<usize>) -> Result<Program> {
        let steps = schedule::steps(self.chain, filters.clone(), self.target);
        let options = self.chain.links.get(filters.start).map(|first| first.definition.options.clone());
        let (source, kernels) = codegen::program(self.chain, filters, &steps, self.expressions, self.target);
        let launches = steps.iter().zip(kernels).map(|(step, kernel)| self.launch(kernel, step));
        Ok(Program { source, options: options.unwrap_or_default(), launches: launches.collect::<Result<_>>()? })
    }

    /// Refuses a launch of this filter's raw kernel that the device cannot make.
    pub fn check_raw(&self, filter: usize, launch: &Launch, limits: &KernelLimits) -> Result<()> {
        let full =
            BatchSize { packets: self.target.capacity.packets, bytes: self.target.capacity.bytes, compute_units: 1 };
        let too_many = || {
            (product(&launch.items(full, &launch.group_within(limits.largest_group))) > MOST_ITEMS).then(|| {
                format!("a full batch takes over {MOST_ITEMS} work-items; lower its WORK_RANGE, or batch_size")
            })
        };
        launch.misfit(limits).or_else(too_many).map_or(Ok(()), |why| Err(self.refusal(filter, &why)))
    }

    fn refusal(&self, filter: usize, why: &str) -> Error {
        let link = &self.chain.links[filter];
        link.settings.place.invalid(format!("the kernel {}: {why}", quote(&link.name)))
    }

    fn launch(&self, kernel: String, step: &Step) -> Result<Launch> {
        let (first, flows) = (step.filters.start, self.flows.as_ref().filter(|_| step.uses_flows));
        let mut arguments = self.common.to_vec();
        arguments.push(Argument::First(first));
        let has_own_table = matches!(step.task, Task::Flow(FlowTask::Ask(asked)) if asked.has_own_table)
            || matches!(step.task, Task::Flow(FlowTask::Take(asked)) if asked.has_own_table);
        arguments.extend(flows.iter().flat_map(|flows| flows.arguments(first, has_own_table)));
        for filter in step.filters.clone() {
            let values = self.bindings.0[filter].values.iter().zip(&self.filters[filter].parameters);
            arguments.extend(values.filter_map(|(value, elements)| match &**value {
                Bound::Scalar(bytes) => Some(Argument::Scalar(bytes.clone())),
                Bound::Local { bytes } => Some(Argument::Local(*bytes)),
                _ => elements.map(|elements| Argument::Buffer(elements.buffer)),
            }));
            let hits = self.filters[filter].hits.map(|hits| hits.buffer);
            arguments.extend(hits.into_iter().chain(self.ballots[filter]).map(Argument::Buffer));
        }
        let raw = self.chain.links.get(first).and_then(|link| link.definition.raw.as_ref());
        let (items, group) = match raw.filter(|_| step.task == Task::Raw) {
            Some(raw) => self.raw_shape(first, raw).map_err(|why| self.refusal(first, &why))?,
            None => match items(step.task, self.target.layout()) {
                Items::Lines => (Items::Lines, Group::AtMost(self.target.work_group.min(LINE_LANES))),
                items => (items, Group::AtMost(self.target.work_group)),
            },
        };
        let question = if let Task::Flow(FlowTask::Take(question)) = step.task { Some(question) } else { None };
        let is_in_rounds = matches!(step.task, Task::Flow(FlowTask::Scan(_) | FlowTask::Evaluate(_)))
            && self.chain.links[first].flows.stream.is_some();
        let takes_turns = schedule::takes_turns(self.chain, step);
        Ok(Launch { kernel, filter: first, arguments, group, items, question, is_in_rounds, takes_turns })
    }

    fn raw_shape(&self, filter: usize, raw: &RawKernel) -> std::result::Result<(Items, Group), String> {
        let bind = |amount: &Amount| {
            amount.bound(&self.chain.links[filter].definition.parameters, &self.bindings.0[filter].values)
        };
        let range: Vec<Amount> = raw.range.iter().map(bind).collect::<std::result::Result<_, _>>()?;
        let mut group = vec![1; range.len()];
        for (side, amount) in group.iter_mut().zip(&raw.group) {
            *side = bind(amount)?.value(0, 0);
        }
        Ok((Items::Range(range), Group::Exactly(group)))
    }
}

fn items(task: Task, layout: Layout) -> Items {
    match (layout, task) {
        // A flow's verdict may come from a packet with another key.
        (Layout::Runs, Task::Flow(FlowTask::Evaluate(Order::ByKey))) => Items::One,
        (_, Task::JudgeInOneLine) => Items::One,
        (Layout::Runs, Task::JudgeInOrder | Task::TakeTurns) => Items::Cores,
        (Layout::Runs, _) => Items::Runs,
        (Layout::Wide, Task::Scan(_) | Task::Flow(FlowTask::Scan(_) | FlowTask::Mark)) => Items::PerLane,
        (Layout::Wide, Task::JudgeInOrder | Task::TakeTurns | Task::Flow(FlowTask::Evaluate(Order::ByKey))) => {
            Items::Lines
        }
        (Layout::Wide, Task::Flow(FlowTask::Take(question))) if question.has_texts && !question.has_own_table => {
            Items::PerLane
        }
        (Layout::Wide, _) => Items::PerPacket,
    }
}

/// A program that reports the size of one of a filter's types.
pub fn size_probe(definition: &Definition, spelling: &str) -> Program {
    let (kernel, arguments) = (codegen::kernel_name(0), vec![Argument::Report]);
    let launch = Launch {
        kernel,
        filter: 0,
        arguments,
        group: Group::AtMost(1),
        items: Items::One,
        question: None,
        is_in_rounds: false,
        takes_turns: false,
    };
    let source = codegen::size_probe(definition, spelling);
    Program { source, options: definition.options.clone(), launches: vec![launch] }
}
