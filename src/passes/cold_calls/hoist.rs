//! Moves invariant computations out of the hot part of loops with rare calls, and merges equal ones.
//!
//! Cranelift would do so later, and the results would then live across the calls unsaved. And once an invariant is
//! reloaded in the loop, Cranelift could no longer hoist what is computed from it.

use super::scopes::{Scopes, scope_of};
use crate::analysis::invariance::{Hoisting, is_rematerialized};
use crate::host::{Inspect, Map};
use crate::machine::Bank;
use crate::rule::Rule;
use crate::unit::Unit;
use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{Block, Inst, InstructionData, Opcode, Type, Value};

pub(super) fn invariants(unit: &mut Unit<'_>, scopes: Option<&Scopes>, fast_loops: &[Block]) {
    let saved_banks = banks_saved_in_loops(unit, scopes, fast_loops);
    if saved_banks.is_empty() {
        return;
    }
    let invariants = find(unit, &saved_banks);
    let wanted = choose(unit, &saved_banks, &invariants);
    let mut hoisted = Map::<(Block, InstructionData, Type), Value>::default();
    for (inst, preheader) in invariants.into_iter().filter(|&(inst, _)| wanted.contains(inst)) {
        let ir = &mut unit.ir;
        if !unit.journal.permits() {
            return;
        }
        // A constant may lie in a loop that its user leaves.
        let position = ir.terminator(preheader);
        for index in 0..ir.operands(inst).len() {
            if let Some(constant) = ir.def(ir.arg(inst, index)).filter(|&def| is_rematerialized(ir, ir.result(def)))
                && !ir.dominators().dominates(ir.block_of(constant), preheader)
            {
                ir.move_before(constant, ir.first_inst(ir.entry()));
            }
        }
        let result = ir.result(inst);
        let first = *hoisted.entry((preheader, ir.dfg.insts[inst], ir.ty(result))).or_insert(result);
        if first == result {
            ir.move_before(inst, position);
        } else {
            ir.replace_by(inst, first);
        }
        unit.journal.count(Rule::HoistInvariant);
    }
}

/// For each call-free loop that has saves in it or round it, whether they include integers.
fn banks_saved_in_loops(unit: &Unit<'_>, scopes: Option<&Scopes>, fast_loops: &[Block]) -> Map<Block, bool> {
    let mut saved: Map<Block, bool> = fast_loops.iter().map(|&header| (header, false)).collect();
    let hot_loops = || unit.ir.loops().headers.iter().filter(|&&header| !unit.ir.heat().is_cold(header));
    for &header in hot_loops().rev() {
        let Some(scopes) = scopes else { break };
        if scopes.is_call_free(header) && scopes.saves(header, Bank::Float) {
            *saved.entry(header).or_default() |= scopes.saves(header, Bank::Integer);
        }
        if let (Some(&integers), Some(parent)) = (saved.get(&header), unit.ir.loops().parent(header))
            && scopes.is_call_free(parent)
        {
            *saved.entry(parent).or_default() |= integers;
        }
    }
    for &header in hot_loops() {
        if let Some(&integers) = unit.ir.loops().parent(header).and_then(|parent| saved.get(&parent)) {
            *saved.entry(header).or_default() |= integers;
        }
    }
    saved
}

/// The invariant instructions of those loops in reverse postorder, each with the block that it can move to.
fn find(unit: &Unit<'_>, loops: &Map<Block, bool>) -> Vec<(Inst, Block)> {
    let ir = &unit.ir;
    let (mut hoisting, mut invariants) = (Hoisting::default(), Vec::new());
    for &block in ir.blocks() {
        if !ir.heat().is_cold(block) && loops.contains_key(&scope_of(unit, block)) {
            invariants.extend(ir.insts(block).filter_map(|inst| Some((inst, hoisting.visit(ir, inst)?))));
        }
    }
    invariants
}

/// Those that touch a bank that is saved, and whatever they are computed from.
fn choose(unit: &Unit<'_>, loops: &Map<Block, bool>, invariants: &[(Inst, Block)]) -> EntitySet<Inst> {
    let ir = &unit.ir;
    let mut wanted = EntitySet::new();
    for &(inst, _) in invariants.iter().rev() {
        let integers_too = loops[&scope_of(unit, ir.block_of(inst))];
        let mut values = ir.args(inst).chain([ir.result(inst)]);
        let is_saved = integers_too || values.any(|value| Bank::of(ir.ty(value)) == Some(Bank::Float));
        if wanted.contains(inst) || is_saved && holds_a_register(unit, inst) {
            wanted.insert(inst);
            wanted.extend(ir.args(inst).filter_map(|arg| ir.def(arg)));
        }
    }
    wanted
}

/// A constant is made again at each use, and a comparison is lowered together with the branch or select on it.
fn holds_a_register(unit: &Unit<'_>, inst: Inst) -> bool {
    let ir = &unit.ir;
    let result = ir.result(inst);
    let is_fused = matches!(ir.opcode(inst), Opcode::Icmp | Opcode::Fcmp)
        && !ir.ty(result).is_vector()
        && unit.ir.uses(result).any(|user| !matches!(ir.opcode(user.inst), Opcode::Band | Opcode::Bor));
    !is_fused && !is_rematerialized(ir, result)
}
