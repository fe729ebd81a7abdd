//! The table of connections whose openings are read. Packets that open nothing take no room in it.

use bytemuck::{Pod, Zeroable};

use crate::batch::prefetch;
use crate::filter::records::OPENINGS_PER_BUCKET;
use crate::flow::stream::Stream;
use crate::flow::tracked::Tracked;
use crate::flow::ways::{Claim, Timeouts, Ways, bucket_of};
use crate::quic::Keys;

/// The bits of [`Connection::state`].
pub mod state {
    pub const SAW_SYN: u16 = 1 << 0;
    pub const SAW_SERVER: u16 = 1 << 1;
    pub const SAW_OTHER_SYN: u16 = 1 << 2;
    /// The server has been heard.
    pub const IS_ACKED: u16 = 1 << 3;
    /// The server is behind another port than the client.
    pub const HAS_TWO_PORTS: u16 = 1 << 4;
    /// Nothing more is to be read.
    pub const IS_FINISHED: u16 = 1 << 5;
    /// The filter has been called for it, so only the device knows its verdict.
    pub const IS_TOLD: u16 = 1 << 6;
    /// The server has not answered the latest bytes that the filter was given. They may have been dropped.
    pub const IS_UNANSWERED: u16 = 1 << 7;
    pub const HAS_MATCHED: u16 = 1 << 8;
    /// By the server.
    pub const IS_CLOSED: u16 = 1 << 9;
    /// It began with a TLS hello, and the client has gone on to send application data.
    pub const HAS_HELLO: u16 = 1 << 10;
    pub const IS_ENCRYPTED: u16 = 1 << 11;
}

/// Why a connection should stay. Those with less reason are evicted first.
#[derive(Clone, Copy)]
enum Worth {
    Finished,
    Expected,
    MayHaveMatched,
    Needed,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Connection {
    /// The slot's latest answer that calls the filter, if that answer has this slot.
    pub latest: u32,
    pub state: u16,
    /// The side that is read, and its port.
    pub client: u8,
    pub port: u8,
    /// TCP's sequence numbers: of the first byte, after a later SYN that may be false, and as the server has acknowledged.
    pub start: u32,
    pub other_start: u32,
    pub acked: u32,
    /// QUIC's.
    pub keys: Keys,
    pub server_keys: Keys,
    unused: u32,
    pub next_number: u64,
    /// Nothing from this position on matters.
    pub end: u64,
    pub stream: Stream,
}

impl Connection {
    pub fn is(&self, state: u16) -> bool {
        self.state & state != 0
    }

    pub fn set(&mut self, state: u16, is_so: bool) {
        self.state = if is_so { self.state | state } else { self.state & !state };
    }

    /// Where the two ends are behind different ports, a server's packet that comes by the client's is forged.
    pub fn believes_server(&self, port: u8) -> bool {
        port != self.port || !self.is(state::HAS_TWO_PORTS)
    }

    pub fn hear_server(&mut self, port: u8) {
        self.state |= state::IS_ACKED | if port != self.port { state::HAS_TWO_PORTS } else { 0 };
    }

    fn worth(&self) -> Worth {
        // Were it forgotten, the rest of a name could follow, or a packet that was dropped could come again.
        let is_under_way = !self.is(state::IS_FINISHED) || (self.is(state::IS_UNANSWERED) && self.is(state::IS_ACKED));
        match self {
            _ if self.is(state::HAS_MATCHED) => Worth::Needed,
            _ if self.is(state::IS_TOLD) && is_under_way && !self.is(state::IS_CLOSED) => Worth::Needed,
            _ if self.is(state::IS_TOLD) => Worth::MayHaveMatched,
            _ if self.is(state::IS_FINISHED) => Worth::Finished,
            _ => Worth::Expected,
        }
    }
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Bucket {
    ways: Ways<OPENINGS_PER_BUCKET>,
    connections: [Connection; OPENINGS_PER_BUCKET],
}

/// One shard's buckets.
pub struct Connections<'a> {
    pub buckets: &'a mut [Bucket],
    /// Where they start in the whole table, and how many that has.
    pub first: usize,
    pub all: usize,
    pub timeouts: Timeouts,
    pub window: u32,
}

impl Connections<'_> {
    #[inline]
    pub fn prefetch(&self, key: u64) {
        if let Some(bucket) = self.buckets.get(bucket_of(key, self.all).wrapping_sub(self.first)) {
            prefetch(&bucket.ways);
        }
    }

    #[inline(always)]
    pub fn may_have(&self, key: u64) -> bool {
        self.buckets.get(bucket_of(key, self.all).wrapping_sub(self.first)).is_some_and(|bucket| bucket.ways.has(key))
    }

    pub fn forget(&mut self, key: u64) {
        let bucket = self.buckets.get_mut(bucket_of(key, self.all).wrapping_sub(self.first));
        bucket.into_iter().for_each(|bucket| bucket.ways.forget(key));
    }

    #[inline]
    pub fn bucket_for(&mut self, packet: &Tracked) -> Option<PacketsBucket<'_>> {
        let (key, now, number) = (packet.key, packet.timestamp, bucket_of(packet.key, self.all));
        let bucket = self.buckets.get_mut(number.wrapping_sub(self.first)).filter(|_| key != 0)?;
        let first_slot = (number * OPENINGS_PER_BUCKET) as u32;
        Some(PacketsBucket { bucket, first_slot, key, now, timeouts: self.timeouts, window: self.window })
    }
}

/// A bucket as one packet finds it.
pub struct PacketsBucket<'a> {
    bucket: &'a mut Bucket,
    first_slot: u32,
    key: u64,
    now: u64,
    timeouts: Timeouts,
    /// How far past a gap bytes are expected.
    pub window: u32,
}

impl PacketsBucket<'_> {
    /// The way of the latest connection with the packet's addresses and ports.
    #[inline]
    pub fn latest(&self) -> Option<usize> {
        self.bucket.ways.find(self.key, self.now, self.timeouts).next()
    }

    /// With the earlier ones, which QUIC tells apart by their keys.
    pub fn all(&self) -> impl Iterator<Item = usize> {
        self.latest().into_iter().chain(self.bucket.ways.find(self.key & !1, self.now, self.timeouts))
    }

    pub fn get(&self, way: usize) -> &Connection {
        &self.bucket.connections[way]
    }

    /// With its slot.
    #[inline]
    pub fn get_mut(&mut self, way: usize) -> (u32, &mut Connection) {
        (self.first_slot + way as u32, &mut self.bucket.connections[way])
    }

    /// Makes room for a new latest one, and says whether that has cost one that mattered. `None` if all are needed and
    /// must stay.
    pub fn claim(&mut self, keeps_needed: bool) -> Option<(usize, bool)> {
        let (earlier, ways) = (self.latest(), &mut self.bucket.ways);
        // A flow's key is odd.
        earlier.into_iter().for_each(|way| ways.set_key(way, self.key & !1));
        let (way, claim) = ways.choose(self.key, self.now, self.timeouts);
        if keeps_needed && claim == Claim::Evicted(Worth::Needed as u8) {
            earlier.into_iter().for_each(|way| ways.set_key(way, self.key));
            return None;
        }
        ways.set_key(way, self.key);
        Some((way, matches!(claim, Claim::Evicted(rank) if rank > Worth::Finished as u8)))
    }

    /// Notes a packet, after it has changed the connection.
    #[inline]
    pub fn touch(&mut self, way: usize) {
        let rank = self.bucket.connections[way].worth() as u8;
        self.bucket.ways.set_deadline(way, self.now, self.timeouts.tcp, rank);
    }
}
