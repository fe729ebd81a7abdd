//! The entries that have been added to a table since it was compiled, and when added entries expire.
//!
//! They make a small table of their own, so an add takes no longer for a long list. See `additions.h`.

use std::collections::{BTreeSet, HashMap};

use crate::error::Place;
use crate::table::{Files, Kind, List, ListFile, Options, Table};

/// The most entries, counting those that are gone again, and the most bytes on a device.
pub const MOST_ADDITIONS: usize = 1024;
pub const ADDITIONS_BYTES: usize = 1 << 20;
/// The size of a `pks_additions`.
const HEADER_BYTES: usize = 64;

#[derive(Default, Clone)]
pub struct Additions {
    /// Each with whether it is still there. One that is gone keeps its place, so that no rule changes its number.
    pub entries: Vec<(String, bool)>,
    /// For a device. Empty until there has been any.
    pub image: Vec<u8>,
}

impl Additions {
    pub fn present(&self) -> impl Iterator<Item = &String> {
        self.entries.iter().filter(|(_, is_there)| *is_there).map(|(entry, _)| entry)
    }

    /// `None` where they cannot stand beside the large table.
    pub(super) fn compile(
        entries: Vec<(String, bool)>,
        kind: &Kind,
        options: &Options,
        (large, list): (&Table, &List),
    ) -> Option<Self> {
        if !kind.takes_additions || entries.len() > MOST_ADDITIONS {
            return None;
        }
        let mut image = vec![0; HEADER_BYTES];
        if let Some(first) = entries.iter().position(|(_, is_there)| *is_there) {
            // Of equal entries the first wins, so a second copy stands for none.
            let text =
                |(entry, is_there): &'_ (String, bool)| if *is_there { entry } else { &entries[first].0 }.clone();
            let lines: Vec<String> = entries[first..].iter().map(text).collect();
            let small = match list {
                List::Files(Files { except: except @ Some(_), .. }) => {
                    let file = ListFile::new("".into(), lines.join("\n").into(), std::time::UNIX_EPOCH);
                    List::Files(Files { files: vec![file], except: except.clone(), ..Files::default() })
                }
                _ => List::Inline { place: Place::flag("ctl list add"), entries: lines },
            };
            let small = (kind.compile)(&small, &Options { drops: false, ..*options }).ok()?;
            // Only so many of a stream's bytes are held.
            let longest = |table: &Table| table.lengths.filter(|_| options.streams).map(|lengths| lengths.longest);
            if small.lines.len() != entries.len() - first || longest(&small) > longest(large) {
                return None;
            }
            image[..8].copy_from_slice(bytemuck::bytes_of(&[1, (large.lines.len() + first) as u32]));
            image.extend(small.image);
        }
        (image.len() <= ADDITIONS_BYTES).then_some(Self { entries, image })
    }
}

/// When entries expire, in milliseconds since 1970.
#[derive(Default)]
pub struct Terms {
    pub by_entry: HashMap<String, u64>,
    by_time: BTreeSet<(u64, String)>,
}

impl From<HashMap<String, u64>> for Terms {
    fn from(by_entry: HashMap<String, u64>) -> Self {
        Self { by_time: by_entry.iter().map(|(entry, end)| (*end, entry.clone())).collect(), by_entry }
    }
}

impl Terms {
    /// `None` is for ever.
    pub fn set(&mut self, entry: &str, end: Option<u64>) {
        self.by_entry.remove_entry(entry).into_iter().for_each(|(entry, old)| _ = self.by_time.remove(&(old, entry)));
        if let Some(end) = end {
            self.by_entry.insert(entry.to_owned(), end);
            self.by_time.insert((end, entry.to_owned()));
        }
    }

    pub fn first_end(&self) -> Option<u64> {
        self.by_time.first().map(|(end, _)| *end)
    }
}
