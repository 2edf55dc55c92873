//! Saves a hot loop's float variables round the calls that are made outside it.
//!
//! The allocator gives a variable one place for its whole life. So if one call comes between a loop and the use of its sum,
//! the sum is stored and loaded in every iteration. Splitting the live range at the call costs only that call a spill.

use super::choose::Saved;
use super::fallback::webs_of;
use crate::analysis::live_range::CallCrossings;
use crate::host::Inspect;
use crate::ir::{Ir, Kind};
use crate::machine::Bank;
use crate::unit::Unit;
use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{Inst, Value};

/// A value that crosses more calls is saved only round the first, after which it is no part of the loop.
const MOST_CALLS: usize = 4;

pub(super) fn variables_to_save(unit: &mut Unit<'_>) -> Vec<Saved> {
    let (ir, loops) = (&unit.ir, unit.ir.loops());
    if loops.headers.is_empty() || !ir.has_any(Kind::Call) {
        return Vec::new();
    }
    let mut calls = unit.target.calls(ir);
    calls.retain(|&call| !super::scopes::is_rare(unit, call) && unit.target.survivors(ir, call).float == 0);
    let mut has_call = EntitySet::new();
    has_call.extend(calls.iter().map(|&call| ir.region_of(ir.block_of(call))));
    let mut params = Vec::new();
    for &header in &loops.headers {
        if loops.is_innermost(header) && !has_call.contains(header) && !ir.heat().is_cold(header) {
            params.extend(ir.params(header).filter(|&param| Bank::of(ir.ty(param)) == Some(Bank::Float)));
        }
    }
    if params.is_empty() || calls.is_empty() {
        return Vec::new();
    }
    let (mut crossings, budget, mut plan) = (CallCrossings::new(ir, &calls), ir.budget(), Vec::new());
    for value in webs_of(ir, params).iter() {
        let Some(crossed) = crossings.of(ir, value, ir.uses(value), budget) else {
            unit.journal.limit(format_args!("{value} and later variables are not saved"));
            break;
        };
        let calls = split_points(ir, value, crossed);
        if !calls.is_empty() && !unit.target.is_half_a_pattern(ir, value) {
            plan.push(Saved { value, bank: Bank::Float, calls });
        }
    }
    plan
}

/// None if the value passes through another loop with calls, before which it is best spilled once.
fn split_points(ir: &Ir<'_>, value: Value, crossed: &[Inst]) -> Vec<Inst> {
    let mut calls = crossed.to_vec();
    if calls.len() > MOST_CALLS {
        let first = calls.iter().copied().min_by(|&a, &b| ir.program_order(a, b)).expect("there are several");
        calls.retain(|&call| call == first || !ir.dominators().dominates(ir.block_of(first), ir.block_of(call)));
    }
    let can_split = |&call: &Inst| {
        let (block, home) = (ir.block_of(call), ir.def_block(value));
        !ir.opcode(call).is_terminator()
            && ir.loops().innermost(block).is_none_or(|header| ir.loops().contains(header, home))
    };
    if calls.len() <= MOST_CALLS && calls.iter().all(can_split) { calls } else { Vec::new() }
}
