//! Where an access lies, and whether two can overlap.

use super::observed::copies_of_pointer;
use crate::host::{Access, Inspect, Set, is_call};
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

    pub fn may_overlap(self, other: Self) -> bool {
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

/// A parameter with a `noalias` hint. The promise is about the input, and a pass may remove the store or call by which the
/// pointer escaped there.
pub(crate) struct Noalias {
    param: Value,
    /// If anything could bring it back, the instructions of the input that could not.
    unrelated: Option<EntitySet<Inst>>,
}

impl Noalias {
    /// `ir` is the input.
    pub fn record(ir: &Ir<'_>, hinted: &[Value]) -> Vec<Self> {
        // Each costs a walk of the function.
        const MOST_HINTS: usize = 8;
        let mut all = Vec::new();
        for param in ir.params(ir.entry()).filter(|param| hinted.contains(param)).take(MOST_HINTS) {
            let (copies, mut unrelated, mut comes_back) = (copies_of_pointer(ir, vec![param]), EntitySet::new(), false);
            for inst in ir.blocks().iter().flat_map(|&block| ir.insts(block)) {
                if ir.results(inst).iter().any(|&result| copies.contains(result)) {
                    comes_back |= reads_memory(ir, inst);
                } else {
                    unrelated.insert(inst);
                }
            }
            all.push(Self { param, unrelated: comes_back.then_some(unrelated) });
        }
        all
    }

    fn copies(&self, ir: &Ir<'_>) -> EntitySet<Value> {
        let (mut sources, mut addresses) = (vec![self.param], Vec::new());
        if let Some(unrelated) = &self.unrelated {
            for inst in ir.blocks().iter().flat_map(|&block| ir.insts(block)) {
                if unrelated.contains(ir.original_inst(inst)) || !reads_memory(ir, inst) && !ir.may_be_inlined(inst) {
                    continue;
                }
                // Most constants are offsets, and what those are added to is no copy.
                if ir.inst_literal(inst).is_some() {
                    addresses.push(ir.result(inst));
                } else {
                    sources.extend(ir.results(inst));
                }
            }
        }
        let mut copies = copies_of_pointer(ir, sources);
        copies.extend(addresses);
        copies
    }
}

fn reads_memory(ir: &Ir<'_>, inst: Inst) -> bool {
    ir.opcode(inst).can_load() || is_call(ir.opcode(inst))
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
    pub fn new(ir: &Ir<'_>, noalias: &[Noalias]) -> Self {
        let params: Vec<_> = noalias.iter().map(|hint| (hint.param, hint.copies(ir))).collect();
        let mut exempt = Set::default();
        if !params.is_empty() || ir.has_helpers() {
            let inlined = ir.blocks().iter().flat_map(|&block| ir.insts(block)).filter(|&inst| ir.may_be_inlined(inst));
            exempt.extend(inlined.filter_map(|inst| Access::of(ir, inst)).map(|access| Location::of(ir, &access)));
        }
        Self { params, exempt }
    }

    /// Whether a private helper may write there.
    pub fn is_for_callees(&self, location: Location) -> bool {
        self.exempt.contains(&location)
    }

    pub fn may_overlap(&self, a: Location, b: Location) -> bool {
        let separates = |(param, computed): &(Value, EntitySet<Value>)| {
            a.base == *param && !computed.contains(b.base) || b.base == *param && !computed.contains(a.base)
        };
        a.may_overlap(b) && (!self.params.iter().any(separates) || self.exempt.contains(&a) || self.exempt.contains(&b))
    }
}
