//! The low and high halves of an integer, as far as its definition shows them.

use crate::host::{Inspect, ones};
use crate::ir::Ir;
use cranelift_codegen::ir::{Opcode, Value};

/// Enough to see through a pack whose halves are themselves masked or tagged packs.
const DEPTH: u32 = 7;

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub(crate) enum Side {
    Low,
    High,
}

pub(crate) const SIDES: [Side; 2] = [Side::Low, Side::High];

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub(crate) enum Half {
    Constant(u128),
    /// A value of half the width.
    Value(Value),
    /// Nothing simpler than a half of this wide value.
    Of(Value, Side),
}

pub(crate) fn half(ir: &Ir<'_>, value: Value, side: Side) -> Half {
    half_within(ir, value, side, DEPTH)
}

/// The wide value and the side of it that `value` is, if it comes from `ireduce` or `isplit`.
pub(crate) fn as_unpack(ir: &Ir<'_>, value: Value) -> Option<(Value, Side)> {
    let inst = ir.def(value).filter(|&inst| matches!(ir.opcode(inst), Opcode::Ireduce | Opcode::Isplit))?;
    let wide = Some(ir.arg(inst, 0)).filter(|&wide| ir.ty(wide).half_width() == Some(ir.ty(value)))?;
    Some((wide, if ir.result(inst) == value { Side::Low } else { Side::High }))
}

fn half_within(ir: &Ir<'_>, value: Value, side: Side, depth: u32) -> Half {
    use {Opcode::*, Side::*};
    let (opaque, zero) = (Half::Of(value, side), Half::Constant(0));
    if depth == 0 {
        return opaque;
    }
    let Some(inst) = ir.def(value) else { return opaque };
    let bits = ir.ty(value).bits() / 2;
    let inner = |index, side| half_within(ir, ir.arg(inst, index), side, depth - 1);
    let narrow = |index| {
        let operand = ir.arg(inst, index);
        match (ir.literal(operand), as_unpack(ir, operand)) {
            _ if ir.ty(operand).bits() != bits => opaque,
            (Some(bits), _) => Half::Constant(bits),
            (_, Some((wide, side))) => half_within(ir, wide, side, depth - 1),
            _ => Half::Value(operand),
        }
    };
    let by_half = || ir.literal(ir.arg(inst, 1)).is_some_and(|amount| amount % u128::from(2 * bits) == bits.into());
    match (ir.opcode(inst), side) {
        (Iconst, _) => Half::Constant(ir.inst_literal(inst).unwrap_or(0) >> (bits * side as u32) & ones(bits)),
        (Uextend | Sextend | Iconcat, Low) => narrow(0),
        (Iconcat, High) => narrow(1),
        (Uextend, High) => zero,
        (Ishl, Low) | (Ushr, High) if by_half() => zero,
        (Ishl | Rotl | Rotr, High) if by_half() => inner(0, Low),
        (Ushr | Sshr | Rotl | Rotr, Low) if by_half() => inner(0, High),
        // Without a carry, a sum is a union.
        (Iadd, High) if inner(0, Low) != zero && inner(1, Low) != zero => opaque,
        (opcode @ (Bor | Bxor | Iadd | Band), _) => {
            let identity = Half::Constant(if opcode == Band { ones(bits) } else { 0 });
            match (inner(0, side), inner(1, side)) {
                (kept, other) | (other, kept) if other == identity => kept,
                (a, b) if opcode == Band && (a == zero || b == zero) => zero,
                _ => opaque,
            }
        }
        _ => opaque,
    }
}
