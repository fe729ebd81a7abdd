//! Finds and opens QUIC's Initial packets, whose keys follow from their headers (RFC 9000, 9001 and 9369).

mod google;
mod version;

use aes_gcm::aes::Aes128;
use aes_gcm::aes::cipher::BlockCipherEncrypt;
use aes_gcm::{AeadInOut, Aes128Gcm, KeyInit};
use bytemuck::{Pod, Zeroable};
use hkdf::Hkdf;
use sha2::Sha256;

pub use version::Version;

pub const TAG_LEN: usize = 16;
pub const CRYPTO_FRAME: u8 = 6;
/// The sample that protects a header starts this far behind the start of the packet's number.
const LONGEST_NUMBER: usize = 4;
const LONGEST_ID: usize = 20;

/// One end's.
#[repr(C)]
#[derive(Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
pub struct Keys {
    pub key: [u8; 16],
    pub nonce: [u8; 12],
    header_key: [u8; 16],
}

impl Keys {
    /// `id` is the destination id that the client began with, or that a Retry gave it.
    pub fn derive(version: Version, id: &[u8], is_client: bool) -> Option<Self> {
        let role = if is_client { "client" } else { "server" };
        let secret = Hkdf::from_prk(&expand::<32>(&Hkdf::new(Some(version.salt()), id), role, " in")?).ok()?;
        let name = if version == Version::Two { "quicv2" } else { "quic" };
        let (key, nonce) = (expand(&secret, name, " key")?, expand(&secret, name, " iv")?);
        Some(Self { key, nonce, header_key: expand(&secret, name, " hp")? })
    }

    /// For the first byte and then the number of a packet that goes on with `sealed`, from its number on.
    pub fn header_mask(&self, sealed: &[u8]) -> Option<[u8; 16]> {
        let mut mask = (*sealed.get(LONGEST_NUMBER..)?.first_chunk::<16>()?).into();
        Aes128::new(&self.header_key.into()).encrypt_block(&mut mask);
        mask[0] &= 0x0f;
        Some(mask.into())
    }
}

fn expand<const N: usize>(secret: &Hkdf<Sha256>, name: &str, ending: &str) -> Option<[u8; N]> {
    let (mut key, lengths) = ([0; N], [0, N as u8, ("tls13 ".len() + name.len() + ending.len()) as u8]);
    let info: [&[u8]; 5] = [&lengths, b"tls13 ", name.as_bytes(), ending.as_bytes(), &[0]];
    secret.expand_multi_info(&info, &mut key).ok().map(|()| key)
}

fn take<'a>(bytes: &mut &'a [u8], len: impl TryInto<usize>) -> Option<&'a [u8]> {
    bytes.split_off(..len.try_into().ok()?)
}

fn take_varint(bytes: &mut &[u8]) -> Option<u64> {
    let (first, rest) = take(bytes, 1 << (bytes.first()? >> 6))?.split_first()?;
    Some(rest.iter().fold(u64::from(first & 0x3f), |value, byte| value << 8 | u64::from(*byte)))
}

fn take_id<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let len = *bytes.split_off_first()?;
    take(bytes, len)
}

pub struct Initial<'a> {
    pub version: Version,
    pub destination_id: &'a [u8],
    /// Up to its number.
    header: &'a [u8],
    sealed: &'a [u8],
}

/// A datagram's Initials, among the packets that are coalesced with them.
pub struct Initials<'a> {
    rest: &'a [u8],
    /// Whether the datagram has ended within one.
    pub is_cut: bool,
}

impl<'a> Initials<'a> {
    pub fn of(datagram: &'a [u8]) -> Self {
        Self { rest: datagram, is_cut: false }
    }
}

impl<'a> Iterator for Initials<'a> {
    type Item = Initial<'a>;

    fn next(&mut self) -> Option<Initial<'a>> {
        const RETRY: u8 = 3;
        loop {
            let packet = std::mem::take(&mut self.rest);
            if let Some((destination_id, sealed)) = in_the_clear(packet) {
                return Some(Initial { version: Version::Clear, destination_id, header: &[], sealed });
            }
            let ([first, number @ ..], mut rest) = packet.split_first_chunk::<5>()?;
            let version = Version::numbered(u32::from_be_bytes(*number)).filter(|_| *first >= 0x80)?;
            let kind = ((first >> 4) - u8::from(version == Version::Two)) % 4;
            let destination_id = take_id(&mut rest).filter(|id| id.len() <= LONGEST_ID && kind != RETRY)?;
            let is_initial = kind == 0;
            self.is_cut = is_initial;
            take_id(&mut rest)?;
            let token_len = if is_initial { take_varint(&mut rest)? } else { 0 };
            take(&mut rest, token_len)?;
            let len = take_varint(&mut rest)?;
            let (header, sealed) = (&packet[..packet.len() - rest.len()], take(&mut rest, len)?);
            (self.rest, self.is_cut) = (rest, false);
            if is_initial {
                return Some(Initial { version, destination_id, header, sealed });
            }
        }
    }
}

/// The connection id, and what follows it. From Q044 on, the version comes first.
fn in_the_clear(packet: &[u8]) -> Option<(&[u8], &[u8])> {
    let (version, id) = if packet.first()? & 0x8b == 0x09 { (9, 1) } else { (1, 6) };
    let is_clear =
        Version::numbered(u32::from_be_bytes(*packet.get(version..)?.first_chunk()?)) == Some(Version::Clear);
    packet.get(id..)?.split_at_checked(8).filter(|_| is_clear && (version == 9 || packet[0] >= 0x80))
}

