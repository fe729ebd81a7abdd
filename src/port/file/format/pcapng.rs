//! Reading pcapng: sections of blocks, each with its type and length in front and its length behind.

use std::collections::BTreeSet;
use std::sync::{Arc, Once};

use super::clock::{Clock, MICROSECONDS};
use super::walk::{Halt, MAX_RECORD, Record, TOO_LONG, portable_link_type};
use crate::batch::{Batch, ByteOrder, Descriptor, Framing, Section, SectionSpan};
use crate::process::lock;

pub(super) const SECTION_BLOCK: u32 = 0x0a0d_0d0a;
pub(super) const INTERFACE_BLOCK: u32 = 1;
const OBSOLETE_PACKET_BLOCK: u32 = 2;
const SIMPLE_PACKET_BLOCK: u32 = 3;
pub(super) const ENHANCED_PACKET_BLOCK: u32 = 6;
const SECRETS_BLOCK: u32 = 10;
pub(super) const BYTE_ORDER_MAGIC: u32 = 0x1a2b_3c4d;

pub(super) const END_OF_OPTIONS: u16 = 0;
pub(super) const IF_TSRESOL: u16 = 9;
const IF_TSOFFSET: u16 = 14;

const BLOCK_LEN: usize = 4;
const BODY: usize = 8;
const TRAILER_LEN: usize = 4;
const SHORTEST_BLOCK: usize = BODY + TRAILER_LEN;

const SECTION_VERSION: usize = 12;
pub(super) const SECTION_LEN: usize = 16;
pub(super) const SECTION_OPTIONS: usize = 24;

const INTERFACE_SNAP_LEN: usize = 12;
const INTERFACE_OPTIONS: usize = 16;

const TICKS_HIGH: usize = 12;
const TICKS_LOW: usize = 16;
const CAP_LEN: usize = 20;
const WIRE_LEN: usize = 24;
const PACKET_DATA: usize = 28;
const SIMPLE_PACKET_DATA: usize = 12;

const MAX_INTERFACES: usize = 1 << 16;
const MAX_INTERFACE_BYTES: usize = 16 << 20;

/// Of one section. A block that follows a packet must also fit a batch.
const MAX_SECRETS: usize = 256 << 20;

const TOO_SHORT: &str = "a block is too short for what it holds";
const NO_INTERFACE: &str = "a packet names an interface that the file has not described";

#[derive(Clone, Copy)]
struct Interface {
    link_type: u16,
    snap_len: u32,
    clock: Clock,
}

/// What a section's interface blocks say.
#[derive(Clone, Default)]
struct Interfaces {
    by_id: Vec<Interface>,
    link_types: BTreeSet<u16>,
    block_bytes: usize,
}

/// The section being read. Clones and batches share its parts, which are copied only on a change.
#[derive(Clone)]
pub struct SectionReader {
    section: Arc<Section>,
    interfaces: Arc<Interfaces>,
    /// The `end`, `interfaces` and `secrets` of spans that do not share the section yet. If they did, each
    /// new interface would copy it.
    unclaimed: Vec<(usize, usize, usize)>,
}

/// Whether a section block starts here. Its type reads the same in both byte orders.
pub fn starts_section(bytes: &[u8]) -> bool {
    bytes.starts_with(&SECTION_BLOCK.to_le_bytes())
}

/// The length of the section block at the start of `bytes`, once all of it is there.
pub fn section_len(bytes: &[u8]) -> Result<usize, Halt> {
    let start = bytes.get(..SHORTEST_BLOCK).ok_or(Halt::Short(SHORTEST_BLOCK))?;
    whole_block(section_order(start).map_err(Halt::Damaged)?, bytes).map(<[u8]>::len)
}

/// The length that a block claims. Some writers leave the padding out of it.
#[inline(always)]
pub fn block_len(order: ByteOrder, block: &[u8]) -> usize {
    (order.u32_at(block, BLOCK_LEN) as usize).next_multiple_of(4)
}

