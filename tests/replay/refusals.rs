//! Bad input names its file, its line and the remedy.

use crate::support::*;

#[test]
fn config_mistakes() {
    let sandbox = Sandbox::new();
    sandbox.write("f.cl", "LENGTH(counts, 4) RANGE(ttl, 1, 255) DEFAULT(ttl, 1) DEFAULT(small, 0)\nFILTER f(const packet *pkt, uint ttl, uchar small, global uint *counts) { return NEXT; }");
    let filter = |keys: &str| format!("[[filters]]\nuse = 'f.cl'\n{keys}");
    let port = |keys: &str| format!("[ports.a]\ninterface = 'x'\n{keys}");
    let cases = [
        ("\n\ndefualt = 'drop'".to_owned(), "unknown key `defualt`, expected one of `default`"),
        ("\n\ndefault = 'dorp'".into(), "did you mean \"drop\"?"),
        ("\n\ndefault = drop".into(), "quoted"),
        ("\n[processor]\nmax_delay = '200'".into(), "a number and a unit"),
        ("\n[processor]\nbatches_in_flight = 0".into(), "use 1 to 32"),
        ("\n[processor]\nmax_delay = '18446744073709551615s 1000000000ns'".into(), "not a duration"),
        (port("[ports.b]\ninterface = 'y'\nmax_files = 3"), "only a file port rotates"),
        ("\n[ports.g]\nbalance = ['g']".into(), "is a group"),
        (port("to = 'g'\n[ports.g]\nbalance = ['a']"), "cannot forward to itself"),
        (port("to = 'a'"), "cannot forward to itself"),
        (port("to = 'lam'\n[ports.lan]\ninterface = 'y'"), "did you mean \"lan\"?"),
        (port("[ports.b]\ninterface = 'x'"), "give each its own"),
        (port("[ports.b]\nto = 'a'"), "`interface`"),
        ("\n[[filters]]\nuse = 'literal'".into(), "did you mean \"literals\"?"),
        ("\n[[filters]]\nuse = 'literals'".into(), "needs the argument patterns"),
        ("\n[[filters]]\nuse = 'missing.cl'".into(), "cannot read the filter"),
        (filter("action = ['drop', 'forward']"), "keep only one"),
        (filter("action = 'copy:nowhere'"), "no port is named \"nowhere\""),
        (filter("if_mark = 'unset'"), "no earlier filter sets the mark"),
        (filter("args = { tll = 5 }"), "did you mean \"ttl\"?"),
        (filter("args = { ttl = 0 }"), "use 1 to 255"),
        (filter("args = { small = 256 }"), "from 0 to 255"),
        (filter("args = { small = -1 }"), "from 0 to 255"),
        (filter("args = { small = 1.5 }"), "whole number"),
        (filter("args = { counts = 3 }"), "at least 4"),
        (filter("args = { counts = [1, 2] }"), "at least 4"),
        (filter("action = \"\\u001b[2J\""), "\"\\u{1b}[2J\" is unknown"),
    ];
    for (config, remedy) in cases {
        sandbox.write("bad.toml", config.replace('\n', "\r\n"));
        sandbox.pktsieve(&["check", "-c", "bad.toml"]).failed(2, &["bad.toml:3: ", remedy]);
    }
    sandbox.write("big.toml", filter("args = { counts = 999_999_999_999 }"));
    sandbox.pktsieve(&["check", "-c", "big.toml"]).failed(2, &["big.toml:2: ", "use at most"]);
    sandbox.write("deep.toml", format!("default = {}", "[".repeat(100_000)));
    sandbox.pktsieve(&["check", "-c", "deep.toml"]).failed(2, &["deep.toml:1: "]);
}

