//! What is known of an instruction's results, given what is known of its operands.

use super::range::{Interval, Range, greatest};
use super::{Fact, Known, Operation, Shape, integer};
use crate::host::{is_scalar, ones};
use cranelift_codegen::ir::Opcode::{self, *};
use cranelift_codegen::ir::condcodes::{CondCode, FloatCC, IntCC};
use cranelift_codegen::ir::{Type, types};

impl Operation {
    /// What is known of the first result. That of an instruction which may trap is unknown.
    pub fn transfer(&self, args: &[Fact]) -> Fact {
        let known = |index: usize| args.get(index).map_or(Known::exactly(0), |arg| arg.known);
        let bits = || self.evaluate([known(0), known(1), known(2)])[0];
        if !is_scalar(self.ty) || !is_scalar(self.input) || args.iter().all(|arg| arg.constant().is_some()) {
            return Fact::of_bits(self.ty, bits());
        }
        let (a, b) = (&args[0], args.get(1).unwrap_or(&args[0]));
        let (known, range) = match self.opcode {
            Icmp => return Fact::boolean(self.data.cond_code().and_then(|condition| compare(condition, a, b))),
            Fcmp => {
                return Fact::boolean(self.data.fp_cond_code().and_then(|condition| compare_floats(condition, a, b)));
            }
            Bitcast => return a.cast(self.ty),
            Select => {
                return match a.truth() {
                    Some(truth) => args[if truth { 1 } else { 2 }],
                    None => args[1].join(&args[2]),
                };
            }
            _ if self.ty.is_float() => return self.float_result(args),
            _ if self.input.is_float() => return Fact::nothing(self.ty),
            UaddOverflowTrap if self.overflows(a, b) != Some(false) => return Fact::nothing(self.ty),
            _ => match wrapping_opcode(self.opcode) {
                opcode @ (Iadd | Isub) => (sum_bits(opcode, a, b), sum_range(opcode, a, b)),
                Imul => (product_bits(a, b), product_range(a, b)),
                _ => (bits(), self.range(a, b).unwrap_or(Range::full(self.ty.bits()))),
            },
        };
        // Only operands that no value satisfies can lead to a contradiction.
        Fact::new(self.ty, known, &range).unwrap_or(Fact::nothing(self.ty))
    }

    /// What is known of the second result, for an instruction that has one.
    pub fn transfer_second(&self, args: &[Fact]) -> Fact {
        if self.shape == Shape::Overflow && is_scalar(self.ty) {
            return Fact::boolean(self.overflows(&args[0], &args[1]));
        }
        let second = args.get(1).map_or(Known::exactly(0), |arg| arg.known);
        let ty = if self.opcode == Isplit { self.ty } else { types::I8 };
        Fact::of_bits(ty, self.evaluate([args[0].known, second, Known::exactly(0)])[1])
    }

    /// Whether checked arithmetic on scalars overflows.
    pub fn overflows(&self, a: &Fact, b: &Fact) -> Option<bool> {
        let signed = matches!(self.opcode, SaddOverflow | SsubOverflow | SmulOverflow);
        let (least, most) =
            if signed { integer::signed_range(self.ty.bits()) } else { (0, ones(self.ty.bits()) as i128) };
        let (low, high) = exact_bounds(wrapping_opcode(self.opcode), a.bounds(signed), b.bounds(signed));
        if least <= low && high <= most {
            Some(false)
        } else if high < least || most < low {
            Some(true)
        } else {
            None
        }
    }

    fn float_result(&self, args: &[Fact]) -> Fact {
        let is_canonical = match self.opcode {
            FcvtFromSint | FcvtFromUint => return converted_integers(self.ty),
            Fneg | Fabs | Fcopysign => args[0].is_canonical_float(),
            Fadd | Fsub | Fmul | Fdiv | Fma | Sqrt | Fmin | Fmax | Ceil | Floor | Trunc | Nearest | Fpromote
            | Fdemote => args.iter().all(Fact::is_canonical_float),
            _ => false,
        };
        if is_canonical { Fact::floats(self.ty, true) } else { Fact::nothing(self.ty) }
    }

