//! Keeps loads that feed vector lanes from crowding the float registers.
//!
//! Cranelift leaves loads where they are, but sinks the inserts that read them to the next store. So all the lanes
//! of a long run of gathers are live at once, each in a register of its own, and they spill. Storing each finished
//! vector to a scratch slot makes Cranelift build it there and then. One store is cheaper than a spill and a reload
//! for each lane.

use crate::clif::{Inspect, before};
use crate::rule::Rule;
use crate::unit::Unit;
use cranelift_codegen::cursor::Cursor;
use cranelift_codegen::ir::{Block, Function, Inst, InstBuilder, MemFlagsData, Opcode, StackSlotData, StackSlotKind};

pub(super) fn run(unit: &mut Unit<'_>) {
    let Some(pointer) = unit.target.pointer.filter(|_| unit.target.has_tables()) else { return };
    let func = &*unit.func;
    let inserts =
        unit.uses.vectors.iter().filter(|&&inst| func.layout.inst_block(inst).is_some() && inserts_load(func, inst));
    let mut blocks: Vec<Block> = inserts.map(|&inst| func.block_of(inst)).collect();
    blocks.dedup();
    let runs: Vec<Vec<Inst>> = blocks.into_iter().flat_map(|block| crowded_runs(unit, block)).collect();
    let Some(longest) = runs.iter().map(Vec::len).max() else { return };
    let slot =
        unit.func.create_sized_stack_slot(StackSlotData::new(StackSlotKind::ExplicitSlot, 16 * longest as u32, 4));
    for (offset, gather) in runs.into_iter().flat_map(|run| (0..).step_by(16).zip(run)) {
        let vector = unit.func.result(gather);
        let mut at = before(unit.func, gather).after_inst(gather);
        let address = at.ins().stack_addr(pointer, slot, offset);
        at.ins().store(MemFlagsData::trusted(), vector, address, 0);
        unit.journal
            .did(Rule::AnchorGather, format_args!("{vector} is stored at once, so that its lanes do not spill"));
    }
    unit.instructions_changed();
}

fn inserts_load(func: &Function, inst: Inst) -> bool {
    func.opcode(inst) == Opcode::Insertlane
        && func.ty(func.result(inst)).lane_type().is_float()
        && func.def_by(func.arg(inst, 1), Opcode::Load).is_some()
}

/// For each stretch between stores whose lanes do not fit the registers, the last insert of each vector.
fn crowded_runs(unit: &Unit<'_>, block: Block) -> Vec<Vec<Inst>> {
    const INTERLEAVED_GATHERS: usize = 8;
    let func = &*unit.func;
    let (mut runs, mut gathers, mut inserts) = (Vec::new(), Vec::new(), 0);
    for inst in func.layout.block_insts(block) {
        if inserts_load(func, inst) && unit.uses.count(func.result(inst)) > 0 {
            inserts += 1;
            let continued = func.uncast(func.arg(inst, 0));
            match gathers.iter_mut().rev().take(INTERLEAVED_GATHERS).find(|gather| func.result(**gather) == continued) {
                Some(gather) => *gather = inst,
                None => gathers.push(inst),
            }
        } else if func.has_effect(inst) && func.opcode(inst) != Opcode::Load {
            // Each vector also has a first lane, which is not inserted.
            let is_crowded = inserts + gathers.len() > unit.target.registers().float as usize;
            let run = std::mem::take(&mut gathers);
            runs.extend((is_crowded && inserts > run.len()).then_some(run));
            inserts = 0;
        }
    }
    runs
}
