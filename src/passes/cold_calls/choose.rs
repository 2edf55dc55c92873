//! Decides which values are saved round which calls.

use super::scopes::{Scope, Scopes, is_rare, scope_of};
use crate::analysis::invariance::is_rematerialized;
use crate::analysis::live_range::CallCrossings;
use crate::host::{Inspect, Map, Set};
use crate::ir::Ir;
use crate::machine::{Bank, Registers};
use crate::unit::Unit;
use cranelift_codegen::entity::{EntitySet, SecondaryMap};
use cranelift_codegen::ir::{Block, Inst, Opcode, Value};
use std::cell::LazyCell;

/// A save is a store and a load, so at this rate a scope's machine code can double.
const INSTRUCTIONS_PER_SAVE: usize = 2;
/// Enough for every register round two calls.
const SAVES_FLOOR: usize = 64;
/// Two saves are under a tenth of the shortest call and loop.
const MOST_IDLE_SAVES: usize = 2;
/// How many uses are searched for one in each iteration. Many values may feed one parameter.
const USES: usize = 32;

/// A value, and the calls to save it round. Those of one block are together and in order.
pub(super) struct Saved {
    pub value: Value,
    pub bank: Bank,
    pub calls: Vec<Inst>,
}

/// Only `variables` are saved round the calls of a fallback.
pub(super) fn values_to_save(unit: &mut Unit<'_>, scopes: &Scopes, variables: &EntitySet<Value>) -> Vec<Saved> {
    let candidates = candidates(unit, scopes, variables);
    let mut plan = rare_calls_crossed(unit, scopes, &candidates, variables);
    keep_what_pays(unit, scopes, &mut plan);
    limit_idle_saves(&unit.ir, &mut plan);
    limit_growth(unit, &mut plan);
    plan
}

/// The hot blocks that define or use `value`. An argument counts as used in the block that it is passed to as well.
fn hot_blocks<'a>(unit: &'a Unit<'_>, value: Value) -> impl Iterator<Item = Block> + 'a {
    let ir = &unit.ir;
    let blocks = unit.ir.uses(value).flat_map(|user| {
        [ir.block_of(user.inst)].into_iter().chain(ir.param_fed_by(user).map(|param| ir.def_block(param)))
    });
    let blocks = blocks.chain([ir.def_block(value)]);
    blocks.filter(|&block| !unit.ir.heat().is_cold(block))
}

/// What the hot blocks of the scopes that save anything define or read.
fn values_in_scopes(unit: &Unit<'_>, scopes: &Scopes) -> EntitySet<Value> {
    let ir = &unit.ir;
    let (mut values, mut is_saving) =
        (EntitySet::with_capacity(ir.dfg.num_values()), SecondaryMap::<Block, bool>::new());
    for &block in ir.blocks() {
        let around = ir.loops().parent(block).unwrap_or(ir.entry());
        is_saving[block] = is_saving[around] || scopes.saves(block, Bank::Float);
        if is_saving[block] && !ir.heat().is_cold(block) {
            values.extend(ir.params(block));
            values.extend(ir.incoming(block).iter().flat_map(|&edge| ir.edge_args(edge).flatten()));
            values.extend(ir.outgoing(block).flat_map(|edge| ir.edge_args(edge).flatten()));
            for inst in ir.insts(block) {
                values.extend(ir.args(inst));
                values.extend(ir.results(inst).iter().copied().filter(|&result| ir.use_count(result) > 0));
            }
        }
    }
    values
}

