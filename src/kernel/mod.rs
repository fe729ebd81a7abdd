//! A chain to OpenCL source, buffers and launches. It calls no OpenCL, so all that it makes is plain data.

mod buffers;
pub mod build_log;
mod caller;
mod codegen;
mod flows;
mod launch;
mod lines;
mod plan;
pub mod records;
mod schedule;
mod target;
mod tasks;

pub use buffers::{Buffer, BufferId, Elements, FilterBuffers, additions_start};
#[cfg(test)]
pub use flows::OpeningRules;
pub use flows::{FlowPlan, StagePlan, StreamRules, flow_seed};
pub use launch::{Argument, BatchSize, Group, KernelLimits, Launch, Program};
pub use plan::{DevicePlan, LaunchPlan, size_probe};
pub use target::{Share, Target};
pub use tasks::Question;
