//! Reads addresses and ports: variables, lists, ranges and negation.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;

use ipnet::IpNet;

use super::skip::{Cause, Parsed};
use super::text::negation;
use crate::signatures::rule::Ranges;
use crate::text::quote;

const DEEPEST: usize = 32;
/// Where its addresses are mapped to.
const IPV4: (u128, u128) = (0xffff_0000_0000, 0xffff_ffff_ffff);

/// Suricata's, and the two more that Snort's rules use.
const DEFAULTS: [(&str, &str); 15] = [
    ("HOME_NET", "[192.168.0.0/16,10.0.0.0/8,172.16.0.0/12]"),
    ("EXTERNAL_NET", "!$HOME_NET"),
    (
        "HTTP_SERVERS SMTP_SERVERS SQL_SERVERS DNS_SERVERS TELNET_SERVERS DC_SERVERS DNP3_SERVER DNP3_CLIENT MODBUS_CLIENT \
         MODBUS_SERVER ENIP_CLIENT ENIP_SERVER SIP_SERVERS SSH_SERVERS",
        "$HOME_NET",
    ),
    ("AIM_SERVERS", "$EXTERNAL_NET"),
    ("HTTP_PORTS", "80"),
    ("SHELLCODE_PORTS", "!80"),
    ("ORACLE_PORTS", "1521"),
    ("SSH_PORTS", "22"),
    ("DNP3_PORTS", "20000"),
    ("MODBUS_PORTS", "502"),
    ("FILE_DATA_PORTS", "[$HTTP_PORTS,110,143]"),
    ("FTP_PORTS", "21"),
    ("GENEVE_PORTS", "6081"),
    ("VXLAN_PORTS", "4789"),
    ("SIP_PORTS", "[5060,5061]"),
];

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Kind {
    Addresses,
    Ports,
}

impl Kind {
    fn most(self) -> u128 {
        if self == Self::Ports { u16::MAX.into() } else { u128::MAX }
    }
}

/// Thousands of rules share a few sets, so each is read once.
pub struct Sets {
    variables: HashMap<String, String>,
    known: HashMap<(Kind, String), Parsed<Arc<Ranges>>>,
}

impl Sets {
    /// Refuses a given variable that is neither addresses nor ports, with its name.
    pub fn new(given: &[(String, String)]) -> Result<Self, String> {
        let defaults = DEFAULTS.iter().flat_map(|(names, value)| names.split(' ').map(move |name| (name, *value)));
        let all =
            defaults.chain([("TEREDO_PORTS", "3544")]).chain(given.iter().map(|(name, value)| (&**name, &**value)));
        let variables = all.map(|(name, value)| (name.trim_start_matches('$').to_ascii_uppercase(), value.to_owned()));
        let mut sets = Self { variables: variables.collect(), known: HashMap::new() };
        for (name, value) in given {
            let is_ports = name.to_ascii_uppercase().contains("PORT");
            let [likely, other] =
                if is_ports { [Kind::Ports, Kind::Addresses] } else { [Kind::Addresses, Kind::Ports] };
            if let (Err(skip), Err(_)) = (sets.nested(likely, value, 0), sets.nested(other, value, 0)) {
                return Err(format!("{}: {}", quote(name), skip.why));
            }
        }
        Ok(sets)
    }

    /// Whether it is neither a usual variable nor one that a rule has named.
    pub fn is_stranger(&self, name: &str) -> bool {
        let is_it = |other: &str| other.eq_ignore_ascii_case(name.trim_start_matches('$'));
        let mut named = self.known.keys().filter_map(|(_, text)| text.strip_prefix('$'));
        !DEFAULTS.iter().flat_map(|(names, _)| names.split(' ')).any(is_it) && !named.any(is_it)
    }

    /// `None` for all there are.
    pub fn read(&mut self, kind: Kind, text: &str) -> Parsed<Option<Arc<Ranges>>> {
        let ranges = self.nested(kind, text, 0)?;
        match ranges.all() {
            [] => Err(Cause::Variable.because(format!(
                "{} leaves nothing; narrow what it negates in vars, or with HOME_NET any, set EXTERNAL_NET to any too",
                quote(text)
            ))),
            [(0, most)] if *most == kind.most() => Ok(None),
            _ => Ok(Some(ranges)),
        }
    }

