//! A packet's way through its flow, and a flow's end.

use std::sync::atomic::Ordering;

use super::state::{Flow, Placed};
use crate::signatures::follow::examiner::{Contents, Examiner};
use crate::signatures::follow::note::Remark;
use crate::signatures::follow::tcp::Segment;
use crate::signatures::index::{Outline, RuleSet};
use crate::signatures::model::{ACK, App, Packet, TCP};

/// A generation that no set of this process has.
const FOREIGN: u32 = u32::MAX;

impl Flow {
    pub fn take_packet(&mut self, packet: &Packet, examiner: &mut Examiner) {
        let (side, set) = (usize::from(packet.end ^ self.client), examiner.set);
        let segment = packet.is_segment().then(|| self.tcp.follow(side, packet, set.settings.picks_up));
        if let Some(Segment::Restart(tcp)) = segment {
            self.expire(examiner);
            *self = Self { tcp, ..Self::between(self.ends.on(1 - side), packet.end ^ 1, packet.time) };
            return self.take_packet(packet, examiner);
        }
        let state = &mut self.state;
        (state.packets[side], state.latest) = (state.packets[side] + 1, packet.time);
        state.bytes[side] += u64::from(packet.wire_len);
        match segment {
            Some(_) => (state.is_established, state.stream_sizes) = (self.tcp.is_established, self.tcp.sizes()),
            None => state.is_established = packet.protocol != TCP && state.packets[1 - side] > 0,
        }
        // A SYN may begin another connection between the same ports.
        let is_bare_syn = matches!(segment, Some(Segment::Rival)) && !packet.has(ACK) && packet.payload.is_empty();
        if let Some(fate) = self.fate.clone().filter(|_| !is_bare_syn) {
            let (action, raised) = (fate.get().copied(), fate.raised.load(Ordering::Relaxed));
            examiner.note(Remark::Follows(fate, raised));
            if let Some(action) = action {
                // What is passed over UDP may yet turn out to be a tunnel.
                if packet.asks_if_lasting && (action.drops() || packet.protocol == TCP) {
                    examiner.note(Remark::Lasts);
                }
                (self.contents, self.memory) = (None, 0);
                return examiner.explain("a rule has dropped or passed the flow");
            }
        }
        if self.generation != set.generation {
            self.take_up_rules(examiner);
        }
        if self.has_had_gap && segment.is_some() {
            self.pass_gaps(1 - side, self.tcp.acked(1 - side), examiner);
        }
        match self.place(side, packet, segment.as_ref(), examiner) {
            Placed::Refused => examiner.note(Remark::Refused),
            placed => {
                let was_encrypted = self.is_encrypted;
                self.examine(side, packet, placed, examiner);
                // A rule for the other side could drop the whole flow, or set a bit for this one.
                let is_quiet = |side: usize| self.quiet[side][1].is_some_and(Outline::is_encrypted);
                let has_no_rules = self.fate.is_none() && is_quiet(0) && is_quiet(1);
                if packet.asks_if_lasting && was_encrypted && has_no_rules {
                    examiner.note(Remark::Lasts);
                }
            }
        }
        if self.contents.is_some() && segment.is_some() {
            if self.has_had_gap {
                self.pass_gaps(side, self.tcp.acked(side), examiner);
            }
            // A forged RST or FIN must not end the search.
            if self.tcp.is_closed() && !set.enforces {
                self.wind_up(examiner);
            }
        }
        if !packet.payload.is_empty() || self.contents.is_none() {
            self.memory = self.contents.as_deref().map_or(0, memory_of);
        }
        if set.explained.is_some() {
            let idle = "the packet brings nothing that it looks at, or it waits for more";
            examiner.explain(match self.state.app {
                _ if self.is_encrypted => "the flow is encrypted",
                Some(App::Failed) => {
                    "the flow's protocol is not recognised, and nothing else that it looks at has come"
                }
                _ => idle,
            });
        }
    }

    /// For a flow that no packet of its own has ended.
    pub fn expire(&mut self, examiner: &mut Examiner) {
        let was_late = std::mem::replace(&mut examiner.is_late, true);
        self.wind_up(examiner);
        (examiner.is_late, self.is_shed) = (was_late, self.ends.protocol == TCP);
    }

    /// For a flow from another process. `same` is that one's generation for the rules of `set`, if it had them.
    pub fn settle_in(&mut self, same: Option<u32>, set: &RuleSet) {
        self.generation = if same == Some(self.generation) { set.generation } else { FOREIGN };
        self.memory = self.contents.as_deref().map_or(0, memory_of);
    }
}

fn memory_of(contents: &Contents) -> usize {
    size_of::<Contents>()
        + contents.session.memory()
        + contents.streams.iter().map(|stream| stream.memory()).sum::<usize>()
}
