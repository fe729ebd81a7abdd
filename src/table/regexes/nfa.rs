//! One regex as a position (Glushkov) automaton, whose state is a bit for each byte or class of the regex.
//!
//! Bit 0 stands before the regex and the last bit after it. Most moves go to the next bit or stay, which a
//! shift and a mask do for 64 positions at once. The others, and all that cross an assertion, are jumps.

use std::collections::BTreeMap;

use super::bytes::{ByteSet, Classes};
use super::context::{ANYWHERE, Contexts, Side, between};
use super::tree::Node;

/// Bounds the work for one byte of text.
const MAX_JUMPS: usize = 4000;
/// A state of so many words fits one vector, and moves as a whole if it has few leaps.
pub const MEDIUM_WORDS: usize = 8;
const MAX_LEAPS: usize = 6;

/// The moves out of 64 positions.
#[derive(Default, Clone)]
pub struct Word {
    pub advancing: u64,
    pub staying: u64,
    pub jumps: Vec<Jump>,
}

/// Any of `sources` leads to all of `to`.
#[derive(Clone, Copy)]
pub struct Jump {
    pub sources: u64,
    pub to: Positions,
}

/// The jumps of a whole vector that have the same sources, or the same targets.
pub struct Leap {
    pub sources: [u64; MEDIUM_WORDS],
    pub targets: [u64; MEDIUM_WORDS],
    pub contexts: Contexts,
}

/// Some positions of one word, which count only in some contexts.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Positions {
    pub word: usize,
    pub bits: u64,
    pub contexts: Contexts,
}

#[derive(Clone)]
pub struct Nfa {
    pub words: Vec<Word>,
    /// The bit of the last word that means a match.
    pub accept: u64,
    pub classes: Classes,
    /// For each class, the positions that take its bytes.
    pub takers: Vec<Vec<u64>>,
}

impl Nfa {
    pub fn new(regex: &Node) -> Result<Self, String> {
        let mut builder = Builder::default();
        let start = builder.start();
        let body = builder.fragment(regex)?;
        let matched = builder.join(start, body)?;
        builder.end(&[matched])
    }

    pub fn jumps(&self) -> impl Iterator<Item = &Jump> {
        self.words.iter().flat_map(|word| &word.jumps)
    }

    /// `None` unless the state is best kept in a vector.
    pub fn leaps(&self) -> Option<Vec<Leap>> {
        if !(2..=MEDIUM_WORDS).contains(&self.words.len()) {
            return None;
        }
        let mut sources: BTreeMap<Positions, [u64; MEDIUM_WORDS]> = BTreeMap::new();
        for (index, word) in self.words.iter().enumerate() {
            word.jumps.iter().for_each(|jump| sources.entry(jump.to).or_default()[index] |= jump.sources);
        }
        let mut targets: BTreeMap<_, [u64; MEDIUM_WORDS]> = BTreeMap::new();
        for (to, sources) in sources {
            targets.entry((sources, to.contexts)).or_default()[to.word] |= to.bits;
        }
        let leap = |((sources, contexts), targets)| Leap { sources, targets, contexts };
        (targets.len() <= MAX_LEAPS).then(|| targets.into_iter().map(leap).collect())
    }

    /// The positions that may take the next byte, if a match may also start here.
    pub fn successors(&self, state: &[u64], contexts: Contexts) -> Vec<u64> {
        self.moves(state, 1, contexts)
    }

    /// The same, where `start` is 1 if a match may start here and 0 if not.
    fn moves(&self, state: &[u64], start: u64, contexts: Contexts) -> Vec<u64> {
        let mut next = vec![0; self.words.len()];
        let mut carry = 0;
        for (index, word) in self.words.iter().enumerate() {
            let active = state[index] | if index == 0 { start } else { 0 };
            next[index] |= (active & word.advancing) << 1 | carry | active & word.staying;
            carry = (active & word.advancing) >> 63;
            for jump in word.jumps.iter().filter(|jump| active & jump.sources != 0 && contexts & jump.to.contexts != 0)
            {
                next[jump.to.word] |= jump.to.bits;
            }
        }
        next
    }

    pub fn accepts(&self, successors: &[u64]) -> bool {
        successors.last().is_some_and(|last| last & self.accept != 0)
    }

