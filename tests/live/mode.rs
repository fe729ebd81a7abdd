//! The three ways to put pktsieve between the left and right ends, and numbered flows to send through it.

use std::net::UdpSocket;
use std::os::fd::AsRawFd;

use nix::sys::socket::{MsgFlags, recv};

use crate::net::{LEFT_V4, Net, RIGHT_V4, await_deliveries, next_datagram};
use crate::support::needs;
use crate::{frames, sys};

/// Source ports start here.
const FIRST_PORT: usize = 1000;
const FLOWS: usize = 16;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Packet,
    Xdp,
    Nfqueue,
}

impl Mode {
    /// A network with this many queues, whose ends have IPv4 addresses. `None`, with a message, where it cannot work.
    pub fn net(self, queues: usize) -> Option<Net> {
        let net = if self == Self::Xdp { xdp_net(queues)? } else { Net::with_queues(queues)? };
        net.add_silent_ipv4();
        if self == Self::Nfqueue {
            net.route_ipv4();
            net.middle.needs("iptables and its NFQUEUE target", "env iptables -A FORWARD -j NFQUEUE --queue-num 0")?;
            // The kernel's own balancing looks only at addresses, and all flows have the same.
            for queue in 1..queues {
                let ports = format!("{}:{}", FIRST_PORT + queue * FLOWS / queues, FIRST_PORT + FLOWS);
                net.middle.run(&format!("iptables -I FORWARD -p udp --sport {ports} -j NFQUEUE --queue-num {queue}"));
            }
        }
        Some(net)
    }

    /// The config's ports. There are `threads` capture threads for each direction, or for both.
    pub fn ports(self, threads: usize) -> String {
        let mode = match self {
            Self::Packet => "packet",
            Self::Xdp => "xdp",
            Self::Nfqueue => return format!("[ports.host]\nnfqueue = \"0-{}\"\n", threads - 1),
        };
        let port = |name, to| {
            format!("[ports.{name}]\ninterface = \"{name}\"\nmode = \"{mode}\"\nto = \"{to}\"\nthreads = {threads}\n")
        };
        port("a", "b") + &port("b", "a")
    }
}

/// A network with no addresses, and with the offloads as they come. `None`, with a message, without AF_XDP.
pub fn untuned_xdp_net(queues: usize) -> Option<Net> {
    let net = Net::with_queues(queues)?;
    needs("AF_XDP", sys::has_xdp_sockets().then_some(net))
}

/// The same without the offloads that AF_XDP cannot see.
pub fn xdp_net(queues: usize) -> Option<Net> {
    let net = untuned_xdp_net(queues)?;
    for (namespace, interface) in [(&net.left, "end"), (&net.middle, "a"), (&net.middle, "b"), (&net.right, "end")] {
        namespace.enter(|| {
            sys::disable_transmit_offloads(interface);
            sys::disable_vlan_offloads(interface);
        });
    }
    Some(net)
}

/// UDP sockets on the left that all send to one on the right.
pub struct Flows {
    pub senders: Vec<UdpSocket>,
    pub receiver: UdpSocket,
    rng: fastrand::Rng,
    pub sent: usize,
    /// Payload bytes sent.
    pub bytes: usize,
}

impl Flows {
    pub fn new(net: &Net) -> Self {
        let receiver = net.right.udp_socket(RIGHT_V4);
        let sender = |flow| {
            let sender = UdpSocket::bind((LEFT_V4, (FIRST_PORT + flow) as u16)).unwrap();
            sender.connect(receiver.local_addr().unwrap()).unwrap();
            sender
        };
        let senders = net.left.enter(|| (0..FLOWS).map(sender).collect());
        Self { senders, receiver, rng: fastrand::Rng::with_seed(1), sent: 0, bytes: 0 }
    }

    /// Sends the next datagram of a random flow, and returns its payload: `start`, its flow, its number and padding.
    pub fn send(&mut self, start: &[u8; 4], padding: usize) -> Vec<u8> {
        let flow = self.rng.usize(..FLOWS);
        let payload = [start, format!("{flow:02}{:08}", self.sent).as_bytes(), &frames::harmless(padding)].concat();
        self.bytes += self.senders[flow].send(&payload).unwrap();
        self.sent += 1;
        payload
    }

    /// Asserts that these arrive next, and those of each flow in order.
    #[track_caller]
    pub fn expect(&self, mut payloads: Vec<Vec<u8>>) {
        let mut arrived: Vec<_> = payloads.iter().map(|_| next_datagram(&self.receiver)).collect();
        // A stable sort keeps the order within each flow.
        for list in [&mut arrived, &mut payloads] {
            list.sort_by_key(|payload| [payload[4], payload[5]]);
        }
        let start = |payload: &Vec<u8>| String::from_utf8_lossy(&payload[..14]).into_owned();
        let wrong = arrived.iter().zip(&payloads).filter(|(ours, theirs)| ours != theirs);
        let wrong: Vec<_> = wrong.map(|(ours, theirs)| (start(ours), start(theirs))).take(20).collect();
        assert!(wrong.is_empty(), "a datagram was changed, or a flow reordered: {wrong:?}");
    }

    /// Sends pairs of an evil and a good datagram, a few at a time, until after `work`. Asserts that just the good ones
    /// arrive, and returns their number.
    pub fn expect_judged_during(&mut self, work: impl FnOnce() + Send) -> usize {
        std::thread::scope(|scope| {
            let (work, mut good) = (scope.spawn(work), 0);
            loop {
                let is_last = work.is_finished();
                let pairs = (0..20).map(|_| (self.send(b"evil", 0), self.send(b"good", 0)).1).collect();
                self.expect(pairs);
                good += 20;
                if is_last {
                    return good;
                }
                std::thread::yield_now();
            }
        })
    }

    /// Every datagram that has been sent on to the right and has not been read.
    pub fn rest(&self) -> Vec<Vec<u8>> {
        await_deliveries();
        let mut room = [0; 2000];
        let next =
            || recv(self.receiver.as_raw_fd(), &mut room, MsgFlags::MSG_DONTWAIT).ok().map(|len| room[..len].to_vec());
        std::iter::from_fn(next).collect()
    }
}
