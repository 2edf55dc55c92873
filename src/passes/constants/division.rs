//! A signed division or remainder whose operands are not negative.
//!
//! Cranelift divides by a constant with a product. An unsigned one by 7 or its like needs a factor of one bit more than its
//! type, and then takes longer than the signed one. The dividend's clear sign bit makes room for that (Granlund and Montgomery, 1994).

use crate::host::Inspect;
use crate::ir::Ir;
use cranelift_codegen::ir::{Inst, Opcode, types};

pub(super) fn make_unsigned(ir: &mut Ir<'_>, inst: Inst) {
    let (is_quotient, [dividend, divisor]) = (ir.opcode(inst) == Opcode::Sdiv, [0, 1].map(|index| ir.arg(inst, index)));
    let ty = ir.ty(dividend);
    let Some((factor, shift)) = ir.literal(divisor).and_then(|divisor| long_reciprocal(divisor, ty.bits())) else {
        return ir.rewrite_binary(inst, if is_quotient { Opcode::Udiv } else { Opcode::Urem }, [dividend, divisor]);
    };
    let mut at = ir.before(inst);
    let wide = at.resize(types::I64, dividend);
    let (opcode, shift) = if ty == types::I64 { (Opcode::Umulhi, shift - 64) } else { (Opcode::Imul, shift) };
    let product = at.binary_with(opcode, wide, factor);
    let quotient = at.binary_with(Opcode::Ushr, product, shift.into());
    let mut result = at.resize(ty, quotient);
    if !is_quotient {
        let multiple = at.binary(Opcode::Imul, result, divisor);
        result = at.binary(Opcode::Isub, dividend, multiple);
    }
    ir.replace_by(inst, result);
}

/// A factor and a shift that divide any number of one bit fewer than `bits`. `None` if they would do for all of them.
fn long_reciprocal(divisor: u128, bits: u32) -> Option<(u128, u32)> {
    if divisor == 0 || divisor.is_power_of_two() {
        return None;
    }
    let length = divisor.ilog2() + 1;
    let shift = bits - 1 + length;
    let factor = (1u128 << shift).div_ceil(divisor);
    (factor * divisor - (1 << shift) > 1 << (length - 1)).then_some((factor, shift))
}
