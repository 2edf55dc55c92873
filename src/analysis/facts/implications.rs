//! What the outcome of a test says about the values that it was computed from.

use crate::eval::range::Range;
use crate::eval::{Fact, Operation};
use crate::host::{Inspect, is_scalar};
use crate::ir::{Edge, Ir};
use cranelift_codegen::ir::{InstructionData, Opcode, Value};
use smallvec::SmallVec;

/// How many values one test is traced back to.
const IMPLICATION_LIMIT: usize = 16;
/// How many instructions deep [`evident`] looks.
const EVIDENT_DEPTH: u32 = 3;

pub(crate) type Implications = SmallVec<[(Value, Fact); 4]>;

/// The operand of the edge's branch, and what it must be for the edge to be taken.
pub(crate) fn condition_of(ir: &Ir<'_>, edge: Edge) -> Option<(Value, Fact)> {
    let slot = u64::from(ir[edge].slot);
    match *ir.data(ir[edge].branch) {
        InstructionData::Brif { arg, .. } => Some((arg, having_truth(ir, arg, slot == 0)?)),
        InstructionData::BranchTable { arg, .. } => {
            let entries = ir.outgoing(ir[edge].from).len() as u64 - 1;
            let range =
                if slot == 0 { Range::between(entries, u32::MAX.into()) } else { Range::between(slot - 1, slot - 1) };
            Some((arg, Fact::of_range(ir.ty(arg), &range)))
        }
        _ => None,
    }
}

pub(crate) fn having_truth(ir: &Ir<'_>, condition: Value, truth: bool) -> Option<Fact> {
    let ty = ir.ty(condition);
    if !truth {
        Some(Fact::exactly(ty, 0))
    } else if is_boolean(ir, condition) {
        Some(Fact::exactly(ty, 1))
    } else if is_scalar(ty) {
        Some(Fact::of_range(ty, &Range::between(1, u64::MAX)))
    } else {
        None
    }
}

/// Whether the value is evidently 0 or 1.
pub(crate) fn is_boolean(ir: &Ir<'_>, value: Value) -> bool {
    is_boolean_within(ir, value, EVIDENT_DEPTH)
}

fn is_boolean_within(ir: &Ir<'_>, value: Value, depth: u32) -> bool {
    if depth == 0 {
        return false;
    }
    let Some(inst) = ir.def(value) else { return false };
    match ir.opcode(inst) {
        Opcode::Icmp | Opcode::Fcmp => true,
        Opcode::Uextend | Opcode::Band => ir.args(inst).any(|arg| is_boolean_within(ir, arg, depth - 1)),
        Opcode::Bor | Opcode::Bxor => ir.args(inst).all(|arg| is_boolean_within(ir, arg, depth - 1)),
        _ => ir.literal(value) == Some(1),
    }
}

/// What a value's own definition shows, a few instructions deep. It needs no analysis, and holds on every path.
pub(crate) fn evident(ir: &Ir<'_>, value: Value) -> Fact {
    evident_within(ir, value, EVIDENT_DEPTH)
}

fn evident_within(ir: &Ir<'_>, value: Value, depth: u32) -> Fact {
    let ty = ir.ty(value);
    if let Some(bits) = ir.literal(value) {
        return Fact::exactly(ty, bits);
    }
    let def = ir.def(value).filter(|&def| depth > 0 && ir.result(def) == value);
    let Some((inst, operation)) = def.and_then(|def| Some((def, Operation::of(ir, def)?))) else {
        return Fact::nothing(ty);
    };
    let args: SmallVec<[Fact; 3]> = ir.args(inst).map(|arg| evident_within(ir, arg, depth - 1)).collect();
    operation.transfer(&args)
}

/// Adds to `found` what follows from each of its entries. `compared` gives what is known of a value that a
/// comparison reads, by that comparison's result.
pub(crate) fn trace_back(ir: &Ir<'_>, found: &mut Implications, compared: impl Fn(Value, Value) -> Option<Fact>) {
    let mut next = 0;
    while next < found.len().min(IMPLICATION_LIMIT) {
        let value = found[next].0;
        next += 1;
        let Some(inst) = ir.def(value).filter(|&inst| is_traced(ir.opcode(inst))) else { continue };
        let (fact, operands) = (found[next - 1].1, ir.operands(inst));
        ir.charge(1);
        match ir.opcode(inst) {
            Opcode::Select => found.extend(chosen_constant(ir, operands, &fact)),
            Opcode::Isplit => found.push((operands[0], half_of_whole(&fact, ir.result(inst) != value))),
            _ => {
                let Some(operation) = Operation::of(ir, inst) else { continue };
                for (index, &operand) in operands.iter().enumerate() {
                    let other = operands[operands.len() - 1 - index];
                    if ir.is_literal(operand) {
                        continue;
                    }
                    let other = match (ir.literal(other), operation.opcode) {
                        (Some(bits), _) => Fact::exactly(ir.ty(other), bits),
                        (None, Opcode::Icmp) => compared(value, other).unwrap_or(Fact::nothing(ir.ty(other))),
                        (None, Opcode::Iadd | Opcode::Isub | Opcode::Bxor) => continue,
                        (None, _) => Fact::nothing(ir.ty(other)),
                    };
                    if let Some(implied) =
                        operation.refine(&fact, index, &other).filter(|implied| !implied.is_nothing())
                    {
                        found.push((operand, implied));
                    }
                }
            }
        }
    }
}

fn is_traced(opcode: Opcode) -> bool {
    use Opcode::*;
    matches!(
        opcode,
        Icmp | Fcmp
            | Band
            | Bor
            | Bxor
            | Bnot
            | Iadd
            | Isub
            | Ushr
            | Sshr
            | Uextend
            | Sextend
            | Ireduce
            | Isplit
            | Bitcast
            | Select
    )
}

/// The truth of a `select`'s condition, if its result rules out one of two constants.
fn chosen_constant(ir: &Ir<'_>, operands: &[Value], result: &Fact) -> Option<(Value, Fact)> {
    let can_be = |index: usize| Some(result.includes(&Fact::exactly(result.ty, ir.literal(operands[index])?)));
    let (first, second) = (can_be(1)?, can_be(2)?);
    if first == second {
        return None;
    }
    Some((operands[0], having_truth(ir, operands[0], first)?))
}

fn half_of_whole(half: &Fact, is_high: bool) -> Fact {
    let (bits, whole) = (half.ty.bits(), half.ty.double_width().expect("it was split from that type"));
    let shift = if is_high { bits } else { 0 };
    let others = crate::host::ones(bits) << (bits - shift);
    Fact::of_bits(whole, crate::eval::Known::new(half.known.bits << shift, half.known.unknown << shift | others))
}
