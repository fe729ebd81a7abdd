//! Chooses for each branch what must be seen in a text before its automaton runs.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};

use super::branches::{Branch, SHORT_MATCH};
use super::ends::Ends;
use super::factors::{self, Factor, Reach};
use super::spelling::{SIEVED, Spelling};
use super::traffic::frequency_of;
use super::tree::Node;

/// `sieves.rs` has 8 buckets of 32.
pub const MAX_KEYLESS: usize = 256;
/// A spelling without a key that stands more often than this costs more than a share in a merged DFA.
const TOO_FREQUENT: f32 = 0.004;
/// Ends that are rarer than this are as good as any factor.
const RARE_ENDS: f32 = 0.001;
const MANY_ALIKE: usize = 8;
const TYPICAL_TEXT: f32 = 500.0;
/// Streams of text often come in short pieces.
const TYPICAL_SEGMENT: f32 = 64.0;
/// Costs count bytes that an automaton reads.
const HIT_COST: f32 = 8.0;
const START_COST: f32 = 32.0;

pub enum Gate {
    Factor(Factor),
    Ends(Box<Ends>),
    /// The automaton runs on every text.
    Open,
}

/// How many regexes offer a spelling, by its hash. Text that many share, such as a header's name, is likely to be
/// common in traffic too, and each hit on it would start them all.
struct Offers(Vec<u16>);

impl Offers {
    fn of(&mut self, spelling: &Spelling) -> &mut u16 {
        let mut hasher = DefaultHasher::new();
        spelling.core().hash(&mut hasher);
        let slot = hasher.finish() as usize % self.0.len();
        &mut self.0[slot]
    }
}

pub fn choose(branches: &[Branch], streams: bool) -> Vec<Gate> {
    let ends = all_ends(branches);
    let needs_factor = |ends: &Option<(f32, Ends)>| ends.as_ref().is_none_or(|(share, _)| *share >= RARE_ENDS);
    let mut offers = Offers(vec![0; 1 << 20]);
    for (branch, _) in branches.iter().zip(&ends).filter(|(_, ends)| needs_factor(ends)) {
        factors::best(&branch.regex, &mut |spelling, _| {
            let count = offers.of(spelling);
            *count = count.saturating_add(1);
            Some(0.0)
        });
    }
    let mut keyless_left = MAX_KEYLESS;
    let mut factor_of = |branch: &Branch, room: usize| {
        let mut best = |allows_keyless: bool| {
            factors::best(&branch.regex, &mut |spelling, reach| {
                let offers = f32::from(*offers.of(spelling)).max(1.0);
                price(spelling, reach, offers, streams).filter(|_| allows_keyless || spelling.has_key())
            })
        };
        let (cost, factor) = best(room > 0)?;
        if keyless(&factor) <= room { Some((cost, factor)) } else { best(false) }
    };
    let gate = |(branch, ends): (&Branch, Option<(f32, Ends)>)| {
        // A run that has such ends is full of spellings without a key too.
        let room = if ends.as_ref().is_none_or(|(share, _)| *share > RARE_ENDS) { keyless_left } else { 0 };
        let factor = needs_factor(&ends).then(|| factor_of(branch, room)).flatten();
        // A stream's end is rarely in sight.
        let seen = if streams && branch.bounds.at_end { 0.1 } else { 1.0 };
        let ends_cost = |share: f32| share * run_cost(branch.bounds.longest) * seen;
        match (factor, ends) {
            (Some((cost, _)), Some((share, ends))) if ends_cost(share) < cost * TYPICAL_TEXT => Gate::Ends(ends.into()),
            (Some((_, factor)), _) => {
                keyless_left -= keyless(&factor);
                Gate::Factor(factor)
            }
            (None, Some((_, ends))) => Gate::Ends(ends.into()),
            (None, None) => Gate::Open,
        }
    };
    branches.iter().zip(ends).map(gate).collect()
}

/// The best factor of each regex, for a sieve of their own.
pub fn factors_of(regexes: impl Iterator<Item = Node>) -> Vec<Option<Factor>> {
    let mut keyless = BTreeSet::new();
    let factor_of = |regex: Node| {
        let best = |allows_keyless: bool| {
            let mut price =
                |it: &Spelling, reach| price(it, reach, 1.0, false).filter(|_| allows_keyless || it.has_key());
            factors::best(&regex, &mut price).map(|(_, factor)| factor)
        };
        let factor = best(true)?;
        let new = factor.spellings.iter().filter(|spelling| !spelling.has_key() && !keyless.contains(*spelling));
        let new: Vec<_> = new.cloned().collect();
        if keyless.len() + new.len() > MAX_KEYLESS {
            return best(false);
        }
        keyless.extend(new);
        Some(factor)
    };
    regexes.map(factor_of).collect()
}

/// The ends of each branch that is anchored, and the share of texts that are taken to have them.
fn all_ends(branches: &[Branch]) -> Vec<Option<(f32, Ends)>> {
    let all: Vec<Option<Ends>> = branches.iter().map(Ends::of).collect();
    let mut users: BTreeMap<&Ends, usize> = BTreeMap::new();
    all.iter().flatten().for_each(|ends| *users.entry(ends).or_default() += 1);
    // Regexes that begin alike are better told apart by what follows.
    let share = |ends: &Ends| if users[ends] > MANY_ALIKE { 1.0 } else { ends.frequency() };
    // Real texts fit far more ends than the guess has it, with their headers and their runs of digits. That matters
    // where a run is dear: it seeks a long match's start, or may need a large NFA.
    let is_dear = |it: &Branch| it.bounds.longest > SHORT_MATCH && (!it.bounds.at_start || it.nfa.words.len() > 1);
    let least = |branch| if is_dear(branch) { RARE_ENDS } else { 0.0 };
    let with_share = |ends: &Ends, branch| (share(ends).max(least(branch)), ends.clone());
    all.iter().zip(branches).map(|(ends, branch)| ends.as_ref().map(|ends| with_share(ends, branch))).collect()
}

fn keyless(factor: &Factor) -> usize {
    factor.spellings.iter().filter(|spelling| !spelling.has_key()).count()
}

fn run_cost(bytes: u32) -> f32 {
    START_COST + (bytes as f32).min(TYPICAL_TEXT)
}

/// The cost for each byte of traffic.
fn price(spelling: &Spelling, reach: Reach, offers: f32, streams: bool) -> Option<f32> {
    let sieved = match spelling.keys().map(|(_, share)| share).min_by(f32::total_cmp) {
        Some(share) => share,
        // These share a few buckets, and so let each other's bytes through.
        None if frequency_of(&spelling.0) < TOO_FREQUENT => {
            let opening = |len: usize| frequency_of(&spelling.0[..spelling.0.len().min(len)]);
            4.0 * opening(SIEVED) + 0.05 * opening(2) + 0.01 * opening(1)
        }
        None => return None,
    };
    // Most runs fail soon after the spelling. In a stream, it is found again for as long as a match may go on.
    let run = run_cost(reach.lead.saturating_add(reach.tail.min(TYPICAL_TEXT as u32) / 8));
    let again = if streams { 1.0 + reach.tail.min(1024) as f32 / TYPICAL_SEGMENT } else { 1.0 };
    Some(sieved * HIT_COST + (frequency_of(&spelling.0) + 1e-7) * run * again * offers)
}
