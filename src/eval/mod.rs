//! From an opcode and what is known of its operands to what is known of its result.
//!
//! Every value is a `u128` with lane 0 lowest and the unused high bits zero, on every target.

pub(crate) mod algebra;
mod fact;
mod float;
pub(crate) mod integer;
mod known;
mod operation;
pub(crate) mod range;
mod refine;
pub(crate) mod route;
pub(crate) mod transfer;

pub(crate) use fact::Fact;
pub(crate) use known::Known;
pub(crate) use operation::{Operation, Shape, shape};

use crate::host::ones;

/// Lane `index` of `bits`-bit lanes.
#[inline]
pub(crate) fn lane(value: u128, bits: u32, index: u32) -> u128 {
    (value >> (bits * index)) & ones(bits)
}

/// `value` in every `bits`-bit lane of a vector.
pub(crate) fn splat(value: u128, bits: u32) -> u128 {
    (0..128 / bits).fold(0, |vector, index| vector | value << (bits * index))
}

#[inline]
pub(crate) fn signed(value: u128, bits: u32) -> i128 {
    (value as i128) << (128 - bits) >> (128 - bits)
}

/// All ones in each byte whose bit is set in `bytes`.
pub(crate) fn byte_mask(bytes: u16) -> u128 {
    u128::from_le_bytes(std::array::from_fn(|index| if bytes >> index & 1 == 1 { 0xff } else { 0 }))
}

/// The vectors that agree with `bits` under `care`, cheapest to build first: all zeros, all ones, a splat.
pub(crate) fn uniform_fills(bits: u128, care: u128) -> impl Iterator<Item = u128> {
    let splats = [8, 16, 32, 64].into_iter().map(move |width| {
        splat((0..128 / width).fold(0, |merged, index| merged | lane(bits & care, width, index)), width)
    });
    [0, u128::MAX].into_iter().chain(splats).filter(move |fill| (fill ^ bits) & care == 0)
}
