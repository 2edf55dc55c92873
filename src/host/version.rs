//! The calls and types that differ from one Cranelift to the next. `build.rs` says which one this is.

pub(crate) use call_kinds::*;
pub(crate) use flag_storage::*;
pub(super) use flag_switches::*;
pub(crate) use legacy_opcodes::*;

/// The format of `stack_addr`, which was named after `stack_load` while that existed.
#[cfg(cranelift_since = "134")]
pub(crate) use cranelift_codegen::ir::InstructionData::StackAddr as SlotAddress;
#[cfg(not(cranelift_since = "134"))]
pub(crate) use cranelift_codegen::ir::InstructionData::StackLoad as SlotAddress;

/// Whether x86-64 lowers a shuffle that reads one of two different operands as if both were that one.
pub(crate) const DROPS_UNREAD_SHUFFLE_OPERAND: bool = cfg!(cranelift_since = "138");

/// Whether Cranelift takes a store with no alias region for one that may write any region.
pub(crate) const PLAIN_STORE_IS_FENCE: bool = cfg!(all(cranelift_since = "133", not(cranelift_since = "139")));

/// Whether Cranelift forwards only between accesses of one byte order.
pub(crate) const FORWARDING_HEEDS_BYTE_ORDER: bool = cfg!(cranelift_since = "135");

#[cfg(cranelift_since = "138")]
#[inline]
pub(crate) fn is_interrupt_poll(opcode: cranelift_codegen::ir::Opcode) -> bool {
    opcode == cranelift_codegen::ir::Opcode::InterruptPoll
}

#[cfg(not(cranelift_since = "138"))]
#[inline]
pub(crate) fn is_interrupt_poll(_: cranelift_codegen::ir::Opcode) -> bool {
    false
}

/// Whether any value has a fact for `enable_pcc` to check.
#[cfg(not(cranelift_since = "131"))]
pub(crate) fn has_proof_carrying_facts(func: &cranelift_codegen::ir::Function) -> bool {
    func.dfg.facts.values().chain(func.global_value_facts.values()).any(Option::is_some)
}

#[cfg(cranelift_since = "131")]
pub(crate) fn has_proof_carrying_facts(_: &cranelift_codegen::ir::Function) -> bool {
    false
}

#[cfg(cranelift_since = "139")]
mod call_kinds {
    use cranelift_codegen::ir::{Function, Opcode};

    /// Whether other code may run in the instruction. To Cranelift, `interrupt_poll` is a safepoint but no call.
    #[inline]
    pub fn is_call(opcode: Opcode) -> bool {
        opcode.is_call() || super::is_interrupt_poll(opcode)
    }

    pub fn may_call_itself_in_tail(func: &Function) -> bool {
        func.signature.call_conv.supports_matching_tail_calls()
    }

    pub fn has_stack_limit(func: &Function) -> bool {
        func.stack_limit.limit().is_some()
    }
}

#[cfg(not(cranelift_since = "139"))]
mod call_kinds {
    use cranelift_codegen::ir::{Function, Opcode};

    #[inline]
    pub fn is_call(opcode: Opcode) -> bool {
        opcode.is_call()
    }

    pub fn may_call_itself_in_tail(func: &Function) -> bool {
        func.signature.call_conv.supports_tail_calls()
    }

    pub fn has_stack_limit(func: &Function) -> bool {
        func.stack_limit.is_some()
    }
}

/// An instruction holds a handle, and the function has a table of flags.
#[cfg(cranelift_since = "133")]
mod flag_storage {
    use cranelift_codegen::ir::{self, DataFlowGraph, Function};

    pub type FlagsHandle = ir::MemFlags;
    pub type FlagsData = ir::MemFlagsData;

    #[inline]
    pub fn flags_data(dfg: &DataFlowGraph, handle: FlagsHandle) -> FlagsData {
        dfg.mem_flags[handle]
    }

    pub fn flags_handle(dfg: &mut DataFlowGraph, data: FlagsData) -> FlagsHandle {
        dfg.mem_flags.insert_unchecked(data)
    }

    pub fn alias_regions(func: &Function) -> usize {
        func.dfg.alias_regions.len()
    }

