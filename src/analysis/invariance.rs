//! Where Cranelift will compute a value. Its optimiser hoists whatever it can out of every loop that it can.

use super::loops::Loops;
use crate::clif::{Access, Inspect};
use cranelift_codegen::ir::{Block, Function, Inst, Opcode, Value};
use smallvec::SmallVec;

/// How many loops an instruction is followed out of.
pub(crate) const HOIST_LIMIT: usize = 8;
/// How many values [`is_invariant`] looks at.
const EXPRESSION_LIMIT: usize = 16;

/// Whether Cranelift places the instruction by its operands and users, and not by where it was written.
pub(crate) fn floats_freely(func: &Function, inst: Inst) -> bool {
    if func.opcode(inst) == Opcode::Load {
        return Access::of(func, inst)
            .is_some_and(|load| load.flags.readonly() && load.flags.notrap() && load.flags.can_move());
    }
    func.is_pure(inst) && func.only_result(inst).is_some()
}

/// Whether Cranelift makes the value again wherever it is used, so that it never holds a register for long.
pub(crate) fn is_rematerialized(func: &Function, value: Value) -> bool {
    func.def(value).is_some_and(|inst| func.inst_literal(inst).is_some() || func.opcode(inst) == Opcode::StackAddr)
}

/// The outermost loop round `block` that holds none of `homes`, which an instruction that reads values from there
/// therefore leaves.
pub(crate) fn outermost_left(loops: &Loops, block: Block, homes: &[Block]) -> Option<Block> {
    let is_left = |&header: &Block| homes.iter().all(|&home| !loops.contains(header, home));
    loops.nest(block).take(HOIST_LIMIT).take_while(is_left).last()
}

/// Whether `value` is the same in every iteration of a loop. A large expression is taken to vary.
pub(crate) fn is_invariant(func: &Function, loops: &Loops, header: Block, value: Value) -> bool {
    let mut pending = SmallVec::<[Value; EXPRESSION_LIMIT]>::from_slice(&[value]);
    for _ in 0..EXPRESSION_LIMIT {
        let Some(value) = pending.pop() else { return true };
        if loops.contains(header, func.def_block(value)) {
            match func.def(value) {
                Some(inst) if floats_freely(func, inst) => pending.extend(func.args(inst)),
                _ => return false,
            }
        }
    }
    false
}
