//! The ways to write a vector as `a op b`.

use crate::analysis::demand::{lane_bytes, lane_width};
use crate::eval::algebra::{Element, RESTATEMENTS, law};
use crate::eval::{Known, Operation, Shape, lane, shape};
use crate::host::{Inspect, is_v128};
use crate::ir::Ir;
use cranelift_codegen::ir::{InstructionData, Opcode, Type, Value, types};
use smallvec::SmallVec;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Operand {
    Value(Value),
    Constant(u128),
}

#[derive(Clone, Copy)]
pub(super) struct Form {
    pub opcode: Opcode,
    pub ty: Type,
    /// A constant is on the right, if the operation commutes.
    pub operands: [Operand; 2],
    /// Whether the function has this very operation, which shows that it lowers.
    pub is_written: bool,
}

impl Form {
    pub fn is_float(&self) -> bool {
        law(self.opcode).is_some_and(|law| law.float)
    }

    fn commutes(&self) -> bool {
        law(self.opcode).is_some_and(|law| law.commutes)
    }

    pub fn matches(&self, other: &Self) -> bool {
        self.opcode == other.opcode && (self.ty == other.ty || shape(self.opcode) == Some(Shape::Bitwise))
    }

    pub fn shares_value_with(&self, other: &Self) -> bool {
        self.operands.iter().zip(other.operands).any(|(&own, other)| own == other && matches!(own, Operand::Value(_)))
    }

    /// Itself, and with the operands swapped if that is the same.
    pub fn spellings(&self) -> impl Iterator<Item = Self> + use<> {
        let swapped = Self { operands: [self.operands[1], self.operands[0]], ..*self };
        std::iter::once(*self).chain(self.commutes().then_some(swapped))
    }

    /// `value op identity`, if this is `value op C`.
    pub fn identity_on(&self, value: Value) -> Option<Self> {
        let [Operand::Value(own), Operand::Constant(_)] = self.operands else { return None };
        let operands = [Operand::Value(value), Operand::Constant(law(self.opcode)?.identity.bits(self.ty))];
        (own == value).then_some(Self { operands, is_written: false, ..*self })
    }
}

pub(super) fn of(ir: &Ir<'_>, value: Value) -> SmallVec<[Form; 3]> {
    let mut forms = SmallVec::new();
    let ty = ir.ty(value);
    let Some(inst) = ir.def(value).filter(|&inst| is_v128(ty) && lane_width(ir, inst).is_some()) else {
        return forms;
    };
    let opcode = ir.opcode(inst);
    let operand = |index| {
        let value = ir.uncast(ir.arg(inst, index));
        ir.literal(value).map_or(Operand::Value(value), Operand::Constant)
    };
    let (left, right) = match ir.dfg.insts[inst] {
        InstructionData::Unary { .. } => (operand(0), None),
        InstructionData::Binary { .. } => match (operand(0), operand(1)) {
            (constant @ Operand::Constant(_), other) if law(opcode).is_some_and(|law| law.commutes) => {
                (other, Some(constant))
            }
            (left, right) => (left, Some(right)),
        },
        _ => return forms,
    };
    if let Some(right) = right
        && shape(opcode) != Some(Shape::SteeredMove)
    {
        forms.push(Form { opcode, ty, operands: [left, right], is_written: true });
    }
    let constant = match right {
        Some(Operand::Value(_)) => return forms,
        Some(Operand::Constant(bits)) => Some(bits),
        None => None,
    };
    for restatement in RESTATEMENTS.iter().filter(|restatement| restatement.from == opcode) {
        let disjoint =
            || matches!((left, constant), (Operand::Value(left), Some(bits)) if possible_bits(ir, left) & bits == 0);
        let legal = !restatement.disjoint || ty.lane_type().is_int() && disjoint();
        if let Some(bits) = restatement.constant.from(ty, constant)
            && legal
        {
            forms.push(Form {
                opcode: restatement.to,
                ty,
                operands: [left, Operand::Constant(bits)],
                is_written: false,
            });
        }
    }
    forms
}

/// The bits that may be set, judging by the instruction that makes the value.
fn possible_bits(ir: &Ir<'_>, value: Value) -> u128 {
    let Some((inst, operation)) = ir.def(value).and_then(|inst| Some((inst, Operation::of(ir, inst)?))) else {
        return u128::MAX;
    };
    let mut known = [Known::exactly(0); 3];
    for (known, arg) in known.iter_mut().zip(ir.args(inst)) {
        *known = ir.literal(ir.uncast(arg)).map_or(Known::nothing(ir.ty(arg)), Known::exactly);
    }
    operation.evaluate(known)[0].possible()
}

/// Whether no lane of `value` that has a byte in the set can be NaN, when read as `ty`.
pub(super) fn is_never_nan(ir: &Ir<'_>, mut value: Value, ty: Type, bytes: u16) -> bool {
    const SIGN_OPERATIONS: usize = 4;
    for _ in 0..SIGN_OPERATIONS {
        if ir.ty(value) != ty {
            break;
        }
        match ir.def(value).map(|inst| (inst, ir.opcode(inst))) {
            Some((_, Opcode::FcvtFromSint | Opcode::FcvtFromUint)) => return true,
            Some((inst, Opcode::Fneg | Opcode::Fabs)) => value = ir.uncast(ir.arg(inst, 0)),
            _ => break,
        }
    }
    let width = ty.lane_bits();
    let infinity =
        if ty == types::F32X4 { f32::INFINITY.to_bits().into() } else { u128::from(f64::INFINITY.to_bits()) };
    let possible = ir.literal(value).unwrap_or_else(|| possible_bits(ir, value)) & Element::Magnitude.bits(ty);
    let mut lanes = (0..ty.lane_count()).filter(|&index| bytes & lane_bytes(width as usize / 8, index as usize) != 0);
    lanes.all(|index| lane(possible, width, index) <= infinity)
}
