//! Fragmented datagrams: their ports and, where the chain has a stream filter, their bytes.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use super::array::{Array, Leaf};
use super::held::{Directory, Held, Needs};
use super::pages::Pages;
use super::tracked::{FIN, Kind, Piece, SYN, TCP};
use super::ways::{Claim, Timeouts, Ways, bucket_of, mix};
use crate::error::Result;
use crate::filter::FLOWS_PER_BUCKET;
use crate::kernel::FlowPlan;
use crate::kernel::records::{Answer, Fault, Fragment, NONE, flag};

const TCP_HEADER: u64 = 20;
/// How many bytes of other fragments a datagram's pieces may take in.
const MOST_ANSWERED: u32 = 256 << 10;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Datagram {
    directory: Directory,
    born: u64,
    /// 0 until the last fragment is seen.
    total: u32,
    top: u32,
    /// After IPv6's extension headers.
    transport_at: u32,
    answered: u32,
    ports: [u16; 2],
    /// Those of an answer: 0 until the first fragment is seen.
    flags: u16,
    header_len: u16,
    protocol: u8,
    is_whole: u8,
    /// Whether it may have been evicted before.
    is_doubtful: u8,
    /// Whether a packet has brought the whole of it to the filters.
    is_shown: u8,
    unused: [u8; 4],
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Bucket {
    ways: Ways,
    /// The deadline of the last datagram to be evicted before it was whole.
    shaken_until: u64,
    datagrams: [Datagram; FLOWS_PER_BUCKET],
}

/// A fragment, with what its datagram says about it.
pub struct Joined {
    pub answer: Answer,
    pub piece: Piece,
    pub fault: Fault,
    pub is_first: bool,
    /// Its datagram's bucket, way and id.
    home: (usize, usize, u64),
}

/// What fragments are joined with.
pub struct Surroundings<'a> {
    pub plan: &'a FlowPlan,
    pub batch: &'a [u8],
    pub spill: &'a mut Vec<u8>,
}

pub struct Datagrams {
    buckets: Array<Bucket>,
    /// `None` for a chain that holds no bytes.
    pages: Option<Pages>,
    made: u64,
}

impl Datagrams {
    pub fn buckets_for(plan: &FlowPlan) -> usize {
        (plan.settings.size / 16).max(4096) / FLOWS_PER_BUCKET
    }

    pub fn new(buckets: usize, key: &str, pages: Option<Pages>) -> Result<Self> {
        Ok(Self { buckets: Array::new(buckets, key)?, pages, made: 0 })
    }

    pub fn clear(&mut self) {
        self.buckets.clear();
        self.pages.iter_mut().for_each(Pages::clear);
        self.made = 0;
    }

    pub fn visit_leaves(&mut self, visit: &mut dyn FnMut(Leaf)) {
        let Self { buckets, pages, made } = self;
        [buckets.leaf(), Leaf::Number(made)].into_iter().for_each(&mut *visit);
        pages.iter_mut().for_each(|pages| pages.visit_leaves(visit));
    }

