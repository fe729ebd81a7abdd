//! Hellos that cannot be read, the caps, and time.

use fastrand::Rng;

use super::hellos::*;
use super::quic::{self, Sender, crypto_frame};
use super::streams::{self, listed_and_decoy};
use crate::support::*;

const HIT: Option<Option<u64>> = Some(Some(0));
const POLICIES: [(&str, Option<Option<u64>>); 3] = [("pass", None), ("match", Some(None)), ("drop", Some(None))];
/// One bucket of 8 flows, and 125 pages.
const LEAST_MEMORY: &str = "flows = 8\ntotal_bytes = 75000";

#[test]
fn counts_hellos_that_it_cannot_read() {
    let rng = &mut Rng::with_seed(1);
    let [listed, _] = listed_and_decoy();
    let bare = Hello::new(rng, Some(LISTED[0]), 100);
    for (policy, unreadable) in POLICIES {
        let mut connections: Vec<Connection> = (0..14).map(|number| Connection::new(2 * number)).collect();
        let mut too_short = listed.clone();
        let length_at = too_short.bytes.iter().position(|&byte| byte == 22).unwrap() + 6;
        too_short.bytes[length_at..length_at + 3].copy_from_slice(&[0, 0, 36]);
        connections[0].syn().part(&too_short, 0..20).expect(unreadable).part(&too_short, 20..999).answer(ACK, &[]);
        connections[1].expect(unreadable).part(&Hello::request(&"x".repeat(254), 0), 0..999);
        connections[2].expect(unreadable).datagram(&Sender::client(rng).initial(rng, &[8, 0, 0]));
        let not_a_hello = crypto_frame(rng, 0, &[2, 0, 0, 9]);
        connections[3].expect(unreadable).datagram(&Sender::client(rng).initial(rng, &not_a_hello));
        // Fragments that disagree cannot be joined.
        for (id, connection) in (4..).zip(&mut connections[4..6]) {
            let whole = udp(connection.client, connection.server, &[1; 40]);
            let other = udp(connection.client, connection.server, &[2; 40]);
            connection.send(fragment(&whole, id, 0..24)).expect(unreadable).send(fragment(&other, id, 16..48));
        }
        // Three that never end, and three that are no fault.
        connections[6].syn().part(&listed, 0..40).part(&listed, 0..40);
        connections[7].syn().part(&listed, 40..999);
        connections[8].datagram(&Sender::client(rng).part(rng, &bare, 0..40));
        connections[9].syn().part(&Hello::new(rng, None, 100).in_records(rng, 30), 0..9999);
        connections[10].syn().segment(0, ACK, b"SSH-2.0-x\r\n").segment(11, ACK, &[22, 3, 3, 0, 40, 1, 99, 9, 9, 9]);
        connections[11].syn().segment(0, ACK, b"MAIL FROM").segment(9, ACK, b":<>\r\n");
        // A first fragment with only a header waits for the rest. An RST brings nothing.
        connections[12].syn().segment(0, ACK, &[1; 4]).frames[1].0[46] = 0x60;
        connections[13].syn().segment(0, RST, &[0xff; 4]).part(&listed, 20..999).expect(HIT).part(&listed, 0..20);
        for (id, first_fragment) in (12..).zip(&mut connections[12..]) {
            (first_fragment.frames[1].0[19], first_fragment.frames[1].0[20]) = (id, 0x20);
        }
        let traffic = Traffic::in_turn(connections);
        for backend in REAL_BACKENDS {
            traffic.check(backend, &format!("on_unreadable = '{policy}'"), &[("unreadable", 6), ("unfinished", 3)]);
        }
    }
}

