//! Inserts the stores and loads, and gives each later use the latest copy.

use super::Saved;
use crate::analysis::Budget;
use crate::analysis::uses::Use;
use crate::clif::{Inspect, before};
use crate::rewrite::{Role, Ssa};
use crate::rule::Rule;
use crate::unit::Unit;
use cranelift_codegen::entity::{EntitySet, SecondaryMap};
use cranelift_codegen::ir::{
    Block, Function, Inst, InstBuilder, MemFlagsData, StackSlot, StackSlotData, StackSlotKind, Type, Value,
};

const BYTES_PER_VALUE: u32 = 16;

/// Something that happens to the value in a block. At one instruction, they happen in this order.
#[derive(Clone, Copy)]
enum Event {
    /// A reload at the start of a block that a `try_call` lands in, from this offset.
    Land(u32),
    Define,
    Use(Use),
    /// A call to store before, at this offset, and to reload after.
    Call(u32),
}

impl Event {
    fn rank(self) -> u8 {
        match self {
            Self::Land(_) => 0,
            Self::Define => 1,
            Self::Use(_) => 2,
            Self::Call(_) => 3,
        }
    }
}

/// A `try_call` ends its block, so the reloads need a block on each of its edges. Says whether any was made.
pub(super) fn give_try_calls_landing_blocks(unit: &mut Unit<'_>, plan: &[Saved]) -> bool {
    let mut seen = EntitySet::new();
    let mut edges = Vec::new();
    for &call in plan
        .iter()
        .flat_map(|saved| &saved.calls)
        .filter(|&&call| unit.func.opcode(call).is_terminator() && seen.insert(call))
    {
        edges.extend(unit.cfg.outgoing(unit.func.block_of(call)).map(|id| unit.cfg.edge(id)));
    }
    for edge in &edges {
        edge.split(unit.func, true);
        unit.journal.count(Rule::SaveAcrossCall);
        unit.edges_changed();
    }
    !edges.is_empty()
}

pub(super) fn all(unit: &mut Unit<'_>, plan: &[Saved]) {
    let mut saver = Saver { slot: None, next_offset: SecondaryMap::new(), pointer: unit.target.pointer };
    let (mut ssa, mut budget) = (Ssa::default(), Budget::for_size(2 * unit.func.dfg.num_insts()));
    for saved in plan {
        let Some(pointer) = saver.pointer else { break };
        let Some(events) = saver.events(unit, saved) else { continue };
        let by_block: Vec<_> = events.chunk_by(|a, b| a.0 == b.0).collect();
        let role = |events: &&[(Block, Inst, Event)]| Role {
            block: events[0].0,
            reads: matches!(events[0].2, Event::Use(_) | Event::Call(_)),
            writes: events.iter().any(|event| !matches!(event.2, Event::Use(_))),
        };
        if ssa.prepare(unit.cfg, unit.loops, &by_block.iter().map(role).collect::<Vec<_>>(), &mut budget).is_none() {
            unit.journal.limit(format_args!("{} and later values are not saved", saved.value));
            break;
        }
        let slot = *saver.slot.get_or_insert_with(|| {
            unit.func.create_sized_stack_slot(StackSlotData::new(StackSlotKind::ExplicitSlot, 0, 4))
        });
        let ty = unit.func.ty(saved.value);
        let frame = Frame { slot, pointer, ty };
        ssa.build(unit.func, (unit.cfg, unit.loops), ty, |func, edits, index, mut value| {
            // Whether the slot already holds the value, from an earlier call in this block.
            let mut stored = false;
            for &(block, inst, event) in by_block[index] {
                match event {
                    Event::Land(offset) => value = Some(frame.load(func, func.first_inst(block), offset)),
                    Event::Define => value = Some(saved.value),
                    Event::Use(user) => edits.set_use(func, user, value?),
                    Event::Call(offset) => {
                        if !std::mem::replace(&mut stored, true) {
                            frame.store(func, inst, offset, value?);
                        }
                        value = func.layout.next_inst(inst).map(|next| frame.load(func, next, offset)).or(value);
                    }
                }
            }
            value
        });
        unit.journal
            .did(Rule::SaveAcrossCall, format_args!("{} is saved round {} cold calls", saved.value, saved.calls.len()));
    }
    if saver.slot.is_some() {
        ssa.edits.apply(unit);
        unit.arguments_changed();
    }
}

struct Saver {
    slot: Option<StackSlot>,
    /// Values are in the slot only while a block's calls run, so every block starts again at zero.
    next_offset: SecondaryMap<Block, u32>,
    pointer: Option<Type>,
}

impl Saver {
    /// The events of each block, together and in order. `None` if a `try_call` has no landing blocks.
    fn events(&mut self, unit: &Unit<'_>, saved: &Saved) -> Option<Vec<(Block, Inst, Event)>> {
        let (func, cfg) = (&*unit.func, &*unit.cfg);
        let home = func.def_block(saved.value);
        let mut events = vec![(home, func.def(saved.value).unwrap_or_else(|| func.first_inst(home)), Event::Define)];
        events.extend(unit.uses.of(saved.value).map(|user| (func.block_of(user.inst), user.inst, Event::Use(user))));
        for calls in saved.calls.chunk_by(|&a, &b| func.block_of(a) == func.block_of(b)) {
            let block = func.block_of(calls[0]);
            let offset = self.next_offset[block];
            self.next_offset[block] += BYTES_PER_VALUE;
            events.extend(calls.iter().map(|&call| (block, call, Event::Call(offset))));
            for edge in cfg.outgoing(block).map(|id| cfg.edge(id)).filter(|edge| calls.last() == Some(&edge.branch)) {
                let passes_it = edge.args(func).contains(&saved.value.into());
                (cfg.incoming(edge.to).len() == 1 && !passes_it).then_some(())?;
                events.push((edge.to, func.first_inst(edge.to), Event::Land(offset)));
            }
        }
        events.sort_by(|a, b| match a.0 == b.0 {
            true => func.layout.pp_cmp(a.1, b.1).then(a.2.rank().cmp(&b.2.rank())),
            false => a.0.cmp(&b.0),
        });
        Some(events)
    }
}

#[derive(Clone, Copy)]
struct Frame {
    slot: StackSlot,
    pointer: Type,
    ty: Type,
}

impl Frame {
    fn store(self, func: &mut Function, position: Inst, offset: u32, value: Value) {
        let size = &mut func.sized_stack_slots[self.slot].size;
        *size = (*size).max(offset + BYTES_PER_VALUE);
        let mut at = before(func, position);
        let address = at.ins().stack_addr(self.pointer, self.slot, offset as i32);
        at.ins().store(MemFlagsData::trusted(), value, address, 0);
    }

    fn load(self, func: &mut Function, position: Inst, offset: u32) -> Value {
        let mut at = before(func, position);
        let address = at.ins().stack_addr(self.pointer, self.slot, offset as i32);
        at.ins().load(self.ty, MemFlagsData::trusted(), address, 0)
    }
}