#[test]
fn filter_mistakes() {
    let sandbox = Sandbox::new();
    let device = std::env::var("PKTSIEVE_TEST_DEVICE").unwrap_or("auto".into());
    sandbox.write("part.h", "// fine\n// fine\n");
    let cases = [
        ("FILTER f(const packet *pkt) { return pkt->tll; }", "tll"),
        ("FILTER f(const packet *pkt) { return MATCH(nothing); }", "nothing"),
        ("#include \"missing.h\"\nFILTER f(const packet *pkt) { return NEXT; }", "cannot read missing.h"),
        ("FILTER f(const packet *pkt, uint *private_pointer) { return NEXT; }", "global const T *"),
        ("FILTER f(const packet *pkt, uint a { return NEXT; }", "both parentheses"),
        ("DEFAULT(limt, 1) FILTER f(const packet *pkt, uint limit) { return NEXT; }", "did you mean \"limit\"?"),
        ("FILTER f(const packet *pkt) { writable_data(pkt)[0] = 0; return NEXT; }", "WRITES_PACKET"),
        ("FILTER f(const packet *pkt) { if (pkt->ttl < 5) return MATCH(0); }", "non-void function"),
        ("int h(void) { return DROP; } FILTER f(const packet *pkt) { return h(); }", "changes value"),
        ("FILTER f(packet *pkt) { return NEXT; }", "const packet *pkt"),
        ("FILTER f(const packet *pkt, global map_entry *map) { return NEXT; }", "ORDER_KEY"),
        ("MAP_STEP s(const packet *pkt) { return 0; } FILTER f(const packet *pkt) { return NEXT; }", "map_turn *turn"),
        ("MAP_STEP s(map_turn *turn) { return 0; } FILTER f(const packet *pkt) { return NEXT; }", "map_request"),
        ("SCAN s(const packet *pkt) {} FILTER f(const packet *pkt) { return NEXT; }", "uint lane, uint lanes"),
        ("PREPASS p(const packet *pkt, uint a) {} FILTER f(const packet *pkt) { return NEXT; }", "add it there"),
    ];
    for (line, cause) in cases {
        sandbox.write("mine.cl", format!("#include \"pktsieve.h\"\n#include \"part.h\"\nHEADERS_ONLY\n{line}\n"));
        sandbox.pktsieve(&["check", "mine.cl", "--device", &device]).failed(2, &["mine.cl:4:", cause]);
    }
    sandbox.write("part.h", "\nint broken(void) { return nothing; }");
    sandbox.write("mine.cl", "#include \"part.h\"\nFILTER f(const packet *pkt) { return NEXT; }");
    sandbox.pktsieve(&["check", "mine.cl", "--device", &device]).failed(2, &["part.h:2:"]);
}

#[test]
fn mangled_filters_never_panic() {
    let sandbox = Sandbox::new();
    let sources: [&[u8]; 2] = [include_bytes!("../../filters/literals.cl"), include_bytes!("../../config/model.cl")];
    let rng = &mut fastrand::Rng::with_seed(1);
    for source in sources.iter().cycle().take(500) {
        let mut mangled = source.to_vec();
        for _ in 0..rng.usize(1..6) {
            let at = rng.usize(..mangled.len());
            let inserted =
                ["(", ")", ",", "\"", "'", "\\", "/*", "#", "é", "\\é", "*", "{", "typedef ", "\n#if 0\n", ""];
            mangled.splice(at..mangled.len().min(at + rng.usize(..8)), rng.choice(inserted).unwrap().bytes());
        }
        sandbox.write("score.cl", mangled);
        // The missing capture ends the run once the filter has been read, before any compiler starts.
        sandbox.pktsieve(&["replay", "missing.pcap", "--filter", "score.cl"]).failed(2, &[]);
    }
}

#[test]
fn missing_devices() {
    let sandbox = Sandbox::new();
    sandbox.capture("in.pcap", &[]);
    let with_drivers = |vendors: &str, args: &[&str]| {
        Ran::of(sandbox.command(args).env("OCL_ICD_VENDORS", sandbox.path(vendors)).env_remove("OCL_ICD_FILENAMES"))
    };
    sandbox.write("none/.keep", "");
    with_drivers("none", &["devices"]).failed(1, &["apt install", "pocl-opencl-icd"]);
    with_drivers("none", &["replay", "in.pcap"]).failed(1, &["pocl-opencl-icd"]);
    sandbox.write("cpu/pocl.icd", std::fs::read("/etc/OpenCL/vendors/pocl.icd").unwrap());
    with_drivers("cpu", &["replay", "in.pcap", "--device", "gpu"])
        .failed(2, &["no OpenCL device matches \"gpu\"", "0: "]);
    assert!(with_drivers("cpu", &["replay", "in.pcap"]).succeeded().stderr.contains("found no GPU"));
}

#[test]
fn a_config_with_too_many_values_is_refused_before_it_is_parsed() {
    let sandbox = Sandbox::new();
    sandbox.write("long.toml", format!("list = [{}]", "1,".repeat(4_500_000)));
    sandbox.pktsieve(&["check", "-c", "long.toml"]).failed(2, &["more than 4500000 values", "files of their own"]);
}
