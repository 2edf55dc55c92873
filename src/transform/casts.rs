//! Casts of casts, and casts of constants.

use crate::host::{Inspect, is_scalar, is_v128};
use crate::ir::{Ir, Kind, Place};
use crate::machine::Bank;
use crate::rule::Rule;
use crate::unit::Unit;
use cranelift_codegen::ir::{Inst, Type, types};

/// Makes each cast of a `wanted` type read from before any other cast.
///
/// A cast that a lowering pattern needs is always the one cast between two types, and that one stays.
pub(crate) fn collapse_casts(unit: &mut Unit<'_>, wanted: impl Fn(Type) -> bool) {
    let ir = &mut unit.ir;
    for cast in ir.all(Kind::Cast) {
        let ty = ir.ty(ir.result(cast));
        if !wanted(ty) {
            continue;
        }
        let Some(operand) = ir.cast_operand(cast) else { continue };
        let source = match ir.def(operand).and_then(|inner| ir.cast_operand(inner)) {
            _ if ir.ty(operand) == ty && Bank::of(ty).is_some() => operand,
            // Only these casts are sure to lower on every target.
            Some(source) if ir.ty(source) == ty || is_v128(ty) && is_v128(ir.ty(source)) => source,
            _ => continue,
        };
        if unit.journal.permits() {
            ir.replace_by(cast, source);
            unit.journal.count(Rule::CastPair);
        }
    }
    super::remove_dead_code(unit);
}

/// Replaces those that are to their operand's own type by that operand. In this order, no use is moved twice.
pub(crate) fn dissolve_casts(ir: &mut Ir<'_>, mut casts: Vec<Inst>) {
    ir.sort(&mut casts);
    for cast in casts {
        ir.replace_by(cast, ir.arg(cast, 0));
    }
}

/// The casts from a pointer's type to itself. They only hide a value from Cranelift.
pub(crate) fn idle_casts(ir: &Ir<'_>) -> Vec<Inst> {
    let is_idle = |&cast: &Inst| {
        let ty = ir.ty(ir.result(cast));
        ty == ir.ty(ir.arg(cast, 0)) && matches!(ty, types::I32 | types::I64)
    };
    ir.unordered(Kind::Cast).filter(is_idle).collect()
}

/// Turns a cast of a scalar constant into a constant, and says whether it did.
///
/// Cranelift rebuilds a float constant in every block that uses it, through an integer register, but it hoists
/// a cast out of loops. So a float that a loop needs in a register stays a cast.
pub(crate) fn settle_constant_cast(unit: &mut Unit<'_>, cast: Inst) -> bool {
    let ir = &mut unit.ir;
    let result = ir.result(cast);
    let Some(bits) = ir.cast_operand(cast).and_then(|operand| ir.literal(operand)) else { return false };
    let in_loop = || {
        ir.uses(result).any(|user| {
            let Place::Operand(position) = user.place else { return false };
            ir.layout.inst_block(user.inst).is_some_and(|block| ir.loops().depth(block) > 0)
                && !unit.target.takes_float_constant(ir, user.inst, position as usize, bits)
        })
    };
    let settles =
        is_scalar(ir.ty(result)) && !(ir.ty(result).is_float() && bits != 0 && in_loop()) && unit.journal.permits();
    if settles {
        ir.set_constant(cast, bits);
    }
    settles
}
