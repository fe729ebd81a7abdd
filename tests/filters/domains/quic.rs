//! QUIC Initial packets, sealed with the RustCrypto crates and checked against tshark.

use aes_gcm::Aes128Gcm;
use aes_gcm::aead::{Aead, KeyInit, Payload};
use aes_gcm::aes::Aes128;
use aes_gcm::aes::cipher::BlockCipherEncrypt;
use fastrand::Rng;
use hkdf::Hkdf;
use sha2::Sha256;

use super::hellos::*;
use crate::support::*;

const VERSION_2: u32 = 0x6b33_43cf;
const VERSIONS: [(u32, &str); 3] = [
    (1, "38762cf7f55934b34d179ae6a4c80cadccbb7f0a"),
    (VERSION_2, "0dede3def700a6db819381be6e269dcbf9bd2ed9"),
    (0xff00_001d, "afbfec289993d24c9e9786f19c6111e04390a899"),
];

fn expand<const N: usize>(secret: &Hkdf<Sha256>, label: &str) -> [u8; N] {
    let mut out = [0; N];
    let info = [&[0, N as u8, 6 + label.len() as u8], &b"tls13 "[..], label.as_bytes(), &[0]].concat();
    secret.expand(&info, &mut out).unwrap();
    out
}

/// In any width that holds it.
fn varint(rng: &mut Rng, value: usize) -> Vec<u8> {
    let power = rng.u32(u32::from(value >= 1 << 6) + u32::from(value >= 1 << 14)..4);
    (value as u64 | u64::from(power) << ((8 << power) - 2)).to_be_bytes()[8 - (1 << power)..].to_vec()
}

pub fn crypto_frame(rng: &mut Rng, offset: usize, data: &[u8]) -> Vec<u8> {
    [&[6], &varint(rng, offset)[..], &varint(rng, data.len()), data].concat()
}

/// One end of a connection.
pub struct Sender {
    version: usize,
    role: &'static str,
    /// The id that the keys come from.
    first_id: Vec<u8>,
    id: Vec<u8>,
    own_id: Vec<u8>,
    token: Vec<u8>,
    number: u64,
    is_first: bool,
}

impl Sender {
    pub fn client(rng: &mut Rng) -> Self {
        let len = rng.usize(8..=20);
        let (id, own_id) = (noise(rng, len), noise(rng, len % 9));
        let (version, number) = (rng.usize(..VERSIONS.len()), rng.choice([0, 1, 250, 0xfffe]).unwrap());
        Self { version, role: "client in", first_id: id.clone(), id, own_id, token: Vec::new(), number, is_first: true }
    }

    fn server(&self, rng: &mut Rng) -> Self {
        let (first_id, id) = (self.first_id.clone(), self.own_id.clone());
        Self { role: "server in", first_id, id, own_id: noise(rng, 8), token: Vec::new(), number: 0, ..*self }
    }

    /// Types are numbered as in version 1.
    fn header(&self, kind: u8) -> Vec<u8> {
        let version = VERSIONS[self.version].0;
        let first = 0xc0 | ((kind + u8::from(version == VERSION_2)) % 4) << 4;
        let ids = [&[self.id.len() as u8], &self.id[..], &[self.own_id.len() as u8], &self.own_id].concat();
        [&[first], &version.to_be_bytes()[..], &ids].concat()
    }

    fn early_data(&self, rng: &mut Rng) -> Vec<u8> {
        [self.header(1), varint(rng, 40), noise(rng, 40)].concat()
    }

    pub fn initial(&mut self, rng: &mut Rng, frames: &[u8]) -> Vec<u8> {
        let salt = hex::decode(VERSIONS[self.version].1).unwrap();
        let secret: [u8; 32] = expand(&Hkdf::new(Some(&salt), &self.first_id), self.role);
        let secret = Hkdf::from_prk(&secret).unwrap();
        let prefix = if VERSIONS[self.version].0 == VERSION_2 { "quicv2" } else { "quic" };
        let [key, header_key]: [[u8; 16]; 2] = ["key", "hp"].map(|label| expand(&secret, &format!("{prefix} {label}")));
        let mut nonce: [u8; 12] = expand(&secret, &format!("{prefix} iv"));
        nonce[4..].iter_mut().zip(self.number.to_be_bytes()).for_each(|(byte, number)| *byte ^= number);

        let width = rng.usize(if self.is_first && self.number > 1 { 3 } else { 1 }..=4);
        let frames = [frames, &[0; 3]].concat();
        let lengths = [varint(rng, self.token.len()), varint(rng, width + frames.len() + 16)];
        let number = &self.number.to_be_bytes()[8 - width..];
        let mut packet = [&self.header(0)[..], &lengths[0], &self.token, &lengths[1], number].concat();
        packet[0] |= width as u8 - 1;
        let number_at = packet.len() - width;
        let sealed = Aes128Gcm::new(&key.into()).encrypt(&nonce.into(), Payload { msg: &frames, aad: &packet });
        packet.extend(sealed.unwrap());

        let mut mask = <[u8; 16]>::try_from(&packet[number_at + 4..number_at + 20]).unwrap().into();
        Aes128::new(&header_key.into()).encrypt_block(&mut mask);
        packet[0] ^= mask[0] & 0x0f;
        (0..width).for_each(|at| packet[number_at + at] ^= mask[1 + at]);
        (self.number, self.is_first) = (self.number + 1, false);
        packet
    }

