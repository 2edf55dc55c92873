//! What must hold of an operand, given what holds of the result: the transfer functions run backwards.

use super::range::{Range, greatest};
use super::transfer::{differences, is_signed};
use super::{Fact, Known, Operation, integer};
use crate::host::{is_scalar, ones};
use cranelift_codegen::ir::Opcode::*;
use cranelift_codegen::ir::condcodes::{CondCode, FloatCC, IntCC};
use cranelift_codegen::ir::types;

impl Operation {
    /// What `result` says of operand `index`, for an instruction with one result. `other` is what is known of the
    /// other operand, if there are two. `None` if it says nothing.
    pub fn refine(&self, result: &Fact, index: usize, other: &Fact) -> Option<Fact> {
        if !is_scalar(self.ty) || !is_scalar(self.input) {
            return self.refine_wide(result, index, other);
        }
        let (ty, bits) = (self.input, self.input.bits());
        let undo = |opcode, args: &[Fact]| Some(Operation::plain(opcode, ty)?.transfer(args));
        let amount = || if index == 0 { Some(other.constant()? as u32 % bits) } else { None };
        match self.opcode {
            Icmp => {
                let condition = self.data.cond_code()?;
                let condition = if result.truth()? { condition } else { condition.complement() };
                satisfying(if index == 0 { condition } else { condition.swap_args() }, other)
            }
            Fcmp => {
                let condition = self.data.fp_cond_code()?;
                let condition = if result.truth()? { condition } else { condition.complement() };
                is_false_of_nan(condition).then(|| Fact::floats(ty, false))
            }
            Bitcast => Some(result.cast(ty)),
            _ if !ty.is_int() => None,
            Band => refine_masked(result, other),
            Bor => Fact::new(ty, Known::new(0, result.known.possible()), &Range::between(0, result.range.hull().high)),
            Bxor => undo(Bxor, &[*result, *other]),
            Bnot => undo(Bnot, &[*result]),
            Iadd => undo(Isub, &[*result, *other]),
            Isub if index == 0 => undo(Iadd, &[*result, *other]),
            Ushr => shifted_back(result, amount()?),
            Sshr => {
                let amount = amount()?;
                let (least, most) = integer::signed_range(bits - amount);
                let possible = result.meet(&Fact::of_range(ty, &Range::wrapping(least, most, bits)))?;
                shifted_back(&undo(Band, &[possible, Fact::exactly(ty, ones(bits - amount))])?, amount)
            }
            Uextend | Sextend => {
                let possible = result.meet(&self.transfer(&[Fact::nothing(ty)]))?;
                Some(Operation::conversion(Ireduce, self.ty, ty)?.transfer(&[possible]))
            }
            Ireduce => Some(Fact::of_bits(
                ty,
                Known::new(result.known.bits, result.known.unknown | ones(bits) & !ones(self.ty.bits())),
            )),
            _ => None,
        }
    }

    /// The ways to get at a tag in an `i128`, of which only bits are known.
    fn refine_wide(&self, result: &Fact, index: usize, other: &Fact) -> Option<Fact> {
        if self.input != types::I128 || index != 0 {
            return None;
        }
        let Known { bits, unknown } = result.known;
        let known = match self.opcode {
            Ireduce => Known::new(bits, unknown | !ones(self.ty.bits())),
            Ushr => {
                let amount = other.constant()? as u32 % 128;
                Known::new(bits << amount, unknown << amount | ones(amount))
            }
            Band => Known::new(bits, unknown | !other.known.bits),
            Icmp if self.data.cond_code()? == if result.truth()? { IntCC::Equal } else { IntCC::NotEqual } => {
                other.known
            }
            _ => return None,
        };
        Some(Fact::of_bits(self.input, known))
    }
}

fn is_false_of_nan(condition: FloatCC) -> bool {
    use FloatCC::*;
    matches!(
        condition,
        Ordered | Equal | OrderedNotEqual | LessThan | LessThanOrEqual | GreaterThan | GreaterThanOrEqual
    )
}

/// The `x` for which `x condition other` can hold.
fn satisfying(condition: IntCC, other: &Fact) -> Option<Fact> {
    let (ty, bits, signed) = (other.ty, other.ty.bits(), is_signed(condition));
    let range = match (condition, differences(condition)) {
        (IntCC::Equal, _) => return Some(*other),
        (_, Some((least_difference, most_difference))) => {
            let (least, most) = if signed { integer::signed_range(bits) } else { (0, ones(bits) as i128) };
            let (low, high) = other.bounds(signed);
            let (low, high) = (low.saturating_add(least_difference), high.saturating_add(most_difference));
            Range::wrapping(low.max(least), high.min(most), bits)
        }
        (_, None) => {
            let excluded = other.constant()? as i128;
            Range::wrapping(excluded + 1, excluded + ones(bits) as i128, bits)
        }
    };
    Fact::new(ty, Known::nothing(ty), &range)
}

/// The `x` whose logical right shift by `amount` is `result`.
fn shifted_back(result: &Fact, amount: u32) -> Option<Fact> {
    let (ty, bits) = (result.ty, result.ty.bits());
    let possible = result.meet(&Fact::zero_extended(ty, bits - amount))?;
    let known = Known::new(possible.known.bits << amount, possible.known.unknown << amount | ones(amount));
    Fact::new(ty, known, &possible.range.map(|own| (own.low << amount, own.high << amount | greatest(amount))))
}

/// The `x` for which `x & mask` is `result`.
fn refine_masked(result: &Fact, mask: &Fact) -> Option<Fact> {
    let (ty, all) = (result.ty, greatest(result.ty.bits()));
    let result = result.meet(&Fact::of_bits(ty, Known::new(0, mask.known.possible())))?;
    let Known { bits: set, unknown } = result.known;
    let known = Known::new(set, (unknown | !mask.known.bits) & !set & u128::from(all));
    let Some(mask) = mask.constant().map(|mask| mask as u64) else {
        return Fact::new(ty, known, &Range::between(result.range.hull().low, all));
    };
    // A mask of all the upper bits, or of all but the sign, keeps the order of what it is applied to.
    let (sign, below) = (all ^ all >> 1, !mask & all >> 1);
    if below & below.wrapping_add(1) != 0 {
        return Fact::new(ty, known, &Range::between(result.range.hull().low, all));
    }
    let mut range = result.range.map(|own| (own.low, own.high | below));
    if mask & sign == 0 {
        range = range.union(&range.map(|own| (own.low | sign, own.high | sign)));
    }
    Fact::new(ty, known, &range)
}
