//! Builds the automata for branches that run on the same texts, as few and as fast as the budget allows.

use super::branches::{Bounds, Branch, SHORT_MATCH};
use super::dfa::{self, Budget, Dfa};
use super::nfa::Nfa;
use super::union;

pub enum Machine {
    Dfa(Dfa),
    Nfa(Nfa),
    /// Says whether any of several branches matches. Its halves, the earlier rules first, then tell which.
    Union(Nfa, Box<[Automaton; 2]>),
}

pub struct Automaton {
    pub rules: Vec<u32>,
    pub bounds: Bounds,
    pub machine: Machine,
}

/// Each sort of regex has its own, so that many of one do not starve the others.
pub struct Budgets {
    pub usual: Budget,
    /// For short matches, where a DFA gains only on a GPU.
    short: Budget,
}

impl Default for Budgets {
    fn default() -> Self {
        let budget = |alone, left| Budget { alone, merged: 65_536, left };
        Self { usual: budget(32_768, 8 << 20), short: budget(8192, 1 << 20) }
    }
}

impl Automaton {
    pub fn alone(branch: &Branch, budgets: &mut Budgets) -> Self {
        let Branch { nfa, bounds, .. } = branch;
        let dfa = if bounds.longest > SHORT_MATCH || nfa.words.len() > 1 {
            Dfa::new(branch, &mut budgets.usual)
        } else if bounds.at_start || bounds.at_end {
            // It takes a few steps at most.
            None
        } else {
            Dfa::new(branch, &mut budgets.short)
        };
        Self::of(branch, dfa.map_or_else(|| Machine::Nfa(nfa.clone()), Machine::Dfa))
    }

    fn of(branch: &Branch, machine: Machine) -> Self {
        Self { rules: vec![branch.bounds.rule], bounds: branch.bounds, machine }
    }

    /// The NFA that tells whether there is a match, unless a DFA does.
    pub fn nfa(&self) -> Option<&Nfa> {
        match &self.machine {
            Machine::Dfa(_) => None,
            Machine::Nfa(nfa) | Machine::Union(nfa, _) => Some(nfa),
        }
    }
}

/// The branches are in the order of their rules.
pub fn together(branches: &[&Branch], budget: &mut Budget) -> Vec<Automaton> {
    let (mut dfas, mut others) = (Vec::new(), Vec::new());
    for &branch in branches {
        match Dfa::new(branch, budget) {
            Some(dfa) => dfas.push((dfa, (vec![branch.bounds.rule], branch.bounds))),
            None => others.push(branch),
        }
    }
    let merged = dfa::merge_all(dfas, |a, b| ([a.0, b.0].concat(), a.1.join(b.1)), budget).into_iter();
    let automaton = |(dfa, (rules, bounds))| Automaton { rules, bounds, machine: Machine::Dfa(dfa) };
    let mut all: Vec<_> = merged.map(automaton).collect();
    add_unions(&others, &mut all);
    all
}

/// Unites the branches where that saves most of their cost, and otherwise tries each half.
fn add_unions(branches: &[&Branch], all: &mut Vec<Automaton>) {
    let apart: usize = branches.iter().map(|branch| branch.nfa.cost()).sum();
    let saves = || united(branches).is_some_and(|nfa| 2 * nfa.cost() <= apart);
    if let Some(automaton) = (branches.len() == 1 || saves()).then(|| tree(branches)).flatten() {
        all.push(automaton);
    } else if branches.len() > 1 {
        let (earlier, later) = branches.split_at(branches.len() / 2);
        add_unions(earlier, all);
        add_unions(later, all);
    }
}

fn united(branches: &[&Branch]) -> Option<Nfa> {
    union::of(&branches.iter().map(|branch| &branch.regex).collect::<Vec<_>>())
}

fn tree(branches: &[&Branch]) -> Option<Automaton> {
    match branches {
        [] => None,
        [only] => Some(Automaton::of(only, Machine::Nfa(only.nfa.clone()))),
        _ => {
            let (earlier, later) = branches.split_at(branches.len() / 2);
            let halves = Box::new([tree(earlier)?, tree(later)?]);
            let bounds = halves[0].bounds.join(halves[1].bounds);
            let rules = branches.iter().map(|branch| branch.bounds.rule).collect();
            Some(Automaton { rules, bounds, machine: Machine::Union(united(branches)?, halves) })
        }
    }
}
