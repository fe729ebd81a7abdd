//! PCRE2, with a cap on backtracking.

use std::sync::OnceLock;

use pcre2::bytes::RegexBuilder;

const JIT_STACK: usize = 256 << 10;

pub struct Regex {
    pattern: String,
    /// Most rules' patterns are never reached, and machine code for all would take seconds to make.
    compiled: OnceLock<Option<pcre2::bytes::Regex>>,
}

impl Regex {
    /// `flags` are those that PCRE2 takes inline. `limit` holds for each place at which a match is tried.
    pub fn new(pattern: &str, flags: &str, is_anchored: bool, limit: u32) -> Result<Self, String> {
        let line_end = if flags.contains('x') { "\n" } else { "" };
        let pattern = match is_anchored {
            true => format!("(*LIMIT_MATCH={limit})(?{flags})\\G(?:{pattern}{line_end})"),
            false => format!("(*LIMIT_MATCH={limit})(?{flags}){pattern}"),
        };
        match RegexBuilder::new().build(&pattern) {
            Ok(_) => Ok(Self { pattern, compiled: OnceLock::new() }),
            // The offset before it counts what was put in front of the pattern.
            Err(error) => Err(error.to_string().rsplit(": ").next().unwrap_or_default().to_owned()),
        }
    }

    /// The first match that starts at `from` or later. It fails at the cap.
    pub fn find(&self, text: &[u8], from: usize) -> Result<Option<(usize, usize)>, ()> {
        let compile =
            || RegexBuilder::new().jit_if_available(true).max_jit_stack_size(Some(JIT_STACK)).build(&self.pattern).ok();
        let compiled = self.compiled.get_or_init(compile).as_ref().ok_or(())?;
        compiled.find_at(text, from).map(|found| found.map(|found| (found.start(), found.end()))).map_err(drop)
    }
}
