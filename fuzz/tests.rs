//! Every target, briefly and from a seed: the host's with blind mutations, and the device's with libFuzzer.
//! What a long run has found lies in `findings/TARGET`, and is tried too.

use std::path::Path;
use std::process::Command;

use super::seeds::{conversations, seeds};
use super::targets::{OWN_RULES, RULES, converse};
use super::{TARGETS, write_seeds};

const ROUNDS: usize = 400;

#[test]
fn the_hosts_parsers_take_any_bytes() {
    let (rng, seeds) = (&mut fastrand::Rng::with_seed(1), seeds());
    for (name, target) in TARGETS {
        let findings = Path::new(env!("CARGO_MANIFEST_DIR")).join("fuzz/findings").join(name).read_dir();
        findings.into_iter().flatten().for_each(|file| target(&std::fs::read(file.unwrap().path()).unwrap()));
        let (_, seeds) = seeds.iter().find(|(theirs, _)| *theirs == name).unwrap();
        for (round, seed) in seeds.iter().cycle().take(ROUNDS).enumerate() {
            let mut bytes = seed.clone();
            for _ in 0..(round / seeds.len()).min(4) {
                let at = rng.usize(..bytes.len());
                match rng.u8(..3) {
                    0 => bytes[at] = rng.u8(..),
                    1 => bytes.insert(at, seed[rng.usize(..seed.len())]),
                    _ => bytes.truncate(at.max(bytes.len() / 2) + 1),
                }
            }
            target(&bytes);
        }
    }
}

#[test]
fn the_seeds_reach_the_protocols_readers() {
    assert_eq!(OWN_RULES.rules.len(), RULES.lines().count(), "{}", OWN_RULES.skipped[0]);
    let alerts: Vec<usize> = conversations().iter().map(|script| converse(&OWN_RULES, script)).collect();
    assert!(alerts[..6].iter().all(|count| *count > 0), "{alerts:?}");
}

#[test]
fn the_devices_readers_take_any_bytes() {
    let folder = tempfile::tempdir().unwrap();
    write_seeds(&folder.path().join("corpus"));
    let mut script = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/fuzz.sh"));
    let ran = script.arg("brief").arg(folder.path()).output().unwrap();
    let said = String::from_utf8_lossy(&ran.stdout) + String::from_utf8_lossy(&ran.stderr);
    assert!(ran.status.success() && said.matches("clean").count() == 6, "{said}");
}
