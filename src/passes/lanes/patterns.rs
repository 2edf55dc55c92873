//! Vector casts cost nothing, but a back end does not look through them when it matches a pattern.

use crate::clif::{Build, Inspect, before};
use crate::eval::algebra::as_less_than;
use crate::machine::Target;
use crate::rewrite::Ledger;
use cranelift_codegen::ir::condcodes::FloatCC;
use cranelift_codegen::ir::{Function, Inst, InstBuilder, Opcode};

pub(super) fn expose(func: &mut Function, target: &Target, ledger: &mut Ledger<'_>, inst: Inst) -> Option<()> {
    match func.opcode(inst) {
        Opcode::Bitselect if target.any_x64() && target.has_tables() => {
            minimum_or_maximum(func, ledger, inst).or_else(|| compare_mask(func, target, ledger, inst))
        }
        Opcode::Band if target.has_tables() => and_not(func, ledger, inst),
        _ => None,
    }
}

/// `minps` needs `lt`, exactly one cast of the mask, and the compared values themselves as the arms.
fn minimum_or_maximum(func: &mut Function, ledger: &mut Ledger<'_>, select: Inst) -> Option<()> {
    let compare = func.def_by(func.uncast(func.arg(select, 0)), Opcode::Fcmp)?;
    let condition = func.dfg.insts[compare].fp_cond_code()?;
    let compared = [func.arg(compare, 0), func.arg(compare, 1)];
    let compared_as =
        |index| compared.into_iter().find(|&value| func.uncast(value) == func.uncast(func.arg(select, index)));
    let arms = [compared_as(1)?, compared_as(2)?];
    let ty = func.ty(compared[0]);
    if arms[0] == arms[1] || condition == FloatCC::LessThan && func.ty(func.result(select)) == ty {
        return None;
    }
    let ([a, b], [x, y]) = as_less_than(condition, compared, arms)?;
    ledger.commit_with(func, select, |func| {
        let mut at = before(func, select);
        let less = at.ins().fcmp(FloatCC::LessThan, a, b);
        let mask = at.cast(ty, less);
        at.ins().bitselect(mask, x, y)
    });
    Some(())
}

/// `pblendvb` needs an integer comparison as the mask itself.
fn compare_mask(func: &mut Function, target: &Target, ledger: &mut Ledger<'_>, select: Inst) -> Option<()> {
    let mask = func.uncast(func.arg(select, 0));
    let ty = func.ty(mask);
    func.def_by(mask, Opcode::Icmp).filter(|_| target.blends_by_comparison() && ty != func.ty(func.result(select)))?;
    ledger.commit_with(func, select, |func| {
        let arms = [1, 2].map(|index| func.uncast(func.arg(select, index)));
        let mut at = before(func, select);
        let [x, y] = arms.map(|arm| at.cast(ty, arm));
        at.ins().bitselect(mask, x, y)
    });
    Some(())
}

/// `pandn` and `bic` need the `bnot` as the operand itself.
fn and_not(func: &mut Function, ledger: &mut Ledger<'_>, and: Inst) -> Option<()> {
    let ty = func.ty(func.result(and));
    let not = |index| func.def_by(func.uncast(func.arg(and, index)), Opcode::Bnot);
    let visible = |index| not(index).is_some_and(|not| func.ty(func.result(not)) == ty);
    let (index, not) = (0..2).filter(|_| !visible(0) && !visible(1)).find_map(|index| Some((index, not(index)?)))?;
    ledger.commit_with(func, and, |func| {
        let (other, inverted) = (func.arg(and, 1 - index), func.uncast(func.arg(not, 0)));
        let mut at = before(func, and);
        let inverted = at.cast(ty, inverted);
        let not = at.ins().bnot(inverted);
        at.ins().band(other, not)
    });
    Some(())
}
