//! Full-size packets whose payloads match only where something is planted.

use std::collections::{BTreeSet, HashSet};
use std::net::Ipv4Addr;

use fastrand::Rng;

use super::block::{Block, IN_PAYLOAD};
use super::firewall::Flow;
use super::headers;
use crate::batch::Batch;
use crate::error::Result;
use crate::frame::UDP;
use crate::port::generator::{Amount, FRAME_SIZES, Generator, Patterns, Recipe, Sizes};
use crate::port::{Pace, Stop};

pub const FRAME_LEN: usize = 1500;
const UDP_PAYLOAD_AT: usize = 42;
/// One packet in this many matches.
const PLANTED: u32 = 100;
/// Payloads are cut from this much material, which is more than a core's own caches hold.
const MATERIAL_BYTES: u64 = 8 << 20;
const SHORTEST_PATTERN: usize = 8;
const SHORTEST_WORD: usize = 5;

/// Which byte of a pattern is wrong.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Flaw {
    End,
    Middle,
}

/// Text that makes a packet match.
pub struct Plant {
    pub text: String,
    pub starts_payload: bool,
}

impl Plant {
    pub fn anywhere(text: &str) -> Self {
        Self { text: text.to_owned(), starts_payload: false }
    }
}

/// What `gen` writes: small letters and spaces. No letter of the text follows itself, and one of each pattern does.
pub struct Language {
    pub text: Vec<u8>,
    pub patterns: Vec<String>,
}

impl Language {
    pub fn new(seed: u64, patterns: usize) -> Result<Self> {
        let mut generator = Generator::new(Recipe {
            is_model: false,
            sizes: Sizes::Between(*FRAME_SIZES.end()..=*FRAME_SIZES.end()),
            patterns: Patterns::MadeUp(patterns),
            ..Recipe::model(seed, Pace::PacketsPerSecond(1e6))
        });
        let mut text = Vec::new();
        let mut keep_payloads = |batch: &Batch, _: &[u32]| {
            // No pattern has a line end, so none can span two payloads.
            let payloads = batch.descriptors().iter().map(|packet| &batch.packet(packet)[UDP_PAYLOAD_AT..]);
            text.extend(payloads.flat_map(|payload| b"\n".iter().chain(payload)));
            Ok(())
        };
        generator.run(Amount::Bytes(MATERIAL_BYTES), &mut keep_payloads, &Stop::default())?;
        let patterns = String::from_utf8_lossy(&generator.pattern_list()).lines().map(str::to_owned).collect();
        Ok(Self { text, patterns })
    }

    /// The longer words of the text's start, each once.
    pub fn words(&self) -> Vec<String> {
        let words = self.text.split(u8::is_ascii_whitespace).filter(|word| word.len() >= SHORTEST_WORD);
        let words: BTreeSet<&[u8]> = words.take(50_000).collect();
        words.into_iter().map(|word| String::from_utf8_lossy(word).into_owned()).collect()
    }
}

pub fn noise(bytes: u64, rng: &mut Rng) -> Vec<u8> {
    let mut noise = vec![0; bytes.min(MATERIAL_BYTES) as usize];
    rng.fill(&mut noise);
    noise
}

/// Patterns back to back, each with a digit for one byte and ending in a digit, so that none spans two.
pub fn near_misses(patterns: &[String], flaw: Flaw, bytes: u64, rng: &mut Rng) -> Vec<u8> {
    let all: HashSet<&[u8]> = patterns.iter().map(String::as_bytes).collect();
    let holds_another =
        |miss: &Vec<u8>| (SHORTEST_PATTERN..miss.len()).any(|len| miss.windows(len).any(|part| all.contains(part)));
    let misses = patterns.iter().map(|pattern| {
        let (mut miss, digit) = (pattern.clone().into_bytes(), rng.u8(b'0'..=b'9'));
        match flaw {
            Flaw::End => drop(miss.pop()),
            Flaw::Middle => miss[pattern.len() / 2] = digit,
        }
        miss.push(digit);
        miss
    });
    let misses: Vec<Vec<u8>> = misses.filter(|miss| !holds_another(miss)).collect();
    std::iter::from_fn(|| rng.choice(&misses)).flatten().copied().take(bytes.min(MATERIAL_BYTES) as usize).collect()
}

pub fn block(bytes: u64, material: &[u8], plants: &[Plant], rng: &mut Rng) -> Block {
    Block::new(bytes, FRAME_LEN, |frame| {
        let source = Ipv4Addr::new(198, 18, 0, 0).to_bits() + rng.u32(..1000);
        let addresses = [source, Ipv4Addr::new(198, 19, 0, 1).to_bits()];
        headers::write(frame, &Flow { protocol: UDP, addresses, ports: [1024 + source as u16, 9] });
        let payload = &mut frame[UDP_PAYLOAD_AT..];
        payload.copy_from_slice(&material[rng.usize(..material.len() - FRAME_LEN)..][..payload.len()]);
        if rng.u32(..PLANTED) != 0 {
            return 0;
        }
        let Plant { text, starts_payload } = &plants[rng.usize(..plants.len())];
        let at = if *starts_payload { 0 } else { rng.usize(..=payload.len() - text.len()) };
        payload[at..][..text.len()].copy_from_slice(text.as_bytes());
        IN_PAYLOAD
    })
}
