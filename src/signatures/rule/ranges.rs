//! Sets of addresses or ports.

/// Inclusive, sorted and apart from each other.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Ranges(Vec<(u128, u128)>);

impl Ranges {
    pub fn new(mut ranges: Vec<(u128, u128)>) -> Self {
        ranges.sort_unstable();
        ranges.dedup_by(|later, earlier| {
            let adjoins = later.0 <= earlier.1.saturating_add(1);
            earlier.1 = if adjoins { earlier.1.max(later.1) } else { earlier.1 };
            adjoins
        });
        Self(ranges)
    }

    pub fn all(&self) -> &[(u128, u128)] {
        &self.0
    }

    #[inline]
    pub fn contains(&self, value: u128) -> bool {
        self.0.get(self.0.partition_point(|range| range.1 < value)).is_some_and(|range| range.0 <= value)
    }

    /// What it lacks of `0..=most`.
    pub fn complement(&self, most: u128) -> Self {
        let (mut gaps, mut next) = (Vec::new(), Some(0));
        for &(first, last) in &self.0 {
            gaps.extend(next.filter(|next| *next < first).map(|next| (next, first - 1)));
            next = (last < most).then(|| last + 1);
        }
        gaps.extend(next.map(|next| (next, most)));
        Self(gaps)
    }

    /// Its least and greatest member.
    pub fn hull(&self) -> (u128, u128) {
        self.0.first().zip(self.0.last()).map_or((1, 0), |(first, last)| (first.0, last.1))
    }
}
