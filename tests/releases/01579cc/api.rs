//! Every public item of the release's Rust API, used as a program might. The check is that this compiles.
#![allow(dead_code)]

use std::ffi::c_void;
use std::fmt::{Debug, Display};
use std::hash::Hash;
use std::io;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use pktsieve::{
    Action, Arg, ArgKey, Buffer, Config, DeviceInfo, DeviceKind, Error, Event, Filter, FilterId, Packet, Packets,
    Processor, Result, Sink, Source, Verdict, devices,
};

fn is_data<T: Debug + Clone + Eq + Send + Sync>() {}
fn is_copy<T: Copy>() {}
fn is_key<T: Copy + Eq + Hash + Debug>() {}
fn is_shown<T: Display>() {}
fn is_error<T: std::error::Error + Send + Sync + 'static>() {}
fn is_movable<T: Debug + Send>() {}
fn is_cloned<T: Clone>() {}
fn is_argument<T: Into<Arg>>() {}

fn traits() {
    let _ = [is_data::<DeviceInfo>, is_data::<DeviceKind>, is_data::<Config>, is_data::<Action>, is_data::<Event>];
    let _ = [is_data::<Packet>, is_copy::<Packet>, is_copy::<DeviceKind>, is_copy::<Action>, is_copy::<ArgKey>];
    let _ = [is_key::<FilterId>, is_key::<Verdict>, is_shown::<DeviceInfo>, is_error::<Error>];
    let _ = [is_movable::<Processor>, is_movable::<Filter>, is_movable::<Buffer<u8>>];
    let _ = [is_cloned::<Filter>, is_cloned::<Arg>, is_cloned::<Buffer<u8>>];
    let _ = [is_argument::<i8>, is_argument::<i16>, is_argument::<i32>, is_argument::<i64>, is_argument::<usize>];
    let _ = [is_argument::<u8>, is_argument::<u16>, is_argument::<u32>, is_argument::<u64>, is_argument::<bool>];
    let _ = [is_argument::<f32>, is_argument::<f64>, is_argument::<&str>, is_argument::<String>];
    let _ = [is_argument::<Duration>, is_argument::<&Path>, is_argument::<&PathBuf>, is_argument::<&Buffer<u8>>];
    let _ = [is_argument::<Vec<u8>>, is_argument::<&Vec<u8>>, is_argument::<[u8; 4]>, is_argument::<&[u8]>];
}

fn fields(info: DeviceInfo, config: Config, packet: Packet, event: Event, error: Error) {
    let _: (usize, String, DeviceKind, String) = (info.index, info.name, info.kind, info.platform);
    let _: (String, u32, u64) = (info.driver, info.compute_units, info.memory);
    let _: (Verdict, bool) = (config.default, config.tunnels);
    let _: [usize; 3] = [config.batch_size, config.batches_in_flight, config.work_group];
    let _: (&[u8], Duration, u32, u16) = (packet.data, packet.timestamp, packet.wire_len, packet.link_type);
    let _: (u64, Duration, FilterId) = (event.packet, event.timestamp, event.filter);
    let _: [Option<u32>; 2] = [event.rule, event.line];
    let _: (Option<(IpAddr, IpAddr)>, u8, (u16, u16)) = (event.addresses, event.protocol, event.ports);
    let _: (bool, Option<&io::Error>) = (error.is_invalid_input(), error.io_error());
    let _ = [DeviceKind::Gpu, DeviceKind::Cpu, DeviceKind::Other];
    let _ = [Action::Drop, Action::Forward, Action::Count, Action::default()];
    let _ = [Verdict::Forward, Verdict::Drop];
    let _ = [ArgKey::Name("name"), ArgKey::Index(0), "name".into(), 0.into()];
}

struct Ends;

impl Source for Ends {
    fn fill(&mut self, packets: &mut Packets<'_>) -> io::Result<bool> {
        Ok(packets.push(b"bytes") && packets.push(Packet::new(b"bytes")))
    }
}

impl Sink for Ends {
    fn accept(&mut self, _: Packet<'_>, _: Verdict) -> io::Result<()> {
        self.flush()
    }
}

fn calls() -> Result<()> {
    let _: Vec<DeviceInfo> = devices()?;
    let mut processor = Processor::open("auto")?;
    let (_, config): (&DeviceInfo, Config) = (processor.info(), processor.config().clone());
    processor.set_config(config)?;
    let _: [*mut c_void; 2] = [processor.cl_context(), processor.cl_device()];

    let _ = [Filter::bundled("name"), Filter::from_file("file.cl"), Filter::from_source("file.cl", "source")];
    let filter = Filter::bundled("name").action(Action::Count).when("tcp").entry("name").define("NAME", 1);
    let filter: FilterId = processor.compile(filter)?;
    processor.set_arg(filter, "name", Arg::bytes([1, 2]))?;

    let buffer: Buffer<[u32; 2]> = processor.allocate(1)?;
    let elements: Vec<[u32; 2]> = processor.read(&buffer, ..buffer.len())?;
    processor.write(&buffer, 0, &elements)?;
    processor.clear(&buffer)?;

    processor.on_event(|_: &Event| ());
    processor.on_output(filter, "name", |_: &[u16]| ())?;
    let _: Vec<Verdict> = processor.judge([b"bytes"])?;
    processor.run(&mut Ends, &mut Ends)
}
