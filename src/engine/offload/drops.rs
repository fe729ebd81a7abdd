//! The chain's leading address lists, which the kernel looks up itself.

use std::collections::HashMap;

use crate::engine::buffers::Buffers;
use crate::engine::counters::PortCounters;
use crate::engine::plan::Plan;
use crate::engine::stages::Stages;
use crate::filter::{Bound, BoundValue, MOST_LEADING_LISTS};
use crate::port::live::Programs;
use crate::port::live::handover::{List, Lists, MOST_LISTS};
use crate::port::{Loss, Losses};
use crate::process::lock;

const _: () = assert!(MOST_LEADING_LISTS <= MOST_LISTS);

/// What tells one filter's list from another: its value's id, its ports and its sides.
type Shape = (u64, u32, [bool; 2]);

pub struct Drops {
    programs: &'static Programs,
    /// The lists are the first filters', so they have their indices.
    installed: Option<(Lists, Vec<Shape>)>,
    /// By port and list, what has been counted.
    counted: HashMap<(u8, usize), [u64; 2]>,
    /// By list, whether it has hits that have not been taken.
    has_hits: [bool; MOST_LISTS],
}

fn list(values: &[BoundValue], on: Option<u32>) -> Option<(List<'_>, Shape)> {
    let [table, side] = values else { return None };
    let (Bound::Table(bound), Bound::Scalar(side)) = (&**table, &**side) else { return None };
    // As ip_list.cl numbers its choices.
    let (ports, sides) = (on.unwrap_or(u32::MAX), [side[0] != 1, side[0] != 0]);
    Some((List { table: &bound.table.image, rules: bound.table.lines.len(), ports, sides }, (table.id, ports, sides)))
}

impl Drops {
    pub fn new(programs: &'static Programs) -> Self {
        Self { programs, installed: None, counted: HashMap::new(), has_hits: Default::default() }
    }

    /// With no plan, the kernel has no lists.
    pub fn follow(&mut self, plan: Option<&Plan>) -> nix::Result<()> {
        let bound = plan
            .into_iter()
            .flat_map(|plan| plan.chain.leading_lists().iter().zip(plan.bindings.iter().flat_map(|all| &all.0)));
        let (lists, shapes): (Vec<_>, Vec<_>) =
            bound.map_while(|(link, binding)| list(&binding.values, link.settings.on)).unzip();
        if self.installed.as_ref().map_or(&[][..], |(_, ours)| ours) != shapes {
            // Rather none than one that is out of date.
            let (installed, outcome) = match Lists::install(self.programs, &lists) {
                Ok(installed) => ((installed, shapes), Ok(())),
                Err(errno) => ((Lists::install(self.programs, &[])?, Vec::new()), Err(errno)),
            };
            self.installed = Some(installed);
            return outcome;
        }
        Ok(())
    }

    pub fn collect(&mut self, stages: &Stages, ports: impl Iterator<Item = u8>) {
        let shapes = self.installed.as_ref().map_or(&[][..], |(_, shapes)| shapes);
        for (port, list) in ports.flat_map(|port| (0..=MOST_LISTS).map(move |list| (port, list))) {
            let Ok(now) = self.programs.drops(port, list) else { continue };
            let earlier = self.counted.insert((port, list), now).unwrap_or_default();
            let (packets @ 1.., bytes) = (now[0] - earlier[0], now[1] - earlier[1]) else { continue };
            let mut counters = lock(&stages.counters);
            let received = PortCounters { received: packets, bytes, ..Default::default() };
            if list == MOST_LISTS {
                *counters.port(port) += PortCounters { lost: Losses::of(Loss::RingFull, packets), ..received };
                continue;
            }
            *counters.port(port) += PortCounters { offloaded: packets, dropped: packets, ..received };
            self.has_hits[list] = true;
            for (index, (filter, (_, on, _))) in counters.filters.iter_mut().zip(shapes).enumerate().take(list + 1) {
                let matched = if index == list { packets } else { 0 };
                filter.seen += packets * u64::from(on >> port & 1);
                (filter.matched, filter.dropped) = (filter.matched + matched, filter.dropped + matched);
            }
        }
    }

    pub fn pass_on_hits(&mut self, buffers: &Buffers) {
        let Some((lists, shapes)) = &self.installed else { return };
        for (list, (id, ..)) in shapes.iter().enumerate().filter(|(list, _)| std::mem::take(&mut self.has_hits[*list]))
        {
            buffers.add_kernel_hits(*id, lists.take_hits(list));
        }
    }
}
