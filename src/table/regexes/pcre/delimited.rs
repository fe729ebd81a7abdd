//! The form `/regex/flags`, by itself or as a rule's whole `pcre:"..."` option.

const PCRE_FLAGS: &[u8] = b"gimsxAEG";
/// Snort's and Suricata's own, which say where in a flow to search.
const RULE_FLAGS: &[u8] = b"BCDHIKMOPQRSUVWY";

pub struct Delimited<'a> {
    pub pattern: &'a [u8],
    pub flags: &'a [u8],
    pub is_negated: bool,
}

impl<'a> Delimited<'a> {
    pub fn of(line: &'a [u8]) -> Option<Self> {
        let option = line.strip_prefix(b"pcre:").unwrap_or(line).trim_ascii_start();
        let (bare, is_negated) = match option.strip_prefix(b"!").unwrap_or(option) {
            [b'"', quoted @ .., b'"'] | [b'"', quoted @ .., b'"', b';'] => (quoted, option.starts_with(b"!")),
            _ => (line, false),
        };
        let rest = bare.strip_prefix(b"/")?;
        let end = memchr::memrchr(b'/', rest)?;
        let (pattern, flags) = (&rest[..end], &rest[end + 1..]);
        let is_escaped = pattern.iter().rev().take_while(|&&byte| byte == b'\\').count() % 2 == 1;
        let are_flags = flags.iter().all(|flag| PCRE_FLAGS.contains(flag) || RULE_FLAGS.contains(flag));
        (are_flags && !is_escaped).then_some(Self { pattern, flags, is_negated })
    }

    pub fn has_rule_flags(&self) -> bool {
        self.flags.iter().any(|flag| RULE_FLAGS.contains(flag))
    }
}
