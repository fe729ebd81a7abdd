//! Turns what two ends say into packets: datagrams, or segments with a handshake, ACKs and a close.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use fastrand::Rng;
use pnet::packet::tcp::TcpFlags::{ACK, FIN, PSH, SYN};

use crate::frame::{Headers, TCP};

pub const CLIENT: usize = 0;
pub const SERVER: usize = 1;
/// One segment in this many is sent twice, and as many come early.
const MISHAPS: u32 = 200;

#[derive(Clone)]
pub struct Packet {
    pub headers: Headers,
    pub payload: Vec<u8>,
    /// Whether the payload is well-formed whatever its bytes are.
    pub is_opaque: bool,
}

pub struct Conversation {
    /// Each end's next.
    headers: [Headers; 2],
    segment_len: usize,
    rng: Rng,
    pub packets: Vec<Packet>,
}

impl Conversation {
    /// Between addresses that are set aside for benchmarks. A few hosts have most of the conversations.
    pub fn open(protocol: u8, port: u16, mut rng: Rng) -> Self {
        let is_v6 = rng.u8(..32) == 0;
        let [client, server]: [IpAddr; 2] = [(18, 256f64), (19, 4096.0)].map(|(net, hosts)| {
            let host = hosts.powf(rng.f64()) as u16;
            match is_v6 {
                true => Ipv6Addr::new(0x2001, 2, 0, net.into(), 0, 0, 0, host).into(),
                false => Ipv4Addr::new(198, net, (host >> 8) as u8, host as u8).into(),
            }
        });
        let own_port = rng.u16(49_152..);
        let headers = [([client, server], [own_port, port]), ([server, client], [port, own_port])]
            .map(|(addresses, ports)| Headers { tcp_seq: rng.u32(..), ..Headers::new(addresses, protocol, ports) });
        let segment_len = [1360, 1400, 1440][rng.usize(..3)];
        let mut conversation = Self { headers, segment_len, rng, packets: Vec::new() };
        conversation.signal(&[(CLIENT, SYN), (SERVER, SYN | ACK), (CLIENT, ACK)]);
        conversation
    }

    pub fn say(&mut self, side: usize, head: &[u8], opaque: &[u8]) {
        let message = [head, opaque].concat();
        if self.headers[side].protocol != TCP {
            return self.send(side, 0, &message, head.is_empty());
        }
        let count = message.len().div_ceil(self.segment_len);
        for (index, segment) in message.chunks(self.segment_len).enumerate() {
            let (is_last, ends_pair) = (index + 1 == count, index % 2 == 1);
            self.send(side, if is_last { ACK | PSH } else { ACK }, segment, index * self.segment_len >= head.len());
            let last = self.packets.len() - 1;
            match self.rng.u32(..MISHAPS) {
                // A pattern that is planted in one copy would make the two conflict.
                0 => {
                    self.packets[last].is_opaque = false;
                    self.packets.extend_from_within(last..);
                }
                1 if ends_pair => self.packets.swap(last - 1, last),
                _ => {}
            }
            if ends_pair || (is_last && self.rng.u8(..3) != 0) {
                self.signal(&[(1 - side, ACK)]);
            }
        }
    }

    pub fn close(mut self) -> Vec<Packet> {
        self.signal(&[(CLIENT, FIN | ACK), (SERVER, FIN | ACK), (CLIENT, ACK)]);
        self.packets
    }

    fn signal(&mut self, signals: &[(usize, u8)]) {
        if self.headers[CLIENT].protocol == TCP {
            signals.iter().for_each(|&(side, flags)| self.send(side, flags, &[], false));
        }
    }

    fn send(&mut self, side: usize, tcp_flags: u8, payload: &[u8], is_opaque: bool) {
        let tcp_ack = if tcp_flags & ACK == 0 { 0 } else { self.headers[1 - side].tcp_seq };
        let next = &mut self.headers[side];
        let headers = Headers { tcp_flags, tcp_ack, ..*next };
        self.packets.push(Packet { headers, payload: payload.to_vec(), is_opaque });
        next.tcp_seq = next.tcp_seq.wrapping_add(payload.len() as u32 + u32::from(tcp_flags & (SYN | FIN) != 0));
        // In IPv6, it would bring a fragment header.
        next.fragment_id += u32::from(next.addresses[0].is_ipv4());
    }
}
