//! A pcapng of packets from anywhere, with comments.

use std::io::{self, Write};

use crate::batch::{ByteOrder, Descriptor};
use crate::port::file::format::pcapng_blocks as blocks;

pub struct CommentedWriter<W> {
    out: W,
    order: ByteOrder,
    /// By interface.
    link_types: Vec<u16>,
    blocks: Vec<u8>,
}

impl<W: Write> CommentedWriter<W> {
    pub fn new(out: W) -> Self {
        let mut writer = Self { out, order: ByteOrder::Little, link_types: Vec::new(), blocks: Vec::new() };
        blocks::section(&mut writer.blocks, writer.order);
        writer
    }

    pub fn add(&mut self, packet: &Descriptor, bytes: &[u8], comment: &str) -> io::Result<()> {
        // Some link types' headers are in the byte order of their file.
        let order = ByteOrder::big_if(packet.flags & Descriptor::BIG_ENDIAN_CAPTURE != 0);
        if std::mem::replace(&mut self.order, order) != order {
            self.link_types.clear();
            blocks::section(&mut self.blocks, order);
        }
        let interface = self.interface(packet.link_type);
        let mut block = blocks::packet(&mut self.blocks, order, interface, packet, bytes);
        if !comment.is_empty() {
            block.comment(comment);
        }
        block.end();
        self.out.write_all(&self.blocks).map(|()| self.blocks.clear())
    }

    fn interface(&mut self, link_type: u16) -> u32 {
        self.link_types.iter().position(|ours| *ours == link_type).unwrap_or_else(|| {
            blocks::interface(&mut self.blocks, self.order, link_type, None);
            self.link_types.push(link_type);
            self.link_types.len() - 1
        }) as u32
    }

    pub fn finish(mut self) -> io::Result<()> {
        // libpcap refuses a file with no interface.
        if self.link_types.is_empty() {
            self.interface(crate::batch::LINK_ETHERNET);
        }
        self.out.write_all(&self.blocks).and_then(|()| self.out.flush())
    }
}
