//! The public names of `pktsieve.h`.

use regex::Regex;

use crate::release::{Facts, Release};
use crate::support::*;

/// The structures that docs/header.md does not call opaque.
const OPEN_TYPES: [&str; 7] = ["packet", "address", "text_window", "packet_edit", "talker", "map_item", "domain_name"];
/// `packet_edit` has more fields, which are the header's own.
const EDIT_FIELDS: [&str; 3] = ["layer", "start", "end"];

fn fields(code: &str, name: &str) -> Vec<String> {
    let body = found(&format!(r"typedef struct \{{([^{{}}]*)\}} {name};"), code).concat();
    let mut fields = found(r"(\w+)(?:\[[^\]]*\])?[,;]", &body);
    fields.retain(|field| !field.starts_with("pks_") && (name != "packet_edit" || EDIT_FIELDS.contains(&&**field)));
    fields
}

#[test]
fn every_public_name_of_the_header_is_kept() {
    let comment = Regex::new("//.*").unwrap();
    for release in Release::all() {
        release.run("new fresh/filter.cl");
        let header = String::from_utf8(release.sandbox.read("fresh/pktsieve.h")).unwrap();
        let code = comment.replace_all(&header, "");
        // A function may become a macro, so a name's kind is no part of the promise.
        let mut facts: Facts = public_names(&code).into_iter().flat_map(|(_, names)| names).collect();
        for name in OPEN_TYPES {
            facts.extend(fields(&code, name).iter().map(|field| format!("{name}.{field}")));
        }
        release.assert_kept("header", &facts);
    }
}
