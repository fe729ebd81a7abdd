//! Runs test files.

mod buffers;
mod expect;
mod file;
mod frame;
mod keys;
mod packets;
mod sanitize;

use std::path::{Path, PathBuf};

pub use sanitize::{Pass, simulate};

use super::inspector::Inspector;
use super::story::{Teller, indented};
use crate::batch::Outcome;
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::text::{printable, quote};
use file::{Case, TestFile};

pub const ENDING: &str = ".test.toml";
/// Of the failing packets of one case.
const PACKETS_SHOWN: usize = 5;
const MOST_FETCHED: usize = 256 << 20;

/// `case` is what chose the files' cases.
pub fn run(files: &[TestFile], sanitizes: bool, case: Option<&str>, print: fn(&str) -> Result<()>) -> Result<()> {
    let (mut passed, mut failed, mut faults, mut engine) = (0, 0, 0, Engine::default());
    for file in files {
        let found = if sanitizes { sanitize_file(file, case, &mut engine, print)? } else { 0 };
        faults += found;
        // On a CPU, the same faults could end this process.
        for case in file.cases.iter().filter(|_| found == 0) {
            let failures = run_case(file, case, &mut engine)?;
            *if failures.is_empty() { &mut passed } else { &mut failed } += 1;
            let result = if failures.is_empty() { "ok    " } else { "FAILED" };
            print(&format!("{result} {}\n{failures}", printable(&format!("{}: {}", case.place, case.name))))?;
        }
    }
    if passed + failed > 0 {
        print(&format!("{passed} passed, {failed} failed\n"))?;
    }
    match (faults, failed) {
        (0, 0) => Ok(()),
        (0, _) => Err(Error::failed(format!("{failed} of {} cases failed", passed + failed))),
        _ => Err(Error::failed(format!("faults found by the sanitizer: {faults}; their files' cases were not run"))),
    }
}

/// Every file that has a case with `part` in its name, with only those cases.
pub fn load(given: &[PathBuf], part: Option<&str>) -> Result<Vec<TestFile>> {
    let mut files = Vec::new();
    for given in given {
        for path in test_files(given)? {
            files.push(TestFile::load(&path)?);
        }
    }
    if let Some(part) = part {
        let is_wanted = |case: &Case| case.name.to_lowercase().contains(&part.to_lowercase());
        files.iter_mut().for_each(|file| file.cases.retain(is_wanted));
        files.retain(|file| !file.cases.is_empty());
        if files.is_empty() {
            return Err(Error::invalid(format!("--case: no case has {} in its name", quote(part))));
        }
    }
    Ok(files)
}

fn test_files(given: &Path) -> Result<Vec<PathBuf>> {
    let Ok(entries) = std::fs::read_dir(given) else {
        let is_name = given.extension().map_or(!given.exists(), |ending| ending.eq_ignore_ascii_case("cl"));
        return Ok(vec![if is_name { given.with_extension(&ENDING[1..]) } else { given.to_owned() }]);
    };
    let paths = entries.flatten().map(|entry| entry.path());
    let paths = paths.map(|path| path.strip_prefix(".").map_or(path.clone(), Path::to_owned));
    let mut paths: Vec<PathBuf> =
        paths.filter(|path| path.to_string_lossy().to_lowercase().ends_with(ENDING)).collect();
    if paths.is_empty() {
        let remedy = "name a test file, or start one with `pktsieve new NAME`";
        return Err(Error::invalid(format!("the folder {} has no NAME{ENDING}; {remedy}", given.display())));
    }
    paths.sort();
    Ok(paths)
}

/// Oclgrind's compiler does not name the user's lines, so the real one gets to complain first.
fn sanitize_file(
    file: &TestFile,
    case: Option<&str>,
    engine: &mut Engine,
    print: fn(&str) -> Result<()>,
) -> Result<usize> {
    sanitize::check(file, case, print).or_else(|error| {
        if !error.details().is_empty() {
            Inspector::start(engine, file.plan_for(&file.cases[0])?, file.cases[0].link_types())?;
        }
        Err(error)
    })
}

/// Runs a case on fresh state, and returns the report of its failures: nothing if it passes.
fn run_case(file: &TestFile, case: &Case, engine: &mut Engine) -> Result<String> {
    let inspector = Inspector::start(engine, file.plan_for(case)?, case.link_types())?;
    let plan = inspector.0.plan();
    let teller = Teller::new(&plan);
    let line = |text: String| format!("  {}\n", printable(&text));
    let (mut report, mut failing, mut dropped) = (String::new(), 0, 0);
    let mut fetched = vec![Vec::new(); case.buffers.len()];
    for entry in &case.entries {
        for (packet, number) in entry.packets.iter().zip(1..) {
            let judged = inspector.judge(packet, entry.port)?;
            dropped += u64::from(judged.outcome.fate == Outcome::DROP);
            for (buffer, so_far) in case.buffers.iter().zip(&mut fetched) {
                let bytes = judged.outputs.iter().find(|(slot, _)| *slot == buffer.slot);
                so_far.extend_from_slice(bytes.map_or(&[], |(_, bytes)| bytes));
                if so_far.len() > MOST_FETCHED {
                    let limit = format!("a case gathers at most {} MiB of an output", MOST_FETCHED >> 20);
                    return Err(buffer.place.invalid(format!("{limit}; give it fewer packets")));
                }
            }
            let misses = entry.expected.misses(&judged, &plan.config, &plan.chain);
            failing += usize::from(!misses.is_empty());
            if !misses.is_empty() && failing <= PACKETS_SHOWN {
                let which = if entry.packets.len() > 1 { format!("packet {number}: ") } else { String::new() };
                report.extend(misses.iter().map(|miss| line(format!("{}: {which}{miss}", entry.place))));
                report += &indented(4, &teller.tell(&judged).rows());
            }
        }
    }
    if failing > PACKETS_SHOWN {
        report += &line(format!("and {} more packets", failing - PACKETS_SHOWN));
    }
    if let Some((wanted, place)) = case.dropped.as_ref().filter(|(wanted, _)| *wanted != dropped) {
        report += &line(format!("{place}: dropped: expected {wanted}, got {dropped}"));
    }
    for (buffer, fetched) in case.buffers.iter().zip(fetched) {
        let bytes = if buffer.is_transient { fetched } else { inspector.read(buffer.slot)? };
        let misses = buffer.contents.misses(&bytes);
        report.extend(misses.iter().map(|miss| line(format!("{}: {}{miss}", buffer.place, buffer.name))));
    }
    Ok(report)
}
