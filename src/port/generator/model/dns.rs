//! DNS messages.

use super::content::{Content, with_length};

/// A query for a host's addresses, and its answer.
pub fn exchange(content: &mut Content) -> [Vec<u8>; 2] {
    let (id, answers) = (content.noise(2), content.rng.u8(1..=6));
    let (kind, address_len) = if content.rng.u8(..4) == 0 { (28, 16) } else { (1, 4) };
    let name: Vec<u8> = content.host().split('.').flat_map(|label| with_length(1, &[label.as_bytes()])).collect();
    let question = [&name[..], &[0, 0, kind, 0, 1]].concat();
    let query = [&id[..], &[1, 0, 0, 1, 0, 0, 0, 0, 0, 0], &question].concat();
    let mut answer = [&id[..], &[0x81, 0x80, 0, 1, 0, answers, 0, 0, 0, 0], &question].concat();
    for _ in 0..answers {
        // Its name points to the question's.
        answer.extend([0xc0, 12, 0, kind, 0, 1, 0, 0, 1, 44]);
        answer.extend(with_length(2, &[&content.noise(address_len)]));
    }
    [query, answer]
}
