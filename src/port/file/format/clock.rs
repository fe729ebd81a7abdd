//! Turning a pcapng interface's ticks into nanoseconds, with no division for each packet.

pub const NANOS_PER_SECOND: u64 = 1_000_000_000;

/// The `if_tsresol` of an interface that gives none.
pub const MICROSECONDS: u8 = 6;
pub const NANOSECONDS: u8 = 9;
const BINARY: u8 = 0x80;

/// Computes `((ticks >> first_shift) * factor >> last_shift) + offset`.
#[derive(Debug, Clone, Copy)]
pub struct Clock {
    first_shift: u8,
    factor: u64,
    last_shift: u8,
    offset: i64,
}

impl Clock {
    /// From the options `if_tsresol` and `if_tsoffset`.
    pub fn new(resolution: u8, offset_seconds: i64) -> Self {
        let (first_shift, factor, last_shift) = match resolution {
            0..=NANOSECONDS => (0, 10u64.pow(u32::from(NANOSECONDS - resolution)), 0),
            10..=28 => {
                // Dividing by 10^n is dividing by 2^n and then by 5^n. The shift leaves at most 63
                // bits, and for those a rounded-up 64-bit reciprocal is exact.
                let digits = resolution - NANOSECONDS;
                let divisor = 5u128.pow(u32::from(digits));
                let shift = 64 + divisor.ilog2();
                (digits, ((1 << shift) / divisor + 1) as u64, shift as u8)
            }
            // All 64 bits of such ticks add up to less than a nanosecond.
            29..BINARY => (0, 0, 0),
            BINARY.. => (0, NANOS_PER_SECOND, resolution - BINARY),
        };
        Self { first_shift, factor, last_shift, offset: offset_seconds.saturating_mul(NANOS_PER_SECOND as i64) }
    }

    /// Nanoseconds since 1970, rounded down.
    #[inline(always)]
    pub fn nanoseconds(&self, ticks: u64) -> u64 {
        let scaled = if self.last_shift == 0 {
            ticks.saturating_mul(self.factor)
        } else {
            let wide = (u128::from(ticks >> self.first_shift) * u128::from(self.factor)) >> self.last_shift;
            u64::try_from(wide).unwrap_or(u64::MAX)
        };
        scaled.saturating_add_signed(self.offset)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_resolution_agrees_with_division() {
        let mut rng = fastrand::Rng::with_seed(1);
        for resolution in 0..=u8::MAX {
            let base: u128 = if resolution < BINARY { 10 } else { 2 };
            let per_second = base.saturating_pow(u32::from(resolution & !BINARY));
            let per_nanosecond = u64::try_from(per_second / 1_000_000_000).unwrap_or(1).max(1);
            let clock = Clock::new(resolution, 0);
            for _ in 0..500 {
                let any = rng.u64(..) >> rng.u32(..40);
                let whole = any - any % per_nanosecond;
                for ticks in [any, whole, whole.wrapping_sub(1), u64::MAX] {
                    let exact = u128::from(ticks) * 1_000_000_000 / per_second;
                    assert_eq!(clock.nanoseconds(ticks), exact.try_into().unwrap_or(u64::MAX), "{resolution} {ticks}");
                }
            }
        }
    }

    #[test]
    fn a_time_before_1970_becomes_zero() {
        assert_eq!(Clock::new(MICROSECONDS, -2).nanoseconds(3_000_000), 1_000_000_000);
        assert_eq!(Clock::new(MICROSECONDS, -4).nanoseconds(3_000_000), 0);
    }
}
