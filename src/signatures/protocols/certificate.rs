//! The fields of an X.509 certificate.

use sha1::Digest;
use x509_parser::certificate::X509CertificateParser;
use x509_parser::extensions::GeneralName;
use x509_parser::nom::Parser;

use super::transaction::{Needs, Part};
use crate::signatures::model::Field;

fn with_colons(bytes: &[u8], digits: &[u8; 16]) -> Vec<u8> {
    let pair = |byte: &u8| [b':', digits[usize::from(byte >> 4)], digits[usize::from(byte & 15)]];
    bytes.iter().flat_map(pair).skip(1).collect()
}

pub fn add_certificate(part: &mut Part, der: &[u8], needs: &Needs) -> Option<()> {
    let mut parser = X509CertificateParser::new().with_deep_parse_extensions(needs.has(Field::AltName));
    let (_, certificate) = parser.parse(der).ok()?;
    part.add(Field::Subject, certificate.subject().to_string().as_bytes());
    part.add(Field::Issuer, certificate.issuer().to_string().as_bytes());
    part.add(Field::Serial, &with_colons(certificate.raw_serial(), b"0123456789ABCDEF"));
    part.add(Field::Fingerprint, &with_colons(&sha1::Sha1::digest(der), b"0123456789abcdef"));
    let validity = certificate.validity();
    part.add_number(Field::NotBefore, validity.not_before.timestamp().max(0) as u64);
    part.add_number(Field::NotAfter, validity.not_after.timestamp().max(0) as u64);
    for name in certificate.subject_alternative_name().ok().flatten().iter().flat_map(|all| &all.value.general_names) {
        if let GeneralName::DNSName(name) | GeneralName::URI(name) | GeneralName::RFC822Name(name) = name {
            part.add(Field::AltName, name.as_bytes());
        }
    }
    Some(())
}
