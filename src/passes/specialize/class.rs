//! What a guard establishes of a boxed value.

use crate::eval::range::Range;
use crate::eval::{Fact, Known, Operation};
use crate::host::{Inspect, is_scalar, ones};
use crate::ir::{At, Ir};
use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::{Opcode, Type, Value, types};
use std::fmt;

const LOW_HALF: u64 = u32::MAX as u64;
/// How many uses of a value are searched for the one that unboxes it.
const USE_LIMIT: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Class {
    /// The bits of an `f64` that is no NaN, plus this offset. Arithmetic on such floats makes nothing like a tag.
    Float {
        offset: u64,
    },
    Tagged {
        mask: u64,
        bits: u64,
    },
    /// An `i64` that is not in this interval, where the tags of all other types lie.
    Outside {
        low: u64,
        high: u64,
    },
}

impl Class {
    /// The class of floats, if the function anywhere unboxes `value` as one.
    pub fn float_in(ir: &Ir<'_>, value: Value) -> Option<Self> {
        if ir.ty(value) != types::I64 {
            return None;
        }
        let is_cast = |inst| ir.cast_operand(inst).is_some() && ir.ty(ir.result(inst)) == types::F64;
        for user in ir.uses(value).take(USE_LIMIT) {
            if is_cast(user.inst) {
                return Some(Self::Float { offset: 0 });
            }
            if let Some(sum) = ir.only_result(user.inst)
                && let Some((_, addend)) = ir.constant_sum(sum)
                && ir.uses(sum).take(USE_LIMIT).any(|user| is_cast(user.inst))
            {
                return Some(Self::Float { offset: addend.wrapping_neg() as u64 });
            }
        }
        None
    }

    /// The bits that a fact about a scalar integer knows.
    pub fn tagged_as(fact: &Fact) -> Option<Self> {
        let mask = (!fact.known.unknown & ones(fact.ty.bits())) as u64;
        (is_scalar(fact.ty) && fact.ty.is_int() && mask != 0)
            .then_some(Self::Tagged { mask, bits: fact.known.bits as u64 })
    }

    /// The one gap in a fact's range.
    pub fn outside_as(fact: &Fact) -> Option<Self> {
        match *fact.range.intervals() {
            [below, above] if fact.ty == types::I64 && below.low == 0 && above.high == u64::MAX => {
                Some(Self::Outside { low: below.high + 1, high: above.low - 1 })
            }
            _ => None,
        }
    }

    /// The members of the class. With `closed`, also what arithmetic makes of them.
    pub fn fact(self, ty: Type, closed: bool) -> Fact {
        match self {
            Self::Outside { low, high } => {
                Fact::of_range(ty, &Range::between(0, low - 1).union(&Range::between(high + 1, u64::MAX)))
            }
            Self::Float { offset: 0 } => Fact::floats(types::F64, closed).cast(ty),
            Self::Float { offset } => {
                let add = Operation::plain(Opcode::Iadd, ty).expect("a box is an integer");
                add.transfer(&[Fact::floats(types::F64, closed).cast(ty), Fact::exactly(ty, offset.into())])
            }
            Self::Tagged { mask, bits } => {
                Fact::of_bits(ty, Known::new(bits.into(), u128::from(!mask) & ones(ty.bits())))
            }
        }
    }

    /// Makes a condition that is true if `value` is not a member.
    pub fn test(self, at: &mut At<'_, '_>, value: Value) -> Value {
        match self {
            Self::Float { offset } => {
                let bits = if offset == 0 { value } else { at.binary_with(Opcode::Isub, value, offset.into()) };
                let float = at.cast(types::F64, bits);
                at.fcmp(FloatCC::Unordered, float, float)
            }
            Self::Outside { low, high } => {
                let distance = at.binary_with(Opcode::Isub, value, low.into());
                at.icmp_with(IntCC::UnsignedLessThanOrEqual, distance, (high - low).into())
            }
            Self::Tagged { mask, bits } if mask.leading_ones() == mask.count_ones() => {
                let tag = at.binary_with(Opcode::Ushr, value, mask.trailing_zeros().into());
                at.icmp_with(IntCC::NotEqual, tag, (bits >> mask.trailing_zeros()).into())
            }
            Self::Tagged { mask, bits } => {
                let tag = at.binary_with(Opcode::Band, value, mask.into());
                at.icmp_with(IntCC::NotEqual, tag, bits.into())
            }
        }
    }

    /// A member, made again after its guard, so that facts reach it and `split` sees its tag.
    pub fn boxed_again(self, at: &mut At<'_, '_>, member: Value) -> Value {
        match self {
            Self::Tagged { mask, bits } if mask == !LOW_HALF => {
                let payload = at.op(Opcode::Ireduce, types::I32, &[member]);
                let wide = at.op(Opcode::Uextend, types::I64, &[payload]);
                at.binary_with(Opcode::Bor, wide, bits.into())
            }
            Self::Float { offset } if offset != 0 => {
                let bits = at.binary_with(Opcode::Isub, member, offset.into());
                let float = at.cast(types::F64, bits);
                let bits = at.cast(types::I64, float);
                at.binary_with(Opcode::Iadd, bits, offset.into())
            }
            _ => member,
        }
    }

    /// The class of a loop parameter that is tested for `self`, and comes round as `carried`.
    pub fn with_tag_of(self, carried: &Fact) -> Self {
        match (self, Self::tagged_as(carried)) {
            (Self::Tagged { mask, bits }, Some(Self::Tagged { mask: known, bits: next }))
                if mask & LOW_HALF == 0 && known | LOW_HALF == u64::MAX && next & mask == bits =>
            {
                Self::Tagged { mask: !LOW_HALF, bits: next & !LOW_HALF }
            }
            _ => self,
        }
    }
}

impl fmt::Display for Class {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Outside { low, high } => write!(f, "not from {low:#x} to {high:#x}"),
            Self::Float { .. } => f.write_str("a float"),
            Self::Tagged { mask, bits } => write!(f, "{bits:#x} under {mask:#x}"),
        }
    }
}

/// Makes a parameter carry its value less `offset`, so that the additions and subtractions round it cancel.
pub(super) fn carry_without_offset(ir: &mut Ir<'_>, param: Value, offset: u64) {
    if !ir.is_defined(param) || !ir.is_free_param(param) {
        return;
    }
    let (block, index) = ir.as_param(param).expect("it is a parameter");
    let plain = ir.replace_param(param, types::I64);
    let boxed = ir.before(ir.first_inst(block)).binary_with(Opcode::Iadd, plain, offset.into());
    ir.replace_uses(param, boxed);
    for edge in ir.incoming(block).to_vec() {
        let input = ir.edge_arg(edge, index).expect("the parameter is free");
        let unboxed = ir.before(ir[edge].branch).binary_with(Opcode::Isub, input, offset.into());
        ir.set_use(ir.arg_use(edge, index), unboxed);
    }
}
