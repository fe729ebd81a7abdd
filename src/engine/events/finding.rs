//! One event in words, and its JSON line.

use std::net::IpAddr;
use std::time::{Duration, UNIX_EPOCH};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::notices::{Notice, Notices};
use crate::batch::{Answer, Event, FieldValue, Outcome};
use crate::port::answers::is_dns;
use crate::text::{escape, printable};

#[derive(Clone, Serialize, Deserialize)]
pub struct Finding {
    pub filter: String,
    pub rule: Option<u32>,
    pub line: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sid: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub entry: Option<String>,
    /// What this filter has done, and what the chain has made of the packet.
    pub action: String,
    pub verdict: String,
    /// These two are the fields with those keys.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bytes: Option<Value>,
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    pub fields: Map<String, Value>,
}

fn word(fate: u8) -> &'static str {
    match fate {
        Outcome::FORWARD => "forward",
        Outcome::DROP => "drop",
        Outcome::STEER => "steer",
        Event::WOULD_DROP => "would_drop",
        _ => "none",
    }
}

impl Finding {
    pub fn new(notice: &Notice, notices: &Notices) -> Self {
        let (event, filter) = (&notice.event, notices.filter(notice));
        let show = |(key, value): (Vec<u8>, FieldValue)| match value {
            FieldValue::Text(bytes) => (escape(&key, true), escape(&bytes, true).into()),
            FieldValue::Hex(bytes) => (escape(&key, true), hex::encode(bytes).into()),
            FieldValue::Number(number) => (escape(&key, true), number.into()),
        };
        let (mut fields, origin): (Map<_, _>, _) = (notices.fields.of(event).map(show).collect(), filter.origin(event));
        let action = match filter.answer_for(event) {
            None => word(event.effect),
            Some(Answer::Nxdomain) if is_dns(notice.ends().ports) => "nxdomain",
            Some(Answer::Sinkhole(..)) if is_dns(notice.ends().ports) => "sinkhole",
            Some(_) => "reject",
        };
        Self {
            filter: filter.name.clone(),
            rule: event.rule(),
            line: origin.as_ref().map(|origin| origin.line),
            sid: origin.as_ref().and_then(|origin| origin.sid),
            entry: origin.as_ref().map(|origin| printable(&origin.entry)),
            file: origin.and_then(|origin| origin.file),
            action: action.into(),
            verdict: word(notice.fate).into(),
            name: fields.shift_remove("name"),
            bytes: fields.shift_remove("bytes"),
            fields,
        }
    }
}

/// What every event's line says.
#[derive(Serialize)]
pub struct Match {
    time: String,
    src: Option<IpAddr>,
    dst: Option<IpAddr>,
    protocol: Option<u8>,
    src_port: u16,
    dst_port: u16,
    #[serde(flatten)]
    finding: Finding,
}

impl Match {
    pub fn new(notice: &Notice, notices: &Notices) -> Self {
        let (event, (src, dst)) = (&notice.event, notice.event.addresses().unzip());
        Self {
            time: humantime::format_rfc3339_nanos(UNIX_EPOCH + Duration::from_nanos(notice.time)).to_string(),
            src,
            dst,
            protocol: src.map(|_| event.protocol),
            src_port: event.src_port,
            dst_port: event.dst_port,
            finding: Finding::new(notice, notices),
        }
    }
}
