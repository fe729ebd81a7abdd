//! `bench`, on tiny sizes. It checks the standard workloads' verdicts itself.

use crate::support::*;

#[test]
fn standard_workloads_drop_what_was_planted_and_keep_their_files() {
    let sandbox = Sandbox::new();
    let workloads = "literals-100k-near-end,REGEX,ip_list-acl,latency";
    let tiny = ["--bytes", "1MB", "--shrink", "50", "--runs", "1", "--device", "auto", "--folder", "kept"];
    let args = [&["bench", "--workload", workloads, "--json", "--chart", "rates.svg"][..], &tiny].concat();
    let report = sandbox.pktsieve(&args).succeeded().json();
    let [near, regex, headers, light] = report["cases"].as_array().unwrap().as_slice() else { panic!("{report}") };
    for (found, received, dropped) in [
        (&near["rate"], 667, 1..20),
        (&regex["rate"], 667, 1..20),
        (&light["latency"], 667, 1..20),
        (&headers["rate"], 15_625, 7000..12_000),
    ] {
        assert_eq!(found["received"], received);
        assert!(dropped.contains(&found["dropped"].as_u64().unwrap()), "{found}");
    }
    assert!(near["stages"]["kernel_seconds"].is_number() && light["rate"].is_null());
    assert!(String::from_utf8(sandbox.read("rates.svg")).unwrap().contains(">ip_list-acl</text>"));

    let replay = ["replay", "kept/headers.pcap", "-c", "kept/ip_list-acl.toml", "--json"];
    assert_eq!(sandbox.pktsieve(&replay).succeeded().json()["dropped"], headers["rate"]["dropped"]);
}

#[test]
fn a_users_capture_gets_every_measure_on_each_device_named() {
    let sandbox = Sandbox::new();
    sandbox.capture("in.pcap", &[datagram("good"), datagram("so bad"), datagram("fine")]);
    let chain = ["--filter", "literals", "--arg", "patterns=['bad']"];
    let args = [&["bench", "in.pcap", "--runs", "1", "--device", "auto", "--device", "0"][..], &chain].concat();
    let table = String::from_utf8(sandbox.pktsieve(&args).succeeded().stdout).unwrap();
    assert_eq!(table.matches("your capture").count(), 8, "{table}");
    for heading in ["to slowest", "kernels", "p99", "start-up"] {
        assert!(table.contains(heading), "{table}");
    }
}

#[test]
fn bad_requests_are_refused_before_any_work() {
    let sandbox = Sandbox::new();
    sandbox.capture("in.pcap", &[datagram("")]);
    sandbox.pktsieve(&["bench", "--workload", "literal"]).failed(2, &["--list"]);
    sandbox.pktsieve(&["bench", "--expr", "tcp"]).failed(2, &["your own capture"]);
    sandbox.pktsieve(&["bench", "-"]).failed(2, &["read twice"]);
    sandbox.pktsieve(&["bench", "in.pcap", "--chart", "in.pcap"]).failed(2, &["also an input"]);
    sandbox.pktsieve(&["bench", "in.pcap", "--chart", "rates.png"]).failed(2, &["writes SVG"]);
    let absent =
        sandbox.pktsieve(&["bench", "in.pcap", "--device", "auto", "--device", "absent"]).failed(2, &["absent"]);
    assert!(!absent.stderr.contains("your capture"), "{}", absent.stderr);
}

/// With `PKTSIEVE_CORPUS` set to this.
fn bench_on(sandbox: &Sandbox, corpus: &str, args: &str) -> Ran {
    let args: Vec<&str> = "bench --bytes 1MB --shrink 50 --runs 1".split(' ').chain(args.split(' ')).collect();
    Ran::of(sandbox.command(&args).env("PKTSIEVE_CORPUS", corpus))
}

#[test]
fn the_corpus_is_multiplied_between_other_hosts_and_at_later_times() {
    let sandbox = Sandbox::new();
    let frame = |copy: u8, payload: &str| {
        let ends = [1, 2].map(|host| socket(&format!("10.0.{copy}.{host}:9")));
        udp(ends[0], ends[1], format!("{payload:4958}").as_bytes())
    };
    let mix = [Packet::at(5_000_000_000, &frame(0, "good")), Packet::at(7_000_001_000, &frame(0, "so bad"))];
    ["real/traffic", "real/rules"].iter().for_each(|folder| std::fs::create_dir_all(sandbox.path(folder)).unwrap());
    sandbox.write("real/traffic/mix.pcap.zst", zstd::encode_all(&encode_pcap(1, &mix)[..], 1).unwrap());
    sandbox.write("real/rules/et-literals-8.txt", "bad\n");

    let ran = bench_on(&sandbox, "real", "--workload mix-literals-8 --device auto --folder kept --json");
    let case = &ran.succeeded().json()["cases"][0];
    assert_eq!(case["data"], "real");
    for (rate, dropped) in [(&case["rate"], 100), (&case["no_filter"], 0)] {
        assert_eq!((&rate["received"], &rate["dropped"]), (&200.into(), &dropped.into()));
    }
    let packets = decode_pcap(&sandbox.read("kept/mix.pcap"));
    assert_eq!(packets[199].nanoseconds, 7_000_001_000 + 99 * 3_000_000_000);
    assert_eq!(packets[199].bytes[26..38], frame(99, "so bad")[26..38]);
    bench_on(&sandbox, "real", "--workload mix-regex").failed(2, &["et-regexes.txt", "unset it"]);
}

#[test]
fn without_the_corpus_workloads_run_on_the_model_and_say_so() {
    let sandbox = Sandbox::new();
    let table = bench_on(&sandbox, "", "--workload mix-literals-all --device auto").succeeded().text();
    assert!(["model, made-up lists", "no filter", "cores busy"].iter().all(|part| table.contains(part)), "{table}");
    let list = bench_on(&sandbox, "", "--list --workload worst,acl").succeeded().text();
    assert!(list.lines().skip(1).all(|line| line.contains("show a limit")), "{list}");
}

#[test]
#[ignore = "slow; `make test-all` runs it"]
fn every_standard_workload_and_worst_case_runs() {
    let real = corpus("").map(|folder| folder.display().to_string());
    for corpus in real.iter().map(String::as_str).chain([""]) {
        let ran = bench_on(&Sandbox::new(), corpus, "--workload mix,download,worst --device auto --json").succeeded();
        assert!(!ran.stderr.contains("one run dropped"), "{}", ran.stderr);
        assert_eq!(ran.json()["cases"].as_array().unwrap().len(), 21);
    }
}
