//! The parameters of MIME headers, and the files in a multipart upload.

use memchr::memmem;
use serde::{Deserialize, Serialize};

use super::transaction::Part;
use super::wire::find_nocase;
use crate::signatures::model::Field;

/// `name` ends with its equals sign.
pub fn parameter<'a>(header: &'a [u8], name: &[u8]) -> Option<&'a [u8]> {
    let value = &header[find_nocase(header, name)? + name.len()..];
    match value.strip_prefix(b"\"") {
        Some(quoted) => {
            let end = memchr::memchr_iter(b'"', quoted).find(|at| !quoted[..*at].ends_with(b"\\"));
            Some(&quoted[..end.unwrap_or(quoted.len())])
        }
        None => value.split(|byte| b";\r\n".contains(byte)).next().map(<[u8]>::trim_ascii),
    }
}

/// A form whose file was not chosen has an empty name, and no file.
fn file_name(headers: &[u8]) -> Option<Vec<u8>> {
    let name = parameter(headers, b"filename=").filter(|name| !name.is_empty())?;
    Some((0..name.len()).filter(|at| !name[*at..].starts_with(b"\\\"")).map(|at| name[at]).collect())
}

/// Finds the files in a body as it grows.
#[derive(Serialize, Deserialize)]
pub struct Multipart {
    /// With the two hyphens before it.
    #[serde(with = "serde_bytes")]
    boundary: Vec<u8>,
    /// How far the body has been searched.
    searched: usize,
    /// Where the present part's headers start, until they have ended.
    headers: Option<usize>,
}

impl Multipart {
    pub fn new(content_type: &[u8]) -> Option<Self> {
        let boundary = parameter(content_type, b"boundary=").filter(|boundary| (1..=200).contains(&boundary.len()))?;
        Some(Self { boundary: [b"--", boundary].concat(), searched: 0, headers: None })
    }

    pub fn go_on(&mut self, part: &mut Part) {
        loop {
            let wanted = if self.headers.is_some() { b"\r\n\r\n" } else { &self.boundary[..] };
            let Some(at) = memmem::find(&part.body[self.searched..], wanted).map(|at| self.searched + at) else {
                self.searched = self.searched.max(part.body.len().saturating_sub(wanted.len()));
                return;
            };
            self.searched = at + wanted.len();
            if let Some(start) = self.headers.take() {
                if let Some(name) = file_name(&part.body[start..at]) {
                    part.add(Field::FileName, &name);
                    part.sections.push((Field::FileData, self.searched..usize::MAX));
                }
            } else if at == 0 || part.body[at - 1] == b'\n' {
                if let Some((Field::FileData, file)) =
                    part.sections.last_mut().filter(|(_, file)| file.end == usize::MAX)
                {
                    file.end = at.saturating_sub(2).max(file.start);
                }
                self.headers = Some(self.searched);
            }
        }
    }
}
