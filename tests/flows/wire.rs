//! TCP connections and IP fragments as frames, and replays that say which frames got through.

use std::collections::HashSet;
use std::net::SocketAddr;
use std::sync::Mutex;

use serde_json::Value;

use crate::support::*;

pub const SECOND: u64 = 1_000_000_000;

/// Small tables, so that the simulator starts quickly.
pub const SMALL: &str = "[flows]\nsize = 4096\nmemory = '4MiB'\n";

/// Replays take turns, or each would compile the kernels that they share. Under nextest, a test group sees to that.
static TURN: Mutex<()> = Mutex::new(());

/// One direction of a connection. Positions count from the byte after its SYN.
#[derive(Debug, Clone, Copy)]
pub struct Sender {
    pub from: SocketAddr,
    pub to: SocketAddr,
    pub isn: u32,
}

impl Sender {
    /// Odd numbers use IPv6.
    pub fn numbered(number: usize, isn: u32) -> Self {
        let (host, port) = (number % 200, 1024 + number);
        let ends = match number % 2 {
            0 => [format!("192.0.2.{host}:{port}"), "198.51.100.1:80".into()],
            _ => [format!("[2001:db8::1:{host}]:{port}"), "[2001:db8::2]:80".into()],
        };
        Self { from: socket(&ends[0]), to: socket(&ends[1]), isn }
    }

    pub fn peer(self, isn: u32) -> Self {
        Self { from: self.to, to: self.from, isn }
    }

    pub fn seq(self, at: i64) -> u32 {
        self.isn.wrapping_add(1).wrapping_add(at as u32)
    }

    pub fn syn(self) -> Vec<u8> {
        self.send(-1, SYN, b"")
    }

    pub fn data(self, at: i64, bytes: impl AsRef<[u8]>) -> Vec<u8> {
        self.send(at, 0, bytes)
    }

    pub fn send(self, at: i64, flags: u8, bytes: impl AsRef<[u8]>) -> Vec<u8> {
        tcp(self.from, self.to, self.seq(at), flags, bytes.as_ref())
    }

    /// An empty segment that acknowledges this sequence number.
    pub fn ack(self, at: i64, flags: u8, tcp_ack: u32) -> Vec<u8> {
        let (tcp_seq, tcp_flags) = (self.seq(at), flags | ACK);
        Headers { tcp_seq, tcp_ack, tcp_flags, ..between(self.from, self.to, TCP) }.frame(b"").unwrap()
    }
}

/// Frames, each with whether it should be forwarded.
#[derive(Default)]
pub struct Script {
    pub packets: Vec<Packet>,
    expected: Vec<(bool, &'static str)>,
    case: &'static str,
    cases: usize,
    now: u64,
}

impl Script {
    /// Starts a case, and returns a sender that no other has used.
    pub fn case(&mut self, name: &'static str) -> Sender {
        self.case = name;
        self.cases += 1;
        Sender::numbered(self.cases, 1000)
    }

    /// The same, with its SYN sent.
    pub fn open(&mut self, name: &'static str) -> Sender {
        let sender = self.case(name);
        self.passes([sender.syn()]);
        sender
    }

    pub fn wait(&mut self, seconds: u64) -> &mut Self {
        self.now += seconds * SECOND;
        self
    }

    pub fn passes(&mut self, frames: impl IntoIterator<Item = Vec<u8>>) -> &mut Self {
        self.add(frames, true)
    }

    pub fn stops(&mut self, frames: impl IntoIterator<Item = Vec<u8>>) -> &mut Self {
        self.add(frames, false)
    }

    fn add(&mut self, frames: impl IntoIterator<Item = Vec<u8>>, passes: bool) -> &mut Self {
        for frame in frames {
            self.now += 1000;
            self.packets.push(Packet::at(self.now, &frame));
            self.expected.push((passes, self.case));
        }
        self
    }

    #[track_caller]
    pub fn check(&self, backend: Backend, config: &str) -> Judged {
        let _turn = TURN.lock();
        let sandbox = Sandbox::new();
        let capture = sandbox.write("in.pcap", encode_pcap(1, &self.packets));
        let judged = sandbox.judge(backend, config, &capture, &["-w", "out.pcap"]);
        self.compare(&forwarded(&sandbox, &self.packets), &format!("{backend:?}"));
        judged
    }

    #[track_caller]
    pub fn compare(&self, passed: &[bool], run: &str) {
        let wrong = self.expected.iter().zip(passed).enumerate().filter(|(_, ((expected, _), got))| expected != *got);
        let wrong: Vec<_> = wrong.map(|(index, ((_, case), got))| (index, case, got)).take(20).collect();
        assert!(wrong.is_empty(), "{run}: (packet, case, forwarded) {wrong:?}");
    }
}

/// Mixes flows' frames at random, keeping each flow's in order.
pub fn interleave(rng: &mut fastrand::Rng, mut flows: Vec<impl Iterator<Item = Vec<u8>>>) -> Vec<Packet> {
    let mut packets = Vec::new();
    while !flows.is_empty() {
        let turn = rng.usize(..flows.len());
        match flows[turn].next() {
            Some(frame) => packets.push(Packet::at(packets.len() as u64 * 1000, &frame)),
            None => drop(flows.swap_remove(turn)),
        }
    }
    packets
}

/// For each packet, whether out.pcap has it. Their times must differ.
pub fn forwarded(sandbox: &Sandbox, packets: &[Packet]) -> Vec<bool> {
    let times: HashSet<u64> = decode_pcap(&sandbox.read("out.pcap")).iter().map(|packet| packet.nanoseconds).collect();
    packets.iter().map(|packet| times.contains(&packet.nanoseconds)).collect()
}

/// Replays with a `[processor]` table of these keys, on two PoCL devices if it asks for them.
pub fn replay(config: &str, processor: &str, packets: &[Packet]) -> (Vec<bool>, Value) {
    let _turn = TURN.lock();
    let sandbox = Sandbox::new();
    sandbox.write("in.pcap", encode_pcap(1, packets));
    sandbox.write("c.toml", format!("{config}\n[processor]\n{processor}"));
    let mut command =
        sandbox.command(&["replay", "in.pcap", "-c", "c.toml", "-w", "out.pcap", "--events", "events", "--json"]);
    if processor.contains("device") {
        command.env("POCL_DEVICES", "pthread pthread");
    } else if let Ok(device) = std::env::var("PKTSIEVE_TEST_DEVICE") {
        command.args(["--device", &device]);
    }
    let report = Ran::of(&mut command).succeeded().json();
    (forwarded(&sandbox, packets), report)
}

/// A chain of one filter in stream scope. All such chains of one filter share their kernels.
pub fn stream_filter(filter: &str, args: &str) -> String {
    format!("[[filters]]\nuse = '{filter}'\naction = ['drop', 'event']\nargs = {{ scope = 'stream', {args} }}\n")
}

pub fn statistic(report: &Value, filter: &str, name: &str) -> u64 {
    report["filters"][filter]["state"][name].as_u64().unwrap_or_else(|| panic!("no {name} in {report}"))
}
