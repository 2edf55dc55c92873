//! Float operations and conversions, in lanes.

use super::lanes::{Lanes, Outcome, UNSUPPORTED};
use super::masks::Predicate;
use super::recipe::Kind;
use super::widths::Vector;
use crate::host::{Inspect, is_scalar, vector_of};
use cranelift_codegen::ir::{Inst, Opcode, types};

impl Lanes<'_, '_> {
    pub fn float_operation(&mut self, inst: Inst) -> Outcome<Vector> {
        use Opcode::*;
        let (ir, opcode, ty) = (self.ir, self.ir.opcode(inst), self.ir.ty(self.ir.result(inst)));
        let from = ir
            .operands(inst)
            .first()
            .map(|&operand| ir.ty(operand))
            .filter(|&from| is_scalar(from))
            .ok_or(UNSUPPORTED)?;
        match opcode {
            Fadd | Fsub | Fmul | Fdiv | Sqrt | Fneg | Fabs | Fmin | Fmax | Fma | Ceil | Floor | Trunc | Nearest => {
                let operands = (0..ir.operands(inst).len()).map(|index| self.float_operand(inst, index));
                let operands: Vec<Vector> = operands.collect::<Outcome<_>>()?;
                Ok(self.each(Kind::Op(opcode), vector_of(ty), &operands.iter().collect::<Vec<_>>()))
            }
            Fpromote if (from, ty) == (types::F32, types::F64) => {
                let operand = self.float_operand(inst, 0)?;
                let halves: Vector = operand.iter().flat_map(|&part| [part, self.recipe.high_half(part)]).collect();
                Ok(self.each(Kind::Op(FvpromoteLow), types::F32X4, &[&halves]))
            }
            Fdemote if (from, ty) == (types::F64, types::F32) => {
                let operand = self.float_operand(inst, 0)?;
                let halves = self.each(Kind::Op(Fvdemote), types::F64X2, &[&operand]);
                let low_halves = std::array::from_fn(|byte| (byte / 8 * 16 + byte % 8) as u8);
                Ok(halves.chunks(2).map(|pair| self.recipe.shuffle(low_halves, pair[0], pair[1])).collect())
            }
            FcvtFromSint | FcvtFromUint => {
                let (integer, signed) = (ir.arg(inst, 0), opcode == FcvtFromSint);
                let bounds = self.bounds(integer);
                if from.bits() >= 32 && !bounds.fits(32, true) || from.bits() >= 32 && !signed && bounds.0 < 0 {
                    return Err(UNSUPPORTED);
                }
                let words = self.exact(integer, 32, signed)?;
                if ty == types::F32 {
                    return Ok(self.op(FcvtFromSint, 32, &[&words]));
                }
                // x86-64 converts the low half of a vector, where that is visibly extended.
                let halves: Vector = words.iter().flat_map(|&part| [part, self.recipe.high_half(part)]).collect();
                let wide = self.op(SwidenLow, 32, &[&halves]);
                Ok(self.op(FcvtFromSint, 64, &[&wide]))
            }
            _ => Err(UNSUPPORTED),
        }
    }

    /// In an arm, the lanes that do not take it compute with zeros. A subnormal there could take 30 times as long.
    pub fn float_operand(&mut self, inst: Inst, index: usize) -> Outcome<Vector> {
        let (ir, operand, block) = (self.ir, self.ir.arg(inst, index), self.ir.block_of(inst));
        let (ty, vector) = (vector_of(ir.ty(operand)), self.bits(operand, ir.ty(operand).bits())?);
        let is_from_arithmetic =
            |def| ir.block_of(def) == block && self.resolve(operand) == operand && is_arithmetic(ir.opcode(def));
        if self.counted.trace.is_on_spine(block)
            || !is_arithmetic(ir.opcode(inst))
            || self.counted.evolution.invariants.contains(operand)
            || ir.def(operand).is_some_and(is_from_arithmetic)
        {
            return Ok(vector);
        }
        let zeros = self.constant(ty.lane_bits(), 0);
        self.select(Predicate::Block(block), ty, [vector, zeros])
    }
}

fn is_arithmetic(opcode: Opcode) -> bool {
    use Opcode::*;
    matches!(opcode, Fadd | Fsub | Fmul | Fdiv | Sqrt | Fma | Fpromote | Fdemote)
}
