//! Reads one line in the syntax of Rust's regex crate.

use regex_syntax::hir::{self, Class, Hir, HirKind};
use regex_syntax::utf8::Utf8Sequences;
use regex_syntax::{ParserBuilder, ast};

use super::bytes::ByteSet;
use super::context;
use super::tree::{MAX_NESTING, MAX_SIZE, Node, too_large};
use crate::text::{printable, quote};

/// The error names the cause and the remedy.
pub fn parse(line: &[u8], nocase: bool) -> Result<Node, String> {
    let pattern = escape_stray_bytes(line);
    let mut parser =
        ParserBuilder::new().unicode(false).utf8(false).case_insensitive(nocase).nest_limit(MAX_NESTING).build();
    let hir = parser.parse(&pattern).map_err(|error| explain(&error, &pattern))?;
    convert(&hir, &mut 0)
}

/// The parser takes only UTF-8, so other bytes become `\xNN`.
pub fn escape_stray_bytes(line: &[u8]) -> String {
    let mut pattern = String::new();
    for chunk in line.utf8_chunks() {
        pattern += chunk.valid();
        for byte in chunk.invalid() {
            // After a backslash it must stay an unknown escape, as any other non-ASCII text is.
            if pattern.bytes().rev().take_while(|&byte| byte == b'\\').count() % 2 == 1 {
                pattern.push(char::REPLACEMENT_CHARACTER);
            } else {
                pattern += &format!("\\x{byte:02x}");
            }
        }
    }
    pattern
}

fn explain(error: &regex_syntax::Error, pattern: &str) -> String {
    use ast::ErrorKind::*;
    let general = r"use the syntax of Rust's regex crate, with \ before punctuation that stands for itself";
    let (cause, span, remedy) = match error {
        regex_syntax::Error::Parse(error) => {
            let remedy = match error.kind() {
                UnsupportedLookAround => r"match the neighbouring bytes themselves, or use \b, ^ or $",
                UnsupportedBackreference => r"write each alternative out, or \xNN for a byte",
                NestLimitExceeded(_) => "flatten the groups, or split the regex into several lines",
                EscapeUnrecognized => r"write \\ for a backslash, or \xNN for any byte",
                ClassEscapeInvalid => r"in a class, write < and > with no \, and any byte as \xNN",
                _ => general,
            };
            (error.kind().to_string(), error.span(), remedy)
        }
        regex_syntax::Error::Translate(error) => {
            let is_unicode = *error.kind() == hir::ErrorKind::UnicodeNotAllowed;
            let remedy = r"a class matches one byte, so write bytes as \xNN and characters as alternatives";
            (error.kind().to_string(), error.span(), if is_unicode { remedy } else { general })
        }
        other => return format!("{}; {general}", printable(&other.to_string())),
    };
    format!("{}, at {}; {remedy}", printable(&cause), quote(&pattern.as_bytes()[span.start.offset..]))
}

/// `made` counts the bytes and classes so far, since one Unicode class can stand for thousands.
fn convert(hir: &Hir, made: &mut usize) -> Result<Node, String> {
    let mut byte = |set| {
        *made += 1;
        if *made > MAX_SIZE { Err(too_large()) } else { Ok(Node::Byte(set)) }
    };
    Ok(match hir.kind() {
        HirKind::Empty => Node::Sequence(Vec::new()),
        HirKind::Literal(literal) => {
            Node::Sequence(literal.0.iter().map(|&only| byte(ByteSet::only(only))).collect::<Result<_, _>>()?)
        }
        HirKind::Class(Class::Bytes(class)) => byte(byte_set(class))?,
        HirKind::Class(Class::Unicode(class)) => match class.to_byte_class() {
            Some(ascii) => byte(byte_set(&ascii))?,
            None => {
                let encodings = class.iter().flat_map(|range| Utf8Sequences::new(range.start(), range.end()));
                let sequences = encodings.map(|encoding| {
                    let bytes = encoding.as_slice().iter().map(|range| byte(ByteSet::of([range.start..=range.end])));
                    bytes.collect::<Result<_, _>>().map(Node::Sequence)
                });
                Node::Choice(sequences.collect::<Result<_, _>>()?)
            }
        },
        HirKind::Look(look) => Node::Assertion(
            context::of_assertion(*look).ok_or(r"Unicode word boundaries are not supported; write (?-u:\b)")?,
        ),
        HirKind::Capture(group) => convert(&group.sub, made)?,
        HirKind::Repetition(repeat) => Node::Repeat {
            body: Box::new(convert(&repeat.sub, made)?),
            min: repeat.min as usize,
            max: repeat.max.map(|max| max as usize),
        },
        HirKind::Concat(parts) => {
            Node::sequence(parts.iter().map(|part| convert(part, made)).collect::<Result<Vec<_>, _>>()?)
        }
        HirKind::Alternation(parts) => {
            Node::Choice(parts.iter().map(|part| convert(part, made)).collect::<Result<_, _>>()?)
        }
    })
}

fn byte_set(class: &hir::ClassBytes) -> ByteSet {
    ByteSet::of(class.iter().map(|range| range.start()..=range.end()))
}
