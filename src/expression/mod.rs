//! tcpdump expressions: libpcap compiles them for each link type, and its programs become OpenCL C. No OpenCL calls.

mod compiled;
mod libpcap;
mod pieces;
mod program;
mod tags;
mod translate;

use std::collections::BTreeSet;

use compiled::Expression;
pub use tags::advice as tag_advice;
pub use translate::Translation;

use crate::batch::LINK_ETHERNET;
use crate::error::{Place, Result};

/// A chain's expressions, compiled for the link types met so far.
pub struct Expressions {
    list: Vec<Expression>,
    link_types: BTreeSet<u16>,
}

impl Expressions {
    /// Without link types, for Ethernet.
    pub fn compile<'a>(written: impl Iterator<Item = (&'a str, Place)>, link_types: &[u16]) -> Result<Self> {
        let link_types = if link_types.is_empty() { &[LINK_ETHERNET] } else { link_types }.iter().copied().collect();
        let list = written.map(|(text, place)| Expression::new(text, &place, &link_types)).collect::<Result<_>>()?;
        Ok(Self { list, link_types })
    }

    pub fn cover(&self, link_types: &[u16]) -> bool {
        link_types.iter().all(|link| self.link_types.contains(link))
    }

    /// Compiles for those link types that are new. Returns whether that changes the translation.
    pub fn extend_to(&mut self, link_types: &[u16]) -> Result<bool> {
        let new: BTreeSet<u16> = link_types.iter().copied().filter(|link| !self.link_types.contains(link)).collect();
        if new.is_empty() {
            return Ok(false);
        }
        let mut changed = false;
        for expression in &mut self.list {
            let refusals = expression.compile(&new)?;
            expression.warn(&refusals);
            changed |= !expression.pieces.is_empty() && refusals.len() < new.len();
        }
        self.link_types.extend(new);
        Ok(changed)
    }

    pub fn translate(&self) -> Translation {
        Translation::of(&self.list)
    }

    /// Each expression's place and first words.
    pub fn labels(&self) -> impl Iterator<Item = Place> {
        self.list.iter().map(|expression| expression.label.clone())
    }

    /// Whether they are sure to read only the first `len` bytes of an Ethernet frame.
    pub fn stay_within(&self, len: usize) -> bool {
        self.list.iter().all(|expression| expression.ethernet_reach().is_some_and(|reach| reach <= len as u64))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reach_is_bounded_only_where_that_is_certain() {
        let stays_within = |text, link_type, len| {
            Expressions::compile([(text, Place::flag("test"))].into_iter(), &[link_type]).unwrap().stay_within(len)
        };
        // The destination port ends 4 bytes after Ethernet and the longest IPv4 header.
        for (text, reach) in [("ether[200:4] = 1", 204), ("tcp port 80", 14 + 60 + 4)] {
            assert!(stays_within(text, 1, reach) && !stays_within(text, 1, reach - 1), "{text}");
        }
        for text in ["tcp[tcp[12]] = 1", "ether[len - 1] = 1", "ip6 protochain 6"] {
            assert!(!stays_within(text, 1, 1 << 20), "{text}");
        }
        assert!(!stays_within("ip", 101, 1 << 20), "Ethernet may yet turn up");
    }
}
