use std::fs;
use std::path::Path;

use fastrand::Rng;

use super::samples::{MICRO, NANO, Sample};
use super::*;
use crate::batch::{Event, FilterLabel, Framing};
use crate::config::Rotation;
use crate::port::Sink;
use crate::port::file::{CaptureWriter, FilePort};

/// Writes the packets whose number over all inputs passes `keep`.
fn copy(paths: &[PathBuf], output: &Path, keep: impl Fn(usize) -> bool) -> Result<()> {
    let inputs = Inputs::open(paths, false)?;
    let mut writer = CaptureWriter::plan(output, &inputs)?.create()?;
    let (mut seen, mut written) = (0, Ok(()));
    run(inputs, PARALLEL, &Stop::default(), |batch| {
        let picks: Vec<u32> = (0..batch.len() as u32).filter(|&index| keep(seen + index as usize)).collect();
        seen += batch.len();
        written = written.clone().and_then(|()| writer.send(batch, &picks)).and_then(|_| writer.flush());
    })?;
    written.and_then(|()| writer.finish())
}

fn packets_in(path: PathBuf) -> Vec<Packet> {
    let (packets, outcome) = read_all(&[path], false, SERIAL);
    outcome.map(|()| packets).unwrap()
}

fn one_packet(big: bool, magic: u32, link: u32) -> Sample {
    let mut sample = Sample::pcap(big, magic, link);
    sample.record(1_234_567_891, b"packet", 60);
    sample
}

fn count(bytes: &[u8], text: &str) -> usize {
    memchr::memmem::find_iter(bytes, text).count()
}

fn live_batch(port: u8, packets: usize) -> Batch {
    let mut batch = Batch::new(0, Capacity { bytes: 4096, packets }).unwrap();
    for index in 0..packets {
        let packet = Descriptor { timestamp: 1000 * index as u64, wire_len: 99, link_type: 1, ..Descriptor::default() };
        batch.filler().reserve(&[], Descriptor { cap_len: index as u32, ..packet }).unwrap().fill(0xab);
    }
    batch.origin.port = port;
    batch
}

#[test]
fn any_picks_from_any_inputs_come_back_unchanged() {
    let folder = Folder::new();
    for seed in 0..60 {
        let rng = &mut Rng::with_seed(seed);
        let (make, format): (fn(&mut Rng, usize, usize) -> Sample, _) =
            if seed % 3 == 0 { (Sample::random_pcap, "pcap") } else { (Sample::random, "pcapng") };
        let samples = [(); 3].map(|()| make(rng, 200, 300));
        let paths = [0, 1, 2].map(|index| folder.file(&index.to_string(), &samples[index].bytes));
        let output = folder.path(&format!("out.{format}{}", ["", ".gz", ".zst", ".lz4"][seed as usize % 4]));
        let (period, kept) = (rng.usize(1..150), rng.usize(1..100));
        copy(&paths, &output, |index| index % period < kept).unwrap();
        let all = samples.into_iter().flat_map(|sample| sample.packets).enumerate();
        let expected: Vec<_> = all.filter_map(|(index, packet)| (index % period < kept).then_some(packet)).collect();
        assert!(packets_in(output) == expected, "seed {seed}");
    }
}

#[test]
fn an_unfiltered_copy_is_the_same_file_but_for_names_and_secrets() {
    let folder = Folder::new();
    let with_extras = |extras: bool| {
        let mut sample = Sample::default();
        for big in [true, false] {
            sample.section(big);
            for id in 0..3 {
                sample.interface(id, 12, 7);
                [4, 10].into_iter().filter(|_| extras).for_each(|kind| sample.block(kind, b"private"));
                (0..50).for_each(|ticks| sample.packet_block(6, id.into(), ticks, &[1; 77], 77));
            }
        }
        sample.bytes
    };
    let pcaps = [one_packet(true, NANO, 1), one_packet(false, MICRO, 0x2400_0001)];
    let pcaps = pcaps.map(|sample| (sample.bytes.clone(), sample.bytes));
    for (input, expected) in pcaps.into_iter().chain([(with_extras(true), with_extras(false))]) {
        copy(&[folder.file("in", &input)], &folder.path("out"), |_| true).unwrap();
        assert!(fs::read(folder.path("out")).unwrap() == expected);
    }
}

#[test]
fn the_extension_picks_the_format_in_any_case_even_with_no_packets() {
    let folder = Folder::new();
    let paths = [folder.file("in", &one_packet(false, MICRO, 113).bytes)];
    let starts: [(&str, &[u8]); 6] = [
        ("a.CAP", b"\xd4\xc3\xb2\xa1"),
        ("a.PcapNG", b"\n\r\r\n"),
        ("a.dump", b"\xd4\xc3\xb2\xa1"),
        ("a.pcap.GZ", b"\x1f\x8b"),
        ("a.pcapng.zst", b"\x28\xb5\x2f\xfd"),
        ("a.lz4", b"\x04\x22\x4d\x18"),
    ];
    for (name, start) in starts {
        copy(&paths, &folder.path(name), |_| false).unwrap();
        assert!(fs::read(folder.path(name)).unwrap().starts_with(start), "{name}");
        assert_eq!(Inputs::open(&[folder.path(name)], false).unwrap().link_types(), [113]);
        assert_eq!(packets_in(folder.path(name)), []);
    }
}

