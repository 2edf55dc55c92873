//! Where an access lies, and whether two can overlap.

use super::observed::copies_of_pointer;
use crate::host::{Access, Inspect, Set};
use crate::ir::Ir;
use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{AliasRegion, Value};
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

/// What the embedder's `noalias` hints say.
pub(crate) struct Aliasing {
    /// Each parameter that nothing else reaches the bytes of, with the values computed from it.
    params: Vec<(Value, EntitySet<Value>)>,
    /// The places that an inlined body may access. The hints do not bind callees.
    exempt: Set<Location>,
}

impl Aliasing {
    /// It holds until the function gains new pointers.
    pub fn new(ir: &Ir<'_>, noalias: &[Value]) -> Self {
        // Each costs a walk of the function.
        const MOST_HINTS: usize = 8;
        let params = ir.params(ir.entry()).filter(|param| noalias.contains(param)).take(MOST_HINTS);
        let params: Vec<_> = params.map(|param| (param, copies_of_pointer(ir, param))).collect();
        let mut exempt = Set::default();
        if !params.is_empty() {
            let inlined = ir.blocks().iter().flat_map(|&block| ir.insts(block)).filter(|&inst| ir.may_be_inlined(inst));
            exempt.extend(inlined.filter_map(|inst| Access::of(ir, inst)).map(|access| Location::of(ir, &access)));
        }
        Self { params, exempt }
    }

    pub fn may_overlap(&self, a: Location, b: Location) -> bool {
        let separates = |(param, computed): &(Value, EntitySet<Value>)| {
            a.base == *param && !computed.contains(b.base) || b.base == *param && !computed.contains(a.base)
        };
        a.may_overlap(b) && (!self.params.iter().any(separates) || self.exempt.contains(&a) || self.exempt.contains(&b))
    }
}
