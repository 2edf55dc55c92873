//! Finds the loops that make the same trapping checks in every iteration.
//!
//! A check that can trap cannot be hoisted, since the loop might have ended or trapped before it. After a peeled
//! iteration it is redundant, and Cranelift removes it.

use super::guess::Guess;
use crate::analysis::invariance::is_invariant;
use crate::host::Inspect;
use crate::ir::{Ir, Kind};
use crate::transform::{Allowance, Copier};
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::Block;

/// A loop is peeled if it has no more than this many instructions for each check that it loses.
const SIZE_PER_CHECK: usize = 16;

/// The blocks of each loop to peel.
pub(super) fn choose(ir: &Ir<'_>, copied: &[Guess], allowance: &mut Allowance) -> Vec<Vec<Block>> {
    let loops = ir.loops();
    let mut checks = SecondaryMap::<Block, usize>::new();
    for check in ir.unordered(Kind::Check) {
        let block = ir.block_of(check);
        if let Some(header) = loops.innermost(block)
            && ir.args(check).all(|arg| is_invariant(ir, header, arg))
            && ir
                .predecessors(header)
                .all(|from| !loops.contains(header, from) || ir.dominators().dominates(block, from))
            && ir.is_within(allowance.budget)
        {
            checks[header] += 1;
        }
    }
    for guess in copied {
        checks[guess.header] = 0;
    }
    let mut bodies = Vec::new();
    for &header in loops.headers.iter().filter(|&&header| checks[header] > 0) {
        let (blocks, largest) = (loops.body(header), SIZE_PER_CHECK * checks[header]);
        if blocks.iter().flat_map(|&block| ir.insts(block)).nth(largest).is_none()
            && blocks[1..].iter().all(|&block| !loops.is_header(block))
            && !ir.is_cold(header)
            && Copier::can_copy_loop(ir, header)
            && allowance.spend_on(ir, blocks)
        {
            bodies.push(blocks.to_vec());
        }
    }
    bodies
}
