use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::process::Command;

use fastrand::Rng;

use crate::support::*;

const WINDOW: u64 = 50_000;

fn config(args: &str) -> String {
    format!("[[filters]]\nuse = 'dedup'\nargs = {{ {args} }}")
}

fn duplicates(backend: Backend, args: &str, packets: &[Packet]) -> Vec<usize> {
    let sandbox = Sandbox::new();
    sandbox.judge(backend, &config(args), &sandbox.write("in.pcap", encode_pcap(1, packets)), &[]).matched_packets()
}

/// Copies and near copies of recent frames, often exactly a window apart.
fn mirrored(seed: u64, len: usize, longest: usize) -> Vec<Packet> {
    let rng = &mut Rng::with_seed(seed);
    let (mut packets, mut time): (Vec<Packet>, u64) = (Vec::new(), seed % 2 * 1_700_000_000_000_000_000);
    for _ in 0..len {
        time += [0, 0, 1, WINDOW / 10, WINDOW / 5][rng.usize(..5)];
        let recent = rng.choice(&packets[packets.len().saturating_sub(30)..]);
        let mut bytes = recent.map(|packet| packet.bytes.clone()).unwrap_or_default();
        match rng.u8(..8) {
            0 => bytes = (0..rng.usize(..longest) >> rng.u8(..6)).map(|_| rng.u8(..)).collect(),
            1 => bytes = vec![0; rng.usize(..20)],
            2 => bytes.push(0),
            3 if !bytes.is_empty() => *rng.choice(&mut bytes).unwrap() ^= 1 << rng.u8(..8),
            4 if bytes.len() >= 128 => bytes[..128].rotate_left(64),
            _ => {}
        }
        packets.push(Packet { nanoseconds: time, wire_len: bytes.len() as u32 + rng.u32(..2), bytes });
    }
    packets
}

fn expected(packets: &[Packet]) -> Vec<usize> {
    let mut previous = HashMap::new();
    let mut repeats = |index: &usize| {
        let Packet { bytes, nanoseconds, .. } = &packets[*index];
        previous.insert(bytes, *nanoseconds).is_some_and(|time| time.abs_diff(*nanoseconds) <= WINDOW)
    };
    (0..packets.len()).filter(&mut repeats).collect()
}

#[test]
fn agrees_with_the_model() {
    for backend in REAL_BACKENDS {
        for seed in 0..8 {
            let mut packets = mirrored(seed, 2000, [200, 1500, 9000, 70_000][seed as usize / 2]);
            if seed % 3 == 0 {
                packets.chunks_mut(20).for_each(|some| Rng::with_seed(seed).shuffle(some));
            }
            let expected = expected(&packets);
            assert!((200..1800).contains(&expected.len()), "{} duplicates", expected.len());
            assert_eq!(duplicates(backend, "window = '50us'", &packets), expected, "seed {seed} on {backend:?}");
        }
    }
}

#[test]
fn every_byte_changes_the_hash_alike_on_every_device() {
    let sandbox = Sandbox::new();
    let source = "#include \"pktsieve.h\"
        SCRATCH(hash)
        SCAN scan(const packet *pkt, uint lane, uint lanes, global byte_hash *hash)
        {
            byte_hash_scan(hash, 7, pkt->data, pkt->cap_len, lane, lanes);
        }
        FILTER hashed(const packet *pkt, global byte_hash *hash) { return MATCH(byte_hash_value(hash) >> 36); }";
    sandbox.write("hashed.cl", source);
    let zeros_but = |len, one| (0..len).map(|at| u8::from(at == one) << 7).collect();
    let frames: Vec<Vec<u8>> =
        (0..200).flat_map(|at| [vec![0; at], zeros_but(at + 1, at), zeros_but(201, at)]).collect();
    let capture = sandbox.capture("in.pcap", &frames);
    let [native, wide] =
        REAL_BACKENDS.map(|backend| sandbox.judge(backend, "[[filters]]\nuse = 'hashed.cl'", &capture, &[]).matches());
    assert_eq!(native, wide);
    assert_eq!(native.iter().map(|(_, hash)| hash).collect::<HashSet<_>>().len(), frames.len());
}

