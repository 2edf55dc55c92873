//! Deleting code.

use crate::clif::{Inspect, move_labels};
use crate::rule::Rule;
use crate::unit::Unit;
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{Function, Inst, Opcode, Value};

/// Deletes an instruction that nothing needs. A debugger finds a cast's bits in its operand.
pub(crate) fn delete(func: &mut Function, inst: Inst) {
    if func.dfg.values_labels.is_some()
        && let Some(operand) = func.cast_operand(inst)
    {
        let result = func.result(inst);
        move_labels(func, result, operand);
    }
    func.layout.remove_inst(inst);
}

pub(crate) fn remove_unreachable_blocks(unit: &mut Unit<'_>) {
    unit.need_cfg();
    let mut next = unit.func.layout.entry_block();
    while let Some(block) = next {
        next = unit.func.layout.next_block(block);
        if !unit.cfg.is_reachable(block) {
            unit.func.layout.remove_block_and_insts(block);
            unit.journal.count(Rule::UnreachableBlock);
        }
    }
}

/// Deletes the pure instructions that nothing mentions: what a pass leaves behind when `sweep` is not selected.
pub(crate) fn remove_unused_instructions(unit: &mut Unit<'_>) {
    unit.need_cfg();
    let func = &mut *unit.func;
    let insts: Vec<Inst> = unit.cfg.rpo.iter().flat_map(|&block| func.layout.block_insts(block)).collect();
    let mut mentioned = SecondaryMap::<Value, bool>::new();
    for &inst in insts.iter().rev() {
        // An unused guard still holds `constants` back, and a second run must find it so too.
        if func.is_pure(inst)
            && func.opcode(inst) != Opcode::SelectSpectreGuard
            && !func.dfg.inst_results(inst).iter().any(|&result| mentioned[result])
        {
            delete(func, inst);
        } else {
            func.dfg.inst_values(inst).for_each(|value| mentioned[func.resolve(value)] = true);
        }
    }
    unit.instructions_changed();
}