    fn nested(&mut self, kind: Kind, text: &str, depth: usize) -> Parsed<Arc<Ranges>> {
        let key = (kind, text.trim().to_owned());
        if let Some(known) = self.known.get(&key) {
            return known.clone();
        } else if depth > DEEPEST {
            return Err(
                Cause::Variable.because(format!("lists and variables nest more than {DEEPEST} deep, or in a circle"))
            );
        }
        let ranges = self.anew(kind, &key.1, depth + 1);
        self.known.insert(key, ranges.clone());
        ranges
    }

    fn anew(&mut self, kind: Kind, text: &str, depth: usize) -> Parsed<Arc<Ranges>> {
        let items = split(text, |c| c == ',');
        if let [only] = items[..] {
            if let (true, rest) = negation(only) {
                return Ok(Arc::new(self.nested(kind, rest, depth)?.complement(kind.most())));
            } else if let Some(list) = only.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
                return self.nested(kind, list, depth);
            } else if let Some(name) = only.strip_prefix('$') {
                let unknown = || Cause::Variable.because(format!("{} has no value; give it one in vars", quote(only)));
                let value = self.variables.get(&name.to_ascii_uppercase()).ok_or_else(unknown)?.clone();
                return self.nested(kind, &value, depth);
            }
            return Ok(Arc::new(Ranges::new(single(kind, only)?)));
        }
        let (mut wanted, mut unwanted, mut has_wanted) = (Vec::new(), Vec::new(), false);
        for (is_negated, item) in items.into_iter().map(negation) {
            has_wanted |= !is_negated;
            let list = if is_negated { &mut unwanted } else { &mut wanted };
            match item.starts_with(['[', '$', '!']) {
                true => *list = Ranges::new([list, self.nested(kind, item, depth)?.all()].concat()).all().to_vec(),
                false => list.extend(single(kind, item)?),
            }
        }
        if has_wanted {
            unwanted.extend(Ranges::new(wanted).complement(kind.most()).all());
        } else if unwanted.is_empty() {
            return Err("a list is empty; write any, or give it members".into());
        }
        Ok(Arc::new(Ranges::new(unwanted).complement(kind.most())))
    }
}

/// Splits outside square brackets.
pub fn split(text: &str, is_separator: impl Fn(char) -> bool) -> Vec<&str> {
    let mut depth = 0;
    let parts = text.split(|c| {
        depth += i32::from(c == '[') - i32::from(c == ']');
        depth == 0 && is_separator(c)
    });
    parts.map(str::trim).filter(|part| !part.is_empty()).collect()
}

fn single(kind: Kind, text: &str) -> Parsed<Vec<(u128, u128)>> {
    let (range, what) = match kind {
        _ if text.eq_ignore_ascii_case("any") => return Ok(vec![(0, kind.most())]),
        Kind::Addresses => (addresses(text), "address, prefix or range"),
        Kind::Ports => (ports(text), "port or range of ports"),
    };
    let (first, last) =
        range.filter(|(first, last)| first <= last).ok_or_else(|| format!("{} is no {what}", quote(text)))?;
    // A range of IPv6 addresses, such as ::/0, has none of IPv4.
    Ok(if first < IPV4.0 && last > IPV4.1 {
        vec![(first, IPV4.0 - 1), (IPV4.1 + 1, last)]
    } else {
        vec![(first, last)]
    })
}

fn ports(text: &str) -> Option<(u128, u128)> {
    let (first, last) = text.split_once(':').unwrap_or((text, text));
    let port =
        |text: &str, default| if text.trim().is_empty() { Some(default) } else { text.trim().parse::<u16>().ok() };
    Some((port(first, 0)?.into(), port(last, u16::MAX)?.into()))
}

fn addresses(text: &str) -> Option<(u128, u128)> {
    let number = |address| match address {
        IpAddr::V4(v4) => u128::from(v4.to_ipv6_mapped()),
        IpAddr::V6(v6) => u128::from(v6),
    };
    let (first, last) = match text.split_once('/') {
        Some((address, len)) => {
            let len = len.parse().ok().or_else(|| ipnet::ip_mask_to_prefix(len.parse().ok()?).ok())?;
            IpNet::new(address.parse().ok()?, len).ok().map(|net| (net.network(), net.broadcast()))?
        }
        None => {
            let (first, last) = text.split_once('-').unwrap_or((text, text));
            (first.trim().parse().ok()?, last.trim().parse().ok()?)
        }
    };
    (first.is_ipv4() == last.is_ipv4()).then(|| (number(first), number(last)))
}
