//! Reading users' text files, and putting users' text and numbers into messages.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};

use encoding_rs_io::DecodeReaderBytesBuilder;

const LONGEST_QUOTE: usize = 60;

static REFUSES_PIPES: AtomicBool = AtomicBool::new(false);

/// Reads a text file of at most `limit` bytes, without its byte order mark.
pub fn read_bytes(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    decode_within(open_within(path, limit)?, limit)
}

/// Like [`read_bytes`], from anywhere.
pub fn decode_within(reader: impl Read, limit: u64) -> io::Result<Vec<u8>> {
    read_within(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(reader), limit)
}

/// Like [`read_bytes`], for files that must be UTF-8.
pub fn read_string(path: &Path, limit: u64) -> io::Result<String> {
    String::from_utf8(read_bytes(path, limit)?).map_err(|error| {
        let valid = &error.as_bytes()[..error.utf8_error().valid_up_to()];
        let line = line_at(valid, valid.len());
        io::Error::other(format!("line {line} is not UTF-8; save the file as UTF-8"))
    })
}

/// Reads a file of at most `limit` bytes as it stands.
pub fn read_binary(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    read_within(open_within(path, limit)?, limit)
}

fn open_within(path: &Path, limit: u64) -> io::Result<File> {
    let is_strict = REFUSES_PIPES.load(Ordering::Relaxed);
    let file = File::options().read(true).custom_flags(if is_strict { libc::O_NONBLOCK } else { 0 }).open(path)?;
    match file.metadata()? {
        about if about.len() > limit => Err(too_large(limit)),
        about if is_strict && about.file_type().is_fifo() => {
            Err(io::Error::other("it is a pipe, which a reload could wait on for ever; save its contents in a file"))
        }
        _ => Ok(file),
    }
}

/// From now on, no read here waits for another program.
pub fn refuse_pipes() {
    REFUSES_PIPES.store(true, Ordering::Relaxed);
}

fn read_within(reader: impl Read, limit: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    reader.take(limit + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > limit { Err(too_large(limit)) } else { Ok(bytes) }
}

fn too_large(limit: u64) -> io::Error {
    io::Error::other(format!("it is larger than the limit of {} MiB", limit >> 20))
}

/// The line, counted from 1, that holds the byte at `offset`.
pub fn line_at(text: &[u8], offset: usize) -> usize {
    1 + memchr::memchr_iter(b'\n', &text[..offset.min(text.len())]).count()
}

/// The start of some user's text, in quotes, with control characters escaped.
pub fn quote(text: impl AsRef<[u8]>) -> String {
    let text = text.as_ref();
    let shown = String::from_utf8_lossy(&text[..text.len().min(LONGEST_QUOTE)]);
    let more = if text.len() > LONGEST_QUOTE { "..." } else { "" };
    format!("\"{}{more}\"", printable(&shown))
}

/// Escapes control characters, so that the text cannot steer a terminal or forge a log line.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() {
            shown.extend(character.escape_default());
        } else {
            shown.push(character);
        }
    }
    shown
}

/// Bytes as a pattern list has them: printable ASCII, and `\xNN` for the rest.
pub fn escape(bytes: &[u8], doubles_backslashes: bool) -> String {
    let mut shown = String::with_capacity(bytes.len());
    for &byte in bytes {
        match byte {
            b'\\' if doubles_backslashes => shown += r"\\",
            b' '..=b'~' => shown.push(byte.into()),
            _ => shown += &format!(r"\x{byte:02x}"),
        }
    }
    shown
}

/// Undoes what reports do to addresses, names and URLs so that nobody clicks on them.
pub fn refang(text: &str) -> Cow<'_, str> {
    const MARKS: [(&str, &str); 6] = [(".", "."), ("dot", "."), (":", ":"), ("://", "://"), ("/", "/"), ("at", "@")];
    let (mut plain, mut rest) = (String::new(), text);
    while let Some(open) = memchr::memchr3(b'[', b'(', b'{', rest.as_bytes()) {
        let after = |mark: &str| {
            let (inner, after) = rest[open + 1..].split_at_checked(mark.len())?;
            after.strip_prefix([']', ')', '}']).filter(|_| inner.eq_ignore_ascii_case(mark))
        };
        match MARKS.iter().find_map(|(mark, meaning)| Some((meaning, after(mark)?))) {
            Some((meaning, after)) => {
                plain.extend([rest[..open].trim_end_matches(' '), meaning]);
                rest = after.trim_start_matches(' ');
            }
            None => {
                plain += &rest[..=open];
                rest = &rest[open + 1..];
            }
        }
    }
    if plain.is_empty() { text.into() } else { (plain + rest).into() }
}

/// The cells of a line of CSV, and their separator. Unless that is given, it is the line's first tab, comma or semicolon.
pub fn fields(line: &[u8], separator: Option<u8>) -> (u8, Vec<String>) {
    let separator = separator.or_else(|| line.iter().copied().find(|byte| b"\t,;".contains(byte))).unwrap_or(b',');
    let mut csv = csv::ReaderBuilder::new();
    let csv = csv.has_headers(false).delimiter(separator).buffer_capacity(line.len() + 1).from_reader(line);
    let record = csv.into_byte_records().flatten().next().unwrap_or_default();
    (separator, record.iter().map(|cell| String::from_utf8_lossy(cell.trim_ascii()).into()).collect())
}

/// The remedy for a name that is not among `known`: the nearest one, or else all of them.
pub fn suggest<S: AsRef<str>>(given: &str, known: impl IntoIterator<Item = S>) -> String {
    let known: Vec<String> = known.into_iter().map(|name| name.as_ref().to_owned()).collect();
    let given: String = given.chars().take(LONGEST_QUOTE).flat_map(char::to_lowercase).collect();
    let distance = |name: &&String| strsim::damerau_levenshtein(&given, &name.to_lowercase());
    match known.iter().min_by_key(distance) {
        None => "there are none".to_owned(),
        Some(name) if distance(&name) <= 1 + name.len() / 5 => format!("did you mean {}?", quote(name)),
        Some(_) => format!("use one of: {}", printable(&known.join(", "))),
    }
}

pub fn per_second(rate: f64, unit: &str) -> String {
    let (scale, prefix) =
        [(1e9, "G"), (1e6, "M"), (1e3, "k")].into_iter().find(|(scale, _)| rate >= *scale).unwrap_or((1.0, ""));
    format!("{:.1} {prefix}{unit}", rate / scale)
}
