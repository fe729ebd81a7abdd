use fastrand::Rng;

use super::samples::{COMPRESSIONS, MICRO, NANO, Sample, compress};
use super::*;
use crate::decompress::Compression;
use crate::port::file::format::{Parser, pcap, pcapng};

#[test]
fn every_way_of_reading_gives_the_packets_that_were_stored() {
    let folder = Folder::new();
    for seed in 0..120 {
        let rng = &mut Rng::with_seed(seed);
        let longest = [60, 1500, 12_000][rng.usize(..3)];
        let sample = Sample::random(rng, 700, longest);
        for readers in [1, rng.usize(2..6)] {
            let shape = Shape { readers, read_size: rng.usize(4096..6000), packets: rng.usize(5..130) };
            folder.expect(&sample.bytes, shape, &sample.packets);
        }
    }
}

#[test]
fn ranges_of_several_pieces_give_the_packets_that_were_stored() {
    let folder = Folder::new();
    for seed in 0..8 {
        let rng = &mut Rng::with_seed(seed);
        let (count, longest) = [(6000, 1500), (60, 200_000)][seed as usize % 2];
        let sample = Sample::random(rng, count, longest);
        for readers in [1, PARALLEL.readers, MAPPED.readers] {
            let shape = Shape { readers, read_size: rng.usize(520_000..800_000), packets: rng.usize(500..2000) };
            folder.expect(&sample.bytes, shape, &sample.packets);
        }
    }
}

#[test]
fn a_capture_carried_inside_payloads_is_only_payload() {
    let folder = Folder::new();
    let (mut inner, mut outer) = (Sample::pcap(false, MICRO, 1), Sample::pcap(false, MICRO, 1));
    let (mut inner_ng, mut outer_ng) = (Sample::default(), Sample::default());
    for sample in [&mut inner_ng, &mut outer_ng] {
        sample.section(false);
        sample.interface(1, 6, 0);
    }
    for ticks in 0..40 {
        inner.record(ticks, &[0xee; 60], 60);
        inner_ng.packet_block(6, 0, ticks, &[0xee; 60], 60);
    }
    for ticks in 0..40 {
        // The inner records end where the outer one does, so a wrong walk rejoins the true one.
        outer.record(ticks, &inner.bytes, inner.bytes.len() as u32);
        outer_ng.packet_block(6, 0, ticks, &inner_ng.bytes, inner_ng.bytes.len() as u32);
    }
    folder.expect(&outer.bytes, PARALLEL, &outer.packets);
    folder.expect(&outer_ng.bytes, PARALLEL, &outer_ng.packets);
}

#[test]
fn the_guess_is_right_on_ordinary_captures() {
    let rng = &mut Rng::with_seed(1);
    let (mut old, mut new) = (Sample::pcap(false, MICRO, 1), Sample::default());
    new.section(true);
    new.interface(1, 6, 0);
    for ticks in (1_700_000_000_000_000..).step_by(977).take(50) {
        let bytes: Vec<u8> = (0..rng.usize(60..200)).map(|_| rng.u8(..)).collect();
        old.record(ticks, &bytes, bytes.len() as u32);
        new.packet_block(6, 0, ticks, &bytes, bytes.len() as u32);
    }
    let old_parser = Parser::Pcap(pcap::Header::parse(pcap::layout(&old.bytes).unwrap(), &old.bytes).unwrap());
    let new_parser = Parser::Pcapng(pcapng::SectionReader::new(&new.bytes[..28]).unwrap());
    for (sample, parser) in [(old, old_parser), (new, new_parser)] {
        for start in 100..4000 {
            let truth = sample.boundaries.iter().find_map(|&(end, _)| end.checked_sub(start));
            assert_eq!(parser.guess(&sample.bytes[start..]), truth);
        }
    }
}

#[test]
fn the_longest_record_is_read_and_a_longer_one_is_damage() {
    let folder = Folder::new();
    let mut sample = Sample::pcap(false, MICRO, 1);
    for len in [4000, MAX_RECORD - 16, 10, MAX_RECORD - 16] {
        sample.record(0, &vec![1; len], 100);
    }
    sample.record(0, &vec![1; MAX_RECORD - 15], 100);
    for shape in [SERIAL, PARALLEL, MAPPED] {
        let (packets, outcome) = folder.read(&sample.bytes, shape);
        assert!(packets == sample.packets[..4]);
        assert_error(outcome, 1, &["after 4 whole packets", "1 MiB"]);
    }
}

