//! Spells a float minimum or maximum in the way that x86-64 has an instruction for.
//!
//! A float `select` is a branch there, unless its condition is `lt` of its own arms.
//!
//! ```text
//! v2 = fcmp gt v0, v1       =>    v2 = fcmp lt v1, v0
//! v3 = select v2, v0, v1          v3 = select v2, v0, v1
//! ```
//!
//! It is sound because the new condition picks the same arm, for NaNs and zeros too. It costs a look at each `select`.

use crate::analysis::recurrence::Recurrences;
use crate::eval::algebra::as_less_than;
use crate::host::{Inspect, is_scalar};
use crate::ir::Kind;
use crate::rule::Rule;
use crate::unit::Unit;
use cranelift_codegen::ir::condcodes::FloatCC;
use cranelift_codegen::ir::{Inst, InstructionData, Opcode, Value};

pub(super) fn run(unit: &mut Unit<'_>) {
    if !unit.target.any_x64() {
        return;
    }
    let mut recurrences = Recurrences::default();
    for select in unit.ir.all(Kind::FloatSelect) {
        // A clamp's branch is well predicted, and adds nothing to the chain that it is on. A running maximum has no other.
        let (ir, result) = (&unit.ir, unit.ir.result(select));
        let mut is_on_chain = |arm| ir.def(arm).is_some() && recurrences.on_one_cycle(ir, arm, result);
        if let Some(([a, b], [x, y])) = respelled(unit, select)
            && !is_on_chain(x)
            && !is_on_chain(y)
            && unit.journal.permits()
        {
            let less = unit.ir.before(select).fcmp(FloatCC::LessThan, a, b);
            unit.ir.rewrite(select, InstructionData::Ternary { opcode: Opcode::Select, args: [less, x, y] });
            unit.journal.did(Rule::MinMax, format_args!("{} is a minimum or maximum", unit.ir.result(select)));
        }
    }
}

/// The operands of the `lt`, and the arms.
fn respelled(unit: &Unit<'_>, select: Inst) -> Option<([Value; 2], [Value; 2])> {
    let ir = &unit.ir;
    let tested = ir.unextended(ir.arg(select, 0));
    // Elsewhere a second comparison would be one more instruction.
    let is_free = unit.target.tiers().all(|tier| tier.is_x64()) || ir.use_count(tested) == 1;
    if !is_free || !is_scalar(ir.ty(ir.result(select))) {
        return None;
    }
    let compare = ir.def_by(tested, Opcode::Fcmp)?;
    let code = ir.dfg.insts[compare].fp_cond_code().filter(|&code| code != FloatCC::LessThan)?;
    let (compared, arms) = ([ir.arg(compare, 0), ir.arg(compare, 1)], [ir.arg(select, 1), ir.arg(select, 2)]);
    // Cranelift merges equal constants and equal casts before it lowers.
    let same = |a: Value, b: Value| {
        let (literal, same_type) = (ir.literal(ir.uncast(a)), ir.ty(a) == ir.ty(b));
        same_type && (ir.uncast(a) == ir.uncast(b) || literal.is_some() && literal == ir.literal(ir.uncast(b)))
    };
    let compared = [compared, [compared[1], compared[0]]]
        .iter()
        .position(|&[a, b]| same(a, arms[0]) && same(b, arms[1]))
        .map(|swapped| [arms[swapped], arms[1 - swapped]])?;
    as_less_than(code, compared, arms)
}
