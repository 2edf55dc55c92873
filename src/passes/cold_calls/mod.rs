//! `cold-calls`: saves floats round a cold call, so that they are not spilled on the hot path.
//!
//! No float register survives a call. When a loop has a call, however cold, the register allocator gives each float
//! that lives across it a stack slot, and stores and reloads it on every iteration.
//!
//! ```text
//! block2 cold:                 block2 cold:
//!     call fn0()                   store v1, slot
//!     jump block3        =>        call fn0()
//! block3:                          v2 = load.f64 slot
//!     ... v1 ...                   jump block3(v2)
//!                              block3(v3: f64):
//!                                  ... v3 ...
//! ```
//!
//! Now no value lives across the call. A pair of casts would not do, since Cranelift sinks the first past the
//! call. It is sound because the slot is new and its address goes nowhere, so each load reads what was just stored.

mod hoist;
mod save;

use crate::analysis::live_range::CallCrossings;
use crate::analysis::{Budget, Map};
use crate::clif::{Inspect, is_v128};
use crate::unit::Unit;
use cranelift_codegen::entity::{EntitySet, SecondaryMap};
use cranelift_codegen::ir::{Block, Function, Inst, Value, types};

/// A value, and the calls to save it round. Those of one block are together and in order.
struct Saved {
    value: Value,
    calls: Vec<Inst>,
}

pub(super) fn run(unit: &mut Unit<'_>) {
    let func = &*unit.func;
    if unit.hints.counts.is_empty() && !func.layout.blocks().any(|block| func.layout.is_cold(block)) {
        return;
    }
    unit.need_loops();
    if unit.loops.headers.is_empty() {
        return;
    }
    unit.need_uses();
    let Some(loops) = loops_with_cold_calls(unit) else { return };
    hoist::invariants(unit, &loops);
    let mut plan = choose(unit, &loops);
    if save::give_try_calls_landing_blocks(unit, &plan) {
        plan = choose(unit, &loops);
    }
    save::all(unit, &plan);
}

fn is_in_float_register(func: &Function, value: Value) -> bool {
    matches!(func.ty(value), types::F32 | types::F64) || is_v128(func.ty(value))
}

/// The hot loops whose own calls are all cold, and the loops round those.
fn loops_with_cold_calls(unit: &mut Unit<'_>) -> Option<EntitySet<Block>> {
    unit.uses.calls.iter().find(|&&call| unit.loops.depth(unit.func.block_of(call)) > 0)?;
    unit.need_frequency();
    let blocks = || unit.uses.calls.iter().map(|&call| unit.func.block_of(call));
    let (mut marked, mut spills_anyway) = (EntitySet::new(), EntitySet::new());
    spills_anyway.extend(
        blocks().filter(|&block| !unit.frequency.is_cold(block)).filter_map(|block| unit.loops.innermost(block)),
    );
    let headers = blocks().filter_map(|block| unit.frequency.hot_loop_round_cold(unit.loops, block));
    for header in headers.filter(|&header| !spills_anyway.contains(header)) {
        unit.loops.nest(header).find(|&header| !marked.insert(header));
    }
    (!marked.is_empty()).then_some(marked)
}

fn choose(unit: &mut Unit<'_>, loops: &EntitySet<Block>) -> Vec<Saved> {
    unit.need_uses();
    unit.need_frequency();
    let (func, frequency) = (&*unit.func, &*unit.frequency);
    let is_hot_in_loop = |block| !frequency.is_cold(block) && unit.loops.depth(block) > 0;
    let hot_blocks = |value| {
        let blocks = unit.uses.of(value).map(|user| func.block_of(user.inst)).chain([func.def_block(value)]);
        blocks.filter(move |&block| is_hot_in_loop(block))
    };
    // Cranelift makes a constant again where it is used.
    let is_candidate = |&value: &Value| {
        unit.uses.count(value) > 0
            && is_in_float_register(func, value)
            && func.literal(value).is_none()
            && !unit.target.is_half_a_pattern(func, value)
            && hot_blocks(value).next().is_some()
    };
    let mut candidates: Vec<Value> = func.dfg.values().filter(is_candidate).collect();
    // When registers run out, a spilled invariant costs only a load, so what inner loops define comes first.
    candidates.sort_by_key(|&value| std::cmp::Reverse(unit.loops.depth(func.def_block(value))));

    let mut crossings = CallCrossings::new(func, &unit.uses.calls);
    let mut budget = Budget::for_size(func.dfg.num_insts());
    let mut saved_at = SecondaryMap::<Inst, usize>::new();
    let mut plan = Vec::new();
    for value in candidates {
        let Some(crossed) = crossings.of(func, unit.cfg, value, unit.uses.of(value), &mut budget) else {
            unit.journal.limit(format_args!("{value} and later values are not saved"));
            break;
        };
        // Saving at some of a loop's calls is no use, so each loop gets one verdict.
        let mut refusals = Map::<Block, Option<Inst>>::default();
        for &call in crossed {
            let block = func.block_of(call);
            if let Some(header) = unit.loops.innermost(block)
                && (!frequency.is_cold(block) || saved_at[call] >= unit.target.float_registers())
            {
                refusals.insert(header, Some(call));
            }
        }
        let mut calls = Vec::new();
        for &call in crossed {
            let Some(header) =
                frequency.hot_loop_round_cold(unit.loops, func.block_of(call)).filter(|&header| loops.contains(header))
            else {
                continue;
            };
            // A value that only passes through a loop is best spilled once, before it.
            let refuse_if_idle = || {
                let is_busy = budget.spend(unit.uses.count(value) as usize).is_some()
                    && hot_blocks(value).any(|block| unit.loops.contains(header, block));
                (!is_busy).then_some(call)
            };
            match *refusals.entry(header).or_insert_with(refuse_if_idle) {
                None => calls.push(call),
                Some(obstacle) if !frequency.is_cold(func.block_of(obstacle)) => {
                    unit.journal.declined(format_args!(
                        "{value} is not saved in {}: it is spilled for the call in {}",
                        func.block_of(call),
                        func.block_of(obstacle)
                    ));
                }
                Some(_) => {}
            }
        }
        calls.iter().for_each(|&call| saved_at[call] += 1);
        plan.extend((!calls.is_empty()).then_some(Saved { value, calls }));
    }
    plan
}
