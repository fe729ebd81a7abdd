//! The `[control]` table.

use std::net::SocketAddr;
use std::path::PathBuf;

use serde::Deserialize;
use toml::Spanned;

use super::syntax::Document;
use crate::error::{Place, Result};
use crate::text::quote;

/// How the daemon is watched and steered.
#[derive(Debug, Default, Clone)]
pub struct Control {
    pub socket: Option<(PathBuf, Place)>,
    pub metrics: Option<(SocketAddr, Place)>,
    /// A folder for what outlasts a run.
    pub state: Option<PathBuf>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [control] table")]
pub struct Keys {
    socket: Option<Spanned<String>>,
    metrics: Option<Spanned<String>>,
    state: Option<Spanned<String>>,
}

impl Keys {
    pub fn resolve(self, document: &Document) -> Result<Control> {
        let socket = document.path("socket", &self.socket)?;
        let metrics = document.convert("metrics", &self.metrics, |text| {
            text.trim().to_lowercase().replace("localhost:", "127.0.0.1:").parse().map_err(|_| {
                format!("{} is not an address and a port; write \"127.0.0.1:9464\" or \"[::]:9464\"", quote(text))
            })
        })?;
        let place = |key: Option<Spanned<String>>| key.map(|key| document.place(&key));
        let state = document.path("state", &self.state)?.map(|(folder, _)| folder);
        Ok(Control { socket, state, metrics: metrics.zip(place(self.metrics)) })
    }
}