    pub fn part(&mut self, rng: &mut Rng, hello: &Hello, piece: std::ops::Range<usize>) -> Vec<u8> {
        let frame = crypto_frame(rng, piece.start, &hello.bytes[piece.start..piece.end.min(hello.bytes.len())]);
        self.initial(rng, &frame)
    }
}

/// Sends a hello in frames of any order, among other frames and packets. The server may answer with an id of its own.
fn send_hello(rng: &mut Rng, connection: &mut Connection, client: &mut Sender, hello: &Hello, rule: Option<u64>) {
    let others: [&[u8]; 6] = [&[], &[], &[1], &[0; 37], &[2, 5, 0x40, 9, 1, 0, 1, 1], &[3, 0, 0, 0, 0, 1, 2, 3]];
    let longest = rng.choice([20, 300, 1100]).unwrap();
    let pieces = scatter(rng, hello.bytes.len(), longest);
    let last = completing(&pieces, 0..hello.name_end);
    let mut server = client.server(rng);
    for in_datagram in cut(rng, pieces.len(), 1 + 1000 / longest) {
        let mut datagram = if rng.u8(..8) == 0 && !client.is_first { client.early_data(rng) } else { Vec::new() };
        let sent = &pieces[in_datagram.clone()];
        for in_packet in cut(rng, sent.len(), 50) {
            let frame = |piece: &std::ops::Range<usize>| {
                [rng.choice(others).unwrap(), &crypto_frame(rng, piece.start, &hello.bytes[piece.clone()])].concat()
            };
            let frames: Vec<u8> = sent[in_packet].iter().flat_map(frame).collect();
            datagram.extend(client.initial(rng, &frames));
        }
        datagram.extend(if rng.u8(..4) == 0 { client.early_data(rng) } else { vec![0; rng.usize(..2) * 30] });
        if in_datagram.end > last {
            connection.expect(rule.map(Some));
        }
        connection.datagram(&datagram);
        if rng.u8(..3) == 0 {
            connection.reply(&server.initial(rng, &[2, 0, 0, 0, 0]));
            client.id.clone_from(&server.own_id);
        }
    }
}

/// Returns the server name too.
pub fn random_connection(rng: &mut Rng, number: usize, bulk: usize) -> (Connection, String) {
    let (name, rule) = random_name(rng);
    let hello = Hello::new(rng, Some(&name), bulk);
    let (mut connection, mut client) = (Connection::new(number), Sender::client(rng));
    if rng.u8(..4) == 0 {
        let first = client.part(rng, &hello, 0..usize::MAX);
        let server = client.server(rng);
        let retry = [server.header(3), noise(rng, 70 + 16)].concat();
        connection.expect(rule.map(Some)).datagram(&first).reply(&retry);
        let token = retry[retry.len() - 86..retry.len() - 16].to_vec();
        let id = server.own_id;
        client = Sender { first_id: id.clone(), id, token, is_first: true, ..client };
        connection.expect(None);
    }
    send_hello(rng, &mut connection, &mut client, &hello, rule);
    connection.datagram(&[&[0x40], &client.id[..], &noise(rng, 40)].concat());
    (connection, name)
}

#[test]
fn the_datagram_that_completes_a_name_matches_and_so_does_the_rest_of_its_flow() {
    let rng = &mut Rng::with_seed(1);
    let connections = (0..300).map(|number| random_connection(rng, number, 1300).0).collect();
    let traffic = Traffic::mix(rng, connections, 30);
    assert!((traffic.frames.len() / 10..traffic.frames.len() / 2).contains(&traffic.expected.len()));
    for backend in REAL_BACKENDS {
        traffic.check(backend, "", &[]);
    }
}

