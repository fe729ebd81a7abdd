//! Reads and writes pcap files, without any of pktsieve's code.

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Packet {
    pub nanoseconds: u64,
    pub wire_len: u32,
    pub bytes: Vec<u8>,
}

impl Packet {
    pub fn at(nanoseconds: u64, bytes: &[u8]) -> Self {
        Self { nanoseconds, wire_len: bytes.len() as u32, bytes: bytes.to_vec() }
    }
}

/// A little-endian nanosecond pcap.
pub fn encode_pcap(link_type: u32, packets: &[Packet]) -> Vec<u8> {
    let mut file = [0xa1b2_3c4d, 0x0004_0002, 0, 0, 262_144, link_type].map(u32::to_le_bytes).concat();
    for packet in packets {
        let (seconds, fraction) = (packet.nanoseconds / 1_000_000_000, packet.nanoseconds % 1_000_000_000);
        file.extend(
            [seconds as u32, fraction as u32, packet.bytes.len() as u32, packet.wire_len]
                .map(u32::to_le_bytes)
                .concat(),
        );
        file.extend(&packet.bytes);
    }
    file
}

/// Reads a little-endian pcap.
pub fn decode_pcap(file: &[u8]) -> Vec<Packet> {
    let word = |at: usize| u32::from_le_bytes(file[at..at + 4].try_into().unwrap());
    let unit = match word(0) {
        0xa1b2_3c4d => 1,
        0xa1b2_c3d4 => 1000,
        other => panic!("not a little-endian pcap: {other:x}"),
    };
    let (mut packets, mut at) = (Vec::new(), 24);
    while at < file.len() {
        let end = at + 16 + word(at + 8) as usize;
        let nanoseconds = u64::from(word(at)) * 1_000_000_000 + u64::from(word(at + 4)) * unit;
        packets.push(Packet { nanoseconds, wire_len: word(at + 12), bytes: file[at + 16..end].to_vec() });
        at = end;
    }
    packets
}
