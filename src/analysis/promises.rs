//! What a function loses when one call of it becomes a part of a longer one, by inlining or as an iteration of a loop.
//!
//! `readonly`, `can_move` and alias regions are promises about one call.

use super::forwarding::{Hazard, analyze};
use super::work::{CALL_WORK, work_of};
use crate::host::{Access, Flags, Inspect};
use crate::ir::Ir;
use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{Inst, Opcode};

/// Whether an instruction does the same once its call is a part of a longer one, and it has lost its promises. Cranelift takes a
/// thread-local address for a constant of the call, though a coroutine may go on in another thread.
pub(crate) fn can_outlast_call(ir: &Ir<'_>, inst: Inst) -> bool {
    ir.opcode(inst) != Opcode::TlsValue
        && ir.data(inst).memflags().is_none_or(|flags| Flags::of(&ir.dfg, flags).is_understood())
}

/// Whether the function would be slower without its promises about memory.
pub(crate) fn needs_promises(ir: &Ir<'_>) -> bool {
    loop_needs_promises(ir) || work_put_off_by_promises(ir) > CALL_WORK
}

/// Cranelift makes a `can_move` load, and what it is computed from, only in the blocks that use it.
fn work_put_off_by_promises(ir: &Ir<'_>) -> usize {
    let (mut put_off, mut feeds_load, mut work) = (EntitySet::new(), EntitySet::new(), 0);
    for &block in ir.blocks().iter().rev() {
        for inst in ir.insts(block).rev().filter(|&inst| ir.floats_freely(inst)) {
            let mut users = ir.uses(ir.result(inst)).map(|user| user.inst);
            if users.all(|user| ir.block_of(user) != block || put_off.contains(user)) {
                put_off.insert(inst);
                if !ir.is_pure(inst) || feeds_load.contains(ir.result(inst)) {
                    feeds_load.extend(ir.args(inst));
                    work += work_of(ir, inst);
                }
            }
        }
    }
    work
}

/// Whether Cranelift saves a load in one of the body's loops by promises that a copy loses: `can_move`, or regions.
fn loop_needs_promises(ir: &Ir<'_>) -> bool {
    if ir.loops().headers.is_empty() {
        return false;
    }
    let is_in_loop = |inst| ir.loops().depth(ir.block_of(inst)) > 0;
    let mut stores_to_region = false;
    for inst in ir.blocks().iter().flat_map(|&block| ir.insts(block)).filter(|&inst| is_in_loop(inst)) {
        let Some(access) = Access::of(ir, inst) else { continue };
        if ir.floats_freely(inst) {
            return true;
        }
        stores_to_region |= access.stored.is_some() && access.flags.region().is_some();
    }
    let repeats = analyze(ir, |_| false).repeats;
    repeats.iter().any(|repeat| is_in_loop(repeat.access) && (stores_to_region || repeat.hazard == Some(Hazard::Loop)))
}
