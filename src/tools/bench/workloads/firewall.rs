//! A blocklist and an access list, each with a plain lookup of its own to say what should match.

use std::collections::{HashMap, HashSet};
use std::net::Ipv4Addr;
use std::ops::RangeInclusive;

use fastrand::Rng;
use ipnet::Ipv4Net;

use crate::frame::{ICMP, TCP, UDP};

const ANY_PORT: RangeInclusive<u16> = 0..=u16::MAX;
const BUSY_PORTS: [u16; 8] = [443, 443, 80, 1521, 22, 53, 25, 1433];
/// Prefix lengths, each about as often as in ClassBench's access lists.
const LENGTHS: [u8; 20] = [32, 32, 32, 32, 32, 32, 32, 32, 32, 32, 31, 31, 31, 31, 30, 28, 24, 23, 22, 21];
const RULES_PER_SITE: usize = 40;

/// Pairs are the source's and then the destination's.
#[derive(Clone, Copy)]
pub struct Flow {
    pub protocol: u8,
    pub addresses: [u32; 2],
    pub ports: [u16; 2],
}

/// An address outside the ranges that a blocklist is warned of.
pub fn public_address(rng: &mut Rng) -> u32 {
    loop {
        let address = rng.u32(1 << 24..224 << 24);
        if ![10, 100, 127, 169, 172, 192].contains(&(address >> 24)) {
            return address;
        }
    }
}

fn prefix(address: u32, len: u8) -> Ipv4Net {
    Ipv4Net::new_assert(address.into(), len).trunc()
}

fn address_in(prefix: Ipv4Net, rng: &mut Rng) -> u32 {
    prefix.addr().to_bits() | rng.u32(..) & prefix.hostmask().to_bits()
}

/// Hosts from all over the address space, and one network of 256 for each nineteen of them.
pub struct Addresses {
    entries: Vec<Ipv4Net>,
    /// By an address's first three bytes: whether an entry starts with them.
    is_touched: Vec<bool>,
    lookup: HashSet<Ipv4Net>,
}

impl Addresses {
    pub fn new(count: usize, rng: &mut Rng) -> Self {
        let (mut lookup, mut is_touched) = (HashSet::with_capacity(count), vec![false; 1 << 24]);
        let entries = std::iter::repeat_with(|| prefix(public_address(rng), if rng.u8(..20) == 0 { 24 } else { 32 }));
        let entries: Vec<Ipv4Net> = entries.filter(|entry| lookup.insert(*entry)).take(count).collect();
        entries.iter().for_each(|entry| is_touched[entry.addr().to_bits() as usize >> 8] = true);
        Self { entries, is_touched, lookup }
    }

    pub fn text(&self) -> String {
        self.entries.iter().map(|entry| format!("{entry}\n")).collect()
    }

    pub fn pick(&self, rng: &mut Rng) -> u32 {
        address_in(self.entries[rng.usize(..self.entries.len())], rng)
    }

    pub fn holds(&self, address: u32) -> bool {
        self.is_touched[address as usize >> 8]
            && [24, 32].iter().any(|&len| self.lookup.contains(&prefix(address, len)))
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Rule {
    protocol: Option<u8>,
    prefixes: [Ipv4Net; 2],
    /// The destination's. As in ClassBench's access lists, the source's are open.
    ports: RangeInclusive<u16>,
}

impl Rule {
    /// Its prefixes nest and overlap with those of the other rules for the same sites.
    fn new(sites: &[u32], rng: &mut Rng) -> Self {
        let wide_side = rng.usize(..50);
        let client = rng.usize(..sites.len());
        let server = (client + rng.usize(1..=4)) % sites.len();
        let prefixes = [(0, client, 1024), (1, server, 16)].map(|(side, site, hosts)| {
            let len = if side == wide_side { [0, 8, 16][rng.usize(..3)] } else { LENGTHS[rng.usize(..LENGTHS.len())] };
            prefix(sites[site] ^ (rng.u32(..hosts) * (1024 / hosts)), len)
        });
        let protocol = match rng.u8(..100) {
            0..8 => None,
            8..11 => Some(ICMP),
            11..16 => Some(UDP),
            _ => Some(TCP),
        };
        let (port, busy) = (rng.u16(1..32_000), BUSY_PORTS[rng.usize(..BUSY_PORTS.len())]);
        let ports = match rng.u8(..10) {
            _ if !matches!(protocol, Some(TCP | UDP)) => ANY_PORT,
            0..2 => ANY_PORT,
            2 => port..=port + rng.u16(1..1000),
            3..6 => port..=port,
            _ => busy..=busy,
        };
        Self { protocol, prefixes, ports }
    }

    fn matches(&self, flow: &Flow) -> bool {
        (0..2).all(|side| self.prefixes[side].contains(&Ipv4Addr::from(flow.addresses[side])))
            && self.protocol.is_none_or(|protocol| protocol == flow.protocol)
            && self.ports.contains(&flow.ports[1])
    }
}

pub struct Rules {
    /// The narrowest first, so that few are hidden by others.
    all: Vec<Rule>,
    /// By the side that has the longer prefix, and its first two bytes.
    by_site: HashMap<(usize, u32), Vec<Rule>>,
}

impl Rules {
    pub fn new(count: usize, rng: &mut Rng) -> Self {
        let sites: Vec<u32> = (0..count.div_ceil(RULES_PER_SITE)).map(|_| public_address(rng)).collect();
        let mut seen = HashSet::new();
        let rules = std::iter::repeat_with(|| Rule::new(&sites, rng));
        let mut all: Vec<Rule> = rules.filter(|rule| seen.insert(rule.clone())).take(count).collect();
        all.sort_by_key(|rule| (64 - rule.prefixes[0].prefix_len() - rule.prefixes[1].prefix_len(), rule.ports.len()));
        let mut by_site: HashMap<_, Vec<Rule>> = HashMap::new();
        for rule in &all {
            let side = usize::from(rule.prefixes[1].prefix_len() > rule.prefixes[0].prefix_len());
            by_site.entry((side, rule.prefixes[side].addr().to_bits() >> 16)).or_default().push(rule.clone());
        }
        Self { all, by_site }
    }

    /// In ClassBench's form.
    pub fn text(&self) -> String {
        let line = |Rule { protocol, prefixes: [from, to], ports }: &Rule| {
            let protocol = protocol.map_or("0x00/0x00".into(), |number| format!("0x{number:02X}/0xFF"));
            format!("@{from}\t{to}\t0 : 65535\t{} : {}\t{protocol}\t0x0000/0x0000\n", ports.start(), ports.end())
        };
        self.all.iter().map(line).collect()
    }

    /// A flow that some rule matches.
    pub fn pick(&self, rng: &mut Rng) -> Flow {
        let rule = &self.all[rng.usize(..self.all.len())];
        Flow {
            protocol: rule.protocol.unwrap_or(if rng.bool() { TCP } else { UDP }),
            addresses: rule.prefixes.map(|prefix| address_in(prefix, rng)),
            ports: [rng.u16(1024..), rng.u16(rule.ports.clone())],
        }
    }

    pub fn matches(&self, flow: &Flow) -> bool {
        let near = (0..2).filter_map(|side| self.by_site.get(&(side, flow.addresses[side] >> 16)));
        near.flatten().any(|rule| rule.matches(flow))
    }
}
