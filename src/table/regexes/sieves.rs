//! Writes the parts of the table that rule automata out. `regex_sieve.h` reads them.

use std::collections::{BTreeMap, HashMap};

use bytemuck::{Pod, Zeroable};

use super::bytes::ByteSet;
use super::ends::{DEPTH, Ends};
use super::factors::Factor;
use super::gates::MAX_KEYLESS;
use super::spelling::{HASHED, LONGEST, SIEVED, Spelling};
use super::traffic::frequency_of;
use crate::error::Result;
use crate::table::image::Image;

const BUCKETS: usize = 8;
const _: () = assert!(MAX_KEYLESS == BUCKETS * 32 && LONGEST == DEPTH);

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct FactorSieve {
    marks: u32,
    slots: u32,
    keys: u32,
    shift: u32,
    refusals: u32,
    rows: u32,
    keyless: u32,
    spellings: u32,
    starts: u32,
    longest_tail: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct EndSieve {
    first: u32,
    last: u32,
    words: u32,
    empty: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct SpellingRecord {
    mask: [u8; LONGEST],
    value: [u8; LONGEST],
    len: u32,
    key_at: u32,
    first_start: u32,
    end_start: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct StartRecord {
    automaton: u32,
    lead: u32,
    tail: u32,
}

/// The hash whose top bits pick a slot, the bits to mark there, and the spelling's number.
type Key = (u32, u32, u32);

/// There is a factor for each automaton, from the first.
pub fn add_factors<'a, H: Pod>(image: &mut Image<H>, factors: impl Iterator<Item = &'a Factor>) -> Result<FactorSieve> {
    let mut users: BTreeMap<&Spelling, Vec<StartRecord>> = BTreeMap::new();
    for (Factor { spellings, reach }, automaton) in factors.zip(0..) {
        for spelling in spellings {
            users.entry(spelling).or_default().push(StartRecord { automaton, lead: reach.lead, tail: reach.tail });
        }
    }
    if users.is_empty() {
        return Ok(Zeroable::zeroed());
    }
    let (mut records, mut starts, mut keys, mut keyless) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    let mut taken: HashMap<u32, f32> = HashMap::new();
    for ((spelling, users), number) in users.into_iter().zip(0..) {
        // Every hit on a hash goes through all the spellings that have it.
        let crowd = |at| hashes(spelling, at).first().and_then(|hash| taken.get(hash)).map_or(1.0, |count| count + 1.0);
        let key = spelling.keys().map(|(at, share)| (share * crowd(at), at)).min_by(|a, b| a.0.total_cmp(&b.0));
        if let Some((_, at)) = key {
            let fourth = spelling.0.get(at + HASHED).unwrap_or(&ByteSet::ALL);
            let marks = fourth.iter().fold(0, |marks, byte| marks | 1 << (byte % 32));
            for hash in hashes(spelling, at) {
                *taken.entry(hash).or_default() += 1.0;
                keys.push((hash, marks, number));
            }
        } else {
            keyless.push((spelling, number));
        }
        let first_start = starts.len() as u32;
        starts.extend(users);
        let (mask, value) = fixed_bits(spelling);
        let (len, key_at) = (spelling.0.len() as u32, key.map_or(0, |(_, at)| at as u32));
        records.push(SpellingRecord { mask, value, len, key_at, first_start, end_start: starts.len() as u32 });
    }
    let mut sieve = FactorSieve {
        spellings: image.add(&records)?,
        starts: image.add(&starts)?,
        longest_tail: starts.iter().map(|start| start.tail).fold(0, u32::max),
        ..Zeroable::zeroed()
    };
    add_keys(image, keys, &mut sieve)?;
    if !keyless.is_empty() {
        add_keyless(image, keyless, &mut sieve)?;
    }
    Ok(sieve)
}

fn hashes(spelling: &Spelling, at: usize) -> Vec<u32> {
    let longer = |values: Vec<u32>, set: &ByteSet| {
        set.folded()
            .iter()
            .flat_map(|byte| values.iter().map(move |value| value >> 8 | u32::from(byte) << 24))
            .collect()
    };
    let values = spelling.0[at..at + HASHED].iter().fold(vec![0], longer);
    values.into_iter().map(|value| value.wrapping_mul(0x9e37_79b1)).collect()
}

/// The bits in which all bytes of each set agree, and their values.
fn fixed_bits(spelling: &Spelling) -> ([u8; LONGEST], [u8; LONGEST]) {
    let (mut mask, mut value) = ([0; LONGEST], [0; LONGEST]);
    for (at, set) in spelling.0.iter().enumerate() {
        let (all, any) = set.iter().fold((u8::MAX, 0), |(all, any), byte| (all & byte, any | byte));
        (mask[at], value[at]) = (all | !any, all);
    }
    (mask, value)
}

fn add_keys<H: Pod>(image: &mut Image<H>, mut keys: Vec<Key>, sieve: &mut FactorSieve) -> Result<()> {
    // Two slots for each key at least, and up to 64 while the marks stay within 32 KiB.
    let least_bits = keys.len().next_power_of_two().ilog2() + 1;
    let bits = least_bits.max((least_bits + 5).min(13));
    sieve.shift = 32 - bits;
    keys.sort_unstable();
    let (mut marks, mut slots) = (vec![0u32; 1 << bits], Vec::new());
    for (&(hash, bits, _), index) in keys.iter().zip(0u32..) {
        marks[(hash >> sieve.shift) as usize] |= bits;
        slots.resize((hash >> sieve.shift) as usize + 1, index);
    }
    slots.resize(marks.len() + 1, keys.len() as u32);
    (sieve.marks, sieve.slots) = (image.add(&marks)?, image.add(&slots)?);
    sieve.keys = image.add(&keys.iter().map(|&(hash, _, number)| [hash, number]).collect::<Vec<_>>())?;
    Ok(())
}

/// Puts each spelling in the bucket where it lets least more traffic through.
fn add_keyless<H: Pod>(image: &mut Image<H>, mut all: Vec<(&Spelling, u32)>, sieve: &mut FactorSieve) -> Result<()> {
    let padded = |spelling: &Spelling| -> [ByteSet; LONGEST] {
        std::array::from_fn(|at| spelling.0.get(at).copied().unwrap_or(ByteSet::ALL))
    };
    all.sort_by_cached_key(|(spelling, _)| std::cmp::Reverse(frequency_of(&padded(spelling)[..SIEVED]).to_bits()));
    let mut buckets = [([ByteSet::default(); SIEVED], 0); BUCKETS];
    let (mut numbers, mut members) = ([0u32; MAX_KEYLESS], Vec::new());
    for (spelling, number) in all {
        let sets = padded(spelling);
        let with = |ours: &[ByteSet; SIEVED]| -> [ByteSet; SIEVED] { std::array::from_fn(|at| ours[at] | sets[at]) };
        let growth = |bucket: usize| frequency_of(&with(&buckets[bucket].0)) - frequency_of(&buckets[bucket].0);
        let with_room = (0..BUCKETS).filter(|&bucket| buckets[bucket].1 < 32);
        let Some(bucket) = with_room.min_by(|&a, &b| growth(a).total_cmp(&growth(b))) else { break };
        let (ours, count) = &mut buckets[bucket];
        numbers[*count * BUCKETS + bucket] = number;
        members.push((*count * BUCKETS + bucket, sets));
        (*ours, *count) = (with(ours), *count + 1);
    }
    let mut refusals = [u64::MAX; 256];
    for (bucket, (sets, _)) in buckets.iter().enumerate() {
        for (at, set) in sets.iter().enumerate() {
            set.iter().for_each(|byte| refusals[usize::from(byte)] &= !(1 << (8 * (SIEVED - 1 - at) + bucket)));
        }
    }
    sieve.refusals = image.add(&refusals)?;
    sieve.rows = image.add(&rows(members.iter().map(|(index, sets)| (*index, sets)), BUCKETS))?;
    sieve.keyless = image.add(&numbers)?;
    Ok(())
}

pub fn add_ends<'a, H: Pod>(image: &mut Image<H>, ends: impl Iterator<Item = &'a Ends>) -> Result<EndSieve> {
    let ends: Vec<&Ends> = ends.collect();
    let words = ends.len().div_ceil(32);
    let mut empty = vec![0u32; words];
    for (index, ends) in ends.iter().enumerate() {
        empty[index % words] |= u32::from(ends.may_be_empty) << (index / words);
    }
    Ok(EndSieve {
        empty: image.add(&empty)?,
        first: image.add(&rows(ends.iter().map(|ends| &ends.first).enumerate(), words))?,
        last: image.add(&rows(ends.iter().map(|ends| &ends.last).enumerate(), words))?,
        words: words as u32,
    })
}

/// For each place and byte, the members that allow it there. Neighbours are alike, and go to different words so that
/// different lanes take them.
fn rows<'a>(members: impl Iterator<Item = (usize, &'a [ByteSet; DEPTH])>, words: usize) -> Vec<u32> {
    let mut rows = vec![0; DEPTH * 256 * words];
    for (index, sets) in members {
        for (at, set) in sets.iter().enumerate() {
            for byte in set.iter() {
                rows[(at * 256 + usize::from(byte)) * words + index % words] |= 1 << (index / words);
            }
        }
    }
    rows
}
