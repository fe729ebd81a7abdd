//! Hellos, the connections that carry them, and a replay of several connections at once.

use std::net::SocketAddr;
use std::ops::Range;

use fastrand::Rng;

use crate::support::*;

pub const LISTED: [&str; 2] = ["blocked.example", "also.test"];
pub const URG: u8 = 0x20;

/// A name, and the rule that it matches.
pub fn random_name(rng: &mut Rng) -> (String, Option<u64>) {
    let rule = rng.usize(..4);
    let domain = [LISTED[0], LISTED[1], "notblocked.example", "also.test.example"][rule];
    let labels: String =
        (0..rng.usize(..4)).map(|_| rng.alphabetic().to_string().repeat(rng.usize(1..64)) + ".").collect();
    (labels + domain, (rule < LISTED.len()).then_some(rule as u64))
}

fn sized(width: usize, bytes: &[u8]) -> Vec<u8> {
    [&bytes.len().to_be_bytes()[size_of::<usize>() - width..], bytes].concat()
}

pub fn noise(rng: &mut Rng, len: usize) -> Vec<u8> {
    (0..len).map(|_| rng.u8(..)).collect()
}

/// What a client sends, and how much of it a reader needs for the name.
#[derive(Clone)]
pub struct Hello {
    pub bytes: Vec<u8>,
    pub name_end: usize,
}

impl Hello {
    /// A ClientHello with up to two extensions either side of the name, each shorter than `bulk`.
    pub fn new(rng: &mut Rng, name: Option<&str>, bulk: usize) -> Self {
        let extension = |kind: u16, body: &[u8]| [&kind.to_be_bytes()[..], &sized(2, body)].concat();
        let others = |rng: &mut Rng, kind: u16| -> Vec<u8> {
            let lens: Vec<usize> = (0..rng.usize(..3)).map(|_| rng.usize(..bulk)).collect();
            lens.into_iter().zip(kind..).flat_map(|(len, kind)| extension(kind, &noise(rng, len))).collect()
        };
        let (before, after) = (others(rng, 0x7000), others(rng, 0x7100));
        let named = name.map(|name| extension(0, &sized(2, &[&[0], &sized(2, name.as_bytes())[..]].concat())));
        let fields = [
            [&[3, 3][..], &noise(rng, 32)].concat(),
            sized(1, &vec![9; rng.usize(..=32)]),
            sized(2, &[0x13, 1].repeat(rng.usize(1..9))),
            sized(1, &[0]),
            sized(2, &[&before[..], &named.unwrap_or_default(), &after].concat()),
        ];
        let bytes = [&[1], &sized(3, &fields.concat())[..]].concat();
        Self { name_end: bytes.len() - after.len(), bytes }
    }

    /// As TCP carries it, in records of up to `longest` bytes.
    pub fn in_records(&self, rng: &mut Rng, longest: usize) -> Self {
        let mut bytes = [20, 3, 3, 0, 1, 1].repeat(usize::from(rng.u8(..4) == 0));
        let mut name_end = 0;
        for piece in cut(rng, self.bytes.len(), longest) {
            if piece.contains(&(self.name_end - 1)) {
                name_end = bytes.len() + 5 + self.name_end - piece.start;
            }
            bytes.extend([&[22, 3, 1], &sized(2, &self.bytes[piece])[..]].concat());
        }
        Self { bytes, name_end }
    }

    /// An HTTP request whose Host follows a cookie of `bulk` bytes.
    pub fn request(name: &str, bulk: usize) -> Self {
        let head = format!("GET /a?b HTTP/1.1\r\nCookie: {}\r\nhOst: {name}:80\r", "c".repeat(bulk));
        Self { name_end: head.len(), bytes: (head + "\nAccept: */*\r\n\r\n").into() }
    }
}

/// `0..len` in pieces of up to `longest`.
pub fn cut(rng: &mut Rng, len: usize, longest: usize) -> Vec<Range<usize>> {
    let (mut pieces, mut at) = (Vec::new(), 0);
    while at < len {
        let end = at + rng.usize(1..=longest).min(len - at);
        pieces.push(at..end);
        at = end;
    }
    pieces
}

/// Pieces that cover `0..len`: in order, backwards or shuffled, and at times with others that repeat and overlap.
pub fn scatter(rng: &mut Rng, len: usize, longest: usize) -> Vec<Range<usize>> {
    let mut pieces = cut(rng, len, longest);
    match rng.u8(..3) {
        0 => pieces.reverse(),
        1 => rng.shuffle(&mut pieces),
        _ => {}
    }
    if rng.bool() {
        for piece in cut(rng, len, longest.saturating_mul(3)) {
            pieces.insert(rng.usize(..=pieces.len()), piece);
        }
    }
    pieces
}

/// The index of the piece with which all of `needed` has come.
pub fn completing(pieces: &[Range<usize>], needed: Range<usize>) -> usize {
    needed.map(|at| pieces.iter().position(|piece| piece.contains(&at)).unwrap()).max().unwrap()
}

