//! One expression, with its program for each link type.

use std::collections::BTreeSet;

use super::libpcap::Libpcap;
use super::pieces::{self, Piece};
use super::program::Program;
use super::tags;
use crate::batch::{ByteOrder, LINK_ETHERNET};
use crate::error::{Place, Result};
use crate::text::quote;

/// BSD loopback and OpenBSD's IPsec interface, whose headers are in the capturing machine's byte order.
const HOST_ORDER_LINKS: [u16; 2] = [0, 109];
/// A capture can declare thousands of link types.
const MOST_WARNINGS: usize = 8;

/// One program, and the link types that it is for: each in one byte order, or in both.
pub struct Variant {
    pub program: Program,
    pub links: Vec<(u16, Option<ByteOrder>)>,
}

pub struct Expression {
    /// Where it stands and how it starts, for messages.
    pub label: Place,
    /// None for the empty expression, which matches every packet.
    pub pieces: Vec<Piece>,
    unmentioned_tags: u32,
    pub variants: Vec<Variant>,
    warnings: usize,
}

impl Expression {
    /// Refuses text that is valid for none of the link types.
    pub fn new(text: &str, place: &Place, link_types: &BTreeSet<u16>) -> Result<Self> {
        let label = Place::flag(format!("{place}: {}", quote(text)));
        let pieces =
            if text.trim().is_empty() { Vec::new() } else { pieces::cut(text).map_err(|why| label.invalid(why))? };
        let mut expression =
            Self { label, pieces, unmentioned_tags: tags::unmentioned(text), variants: Vec::new(), warnings: 0 };
        let refusals = expression.compile(link_types)?;
        if let Some((_, why)) = refusals.first().filter(|_| expression.variants.is_empty()) {
            return Err(expression.label.invalid(format!("{why}; see `man pcap-filter`")));
        }
        expression.warn(&refusals);
        Ok(expression)
    }

    /// Returns the link types that libpcap refuses, with its reasons.
    pub fn compile(&mut self, link_types: &BTreeSet<u16>) -> Result<Vec<(u16, String)>> {
        let mut refusals = Vec::new();
        if self.pieces.is_empty() {
            return Ok(refusals);
        }
        let libpcap = Libpcap::get().map_err(|error| error.within(&self.label))?;
        for &link_type in link_types {
            let both = [Some(ByteOrder::Little), Some(ByteOrder::Big)];
            let orders: &[_] = if HOST_ORDER_LINKS.contains(&link_type) { &both } else { &[None] };
            let compiled = orders.iter().try_for_each(|&order| {
                let program = Program::compile(libpcap, &self.pieces, link_type, order.unwrap_or(ByteOrder::Little))?;
                match self.variants.iter_mut().find(|variant| variant.program == program) {
                    Some(same) => same.links.push((link_type, order)),
                    None => self.variants.push(Variant { program, links: vec![(link_type, order)] }),
                }
                Ok(())
            });
            refusals.extend(compiled.err().map(|why| (link_type, why)));
        }
        Ok(refusals)
    }

    pub fn warn(&mut self, refusals: &[(u16, String)]) {
        for (link_type, why) in refusals.iter().take(MOST_WARNINGS - self.warnings) {
            log::warn!("{}: matches no packet of link type {link_type}: {why}", self.label);
            self.warnings += 1;
        }
    }

    /// It reads no byte of an Ethernet frame from this offset on. `None` until it is compiled for Ethernet.
    pub fn ethernet_reach(&self) -> Option<u64> {
        let variant = self.variants.iter().find(|variant| variant.links.contains(&(LINK_ETHERNET, None)));
        variant.map(|variant| variant.program.reach()).or(self.pieces.is_empty().then_some(0))
    }

    /// The tags that keep it from seeing what it looks for, as bits of `pks_tag_of`.
    pub fn blind_to(&self) -> u32 {
        self.ethernet_reach().map_or(0, tags::within) & self.unmentioned_tags
    }
}
