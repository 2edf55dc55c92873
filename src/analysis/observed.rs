//! Who else can see a piece of memory, and when. Every pass that removes or moves an access asks here.
//!
//! - A callee, a collector, a debugger and a trap's handler see memory at an instruction: [`Effect`].
//! - They see a stack slot only if they are told of it: [`slot_accesses`].
//! - Whoever is handed a pointer may hand it back: [`copies_of_pointer`].
//! - Another thread sees memory at any time. What that asks of a loop is in [`crate::transform::checkpoint`].
//! - `longjmp` sees memory along an edge that the function does not show: [`returns_twice`].

use super::locations::Location;
use crate::host::version::SlotAddress;
use crate::host::{Access, Inspect, is_call};
use crate::ir::{Ir, Kind, Place, Use};
use cranelift_codegen::entity::{EntitySet, SecondaryMap};
use cranelift_codegen::ir::{Block, DebugTag, Inst, Opcode, StackSlot, Value};

/// What an instruction has to do with memory.
#[derive(Clone, Copy)]
pub(crate) enum Effect {
    None,
    Access(Location, Access),
    /// It writes nothing, but may trap, and a handler can read any memory.
    Trap,
    /// The same, but it may write memory that only callees reach, which an inlined one may do here.
    Private,
    /// Any other call or safepoint, a fence, an atomic, or anything unknown.
    Anything,
}

impl Effect {
    pub fn of(ir: &Ir<'_>, inst: Inst) -> Self {
        let opcode = ir.opcode(inst);
        match Access::of(ir, inst) {
            Some(access) => Self::Access(Location::of(ir, &access), access),
            None if opcode == Opcode::Call => Self::of_call(ir, inst),
            None if is_call(opcode) || opcode.can_store() || opcode.can_load() => Self::Anything,
            None if opcode.can_trap() || opcode.is_return() => Self::Trap,
            None if opcode.other_side_effects() => Self::Anything,
            None => Self::None,
        }
    }

    /// A stack map says that a collector may run, whatever has been promised.
    fn of_call(ir: &Ir<'_>, call: Inst) -> Self {
        let effects = ir.effects_of(call);
        if !effects.is_described() || ir.has_stack_map(call) {
            Self::Anything
        } else if effects.is_pure {
            Self::None
        } else if effects.is_read_only {
            Self::Trap
        } else if effects.is_private {
            Self::Private
        } else {
            Self::Anything
        }
    }
}

/// Whether this is one of the C library's functions that can return a second time.
pub(crate) fn returns_twice(symbol: &str) -> bool {
    let names = ["setjmp", "setjmpex", "setjmp3", "sigsetjmp", "qsetjmp", "savectx", "vfork", "getcontext"];
    names.contains(&symbol.trim_start_matches('_'))
}

/// The access for which this use is the address.
pub(crate) fn as_address(ir: &Ir<'_>, user: Use) -> Option<Access> {
    Access::of(ir, user.inst).filter(|access| user.place == Place::Operand(access.stored.is_some().into()))
}

/// One load or store of a stack slot.
#[derive(Clone, Copy)]
pub(crate) struct Touch {
    pub inst: Inst,
    pub block: Block,
    pub start: u32,
    pub size: u32,
    pub writes: bool,
}

#[derive(Clone, Default)]
pub(crate) struct SlotAccesses {
    pub touches: Vec<Touch>,
    /// Why something other than those may reach the slot, if so.
    pub observed: Option<&'static str>,
}

pub(crate) fn slot_accesses(ir: &Ir<'_>) -> SecondaryMap<StackSlot, SlotAccesses> {
    let mut slots = SecondaryMap::<StackSlot, SlotAccesses>::new();
    let reads_frame = ir.unordered(Kind::FrameAddress).any(|inst| !is_only_compared(ir, ir.result(inst)));
    for (slot, data) in ir.sized_stack_slots.iter() {
        if data.key.is_some() {
            slots[slot].observed = Some("it has a key");
        } else if reads_frame && !ir.is_scratch_slot(slot) {
            slots[slot].observed = Some("the function reads its frame's address");
        }
    }
    for inst in ir.unordered(Kind::Call).chain(ir.unordered(Kind::Observer)) {
        for entry in ir.dfg.user_stack_map_entries(inst).unwrap_or_default() {
            slots[entry.slot].observed = Some("a stack map names it");
        }
        for tag in ir.debug_tags.get(inst) {
            if let &DebugTag::StackSlot(slot) = tag {
                slots[slot].observed = Some("a debug tag names it");
            }
        }
    }
    for inst in ir.unordered(Kind::SlotAddress) {
        if let SlotAddress { stack_slot, offset, .. } = *ir.data(inst) {
            let (slot, size) = (&mut slots[stack_slot], ir.sized_stack_slots[stack_slot].size);
            if let Err(reason) = collect_touches(ir, ir.result(inst), offset.into(), size, &mut slot.touches) {
                slot.observed = Some(reason);
            }
        }
    }
    slots
}

