//! What a filter's tables mean for the bytes that are held of its streams.

use super::binding::Binding;
use super::link::Link;
use super::parameter::Implied;
use super::value::Bound;
use crate::config::{Flows, LONGEST_MATCH};
use crate::error::Result;
use crate::text::quote;

impl Link {
    /// How many held bytes a stream filter needs on each side of a packet: its longest match, and one for assertions.
    pub fn reach(&self, binding: &Binding, table: &Flows) -> Result<u32> {
        if self.flows.stream.is_none() {
            return Ok(0);
        }
        let mut longest = None;
        for (parameter, value) in self.definition.parameters.iter().zip(&binding.values) {
            let Bound::Table(bound) = &**value else { continue };
            let Some(lengths) = bound.table.lengths else { continue };
            if lengths.longest > LONGEST_MATCH {
                return Err(self.given(parameter).1.invalid(format!(
                    "a pattern has {} bytes, and stream scope follows up to {LONGEST_MATCH}; list a part of it",
                    lengths.longest
                )));
            }
            let unbounded = if lengths.first_unbounded > 0 { table.context } else { 0 };
            longest = longest.max(Some(lengths.longest.max(unbounded)));
        }
        Ok(longest.unwrap_or(if self.definition.scans.is_empty() { 0 } else { table.context }) + 1)
    }

    pub(super) fn warn_of_unbounded_matches(&self, binding: &Binding, table: &Flows) {
        for value in binding.values.iter().filter(|_| self.flows.stream.is_some()) {
            if let Bound::Table(bound) = &**value
                && let Some(lengths) = bound.table.lengths.filter(|all| all.first_unbounded > 0)
            {
                log::warn!(
                    "{}: this regex has no bound on its length, so {} follows it across packets for only {} bytes; \
                     give its repeats a bound, raise context under [flows], or give regex scope = \"whole_stream\"",
                    bound.list.place(lengths.first_unbounded),
                    quote(&self.name),
                    table.context.max(lengths.longest)
                );
            }
        }
    }

    /// Held bytes do not depend on the patterns, so a filter whose arguments have changed can go on with them.
    pub(super) fn keep_streams(&self, binding: &mut Binding, (earlier, theirs): (&Self, &Binding)) {
        if let Some(index) = self.definition.implied(Implied::Streams).filter(|_| self.flows == earlier.flows) {
            binding.values[index] = theirs.values[index].clone();
        }
    }
}
