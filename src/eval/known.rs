//! Partly known values.

use crate::clif::ones;
use cranelift_codegen::ir::Type;

/// Each bit is known unless it is set in `unknown`. Bits of `bits` that are not known are zero.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub(crate) struct Known {
    pub bits: u128,
    pub unknown: u128,
}

impl Known {
    #[inline]
    pub fn new(bits: u128, unknown: u128) -> Self {
        Self { bits: bits & !unknown, unknown }
    }

    #[inline]
    pub fn exactly(bits: u128) -> Self {
        Self { bits, unknown: 0 }
    }

    #[inline]
    pub fn nothing(ty: Type) -> Self {
        // A dynamic vector claims to have no bits.
        Self { bits: 0, unknown: ones(if ty.is_dynamic_vector() { 128 } else { ty.bits() }) }
    }

    #[inline]
    pub fn constant(self) -> Option<u128> {
        (self.unknown == 0).then_some(self.bits)
    }

    /// Whether the value is non-zero.
    #[inline]
    pub fn truth(self) -> Option<bool> {
        (self.bits != 0 || self.unknown == 0).then_some(self.bits != 0)
    }

    /// The bits that may be one.
    #[inline]
    pub fn possible(self) -> u128 {
        self.bits | self.unknown
    }

    /// The whole bytes on which both agree. Whole bytes, so that a value can lose knowledge only 16 times.
    #[inline]
    pub fn meet(self, other: Self) -> Self {
        const LOW_BITS: u128 = u128::MAX / 0xff;
        let mut unknown = self.unknown | other.unknown | (self.bits ^ other.bits);
        for shift in [4, 2, 1] {
            unknown |= (unknown >> shift) & (LOW_BITS * (0xff >> shift));
        }
        Self::new(self.bits, (unknown & LOW_BITS) * 0xff)
    }

    pub fn lane(self, bits: u32, index: u32) -> Self {
        Self { bits: super::lane(self.bits, bits, index), unknown: super::lane(self.unknown, bits, index) }
    }

    pub fn byte(self, index: usize) -> Option<u8> {
        self.lane(8, index as u32).constant().map(|byte| byte as u8)
    }
}
