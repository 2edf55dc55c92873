//! Permutations that cancel across a comparison or a merge, which bytes cannot be traced through.

use crate::analysis::provenance::{Bytes, Provenance};
use crate::host::{Inspect, is_v128};
use crate::ir::{Ir, Kind, Place, Use};
use crate::rule::Rule;
use crate::unit::Unit;
use cranelift_codegen::ir::{Opcode, Value};

/// What a permutation makes of an input, at no cost.
#[derive(Clone, Copy)]
enum Undone {
    Value(Value),
    Constant(u128),
}

pub(super) fn permutations(unit: &mut Unit<'_>) {
    for shuffle in unit.ir.unordered(Kind::Vector).collect::<Vec<_>>() {
        let ir = &unit.ir;
        let Some(mask) = ir.shuffle_mask(shuffle) else {
            continue;
        };
        if ir.arg(shuffle, 0) != ir.arg(shuffle, 1) {
            continue;
        }
        let (operand, mask) = (ir.arg(shuffle, 0), mask.map(|byte| usize::from(byte % 16)));
        let source = ir.def(operand).and_then(|cast| ir.cast_operand(cast)).unwrap_or(operand);
        if ir.use_count(operand) != 2 || source != operand && ir.use_count(source) != 1 || !is_v128(ir.ty(source)) {
            continue;
        }
        let Some(uses) = inputs(ir, source, &mask) else { continue };
        let undone: Option<Vec<Undone>> = uses.iter().map(|&user| undo(ir, ir.read_by(user)?, &mask)).collect();
        // A loop's parameter that comes round permuted would lose the very permutation that it needs.
        let is_source =
            |input: &Undone| matches!(*input, Undone::Value(value) if ir.uncast(value) == ir.uncast(source));
        if let Some(undone) = undone.filter(|undone| !undone.iter().any(is_source) && unit.journal.permits()) {
            for (user, input) in uses.into_iter().zip(undone) {
                replace(&mut unit.ir, user, input);
            }
            unit.ir.set_cast(shuffle, source);
            unit.journal.did(Rule::CancelPermutation, format_args!("{source} is not permuted, and so not put back"));
        }
    }
    crate::transform::remove_dead_code(unit);
}

/// The uses that `source` is made from, if permuting them all would permute it.
fn inputs(ir: &Ir<'_>, source: Value, mask: &[usize; 16]) -> Option<Vec<Use>> {
    if let Some((block, index)) = ir.as_param(source) {
        return ir
            .is_free_param(source)
            .then(|| ir.incoming(block).iter().map(|&edge| ir.arg_use(edge, index)).collect());
    }
    let inst = ir.def(source).filter(|&inst| matches!(ir.opcode(inst), Opcode::Icmp | Opcode::Fcmp))?;
    let width = ir.ty(source).lane_bits() as usize / 8;
    let moves_lanes = (0..16)
        .all(|byte| mask[byte] % width == byte % width && mask[byte] / width == mask[byte - byte % width] / width);
    moves_lanes.then(|| [0, 1].map(|index| Use { inst, place: Place::Operand(index) }).to_vec())
}

fn undo(ir: &Ir<'_>, input: Value, mask: &[usize; 16]) -> Option<Undone> {
    let (input, untraced) = (ir.uncast(input), Provenance::default());
    if let Some(bits) = ir.literal(input) {
        return Some(Undone::Constant(u128::from_le_bytes(mask.map(|byte| bits.to_le_bytes()[byte]))));
    }
    let bytes = untraced.step(ir, ir.def(input)?, |operand| untraced.of(ir, operand))?;
    Bytes(mask.map(|byte| bytes.0[byte])).in_place().filter(|&value| is_v128(ir.ty(value))).map(Undone::Value)
}

fn replace(ir: &mut Ir<'_>, user: Use, input: Undone) {
    let ty = ir.ty(ir.read_by(user).expect("the use reads a value"));
    let value = match input {
        Undone::Value(value) => ir.before(user.inst).cast(ty, value),
        Undone::Constant(bits) => ir.before(user.inst).constant(ty, bits),
    };
    ir.set_use(user, value);
}
