//! The one model of Cranelift's loop-invariant code motion (LICM).
//!
//! Its optimiser takes an instruction that [floats freely](Inspect::floats_freely) out of every loop that defines none of
//! its operands, and makes a constant again wherever it is used. [`Hoisting`] says so for many instructions, and
//! [`is_invariant`] for one.

use crate::host::{Inspect, Map};
use crate::ir::{Ir, Loops};
use cranelift_codegen::ir::{Block, Inst, Opcode, Value};
use smallvec::SmallVec;

/// How many loops an instruction is followed out of.
pub(crate) const HOIST_LIMIT: usize = 8;
/// How many values [`is_invariant`] looks at.
const EXPRESSION_LIMIT: usize = 16;

/// Whether Cranelift makes the value again wherever it is used, so that it never holds a register for long.
pub(crate) fn is_rematerialized(ir: &Ir<'_>, value: Value) -> bool {
    ir.def(value).is_some_and(|inst| ir.inst_literal(inst).is_some() || ir.opcode(inst) == Opcode::StackAddr)
}

/// The outermost loop round `block` that holds none of `homes`, which an instruction that reads values from there
/// therefore leaves.
pub(crate) fn outermost_left(loops: &Loops, block: Block, homes: &[Block]) -> Option<Block> {
    let is_left = |&header: &Block| homes.iter().all(|&home| !loops.contains(header, home));
    loops.nest(block).take(HOIST_LIMIT).take_while(is_left).last()
}

/// Where that instruction ends up, if it leaves any loop.
pub(crate) fn hoisted_to(ir: &Ir<'_>, block: Block, homes: &[Block]) -> Option<Block> {
    ir.dominators().idom(outermost_left(ir.loops(), block, homes)?)
}

/// The new homes of the instructions that it has been shown.
#[derive(Default)]
pub(crate) struct Hoisting(Map<Value, Block>);

impl Hoisting {
    /// Returns the block that the instruction moves to. Those that compute its operands must have been shown first.
    pub fn visit(&mut self, ir: &Ir<'_>, inst: Inst) -> Option<Block> {
        let block = ir.block_of(inst);
        if ir.loops().depth(block) == 0 || !ir.floats_freely(inst) {
            return None;
        }
        let homes: SmallVec<[Block; 3]> = ir.args(inst).map(|arg| self.home(ir, arg)).collect();
        let home = hoisted_to(ir, block, &homes)?;
        self.0.insert(ir.result(inst), home);
        Some(home)
    }

    pub fn home(&self, ir: &Ir<'_>, value: Value) -> Block {
        match self.0.get(&value) {
            Some(&home) => home,
            None if is_rematerialized(ir, value) => ir.blocks()[0],
            None => ir.def_block(value),
        }
    }
}

/// Whether an instruction with one result leaves the loop that it is in.
pub(crate) fn is_hoisted(ir: &Ir<'_>, inst: Inst) -> bool {
    ir.loops().innermost(ir.block_of(inst)).is_some_and(|header| is_invariant(ir, header, ir.result(inst)))
}

/// Whether `value` is the same in every iteration of a loop. A large expression is taken to vary.
pub(crate) fn is_invariant(ir: &Ir<'_>, header: Block, value: Value) -> bool {
    let mut pending = SmallVec::<[Value; EXPRESSION_LIMIT]>::from_slice(&[value]);
    for _ in 0..EXPRESSION_LIMIT {
        let Some(value) = pending.pop() else { return true };
        if ir.loops().contains(header, ir.def_block(value)) {
            match ir.def(value) {
                Some(inst) if ir.floats_freely(inst) => pending.extend(ir.args(inst)),
                _ => return false,
            }
        }
    }
    false
}
