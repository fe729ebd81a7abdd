//! What a format's reader makes of a file.

use std::borrow::Cow;

use crate::error::{Place, Result};
use crate::table::list_file::{ListFile, split_lines};

/// A format shows within so many lines that are no comments.
const FIRST_LINES: usize = 100;
const LINES_NAMED: usize = 5;

/// A line, and why it makes the whole file unclear.
pub type Refusal = (u32, String);
/// `None` for a file that is not in the format.
pub type Translated = std::result::Result<Option<Translation>, Refusal>;

#[derive(Debug)]
pub struct Form {
    pub name: &'static str,
    pub read: fn(&[u8]) -> Translated,
}

#[derive(Default)]
pub struct Translation {
    text: Vec<u8>,
    origins: Vec<u32>,
    passed_over: Vec<u32>,
}

impl Translation {
    /// Adds a plain line, which the list then takes or refuses.
    pub fn add(&mut self, line: u32, plain: &str) {
        self.text.extend(plain.bytes().map(|byte| if b"\r\n".contains(&byte) { b' ' } else { byte }).chain(*b"\n"));
        self.origins.push(line);
    }

    /// For a line that means something, but not to a packet filter.
    pub fn pass_over(&mut self, line: u32) {
        self.passed_over.extend(Some(line).filter(|line| self.passed_over.last() != Some(line)));
    }
}

/// Those that are not blank or comments, each with its number.
pub fn lines(text: &[u8]) -> impl Iterator<Item = (u32, Cow<'_, str>)> {
    let trimmed = split_lines(text).map(|line| line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line).trim_ascii());
    let all = (1..).zip(trimmed).filter(|(_, line)| !matches!(line, [] | [b'#' | b';' | b'!', ..] | [b'/', b'/', ..]));
    all.map(|(number, line)| (number, String::from_utf8_lossy(line)))
}

/// The offset of each line.
pub fn line_starts(text: &[u8]) -> Vec<usize> {
    split_lines(text).map(|line| line.as_ptr().addr() - text.as_ptr().addr()).collect()
}

/// A heading or a key, as it is compared.
pub fn bare(name: &str) -> String {
    name.replace(['_', ' ', '-'], "").to_lowercase()
}

/// Whether it names a prefix's length or mask.
pub fn is_length(name: &str) -> bool {
    ["len", "masklen", "masklength", "prefixlen", "prefixlength", "mask", "netmask"].contains(&&*bare(name))
}

pub fn starts_with_any(text: &[u8], is_sign: impl Fn(&str) -> bool) -> bool {
    lines(text).take(FIRST_LINES).any(|(_, line)| is_sign(&line))
}

pub fn by_line(
    text: &[u8],
    mut read: impl FnMut(&mut Translation, u32, &str) -> std::result::Result<(), String>,
) -> Translated {
    let mut out = Translation::default();
    lines(text).try_for_each(|(number, line)| read(&mut out, number, &line).map_err(|why| (number, why)))?;
    Ok(Some(out))
}

pub fn in_plain_form(file: ListFile, forms: &[Form]) -> Result<ListFile> {
    // An error page must stay one, for the guards.
    let forms = forms.iter().filter(|_| !file.text.trim_ascii_start().starts_with(b"<"));
    let Some((form, read)) = forms.into_iter().find_map(|form| Some((form.name, (form.read)(&file.text).transpose()?)))
    else {
        return Ok(file);
    };
    let Translation { text, origins, mut passed_over } =
        read.map_err(|(line, why)| Place::line(&file.path, line as usize).invalid(why))?;
    if !passed_over.is_empty() {
        passed_over.sort_unstable();
        let named: Vec<String> = passed_over.iter().take(LINES_NAMED).map(u32::to_string).collect();
        let (path, count, more) =
            (file.path.display(), passed_over.len(), if named.len() < passed_over.len() { ", ..." } else { "" });
        log::warn!(
            "{path}: read as {form}; lines that a packet filter cannot use: {count} (line {}{more})",
            named.join(", ")
        );
    }
    let mut plain = ListFile::new(file.path.clone(), text, file.standing().modified);
    (plain.passed_over, plain.origins) = (passed_over.len(), origins.into());
    Ok(plain)
}
