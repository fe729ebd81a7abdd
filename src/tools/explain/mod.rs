//! How a chain judges chosen packets of a capture.

mod fields;

use std::ops::RangeInclusive;
use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

use serde::Serialize;
use serde_json::Value;

use super::captures::read_packets;
use super::inspector::Inspector;
use super::story::{Story, Teller, differences, indented};
use crate::config::{Argument, Config};
use crate::engine::{Engine, Plan};
use crate::error::{Error, Place, Result};
use crate::port::file::Inputs;
use crate::port::memory::Packets;
use fields::{Fields, Parser, ROWS};

/// What is shown where no packet is chosen.
const FIRST_FEW: RangeInclusive<u64> = 1..=10;
/// How many bytes of the packets between the chosen ones are gathered before the filters see them.
const MOST_WAITING: usize = 8 << 20;
const PAYLOAD_SHOWN: usize = 64;

#[derive(Serialize)]
pub struct Explanation<'a> {
    packet: u64,
    time: String,
    fields: Fields,
    #[serde(flatten)]
    story: Story,
    /// The frame in hex, if a filter changed it.
    rewritten: Option<String>,
    /// The frame before the chain and after it.
    #[serde(skip)]
    frames: [&'a [u8]; 2],
}

/// Has the filters that know this sid tell what becomes of it.
fn ask_about(sid: u32, plan: &mut Plan, engine: &mut Engine) -> Result<()> {
    let (place, links) = (Place::flag("--sid"), &plan.chain.links);
    let mut filters: Vec<usize> = (0..links.len()).filter(|&index| links[index].runs_signatures()).collect();
    let remedy = "no filter is `signatures`; give --filter signatures --arg rules=FILE, or a config that has it";
    let first = *filters.first().ok_or_else(|| place.invalid(remedy))?;
    if filters.len() > 1 {
        // A filter refuses a sid that it does not run. Where none does, that refusal should give the reason.
        let read = Plan { bindings: Some(engine.bind(plan, None)?), ..plan.clone() };
        let sets = || filters.iter().filter_map(|&index| Some((index, read.signatures(index)?)));
        let running = sets().filter(|(_, set)| set.rules.iter().any(|rule| rule.id.sid == sid));
        let running: Vec<usize> = running.map(|(index, _)| index).collect();
        let leaving_out = sets()
            .find(|(_, set)| set.disabled.contains(&Some(sid)) || set.skipped.iter().any(|rule| rule.sid == Some(sid)));
        filters = if running.is_empty() { vec![leaving_out.map_or(first, |(index, _)| index)] } else { running };
    }
    let argument = Argument { name: "explain".into(), value: i64::from(sid).into(), place };
    filters.into_iter().for_each(|index| plan.chain.links[index].settings.set_argument(argument.clone()));
    Ok(())
}

/// `wanted` has the packets' numbers, from 1. `sid` is the signature to tell of.
pub fn explain(
    config: Config,
    capture: &Path,
    port: u8,
    wanted: &[RangeInclusive<u64>],
    sid: Option<u32>,
    mut show: impl FnMut(&Explanation) -> Result<()>,
) -> Result<()> {
    let (mut plan, inputs, mut engine) =
        (Plan::with_all_matches(config)?, Inputs::open(&[capture.to_owned()], false)?, Engine::default());
    sid.map(|sid| ask_about(sid, &mut plan, &mut engine)).transpose()?;
    let inspector = Inspector::start(&mut engine, plan, inputs.link_types())?;
    let plan = inspector.0.plan();
    let (parser, teller) = (Parser::start(&mut engine, &plan.config)?, Teller::new(&plan));

    let chosen = if wanted.is_empty() { &[FIRST_FEW][..] } else { wanted };
    let last = chosen.iter().map(|numbers| *numbers.end()).max().unwrap_or(0);
    let (mut waiting, mut waiting_bytes) = (Packets::default(), 0);
    let read = read_packets(inputs, last, |number, descriptor, bytes| {
        let is_chosen = chosen.iter().any(|numbers| numbers.contains(&number));
        if !waiting.is_empty() && (is_chosen || waiting_bytes > MOST_WAITING) {
            waiting_bytes = 0;
            inspector.pass(&std::mem::take(&mut waiting), port)?;
        }
        if !is_chosen {
            waiting_bytes += bytes.len() + size_of_val(&descriptor);
            waiting.push(descriptor, bytes);
            return Ok(());
        }
        let judged = inspector.judge((descriptor, bytes), port)?;
        let time = UNIX_EPOCH + Duration::from_nanos(descriptor.timestamp);
        show(&Explanation {
            packet: number,
            time: humantime::format_rfc3339_nanos(time).to_string(),
            fields: parser.parse((descriptor, bytes))?,
            story: teller.tell(&judged),
            rewritten: (judged.bytes != bytes).then(|| hex::encode(&judged.bytes)),
            frames: [bytes, &judged.bytes],
        })
    })?;
    // Only then has the capture surely ended.
    if read < last {
        for sid in inspector.0.finish_stages().alerts.iter().map(|alert| alert.sid) {
            log::info!("sid {sid} alerts at the capture's end, on bytes that were waiting for more of their flow");
        }
    }
    match wanted.iter().map(|numbers| *numbers.start()).find(|&first| first > read) {
        Some(first) => {
            Err(Error::invalid(format!("--packet: {} has no packet {first}; it has {read}", capture.display())))
        }
        None => Ok(()),
    }
}

impl Explanation<'_> {
    pub fn text(&self) -> String {
        let (mut rows, [before, after]) = (Vec::new(), self.frames);
        for (label, names) in ROWS {
            let mut shown: Vec<String> =
                names.iter().filter_map(|name| show_field(name, &self.fields[*name])).collect();
            shown.extend((label == "payload").then(|| self.payload(before)));
            rows.extend((!shown.is_empty()).then(|| (label, shown.join(" "))));
        }
        rows.extend(self.story.rows());
        rows.extend(self.rewritten.as_ref().map(|_| ("rewritten", differences(before, after))));
        format!("packet {} at {}\n{}\n", self.packet, self.time, indented(2, &rows))
    }

    fn payload(&self, frame: &[u8]) -> String {
        let [offset, len] =
            ["payload_offset", "payload_len"].map(|name| self.fields[name].as_u64().unwrap_or(0) as usize);
        let shown = frame.get(offset..offset + len.min(PAYLOAD_SHOWN)).unwrap_or_default();
        format!("\"{}\"{}", shown.escape_ascii(), if len > PAYLOAD_SHOWN { "..." } else { "" })
    }
}

/// `None` for a field that is 0, false or absent.
fn show_field(name: &str, value: &Value) -> Option<String> {
    match (value, value.as_u64()) {
        (Value::Bool(true), _) => Some(name.to_owned()),
        (Value::String(address), _) => Some(format!("{name}={address}")),
        (_, Some(0)) if name == "fragment_offset" || !name.ends_with("_offset") => None,
        (_, Some(number)) if ["ether_type", "tcp_flags"].contains(&name) => Some(format!("{name}={number:#04x}")),
        (_, number) => number.map(|number| format!("{name}={number}")),
    }
}