    /// The range of an integer result, where there is more to say than its bits do.
    fn range(&self, a: &Fact, b: &Fact) -> Option<Range> {
        let (from, to) = (self.input.bits(), self.ty.bits());
        let amount = b.constant().map(|amount| amount as u32 % to);
        let (Interval { low: a_low, high: a_high }, Interval { low: b_low, high: b_high }) =
            (a.range.hull(), b.range.hull());
        let each = |signed, image: &dyn Fn(i128) -> i128| {
            let mut all = Range::EMPTY;
            for (low, high) in a.range.as_integers(from, signed) {
                all.add_wrapping(image(low).min(image(high)), image(low).max(image(high)), to);
            }
            all
        };
        Some(match self.opcode {
            Uextend => a.range,
            Sextend => each(true, &|x| x),
            Ireduce => each(false, &|x| x),
            Ineg => each(false, &|x| -x),
            Bnot => complement(&a.range, to),
            Ushr => match amount {
                Some(amount) => a.range.map(|own| (own.low >> amount, own.high >> amount)),
                None => Range::between(0, a_high),
            },
            Sshr => amount.map(|amount| each(true, &|x| x >> amount))?,
            Ishl => amount.map(|amount| each(false, &|x| x << amount))?,
            Band | Bor | Bxor => match (a.constant(), b.constant()) {
                (_, Some(mask)) => masked(self.opcode, &a.range, mask as u64, to),
                (Some(mask), _) => masked(self.opcode, &b.range, mask as u64, to),
                _ if self.opcode == Band => Range::between(0, a_high.min(b_high)),
                _ if self.opcode == Bor => Range::between(a_low.max(b_low), greatest(to)),
                _ => return None,
            },
            Umin => Range::between(a_low.min(b_low), a_high.min(b_high)),
            Umax => Range::between(a_low.max(b_low), a_high.max(b_high)),
            Smin | Smax => {
                let (a, b) = (a.bounds(true), b.bounds(true));
                let pick = if self.opcode == Smin { i128::min } else { i128::max };
                Range::wrapping(pick(a.0, b.0), pick(a.1, b.1), to)
            }
            Udiv if b_low > 0 => Range::between(a_low / b_high, a_high / b_low),
            Urem if b_low > 0 => Range::between(0, a_high.min(b_high - 1)),
            Clz | Ctz | Popcnt => Range::between(0, to.into()),
            _ => return None,
        })
    }
}

/// No integer of up to 64 bits rounds to more than two to the 64, of either sign.
fn converted_integers(ty: Type) -> Fact {
    let limit = u64::MAX as f64;
    let greatest = if ty == types::F32 { (limit as f32).to_bits().into() } else { limit.to_bits() };
    let sign = 1 << (ty.bits() - 1);
    Fact::of_range(ty, &Range::between(0, greatest).union(&Range::between(sign, sign | greatest)))
}

/// The opcode that gives the same first result, and checks nothing.
pub(crate) fn wrapping_opcode(opcode: Opcode) -> Opcode {
    match opcode {
        UaddOverflow | SaddOverflow | UaddOverflowTrap => Iadd,
        UsubOverflow | SsubOverflow => Isub,
        UmulOverflow | SmulOverflow => Imul,
        other => other,
    }
}

/// The bounds of a sum, difference or product that does not wrap. They saturate far outside 64 bits.
fn exact_bounds(opcode: Opcode, a: (i128, i128), b: (i128, i128)) -> (i128, i128) {
    match opcode {
        Iadd => (a.0 + b.0, a.1 + b.1),
        Isub => (a.0 - b.1, a.1 - b.0),
        _ => {
            let corners = [(a.0, b.0), (a.0, b.1), (a.1, b.0), (a.1, b.1)].map(|(x, y)| x.saturating_mul(y));
            corners.into_iter().fold((i128::MAX, i128::MIN), |all, corner| (all.0.min(corner), all.1.max(corner)))
        }
    }
}

fn sum_range(opcode: Opcode, a: &Fact, b: &Fact) -> Range {
    let mut all = Range::EMPTY;
    for x in a.range.intervals() {
        for y in b.range.intervals() {
            let (low, high) = exact_bounds(opcode, (x.low.into(), x.high.into()), (y.low.into(), y.high.into()));
            all.add_wrapping(low, high, a.ty.bits());
        }
    }
    all
}

fn product_range(a: &Fact, b: &Fact) -> Range {
    let (low, high) = exact_bounds(Imul, a.bounds(true), b.bounds(true));
    Range::wrapping(low, high, a.ty.bits())
}

