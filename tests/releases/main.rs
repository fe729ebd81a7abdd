//! What was written against a release keeps working, and what it stored opens whole.
//!
//! Each folder here is a release: frozen copies of its files, and in `promised/` what its binary made of them.
//! `scripts/freeze-release.sh` adds one.

#[path = "../support/mod.rs"]
mod support;

#[path = "01579cc/api.rs"]
mod api_01579cc;

mod flags;
mod header;
mod keys;
mod library;
mod release;
mod verdicts;
