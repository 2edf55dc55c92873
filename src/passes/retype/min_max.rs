//! On x86-64 a float `select` is a branch, unless it is a minimum or maximum spelled with `lt`.

use crate::clif::{Inspect, before};
use crate::eval::algebra::as_less_than;
use crate::rule::Rule;
use crate::unit::Unit;
use cranelift_codegen::ir::condcodes::FloatCC;
use cranelift_codegen::ir::{Function, Inst, InstBuilder, Opcode, Value, types};

pub(super) fn run(unit: &mut Unit<'_>) {
    let before = unit.journal.rewrites;
    for &select in unit.uses.selects.iter().filter(|_| unit.target.any_x64()) {
        // Elsewhere a second comparison would be one more instruction.
        let is_free = |compare: Value| unit.target.tiers().all(|tier| tier.is_x64()) || unit.uses.count(compare) == 1;
        if respell(unit.func, select, is_free).is_some() {
            unit.journal.did(Rule::MinMax, format_args!("{} is a minimum or maximum", unit.func.result(select)));
        }
    }
    if unit.journal.rewrites != before {
        unit.instructions_changed();
    }
}

fn respell(func: &mut Function, select: Inst, is_free: impl Fn(Value) -> bool) -> Option<()> {
    if func.opcode(select) != Opcode::Select || !matches!(func.ty(func.only_result(select)?), types::F32 | types::F64) {
        return None;
    }
    let condition = func.arg(select, 0);
    let tested = func.def_by(condition, Opcode::Uextend).map_or(condition, |extend| func.arg(extend, 0));
    let compare = func.def_by(tested, Opcode::Fcmp).filter(|_| is_free(tested))?;
    let code = func.dfg.insts[compare].fp_cond_code().filter(|&code| code != FloatCC::LessThan)?;
    let (compared, arms) = ([func.arg(compare, 0), func.arg(compare, 1)], [func.arg(select, 1), func.arg(select, 2)]);
    // Cranelift merges equal constants and equal casts before it lowers.
    let same = |a: Value, b: Value| {
        let (literal, same_type) = (func.literal(func.uncast(a)), func.ty(a) == func.ty(b));
        same_type && (func.uncast(a) == func.uncast(b) || literal.is_some() && literal == func.literal(func.uncast(b)))
    };
    let compared = [compared, [compared[1], compared[0]]]
        .iter()
        .position(|&[a, b]| same(a, arms[0]) && same(b, arms[1]))
        .map(|swapped| [arms[swapped], arms[1 - swapped]])?;
    let ([a, b], [x, y]) = as_less_than(code, compared, arms)?;
    let less = before(func, select).ins().fcmp(FloatCC::LessThan, a, b);
    func.replace(select).select(less, x, y);
    Some(())
}
