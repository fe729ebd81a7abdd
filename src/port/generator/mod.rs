//! Seeded UDP or TCP traffic for demos, tests and benchmarks.

mod model;
mod prose;

use std::collections::HashMap;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::ops::RangeInclusive;

use fastrand::Rng;
use ipnet::Ipv4Net;
use pnet::packet::tcp::TcpFlags;
use pnet::util::MacAddr;

use super::paced::Schedule;
use super::{Losses, Pace, Sink, Stop};
use crate::batch::{Batch, Capacity, Descriptor, Filler, LINK_ETHERNET};
use crate::error::Result;
use crate::frame::{Headers, TCP, UDP};
use model::{Model, Packet};
use prose::Prose;

/// Frame sizes that the generator can make, without the FCS.
pub const FRAME_SIZES: RangeInclusive<usize> = 60..=65_535;
/// Payloads are cut from this much material, which is more than a core's own caches hold.
const MATERIAL_BYTES: usize = 8 << 20;
/// 2026-01-01, so that equal seeds give equal files.
const FIRST_TIMESTAMP: u64 = 1_767_225_600_000_000_000;
const FIRST_PORT: u64 = 1024;
const BATCH: Capacity = Capacity { bytes: 512 << 10, packets: 256 };

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Payload {
    Text,
    Random,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Sizes {
    Between(RangeInclusive<usize>),
    /// 60, 590 and 1514 bytes, as 7 to 4 to 1.
    Imix,
}

pub enum Patterns {
    MadeUp(usize),
    Given(Vec<Vec<u8>>),
}

#[derive(Debug, Clone, Copy)]
pub enum Amount {
    Packets(u64),
    Bytes(u64),
}

/// What to generate. Equal recipes give equal traffic.
pub struct Recipe {
    pub seed: u64,
    /// Whether the model of real traffic chooses the sizes, flows, payloads and addresses.
    pub is_model: bool,
    pub sizes: Sizes,
    pub flows: u32,
    /// Whether each flow is one direction of a TCP connection: a SYN, then segments in order.
    pub tcp: bool,
    pub payload: Payload,
    pub patterns: Patterns,
    /// The share of packets, from 0 to 1, that get a pattern, if it fits.
    pub planted: f64,
    /// Whether each payload starts with the packet's number.
    pub numbered: bool,
    pub sources: Ipv4Net,
    pub destination: SocketAddrV4,
    pub destination_mac: MacAddr,
    /// Sets the timestamps.
    pub pace: Pace,
}

impl Recipe {
    /// The model of real traffic, with no patterns.
    pub fn model(seed: u64, pace: Pace) -> Self {
        Self {
            seed,
            is_model: true,
            sizes: Sizes::Imix,
            flows: 1,
            tcp: false,
            payload: Payload::Text,
            patterns: Patterns::MadeUp(0),
            planted: 0.0,
            numbered: false,
            sources: Ipv4Addr::UNSPECIFIED.into(),
            destination: SocketAddrV4::new(Ipv4Addr::UNSPECIFIED, 0),
            destination_mac: MacAddr(2, 0, 0, 0, 0, 2),
            pace,
        }
    }
}

pub struct Generator {
    recipe: Recipe,
    rng: Rng,
    schedule: Schedule,
    model: Option<Model>,
    material: Vec<u8>,
    patterns: Vec<Vec<u8>>,
    /// The next sequence number of each TCP flow that has begun.
    streams: HashMap<u32, u32>,
    pub packets: u64,
    bytes: u64,
    /// How many packets so far hold a pattern.
    pub planted: u64,
}

impl Generator {
    pub fn new(mut recipe: Recipe) -> Self {
        let mut rng = Rng::with_seed(recipe.seed);
        let (prose, mut pattern_rng) = (Prose::new(&mut rng), rng.fork());
        let patterns = match &mut recipe.patterns {
            Patterns::MadeUp(count) => prose.patterns(*count, &mut pattern_rng),
            Patterns::Given(patterns) => std::mem::take(patterns),
        };
        let (mut material, mut model) = (vec![0; MATERIAL_BYTES], None);
        match recipe.payload {
            _ if recipe.is_model => model = Some(Model::new(prose, rng.fork())),
            Payload::Text => material = prose.text(MATERIAL_BYTES, &mut rng),
            Payload::Random => rng.fill(&mut material),
        }
        let (schedule, streams) = (Schedule::new(recipe.pace), HashMap::new());
        Self { schedule, recipe, rng, model, material, patterns, streams, packets: 0, bytes: 0, planted: 0 }
    }

    /// The made-up patterns, as a list file.
    pub fn pattern_list(&self) -> Vec<u8> {
        self.patterns.iter().flat_map(|pattern| pattern.iter().chain(b"\n")).copied().collect()
    }

    /// Fills the sink and finishes it. Returns what it lost.
    pub fn run(&mut self, amount: Amount, sink: &mut dyn Sink, stop: &Stop) -> Result<Losses> {
        let mut batch = Batch::new(0, BATCH)?;
        let all: Vec<u32> = (0..BATCH.packets as u32).collect();
        let mut lost = Losses::default();
        while self.wants_more(amount) && !stop.is_requested() {
            batch.clear();
            batch.origin.link_types.push(LINK_ETHERNET);
            let mut filler = batch.filler();
            while self.wants_more(amount)
                && filler.packets_free() > 0
                && filler.bytes_used() + FRAME_SIZES.end() <= BATCH.bytes
            {
                match self.model.as_mut().and_then(Model::next) {
                    Some(packet) => self.add_modelled(packet, &mut filler),
                    None => self.add_packet(&mut filler),
                }
            }
            lost += sink.send(&batch, &all[..batch.len()])?;
        }
        sink.finish().map(|()| lost)
    }

    fn wants_more(&self, amount: Amount) -> bool {
        match amount {
            Amount::Packets(packets) => self.packets < packets,
            Amount::Bytes(bytes) => self.bytes < bytes,
        }
    }

    /// Room for the next frame, whose bytes it counts.
    fn reserve<'a>(&mut self, len: usize, filler: &'a mut Filler) -> Option<&'a mut [u8]> {
        let mut packet =
            Descriptor { cap_len: len as u32, wire_len: len as u32, link_type: LINK_ETHERNET, ..Default::default() };
        packet.timestamp = FIRST_TIMESTAMP.saturating_add((self.schedule.next(&packet) * 1e9).round() as u64);
        self.bytes += len as u64;
        filler.reserve(&[], packet)
    }

    fn add_modelled(&mut self, Packet { headers, mut payload, is_opaque }: Packet, filler: &mut Filler) {
        if is_opaque {
            self.plant(&mut payload);
        }
        let headers = Headers { destination_mac: self.recipe.destination_mac, ..headers };
        let mut frame = headers.frame(&payload).unwrap_or_default();
        frame.resize(frame.len().max(*FRAME_SIZES.start()), 0);
        self.reserve(frame.len(), filler).into_iter().for_each(|room| room.copy_from_slice(&frame));
        self.packets += 1;
    }

    fn add_packet(&mut self, filler: &mut Filler) {
        let len = match &self.recipe.sizes {
            Sizes::Between(sizes) => self.rng.usize(sizes.clone()),
            Sizes::Imix => [60, 60, 60, 60, 60, 60, 60, 590, 590, 590, 590, 1514][self.rng.usize(..12)],
        };
        let flow = self.rng.u32(..self.recipe.flows.max(1));
        let mut headers = self.headers(flow);
        match self.streams.get(&flow) {
            _ if !self.recipe.tcp => {}
            Some(&seq) => headers.tcp_seq = seq,
            None => (headers.tcp_seq, headers.tcp_flags) = (self.rng.u32(..), TcpFlags::SYN),
        }
        let (seq, is_syn) = (headers.tcp_seq, headers.tcp_flags == TcpFlags::SYN);
        let len = if is_syn { *FRAME_SIZES.start() } else { len };
        let Some(frame) = self.reserve(len, filler) else { return };
        let payload = &mut frame[headers.payload_at()..];
        if is_syn {
            self.streams.insert(flow, seq.wrapping_add(1));
            payload.fill(0);
        } else if self.recipe.tcp {
            // A stream reads on through the material, so two segments can meet in a pattern only where it wraps.
            self.streams.insert(flow, seq.wrapping_add(payload.len() as u32));
            self.fill(payload, seq as usize % (MATERIAL_BYTES - FRAME_SIZES.end()));
        } else {
            let from = self.rng.usize(..MATERIAL_BYTES - len);
            self.fill(payload, from);
        }
        headers.write(&mut frame[..if is_syn { headers.payload_at() } else { len }]);
        self.packets += 1;
    }

    /// Leaves out the UDP checksum, as IPv4 allows.
    fn headers(&self, flow: u32) -> Headers {
        let Recipe { tcp, sources, destination, destination_mac, .. } = self.recipe;
        let hosts = 1u64 << (32 - sources.prefix_len());
        let (host, round) = (u64::from(flow) % hosts, u64::from(flow) / hosts);
        let addresses = [Ipv4Addr::from(sources.network().to_bits() + host as u32), *destination.ip()].map(Into::into);
        let ports = [(FIRST_PORT + (host + round) % (65_536 - FIRST_PORT)) as u16, destination.port()];
        Headers { destination_mac, is_summed: tcp, ..Headers::new(addresses, if tcp { TCP } else { UDP }, ports) }
    }

    /// Writes a payload from this place in the material.
    fn fill(&mut self, payload: &mut [u8], from: usize) {
        let (number, text) = payload.split_at_mut(if self.recipe.numbered { payload.len().min(8) } else { 0 });
        number.copy_from_slice(&self.packets.to_be_bytes()[8 - number.len()..]);
        text.copy_from_slice(&self.material[from..][..text.len()]);
        self.plant(text);
    }

    fn plant(&mut self, text: &mut [u8]) {
        if self.rng.f64() < self.recipe.planted
            && let Some(pattern) = self.rng.choice(&self.patterns).filter(|pattern| pattern.len() <= text.len())
        {
            let at = self.rng.usize(..=text.len() - pattern.len());
            text[at..at + pattern.len()].copy_from_slice(pattern);
            self.planted += 1;
        }
    }
}
