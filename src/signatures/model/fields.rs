//! The application protocols, and the parts of them that rules can inspect.

use serde::{Deserialize, Serialize};

/// A direction, as an index.
pub type Side = usize;
pub const TO_SERVER: Side = 0;
pub const TO_CLIENT: Side = 1;

/// These three have a bit for each member.
pub type Sides = u8;
pub type Apps = u32;
pub type Fields = u128;
pub const BOTH_SIDES: Sides = 3;

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::EnumString, strum::IntoStaticStr, Serialize, Deserialize)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum App {
    #[strum(to_string = "http", serialize = "http1")]
    Http,
    #[strum(to_string = "tls", serialize = "ssl")]
    Tls,
    Dns,
    Quic,
    Ssh,
    Smtp,
    Ftp,
    Imap,
    Pop3,
    Smb,
    Dcerpc,
    Http2,
    Sip,
    Rfb,
    Rdp,
    Mdns,
    Tftp,
    Ntp,
    Dhcp,
    Snmp,
    /// None of the others.
    Failed,
}

impl App {
    pub const fn bit(self) -> Apps {
        1 << self as u32
    }
}

/// By protocol, as [`Field::apps`] needs. Numbers are kept as eight big-endian bytes.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, strum::EnumCount, strum::FromRepr, Serialize, Deserialize,
)]
#[serde(into = "u8", try_from = "u8")]
pub enum Field {
    Method,
    Uri,
    RawUri,
    Protocol,
    RequestLine,
    ResponseLine,
    StatCode,
    StatMsg,
    Header,
    RawHeader,
    HeaderNames,
    Start,
    Cookie,
    UserAgent,
    Host,
    RawHost,
    Accept,
    AcceptEnc,
    AcceptLang,
    Connection,
    ContentLen,
    ContentType,
    Referer,
    Server,
    Location,
    RequestHeader,
    ResponseHeader,
    RequestBody,

    FileName,
    FileData,

    Helo,
    MailFrom,
    RcptTo,

    /// No keyword names it; the log is made from it.
    DnsMessage,
    Query,
    QuestionName,
    AnswerName,
    AuthorityName,
    AdditionalName,
    Opcode,
    Rcode,
    Rrtype,

    SshProto,
    SshSoftware,
    Hassh,
    HasshString,
    HasshServer,
    HasshServerString,

    QuicSni,
    QuicVersion,

    /// As `DnsMessage`.
    ClientHello,
    Ja3Hash,
    Ja3String,
    Ja3sHash,
    Ja3sString,
    Ja4,

    Sni,
    Alpn,
    Random,
    RandomTime,
    RandomBytes,
    Certificate,
    Subject,
    Issuer,
    Serial,
    Fingerprint,
    AltName,
    NotBefore,
    NotAfter,
    ChainLen,
    TlsVersion,
    HandshakeStep,
}

// A flow has many fields, so they are saved by number and not by name.
impl From<Field> for u8 {
    fn from(field: Field) -> Self {
        field as Self
    }
}

impl TryFrom<u8> for Field {
    type Error = &'static str;

    fn try_from(number: u8) -> Result<Self, Self::Error> {
        Self::from_repr(number.into()).ok_or("unknown field")
    }
}

impl Field {
    pub const fn bit(self) -> Fields {
        1 << self as u32
    }

    pub fn apps(self) -> Apps {
        let lasts = [
            (Self::RequestBody, App::Http.bit()),
            (Self::FileData, App::Http.bit() | App::Smtp.bit()),
            (Self::RcptTo, App::Smtp.bit()),
            (Self::Rrtype, App::Dns.bit()),
            (Self::HasshServerString, App::Ssh.bit()),
            (Self::QuicVersion, App::Quic.bit()),
            (Self::Ja4, App::Quic.bit() | App::Tls.bit()),
        ];
        lasts.iter().find(|(last, _)| self <= *last).map_or(App::Tls.bit(), |(_, apps)| *apps)
    }

    pub fn sides(self) -> Sides {
        use Field::*;
        match self {
            Method | Uri | RawUri | RequestLine | UserAgent | Host | RawHost | Accept | AcceptEnc | AcceptLang
            | Referer | RequestHeader | RequestBody | Helo | MailFrom | RcptTo | Query | Hassh | HasshString
            | QuicSni | Ja3Hash | Ja3String | Ja4 | Sni => 1 << TO_SERVER,
            ResponseLine | StatCode | StatMsg | Server | Location | ResponseHeader | HasshServer
            | HasshServerString | Ja3sHash | Ja3sString | AltName | NotBefore | NotAfter => 1 << TO_CLIENT,
            _ => BOTH_SIDES,
        }
    }

    /// Whether one side of a transaction can have several.
    pub fn is_repeated(self) -> bool {
        use Field::*;
        matches!(self, RequestHeader | ResponseHeader | FileName | FileData | RcptTo | Rrtype | Alpn | Certificate)
            || matches!(self, AltName | HandshakeStep)
            || (Query..=AdditionalName).contains(&self)
    }

    /// Whether it is written in hex digits, whose case means nothing.
    pub fn is_hex(self) -> bool {
        use Field::*;
        matches!(self, Serial | Fingerprint | Ja3Hash | Ja3sHash | Ja4 | Hassh | HasshServer)
    }

    pub fn is_body(self) -> bool {
        matches!(self, Self::RequestBody | Self::FileData)
    }
}
