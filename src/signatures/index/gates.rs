//! Finds the payload rules that have no pattern to be looked for by.
//!
//! A packet is boiled down to a few bytes. For each of those and each value, a bit says whether a rule allows it.

use indexmap::IndexSet;

use crate::signatures::model::{Apps, Ends, FlowState, Side, TO_CLIENT};
use crate::signatures::rule::{Amount, Condition, Content, Ranges, Rule, Scope};

/// The bits of an outline's first byte, beside the side.
pub mod situation {
    pub const HAS_BITS: u8 = 2;
    pub const IS_ESTABLISHED: u8 = 4;
    /// These two are for rules that are tried once for each side.
    pub const IS_FIRST: u8 = 8;
    pub const APP_IS_NEW: u8 = 16;
    pub const IS_ENCRYPTED: u8 = 32;
    /// A stream's rule is tried again later, when the flow may be another.
    pub const IS_IN_STREAM: u8 = 64;
}

/// Where each thing lies in an outline.
const SITUATION: usize = 0;
const SIZE: usize = 1;
const APP: usize = 2;
const SERVER_SIZE: usize = 3;
const PROTOCOL: usize = 4;
const PORTS: [usize; 2] = [5, 7];
const ADDRESSES: [usize; 2] = [9, 13];
const PAYLOAD: usize = 17;
/// The payload's later bytes are compared only for the rules that are left.
const LEN: usize = PAYLOAD + 8;
/// For `APP`: it is unknown, and whether it may become known in time.
const NO_APP: [u8; 2] = [254, 255];

pub struct Outline {
    bytes: [u8; PAYLOAD],
    start: Start,
}

/// A text's first bytes.
type Start = [u64; Outline::REACH / 8];

impl Outline {
    /// How many bytes at a text's start it looks at.
    pub const REACH: usize = 32;

    #[inline(always)]
    pub fn new(ends: &Ends, side: Side, flow: &FlowState, situation: u8, payload: &[u8]) -> Self {
        let mut bytes = [0; PAYLOAD];
        bytes[..PROTOCOL].copy_from_slice(&Self::changing(side, flow, situation, payload.len()));
        bytes[PROTOCOL] = ends.protocol;
        let mut start = [0; Self::REACH];
        match payload.first_chunk() {
            Some(whole) => start = *whole,
            None if payload.is_empty() => {}
            None => start[..payload.len()].copy_from_slice(payload),
        }
        for end in 0..2 {
            bytes[PORTS[end]..][..2].copy_from_slice(&ends.ports[end].to_le_bytes());
            bytes[ADDRESSES[end]..][..4].copy_from_slice(&(ends.addresses[end] as u32).to_le_bytes());
        }
        Self { bytes, start: bytemuck::cast(start) }
    }

    /// All that can differ between one side's packets, but for their payloads' bytes.
    #[inline(always)]
    pub fn changing(side: Side, flow: &FlowState, situation: u8, len: usize) -> [u8; PROTOCOL] {
        let mut bytes = [0; PROTOCOL];
        let state = (u8::from(!flow.bits.is_empty()) * situation::HAS_BITS)
            | (u8::from(flow.is_established) * situation::IS_ESTABLISHED);
        (bytes[SITUATION], bytes[SIZE]) = (situation | state | side as u8, len.min(255) as u8);
        bytes[APP] = flow.app.map_or(NO_APP[usize::from(situation & situation::IS_IN_STREAM != 0)], |app| app as u8);
        bytes[SERVER_SIZE] = flow.stream_sizes.map_or(255, |sizes| sizes[TO_CLIENT].min(255) as u8);
        bytes
    }

    pub fn is_encrypted(changing: [u8; PROTOCOL]) -> bool {
        changing[SITUATION] & situation::IS_ENCRYPTED != 0
    }

    /// As it would be once a rule has set a flowbit.
    pub fn with_bits(mut self) -> Self {
        self.bytes[SITUATION] |= situation::HAS_BITS;
        self
    }
}

type Row = [bool; 256];

fn row(allows: impl Fn(u8) -> bool) -> Row {
    std::array::from_fn(|value| allows(value as u8))
}

fn conditions(rule: &Rule) -> impl Iterator<Item = &Condition> {
    rule.conditions.iter().map(|(condition, _)| condition)
}

fn allows_situation(rule: &Rule, situation: u8) -> bool {
    let has = |bit: u8| situation & bit != 0;
    let is_later = has(situation::IS_IN_STREAM) && rule.searches_streams();
    let holds = |condition: &Condition| match condition {
        Condition::Bits(_, true) => is_later || has(situation::HAS_BITS),
        Condition::PayloadSize(_) => !has(situation::IS_ENCRYPTED),
        Condition::Established(wanted) => is_later || has(situation::IS_ESTABLISHED) == *wanted,
        _ => true,
    };
    let minds_app = conditions(rule).any(|ours| matches!(ours, Condition::App(_)));
    rule.sides & 1 << (situation & 1) != 0
        && conditions(rule).all(holds)
        && (!rule.is_once || has(if minds_app { situation::APP_IS_NEW } else { situation::IS_FIRST }))
}

