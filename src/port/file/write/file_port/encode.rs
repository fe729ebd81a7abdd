//! Turns packets into pcapng blocks, with no I/O.

use std::fmt::Write as _;
use std::sync::Arc;

use crate::batch::{Batch, ByteOrder, Event};
use crate::port::file::format::pcapng_blocks as blocks;

pub const ORDER: ByteOrder = ByteOrder::Little;

/// A packet block's header, trailer and padding.
const BLOCK_OVERHEAD: usize = 36;

/// Packets that can go into any file of a series, whichever chunks before them were lost.
pub struct Chunk {
    /// The block of every interface so far. Later chunks only add to it.
    pub interfaces: Arc<Vec<u8>>,
    pub blocks: Vec<u8>,
    pub packets: u64,
}

impl Chunk {
    /// Each packet block's length and timestamp.
    pub fn packets(&self) -> impl Iterator<Item = (usize, u64)> {
        let mut rest = self.blocks.as_slice();
        std::iter::from_fn(move || {
            let (&[_, len, _, high, low], _) = rest.as_chunks().0.split_first_chunk()?;
            let [len, high, low] = [len, high, low].map(u32::from_le_bytes);
            rest = rest.get(len as usize..)?;
            Some((len as usize, u64::from(high) << 32 | u64::from(low)))
        })
    }
}

pub struct Encoder {
    port_names: Vec<String>,
    /// Ingress port and link type, by interface number.
    interfaces: Vec<(Option<u8>, u16)>,
    interface_blocks: Arc<Vec<u8>>,
    comment: String,
}

impl Encoder {
    pub fn new(port_names: Vec<String>) -> Self {
        Self { port_names, interfaces: Vec::new(), interface_blocks: Arc::default(), comment: String::new() }
    }

    pub fn name_ports(&mut self, names: &[String]) {
        for (port, _) in &mut self.interfaces {
            let name = port.and_then(|port| self.port_names.get(usize::from(port)));
            *port = names.iter().position(|new| Some(new) == name).map(|port| port as u8);
        }
        self.port_names = names.into();
    }

    pub fn encode(&mut self, batch: &Batch, picks: &[u32]) -> Chunk {
        let descriptors = batch.descriptors();
        let size = picks.iter().map(|&pick| descriptors[pick as usize].cap_len as usize + BLOCK_OVERHEAD).sum();
        let mut out = Vec::with_capacity(size);
        let first_event = batch.events.partition_point(|event| Some(&event.packet) < picks.first());
        let mut events = batch.events[first_event..].iter().peekable();
        for &pick in picks {
            let packet = &descriptors[pick as usize];
            let id = self.interface(batch.origin.port, packet.link_type);
            let mut block = blocks::packet(&mut out, ORDER, id, packet, batch.packet(packet));
            while let Some(event) = events.next_if(|event| event.packet <= pick) {
                if event.packet == pick {
                    block.comment(self.comment(batch, event));
                }
            }
            block.end();
        }
        Chunk { interfaces: Arc::clone(&self.interface_blocks), blocks: out, packets: picks.len() as u64 }
    }

    /// The interface's number, after describing it if it is new.
    fn interface(&mut self, port: u8, link_type: u16) -> u32 {
        let id = self.interfaces.iter().position(|&known| known == (Some(port), link_type)).unwrap_or_else(|| {
            let name = self.port_names.get(usize::from(port)).map(String::as_str);
            blocks::interface(Arc::make_mut(&mut self.interface_blocks), ORDER, link_type, name);
            self.interfaces.push((Some(port), link_type));
            self.interfaces.len() - 1
        });
        id as u32
    }

    fn comment(&mut self, batch: &Batch, event: &Event) -> &str {
        self.comment.clear();
        self.comment.push_str("filter=");
        self.comment.push_str(batch.filters.get(usize::from(event.filter)).map_or("?", |filter| &filter.name));
        if let Some(rule) = event.rule() {
            // Writing to a `String` cannot fail.
            let _ = write!(self.comment, " rule={rule}");
        }
        &self.comment
    }
}
