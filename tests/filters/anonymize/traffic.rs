//! Random frames with every checksum computed in full. One seed gives the same frame around any mapping of addresses.

use std::net::IpAddr;

use fastrand::Rng;
use pnet::util::checksum;

use crate::support::{Headers, UDP, bare, ethernet, tagged};

pub type Mapping<'a> = &'a dyn Fn(&[u8]) -> Vec<u8>;

pub struct Traffic<'a> {
    pub rng: Rng,
    pub map: Mapping<'a>,
    /// Whether the mapping reaches into tunnels.
    pub tunnels: bool,
    /// Written in place of every checksum, to show where they stand.
    pub marker: Option<u16>,
    /// Leaves checksums unfinished, as in a capture made on the sender.
    pub offloaded: bool,
}

/// What an IP header and its options add up to.
struct Head {
    src: Vec<u8>,
    dst: Vec<u8>,
    /// The addresses of the pseudo-header.
    ends: Vec<u8>,
    /// IPv4's options, or IPv6's extension headers, each after its own type.
    options: Vec<Vec<u8>>,
}

fn sum(bytes: &[u8]) -> u16 {
    !checksum(bytes, usize::MAX)
}

fn address(bytes: &[u8]) -> IpAddr {
    <[u8; 4]>::try_from(bytes).map_or_else(|_| <[u8; 16]>::try_from(bytes).unwrap().into(), IpAddr::from)
}

fn be16(value: usize) -> [u8; 2] {
    (value as u16).to_be_bytes()
}

