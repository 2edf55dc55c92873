//! `layout`: turns branches round, so that Cranelift keeps each loop in one piece.
//!
//! Cranelift lays out and optimises the second destination of a `brif` before the first. If that leaves a loop, the
//! code after the loop lands in its middle: every iteration jumps over it, and nothing is hoisted out of the rest.
//!
//! ```text
//! v2 = icmp slt v0, v1                =>    v3 = icmp sge v0, v1
//! brif v2, block_body, block_exit           brif v3, block_exit, block_body
//! ```
//!
//! With a profile, the usual arm of any other branch is made the one that falls through. So is the arm that stays in a
//! fast copy.
//!
//! It is sound because the condition and the destinations are both swapped. It costs one look at each block of a loop.

use crate::analysis::invariance::leaves_loop_too_early;
use crate::host::{Inspect, is_call};
use crate::ir::{Edge, Ir};
use crate::machine::Tier;
use crate::rule::Rule;
use crate::unit::Unit;
use cranelift_codegen::ir::condcodes::{CondCode, IntCC};
use cranelift_codegen::ir::{Block, Inst, InstructionData, Opcode, Value, types};

/// Nearer to even odds, the order is of no account.
const USUAL_RATIO: f64 = 2.0;

pub(crate) fn run(unit: &mut Unit<'_>) {
    let ir = &unit.ir;
    let blocks: Vec<Block> = ir
        .blocks()
        .iter()
        .copied()
        .filter(|&block| {
            leaves_loop_too_early(ir, block) && !may_retry(ir, block)
                || puts_usual_arm_last(ir, block)
                || splits_fast_copy(ir, block)
        })
        .collect();
    for block in blocks {
        if let Some(opposite) = opposite(unit, unit.ir.terminator(block))
            && unit.journal.permits()
        {
            unit.ir.invert_branch(block, opposite);
            unit.journal.count(Rule::InvertBranch);
        }
    }
}

/// Whether an inner loop's body is one block with a call, as when it collects garbage and allocates again. Its exit may well be the
/// usual way, and turning it would spill the outer loop's floats there.
fn may_retry(ir: &Ir<'_>, block: Block) -> bool {
    let body = ir[ir.edge_from(block, 0)].to;
    ir.loops().depth(block) > 1
        && ir.count(block).is_none()
        && ir.incoming(body).len() == 1
        && ir.successors(body).any(|to| ir.loops().innermost(block) == Some(to))
        && ir.insts(body).any(|inst| is_call(ir.opcode(inst)))
}

/// Whether a part of the fallback would follow the block, though the side exit to it is cold.
fn splits_fast_copy(ir: &Ir<'_>, block: Block) -> bool {
    if ir.opcode(ir.terminator(block)) != Opcode::Brif || ir.heat().is_cold(block) || ir.is_pinned(block) {
        return false;
    }
    let [first, second] = [0, 1].map(|slot| ir[ir.edge_from(block, slot)].to);
    let is_side_exit = ir.is_out_of_line(second) && ir.successors(second).any(|to| ir.is_fallback(to));
    is_side_exit && !ir.heat().is_cold(first)
}

fn puts_usual_arm_last(ir: &Ir<'_>, block: Block) -> bool {
    if !ir.has_edge_counts() || ir.opcode(ir.terminator(block)) != Opcode::Brif || ir.is_pinned(block) {
        return false;
    }
    let arms = [0, 1].map(|slot| ir.edge_from(block, slot));
    let is_movable = |arm: Edge| {
        let to = ir[arm].to;
        ir.incoming(to).len() == 1 && !ir.heat().is_cold(to) && ir.region_of(to) == ir.region_of(block)
    };
    matches!(arms.map(|arm| ir.edge_count(arm)), [Some(first), Some(second)] if first > USUAL_RATIO * second)
        && arms.into_iter().all(is_movable)
}

/// The opposite of a branch's condition, where that costs no more.
fn opposite(unit: &mut Unit<'_>, branch: Inst) -> Option<Value> {
    let ir = &mut unit.ir;
    let condition = ir.arg(branch, 0);
    let tested = ir.unextended(condition);
    let test = ir.def(tested).map(|def| ir.dfg.insts[def]);
    let is_wide = ir.ty(condition) == types::I128;
    let mut at = ir.before(branch);
    match test {
        Some(InstructionData::IntCompare { cond, args: [a, b], .. }) => Some(at.icmp(cond.complement(), a, b)),
        // Only x86-64 lowers every unordered comparison.
        Some(InstructionData::FloatCompare { cond, args: [a, b], .. }) => {
            unit.target.tiers().all(Tier::is_x64).then(|| at.fcmp(cond.complement(), a, b))
        }
        _ if is_wide => None,
        _ => Some(at.icmp_with(IntCC::Equal, condition, 0)),
    }
}
