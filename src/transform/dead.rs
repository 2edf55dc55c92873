//! Deleting what nothing needs.

use crate::host::Inspect;
use crate::ir::Ir;
use crate::rule::Rule;
use crate::unit::Unit;
use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::Value;

/// Deletes what the edits so far have cut off or left unused.
pub(crate) fn remove_dead_code(unit: &mut Unit<'_>) {
    let blocks = unit.ir.remove_unreachable_blocks();
    let removed = unit.ir.remove_dead_code();
    unit.ir.close_gaps();
    unit.journal.count_cleanup(Rule::UnreachableBlock, blocks);
    unit.journal.count_cleanup(Rule::DeadInstruction, removed.insts);
    unit.journal.count_cleanup(Rule::DeadParam, removed.params);
}

/// Also deletes what the input left unused, and the values that only feed one another round a loop.
pub(crate) fn remove_unneeded_values(unit: &mut Unit<'_>) {
    unit.ir.queue_unused_values();
    remove_dead_code(unit);
    let dead = dead_loop_params(&unit.ir);
    if dead.is_empty() {
        return;
    }
    for &param in &dead {
        unit.ir.remove_param(param);
    }
    unit.journal.count_cleanup(Rule::DeadParam, dead.len());
    remove_dead_code(unit);
}

/// Follows the loop parameters forward until an effect reads them, and then what is needed backward.
fn dead_loop_params(ir: &Ir<'_>) -> Vec<Value> {
    let mut pending: Vec<Value> = ir.loops().headers.iter().flat_map(|&header| ir.params(header)).collect();
    let (mut doubtful, mut seen, mut needed) = (EntitySet::new(), EntitySet::new(), Vec::new());
    while let Some(value) = pending.pop() {
        if !seen.insert(value) {
            continue;
        }
        if ir.uses(value).any(|user| ir.param_fed_by(user).is_none() && ir.has_effect(user.inst)) {
            needed.push(value);
            continue;
        }
        doubtful.insert(value);
        for user in ir.uses(value) {
            match ir.param_fed_by(user) {
                Some(param) => pending.push(param),
                None => pending.extend(ir.results(user.inst)),
            }
        }
    }
    while let Some(value) = needed.pop() {
        let operands = ir.def(value).into_iter().flat_map(|inst| ir.args(inst));
        for input in operands.chain(ir.inputs(value).filter_map(|(_, input)| input)) {
            if doubtful.remove(input) {
                needed.push(input);
            }
        }
    }
    doubtful.iter().filter(|&value| ir.def(value).is_none()).collect()
}
