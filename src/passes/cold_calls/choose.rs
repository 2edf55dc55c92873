//! Decides which values are saved round which calls.

use super::scopes::{Scope, Scopes, is_rare, scope_of};
use crate::analysis::invariance::is_rematerialized;
use crate::analysis::live_range::CallCrossings;
use crate::host::{Inspect, Map};
use crate::machine::{Bank, Registers};
use crate::unit::Unit;
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{Block, Inst, Opcode, Value};
use smallvec::SmallVec;

/// In a function of more instructions than this, the prologue is too small a part to matter.
pub(super) const LARGEST_LEAF: usize = 256;

/// A value, and the calls to save it round. Those of one block are together and in order.
pub(super) struct Saved {
    pub value: Value,
    pub bank: Bank,
    pub calls: Vec<Inst>,
}

pub(super) fn values_to_save(unit: &mut Unit<'_>, scopes: &Scopes) -> Vec<Saved> {
    let candidates = candidates(unit, scopes);
    let mut plan = rare_calls_crossed(unit, scopes, &candidates);
    keep_what_pays(unit, scopes, &mut plan);
    plan
}

/// The hot blocks that define or use `value`. An argument counts as used in the block that it is passed to as well.
fn hot_blocks<'a>(unit: &'a Unit<'_>, value: Value) -> impl Iterator<Item = Block> + 'a {
    let ir = &unit.ir;
    let blocks = unit.ir.uses(value).flat_map(|user| {
        [ir.block_of(user.inst)].into_iter().chain(ir.param_fed_by(user).map(|param| ir.def_block(param)))
    });
    let blocks = blocks.chain([ir.def_block(value)]);
    blocks.filter(|&block| !unit.ir.frequency().is_cold(block))
}

/// When registers run out, a spilled invariant costs only a load, so what inner loops define comes first.
fn candidates(unit: &Unit<'_>, scopes: &Scopes) -> Vec<(Value, Bank)> {
    let ir = &unit.ir;
    let entry = unit.ir.entry();
    let any_integers = unit.ir.loops().headers.iter().chain([&entry]).any(|&scope| scopes.saves(scope, Bank::Integer));
    let mut candidates = Vec::new();
    for value in ir.dfg.values().filter(|&value| unit.ir.use_count(value) > 0) {
        let Some(bank) = Bank::of(ir.ty(value)).filter(|&bank| any_integers || bank == Bank::Float) else { continue };
        let is_flag = ir.def(value).is_some_and(|inst| matches!(ir.opcode(inst), Opcode::Icmp | Opcode::Fcmp));
        if is_rematerialized(ir, value) || unit.target.is_half_a_pattern(ir, value) || is_flag && bank == Bank::Integer
        {
            continue;
        }
        let mut blocks = hot_blocks(unit, value);
        if blocks.any(|block| bank == Bank::Float || scopes.is_call_free(scope_of(unit, block))) {
            candidates.push((value, bank));
        }
    }
    candidates.sort_by_key(|&(value, _)| std::cmp::Reverse(unit.ir.loops().depth(ir.def_block(value))));
    candidates
}

fn rare_calls_crossed(unit: &mut Unit<'_>, scopes: &Scopes, candidates: &[(Value, Bank)]) -> Vec<Saved> {
    let calls = unit.target.calls(&unit.ir);
    let mut crossings = CallCrossings::new(&unit.ir, &calls);
    let budget = unit.ir.budget();
    let mut plan = Vec::new();
    for &(value, bank) in candidates {
        let Some(crossed) = crossings.of(&unit.ir, value, unit.ir.uses(value), budget) else {
            unit.journal.limit(format_args!("{value} and later values are not saved"));
            break;
        };
        // Saving at some of a scope's calls is no use, so each scope gets one verdict.
        let mut verdicts = Map::<Scope, bool>::default();
        let frequent: SmallVec<[Inst; 4]> = crossed.iter().copied().filter(|&call| !is_rare(unit, call)).collect();
        let mut calls = Vec::new();
        for &call in crossed {
            let scope = scope_of(unit, unit.ir.block_of(call));
            if !is_rare(unit, call) || !scopes.saves(scope, bank) {
                continue;
            }
            let pays = *verdicts.entry(scope).or_insert_with(|| {
                unit.ir.charge(frequent.len());
                unit.ir.is_within(budget) && pays_in(unit, value, scope, &frequent)
            });
            if pays {
                calls.push(call);
            }
        }
        if !calls.is_empty() {
            plan.push(Saved { value, bank, calls });
        }
    }
    plan
}

/// Whether the scope's hot path would keep `value` in a register if no rare call stood in the way.
fn pays_in(unit: &mut Unit<'_>, value: Value, scope: Scope, frequent_calls: &[Inst]) -> bool {
    let is_inside = |block| scope == unit.ir.entry() || unit.ir.loops().contains(scope, block);
    if let Some(block) = frequent_calls.iter().map(|&call| unit.ir.block_of(call)).find(|&block| is_inside(block)) {
        unit.journal
            .declined(format_args!("{value} is not saved round cold calls: it is spilled for the call in {block}"));
        return false;
    }
    // A value that only passes through a loop is best spilled once, before it.
    hot_blocks(unit, value).any(is_inside)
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
    let is_leaf =
        scopes.is_call_free(entry) && unit.ir.loops().headers.is_empty() && ir.dfg.num_insts() <= LARGEST_LEAF;
    let room = unit.target.resident_registers();
    let mut saved_at = SecondaryMap::<Inst, Registers>::new();
    plan.retain_mut(|Saved { value, bank, calls }| {
        let mut full = SmallVec::<[Scope; 2]>::new();
        for &call in calls.iter() {
            if saved_at[call][*bank] >= room[*bank] && !full.contains(&scope(call)) {
                full.push(scope(call));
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
