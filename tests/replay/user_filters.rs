//! Filters that users write: arguments, state, pre-passes and names.

use serde_json::json;

use crate::support::*;

const ALL_BACKENDS: [Backend; 4] = [Backend::Native, Backend::Wide, Backend::Oclgrind, Backend::OclgrindRuns];

fn rules(judged: &Judged) -> Vec<u64> {
    judged.matches().into_iter().map(|(_, rule)| rule.unwrap()).collect()
}

#[test]
fn a_filter_runs_however_its_file_is_saved() {
    let sandbox = Sandbox::new();
    let mut frames = vec![datagram("a"), datagram("b"), ethernet(0x88cc, b"not ip")];
    frames[1][22] = 4;
    sandbox.capture("in.pcap", &frames);
    let source = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/config/low_ttl.cl")).unwrap();
    for text in [source.clone(), format!("\u{feff}{}", source.replace('\n', "\r\n"))] {
        sandbox.write("odd \"name\"/low_ttl.cl", text);
        let args = ["replay", "in.pcap", "--filter", "odd \"name\"/low_ttl.cl", "--arg", "min_ttl=5", "--json"];
        let report = sandbox.pktsieve(&args).succeeded().json();
        assert_eq!(
            report["filters"]["low_ttl"],
            json!({"seen": 3, "matched": 1, "dropped": 1, "would_drop": 0, "rules": [], "state": {},
                   "answers": {"sent": 0, "limited": 0, "withheld": 0, "failed": 0}})
        );
    }
}

#[test]
fn scalars_of_every_kind_arrive_by_name() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "kinds.cl",
        r#"
        typedef unsigned short port_number;
        DEFAULT(spare, [1, 2]);
        CHOICES(colour, "red green")
        FILTER kinds(const packet *pkt, char tiny, port_number port, const ulong huge, float ratio, bool flag,
                     int3 triple, duration wait, uchar colour, uint2 spare)
        {
            return MATCH((tiny == -128) | (port == 65535) << 1 | (huge == ULONG_MAX) << 2 | (ratio == 0.5f) << 3 | flag << 4
                | (triple.z == -3) << 5 | (wait == 1500000) << 6 | (colour == 1) << 7 | (spare.y == 2) << 8);
        }"#,
    );
    let args = "colour = 'Green', wait = '1500us', triple = [1, 2, -3], flag = true, ratio = 0.5, \
                huge = '0xffffffffffffffff', port = 65535, tiny = -128";
    let config = format!("[[filters]]\nuse = 'kinds.cl'\nargs = {{ {args} }}");
    assert_eq!(
        rules(&sandbox.judge(Backend::Native, &config, &sandbox.capture("in.pcap", &[datagram("")]), &[])),
        [0x1ff]
    );
}

#[test]
fn habits_from_plain_c_work() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "habits.cl",
        "#include <stdint.h>
        #define WIDE 1
        #if WIDE
        typedef uint64_t count;
        #else
        typedef uint32_t count;
        #endif
        enum { SLOTS = 3 };
        LENGTH(counts, SLOTS) DEFAULT(ratio, 0.5f) DEFAULT(port, 2000u)
        FILTER habits(const packet *pkt ///< the packet
                      , global count *counts, float ratio, uint16_t port)
        {
            printf(\"said %d\\n\", pkt->ttl);
            return pkt->dst_port == port && ratio == 0.5f && counts[SLOTS - 1] == 0;
        }",
    );
    let capture = sandbox.capture("in.pcap", &[ethernet(0x88cc, b""), datagram("")]);
    let judged =
        sandbox.judge(Backend::Native, "[[filters]]\nuse = 'habits.cl'", &capture, &["--dump", "counts=counts.bin"]);
    assert_eq!((judged.matches(), sandbox.read("counts.bin").len()), (vec![(1, None)], 24));
    assert!(judged.stderr.contains("said 64"), "{}", judged.stderr);
}

#[test]
fn input_buffers_come_inline_or_from_files() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "sum.cl",
        "typedef struct { uchar weight; uint value; } item;
        FILTER sum(const packet *pkt, global const ushort *numbers, global const item *items)
        {
            uint total = 0;
            for (uint at = 0; at < LEN(numbers); at++) total += numbers[at];
            return MATCH(total + LEN(items) * items[1].value);
        }",
    );
    sandbox.write("lists/numbers.txt", "\u{feff}1, 0x100 # two\r\n\r\n 3\r\n");
    sandbox.write("lists/numbers.bin", [1, 0, 0, 1, 3, 0]);
    let capture = sandbox.capture("in.pcap", &[datagram("")]);
    for numbers in ["[1, 256, 3]", "'lists/numbers.txt'", "'lists/numbers.bin'", "{ hex = '0100 0001 0300' }"] {
        let items = "{ hex = '00000000 00000000 00000000 e8030000' }";
        let config = format!("[[filters]]\nuse = 'sum.cl'\nargs = {{ numbers = {numbers}, items = {items} }}");
        assert_eq!(rules(&sandbox.judge(Backend::Native, &config, &capture, &[])), [2260], "{numbers}");
    }
}

