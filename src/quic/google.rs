//! The handshake of Google's own QUIC.

/// How far into a packet's frames its CHLO is looked for.
const LATEST_START: usize = 64;

fn sized(width: usize, bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32).to_be_bytes()[4 - width..], bytes].concat()
}

/// The server name of the CHLO that these frames start with, in a TLS ClientHello that has nothing else.
pub fn as_client_hello(frames: &[u8]) -> Option<Vec<u8>> {
    let start = memchr::memmem::find(&frames[..frames.len().min(LATEST_START)], b"CHLO")?;
    let (head, rest) = frames[start..].split_first_chunk::<8>()?;
    let (tags, values) = rest.split_at_checked(8 * usize::from(u16::from_le_bytes([head[4], head[5]])))?;
    // Each tag comes with where its value ends.
    let (tags, end) =
        (tags.as_chunks::<8>().0, |tag: &[u8; 8]| u32::from_le_bytes([tag[4], tag[5], tag[6], tag[7]]) as usize);
    let at = tags.iter().position(|tag| tag.starts_with(b"SNI\0"))?;
    let name = values.get(tags[..at].last().map_or(0, end)..end(&tags[at]))?;
    let extension = [&[0, 0], &sized(2, &sized(2, &[&[0], &sized(2, name)[..]].concat()))[..]].concat();
    let body = [&[3; 34][..], &[0, 0, 0, 0], &sized(2, &extension)].concat();
    Some([&[1], &sized(3, &body)[..]].concat())
}
