//! Warns of lists that are slow on all traffic, or that a sender can make slow.

use std::collections::BTreeMap;

use super::automata::Automaton;
use super::ends::Ends;
use super::nfa::Nfa;
use super::plan::Plan;
use super::spelling::Spelling;
use crate::table::List;

/// A text that costs more than this many walks of a DFA is far slower than ordinary traffic.
const MANY_PASSES: usize = 32;
/// How many words and jumps of NFAs are tried on repeated text, which bounds the load's time.
const MAX_TRIED: usize = 100_000;
const LONG_RUN: u32 = 256;
const MAX_RANGES_NAMED: usize = 20;

/// Some automata that one text starts, and their cost.
type Crowd<'a> = (usize, Vec<&'a Automaton>);

/// `lines` has each rule's line.
pub fn warn(list: &List, plan: &Plan, lines: &[u32]) {
    let warn = |automata: &[&Automaton], message: String| {
        let mut lines: Vec<u32> = automata.iter().flat_map(|it| &it.rules).map(|&rule| lines[rule as usize]).collect();
        lines.sort_unstable();
        lines.dedup();
        let first = lines.first().copied().unwrap_or_default();
        // Only those in the first one's file are named.
        let (place, file) = (list.place(first), list.locate(first).map(|(path, _)| path));
        let own = |line| list.locate(line).map_or(Some(line), |(path, own)| (Some(path) == file).then_some(own));
        let lines: Vec<u32> = lines.into_iter().filter_map(own).collect();
        log::warn!("{place}: {message} (lines {})", ranges(&lines));
    };
    // A union counts for its regexes, less what it saves.
    let passes: usize = plan.always.iter().map(|it| it.nfa().map_or(1, |nfa| nfa.cost().min(it.rules.len()))).sum();
    if passes > MANY_PASSES {
        let message = format!(
            "this and other regexes have no three fixed bytes in a row, so every payload costs {passes} readings; \
             give them some"
        );
        warn(&plan.always.iter().collect::<Vec<_>>(), message);
    }
    let crowds = by_factors(plan).into_iter().chain(by_ends(plan));
    let (costs, dear): (Vec<_>, Vec<_>) = crowds.filter(|(cost, _)| *cost > MANY_PASSES).unzip();
    if let Some(cost) = costs.iter().max() {
        let message = format!(
            "a payload that repeats the text of these regexes can cost as much as reading it {cost} times; \
             give each some text of its own, or lower their counts"
        );
        warn(&dear.concat(), message);
    }
    let gated = plan.by_factors.iter().map(|it| &it.0).chain(plan.by_ends.iter().map(|it| &it.0));
    let slow: Vec<_> = gated.filter(|automaton| is_slow_on_gpu(automaton)).collect();
    if !slow.is_empty() {
        let message = "these regexes are too intricate for a DFA, so a payload that repeats their text can slow \
                       a GPU more than tenfold; lower their counts, or give their alternatives lines of their own";
        warn(&slow, message.into());
    }
}

/// Whether one lane may have to step an NFA of several words through much of a packet.
fn is_slow_on_gpu(automaton: &Automaton) -> bool {
    let bounds = &automaton.bounds;
    // With a bound, it runs only where a match's last bytes stand.
    let is_held_back = bounds.longest < u32::MAX && bounds.has_rare_closing();
    automaton.nfa().is_some_and(|nfa| nfa.words.len() > 1) && bounds.longest > LONG_RUN && !is_held_back
}

fn by_factors(plan: &Plan) -> Vec<Crowd<'_>> {
    let mut started: BTreeMap<Spelling, (Vec<u8>, Vec<&Automaton>)> = BTreeMap::new();
    for (automaton, factor) in &plan.by_factors {
        for spelling in &factor.spellings {
            let (_, automata) = started.entry(spelling.core()).or_insert_with(|| (spelling.sample(), Vec::new()));
            if !automata.last().is_some_and(|&last| std::ptr::eq(last, automaton)) {
                automata.push(automaton);
            }
        }
    }
    let mut left = MAX_TRIED;
    let crowd = |(sample, automata): (Vec<u8>, Vec<_>)| {
        // Most wide NFAs have only a few active words, whatever the text.
        let most = cost(&automata, Nfa::cost);
        if most <= MANY_PASSES || most > left {
            return (most, automata);
        }
        left -= most;
        (cost(&automata, |nfa| nfa.cost_on(&sample)), automata)
    };
    started.into_values().map(crowd).collect()
}

fn by_ends(plan: &Plan) -> Vec<Crowd<'_>> {
    let mut started: BTreeMap<&Ends, Vec<&Automaton>> = BTreeMap::new();
    for (automaton, ends) in &plan.by_ends {
        started.entry(ends).or_default().push(automaton);
    }
    // Each runs once, and no repeat makes it dearer.
    started.into_values().map(|automata| (cost(&automata, |_| 2), automata)).collect()
}

fn cost(automata: &[&Automaton], of_nfa: impl Fn(&Nfa) -> usize) -> usize {
    automata.iter().map(|automaton| automaton.nfa().map_or(1, &of_nfa)).sum()
}

/// Rising numbers as `1-3, 7`.
fn ranges(numbers: &[u32]) -> String {
    let range = |run: &[u32]| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run.iter().map(u32::to_string).collect(),
    };
    let mut runs = numbers.chunk_by(|a, b| a + 1 == *b);
    let named = runs.by_ref().take(MAX_RANGES_NAMED).map(range).collect::<Vec<_>>().join(", ");
    match runs.flatten().count() {
        0 => named,
        more => format!("{named} and {more} more"),
    }
}
