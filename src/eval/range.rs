//! Sets of integers of up to 64 bits, as a few unsigned intervals.
//!
//! One interval cannot say "small, of either sign", "anything but this tag" or "any float but the odd NaNs". Five can.

use crate::host::ones;

/// The floats with no NaN but the canonical one are four intervals, and an offset may wrap one of them round.
const MOST_INTERVALS: usize = 5;

/// Both ends are included.
#[derive(Clone, Copy, PartialEq, Eq, Default, Debug)]
pub(crate) struct Interval {
    pub low: u64,
    pub high: u64,
}

/// The intervals are sorted, and neither overlap nor touch.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Range {
    intervals: [Interval; MOST_INTERVALS],
    len: usize,
}

impl PartialEq for Range {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.intervals() == other.intervals()
    }
}

/// The greatest unsigned integer of a width.
#[inline]
pub(crate) fn greatest(bits: u32) -> u64 {
    ones(bits.min(64)) as u64
}

impl Range {
    pub const EMPTY: Self = Self { intervals: [Interval { low: 0, high: 0 }; MOST_INTERVALS], len: 0 };

    #[inline]
    pub fn between(low: u64, high: u64) -> Self {
        let mut range = Self::EMPTY;
        (range.intervals[0], range.len) = (Interval { low, high }, usize::from(low <= high));
        range
    }

    #[inline]
    pub fn full(bits: u32) -> Self {
        Self::between(0, greatest(bits))
    }

    /// The integers from `low` to `high`, modulo two to the `bits`.
    pub fn wrapping(low: i128, high: i128, bits: u32) -> Self {
        let mut range = Self::EMPTY;
        range.add_wrapping(low, high, bits);
        range
    }

    #[inline]
    pub fn intervals(&self) -> &[Interval] {
        &self.intervals[..self.len]
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The least and the greatest member. The range must not be empty.
    #[inline]
    pub fn hull(&self) -> Interval {
        Interval { low: self.intervals[0].low, high: self.intervals[self.len - 1].high }
    }

    /// The intervals as signed or unsigned integers. One that spans the change of sign comes as two.
    pub fn as_integers(&self, bits: u32, signed: bool) -> impl Iterator<Item = (i128, i128)> + '_ {
        let (first_negative, modulus) = (1i128 << (bits - u32::from(signed)), 1i128 << bits);
        let halves = self.intervals().iter().flat_map(move |interval| {
            let (low, high) = (i128::from(interval.low), i128::from(interval.high));
            [(low, high.min(first_negative - 1)), (low.max(first_negative) - modulus, high - modulus)]
        });
        halves.filter(|(low, high)| low <= high)
    }

    /// The least and the greatest member, as signed or unsigned integers.
    #[inline]
    pub fn bounds(&self, bits: u32, signed: bool) -> (i128, i128) {
        let Interval { low, high } = self.hull();
        if !signed || high >> (bits - 1) == 0 {
            return (low.into(), high.into());
        }
        self.as_integers(bits, signed).fold((i128::MAX, i128::MIN), |all, own| (all.0.min(own.0), all.1.max(own.1)))
    }

    pub fn contains(&self, value: u64) -> bool {
        self.intervals().iter().any(|interval| (interval.low..=interval.high).contains(&value))
    }

    pub fn includes(&self, other: &Self) -> bool {
        let is_covered =
            |inner: &Interval| self.intervals().iter().any(|own| own.low <= inner.low && inner.high <= own.high);
        other.intervals().iter().all(is_covered)
    }

    /// Where that makes one interval too many, the narrowest gap is filled.
    #[inline]
    pub fn add(&mut self, low: u64, high: u64) {
        if low > high {
            return;
        }
        // Most intervals come in order.
        if self.len == 0 || self.len < MOST_INTERVALS && self.intervals[self.len - 1].high.saturating_add(1) < low {
            self.intervals[self.len] = Interval { low, high };
            self.len += 1;
            return;
        }
        self.insert(low, high);
    }

    fn insert(&mut self, mut low: u64, mut high: u64) {
        let (mut all, mut len) = ([Interval::default(); MOST_INTERVALS + 1], 0);
        let mut rest = self.intervals();
        while let [first, later @ ..] = rest
            && first.low <= high.saturating_add(1)
        {
            if first.high.saturating_add(1) < low {
                all[len] = *first;
                len += 1;
            } else {
                (low, high) = (low.min(first.low), high.max(first.high));
            }
            rest = later;
        }
        all[len] = Interval { low, high };
        all[len + 1..][..rest.len()].copy_from_slice(rest);
        len += 1 + rest.len();
        if len > MOST_INTERVALS {
            let narrowest = (1..len).min_by_key(|&index| all[index].low - all[index - 1].high).unwrap_or(1);
            all[narrowest - 1].high = all[narrowest].high;
            all.copy_within(narrowest + 1.., narrowest);
            len -= 1;
        }
        self.intervals.copy_from_slice(&all[..MOST_INTERVALS]);
        self.len = len;
    }

    pub fn add_wrapping(&mut self, low: i128, high: i128, bits: u32) {
        let all = greatest(bits);
        if low > high {
            return;
        }
        if high.abs_diff(low) >= all.into() {
            *self = Self::full(bits);
            return;
        }
        let (low, high) = (low as u64 & all, high as u64 & all);
        if low <= high {
            self.add(low, high);
        } else {
            self.add(0, high);
            self.add(low, all);
        }
    }

    pub fn union(&self, other: &Self) -> Self {
        let mut both = *self;
        for interval in other.intervals() {
            both.add(interval.low, interval.high);
        }
        both
    }

    /// It may have more members than the true intersection, if that needs too many intervals.
    pub fn intersection(&self, other: &Self) -> Self {
        let mut common = Self::EMPTY;
        for own in self.intervals() {
            for other in other.intervals() {
                common.add(own.low.max(other.low), own.high.min(other.high));
            }
        }
        common
    }

    /// The union of what `image` makes of each interval.
    #[inline]
    pub fn map(&self, mut image: impl FnMut(Interval) -> (u64, u64)) -> Self {
        let mut all = Self::EMPTY;
        for &interval in self.intervals() {
            let (low, high) = image(interval);
            all.add(low, high);
        }
        all
    }
}

impl Interval {
    /// The low bits in which members differ. They agree in all above those.
    #[inline]
    pub fn varying_bits(self) -> u64 {
        u64::MAX.checked_shr((self.low ^ self.high).leading_zeros()).unwrap_or(0)
    }
}
