//! Writes the table. The records are the twins of those in `regex_table.h`.

use std::hash::{DefaultHasher, Hasher};
use std::mem::offset_of;

use bytemuck::{Pod, Zeroable};

use super::automata::{Automaton, Machine};
use super::bytes::ByteSet;
use super::context::Side;
use super::dfa::Dfa;
use super::following::Openings;
use super::nfa::{Leap, MEDIUM_WORDS, Nfa};
use super::plan::Plan;
use super::sieves::{self, EndSieve, FactorSieve};
use crate::error::Result;
use crate::table::image::Image;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Header {
    factors: FactorSieve,
    ends: EndSieve,
    automata: u32,
    by_factors_end: u32,
    by_ends_end: u32,
    dfas_end: u32,
    always_end: u32,
    following: Following,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Following {
    factors: FactorSieve,
    automata: u32,
    by_factors_end: u32,
    loose_end: u32,
    anchored_end: u32,
    fingerprint: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct AutomatonRecord {
    alphabet: [u64; 4],
    rule: u32,
    shortest: u32,
    longest: u32,
    at_start: u8,
    at_end: u8,
    kind: u8,
    looks_back: u8,
    machine: u32,
    halves: u32,
    closing: u32,
    unused: u32,
}

/// How an automaton is run.
enum Kind {
    Dfa,
    Narrow,
    Medium,
    Wide,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct DfaRecord {
    classes: u32,
    cells: u32,
    end_column: u32,
    last_idle_row: u32,
    starts: [u32; 6],
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct NfaRecord {
    accept: u64,
    width: u32,
    bytes: u32,
    takers: u32,
    words: u32,
    jumps: u32,
    leap_count: u32,
    vector_takers: u32,
    vectors: u32,
    leap_contexts: u32,
    unused: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct WordRecord {
    advancing: u64,
    staying: u64,
    jumping: u64,
    first_jump: u32,
    end_jump: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct JumpRecord {
    sources: u64,
    targets: u64,
    word: u32,
    contexts: u32,
}

/// The automata that tell the rule by themselves, and whose matches have no bound.
type Unbounded<'a> = Vec<(&'a Automaton, AutomatonRecord)>;

/// With `openings`, matches of any length can be followed.
pub fn write(plan: &Plan, openings: Option<&Openings>) -> Result<Vec<u8>> {
    let (mut image, mut unbounded) = (Image::new(), Vec::new());
    let (by_factors, by_ends) = (plan.by_factors.iter().map(|it| &it.0), plan.by_ends.iter().map(|it| &it.0));
    let (dfas, nfas): (Vec<_>, Vec<_>) = plan.always.iter().partition(|it| it.nfa().is_none());
    let all = by_factors.chain(by_ends).chain(dfas.iter().copied()).chain(nfas);
    let records: Vec<_> =
        all.map(|automaton| add_automaton(&mut image, automaton, &mut unbounded)).collect::<Result<_>>()?;
    let by_ends_end = plan.by_factors.len() + plan.by_ends.len();
    let header = Header {
        factors: sieves::add_factors(&mut image, plan.by_factors.iter().map(|it| &it.1))?,
        ends: sieves::add_ends(&mut image, plan.by_ends.iter().map(|it| &it.1))?,
        automata: image.add(&records)?,
        by_factors_end: plan.by_factors.len() as u32,
        by_ends_end: by_ends_end as u32,
        dfas_end: (by_ends_end + dfas.len()) as u32,
        always_end: records.len() as u32,
        following: openings
            .map_or(Ok(Zeroable::zeroed()), |openings| add_following(&mut image, &unbounded, openings))?,
    };
    let mut bytes = image.finish(&header);
    if openings.is_some() {
        let (mut hasher, at) = (DefaultHasher::new(), offset_of!(Header, following.fingerprint));
        hasher.write(&bytes);
        bytes[at..at + 4].copy_from_slice(&(hasher.finish() as u32).to_le_bytes());
    }
    Ok(bytes)
}

fn add_following(image: &mut Image<Header>, unbounded: &Unbounded, openings: &Openings) -> Result<Following> {
    let (mut factors, [mut by_factors, mut loose, mut anchored]) = (Vec::new(), [const { Vec::new() }; 3]);
    for &(automaton, record) in unbounded {
        match openings.factor_of(automaton) {
            _ if automaton.bounds.at_start => anchored.push(record),
            None => loose.push(record),
            Some(factor) => {
                factors.push(factor);
                by_factors.push(record);
            }
        }
    }
    Ok(Following {
        factors: sieves::add_factors(image, factors.iter())?,
        by_factors_end: by_factors.len() as u32,
        loose_end: (by_factors.len() + loose.len()) as u32,
        anchored_end: unbounded.len() as u32,
        automata: image.add(&[by_factors, loose, anchored].concat())?,
        fingerprint: 0,
    })
}

fn add_automaton<'a>(
    image: &mut Image<Header>,
    automaton: &'a Automaton,
    unbounded: &mut Unbounded<'a>,
) -> Result<AutomatonRecord> {
    let Automaton { bounds, machine, .. } = automaton;
    let halves = match machine {
        Machine::Union(_, halves) => {
            let records = [add_automaton(image, &halves[0], unbounded)?, add_automaton(image, &halves[1], unbounded)?];
            image.add(&records)?
        }
        _ => 0,
    };
    let (kind, machine) = match machine {
        Machine::Dfa(dfa) => (Kind::Dfa, add_dfa(image, dfa)?),
        Machine::Nfa(nfa) | Machine::Union(nfa, _) => add_nfa(image, nfa)?,
    };
    let record = AutomatonRecord {
        alphabet: bounds.alphabet.words(),
        rule: bounds.rule,
        shortest: bounds.shortest,
        longest: bounds.longest,
        at_start: bounds.at_start.into(),
        at_end: bounds.at_end.into(),
        kind: kind as u8,
        // From the start of the text, the automaton meets a foreign byte by itself.
        looks_back: (!bounds.at_start && bounds.alphabet.count() < 256).into(),
        machine,
        halves,
        closing: if bounds.has_rare_closing() { add_closing(image, &bounds.closing)? } else { 0 },
        unused: 0,
    };
    unbounded.extend((halves == 0 && bounds.longest == u32::MAX).then_some((automaton, record)));
    Ok(record)
}

fn add_closing(image: &mut Image<Header>, closing: &[ByteSet; 8]) -> Result<u32> {
    let refusals = |byte| closing.iter().fold(0, |bits, set| bits << 1 | u8::from(!set.has(byte)));
    image.add(&(0..=u8::MAX).map(refusals).collect::<Vec<_>>())
}

fn add_dfa(image: &mut Image<Header>, dfa: &Dfa) -> Result<u32> {
    let record = DfaRecord {
        classes: image.add(&dfa.classes.of_byte)?,
        cells: image.add(&dfa.cells)?,
        end_column: dfa.classes.samples.len() as u32,
        last_idle_row: dfa.starts.into_iter().fold(0, u32::max),
        starts: dfa.starts,
    };
    image.add(&[record])
}

fn add_nfa(image: &mut Image<Header>, nfa: &Nfa) -> Result<(Kind, u32)> {
    let starters = nfa.starters();
    let describe = |byte| {
        let class = nfa.classes.of(byte);
        class as u16 | u16::from(starters[class]) << 8 | (Side::of(byte) as u16) << 9
    };
    let bytes = image.add(&(0..=u8::MAX).map(describe).collect::<Vec<_>>())?;
    let mut record = NfaRecord { accept: nfa.accept, width: nfa.words.len() as u32, bytes, ..Zeroable::zeroed() };
    add_words(image, nfa, &mut record)?;
    let kind = match nfa.leaps() {
        Some(leaps) => add_vectors(image, nfa, &leaps, &mut record).map(|()| Kind::Medium)?,
        None if record.width == 1 => Kind::Narrow,
        None => Kind::Wide,
    };
    Ok((kind, image.add(&[record])?))
}

fn add_vectors(image: &mut Image<Header>, nfa: &Nfa, leaps: &[Leap], record: &mut NfaRecord) -> Result<()> {
    let vector = |word: &dyn Fn(usize) -> u64| -> [u64; MEDIUM_WORDS] {
        std::array::from_fn(|index| if index < nfa.words.len() { word(index) } else { 0 })
    };
    let mut vectors = vec![
        vector(&|index| nfa.words[index].advancing),
        vector(&|index| nfa.words[index].staying),
        vector(&|index| if index + 1 == nfa.words.len() { nfa.accept } else { 0 }),
    ];
    vectors.extend(leaps.iter().flat_map(|leap| [leap.sources, leap.targets]));
    record.vector_takers =
        image.add(&nfa.takers.iter().map(|takers| vector(&|index| takers[index])).collect::<Vec<_>>())?;
    record.vectors = image.add(&vectors)?;
    record.leap_contexts = image.add(&leaps.iter().map(|leap| leap.contexts).collect::<Vec<_>>())?;
    record.leap_count = leaps.len() as u32;
    Ok(())
}

fn add_words(image: &mut Image<Header>, nfa: &Nfa, record: &mut NfaRecord) -> Result<()> {
    let (mut words, mut jumps) = (Vec::new(), Vec::new());
    for word in &nfa.words {
        let first_jump = jumps.len() as u32;
        jumps.extend(word.jumps.iter().map(|jump| JumpRecord {
            sources: jump.sources,
            targets: jump.to.bits,
            word: jump.to.word as u32,
            contexts: jump.to.contexts,
        }));
        words.push(WordRecord {
            advancing: word.advancing,
            staying: word.staying,
            jumping: word.jumps.iter().fold(0, |all, jump| all | jump.sources),
            first_jump,
            end_jump: jumps.len() as u32,
        });
    }
    (record.takers, record.words) = (image.add(&nfa.takers.concat())?, image.add(&words)?);
    record.jumps = image.add(&jumps)?;
    Ok(())
}
