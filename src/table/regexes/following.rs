//! What it takes to follow matches of any length through a stream. `regex_follow.h` explains it.

use super::automata::Automaton;
use super::branches::Branch;
use super::factors::Factor;
use super::gates;
use super::tree::Node;

/// `PKS_REGEX_STRIDE` in `regex_table.h`.
const STRIDE: u32 = 512;
/// A match that is no longer than this is left to the usual search.
pub const SEARCHED: u32 = 2 * STRIDE;
/// More alternatives than this would make too many spellings.
const MAX_FORKS: usize = 16;
/// A flow's state has 14 bits for the automaton.
pub const MAX_FOLLOWED: usize = 1 << 14;

/// For each branch that has no bound, its rule and a factor of its matches' first bytes, if they have one.
pub struct Openings(Vec<(u32, Option<Factor>)>);

impl Openings {
    pub fn new(branches: &[Branch]) -> Self {
        let unbounded: Vec<_> = branches.iter().filter(|branch| branch.bounds.longest == u32::MAX).collect();
        let starts = unbounded.chunk_by(|a, b| a.bounds.rule == b.bounds.rule).flat_map(|of_rule| {
            // A rule that is wholly anchored is tried only at a stream's start, and needs no room in the sieve.
            let room = if of_rule.iter().all(|branch| branch.bounds.at_start) { 0 } else { STRIDE };
            of_rule.iter().map(move |branch| opening(&branch.regex, room, true))
        });
        let factors = gates::factors_of(starts);
        Self(unbounded.iter().map(|branch| branch.bounds.rule).zip(factors).collect())
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// `None` if some long match of the automaton may start without it.
    pub fn factor_of(&self, automaton: &Automaton) -> Option<Factor> {
        let mut all = Factor::default();
        for &rule in &automaton.rules {
            let from_rule = &self.0[self.0.partition_point(|(ours, _)| *ours < rule)..];
            for (_, factor) in from_rule.iter().take_while(|(ours, _)| *ours == rule) {
                all.extend(factor.as_ref()?);
            }
        }
        Some(all.without_repeats())
    }
}

/// What every match begins with, within `room` bytes. If it `forks`, the short ways through its first long part go on
/// into what follows.
fn opening(node: &Node, mut room: u32, forks: bool) -> Node {
    match node {
        _ if node.longest() <= room => node.clone(),
        Node::Sequence(parts) => {
            let mut taken = Vec::new();
            for (index, part) in parts.iter().enumerate() {
                if let Some(left) = room.checked_sub(part.longest()) {
                    room = left;
                    taken.push(part.clone());
                    continue;
                }
                let go_on = |way: Node| {
                    opening(
                        &Node::sequence(std::iter::once(way).chain(parts[index + 1..].iter().cloned())),
                        room,
                        false,
                    )
                };
                taken.push(match ways_through(part).filter(|_| forks) {
                    Some(ways) => Node::Choice(ways.into_iter().map(go_on).collect()),
                    None => opening(part, room, false),
                });
                break;
            }
            Node::sequence(taken)
        }
        Node::Choice(parts) => Node::Choice(parts.iter().map(|part| opening(part, room, forks)).collect()),
        Node::Repeat { body, min: min @ 1.., .. } => match (room / body.longest().max(1)) as usize {
            0 => opening(body, room, false),
            fitting => Node::Repeat { body: body.clone(), min: fitting.min(*min), max: Some(fitting.min(*min)) },
        },
        _ => Node::Sequence(Vec::new()),
    }
}

fn ways_through(node: &Node) -> Option<Vec<Node>> {
    match node {
        Node::Choice(parts) if parts.len() <= MAX_FORKS => Some(parts.clone()),
        Node::Repeat { body, min: 0, max } => {
            Some(vec![Node::Sequence(Vec::new()), Node::Repeat { body: body.clone(), min: 1, max: *max }])
        }
        _ => None,
    }
}
