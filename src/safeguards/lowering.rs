//! Sees to it that what compiled before the passes compiles after them.
//!
//! Cranelift's back ends lower only a part of CLIF. An operation outside that part is harmless while the optimiser
//! deletes or simplifies it, and the optimiser also makes such operations out of harmless ones. A copy can hide what it
//! needs for the first, and making two values one can show it the second. So a function that has an operation that may not lower
//! is compiled once on trial.

use crate::host::Inspect;
use crate::ir::Kind;
use crate::machine::patterns::moves_to_scalars;
use crate::rule::Rule;
use crate::unit::Unit;
use cranelift_codegen::Context;
use cranelift_codegen::control::ControlPlane;
use cranelift_codegen::ir::{Function, InstructionData, Opcode, Value, types};
use cranelift_codegen::isa::TargetIsa;
use smallvec::SmallVec;
use std::panic::{AssertUnwindSafe, catch_unwind};

/// Whether the passes have made `output` fail to compile.
pub(crate) fn is_lost(input: &Function, output: &Function, isa: &dyn TargetIsa) -> bool {
    !compiles(output, isa) && compiles(input, isa)
}

/// Cranelift gives up on some operations by panicking, as it would again when the embedder compiles.
fn compiles(func: &Function, isa: &dyn TargetIsa) -> bool {
    let compile = || Context::for_function(func.clone()).compile(isa, &mut ControlPlane::default()).is_ok();
    catch_unwind(AssertUnwindSafe(compile)).unwrap_or(false)
}

/// Some vector operations lower only because Cranelift moves them from splats to the scalars. This does the same
/// first, so that the function need not be given up when a pass takes the splats apart.
pub(crate) fn scalarize_fragile_operations(unit: &mut Unit<'_>) {
    use Opcode::*;
    let is_fragile = |inst| match unit.ir.opcode(inst) {
        Imul => unit.ir.ty(unit.ir.result(inst)) == types::I8X16,
        opcode => matches!(opcode, Umulhi | Smulhi | Rotl | Rotr),
    };
    if !unit.ir.unordered(Kind::Vector).any(is_fragile) {
        return;
    }
    let ir = &mut unit.ir;
    for inst in ir.all(Kind::Vector) {
        let (opcode, ty) = (ir.opcode(inst), ir.ty(ir.result(inst)));
        let moves = moves_to_scalars(opcode)
            || matches!(opcode, Ishl | Ushr | Sshr | Rotl | Rotr | Ineg | Iabs | Bnot | Popcnt);
        let scalar_of = |value: Value| match ir.def_by(value, Splat) {
            Some(splat) => Some(ir.arg(splat, 0)),
            None => Some(value).filter(|&amount| ir.ty(amount).is_int()),
        };
        let scalars: Option<SmallVec<[Value; 2]>> = ir.args(inst).map(scalar_of).collect();
        if let Some(scalars) = scalars
            && moves
            && ty.lane_type().is_int()
        {
            let arg = ir.before(inst).op(opcode, ty.lane_type(), &scalars);
            ir.rewrite(inst, InstructionData::Unary { opcode: Splat, arg });
            unit.journal.count_cleanup(Rule::Scalarize, 1);
        }
    }
}
