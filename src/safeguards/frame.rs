//! Limits what inlining and removed objects add to the frame.
//!
//! A body's stack slots, and the stack arguments of its calls, stay in its caller's frame for all of the caller's run,
//! and at every level of its recursion. Most slots are promoted, so they are counted when the passes are done.

use crate::analysis::observed::slot_accesses;
use crate::host::limits::{frame_bytes, outgoing_bytes};
use crate::ir::{Ir, Kind};
use crate::unit::Unit;
use cranelift_codegen::ir::Function;

/// In bytes, for a caller that makes no call any more. It is on the stack at most once.
pub(crate) const LEAF_GROWTH: u64 = 1024;
/// For any other. No one function shows whether a call leads back to it.
pub(crate) const RECURSIVE_GROWTH: u64 = 16;

/// For the fields of objects that have found no register, in any function. Spilling them would take as much.
pub(crate) const OBJECT_GROWTH: u32 = 256;

pub(super) fn has_few_object_slots(ir: &Ir<'_>) -> bool {
    ir.helper_slots().iter().map(|&slot| ir.sized_stack_slots[slot].size).sum::<u32>() <= OBJECT_GROWTH
}

pub(super) fn is_within_limit(unit: &Unit<'_>, input: &Function) -> bool {
    if unit.inlining.is_none() && unit.fast_path_room.is_none() {
        return true;
    }
    let ir = &unit.ir;
    let all = ir.sized_stack_slots.iter().skip(input.sized_stack_slots.len());
    let mut inlined: Vec<_> = all.filter(|&(slot, _)| !ir.is_scratch_slot(slot)).collect();
    if frame_bytes(inlined.iter().map(|(_, data)| *data)) > LEAF_GROWTH {
        return false;
    }
    if !ir.has_any(Kind::Call) {
        return true;
    }
    if unit.options.passes_follow {
        let slots = slot_accesses(ir);
        inlined.retain(|&(slot, _)| slots[slot].observed.is_some());
    }
    // The caller's own calls may have left room for these, but Cranelift may as well find those dead.
    let inlined_calls = ir
        .unordered(Kind::Call)
        .filter(|&call| !input.dfg.inst_is_valid(ir.original_inst(call)) && !ir.is_real_call(call));
    let arguments = outgoing_bytes(ir, inlined_calls);
    frame_bytes(inlined.iter().map(|(_, data)| *data)) + arguments <= RECURSIVE_GROWTH
}
