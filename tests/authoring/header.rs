//! docs/header.md keeps up with `pktsieve.h`.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use regex::Regex;

use crate::support::{found, public_names};

/// The parts of the header, without comments. `pktsieve.h` itself only includes them.
fn header_code() -> String {
    let parts = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("filters/pktsieve")).unwrap();
    let text: String = parts.map(|part| fs::read_to_string(part.unwrap().path()).unwrap()).collect();
    Regex::new("//.*").unwrap().replace_all(&text, "").into_owned()
}

#[test]
fn every_public_name_is_in_the_reference() {
    // Only code counts, as "packet" and "address" are also words of the prose.
    let spans = found("`([^`]+)`", include_str!("../../docs/header.md")).join(" ");
    let documented: BTreeSet<String> = found(r"(\w+)", &spans).into_iter().collect();

    for ((kind, mut names), least) in public_names(&header_code()).into_iter().zip([40, 30, 25, 15]) {
        assert!(names.len() >= least, "found only these {kind}: {names:?}");
        names.retain(|name| !documented.contains(name));
        assert!(names.is_empty(), "docs/header.md lacks the {kind} {names:?}; add them, or start them with pks_");
    }
}
