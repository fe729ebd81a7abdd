//! Reads the names that `pktsieve.h` declares.

use regex::Regex;

/// What the first group of a pattern takes, at each of its matches.
pub fn found(pattern: &str, text: &str) -> Vec<String> {
    Regex::new(pattern).unwrap().captures_iter(text).map(|groups| groups[1].to_owned()).collect()
}

/// By kind, in code that has no comments.
pub fn public_names(code: &str) -> [(&'static str, Vec<String>); 4] {
    // Whatever is declared outside a function starts its line.
    let enums = found(r"(?m)^enum (\{[^}]*)", code).join("\n");
    let mut kinds = [
        ("functions", found(r"(?m)^(?:PKS_INLINE|static inline) [^(]*\b(\w+)\(", code)),
        ("macros", found(r"(?m)^#define (\w+)", code)),
        ("types", found(r"(?m)^(?:typedef [\w ]+|\}) (\w+);", code)),
        ("constants", found(r"[{,]\s*(\w+)", &enums)),
    ];
    kinds.iter_mut().for_each(|(_, names)| names.retain(|name| !name.to_lowercase().starts_with("pks_")));
    kinds
}
