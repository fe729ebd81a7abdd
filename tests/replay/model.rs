//! `gen --model`, as tshark reads it.

use std::collections::HashMap;

use crate::support::*;

#[test]
fn the_model_is_seeded_well_formed_and_heavy_tailed() {
    let sandbox = Sandbox::new();
    let generate = |seed, count| {
        let planting = ["--write-patterns", "list", "--plant", "50"];
        let args = [&["gen", "--model", "-w", "-", "--count", count, "--seed", seed][..], &planting].concat();
        sandbox.pktsieve(&args).succeeded().stdout
    };
    let capture = generate("1", "30000");
    assert!(capture.starts_with(&generate("1", "50")) && !capture.starts_with(&generate("2", "50")));
    sandbox.pktsieve(&["gen", "--model", "--tcp", "-w", "-"]).failed(2, &["--tcp"]);

    let checks = ["ip.check_checksum", "tcp.check_checksum", "udp.check_checksum", "tcp.reassemble_out_of_order"];
    let mut options: Vec<String> = checks.iter().map(|check| format!("-o{check}:true")).collect();
    // These two carry no known protocol, and tshark would guess at one.
    options.extend(["-dtcp.port==7400,data".into(), "-dudp.port==7500,data".into(), "-c6000".into()]);
    let options: Vec<&str> = options.iter().map(String::as_str).collect();
    let names = ["tls.handshake.extensions_server_name", "http.host", "dns.qry.name", "http.response.code"];
    let fields = [&["_ws.expert.severity", "frame.protocols", "tcp.stream", "tcp.len"][..], &names].concat();
    let packets = tshark(&sandbox.write("model.pcap", &capture), &options, &fields);
    assert_eq!(packets.len(), 6000);

    const ERROR: &str = "8388608";
    assert_eq!(packets.iter().find(|packet| packet[0].contains(ERROR)), None);
    for (protocols, field) in [("tcp:tls", 4), ("quic:tls", 4), ("http", 5), ("dns", 6), ("http", 7)] {
        let count = packets.iter().filter(|packet| packet[1].contains(protocols) && !packet[field].is_empty()).count();
        assert!(count >= 10, "{count} of {protocols} have {}", fields[field]);
    }

    let segments: Vec<_> = packets.iter().filter(|packet| !packet[2].is_empty()).collect();
    let empty = segments.iter().filter(|segment| segment[3] == "0").count();
    assert!((30..60).contains(&(100 * empty / segments.len())), "{empty} of {}", segments.len());

    // Long flows show only in the whole capture. These bytes are IPv4's addresses and ports.
    let mut flows = HashMap::<Vec<u8>, usize>::new();
    let ipv4 = decode_pcap(&capture).into_iter().filter(|packet| packet.bytes[12] == 8);
    ipv4.for_each(|packet| *flows.entry(packet.bytes[26..38].into()).or_default() += 1);
    let mut sizes: Vec<usize> = flows.into_values().collect();
    sizes.sort_unstable();
    assert!(sizes[sizes.len() - 1] > 50 * sizes[sizes.len() / 2], "{sizes:?}");
}
