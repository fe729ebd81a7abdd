//! Each bundled filter against an independent reference.

#[path = "../support/mod.rs"]
mod support;

mod acl;
mod anonymize;
mod dedup;
mod domains;
mod expr;
mod feeds;
mod fingerprints;
mod ip_list;
mod list_forms;
mod literals;
mod rate_limit;
mod regex;
mod sample;
mod signatures;
mod top_talkers;