#[test]
fn runs_clean_under_oclgrind() {
    let mut packets = mirrored(1, 200, 600);
    // These count as IP packets, though their headers contradict themselves.
    for (at, value) in [(14, 0x41), (14, 0x4f), (17, 1)] {
        let mut frame = datagram("x");
        frame[at] = value;
        packets.push(Packet::at(packets[199].nanoseconds, &frame));
    }
    for backend in SIMULATED_BACKENDS {
        assert_eq!(duplicates(backend, "window = '50us', keys = 1000, routed = true", &packets), expected(&packets));
    }
}

#[test]
fn routed_ignores_what_a_router_changes_and_nothing_else() {
    let families = [("192.0.2.1:1", "192.0.2.2:2", &[8, 10, 11][..]), ("[2001:db8::1]:1", "[2001:db8::2]:2", &[7])];
    let (mut packets, mut copies) = (Vec::new(), Vec::new());
    for (src, dst, hop_fields) in families {
        let frame = udp(socket(src), socket(dst), &[7; 100]);
        let mut pair = |second: Vec<u8>, is_copy: bool| {
            let time = packets.len() as u64 * 1_000_000_000;
            packets.extend([Packet::at(time, &frame), Packet::at(time, &second)]);
            copies.extend(is_copy.then_some(packets.len() - 1));
        };
        for at in 0..frame.len() {
            let mut changed = frame.clone();
            changed[at] ^= 1;
            pair(changed, at < 12 || (at >= 14 && hop_fields.contains(&(at - 14))));
        }
        pair(tagged(0x88a8, 5, &tagged(0x8100, 6, &frame)), true);
        pair([&frame[..], b"padding"].concat(), true);
    }
    for backend in REAL_BACKENDS {
        assert_eq!(duplicates(backend, "routed = true", &packets), copies, "{backend:?}");
        assert_eq!(duplicates(backend, "", &packets), [0; 0], "{backend:?}");
    }
}

#[test]
fn passes_and_counts_what_it_has_no_room_for() {
    let sandbox = Sandbox::new();
    let frames: Vec<Vec<u8>> = (0..20).chain([19, 0]).map(|number| datagram([number])).collect();
    let judged = sandbox.judge(Backend::Native, &config("keys = 16"), &sandbox.capture("in.pcap", &frames), &[]);
    assert_eq!(judged.matched_packets(), [20]);
    assert_eq!(judged.report["filters"]["dedup"]["state"]["evictions"], 5);
}

/// The packets that `editcap -w` leaves out.
fn editcap(capture: &Path, seconds: &str) -> Vec<usize> {
    let ran = Ran::of(Command::new("editcap").args(["-V", "-w", seconds]).arg(capture).arg("/dev/null")).succeeded();
    let skipped = ran.stderr.lines().filter_map(|line| line.strip_prefix("Skipped: ")?.split_once(','));
    skipped.map(|(number, _)| number.parse::<usize>().unwrap() - 1).collect()
}

#[test]
fn agrees_with_editcap_on_seeded_captures() {
    for (seed, backend) in (0..).zip(REAL_BACKENDS) {
        let (sandbox, packets) = (Sandbox::new(), mirrored(seed, 3000, 1500));
        let expected = editcap(&sandbox.write("in.pcap", encode_pcap(1, &packets)), "0.00005");
        assert!(!expected.is_empty());
        assert_eq!(duplicates(backend, "window = '50us'", &packets), expected);
    }
}

#[test]
fn agrees_with_editcap_on_the_corpus() {
    let Some(captures) = corpus_captures() else { return };
    let mut found = 0;
    for (capture, backend) in captures.iter().zip(REAL_BACKENDS.into_iter().cycle()) {
        let judged = Sandbox::new().judge(backend, &config(""), capture, &[]);
        // editcap refuses a pcapng file that has no interface.
        let mut expected = if judged.report["received"] == 0 { Vec::new() } else { editcap(capture, "0.001") };
        // Its last packet repeats its third, at the same time. editcap stops looking at an older one between them.
        expected.extend(capture.ends_with("ng-le-test202.pcapng").then_some(7));
        assert_eq!(judged.matched_packets(), expected, "{}", capture.display());
        found += expected.len();
    }
    assert!(found > 0);
}
