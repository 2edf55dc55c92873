//! Keeps invariant work that only cold blocks need in those blocks.
//!
//! Cranelift hoists it in front of the loop, and its results then take registers from the hot path. A load cannot
//! be hoisted, so the cold block reads the operands from a slot.

use super::frame::Frame;
use super::scopes::scope_of;
use crate::analysis::Map;
use crate::analysis::invariance::{floats_freely, is_rematerialized};
use crate::analysis::pressure::Pressure;
use crate::clif::Inspect;
use crate::machine::{Bank, Registers};
use crate::rule::Rule;
use crate::unit::Unit;
use cranelift_codegen::entity::{EntitySet, SecondaryMap};
use cranelift_codegen::ir::{Block, Inst, Opcode, Value};

/// The invariant instructions of one cold block.
struct ColdWork {
    block: Block,
    header: Block,
    insts: Vec<Inst>,
}

pub(super) fn cold_invariants(unit: &mut Unit<'_>, frame: &mut Frame) {
    unit.need_frequency();
    let mut hoisted = SecondaryMap::<Block, Registers>::new();
    let work = find(unit, &mut hoisted);
    if work.is_empty() {
        return;
    }
    unit.need_uses();
    let pressure = Pressure::new(unit);
    let mut room = SecondaryMap::with_default(unit.target.resident_registers());
    for &call in &unit.uses.calls {
        let scope = scope_of(unit, unit.func.block_of(call));
        room[scope] = room[scope].min(unit.target.survivors(unit.func, call));
    }
    for ColdWork { block, header, insts } in work {
        let is_crowded =
            |bank| hoisted[header][bank] > 0 && pressure.of(header)[bank] + hoisted[header][bank] > room[header][bank];
        if Bank::ALL.into_iter().any(is_crowded) {
            reload_operands(unit, frame, block, header, &insts);
        }
    }
}

/// Also counts, for each loop, the hoisted values that would live through it.
fn find(unit: &Unit<'_>, hoisted: &mut SecondaryMap<Block, Registers>) -> Vec<ColdWork> {
    let func = &*unit.func;
    let (mut work, mut invariant, mut counted) = (Vec::new(), EntitySet::<Value>::new(), EntitySet::<Value>::new());
    for &block in &unit.cfg.rpo {
        let Some(header) = unit.frequency.hot_loop_round_cold(unit.loops, block) else { continue };
        let is_outside = |value| !unit.loops.contains(header, func.def_block(value));
        let mut insts = Vec::new();
        for inst in func.layout.block_insts(block) {
            let is_fixed = |arg| invariant.contains(arg) || is_outside(arg) || is_rematerialized(func, arg);
            let is_compare = matches!(func.opcode(inst), Opcode::Icmp | Opcode::Fcmp);
            if floats_freely(func, inst) && !is_compare && func.args(inst).all(is_fixed) {
                if func.args(inst).any(|arg| !is_rematerialized(func, arg)) {
                    invariant.insert(func.result(inst));
                    insts.push(inst);
                }
                continue;
            }
            for operand in func.dfg.inst_values(inst).map(|operand| func.resolve(operand)) {
                if let Some(bank) = Bank::of(func.ty(operand))
                    && invariant.contains(operand)
                    && func.constant_sum(operand).is_none()
                    && counted.insert(operand)
                {
                    hoisted[header][bank] += 1;
                }
            }
        }
        if !insts.is_empty() {
            work.push(ColdWork { block, header, insts });
        }
    }
    work
}

fn reload_operands(unit: &mut Unit<'_>, frame: &mut Frame, block: Block, header: Block, insts: &[Inst]) {
    let func = &mut *unit.func;
    let mut reloads = Map::<Value, Value>::default();
    for &inst in insts {
        for index in 0..func.dfg.inst_args(inst).len() {
            let operand = func.arg(inst, index);
            let home = func.def_block(operand);
            // The store goes where the value is defined, which had better be no hot loop.
            if unit.loops.depth(home) >= unit.loops.depth(header)
                || is_rematerialized(func, operand)
                || Bank::of(func.ty(operand)).is_none()
                || unit.target.is_half_a_pattern(func, operand)
            {
                continue;
            }
            let Some(cell) = frame.home(func, operand) else { continue };
            let reload = *reloads.entry(operand).or_insert_with(|| cell.load(func, inst));
            func.dfg.inst_args_mut(inst)[index] = reload;
        }
    }
    if !reloads.is_empty() {
        unit.journal.did(Rule::KeepInColdBlock, format_args!("what only {block} needs is not hoisted out of its loop"));
        unit.instructions_changed();
    }
}
