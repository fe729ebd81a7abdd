//! libFuzzer, on the target that TARGET names. With SEEDS, it only writes every target's seeds below that folder.
#![no_main]

use std::sync::LazyLock;

use pktsieve::fuzz::{TARGETS, write_seeds};

static TARGET: LazyLock<fn(&[u8])> = LazyLock::new(|| {
    if let Some(folder) = std::env::var_os("SEEDS") {
        write_seeds(folder.as_ref());
        std::process::exit(0);
    }
    let wanted = std::env::var("TARGET").unwrap_or_default();
    TARGETS.iter().find(|(name, _)| *name == wanted).expect("TARGET names no target").1
});

libfuzzer_sys::fuzz_target!(init: { LazyLock::force(&TARGET); }, |bytes: &[u8]| TARGET(bytes));
