//! Runs pktsieve itself as a child, because a driver may abort or hang where it should report an error.

use std::ffi::OsStr;
use std::io::{self, Write};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Output, Stdio};
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;

use super::findings::{Finding, Status, shell_word};
use crate::device::DeviceInfo;
use crate::process::{output_unless, own_command};

const PATIENCE: Duration = Duration::from_secs(300);

/// Has the device judge two packets, of which it must drop one.
pub fn launch(device: &DeviceInfo) -> Finding {
    let index = device.index.to_string();
    let args = ["replay", "-", "--json", "--device", &index, "--filter", "ip_list", "--arg", "list=['192.0.2.1']"];
    let fault = match run(&args.map(OsStr::new), &two_packets()) {
        Ok(output) if output.status.success() => {
            let report: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap_or_default();
            if report["dropped"] == 1 && report["forwarded"] == 1 {
                return Finding::ok("device", format!("{index}: {device} compiles and runs a filter"));
            }
            "its verdicts are wrong".to_owned()
        }
        Ok(output) => complaint(&output),
        Err(error) => error.to_string(),
    };
    let fix = match device.shares_memory {
        true => "mend the cache if it is named above, or else: apt install --reinstall pocl-opencl-icd",
        false => "update its driver, or choose another with `device` under [processor]",
    };
    Finding::new(Status::Problem, "device", format!("{index}: {device} cannot run a filter: {fault}"), fix)
}

/// Has `pktsieve check` pick the config's device, compile its filters and load its lists.
pub fn load(config: &Path) -> Vec<Finding> {
    let ran = run(&["check".as_ref(), "--config".as_ref(), config.as_ref()], &[]);
    let log = ran.as_ref().map(|output| String::from_utf8_lossy(&output.stderr)).unwrap_or_default();
    let warnings = log.lines().filter_map(|line| line.strip_prefix("pktsieve: warning: "));
    let mut findings: Vec<_> = warnings.map(|line| Finding::from_message(Status::Warning, "config", line)).collect();
    let fault = match &ran {
        Ok(output) if output.status.success() => {
            findings.push(Finding::ok("config", "its filters compile, and its lists load"));
            return findings;
        }
        Ok(output) => complaint(output),
        Err(error) => error.to_string(),
    };
    let mut problem = Finding::from_message(Status::Problem, "config", fault);
    let word = shell_word(&config.to_string_lossy());
    problem.fix.get_or_insert(format!("see all of it with: pktsieve check -c {word}"));
    findings.push(problem);
    findings
}

/// A capture of frames from 192.0.2.1 and from 192.0.2.2.
fn two_packets() -> Vec<u8> {
    let words = |words: &[u32]| words.iter().flat_map(|word| word.to_be_bytes()).collect::<Vec<u8>>();
    let headers = |host| crate::frame::Headers::new([[192, 0, 2, host].into(), [198, 51, 100, 1].into()], 253, [0; 2]);
    let packet = |host| [words(&[0, 0, 34, 34]), headers(host).frame(&[]).unwrap_or_default()].concat();
    [words(&[0xa1b2_c3d4, 0x0002_0004, 0, 0, 65_535, crate::batch::LINK_ETHERNET.into()]), packet(1), packet(2)]
        .concat()
}

/// `input` must fit a pipe.
fn run(args: &[&OsStr], input: &[u8]) -> io::Result<Output> {
    let (reader, mut writer) = io::pipe()?;
    writer.write_all(input)?;
    drop(writer);
    let mut command = own_command();
    command.args(args).env("PKTSIEVE_LOG", "warn").stdin(reader).stdout(Stdio::piped()).stderr(Stdio::piped());

    let started = Instant::now();
    output_unless(command.spawn()?, || started.elapsed() > PATIENCE)?
        .ok_or_else(|| io::Error::other(format!("it did not end within {} seconds", PATIENCE.as_secs())))
}

/// Why a child failed, in one line.
fn complaint(output: &Output) -> String {
    let log = String::from_utf8_lossy(&output.stderr);
    let last = log.lines().rfind(|line| !line.trim().is_empty()).unwrap_or("it printed nothing");
    match output.status.signal().and_then(|number| Signal::try_from(number).ok()) {
        Some(signal) => format!("it ended with {signal}: {last}"),
        None => log.lines().find_map(|line| line.strip_prefix("pktsieve: error: ")).unwrap_or(last).to_owned(),
    }
}
