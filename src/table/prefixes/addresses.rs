//! One address, prefix or range, as address lists and rules write it.

use std::net::{IpAddr, Ipv4Addr};

use crate::table::List;
use crate::text::quote;

const MAPPED: Span = Span { first: 0xffff_0000_0000, last: 0xffff_ffff_ffff };

/// Numbers from `first` to `last`, inclusive.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Span {
    pub first: u128,
    pub last: u128,
}

impl Span {
    pub fn contains(self, other: Self) -> bool {
        self.first <= other.first && other.last <= self.last
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.first <= other.last && other.first <= self.last
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Family {
    V4,
    V6,
}

impl Family {
    pub const BOTH: [Self; 2] = [Self::V4, Self::V6];

    pub fn everything(self) -> Span {
        Span { first: 0, last: if self == Self::V4 { u32::MAX.into() } else { u128::MAX } }
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Addresses {
    pub family: Family,
    pub span: Span,
    /// Written as a prefix with bits set past its length, which are dropped.
    pub had_host_bits: bool,
}

/// As an address, else as a prefix, else as a range.
impl std::fmt::Display for Addresses {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Span { first, last } = self.span;
        let address = |bits: u128| match self.family {
            Family::V4 => IpAddr::from((bits as u32).to_be_bytes()),
            Family::V6 => IpAddr::from(bits.to_be_bytes()),
        };
        let host_bits = (first ^ last).trailing_ones();
        let is_prefix = (first ^ last).count_ones() == host_bits && first & (first ^ last) == 0;
        match (host_bits, is_prefix) {
            (0, true) => write!(f, "{}", address(first)),
            (_, true) => write!(f, "{}/{}", address(first), self.family.everything().last.count_ones() - host_bits),
            (_, false) => write!(f, "{}-{}", address(first), address(last)),
        }
    }
}

impl Addresses {
    pub fn parse(text: &str) -> Result<Self, String> {
        if let Some((first, last)) = text.split_once('-') {
            return Self::range(first.trim(), last.trim());
        }
        let (address, length) = text.split_once('/').map_or((text, None), |(address, length)| (address, Some(length)));
        let (family, number) = parse_address(address.trim_end())?;
        let host_mask = length.map_or(Ok(0), |length| host_mask(family, number, length.trim_start()))?;
        let span = Span { first: number & !host_mask, last: number | host_mask };
        Ok(Self { family, span, had_host_bits: span.first != number })
    }

    fn range(first: &str, last: &str) -> Result<Self, String> {
        let parse_end = |text| parse_padded(text).map_or_else(|| parse_address(text), |ipv4| Ok((Family::V4, ipv4)));
        let ((family, low), (last_family, high)) = (parse_end(first)?, parse_end(last)?);
        if family != last_family {
            return Err(format!("the range from {first} to {last} mixes IPv4 and IPv6; write a range for each"));
        }
        if low > high {
            return Err(format!("the range from {first} to {last} runs backwards; put the lower address first"));
        }
        Ok(Self { family, span: Span { first: low, last: high }, had_host_bits: false })
    }

    pub fn has(self, address: IpAddr) -> bool {
        let (family, number) = match address {
            IpAddr::V4(address) => (Family::V4, address.to_bits().into()),
            IpAddr::V6(address) => (Family::V6, address.to_bits()),
        };
        self.within(family).is_some_and(|span| (span.first..=span.last).contains(&number))
    }

    /// What it matches among one family's packets.
    ///
    /// Servers log IPv4 clients as ::ffff:a.b.c.d, so that form counts for both families. But lists of bogus
    /// IPv6 sources hold the whole of ::ffff:0:0/96, and do not mean all of IPv4.
    pub fn within(self, family: Family) -> Option<Span> {
        if family == self.family {
            return Some(self.span);
        }
        (self.family == Family::V6 && MAPPED.contains(self.span) && self.span != MAPPED)
            .then(|| Span { first: self.span.first - MAPPED.first, last: self.span.last - MAPPED.first })
    }
}

/// Warns once about the lines whose prefixes had host bits, since the length may be a slip.
pub fn warn_of_host_bits(list: &List, lines: &[u32]) {
    if let Some(&first) = lines.first() {
        log::warn!(
            "{}: a prefix has bits set past its length ({}), and matches its whole network; \
             write the network's address, or leave out the length to match one host",
            list.place(first),
            name_lines(list.name_line(first, first), lines.len())
        );
    }
}

/// "line 7", or "line 7 and 2 more".
pub fn name_lines(first: String, count: usize) -> String {
    if count == 1 { first } else { format!("{first} and {} more", count - 1) }
}

/// A number in plain decimal digits.
pub fn parse_decimal(text: &str) -> Option<u32> {
    text.parse().ok().filter(|_| !text.starts_with('+'))
}

fn parse_address(text: &str) -> Result<(Family, u128), String> {
    match text.parse() {
        Ok(IpAddr::V4(address)) => Ok((Family::V4, address.to_bits().into())),
        Ok(IpAddr::V6(address)) => Ok((Family::V6, address.to_bits())),
        Err(_) if parse_octets(text).is_some() => {
            Err(format!("{} has leading zeros, which some programs read as octal; remove them", quote(text)))
        }
        Err(_) => Err(format!(
            "{} is not an IP address; write one like 192.0.2.1, 2001:db8::/32 or 192.0.2.1-192.0.2.9",
            quote(text)
        )),
    }
}

/// P2P lists pad each part of a range's ends to three decimal digits.
fn parse_padded(text: &str) -> Option<u128> {
    (text.len() == 15 && text.split('.').all(|part| part.len() == 3)).then(|| parse_octets(text))?
}

/// Four decimal bytes, with any leading zeros.
fn parse_octets(text: &str) -> Option<u128> {
    let mut parts = text.split('.').map(|part| u8::try_from(parse_decimal(part)?).ok());
    let octets = [parts.next()??, parts.next()??, parts.next()??, parts.next()??];
    parts.next().is_none().then_some(u32::from_be_bytes(octets).into())
}

/// The bits that a prefix length or a dotted netmask leaves free.
fn host_mask(family: Family, address: u128, length: &str) -> Result<u128, String> {
    let all = family.everything().last;
    if let Some(bits) = parse_decimal(length).filter(|&bits| bits <= all.count_ones()) {
        return Ok(all.checked_shr(bits).unwrap_or(0));
    }
    match length.parse::<Ipv4Addr>().map(Ipv4Addr::to_bits) {
        // After an address, 0.0.0.0 is more likely a router's inverted mask for one host than a netmask for all.
        Ok(mask) if family == Family::V4 && mask.leading_ones() == mask.count_ones() && (mask != 0 || address == 0) => {
            Ok((!mask).into())
        }
        Ok(_) => Err(format!("{length} is not a netmask for this address; write a prefix length, such as /24")),
        Err(_) => Err(format!("{} is not a prefix length; use 0 to {}", quote(length), all.count_ones())),
    }
}
