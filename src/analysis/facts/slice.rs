//! What a few instructions make of a value, when something is supposed of the values that they read.

use crate::eval::{Fact, Operation};
use crate::host::Inspect;
use crate::ir::Ir;
use cranelift_codegen::ir::{Block, Inst, Value};
use smallvec::SmallVec;

/// How many instructions deep a value is followed.
const DEPTH: u32 = 5;

/// Evaluates `value` within its own block, down to constants and to the values that `supposed` knows.
pub(crate) fn evaluate(ir: &Ir<'_>, block: Block, value: Value, supposed: &impl Fn(Value) -> Option<Fact>) -> Fact {
    evaluate_within(ir, block, value, supposed, DEPTH)
}

fn evaluate_within(
    ir: &Ir<'_>,
    block: Block,
    value: Value,
    supposed: &impl Fn(Value) -> Option<Fact>,
    depth: u32,
) -> Fact {
    ir.charge(1);
    if let Some(fact) = ir.literal(value).map(|bits| Fact::exactly(ir.ty(value), bits)).or_else(|| supposed(value)) {
        return fact;
    }
    let def = step(ir, block, value, depth);
    let Some((inst, operation)) = def.and_then(|inst| Some((inst, Operation::of(ir, inst)?))) else {
        return Fact::nothing(ir.ty(value));
    };
    let args: SmallVec<[Fact; 3]> =
        ir.args(inst).map(|arg| evaluate_within(ir, block, arg, supposed, depth - 1)).collect();
    operation.transfer(&args)
}

fn step(ir: &Ir<'_>, block: Block, value: Value, depth: u32) -> Option<Inst> {
    ir.def(value)
        .filter(|&inst| depth > 0 && ir.block_of(inst) == block && ir.result(inst) == value && ir.is_pure(inst))
}

/// The first value that [`evaluate`] would meet and that passes the test.
pub(crate) fn find(ir: &Ir<'_>, block: Block, value: Value, test: impl Fn(Value) -> bool) -> Option<Value> {
    let mut pending = SmallVec::<[(Value, u32); 8]>::from_slice(&[(value, DEPTH)]);
    while let Some((value, depth)) = pending.pop() {
        if test(value) {
            return Some(value);
        }
        if let Some(inst) = step(ir, block, value, depth) {
            pending.extend(ir.args(inst).filter(|&arg| !ir.is_literal(arg)).map(|arg| (arg, depth - 1)));
        }
    }
    None
}
