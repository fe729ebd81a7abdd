//! Tests of reading and writing together, and the stand-in for the pipeline that they share.

mod damage;
mod pipes;
mod reading;
mod samples;
mod writing;

use std::path::PathBuf;
use std::time::Duration;

use tempfile::TempDir;

use super::{CaptureSource, Inputs, MAX_RECORD};
use crate::batch::{Batch, Capacity, Descriptor, Pool};
use crate::error::Result;
use crate::port::{Feed, Losses, Source, Stop};

const PORT: u8 = 3;

/// What must survive reading and writing.
#[derive(Debug, Clone, PartialEq, Eq)]
struct Packet {
    timestamp: u64,
    wire_len: u32,
    link_type: u16,
    bytes: Vec<u8>,
}

/// How a source is run.
#[derive(Debug, Clone, Copy)]
struct Shape {
    readers: usize,
    read_size: usize,
    packets: usize,
}

const SERIAL: Shape = Shape { readers: 1, read_size: 4096, packets: 85 };
const PARALLEL: Shape = Shape { readers: 3, ..SERIAL };
/// So many readers copy from a mapping.
const MAPPED: Shape = Shape { readers: 4, ..SERIAL };

struct TestFeed<'a> {
    pool: Pool,
    held: usize,
    on_batch: &'a mut dyn FnMut(&Batch),
}

impl Feed for TestFeed<'_> {
    fn take(&mut self) -> Option<Batch> {
        self.held += 1;
        Some(self.pool.take(Duration::ZERO).expect("the source holds no more batches than it says"))
    }

    fn send(&mut self, batch: Batch) {
        self.held -= 1;
        (self.on_batch)(&batch);
        self.pool.put(batch);
    }

    fn device_is_free(&self) -> bool {
        true
    }

    fn count_passed(&mut self, _: u8, _: u64) {
        unreachable!("files let nothing pass");
    }

    fn count_lost(&mut self, _: u8, _: Losses) {
        unreachable!("files lose nothing");
    }
}

/// Runs a source, and checks that it returns every batch.
fn run(inputs: Inputs, shape: Shape, stop: &Stop, mut on_batch: impl FnMut(&Batch)) -> Result<()> {
    let mut source = CaptureSource::new(inputs, PORT, shape.readers);
    let capacity = Capacity { bytes: MAX_RECORD + shape.read_size, packets: shape.packets };
    let pool = Pool::new(super::batches_held(shape.readers), capacity).unwrap();
    let mut feed = TestFeed { pool, held: 0, on_batch: &mut on_batch };
    let outcome = source.run(&mut feed, stop);
    assert_eq!(feed.held, 0);
    outcome
}

fn packets_of(batch: &Batch) -> impl Iterator<Item = Packet> {
    batch.descriptors().iter().map(|packet @ &Descriptor { timestamp, wire_len, link_type, .. }| Packet {
        timestamp,
        wire_len,
        link_type,
        bytes: batch.packet(packet).to_vec(),
    })
}

/// Reads captures, and checks each batch's origin on the way.
fn read_all(paths: &[PathBuf], keep_going: bool, shape: Shape) -> (Vec<Packet>, Result<()>) {
    let mut packets = Vec::new();
    let outcome = Inputs::open(paths, keep_going).and_then(|inputs| {
        let total = inputs.total_bytes();
        let (mut counts, mut input_bytes) = (vec![0; paths.len()], 0);
        let outcome = run(inputs, shape, &Stop::default(), |batch| {
            let origin = &batch.origin;
            assert_eq!((origin.port, origin.packets_before), (PORT, counts[origin.capture]));
            assert!(batch.descriptors().iter().all(|packet| origin.link_types.contains(&packet.link_type)));
            counts[origin.capture] += batch.len() as u64;
            input_bytes += origin.input_bytes;
            packets.extend(packets_of(batch));
        });
        if let Some(total) = total.filter(|_| outcome.is_ok() || keep_going) {
            assert_eq!(input_bytes, total);
        }
        outcome
    });
    (packets, outcome)
}

struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn file(&self, name: &str, bytes: &[u8]) -> PathBuf {
        // Some file systems flush a file to disk when it is overwritten.
        let _ = std::fs::remove_file(self.path(name));
        std::fs::write(self.path(name), bytes).unwrap();
        self.path(name)
    }

    fn read(&self, bytes: &[u8], shape: Shape) -> (Vec<Packet>, Result<()>) {
        read_all(&[self.file("input", bytes)], false, shape)
    }

    /// Checks that a capture gives exactly these packets and no error.
    #[track_caller]
    fn expect(&self, bytes: &[u8], shape: Shape, expected: &[Packet]) {
        let (packets, outcome) = self.read(bytes, shape);
        assert_eq!(outcome, Ok(()), "{shape:?}");
        assert!(packets == expected, "{shape:?}: {} packets for {}", packets.len(), expected.len());
    }
}

#[track_caller]
fn assert_error<T>(outcome: Result<T>, exit_status: u8, parts: &[&str]) {
    let Err(error) = outcome else { panic!("no error; expected {parts:?}") };
    assert_eq!(error.exit_status(), exit_status, "{error}");
    assert!(parts.iter().all(|part| error.to_string().contains(part)), "{error}");
}
