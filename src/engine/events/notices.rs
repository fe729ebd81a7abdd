//! A batch's events, with what is needed of it after it has gone.

use std::sync::Arc;

use crate::batch::{Batch, Event, Fields, FilterLabel, Framing};
use crate::signatures::Ends;

pub struct Notice {
    pub event: Event,
    pub time: u64,
    /// An event stands for many where the kernel has taken the flow over, and their bytes are not known.
    pub packets: u32,
    pub bytes: u32,
    /// What the chain has made of the packet.
    pub fate: u8,
}

impl Notice {
    pub fn ends(&self) -> Ends {
        ends_of(&self.event)
    }
}

pub fn ends_of(&Event { src, dst, src_port, dst_port, protocol, ip_version, .. }: &Event) -> Ends {
    let addresses = [src, dst].map(|[high, low]| u128::from(high) << 64 | u128::from(low));
    Ends { addresses, ports: [src_port, dst_port], protocol, is_v6: ip_version == 6 }
}

pub struct Notices {
    pub all: Vec<Notice>,
    pub fields: Fields,
    pub filters: Arc<[FilterLabel]>,
    pub port: u8,
    /// For packets from a capture: how many came before the batch.
    pub packets_before: Option<u64>,
}

impl Notices {
    /// `None` if the filters that are `wanted` have raised none.
    pub fn of(batch: &Batch, wanted: fn(&FilterLabel) -> bool) -> Option<Self> {
        let stands_in = batch.stands_in();
        let notice = |&event: &Event| {
            let (packet, fate) =
                (&batch.descriptors()[event.packet as usize], batch.outcomes()[event.packet as usize].fate);
            let count = stands_in.then(|| batch.packet(packet).last_chunk().copied()).flatten();
            let (packets, bytes) = count.map_or((1, packet.wire_len), |count| (u32::from_be_bytes(count), 0));
            Notice { event, time: packet.timestamp, packets, bytes, fate }
        };
        let all: Vec<_> =
            batch.events.iter().filter(|event| wanted(&batch.filters[usize::from(event.filter)])).map(notice).collect();
        let is_from_file = matches!(batch.origin.framing, Framing::Pcap(_) | Framing::Pcapng(_));
        (!all.is_empty()).then(|| Self {
            all,
            fields: batch.fields.clone(),
            filters: Arc::clone(&batch.filters),
            port: batch.origin.port,
            packets_before: is_from_file.then_some(batch.origin.packets_before),
        })
    }

    pub fn filter(&self, notice: &Notice) -> &FilterLabel {
        &self.filters[usize::from(notice.event.filter)]
    }
}
