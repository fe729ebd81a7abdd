//! `devices`, `filters`, `check` and `gen`.

use std::path::Path;

use crate::support::*;

#[test]
fn a_listed_device_can_be_chosen_by_index_or_name() {
    let sandbox = Sandbox::new();
    sandbox.capture("in.pcap", &[datagram("")]);
    let listed = sandbox.pktsieve(&["devices", "--json"]).succeeded().json();
    let name = listed["devices"][0]["name"].as_str().unwrap();
    for selector in ["0", &name[1..].to_uppercase()] {
        assert_eq!(
            sandbox.pktsieve(&["replay", "in.pcap", "--json", "--device", selector]).succeeded().json()["device"],
            name
        );
    }
}

#[test]
fn every_bundled_filter_is_listed_with_its_docs() {
    let listed = Sandbox::new().pktsieve(&["filters", "--json"]).succeeded().json();
    let filters = listed["filters"].as_array().unwrap();
    let files = std::fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("filters")).unwrap();
    let files = files.filter(|entry| entry.as_ref().unwrap().path().extension() == Some("cl".as_ref()));
    assert_eq!(filters.len(), files.count());
    for filter in filters {
        assert_ne!(filter["doc"], "", "{filter}");
        assert!(filter["arguments"].as_array().unwrap().iter().all(|argument| argument["doc"] != ""), "{filter}");
    }
}

#[test]
fn every_shipped_config_passes_check() {
    let entries = std::fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("config")).unwrap();
    let configs: Vec<_> =
        entries.map(|entry| entry.unwrap().path()).filter(|path| path.extension() == Some("toml".as_ref())).collect();
    assert!(!configs.is_empty());
    for config in configs {
        // The simulator compiles in a tenth of PoCL's time, and the filters' own tests run on both.
        Ran::of(&mut Sandbox::new().simulator(&[], &["check", "-c", config.to_str().unwrap()])).succeeded();
    }
}

#[test]
fn generated_traffic_is_seeded_and_holds_only_the_planted_patterns() {
    let sandbox = Sandbox::new();
    let generate = |seed| {
        let args = [
            "gen",
            "-w",
            "-",
            "--count",
            "2400",
            "--size",
            "imix",
            "--plant",
            "20",
            "--write-patterns",
            "list",
            "--seed",
            seed,
        ];
        sandbox.pktsieve(&args).succeeded()
    };
    let (other, again, ran) = (generate("2"), generate("1"), generate("1"));
    assert!(ran.stdout == again.stdout && ran.stdout != other.stdout);
    let packets = decode_pcap(&ran.stdout);
    assert!((150..250).contains(&packets.iter().filter(|packet| packet.wire_len == 1514).count()));
    let list = String::from_utf8(sandbox.read("list")).unwrap();
    let reference = aho_corasick::AhoCorasick::new(list.lines()).unwrap();
    let planted = packets.iter().filter(|packet| reference.is_match(&packet.bytes)).count();
    assert!(
        planted > 300 && ran.stderr.contains(&format!("2,400 packets, {planted} of them")),
        "{planted}: {}",
        ran.stderr
    );
}

#[test]
fn generated_traffic_has_its_rate_flows_numbers_and_given_patterns() {
    let sandbox = Sandbox::new();
    sandbox.write("list", "\\x00evil\n");
    let flags = "gen -w out.pcapng --count 500 --size 125 --rate 1Mbps --flows 7 --src 192.0.2.1 --sequence --plant 100 --plant-from list";
    sandbox.pktsieve(&flags.split(' ').collect::<Vec<_>>()).succeeded();
    let fields = ["frame.time_relative", "ip.checksum.status", "ip.src", "udp.srcport", "udp.payload"];
    let rows = tshark(&sandbox.path("out.pcapng"), &["-o", "ip.check_checksum:true"], &fields);
    for (number, row) in rows.iter().enumerate() {
        assert_eq!(row[..3], [&format!("0.{number:03}000000"), "1", "192.0.2.1"]);
        assert!(row[4].starts_with(&format!("{number:016x}")) && row[4].contains("006576696c"), "{row:?}");
    }
    assert_eq!((rows.len(), rows.iter().map(|row| &row[3]).collect::<std::collections::HashSet<_>>().len()), (500, 7));
}

#[test]
fn check_says_what_can_be_offloaded() {
    let sandbox = Sandbox::new();
    let config = "offload = true\nports.a = { interface = 'a', to = 'b' }\nports.b.interface = 'b'\nports.q.nfqueue = 0
        filters = [{ use = 'ip_list', args.list = ['10.0.0.1'] }, { use = 'sample', args.one_in = 2 },
            { use = 'ip_list', args.list = ['10.0.0.2'], action = ['event', 'drop'] }]";
    sandbox.write("c.toml", config);
    let said = sandbox.pktsieve(&["check", "-c", "c.toml"]).succeeded().text();
    for line in [
        "ip_list: the kernel drops its addresses",
        "sample: keeps every flow that gets here, as it reads every packet",
        "ip_list_2: treats all of a flow alike. Packets that match stay, as each is recorded",
        "port q: needs the firewall rules",
    ] {
        assert!(said.contains(line), "{said}");
    }
}
