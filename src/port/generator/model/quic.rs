//! QUIC version 1's Initial packets, sealed as RFC 9001 says, since filters open them.

use aes_gcm::Aes128Gcm;
use aes_gcm::aead::{Aead, KeyInit, Payload};
use aes_gcm::aes::Aes128;
use aes_gcm::aes::cipher::BlockCipherEncrypt;
use hkdf::Hkdf;
use sha2::Sha256;

use super::content::with_length;

const SALT: &[u8] = b"\x38\x76\x2c\xf7\xf5\x59\x34\xb3\x4d\x17\x9a\xe6\xa4\xc8\x0c\xad\xcc\xbb\x7f\x0a";
const CRYPTO_FRAME: u8 = 6;
/// With its header, an Initial must fill 1,200 bytes.
const FRAMES_LEN: usize = 1200;
const TAG_LEN: usize = 16;

/// An end's packet number 0. The client has no connection id of its own, and the server keeps the one it is given.
pub fn initial(is_client: bool, id: &[u8], hello: &[u8]) -> Option<Vec<u8>> {
    let role = if is_client { "client in" } else { "server in" };
    let secret = Hkdf::from_prk(&expand::<32>(&Hkdf::new(Some(SALT), id), role)?).ok()?;
    let (key, header_key) = (expand::<16>(&secret, "quic key")?, expand::<16>(&secret, "quic hp")?);
    let nonce = expand::<12>(&secret, "quic iv")?;

    let mut frames = [&[CRYPTO_FRAME, 0], &varint(hello.len()), hello].concat();
    frames.resize(FRAMES_LEN.max(frames.len()), 0);
    let ids = [is_client, !is_client].map(|has_it| with_length(1, &[if has_it { id } else { &[] }])).concat();
    let mut packet = [&[0xc0, 0, 0, 0, 1], &ids[..], &[0], &varint(1 + frames.len() + TAG_LEN), &[0]].concat();
    let number_at = packet.len() - 1;
    packet.extend(Aes128Gcm::new(&key.into()).encrypt(&nonce.into(), Payload { msg: &frames, aad: &packet }).ok()?);

    let mut mask = (*packet.get(number_at + 4..)?.first_chunk::<16>()?).into();
    Aes128::new(&header_key.into()).encrypt_block(&mut mask);
    packet[0] ^= mask[0] & 0x0f;
    packet[number_at] ^= mask[1];
    Some(packet)
}

fn varint(value: usize) -> [u8; 2] {
    (0x4000 | value as u16).to_be_bytes()
}

fn expand<const N: usize>(secret: &Hkdf<Sha256>, label: &str) -> Option<[u8; N]> {
    let (mut key, label) = ([0; N], with_length(1, &[b"tls13 ", label.as_bytes()]));
    secret.expand_multi_info(&[&[0, N as u8], &label, &[0]], &mut key).ok().map(|()| key)
}
