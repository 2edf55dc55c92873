//! Finds the loops that a dispatch hides.
//!
//! Go's WebAssembly makes every jump by way of one table, so every function is one loop. Threading it pays only where that
//! brings out a real loop, and one whose time is not spent in calls.

use crate::host::{Inspect, Set, is_call};
use crate::ir::{Edge, Ir};
use cranelift_codegen::ir::{Block, Function, Opcode};

/// A loop's blocks are walked again for each loop round it. A dispatch is seldom inside more than one other.
const DEEPEST: u32 = 8;

/// Whether the header branches on a parameter that comes round as a constant, and some cycle through it makes no call.
pub(super) fn hides_tight_loop(ir: &Ir<'_>, header: Block) -> bool {
    let func: &Function = ir;
    let branch = func.terminator(header);
    if !matches!(func.opcode(branch), Opcode::BrTable | Opcode::Brif) || ir.loops().depth(header) > DEEPEST {
        return false;
    }
    let Some((_, index)) = func.as_param(func.arg(branch, 0)).filter(|&(home, _)| home == header) else { return false };
    let state = |edge: Edge| ir.written_args(edge).nth(index).flatten();
    let is_computed = |edge: Edge| {
        state(edge).is_none_or(|state| {
            func.def(state).is_some_and(|def| !matches!(func.opcode(def), Opcode::Iconst | Opcode::Select))
        })
    };
    if ir.incoming(header).iter().any(|&edge| ir.retreats(edge) && is_computed(edge)) {
        return false;
    }
    // Where each edge leads in the end. Any other edge into the header can lead anywhere.
    let target = |edge: Edge| match state(edge).and_then(|state| func.literal(state)) {
        _ if ir[edge].to != header => ir[edge].to,
        Some(state) if func.opcode(branch) == Opcode::Brif => ir[ir.edge_from(header, u32::from(state == 0))].to,
        Some(state) if state + 1 < ir.outgoing(header).len() as u128 => ir[ir.edge_from(header, state as u32 + 1)].to,
        Some(_) => ir[ir.edge_from(header, 0)].to,
        None => header,
    };
    let is_tight = |block| {
        ir.loops().innermost(block) == Some(header)
            && func.layout.block_insts(block).all(|inst| !is_call(func.opcode(inst)))
    };

    // A depth-first search, for an edge to a block that is still on its path.
    let (mut seen, mut on_path, mut path) = (Set::default(), Set::default(), Vec::new());
    ir.charge(ir.loops().body(header).len());
    for &root in ir.loops().body(header) {
        let mut next = Some(root);
        loop {
            if let Some(block) = next {
                if on_path.contains(&block) {
                    return true;
                }
                if seen.insert(block) && is_tight(block) {
                    on_path.insert(block);
                    path.push((block, ir.outgoing(block)));
                }
            }
            let Some((block, edges)) = path.last_mut() else { break };
            next = edges.next().map(target);
            if next.is_none() {
                on_path.remove(block);
                path.pop();
            }
        }
    }
    false
}
