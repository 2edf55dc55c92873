//! Tidies the control flow that deleting code leaves. It reads only the edges and use counts of the analyses,
//! which deleting dead code does not change.

use crate::analysis::Map;
use crate::clif::{Inspect, jump_instead};
use crate::rewrite::{delete, remove_unreachable_blocks};
use crate::rule::Rule;
use crate::unit::Unit;
use cranelift_codegen::ir::{BlockCall, Function, Inst, InstructionData, Opcode, Value};

/// Turns a branch whose edges all end up alike into a jump. Says whether there were any.
///
/// Going backwards, and deleting each condition as it dies, lets nested diamonds collapse in one walk.
pub(super) fn remove_pointless_branches(unit: &mut Unit<'_>) -> bool {
    let before = unit.journal.rewrites;
    let mut lost_uses = Map::<Value, u32>::default();
    for &block in unit.cfg.rpo.iter().rev() {
        let func = &mut *unit.func;
        let branch = func.terminator(block);
        let Some(destination) = common_destination(func, branch) else { continue };
        let mut released = vec![func.arg(branch, 0)];
        jump_instead(func, branch, destination);
        unit.journal.count(Rule::SameEdges);
        while let Some(value) = released.pop() {
            let lost = lost_uses.entry(value).or_default();
            *lost += 1;
            let dead = |&inst: &Inst| !func.has_effect(inst) && func.only_result(inst).is_some();
            if let Some(inst) = func.def(value).filter(|_| *lost == unit.uses.count(value)).filter(dead) {
                released.extend(func.args(inst));
                delete(func, inst);
            }
        }
    }
    let changed = unit.journal.rewrites != before;
    if changed {
        unit.edges_changed();
        remove_unreachable_blocks(unit);
    }
    changed
}

fn common_destination(func: &Function, branch: Inst) -> Option<BlockCall> {
    if !matches!(func.opcode(branch), Opcode::Brif | Opcode::BrTable) {
        return None;
    }
    let (dfg, pool) = (&func.dfg, &func.dfg.value_lists);
    let mut ends = dfg.insts[branch]
        .branch_destination(&dfg.jump_tables, &dfg.exception_tables)
        .iter()
        .map(|&call| skip_empty_blocks(func, call));
    let first = ends.next()?;
    let args = |call: BlockCall| call.args(pool).map(|arg| arg.map_value(|value| func.resolve(value)));
    ends.all(|end| end.block(pool) == first.block(pool) && args(end).eq(args(first))).then_some(first)
}

/// A block with a parameter or an instruction, such as a cast on a cold edge, is not empty.
fn skip_empty_blocks(func: &Function, mut call: BlockCall) -> BlockCall {
    // Also ends the walk round an empty loop.
    const LONGEST_SKIP: usize = 8;
    for _ in 0..LONGEST_SKIP {
        let block = call.block(&func.dfg.value_lists);
        match func.dfg.insts[func.first_inst(block)] {
            InstructionData::Jump { destination, .. } if func.dfg.num_block_params(block) == 0 => call = destination,
            _ => break,
        }
    }
    call
}

/// Appends each block to its only predecessor, if that jumps to it and is equally cold.
pub(super) fn merge_blocks(unit: &mut Unit<'_>) {
    let func = &mut *unit.func;
    let before = unit.journal.rewrites;
    for &block in &unit.cfg.rpo {
        let &[edge] = unit.cfg.incoming(block) else { continue };
        let jump = unit.cfg.edge(edge).branch;
        let into = func.block_of(jump);
        if func.opcode(jump) != Opcode::Jump || func.layout.is_cold(block) != func.layout.is_cold(into) {
            continue;
        }
        func.layout.remove_inst(jump);
        while let Some(inst) = func.layout.first_inst(block) {
            func.layout.remove_inst(inst);
            func.layout.append_inst(inst, into);
        }
        func.layout.remove_block(block);
        unit.journal.count(Rule::MergeBlock);
    }
    if unit.journal.rewrites != before {
        unit.edges_changed();
    }
}