impl SectionReader {
    /// Starts the section that this whole block heads.
    pub fn new(block: &[u8]) -> Result<Self, &'static str> {
        if block.len() < SECTION_OPTIONS + TRAILER_LEN {
            return Err(TOO_SHORT);
        }
        let order = section_order(block)?;
        if order.u16_at(block, SECTION_VERSION) != 1 {
            return Err("a section has an unknown version of pcapng");
        }
        let section = Section { order, header: block.into(), interfaces: Vec::new(), secrets: Arc::default() };
        Ok(Self { section: Arc::new(section), interfaces: Arc::default(), unclaimed: Vec::new() })
    }

    pub fn link_types(&self) -> &BTreeSet<u16> {
        &self.interfaces.link_types
    }

    /// The largest snap length that an interface states.
    pub fn snap_len(&self) -> u32 {
        self.interfaces.by_id.iter().map(|interface| interface.snap_len).max().unwrap_or(0)
    }

    /// Takes in the block of a [`Halt::Description`].
    pub fn take_in(&mut self, block: &[u8]) -> Result<(), &'static str> {
        if starts_section(block) {
            *self = Self::new(block)?;
            return Ok(());
        }
        if self.order().u32_at(block, 0) == SECRETS_BLOCK {
            let mut secrets = lock(&self.section.secrets);
            if secrets.len() + block.len() <= MAX_SECRETS {
                secrets.extend(block)
            } else {
                warn_of_lost_secrets()
            }
            return Ok(());
        }
        let interface = Interface::parse(self.order(), block)?;
        let interfaces = Arc::make_mut(&mut self.interfaces);
        if interfaces.by_id.len() == MAX_INTERFACES || interfaces.block_bytes + block.len() > MAX_INTERFACE_BYTES {
            return Err("a section is past the limit of 65,536 interfaces or 16 MiB of interface blocks");
        }
        interfaces.by_id.push(interface);
        interfaces.link_types.insert(interface.link_type);
        interfaces.block_bytes += block.len();
        Arc::make_mut(&mut self.section).interfaces.push(block.into());
        Ok(())
    }

    /// The length of a block of secrets at the start of `bytes` that can be kept, but is too long for a batch.
    pub fn secrets_len(&self, bytes: &[u8]) -> Option<usize> {
        let start = bytes.get(..SHORTEST_BLOCK).filter(|start| self.order().u32_at(start, 0) == SECRETS_BLOCK)?;
        Some(block_len(self.order(), start)).filter(|len| (MAX_RECORD..=MAX_SECRETS).contains(len))
    }

    /// Parses the block at the start of `bytes`.
    pub fn record(&self, bytes: &[u8]) -> Result<Record, Halt> {
        record(self.order(), &self.interfaces.by_id, bytes)
    }

    /// [`Self::record`] with the byte order fixed, for a loop.
    pub(super) fn records<const BIG: bool>(&self) -> impl Fn(&[u8]) -> Result<Record, Halt> {
        let interfaces = self.interfaces.by_id.as_slice();
        move |bytes| record(ByteOrder::big_if(BIG), interfaces, bytes)
    }

    /// The length of the block at the start of `bytes`, if both its ends agree on it.
    pub(super) fn likely_record(&self, bytes: &[u8]) -> Option<usize> {
        whole_block(self.order(), bytes).ok().map(<[u8]>::len)
    }

    pub(super) fn order(&self) -> ByteOrder {
        self.section.order
    }

    pub(super) fn is_in_section_of(&self, other: &Self) -> bool {
        self.section.is(&other.section)
    }

    /// Notes which interfaces come before the batch's packets so far.
    pub(super) fn end_span(&mut self, batch: &Batch) {
        self.unclaimed.push((batch.len(), self.section.interfaces.len(), lock(&self.section.secrets).len()));
    }

    /// Marks the batch's packets that have no section yet as this section's.
    pub(super) fn claim(&mut self, batch: &mut Batch) {
        let mut spans = match std::mem::take(&mut batch.origin.framing) {
            Framing::Pcapng(spans) => spans,
            _ => Vec::new(),
        };
        let earlier = spans.len();
        self.end_span(batch);
        for (end, interfaces, secrets) in self.unclaimed.drain(..) {
            if end > spans.last().map_or(0, |span| span.end) {
                spans.push(SectionSpan { end, section: Arc::clone(&self.section), interfaces, secrets });
            }
        }
        if spans.len() > earlier {
            batch.origin.link_types.extend(self.link_types());
        }
        batch.origin.framing = Framing::Pcapng(spans);
    }
}

impl Interface {
    fn parse(order: ByteOrder, block: &[u8]) -> Result<Self, &'static str> {
        let mut options = block.get(INTERFACE_OPTIONS..block.len() - TRAILER_LEN).ok_or(TOO_SHORT)?;
        let (mut resolution, mut offset) = (MICROSECONDS, 0);
        while let Some((head, rest)) = options.split_at_checked(4) {
            let (code, len) = (order.u16_at(head, 0), usize::from(order.u16_at(head, 2)));
            if code == END_OF_OPTIONS {
                break;
            }
            let (value, rest) = rest.split_at_checked(len.next_multiple_of(4)).ok_or(TOO_SHORT)?;
            match (code, len) {
                (IF_TSRESOL, 1) => resolution = value[0],
                (IF_TSOFFSET, 8) => offset = order.i64_at(value, 0),
                _ => {}
            }
            options = rest;
        }
        Ok(Self {
            link_type: portable_link_type(order.u16_at(block, BODY)),
            snap_len: order.u32_at(block, INTERFACE_SNAP_LEN),
            clock: Clock::new(resolution, offset),
        })
    }
}

