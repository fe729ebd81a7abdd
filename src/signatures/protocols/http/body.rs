//! Takes a message's body out of its framing.

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::coding::{Coding, Decoded};
use super::head::Headers;
use crate::signatures::model::{Count, Counts, Field, Side, TO_SERVER};
use crate::signatures::protocols::mime::Multipart;
use crate::signatures::protocols::transaction::{Needs, Part};
use crate::signatures::protocols::wire::{chomp, find_nocase, line};

/// A stated length is believed only so far in advance.
const MOST_RESERVED: u64 = 16 << 10;
const MOST_TRAILER_BYTES: usize = 16 << 10;

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Framing {
    /// With how many bytes are left.
    Length(u64),
    UntilClose,
    ChunkSize,
    Chunk(u64),
    Trailers,
}

impl Framing {
    /// `None` if the headers do not say.
    pub fn of(headers: &Headers) -> Option<Self> {
        if headers.get(b"transfer-encoding").is_some_and(|value| find_nocase(value, b"chunked").is_some()) {
            return Some(Self::ChunkSize);
        }
        let digits = headers.get(b"content-length")?.iter().skip_while(|byte| !byte.is_ascii_digit());
        leading_number(digits, 10).map(Self::Length)
    }
}

fn leading_number<'a>(text: impl Iterator<Item = &'a u8>, radix: u32) -> Option<u64> {
    let digits = text.map_while(|byte| char::from(*byte).to_digit(radix)).map(u64::from);
    digits.reduce(|sum, digit| sum.saturating_mul(radix.into()).saturating_add(digit))
}

#[derive(Serialize, Deserialize)]
pub struct Body {
    framing: Framing,
    coding: Option<Coding>,
    /// For a body that is compressed twice: the coding to undo first, and what that has given.
    outer: Option<Box<(Coding, ByteBuf)>>,
    /// Whether its sender waits for a status of 100, and has sent none of it.
    pub is_held_back: bool,
    #[serde(with = "serde_bytes")]
    pub trailers: Vec<u8>,
    multipart: Option<Multipart>,
    /// 0 once nothing more is kept.
    limit: usize,
}

impl Body {
    pub fn new(side: Side, framing: Framing, headers: &Headers, part: &mut Part, needs: &Needs) -> Self {
        let is_wanted = [Field::FileData, Field::FileName].iter().any(|field| needs.has(*field))
            || (side == TO_SERVER && needs.has(Field::RequestBody));
        let limit = if is_wanted { needs.body_limits[side] } else { 0 };
        let multipart = headers.get(b"content-type").filter(|_| side == TO_SERVER).and_then(Multipart::new);
        let is_upload = matches!(part.get(Field::Method), Some(b"POST" | b"PUT")) && multipart.is_none();
        part.sections.extend((side == TO_SERVER).then_some((Field::RequestBody, 0..usize::MAX)));
        part.sections.extend((side != TO_SERVER || is_upload).then_some((Field::FileData, 0..usize::MAX)));
        if let Framing::Length(len) = framing {
            part.body.reserve_exact(limit.min(len.min(MOST_RESERVED) as usize));
        }
        let names = headers.get(b"content-encoding").into_iter().flat_map(|names| names.split(|byte| *byte == b','));
        let mut codings = names.filter_map(|name| Coding::named(name.trim_ascii()));
        let (coding, outer) = (codings.next(), codings.next().map(|outer| Box::new((outer, ByteBuf::new()))));
        let is_held_back = side == TO_SERVER && headers.get(b"expect").is_some();
        Self { framing, coding, outer, is_held_back, trailers: Vec::new(), multipart, limit }
    }

    pub fn keep_no_more(&mut self) {
        (self.limit, self.coding, self.outer) = (0, None, None);
    }