#[test]
fn pcap_inputs_of_one_link_type_share_a_section_and_an_interface() {
    let folder = Folder::new();
    let (a, b) = (one_packet(true, NANO, 1), one_packet(false, MICRO, 1));
    copy(&[folder.file("a", &a.bytes), folder.file("b", &b.bytes)], &folder.path("out.pcapng"), |_| true).unwrap();
    let bytes = fs::read(folder.path("out.pcapng")).unwrap();
    assert_eq!((count(&bytes, "\n\r\r\n"), count(&bytes, "\0\0\0\x01\0\0\0\x20")), (1, 1));
}

#[test]
fn a_refused_plan_touches_nothing() {
    let folder = Folder::new();
    let paths = [1, 113].map(|link| folder.file(&link.to_string(), &one_packet(false, MICRO, link).bytes));
    let inputs = Inputs::open(&paths, false).unwrap();
    let plan = |path: &Path| CaptureWriter::plan(path, &inputs);
    assert_error(plan(&folder.file("old.pcap", b"old")), 2, &["old.pcap", "(1, 113)", ".pcapng"]);
    assert_error(plan(&folder.path("none/a.pcapng")), 2, &["folder does not exist"]);
    assert_error(plan(&folder.path("old.pcap/a.pcapng")), 2, &["Not a directory"]);
    assert_error(plan(&folder.path("")), 2, &["directory"]);

    assert!(plan(&folder.path("new.pcapng")).is_ok() && !folder.path("new.pcapng").exists());
    assert_eq!(fs::read(folder.path("old.pcap")).unwrap(), b"old");
}

#[test]
fn a_late_link_type_ends_a_pcap_and_leaves_it_readable() {
    let folder = Folder::new();
    let mut sample = Sample::default();
    sample.section(false);
    for id in 0..2 {
        sample.interface(id, 9, 0);
        sample.packet_block(6, id.into(), 123, b"packet", 6);
    }
    let outcome = copy(&[folder.file("in", &sample.bytes)], &folder.path("out.pcap.zst"), |_| true);
    assert_error(outcome, 1, &["out.pcap.zst", "one link type", ".pcapng"]);
    assert_eq!(packets_in(folder.path("out.pcap.zst")), sample.packets[..1]);
}

#[test]
fn a_full_disk_is_an_error_that_names_the_file() {
    let folder = Folder::new();
    let paths = [folder.file("in", &one_packet(false, MICRO, 1).bytes)];
    for name in ["full.pcap", "full.pcapng", "full.gz", "full.zst", "full.lz4"] {
        std::os::unix::fs::symlink("/dev/full", folder.path(name)).unwrap();
        assert_error(copy(&paths, &folder.path(name), |_| true), 1, &[name, "No space left"]);
    }
}

#[test]
fn live_batches_can_be_written() {
    let folder = Folder::new();
    let mut batch = live_batch(0, 9);
    for (name, framing) in [("a.pcap", Framing::Bare), ("a.pcapng", Framing::Offload)] {
        batch.origin.framing = framing;
        let plan = CaptureWriter::plan(&folder.path(name), &Inputs::open(&[], false).unwrap()).unwrap();
        let mut writer = plan.create().unwrap();
        writer.send(&batch, &[0, 1, 2, 3, 4]).and_then(|_| writer.finish()).unwrap();
        assert_eq!(packets_in(folder.path(name)), packets_of(&batch).take(5).collect::<Vec<_>>());
    }
}

#[test]
fn a_file_port_names_ports_and_matches() {
    let folder = Folder::new();
    let labels = vec!["wan".into(), "lan".into()];
    let path = folder.file("hits.PCAPNG", &[1; 9999]);
    let mut port = FilePort::create(&path, labels, Rotation::default()).unwrap();
    assert_error(FilePort::create(&path, Vec::new(), Rotation::default()), 1, &["another pktsieve"]);
    let event = |packet, filter, rule| Event { packet, filter, rule, ..Event::default() };
    let mut batch = live_batch(1, 4);
    batch.filters = ["words", "ttl"].map(|name| FilterLabel { name: name.into(), ..Default::default() }).into();
    batch.events = vec![event(0, 0, 5), event(1, 0, 7), event(1, 1, Event::NO_RULE), event(2, 0, 8)];
    for (batch, picks) in [(&batch, &[1, 3][..]), (&live_batch(0, 4), &[2]), (&batch, &[3])] {
        assert_eq!(port.send(batch, picks), Ok(Losses::default()));
    }
    port.finish().unwrap();
    let bytes = fs::read(&path).unwrap();
    let texts = ["wan", "lan", "filter=words rule=7", "filter=ttl\0", "filter="];
    assert_eq!(texts.map(|text| count(&bytes, text)), [1, 1, 1, 1, 2]);
    assert_eq!(packets_in(path), [1, 3, 2, 3].map(|index| packets_of(&batch).nth(index).unwrap()));
}
