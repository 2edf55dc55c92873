//! A load or store as arithmetic on its field's value. Part of a field is accessed only in little-endian order.

use crate::host::{Access, Inspect, ones, vector_of};
use crate::ir::At;
use cranelift_codegen::ir::{Opcode, Type, Value};

/// The bytes of an integer or a vector from `offset` on, as a `ty`. In a vector they are a whole lane.
pub(super) fn extract(at: &mut At<'_, '_>, whole: Value, offset: u32, ty: Type) -> Value {
    if at.ir.ty(whole).is_vector() {
        let lanes = at.cast(vector_of(ty), whole);
        return at.extract_lane(lanes, (offset / ty.bytes()) as u8);
    }
    let shifted = if offset == 0 { whole } else { at.binary_with(Opcode::Ushr, whole, u128::from(8 * offset)) };
    let bits = at.op(Opcode::Ireduce, ty.as_int(), &[shifted]);
    at.cast(ty, bits)
}

/// `whole`, with `part` in place of those bytes.
pub(super) fn insert(at: &mut At<'_, '_>, whole: Value, offset: u32, part: Value) -> Value {
    let (ty, part_type) = (at.ir.ty(whole), at.ir.ty(part));
    if ty.is_vector() {
        let lanes = at.cast(vector_of(part_type), whole);
        let inserted = at.insert_lane(lanes, part, (offset / part_type.bytes()) as u8);
        return at.cast(ty, inserted);
    }
    let bits = at.cast(part_type.as_int(), part);
    let extended = at.op(Opcode::Uextend, ty, &[bits]);
    let placed = if offset == 0 { extended } else { at.binary_with(Opcode::Ishl, extended, u128::from(8 * offset)) };
    let others = at.constant(ty, !(ones(part_type.bits()) << (8 * offset)));
    let kept = at.binary(Opcode::Band, whole, others);
    at.binary(Opcode::Bor, kept, placed)
}

/// What a load at `offset` in the field gives.
pub(super) fn read(at: &mut At<'_, '_>, field: Value, offset: u32, access: Access, result: Type) -> Value {
    let is_whole = access.ty.bytes() == at.ir.ty(field).bytes();
    let value = if is_whole { at.cast(access.ty, field) } else { extract(at, field, offset, access.ty) };
    match (access.ty == result, access.signed) {
        (true, _) => value,
        (false, true) => at.op(Opcode::Sextend, result, &[value]),
        (false, false) => at.op(Opcode::Uextend, result, &[value]),
    }
}

/// The field after a store. `field` is needed only if the store leaves some of it.
pub(super) fn write(
    at: &mut At<'_, '_>,
    field: Option<Value>,
    whole: Type,
    offset: u32,
    access: Access,
) -> Option<Value> {
    let mut value = access.stored?;
    if at.ir.ty(value) != access.ty {
        value = at.op(Opcode::Ireduce, access.ty, &[value]);
    }
    if access.ty.bytes() == whole.bytes() {
        return Some(at.cast(whole, value));
    }
    Some(insert(at, field?, offset, value))
}
