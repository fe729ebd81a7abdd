//! One flow's application protocol: finding it out, and feeding its reader.

use std::ops::{Deref, DerefMut};

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use serde_json::{Map, Value};

use super::transaction::{Found, Needs, Next, Output, Reader, Transaction};
use super::{detect, dns, http, quic, smtp, ssh, tls};
use crate::signatures::model::{App, Count, Counts, Side, TO_CLIENT, TO_SERVER};

/// Beyond so many, a flow's oldest transactions are given up.
const MOST_OPEN: usize = 512;
/// The longest line or message that a reader can wait for.
const MOST_UNREAD: usize = 128 << 10;
/// How much of one side waits for the other to name the protocol.
const MOST_UNRECOGNISED: usize = 16 << 10;

#[derive(Default, Serialize, Deserialize)]
pub struct Session {
    pub app: Option<App>,
    pub found: Found,
    reader: Option<AnyReader>,
    /// These two are by side.
    unread: [ByteBuf; 2],
    is_stopped: [bool; 2],
    /// Whether the reader has handed over, and stays only for the log.
    is_switching: bool,
}

/// Unlike a `Box<dyn Reader>`, it can be saved.
#[derive(Serialize, Deserialize)]
enum AnyReader {
    Http(Box<http::Http>),
    Tls(Box<tls::Tls>),
    Dns(Box<dns::Dns>),
    Quic(Box<quic::Quic>),
    Ssh(Box<ssh::Ssh>),
    Smtp(Box<smtp::Smtp>),
}

impl Deref for AnyReader {
    type Target = dyn Reader;

    fn deref(&self) -> &Self::Target {
        match self {
            Self::Http(reader) => &**reader,
            Self::Tls(reader) => &**reader,
            Self::Dns(reader) => &**reader,
            Self::Quic(reader) => &**reader,
            Self::Ssh(reader) => &**reader,
            Self::Smtp(reader) => &**reader,
        }
    }
}

impl DerefMut for AnyReader {
    fn deref_mut(&mut self) -> &mut Self::Target {
        match self {
            Self::Http(reader) => &mut **reader,
            Self::Tls(reader) => &mut **reader,
            Self::Dns(reader) => &mut **reader,
            Self::Quic(reader) => &mut **reader,
            Self::Ssh(reader) => &mut **reader,
            Self::Smtp(reader) => &mut **reader,
        }
    }
}

fn reader_for(app: App, is_stream: bool) -> Option<AnyReader> {
    Some(match app {
        App::Http => AnyReader::Http(Box::default()),
        App::Tls => AnyReader::Tls(Box::default()),
        App::Dns => AnyReader::Dns(Box::new(dns::Dns::new(is_stream))),
        App::Quic => AnyReader::Quic(Box::default()),
        App::Ssh => AnyReader::Ssh(Box::default()),
        App::Smtp => AnyReader::Smtp(Box::default()),
        _ => return None,
    })
}

impl Session {
    /// For a flow of datagrams whose protocol is known from those before.
    pub fn resume(&mut self, app: App) {
        if self.app.is_none() {
            (self.app, self.reader) = (Some(app), reader_for(app, false));
        }
    }

    /// The client's port comes first.
    pub fn read_datagram(&mut self, side: Side, mut bytes: &[u8], ports: [u16; 2], needs: &Needs, counts: &mut Counts) {
        if self.app.is_none_or(|app| app == App::Failed) && !self.is_stopped[side] {
            let app = detect::in_datagram(bytes, ports);
            (self.app, self.reader, self.is_stopped[side]) = (Some(app), reader_for(app, false), true);
        }
        let mut out = Output { found: &mut self.found, needs, counts };
        if self.reader.as_mut().is_some_and(|reader| reader.read(side, &mut bytes, &mut out) == Next::Fail) {
            counts.add(Count::Unreadable);
        }
    }

