//! Integer arithmetic on one lane. Results may have stray high bits; the caller masks them.

use super::signed;
use crate::host::ones;
use cranelift_codegen::ir::Opcode::{self, *};
use cranelift_codegen::ir::condcodes::IntCC;

pub(super) fn signed_range(bits: u32) -> (i128, i128) {
    (i128::MIN >> (128 - bits), i128::MAX >> (128 - bits))
}

/// `None` for what would trap, and for what the opcode does not offer at this width.
#[inline]
pub(super) fn arithmetic(opcode: Opcode, bits: u32, a: u128, b: u128) -> Option<u128> {
    let (x, y) = (signed(a, bits), signed(b, bits));
    let (min, max) = signed_range(bits);
    let amount = b as u32 & (bits - 1);
    let back = bits.wrapping_sub(amount) & (bits - 1);
    let unused = 128 - bits;
    Some(match opcode {
        Iadd => a.wrapping_add(b),
        Isub => a.wrapping_sub(b),
        Imul => a.wrapping_mul(b),
        Ineg => a.wrapping_neg(),
        Iabs => x.unsigned_abs(),
        Umulhi if bits <= 64 => (a * b) >> bits,
        Smulhi if bits <= 64 => ((x * y) >> bits) as u128,
        Udiv => a.checked_div(b)?,
        Urem => a.checked_rem(b)?,
        Sdiv if (x, y) != (min, -1) => x.checked_div(y)? as u128,
        Srem if y != 0 => x.wrapping_rem(y) as u128,
        UaddOverflowTrap => a.checked_add(b).filter(|&sum| sum <= ones(bits))?,
        Smin => x.min(y) as u128,
        Smax => x.max(y) as u128,
        Umin => a.min(b),
        Umax => a.max(b),
        AvgRound if bits <= 16 => (a + b).div_ceil(2),
        UaddSat => a.saturating_add(b).min(ones(bits)),
        UsubSat => a.saturating_sub(b),
        SaddSat => x.saturating_add(y).clamp(min, max) as u128,
        SsubSat => x.saturating_sub(y).clamp(min, max) as u128,
        SqmulRoundSat if bits <= 32 => ((x * y + (1 << (bits - 2))) >> (bits - 1)).clamp(min, max) as u128,
        Ishl => a << amount,
        Ushr => a >> amount,
        Sshr => (x >> amount) as u128,
        Rotl => a << amount | a >> back,
        Rotr => a >> amount | a << back,
        Bitrev => a.reverse_bits() >> unused,
        Bswap => a.swap_bytes() >> unused,
        Clz => (a.leading_zeros() - unused).into(),
        Cls => ((x ^ (x >> 127)).leading_zeros() - unused - 1).into(),
        Ctz => a.trailing_zeros().min(bits).into(),
        Popcnt => a.count_ones().into(),
        Uextend | Ireduce => a,
        Sextend => x as u128,
        Bmask if a == 0 => 0,
        Bmask => u128::MAX,
        _ => return None,
    })
}

/// The wrapped result, and whether it overflowed.
pub(super) fn overflowing(opcode: Opcode, bits: u32, a: u128, b: u128) -> Option<[u128; 2]> {
    let (x, y) = (signed(a, bits), signed(b, bits));
    let unsigned = |(result, over): (u128, bool)| (result, over || result > ones(bits));
    let with_sign = |(result, over): (i128, bool)| (result as u128, over || signed(result as u128, bits) != result);
    let (result, over) = match opcode {
        UaddOverflow => unsigned(a.overflowing_add(b)),
        UsubOverflow => unsigned(a.overflowing_sub(b)),
        UmulOverflow => unsigned(a.overflowing_mul(b)),
        SaddOverflow => with_sign(x.overflowing_add(y)),
        SsubOverflow => with_sign(x.overflowing_sub(y)),
        SmulOverflow => with_sign(x.overflowing_mul(y)),
        _ => return None,
    };
    Some([result & ones(bits), over.into()])
}

pub(crate) fn compare(condition: IntCC, bits: u32, a: u128, b: u128) -> bool {
    let (x, y) = (signed(a, bits), signed(b, bits));
    match condition {
        IntCC::Equal => a == b,
        IntCC::NotEqual => a != b,
        IntCC::SignedLessThan => x < y,
        IntCC::SignedLessThanOrEqual => x <= y,
        IntCC::SignedGreaterThan => x > y,
        IntCC::SignedGreaterThanOrEqual => x >= y,
        IntCC::UnsignedLessThan => a < b,
        IntCC::UnsignedLessThanOrEqual => a <= b,
        IntCC::UnsignedGreaterThan => a > b,
        IntCC::UnsignedGreaterThanOrEqual => a >= b,
    }
}

/// One lane of a saturating narrow from `bits` to half of that.
pub(super) fn narrow(opcode: Opcode, bits: u32, a: u128) -> u128 {
    let (min, max) = signed_range(bits / 2);
    match opcode {
        Snarrow => signed(a, bits).clamp(min, max) as u128,
        Unarrow => signed(a, bits).clamp(0, ones(bits / 2) as i128) as u128,
        _ => a.min(ones(bits / 2)),
    }
}
