//! Branches: the parts of a regex that are searched for in different ways, and what bounds their matches.

use super::bytes::ByteSet;
use super::context::{AT_END, AT_START};
use super::nfa::Nfa;
use super::traffic::frequency_of;
use super::tree::Node;

/// A match no longer than this costs little, however it is searched for.
pub const SHORT_MATCH: u32 = 64;

/// What holds for every match of one branch, or of several.
#[derive(Clone, Copy)]
pub struct Bounds {
    /// The first that it can be for.
    pub rule: u32,
    pub shortest: u32,
    pub longest: u32,
    pub alphabet: ByteSet,
    /// What may stand in its last places, from the last backwards.
    pub closing: [ByteSet; 8],
    pub at_start: bool,
    pub at_end: bool,
}

impl Bounds {
    /// Whether its last bytes are worth looking for.
    pub fn has_rare_closing(&self) -> bool {
        frequency_of(&self.closing) <= 0.05
    }

    pub fn join(self, other: Self) -> Self {
        Self {
            rule: self.rule.min(other.rule),
            shortest: self.shortest.min(other.shortest),
            longest: self.longest.max(other.longest),
            alphabet: self.alphabet | other.alphabet,
            closing: std::array::from_fn(|place| self.closing[place] | other.closing[place]),
            at_start: self.at_start && other.at_start,
            at_end: self.at_end && other.at_end,
        }
    }
}

pub struct Branch {
    pub regex: Node,
    pub nfa: Nfa,
    pub bounds: Bounds,
}

impl Branch {
    fn new(rule: u32, regex: Node, nfa: Nfa) -> Self {
        let (at_start, at_end) = (regex.is_tied(AT_START), regex.is_tied(AT_END));
        let (shortest, longest, alphabet) = (regex.shortest(), regex.longest(), regex.alphabet());
        let backwards = (longest > SHORT_MATCH && !at_end).then(|| Nfa::new(&regex.reversed()).ok()).flatten();
        let closing = backwards.map_or([ByteSet::ALL; 8], |nfa| nfa.opening(false));
        let bounds = Bounds { rule, shortest, longest, alphabet, closing, at_start, at_end };
        Self { regex, nfa, bounds }
    }
}

pub fn split(rule: u32, regex: Node, nfa: Nfa) -> Vec<Branch> {
    let branch = |regex: Node| Nfa::new(&regex).ok().map(|nfa| Branch::new(rule, regex, nfa));
    let parted = by_anchors(&regex).or_else(|| by_long_endings(&regex));
    let branches = parted.and_then(|regexes| regexes.into_iter().map(branch).collect());
    branches.unwrap_or_else(|| vec![Branch::new(rule, regex, nfa)])
}

/// Parts `(^|&)id=` into `^id=` and `&id=`, of which one is anchored and the other has a longer factor.
fn by_anchors(regex: &Node) -> Option<Vec<Node>> {
    let [Node::Choice(alternatives), rest @ ..] = regex.parts() else { return None };
    let kind = |node: &Node| if node.is_tied(AT_START) { 0 } else { 1 + usize::from(node.is_tied(AT_END)) };
    let mut kinds: [Vec<Node>; 3] = Default::default();
    alternatives.iter().for_each(|alternative| kinds[kind(alternative)].push(alternative.clone()));
    let whole = |mut alike: Vec<Node>| {
        let first = if alike.len() == 1 { alike.remove(0) } else { Node::Choice(alike) };
        Node::sequence(std::iter::once(first).chain(rest.iter().cloned()))
    };
    let are_mixed = kinds.iter().all(|alike| alike.len() < alternatives.len());
    are_mixed.then(|| kinds.into_iter().filter(|alike| !alike.is_empty()).map(whole).collect())
}

/// Parts `=('[^']{999}|"[^"]{999})`, whose DFA would need a state for each pair of counts.
fn by_long_endings(regex: &Node) -> Option<Vec<Node>> {
    let [before @ .., Node::Choice(endings)] = regex.parts() else { return None };
    let whole = |ending: &Node| Node::sequence(before.iter().chain([ending]).cloned());
    (endings.len() <= 3 && endings.iter().all(|ending| ending.shortest() > SHORT_MATCH))
        .then(|| endings.iter().map(whole).collect())
}
