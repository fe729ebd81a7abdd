use fastrand::Rng;

use super::samples::{COMPRESSIONS, MICRO, Sample, compress};
use super::*;

#[test]
fn a_file_cut_at_any_length_gives_every_whole_packet() {
    let folder = Folder::new();
    let rng = &mut Rng::with_seed(1);
    // Ranges this short make even a small file go to the workers.
    let tiny_ranges = Shape { read_size: 200, ..PARALLEL };
    for sample in [Sample::random_pcap(rng, 25, 60), Sample::random_pcapng(rng, 16, 60)] {
        for (len, shape) in (4..=sample.bytes.len()).flat_map(|len| [(len, SERIAL), (len, tiny_ranges)]) {
            let (end, whole) = sample.boundaries.iter().copied().rfind(|&(end, _)| end <= len).unwrap_or((0, 0));
            let (packets, outcome) = folder.read(&sample.bytes[..len], shape);
            assert_eq!(packets, sample.packets[..whole]);
            if end == len {
                assert_eq!(outcome, Ok(()));
            } else {
                assert_error(outcome, 1, &["input", &format!("cut off after {whole} whole"), "--keep-going"]);
            }
        }
    }
}

#[test]
fn a_file_cut_while_it_is_read_gives_every_whole_packet() {
    let (folder, mut sample) = (Folder::new(), Sample::pcap(false, MICRO, 1));
    (0..2000).for_each(|index| sample.record(index, &[1; 84], 84));
    // Ranges that end within a page, where a mapping shows zeroes past the cut instead of failing.
    for shape in [PARALLEL, MAPPED].map(|shape| Shape { read_size: 5000, ..shape }) {
        for len in (100_001..110_000).step_by(250) {
            let (path, mut packets) = (folder.file("input", &sample.bytes), Vec::new());
            let file = std::fs::OpenOptions::new().write(true).open(&path).unwrap();
            let outcome = run(Inputs::open(&[path], false).unwrap(), shape, &Stop::default(), |batch| {
                packets.extend(packets_of(batch));
                file.set_len(len).unwrap();
            });
            assert!(packets == sample.packets[..(len as usize - 24) / 100], "{shape:?}, cut at {len}");
            assert_error(outcome, 1, &["cut off"]);
        }
    }
}

/// A capture, compressed with a block for the header and for each record, and those blocks' ends.
fn compressed_samples() -> impl Iterator<Item = (Vec<Packet>, Vec<u8>, Vec<usize>)> {
    COMPRESSIONS.into_iter().map(|compression| {
        let mut sample = Sample::pcap(false, MICRO, 1);
        (0..6).for_each(|index| sample.record(index, &[index as u8; 48], 48));
        let pieces: Vec<_> = [&sample.bytes[..24]].into_iter().chain(sample.bytes[24..].chunks(64)).collect();
        let (stored, ends) = compress(compression, &pieces);
        (sample.packets, stored, ends)
    })
}

#[test]
fn a_compressed_file_cut_at_any_length_gives_every_whole_block() {
    let folder = Folder::new();
    for (all, stored, ends) in compressed_samples() {
        for len in 4..stored.len() {
            let (packets, outcome) = folder.read(&stored[..len], SERIAL);
            assert!(all.starts_with(&packets));
            assert!(packets.len() >= ends[1..].partition_point(|&end| end <= len));
            assert_error(outcome, 1, &["cut off"]);
        }
    }
}

#[test]
fn a_bad_compressed_block_or_checksum_costs_no_earlier_packet() {
    let folder = Folder::new();
    for (all, stored, ends) in compressed_samples() {
        for (at, whole) in [(ends[4], 4), (stored.len() - 4, 6)] {
            let mut stored = stored.clone();
            stored[at..at + 4].fill(0xff);
            let (packets, outcome) = folder.read(&stored, SERIAL);
            assert_eq!(packets, all[..whole]);
            assert_error(outcome, 1, &["damaged"]);
        }
    }
}

#[test]
fn all_readers_make_the_same_of_corrupted_files() {
    let folder = Folder::new();
    let mut failures = 0;
    for seed in 0..400 {
        let rng = &mut Rng::with_seed(seed);
        let mut bytes = Sample::random(rng, 300, 200).bytes;
        for _ in 0..rng.usize(1..12) {
            let reach = if rng.u8(..30) == 0 { 80 } else { bytes.len() };
            bytes[rng.usize(..reach)] = rng.u8(..);
        }
        let serial = folder.read(&bytes, SERIAL);
        assert!([PARALLEL, MAPPED].iter().all(|&shape| serial == folder.read(&bytes, shape)), "seed {seed}");
        failures += usize::from(serial.1.is_err());
    }
    assert!((100..400).contains(&failures), "{failures}");
}

#[test]
fn corrupted_compression_never_passes_for_other_packets() {
    let folder = Folder::new();
    let rng = &mut Rng::with_seed(1);
    for (all, stored, _) in compressed_samples() {
        for at in 0..stored.len() {
            let mut stored = stored.clone();
            stored[at] ^= rng.u8(1..);
            let (packets, outcome) = folder.read(&stored, SERIAL);
            assert!(outcome.is_err() || packets == all, "byte {at} of {stored:02x?}");
        }
    }
}

#[test]
fn keep_going_reads_on_and_fails_at_the_end() {
    let folder = Folder::new();
    let mut sample = Sample::pcap(false, MICRO, 1);
    (0..200).for_each(|index| sample.record(index, &[1; 84], 84));
    let mut damaged = sample.bytes.clone();
    damaged[24 + 300..][..16].fill(0xff);
    let paths = [folder.file("bad", &damaged), folder.file("good", &sample.bytes), folder.path("missing")];
    for shape in [SERIAL, PARALLEL] {
        let (packets, outcome) = read_all(&paths, true, shape);
        assert_eq!(packets, [&sample.packets[..3], &sample.packets].concat());
        assert_error(outcome, 1, &["2 of 3 captures"]);
        let (packets, outcome) = read_all(&paths[..2], false, shape);
        assert_eq!(packets, sample.packets[..3]);
        assert_error(outcome, 1, &["bad", "damaged after 3 whole packets", "--keep-going"]);
    }
}
