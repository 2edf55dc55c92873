//! The stack slots that values are saved in.

use crate::host::{Flags, Inspect, Map};
use crate::ir::Ir;
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{Block, Inst, StackSlot, Type, Value};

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
    pub fn scratch(&mut self, ir: &mut Ir<'_>, block: Block, ty: Type) -> Cell {
        let slot = *self.scratch.get_or_insert_with(|| ir.new_slot());
        let cell = self.allocate(ir, slot, self.scratch_used[block], ty);
        self.scratch_used[block] = cell.offset + ty.bytes();
        cell
    }

    /// A place that holds `value` wherever it is live, because it is stored there as soon as it is defined.
    pub fn home(&mut self, ir: &mut Ir<'_>, value: Value) -> Cell {
        if let Some(&cell) = self.homes.get(&value) {
            return cell;
        }
        let cell = self.own_cell(ir, ir.ty(value));
        cell.store(ir, ir.point_after(value), value);
        self.homes.insert(value, cell);
        cell
    }

    /// A place that nothing else uses.
    pub fn own_cell(&mut self, ir: &mut Ir<'_>, ty: Type) -> Cell {
        let slot = *self.homes_slot.get_or_insert_with(|| ir.new_slot());
        self.allocate(ir, slot, ir.sized_stack_slots[slot].size, ty)
    }

    fn allocate(&self, ir: &mut Ir<'_>, slot: StackSlot, used: u32, ty: Type) -> Cell {
        let offset = used.next_multiple_of(ty.bytes());
        ir.reserve_in_slot(slot, offset, ty);
        Cell { slot, offset, ty, pointer: self.pointer }
    }
}

impl Cell {
    pub fn store(self, ir: &mut Ir<'_>, position: Inst, value: Value) {
        let mut at = ir.before(position);
        let address = at.slot_address(self.pointer, self.slot);
        at.store(Flags::TRUSTED, value, address, self.offset as i32);
    }

    pub fn load(self, ir: &mut Ir<'_>, position: Inst) -> Value {
        let mut at = ir.before(position);
        let address = at.slot_address(self.pointer, self.slot);
        at.load(self.ty, Flags::TRUSTED, address, self.offset as i32)
    }
}
