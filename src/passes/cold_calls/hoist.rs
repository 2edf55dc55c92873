//! Moves invariant float computations out of loops with cold calls.
//!
//! Cranelift would hoist them later, and they would then live across the calls unsaved. And once an invariant is
//! reloaded in the loop, Cranelift could no longer hoist what is computed from it.

use super::is_in_float_register;
use crate::analysis::Map;
use crate::clif::Inspect;
use crate::rule::Rule;
use crate::unit::Unit;
use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{Block, Inst, Value};

/// How many loops an instruction is moved out of.
const HOIST_LIMIT: usize = 8;

pub(super) fn invariants(unit: &mut Unit<'_>, loops: &EntitySet<Block>) {
    let touches_floats = |unit: &Unit<'_>, inst| {
        let func = &*unit.func;
        func.inst_literal(inst).is_none()
            && func.args(inst).chain(func.only_result(inst)).any(|value| is_in_float_register(func, value))
    };
    let in_marked_loop =
        |&&block: &&Block| unit.loops.nest(block).take(HOIST_LIMIT).any(|header| loops.contains(header));
    let insts = unit.cfg.rpo.iter().filter(in_marked_loop).flat_map(|&block| unit.func.layout.block_insts(block));
    let is_used = |inst| unit.func.only_result(inst).is_some_and(|result| unit.uses.count(result) > 0);
    let movable = insts.filter(|&inst| unit.func.is_pure(inst) && is_used(inst));
    let movable: Vec<Inst> = movable.collect();
    if unit.loops.irreducible || !movable.iter().any(|&inst| touches_floats(unit, inst)) {
        return;
    }
    unit.need_dominators();
    let func = &*unit.func;
    let mut homes = Map::<Value, Block>::default();
    for &inst in &movable {
        let home = |arg| homes.get(&arg).copied().unwrap_or_else(|| func.def_block(arg));
        let is_invariant = |&header: &Block| func.args(inst).all(|arg| !unit.loops.contains(header, home(arg)));
        let outermost = unit.loops.nest(func.block_of(inst)).take(HOIST_LIMIT).take_while(is_invariant).last();
        // The pinned register is the one input that no operand shows.
        let reads_state = func.dfg.inst_args(inst).is_empty() && func.inst_literal(inst).is_none();
        if let Some(preheader) = outermost.filter(|_| !reads_state).and_then(|header| unit.dominators.idom(header)) {
            homes.insert(func.result(inst), preheader);
        }
    }
    let mut moving = EntitySet::new();
    for &inst in movable.iter().rev().filter(|&&inst| homes.contains_key(&func.result(inst))) {
        if touches_floats(unit, inst) || moving.contains(inst) {
            moving.insert(inst);
            moving.extend(func.args(inst).filter(|arg| homes.contains_key(arg)).filter_map(|arg| func.def(arg)));
        }
    }
    for inst in movable.into_iter().filter(|&inst| moving.contains(inst)) {
        let end = unit.func.terminator(homes[&unit.func.result(inst)]);
        unit.func.layout.remove_inst(inst);
        unit.func.layout.insert_inst(inst, end);
        unit.journal.count(Rule::HoistInvariant);
        unit.instructions_changed();
    }
}
