//! Writing pcapng: the input's own blocks where it has any, and new ones otherwise.

use std::io::{self, Write};

use super::output::copy_records;
use crate::batch::{Batch, ByteOrder, Framing, SectionSpan};
use crate::port::file::format::pcapng::block_len;
use crate::port::file::format::pcapng_blocks as blocks;
use crate::process::lock;

pub struct PcapngWriter {
    /// For the one interface of a file with no packets, which tcpdump insists on.
    fallback_link_type: u16,
    pub keeps_secrets: bool,
    current: Current,
    scratch: Vec<u8>,
}

/// The section that the output is in.
enum Current {
    None,
    /// A copy of an input's section, written up to this span.
    Mirrored(SectionSpan),
    /// A section for converted packets, with an interface for each link type.
    Own {
        order: ByteOrder,
        link_types: Vec<u16>,
    },
}

impl PcapngWriter {
    pub fn new(fallback_link_type: u16) -> Self {
        Self { fallback_link_type, keeps_secrets: false, current: Current::None, scratch: Vec::new() }
    }

    pub fn write(&mut self, out: &mut impl Write, batch: &Batch, mut picks: &[u32]) -> io::Result<()> {
        let Framing::Pcapng(spans) = &batch.origin.framing else {
            return self.convert(out, batch, picks);
        };
        for span in spans {
            let (inside, later) = picks.split_at(picks.partition_point(|&pick| (pick as usize) < span.end));
            if !inside.is_empty() {
                self.mirror(out, span)?;
                copy_blocks(out, span.section.order, batch, inside)?;
            }
            picks = later;
        }
        Ok(())
    }

    /// Writes the secrets that follow the last packet of the section that is ending.
    fn end_section(&self, out: &mut impl Write) -> io::Result<()> {
        match &self.current {
            Current::Mirrored(span) if self.keeps_secrets => {
                out.write_all(&lock(&span.section.secrets)[span.secrets..])
            }
            _ => Ok(()),
        }
    }

    pub fn finish(&mut self, out: &mut impl Write) -> io::Result<()> {
        self.end_section(out)?;
        self.scratch.clear();
        if matches!(self.current, Current::None) {
            blocks::section(&mut self.scratch, ByteOrder::Little);
            blocks::interface(&mut self.scratch, ByteOrder::Little, self.fallback_link_type, None);
        }
        out.write_all(&self.scratch)
    }

    /// Writes those of the section and interface blocks before a span that the output lacks.
    fn mirror(&mut self, out: &mut impl Write, span: &SectionSpan) -> io::Result<()> {
        let section = &span.section;
        let (written, secrets) = match &self.current {
            Current::Mirrored(current) if current.section.is(section) => (current.interfaces, current.secrets),
            _ => {
                self.end_section(out)?;
                self.scratch.clear();
                blocks::copied_section(&mut self.scratch, &section.header);
                out.write_all(&self.scratch)?;
                (0, 0)
            }
        };
        self.current = Current::Mirrored(span.clone());
        section.interfaces[..span.interfaces].iter().skip(written).try_for_each(|block| out.write_all(block))?;
        if self.keeps_secrets { out.write_all(&lock(&section.secrets)[secrets..span.secrets]) } else { Ok(()) }
    }

    fn convert(&mut self, out: &mut impl Write, batch: &Batch, picks: &[u32]) -> io::Result<()> {
        let descriptors = batch.descriptors();
        for packet in picks.iter().map(|&pick| &descriptors[pick as usize]) {
            self.scratch.clear();
            if !matches!(self.current, Current::Own { .. }) {
                self.end_section(out)?;
                // tcpdump cannot follow a change of byte order, so later inputs keep this one's.
                let order = ByteOrder::of(packet);
                blocks::section(&mut self.scratch, order);
                self.current = Current::Own { order, link_types: Vec::new() };
            }
            if let Current::Own { order, link_types } = &mut self.current {
                let id = link_types.iter().position(|&known| known == packet.link_type).unwrap_or_else(|| {
                    blocks::interface(&mut self.scratch, *order, packet.link_type, None);
                    link_types.push(packet.link_type);
                    link_types.len() - 1
                });
                blocks::packet(&mut self.scratch, *order, id as u32, packet, batch.packet(packet)).end();
            }
            out.write_all(&self.scratch)?;
        }
        Ok(())
    }
}

fn copy_blocks(out: &mut impl Write, order: ByteOrder, batch: &Batch, picks: &[u32]) -> io::Result<()> {
    let (bytes, descriptors) = (batch.bytes(), batch.descriptors());
    let block = |&pick: &u32| {
        let packet = &descriptors[pick as usize];
        let start = packet.offset as usize - usize::from(packet.prefix_len);
        start..start + block_len(order, &bytes[start..])
    };
    copy_records(out, bytes, picks.iter().map(block))
}
