//! Reads one line as PCRE does, on bytes and with `\n` for the line end.

mod cursor;
mod delimited;
mod escapes;
mod lowering;
mod parser;

pub use self::delimited::Delimited;
use self::lowering::Part;
use self::parser::{Flags, Parser};
use super::context::AT_START;
use super::tree::Node;

/// The error names the cause and the remedy.
pub fn parse(line: &[u8], nocase: bool) -> Result<Node, String> {
    let Delimited { pattern, flags, is_negated } =
        Delimited::of(line).unwrap_or(Delimited { pattern: line, flags: b"", is_negated: false });
    if is_negated {
        return Err("a line cannot be negated; put it in a filter of its own, with invert = true".into());
    }
    let has = |flag| flags.contains(&flag);
    let modes = Flags {
        caseless: nocase || has(b'i'),
        multiline: has(b'm'),
        dot_all: has(b's'),
        extended: has(b'x'),
        dollar_end_only: has(b'E'),
    };
    let regex = Parser::read(pattern, modes)?;
    lowering::lower(&if has(b'A') { Part::Sequence(vec![Part::Assertion(AT_START), regex]) } else { regex })
}
