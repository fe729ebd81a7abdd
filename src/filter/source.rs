//! A filter's text with its includes in place, still knowing each line's file.

use std::fmt::{Display, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};

use super::bundled;
use super::lexer::{Kind, tokens};
use crate::config::{Build, FilterFile};
use crate::error::{Error, Place, Result};
use crate::text::{self, quote, suggest};

const MAX_SOURCE_BYTES: usize = 4 << 20;
const MAX_INCLUDES: usize = 256;

/// Text for the compiler. `#line` directives make its messages name the user's own files.
#[derive(Debug, Default, Clone)]
pub struct Source {
    pub text: String,
    /// The filter's own file first.
    pub files: Vec<PathBuf>,
    runs: Vec<Run>,
    /// Where includes are looked for, after the including file's own folder.
    folders: Vec<PathBuf>,
}

/// A stretch of the text that comes from one file.
#[derive(Debug, Clone)]
struct Run {
    offset: usize,
    file: usize,
    first_line: usize,
}

impl Source {
    /// Loads the filter that the config names at `place`.
    pub fn load(file: &FilterFile, build: &Build, place: &Place) -> Result<Self> {
        let (path, text) = match file {
            FilterFile::Path(path) => (path.clone(), read(path, place)?),
            FilterFile::Text(name, text) => (name.clone(), text.clone()),
            FilterFile::Bundled(name) => {
                let path = format!("{}.cl", name.to_lowercase());
                let text = bundled::file(&path).ok_or_else(|| {
                    let (name, remedy) = (quote(name), suggest(name, bundled::names()));
                    place.invalid(format!("no bundled filter is named {name} (your own is named FILE.cl); {remedy}"))
                })?;
                (path.into(), text.to_owned())
            }
        };
        let mut source = Self { folders: build.include().to_vec(), ..Self::default() };
        for (name, value) in build.defines() {
            let _ = writeln!(source.text, "#line 1 \"defines\"\n#define {name} {value}");
        }
        source.append_file(path, &text, &mut Vec::new())?;
        Ok(source)
    }

    /// `once` holds the files that another include of adds nothing: those still open, and `#pragma once` ones.
    fn append_file(&mut self, path: PathBuf, text: &str, once: &mut Vec<PathBuf>) -> Result<()> {
        let text = text.replace("\r\n", "\n").replace('\r', "\n");
        let file = self.files.len();
        let identity = path.canonicalize().unwrap_or_default();
        self.files.push(path.clone());
        once.push(identity.clone());
        let (mut copied, mut line, mut pragma_once) = (0, 1, false);
        self.start_run(file, line);
        for token in tokens(&text) {
            let included = match token.directive() {
                Some(("include", name)) => Some(name.trim_matches(['"', '<', '>'])),
                Some(("pragma", "once")) => None,
                _ => continue,
            };
            pragma_once |= included.is_none();
            self.text.push_str(&text[copied..token.offset]);
            line += text[copied..token.end()].matches('\n').count();
            copied = token.end();
            // The compiler gets pktsieve.h ahead of every filter.
            if let Some(name) = included.filter(|name| !is_built_in(name)) {
                let beside = path.with_file_name("").join(name);
                let elsewhere = self.folders.iter().map(|folder| folder.join(name));
                let found = std::iter::once(beside.clone()).chain(elsewhere).find(|path| path.is_file());
                self.include(found.unwrap_or(beside), &Place::line(&path, line), once)?;
                self.start_run(file, line);
            }
        }
        self.text.push_str(&text[copied..]);
        if let Some(index) = once.iter().position(|path| *path == identity).filter(|_| !pragma_once) {
            once.remove(index);
        }
        Ok(())
    }

    fn include(&mut self, path: PathBuf, place: &Place, once: &mut Vec<PathBuf>) -> Result<()> {
        if self.files.len() > MAX_INCLUDES || self.text.len() > MAX_SOURCE_BYTES {
            let limits = format!("{MAX_INCLUDES} includes or {} MiB of source", MAX_SOURCE_BYTES >> 20);
            return Err(place.invalid(format!("more than {limits}; include less")));
        }
        if path.canonicalize().is_ok_and(|identity| once.contains(&identity)) {
            return Ok(());
        }
        match read(&path, place) {
            Ok(text) => self.append_file(path, &text, once)?,
            // Only the compiler knows whether an #if hides this include.
            Err(_) => {
                let remedy = "an include is relative to the including file or an `include` folder, and OpenCL C has no standard headers";
                let _ = write!(self.text, "#error {}", c_string(&format!("cannot read {}; {remedy}", path.display())));
            }
        }
        Ok(())
    }

    fn start_run(&mut self, file: usize, first_line: usize) {
        let _ = writeln!(self.text, "\n#line {first_line} {}", c_string(&self.files[file].to_string_lossy()));
        self.runs.push(Run { offset: self.text.len(), file, first_line });
    }

    /// The user's file and line for an offset in the text.
    pub fn place(&self, offset: usize) -> Place {
        let run = &self.runs[self.runs.partition_point(|run| run.offset <= offset).saturating_sub(1)];
        let line = text::line_at(&self.text.as_bytes()[run.offset..], offset.saturating_sub(run.offset));
        Place::line(&self.files[run.file], run.first_line + line - 1)
    }

    pub fn refuse(&self, offset: usize, complaint: impl Display) -> Error {
        self.place(offset).invalid(complaint)
    }

    /// Where the filter's own file starts, after the config's defines.
    pub fn start(&self) -> usize {
        self.runs[0].offset
    }

    /// Hides the code in these spans, and leaves the preprocessor lines among it.
    pub fn blank_code(&mut self, spans: &[Range<usize>]) {
        let code = |span: &Range<usize>| {
            let start = span.start;
            let code = tokens(&self.text[span.clone()]).into_iter().filter(|token| token.kind != Kind::Directive);
            code.map(move |token| start + token.offset..start + token.end())
        };
        let hidden: Vec<Range<usize>> = spans.iter().flat_map(code).collect();
        self.blank(&hidden);
    }

    /// Hides rising spans of the text from the compiler, and moves nothing else.
    pub fn blank(&mut self, spans: &[Range<usize>]) {
        let mut bytes = std::mem::take(&mut self.text).into_bytes();
        for span in spans {
            bytes[span.clone()].iter_mut().filter(|byte| **byte != b'\n').for_each(|byte| *byte = b' ');
        }
        self.text = String::from_utf8_lossy(&bytes).into_owned();
    }
}

fn is_built_in(header: &str) -> bool {
    Path::new(header).file_name() == Some("pktsieve.h".as_ref())
        || ["stdint.h", "stdbool.h", "stddef.h"].contains(&header)
}

fn read(path: &Path, place: &Place) -> Result<String> {
    // Other encodings turn up only in comments, where a replacement character does no harm.
    text::read_bytes(path, MAX_SOURCE_BYTES as u64)
        .map(|bytes| String::from_utf8_lossy(&bytes).replace('\0', " "))
        .map_err(|error| place.invalid(format!("cannot read the filter {}: {error}", path.display())))
}

/// A C string literal that no text can break out of.
fn c_string(text: &str) -> String {
    let escaped = text::printable(text).replace('\\', "\\\\").replace('"', "\\\"").replace('?', "\\?");
    format!("\"{escaped}\"")
}