/// One connection's frames, and for each the rule that it should match (`Some(None)` for a match with no rule).
pub struct Connection {
    pub client: SocketAddr,
    pub server: SocketAddr,
    pub first_seq: u32,
    pub frames: Vec<(Vec<u8>, Option<Option<u64>>)>,
    /// What the frames from now on should match.
    pub expected: Option<Option<u64>>,
}

impl Connection {
    /// Some sequence numbers wrap within the hello.
    pub fn new(number: usize) -> Self {
        let (client, server) = [("192.0.2.1", "192.0.2.2"), ("[2001:db8::2]", "[2001:db8::1]")][number % 2];
        let (client, server) = (socket(&format!("{client}:{}", 10000 + number)), socket(&format!("{server}:443")));
        let first_seq = (number as u32 % 3 * 0x4000_0000).wrapping_sub(number as u32);
        Self { client, server, first_seq, frames: Vec::new(), expected: None }
    }

    pub fn send(&mut self, frame: Vec<u8>) -> &mut Self {
        self.frames.push((frame, self.expected));
        self
    }

    pub fn expect(&mut self, expected: Option<Option<u64>>) -> &mut Self {
        self.expected = expected;
        self
    }

    pub fn segment(&mut self, offset: usize, flags: u8, payload: &[u8]) -> &mut Self {
        let seq = self.first_seq.wrapping_add(offset as u32).wrapping_sub((flags & SYN != 0).into());
        self.send(tcp(self.client, self.server, seq, flags, payload))
    }

    pub fn syn(&mut self) -> &mut Self {
        self.segment(0, SYN, &[])
    }

    pub fn part(&mut self, hello: &Hello, piece: Range<usize>) -> &mut Self {
        self.segment(piece.start, ACK, &hello.bytes[piece.start..piece.end.min(hello.bytes.len())])
    }

    /// A segment of the server's that acknowledges the SYN.
    pub fn answer(&mut self, flags: u8, payload: &[u8]) -> &mut Self {
        let mut frame = tcp(self.server, self.client, 7, flags, payload);
        let ack_at = frame.len() - payload.len() - 12;
        frame[ack_at..ack_at + 4].copy_from_slice(&self.first_seq.to_be_bytes());
        self.send(frame)
    }

    pub fn datagram(&mut self, payload: &[u8]) -> &mut Self {
        self.send(udp(self.client, self.server, payload))
    }

    pub fn reply(&mut self, payload: &[u8]) -> &mut Self {
        self.send(udp(self.server, self.client, payload))
    }
}

/// Connections in one capture, and the matches that they expect.
#[derive(Default)]
pub struct Traffic {
    pub frames: Vec<Vec<u8>>,
    pub expected: Vec<(usize, Option<u64>)>,
}

impl Traffic {
    /// Interleaves the connections, up to `at_once` at a time.
    pub fn mix(rng: &mut Rng, connections: Vec<Connection>, at_once: usize) -> Self {
        let mut traffic = Self::default();
        let mut open: Vec<_> = connections.into_iter().map(|connection| connection.frames.into_iter()).collect();
        while !open.is_empty() {
            let index = rng.usize(..open.len().min(at_once));
            let Some((frame, expected)) = open[index].next() else {
                open.remove(index).for_each(drop);
                continue;
            };
            traffic.expected.extend(expected.map(|rule| (traffic.frames.len(), rule)));
            traffic.frames.push(frame);
        }
        traffic
    }

    pub fn in_turn(connections: Vec<Connection>) -> Self {
        Self::mix(&mut Rng::with_seed(0), connections, 1)
    }

    pub fn judge(&self, backend: Backend, args: &str) -> Judged {
        let sandbox = Sandbox::new();
        sandbox.judge(backend, &config(args), &sandbox.capture("in.pcap", &self.frames), &[])
    }

    /// Asserts the matches, and that the statistics other than these are 0.
    #[track_caller]
    pub fn check(&self, backend: Backend, args: &str, counts: &[(&str, u64)]) {
        let judged = self.judge(backend, args);
        let matches = judged.matches();
        let at = matches.iter().zip(&self.expected).take_while(|(ours, expected)| ours == expected).count();
        assert_eq!(matches.get(at), self.expected.get(at), "{backend:?} with {args:?}");
        assert_counts(&judged, counts);
    }
}

/// `args` are lines of TOML.
pub fn config(args: &str) -> String {
    format!("[[filters]]\nuse = 'domains'\n[filters.args]\nlist = {LISTED:?}\n{args}\n")
}

#[track_caller]
pub fn assert_counts(judged: &Judged, counts: &[(&str, u64)]) {
    let state = &judged.report["filters"]["domains"]["state"];
    for name in ["unreadable", "unfinished", "overflows", "conflicts", "evictions"] {
        let expected = counts.iter().find(|count| count.0 == name).map_or(0, |count| count.1);
        assert_eq!(state[name], expected, "{name} in {state}");
    }
}
