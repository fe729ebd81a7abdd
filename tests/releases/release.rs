//! A frozen release, and the comparison with what it promised.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::support::*;

/// Things that hold for a binary, one a line. A later binary may add to them.
pub type Facts = BTreeSet<String>;

/// A working copy of a release's folder.
pub struct Release {
    pub name: String,
    pub sandbox: Sandbox,
    folder: PathBuf,
    is_being_frozen: bool,
}

/// The paths in a folder, in order.
fn entries(folder: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<PathBuf> = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    paths
}

fn file_name(path: &Path) -> String {
    path.file_name().unwrap().to_str().unwrap().to_owned()
}

impl Release {
    pub fn all() -> Vec<Self> {
        let folders = entries(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/releases"));
        let all: Vec<Self> = folders.into_iter().filter(|path| path.is_dir()).map(Self::open).collect();
        assert!(!all.is_empty());
        all
    }

    fn open(folder: PathBuf) -> Self {
        let name = file_name(&folder);
        let own_binary = std::env::var_os(format!("PKTSIEVE_FREEZE_{}", name.replace(['.', '-'], "_")));
        let sandbox = own_binary.as_ref().map_or_else(Sandbox::new, Sandbox::with_binary);
        Ran::of(Command::new("cp").arg("-R").arg(folder.join(".")).arg(sandbox.path(""))).succeeded();
        Self { name, sandbox, folder, is_being_frozen: own_binary.is_some() }
    }

    /// The files in one of its folders whose names end like this, from the release's folder on.
    pub fn files(&self, folder: &str, ending: &str) -> Vec<String> {
        let names = entries(&self.folder.join(folder)).into_iter().map(|path| file_name(&path));
        let files: Vec<_> =
            names.filter(|name| name.ends_with(ending)).map(|name| format!("{folder}/{name}")).collect();
        assert!(!files.is_empty(), "{}/{folder} has no *{ending}", self.name);
        files
    }

    /// Runs a command line of plain words.
    #[track_caller]
    pub fn run(&self, line: &str) -> Ran {
        self.sandbox.pktsieve(&line.split(' ').collect::<Vec<_>>()).succeeded()
    }

    /// The same on the simulator, which compiles a chain in a tenth of PoCL's time.
    #[track_caller]
    pub fn simulate(&self, line: &str) -> Ran {
        Ran::of(&mut self.sandbox.simulator(&[], &line.split(' ').collect::<Vec<_>>())).succeeded()
    }

    /// Asserts that each fact in `promised/TOPIC.txt` still holds.
    #[track_caller]
    pub fn assert_kept(&self, topic: &str, facts: &Facts) {
        let file = self.folder.join(format!("promised/{topic}.txt"));
        if self.is_being_frozen {
            fs::write(&file, facts.iter().map(|fact| format!("{fact}\n")).collect::<String>()).unwrap();
        }
        let promised = fs::read_to_string(&file).unwrap();
        assert!(!promised.is_empty(), "{} is empty", file.display());
        let broken: Vec<&str> = promised.lines().filter(|fact| !facts.contains(*fact)).collect();
        assert!(broken.is_empty(), "release {} promised these {topic}:\n{}", self.name, broken.join("\n"));
    }
}
