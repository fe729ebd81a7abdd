//! Puts a segment in its stream, or refuses it.

use super::state::{Flow, Placed};
use crate::config::Fallback;
use crate::signatures::follow::examiner::Examiner;
use crate::signatures::follow::tcp::Segment;
use crate::signatures::model::{ACK, Count, Packet, RST, Side};

impl Flow {
    pub(super) fn place(
        &mut self,
        side: Side,
        packet: &Packet,
        segment: Option<&Segment>,
        Examiner { set, desk, .. }: &mut Examiner,
    ) -> Placed {
        let (settings, payload) = (&set.settings, packet.payload);
        let mut fault = |count: Count, is_refused: bool| {
            desk.counts.add(count);
            (is_refused && set.enforces).then_some(Placed::Refused)
        };
        let place = match segment {
            Some(Segment::Rival) if packet.has(ACK) || !payload.is_empty() => {
                return fault(Count::Conflicts, true).unwrap_or(Placed::Outside);
            }
            Some(Segment::Midstream) if !packet.has(RST) => {
                return fault(Count::Midstream, settings.flows.drops_midstream).unwrap_or(Placed::Outside);
            }
            Some(Segment::Placed(place)) if !payload.is_empty() && !packet.has(RST) && !self.is_encrypted => *place,
            _ => return Placed::Outside,
        };
        let (drops_past_cap, end, acked) =
            (settings.flows.past_cap == Fallback::Drop, place + payload.len() as i64, self.tcp.acked(side));
        if place >= settings.stream_depth as i64
            || end <= 0
            || (self.contents.is_none() && self.tcp.is_closed() && !set.enforces)
        {
            return Placed::Outside;
        } else if self.is_shed {
            return fault(Count::PastCap, drops_past_cap).unwrap_or(Placed::Outside);
        }
        let (bytes, place) = (&payload[(-place).max(0) as usize..], place.max(0) as u64);
        let bytes = &bytes[..(bytes.len() as u64).min(settings.stream_depth - place) as usize];
        let stream = &mut self.contents.get_or_insert_default().streams[side];
        let before = stream.end();
        // A keep-alive probe may carry any byte.
        if stream.contradicts(place, bytes)
            && !(bytes.len() == 1 && place < acked)
            && let Some(refused) = fault(Count::Conflicts, true)
        {
            return refused;
        }
        let is_full = stream.held() as u64 >= settings.flows.memory_per_flow;
        let is_unchecked = set.enforces && place.max(acked) < stream.base().min(end as u64);
        if (is_unchecked || (is_full && place > before))
            && let Some(refused) = fault(Count::PastCap, drops_past_cap)
        {
            return refused;
        }
        stream.add(place, bytes);
        self.has_had_gap |= place > before;
        Placed::Inside(before, place == before && stream.end() == before + payload.len() as u64)
    }
}
