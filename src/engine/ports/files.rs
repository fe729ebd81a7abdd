//! Guards the files that a command writes: none is also read, and none is written twice.

use std::collections::HashMap;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use crate::config::{Config, PortKind, Rotation};
use crate::error::{Error, Result};
use crate::filter::Chain;
use crate::port::file::check_writable;

/// The kernel follows no more.
const MOST_LINKS: usize = 40;

/// A file, however it is spelled or linked.
#[derive(PartialEq, Eq, Hash)]
enum Identity {
    Existing { device: u64, inode: u64 },
    New(PathBuf),
}

impl Identity {
    /// `None` for a device such as /dev/null, which any number may write to.
    fn of(path: &Path) -> Option<Self> {
        let is_stdout = path.as_os_str() == "-";
        match std::fs::metadata(if is_stdout { Path::new("/dev/stdout") } else { path }) {
            Ok(file) if file.file_type().is_char_device() => None,
            Ok(file) => Some(Self::Existing { device: file.dev(), inode: file.ino() }),
            Err(_) => {
                // A link to a file that is yet to be made stands for that file.
                let follow = |link: &PathBuf| Some(link.with_file_name(link.read_link().ok()?));
                let path = std::iter::successors(std::path::absolute(path).ok(), follow).take(MOST_LINKS).last()?;
                let resolved =
                    path.parent().and_then(|folder| Some(folder.canonicalize().ok()?.join(path.file_name()?)));
                Some(Self::New(resolved.unwrap_or(path)))
            }
        }
    }
}

/// The files that are spoken for, and by what.
pub struct Claims(HashMap<Identity, String>);

impl Claims {
    /// Starts with everything that the chain is read from.
    pub fn new(config_path: Option<&Path>, chain: &Chain) -> Self {
        Self::of_inputs(config_path.map(Path::to_owned).into_iter().chain(chain.files()))
    }

    pub fn of_inputs(files: impl IntoIterator<Item = PathBuf>) -> Self {
        let named = files.into_iter().map(|path| if path.as_os_str() == "-" { "/dev/stdin".into() } else { path });
        // What is written to a socket is not what is read from it.
        let existing = named.filter(|path| path.metadata().is_ok_and(|file| !file.file_type().is_socket()));
        Self(existing.filter_map(|path| Some((Identity::of(&path)?, "an input".into()))).collect())
    }

    /// What the daemon writes: the file ports and the log.
    pub fn add_outputs(&mut self, config: &Config) -> Result<()> {
        file_ports(config).try_for_each(|(port, path, _)| self.add(&config.ports[port].place.to_string(), path))?;
        config.log.eve.iter().try_for_each(|(path, place)| self.add(&place.to_string(), path))
    }

    /// Refuses a path that cannot be written, or that is taken. Touches nothing.
    pub fn add(&mut self, user: &str, path: &Path) -> Result<()> {
        let refusal = |why: String| Error::invalid(format!("{user}: {}: {why}", path.display()));
        if path.as_os_str() != "-" {
            check_writable(path).map_err(refusal)?;
        }
        match Identity::of(path).and_then(|identity| self.0.insert(identity, format!("the output of {user}"))) {
            Some(earlier) => Err(refusal(format!("this is also {earlier}; name another file"))),
            None => Ok(()),
        }
    }
}

/// Each with its index.
pub fn file_ports(config: &Config) -> impl Iterator<Item = (usize, &Path, Rotation)> {
    config.ports.iter().enumerate().filter_map(|(index, port)| match &port.kind {
        PortKind::File { path, rotation } => Some((index, path.as_path(), *rotation)),
        _ => None,
    })
}
