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
    let (mut maybe_dead, mut seen, mut needed) = (EntitySet::new(), EntitySet::new(), Vec::new());
    while let Some(value) = pending.pop() {
        if !seen.insert(value) {
            continue;
        }
        if soon_has_effect(ir, value) {
            needed.push(value);
            continue;
        }
        maybe_dead.insert(value);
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
            if maybe_dead.remove(input) {
                needed.push(input);
            }
        }
    }
    maybe_dead.iter().filter(|&value| ir.def(value).is_none()).collect()
}

/// Whether an effect reads the value, or reads what the first few of its earliest users in a row make of it.
fn soon_has_effect(ir: &Ir<'_>, mut value: Value) -> bool {
    const STEPS: usize = 8;
    const USES: usize = 8;
    for step in 0..STEPS {
        let mut next = None;
        for user in ir.uses(value).take(if step == 0 { usize::MAX } else { USES }) {
            if ir.param_fed_by(user).is_none() {
                if ir.has_effect(user.inst) {
                    return true;
                }
                next = ir.only_result(user.inst);
            }
        }
        let Some(next) = next else { break };
        value = next;
    }
    false
}
