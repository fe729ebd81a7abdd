//! The order in which rules are tried, and which of them cannot wait.

use std::collections::{HashMap, HashSet};

use crate::signatures::rule::{BitUse, Effect, Rule};

fn reads(rule: &Rule) -> impl Iterator<Item = u64> {
    let host_bits = rule.host_bits.iter().filter(|bit| matches!(bit.usage, BitUse::Test(_))).map(|bit| bit.name);
    rule.conditions.iter().flat_map(|(condition, _)| condition.variables()).copied().chain(host_bits)
}

fn writes(rule: &Rule) -> impl Iterator<Item = u64> {
    let host_bits = rule.host_bits.iter().filter(|bit| matches!(bit.usage, BitUse::Change(..))).map(|bit| bit.name);
    rule.effects.iter().map(Effect::variable).chain(host_bits)
}

/// By action, and then so that variables are written before they are read.
pub fn sort(rules: &mut [Rule]) {
    rules.sort_by_cached_key(|rule| {
        let rank = match (writes(rule).next(), reads(rule).next()) {
            (Some(_), None) => 0,
            (Some(_), Some(_)) => 1,
            (None, Some(_)) => 2,
            (None, None) => 3,
        };
        (rule.action, rank, rule.priority(), rule.id)
    });
}

/// Those that decide are urgent, and so are all that write what an urgent one reads.
pub fn mark_urgent(rules: &mut [Rule]) {
    let mut writers = HashMap::<u64, Vec<usize>>::new();
    for (number, rule) in rules.iter().enumerate() {
        writes(rule).for_each(|name| writers.entry(name).or_default().push(number));
    }
    let mut waiting: Vec<usize> = (0..rules.len()).filter(|number| rules[*number].decides()).collect();
    let mut followed = HashSet::new();
    while let Some(number) = waiting.pop() {
        rules[number].is_urgent = true;
        let names = reads(&rules[number]).filter(|name| followed.insert(*name));
        waiting.extend(names.filter_map(|name| writers.get(&name)).flatten());
    }
}
