//! Tidies the control flow that deleting code leaves.

use crate::host::Inspect;
use crate::ir::{Edge, Ir};
use crate::rule::Rule;
use crate::transform::remove_dead_code;
use crate::unit::Unit;
use cranelift_codegen::ir::{Block, Opcode, Value};
use smallvec::SmallVec;

/// Turns a branch whose edges all end up alike into a jump. Says whether there were any.
///
/// Going backwards, and deleting each condition as it dies, lets nested diamonds collapse in one walk.
pub(super) fn remove_pointless_branches(unit: &mut Unit<'_>) -> bool {
    let mut changed = false;
    for block in unit.ir.blocks().to_vec().into_iter().rev() {
        let ir = &mut unit.ir;
        let Some(end) = common_end(ir, block) else { continue };
        if !unit.journal.permits() {
            continue;
        }
        let (first, args): (Edge, SmallVec<[Value; 8]>) =
            (ir.edge_from(block, 0), ir.edge_args(end).flatten().collect());
        ir.redirect_with(first, ir[end].to, &args);
        ir.jump_instead(first);
        unit.journal.count(Rule::SameEdges);
        let removed = ir.remove_dead_code();
        unit.journal.count_cleanup(Rule::DeadInstruction, removed.insts);
        unit.journal.count_cleanup(Rule::DeadParam, removed.params);
        changed = true;
    }
    remove_dead_code(unit);
    changed
}

fn common_end(ir: &Ir<'_>, block: Block) -> Option<Edge> {
    if !matches!(ir.opcode(ir.terminator(block)), Opcode::Brif | Opcode::BrTable) || ir.is_pinned(block) {
        return None;
    }
    let mut ends = ir.outgoing(block).map(|edge| skip_empty_blocks(ir, edge));
    let first = ends.next()?;
    ends.all(|end| ir[end].to == ir[first].to && ir.edge_args(end).eq(ir.edge_args(first))).then_some(first)
}

/// A block with a parameter or an instruction, such as a cast on a cold edge, is not empty.
fn skip_empty_blocks(ir: &Ir<'_>, mut edge: Edge) -> Edge {
    // Also ends the walk round an empty loop.
    const LONGEST_SKIP: usize = 8;
    for _ in 0..LONGEST_SKIP {
        let block = ir[edge].to;
        if ir.outgoing(block).len() != 1
            || ir.opcode(ir.first_inst(block)) != Opcode::Jump
            || ir.params(block).next().is_some()
        {
            break;
        }
        edge = ir.edge_from(block, 0);
    }
    edge
}

/// Appends each block to its only predecessor, if that jumps to it and is equally cold.
pub(super) fn merge_blocks(unit: &mut Unit<'_>) {
    let ir = &mut unit.ir;
    for block in ir.blocks().to_vec() {
        let &[edge] = ir.incoming(block) else { continue };
        if ir.opcode(ir[edge].branch) == Opcode::Jump
            && ir.is_marked_alike(block, ir[edge].from)
            && ir.params(block).next().is_none()
            && !ir.is_pinned(block)
            && unit.journal.permits()
        {
            ir.merge_into_predecessor(block);
            unit.journal.count(Rule::MergeBlock);
        }
    }
}
