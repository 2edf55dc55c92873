//! The trip-count and no-wrap formulas. z3 proves them.
//!
//! Each reason for which a loop cannot go on as it began is a [`Limit`]: some *room*, which is unsigned, and of which each
//! iteration uses up the same *stride*. So iterations 0 to `room / stride` are safe, and no product is ever formed that could
//! overflow.

use super::sum::{Sum, wrapped};
use crate::eval::transfer::is_signed;
use crate::host::ones;
use cranelift_codegen::ir::Type;
use cranelift_codegen::ir::condcodes::{CondCode, IntCC};
use smallvec::SmallVec;

/// What each iteration adds to a value, wrapping as its type does.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub(crate) enum Step {
    By(i64),
    /// It is known only at run time. The direction is a guess: a wrong one makes the stride huge, and the limit small.
    Unknown {
        rises: bool,
    },
}

impl Step {
    pub const STEADY: Self = Self::By(0);

    pub fn is_steady(self) -> bool {
        self == Self::STEADY
    }

    pub fn rises(self) -> bool {
        match self {
            Self::By(step) => step > 0,
            Self::Unknown { rises } => rises,
        }
    }

    pub fn falls(self) -> bool {
        !self.is_steady() && !self.rises()
    }

    pub fn constant(self) -> Option<i64> {
        match self {
            Self::By(step) => Some(step),
            Self::Unknown { .. } => None,
        }
    }

    pub fn times(self, ty: Type, factor: i64) -> Self {
        match self {
            Self::By(step) => Self::By(wrapped(ty, step.wrapping_mul(factor))),
            Self::Unknown { rises } => Self::Unknown { rises: rises == (factor > 0) },
        }
    }

    pub fn plus(self, ty: Type, other: Self) -> Self {
        match (self, other) {
            (Self::By(own), Self::By(other)) => Self::By(wrapped(ty, own.wrapping_add(other))),
            (Self::By(_), unknown) | (unknown, _) => unknown,
        }
    }
}

/// An integer that moves by the same step in each iteration. The literature calls it an affine recurrence.
#[derive(Clone, PartialEq, Eq, Debug)]
pub(crate) struct Linear {
    pub sum: Sum,
    pub step: Step,
}

impl Linear {
    pub fn constant(ty: Type, number: i64) -> Self {
        Self { sum: Sum::constant(ty, number), step: Step::STEADY }
    }

    pub fn offset(&self, addend: i64) -> Self {
        Self { sum: self.sum.offset(addend), step: self.step }
    }

    pub fn times(&self, factor: i64) -> Self {
        Self { sum: self.sum.times(factor), step: self.step.times(self.sum.ty, factor) }
    }

    pub fn plus(&self, other: &Self) -> Self {
        Self { sum: self.sum.plus(&other.sum), step: self.step.plus(self.sum.ty, other.step) }
    }

    pub fn minus(&self, other: &Self) -> Self {
        self.plus(&other.times(-1))
    }
}

#[derive(Clone, PartialEq, Eq, Debug)]
pub(crate) struct Limit {
    pub room: Sum,
    /// `None` if it is known only at run time, as the room of the first iteration less that of the second.
    pub stride: Option<u64>,
}

impl Limit {
    /// While the distance from `low` up to `high` is at least `least`.
    fn closing(low: &Linear, high: &Linear, least: i64) -> Self {
        let room = high.minus(low).offset(-least);
        let stride = room.step.constant().map(|step| (step.wrapping_neg() as u128 & ones(room.sum.ty.bits())) as u64);
        debug_assert!(stride != Some(0));
        Self { room: room.sum, stride }
    }

    /// While the value has not wrapped round. `None` if it never does.
    pub fn without_wrapping(value: &Linear, signed: bool) -> Option<Self> {
        let ty = value.sum.ty;
        let least = Linear::constant(ty, if signed { 1 << (ty.bits() - 1) } else { 0 });
        if value.step.rises() {
            Some(Self::closing(value, &least.offset(-1), 0))
        } else if value.step.falls() {
            Some(Self::closing(&least, value, 0))
        } else {
            None
        }
    }
}

/// What keeps a comparison true, if it is true in the first iteration.
#[derive(Default)]
pub(crate) struct Lasting {
    /// While the two have not met. `None` if they never do.
    pub limit: Option<Limit>,
    /// The values that must not wrap round meanwhile, and those that `limit` alone keeps from it. Each comes with whether it is signed.
    pub unwrapped: SmallVec<[(Linear, bool); 2]>,
    pub bounded: SmallVec<[(Linear, bool); 2]>,
}

impl Lasting {
    /// `None` if it cannot last, or no formula says how long.
    pub fn of(condition: IntCC, a: &Linear, b: &Linear) -> Option<Self> {
        // Which way `a` moves, as seen from `b`.
        let gains = match (a.step, b.step) {
            (Step::By(a), Step::By(b)) => a.cmp(&b),
            (own, Step::STEADY) => own.rises().cmp(&own.falls()),
            (Step::STEADY, other) => other.falls().cmp(&other.rises()),
            _ => return None,
        };
        let mut lasting = Self::default();
        match condition.unsigned() {
            IntCC::Equal | IntCC::NotEqual if gains.is_eq() => {}
            IntCC::Equal => return None,
            IntCC::NotEqual if gains.is_gt() => lasting.limit = Some(Limit::closing(a, b, 1)),
            IntCC::NotEqual => lasting.limit = Some(Limit::closing(b, a, 1)),
            order @ (IntCC::UnsignedLessThan | IntCC::UnsignedLessThanOrEqual) => {
                lasting.limit = gains.is_gt().then(|| Limit::closing(a, b, (order == IntCC::UnsignedLessThan).into()));
                let outwards = [a.step.falls(), b.step.rises()];
                for (index, value) in [a, b].into_iter().enumerate() {
                    if outwards[index] {
                        lasting.unwrapped.push((value.clone(), is_signed(condition)));
                    } else if !outwards[1 - index] {
                        lasting.bounded.push((value.clone(), is_signed(condition)));
                    }
                }
            }
            _ => return Self::of(condition.swap_args(), b, a),
        }
        Some(lasting)
    }
}
