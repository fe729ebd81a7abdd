//! The versions of QUIC that are read. `pks_is_quic` in `hellos.h` knows the same ones.

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Version {
    One,
    Two,
    /// Each of these has the salt of that draft, from 29 on for the first. Meta's versions are among them.
    Draft,
    Draft23,
    Draft22,
    /// Google's with TLS, and with its own handshake.
    T050,
    T051,
    Q050,
    /// Google's up to Q046, whose first packets are not encrypted.
    Clear,
}

impl Version {
    pub(super) fn numbered(number: u32) -> Option<Self> {
        Some(match (number, &number.to_be_bytes()) {
            (1 | 0xff00_0021 | 0xff00_0022, _) => Self::One,
            (0x6b33_43cf, _) => Self::Two,
            (0xff00_001d..=0xff00_0020, _) => Self::Draft,
            // Those that ask for a negotiation.
            _ if number & 0x0f0f_0f0f == 0x0a0a_0a0a => Self::Draft,
            (0xff00_0015 | 0xff00_0016 | 0xface_b001, _) => Self::Draft22,
            (0xff00_0017..=0xff00_001c | 0xface_b000..=0xface_b0ff, _) => Self::Draft23,
            (_, b"T050") => Self::T050,
            (_, b"T051") => Self::T051,
            (_, b"Q050") => Self::Q050,
            (_, [b'Q', b'0', b'0'..=b'4', _]) => Self::Clear,
            _ => return None,
        })
    }

    pub(super) fn salt(self) -> &'static [u8] {
        match self {
            Self::One => b"\x38\x76\x2c\xf7\xf5\x59\x34\xb3\x4d\x17\x9a\xe6\xa4\xc8\x0c\xad\xcc\xbb\x7f\x0a",
            Self::Two => b"\x0d\xed\xe3\xde\xf7\x00\xa6\xdb\x81\x93\x81\xbe\x6e\x26\x9d\xcb\xf9\xbd\x2e\xd9",
            Self::Draft => b"\xaf\xbf\xec\x28\x99\x93\xd2\x4c\x9e\x97\x86\xf1\x9c\x61\x11\xe0\x43\x90\xa8\x99",
            Self::Draft23 => b"\xc3\xee\xf7\x12\xc7\x2e\xbb\x5a\x11\xa7\xd2\x43\x2b\xb4\x63\x65\xbe\xf9\xf5\x02",
            Self::Draft22 => b"\x7f\xbc\xdb\x0e\x7c\x66\xbb\xe9\x19\x3a\x96\xcd\x21\x51\x9e\xbd\x7a\x02\x64\x4a",
            Self::T050 => b"\x7f\xf5\x79\xe5\xac\xd0\x72\x91\x55\x80\x30\x4c\x43\xa2\x36\x7c\x60\x48\x83\x10",
            Self::T051 => b"\x7a\x4e\xde\xf4\xe7\xcc\xee\x5f\xa4\x50\x6c\x19\x12\x4f\xc8\xcc\xda\x6e\x03\x3d",
            Self::Q050 | Self::Clear => {
                b"\x50\x45\x74\xef\xd0\x66\xfe\x2f\x9d\x94\x5c\xfc\xdb\xd3\xa7\xf0\xd3\xb5\x6b\x45"
            }
        }
    }

    pub fn has_tls(self) -> bool {
        !matches!(self, Self::Q050 | Self::Clear)
    }

    pub fn has_googles_frames(self) -> bool {
        matches!(self, Self::T050 | Self::T051 | Self::Q050 | Self::Clear)
    }
}
