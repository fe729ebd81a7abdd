//! The flows that have matched. A flow and a rule make one record at first, and one with totals when the flow ends.

use std::collections::{BTreeMap, HashMap};
use std::hash::BuildHasher;
use std::net::{IpAddr, SocketAddr};

use serde::{Deserialize, Serialize};

use super::finding::Finding;
use super::notices::{Notice, Notices};
use super::records::Case;
use crate::batch::{Ban, Event, FilterLabel};
use crate::frame::{ICMP, ICMPV6, TCP};
use crate::signatures::Ends;
use crate::signatures::eve_parts::{protocol_name, timestamp};

/// Past this, those that would end first end early.
const MOST_CASES: usize = 1 << 17;
const SYN_OR_RST: u8 = 0x06;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Key {
    /// The lesser end comes first.
    ends: Ends,
    /// Its name's hash, which outlasts a reload.
    filter: u64,
    /// With the effect, where each has a record of its own.
    rule: Option<(u32, u8)>,
}

struct Row {
    case: Case,
    is_logged: bool,
    deadline: u64,
    /// Its place in the queue, which may be earlier than that.
    ticket: (u64, u64),
}

/// For `ctl flows`.
#[derive(Serialize, Deserialize)]
pub struct ListedFlow {
    pub id: u64,
    pub proto: String,
    pub src: SocketAddr,
    pub dst: SocketAddr,
    pub first: String,
    pub last: String,
    pub packets: u64,
    #[serde(flatten)]
    pub finding: Finding,
}

#[derive(Default)]
pub struct FlowLog {
    rows: HashMap<Key, Box<Row>, foldhash::fast::RandomState>,
    /// By time, and then by age.
    queue: BTreeMap<(u64, u64), Key>,
    rows_made: u64,
    /// These two are for the owner to take.
    pub lines: Vec<u8>,
    pub bans: Vec<(Ban, IpAddr)>,
}

impl FlowLog {
    pub fn wants(filter: &FilterLabel) -> bool {
        filter.is_logged || filter.lists_flows
    }

    pub fn add(&mut self, notices: &Notices) {
        let hasher = foldhash::fast::FixedState::default();
        let names: Vec<u64> = notices.filters.iter().map(|filter| hasher.hash_one(&filter.name)).collect();
        for notice in &notices.all {
            self.end_silent(notice.time);
            let (event, filter, ends) = (&notice.event, notices.filter(notice), notice.ends());
            let key = Key {
                ends: ends.on(((ends.addresses[0], ends.ports[0]) > (ends.addresses[1], ends.ports[1])).into()),
                filter: names[usize::from(event.filter)],
                rule: (filter.is_logged || filter.ban.is_some()).then_some((event.rule, event.effect)),
            };
            if self.rows.get(&key).is_some_and(|row| row.deadline < notice.time) {
                self.end(key, "timeout");
            }
            if !self.rows.contains_key(&key) {
                self.open(key, notice, notices);
            }
            let Some(row) = self.rows.get_mut(&key) else { continue };
            // An alert must not hide the drop that follows it.
            if key.rule.is_none() && event.effect != 0 && row.case.finding.action == "none" {
                row.case.finding = Finding::new(notice, notices);
            }
            let (case, is_connected) = (&mut row.case, ends.protocol == TCP && event.tcp_flags & SYN_OR_RST == 0);
            let side = usize::from(case.ends.is_some_and(|first| first != ends));
            case.packets[side] += u64::from(notice.packets);
            case.bytes[side] += u64::from(notice.bytes);
            case.last = case.last.max(notice.time);
            row.deadline = notice.time.saturating_add(filter.timeouts[usize::from(is_connected)].as_nanos() as u64);
            // The other end's packets match only because their flow has.
            let is_guilty =
                side == 0 && event.answer != Event::SILENTLY && (event.rule().is_some() || !filter.runs_signatures);
            let source = event.addresses().map(|(source, _)| source).filter(|_| is_guilty);
            self.bans.extend(filter.ban.clone().zip(source));
        }
    }

    fn open(&mut self, key: Key, notice: &Notice, notices: &Notices) {
        if let Some((_, &oldest)) = self.queue.first_key_value().filter(|_| self.rows.len() >= MOST_CASES) {
            self.end(oldest, "forced");
        }
        let (event, filter) = (&notice.event, notices.filter(notice));
        let case = Case {
            ends: event.addresses().map(|_| notice.ends()),
            icmp: matches!(event.protocol, ICMP | ICMPV6).then_some(event.icmp),
            interface: filter.interfaces.get(usize::from(notices.port)).cloned().flatten(),
            finding: Finding::new(notice, notices),
            first: notice.time,
            last: notice.time,
            packets: [0; 2],
            bytes: [0; 2],
        };
        if filter.is_logged {
            case.write_alert(
                notices.packets_before.map(|before| before + u64::from(event.packet) + 1),
                &mut self.lines,
            );
        }
        self.rows_made += 1;
        let soonest = filter.timeouts[0].min(filter.timeouts[1]).as_nanos() as u64;
        let ticket = (notice.time.saturating_add(soonest), self.rows_made);
        self.queue.insert(ticket, key);
        self.rows.insert(key, Box::new(Row { case, is_logged: filter.is_logged, deadline: ticket.0, ticket }));
    }

    fn end(&mut self, key: Key, reason: &str) {
        let Some(row) = self.rows.remove(&key) else { return };
        self.queue.remove(&row.ticket);
        if row.is_logged {
            row.case.write_totals(reason, &mut self.lines);
        }
    }

    pub fn end_silent(&mut self, now: u64) {
        while let Some(first) = self.queue.first_entry().filter(|first| first.key().0 < now) {
            let key = first.remove();
            match self.rows.get_mut(&key).filter(|row| row.deadline >= now) {
                Some(row) => {
                    row.ticket.0 = row.deadline;
                    self.queue.insert(row.ticket, key);
                }
                None => self.end(key, "timeout"),
            }
        }
    }

    pub fn end_all(&mut self) {
        while let Some((_, key)) = self.queue.pop_first() {
            self.end(key, "shutdown");
        }
    }

    /// The ends of the flow with this id.
    pub fn find(&self, id: u64) -> Option<Ends> {
        self.rows.iter().find(|(_, row)| row.case.ends.is_some() && row.case.id() == id).map(|(key, _)| key.ends)
    }

    pub fn forget(&mut self, ends: Ends) {
        let keys: Vec<Key> = self.rows.keys().filter(|key| key.ends == ends).copied().collect();
        keys.into_iter().for_each(|key| self.end(key, "forced"));
    }

    /// The latest first.
    pub fn list(&self, host: Option<IpAddr>) -> Vec<ListedFlow> {
        let mut cases: Vec<(&Case, Ends)> =
            self.rows.values().filter_map(|row| Some((&row.case, row.case.ends?))).collect();
        cases.retain(|(_, ends)| host.is_none_or(|host| [0, 1].map(|end| ends.address(end)).contains(&host)));
        cases.sort_unstable_by_key(|(case, _)| std::cmp::Reverse((case.last, case.first)));
        let listed = |(case, ends): (&Case, Ends)| ListedFlow {
            id: case.id(),
            proto: protocol_name(ends.protocol),
            src: (ends.address(0), ends.ports[0]).into(),
            dst: (ends.address(1), ends.ports[1]).into(),
            first: timestamp(case.first),
            last: timestamp(case.last),
            packets: case.packets.iter().sum(),
            finding: case.finding.clone(),
        };
        cases.into_iter().map(listed).collect()
    }
}
