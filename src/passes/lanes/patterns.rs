//! Vector casts cost nothing, but a back end does not look through them when it matches a pattern.

use crate::eval::algebra::as_less_than;
use crate::host::Inspect;
use crate::ir::Ir;
use crate::machine::Target;
use cranelift_codegen::ir::condcodes::FloatCC;
use cranelift_codegen::ir::{Inst, Opcode, Value};

/// Makes the same value as `inst` in a way that a pattern matches, if that needs a change.
pub(super) fn expose(ir: &mut Ir<'_>, target: &Target, inst: Inst) -> Option<Value> {
    match ir.opcode(inst) {
        Opcode::Bitselect if target.any_x64() && target.has_tables() => {
            minimum_or_maximum(ir, inst).or_else(|| compare_mask(ir, target, inst))
        }
        Opcode::Band if target.has_tables() => and_not(ir, inst),
        _ => None,
    }
}

/// `minps` needs `lt`, exactly one cast of the mask, and the compared values themselves as the arms.
fn minimum_or_maximum(ir: &mut Ir<'_>, select: Inst) -> Option<Value> {
    let compare = ir.def_by(ir.uncast(ir.arg(select, 0)), Opcode::Fcmp)?;
    let condition = ir.dfg.insts[compare].fp_cond_code()?;
    let compared = [ir.arg(compare, 0), ir.arg(compare, 1)];
    let compared_as = |index| compared.into_iter().find(|&value| ir.uncast(value) == ir.uncast(ir.arg(select, index)));
    let arms = [compared_as(1)?, compared_as(2)?];
    let ty = ir.ty(compared[0]);
    if arms[0] == arms[1] || condition == FloatCC::LessThan && ir.ty(ir.result(select)) == ty {
        return None;
    }
    let ([a, b], [x, y]) = as_less_than(condition, compared, arms)?;
    let mut at = ir.before(select);
    let less = at.fcmp(FloatCC::LessThan, a, b);
    let mask = at.cast(ty, less);
    Some(at.op(Opcode::Bitselect, ty, &[mask, x, y]))
}

/// `pblendvb` needs an integer comparison as the mask itself.
fn compare_mask(ir: &mut Ir<'_>, target: &Target, select: Inst) -> Option<Value> {
    let mask = ir.uncast(ir.arg(select, 0));
    let ty = ir.ty(mask);
    if ir.def_by(mask, Opcode::Icmp).is_none() || !target.blends_by_comparison() || ty == ir.ty(ir.result(select)) {
        return None;
    }
    let arms = [1, 2].map(|index| ir.uncast(ir.arg(select, index)));
    let mut at = ir.before(select);
    let [x, y] = arms.map(|arm| at.cast(ty, arm));
    Some(at.op(Opcode::Bitselect, ty, &[mask, x, y]))
}

/// `pandn` and `bic` need the `bnot` as the operand itself.
fn and_not(ir: &mut Ir<'_>, and: Inst) -> Option<Value> {
    let ty = ir.ty(ir.result(and));
    let not = |index| ir.def_by(ir.uncast(ir.arg(and, index)), Opcode::Bnot);
    let visible = |index| not(index).is_some_and(|not| ir.ty(ir.result(not)) == ty);
    if visible(0) || visible(1) {
        return None;
    }
    let (index, not) = (0..2).find_map(|index| Some((index, not(index)?)))?;
    let (other, inverted) = (ir.arg(and, 1 - index), ir.uncast(ir.arg(not, 0)));
    let mut at = ir.before(and);
    let inverted = at.cast(ty, inverted);
    let not = at.op(Opcode::Bnot, ty, &[inverted]);
    Some(at.binary(Opcode::Band, other, not))
}