#[test]
fn only_the_drop_policy_overrides_the_action() {
    let mut connection = Connection::new(0);
    connection.part(&Hello::request(&"x".repeat(254), 0), 0..999);
    let sandbox = Sandbox::new();
    let capture = sandbox.capture("in.pcap", &Traffic::in_turn(vec![connection]).frames);
    for (policy, dropped) in [("match", 0), ("drop", 1)] {
        let config = config(&format!("{LEAST_MEMORY}\non_unreadable = '{policy}'"));
        let config = config.replace("use =", "action = 'count'\nuse =");
        // The simulator compiles this further chain the fastest.
        assert_eq!(sandbox.judge(Backend::OclgrindRuns, &config, &capture, &[]).report["dropped"], dropped);
    }
}

#[test]
fn a_flow_holds_only_so_much_past_a_gap() {
    let long = Hello::request(LISTED[0], 60_000);
    for (policy, overflow) in POLICIES {
        let mut connections: Vec<Connection> = (0..3).map(Connection::new).collect();
        connections[0].syn().expect(HIT).part(&long, 0..usize::MAX);
        let late = &mut connections[1];
        late.syn().part(&long, 10..1000).expect(overflow).part(&long, 10..1001).part(&long, 60_000..usize::MAX);
        late.expect(None).part(&long, 0..10).part(&long, 1000..60_000).expect(HIT).part(&long, 60_000..usize::MAX);
        // A body is stepped over, in any order.
        let head = "POST / HTTP/1.1\r\nHost: a.test\r\nContent-Length: 900000\r\n\r\n";
        let (upload, next) = (&mut connections[2], Hello::request(LISTED[0], 0).bytes);
        upload.syn().segment(0, ACK, head.as_bytes()).segment(500_000, ACK, &[7; 1400]);
        upload.segment(head.len() + 900_009, ACK, &next[9..]).expect(HIT).segment(
            head.len() + 900_000,
            ACK,
            &next[..9],
        );
        let traffic = Traffic::in_turn(connections);
        for backend in REAL_BACKENDS {
            traffic.check(backend, &format!("flow_bytes = 1000\non_overflow = '{policy}'"), &[("overflows", 2)]);
        }
    }
}

#[test]
fn a_full_table_evicts_or_refuses() {
    let [listed, _] = listed_and_decoy();
    for (policy, refused) in POLICIES {
        let mut flows: Vec<Connection> = (0..9).map(Connection::new).collect();
        let mut traffic = Connection::new(100);
        let mut step = |flow: usize, piece, expected| {
            traffic.frames.extend(flows[flow].expect(expected).part(&listed, piece).frames.pop());
        };
        (0..8).for_each(|flow| step(flow, 0..20, None));
        step(8, 0..20, refused);
        step(0, 20..999, refused.and(HIT));
        step(1, 20..999, HIT);
        let counts =
            [("unfinished", if refused.is_some() { 6 } else { 8 }), (refused.map_or("evictions", |_| "overflows"), 1)];
        let args = format!("{LEAST_MEMORY}\non_overflow = '{policy}'");
        Traffic::in_turn(vec![traffic]).check(Backend::Native, &args, &counts);
    }
}

#[test]
fn a_flow_that_has_lost_held_bytes_is_counted_or_refused() {
    let [listed, _] = listed_and_decoy();
    for (policy, refused) in POLICIES {
        // Each takes a page or two, of 125.
        let mut flows: Vec<Connection> = (0..300).chain([0, 299]).map(Connection::new).collect();
        flows[..300].iter_mut().for_each(|flow| _ = flow.syn().part(&listed, 20..999));
        flows[300].expect(refused).part(&listed, 0..20);
        flows[301].expect(HIT).part(&listed, 0..20);
        let counts = [("unfinished", 299), (refused.map_or("evictions", |_| "overflows"), 1)];
        let args = format!("total_bytes = 75000\non_overflow = '{policy}'");
        Traffic::in_turn(flows).check(Backend::Native, &args, &counts);
    }
}

