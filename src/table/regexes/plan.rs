//! Groups the branches by their gates, so that one text starts few automata.

use std::collections::BTreeMap;

use super::automata::{self, Automaton, Budgets};
use super::branches::Branch;
use super::dfa::{Budget, MAX_CELLS};
use super::ends::Ends;
use super::factors::Factor;
use super::gates::Gate;
use super::spelling::Spelling;

/// Branches behind one gate are searched together once their NFAs would cost more than this.
const CROWD: usize = 16;

#[derive(Default)]
pub struct Plan {
    pub by_factors: Vec<(Automaton, Factor)>,
    pub by_ends: Vec<(Automaton, Ends)>,
    pub always: Vec<Automaton>,
}

impl Plan {
    /// `gates` has one for each branch.
    pub fn new(branches: &[Branch], gates: &[Gate]) -> Self {
        let mut by_cores: BTreeMap<Vec<Spelling>, Vec<(&Branch, &Factor)>> = BTreeMap::new();
        let mut by_ends: BTreeMap<&Ends, Vec<&Branch>> = BTreeMap::new();
        let mut open = Vec::new();
        for (branch, gate) in branches.iter().zip(gates) {
            match gate {
                Gate::Factor(factor) => by_cores.entry(cores(factor)).or_default().push((branch, factor)),
                Gate::Ends(ends) => by_ends.entry(ends).or_default().push(branch),
                Gate::Open => open.push(branch),
            }
        }
        // A regex with more cells would leave no room for others. The number of these regexes has its own limit.
        let always = automata::together(&open, &mut Budget { alone: 8192, merged: MAX_CELLS, left: usize::MAX });
        let mut plan = Self { always, ..Self::default() };
        let budgets = &mut Budgets::default();

        // Crowds go first, as they have most need of the budget.
        let mut groups: Vec<_> = by_cores.values().collect();
        groups.sort_by_key(|members| std::cmp::Reverse(members.len()));
        for members in groups {
            let branches: Vec<_> = members.iter().map(|it| it.0).collect();
            if is_crowd(&branches) {
                for automaton in automata::together(&branches, &mut budgets.usual) {
                    let factor = common_factor(&automaton.rules, members);
                    plan.by_factors.push((automaton, factor));
                }
            } else {
                let alone = |&(branch, factor): &(_, &Factor)| (Automaton::alone(branch, budgets), factor.clone());
                plan.by_factors.extend(members.iter().map(alone));
            }
        }
        for (ends, branches) in by_ends {
            let automata = match is_crowd(&branches) {
                true => automata::together(&branches, &mut budgets.usual),
                false => branches.iter().map(|branch| Automaton::alone(branch, budgets)).collect(),
            };
            plan.by_ends.extend(automata.into_iter().map(|automaton| (automaton, ends.clone())));
        }
        plan
    }
}

fn cores(factor: &Factor) -> Vec<Spelling> {
    Factor { spellings: factor.spellings.iter().map(Spelling::core).collect(), ..Factor::default() }
        .without_repeats()
        .spellings
}

fn is_crowd(branches: &[&Branch]) -> bool {
    branches.len() > 1 && branches.iter().map(|branch| branch.nfa.cost()).sum::<usize>() > CROWD
}

/// A factor of all the members that have one of these rules. The members are in the order of their rules.
fn common_factor(rules: &[u32], members: &[(&Branch, &Factor)]) -> Factor {
    let mut all = Factor::default();
    for &rule in rules {
        let from_rule = &members[members.partition_point(|(branch, _)| branch.bounds.rule < rule)..];
        let ours = from_rule.iter().take_while(|(branch, _)| branch.bounds.rule == rule);
        ours.for_each(|(_, factor)| all.extend(factor));
    }
    all.without_repeats()
}
