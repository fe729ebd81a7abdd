//! Traffic of a single shape: a download, and what a sender would choose to slow a filter down.
//!
//! Each takes a share of the size that is asked for, as it may be slow. None is repeated, so its flows stay the same.

use std::net::Ipv4Addr;

use fastrand::Rng;
use pnet::packet::tcp::TcpFlags::{ACK, SYN};

use super::block::{Block, Records};
use crate::frame::{Headers, TCP, UDP};

/// All of it is in memory.
const MOST_BYTES: u64 = 512 << 20;
const FULL_SEGMENT: usize = 1460;
const SHORTEST_FRAME: usize = 60;
/// With the headers, the mix's mean size, so that only the flows differ.
const HOT_PAYLOAD: usize = 358;
/// Enough that the rate is not that of one hot flow.
const MANY_FLOWS: u8 = 100;

pub fn download(bytes: u64, rng: &mut Rng) -> Block {
    connections(bytes / 4, 1, FULL_SEGMENT, 2, |segment| rng.fill(segment))
}

pub fn tiny_segments(bytes: u64, rng: &mut Rng) -> Block {
    connections(bytes / 16, MANY_FLOWS, 1, 64, |segment| rng.fill(segment))
}

pub fn repeats(bytes: u64) -> Block {
    let text = b"user=".repeat(FULL_SEGMENT / 5);
    connections(bytes / 256, MANY_FLOWS, FULL_SEGMENT, 64, |segment| segment.copy_from_slice(&text))
}

pub fn hot_flow(bytes: u64, rng: &mut Rng) -> Block {
    let payload: Vec<u8> = (0..HOT_PAYLOAD).map(|_| rng.u8(..)).collect();
    let frame = ends(UDP, 0)[0].frame(&payload).unwrap_or_default();
    filled(bytes / 8, |records| records.push_next(&frame))
}

/// Servers send segments in turns, and each client acknowledges after so many.
fn connections(bytes: u64, flows: u8, len: usize, acked_after: u32, mut fill: impl FnMut(&mut [u8])) -> Block {
    let (mut turn, mut segment) = (0, vec![0; len]);
    filled(bytes, |records| {
        let ([client, server], sent) = (ends(TCP, (turn % u32::from(flows)) as u8), turn / u32::from(flows));
        let mut send = |headers: Headers, tcp_flags, [tcp_seq, tcp_ack]: [u32; 2], payload: &[u8]| {
            let mut frame = Headers { tcp_flags, tcp_seq, tcp_ack, ..headers }.frame(payload).unwrap_or_default();
            frame.resize(frame.len().max(SHORTEST_FRAME), 0);
            records.push_next(&frame);
        };
        let seq = 1 + sent * len as u32;
        if sent == 0 {
            send(client, SYN, [0, 0], &[]);
            send(server, SYN | ACK, [0, 1], &[]);
        }
        if sent % acked_after == 0 {
            send(client, ACK, [1, seq], &[]);
        }
        fill(&mut segment);
        send(server, ACK, [seq, 1], &segment);
        turn += 1;
    })
}

/// The client's headers and the server's.
fn ends(protocol: u8, flow: u8) -> [Headers; 2] {
    let [client, server] = [Ipv4Addr::new(198, 18, 0, flow), Ipv4Addr::new(198, 19, 0, 1)].map(Into::into);
    [Headers::new([client, server], protocol, [49_152, 7400]), Headers::new([server, client], protocol, [7400, 49_152])]
}

fn filled(bytes: u64, mut add: impl FnMut(&mut Records)) -> Block {
    let mut records = Records::default();
    while records.traffic() < bytes.min(MOST_BYTES) {
        add(&mut records);
    }
    let bytes = records.traffic();
    Block::multiplied(records, bytes)
}