impl Traffic<'_> {
    pub fn frame(&mut self) -> Vec<u8> {
        let frame = self.ethernet(0);
        let frame = if self.rng.u8(..5) == 0 { tagged(0x8100, 7, &frame) } else { frame };
        let padding = self.rng.usize(..5);
        [frame, self.bytes(padding)].concat()
    }

    fn bytes(&mut self, len: usize) -> Vec<u8> {
        (0..len).map(|_| self.rng.u8(..)).collect()
    }

    fn addresses(&mut self, size: usize, count: usize) -> Vec<u8> {
        self.bytes(size * count).chunks(size).flat_map(self.map).collect()
    }

    fn store(&self, bytes: &mut [u8], at: usize, checksum: u16) {
        bytes[at..at + 2].copy_from_slice(&self.marker.unwrap_or(checksum).to_be_bytes());
    }

    fn ethernet(&mut self, depth: usize) -> Vec<u8> {
        match self.rng.u8(..16) {
            0 => {
                let size = self.rng.u8(5..=6);
                let mut party = || [self.bytes(size.into()), self.addresses(4, 1)].concat();
                let arp = [vec![0, 1, 8, 0, size, 4, 0, 1], party(), party()].concat();
                ethernet(if self.rng.bool() { 0x0806 } else { 0x8035 }, &arp)
            }
            1..9 => ethernet(0x0800, &self.ip(4, depth)),
            _ => ethernet(0x86dd, &self.ip(16, depth)),
        }
    }

    fn ipv4_head(&mut self) -> Head {
        let (src, dst, hops) = (self.addresses(4, 1), self.addresses(4, 1), self.addresses(4, 2));
        let (option, last) = match self.rng.u8(..12) {
            0 => ([&[1, 131, 11, 8], &hops[..]].concat(), &hops[4..]),
            1 => ([&[137, 11, 4], &hops[..], &[0]].concat(), &hops[4..]),
            2 => ([&[131, 11, 12], &hops[..], &[0]].concat(), &dst[..]),
            3 => ([&[7, 15, 12], &hops[..], &[0; 5]].concat(), &dst[..]),
            4 => ([&[68, 20, 13, 1], &hops[..4], &[9; 4], &[0; 8]].concat(), &dst[..]),
            5 => ([&[68, 20, 5, 3], &hops[..4], &[0; 4], &hops[4..], &[0; 4]].concat(), &dst[..]),
            _ => (vec![], &dst[..]),
        };
        Head { ends: [&src, last].concat(), src, dst, options: vec![option] }
    }

    fn ipv6_head(&mut self) -> Head {
        let (src, dst, hops) = (self.addresses(16, 1), self.addresses(16, 1), self.addresses(16, 2));
        let (mut options, mut first) = (Vec::new(), src.clone());
        if self.rng.u8(..4) == 0 {
            options.push(vec![0, 0, 1, 4, 0, 0, 0, 0]);
        }
        let (route, last) = match self.rng.u8(..12) {
            0 => ([&[43, 4, 0, 2, 0, 0, 0, 0], &hops[..]].concat(), hops[16..].to_vec()),
            1 => ([&[43, 4, 0, 0, 0, 0, 0, 0], &hops[..]].concat(), dst.clone()),
            2 => ([&[43, 2, 2, 1, 0, 0, 0, 0], &hops[..16]].concat(), hops[..16].to_vec()),
            3 => ([&[43, 5, 4, 1, 1, 0, 0, 0], &hops[..], &[4, 6, 0, 0, 0, 0, 0, 0]].concat(), hops[..16].to_vec()),
            4 if !self.offloaded => {
                ([&[43, 1, 3, 1, 0x88, 0, 0, 0][..], &[7; 8]].concat(), [&dst[..8], &[7; 8]].concat())
            }
            _ => (vec![], dst.clone()),
        };
        options.extend(Some(route).filter(|route| !route.is_empty()));
        if self.rng.u8(..6) == 0 {
            first = self.addresses(16, 1);
            options.push([&[60, 2, 0, 1, 1, 0, 0xc9, 16], &first[..]].concat());
        }
        Head { src, dst, ends: [first, last].concat(), options }
    }

    fn ip(&mut self, size: usize, depth: usize) -> Vec<u8> {
        let Head { src, dst, ends, mut options } = if size == 4 { self.ipv4_head() } else { self.ipv6_head() };
        let nests = depth < 3 && !self.offloaded && self.rng.bool();
        let (mut protocol, mut body) = match nests {
            true if self.rng.bool() => self.tunnel(&ends, depth + 1),
            true => self.icmp(&ends, depth + 1),
            false => self.transport(&ends),
        };
        // A first fragment has the checksum of the whole, and a later one has none.
        let fragment = if nests || self.offloaded { 2 } else { self.rng.u8(..8) };
        match fragment {
            0 => body.truncate(24),
            1 => body = self.bytes(32),
            2 if !self.offloaded && !nests => {
                body = [&[protocol, 1][..], &[0; 10], &body].concat();
                protocol = 51;
            }
            _ => {}
        }
        let fixed = |protocol| bare(address(&src), address(&dst), protocol);
        if size == 4 {
            let (more_fragments, fragment_offset) = (fragment == 0, if fragment == 1 { 40 } else { 0 });
            let fragment_id = self.rng.usize(..) as u16 as u32;
            let (headers, options) =
                (Headers { more_fragments, fragment_offset, fragment_id, ..fixed(protocol) }, options.concat());
            let mut packet = headers.frame(&[&options[..], &body].concat()).unwrap().split_off(14);
            packet[0] += options.len() as u8 / 4;
            let checksum = if self.offloaded { 0 } else { checksum(&packet[..20 + options.len()], 5) };
            self.store(&mut packet, 10, checksum);
            return packet;
        }
        options.extend([1, 40].get(usize::from(fragment)).map(|&offset| vec![44, 0, 0, offset, 0, 0, 0, 9]));
        for header in options.iter_mut().rev() {
            std::mem::swap(&mut header[0], &mut protocol);
        }
        fixed(protocol).frame(&[options.concat(), body].concat()).unwrap().split_off(14)
    }

    /// Fills in the checksum at `at`. `ends` is empty where there is no pseudo-header.
    fn summed(&self, ends: &[u8], protocol: u8, at: usize, mut body: Vec<u8>) -> (u8, Vec<u8>) {
        body[at..at + 2].fill(0);
        let pseudo = if ends.is_empty() { vec![] } else { [ends, &[0, protocol], &be16(body.len())].concat() };
        let checksum = match (!sum(&[&pseudo[..], &body].concat()), protocol) {
            (_, 6 | 17) if self.offloaded => sum(&pseudo),
            (0, 17 | 136) => 0xffff,
            (checksum, _) => checksum,
        };
        self.store(&mut body, at, checksum);
        (protocol, body)
    }

    fn udp(&mut self, ends: &[u8], port: u16, payload: &[u8]) -> (u8, Vec<u8>) {
        let headers = Headers { is_summed: false, ..Headers::new([[0; 4].into(); 2], UDP, [999, port]) };
        let body = crate::support::body(&headers.frame(payload).unwrap()).to_vec();
        if self.rng.u8(..5) == 0 { (17, body) } else { self.summed(ends, 17, 6, body) }
    }

    fn transport(&mut self, ends: &[u8]) -> (u8, Vec<u8>) {
        let len = self.rng.usize(24..60);
        let mut body = self.bytes(len);
        let in_ipv6 = if ends.len() == 32 { ends } else { &[] };
        let (ends, protocol, at, first) = match self.rng.u8(..15) {
            0..3 => return self.udp(ends, 1000, &body),
            3 => return (132, body),
            4 => (ends, 33, 6, 0),
            5 => (ends, 136, 6, 0),
            6 => (ends, 135, 4, 59),
            7 => (ends, 139, 4, 59),
            8 => (in_ipv6, 89, 12, 3),
            9 => (in_ipv6, 103, 2, 0x20),
            10 => (ends, 112, 6, 0x31),
            11 => (&[][..], 112, 6, 0x21),
            _ => (ends, 6, 16, 0),
        };
        (body[0], body[12]) = (first, 0x50);
        self.summed(ends, protocol, at, body)
    }

    fn quote(&mut self, size: usize, depth: usize) -> Vec<u8> {
        let whole = self.ip(size, depth);
        // Without its TCP checksum, as old routers quote.
        if whole[0] == 0x45 && whole[9] == 6 && self.rng.bool() { whole[..28].to_vec() } else { whole }
    }

    fn icmp(&mut self, ends: &[u8], depth: usize) -> (u8, Vec<u8>) {
        let head = |kind: u8| vec![kind, 0, 0, 0, 0, 0, 0, 0];
        if ends.len() == 8 {
            let body = match self.rng.choice([3, 4, 5, 8, 11, 12]).unwrap() {
                5 => [vec![5, 1, 0, 0], self.addresses(4, 1), self.quote(4, depth)].concat(),
                8 => [head(8), vec![0x45; 40]].concat(),
                error => [head(error), self.quote(4, depth)].concat(),
            };
            return self.summed(&[], 1, 2, body);
        }
        let link = vec![1, 1, 2, 0, 0, 0, 0, 1];
        let body = match self.rng.choice([1, 2, 3, 4, 128, 134, 135, 136, 137]).unwrap() {
            128 => [head(128), vec![0x60; 60]].concat(),
            134 => {
                let prefix = [vec![3, 4, 64, 0xc0], vec![0; 12], self.addresses(16, 1)].concat();
                let route = [vec![24, 3, 48, 0, 0, 0, 0, 9], self.addresses(16, 1)].concat();
                let servers = [vec![25, 5, 0, 0, 0, 0, 0, 9], self.addresses(16, 2)].concat();
                [head(134), vec![0; 8], link, prefix, route, servers].concat()
            }
            kind @ (135 | 136) => [head(kind), self.addresses(16, 1), link].concat(),
            137 => {
                let mut quote = self.quote(16, depth);
                quote.resize(quote.len().next_multiple_of(8), 0);
                let option = vec![4, 1 + (quote.len() / 8) as u8, 0, 0, 0, 0, 0, 0];
                [head(137), self.addresses(16, 2), link, option, quote].concat()
            }
            error => [head(error), self.quote(16, depth)].concat(),
        };
        self.summed(ends, 58, 2, body)
    }

    fn tunnel(&mut self, ends: &[u8], depth: usize) -> (u8, Vec<u8>) {
        let map: Mapping = if self.tunnels { self.map } else { &<[u8]>::to_vec };
        let mut inner = Traffic { rng: self.rng.fork(), map, ..*self };
        match self.rng.u8(..7) {
            0 => (4, inner.ip(4, depth)),
            1 => (41, inner.ip(16, depth)),
            2 => (47, [vec![0, 0, 8, 0], inner.ip(4, depth)].concat()),
            // PPP's one-byte protocol number puts the inner packet at an odd offset.
            3 => self.summed(&[], 47, 4, [vec![0x80, 0, 0x88, 0x0b, 0, 0, 0, 0, 0x21], inner.ip(4, depth)].concat()),
            4 => self.udp(ends, 2152, &[vec![0x30, 255, 0, 0, 0, 0, 0, 1], inner.ip(16, depth)].concat()),
            _ => self.udp(ends, 4789, &[vec![8, 0, 0, 0, 0, 0, 1, 0], inner.ethernet(depth)].concat()),
        }
    }
}
