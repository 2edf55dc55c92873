//! Keeps loads that feed vector lanes from crowding the float registers. It runs as a part of `retype`.
//!
//! Cranelift leaves loads where they are, but sinks the inserts that read them to the next store. So all the lanes
//! of a long run of gathers are live at once, each in a register of its own, and they spill. Storing each finished
//! vector to a scratch slot makes Cranelift build it there and then. One store is cheaper than a spill and a reload
//! for each lane.
//!
//! It is sound because nothing reads the slot. It costs a walk over each block that inserts a loaded lane.

use crate::host::{Flags, Inspect};
use crate::ir::{Ir, Kind};
use crate::rule::Rule;
use crate::unit::Unit;
use cranelift_codegen::ir::{Block, Inst, Opcode, types};

pub(crate) fn run(unit: &mut Unit<'_>) {
    let Some(pointer) = unit.target.pointer.filter(|_| unit.target.has_tables()) else { return };
    let ir = &unit.ir;
    let mut inserts: Vec<Inst> = ir.unordered(Kind::Vector).filter(|&inst| inserts_load(ir, inst)).collect();
    ir.sort(&mut inserts);
    let mut blocks: Vec<Block> = inserts.into_iter().map(|inst| ir.block_of(inst)).collect();
    blocks.dedup();
    let runs: Vec<Vec<Inst>> = blocks.into_iter().flat_map(|block| crowded_runs(unit, block)).collect();
    if runs.is_empty() || !unit.journal.permits() {
        return;
    }
    let slot = unit.ir.new_slot();
    for (offset, gather) in runs.into_iter().flat_map(|run| (0..).step_by(16).zip(run)) {
        let vector = unit.ir.result(gather);
        unit.ir.reserve_in_slot(slot, offset, types::I8X16);
        let mut at = unit.ir.after(gather);
        let address = at.slot_address(pointer, slot);
        at.store(Flags::TRUSTED, vector, address, offset as i32);
        unit.journal
            .did(Rule::AnchorGather, format_args!("{vector} is stored at once, so that its lanes do not spill"));
    }
}

fn inserts_load(ir: &Ir<'_>, inst: Inst) -> bool {
    ir.opcode(inst) == Opcode::Insertlane
        && ir.ty(ir.result(inst)).lane_type().is_float()
        && ir.def_by(ir.arg(inst, 1), Opcode::Load).is_some()
}

/// For each stretch between stores whose lanes do not fit the registers, the last insert of each vector.
fn crowded_runs(unit: &Unit<'_>, block: Block) -> Vec<Vec<Inst>> {
    const INTERLEAVED_GATHERS: usize = 8;
    let ir = &unit.ir;
    let (mut runs, mut gathers, mut inserts) = (Vec::new(), Vec::new(), 0);
    for inst in ir.insts(block) {
        if inserts_load(ir, inst) && unit.ir.use_count(ir.result(inst)) > 0 {
            inserts += 1;
            let continued = ir.uncast(ir.arg(inst, 0));
            match gathers.iter_mut().rev().take(INTERLEAVED_GATHERS).find(|gather| ir.result(**gather) == continued) {
                Some(gather) => *gather = inst,
                None => gathers.push(inst),
            }
        } else if ir.has_effect(inst) && ir.opcode(inst) != Opcode::Load {
            // Each vector also has a first lane, which is not inserted.
            let is_crowded = inserts + gathers.len() > unit.target.registers().float as usize;
            let run = std::mem::take(&mut gathers);
            runs.extend((is_crowded && inserts > run.len()).then_some(run));
            inserts = 0;
        }
    }
    runs
}
