//! Checks that each Spectre guard still computes its condition.
//!
//! The passes let nothing that a branch shows reach a guard: see [`crate::analysis::speculation`]. This catches one
//! that has. A condition that has become a constant, or a choice among constants, is decided by branches alone.

use crate::host::Inspect;
use crate::ir::{Ir, Kind};
use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{Inst, Value};

/// The guards of the input whose condition is made of constants only. The front end has no use for those.
pub(super) struct Guards {
    idle: EntitySet<Inst>,
}

impl Guards {
    pub fn new(ir: &Ir<'_>) -> Self {
        let mut idle = EntitySet::new();
        idle.extend(idle_guards(ir));
        Self { idle }
    }

    pub fn are_intact(&self, ir: &Ir<'_>) -> bool {
        idle_guards(ir).into_iter().all(|guard| self.idle.contains(ir.original_inst(guard)))
    }
}

/// What the guards' conditions are made from, as far back as the values that the function is given, loads or counts up.
/// Those are returned apart too.
pub(super) fn sources_of_conditions(ir: &Ir<'_>) -> (EntitySet<Value>, Vec<Value>) {
    let mut pending: Vec<Value> = ir.unordered(Kind::SpectreGuard).map(|guard| ir.arg(guard, 0)).collect();
    let (mut slice, mut computed) = (EntitySet::new(), Vec::new());
    while let Some(value) = pending.pop() {
        if !slice.insert(value) {
            continue;
        }
        match ir.def(value) {
            Some(inst) if ir.is_pure(inst) && (ir.is_literal(value) || ir.args(inst).len() > 0) => {
                pending.extend(ir.args(inst));
            }
            None if ir.is_free_param(value) && !is_counted_up(ir, value) => {
                pending.extend(ir.inputs(value).filter_map(|(_, input)| input));
            }
            _ => computed.push(value),
        }
    }
    (slice, computed)
}

/// Whether a load that got this value from a store may be decided by branches alone, as those of `decided` are.
pub(super) fn may_be_constant(ir: &Ir<'_>, stored: Value, decided: &EntitySet<Value>) -> bool {
    const SEARCH_LIMIT: usize = 32;
    let mut sources = vec![stored];
    for next in 0..SEARCH_LIMIT {
        let Some(&value) = sources.get(next) else { break };
        match ir.def(value) {
            _ if ir.is_literal(value) || decided.contains(value) => {}
            Some(inst) if ir.is_pure(inst) && ir.args(inst).len() > 0 => sources.extend(ir.args(inst)),
            None if ir.is_free_param(value) && !is_counted_up(ir, value) => {
                sources.extend(ir.inputs(value).take(SEARCH_LIMIT).filter_map(|(_, input)| input));
            }
            _ => return false,
        }
    }
    true
}

fn idle_guards(ir: &Ir<'_>) -> Vec<Inst> {
    let (mut slice, mut computed) = sources_of_conditions(ir);
    while let Some(value) = computed.pop() {
        if slice.remove(value) {
            for user in ir.uses(value) {
                match ir.param_fed_by(user) {
                    Some(param) => computed.push(param),
                    None if ir.is_pure(user.inst) => computed.extend(ir.results(user.inst)),
                    None => {}
                }
            }
        }
    }
    ir.unordered(Kind::SpectreGuard).filter(|&guard| slice.contains(ir.arg(guard, 0))).collect()
}

/// A counter differs from one iteration to the next, though it is made of constants.
fn is_counted_up(ir: &Ir<'_>, param: Value) -> bool {
    ir.inputs(param).any(|(edge, input)| {
        ir.retreats(edge) && input.is_some_and(|input| ir.constant_sum(ir.uncast(input)).is_some())
    })
}