/// `rows` are for a number's bytes, the lowest first.
fn allow_only(rows: &mut [Row], ranges: &Ranges) {
    for (row, shift) in rows.iter_mut().zip((0..).step_by(8)) {
        *row = [false; 256];
        for (first, last) in ranges.all() {
            (first >> shift..=last >> shift).take(256).for_each(|value| row[value as u8 as usize] = true);
        }
    }
}

/// The bytes that a rule wants at fixed places within an outline's reach, each with the mask of the bits that count.
pub fn fixed_bytes(rule: &Rule) -> Vec<(usize, u8, u8)> {
    // Where the step before has certainly ended.
    let (mut fixed, mut cursor) = (Vec::new(), None);
    for step in rule.payload.iter().filter(|step| !step.is_negated) {
        let place = |content: &Content| {
            let base = if step.is_relative { cursor? } else { 0 };
            let start = usize::try_from(content.skip.fixed()?).ok()?.saturating_add(base);
            (content.span == Some(Amount::Fixed(content.bytes.len() as i64))).then_some(start)
        };
        match step.content().and_then(|content| Some((content, place(content)?))) {
            Some((content, start)) => {
                let masked = |(at, byte): (usize, &u8)| (at, byte & content.mask_for(*byte), content.mask_for(*byte));
                fixed.extend((start..Outline::REACH).zip(&content.bytes).map(masked));
                cursor = Some(start.saturating_add(content.bytes.len()));
            }
            None => cursor = cursor.filter(|_| !step.moves_cursor()),
        }
    }
    fixed
}

fn allowed(rule: &Rule) -> [Row; LEN] {
    let mut allowed = [[true; 256]; LEN];
    allowed[SITUATION] = row(|value| allows_situation(rule, value));
    let (least, most) = if rule.scope == Scope::Packets { rule.payload_sizes() } else { (0, u128::MAX) };
    allowed[SIZE] = row(|size| (least.max((!rule.payload.is_empty()).into()).min(255)..=most).contains(&size.into()));
    if rule.apps != Apps::MAX {
        let is_ours = |value: u8| rule.apps.checked_shr(value.into()).is_some_and(|rest| rest & 1 != 0);
        allowed[APP] = row(|value| is_ours(value) || (value == NO_APP[1] && rule.searches_streams()));
    }
    for condition in conditions(rule) {
        match condition {
            Condition::StreamSize(TO_CLIENT, wanted) => {
                allowed[SERVER_SIZE] = row(|size| u64::from(size) <= wanted.bounds().1)
            }
            Condition::Protocol(wanted) => allowed[PROTOCOL] = row(|protocol| wanted.holds(protocol.into())),
            _ => {}
        }
    }
    for (at, byte, mask) in fixed_bytes(rule).into_iter().filter(|(at, ..)| PAYLOAD + at < LEN) {
        allowed[PAYLOAD + at] = row(|value| value & mask == byte);
    }
    for end in (0..2).filter(|_| !rule.header.is_either_way) {
        rule.header.ports[end].iter().for_each(|ports| allow_only(&mut allowed[PORTS[end]..][..2], ports));
        rule.header.addresses[end]
            .iter()
            .for_each(|addresses| allow_only(&mut allowed[ADDRESSES[end]..][..4], addresses));
    }
    allowed
}

/// The hashes of all pairs of neighbouring bytes in a payload. They rule out most rules that have only short contents.
struct Pairs([u64; 128]);

impl Pairs {
    /// From so many rules on, it is cheaper than searching for each.
    const WORTH: u32 = 4;

    fn hash(pair: &[u8; 2]) -> u16 {
        (u16::from_le_bytes(*pair) | 0x2020).wrapping_mul(0x9e37) >> 3
    }

    fn of(payload: &[u8]) -> Self {
        let mut words = [0; _];
        payload.array_windows().map(Self::hash).for_each(|hash| words[usize::from(hash / 64)] |= 1 << (hash % 64));
        Self(words)
    }

    fn has(&self, hash: u16) -> bool {
        self.0[usize::from(hash / 64)] >> (hash % 64) & 1 != 0
    }

    /// In a stream, a pair may span two packets.
    fn needed_by(rule: &Rule) -> Option<u16> {
        let contents = rule
            .payload
            .iter()
            .filter(|step| !step.is_negated && !rule.searches_streams())
            .filter_map(|step| step.content());
        contents
            .flat_map(|content| content.bytes.array_windows())
            .min_by_key(|pair: &&[u8; 2]| pair.contains(&0))
            .map(Self::hash)
    }
}

/// What is checked of a rule that has passed the gates.
struct Member {
    rule: u32,
    /// One that it needs.
    pair: Option<u16>,
    /// A text's start, under the mask, must be this.
    start: Start,
    mask: Start,
}

