//! Matches as JSON lines.

use std::net::IpAddr;
use std::time::{Duration, UNIX_EPOCH};

use serde::Serialize;

use crate::batch::{Batch, Event, FilterLabel};

/// What every event's line says.
#[derive(Serialize)]
pub struct Match<'a> {
    time: String,
    src: Option<IpAddr>,
    dst: Option<IpAddr>,
    protocol: Option<u8>,
    src_port: u16,
    dst_port: u16,
    filter: &'a str,
    rule: Option<u32>,
    line: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    file: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    sid: Option<u32>,
}

impl<'a> Match<'a> {
    pub fn new(event: &Event, timestamp: u64, filter: &'a FilterLabel) -> Self {
        let (src, dst) = event.addresses().unzip();
        let (file, line) = event.rule().and_then(|rule| filter.origins.of(rule as usize)).unzip();
        Self {
            time: humantime::format_rfc3339_nanos(UNIX_EPOCH + Duration::from_nanos(timestamp)).to_string(),
            src,
            dst,
            protocol: src.map(|_| event.protocol),
            src_port: event.src_port,
            dst_port: event.dst_port,
            filter: &filter.name,
            rule: event.rule(),
            line,
            file: file.flatten(),
            sid: event.rule().and_then(|rule| filter.sids.get(rule as usize).copied()),
        }
    }
}

/// The events of a batch that are for the log, each with its packet's time.
pub fn logged(batch: &Batch) -> impl Iterator<Item = (&Event, u64)> {
    let events = batch.events.iter().filter(|event| batch.filters[usize::from(event.filter)].is_logged);
    events.map(|event| (event, batch.descriptors()[event.packet as usize].timestamp))
}
