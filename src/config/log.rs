//! The `[log]` table.

use std::path::PathBuf;

use serde::Deserialize;
use toml::{Spanned, Value};

use super::syntax::{Document, size_value};
use crate::error::{Place, Result};

const SYSLOG_SOCKET: &str = "/dev/log";
const JOURNAL_SOCKET: &str = "/run/systemd/journal/socket";
const USUAL_FILES: usize = 10;

/// Where events go, as Suricata's EVE records.
#[derive(Debug, Default, Clone)]
pub struct Log {
    pub eve: Option<(PathBuf, Place)>,
    /// The size at which that file is rotated, and how many there are at most.
    pub rotation: Option<(u64, usize)>,
    /// These two are sockets.
    pub journal: Option<PathBuf>,
    pub syslog: Option<PathBuf>,
}

impl Log {
    pub fn is_on(&self) -> bool {
        self.eve.is_some() || self.journal.is_some() || self.syslog.is_some()
    }
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [log] table")]
pub struct Keys {
    eve: Option<Spanned<String>>,
    rotate_size: Option<Spanned<Value>>,
    max_files: Option<Spanned<i64>>,
    journal: Option<Spanned<Value>>,
    syslog: Option<Spanned<Value>>,
}

impl Keys {
    pub fn resolve(self, document: &Document) -> Result<Log> {
        let size = document.convert("rotate_size", &self.rotate_size, |value| match size_value(value)? {
            _ if self.eve.is_none() => Err("there is no file to rotate; name one with `eve`".to_owned()),
            size @ 4096.. => Ok(size),
            _ => Err("use at least \"4KiB\"".to_owned()),
        })?;
        let files = document.number("max_files", &self.max_files, 2..=1000)?;
        document.convert("max_files", &self.max_files, |_| size.ok_or("nothing rotates; add `rotate_size`".into()))?;
        let socket = |key, given, usual: &str| {
            let path = document.convert(key, given, |value: &Value| match value {
                Value::Boolean(is_on) => Ok(is_on.then(|| usual.into())),
                Value::String(path) if !path.is_empty() => Ok(Some(document.folder().join(path))),
                _ => Err("use true, false or the path of a socket".into()),
            });
            path.map(Option::flatten)
        };
        Ok(Log {
            eve: document.path("eve", &self.eve)?,
            rotation: size.map(|size| (size, files.unwrap_or(USUAL_FILES))),
            journal: socket("journal", &self.journal, JOURNAL_SOCKET)?,
            syslog: socket("syslog", &self.syslog, SYSLOG_SOCKET)?,
        })
    }
}
