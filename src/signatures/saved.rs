//! The form in which another process gets a part of the memory: a head, MessagePack, and a checksum of both.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::{Error, Result};
use crate::process::lock;

/// Raise it with any change to the fields of a saved type, to their order or their meaning, or to the order of `Field`.
pub const VERSION: u64 = 1;

/// The version, a sample hash, the part's place, and how many parts there are.
type Head = [[u8; 8]; 4];

fn head(place: usize, count: usize) -> Head {
    // Flowbits and trackers go by this hasher, which a release of Rust may change.
    let sample = BuildHasherDefault::<DefaultHasher>::new().hash_one(("sample", 1usize));
    [VERSION, sample, place as u64, count as u64].map(u64::to_le_bytes)
}

fn checksum(bytes: &[u8]) -> [u8; 4] {
    let mut crc = flate2::Crc::new();
    crc.update(bytes);
    crc.sum().to_le_bytes()
}

pub fn pack(place: usize, count: usize, value: &impl Serialize) -> Vec<u8> {
    let mut part = head(place, count).concat();
    // Only a lack of memory makes it fail, and then `unpack` refuses the part.
    if rmp_serde::encode::write(&mut part, value).is_err() {
        return Vec::new();
    }
    part.extend(checksum(&part));
    part
}

/// The checksum comes before the decoding, as what reads a flow relies on its offsets.
pub fn unpack<T: DeserializeOwned>(place: usize, count: usize, part: &[u8]) -> Result<T> {
    let refusal = |why: &str| Error::failed(format!("the saved flows {why}"));
    let damaged = || refusal("are damaged");
    let (checked, sum) = part.split_last_chunk().ok_or_else(damaged)?;
    let (theirs, body) = checked.split_at_checked(size_of::<Head>()).ok_or_else(damaged)?;
    let (theirs, ours) = (theirs.as_chunks().0, head(place, count));
    if theirs[0] != ours[0] {
        Err(refusal(&format!("have version {} of the format, not {VERSION}", u64::from_le_bytes(theirs[0]))))
    } else if checksum(checked) != *sum {
        Err(damaged())
    } else if theirs[1] != ours[1] {
        Err(refusal("come from a build that hashes names in another way"))
    } else if theirs != ours {
        Err(refusal("are out of order, or for another number of shards"))
    } else {
        rmp_serde::from_slice(body).map_err(|error| refusal(&format!("are damaged: {error}")))
    }
}

/// What `work` makes of each number below `count`, in order. It uses at most one thread for each core.
pub fn side_by_side<T: Send>(count: usize, work: impl Fn(usize) -> T + Sync) -> Vec<T> {
    let (next, done) = (AtomicUsize::new(0), Mutex::new(Vec::new()));
    let take_turns = || {
        while let Some(place) = Some(next.fetch_add(1, Ordering::Relaxed)).filter(|place| *place < count) {
            let made = work(place);
            lock(&done).push((place, made));
        }
    };
    thread::scope(|scope| {
        for _ in 1..count.min(thread::available_parallelism().map_or(1, usize::from)) {
            // The others do the share of one that cannot start.
            let _ = thread::Builder::new().spawn_scoped(scope, take_turns);
        }
        take_turns();
    });
    let mut done = std::mem::take(&mut *lock(&done));
    done.sort_unstable_by_key(|(place, _)| *place);
    done.into_iter().map(|(_, made)| made).collect()
}
