//! Messages, bytes and descriptors between two of our processes.
#![allow(unsafe_code)]

use std::cell::RefCell;
use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::sync::Mutex;
use std::time::Duration;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::socket::{ControlMessage, ControlMessageOwned, MsgFlags, recvmsg, sendmsg};
use serde::de::{DeserializeOwned, Error as _};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::threads::lock;

/// The kernel takes no more in one call.
const DESCRIPTORS_AT_ONCE: usize = 253;
const LENGTH: usize = size_of::<u32>();
const READ_AT_ONCE: usize = 64 << 10;

thread_local! {
    /// Those of the message that this thread is writing, and of the one that it is reading.
    static LEAVING: RefCell<Vec<RawFd>> = const { RefCell::new(Vec::new()) };
    static ARRIVED: RefCell<VecDeque<OwnedFd>> = const { RefCell::new(VecDeque::new()) };
}

/// A descriptor in a message.
#[derive(Debug)]
pub struct Passed(pub OwnedFd);

impl Passed {
    pub fn copy_of(descriptor: &impl AsFd) -> io::Result<Self> {
        descriptor.as_fd().try_clone_to_owned().map(Self)
    }
}

impl Serialize for Passed {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        LEAVING.with_borrow_mut(|leaving| leaving.push(self.0.as_raw_fd()));
        serializer.serialize_bool(true)
    }
}

impl<'de> Deserialize<'de> for Passed {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        bool::deserialize(deserializer)?;
        ARRIVED
            .with_borrow_mut(VecDeque::pop_front)
            .map(Self)
            .ok_or_else(|| D::Error::custom("a descriptor is missing"))
    }
}

/// One thread may send while another receives.
pub struct Channel {
    socket: UnixStream,
    patience: Mutex<Option<Duration>>,
    outbox: Mutex<Vec<u8>>,
    inbox: Mutex<Inbox>,
}

#[derive(Default)]
struct Inbox {
    bytes: Vec<u8>,
    descriptors: VecDeque<OwnedFd>,
    /// For one read.
    room: Vec<u8>,
    control: Vec<u8>,
}

impl From<Passed> for Channel {
    fn from(Passed(socket): Passed) -> Self {
        Self { socket: socket.into(), patience: Mutex::default(), outbox: Mutex::default(), inbox: Mutex::default() }
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

impl Channel {
    /// Our end, which waits for `patience` at a time, and the other process's.
    pub fn pair(patience: Duration) -> io::Result<(Self, Passed)> {
        let (ours, theirs) = UnixStream::pair()?;
        let channel = Self::from(Passed(ours.into()));
        channel.set_patience(Some(patience)).map(|()| (channel, Passed(theirs.into())))
    }

    /// The end that a parent has given as standard input. Our own children do not get it.
    pub fn from_parent() -> io::Result<Self> {
        let channel = Self::from(Passed::copy_of(&io::stdin())?);
        channel.socket.peer_addr()?;
        nix::unistd::dup2_stdin(File::open("/dev/null")?)?;
        Ok(channel)
    }

    /// After so long, a call fails with `WouldBlock`. One that receives can then be made again.
    pub fn set_patience(&self, patience: Option<Duration>) -> io::Result<()> {
        *lock(&self.patience) = patience;
        self.socket.set_read_timeout(patience).and_then(|()| self.socket.set_write_timeout(patience))
    }

    pub fn tell(&self, message: &impl Serialize) -> io::Result<()> {
        self.tell_with(|frame| rmp_serde::encode::write(frame, message))
    }

    /// With its fields' names, for another version to read.
    pub fn tell_by_name(&self, message: &impl Serialize) -> io::Result<()> {
        self.tell_with(|frame| rmp_serde::encode::write_named(frame, message))
    }

    fn tell_with(&self, write: impl FnOnce(&mut Vec<u8>) -> Result<(), rmp_serde::encode::Error>) -> io::Result<()> {
        let frame = &mut *lock(&self.outbox);
        frame.clear();
        frame.extend([0; LENGTH]);
        let (written, descriptors) = (write(frame), LEAVING.take());
        written.map_err(io::Error::other)?;
        let len = u32::try_from(frame.len() - LENGTH).map_err(io::Error::other)?;
        frame[..LENGTH].copy_from_slice(&len.to_le_bytes());
        let mut rest = frame.as_slice();
        // Each descriptor has a byte in the frame, so there are enough to carry them.
        for some in descriptors.chunks(DESCRIPTORS_AT_ONCE) {
            let (carrier, rights) = ([IoSlice::new(&rest[..1])], [ControlMessage::ScmRights(some)]);
            sendmsg::<()>(self.socket.as_raw_fd(), &carrier, &rights, MsgFlags::MSG_NOSIGNAL, None)?;
            rest = &rest[1..];
        }
        (&self.socket).write_all(rest)
    }

    pub fn hear<T: DeserializeOwned>(&self) -> io::Result<T> {
        self.hear_with(true)
    }

    /// Fails with `WouldBlock` unless a message is there.
    pub fn hear_at_once<T: DeserializeOwned>(&self) -> io::Result<T> {
        self.hear_with(false)
    }

    fn hear_with<T: DeserializeOwned>(&self, waits: bool) -> io::Result<T> {
        let inbox = &mut *lock(&self.inbox);
        loop {
            let end = inbox.bytes.first_chunk().map(|len| LENGTH + u32::from_le_bytes(*len) as usize);
            if let Some(end) = end.filter(|end| *end <= inbox.bytes.len()) {
                ARRIVED.set(std::mem::take(&mut inbox.descriptors));
                let message = rmp_serde::from_slice(&inbox.bytes[LENGTH..end]);
                inbox.descriptors = ARRIVED.take();
                inbox.bytes.drain(..end);
                return message.map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error));
            }
            // A thread that waited in `recvmsg` would also be woken each time that the other end reads.
            let (mut socket, patience) = ([PollFd::new(self.as_fd(), PollFlags::POLLIN)], *lock(&self.patience));
            if !waits || ppoll(&mut socket, patience.map(Into::into), None) != Err(Errno::EINTR) {
                self.read_more(inbox)?;
            }
        }
    }

