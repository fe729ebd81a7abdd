//! Writes the table. The records are the twins of those in `regex_set.h`.

use bytemuck::{Pod, Zeroable};

use super::context::Side;
use super::dfa::Dfa;
use super::factors::Factor;
use super::nfa::Nfa;
use crate::error::Result;
use crate::table::image::{Image, Lengths};

/// Literals of this length or more are hashed by that many bytes, and the others by three.
const LONG_KEY: u16 = 6;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Header {
    long_keys: Index,
    short_keys: Index,
    dfas: u32,
    dfa_count: u32,
    nfas: u32,
    prefiltered_count: u32,
    nfa_count: u32,
    lengths: Lengths,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Index {
    bloom: u32,
    buckets: u32,
    literals: u32,
    shift: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct LiteralRecord {
    bytes: u64,
    lead: u32,
    len: u16,
    nfa: u16,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct DfaRecord {
    classes: u32,
    cells: u32,
    end_column: u32,
    starts: [u32; 6],
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct NfaRecord {
    accept: u64,
    rule: u32,
    last_start: u32,
    width: u32,
    bytes: u32,
    takers: u32,
    words: u32,
    jumps: u32,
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

/// `nfas` have their rules beside them, and the first of them have a factor each.
pub fn write(nfas: &[(u32, Nfa)], factors: &[&Factor], dfas: &[Dfa], lengths: Lengths) -> Result<Vec<u8>> {
    let mut image = Image::new();
    let literals = factors.iter().zip(0..).flat_map(|(factor, nfa)| {
        let lead = factor.lead;
        factor.literals.iter().map(move |text| LiteralRecord { bytes: text.bytes, lead, len: text.len.into(), nfa })
    });
    let (long, short) = literals.partition(|literal| literal.len >= LONG_KEY);
    let dfas: Vec<_> = dfas.iter().map(|dfa| add_dfa(&mut image, dfa)).collect::<Result<_>>()?;
    let nfas: Vec<_> = nfas.iter().map(|(rule, nfa)| add_nfa(&mut image, nfa, *rule)).collect::<Result<_>>()?;
    let header = Header {
        long_keys: add_index(&mut image, long, long_key)?,
        short_keys: add_index(&mut image, short, short_key)?,
        dfas: image.add(&dfas)?,
        dfa_count: dfas.len() as u32,
        nfas: image.add(&nfas)?,
        prefiltered_count: factors.len() as u32,
        nfa_count: nfas.len() as u32,
        lengths,
    };
    Ok(image.finish(&header))
}

/// The hash whose top bits pick a bucket and its Bloom word, and the bits to set in that word.
fn long_key(literal: &LiteralRecord) -> (u32, u32) {
    let hash = ((literal.bytes << 16).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as u32;
    (hash, 1 << (hash & 31) | 1 << (hash >> 5 & 31))
}

/// Here the fourth byte picks the bit, and a literal without one sets them all.
fn short_key(literal: &LiteralRecord) -> (u32, u32) {
    let hash = ((literal.bytes as u32) << 8).wrapping_mul(0x9e37_79b1);
    (hash, if literal.len > 3 { 1 << (literal.bytes >> 24 & 31) } else { u32::MAX })
}

fn add_index(
    image: &mut Image<Header>,
    mut literals: Vec<LiteralRecord>,
    key: fn(&LiteralRecord) -> (u32, u32),
) -> Result<Index> {
    // A word for each literal at least, and up to 64 while the filter stays within 32 KiB.
    let least_bits = literals.len().next_power_of_two().ilog2();
    let bits = least_bits.max((least_bits + 6).min(13));
    let shift = 32 - bits;
    literals.sort_by_key(|literal| key(literal).0);
    let (mut bloom, mut starts) = (vec![0u32; 1 << bits], Vec::new());
    for (literal, index) in literals.iter().zip(0u32..) {
        let (hash, marks) = key(literal);
        bloom[(hash >> shift) as usize] |= marks;
        starts.resize((hash >> shift) as usize + 1, index);
    }
    starts.resize(bloom.len() + 1, literals.len() as u32);
    Ok(Index { bloom: image.add(&bloom)?, buckets: image.add(&starts)?, literals: image.add(&literals)?, shift })
}

fn add_dfa(image: &mut Image<Header>, dfa: &Dfa) -> Result<DfaRecord> {
    Ok(DfaRecord {
        classes: image.add(&dfa.classes.of_byte)?,
        cells: image.add(&dfa.cells)?,
        end_column: dfa.classes.samples.len() as u32,
        starts: dfa.starts,
    })
}

fn add_nfa(image: &mut Image<Header>, nfa: &Nfa, rule: u32) -> Result<NfaRecord> {
    let starters = nfa.starters();
    let describe = |byte| {
        let class = nfa.classes.of(byte);
        class as u16 | u16::from(starters[class]) << 8 | (Side::of(byte) as u16) << 9
    };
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
    Ok(NfaRecord {
        accept: nfa.accept,
        rule,
        last_start: if nfa.is_anchored() { 0 } else { u32::MAX },
        width: words.len() as u32,
        bytes: image.add(&(0..=u8::MAX).map(describe).collect::<Vec<_>>())?,
        takers: image.add(&nfa.takers.concat())?,
        words: image.add(&words)?,
        jumps: image.add(&jumps)?,
        unused: 0,
    })
}
