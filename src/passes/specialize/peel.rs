//! Finds the loops that make the same trapping checks in every iteration.
//!
//! A check that can trap cannot be hoisted, since the loop might have ended or trapped before it. After a peeled
//! iteration it is redundant, and Cranelift removes it.

use super::plan::Plan;
use crate::analysis::invariance::is_invariant;
use crate::host::Inspect;
use crate::ir::{Ir, Kind};
use crate::transform::{Allowance, Copier, Copies};
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::Block;

/// A loop is peeled if it has no more than this many instructions for each check that it loses.
const SIZE_PER_CHECK: usize = 16;
/// Each check is compared with each edge into the header.
const MOST_EDGES: usize = 16;

/// The blocks of each loop to peel.
pub(super) fn choose(ir: &Ir<'_>, copied: &[Plan], allowance: &mut Allowance) -> Vec<Vec<Block>> {
    let loops = ir.loops();
    let mut checks = SecondaryMap::<Block, usize>::new();
    for check in ir.unordered(Kind::Check) {
        let block = ir.block_of(check);
        if let Some(header) = loops.innermost(block)
            && ir.incoming(header).len() <= MOST_EDGES
            && ir.args(check).all(|arg| is_invariant(ir, header, arg))
            && ir.back_edges(header).iter().all(|&edge| ir.dominators().dominates(block, ir[edge].from))
        {
            checks[header] += 1;
        }
    }
    for plan in copied {
        checks[ir.region_of(plan.start)] = 0;
    }
    let mut bodies = Vec::new();
    for &header in loops.headers.iter().filter(|&&header| checks[header] > 0) {
        let blocks = loops.body(header);
        let size = || blocks.iter().map(|&block| ir.block_size(block)).sum::<usize>();
        if loops.is_innermost(header)
            && size() <= SIZE_PER_CHECK * checks[header]
            && !ir.heat().is_cold(header)
            && Copier::can_copy_loop(ir, header)
            && allowance.spend(ir, &Copies::whole(ir, blocks, size()))
        {
            bodies.push(blocks.to_vec());
        }
    }
    bodies
}