    /// The bytes that may stand at each place from the start of a match. Any may follow it, unless it `ends_the_text`.
    pub fn opening<const N: usize>(&self, ends_the_text: bool) -> [ByteSet; N] {
        let mut classes = vec![ByteSet::default(); self.takers.len()];
        for byte in 0..=u8::MAX {
            classes[self.classes.of(byte)] = classes[self.classes.of(byte)] | ByteSet::only(byte);
        }
        let (mut state, mut is_over) = (vec![0; self.words.len()], false);
        std::array::from_fn(|place| {
            state = self.moves(&state, (place == 0).into(), ANYWHERE);
            is_over |= self.accepts(&state) && !ends_the_text;
            let is_taken =
                |takers: &[u64]| is_over || takers.iter().zip(&state).any(|(takers, next)| takers & next != 0);
            let taken = classes.iter().zip(&self.takers).filter(|(_, takers)| is_taken(takers));
            taken.fold(ByteSet::default(), |all, (&class, _)| all | class)
        })
    }

    /// For each class, whether a match can start with or just before one of its bytes.
    pub fn starters(&self) -> Vec<bool> {
        let first = self.successors(&vec![0; self.words.len()], ANYWHERE);
        let starts = |takers: &Vec<u64>| takers.iter().zip(&first).any(|(takers, first)| takers & first != 0);
        self.takers.iter().map(|takers| self.accepts(&first) || starts(takers)).collect()
    }

    /// Whether every text has an empty match at its start, or every text at its end.
    pub fn matches_any_text(&self) -> bool {
        let is_match =
            |before, after| self.accepts(&self.successors(&vec![0; self.words.len()], between(before, after)));
        Side::ALL.into_iter().all(|side| is_match(Side::Edge, side))
            || Side::ALL.into_iter().all(|side| is_match(side, Side::Edge))
    }

    /// About how many times as long as a DFA it takes for a byte, with every position active.
    pub fn cost(&self) -> usize {
        self.leaps().map_or(2 * self.words.len() + self.jumps().count() / 2, |leaps| 3 + leaps.len())
    }

    /// The same on a text that repeats some bytes, for as long as a packet.
    pub fn cost_on(&self, repeated: &[u8]) -> usize {
        const LEN: usize = 1500;
        if self.leaps().is_some() {
            return self.cost();
        }
        let (mut state, mut total) = (vec![0; self.words.len()], 0);
        for &byte in repeated.iter().cycle().take(LEN) {
            state = self.successors(&state, ANYWHERE);
            for ((active, takers), word) in state.iter_mut().zip(&self.takers[self.classes.of(byte)]).zip(&self.words) {
                *active &= takers;
                let jumps =
                    if word.jumps.iter().any(|jump| jump.sources & *active != 0) { word.jumps.len() } else { 0 };
                total += if *active == 0 { 0 } else { 2 + jumps / 2 };
            }
        }
        // Other bytes between the repeats could keep one match going.
        (total / LEN).max(2)
    }
}

/// Part of a regex: where its matches start and end, and where it matches nothing at all.
#[derive(Default, Clone)]
pub struct Fragment {
    first: Vec<Positions>,
    last: Vec<Positions>,
    empty: Contexts,
}

impl Fragment {
    pub fn empty(contexts: Contexts) -> Self {
        Self { empty: contexts, ..Self::default() }
    }
}

fn add_positions(set: &mut Vec<Positions>, more: &[Positions], within: Contexts) {
    for more in more.iter().filter(|more| more.contexts & within != 0) {
        let contexts = more.contexts & within;
        match set.binary_search_by_key(&(more.word, contexts), |known| (known.word, known.contexts)) {
            Ok(index) => set[index].bits |= more.bits,
            Err(index) => set.insert(index, Positions { contexts, ..*more }),
        }
    }
}

#[derive(Default)]
pub struct Builder {
    sets: Vec<ByteSet>,
    words: Vec<Word>,
    /// The sources of each jump, by their word and its targets.
    jumps: BTreeMap<(usize, Positions), u64>,
}

impl Builder {
    /// The first position, which every match leaves from.
    pub fn start(&mut self) -> Fragment {
        self.position(ByteSet::default())
    }

    /// Accepts after any of the fragments.
    pub fn end(mut self, matched: &[Fragment]) -> Result<Nfa, String> {
        let end = self.position(ByteSet::default());
        let mut last = Vec::new();
        matched.iter().for_each(|fragment| add_positions(&mut last, &fragment.last, ANYWHERE));
        self.link(&last, &end.first)?;
        Ok(self.finish())
    }

    pub fn positions(&self) -> usize {
        self.sets.len()
    }

    fn position(&mut self, set: ByteSet) -> Fragment {
        let only = Positions { word: self.sets.len() / 64, bits: 1 << (self.sets.len() % 64), contexts: ANYWHERE };
        self.sets.push(set);
        self.words.resize(only.word + 1, Word::default());
        Fragment { first: vec![only], last: vec![only], empty: 0 }
    }