    fn read_more(&self, Inbox { bytes, descriptors, room, control }: &mut Inbox) -> io::Result<()> {
        if room.is_empty() {
            (*room, *control) = (vec![0; READ_AT_ONCE], nix::cmsg_space!([RawFd; DESCRIPTORS_AT_ONCE]));
        }
        let (mut parts, flags) = ([IoSliceMut::new(room)], MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_CMSG_CLOEXEC);
        let received = recvmsg::<()>(self.socket.as_raw_fd(), &mut parts, Some(control), flags)?;
        for message in received.cmsgs()? {
            if let ControlMessageOwned::ScmRights(arrived) = message {
                // SAFETY: the kernel has just made these descriptors, so nothing else owns them.
                descriptors.extend(arrived.into_iter().map(|raw| unsafe { OwnedFd::from_raw_fd(raw) }));
            }
        }
        let len = received.bytes;
        bytes.extend(&room[..len]);
        if len == 0 { Err(io::ErrorKind::UnexpectedEof.into()) } else { Ok(()) }
    }
}

/// Bare bytes between messages, for what is too large to be copied into one.
impl Write for &Channel {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        (&self.socket).write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl io::Read for &Channel {
    fn read(&mut self, room: &mut [u8]) -> io::Result<usize> {
        let waiting = &mut lock(&self.inbox).bytes;
        if waiting.is_empty() {
            return (&self.socket).read(room);
        }
        let len = waiting.as_slice().read(room)?;
        waiting.drain(..len);
        Ok(len)
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use super::*;

    #[test]
    fn descriptors_and_bare_bytes_keep_their_places_among_messages() {
        let (ours, theirs) = Channel::pair(Duration::from_millis(1)).unwrap();
        let pipes: Vec<_> = (0..=255u8).map(|_| io::pipe().unwrap()).collect();
        let ends: Vec<Passed> = pipes.iter().map(|(_, end)| Passed::copy_of(end).unwrap()).collect();
        let theirs = Channel::from(theirs);
        assert_eq!(ours.hear::<u8>().unwrap_err().kind(), io::ErrorKind::WouldBlock);
        theirs.tell(&"first").and_then(|()| (&theirs).write_all(b"bare")).and_then(|()| theirs.tell(&ends)).unwrap();
        drop(theirs);

        let mut bare = [0; 4];
        assert_eq!(ours.hear::<String>().unwrap(), "first");
        (&ours).read_exact(&mut bare).unwrap();
        for ((number, Passed(end)), (pipe, _)) in (0..=255u8).zip(ours.hear::<Vec<Passed>>().unwrap()).zip(&pipes) {
            let mut byte = [0];
            File::from(end).write_all(&[number]).and_then(|()| { pipe }.read_exact(&mut byte)).unwrap();
            assert_eq!(byte, [number]);
        }
        assert_eq!((&bare, ours.hear::<u8>().unwrap_err().kind()), (b"bare", io::ErrorKind::UnexpectedEof));
    }
}
