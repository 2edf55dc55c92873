//! Whether solving for the whole function is likely to find more than the work list has.
//!
//! Most code from an optimising compiler has nothing left to find, and should not pay for the search.

use super::spelling::constant_of;
use crate::host::{Inspect, is_v128};
use crate::ir::{Ir, Kind};
use crate::unit::Unit;
use cranelift_codegen::ir::{Opcode, Value, types};

/// A function of more instructions than this gets ranges only if it looks like a JIT's: one instruction in so many
/// unboxes a float, or is a conditional trap.
const SMALL_FUNCTION: usize = 80;
const INSTRUCTIONS_PER_CHECK: usize = 50;
/// How many instructions lie between a parameter and what is looked for.
const DEPTH: u32 = 3;

pub(super) fn is_small(ir: &Ir<'_>) -> bool {
    ir.size() <= SMALL_FUNCTION
}

pub(super) fn favour_ranges(unit: &Unit<'_>) -> bool {
    let (ir, size) = (&unit.ir, unit.ir.size());
    let boxes = || ir.unordered(Kind::Cast).filter(|&cast| ir.ty(ir.result(cast)) == types::F64).count();
    unit.needs_ranges
        || is_small(ir)
        || (boxes() + ir.unordered(Kind::Check).count() + unit.tag_tests) * INSTRUCTIONS_PER_CHECK >= size
}

/// Whether some parameter enters its block as one constant, and may stay so.
pub(super) fn has_constant_merge(ir: &Ir<'_>) -> bool {
    ir.blocks()[1..].iter().flat_map(|&block| ir.params(block)).any(|param| may_be_constant(ir, param))
}

fn may_be_constant(ir: &Ir<'_>, param: Value) -> bool {
    let mut entering = ir.inputs(param).filter(|&(edge, _)| !ir.retreats(edge));
    let constant = |(_, input): (_, Option<Value>)| constant_of(ir, input?);
    let Some(bits) = entering.next().and_then(constant) else { return false };
    if !entering.all(|input| constant(input) == Some(bits)) {
        return false;
    }
    let mut carried = ir.inputs(param).filter(|&(edge, _)| ir.retreats(edge)).filter_map(|(_, input)| input);
    let is_counter = |input| ir.constant_sum(input).is_some_and(|(base, _)| base == param);
    if carried.clone().any(is_counter) {
        return false;
    }
    // A branch on the parameter may be what keeps other values from it.
    is_v128(ir.ty(param)) || carried.all(|input| has_no_unknown_source(ir, input, DEPTH)) || is_tested(ir, param, DEPTH)
}

fn has_no_unknown_source(ir: &Ir<'_>, value: Value, depth: u32) -> bool {
    match ir.def(value) {
        _ if depth == 0 || ir.is_literal(value) => true,
        Some(inst) if ir.opcode(inst) == Opcode::Select => {
            ir.args(inst).any(|arg| has_no_unknown_source(ir, arg, depth - 1))
        }
        Some(inst) => ir.is_pure(inst) && ir.args(inst).all(|arg| has_no_unknown_source(ir, arg, depth - 1)),
        None => {
            let mut inputs = ir.inputs(value).take(DEPTH as usize);
            ir.def_block(value) != ir.entry()
                && inputs.all(|(_, input)| input.is_some_and(|input| has_no_unknown_source(ir, input, depth - 1)))
        }
    }
}

fn is_tested(ir: &Ir<'_>, value: Value, depth: u32) -> bool {
    const USES: usize = 8;
    ir.uses(value).take(USES).filter(|&user| ir.param_fed_by(user).is_none()).any(|user| {
        let is_computed_from_value =
            || ir.is_pure(user.inst) && ir.args(user.inst).all(|arg| arg == value || ir.is_literal(arg));
        ir.opcode(user.inst).is_branch()
            || depth > 0 && is_computed_from_value() && is_tested(ir, ir.result(user.inst), depth - 1)
    })
}