#[test]
fn tshark_reads_the_hellos_that_these_tests_build() {
    let rng = &mut Rng::with_seed(2);
    let (mut connections, mut names) = (Vec::new(), Vec::new());
    for number in 0..40 {
        let (name, mut connection) = (random_name(rng).0, Connection::new(number));
        let hello = Hello::new(rng, Some(&name), 600);
        if number < 30 {
            let mut client = Sender { number: 0, ..Sender::client(rng) };
            let mut server = client.server(rng);
            connection.datagram(&client.part(rng, &hello, 0..40));
            connection.reply(&server.initial(rng, &[2, 0, 0, 0, 0]));
            client.id = server.own_id;
            connection.datagram(&[client.part(rng, &hello, 40..usize::MAX), client.early_data(rng)].concat());
        } else {
            // tshark takes what follows a change of cipher spec as encrypted.
            let hello = std::iter::repeat_with(|| hello.in_records(rng, 2000)).find(|it| it.bytes[0] == 22).unwrap();
            connection.syn().part(&hello, 0..40).part(&hello, 40..usize::MAX);
        }
        connections.push(connection);
        names.push(name);
    }
    let sandbox = Sandbox::new();
    let capture = sandbox.capture("in.pcap", &Traffic::in_turn(connections).frames);
    let field = "tls.handshake.extensions_server_name";
    assert_eq!(tshark(&capture, &["-Y", field], &[field]).concat(), names);
}

#[test]
fn decoys_and_forgeries_do_not_hide_a_name() {
    let rng = &mut Rng::with_seed(3);
    let [listed, decoy] =
        [LISTED[0], "blocked.examplf"].map(|name| Hello::new(&mut Rng::with_seed(1), Some(name), 300));
    let (head, tail, hit) = (0..20, 20..usize::MAX, Some(Some(0)));
    let mut connections: Vec<Connection> = (0..4).map(Connection::new).collect();
    let [shared, forged, conflict, dns_port] = &mut connections[..] else { unreachable!() };

    // Two connections from one socket are judged apart.
    let [mut first, mut second] = [(); 2].map(|()| Sender::client(rng));
    shared.datagram(&first.part(rng, &listed, head.clone())).datagram(&second.part(rng, &decoy, head.clone()));
    first.id = noise(rng, 8);
    shared.expect(hit).datagram(&first.part(rng, &listed, tail.clone()));
    shared.expect(None).datagram(&second.part(rng, &decoy, tail.clone()));
    shared.expect(hit).datagram(&first.part(rng, &listed, tail.clone()));

    let mut client = Sender::client(rng);
    forged.datagram(&client.part(rng, &listed, head.clone()));
    let mut wrong_tag = client.part(rng, &decoy, tail.clone());
    *wrong_tag.last_mut().unwrap() ^= 1;
    forged.datagram(&wrong_tag).expect(hit).datagram(&client.part(rng, &listed, tail.clone()));

    let mut client = Sender::client(rng);
    conflict.datagram(&client.part(rng, &decoy, tail.clone()));
    conflict.expect(Some(None)).datagram(&client.part(rng, &listed, tail.clone()));
    conflict.datagram(&client.part(rng, &listed, head.clone()));

    let mut client = Sender::client(rng);
    dns_port.client.set_port(5353);
    dns_port.datagram(&client.part(rng, &listed, tail)).expect(hit).datagram(&client.part(rng, &listed, head));

    let traffic = Traffic::in_turn(connections);
    for backend in REAL_BACKENDS {
        traffic.check(backend, "", &[("conflicts", 1)]);
    }
}

#[test]
fn a_sockets_answered_connections_make_room_and_its_unanswered_one_stays() {
    let rng = &mut Rng::with_seed(4);
    let [listed, clean] = [LISTED[0], "fine.test"].map(|name| Hello::new(rng, Some(name), 300));
    let (mut connection, mut first) = (Connection::new(0), Sender::client(rng));
    connection.datagram(&first.part(rng, &listed, 0..20)).reply(&first.server(rng).initial(rng, &[2, 0, 0, 0, 0]));
    for _ in 0..2 {
        for _ in 0..6 {
            let mut pair = [(); 2].map(|()| Sender::client(rng));
            for piece in [0..20, 20..usize::MAX] {
                pair.iter_mut().for_each(|client| _ = connection.datagram(&client.part(rng, &clean, piece.clone())));
            }
            let answer = crypto_frame(rng, 0, b"a server's hello");
            pair.iter().for_each(|client| _ = connection.reply(&client.server(rng).initial(rng, &answer)));
        }
        // The first time completes the name, and the second repeats what was dropped.
        connection.expect(Some(Some(0))).datagram(&first.part(rng, &listed, 20..usize::MAX)).expect(None);
    }
    Traffic::in_turn(vec![connection]).check(Backend::Native, "on_overflow = 'drop'", &[("evictions", 17)]);
}
