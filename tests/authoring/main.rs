//! The commands for those who write filters: `new`, `test`, `explain` and `extcap`.

#[path = "../support/mod.rs"]
mod support;

mod cases;
mod explain;
mod extcap;
mod header;
mod sanitize;
mod scaffold;
mod signatures;

use support::Ran;

fn printed(ran: &Ran) -> String {
    ran.text()
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "expected {part:?} in:\n{text}");
    }
}
