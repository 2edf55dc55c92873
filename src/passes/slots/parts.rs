//! A load or store as arithmetic on its field's value. Part of a field is accessed only in little-endian order.

use crate::clif::{Access, Build, Inspect, ones};
use cranelift_codegen::cursor::FuncCursor;
use cranelift_codegen::ir::{InstBuilder, Type, Value, types};

fn lanes_of(lane: Type) -> Type {
    lane.by(16 / lane.bytes()).expect("every lane type has a 128-bit vector")
}

pub(super) fn read(at: &mut FuncCursor<'_>, field: Value, offset: u32, access: Access, result: Type) -> Value {
    let whole = at.func.ty(field);
    let part = if access.ty.bytes() == whole.bytes() {
        field
    } else if whole.is_vector() {
        let lanes = at.cast(lanes_of(access.ty), field);
        at.ins().extractlane(lanes, (offset / access.ty.bytes()) as u8)
    } else {
        let shifted = shift(at, field, offset, |at, value, amount| at.ins().ushr(value, amount));
        at.ins().ireduce(access.ty.as_int(), shifted)
    };
    let value = at.cast(access.ty, part);
    match (access.ty == result, access.signed) {
        (true, _) => value,
        (false, true) => at.ins().sextend(result, value),
        (false, false) => at.ins().uextend(result, value),
    }
}

/// `field` is needed only if the store leaves some of it.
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
    if whole.is_vector() {
        let lanes = at.cast(lanes_of(access.ty), field?);
        let inserted = at.ins().insertlane(lanes, value, (offset / access.ty.bytes()) as u8);
        return Some(at.cast(whole, inserted));
    }
    let bits = at.cast(access.ty.as_int(), value);
    let extended = at.ins().uextend(whole, bits);
    let placed = shift(at, extended, offset, |at, value, amount| at.ins().ishl(value, amount));
    let others = at.constant(whole, !(ones(access.ty.bits()) << (8 * offset)));
    let kept = at.ins().band(field?, others);
    Some(at.ins().bor(kept, placed))
}

fn shift(
    at: &mut FuncCursor<'_>,
    value: Value,
    bytes: u32,
    by: fn(&mut FuncCursor<'_>, Value, Value) -> Value,
) -> Value {
    if bytes == 0 {
        return value;
    }
    let amount = at.constant(types::I32, (8 * bytes).into());
    by(at, value, amount)
}
