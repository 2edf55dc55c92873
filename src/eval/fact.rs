//! The lattice of what is known about a value: some of its bits, and a range.
//!
//! A float is described by its bits too. So "no NaN but the canonical one" is a range like any other, and a test of a
//! boxed float's tag is decided by evaluating it, whatever the boxing scheme.

use super::Known;
use super::range::{Interval, Range, greatest};
use crate::host::{is_scalar, ones};
use cranelift_codegen::ir::{Type, types};

#[derive(Clone, Copy, PartialEq, Debug)]
pub(crate) struct Fact {
    pub known: Known,
    /// Says nothing about a vector or an `i128`.
    pub range: Range,
    pub ty: Type,
}

impl Fact {
    #[inline]
    pub fn nothing(ty: Type) -> Self {
        Self { known: Known::nothing(ty), range: Range::full(if is_scalar(ty) { ty.bits() } else { 64 }), ty }
    }

    #[inline]
    pub fn exactly(ty: Type, bits: u128) -> Self {
        let range = if is_scalar(ty) { Range::between(bits as u64, bits as u64) } else { Range::full(64) };
        Self { known: Known::exactly(bits), range, ty }
    }

    pub fn of_bits(ty: Type, known: Known) -> Self {
        Self::new(ty, known, &Range::full(64)).expect("every pattern of bits has a member")
    }

    /// The range must not be empty.
    pub fn of_range(ty: Type, range: &Range) -> Self {
        Self::new(ty, Known::nothing(ty), range).expect("the range has a member")
    }

    /// Lets the bits and the range sharpen one another. `None` if that shows that no value has both.
    pub fn new(ty: Type, known: Known, range: &Range) -> Option<Self> {
        if !is_scalar(ty) {
            return Some(Self { known, range: Range::full(64), ty });
        }
        let (least, most) = (known.bits as u64, known.possible() as u64);
        // After the least value, the next that the bits allow is a whole step away.
        let step = (known.unknown & known.unknown.wrapping_neg()) as u64;
        let range = range.map(|Interval { low, high }| {
            let low = if low > least { low.max(least + step) } else { least };
            let high = if high < most { high.min(most - step) } else { most };
            (low, high)
        });
        if range.is_empty() {
            return None;
        }
        let varying = u128::from(range.hull().varying_bits());
        let shared = u128::from(range.hull().low) & !varying;
        if (shared ^ known.bits) & !varying & !known.unknown != 0 {
            return None;
        }
        let known = Known::new(known.bits | shared, known.unknown & varying);
        match known.constant() {
            Some(bits) => range.contains(bits as u64).then(|| Self::exactly(ty, bits)),
            None => Some(Self { known, range, ty }),
        }
    }

    pub fn boolean(truth: Option<bool>) -> Self {
        match truth {
            Some(truth) => Self::exactly(types::I8, truth.into()),
            None => Self::zero_extended(types::I8, 1),
        }
    }

    /// Only the low `bits` bits may be set.
    pub fn zero_extended(ty: Type, bits: u32) -> Self {
        Self {
            known: Known::new(0, ones(bits)),
            range: if is_scalar(ty) { Range::full(bits) } else { Range::full(64) },
            ty,
        }
    }

    /// The floats of this type that are no NaN, and with `canonical_nan` the one that arithmetic makes, of either sign.
    pub fn floats(ty: Type, canonical_nan: bool) -> Self {
        let (infinity, nan) = match ty {
            types::F32 => (f32::INFINITY.to_bits().into(), 0x7fc0_0000),
            _ => (f64::INFINITY.to_bits(), 0x7ff8 << 48),
        };
        let mut range = Range::EMPTY;
        for sign in [0, 1 << (ty.bits() - 1)] {
            range.add(sign, sign | infinity);
            if canonical_nan {
                range.add(sign | nan, sign | nan);
            }
        }
        Self { known: Known::nothing(ty), range, ty }
    }

    /// Whether this is a float whose only NaN is the canonical one. CLIF's arithmetic keeps that true.
    pub fn is_canonical_float(&self) -> bool {
        matches!(self.ty, types::F32 | types::F64) && Self::floats(self.ty, true).range.includes(&self.range)
    }

    #[inline]
    pub fn constant(&self) -> Option<u128> {
        self.known.constant()
    }

    /// Whether the value is non-zero.
    #[inline]
    pub fn truth(&self) -> Option<bool> {
        if is_scalar(self.ty) && self.range.hull().low > 0 { Some(true) } else { self.known.truth() }
    }

    #[inline]
    pub fn is_nothing(&self) -> bool {
        let nothing = Self::nothing(self.ty);
        self.known == nothing.known && self.range == nothing.range
    }

    /// The least and the greatest value of a scalar.
    #[inline]
    pub fn bounds(&self, signed: bool) -> (i128, i128) {
        self.range.bounds(self.ty.bits(), signed)
    }

    /// The same bits, as another type of their size.
    pub fn cast(&self, ty: Type) -> Self {
        if is_scalar(ty) && is_scalar(self.ty) { Self { ty, ..*self } } else { Self::of_bits(ty, self.known) }
    }

    /// Whether every value that `other` allows is allowed by this too.
    pub fn includes(&self, other: &Self) -> bool {
        self.known.join(other.known) == self.known && self.range.includes(&other.range)
    }

    /// What holds of a value that comes from either.
    pub fn join(&self, other: &Self) -> Self {
        Self { known: self.known.join(other.known), range: self.range.union(&other.range), ty: self.ty }
    }

    /// What holds of a value that both describe; `None` if there is no such value.
    pub fn meet(&self, other: &Self) -> Option<Self> {
        Self::new(self.ty, self.known.meet(other.known)?, &self.range.intersection(&other.range))
    }

    /// A join that leaps ahead, so that a loop's fixed point is found in a few steps.
    ///
    /// An interval that has grown goes on to the end of its 31, 32, 48, 63 or 64 low bits, whichever first makes a
    /// difference. So a counter keeps its sign, and a payload its tag.
    pub fn widen(&self, new: &Self) -> Self {
        let joined = self.join(new);
        if !is_scalar(self.ty) {
            return Self { known: joined.known.whole_bytes(self.ty), ..joined };
        }
        let bits = self.ty.bits();
        let spans = [31, 32, 48].into_iter().filter(|&span| span < bits - 1).chain([bits - 1, bits]).map(greatest);
        let mut loosened = 0;
        let range = joined.range.map(|grown| {
            if self.range.intervals().contains(&grown) {
                return (grown.low, grown.high);
            }
            let span = spans.clone().find(|&span| span >= grown.varying_bits()).unwrap_or(greatest(bits));
            loosened |= span;
            let keeps_low = self.range.intervals().iter().any(|old| old.low == grown.low);
            let keeps_high = self.range.intervals().iter().any(|old| old.high == grown.high);
            (
                if keeps_low { grown.low } else { grown.low & !span },
                if keeps_high { grown.high } else { grown.high | span },
            )
        });
        // The bits below the lowest that varies are an alignment or a tag, and stay.
        let unknown = joined.known.unknown;
        let from_lowest = unknown | unknown.wrapping_neg();
        let known = Known::new(joined.known.bits, unknown | from_lowest & u128::from(loosened));
        Self { known, range, ty: self.ty }
    }
}
