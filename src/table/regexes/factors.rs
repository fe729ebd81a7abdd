//! Finds factors: a few short literals, of which every match of a regex holds one. Letter case is ignored.

use std::collections::HashMap;

use super::syntax::Node;

const SHORTEST: u8 = 3;
const LONGEST: u8 = 8;
/// How far classes and alternatives may multiply the literals that start at one place.
const MAX_SPELLINGS: usize = 16;
/// How many parts of a sequence are read from each place, and how many factors a regex keeps as candidates.
const MAX_PARTS: usize = 16;
const MAX_CANDIDATES: usize = 32;

/// Lower-case bytes, the first in the lowest bits.
#[derive(Default, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Literal {
    pub bytes: u64,
    pub len: u8,
}

impl Literal {
    /// A guess at the share of places in traffic where it stands.
    fn frequency(self) -> f64 {
        let of_byte = |byte: &u8| match byte {
            0 | b' ' => 0.25,
            b'e' | b't' | b'a' | b'o' | b'i' | b'n' | b's' | b'r' => 0.15,
            b'a'..=b'z' | b'0'..=b'9' | b'\r' | b'\n' | b'.' | b'/' | b'-' | b':' | 0xff => 0.08,
            _ => 0.03,
        };
        self.bytes.to_le_bytes()[..self.len.into()].iter().map(of_byte).product()
    }
}

#[derive(Clone)]
pub struct Factor {
    pub literals: Vec<Literal>,
    /// The most bytes that a match has before the literal; `u32::MAX` where there is no bound.
    pub lead: u32,
}

impl Factor {
    /// How often it will call for a confirmation, times how far back that starts.
    fn cost(&self, weight: impl Fn(&Literal) -> f64) -> f64 {
        let hits: f64 = self.literals.iter().map(|literal| literal.frequency() * weight(literal)).sum();
        hits * f64::from(64 + self.lead.min(1000))
    }
}

/// The regex's most promising factors, best first.
pub fn candidates(node: &Node) -> Vec<Factor> {
    let found = match node {
        Node::Byte(_) | Node::Assertion(_) | Node::Repeat { min: 0, .. } => Vec::new(),
        Node::Repeat { body, .. } => candidates(body).into_iter().chain(opening(std::slice::from_ref(node))).collect(),
        Node::Choice(parts) => one_from_each(parts).into_iter().collect(),
        Node::Sequence(parts) => {
            let (mut found, mut before) = (Vec::new(), 0u32);
            for (index, part) in parts.iter().enumerate() {
                let here =
                    opening(&parts[index..parts.len().min(index + MAX_PARTS)]).into_iter().chain(candidates(part));
                found.extend(here.map(|factor| Factor { lead: factor.lead.saturating_add(before), ..factor }));
                before = before.saturating_add(part.longest());
            }
            found
        }
    };
    let mut ranked: Vec<(f64, Factor)> = found.into_iter().map(|factor| (factor.cost(|_| 1.0), factor)).collect();
    ranked.sort_by(|a, b| a.0.total_cmp(&b.0));
    ranked.into_iter().take(MAX_CANDIDATES).map(|(_, factor)| factor).collect()
}

/// Picks one of each regex's candidates, which must not be empty. Text that many regexes share, such as a header's
/// name, is likely to be common in traffic too, and each hit on it would start them all.
pub fn choose(candidates: &[Vec<Factor>]) -> Vec<&Factor> {
    let mut shared: HashMap<Literal, f64> = HashMap::new();
    for &literal in candidates.iter().flatten().flat_map(|factor| &factor.literals) {
        *shared.entry(literal).or_default() += 1.0;
    }
    let costed = |factor| (Factor::cost(factor, |literal| shared[literal].powi(3)), factor);
    let best =
        candidates.iter().filter_map(|candidates| candidates.iter().map(costed).min_by(|a, b| a.0.total_cmp(&b.0)));
    best.map(|(_, factor)| factor).collect()
}

fn one_from_each(alternatives: &[Node]) -> Option<Factor> {
    let mut all = Factor { literals: Vec::new(), lead: 0 };
    for alternative in alternatives {
        let best = candidates(alternative).into_iter().next()?;
        all.literals.extend(best.literals);
        all.lead = all.lead.max(best.lead);
    }
    Some(all)
}

/// The literals that matches of a sequence start with, if all are long enough.
fn opening(parts: &[Node]) -> Option<Factor> {
    let mut spellings = Spellings { growing: vec![Literal::default()], ended: Vec::new() };
    parts.iter().for_each(|part| spellings.append(part));
    spellings.end();
    let mut literals = spellings.ended;
    literals.sort_unstable();
    literals.dedup();
    literals.iter().all(|literal| literal.len >= SHORTEST).then_some(Factor { literals, lead: 0 })
}

/// The ways in which matches can start. The growing ones are all of the match so far.
#[derive(Default)]
struct Spellings {
    growing: Vec<Literal>,
    ended: Vec<Literal>,
}

impl Spellings {
    fn end(&mut self) {
        self.ended.append(&mut self.growing);
    }

    fn append(&mut self, node: &Node) {
        if self.growing.is_empty() {
            return;
        }
        match node {
            Node::Assertion(_) => {}
            Node::Byte(set) if self.growing.len() * set.lowercase().count() > MAX_SPELLINGS => self.end(),
            Node::Byte(set) => {
                for Literal { bytes, len } in std::mem::take(&mut self.growing) {
                    let longer = |byte| Literal { bytes: bytes | u64::from(byte) << (8 * len), len: len + 1 };
                    let into = if len + 1 == LONGEST { &mut self.ended } else { &mut self.growing };
                    into.extend(set.lowercase().iter().map(longer));
                }
            }
            Node::Sequence(parts) => parts.iter().for_each(|part| self.append(part)),
            Node::Choice(parts) => self.branch(parts, false),
            Node::Repeat { body, min: 0, max: Some(1) } => self.branch(std::slice::from_ref(body), true),
            Node::Repeat { body, min, max } => {
                let copies = (*min).min(LONGEST.into());
                (0..copies).for_each(|_| self.append(body));
                if *max != Some(copies) {
                    self.end();
                }
            }
        }
    }

    fn branch(&mut self, alternatives: &[Node], or_nothing: bool) {
        let mut all = Self { growing: if or_nothing { self.growing.clone() } else { Vec::new() }, ended: Vec::new() };
        for alternative in alternatives {
            let mut one = Self { growing: self.growing.clone(), ended: Vec::new() };
            one.append(alternative);
            all.growing.extend(one.growing);
            all.ended.extend(one.ended);
            if all.growing.len() + all.ended.len() > MAX_SPELLINGS {
                return self.end();
            }
        }
        self.growing = all.growing;
        self.ended.extend(all.ended);
    }
}
