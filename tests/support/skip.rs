//! What becomes of a test whose prerequisite is missing.

use std::fs::File;
use std::io::Write;

use nix::sched::{CloneFlags, unshare};

/// Notes that the running test leaves something out for want of `prerequisite`, or fails it where that is forbidden.
#[track_caller]
pub fn skip(prerequisite: &str) {
    let is_forbidden = std::env::var_os("PKTSIEVE_TEST_STRICT").is_some_and(|value| !value.is_empty());
    assert!(!is_forbidden, "this test needs {prerequisite}, and PKTSIEVE_TEST_STRICT forbids skipping it");
    let test = format!("{} {}", env!("CARGO_CRATE_NAME"), std::thread::current().name().unwrap_or("?"));
    // Each is one write, so that lines do not mingle. Unlike `eprintln!`, this passes the harness's capture.
    match std::env::var_os("PKTSIEVE_TEST_SKIPS") {
        Some(log) => {
            File::options().append(true).open(log).unwrap().write_all(format!("{prerequisite}\t{test}\n").as_bytes())
        }
        None => std::io::stderr().write_all(format!("skipped {test}: it needs {prerequisite}\n").as_bytes()),
    }
    .unwrap();
}

/// Passes `found` on, with a [`skip`] if it is `None`.
#[track_caller]
pub fn needs<T>(prerequisite: &str, found: Option<T>) -> Option<T> {
    if found.is_none() {
        skip(prerequisite);
    }
    found
}

pub fn needs_namespaces() -> Option<()> {
    let attempt = std::thread::spawn(|| unshare(CloneFlags::CLONE_NEWNET | CloneFlags::CLONE_NEWNS)).join().unwrap();
    needs("root, with the right to make namespaces", attempt.ok().filter(|()| nix::unistd::geteuid().is_root()))
}

/// Moves this thread, and what it starts, into a new network namespace.
pub fn needs_own_network() -> Option<()> {
    needs_namespaces().map(|()| unshare(CloneFlags::CLONE_NEWNET).unwrap())
}
