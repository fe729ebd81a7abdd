//! Real data, and the tools whose reading of it is the reference.

use std::path::{Path, PathBuf};
use std::process::Command;

use super::{Ran, needs};

/// A file or folder of the corpus, or `None`, having said so, where `PKTSIEVE_CORPUS` is unset.
pub fn corpus(path: &str) -> Option<PathBuf> {
    let folder = needs("real data, in the folder PKTSIEVE_CORPUS", std::env::var_os("PKTSIEVE_CORPUS"))?;
    Some(Path::new(&folder).join(path).canonicalize().unwrap())
}

/// Every capture in the corpus, by name.
pub fn corpus_captures() -> Option<Vec<PathBuf>> {
    let entries = std::fs::read_dir(corpus("captures")?).unwrap().map(|entry| entry.unwrap().path());
    let mut captures: Vec<PathBuf> = entries.filter(|path| !path.ends_with("SOURCES.tsv")).collect();
    captures.sort();
    assert!(!captures.is_empty());
    Some(captures)
}

/// The fields of each packet as tshark prints them; a field that occurs twice has commas. tshark also lists
/// pcapng's custom blocks, which are no packets and are left out.
pub fn tshark(capture: &Path, options: &[&str], fields: &[&str]) -> Vec<Vec<String>> {
    let mut command = Command::new("tshark");
    command.args(["-n", "-T", "fields", "-e", "frame.encap_type", "-r"]).arg(capture).args(options);
    command.args(fields.iter().flat_map(|field| ["-e", field]));
    let stdout = Ran::of(&mut command).succeeded().stdout;
    let text = String::from_utf8_lossy(&stdout);
    let packets = text.lines().filter(|line| !line.starts_with('\t'));
    packets.map(|line| line.split('\t').skip(1).map(str::to_owned).collect()).collect()
}
