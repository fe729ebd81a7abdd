//! Tests of a number.

/// Whether `value & mask` lies in a range.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Comparison {
    pub mask: u64,
    pub least: u64,
    pub most: u64,
    pub is_negated: bool,
}

impl Comparison {
    pub fn between(least: u64, most: u64) -> Self {
        Self { mask: u64::MAX, least, most, is_negated: false }
    }

    pub fn masked(mask: u64, value: u64) -> Self {
        Self { mask, ..Self::between(value, value) }
    }

    /// `None` for an unknown operator.
    pub fn with(operator: &str, value: u64) -> Option<Self> {
        Some(match operator {
            "" | "=" | "==" => Self::between(value, value),
            "!" | "!=" => Self::between(value, value).negated(),
            "<=" => Self::between(0, value),
            ">=" => Self::between(value, u64::MAX),
            "<" => Self::between(value, u64::MAX).negated(),
            ">" => Self::between(0, value).negated(),
            _ => return None,
        })
    }

    pub fn negated(self) -> Self {
        Self { is_negated: !self.is_negated, ..self }
    }

    #[inline]
    pub fn holds(&self, value: u64) -> bool {
        (self.least..=self.most).contains(&(value & self.mask)) != self.is_negated
    }

    /// No value outside these passes.
    pub fn bounds(&self) -> (u64, u64) {
        match (self.mask, self.is_negated, self.least, self.most) {
            (u64::MAX, false, least, most) => (least, most),
            (u64::MAX, true, 0, most) => (most.saturating_add(1), u64::MAX),
            (u64::MAX, true, least, u64::MAX) => (0, least - 1),
            _ => (0, u64::MAX),
        }
    }
}
