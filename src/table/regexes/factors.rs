//! Finds a regex's best factor: a few spellings, of which every match holds one.

use super::spelling::{HASHED, LONGEST, Spelling};
use super::tree::Node;

/// How far alternatives may multiply the spellings that start at one place.
const MAX_SPELLINGS: usize = 24;
/// How many parts of a sequence are read from each place.
const MAX_PARTS: usize = 24;

/// The most bytes that a match has before a spelling, and from its start on; `u32::MAX` where there is no bound.
#[derive(Default, Clone, Copy)]
pub struct Reach {
    pub lead: u32,
    pub tail: u32,
}

#[derive(Default, Clone)]
pub struct Factor {
    pub spellings: Vec<Spelling>,
    pub reach: Reach,
}

impl Factor {
    /// Makes it a factor of the other's regex too.
    pub fn extend(&mut self, other: &Self) {
        self.spellings.extend_from_slice(&other.spellings);
        self.reach = Reach { lead: self.reach.lead.max(other.reach.lead), tail: self.reach.tail.max(other.reach.tail) };
    }

    pub fn without_repeats(mut self) -> Self {
        self.spellings.sort_unstable();
        self.spellings.dedup();
        self
    }
}

/// What looking for a spelling costs, or `None` if it will not do.
pub type Price<'a> = dyn FnMut(&Spelling, Reach) -> Option<f32> + 'a;

/// The cheapest factor, and its cost.
pub fn best(regex: &Node, price: &mut Price) -> Option<(f32, Factor)> {
    best_within(regex, Reach::default(), price)
}

/// `around` has the most bytes that a match has before the node, and after it.
fn best_within(node: &Node, around: Reach, price: &mut Price) -> Option<(f32, Factor)> {
    let parts = node.parts();
    let lengths: Vec<u32> = parts.iter().map(Node::longest).collect();
    let mut tails = vec![around.tail; parts.len() + 1];
    for (index, len) in lengths.iter().enumerate().rev() {
        tails[index] = tails[index + 1].saturating_add(*len);
    }
    let (mut best, mut lead, mut skipped) = (None, around.lead, 0);
    for (index, part) in parts.iter().enumerate() {
        // A key may lie anywhere in a spelling, so a few starts are enough within plain text.
        let is_plain = |part: &Node| matches!(part, Node::Byte(set) if set.letter().is_some());
        skipped = if index > 0 && is_plain(part) && is_plain(&parts[index - 1]) { (skipped + 1) % 4 } else { 0 };
        if skipped == 0 {
            let reach = Reach { lead, tail: tails[index] };
            let factor = Factor { spellings: openings(&parts[index..parts.len().min(index + MAX_PARTS)]), reach };
            let cost: Option<f32> = factor.spellings.iter().map(|spelling| price(spelling, reach)).sum();
            best = cheaper(best, cost.map(|cost| (cost, factor)));
        }
        let around = Reach { lead, tail: tails[index + 1] };
        let inside = match part {
            Node::Byte(_) | Node::Assertion(_) | Node::Repeat { min: 0, .. } => None,
            Node::Repeat { body, .. } => best_within(body, Reach { tail: tails[index], ..around }, price),
            Node::Sequence(_) => best_within(part, around, price),
            Node::Choice(alternatives) => {
                // Short alternatives need their neighbours.
                let is_byte = |part: &&Node| matches!(part, Node::Byte(_));
                let is_run =
                    |part: &&Node| is_byte(part) || matches!(part, Node::Repeat { body, .. } if is_byte(&&**body));
                let from = index - parts[..index].iter().rev().take(HASHED).take_while(is_byte).count();
                let to = index + 1 + parts[index + 1..].iter().take(HASHED).take_while(is_run).count();
                let with_neighbours = alternatives.iter().map(|alternative| {
                    Node::sequence(parts[from..index].iter().chain([alternative]).chain(&parts[index + 1..to]).cloned())
                });
                one_from_each(with_neighbours, Reach { lead: lead - (index - from) as u32, tail: tails[to] }, price)
            }
        };
        best = cheaper(best, inside);
        lead = lead.saturating_add(lengths[index]);
    }
    best
}

