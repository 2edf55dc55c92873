//! Cranelift's fixed limits. It checks few of them: past one, it panics or silently computes something else.

use cranelift_codegen::ir::{AbiParam, ArgumentPurpose, Block, Function, Inst, StackSlotData};
use cranelift_codegen::isa::CallConv;

/// A parameter's position is a `u16`.
const BLOCK_PARAMS: usize = 1 << 16;
/// Memory flags are numbered by a `u16` too, and a pass may need a variant of each.
const MEMORY_FLAGS: u32 = 1 << 15;
/// A place in the frame, plus the offset of an access, must fit an `i32`. Each gets half.
const FRAME_BYTES: u64 = 1 << 30;
const VALUES: usize = 1 << 19;
const OFFSET: i64 = 1 << 29;

pub(crate) fn has_room_for_params(func: &Function, block: Block, count: usize) -> bool {
    func.dfg.num_block_params(block) + count <= BLOCK_PARAMS
}

/// How many parameters can be added to any one block.
pub(crate) fn spare_params(func: &Function) -> usize {
    let most = func.layout.blocks().map(|block| func.dfg.num_block_params(block)).max();
    BLOCK_PARAMS.saturating_sub(most.unwrap_or(0))
}

/// Whether `count` more values fit. The register allocator numbers two million, and lowering needs several for each.
pub(crate) fn has_room_for_values(func: &Function, count: usize) -> bool {
    func.dfg.num_values() + count <= VALUES
}

/// The bytes that these slots can take in a frame.
pub(crate) fn frame_bytes<'a>(slots: impl Iterator<Item = &'a StackSlotData>) -> u64 {
    const WORD: u64 = 8;
    const FRAME_ALIGNMENT: u64 = 16;
    let mut bytes = 0;
    for slot in slots {
        let alignment = WORD.max(1 << slot.align_shift.min(32));
        // Even an empty slot is aligned, and each starts on a word.
        let size = u64::from(slot.size).max(alignment - WORD).next_multiple_of(WORD);
        bytes += size + alignment.saturating_sub(FRAME_ALIGNMENT);
    }
    bytes
}

/// Why no edit to this function is safe, if none is.
pub(crate) fn exhausted(func: &Function) -> Option<&'static str> {
    // Alignment can waste as much again.
    let frame = 2 * frame_bytes(func.sized_stack_slots.values());
    if super::version::has_many_flags(func, MEMORY_FLAGS) {
        Some("the function has nearly as many kinds of memory flags as Cranelift can number")
    } else if frame > FRAME_BYTES {
        Some("the function's frame is nearly as large as Cranelift allows")
    } else if super::version::has_proof_carrying_facts(func) {
        Some("the function has facts for proof-carrying code, which a rewrite would not keep")
    } else {
        None
    }
}

/// `offset + addend`, if an access can have that whatever its base.
pub(crate) fn moved_offset(offset: i32, addend: i64) -> Option<i32> {
    let sum = addend.checked_add(offset.into())?;
    (-OFFSET..OFFSET).contains(&sum).then_some(sum as i32)
}

/// The most bytes that any of these instructions can need in the frame, for a call's arguments and results.
pub(crate) fn outgoing_bytes(func: &Function, insts: impl Iterator<Item = Inst>) -> u64 {
    // What every convention passes in registers, at least.
    const ARGUMENT_BYTES: u64 = 48;
    const FASTCALL_ARGUMENT_BYTES: u64 = 32;
    const RESULT_BYTES: u64 = 16;
    let bytes = |params: &[AbiParam], in_registers: u64| {
        let (mut structs, mut plain) = (0, 0);
        for param in params {
            match param.purpose {
                ArgumentPurpose::StructArgument(size) => structs += u64::from(size),
                _ => plain += u64::from(param.value_type.bytes().max(8)),
            }
        }
        structs + plain.saturating_sub(in_registers)
    };
    // A tail call leaves the frame.
    let calls = insts.filter(|&inst| !func.dfg.insts[inst].opcode().is_return());
    let signatures = calls.filter_map(|call| func.dfg.call_signature(call)).map(|used| &func.dfg.signatures[used]);
    let needs = signatures.map(|used| {
        let results = bytes(&used.returns, RESULT_BYTES);
        if used.call_conv != CallConv::WindowsFastcall {
            return bytes(&used.params, ARGUMENT_BYTES) + results;
        }
        // The arguments in registers have a shadow space on the stack. Among Windows functions, any call needs that.
        let shadow = if func.signature.call_conv == used.call_conv { 0 } else { FASTCALL_ARGUMENT_BYTES };
        // What is wider than a register is passed as the address of a copy.
        let sizes = used.params.iter().map(|param| u64::from(param.value_type.bytes()));
        let copies: u64 = sizes.filter(|&size| size > 8).sum();
        shadow + copies + bytes(&used.params, FASTCALL_ARGUMENT_BYTES) + results
    });
    needs.max().unwrap_or(0)
}
