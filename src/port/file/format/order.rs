//! Numbers in either byte order. Callers check lengths first: reading past the end panics.

use crate::batch::{ByteOrder, Descriptor};

impl ByteOrder {
    pub const fn big_if(big: bool) -> Self {
        if big { Self::Big } else { Self::Little }
    }

    /// The order of the capture that a packet came from.
    pub fn of(packet: &Descriptor) -> Self {
        Self::big_if(packet.flags & Descriptor::BIG_ENDIAN_CAPTURE != 0)
    }

    #[inline(always)]
    pub(super) fn flags(self) -> u8 {
        if self == Self::Big { Descriptor::BIG_ENDIAN_CAPTURE } else { 0 }
    }

    #[inline(always)]
    pub(super) fn u16_at(self, bytes: &[u8], at: usize) -> u16 {
        u16::from_le_bytes(self.field(bytes, at))
    }

    #[inline(always)]
    pub(super) fn u32_at(self, bytes: &[u8], at: usize) -> u32 {
        u32::from_le_bytes(self.field(bytes, at))
    }

    pub(super) fn i64_at(self, bytes: &[u8], at: usize) -> i64 {
        i64::from_le_bytes(self.field(bytes, at))
    }

    /// Words as a file stores them.
    pub(super) fn words<const N: usize>(self, words: [u32; N]) -> [[u8; 4]; N] {
        words.map(|word| self.swap(word.to_le_bytes()))
    }

    /// The word that is stored as these two halves, one after the other.
    pub(super) fn halves(self, first: u16, second: u16) -> u32 {
        let (low, high) = if self == Self::Big { (second, first) } else { (first, second) };
        u32::from(high) << 16 | u32::from(low)
    }

    #[inline(always)]
    fn field<const N: usize>(self, bytes: &[u8], at: usize) -> [u8; N] {
        let mut field = [0; N];
        field.copy_from_slice(&bytes[at..at + N]);
        self.swap(field)
    }

    /// Converts between this order and little-endian.
    #[inline(always)]
    fn swap<const N: usize>(self, mut number: [u8; N]) -> [u8; N] {
        if self == Self::Big {
            number.reverse();
        }
        number
    }
}