/// Plain reads and writes of state give exact results only if keys and batches both keep their order.
#[test]
fn state_lasts_and_equal_keys_keep_their_order() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "history.cl",
        "LENGTH(hashes, 256)
        ORDER_KEY key(const packet *pkt) { return pkt->payload[0]; }
        FILTER history(const packet *pkt, global uint *hashes)
        {
            global uint *hash = hashes + pkt->payload[0];
            *hash = (*hash * 31 + pkt->payload[1]) % 1000003;
            return MATCH(*hash);
        }",
    );
    for backend in ALL_BACKENDS {
        let rng = &mut fastrand::Rng::with_seed(1);
        let count = if REAL_BACKENDS.contains(&backend) { 30_000 } else { 300 };
        let payloads: Vec<[u8; 2]> = (0..count).map(|_| [rng.u8(..) >> rng.u8(..8), rng.u8(..)]).collect();
        let mut hashes = [0; 256];
        let step = |&[key, value]: &[u8; 2]| {
            let hash = &mut hashes[usize::from(key)];
            *hash = (*hash * 31 + u64::from(value)) % 1_000_003;
            *hash
        };
        let expected: Vec<u64> = payloads.iter().map(step).collect();
        let capture = sandbox.capture("in.pcap", &payloads.iter().map(datagram).collect::<Vec<_>>());
        assert!(
            rules(&sandbox.judge(backend, "[[filters]]\nuse = 'history.cl'", &capture, &[])) == expected,
            "{backend:?}"
        );
    }
}

#[test]
fn a_prepass_ends_before_the_filter_and_scans_share_a_packet() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "passes.cl",
        "SCRATCH(sum) LENGTH(seen, 1)
        PREPASS count(const packet *pkt, global uint *seen) { atomic_inc(seen); }
        SCAN add(const packet *pkt, uint lane, uint lanes, global uint *sum)
        {
            for (uint at = lane; at < pkt->payload_len; at += lanes) atomic_add(sum, pkt->payload[at]);
        }
        FILTER passes(const packet *pkt, global uint *sum, global uint *seen) { return MATCH(*sum * 100 + *seen); }",
    );
    let capture = sandbox.capture("in.pcap", &(0..20).map(|len| datagram(vec![3; len * 30])).collect::<Vec<_>>());
    for backend in ALL_BACKENDS {
        // The second file is a second batch, which must find its scratch zeroed.
        let judged = sandbox.judge(backend, "[[filters]]\nuse = 'passes.cl'", &capture, &["in.pcap"]);
        let expected: Vec<u64> = [20, 40].iter().flat_map(|seen| (0..20).map(move |len| len * 9000 + seen)).collect();
        assert_eq!(rules(&judged), expected, "{backend:?}");
    }
}

#[test]
fn neighbours_keep_their_own_names_and_defines() {
    let sandbox = Sandbox::new();
    let filter = |name: &str, top: &str| {
        format!("{top}\nFILTER {name}(const packet *pkt, uint add) {{ return MATCH(value() + add); }}")
    };
    sandbox.write("a.cl", filter("same", "uint value(void) { return 100; }"));
    sandbox.write("b.cl", filter("same", "uint value(void) { return 200; }"));
    sandbox.write("c.cl", filter("third", "#include \"parts/value.h\"\n#include \"parts/value.h\""));
    sandbox.write("parts/value.h", "#pragma once\n#include \"pktsieve.h\"\nenum { BASE = 300 };\n#define value() BASE");
    let link = |(file, add)| format!("[[filters]]\nuse = '{file}.cl'\naction = 'count'\nargs.add = {add}\n");
    let config: String = ["c", "a", "a", "b"].into_iter().zip(1..).map(link).collect();
    let judged = sandbox.judge(Backend::Native, &config, &sandbox.capture("in.pcap", &[datagram("")]), &[]);
    let seen: Vec<_> = judged.events.iter().map(|event| json!([event["filter"], event["rule"]])).collect();
    assert_eq!(json!(seen), json!([["third", 301], ["same", 102], ["same_2", 103], ["same_3", 204]]));
    assert!(!judged.stderr.contains("error"), "{}", judged.stderr);
}

#[test]
fn rewritten_bytes_reach_later_filters_and_the_output() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "swap.cl",
        "WRITES_PACKET\nFILTER swap(const packet *pkt) { writable_data(pkt)[pkt->l4_offset + 3] = 7; writable_data(pkt)[42] = 'e'; return NEXT; }",
    );
    let config =
        "[[filters]]\nuse = 'swap.cl'\n[[filters]]\nuse = 'literals'\naction = 'count'\nargs.patterns = ['evil']";
    let capture = sandbox.capture("in.pcap", &[datagram("Evil")]);
    for backend in ALL_BACKENDS {
        let judged = sandbox.judge(backend, config, &capture, &["-w", "out.pcap"]);
        assert_eq!(judged.events[0]["dst_port"], 0x0707, "{backend:?}");
        assert!(sandbox.read("out.pcap").ends_with(b"evil"), "{backend:?}");
    }
}

/// Keeps the other Oclgrind tests honest.
#[test]
#[should_panic(expected = "Oclgrind found faults")]
fn oclgrind_notices_a_read_past_a_buffer() {
    let sandbox = Sandbox::new();
    sandbox.write("past.cl", "FILTER past(const packet *pkt, global const uint *few) { return MATCH(few[100]); }");
    let config = "[[filters]]\nuse = 'past.cl'\nargs.few = [1]";
    sandbox.judge(Backend::Oclgrind, config, &sandbox.capture("in.pcap", &[datagram("")]), &[]);
}
