//! Choosing an output's format and checking its path, before anything is written.

use std::fs;
use std::io::{self, IsTerminal};

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use nix::unistd::{AccessFlags, eaccess};

use super::output;
use super::pcap::{PcapWriter, USUAL_LAYOUT};
use super::pcapng::PcapngWriter;
use super::writer::{CaptureWriter, Format, cannot_write};
use crate::batch::{LINK_ETHERNET, PcapLayout};
use crate::decompress::Compression;
use crate::error::{Error, Result};
use crate::port::file::format::{MAX_RECORD, pcap};
use crate::port::file::read::Summary;
use crate::port::file::{Inputs, is_standard, shown};
use crate::process::create_output;

/// An output that has been checked and not yet touched.
pub struct WriterPlan {
    path: PathBuf,
    format: Format,
    compression: Option<Compression>,
}

impl CaptureWriter {
    /// Checks that the inputs' packets can be written to `path`, where `-` is standard output.
    pub fn plan(path: &Path, inputs: &Inputs) -> Result<WriterPlan> {
        Self::plan_for(path, inputs.summary())
    }

    /// The same for Ethernet frames with nanosecond times.
    pub fn plan_for_generator(path: &Path) -> Result<WriterPlan> {
        Self::plan_for(path, &Summary { any_nanosecond_pcap: true, ..Summary::default() })
    }

    fn plan_for(path: &Path, inputs: &Summary) -> Result<WriterPlan> {
        let refuse = |why: String| Error::invalid(why).within(name(path));
        if !is_standard(path) {
            check_writable(path).map_err(refuse)?;
        } else if io::stdout().is_terminal() {
            return Err(refuse("it is a terminal; pipe it into a program, or name a file".into()));
        }
        let lower_case = path.to_string_lossy().to_ascii_lowercase();
        let (stem, compression) = split_compression(&lower_case);
        let format = choose_format(stem, inputs).map_err(refuse)?;
        Ok(WriterPlan { path: path.to_owned(), format, compression })
    }
}

impl WriterPlan {
    /// Whether a pcapng's decryption secrets are copied, which they otherwise are not.
    pub fn keeping_secrets(mut self, keeps: bool) -> Self {
        if let Format::Pcapng(writer) = &mut self.format {
            writer.keeps_secrets = keeps;
        }
        self
    }

    /// Creates the file, or empties it.
    pub fn create(self) -> Result<CaptureWriter> {
        let name = name(&self.path);
        let open = || {
            let file = create_output(&self.path)?;
            let is_plain = self.compression.is_none() && self.path.as_os_str() != "-" && file.metadata()?.is_file();
            let counted = is_plain.then(|| file.try_clone()).transpose()?.map(|file| (file, 0));
            Ok((output::open(file, self.compression)?, counted))
        };
        let (output, counted) = open().map_err(|error| cannot_write(&name, &error))?;
        Ok(CaptureWriter { name, format: self.format, output: Some(output), counted })
    }
}

pub fn name(path: &Path) -> String {
    shown(path, "standard output")
}

/// Says why a file could not be created or overwritten, without trying.
pub fn check_writable(path: &Path) -> std::result::Result<(), String> {
    let denied = |error: io::Error| format!("cannot write to it: {error}; choose another path");
    let may_write = |path| eaccess(path, AccessFlags::W_OK).map_err(|errno| denied(errno.into()));
    if path.is_dir() || path.as_os_str().as_bytes().ends_with(b"/") {
        return Err("it is a directory; name a file in it".into());
    }
    match (fs::metadata(path), path.parent()) {
        (Ok(_), _) => may_write(path),
        (Err(error), Some(folder)) if error.kind() == io::ErrorKind::NotFound => {
            let folder = if folder.as_os_str().is_empty() { Path::new(".") } else { folder };
            if folder.is_dir() { may_write(folder) } else { Err("its folder does not exist; create it first".into()) }
        }
        (Err(error), _) => Err(denied(error)),
    }
}

fn split_compression(name: &str) -> (&str, Option<Compression>) {
    match name.rsplit_once('.') {
        Some((stem, "gz")) => (stem, Some(Compression::Gzip)),
        Some((stem, "zst")) => (stem, Some(Compression::Zstd)),
        Some((stem, "lz4")) => (stem, Some(Compression::Lz4)),
        _ => (name, None),
    }
}

fn choose_format(stem: &str, inputs: &Summary) -> std::result::Result<Format, String> {
    let link_type = inputs.link_types.first().copied().unwrap_or(LINK_ETHERNET);
    let several_link_types = inputs.link_types.len() > 1;
    let as_pcapng = match stem.rsplit_once('.') {
        Some((_, "pcap" | "cap")) => false,
        Some((_, "pcapng")) => true,
        _ => inputs.maybe_pcapng || several_link_types,
    };
    if as_pcapng {
        return Ok(Format::Pcapng(PcapngWriter::new(link_type)));
    }
    if several_link_types {
        let some: Vec<String> = inputs.link_types.iter().take(8).map(u16::to_string).collect();
        let some = some.join(", ");
        return Err(format!("pcap holds one link type, and the input has several ({some}); write a .pcapng file"));
    }
    Ok(Format::Pcap(PcapWriter::new(pcap::Header {
        // A pcapng file can bring in a finer clock at any point.
        layout: PcapLayout { nanoseconds: inputs.any_nanosecond_pcap || inputs.maybe_pcapng, ..USUAL_LAYOUT },
        snap_len: inputs.snap_len.clamp(pcap::USUAL_SNAP_LEN, MAX_RECORD as u32),
        link_type,
        fcs_bits: inputs.fcs_bits.first().copied().filter(|_| inputs.fcs_bits.len() == 1).unwrap_or(0),
    })))
}
