//! Casts of casts, and casts of constants.

use crate::analysis::uses::Place;
use crate::clif::{Inspect, is_scalar, is_v128, replace_by, set_constant};
use crate::machine::Bank;
use crate::rule::Rule;
use crate::unit::Unit;
use cranelift_codegen::ir::Inst;

/// Makes each of `casts`, which come in reverse postorder, read from before any other cast.
///
/// A cast that a lowering pattern needs is always the one cast between two types, and that one stays.
pub(crate) fn collapse_casts(unit: &mut Unit<'_>, casts: &[Inst]) {
    let func = &mut *unit.func;
    let before = unit.journal.rewrites;
    for &cast in casts {
        let Some(operand) = func.layout.inst_block(cast).and_then(|_| func.cast_operand(cast)) else { continue };
        let ty = func.ty(func.result(cast));
        let source = match func.def(operand).and_then(|inner| func.cast_operand(inner)) {
            _ if func.ty(operand) == ty && Bank::of(ty).is_some() => operand,
            // Only these casts are sure to lower on every target.
            Some(source) if func.ty(source) == ty || is_v128(ty) && is_v128(func.ty(source)) => source,
            _ => continue,
        };
        replace_by(func, cast, source);
        unit.journal.count(Rule::CastPair);
    }
    if unit.journal.rewrites != before {
        unit.instructions_changed();
    }
}

/// Turns a cast of a scalar constant into a constant, and says whether it did. Needs uses and loops.
///
/// Cranelift rebuilds a float constant in every block that uses it, through an integer register, but it hoists
/// a cast out of loops. So a float that a loop needs in a register stays a cast.
pub(crate) fn settle_constant_cast(unit: &mut Unit<'_>, cast: Inst) -> bool {
    let func = &mut *unit.func;
    let result = func.result(cast);
    let Some(bits) = func.cast_operand(cast).and_then(|operand| func.literal(operand)) else { return false };
    let in_loop = || {
        unit.uses.of(result).any(|user| {
            let Place::Operand(position) = user.place else { return false };
            func.layout.inst_block(user.inst).is_some_and(|block| unit.loops.depth(block) > 0)
                && !unit.target.takes_float_constant(func, user.inst, position as usize, bits)
        })
    };
    let settles = is_scalar(func.ty(result)) && !(func.ty(result).is_float() && bits != 0 && in_loop());
    if settles {
        set_constant(func, cast, bits);
    }
    settles
}
