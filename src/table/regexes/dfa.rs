//! Deterministic automata of capped size.

use std::collections::HashMap;
use std::hash::Hash;

use super::branches::Branch;
use super::bytes::Classes;
use super::context::{Side, between, following};
use super::copies::Copies;

/// A cell's low bits say where the next state's row starts, and its high bits which rule matched before the byte.
const ROW_BITS: u32 = 18;
pub const MAX_CELLS: usize = 1 << ROW_BITS;
const NO_MATCH: u32 = u32::MAX >> ROW_BITS;

/// How many cells may be tried, which bounds the load's time and the table's size.
pub struct Budget {
    /// For one regex, and for several that are merged.
    pub alone: usize,
    pub merged: usize,
    /// For all that are still to come.
    pub left: usize,
}

pub struct Dfa {
    pub classes: Classes,
    /// The row to start in, by what stands before. These rows come first, and in them no match is under way.
    pub starts: [u32; 6],
    /// A row for each state: a cell for each class, then one for the end of the text and one for a cut.
    pub cells: Vec<u32>,
}

/// Gives states their rows in the order in which they turn up.
struct Rows<'a, S> {
    states: Vec<S>,
    known: HashMap<S, u32>,
    width: usize,
    most: usize,
    budget: &'a mut Budget,
}

impl<'a, S: Hash + Eq + Clone> Rows<'a, S> {
    fn new(classes: &Classes, most_cells: usize, budget: &'a mut Budget) -> Self {
        let width = classes.samples.len() + 2;
        Self { states: Vec::new(), known: HashMap::new(), width, most: most_cells.min(budget.left) / width, budget }
    }

    /// `None` once there are too many.
    fn of(&mut self, state: S) -> Option<u32> {
        let row = *self.known.entry(state).or_insert_with_key(|state| {
            self.states.push(state.clone());
            self.budget.left = self.budget.left.saturating_sub(self.width);
            ((self.states.len() - 1) * self.width) as u32
        });
        (self.states.len() <= self.most).then_some(row)
    }

    fn starts(&mut self, state: impl Fn(Side) -> S) -> Option<[u32; 6]> {
        let rows: Option<Vec<u32>> = Side::BEFORE.into_iter().map(|before| self.of(state(before))).collect();
        rows?.try_into().ok()
    }

    /// The first state whose row `cells` lacks.
    fn unfilled(&self, cells: &[u32]) -> Option<S> {
        self.states.get(cells.len() / self.width).cloned()
    }
}

impl Dfa {
    /// `None` if it would be too large.
    pub fn new(Branch { regex, nfa, bounds }: &Branch, budget: &mut Budget) -> Option<Self> {
        // Nearly every position needs a state.
        if (nfa.words.len() - 1) * 64 * nfa.takers.len() >= budget.alone.min(budget.left) {
            return None;
        }
        // Sides that the regex's assertions do not tell apart share their states.
        let alike = |a, b| nfa.jumps().all(|jump| following(jump.to.contexts, a) == following(jump.to.contexts, b));
        let standing_for =
            Side::BEFORE.map(|side| Side::BEFORE.iter().position(|&other| alike(side, other)).unwrap_or(0));
        let matched = |next: &[u64]| if nfa.accepts(next) { bounds.rule << ROW_BITS } else { NO_MATCH << ROW_BITS };

        let copies = Copies::of(regex);
        let mut rows = Rows::new(&nfa.classes, budget.alone, budget);
        let starts = rows.starts(|before| (vec![0; nfa.words.len()], standing_for[before as usize]))?;
        let mut cells = Vec::new();
        while let Some((state, before)) = rows.unfilled(&cells) {
            let successors = Side::ALL.map(|after| nfa.successors(&state, between(Side::BEFORE[before], after)));
            // Most bytes lead to one of a few states, which saves looking them up.
            let mut seen: Vec<(usize, u32)> = Vec::new();
            let mut next = state;
            for (&sample, takers) in nfa.classes.samples.iter().zip(&nfa.takers) {
                let side = Side::of(sample) as usize;
                for (next, (successors, takers)) in next.iter_mut().zip(successors[side].iter().zip(takers)) {
                    *next = successors & takers;
                }
                copies.prune(&mut next);
                let is_next = |(state, before): &(Vec<u64>, usize)| *before == standing_for[side] && *state == next;
                let row = match seen.iter().take(4).find(|(number, _)| is_next(&rows.states[*number])) {
                    Some(&(_, row)) => row,
                    None => {
                        let row = rows.of((next.clone(), standing_for[side]))?;
                        seen.push((row as usize / rows.width, row));
                        row
                    }
                };
                cells.push(matched(&successors[side]) | row);
            }
            cells.push(matched(&successors[Side::Edge as usize]));
            cells.push(successors.iter().map(|next| matched(next)).fold(0, u32::max));
        }
        Some(Self { classes: nfa.classes.clone(), starts, cells })
    }

    /// One automaton that does the work of both, or `None` if it would be too large.
    fn merge(&self, other: &Self, budget: &mut Budget) -> Option<Self> {
        let classes = Classes::by(|byte| (self.classes.of(byte), other.classes.of(byte)));
        let columns: Vec<_> =
            classes.samples.iter().map(|&byte| (self.classes.of(byte), other.classes.of(byte))).collect();
        let row = |cell: u32| cell % MAX_CELLS as u32;
        let earlier_rule = |ours: u32, theirs: u32| ours.min(theirs) >> ROW_BITS << ROW_BITS;

        let mut rows = Rows::new(&classes, budget.merged, budget);
        let starts = rows.starts(|before| (self.starts[before as usize], other.starts[before as usize]))?;
        let mut cells = Vec::new();
        while let Some((our_row, their_row)) = rows.unfilled(&cells) {
            let (ours, theirs) = (&self.cells[our_row as usize..], &other.cells[their_row as usize..]);
            // Most bytes lead where their neighbour does, which saves looking the state up.
            let mut previous = None;
            for &(our_column, their_column) in &columns {
                let pair = (ours[our_column], theirs[their_column]);
                let cell = match previous {
                    Some((known, cell)) if known == pair => cell,
                    _ => earlier_rule(pair.0, pair.1) | rows.of((row(pair.0), row(pair.1)))?,
                };
                previous = Some((pair, cell));
                cells.push(cell);
            }
            let (our_ends, their_ends) = (&ours[self.classes.samples.len()..], &theirs[other.classes.samples.len()..]);
            cells.extend([0, 1].map(|end| earlier_rule(our_ends[end], their_ends[end])));
        }
        Some(Self { classes, starts, cells })
    }
}

/// Merges in rounds, like with like in size, and joins what stands beside each DFA. Each try, of capped cost, leaves
/// one automaton fewer to place: where two do not fit together, the larger is final.
pub fn merge_all<T>(mut open: Vec<(Dfa, T)>, join: fn(T, T) -> T, budget: &mut Budget) -> Vec<(Dfa, T)> {
    let mut done = Vec::new();
    while open.len() > 1 {
        open.sort_by_key(|(dfa, _)| dfa.cells.len());
        let mut round = std::mem::take(&mut open).into_iter();
        while let Some(smaller) = round.next() {
            let Some(larger) = round.next() else {
                open.push(smaller);
                break;
            };
            match smaller.0.merge(&larger.0, budget) {
                Some(merged) => open.push((merged, join(smaller.1, larger.1))),
                None => {
                    open.push(smaller);
                    done.push(larger);
                }
            }
        }
    }
    done.extend(open);
    done
}