#[test]
fn a_flood_of_syns_does_not_free_a_matched_flow() {
    let [listed, _] = listed_and_decoy();
    let mut flows: Vec<Connection> = (0..101).chain([0]).map(Connection::new).collect();
    flows[0].expect(HIT).part(&listed, 0..999);
    flows[1..101].iter_mut().for_each(|flow| _ = flow.syn());
    flows[101].expect(HIT).part(&listed, 20..999);
    Traffic::in_turn(flows).check(Backend::Native, LEAST_MEMORY, &[("evictions", 93)]);
}

#[test]
fn forgets_a_flow_that_is_silent_for_the_timeout() {
    let [listed, _] = listed_and_decoy();
    let mut flows: Vec<Connection> = (0..2).map(Connection::new).collect();
    flows[0].part(&listed, 0..20).part(&listed, 20..999);
    flows[1].part(&listed, 0..20).part(&listed, 20..999).answer(ACK, &[]).answer(ACK, &[]).answer(ACK, &[]);
    let frames = Traffic::in_turn(flows).frames;
    let times = [0, 11, 20, 29, 38, 47, 58].map(|seconds| seconds * 1_000_000_000);
    let packets: Vec<Packet> = times.iter().zip(&frames).map(|(&time, frame)| Packet::at(time, frame)).collect();
    let sandbox = Sandbox::new();
    let capture = sandbox.write("in.pcap", encode_pcap(1, &packets));
    for backend in REAL_BACKENDS {
        let judged = sandbox.judge(backend, &config("timeout = '10s'"), &capture, &[]);
        assert_eq!(judged.matched_packets(), [3, 4, 5]);
        assert_counts(&judged, &[("unfinished", 1)]);
    }
}

/// TCP and QUIC connections, with one frame in `damage` changed.
fn damaged_traffic(rng: &mut Rng, connections: usize, bulk: usize, damage: usize) -> Traffic {
    let connection = |number| match number % 3 {
        0 => quic::random_connection(rng, number, bulk).0,
        _ => streams::random_connection(rng, number, bulk),
    };
    let connections = (0..connections).map(connection).collect();
    let mut traffic = Traffic::mix(rng, connections, 60);
    for _ in 0..traffic.frames.len() / damage {
        let frame = rng.choice(&mut traffic.frames).unwrap();
        let at = rng.usize(38..frame.len().min(110));
        frame[at] = rng.u8(..);
    }
    traffic
}

#[test]
fn results_under_pressure_do_not_depend_on_batches_or_launches() {
    let traffic = damaged_traffic(&mut Rng::with_seed(1), 500, 2500, 30);
    for policy in ["pass", "match"] {
        let args = format!(
            "seed = 1\nflows = 64\ntotal_bytes = 150000\nflow_bytes = 3000\ntimeout = '400us'\non_overflow = '{policy}'"
        );
        let small = format!("{args}\n[processor]\nbatch_size = '4KiB'");
        let results =
            [(Backend::Native, &args), (Backend::Native, &small), (Backend::Wide, &args)].map(|(backend, args)| {
                let judged = traffic.judge(backend, args);
                (judged.report["filters"]["domains"]["state"].clone(), judged.matches())
            });
        assert!(results[0] == results[1] && results[0] == results[2], "{:?}", results.map(|result| result.0));
        let pressed = ["unreadable", "unfinished", "overflows", "conflicts", "evictions"];
        assert!(pressed.iter().all(|name| results[0].0[name].as_u64() > Some(0)), "{}", results[0].0);
    }
}

#[test]
fn runs_clean_under_oclgrind() {
    let traffic = damaged_traffic(&mut Rng::with_seed(3), 9, 100, 30);
    let args = "seed = 1\nflows = 16\ntotal_bytes = 150000";
    let native = traffic.judge(Backend::Native, args).matches();
    assert!(!native.is_empty());
    for backend in SIMULATED_BACKENDS {
        assert_eq!(traffic.judge(backend, args).matches(), native);
    }
}
