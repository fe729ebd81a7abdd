//! Mistakes are refused by name and line.

use crate::stage;
use crate::support::*;

#[test]
fn in_a_config() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "f.cl",
        "#define FIXED 1
        SHARED(x) LENGTH(y, n) OUTPUT(each) OUTPUT(out) LENGTH(out, 4) FETCH_BYTES(out, n) LENGTH(tile, t)
        FILTER a(const packet *pkt, global uint *x) { return NEXT; }
        FILTER b(const packet *pkt, global float *x) { return NEXT; }
        FILTER c(const packet *pkt, global uint *y, uint n) { return NEXT; }
        FILTER d(const packet *pkt, global uint *each) { return NEXT; }
        WORK_RANGE(PACKETS * wide) WORK_GROUP(group) DEFAULT(wide, 1) DEFAULT(group, 1) DEFAULT(n, 4) DEFAULT(t, 4)
        kernel void e(const packet_batch *batch, uint wide, uint group, uint n, uint t, global uint *out, local uint *tile) {}",
    );
    let cases: [(&[&str], &str); 24] = [
        (&[""], "choose with `entry` in a config, or --entry, among: a, b, c, d, e"),
        (&["entry = 'aa'"], "did you mean \"a\"?"),
        (&["defines = { 'A B' = 1 }"], "c.toml:3: defines: \"A B\" cannot name a macro"),
        (&["defines.PKS_DRY_RUN = 1"], "cannot name a macro"),
        (&["defines.A = \"1\\n#error\""], "line break"),
        (&["defines.A = '1 \\ '"], "next line"),
        (&["defines.A = '/*'"], "next line"),
        (&["defines.FIXED = 2"], "f.cl:1: FIXED is also defined by c.toml:2"),
        (&["include = 'nowhere'"], "c.toml:3: include: nowhere is no folder"),
        (&["build_options = '-DA=1'"], "use `defines`"),
        (&["build_options = ['-o', 'file']"], "starts with -cl-"),
        (&["dump.each = 'file'"], "replay --dump"),
        (&["entry = 'a'\nshare.z = 'x'"], "c.toml:4: share: the filter has no buffer \"z\""),
        (&["entry = 'a'"], "needs the argument x"),
        (&["entry = 'a'", "entry = 'b'"], "\"x\" is float in \"b\", but uint in \"a\""),
        (&["entry = 'a'", "entry = 'd'\nshare.each = 'x'"], "\"x\" is one element a packet in \"d\""),
        (&["entry = 'a'\nargs.x = 2", "entry = 'c'\nshare.y = 'x'"], "\"x\" is 4 elements long in \"c\", but 2 in"),
        (&["entry = 'a'\nargs.x = [1]", "entry = 'a'\nargs.x = [2]"], "contents only once"),
        (&["entry = 'e'\nargs.group = 0"], "group sizes its work"),
        (&["entry = 'e'\nargs.group = 100000"], "too large for this device"),
        (&["entry = 'e'\nargs.wide = 4000000000"], "lower its WORK_RANGE"),
        (&["entry = 'e'\nargs.t = 1000000000"], "bytes of local memory"),
        (&["entry = 'e'\nargs.n = 6"], "use a multiple of 4, up to 16"),
        (&["entry = 'e'\nargs.n = 20"], "cannot fetch 20 bytes"),
    ];
    for (stages, cause) in cases {
        sandbox.write("c.toml", stages.iter().map(|keys| stage("f.cl", keys)).collect::<String>());
        sandbox.pktsieve(&["check", "-c", "c.toml"]).failed(2, &[cause]);
    }
}

#[test]
fn in_a_file() {
    let sandbox = Sandbox::new();
    let kernel = |before: &str, rest: &str| format!("{before} kernel void k(const packet_batch *b{rest}) {{}}");
    let cases = [
        (kernel("WORK_RANGE(PACKETS + 1)", ""), "is no size"),
        (kernel("WORK_RANGE(1, 1, 1, 1)", ""), "(x, y, z)"),
        (kernel("WORK_RANGE(8 / PACKETS)", ""), "divide only by"),
        (kernel("WORK_GROUP(PACKETS)", ""), "without PACKETS"),
        (kernel("WORK_GROUP(2, 2)", ""), "more dimensions"),
        (kernel("", ", local uint *tile"), "declare its LENGTH"),
        (kernel("SCRATCH(x)", ", global const uint *x"), "nothing could write it"),
        (kernel("OUTPUT(x) FETCH_BYTES(x, 4)", ", global uint *x"), "with a LENGTH"),
        (kernel("TUNE(N, \"1 2\")", ""), "#ifndef"),
        (kernel("TUNE(n, \"1 two\")", ", uint n"), "whole numbers"),
        (kernel("TUNE(n, \"1 9\") RANGE(n, 1, 8)", ", uint n"), "keep to its RANGE"),
        (kernel("PREPASS p(const packet *pkt) {}", ""), "a stage of its own"),
        ("kernel void k(global uint *x) {}".into(), "const packet_batch *batch"),
        ("WORK_GROUP(8) FILTER f(const packet *pkt) { return NEXT; }".into(), "a FILTER has none"),
        ("FILTER f(const packet *pkt, local uint *x) { return NEXT; }".into(), "only a raw kernel"),
    ];
    for (source, cause) in cases {
        sandbox.write("k.cl", source);
        sandbox.pktsieve(&["check", "k.cl"]).failed(2, &["k.cl:1: ", cause]);
    }
}

#[test]
fn check_refuses_the_work_group_that_replay_refuses() {
    let sandbox = Sandbox::new();
    sandbox.write("k.cl", "#include \"pktsieve.h\"\nWORK_GROUP(100000) kernel void k(const packet_batch *b) {}");
    sandbox.pktsieve(&["gen", "-w", "in.pcap", "--count", "1"]).succeeded();
    for command in [&["check", "k.cl"][..], &["replay", "in.pcap", "--filter", "k.cl"]] {
        sandbox.pktsieve(command).failed(2, &["too large for this device"]);
    }
}