    /// The fragment's places must lie within the batch.
    pub fn join(&mut self, packet: u32, now: u64, fragment: &Fragment, around: &mut Surroundings) -> Joined {
        let (timeouts, number) = (Timeouts::from(&around.plan.settings), bucket_of(fragment.key, self.buckets.len()));
        let bucket = &mut self.buckets.all()[number];
        let mut pages = self.pages.as_mut();
        pages.iter_mut().for_each(|pages| pages.set_time(now, timeouts.tcp));
        // The datagram that was evicted before it was whole may be this one.
        let is_doubtful = bucket.shaken_until.wrapping_sub(now) <= timeouts.plain + 4;
        let (way, claim) = bucket.ways.claim(fragment.key, now, timeouts);
        let (datagram, mut answer) = (&mut bucket.datagrams[way], Answer::about(packet));
        if claim != Claim::Found {
            self.made += 1;
            let (id, born) = (mix(fragment.key, self.made), pages.as_ref().map_or(0, |pages| pages.clock()));
            *datagram =
                Datagram { directory: Directory::new(id), born, is_doubtful: is_doubtful.into(), ..Zeroable::zeroed() };
        }
        if let Claim::Evicted(rank) = claim {
            bucket.shaken_until = if rank > 0 { bucket.ways.deadline(way) } else { bucket.shaken_until };
            answer.flags = flag::EVICTED_DATAGRAM;
        }

        let (source, len, earlier) = (fragment.payload, fragment.payload_len, *datagram);
        let mut piece = Piece { source, len, kind: Kind::Adrift, continues: true, ..Piece::default() };
        let mut fault = if pages.is_none() || datagram.fits(fragment) { Fault::None } else { Fault::Conflict };
        if fragment.offset == 0 && fragment.transport != NONE && fault == Fault::None {
            datagram.note_first(fragment);
        }
        if let Some(pages) = pages.take().filter(|_| fault == Fault::None) {
            let mut held = Held::new(pages, datagram.directory);
            let run = datagram.hold(&mut held, fragment, around.batch);
            // With no flow to carry its verdict, a fragment that is sent again must be judged again.
            let completes = datagram.is_whole != 0 && (datagram.is_shown == 0 || around.plan.own().is_some());
            let cut = run.and_then(|run| match around.plan.stage {
                Some(_) if completes => datagram.whole(&mut held, around.plan, around.spill),
                Some(_) => Ok(piece),
                None => datagram.cut(&mut held, fragment, run, completes, around.plan, around.spill),
            });
            (piece, fault) = cut.map_or_else(|fault| (piece, fault), |piece| (piece, Fault::None));
            datagram.is_shown |= u8::from(piece.is_whole);
        }
        // A false first fragment must not leave its ports behind.
        if fault == Fault::Conflict {
            *datagram = earlier;
        }
        // Refused fragments must not keep alive what refuses them.
        if fault == Fault::None || claim != Claim::Found {
            // Where nothing is dropped, no fragment is sent again, and its id may serve another datagram.
            let is_done = piece.is_whole && around.plan.stage.as_ref().is_some_and(|stage| !stage.set.enforces);
            bucket.ways.set_deadline(
                way,
                now,
                if is_done { 0 } else { timeouts.plain },
                u8::from(datagram.is_whole == 0 && fault == Fault::None),
            );
        }
        let mut joined =
            Joined { answer, piece, fault, is_first: fragment.offset == 0, home: (number, way, datagram.directory.id) };
        if joined.is_first {
            (joined.answer.ports, joined.answer.protocol) = (fragment.ports, fragment.protocol);
        }
        self.lend_ports(&mut joined);
        joined
    }

    /// Gives a later fragment its datagram's ports, if those are known by now.
    pub fn lend_ports(&mut self, Joined { answer, is_first, home: (bucket, way, id), .. }: &mut Joined) {
        let datagram = &self.buckets.all()[*bucket].datagrams[*way];
        if !*is_first && answer.flags & flag::KNOWS_FIRST == 0 && datagram.directory.id == *id {
            (answer.flags, answer.ports, answer.protocol) =
                (answer.flags | datagram.flags, datagram.ports, datagram.protocol);
        }
    }
}

/// Its share of the datagram.
fn extent(fragment: &Fragment) -> Range<u64> {
    let len = (fragment.payload + fragment.payload_len).saturating_sub(fragment.start);
    fragment.offset.into()..u64::from(fragment.offset) + u64::from(len)
}

fn is_last(fragment: &Fragment) -> bool {
    fragment.has_more == 0 && fragment.is_truncated == 0
}

impl Datagram {
    /// Whether the fragment can be read in only one way beside those before it, as far as their headers tell.
    fn fits(&self, fragment: &Fragment) -> bool {
        let (to, transport_at) = (extent(fragment).end, fragment.transport.wrapping_sub(fragment.start));
        // Without its ports, the rest of the datagram would join the wrong flow.
        let lacks_ports =
            fragment.transport == NONE || (fragment.is_truncated == 0 && to < u64::from(transport_at) + 8);
        let is_another = self.flags != 0 && (fragment.protocol, transport_at) != (self.protocol, self.transport_at);
        if fragment.start == NONE || (fragment.offset == 0 && (lacks_ports || is_another)) {
            return false;
        }
        match u64::from(self.total) {
            0 => !is_last(fragment) || to >= self.top.into(),
            total => to <= total && (!is_last(fragment) || to == total),
        }
    }

    fn note_first(&mut self, fragment: &Fragment) {
        self.flags = flag::KNOWS_FIRST | if fragment.has_ports != 0 { flag::HAS_PORTS } else { 0 };
        (self.protocol, self.ports) = (fragment.protocol, fragment.ports);
        self.transport_at = fragment.transport.wrapping_sub(fragment.start);
        self.header_len = fragment.payload.wrapping_sub(fragment.transport) as u16;
    }

