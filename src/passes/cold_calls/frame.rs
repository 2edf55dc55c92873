//! The stack slots that values are saved in.

use crate::analysis::Map;
use crate::clif::{Inspect, before};
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{
    Block, Function, Inst, InstBuilder, MemFlagsData, StackSlot, StackSlotData, StackSlotKind, Type, Value,
};

/// Where one value is kept.
#[derive(Clone, Copy)]
pub(super) struct Cell {
    slot: StackSlot,
    offset: u32,
    ty: Type,
    pointer: Type,
}

pub(super) struct Frame {
    pointer: Type,
    /// Values are in this slot only while a block's calls run, so every block starts again at zero.
    scratch: Option<StackSlot>,
    scratch_used: SecondaryMap<Block, u32>,
    /// Each value in this slot has a place of its own.
    homes_slot: Option<StackSlot>,
    homes: Map<Value, Cell>,
}

impl Frame {
    pub fn new(pointer: Type) -> Self {
        Self { pointer, scratch: None, scratch_used: SecondaryMap::new(), homes_slot: None, homes: Map::default() }
    }

    /// A place for a value of this type, for the length of one block's calls.
    pub fn scratch(&mut self, func: &mut Function, block: Block, ty: Type) -> Cell {
        let slot = *self.scratch.get_or_insert_with(|| new_slot(func));
        let cell = self.allocate(func, slot, self.scratch_used[block], ty);
        self.scratch_used[block] = cell.offset + ty.bytes();
        cell
    }

    /// A place that holds `value` wherever it is live, because it is stored there as soon as it is defined.
    ///
    /// `None` for what a `try_call` defines.
    pub fn home(&mut self, func: &mut Function, value: Value) -> Option<Cell> {
        if let Some(&cell) = self.homes.get(&value) {
            return Some(cell);
        }
        let position = match func.def(value) {
            Some(def) => func.layout.next_inst(def)?,
            None => func.first_inst(func.def_block(value)),
        };
        let slot = *self.homes_slot.get_or_insert_with(|| new_slot(func));
        let cell = self.allocate(func, slot, func.sized_stack_slots[slot].size, func.ty(value));
        cell.store(func, position, value);
        self.homes.insert(value, cell);
        Some(cell)
    }

    fn allocate(&self, func: &mut Function, slot: StackSlot, used: u32, ty: Type) -> Cell {
        let offset = used.next_multiple_of(ty.bytes());
        let data = &mut func.sized_stack_slots[slot];
        data.size = data.size.max(offset + ty.bytes());
        data.align_shift = data.align_shift.max(ty.bytes().ilog2() as u8);
        Cell { slot, offset, ty, pointer: self.pointer }
    }
}

fn new_slot(func: &mut Function) -> StackSlot {
    func.create_sized_stack_slot(StackSlotData::new(StackSlotKind::ExplicitSlot, 0, 0))
}

impl Cell {
    pub fn store(self, func: &mut Function, position: Inst, value: Value) {
        let mut at = before(func, position);
        let address = at.ins().stack_addr(self.pointer, self.slot, 0);
        at.ins().store(MemFlagsData::trusted(), value, address, self.offset as i32);
    }

    pub fn load(self, func: &mut Function, position: Inst) -> Value {
        let mut at = before(func, position);
        let address = at.ins().stack_addr(self.pointer, self.slot, 0);
        at.ins().load(self.ty, MemFlagsData::trusted(), address, self.offset as i32)
    }
}
