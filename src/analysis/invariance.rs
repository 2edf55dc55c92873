//! The one model of Cranelift's loop-invariant code motion (LICM).
//!
//! Its optimiser takes an instruction that [floats freely](Inspect::floats_freely) out of every loop that defines none of
//! its operands, and makes a constant again wherever it is used. [`Hoisting`] says so for many instructions, and
//! [`is_invariant`] for one.

use crate::host::{Access, Inspect, Map};
use crate::ir::{Ir, Kind, Loops};
use cranelift_codegen::entity::EntitySet;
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
    let is_left = |&header: &Block| loops.is_natural(header) && homes.iter().all(|&home| !loops.contains(header, home));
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

/// Whether a branch puts the code after its loop in the middle of it. Cranelift hoists nothing out of the rest.
pub(crate) fn leaves_loop_too_early(ir: &Ir<'_>, block: Block) -> bool {
    let Some(header) = ir.loops().innermost(block) else { return false };
    if ir.outgoing(block).len() != 2 || ir.opcode(ir.terminator(block)) != Opcode::Brif {
        return false;
    }
    let [first, second] = [0, 1].map(|slot| ir[ir.edge_from(block, slot)].to);
    first != header
        && ir.loops().contains(header, first)
        && !ir.loops().contains(header, second)
        && !ir.retreats(ir.edge_from(block, 1))
        && !ir.is_out_of_line(first)
}

/// The [divisions](Kind::Division) that leave their loops as the function stands.
pub(crate) fn hoisted_divisions(ir: &Ir<'_>) -> EntitySet<Inst> {
    let (mut hoisting, mut hoisted, mut is_broken) = (Hoisting::default(), EntitySet::new(), EntitySet::new());
    if !ir.has_any(Kind::Division) {
        return hoisted;
    }
    for &block in ir.blocks() {
        let Some(header) = ir.loops().innermost(block) else { continue };
        if !is_broken.contains(header) {
            hoisted.extend(
                ir.insts(block)
                    .filter(|&inst| hoisting.visit(ir, inst).is_some() && ir.is_of_kind(inst, Kind::Division)),
            );
        }
        if leaves_loop_too_early(ir, block) {
            is_broken.insert(header);
        }
    }
    hoisted
}

/// Whether an instruction with one result may leave the loop that it is in. A load may get its value from before the loop.
pub(crate) fn may_be_hoisted(ir: &Ir<'_>, inst: Inst) -> bool {
    let Some(header) = ir.loops().innermost(ir.block_of(inst)) else { return false };
    let may_float = |inst| ir.floats_freely(inst) || Access::of(ir, inst).is_some();
    is_made_outside(ir, ir.loops(), header, ir.result(inst), may_float).unwrap_or(true)
}

/// Whether `value` is the same in every iteration of a loop. A large expression is taken to vary.
pub(crate) fn is_invariant(ir: &Ir<'_>, header: Block, value: Value) -> bool {
    is_made_outside(ir, ir.loops(), header, value, |inst| ir.floats_freely(inst)).unwrap_or(false)
}

/// Whether the loop makes `value` only by such instructions, from values that it does not make. `None` if it takes too many.
pub(crate) fn is_made_outside(
    func: &impl Inspect,
    loops: &Loops,
    header: Block,
    value: Value,
    floats: impl Fn(Inst) -> bool,
) -> Option<bool> {
    let mut pending = SmallVec::<[Value; EXPRESSION_LIMIT]>::from_slice(&[value]);
    for next in 0..EXPRESSION_LIMIT {
        let Some(&value) = pending.get(next) else { return Some(true) };
        if loops.contains(header, func.def_block(value)) {
            match func.def(value) {
                Some(inst) if floats(inst) => {
                    for arg in func.args(inst) {
                        if !pending.iter().take(EXPRESSION_LIMIT).any(|&seen| seen == arg) {
                            pending.push(arg);
                        }
                    }
                }
                _ => return Some(false),
            }
        }
    }
    None
}