impl Initial<'_> {
    /// As [`read_frames`], for any version. A hello that is not TLS is given as one, with only its name.
    pub fn read(&self, mut frames: &[u8], mut take_crypto: impl FnMut(u64, &[u8])) -> Option<()> {
        const PING: u8 = 7;
        const CRYPTO: u8 = 8;
        if !self.version.has_googles_frames() {
            return read_frames(frames, take_crypto);
        } else if !self.version.has_tls() {
            google::as_client_hello(frames).inspect(|hello| take_crypto(0, hello));
            return Some(());
        }
        // Padding fills the rest of a packet, and no hello stands behind an acknowledgement.
        while let Some(&kind @ (PING | CRYPTO)) = frames.split_off_first() {
            if kind == CRYPTO {
                let (offset, len) = (take_varint(&mut frames)?, take_varint(&mut frames)?);
                take_crypto(offset, take(&mut frames, len)?);
            }
        }
        Some(())
    }

    /// If these are its keys, leaves its frames in `room`, and returns its number: the nearest to `expected` that fits.
    pub fn open(&self, keys: &Keys, expected: u64, room: &mut Vec<u8>) -> Option<u64> {
        if self.version == Version::Clear {
            self.sealed.clone_into(room);
            return (Keys::derive(self.version, self.destination_id, true)? == *keys).then_some(expected);
        }
        let mask = keys.header_mask(self.sealed)?;
        let first = self.header[0] ^ mask[0];
        let (ending, sealed) = self.sealed.split_at(usize::from(first & 3) + 1);
        let (sealed, tag) = sealed.split_last_chunk::<TAG_LEN>()?;
        room.clear();
        room.extend_from_slice(sealed);
        room.push(first);
        room.extend_from_slice(&self.header[1..]);
        room.extend(ending.iter().zip(&mask[1..]).map(|(byte, mask)| byte ^ mask));
        let (frames, header) = room.split_at_mut(sealed.len());

        let window = 1u64 << (8 * ending.len());
        let ending = header[self.header.len()..].iter().fold(0, |value, byte| value << 8 | u64::from(*byte));
        let number = match expected & !(window - 1) | ending {
            number if number + window / 2 <= expected => number + window,
            number if number > expected + window / 2 && number >= window => number - window,
            number => number,
        };
        let mut nonce = keys.nonce;
        nonce[4..].iter_mut().zip(number.to_be_bytes()).for_each(|(byte, number)| *byte ^= number);
        Aes128Gcm::new(&keys.key.into())
            .decrypt_inout_detached(&nonce.into(), header, frames.into(), tag.into())
            .ok()?;
        room.truncate(sealed.len());
        Some(number)
    }
}

/// Gives `take_crypto` each CRYPTO frame's offset and bytes. `None` at a frame that is cut, or that no Initial may have.
pub fn read_frames(mut frames: &[u8], mut take_crypto: impl FnMut(u64, &[u8])) -> Option<()> {
    const PING: u8 = 1;
    const ACK: u8 = 2;
    const ACK_WITH_ECN: u8 = 3;
    const CLOSE: u8 = 0x1c;
    while let Some(padding) = frames.iter().position(|byte| *byte > PING) {
        frames = &frames[padding..];
        let frames = &mut frames;
        match u8::try_from(take_varint(frames)?).ok()? {
            0 | PING => {}
            CRYPTO_FRAME => {
                let (offset, len) = (take_varint(frames)?, take_varint(frames)?);
                take_crypto(offset, take(frames, len)?);
            }
            CLOSE => {
                let [_, _, reason_len] = [(); 3].map(|()| take_varint(frames));
                take(frames, reason_len?)?;
            }
            kind @ (ACK | ACK_WITH_ECN) => {
                let [_, _, ranges] = [(); 3].map(|()| take_varint(frames));
                let counts = if kind == ACK_WITH_ECN { 3 } else { 0 };
                (0..1 + 2 * ranges? + counts).try_for_each(|_| take_varint(frames).map(drop))?;
            }
            _ => return None,
        }
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The client's keys in RFC 9001, appendix A.1.
    #[test]
    fn derives_the_published_keys() {
        let keys = Keys::derive(Version::One, &hex::decode("8394c8f03e515708").unwrap(), true).unwrap();
        let expected =
            ["1f369613dd76d5467730efcbe3b1a22d", "fa044b2f42a3fd3b46fb255c", "9f50449e04a0e810283a1e9933adedd2"];
        assert_eq!(hex::encode(bytemuck::bytes_of(&keys)), expected.concat());
    }

    /// Anyone can seal any frames, so no authentication stands before these readers.
    #[test]
    fn nonsense_is_refused_without_a_panic() {
        let (rng, mut sound, mut found) = (&mut fastrand::Rng::with_seed(1), 0, 0);
        for _ in 0..20_000 {
            let byte = |rng: &mut fastrand::Rng| [0, 1, 2, 3, 6, 0x1c, 0xff, rng.u8(..)][rng.usize(..8)];
            let bytes: Vec<u8> = (0..rng.usize(..60)).map(|_| byte(rng)).collect();
            sound += usize::from(read_frames(&bytes, |_, _| {}).is_some());
            for initial in Initials::of(&[&[0xc0, 0, 0, 0, 1], &bytes[..]].concat()) {
                assert!(initial.open(&Keys::zeroed(), rng.u64(..1 << 40), &mut Vec::new()).is_none());
                found += 1;
            }
        }
        assert!((100..10_000).contains(&sound) && found > 100, "{sound} {found}");
    }
}
