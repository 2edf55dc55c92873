//! A load or store as arithmetic on its field's value. Part of a field is accessed only in little-endian order.

use crate::clif::{Access, Build, Inspect, ones};
use cranelift_codegen::cursor::FuncCursor;
use cranelift_codegen::ir::{InstBuilder, Type, Value};

fn lanes_of(lane: Type) -> Type {
    lane.by(16 / lane.bytes()).expect("every lane type has a 128-bit vector")
}

/// The bytes of an integer or a vector from `offset` on, as a `ty`. In a vector they are a whole lane.
pub(super) fn extract(at: &mut FuncCursor<'_>, whole: Value, offset: u32, ty: Type) -> Value {
    if at.func.ty(whole).is_vector() {
        let lanes = at.cast(lanes_of(ty), whole);
        return at.ins().extractlane(lanes, (offset / ty.bytes()) as u8);
    }
    let shifted = if offset == 0 { whole } else { at.ins().ushr_imm_u(whole, i64::from(8 * offset)) };
    let bits = at.ins().ireduce(ty.as_int(), shifted);
    at.cast(ty, bits)
}

/// `whole`, with `part` in place of those bytes.
pub(super) fn insert(at: &mut FuncCursor<'_>, whole: Value, offset: u32, part: Value) -> Value {
    let (ty, part_type) = (at.func.ty(whole), at.func.ty(part));
    if ty.is_vector() {
        let lanes = at.cast(lanes_of(part_type), whole);
        let inserted = at.ins().insertlane(lanes, part, (offset / part_type.bytes()) as u8);
        return at.cast(ty, inserted);
    }
    let bits = at.cast(part_type.as_int(), part);
    let extended = at.ins().uextend(ty, bits);
    let placed = if offset == 0 { extended } else { at.ins().ishl_imm_u(extended, i64::from(8 * offset)) };
    let others = at.constant(ty, !(ones(part_type.bits()) << (8 * offset)));
    let kept = at.ins().band(whole, others);
    at.ins().bor(kept, placed)
}

/// What a load at `offset` in the field gives.
pub(super) fn read(at: &mut FuncCursor<'_>, field: Value, offset: u32, access: Access, result: Type) -> Value {
    let is_whole = access.ty.bytes() == at.func.ty(field).bytes();
    let value = if is_whole { at.cast(access.ty, field) } else { extract(at, field, offset, access.ty) };
    match (access.ty == result, access.signed) {
        (true, _) => value,
        (false, true) => at.ins().sextend(result, value),
        (false, false) => at.ins().uextend(result, value),
    }
}

/// The field after a store. `field` is needed only if the store leaves some of it.
pub(super) fn write(
    at: &mut FuncCursor<'_>,
    field: Option<Value>,
    whole: Type,
    offset: u32,
    access: Access,
) -> Option<Value> {
    let mut value = access.stored?;
    if at.func.ty(value) != access.ty {
        value = at.ins().ireduce(access.ty, value);
    }
    if access.ty.bytes() == whole.bytes() {
        return Some(at.cast(whole, value));
    }
    Some(insert(at, field?, offset, value))
}
