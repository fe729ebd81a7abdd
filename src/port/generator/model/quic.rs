//! QUIC version 1's Initial packets, sealed as RFC 9001 says, since filters open them.

use aes_gcm::Aes128Gcm;
use aes_gcm::aead::{Aead, KeyInit, Payload};

use super::content::with_length;
use crate::quic::{CRYPTO_FRAME, Keys, TAG_LEN, Version};

/// With its header, an Initial must fill 1,200 bytes.
const FRAMES_LEN: usize = 1200;

/// An end's packet number 0. The client has no connection id of its own, and the server keeps the one it is given.
pub fn initial(is_client: bool, id: &[u8], hello: &[u8]) -> Option<Vec<u8>> {
    let keys = Keys::derive(Version::One, id, is_client)?;
    let mut frames = [&[CRYPTO_FRAME, 0], &varint(hello.len()), hello].concat();
    frames.resize(FRAMES_LEN.max(frames.len()), 0);
    let ids = [is_client, !is_client].map(|has_it| with_length(1, &[if has_it { id } else { &[] }])).concat();
    let mut packet = [&[0xc0, 0, 0, 0, 1], &ids[..], &[0], &varint(1 + frames.len() + TAG_LEN), &[0]].concat();
    let number_at = packet.len() - 1;
    let cipher = Aes128Gcm::new(&keys.key.into());
    packet.extend(cipher.encrypt(&keys.nonce.into(), Payload { msg: &frames, aad: &packet }).ok()?);

    let mask = keys.header_mask(&packet[number_at..])?;
    packet[0] ^= mask[0];
    packet[number_at] ^= mask[1];
    Some(packet)
}

fn varint(value: usize) -> [u8; 2] {
    (0x4000 | value as u16).to_be_bytes()
}