#[test]
fn long_blocks_without_packets_are_skipped() {
    let folder = Folder::new();
    let mut sample = Sample::default();
    sample.section(false);
    sample.interface(1, 6, 0);
    for len in [MAX_RECORD + 5000, MAX_RECORD - 12, 3 * MAX_RECORD] {
        sample.block(10, &vec![6; len]);
        sample.packet_block(6, 0, 5, b"after", 5);
    }
    for shape in [SERIAL, PARALLEL, MAPPED, Shape { read_size: 4 * MAX_RECORD, ..SERIAL }] {
        folder.expect(&sample.bytes, shape, &sample.packets);
        let (packets, outcome) = folder.read(&sample.bytes[..sample.bytes.len() - 5000], shape);
        assert_eq!(packets, sample.packets[..2]);
        assert_error(outcome, 1, &["cut off after 2 whole packets"]);
    }
}

#[test]
fn tiny_sections_share_batches() {
    let mut sample = Sample::default();
    for index in 0..5000 {
        sample.section(index % 3 == 0);
        sample.interface(1, 6, index);
        sample.packet_block(6, 0, index, b"x", 1);
    }
    let folder = Folder::new();
    let shape = Shape { readers: 2, read_size: 64 << 10, packets: 1400 };
    folder.expect(&sample.bytes, shape, &sample.packets);
    let mut batches = 0;
    run(Inputs::open(&[folder.path("input")], false).unwrap(), shape, &Stop::default(), |_| batches += 1).unwrap();
    assert_eq!(batches, sample.bytes.len().div_ceil(shape.read_size));
}

#[test]
fn interfaces_past_the_limit_are_damage() {
    let mut sample = Sample::default();
    sample.section(false);
    (0..=1 << 16).for_each(|_| sample.interface(1, 6, 0));
    assert_error(Folder::new().read(&sample.bytes, SERIAL).1, 1, &["65,536 interfaces"]);
}

#[test]
fn link_types_are_portable_and_byte_order_is_flagged() {
    let folder = Folder::new();
    for (big, stored, reported) in [(false, 12, 101), (true, 14, 101), (true, 0x2400_0001, 1)] {
        let mut sample = Sample::pcap(big, NANO, stored);
        sample.record(1, b"x", 1);
        let inputs = Inputs::open(&[folder.file("a", &sample.bytes)], false).unwrap();
        assert_eq!(inputs.link_types(), [reported]);
        let mut seen = Vec::new();
        run(inputs, SERIAL, &Stop::default(), |batch| seen.extend_from_slice(batch.descriptors())).unwrap();
        assert_eq!((seen[0].link_type, seen[0].flags == Descriptor::BIG_ENDIAN_CAPTURE), (reported, big));
    }
}

#[test]
fn all_members_and_frames_of_a_compressed_file_are_read() {
    let folder = Folder::new();
    let sample = Sample::random(&mut Rng::with_seed(2), 3000, 1500);
    for compression in COMPRESSIONS {
        let mut stored = Vec::new();
        for piece in [&sample.bytes[..2], &[], &sample.bytes[2..9000], &sample.bytes[9000..]] {
            stored.extend(compress(compression, &[piece]).0);
            if compression != Compression::Gzip {
                stored.extend(b"\x50\x2a\x4d\x18\x04\0\0\0skip");
            }
        }
        folder.expect(&stored, PARALLEL, &sample.packets);
        assert!(!Inputs::open(&[folder.path("input")], false).unwrap().any_plain_file());
    }
}

#[test]
fn a_stop_ends_the_reading_with_no_gap_in_the_packets() {
    let folder = Folder::new();
    let sample = Sample::random(&mut Rng::with_seed(3), 3000, 1500);
    let path = folder.file("a", &sample.bytes);
    for shape in [SERIAL, PARALLEL, MAPPED] {
        let (stop, mut packets) = (Stop::default(), Vec::new());
        let outcome = run(Inputs::open(&[path.clone(), path.clone()], false).unwrap(), shape, &stop, |batch| {
            packets.extend(packets_of(batch));
            stop.request();
        });
        assert_eq!(outcome, Ok(()));
        assert!(packets.len() <= shape.packets && sample.packets.starts_with(&packets));
    }
}

#[test]
fn what_is_no_capture_is_refused_by_name() {
    let folder = Folder::new();
    let open = |path| Inputs::open(&[path], false);
    assert_error(open(folder.path("missing\n")), 2, &["missing\\n", "No such file"]);
    assert_error(open(folder.path("")), 2, &["directory"]);
    assert_error(open(folder.file("empty", b"")), 2, &["it is empty"]);
    assert_error(open(folder.file("text", b"hello")), 2, &["text", "not a pcap"]);
    assert_error(open(folder.file("text.gz", &compress(Compression::Gzip, &[b"hello"]).0)), 2, &["not a pcap"]);
    assert_error(Inputs::open(&["-".into(), "-".into()], true), 2, &["only once"]);
}

#[test]
fn a_skipped_input_does_not_count() {
    let (folder, bytes) = (Folder::new(), Sample::pcap(false, MICRO, 1).bytes);
    let inputs = Inputs::open(&[folder.file("a", &bytes), folder.file("junk", b"junk")], true).unwrap();
    assert_eq!((inputs.total_bytes(), inputs.any_plain_file()), (Some(24), true));
}
