//! Plain loads and stores that Cranelift may forward between.
//!
//! Its alias analysis needs the same address, offset and type, so retyping one access of a group would turn a
//! forwarded value back into a load. Addresses are compared by shape, since value numbering has yet to run.
//! A wrong guess either way costs speed only.

use crate::host::version::SlotAddress;
use crate::host::{Access, Inspect, Map};
use crate::ir::Ir;
use cranelift_codegen::entity::{EntityRef, SecondaryMap};
use cranelift_codegen::ir::{Inst, Opcode, Type, Value};
use cranelift_codegen::packed_option::PackedOption;

/// Enough for a base plus an extended and scaled index.
const SHAPE_DEPTH: u32 = 3;

/// Each group is a ring of accesses.
pub(crate) struct AddressGroups(SecondaryMap<Inst, PackedOption<Inst>>);

impl AddressGroups {
    /// Groups the accesses whose type is `wanted`.
    pub fn new(ir: &Ir<'_>, wanted: impl Fn(Type) -> bool) -> Self {
        let mut next = SecondaryMap::<Inst, PackedOption<Inst>>::new();
        let mut latest = Map::<(u64, i32, Type), Inst>::default();
        for inst in ir.blocks().iter().flat_map(|&block| ir.insts(block)) {
            let Some(access) = Access::of(ir, inst).filter(|access| access.plain && wanted(access.ty)) else {
                continue;
            };
            let key = (shape(ir, access.address, SHAPE_DEPTH), access.offset, access.ty);
            // A store starts a new group: later loads can only be served by it, and it reads nothing.
            if let Some(earlier) = latest.insert(key, inst)
                && access.stored.is_none()
            {
                next[inst] = next[earlier].expand().unwrap_or(earlier).into();
                next[earlier] = inst.into();
            }
        }
        Self(next)
    }

    /// The other accesses of the group.
    pub fn siblings(&self, inst: Inst) -> impl Iterator<Item = Inst> + '_ {
        std::iter::successors(self.0[inst].expand(), |&member| self.0[member].expand())
            .take_while(move |&member| member != inst)
    }
}

/// Equal for expressions that are written alike, to this depth, and almost never for others.
pub(crate) fn shape(ir: &Ir<'_>, value: Value, depth: u32) -> u64 {
    let mix = |hash: u64, part: u64| (hash.rotate_left(23) ^ part).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let (Some(inst), 1..) = (ir.def(value), depth) else { return value.index() as u64 };
    if let SlotAddress { stack_slot, offset, .. } = *ir.data(inst) {
        return mix(mix(3, stack_slot.index() as u64), i64::from(offset) as u64);
    }
    match ir.opcode(inst) {
        Opcode::Iconst => mix(1, ir.inst_literal(inst).unwrap_or(0) as u64),
        opcode @ (Opcode::Iadd | Opcode::Uextend | Opcode::Ireduce | Opcode::Ishl | Opcode::Imul | Opcode::Band) => {
            ir.args(inst).fold(opcode as u64, |hash, arg| mix(hash, shape(ir, arg, depth - 1)))
        }
        Opcode::Load => match Access::of(ir, inst).filter(|access| access.flags.readonly()) {
            Some(access) => mix(mix(2, access.offset as u64), shape(ir, access.address, depth - 1)),
            None => value.index() as u64,
        },
        _ => value.index() as u64,
    }
}