    /// Copies the fragment's bytes, and returns the run of held bytes that they are then part of.
    fn hold(&mut self, held: &mut Held, fragment: &Fragment, batch: &[u8]) -> std::result::Result<Range<u64>, Fault> {
        let (own, total) = (extent(fragment), u64::from(self.total));
        let bytes =
            batch.get(fragment.start as usize..(fragment.payload + fragment.payload_len) as usize).unwrap_or_default();
        let needs = |is_whole: u8| Needs { history_to: if is_whole != 0 { u64::MAX } else { 0 }, ..Needs::default() };
        if self.is_doubtful != 0 || (self.is_whole != 0 && held.until(0..total) < total) {
            return Err(Fault::PastCap);
        } else if held.differs(own.start, bytes) {
            return Err(Fault::Conflict);
        }
        held.write(own.start, bytes, self.top.into(), needs(self.is_whole));
        (self.directory, self.top) = (held.directory, self.top.max(own.end as u32));
        self.total = if is_last(fragment) { own.end as u32 } else { self.total };
        let run = held.since(0..own.start)..held.until(own.end..self.top.into());
        if self.is_whole == 0 && held.pages.may_have_lost(self.born) {
            return Err(Fault::PastCap);
        } else if self.is_whole == 0 && self.total != 0 && run == (0..self.total.into()) {
            self.is_whole = 1;
            held.review(run.clone(), needs(1));
        }
        // Repeating a tiny fragment must not use up the spill, which all datagrams share.
        let answered = self.answered + if run.start == 0 { (run.end - own.end) as u32 / 64 * 64 } else { 0 };
        self.answered = Some(answered).filter(|answered| *answered <= MOST_ANSWERED).ok_or(Fault::PastCap)?;
        Ok(run)
    }

    /// All of it, from its transport header on.
    fn whole(&self, held: &mut Held, plan: &FlowPlan, spill: &mut Vec<u8>) -> std::result::Result<Piece, Fault> {
        let (source, len) = (spill.len() as u32, self.total.saturating_sub(self.transport_at));
        if spill.len() + len as usize > plan.spill_size {
            return Err(Fault::PastCap);
        }
        held.read((self.total - len).into()..self.total.into(), spill);
        Ok(Piece { source, len, is_spilled: true, is_whole: true, ..Piece::default() })
    }

    /// A fragment that is joined to its datagram's header answers for every byte from its own to the end of the run.
    /// Those after it came while their place was unknown, and cannot be delivered without it.
    fn cut(
        &self,
        held: &mut Held,
        fragment: &Fragment,
        run: Range<u64>,
        completes: bool,
        plan: &FlowPlan,
        spill: &mut Vec<u8>,
    ) -> std::result::Result<Piece, Fault> {
        let (own, header, is_tcp) = (extent(fragment), u64::from(self.transport_at), self.protocol == TCP);
        let rules = || plan.streams.iter().flatten();
        let reach = rules().map(|rules| rules.reach).max().unwrap_or(0);
        let mut tcp = Vec::new();
        if is_tcp && run.start == 0 && run.end >= header + TCP_HEADER {
            held.read(header..header + TCP_HEADER, &mut tcp);
        }
        let header_len =
            if is_tcp { tcp.get(12).map_or(TCP_HEADER, |len| u64::from(len / 16 * 4)) } else { self.header_len.into() };
        let (payload, near) = (header + header_len, run.start.max(own.start.saturating_sub(reach)));
        let mut piece = Piece { kind: Kind::Adrift, continues: true, ..Piece::default() };
        let part = if run.start > 0 || self.flags == 0 || (is_tcp && header_len < TCP_HEADER) {
            near..run.end.min(own.end + reach)
        } else if run.end < payload {
            run.end..run.end
        } else {
            piece.is_whole = completes && !is_tcp && rules().any(|rules| rules.most_unread > 0);
            let from = payload.max(if is_tcp {
                own.start
            } else if piece.is_whole {
                0
            } else {
                near
            });
            (piece.kind, piece.continues, piece.seq) = (Kind::Datagram, self.is_whole == 0, (from - payload) as u32);
            from..run.end
        };
        if let (Kind::Datagram, [_, _, _, _, a, b, c, d, e, f, g, h, _, flags, ..]) = (piece.kind, tcp.as_slice()) {
            let is_start = piece.seq == 0;
            let skipped = piece.seq + u32::from(!is_start && flags & SYN != 0);
            piece.tcp_flags = flags & !if is_start { 0 } else { SYN } & !if piece.continues { FIN } else { 0 };
            piece.seq = u32::from_be_bytes([*a, *b, *c, *d]).wrapping_add(skipped);
            (piece.kind, piece.ack) = (Kind::Segment, u32::from_be_bytes([*e, *f, *g, *h]));
        }

        piece.len = (part.end - part.start) as u32;
        if part.start >= own.start && part.end <= own.end {
            piece.source = fragment.start + (part.start - own.start) as u32;
        } else if spill.len() + piece.len as usize > plan.spill_size {
            return Err(Fault::PastCap);
        } else {
            (piece.source, piece.is_spilled) = (spill.len() as u32, true);
            held.read(part, spill);
        }
        Ok(piece)
    }
}
