//! What `ctl why` asks lists about.

use std::net::IpAddr;

use super::domains::syntax::normalize;
use crate::text::quote;

pub enum Subject {
    Address(IpAddr),
    /// As packets carry it.
    Name(String),
}

impl Subject {
    pub fn parse(text: &str) -> Result<Self, String> {
        match text.trim().trim_matches(['[', ']']).parse::<IpAddr>() {
            Ok(address) => Ok(Self::Address(address.to_canonical())),
            Err(_) if text.contains('/') => {
                Err(format!("{} is a prefix or a URL; give one address or name", quote(text)))
            }
            Err(_) => normalize(text.trim()).map(|name| Self::Name(name.into())),
        }
    }
}