    pub fn read_stream(&mut self, side: Side, bytes: &[u8], ports: [u16; 2], needs: &Needs, counts: &mut Counts) {
        if self.app.is_some() && !self.is_switching {
            return self.feed(side, bytes, needs, counts);
        }
        let guess = |side: Side, bytes: &[u8]| detect::in_stream(side, bytes, ports);
        let is_first = self.unread[side].is_empty();
        if !is_first {
            self.unread[side].extend_from_slice(bytes);
        }
        let ours = if is_first { bytes } else { &self.unread[side] };
        let app = match guess(side, ours) {
            Some(App::Failed) if ours.len() > MOST_UNRECOGNISED => App::Failed,
            Some(App::Failed) if guess(1 - side, &self.unread[1 - side]).is_some() => App::Failed,
            Some(App::Failed) | None => return self.unread[side].extend_from_slice(if is_first { bytes } else { &[] }),
            Some(app) => app,
        };
        (self.app, self.reader, self.is_switching) = (Some(app), reader_for(app, true), false);
        self.found = Found::default();
        for ours in [TO_SERVER, TO_CLIENT] {
            let waiting = std::mem::take(&mut self.unread[ours]);
            self.feed(ours, if ours == side && is_first { bytes } else { &waiting }, needs, counts);
        }
    }

    fn feed(&mut self, side: Side, bytes: &[u8], needs: &Needs, counts: &mut Counts) {
        let Some(reader) = self.reader.as_mut().filter(|_| !self.is_stopped[side] && !bytes.is_empty()) else { return };
        let (unread, mut out) = (&mut *self.unread[side], Output { found: &mut self.found, needs, counts });
        let next = if unread.is_empty() {
            let mut rest = bytes;
            let next = reader.read(side, &mut rest, &mut out);
            unread.extend_from_slice(rest);
            next
        } else {
            unread.extend_from_slice(bytes);
            let mut rest = unread.as_slice();
            let next = reader.read(side, &mut rest, &mut out);
            unread.drain(..unread.len() - rest.len());
            next
        };
        // A chunk of the stream can end only where a packet does, and must not cut the next message.
        out.found.has_ended[side] &= unread.is_empty();
        match next {
            Next::More if unread.is_empty() => *unread = Vec::new(),
            Next::More if unread.len() <= MOST_UNREAD => {}
            Next::Switch => {
                self.is_switching = true;
                self.found.open.iter_mut().flat_map(|ours| &mut ours.parts).for_each(|part| part.finish());
            }
            _ => {
                counts.add_if(next != Next::Stop, Count::Unreadable);
                self.end(side, needs, counts);
            }
        }
    }

    /// So many bytes will never come.
    pub fn skip(&mut self, side: Side, len: u64, needs: &Needs, counts: &mut Counts) {
        let len = len + std::mem::take(&mut self.unread[side]).len() as u64;
        let mut out = Output { found: &mut self.found, needs, counts };
        if self.reader.as_mut().is_some_and(|reader| !reader.skip(side, len, &mut out)) {
            self.end(side, needs, counts);
        }
    }

    pub fn end(&mut self, side: Side, needs: &Needs, counts: &mut Counts) {
        let Some(reader) = self.reader.as_mut().filter(|_| !self.is_stopped[side]) else { return };
        let rest = std::mem::take(&mut self.unread[side]);
        reader.end(side, &rest, &mut Output { found: &mut self.found, needs, counts });
        self.is_stopped[side] = true;
        self.found.open.iter_mut().for_each(|ours| ours.parts[side].finish());
    }

    /// Forgets the transactions that the rules are done with. A handshake stays for the log.
    pub fn tidy(&mut self, counts: &mut Counts) {
        let is_handshake = matches!(self.app, Some(App::Tls | App::Quic | App::Ssh));
        let is_stopped = if matches!(self.app, Some(App::Http)) { self.is_stopped } else { [false; 2] };
        self.found.open.retain(|ours| {
            is_handshake
                || (0..2).any(|side| ours.parts[side].is_changed || !(ours.parts[side].is_done() || is_stopped[side]))
        });
        let excess = self.found.open.len().saturating_sub(MOST_OPEN);
        self.found.open.drain(..excess).for_each(|_| counts.add(Count::TransactionEvictions));
        if self.found.open.is_empty() {
            self.found.open = Default::default();
        }
    }

    pub fn memory(&self) -> usize {
        let parts = self.found.open.iter().flat_map(|ours| &ours.parts).map(|part| part.memory());
        let own =
            self.unread.iter().map(|bytes| bytes.capacity()).chain(self.reader.iter().map(|reader| reader.memory()));
        parts.chain(own).sum::<usize>() + self.found.open.capacity() * size_of::<Transaction>()
    }

    pub fn log(&self, transaction: &Transaction, side: Side) -> Map<String, Value> {
        self.reader.as_ref().map(|reader| reader.log(transaction, side)).unwrap_or_default()
    }
}