/// When registers run out, a spilled invariant costs only a load, so what inner loops define comes first.
fn candidates(unit: &Unit<'_>, scopes: &Scopes, variables: &EntitySet<Value>) -> Vec<(Value, Bank)> {
    let ir = &unit.ir;
    let entry = unit.ir.entry();
    let any_integers = unit.ir.loops().headers.iter().chain([&entry]).any(|&scope| scopes.saves(scope, Bank::Integer));
    let (mut values, mut candidates) = (values_in_scopes(unit, scopes), Vec::new());
    values.extend(variables.iter());
    for value in values.iter() {
        let Some(bank) = Bank::of(ir.ty(value)) else { continue };
        let is_wanted = any_integers || bank == Bank::Float || variables.contains(value);
        if !is_wanted || ir.use_count(value) == 0 || is_brief(ir, scopes, value) {
            continue;
        }
        let is_flag = ir.def(value).is_some_and(|inst| matches!(ir.opcode(inst), Opcode::Icmp | Opcode::Fcmp));
        if is_rematerialized(ir, value) || unit.target.is_half_a_pattern(ir, value) || is_flag && bank == Bank::Integer
        {
            continue;
        }
        let mut blocks = hot_blocks(unit, value);
        if variables.contains(value)
            || blocks.any(|block| bank == Bank::Float || scopes.is_call_free(scope_of(unit, block)))
        {
            candidates.push((value, bank));
        }
    }
    candidates.sort_by_key(|&(value, _)| std::cmp::Reverse(unit.ir.loops().depth(ir.def_block(value))));
    candidates
}

/// Whether the value lives and dies in one block that has no rare call.
fn is_brief(ir: &Ir<'_>, scopes: &Scopes, value: Value) -> bool {
    let home = ir.def_block(value);
    !scopes.has_rare_call(home) && ir.uses(value).all(|user| ir.block_of(user.inst) == home)
}

fn rare_calls_crossed(
    unit: &mut Unit<'_>,
    scopes: &Scopes,
    candidates: &[(Value, Bank)],
    variables: &EntitySet<Value>,
) -> Vec<Saved> {
    let mut crossings = CallCrossings::new(&unit.ir, &scopes.calls);
    let budget = unit.ir.budget();
    let mut plan = Vec::new();
    for &(value, bank) in candidates {
        let Some(crossed) = crossings.of(&unit.ir, value, unit.ir.uses(value), budget) else {
            unit.journal.limit(format_args!("{value} and later values are not saved"));
            break;
        };
        let frequent = LazyCell::new(|| {
            scopes_round(
                &unit.ir,
                crossed.iter().filter(|&&call| !is_rare(unit, call)).map(|&call| unit.ir.block_of(call)),
            )
        });
        let used = LazyCell::new(|| scopes_round(&unit.ir, hot_blocks(unit, value)));
        let mut spilled_for = None;
        let mut calls = Vec::new();
        for &call in crossed {
            let scope = scope_of(unit, unit.ir.block_of(call));
            if is_rare(unit, call) && unit.ir.is_fallback(unit.ir.block_of(call)) {
                if variables.contains(value) && unit.ir.loops().contains(scope, unit.ir.def_block(value)) {
                    calls.push(call);
                }
                continue;
            }
            if !is_rare(unit, call) || !scopes.saves(scope, bank) {
                continue;
            }
            // Saving at some of a scope's calls is no use, and a value that only passes through a loop is best spilled
            // once, before it.
            if let Some(&block) = frequent.get(&scope) {
                spilled_for = Some(block);
            } else if used.contains_key(&scope) {
                calls.push(call);
            }
        }
        drop((frequent, used));
        if let Some(block) = spilled_for {
            unit.journal
                .declined(format_args!("{value} is not saved round cold calls: it is spilled for the call in {block}"));
        }
        if !calls.is_empty() {
            plan.push(Saved { value, bank, calls });
        }
    }
    plan
}

/// The scopes that hold any of the blocks, each with the first that it holds.
fn scopes_round(ir: &Ir<'_>, blocks: impl Iterator<Item = Block>) -> Map<Scope, Block> {
    let mut scopes = Map::default();
    for block in blocks {
        for scope in ir.loops().nest(block).chain([ir.entry()]) {
            if scopes.contains_key(&scope) {
                break;
            }
            ir.charge(1);
            scopes.insert(scope, block);
        }
    }
    scopes
}

