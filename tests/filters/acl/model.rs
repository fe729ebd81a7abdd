//! The reference: rules as plain ranges, and a linear scan.

use std::net::IpAddr;
use std::ops::RangeInclusive;

use fastrand::Rng;
use ipnet::IpNet;

use crate::ip_list::traffic::*;
use crate::support::*;

const WITH_PORTS: [u8; 3] = [6, 17, 132];

/// `None` and empty lists stand for any value.
#[derive(Debug, Clone, Default)]
pub struct Rule {
    pub action: &'static str,
    pub protocol: Option<u8>,
    /// The source's, then the destination's.
    pub addresses: [Option<RangeInclusive<IpAddr>>; 2],
    pub ports: [Vec<RangeInclusive<u16>>; 2],
}

pub fn first_match(rules: &[Rule], tuple: &Tuple) -> Option<usize> {
    rules.iter().position(|rule| rule.matches(tuple))
}

pub fn prefix(prefix: IpNet) -> Option<RangeInclusive<IpAddr>> {
    Some(prefix.network()..=prefix.broadcast())
}

impl Rule {
    pub fn from_classbench(line: &str) -> Self {
        let columns: Vec<&str> = line[1..].split('\t').collect();
        let ports = |column: &str| match column.split_once(" : ").unwrap() {
            ("0", "65535") => Vec::new(),
            (first, last) => vec![first.parse().unwrap()..=last.parse().unwrap()],
        };
        Self {
            action: "",
            protocol: columns[4].strip_suffix("/0xFF").map(|hex| u8::from_str_radix(&hex[2..], 16).unwrap()),
            addresses: [0, 1].map(|column| prefix(columns[column].parse().unwrap())),
            ports: [ports(columns[2]), ports(columns[3])],
        }
    }

    fn matches(&self, tuple: &Tuple) -> bool {
        let has_address =
            |end: usize, address| self.addresses[end].as_ref().is_none_or(|range| range.contains(address));
        let has_port = |end: usize, port: Option<u16>| {
            self.ports[end].is_empty()
                || port.is_some_and(|port| self.ports[end].iter().any(|range| range.contains(&port)))
        };
        has_address(0, &tuple.src)
            && has_address(1, &tuple.dst)
            && self.protocol.is_none_or(|protocol| protocol == tuple.protocol)
            && has_port(0, tuple.ports.map(|ports| ports.0))
            && has_port(1, tuple.ports.map(|ports| ports.1))
    }

    pub fn line(&self) -> String {
        let [from, to] = [0, 1].map(|end| {
            let addresses = self.addresses[end].as_ref().map(|range| format!("{}-{}", range.start(), range.end()));
            let ports: Vec<_> =
                self.ports[end].iter().map(|range| format!("{}-{}", range.start(), range.end())).collect();
            let keyword = if ports.is_empty() { "" } else { "port" };
            format!("{} {keyword} {}", addresses.unwrap_or("any".into()), ports.join(","))
        });
        let protocol = self.protocol.map_or("any".into(), |protocol| protocol.to_string());
        format!("{} {protocol} from {from} to {to}\n", self.action)
    }

    /// A packet on one of the rule's corners or inside it, with now and then a field just outside.
    pub fn corner(&self, rng: &mut Rng) -> Tuple {
        let is_ipv6 = self.addresses.iter().flatten().next().map_or(rng.bool(), |range| range.start().is_ipv6());
        let near = |rng: &mut Rng, first: u128, last: u128| match rng.u8(..16) {
            0 => first.wrapping_sub(1),
            1 => last.wrapping_add(1),
            2..6 => first,
            6..10 => last,
            _ => rng.u128(first..=last),
        };
        let [src, dst] = self.addresses.each_ref().map(|range| {
            let (first, last) =
                range.as_ref().map_or((0, u128::MAX), |range| (number(*range.start()), number(*range.end())));
            address(is_ipv6, near(rng, first, last))
        });
        let [src_port, dst_port] = self.ports.each_ref().map(|ranges| {
            let range = rng.choice(ranges).unwrap_or(&(0..=u16::MAX)).clone();
            near(rng, (*range.start()).into(), (*range.end()).into()) as u16
        });
        let other = rng.choice([1, 6, 6, 17, 17, 132, 255]).unwrap();
        let protocol = self.protocol.filter(|_| rng.u8(..16) > 0).unwrap_or(other);
        let ports = (WITH_PORTS.contains(&protocol) && rng.u8(..16) > 0).then_some((src_port, dst_port));
        Tuple { src, dst, protocol, ports }
    }
}

/// Where a protocol has ports and the tuple has none, the frame is a later fragment.
pub fn frame(tuple: &Tuple) -> Vec<u8> {
    let &Tuple { src, dst, protocol, ports } = tuple;
    let (src_port, dst_port) = ports.unwrap_or((80, 80));
    let body = [&src_port.to_be_bytes()[..], &dst_port.to_be_bytes(), &[0x50; 16]].concat();
    if ports.is_some() || !WITH_PORTS.contains(&protocol) {
        return ip(src, dst, protocol, &body);
    }
    Headers { fragment_offset: 8, fragment_id: 1, ..bare(src, dst, protocol) }.frame(&body).unwrap()
}
