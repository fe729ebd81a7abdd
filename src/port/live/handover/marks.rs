//! Marks connections, for firewall rules that keep their packets out of the queue, and reads what conntrack counts.

use std::collections::HashMap;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use libc::c_int;
use nix::errno::Errno;

use super::sighting::{Key, Sighting};
use crate::batch::Outcome;
use crate::port::live::netlink::{ask_netfilter, find, nest};
use crate::port::live::warnings::Warnings;

/// docs/offload.md gives these to users. Each is for the original direction, and then for the replies.
const FORWARDS: [u32; 2] = [0x1000_0000, 0x2000_0000];
const DROPS: [u32; 2] = [0x4000_0000, 0x8000_0000];

// From the kernel's nfnetlink_conntrack.h.
const CHANGE: u16 = 0x100;
const GET: u16 = 0x101;
const NESTED: c_int = libc::NLA_F_NESTED;
const TUPLES: [c_int; 2] = [1, 2];
const MARK: c_int = 8;
const COUNTERS: [c_int; 2] = [9, 10];
const MARK_MASK: c_int = 21;
const HEADER_LEN: usize = 4;

/// A marked connection that brings so many packets all the same meets no rule for its mark.
const MOST_STRAYS: u64 = 256;

/// By then, whatever was queued before a mark has come.
const LONGEST_BACKLOG: Duration = Duration::from_secs(1);

/// One direction of a connection.
struct Marked {
    /// The start of a request about it.
    request: Vec<u8>,
    /// 1 for the replies.
    way: usize,
    /// Packets and bytes.
    counted: [u64; 2],
    /// When it was marked, if packets of the first count may have been in the queue then.
    backlog: Option<Instant>,
    strays: u64,
}

#[derive(Default)]
pub struct Marks {
    marked: HashMap<(Key, usize), Marked>,
    /// For IPv4, and for IPv6.
    lacks_rules: [bool; 2],
}

fn tuple(key: &Key, direction: usize) -> Vec<u8> {
    let (addresses, ports) = key.ends(direction);
    let addresses = match addresses {
        [IpAddr::V4(from), IpAddr::V4(to)] => nest(&[(1, &from.octets()), (2, &to.octets())]),
        [IpAddr::V6(from), IpAddr::V6(to)] => nest(&[(3, &from.octets()), (4, &to.octets())]),
        _ => Vec::new(),
    };
    let ports = nest(&[(1, &[key.protocol()]), (2, &ports[0].to_be_bytes()), (3, &ports[1].to_be_bytes())]);
    nest(&[(1 | NESTED, &addresses), (2 | NESTED, &ports)])
}

fn set_mark(request: &[u8], way: usize, mark: u32) -> nix::Result<()> {
    let change = nest(&[(MARK, &mark.to_be_bytes()), (MARK_MASK, &(FORWARDS[way] | DROPS[way]).to_be_bytes())]);
    ask_netfilter(CHANGE, 0, &[request, &change].concat()).map(drop)
}

/// Its attributes.
fn get(request: &[u8]) -> nix::Result<Vec<u8>> {
    ask_netfilter(GET, 0, request)?
        .first()
        .and_then(|answer| answer.get(HEADER_LEN..))
        .map(Vec::from)
        .ok_or(Errno::EBADMSG)
}

fn counts(connection: &[u8], way: usize) -> Option<[u64; 2]> {
    let number = |field| Some(u64::from_be_bytes(*find(connection, &[COUNTERS[way], field])?.first_chunk()?));
    Some([number(1)?, number(2)?])
}

impl Marks {
    /// Takes our marks off every connection, as an earlier process may have left some.
    pub fn clear_all() -> nix::Result<()> {
        for (way, mark) in
            [FORWARDS, DROPS].iter().flat_map(|marks| marks.map(u32::to_be_bytes).into_iter().enumerate())
        {
            let request = [&[0; HEADER_LEN][..], &nest(&[(MARK, &mark), (MARK_MASK, &mark)])].concat();
            for connection in ask_netfilter(GET, libc::NLM_F_DUMP, &request)? {
                let Some((header, attributes)) = connection.split_at_checked(HEADER_LEN) else { continue };
                let tuple = nest(&[(TUPLES[0] | NESTED, find(attributes, &TUPLES[..1]).unwrap_or_default())]);
                // It may have ended meanwhile.
                let _ = set_mark(&[header, &tuple].concat(), way, 0);
            }
        }
        Ok(())
    }

