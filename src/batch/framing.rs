//! What surrounds each packet in a batch's bytes, so that a sink can pass it on unchanged.

use std::sync::{Arc, Mutex};

/// The meaning of the `prefix_len` bytes before each packet of a batch.
#[derive(Debug, Default, Clone)]
pub enum Framing {
    /// Nothing that a sink can use.
    #[default]
    Bare,
    /// A `virtio_net_hdr`, with the packet's checksum and segmentation state.
    Offload,
    /// The address of the AF_XDP frame that the packet arrived in, which the batch holds until it is taken back.
    Umem,
    /// The header of a pcap record.
    Pcap(PcapLayout),
    /// The start of a pcapng block, whose padding, options and trailer follow the packet.
    Pcapng(Vec<SectionSpan>),
}

/// The order of the bytes in a capture file's numbers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ByteOrder {
    Little,
    Big,
}

/// How the records of a pcap file are laid out.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct PcapLayout {
    pub order: ByteOrder,
    pub nanoseconds: bool,
    /// Record headers are eight bytes longer.
    pub modified: bool,
}

/// Consecutive packets of a batch that have no section or interface block between them.
#[derive(Debug, Clone)]
pub struct SectionSpan {
    /// The index after its last packet. It starts where the previous span ends.
    pub end: usize,
    pub section: Arc<Section>,
    /// How many of the section's interface blocks come before these packets.
    pub interfaces: usize,
    /// And how many bytes of its secrets.
    pub secrets: usize,
}

/// The blocks that describe a pcapng section, as far as it has been read.
#[derive(Debug, Clone)]
pub struct Section {
    pub order: ByteOrder,
    pub header: Arc<[u8]>,
    pub interfaces: Vec<Arc<[u8]>>,
    /// Its blocks of decryption secrets, end to end. Clones share them, as some may follow the last packet.
    pub secrets: Arc<Mutex<Vec<u8>>>,
}

impl Section {
    /// Whether both are the same section of the same file, even if one knows more interfaces.
    pub fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.header, &other.header)
    }
}
