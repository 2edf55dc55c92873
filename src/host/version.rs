//! The calls and types that are spelled differently from one Cranelift to the next.

use cranelift_codegen::ir::{self, DataFlowGraph, Function};

/// What an instruction holds for its memory flags, and what that stands for.
pub(super) type FlagsHandle = ir::MemFlags;
pub(super) type FlagsData = ir::MemFlagsData;

#[inline]
pub(super) fn flags_data(dfg: &DataFlowGraph, handle: FlagsHandle) -> FlagsData {
    dfg.mem_flags[handle]
}

pub(super) fn flags_handle(dfg: &mut DataFlowGraph, data: FlagsData) -> FlagsHandle {
    dfg.mem_flags.insert_unchecked(data)
}

/// Whether the function has at least `count` different memory flags, in a version that numbers them.
pub(super) fn has_many_flags(func: &Function, count: u32) -> bool {
    FlagsHandle::with_number(count).is_some_and(|handle| func.dfg.mem_flags.is_valid(handle))
}