/// Leaves a bank alone where its surviving registers will do, and saves no more values than there are registers.
fn keep_what_pays(unit: &Unit<'_>, scopes: &Scopes, plan: &mut Vec<Saved>) {
    let ir = &unit.ir;
    let scope = |call| scope_of(unit, ir.block_of(call));
    let mut live_across = SecondaryMap::<Inst, Registers>::new();
    let mut is_crowded = Map::<(Scope, Bank), bool>::default();
    for saved in plan.iter() {
        for &call in &saved.calls {
            live_across[call][saved.bank] += 1;
            if live_across[call][saved.bank] > unit.target.survivors(ir, call)[saved.bank] {
                is_crowded.insert((scope(call), saved.bank), true);
            }
        }
    }
    let entry = unit.ir.entry();
    let is_leaf = scopes.is_call_free(entry) && ir.regions().iter().all(|region| !region.is_loop);
    let room = unit.target.resident_registers();
    let mut saved_at = SecondaryMap::<Inst, Registers>::new();
    plan.retain_mut(|Saved { value, bank, calls }| {
        let mut full = Set::default();
        for &call in calls.iter() {
            if saved_at[call][*bank] >= room[*bank] {
                full.insert(scope(call));
            }
        }
        let varies =
            |scope| *bank == Bank::Integer && scope != entry && unit.ir.loops().contains(scope, ir.def_block(*value));
        calls.retain(|&call| {
            let scope = scope(call);
            !full.contains(&scope) && (is_leaf || is_crowded.contains_key(&(scope, *bank)) || varies(scope))
        });
        for &call in calls.iter() {
            saved_at[call][*bank] += 1;
        }
        !calls.is_empty()
    });
}

/// A call that its loop can avoid may be made every time. A value that only the other arm touches could then have stayed
/// in its spill slot, so those are saved only if they are few.
fn limit_idle_saves(ir: &Ir<'_>, plan: &mut Vec<Saved>) {
    let is_usual = |block| ir.loops().depth(block) > 0 && !ir.heat().is_cold(block) && !ir.is_guessed_arm(block);
    let is_read = |value| {
        ir.uses(value).take(USES).any(|user| ir.param_fed_by(user).is_none() && is_usual(ir.block_of(user.inst)))
    };
    let is_avoidable = |call| !ir.heat().is_cold(ir.block_of(call));
    let (mut idle_values, mut idle_at) = (EntitySet::new(), SecondaryMap::<Inst, usize>::new());
    for &Saved { value, ref calls, .. } in plan.iter().filter(|saved| saved.calls.iter().copied().any(is_avoidable)) {
        let is_made = ir.def(value).is_some() && ir.loops().depth(ir.def_block(value)) > 0;
        let mut successors = ir.uses(value).filter_map(|user| ir.param_fed_by(user)).take(2);
        if !is_made && !is_read(value) && !successors.any(is_read) {
            idle_values.insert(value);
            for &call in calls {
                idle_at[call] += 1;
            }
        }
    }
    for saved in plan.iter_mut().filter(|saved| idle_values.contains(saved.value)) {
        saved.calls.retain(|&call| !is_avoidable(call) || idle_at[call] <= MOST_IDLE_SAVES);
    }
    plan.retain(|saved| !saved.calls.is_empty());
}

/// Keeps the first values, for as long as each scope has no more saves than its own instructions can bear.
fn limit_growth(unit: &mut Unit<'_>, plan: &mut Vec<Saved>) {
    if plan.is_empty() {
        return;
    }
    let mut room = SecondaryMap::<Scope, usize>::new();
    for &block in unit.ir.blocks() {
        room[scope_of(unit, block)] += unit.ir.block_size(block);
    }
    let (mut saves, count) = (SecondaryMap::<Scope, usize>::new(), plan.len());
    plan.retain(|saved| {
        let scopes = || saved.calls.iter().map(|&call| scope_of(unit, unit.ir.block_of(call)));
        for scope in scopes() {
            saves[scope] += 1;
        }
        scopes().all(|scope| saves[scope] <= SAVES_FLOOR + room[scope] / INSTRUCTIONS_PER_SAVE)
    });
    if plan.len() < count {
        unit.journal
            .declined(format_args!("{} values are not saved: there would be too much cold code", count - plan.len()));
    }
}
