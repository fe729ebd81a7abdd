//! A device that cannot run filters, as Mesa's rusticl offers.

use std::process::Command;

use crate::in_repository;
use crate::support::*;

#[test]
fn a_device_without_64_bit_atomics_is_passed_over_or_refused_with_the_cause() {
    let sandbox = Sandbox::new();
    let mut compile = Command::new("cc");
    compile.args(["-shared", "-fPIC"]).arg(in_repository("tests/operating/lesser_opencl.c"));
    Ran::of(compile.args(["-Wl,--no-as-needed", "-l:libOpenCL.so.1", "-o"]).arg(sandbox.path("loader.so"))).succeeded();
    sandbox.write("vendors/pocl.icd", std::fs::read("/etc/OpenCL/vendors/pocl.icd").unwrap());
    sandbox.capture("in.pcap", &[datagram("one")]);

    for hidden in ["cl_khr_int64_base_atomics", "cl_khr_int64_extended_atomics"] {
        let with = |devices, args: &[&str]| {
            let mut command = sandbox.command(args);
            command.env("OPENCL_DYLIB_PATH", sandbox.path("loader.so")).env("OCL_ICD_VENDORS", sandbox.path("vendors"));
            command.envs([("POCL_DEVICES", devices), ("HIDDEN_EXTENSION", hidden), ("PKTSIEVE_LOG", "info")]);
            Ran::of(&mut command)
        };
        let replay = |devices, device| with(devices, &["replay", "in.pcap", "--expr", "udp", "--device", device]);

        let log = replay("basic pthread", "auto").succeeded().stderr;
        let says = |start, part| log.lines().any(|line| line.contains(start) && line.contains(part));
        assert!(says("passing over", "64-bit atomics") && says("device: ", "(cpu, "), "{log}");
        for (devices, device) in [("basic pthread", "0"), ("basic pthread", "gpu"), ("basic", "auto")] {
            replay(devices, device).failed(2, &["(gpu, ", "lacks the 64-bit atomics", hidden]);
        }

        let verdict = |ran: Ran| {
            let text = String::from_utf8(ran.stdout).unwrap();
            text.lines().find(|line| line.contains("lacks 64-bit atomics")).unwrap()[..7].to_owned()
        };
        assert_eq!(verdict(with("basic pthread", &["doctor"]).succeeded()), "WARNING");
        assert_eq!(verdict(with("basic", &["doctor"]).failed(1, &["1 problem"])), "PROBLEM");
    }
}