    pub fn fragment(&mut self, node: &Node) -> Result<Fragment, String> {
        match node {
            Node::Byte(set) => Ok(self.position(*set)),
            Node::Assertion(contexts) => Ok(Fragment::empty(*contexts)),
            Node::Sequence(parts) => self.sequence(parts.iter()),
            Node::Choice(parts) => parts.iter().try_fold(Fragment::default(), |mut all, part| {
                let part = self.fragment(part)?;
                add_positions(&mut all.first, &part.first, ANYWHERE);
                add_positions(&mut all.last, &part.last, ANYWHERE);
                all.empty |= part.empty;
                Ok(all)
            }),
            Node::Repeat { body, min, max: Some(max) } => {
                let required = self.sequence(std::iter::repeat_n(&**body, *min))?;
                let optional = self.up_to(body, max - min, |_| {})?;
                self.join(required, optional)
            }
            Node::Repeat { body, min, max: None } => {
                let required = self.sequence(std::iter::repeat_n(&**body, min.saturating_sub(1)))?;
                let mut looped = self.fragment(body)?;
                self.link(&looped.last, &looped.first)?;
                if *min == 0 {
                    looped.empty = ANYWHERE;
                }
                self.join(required, looped)
            }
        }
    }

    fn sequence<'a>(&mut self, mut parts: impl Iterator<Item = &'a Node>) -> Result<Fragment, String> {
        parts.try_fold(Fragment::empty(ANYWHERE), |so_far, part| {
            let part = self.fragment(part)?;
            self.join(so_far, part)
        })
    }

    /// Builds `x{0,3}` as `(x(xx?)?)?`, where each copy leads to the next alone. `each` sees it after every copy.
    pub fn up_to(&mut self, body: &Node, count: usize, mut each: impl FnMut(&Fragment)) -> Result<Fragment, String> {
        let (mut all, mut previous) = (Fragment::empty(ANYWHERE), Vec::new());
        for index in 0..count {
            let copy = self.fragment(body)?;
            self.link(&previous, &copy.first)?;
            add_positions(&mut all.last, &copy.last, ANYWHERE);
            if index == 0 {
                all.first = copy.first;
            }
            previous = copy.last;
            each(&all);
        }
        Ok(all)
    }

    pub fn join(&mut self, mut left: Fragment, mut right: Fragment) -> Result<Fragment, String> {
        self.link(&left.last, &right.first)?;
        add_positions(&mut left.first, &right.first, left.empty);
        add_positions(&mut right.last, &left.last, right.empty);
        Ok(Fragment { first: left.first, last: right.last, empty: left.empty & right.empty })
    }

    fn link(&mut self, sources: &[Positions], targets: &[Positions]) -> Result<(), String> {
        for (from, to) in sources.iter().flat_map(|from| targets.iter().map(move |to| (from, to))) {
            let to = Positions { contexts: from.contexts & to.contexts, ..*to };
            let mut jumping = from.bits;
            if to.contexts == ANYWHERE && to.bits.is_power_of_two() {
                let target = to.word * 64 + to.bits.ilog2() as usize;
                let among_sources = |at: usize| if at / 64 == from.word { from.bits & 1 << (at % 64) } else { 0 };
                let (advancing, staying) = (among_sources(target - 1), among_sources(target));
                self.words[from.word].advancing |= advancing;
                self.words[from.word].staying |= staying;
                jumping &= !(advancing | staying);
            }
            if jumping != 0 && to.contexts != 0 {
                *self.jumps.entry((from.word, to)).or_default() |= jumping;
            }
            if self.jumps.len() > MAX_JUMPS {
                return Err(format!(
                    "the regex has more than {MAX_JUMPS} branches once its repeats are written out; \
                     lower the counts on groups that have optional parts or alternatives"
                ));
            }
        }
        Ok(())
    }

    fn finish(mut self) -> Nfa {
        for (&(word, to), &sources) in &self.jumps {
            self.words[word].jumps.push(Jump { sources, to });
        }
        let width = self.words.len();
        let mut by_byte = vec![0u64; 256 * width];
        for (position, set) in self.sets.iter().enumerate() {
            set.iter().for_each(|byte| by_byte[usize::from(byte) * width + position / 64] |= 1 << (position % 64));
        }
        let takers = |byte: u8| &by_byte[usize::from(byte) * width..][..width];
        let has_assertions = self.jumps.keys().any(|(_, to)| to.contexts != ANYWHERE);
        let classes = Classes::by(|byte| (takers(byte), has_assertions.then(|| Side::of(byte) as u8)));
        let takers = classes.samples.iter().map(|&byte| takers(byte).to_vec()).collect();
        Nfa { words: self.words, accept: 1 << ((self.sets.len() - 1) % 64), classes, takers }
    }
}
