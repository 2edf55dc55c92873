//! Where an access lies, and whether two can overlap.

use crate::host::{Access, Inspect};
use crate::ir::Ir;
use cranelift_codegen::ir::{AliasRegion, Inst, Value};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Location {
    pub base: Value,
    offset: i64,
    size: u32,
    region: Option<AliasRegion>,
}

impl Location {
    pub fn of(ir: &Ir<'_>, access: &Access) -> Self {
        // Small offsets are far from wrapping round, whatever the width of a pointer.
        const FAR: i64 = 1 << 29;
        let sum = ir.constant_sum(access.address).filter(|(_, addend)| (-FAR..FAR).contains(addend));
        let (base, addend) = sum.unwrap_or((access.address, 0));
        // A dynamic vector claims to have no bytes.
        let size = if access.ty.bytes() == 0 { FAR as u32 } else { access.ty.bytes() };
        Self { base, offset: addend + i64::from(access.offset), size, region: access.flags.region() }
    }

    pub fn may_overlap(self, other: Self) -> bool {
        if self.base == other.base {
            let distance = other.offset.wrapping_sub(self.offset) as i32;
            return (1 - i64::from(other.size)..i64::from(self.size)).contains(&distance.into());
        }
        self.region.is_none() || other.region.is_none() || self.region == other.region
    }
}

/// What an instruction has to do with memory.
#[derive(Clone, Copy)]
pub(crate) enum Effect {
    None,
    Access(Location, Access),
    /// It writes nothing, but may trap, and a handler can read any memory.
    Trap,
    /// A call, a fence, an atomic, or anything unknown.
    Anything,
}

impl Effect {
    pub fn of(ir: &Ir<'_>, inst: Inst) -> Self {
        let opcode = ir.opcode(inst);
        match Access::of(ir, inst) {
            Some(access) => Self::Access(Location::of(ir, &access), access),
            None if opcode.is_call() || opcode.can_store() || opcode.can_load() => Self::Anything,
            None if opcode.can_trap() || opcode.is_return() => Self::Trap,
            None if opcode.other_side_effects() => Self::Anything,
            None => Self::None,
        }
    }

    /// Whether anybody could tell here that a store to `location` has not been made.
    pub fn may_see(self, location: Location) -> bool {
        match self {
            Self::None => false,
            Self::Access(own, access) => !access.flags.notrap() || own.may_overlap(location),
            Self::Trap | Self::Anything => true,
        }
    }
}
