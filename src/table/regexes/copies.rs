//! Which copies of a repeat make others needless, so that a DFA need not remember them all.
//!
//! Of two matches under way in `x{0,99}y`, the one with fewer copies behind it goes on wherever the other does. In
//! `x{99,}y` it is the one with more. A DFA that keeps only that one has a state for each count, not each set of counts.

use super::tree::Node;

/// A position of the NFA. It does all that another of its family does if none of its ranks is lower.
#[derive(Default, Clone)]
struct Standing {
    family: usize,
    /// One for each repeat around it.
    ranks: Vec<usize>,
}

pub struct Copies {
    positions: Vec<Standing>,
    /// A bit for each position that has others in its family.
    related: Vec<u64>,
}

impl Copies {
    pub fn of(regex: &Node) -> Self {
        let start = Standing::default();
        let positions = in_a_row([vec![start], standings(regex, true)]);
        let mut sizes = vec![0; positions.len()];
        positions.iter().for_each(|position| sizes[position.family] += 1);
        let word = |some: &[Standing]| some.iter().rfold(0, |bits, it| bits << 1 | u64::from(sizes[it.family] > 1));
        Self { related: positions.chunks(64).map(word).collect(), positions }
    }

    /// Takes the needless positions out of a state. The first match after it stays the same.
    pub fn prune(&self, state: &mut [u64]) {
        if state.iter().zip(&self.related).map(|(word, related)| (word & related).count_ones()).sum::<u32>() < 2 {
            return;
        }
        let mut active = Vec::new();
        for (index, (word, related)) in state.iter().zip(&self.related).enumerate() {
            let mut rest = word & related;
            while rest != 0 {
                let at = index * 64 + rest.trailing_zeros() as usize;
                active.push((self.positions[at].family, at));
                rest &= rest - 1;
            }
        }
        active.sort_unstable();
        let ranks = |at: usize| &self.positions[at].ranks;
        let covers = |ours, theirs| ours != theirs && ranks(ours).iter().zip(ranks(theirs)).all(|(a, b)| a >= b);
        for family in active.chunk_by(|a, b| a.0 == b.0) {
            for &(_, at) in family.iter().filter(|&&(_, at)| family.iter().any(|&(_, other)| covers(other, at))) {
                state[at / 64] &= !(1 << (at % 64));
            }
        }
    }
}

/// In the order in which `nfa::Builder` makes positions. A family has the number of its first.
fn standings(node: &Node, is_last: bool) -> Vec<Standing> {
    match node {
        Node::Byte(_) => vec![Standing::default()],
        Node::Assertion(_) => Vec::new(),
        Node::Choice(parts) => in_a_row(parts.iter().map(|part| standings(part, is_last))),
        Node::Sequence(parts) => {
            in_a_row(parts.iter().zip(1..).map(|(part, count)| standings(part, is_last && count == parts.len())))
        }
        Node::Repeat { body, min, max } => {
            let (body, count) = (standings(body, false), max.unwrap_or((*min).max(1)));
            // Nothing has to follow a regex's last repeat, so more copies do no harm there either.
            let is_open = max.is_none() || (is_last && count == *min);
            let copy = |copy: usize| {
                let (first, rank) = if is_open { (0, copy) } else { (copy.min(min.saturating_sub(1)), count - copy) };
                let offset = first * body.len();
                body.iter()
                    .map(move |it| Standing { family: offset + it.family, ranks: [&it.ranks[..], &[rank]].concat() })
            };
            (0..count).flat_map(copy).collect()
        }
    }
}

fn in_a_row(parts: impl IntoIterator<Item = Vec<Standing>>) -> Vec<Standing> {
    let mut all = Vec::new();
    for part in parts {
        let offset = all.len();
        all.extend(part.into_iter().map(|it| Standing { family: offset + it.family, ..it }));
    }
    all
}
