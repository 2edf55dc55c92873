//! The stack slot that stands in for an object, and which of its bytes have been stored.

use super::uses::{Field, Touch};
use crate::host::{Access, Inspect, Map, ones};
use crate::ir::{At, Budget, Ir};
use cranelift_codegen::ir::{Block, Inst, StackSlot, Type, Value};

/// A bit for each byte of the slot.
pub(super) type Bytes = u128;
/// A slot starts this aligned to its name, so that the fields are as aligned in it as they were.
const ALIGNMENT: i64 = 8;
/// Any address but null will do for an object that nobody looks at.
const NO_ADDRESS: u128 = 16;

/// The offsets from a name that the slot covers.
#[derive(Clone, Copy)]
pub(super) struct Extent {
    start: i64,
    pub size: u32,
}

/// The bytes that every path has stored, and those that some path has.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Stored {
    pub surely: Bytes,
    pub perhaps: Bytes,
}

#[derive(Clone, Copy)]
pub(super) struct Home {
    slot: StackSlot,
    extent: Extent,
    pointer: Type,
}

pub(super) fn field_of(touch: Touch) -> Option<Field> {
    match touch {
        Touch::Load(field) | Touch::Store(field) => Some(field),
        _ => None,
    }
}

impl Extent {
    /// `None` if they lie too far apart.
    pub fn of(fields: impl Iterator<Item = Field> + Clone) -> Option<Self> {
        let start = fields.clone().map(|field| field.offset).min().unwrap_or(0).div_euclid(ALIGNMENT) * ALIGNMENT;
        let end = fields.map(|field| field.offset + i64::from(field.ty.bytes())).max().unwrap_or(0);
        (end - start <= Bytes::BITS.into()).then_some(Self { start, size: (end - start) as u32 })
    }

    pub fn bytes(self, field: Field) -> Bytes {
        ones(field.ty.bytes()) << (field.offset - self.start)
    }

    /// What is stored at the end of each block, starting from `initial` in the first. Only the edges among `blocks` count.
    ///
    /// `None` if a load may read any other byte, or past the work limit. `touches` are those of these blocks, in order.
    pub fn follow_stores(
        self,
        ir: &Ir<'_>,
        blocks: &[Block],
        touches: &[(Inst, Touch)],
        initial: Bytes,
        budget: Budget,
    ) -> Option<Map<Block, Stored>> {
        let by_block = touches.chunk_by(|a, b| ir.block_of(a.0) == ir.block_of(b.0));
        let by_block: Map<Block, &[(Inst, Touch)]> = by_block.map(|own| (ir.block_of(own[0].0), own)).collect();
        let mut at_end = Map::<Block, Stored>::default();
        while ir.is_within(budget) {
            let mut has_changed = false;
            for &block in blocks {
                let mut stored = Stored { surely: initial, perhaps: initial };
                if block != blocks[0] {
                    stored =
                        ir.predecessors(block).filter_map(|from| at_end.get(&from).copied()).reduce(Stored::join)?;
                }
                for &(_, touch) in by_block.get(&block).copied().unwrap_or_default() {
                    ir.charge(1);
                    match touch {
                        Touch::Store(field) => {
                            stored.surely |= self.bytes(field);
                            stored.perhaps |= self.bytes(field);
                        }
                        Touch::Load(field) if self.bytes(field) & !stored.surely != 0 => return None,
                        _ => {}
                    }
                }
                has_changed |= at_end.insert(block, stored) != Some(stored);
            }
            if !has_changed {
                return Some(at_end);
            }
        }
        None
    }
}

impl Stored {
    fn join(self, other: Self) -> Self {
        Self { surely: self.surely & other.surely, perhaps: self.perhaps | other.perhaps }
    }
}

impl Home {
    pub fn new(ir: &mut Ir<'_>, root: Value, extent: Extent) -> Self {
        Self { slot: ir.new_helper_slot(extent.size), extent, pointer: ir.ty(root) }
    }

    /// The base and offset for an access of the field.
    pub fn place(self, at: &mut At<'_, '_>, field: Field) -> (Value, i32) {
        (at.slot_address(self.pointer, self.slot), (field.offset - self.extent.start) as i32)
    }

    /// Has these touches use the slot, and takes away the name with its allocation. Nothing else may need its value.
    pub fn move_in(self, ir: &mut Ir<'_>, root: Value, touches: &[(Inst, Touch)]) {
        for &(inst, touch) in touches {
            if let Some(field) = field_of(touch) {
                let flags = Access::of(ir, inst).expect("it is an access").flags;
                let (address, offset) = self.place(&mut ir.before(inst), field);
                ir.set_address(inst, address, offset);
                ir.set_flags(inst, flags.for_slot());
            } else if touch == Touch::Free {
                ir.erase_call(inst);
            }
        }
        let nowhere = ir.before(ir.point_after(root)).constant(self.pointer, NO_ADDRESS);
        ir.replace_uses(root, nowhere);
        if let Some(call) = ir.def(root) {
            ir.erase_call(call);
        }
    }
}
