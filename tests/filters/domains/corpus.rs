//! Names in real traffic, against tshark's.

use std::collections::{BTreeMap, BTreeSet};

use super::best_rule;
use crate::support::*;

const FIELDS: [&str; 7] = [
    "frame.protocols",
    "tcp.stream",
    "udp.stream",
    "dns.qry.name",
    "tls.handshake.extensions_server_name",
    "http.host",
    "gquic.tag.sni",
];

fn names(row: &[String]) -> Vec<String> {
    let is_unread = row[0].split(':').any(|it| ["ssdp", "icmp", "icmpv6"].contains(&it));
    let names = row[3..].iter().flat_map(|field| field.split_terminator(',')).filter(|_| !is_unread);
    names.filter(|name| *name != "<Root>").map(|name| name.split(':').next().unwrap().to_lowercase()).collect()
}

#[test]
fn agrees_with_tshark_on_real_traffic() {
    let Some(captures) = corpus_captures() else { return };
    let sandbox = Sandbox::new();
    let paths: Vec<&str> = captures.iter().map(|path| path.to_str().unwrap()).collect();
    sandbox.pktsieve(&[&["replay", "-w", "all.pcapng"], &paths[..]].concat()).succeeded();
    let capture = sandbox.path("all.pcapng");
    // Some captures keep only each request's first segment, which tshark reads only if it does not reassemble.
    let [rows, unassembled] = [true, false].map(|is_on| {
        let tcp = ["desegment_tcp_streams", "analyze_sequence_numbers"].map(|option| format!("-otcp.{option}:{is_on}"));
        tshark(&capture, &[&tcp[0], &tcp[1], "-oip.defragment:false", "-oipv6.defragment:false"], &FIELDS)
    });
    let packets: Vec<Vec<String>> =
        rows.iter().zip(&unassembled).map(|(row, alone)| [names(row), names(alone)].concat()).collect();

    // Each name is its own entry, and the last entry takes any other name, so a name misread shows either way.
    let can_be_listed = |name: &&String| {
        name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte))
            && name.bytes().any(|byte| byte.is_ascii_alphabetic())
    };
    let distinct: BTreeSet<&String> = packets.iter().flatten().filter(can_be_listed).collect();
    let entries: Vec<String> = distinct.into_iter().cloned().chain(["*".to_owned()]).collect();
    sandbox.write("list", entries.join("\n"));
    let rule = |name: &String| {
        entries[..entries.len() - 1].binary_search(name).map(|at| at as u64).ok().or_else(|| best_rule(&entries, name))
    };

    // tshark names a message at its last packet, so compare the names of each flow. DNS is judged by the packet.
    let by_flow = |named: Vec<(usize, Option<u64>)>| {
        let mut first_packets = BTreeMap::new();
        for (at, rule) in named {
            let row = &rows[at];
            let flow = if row[3].is_empty() { row[1..3].join("/") } else { at.to_string() };
            first_packets.entry((flow, rule.map(|rule| &entries[rule as usize]))).or_insert(at + 1);
        }
        first_packets
    };
    let theirs =
        by_flow(packets.iter().enumerate().filter_map(|(at, names)| Some((at, rule(names.first()?)))).collect());
    let over_quic = theirs.values().filter(|&&number| rows[number - 1][0].contains("quic")).count();
    println!("{} names in flows, {over_quic} of them in QUIC; {} distinct", theirs.len(), entries.len() - 1);
    assert!(theirs.len() > 1000 && over_quic > 0);
    let config = "tunnels = true\n[[filters]]\nuse = 'domains'\nargs = { list = 'list', cnames = false }";
    let judged = sandbox.judge(Backend::Native, config, &capture, &[]);
    let ours = by_flow(judged.matches());
    let missed: Vec<_> = theirs.iter().filter(|(name, at)| ours.get(name).is_none_or(|ours| ours > at)).collect();
    assert!(missed.is_empty(), "{missed:?}");
    let extra: Vec<_> = ours.iter().filter(|(name, _)| !theirs.contains_key(name)).collect();
    assert!(extra.is_empty(), "{extra:?}");
}
