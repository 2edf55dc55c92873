//! Where an access lies, and whether two can overlap.

use crate::hints::Hints;
use crate::host::{Access, Inspect};
use crate::ir::Ir;
use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{AliasRegion, Inst, Value};
use std::fmt;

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

    /// From the base, if an access can have it.
    pub fn offset(self) -> Option<i32> {
        crate::host::limits::moved_offset(0, self.offset)
    }

    fn may_overlap(self, other: Self) -> bool {
        if self.base == other.base {
            let distance = other.offset.wrapping_sub(self.offset) as i32;
            return (1 - i64::from(other.size)..i64::from(self.size)).contains(&distance.into());
        }
        self.region.is_none() || other.region.is_none() || self.region == other.region
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the field at {}{:+}", self.base, self.offset)
    }
}

/// Each parameter that the embedder says nothing else reaches the bytes of, with the values computed from it.
pub(crate) struct Aliasing(Vec<(Value, EntitySet<Value>)>);

impl Aliasing {
    /// It holds until the function gains new pointers.
    pub fn new(ir: &Ir<'_>, hints: &Hints) -> Self {
        const MOST_HINTS: usize = 8;
        let params = ir.params(ir.entry()).filter(|param| hints.noalias.contains(param)).take(MOST_HINTS);
        Self(params.filter_map(|param| Some((param, computed_from(ir, param)?))).collect())
    }

    pub fn may_overlap(&self, a: Location, b: Location) -> bool {
        let separates = |(param, computed): &(Value, EntitySet<Value>)| {
            a.base == *param && !computed.contains(b.base) || b.base == *param && !computed.contains(a.base)
        };
        a.may_overlap(b) && !self.0.iter().any(separates)
    }
}

/// `None` if one of them is put in memory, from where any load could bring it back.
fn computed_from(ir: &Ir<'_>, param: Value) -> Option<EntitySet<Value>> {
    let (mut computed, mut pending) = (EntitySet::new(), vec![param]);
    while let Some(value) = pending.pop() {
        if !computed.insert(value) {
            continue;
        }
        for user in ir.uses(value) {
            let (inst, opcode) = (user.inst, ir.opcode(user.inst));
            if let Some(param) = ir.param_fed_by(user) {
                pending.push(param);
            } else if let Some(access) = Access::of(ir, inst) {
                if access.stored == Some(value) {
                    return None;
                }
            } else if opcode.is_call() && opcode.is_terminator() {
                pending.extend(ir.successors(ir.block_of(inst)).flat_map(|block| ir.params(block)));
            } else if opcode.is_call() || !opcode.can_store() && !opcode.other_side_effects() {
                pending.extend(ir.results(inst));
            } else {
                return None;
            }
        }
    }
    Some(computed)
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
}
