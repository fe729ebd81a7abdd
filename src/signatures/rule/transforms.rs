//! Changes to a buffer before it is inspected.

use std::borrow::Cow;

use base64::Engine;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use sha2::Digest;

const BASE64: GeneralPurpose = GeneralPurpose::new(
    &base64::alphabet::STANDARD,
    GeneralPurposeConfig::new()
        .with_decode_allow_trailing_bits(true)
        .with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Transform {
    DotPrefix,
    Lowercase,
    Uppercase,
    StripWhitespace,
    CompressWhitespace,
    HeaderLowercase,
    StripPseudoHeaders,
    UrlDecode,
    Xor(Box<[u8]>),
    Md5,
    Sha1,
    Sha256,
}

impl Transform {
    /// Whether its result for some bytes is the start of its result for more.
    pub fn is_lasting(&self) -> bool {
        !matches!(self, Self::Md5 | Self::Sha1 | Self::Sha256)
    }

    /// Whether what it makes of some bytes depends only on those near them.
    pub fn is_local(&self) -> bool {
        matches!(self, Self::DotPrefix | Self::Lowercase | Self::Uppercase | Self::UrlDecode)
    }

    fn apply(&self, text: &[u8]) -> Vec<u8> {
        let is_space = |byte: &u8| matches!(byte, b'\t'..=b'\r' | b' ');
        let lines = text.split_inclusive(|byte| *byte == b'\n');
        match self {
            Self::DotPrefix => [b".", text].concat(),
            Self::Lowercase => text.to_ascii_lowercase(),
            Self::Uppercase => text.to_ascii_uppercase(),
            Self::StripWhitespace => text.iter().filter(|byte| !is_space(byte)).copied().collect(),
            Self::CompressWhitespace => text.chunk_by(|a, b| is_space(a) && is_space(b)).map(|run| run[0]).collect(),
            Self::HeaderLowercase => lines.fold(Vec::new(), |mut all, line| {
                let (name, rest) = line.split_at(memchr::memchr(b':', line).unwrap_or(line.len()));
                all.extend(name.iter().map(u8::to_ascii_lowercase).chain(rest.iter().copied()));
                all
            }),
            Self::StripPseudoHeaders => lines.filter(|line| !line.starts_with(b":")).flatten().copied().collect(),
            Self::UrlDecode => url_decode(text),
            Self::Xor(key) => text.iter().zip(key.iter().cycle()).map(|(byte, key)| byte ^ key).collect(),
            Self::Md5 => md5::Md5::digest(text).to_vec(),
            Self::Sha1 => sha1::Sha1::digest(text).to_vec(),
            Self::Sha256 => sha2::Sha256::digest(text).to_vec(),
        }
    }
}

pub fn transformed<'a>(transforms: &[Transform], text: &'a [u8]) -> Cow<'a, [u8]> {
    transforms.iter().fold(text.into(), |text, transform| transform.apply(&text).into())
}

/// The byte that the text's first two hex digits spell.
pub fn hex_pair(text: &[u8]) -> Option<u8> {
    let [high, low] = text.first_chunk()?.map(|digit| char::from(digit).to_digit(16));
    Some((high? << 4 | low?) as u8)
}

fn url_decode(mut text: &[u8]) -> Vec<u8> {
    let mut decoded = Vec::with_capacity(text.len());
    while let Some(&byte) = text.split_off_first() {
        match hex_pair(text).filter(|_| byte == b'%') {
            Some(escaped) => {
                decoded.push(escaped);
                text = &text[2..];
            }
            None => decoded.push(if byte == b'+' { b' ' } else { byte }),
        }
    }
    decoded
}

/// Decodes up to the first byte that is no digit of base64. As in Suricata, one digit left over spoils it all.
pub fn base64_prefix(text: &[u8]) -> Vec<u8> {
    let len = text.iter().take_while(|byte| byte.is_ascii_alphanumeric() || b"+/".contains(byte)).count();
    BASE64.decode(&text[..len]).unwrap_or_default()
}
