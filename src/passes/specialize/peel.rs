//! Peels the first iteration of a loop that makes the same trapping checks in every one.
//!
//! A check that can trap cannot be hoisted, since the loop might have ended or trapped before it. After a peeled
//! iteration it is redundant, and Cranelift removes it.

use super::guess::Guess;
use super::is_copyable;
use crate::analysis::invariance::is_invariant;
use crate::host::{Inspect, Set};
use crate::ir::{Edge, Ir, Kind};
use crate::transform::{Allowance, Copier};
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::Block;

/// A loop is peeled if it has no more than this many instructions for each check that it loses.
const SIZE_PER_CHECK: usize = 16;

pub(super) struct Body {
    /// The header first.
    pub blocks: Vec<Block>,
    back_edges: Vec<Edge>,
}

pub(super) fn choose(ir: &Ir<'_>, copied: &[Guess], allowance: &mut Allowance) -> Vec<Body> {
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
            && is_copyable(ir, header)
            && allowance.spend_on(ir, blocks)
        {
            let back_edges = ir.incoming(header).iter().copied().filter(|&edge| loops.contains(header, ir[edge].from));
            bodies.push(Body { blocks: blocks.to_vec(), back_edges: back_edges.collect() });
        }
    }
    bodies
}

pub(super) fn first_iteration(ir: &mut Ir<'_>, copier: &mut Copier, body: &Body) {
    let header = body.blocks[0];
    let entries = super::entries(ir, header, &body.back_edges);
    let into_header: Set<Edge> = ir.incoming(header).iter().copied().collect();
    copier.copy(ir, &body.blocks, |edge| into_header.contains(&edge));
    for edge in entries {
        ir.redirect(edge, copier.block(header));
    }
}
