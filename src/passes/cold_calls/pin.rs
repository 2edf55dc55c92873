//! Keeps invariant work that only cold blocks need in those blocks.
//!
//! Cranelift hoists it in front of the loop, and its results then take registers from the hot path. A load cannot
//! be hoisted, so the cold block reads the operands from a slot.

use super::frame::Frame;
use super::scopes::scope_of;
use crate::analysis::invariance::{Hoisting, is_rematerialized};
use crate::analysis::pressure::Pressure;
use crate::host::{Inspect, Map};
use crate::ir::Kind;
use crate::machine::{Bank, Registers};
use crate::rule::Rule;
use crate::unit::Unit;
use cranelift_codegen::entity::{EntitySet, SecondaryMap};
use cranelift_codegen::ir::{Block, Inst, Opcode, Value};

/// So many take about as long as a division.
const DEAR_INSTRUCTIONS: usize = 8;

/// The invariant instructions of one cold block.
struct ColdWork {
    block: Block,
    header: Block,
    insts: Vec<Inst>,
}

pub(super) fn cold_invariants(unit: &mut Unit<'_>, frame: &mut Frame) {
    let mut hoisted = SecondaryMap::<Block, Registers>::new();
    let work = find(unit, &mut hoisted);
    if work.is_empty() {
        return;
    }
    let pressure = Pressure::new(unit);
    let mut room = SecondaryMap::with_default(unit.target.resident_registers());
    for call in unit.target.calls(&unit.ir) {
        let scope = scope_of(unit, unit.ir.block_of(call));
        room[scope] = room[scope].min(unit.target.survivors(&unit.ir, call));
    }
    for ColdWork { block, header, insts } in work {
        let is_crowded =
            |bank| hoisted[header][bank] > 0 && pressure.of(header)[bank] + hoisted[header][bank] > room[header][bank];
        if Bank::ALL.into_iter().any(is_crowded) && unit.journal.permits() {
            reload_operands(unit, frame, block, header, &insts);
        }
    }
}

/// Keeps dear work under its condition, where only the passes have let Cranelift hoist it: a division, a root, or a good
/// part of an inlined body. The arm may never run, and the loop may be short.
pub(super) fn conditional_work(unit: &mut Unit<'_>, frame: &mut Frame) {
    let ir = &unit.ir;
    let has_division = ir.unordered(Kind::Division).any(|inst| ir.is_guessed_arm(ir.block_of(inst)));
    if !has_division && unit.inlining.is_none() {
        return;
    }
    let (mut hoisting, mut work) = (Hoisting::default(), Vec::new());
    for &block in ir.blocks() {
        let insts: Vec<Inst> = ir.insts(block).filter(|&inst| hoisting.visit(ir, inst).is_some()).collect();
        let is_new = |&inst: &Inst| ir.may_be_inlined(inst) && ir.inst_literal(inst).is_none();
        let is_dear = insts.iter().any(|&inst| ir.is_of_kind(inst, Kind::Division))
            || insts.iter().filter(|inst| is_new(inst)).count() >= DEAR_INSTRUCTIONS;
        let was_hoisted = insts.iter().any(|&inst| unit.hoisted_in_input.contains(ir.original_inst(inst)));
        if is_dear && !was_hoisted && ir.is_guessed_arm(block) {
            work.push(ColdWork { block, header: ir.region_of(block), insts });
        }
    }
    for ColdWork { block, header, insts } in work {
        if unit.journal.permits() {
            reload_operands(unit, frame, block, header, &insts);
        }
    }
}

/// Also counts, for each loop, the hoisted values that would live through it.
fn find(unit: &Unit<'_>, hoisted: &mut SecondaryMap<Block, Registers>) -> Vec<ColdWork> {
    let ir = &unit.ir;
    let (mut work, mut invariant, mut counted) = (Vec::new(), EntitySet::<Value>::new(), EntitySet::<Value>::new());
    let mut hoisting = Hoisting::default();
    for &block in ir.blocks() {
        let Some(header) = ir.hot_loop_round_cold(block) else { continue };
        if ir.is_fallback(block) {
            continue;
        }
        let mut insts = Vec::new();
        for inst in ir.insts(block) {
            if !matches!(ir.opcode(inst), Opcode::Icmp | Opcode::Fcmp) && hoisting.visit(ir, inst).is_some() {
                if ir.args(inst).any(|arg| !is_rematerialized(ir, arg)) {
                    invariant.insert(ir.result(inst));
                    insts.push(inst);
                }
                continue;
            }
            for operand in ir.values_read(inst) {
                if let Some(bank) = Bank::of(ir.ty(operand))
                    && invariant.contains(operand)
                    && ir.constant_sum(operand).is_none()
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
    let ir = &mut unit.ir;
    let mut reloads = Map::<Value, Value>::default();
    for &inst in insts {
        for index in 0..ir.dfg.inst_args(inst).len() {
            let operand = ir.arg(inst, index);
            let home = ir.def_block(operand);
            // The store goes where the value is defined, which had better be no hot loop.
            if ir.loops().depth(home) >= ir.loops().depth(header)
                || is_rematerialized(ir, operand)
                || Bank::of(ir.ty(operand)).is_none()
                || unit.target.is_half_a_pattern(ir, operand)
            {
                continue;
            }
            let cell = frame.home(ir, operand);
            let reload = *reloads.entry(operand).or_insert_with(|| cell.load(ir, inst));
            ir.set_operand(inst, index, reload);
        }
    }
    if !reloads.is_empty() {
        unit.journal.did(Rule::KeepInColdBlock, format_args!("what only {block} needs is not hoisted out of its loop"));
    }
}
