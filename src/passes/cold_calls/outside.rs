//! Keeps the calls that are made outside a hot loop from spilling its float variables.
//!
//! The allocator gives a variable one place for its whole life. So if one call comes between a loop and the use of its sum,
//! the sum is stored and loaded in every iteration. This is live range splitting: such a value is stored once, and each use
//! outside the hot loops loads it.

use super::fallback::webs_of;
use super::frame::Frame;
use super::scopes::is_rare;
use crate::analysis::live_range::CallCrossings;
use crate::host::Inspect;
use crate::ir::{Ir, Kind, Use};
use crate::machine::Bank;
use crate::rule::Rule;
use crate::unit::Unit;
use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{Block, Value};

pub(super) fn split_variables(unit: &mut Unit<'_>, frame: &mut Frame) {
    let (ir, loops) = (&unit.ir, unit.ir.loops());
    if loops.headers.is_empty() || !ir.has_any(Kind::Call) {
        return;
    }
    let mut calls = unit.target.calls(ir);
    calls.retain(|&call| !is_rare(unit, call) && unit.target.survivors(ir, call).float == 0);
    let mut tight = EntitySet::new();
    tight.extend(
        loops.headers.iter().copied().filter(|&header| loops.is_innermost(header) && !ir.heat().is_cold(header)),
    );
    for &call in &calls {
        tight.remove(ir.region_of(ir.block_of(call)));
    }
    let mut params: Vec<Value> = tight.iter().flat_map(|header| ir.params(header)).collect();
    params.retain(|&param| Bank::of(ir.ty(param)) == Some(Bank::Float));
    if params.is_empty() || calls.is_empty() {
        return;
    }
    let (mut crossings, budget, mut plan) = (CallCrossings::new(ir, &calls), ir.budget(), Vec::new());
    for value in webs_of(ir, params).iter() {
        let outside: Vec<Use> =
            ir.uses(value).filter(|user| !tight.contains(ir.region_of(ir.block_of(user.inst)))).collect();
        let Some(crossed) = crossings.of(ir, value, outside.iter().copied(), budget) else {
            unit.journal.limit(format_args!("{value} and later variables are not split"));
            break;
        };
        if !crossed.is_empty() && !unit.target.is_half_a_pattern(ir, value) {
            plan.push((value, store_point(ir, value, &outside), outside));
        }
    }
    for (value, position, outside) in plan {
        if !unit.journal.permits() {
            return;
        }
        let ir = &mut unit.ir;
        let cell = frame.own_cell(ir, ir.ty(value));
        for user in outside {
            let reload = cell.load(ir, user.inst);
            ir.set_use(user, reload);
        }
        let position = match position {
            Some(block) => ir.first_inst(block),
            None => ir.point_after(value),
        };
        cell.store(ir, position, value);
        unit.journal
            .did(Rule::SaveAcrossCall, format_args!("{value} is in memory outside its loop, where it crosses a call"));
    }
}

/// The block by which the value leaves its loop for all these uses, if there is one.
fn store_point(ir: &Ir<'_>, value: Value, uses: &[Use]) -> Option<Block> {
    let header = ir.loops().innermost(ir.def_block(value))?;
    let (mut block, dominators) = (ir.block_of(uses[0].inst), ir.dominators());
    while let Some(above) = dominators.idom(block)
        && !ir.loops().contains(header, above)
    {
        ir.charge(1);
        block = above;
    }
    let is_exit = dominators.dominates(ir.def_block(value), block)
        && !ir.loops().contains(header, block)
        && ir.loops().depth(block) < ir.loops().depth(header)
        && !ir.loops().is_header(block);
    (is_exit && uses.iter().all(|user| dominators.dominates(block, ir.block_of(user.inst)))).then_some(block)
}