/// Whether nothing but the outcome of a comparison is made of the address, as in a check of the stack's depth.
fn is_only_compared(ir: &Ir<'_>, address: Value) -> bool {
    const SEARCH_LIMIT: usize = 16;
    let mut values = vec![address];
    for next in 0..SEARCH_LIMIT {
        let Some(&value) = values.get(next) else { return true };
        for user in ir.uses(value) {
            match ir.opcode(user.inst) {
                Opcode::Icmp => {}
                Opcode::Iadd | Opcode::Isub | Opcode::UaddOverflowTrap => values.push(ir.result(user.inst)),
                _ => return false,
            }
        }
    }
    false
}

/// Collects the accesses through an address, and through constant offsets from it.
fn collect_touches(
    ir: &Ir<'_>,
    address: Value,
    offset: i64,
    slot_size: u32,
    touches: &mut Vec<Touch>,
) -> Result<(), &'static str> {
    let mut pending = vec![(address, offset)];
    while let Some((address, offset)) = pending.pop() {
        for user in ir.uses(address) {
            let inst = user.inst;
            if let Some(access) = as_address(ir, user) {
                let (start, size) = (offset.wrapping_add(access.offset.into()), access.ty.bytes());
                if size == 0 || !(0..=i64::from(slot_size) - i64::from(size)).contains(&start) {
                    return Err("an access is not wholly inside it");
                }
                let (block, writes) = (ir.block_of(inst), access.stored.is_some());
                touches.push(Touch { inst, block, start: start as u32, size, writes });
            } else if let Some(sum) = ir.only_result(inst)
                && let Some((base, addend)) = ir.constant_sum(sum)
                && base == address
            {
                pending.push((sum, offset.wrapping_add(addend)));
            } else if ir.opcode(inst) == Opcode::Iadd {
                return Err("it is indexed by a variable");
            } else {
                return Err("its address escapes");
            }
        }
    }
    Ok(())
}

/// The values that may be computed from these values of one pointer.
///
/// Once it has been stored or passed to a callee, any later load or call may bring it back.
pub(crate) fn copies_of_pointer(ir: &Ir<'_>, mut pending: Vec<Value>) -> EntitySet<Value> {
    let mut copies = EntitySet::new();
    let (mut followed, mut after_escape) = (EntitySet::new(), EntitySet::new());
    while let Some(value) = pending.pop() {
        if !copies.insert(value) {
            continue;
        }
        for user in ir.uses(value) {
            if let Some(param) = ir.param_fed_by(user) {
                pending.push(param);
            } else if as_address(ir, user).is_none() && followed.insert(user.inst) {
                pending.extend(ir.results(user.inst));
                if reaches_memory(ir, user.inst) {
                    collect_later_results(ir, ir.block_of(user.inst), &mut after_escape, &mut pending);
                }
            }
        }
    }
    copies
}

/// Whether the instruction can leave a pointer in any memory, or find one there.
fn reaches_memory(ir: &Ir<'_>, inst: Inst) -> bool {
    ir.opcode(inst) == Opcode::Call || !matches!(Effect::of(ir, inst), Effect::None | Effect::Trap)
}

/// Collects what is loaded or returned in `start` and the blocks that it reaches, apart from those already `seen`.
fn collect_later_results(ir: &Ir<'_>, start: Block, seen: &mut EntitySet<Block>, results: &mut Vec<Value>) {
    let mut pending = vec![start];
    while let Some(block) = pending.pop() {
        if !seen.insert(block) {
            continue;
        }
        pending.extend(ir.successors(block));
        for inst in ir.insts(block) {
            if reaches_memory(ir, inst) {
                results.extend(ir.results(inst));
            }
        }
        // What a `try_call` returns or throws is no value until it reaches a parameter.
        for edge in ir.outgoing(block).filter(|&edge| is_call(ir.opcode(ir[edge].branch))) {
            let params = ir.dfg.block_params(ir[edge].to).iter().zip(ir.edge_args(edge));
            results.extend(params.filter(|(_, arg)| arg.is_none()).map(|(&param, _)| param));
        }
    }
}
