//! Real traffic and lists, from the folder that `PKTSIEVE_CORPUS` names.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use super::block::Records;
use super::list::Listed;
use crate::batch::LINK_ETHERNET;
use crate::error::{Error, Result};
use crate::port::file::Inputs;
use crate::tools::captures::read_packets;

/// Of a longer capture, only the start is multiplied, as each thread that writes holds a copy.
const MOST_BYTES: u64 = 512 << 20;

pub struct Corpus(PathBuf);

impl Corpus {
    pub fn from_environment() -> Option<Self> {
        std::env::var_os("PKTSIEVE_CORPUS").filter(|folder| !folder.is_empty()).map(|folder| Self(folder.into()))
    }

    pub(super) fn mix(&self) -> Result<Records> {
        let (path, mut records) = (self.0.join("traffic/mix.pcap.zst"), Records::default());
        path.metadata().map_err(|error| unusable(&path, error))?;
        read_packets(Inputs::open(std::slice::from_ref(&path), false)?, u64::MAX, |_, packet, frame| {
            if packet.link_type == LINK_ETHERNET && records.traffic() < MOST_BYTES {
                records.push(packet.timestamp / 1000, frame);
            }
            Ok(())
        })?;
        if records.traffic() == 0 { Err(unusable(&path, "it has no Ethernet frames")) } else { Ok(records) }
    }

    /// Its file's name and contents, if the corpus has such a list.
    pub(super) fn list(&self, list: Listed) -> Option<Result<(&'static str, Vec<u8>)>> {
        let (folder, name) = match list {
            Listed::LongLiterals => ("rules", "et-literals-8.txt"),
            Listed::AllLiterals => ("rules", "et-literals-all.txt"),
            Listed::Regexes => ("rules", "et-regexes.txt"),
            Listed::Domains => ("lists", "wsb-hosts.txt"),
            Listed::Overlapping => return None,
        };
        let path = self.0.join(folder).join(name);
        Some(std::fs::read(&path).map(|text| (name, text)).map_err(|error| unusable(&path, error)))
    }
}

fn unusable(path: &Path, why: impl Display) -> Error {
    let remedy = "set PKTSIEVE_CORPUS to the corpus's folder, or unset it to measure on the model";
    Error::invalid(format!("cannot use {}: {why}; {remedy}", path.display()))
}
