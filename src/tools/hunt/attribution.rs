//! The filters that find indicators, and which indicators each of their matches stands for. A filter names only one
//! entry for a packet, so the host looks for the others in the few packets that match.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv6Addr};

use aho_corasick::AhoCorasick;
use foldhash::HashMap;
use indexmap::IndexMap;
use ipnet::{Ipv6Net, Ipv6Subnets};
use toml::Value;

use super::indicators::{Indicators, Target};
use super::marks::own_filter;
use crate::batch::{Batch, Event, FieldValue};
use crate::config::{Argument, Filter};
use crate::error::{Error, Place, Result};
use crate::table::Family;
use crate::text::escape;

const ADDRESSES: &str = "hunt_addresses";
const NAMES: &str = "domains";
const HASHES: &str = "fingerprints";
const STRINGS: &str = "literals";

/// A filter's entries, each with the indicators that it stands for.
type Entries = IndexMap<String, Vec<usize>>;

pub struct Attribution {
    pub indicators: Indicators,
    /// By filter.
    entries: IndexMap<&'static str, Entries>,
    /// By whether they are IPv6. An IPv4 address is in the lowest bits.
    prefixes: HashMap<(bool, Ipv6Net), Vec<usize>>,
    prefix_lengths: BTreeSet<u8>,
    strings: AhoCorasick,
    /// By string.
    string_indicators: Vec<usize>,
}

pub fn text_field(batch: &Batch, event: &Event, key: &[u8]) -> Option<String> {
    batch.fields.of(event).find_map(|(theirs, value)| match value {
        FieldValue::Text(text) if theirs == key => Some(escape(&text, true)),
        _ => None,
    })
}

fn list_filter(name: &str, entries: Vec<Value>) -> Filter {
    let mut filter = own_filter(name, (name == ADDRESSES).then_some(include_str!("addresses.cl")));
    let mut set = |name: &str, value| {
        filter.set_argument(Argument { name: name.into(), value, place: Place::flag("--indicators") })
    };
    set(if name == STRINGS { "patterns" } else { "list" }, entries.into());
    if name == NAMES {
        set("on_conflict", "pass".into());
        // So that every machine evicts the same flows.
        set("seed", 1.into());
    }
    filter
}

/// One that matches any name.
pub fn name_reader() -> Filter {
    list_filter(NAMES, vec!["*".into()])
}

impl Attribution {
    pub fn new(indicators: Indicators) -> Result<Self> {
        let mut entries = IndexMap::from([ADDRESSES, NAMES, HASHES, STRINGS].map(|filter| (filter, Entries::new())));
        let (mut prefixes, mut strings) = (HashMap::<_, Vec<usize>>::default(), Vec::new());
        for (index, indicator) in indicators.all.iter().enumerate() {
            let (filter, entry) = match &indicator.target {
                Target::Addresses(addresses) => {
                    for (family, span) in Family::BOTH.into_iter().filter_map(|it| Some((it, addresses.within(it)?))) {
                        let nets = Ipv6Subnets::new(span.first.into(), span.last.into(), 0);
                        nets.for_each(|net| prefixes.entry((family == Family::V6, net)).or_default().push(index));
                    }
                    (ADDRESSES, addresses.to_string())
                }
                Target::Name(name) => (NAMES, name.clone()),
                Target::Hash(hash) => (HASHES, hash.clone()),
                Target::Bytes(bytes) => {
                    strings.push((index, bytes));
                    (STRINGS, escape(bytes, true))
                }
            };
            entries[filter].entry(entry).or_default().push(index);
        }
        let (string_indicators, strings): (Vec<_>, Vec<_>) = strings.into_iter().unzip();
        let strings = AhoCorasick::new(strings).map_err(|error| Error::invalid(format!("--indicators: {error}")))?;
        let prefix_lengths = prefixes.keys().map(|(_, net)| net.prefix_len()).collect();
        Ok(Self { indicators, entries, prefixes, prefix_lengths, strings, string_indicators })
    }

    pub fn filters(&self) -> Vec<Filter> {
        let needed = self.entries.iter().filter(|(_, entries)| !entries.is_empty());
        needed.map(|(name, entries)| list_filter(name, entries.keys().map(|it| it.as_str().into()).collect())).collect()
    }

    /// In order, and each once.
    pub fn indicators_of(&self, filter: &str, batch: &Batch, event: &Event) -> Vec<usize> {
        let packet = batch.packet(&batch.descriptors()[event.packet as usize]);
        let (payload, mut found) = (packet.get(event.payload_at.into()..).unwrap_or_default(), Vec::<usize>::new());
        let Some(entries) = self.entries.get(filter) else { return found };
        match filter {
            ADDRESSES => {
                let own = event.addresses().into_iter().flat_map(<[IpAddr; 2]>::from);
                let nested = batch.fields.of(event).filter_map(|(_, value)| nested_address(value));
                own.chain(nested).for_each(|address| found.extend(self.covering(address)));
            }
            STRINGS => {
                found.extend(self.strings.find_overlapping_iter(payload).map(|it| self.string_indicators[it.pattern()]))
            }
            // A connection's later packets match too, but have no fields.
            _ => {
                let keys: &[&[u8]] = if filter == NAMES { &[b"name"] } else { &[b"ja3", b"ja4"] };
                for seen in keys.iter().filter_map(|key| text_field(batch, event, key)) {
                    let zones = std::iter::successors(Some(&*seen), |name| Some(name.split_once('.')?.1));
                    let own = entries.get_index(event.rule as usize).map(|(_, indicators)| indicators);
                    found.extend(zones.filter_map(|zone| entries.get(zone)).chain(own).flatten());
                }
            }
        }
        found.sort_unstable();
        found.dedup();
        // In a request line, and not in a Referer.
        let has = |path: &String| {
            memchr::memmem::find_iter(payload, path.as_bytes()).any(|at| {
                let line = payload[..at].rsplit(|byte| *byte == b'\n').next().unwrap_or_default();
                !line.split(|byte| *byte == b' ').next().is_some_and(|word| word.ends_with(b":"))
            })
        };
        found.retain(|indicator| self.indicators.all[*indicator].path.as_ref().is_none_or(has));
        found
    }

    fn covering(&self, address: IpAddr) -> impl Iterator<Item = &usize> {
        let number = match address {
            IpAddr::V4(address) => Ipv6Addr::from(u128::from(address.to_bits())),
            IpAddr::V6(address) => address,
        };
        let nets = self.prefix_lengths.iter().flat_map(move |len| Ipv6Net::new(number, *len));
        nets.filter_map(move |net| self.prefixes.get(&(address.is_ipv6(), net.trunc()))).flatten()
    }
}

/// From the two halves of an `address`.
fn nested_address(value: FieldValue) -> Option<IpAddr> {
    let FieldValue::Hex(bytes) = value else { return None };
    Some(Ipv6Addr::from(u128::from_le_bytes(bytes.try_into().ok()?).rotate_left(64)).to_canonical())
}
