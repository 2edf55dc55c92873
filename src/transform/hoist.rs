//! Takes an instruction out of a loop.

use crate::host::Inspect;
use crate::ir::Ir;
use cranelift_codegen::ir::{Block, Inst};

/// Moves it before `position`, with all that the loop computes its operands by. Those must be invariant.
pub(crate) fn hoist(ir: &mut Ir<'_>, header: Block, inst: Inst, position: Inst) {
    let mut pending = vec![inst];
    while let Some(&inst) = pending.last() {
        let operand = ir.args(inst).find(|&arg| ir.loops().contains(header, ir.def_block(arg)));
        match operand {
            Some(operand) => pending.push(ir.def(operand).expect("no parameter of a loop is invariant")),
            None => {
                ir.move_before(inst, position);
                pending.pop();
            }
        }
    }
}