fn cheaper(first: Option<(f32, Factor)>, second: Option<(f32, Factor)>) -> Option<(f32, Factor)> {
    first.into_iter().chain(second).min_by(|a, b| a.0.total_cmp(&b.0))
}

fn one_from_each(alternatives: impl Iterator<Item = Node>, around: Reach, price: &mut Price) -> Option<(f32, Factor)> {
    let (mut total, mut all) = (0.0, Factor::default());
    for alternative in alternatives {
        let (cost, factor) = best_within(&alternative, around, price)?;
        total += cost;
        all.extend(&factor);
    }
    Some((total, all.without_repeats()))
}

/// The spellings that matches of a sequence start with.
fn openings(parts: &[Node]) -> Vec<Spelling> {
    let mut openings = Openings { growing: vec![Spelling::default()], ended: Vec::new() };
    parts.iter().for_each(|part| openings.append(part, MAX_SPELLINGS));
    openings.end();
    openings.ended.sort_unstable();
    openings.ended.dedup();
    openings.ended
}

/// The ways in which matches can start. The growing ones are all of the match so far.
struct Openings {
    growing: Vec<Spelling>,
    ended: Vec<Spelling>,
}

impl Openings {
    fn end(&mut self) {
        self.ended.append(&mut self.growing);
    }

    fn is_short(&self) -> bool {
        self.growing.iter().all(|spelling| spelling.0.len() < HASHED)
    }

    /// They may become as many as `most`.
    fn append(&mut self, node: &Node, most: usize) {
        if self.growing.is_empty() {
            return;
        }
        match node {
            Node::Assertion(_) => {}
            Node::Byte(set) => {
                self.growing.iter_mut().for_each(|spelling| spelling.0.push(*set));
                self.ended.extend(self.growing.extract_if(.., |spelling| spelling.0.len() == LONGEST));
            }
            Node::Sequence(parts) => parts.iter().for_each(|part| self.append(part, most)),
            Node::Choice(parts) => self.branch(parts, false, most),
            Node::Repeat { body, min, max } => {
                let copies = (*min).min(LONGEST);
                (0..copies).for_each(|_| self.append(body, most));
                if *max == Some(copies + 1) && copies == *min {
                    self.branch(std::slice::from_ref(body), true, most);
                } else if *max != Some(copies) && matches!(**body, Node::Byte(_)) && self.is_short() {
                    // In `\(\s*'`, what follows the bracket is a space or a quote.
                    let mut longer = Self { growing: self.growing.clone(), ended: Vec::new() };
                    longer.append(body, most);
                    longer.end();
                    self.ended.extend(longer.ended);
                    if self.growing.len() + self.ended.len() > most {
                        self.end();
                    }
                } else if *max != Some(copies) {
                    self.end();
                }
            }
        }
    }

    fn branch(&mut self, alternatives: &[Node], or_nothing: bool, most: usize) {
        // Long spellings gain too little from more bytes to be worth multiplying.
        if self.growing.iter().all(|spelling| spelling.0.len() >= LONGEST / 2) {
            return self.end();
        }
        let room = most.saturating_sub(self.ended.len());
        let mut all = Self { growing: if or_nothing { self.growing.clone() } else { Vec::new() }, ended: Vec::new() };
        for alternative in alternatives {
            let mut one = Self { growing: self.growing.clone(), ended: Vec::new() };
            one.append(alternative, room / alternatives.len());
            all.growing.extend(one.growing);
            all.ended.extend(one.ended);
            if all.growing.len() + all.ended.len() > room {
                return self.end();
            }
        }
        self.growing = all.growing;
        self.ended.extend(all.ended);
    }
}
