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
//! It is sound because the condition and the destinations are both swapped. It costs one look at each block of a loop.

use crate::clif::{Inspect, before};
use crate::machine::Tier;
use crate::rule::Rule;
use crate::unit::Unit;
use cranelift_codegen::ir::condcodes::{CondCode, IntCC};
use cranelift_codegen::ir::{Block, Inst, InstBuilder, InstructionData, Opcode, Value, types};

pub(super) fn run(unit: &mut Unit<'_>) {
    unit.need_loops();
    for index in 0..unit.cfg.rpo.len() {
        let block = unit.cfg.rpo[index];
        let branch = unit.func.terminator(block);
        if leaves_loop_too_early(unit, block)
            && let Some(opposite) = opposite(unit, branch)
            && let InstructionData::Brif { arg, blocks, .. } = &mut unit.func.dfg.insts[branch]
        {
            *arg = opposite;
            blocks.swap(0, 1);
            unit.journal.count(Rule::InvertBranch);
        }
    }
    if unit.journal.rewrites > 0 {
        unit.edges_changed();
    }
}

fn leaves_loop_too_early(unit: &Unit<'_>, block: Block) -> bool {
    let Some(header) = unit.loops.innermost(block) else { return false };
    let InstructionData::Brif { blocks, .. } = unit.func.dfg.insts[unit.func.terminator(block)] else { return false };
    let [first, second] = blocks.map(|call| call.block(&unit.func.dfg.value_lists));
    first != header
        && unit.loops.contains(header, first)
        && !unit.loops.contains(header, second)
        && unit.cfg.order(second) > unit.cfg.order(block)
        && !unit.func.layout.is_cold(first)
}

/// The opposite of a branch's condition, where that costs no more.
fn opposite(unit: &mut Unit<'_>, branch: Inst) -> Option<Value> {
    let func = &mut *unit.func;
    let condition = func.arg(branch, 0);
    let tested = func.def_by(condition, Opcode::Uextend).map_or(condition, |extend| func.arg(extend, 0));
    let test = func.def(tested).map(|def| func.dfg.insts[def]);
    let is_wide = func.ty(condition) == types::I128;
    let mut at = before(func, branch);
    match test {
        Some(InstructionData::IntCompare { cond, args: [a, b], .. }) => Some(at.ins().icmp(cond.complement(), a, b)),
        // Only x86-64 lowers every unordered comparison.
        Some(InstructionData::FloatCompare { cond, args: [a, b], .. }) => {
            unit.target.tiers().all(Tier::is_x64).then(|| at.ins().fcmp(cond.complement(), a, b))
        }
        _ if is_wide => None,
        _ => Some(at.ins().icmp_imm_u(IntCC::Equal, condition, 0)),
    }
}
