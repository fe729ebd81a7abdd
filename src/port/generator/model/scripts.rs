//! What each kind of conversation says, how common it is and how long. Shares and sizes follow the corpus mix.

use super::content::Content;
use super::conversation::{CLIENT, Conversation, Packet, SERVER};
use super::{dns, http, quic, tls};
use crate::frame::{TCP, UDP};

/// A conversation's packets are all in memory at once.
const MOST_PACKETS: f64 = 8000.0;
/// Only conversations of this many packets can be downloads.
const LEAST_DOWNLOAD: usize = 40;

/// Goes on until the conversation has this many packets.
type Script = fn(&mut Conversation, usize, &mut Content);

pub fn any(content: &mut Content) -> Vec<Packet> {
    let (protocol, port, least, script): (_, _, f64, Script) = match content.rng.u8(..100) {
        0..22 => (TCP, 443, 8.0, secure),
        22..30 => (TCP, 80, 4.0, web),
        30..42 => (TCP, 7400, 9.0, binary),
        42..56 => (UDP, 53, 1.0, lookup),
        56..63 => (UDP, 443, 3.0, secure_datagrams),
        _ => (UDP, 7500, 1.6, media),
    };
    // Pareto's law: half as many conversations are twice as long.
    let packets = (least / (1.0 - content.rng.f64())).min(MOST_PACKETS) as usize;
    let mut conversation = Conversation::open(protocol, port, content.rng.fork());
    script(&mut conversation, packets, content);
    conversation.close()
}

fn secure(talk: &mut Conversation, packets: usize, content: &mut Content) {
    for (side, hello) in tls::hellos(false, content).iter().enumerate() {
        talk.say(side, &[&tls::record_head(tls::HANDSHAKE, hello.len())[..], hello].concat(), &[]);
    }
    let is_download = packets >= LEAST_DOWNLOAD && content.rng.u8(..3) == 0;
    // The first holds the certificates.
    let (mut side, mut len) = (SERVER, content.size(1000, 5000));
    loop {
        talk.say(side, &tls::record_head(tls::APPLICATION_DATA, len), &content.noise(len));
        if talk.packets.len() >= packets {
            return;
        }
        (side, len) = match side {
            _ if is_download && content.rng.u8(..8) != 0 => (SERVER, tls::LONGEST_RECORD),
            CLIENT => (SERVER, content.size(30, 3000)),
            _ => (CLIENT, content.size(30, 800)),
        };
    }
}

fn web(talk: &mut Conversation, packets: usize, content: &mut Content) {
    let host = content.host();
    while talk.packets.len() < packets {
        talk.say(CLIENT, &http::request(&host, content), &[]);
        let most = 1000 * packets.saturating_sub(talk.packets.len()).max(1);
        let [head, body] = http::response(content.size(most / 8, most), content);
        talk.say(SERVER, &head, &body);
    }
}

fn binary(talk: &mut Conversation, packets: usize, content: &mut Content) {
    while talk.packets.len() < packets {
        let (side, len) = (content.rng.usize(..2), content.size(8, 1200));
        talk.say(side, &[], &content.fields(len));
    }
}

fn lookup(talk: &mut Conversation, packets: usize, content: &mut Content) {
    for _ in 0..packets.div_ceil(2).min(60) {
        dns::exchange(content).iter().enumerate().for_each(|(side, message)| talk.say(side, message, &[]));
    }
}

fn secure_datagrams(talk: &mut Conversation, packets: usize, content: &mut Content) {
    let id = content.noise(8);
    for (side, hello) in tls::hellos(true, content).iter().enumerate().take(packets) {
        talk.say(side, &quic::initial(side == CLIENT, &id, hello).unwrap_or_default(), &[]);
    }
    while talk.packets.len() < packets {
        let short_header = [content.rng.u8(0x40..0x80)];
        let (side, len) = (content.rng.usize(..2), content.size(24, 200));
        match side {
            CLIENT => talk.say(side, &[&short_header, &id[..]].concat(), &content.noise(len)),
            _ if content.rng.u8(..3) == 0 => talk.say(side, &short_header, &content.noise(len)),
            _ => talk.say(side, &short_header, &content.noise(1349)),
        }
    }
}

/// Calls, games and tunnels, each with sizes of its own.
fn media(talk: &mut Conversation, packets: usize, content: &mut Content) {
    let most = content.size(100, 2000).min(1400);
    while talk.packets.len() < packets {
        let (side, len) = (content.rng.usize(..2), content.size(most / 3, most));
        talk.say(side, &[], &[content.fields(12), content.noise(len)].concat());
    }
}
