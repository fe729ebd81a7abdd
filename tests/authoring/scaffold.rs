//! `pktsieve new`, and the tutorial.

use std::process::Command;

use crate::support::{Ran, Sandbox, needs};
use crate::{assert_has, printed};

/// Each fenced block's label and text.
fn blocks(page: &str) -> impl Iterator<Item = (&str, &str)> {
    page.split("```").skip(1).step_by(2).map(|block| block.split_once('\n').unwrap())
}

/// A block with a title is a file to write, `sh` is commands, and `text` is lines of what those print.
#[test]
fn the_tutorial_works_as_written_outside_the_checkout() {
    let (installed, folder) = (Sandbox::new(), Sandbox::new());
    // A child copies it: a descriptor of ours, inherited by another test's child, would make it "busy".
    Ran::of(Command::new("cp").arg(env!("CARGO_BIN_EXE_pktsieve")).arg(installed.path("pktsieve"))).succeeded();
    let path = format!("{}:{}", installed.path("").display(), std::env::var("PATH").unwrap());
    let (mut output, mut compared) = (String::new(), 0);
    for (label, text) in blocks(include_str!("../../docs/tutorial.md")) {
        match (label, label.split('"').nth(1)) {
            (_, Some(file)) => drop(folder.write(file, text)),
            ("sh", _) => {
                let ran =
                    Ran::of(Command::new("sh").args(["-ec", text]).env("PATH", &path).current_dir(folder.path("")));
                output = printed(&ran) + &ran.stderr;
                assert_eq!(ran.status, i32::from(text.contains("# fails")), "{text}{output}");
            }
            ("text", _) => {
                assert_has(&output, &[text]);
                compared += 1;
            }
            _ => panic!("a block of {label} would go untested"),
        }
    }
    assert!(compared > 0);
}

#[test]
fn new_never_overwrites() {
    let sandbox = Sandbox::new();
    sandbox.write("mine.toml", "precious");
    sandbox.pktsieve(&["new", "mine"]).failed(2, &["mine.toml exists"]);
    assert_eq!(std::fs::read_dir(sandbox.path("")).unwrap().count(), 1);

    sandbox.write(".clangd", "precious");
    assert_has(&printed(&sandbox.pktsieve(&["new", "other"]).succeeded()), &["kept  .clangd", "wrote other.cl"]);
    assert_eq!([sandbox.read("mine.toml"), sandbox.read(".clangd")], [b"precious"; 2]);
    for name in ["9lives", "a b", "a\"b", ".."] {
        sandbox.pktsieve(&["new", name]).failed(2, &["cannot name a filter"]);
    }
}

#[test]
fn check_names_the_command_for_each_of_the_new_files() {
    let sandbox = Sandbox::new();
    sandbox.pktsieve(&["check", "mine.test.toml"]).failed(2, &["`pktsieve test mine.test.toml`"]);
    sandbox.pktsieve(&["check", "-c", "mine.cl"]).failed(2, &["`pktsieve check mine.cl`"]);
}

#[test]
fn a_name_that_c_cannot_take_is_mended() {
    let sandbox = Sandbox::new();
    for (name, function) in [("no-telnet", "no_telnet"), ("packet", "packet_filter"), ("kernel", "kernel_filter")] {
        sandbox.pktsieve(&["new", &format!("sub/{name}.cl")]).succeeded();
        assert_has(
            &String::from_utf8(sandbox.read(&format!("sub/{name}.cl"))).unwrap(),
            &[&format!("FILTER {function}(")],
        );
    }
}

#[test]
fn clangd_understands_a_new_filter() {
    let is_installed = |name: &&str| Command::new(name).arg("--version").output().is_ok();
    let Some(clangd) = needs("clangd", ["clangd", "clangd-15"].into_iter().find(is_installed)) else { return };
    let sandbox = Sandbox::new();
    sandbox.pktsieve(&["new", "mine"]).succeeded();
    let check =
        || Ran::of(Command::new(clangd).args(["--check=mine.cl", "--check-lines=1"]).current_dir(sandbox.path("")));
    check().succeeded();
    sandbox.write("mine.cl", String::from_utf8(sandbox.read("mine.cl")).unwrap().replace("dst_port", "dst_prot"));
    assert_has(&check().stderr, &["no member named 'dst_prot'"]);
}
