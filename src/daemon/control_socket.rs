//! The daemon's end of the control socket.

use std::fs::{self, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use mio::net::UnixListener;
use nix::sys::socket::{AddressFamily, Backlog, SockFlag, SockType, UnixAddr, bind, listen, socket};
use nix::sys::stat::{Mode, fchmod};

use super::clients::{MOST_CLIENTS, Protocol, Stream};
use super::protocol::{LONGEST_REQUEST, reply};
use crate::error::{Error, Result};
use crate::process::Passed;

const OWNER_AND_GROUP: u32 = 0o660;

pub struct ControlSocket {
    pub listener: UnixListener,
    path: PathBuf,
    /// Whether its file is removed on drop.
    pub owns_file: bool,
}

impl ControlSocket {
    pub fn adopt(path: &Path, Passed(listener): Passed) -> Self {
        Self { listener: listener.into(), path: path.to_owned(), owns_file: false }
    }

    /// Takes the place of a socket that nobody listens on, and of nothing else.
    pub fn open(path: &Path) -> Result<Self> {
        let refusal = |why: &dyn std::fmt::Display| {
            Error::failed(format!(
                "cannot make the control socket {}: {why}; name another in [control]",
                path.display()
            ))
        };
        match fs::symlink_metadata(path) {
            Ok(file) if !file.file_type().is_socket() => return Err(refusal(&"a file is in its place")),
            Ok(_) => match UnixStream::connect(path) {
                Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => _ = fs::remove_file(path),
                _ => return Err(refusal(&"another daemon has it")),
            },
            Err(_) => {}
        }
        listen_privately(path)
            .map(|listener| Self { listener, path: path.to_owned(), owns_file: true })
            .map_err(|error| refusal(&error))
    }
}

impl Drop for ControlSocket {
    fn drop(&mut self) {
        let _ = self.owns_file.then(|| fs::remove_file(&self.path));
    }
}

impl Protocol for ControlSocket {
    const LONGEST_REQUEST: usize = LONGEST_REQUEST as usize;

    fn listener(&self) -> &dyn AsRawFd {
        &self.listener
    }

    fn accept(&self) -> io::Result<Box<dyn Stream>> {
        Ok(Box::new(self.listener.accept()?.0))
    }

    fn ends_request(bytes: &[u8]) -> bool {
        bytes.contains(&b'\n')
    }

    fn refusal() -> Vec<u8> {
        reply::<()>(Err(Error::failed(format!("the daemon has {MOST_CLIENTS} clients; end one"))))
    }
}

fn listen_privately(path: &Path) -> io::Result<UnixListener> {
    path.parent().map(fs::create_dir_all).transpose()?;
    let socket = socket(AddressFamily::Unix, SockType::Stream, SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK, None)?;
    // The file takes the socket's mode, less the umask, so others can never connect.
    fchmod(&socket, Mode::from_bits_truncate(OWNER_AND_GROUP))?;
    bind(socket.as_raw_fd(), &UnixAddr::new(path)?)?;
    fs::set_permissions(path, Permissions::from_mode(OWNER_AND_GROUP))?;
    listen(&socket, Backlog::MAXCONN)?;
    Ok(socket.into())
}
