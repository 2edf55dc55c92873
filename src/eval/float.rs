//! Float arithmetic on one `f32` or `f64` lane.
//!
//! Arithmetic that yields NaN is declined: its bits are the machine's to choose, or NaN canonicalisation's.

use super::integer::signed_range;
use super::signed;
use crate::host::ones;
use cranelift_codegen::ir::Opcode::{self, *};
use cranelift_codegen::ir::condcodes::FloatCC;
use cranelift_codegen::ir::{Type, types};

macro_rules! arithmetic_in {
    ($float:ty, $opcode:expr, $args:expr) => {{
        let [a, b, c] = $args.map(|bits| <$float>::from_bits(bits as _));
        let result = match $opcode {
            Fadd => a + b,
            Fsub => a - b,
            Fmul => a * b,
            Fdiv => a / b,
            Fma => a.mul_add(b, c),
            Sqrt => a.sqrt(),
            Ceil => a.ceil(),
            Floor => a.floor(),
            Trunc => a.trunc(),
            Nearest => a.round_ties_even(),
            Fmin | Fmax if a.is_nan() || b.is_nan() => return None,
            // The total order puts -0.0 below +0.0, as CLIF does.
            Fmin => std::cmp::min_by(a, b, <$float>::total_cmp),
            Fmax => std::cmp::max_by(a, b, <$float>::total_cmp),
            _ => return None,
        };
        (!result.is_nan()).then(|| u128::from(result.to_bits()))
    }};
}

pub(super) fn arithmetic(opcode: Opcode, ty: Type, args: [u128; 3]) -> Option<u128> {
    let sign = 1 << (ty.bits() - 1);
    match (opcode, ty) {
        (Fneg, _) => Some(args[0] ^ sign),
        (Fabs, _) => Some(args[0] & !sign),
        (Fcopysign, _) => Some(args[0] & !sign | args[1] & sign),
        (_, types::F32) => arithmetic_in!(f32, opcode, args),
        (_, types::F64) => arithmetic_in!(f64, opcode, args),
        _ => None,
    }
}

/// Exact, since every `f32` is an `f64`.
fn widen(ty: Type, bits: u128) -> Option<f64> {
    match ty {
        types::F32 => Some(f32::from_bits(bits as u32).into()),
        types::F64 => Some(f64::from_bits(bits as u64)),
        _ => None,
    }
}

pub(super) fn compare(condition: FloatCC, ty: Type, a: u128, b: u128) -> Option<bool> {
    use FloatCC::*;
    let (a, b) = (widen(ty, a)?, widen(ty, b)?);
    let unordered = a.is_nan() || b.is_nan();
    Some(match condition {
        Ordered => !unordered,
        Unordered => unordered,
        Equal => a == b,
        NotEqual => a != b,
        OrderedNotEqual => !unordered && a != b,
        UnorderedOrEqual => unordered || a == b,
        LessThan => a < b,
        LessThanOrEqual => a <= b,
        GreaterThan => a > b,
        GreaterThanOrEqual => a >= b,
        UnorderedOrLessThan => unordered || a < b,
        UnorderedOrLessThanOrEqual => unordered || a <= b,
        UnorderedOrGreaterThan => unordered || a > b,
        UnorderedOrGreaterThanOrEqual => unordered || a >= b,
    })
}

/// A conversion that has a float on at least one side.
pub(super) fn convert(opcode: Opcode, from: Type, to: Type, a: u128) -> Option<u128> {
    let (min, max) = signed_range(to.bits());
    let number = || widen(from, a).filter(|number| !number.is_nan());
    Some(match (opcode, to) {
        (FcvtFromUint, types::F32) => (a as f32).to_bits().into(),
        (FcvtFromUint, types::F64) => (a as f64).to_bits().into(),
        (FcvtFromSint, types::F32) => (signed(a, from.bits()) as f32).to_bits().into(),
        (FcvtFromSint, types::F64) => (signed(a, from.bits()) as f64).to_bits().into(),
        (Fpromote | FvpromoteLow, types::F64) => number()?.to_bits().into(),
        (Fdemote | Fvdemote, types::F32) => (number()? as f32).to_bits().into(),
        // Back ends disagree on the range of a conversion to a narrower integer.
        (_, types::I8 | types::I16 | types::I128) => return None,
        (FcvtToUintSat, _) => (widen(from, a)? as u128).min(ones(to.bits())),
        (FcvtToSintSat, _) => (widen(from, a)? as i128).clamp(min, max) as u128,
        (FcvtToUint, _) => {
            Some(number()? as i128).filter(|whole| (0..=ones(to.bits()) as i128).contains(whole))? as u128
        }
        (FcvtToSint, _) => Some(number()? as i128).filter(|whole| (min..=max).contains(whole))? as u128,
        _ => return None,
    })
}
