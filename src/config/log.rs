//! The `[log]` table.

use std::path::PathBuf;

use serde::Deserialize;
use toml::Spanned;

use super::syntax::Document;
use crate::error::{Place, Result};

#[derive(Debug, Default, Clone)]
pub struct Log {
    /// Where alerts go, as Suricata's EVE records.
    pub eve: Option<(PathBuf, Place)>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [log] table")]
pub struct Keys {
    eve: Option<Spanned<String>>,
}

impl Keys {
    pub fn resolve(self, document: &Document) -> Result<Log> {
        Ok(Log { eve: document.path("eve", &self.eve)? })
    }
}
