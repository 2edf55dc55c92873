//! Partly known values.

use crate::host::ones;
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

    /// The bits on which both agree.
    #[inline]
    pub fn join(self, other: Self) -> Self {
        Self::new(self.bits, self.unknown | other.unknown | (self.bits ^ other.bits))
    }

    /// The bits that either knows; `None` if they disagree about one.
    #[inline]
    pub fn meet(self, other: Self) -> Option<Self> {
        let agree = (self.bits ^ other.bits) & !self.unknown & !other.unknown == 0;
        agree.then(|| Self::new(self.bits | other.bits, self.unknown & other.unknown))
    }

    /// Forgets each byte that is known only in part.
    pub fn whole_bytes(self, ty: Type) -> Self {
        let unknown = self.unknown.to_le_bytes().map(|byte| if byte == 0 { 0 } else { 0xff });
        Self::new(self.bits, u128::from_le_bytes(unknown) & Self::nothing(ty).unknown)
    }

    pub fn lane(self, bits: u32, index: u32) -> Self {
        Self { bits: super::lane(self.bits, bits, index), unknown: super::lane(self.unknown, bits, index) }
    }

    pub fn byte(self, index: usize) -> Option<u8> {
        self.lane(8, index as u32).constant().map(|byte| byte as u8)
    }
}