/// A bit of a sum is known where both operands' are, and the least and the greatest sum carry the same into it.
fn sum_bits(opcode: Opcode, a: &Fact, b: &Fact) -> Known {
    let all = ones(a.ty.bits());
    let (a, b, carry) = match opcode {
        Iadd => (a.known, b.known, 0),
        _ => (a.known, Known::new(!b.known.bits & all, b.known.unknown), 1),
    };
    let (least, most) = (a.bits + b.bits + carry, a.possible() + b.possible() + carry);
    Known::new(least & all, (a.unknown | b.unknown | (least ^ most)) & all)
}

/// The low zeros of the factors add up.
fn product_bits(a: &Fact, b: &Fact) -> Known {
    let zeros = a.known.possible().trailing_zeros() + b.known.possible().trailing_zeros();
    Known::new(0, ones(a.ty.bits()) & !ones(zeros))
}

fn complement(range: &Range, bits: u32) -> Range {
    range.map(|own| (!own.high & greatest(bits), !own.low & greatest(bits)))
}

/// `band`, `bor` or `bxor` with a constant, on each interval. Only the bits that vary within one need thought.
fn masked(opcode: Opcode, range: &Range, mask: u64, bits: u32) -> Range {
    if opcode == Bor {
        return complement(&masked(Band, &complement(range, bits), !mask & greatest(bits), bits), bits);
    }
    range.map(|own| {
        let varying = own.varying_bits();
        let unmasked = varying & !mask;
        // A mask of the upper varying bits keeps the order of the members, or for `bxor` reverses it.
        let masks_upper_bits = unmasked & unmasked.wrapping_add(1) == 0;
        match opcode {
            Band if masks_upper_bits => (own.low & mask, own.high & mask),
            Band => {
                let fixed = own.low & mask & !varying;
                (fixed, fixed | (own.high & varying).min(mask & varying))
            }
            _ if mask & varying == 0 => (own.low ^ mask, own.high ^ mask),
            _ if masks_upper_bits => ((own.high ^ mask) & !unmasked, (own.low ^ mask) | unmasked),
            _ => ((own.low ^ mask) & !varying, (own.low ^ mask) | varying),
        }
    })
}

pub(crate) fn is_signed(condition: IntCC) -> bool {
    condition.unsigned() != condition
}

fn compare(condition: IntCC, a: &Fact, b: &Fact) -> Option<bool> {
    if matches!(condition, IntCC::Equal | IntCC::NotEqual) {
        return if a.meet(b).is_none() { Some(condition == IntCC::NotEqual) } else { None };
    }
    let signed = is_signed(condition);
    decide_by_difference(condition, exact_bounds(Isub, a.bounds(signed), b.bounds(signed)))
}

/// The least and the greatest `a - b` for which `a condition b` holds. Inequality is no interval.
pub(crate) fn differences(condition: IntCC) -> Option<(i128, i128)> {
    Some(match condition.unsigned() {
        IntCC::Equal => (0, 0),
        IntCC::UnsignedLessThan => (i128::MIN, -1),
        IntCC::UnsignedLessThanOrEqual => (i128::MIN, 0),
        IntCC::UnsignedGreaterThan => (1, i128::MAX),
        IntCC::UnsignedGreaterThanOrEqual => (0, i128::MAX),
        _ => return None,
    })
}

/// `a condition b`, given the bounds of `a - b`.
pub(crate) fn decide_by_difference(condition: IntCC, (low, high): (i128, i128)) -> Option<bool> {
    let Some((least, most)) = differences(condition) else {
        return decide_by_difference(condition.complement(), (low, high)).map(|truth| !truth);
    };
    if least <= low && high <= most {
        Some(true)
    } else if high < least || most < low {
        Some(false)
    } else {
        None
    }
}

fn compare_floats(condition: FloatCC, a: &Fact, b: &Fact) -> Option<bool> {
    if !matches!(condition, FloatCC::Ordered | FloatCC::Unordered) {
        return None;
    }
    let numbers = Fact::floats(a.ty, false).range;
    let is_nan = |fact: &Fact| numbers.intersection(&fact.range).is_empty();
    if numbers.includes(&a.range) && numbers.includes(&b.range) {
        Some(condition == FloatCC::Ordered)
    } else if is_nan(a) || is_nan(b) {
        Some(condition == FloatCC::Unordered)
    } else {
        None
    }
}
