//! Guesses which loads wait for another thread or a signal handler.
//!
//! Such a load costs next to nothing where it is, and the sooner it is repeated the better. The guess only chooses how
//! often: any other load is repeated at a [checkpoint](crate::transform::checkpoint).

use crate::host::{Access, Inspect};
use crate::ir::Ir;
use cranelift_codegen::ir::{Block, Inst, Opcode, Value};
use smallvec::SmallVec;

/// How many values are followed from the load to the branch.
const CONDITION_LIMIT: usize = 8;

/// Whether `inst` loads one place in every iteration of the loop, only to branch or trap on what it finds.
pub(crate) fn may_be_poll(ir: &Ir<'_>, header: Block, inst: Inst) -> bool {
    let Some(load) = Access::of(ir, inst).filter(|access| access.stored.is_none()) else { return false };
    if load.flags.readonly() || !super::invariance::is_invariant(ir, header, load.address) {
        return false;
    }
    let mut values = SmallVec::<[Value; CONDITION_LIMIT]>::from_slice(&[ir.result(inst)]);
    for next in 0..CONDITION_LIMIT {
        let Some(&value) = values.get(next) else { return true };
        for user in ir.uses(value).take(CONDITION_LIMIT) {
            let is_tested = matches!(ir.opcode(user.inst), Opcode::Brif | Opcode::Trapz | Opcode::Trapnz);
            if is_tested && ir.param_fed_by(user).is_none() {
                continue;
            }
            let mut others = ir.args(user.inst).filter(|arg| !values.contains(arg));
            match ir.only_result(user.inst) {
                Some(result) if ir.is_pure(user.inst) && !others.any(|other| advances(ir, header, other)) => {
                    drop(others);
                    values.push(result);
                }
                _ => return false,
            }
        }
    }
    false
}

/// Whether the loop computes `value` anew each time. What such a value is compared with is a bound.
fn advances(ir: &Ir<'_>, header: Block, value: Value) -> bool {
    if !ir.loops().contains(header, ir.def_block(value)) || ir.is_literal(value) {
        return false;
    }
    match ir.def(value) {
        Some(inst) => {
            let is_loaded = |value| ir.def(value).is_some_and(|def| ir.opcode(def).can_load());
            !is_loaded(value) && !is_loaded(ir.unextended(value)) && ir.opcode(inst) != Opcode::Icmp
        }
        None => ir
            .inputs(value)
            .take(CONDITION_LIMIT)
            .any(|(_, input)| input.is_some_and(|input| ir.constant_sum(input).is_some())),
    }
}
