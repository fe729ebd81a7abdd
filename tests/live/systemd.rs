//! Stands in for systemd, and reads what a daemon tells it.

use std::os::unix::net::UnixDatagram;

use tempfile::TempDir;

use crate::{PATIENCE, eventually, uninterrupted};

pub struct Systemd {
    socket: UnixDatagram,
    /// For `NOTIFY_SOCKET`.
    pub address: String,
    _folder: TempDir,
}

impl Systemd {
    pub fn new() -> Self {
        let folder = TempDir::new().unwrap();
        let address = folder.path().join("notify").to_str().unwrap().to_owned();
        let socket = UnixDatagram::bind(&address).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        Self { socket, address, _folder: folder }
    }

    /// Reads on to the next message that starts like this.
    #[track_caller]
    pub fn await_message(&self, start: &str) {
        let mut room = [0; 999];
        let is_next = || {
            let len = uninterrupted(|| self.socket.recv(&mut room)).expect(start);
            room[..len].starts_with(start.as_bytes())
        };
        assert!(eventually(is_next), "it did not say {start:?}");
    }
}