impl Member {
    fn new(number: u32, rule: &Rule) -> Self {
        let (mut start, mut mask) = ([0; Outline::REACH], [0; Outline::REACH]);
        fixed_bytes(rule).into_iter().for_each(|(at, byte, bits)| (start[at], mask[at]) = (byte, bits));
        Self { rule: number, pair: Pairs::needed_by(rule), start: bytemuck::cast(start), mask: bytemuck::cast(mask) }
    }

    #[inline(always)]
    fn fits(&self, start: &Start) -> bool {
        (0..start.len()).fold(0, |differing, at| differing | (start[at] & self.mask[at]) ^ self.start[at]) == 0
    }
}

struct Group<const WORDS: usize> {
    members: Vec<Member>,
    /// By place in an outline, and by value: the number of the set that allows it.
    gates: Box<[[u16; 256]; LEN]>,
    /// A bit for each member. Most values share a set, so the few in use stay in the cache.
    sets: Vec<[u64; WORDS]>,
    /// The places in its ports and addresses that any member minds.
    minded: Vec<usize>,
}

impl<const WORDS: usize> Group<WORDS> {
    fn new(numbers: &[u32], rules: &[Rule]) -> Self {
        let (mut allowing, mut sets) = (vec![[0; WORDS]; LEN * 256], IndexSet::new());
        for (place, number) in numbers.iter().enumerate() {
            let bits = allowing.iter_mut().zip(allowed(&rules[*number as usize]).into_iter().flatten());
            bits.for_each(|(set, is_allowed)| set[place / 64] |= u64::from(is_allowed) << (place % 64));
        }
        let gate = |at: usize| std::array::from_fn(|value| sets.insert_full(allowing[256 * at + value]).0 as u16);
        let gates: Box<[[u16; 256]; LEN]> = Box::new(std::array::from_fn(gate));
        Self {
            members: numbers.iter().map(|number| Member::new(*number, &rules[*number as usize])).collect(),
            minded: (PORTS[0]..PAYLOAD).filter(|at| gates[*at] != [gates[*at][0]; 256]).collect(),
            sets: sets.into_iter().collect(),
            gates,
        }
    }

    fn all(numbers: &[u32], rules: &[Rule]) -> Vec<Self> {
        numbers.chunks(64 * WORDS).map(|numbers| Self::new(numbers, rules)).collect()
    }

    /// Those of them that allow this byte at this place of an outline.
    #[inline(always)]
    fn narrow(&self, open: [u64; WORDS], at: usize, byte: u8) -> [u64; WORDS] {
        let allowing = &self.sets[usize::from(self.gates[at][usize::from(byte)])];
        std::array::from_fn(|word| open[word] & allowing[word])
    }

    #[inline(always)]
    fn search(&self, Outline { bytes, start }: &Outline, payload: &[u8], hits: &mut Vec<u32>) {
        let mut open = [u64::MAX; WORDS];
        (0..PORTS[0]).for_each(|at| open = self.narrow(open, at, bytes[at]));
        if open.iter().fold(0, |all, word| all | word) == 0 {
            return;
        }
        self.minded.iter().for_each(|&at| open = self.narrow(open, at, bytes[at]));
        (PAYLOAD..).zip(start[0].to_ne_bytes()).for_each(|(at, byte)| open = self.narrow(open, at, byte));
        let (mut pairs, mut wanting) = (None, 0);
        for (first, mut word) in (0..).step_by(64).zip(open) {
            while word != 0 {
                let member = &self.members[first + word.trailing_zeros() as usize];
                word &= word - 1;
                let mut has = |pair| {
                    wanting += 1;
                    wanting < Pairs::WORTH || pairs.get_or_insert_with(|| Box::new(Pairs::of(payload))).has(pair)
                };
                hits.extend((member.fits(start) && member.pair.is_none_or(&mut has)).then_some(member.rule));
            }
        }
    }
}

pub struct Gates {
    /// The few rules that a packet with no payload can match, and the others.
    for_any: Vec<Group<2>>,
    for_payloads: Vec<Group<6>>,
}

impl Gates {
    pub fn new(numbers: Vec<u32>, rules: &[Rule]) -> Self {
        let (any, rest): (Vec<u32>, Vec<u32>) =
            numbers.into_iter().partition(|number| rules[*number as usize].payload.is_empty());
        Self { for_any: Group::all(&any, rules), for_payloads: Group::all(&rest, rules) }
    }

    pub fn search(&self, outline: &Outline, payload: &[u8], hits: &mut Vec<u32>) {
        self.search_headers(outline, hits);
        self.search_payload(outline, payload, hits);
    }

    /// What it finds is the same for all of one side's packets with equal [`Outline::changing`].
    pub fn search_headers(&self, outline: &Outline, hits: &mut Vec<u32>) {
        self.for_any.iter().for_each(|group| group.search(outline, &[], hits));
    }

    pub fn search_payload(&self, outline: &Outline, payload: &[u8], hits: &mut Vec<u32>) {
        let groups = self.for_payloads.iter().filter(|_| outline.bytes[SIZE] > 0);
        groups.for_each(|group| group.search(outline, payload, hits));
    }
}