    pub fn unused_alias_region(func: &mut Function) -> Option<ir::AliasRegion> {
        let known = alias_regions(func);
        let mut insert =
            |user_id| func.dfg.alias_regions.insert(ir::AliasRegionData { user_id, description: "".into() });
        (0..=u32::MAX).rev().map(&mut insert).find(|region| region.as_u32() as usize == known)
    }

    /// Whether the function has at least `count` different memory flags.
    pub fn has_many_flags(func: &Function, count: u32) -> bool {
        FlagsHandle::with_number(count).is_some_and(|handle| func.dfg.mem_flags.is_valid(handle))
    }
}

/// An instruction holds the flags themselves.
#[cfg(not(cranelift_since = "133"))]
mod flag_storage {
    use cranelift_codegen::ir::{self, DataFlowGraph, Function};

    pub type FlagsHandle = ir::MemFlags;
    pub type FlagsData = ir::MemFlags;

    #[inline]
    pub fn flags_data(_: &DataFlowGraph, handle: FlagsHandle) -> FlagsData {
        handle
    }

    pub fn flags_handle(_: &mut DataFlowGraph, data: FlagsData) -> FlagsHandle {
        data
    }

    pub fn alias_regions(_: &Function) -> usize {
        3
    }

    pub fn unused_alias_region(func: &mut Function) -> Option<ir::AliasRegion> {
        let insts = || func.layout.blocks().flat_map(|block| func.layout.block_insts(block));
        let regions = || insts().filter_map(|inst| func.dfg.insts[inst].memflags()?.alias_region());
        let all = [ir::AliasRegion::Table, ir::AliasRegion::Vmctx, ir::AliasRegion::Heap];
        all.into_iter().find(|&region| regions().all(|used| used != region))
    }

    pub fn has_many_flags(_: &Function, _: u32) -> bool {
        false
    }
}

mod flag_switches {
    use super::FlagsData;

    /// Sets those of the three flags that are true. `flags` has none of them.
    #[cfg(cranelift_since = "138")]
    #[inline]
    pub fn switched(flags: FlagsData, aligned: bool, readonly: bool, can_move: bool) -> FlagsData {
        flags.with_aligned(aligned).with_readonly(readonly).with_can_move(can_move)
    }

    #[cfg(not(cranelift_since = "138"))]
    #[inline]
    pub fn switched(flags: FlagsData, aligned: bool, readonly: bool, can_move: bool) -> FlagsData {
        let flags = if aligned { flags.with_aligned() } else { flags };
        let flags = if readonly { flags.with_readonly() } else { flags };
        if can_move { flags.with_can_move() } else { flags }
    }
}

/// `stack_load`, `iadd_imm`, `global_value` and their like stand for several instructions. The passes know only those.
#[cfg(not(cranelift_since = "134"))]
mod legacy_opcodes {
    use cranelift_codegen::Context;
    use cranelift_codegen::ir::{Function, Opcode};
    use cranelift_codegen::isa::TargetIsa;

    fn is_legacy(opcode: Opcode) -> bool {
        use Opcode::*;
        #[cfg(not(cranelift_since = "133"))]
        {
            use cranelift_codegen::ir::instructions::InstructionFormat;
            if matches!(opcode.format(), InstructionFormat::BinaryImm64 | InstructionFormat::IntCompareImm) {
                return true;
            }
        }
        matches!(
            opcode,
            StackLoad | StackStore | DynamicStackLoad | DynamicStackStore | GlobalValue | BandNot | BorNot | BxorNot
        )
    }

    pub fn count_legacy_instructions(func: &Function) -> usize {
        let insts = func.layout.blocks().flat_map(|block| func.layout.block_insts(block));
        insts.filter(|&inst| is_legacy(func.dfg.insts[inst].opcode())).count()
    }

    /// Expands them, as Cranelift would do first anyway.
    pub fn legalize(func: &mut Function, isa: &dyn TargetIsa) {
        let mut context = Context::for_function(std::mem::replace(func, Function::new()));
        // Only the verifier can fail, and compiling will report that.
        _ = context.legalize(isa);
        *func = context.func;
    }
}

#[cfg(cranelift_since = "134")]
mod legacy_opcodes {
    use cranelift_codegen::ir::Function;
    use cranelift_codegen::isa::TargetIsa;

    pub fn count_legacy_instructions(_: &Function) -> usize {
        0
    }

    pub fn legalize(_: &mut Function, _: &dyn TargetIsa) {}
}
