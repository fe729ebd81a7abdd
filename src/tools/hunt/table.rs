//! `report.csv`, and the words for a conversation that the page shares.

use std::io::Write;
use std::time::{Duration, UNIX_EPOCH};

use super::archive::Archive;
use super::conversations::Found;
use crate::signatures::Ends;

const HEADINGS: [&str; 16] = [
    "indicator",
    "kind",
    "source",
    "first_time",
    "last_time",
    "protocol",
    "src",
    "src_port",
    "dst",
    "dst_port",
    "packets",
    "bytes",
    "matches",
    "first_match",
    "name",
    "files",
];
/// A spreadsheet's cell has limited room.
const MOST_FILES: usize = 100;

pub fn time(nanoseconds: u64) -> String {
    humantime::format_rfc3339_micros(UNIX_EPOCH + Duration::from_nanos(nanoseconds)).to_string()
}

pub fn protocol(ends: &Ends) -> String {
    let names = [(1, "icmp"), (6, "tcp"), (17, "udp"), (47, "gre"), (50, "esp"), (58, "icmpv6"), (132, "sctp")];
    names
        .iter()
        .find(|(number, _)| *number == ends.protocol)
        .map_or(ends.protocol.to_string(), |(_, name)| (*name).into())
}

/// Keeps a spreadsheet from taking it for a formula or a number.
fn text(cell: &str) -> String {
    let is_at_risk = cell.trim_start().starts_with(['=', '+', '-', '@']) || cell.parse::<f64>().is_ok();
    if is_at_risk { format!("'{cell}") } else { cell.into() }
}

pub fn write(out: &mut dyn Write, found: &Found, archive: &Archive) -> csv::Result<()> {
    let mut out =
        csv::WriterBuilder::new().has_headers(false).quote_style(csv::QuoteStyle::NonNumeric).from_writer(out);
    out.write_record(HEADINGS)?;
    for (conversation, label, sighting) in found.rows() {
        let (ends, files) = (conversation.ends.as_ref(), &conversation.files);
        let address = |side| ends.map(|ends| ends.address(side).to_string());
        let port = |side: usize| ends.filter(|ends| ends.has_ports()).map(|ends| ends.ports[side]);
        let mut names: Vec<String> = files.iter().take(MOST_FILES).map(|file| archive.files[*file].name()).collect();
        names.extend((files.len() > MOST_FILES).then(|| format!("and {} more", files.len() - MOST_FILES)));
        out.serialize((
            [&label.text, &label.kind, &label.source].map(|cell| text(cell)),
            [conversation.first, conversation.last].map(time),
            (ends.map(protocol), address(0), port(0), address(1), port(1)),
            (conversation.packets, conversation.bytes, sighting.count, time(sighting.first)),
            sighting.name.as_deref().or(conversation.name.as_deref()).map(text),
            text(&names.join(" | ")),
        ))?;
    }
    Ok(out.flush()?)
}
