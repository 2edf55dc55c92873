//! Linear forms: a constant plus multiples of values, wrapping as their type does.

use crate::eval::signed;
use cranelift_codegen::ir::{Type, Value};
use smallvec::{SmallVec, smallvec};

/// A float among the terms stands for the integer that it holds.
#[derive(Clone, PartialEq, Eq, Hash, Debug)]
pub(crate) struct Sum {
    pub ty: Type,
    /// Each value with its factor, in the order of their numbers. No factor is zero.
    pub terms: SmallVec<[(Value, i64); 2]>,
    /// Like the factors, it is extended by sign.
    pub constant: i64,
}

/// The low bits of a number that fit the type, extended by sign.
pub(crate) fn wrapped(ty: Type, number: i64) -> i64 {
    signed(number as u128, ty.bits()) as i64
}

impl Sum {
    pub fn constant(ty: Type, number: i64) -> Self {
        Self { ty, terms: SmallVec::new(), constant: wrapped(ty, number) }
    }

    pub fn of(ty: Type, value: Value) -> Self {
        Self { ty, terms: smallvec![(value, 1)], constant: 0 }
    }

    pub fn as_constant(&self) -> Option<i64> {
        self.terms.is_empty().then_some(self.constant)
    }

    pub fn offset(&self, addend: i64) -> Self {
        Self { constant: wrapped(self.ty, self.constant.wrapping_add(addend)), ..self.clone() }
    }

    pub fn times(&self, factor: i64) -> Self {
        Self::constant(self.ty, 0).plus_multiple(self, factor)
    }

    pub fn plus(&self, other: &Self) -> Self {
        self.plus_multiple(other, 1)
    }

    pub fn minus(&self, other: &Self) -> Self {
        self.plus_multiple(other, -1)
    }

    fn plus_multiple(&self, other: &Self, factor: i64) -> Self {
        debug_assert_eq!(self.ty, other.ty);
        let mut sum = self.offset(other.constant.wrapping_mul(factor));
        for &(value, own) in &other.terms {
            let position = sum.terms.partition_point(|term| term.0 < value);
            if sum.terms.get(position).is_none_or(|term| term.0 != value) {
                sum.terms.insert(position, (value, 0));
            }
            let total = &mut sum.terms[position].1;
            *total = wrapped(self.ty, total.wrapping_add(own.wrapping_mul(factor)));
        }
        sum.terms.retain(|term| term.1 != 0);
        sum
    }
}