    pub fn keep(&mut self, bytes: &[u8], part: &mut Part, counts: &mut Counts) {
        if self.limit == 0 || bytes.is_empty() {
            return;
        }
        let Some(mut outer) = self.outer.take() else { return self.keep_inner(bytes, part, counts) };
        let (coding, between) = &mut *outer;
        let known = between.len();
        let decoded = coding.decode(bytes, between, self.limit);
        self.keep_inner(&between[known..], part, counts);
        counts.add_if(self.limit > 0 && between.len() >= self.limit, Count::DecompressionCapped);
        match decoded {
            Decoded::Fine if between.len() < self.limit => self.outer = Some(outer),
            Decoded::Plain => {}
            _ => self.limit = 0,
        }
    }

    fn keep_inner(&mut self, bytes: &[u8], part: &mut Part, counts: &mut Counts) {
        let mut has_ended = false;
        match self.coding.as_mut().map(|coding| coding.decode(bytes, &mut part.body, self.limit)) {
            None => part.body.extend_from_slice(&bytes[..bytes.len().min(self.limit - part.body.len())]),
            Some(Decoded::Fine) => {}
            Some(Decoded::Plain) => self.coding = None,
            Some(Decoded::Ended) => has_ended = true,
        }
        part.is_changed = true;
        self.multipart.iter_mut().for_each(|multipart| multipart.go_on(part));
        if part.body.len() >= self.limit {
            counts.add(if self.coding.is_some() { Count::DecompressionCapped } else { Count::BodiesPastLimit });
        }
        if has_ended || part.body.len() >= self.limit {
            (self.limit, self.coding) = (0, None);
            part.settle(Field::RequestBody.bit() | Field::FileData.bit());
        }
    }

    /// Returns whether the body has ended.
    pub fn read(&mut self, bytes: &mut &[u8], part: &mut Part, counts: &mut Counts) -> bool {
        self.is_held_back = false;
        loop {
            let mut take = |this: &mut Self, left: u64| {
                let piece = bytes.split_off(..left.min(bytes.len() as u64) as usize).unwrap_or_default();
                this.keep(piece, part, counts);
                left - piece.len() as u64
            };
            self.framing = match self.framing {
                Framing::Length(0) => return true,
                Framing::Chunk(0) => Framing::ChunkSize,
                Framing::Length(left) => Framing::Length(take(self, left)),
                Framing::Chunk(left) => Framing::Chunk(take(self, left)),
                Framing::UntilClose => return take(self, u64::MAX) == 0,
                Framing::ChunkSize | Framing::Trailers => {
                    let Some(text) = line(bytes) else { return false };
                    match (self.framing, chomp(text).trim_ascii_start()) {
                        (Framing::Trailers, []) => return true,
                        (Framing::Trailers, _) if self.trailers.len() < MOST_TRAILER_BYTES => {
                            self.trailers.extend_from_slice(text);
                            self.framing
                        }
                        (Framing::Trailers, _) | (_, []) => self.framing,
                        (_, size) => match leading_number(size.iter(), 16) {
                            Some(0) => Framing::Trailers,
                            Some(len) => Framing::Chunk(len),
                            // The server says "chunked" and sends no chunks.
                            None => {
                                self.keep(text, part, counts);
                                Framing::UntilClose
                            }
                        },
                    }
                }
            };
            if bytes.is_empty() {
                return self.framing == Framing::Length(0);
            }
        }
    }

    /// Returns whether the missing bytes all lie within the body.
    pub fn skip(&mut self, len: u64) -> bool {
        if self.coding.take().is_some() {
            self.limit = 0;
        }
        match &mut self.framing {
            Framing::Length(left) | Framing::Chunk(left) => left.checked_sub(len).map(|rest| *left = rest).is_some(),
            framing => *framing == Framing::UntilClose,
        }
    }

    pub fn memory(&self) -> usize {
        let outer = self.outer.as_deref().map_or(0, |(coding, between)| coding.memory() + between.capacity());
        self.coding.as_ref().map_or(0, Coding::memory) + outer + self.trailers.capacity()
    }
}