#[cold]
fn warn_of_lost_secrets() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        log::warn!("some decryption secrets are too long to be kept; add them to the output with editcap")
    });
}

fn section_order(block: &[u8]) -> Result<ByteOrder, &'static str> {
    let mut orders = [ByteOrder::Little, ByteOrder::Big].into_iter();
    orders.find(|order| order.u32_at(block, BODY) == BYTE_ORDER_MAGIC).ok_or("a section has no byte order mark")
}

/// The block at the start of `bytes`.
#[inline(always)]
fn whole_block(order: ByteOrder, bytes: &[u8]) -> Result<&[u8], Halt> {
    let len = block_len(order, bytes.get(..SHORTEST_BLOCK).ok_or(Halt::Short(SHORTEST_BLOCK))?);
    if !(SHORTEST_BLOCK..=MAX_RECORD).contains(&len) {
        return Err(Halt::Damaged(if len > MAX_RECORD { TOO_LONG } else { TOO_SHORT }));
    }
    let block = bytes.get(..len).ok_or(Halt::Short(len))?;
    if (order.u32_at(block, len - TRAILER_LEN) as usize).next_multiple_of(4) != len {
        return Err(Halt::Damaged("the lengths at a block's two ends differ"));
    }
    Ok(block)
}

#[inline(always)]
fn record(order: ByteOrder, interfaces: &[Interface], bytes: &[u8]) -> Result<Record, Halt> {
    if bytes.len() < SHORTEST_BLOCK {
        return Err(Halt::Short(SHORTEST_BLOCK));
    }
    let kind = order.u32_at(bytes, 0);
    if kind == ENHANCED_PACKET_BLOCK {
        return timed_packet(order, interfaces, whole_block(order, bytes)?, order.u32_at(bytes, BODY));
    }
    match (kind, block_len(order, bytes)) {
        (SECTION_BLOCK, _) => Err(Halt::Description(section_len(bytes)?)),
        (INTERFACE_BLOCK, _) => Err(Halt::Description(whole_block(order, bytes)?.len())),
        (SIMPLE_PACKET_BLOCK, _) => simple_packet(order, interfaces, whole_block(order, bytes)?),
        (OBSOLETE_PACKET_BLOCK, _) => {
            timed_packet(order, interfaces, whole_block(order, bytes)?, order.u16_at(bytes, BODY).into())
        }
        (_, len) if len > MAX_RECORD => {
            (kind == SECRETS_BLOCK).then(warn_of_lost_secrets);
            Ok(Record { len, packet: None })
        }
        (SECRETS_BLOCK, _) => Err(Halt::Description(whole_block(order, bytes)?.len())),
        _ => Ok(Record { len: whole_block(order, bytes)?.len(), packet: None }),
    }
}

/// An enhanced or an obsolete packet block: they differ only in how they name the interface.
#[inline(always)]
fn timed_packet(order: ByteOrder, interfaces: &[Interface], block: &[u8], id: u32) -> Result<Record, Halt> {
    if block.len() < PACKET_DATA + TRAILER_LEN {
        return Err(Halt::Damaged(TOO_SHORT));
    }
    let field = |at| order.u32_at(block, at);
    if field(CAP_LEN) as usize > block.len() - PACKET_DATA - TRAILER_LEN {
        return Err(Halt::Damaged(TOO_SHORT));
    }
    let interface = interfaces.get(id as usize).ok_or(Halt::Damaged(NO_INTERFACE))?;
    let packet = Descriptor {
        timestamp: interface.clock.nanoseconds(u64::from(field(TICKS_HIGH)) << 32 | u64::from(field(TICKS_LOW))),
        offset: 0,
        cap_len: field(CAP_LEN),
        wire_len: field(WIRE_LEN),
        link_type: interface.link_type,
        prefix_len: PACKET_DATA as u8,
        flags: order.flags(),
    };
    Ok(Record { len: block.len(), packet: Some(packet) })
}

/// A simple packet block has no time, and belongs to the first interface.
#[inline(always)]
fn simple_packet(order: ByteOrder, interfaces: &[Interface], block: &[u8]) -> Result<Record, Halt> {
    let interface = interfaces.first().ok_or(Halt::Damaged(NO_INTERFACE))?;
    let wire_len = order.u32_at(block, BODY);
    let cap_len = if interface.snap_len == 0 { wire_len } else { wire_len.min(interface.snap_len) };
    if SIMPLE_PACKET_DATA + cap_len as usize + TRAILER_LEN > block.len() {
        return Err(Halt::Damaged(TOO_SHORT));
    }
    let packet = Descriptor {
        cap_len,
        wire_len,
        link_type: interface.link_type,
        prefix_len: SIMPLE_PACKET_DATA as u8,
        flags: order.flags(),
        ..Descriptor::default()
    };
    Ok(Record { len: block.len(), packet: Some(packet) })
}
