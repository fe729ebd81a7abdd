//! Has a device compile a chain, and turns the compiler's log into messages at the user's lines.

use std::ops::Range;

use crate::device::Device;
use crate::error::{Error, Result};
use crate::filter::{Chain, Definition};
use crate::kernel::build_log::{tidy, with_hints};
use crate::kernel::{Group, KernelLimits, LaunchPlan, Program, size_probe};

const MOST_LOG_LINES: usize = 40;

pub struct Compiler<'a> {
    pub device: &'a dyn Device,
    /// Whether the device is judging packets meanwhile.
    pub is_busy: bool,
}

impl Compiler<'_> {
    /// The chain's programs, in launch order.
    pub fn compile(&self, chain: &Chain, plan: &LaunchPlan) -> Result<Vec<Program>> {
        let mut programs = Vec::new();
        for (filters, program) in self.warm(plan, plan.neighbours())? {
            match self.compile_together(chain, plan, filters.clone(), program) {
                Ok(together) => programs.push(together),
                // Either their names clash after all, or one is at fault and should be named alone.
                Err(error) if filters.len() > 1 && error.is_invalid_input() => {
                    for (filter, program) in self.warm(plan, filters.map(|index| index..index + 1).collect())? {
                        programs.push(self.compile_together(chain, plan, filter, program)?);
                    }
                }
                Err(error) => return Err(error),
            }
        }
        Ok(programs)
    }

    /// The size of a type that a filter's file defines.
    pub fn measure_type(&self, definition: &Definition, spelling: &str) -> Result<usize> {
        let probe = size_probe(definition, spelling);
        self.device.warm(std::slice::from_ref(&probe), self.is_busy)?;
        self.build(&probe, &[definition])?;
        self.device.probe(&probe).map(|size| size as usize)
    }

    fn warm(&self, plan: &LaunchPlan, parts: Vec<Range<usize>>) -> Result<Vec<(Range<usize>, Program)>> {
        let programs: Vec<Program> =
            parts.iter().map(|filters| plan.program(filters.clone())).collect::<Result<_>>()?;
        self.device.warm(&programs, self.is_busy).map(|()| parts.into_iter().zip(programs).collect())
    }

    fn compile_together(
        &self,
        chain: &Chain,
        plan: &LaunchPlan,
        filters: Range<usize>,
        program: Program,
    ) -> Result<Program> {
        let definitions: Vec<&Definition> = chain.links[filters.clone()].iter().map(|link| &link.definition).collect();
        let (limits, log) = self.build(&program, &definitions)?;
        let files = || definitions.iter().flat_map(|ours| &ours.source.files).map(|file| file.to_string_lossy());
        let is_users = |line: &&String| line.contains("warning") && files().any(|file| line.starts_with(&*file));
        log.iter().filter(is_users).for_each(|line| log::warn!("{line}"));
        // A raw kernel has its program to itself.
        let mut raw =
            program.launches.iter().zip(&limits).filter(|(launch, _)| matches!(launch.group, Group::Exactly(_)));
        raw.try_for_each(|(launch, limits)| plan.check_raw(filters.start, launch, limits))?;
        Ok(program)
    }

    fn build(&self, program: &Program, definitions: &[&Definition]) -> Result<(Vec<KernelLimits>, Vec<String>)> {
        let compiled = self.device.compile(program)?;
        let log: Vec<String> =
            compiled.log.lines().filter_map(|line| tidy(line, &program.source)).take(MOST_LOG_LINES).collect();
        if compiled.is_refused && log.is_empty() {
            let cause = "the compiler failed and gave no reason, as it does when its cache's disk is full";
            return Err(Error::failed(format!("{cause}; free some space, or run `pktsieve doctor`")));
        } else if compiled.is_refused {
            let files: Vec<String> =
                definitions.iter().map(|ours| ours.source.files[0].display().to_string()).collect();
            let subject = if files.is_empty() { "the packet parser".to_owned() } else { files.join(", ") };
            return Err(Error::invalid(format!("{subject} does not compile:")).with_details(with_hints(log)));
        }
        Ok((compiled.limits, log))
    }
}