    /// Does nothing for a flow that conntrack knows by other addresses in both directions, or, unless it `may_overtake`,
    /// while packets wait.
    pub fn mark(&mut self, key: &Key, direction: usize, fate: u8, may_overtake: bool, is_drained: impl Fn() -> bool) {
        if self.lacks_rules[usize::from(key.is_ipv6())] || self.marked.contains_key(&(*key, direction)) {
            return;
        }
        let family = if key.is_ipv6() { libc::AF_INET6 } else { libc::AF_INET };
        let found = (0..2).find_map(|asked| {
            let tuple = tuple(key, asked);
            let request = [&[family as u8, 0, 0, 0][..], &nest(&[(TUPLES[0] | NESTED, &tuple)])].concat();
            let connection = get(&request).ok()?;
            let is_reply = find(&connection, &TUPLES[..1]) != Some(&tuple);
            Some((request, connection, direction ^ asked ^ usize::from(is_reply)))
        });
        let Some((request, connection, way)) = found else { return };
        let Some(counted) = counts(&connection, way) else {
            return Warnings::new("offload").once("accounting", || {
                "a connection has no counters, and so stays in the queue; run `sysctl net.netfilter.nf_conntrack_acct=1`".into()
            });
        };
        // Asked after the count, this shows that the daemon has seen all of it, and none of what still comes.
        let backlog = (!is_drained()).then(Instant::now);
        let mark = if fate == Outcome::DROP { DROPS[way] } else { FORWARDS[way] };
        if (may_overtake || backlog.is_none()) && set_mark(&request, way, mark).is_ok() {
            self.marked.insert((*key, direction), Marked { request, way, counted, backlog, strays: 0 });
        }
    }

    /// For a packet that has come to the daemon, and that conntrack has counted too. Its queue was last empty at `drained`.
    pub fn discount(&mut self, &Sighting { key, direction, is_boundary, .. }: &Sighting, bytes: u64, drained: Instant) {
        let Some(marked) = self.marked.get_mut(&(key, direction)) else { return };
        // What was queued before the mark is in the first count already.
        if !is_boundary && marked.backlog.is_some_and(|since| drained < since && since.elapsed() < LONGEST_BACKLOG) {
            return;
        }
        (marked.counted, marked.strays) = ([marked.counted[0] + 1, marked.counted[1] + bytes], marked.strays + 1);
        if marked.strays != MOST_STRAYS {
            return;
        }
        let mark =
            get(&marked.request).ok().and_then(|it| Some(u32::from_be_bytes(*find(&it, &[MARK])?.first_chunk()?)));
        if mark.unwrap_or(0) & (FORWARDS[marked.way] | DROPS[marked.way]) == 0 {
            self.marked.remove(&(key, direction));
        } else if !std::mem::replace(&mut self.lacks_rules[usize::from(key.is_ipv6())], true) {
            let family = if key.is_ipv6() { "IPv6" } else { "IPv4" };
            log::warn!(
                "offload: marked {family} packets still come to the queue; add the rules of docs/offload.md, and reload"
            );
        }
    }

    /// The packets and bytes that have passed since the last call. Unless it `stays`, they come to the queue again.
    pub fn take_count(&mut self, key: &Key, direction: usize, stays: bool) -> [u64; 2] {
        let Some(marked) = self.marked.get_mut(&(*key, direction)) else { return [0; 2] };
        if !stays {
            let _ = set_mark(&marked.request, marked.way, 0);
        }
        let now = get(&marked.request).ok().and_then(|connection| counts(&connection, marked.way));
        // Where packets still come, the difference is only those that wait in the queue.
        let believed = now.filter(|_| marked.strays < MOST_STRAYS);
        let passed =
            believed.map_or([0; 2], |now| [0, 1].map(|field| now[field].saturating_sub(marked.counted[field])));
        marked.counted = [0, 1].map(|field| marked.counted[field] + passed[field]);
        if !stays || now.is_none() {
            self.marked.remove(&(*key, direction));
        }
        passed
    }

    pub fn try_again(&mut self) {
        self.lacks_rules = [false; 2];
    }
}
