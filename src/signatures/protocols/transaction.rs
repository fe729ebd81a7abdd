//! A request with its response, or a handshake, as fields.

use std::collections::VecDeque;
use std::ops::Range;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::wire::logged;
use crate::signatures::model::{Counts, Field, Fields, Side};

/// Of one side of a transaction.
const MOST_VALUES: usize = 4096;

/// What the rules need of the readers.
#[derive(Default, Clone, Copy)]
pub struct Needs {
    pub fields: Fields,
    /// By side.
    pub body_limits: [usize; 2],
}

impl Needs {
    pub fn has(&self, field: Field) -> bool {
        self.fields & field.bit() != 0
    }
}

/// How far the rules have got with a part.
#[derive(Default, Serialize, Deserialize)]
pub struct Progress {
    pub is_begun: bool,
    pub values_searched: usize,
    pub body_searched: usize,
    /// The body's length when all rules were last tried.
    pub body_checked: usize,
    /// Rules that may yet match, in order, and those that have or cannot.
    pub candidates: Vec<u32>,
    pub finished: Vec<u32>,
}

impl Progress {
    pub fn finish(&mut self, rule: u32) {
        self.candidates.binary_search(&rule).into_iter().for_each(|at| self.finished.push(self.candidates.remove(at)));
    }
}

/// One side of a transaction.
#[derive(Default, Serialize, Deserialize)]
pub struct Part {
    #[serde(with = "serde_bytes")]
    bytes: Vec<u8>,
    values: Vec<(Field, Range<u32>)>,
    #[serde(with = "serde_bytes")]
    pub body: Vec<u8>,
    /// The fields that lie in the body. One may end past what there is so far.
    pub sections: Vec<(Field, Range<usize>)>,
    /// Those that will get no more values, or bytes.
    pub settled: Fields,
    pub is_changed: bool,
    pub progress: Progress,
}

impl Part {
    pub fn add(&mut self, field: Field, value: &[u8]) {
        self.build(field, |bytes| bytes.extend_from_slice(value));
    }

    pub fn add_number(&mut self, field: Field, number: u64) {
        self.add(field, &number.to_be_bytes());
    }

    /// `write` appends the value.
    pub fn build(&mut self, field: Field, write: impl FnOnce(&mut Vec<u8>)) {
        if self.values.len() < MOST_VALUES {
            let start = self.bytes.len() as u32;
            write(&mut self.bytes);
            self.values.push((field, start..self.bytes.len() as u32));
            self.settle(if field.is_repeated() { 0 } else { field.bit() });
        }
    }

    pub fn reserve(&mut self, bytes: usize, values: usize) {
        self.bytes.reserve(bytes);
        self.values.reserve(values);
    }

    pub fn settle(&mut self, fields: Fields) {
        (self.settled, self.is_changed) = (self.settled | fields, true);
    }

    pub fn finish(&mut self) {
        self.is_changed |= !self.is_done() && !self.is_empty();
        self.settled = Fields::MAX;
    }

    pub fn is_done(&self) -> bool {
        self.settled == Fields::MAX
    }

    pub fn is_empty(&self) -> bool {
        self.values.is_empty() && self.sections.is_empty()
    }

    /// Those outside the body, from the one with this number on.
    pub fn values_from(&self, first: usize) -> impl ExactSizeIterator<Item = (Field, &[u8])> {
        self.values[first..].iter().map(|(field, at)| (*field, &self.bytes[at.start as usize..at.end as usize]))
    }

    pub fn section(&self, at: &Range<usize>) -> &[u8] {
        self.body.get(at.start..at.end.min(self.body.len())).unwrap_or_default()
    }

    pub fn all(&self, field: Field) -> impl Iterator<Item = &[u8]> {
        let values = self.values.iter().filter(move |(ours, _)| *ours == field);
        let sections = self.sections.iter().filter(move |(ours, _)| *ours == field);
        let values = values.map(|(_, at)| &self.bytes[at.start as usize..at.end as usize]);
        values.chain(sections.map(|(_, at)| self.section(at)))
    }

    pub fn get(&self, field: Field) -> Option<&[u8]> {
        self.all(field).next()
    }

    pub fn number(&self, field: Field) -> Option<u64> {
        Some(u64::from_be_bytes(self.get(field)?.try_into().ok()?))
    }

    /// Those of the fields that it has, under their keys in the log.
    pub fn logged(&self, keys: &[(&str, Field)]) -> Map<String, Value> {
        keys.iter().filter_map(|(key, field)| Some(((*key).to_owned(), logged(self.get(*field)?)))).collect()
    }

    pub fn memory(&self) -> usize {
        self.bytes.capacity() + self.body.capacity() + 12 * self.values.capacity() + 24 * self.sections.capacity()
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct Transaction {
    /// Counts from 0 in each flow.
    pub id: u64,
    pub parts: [Part; 2],
}

/// All that a flow's reader has found and the rules are not done with.
#[derive(Default, Serialize, Deserialize)]
pub struct Found {
    pub open: VecDeque<Transaction>,
    pub made: u64,
    /// By side: whether a message has ended since the rules last looked.
    pub has_ended: [bool; 2],
    /// Whether the rest of the flow is encrypted.
    pub is_encrypted: bool,
}

/// What a reader works with.
pub struct Output<'a> {
    pub found: &'a mut Found,
    pub needs: &'a Needs,
    pub counts: &'a mut Counts,
}

impl Found {
    pub fn get(&mut self, id: u64) -> Option<&mut Transaction> {
        let at = self.open.binary_search_by_key(&id, |ours| ours.id).ok()?;
        self.open.get_mut(at)
    }

    pub fn part(&mut self, id: u64, side: Side) -> Option<&mut Part> {
        Some(&mut self.get(id)?.parts[side])
    }
}

impl Output<'_> {
    pub fn begin(&mut self) -> &mut Transaction {
        let Found { open, made, .. } = &mut *self.found;
        open.reserve_exact(usize::from(open.is_empty()));
        open.push_back(Transaction { id: *made, ..Transaction::default() });
        *made += 1;
        let last = open.len() - 1;
        &mut open[last]
    }

    /// For a protocol whose flows are one transaction each. `None` once the rules are done with it.
    pub fn only(&mut self, side: Side) -> Option<&mut Part> {
        if self.found.made == 0 {
            self.begin();
        }
        self.found.part(0, side)
    }
}

/// How a reader's turn has ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Next {
    /// It is shown what it has left again, with more.
    More,
    /// The rest of the flow is another protocol's.
    Switch,
    /// The rest of this side is of no use to it.
    Stop,
    /// Likewise, as it makes no sense.
    Fail,
}

pub trait Reader: Send {
    /// Takes what it can off the front of a stream's bytes, or of a datagram.
    fn read(&mut self, side: Side, bytes: &mut &[u8], out: &mut Output) -> Next;

    /// So many bytes will never come. Returns whether it can go on.
    fn skip(&mut self, _side: Side, _len: u64, _out: &mut Output) -> bool {
        false
    }

    /// The side has ended with these bytes unread.
    fn end(&mut self, _side: Side, _rest: &[u8], _out: &mut Output) {}

    /// What it holds beside the transactions.
    fn memory(&self) -> usize {
        0
    }

    /// What the log says of one of its transactions, for an alert on this side.
    fn log(&self, transaction: &Transaction, side: Side) -> Map<String, Value>;
}
