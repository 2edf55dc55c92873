//! Moves invariant computations out of the hot part of loops with rare calls, and merges equal ones.
//!
//! Cranelift would do so later, and the results would then live across the calls unsaved. And once an invariant is
//! reloaded in the loop, Cranelift could no longer hoist what is computed from it.

use super::scopes::{Scopes, scope_of};
use crate::analysis::Map;
use crate::analysis::invariance::{floats_freely, outermost_left};
use crate::clif::{Inspect, replace_by};
use crate::machine::Bank;
use crate::rule::Rule;
use crate::unit::Unit;
use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{Block, Inst, InstructionData, Opcode, Type, Value};
use smallvec::SmallVec;

pub(super) fn invariants(unit: &mut Unit<'_>, scopes: &Scopes) {
    let saved_banks = banks_saved_in_loops(unit, scopes);
    if saved_banks.is_empty() || unit.loops.irreducible {
        return;
    }
    unit.need_dominators();
    let invariants = find(unit, &saved_banks);
    let wanted = choose(unit, &saved_banks, &invariants);
    let mut hoisted = Map::<(Block, InstructionData, Type), Value>::default();
    for (inst, preheader) in invariants.into_iter().filter(|&(inst, _)| wanted.contains(inst)) {
        let func = &mut *unit.func;
        let args: SmallVec<[Value; 3]> = func.args(inst).collect();
        func.dfg.inst_args_mut(inst).copy_from_slice(&args);
        let result = func.result(inst);
        let first = *hoisted.entry((preheader, func.dfg.insts[inst], func.ty(result))).or_insert(result);
        if first == result {
            let end = func.terminator(preheader);
            func.layout.remove_inst(inst);
            func.layout.insert_inst(inst, end);
        } else {
            replace_by(func, inst, first);
        }
        unit.journal.count(Rule::HoistInvariant);
        unit.instructions_changed();
    }
}

/// For each call-free loop that has saves in it or round it, whether they include integers.
fn banks_saved_in_loops(unit: &Unit<'_>, scopes: &Scopes) -> Map<Block, bool> {
    let mut saved = Map::<Block, bool>::default();
    let hot_loops = || unit.loops.headers.iter().filter(|&&header| !unit.frequency.is_cold(header));
    for &header in hot_loops().rev() {
        if scopes.is_call_free(header) && scopes.saves(header, Bank::Float) {
            *saved.entry(header).or_default() |= scopes.saves(header, Bank::Integer);
        }
        if let (Some(&integers), Some(parent)) = (saved.get(&header), unit.loops.parent(header)) {
            *saved.entry(parent).or_default() |= integers;
        }
    }
    for &header in hot_loops() {
        if let Some(&integers) = unit.loops.parent(header).and_then(|parent| saved.get(&parent)) {
            *saved.entry(header).or_default() |= integers;
        }
    }
    saved
}

/// The invariant instructions of those loops in reverse postorder, each with the block that it can move to.
fn find(unit: &Unit<'_>, loops: &Map<Block, bool>) -> Vec<(Inst, Block)> {
    let func = &*unit.func;
    let mut homes = Map::<Value, Block>::default();
    let mut invariants = Vec::new();
    for &block in &unit.cfg.rpo {
        if unit.frequency.is_cold(block) || !loops.contains_key(&scope_of(unit, block)) {
            continue;
        }
        for inst in func.layout.block_insts(block) {
            if !floats_freely(func, inst)
                || crate::safeguards::MovableLoads::is_at_risk(func, inst)
                || unit.rarities.movable_loads.binary_search(&inst).is_ok()
                || unit.uses.count(func.result(inst)) == 0
            {
                continue;
            }
            let home = |arg| homes.get(&arg).copied().unwrap_or_else(|| func.def_block(arg));
            let operand_homes: SmallVec<[Block; 3]> = func.args(inst).map(home).collect();
            let left = outermost_left(unit.loops, block, &operand_homes);
            if let Some(preheader) = left.and_then(|header| unit.dominators.idom(header)) {
                homes.insert(func.result(inst), preheader);
                invariants.push((inst, preheader));
            }
        }
    }
    invariants
}

/// Those that touch a bank that is saved, and whatever they are computed from.
fn choose(unit: &Unit<'_>, loops: &Map<Block, bool>, invariants: &[(Inst, Block)]) -> EntitySet<Inst> {
    let func = &*unit.func;
    let mut wanted = EntitySet::new();
    for &(inst, _) in invariants.iter().rev() {
        let integers_too = loops[&scope_of(unit, func.block_of(inst))];
        let mut values = func.args(inst).chain([func.result(inst)]);
        let is_saved = integers_too || values.any(|value| Bank::of(func.ty(value)) == Some(Bank::Float));
        if wanted.contains(inst) || is_saved && holds_a_register(unit, inst) {
            wanted.insert(inst);
            wanted.extend(func.args(inst).filter_map(|arg| func.def(arg)));
        }
    }
    wanted
}

/// A constant is made again at each use, and a comparison is lowered together with the branch or select on it.
fn holds_a_register(unit: &Unit<'_>, inst: Inst) -> bool {
    let func = &*unit.func;
    let result = func.result(inst);
    let is_fused = matches!(func.opcode(inst), Opcode::Icmp | Opcode::Fcmp)
        && !func.ty(result).is_vector()
        && unit.uses.of(result).any(|user| !matches!(func.opcode(user.inst), Opcode::Band | Opcode::Bor));
    !is_fused && !crate::analysis::invariance::is_rematerialized(func, result)
}
