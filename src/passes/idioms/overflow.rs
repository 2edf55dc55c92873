//! A test for signed overflow that is spelled out in bits, as front ends write it that do not know of `sadd_overflow`.
//!
//! ```text
//! v2 = iadd v0, v1
//! v3 = band (v2 ^ v0), (v2 ^ v1)    =>    v2, v4 = sadd_overflow v0, v1
//! brif v3 < 0, ...                        brif v4, ...
//! ```
//!
//! A sum overflows exactly if its sign differs from that of both addends.

use crate::analysis::invariance::may_be_hoisted;
use crate::host::Inspect;
use crate::ir::Ir;
use crate::rule::Rule;
use crate::unit::Unit;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{Inst, Opcode, Value, types};

pub(super) fn of_sum(unit: &mut Unit<'_>, both: Inst) {
    let ir = &unit.ir;
    let Some((add, branch)) = checked_sum(ir, both).zip(branch_on_sign(ir, ir.result(both))) else { return };
    // Cranelift hoists no instruction that has two results, nor what is computed from one.
    if ir.block_of(add) != ir.block_of(branch) || may_be_hoisted(ir, add) || !unit.journal.permits() {
        return;
    }
    let ir = &mut unit.ir;
    let addends = [0, 1].map(|index| ir.arg(add, index));
    let [sum, flag] = ir.before(add).pair(Opcode::SaddOverflow, &addends);
    ir.replace_by(add, sum);
    ir.set_operand(branch, 0, flag);
    unit.journal.count(Rule::CheckedSum);
}

/// The addition whose overflow sets the sign of `both`.
fn checked_sum(ir: &Ir<'_>, both: Inst) -> Option<Inst> {
    let [first, second] = [0, 1].map(|index| ir.def_by(ir.arg(both, index), Opcode::Bxor));
    let (first, second) = (first?, second?);
    let add = ir
        .args(first)
        .filter(|&sum| ir.operands(second).contains(&sum))
        .find_map(|sum| ir.def_by(sum, Opcode::Iadd))?;
    let sum = ir.result(add);
    let other = |difference| ir.args(difference).find(|&operand| operand != sum);
    let is_same = |a: Value, b: Value| a == b || ir.is_literal(a) && ir.literal(a) == ir.literal(b);
    let (a, b, x, y) = (other(first)?, other(second)?, ir.arg(add, 0), ir.arg(add, 1));
    let matches = is_same(a, x) && is_same(b, y) || is_same(a, y) && is_same(b, x);
    (matches && matches!(ir.ty(sum), types::I32 | types::I64)).then_some(add)
}

/// The `brif` that takes its first arm exactly if `value` is negative, where nothing else reads that.
fn branch_on_sign(ir: &Ir<'_>, value: Value) -> Option<Inst> {
    let only_user =
        |value| ir.uses(value).next().filter(|&user| ir.use_count(value) == 1 && ir.param_fed_by(user).is_none());
    let test = only_user(value)?.inst;
    let against = match ir.opcode(test) {
        Opcode::Sshr | Opcode::Ushr => ir.ty(value).bits() - 1,
        Opcode::Icmp if ir.data(test).cond_code() == Some(IntCC::SignedLessThan) => 0,
        _ => return None,
    };
    let branch = only_user(ir.result(test))?.inst;
    (ir.literal(ir.arg(test, 1)) == Some(against.into()) && ir.opcode(branch) == Opcode::Brif).then_some(branch)
}
