//! Two `f32` in one 64-bit scalar, unpacked, computed alike and packed again, are two lanes of a vector.

use crate::analysis::halves::{Half, SIDES, Side, as_unpack, half};
use crate::host::Inspect;
use crate::ir::{At, Ir};
use crate::rule::Rule;
use crate::unit::Unit;
use cranelift_codegen::ir::{Inst, Opcode, Value, types};

/// How many operations deep the two computations are compared.
const DEPTH: u32 = 4;

enum Pair {
    Packed(Value),
    Operation(Opcode, Box<[Pair; 2]>),
}

pub(super) fn compute_together(unit: &mut Unit<'_>, pack: Inst) {
    let ir = &unit.ir;
    let packed = ir.result(pack);
    let is_placed_high =
        |arg| ir.def_by(arg, Opcode::Ishl).is_some_and(|shift| ir.def_by(ir.arg(shift, 0), Opcode::Uextend).is_some());
    if ir.ty(packed) != types::I64 || !ir.args(pack).any(is_placed_high) {
        return;
    }
    let [Half::Value(low), Half::Value(high)] = SIDES.map(|side| half(ir, packed, side)) else { return };
    let Some(pair @ Pair::Operation(..)) = pair(ir, [low, high].map(|bits| ir.uncast(bits)), DEPTH) else { return };
    if !unit.journal.permits() {
        return;
    }
    let mut at = unit.ir.before(pack);
    let lanes = build(&mut at, &pair);
    let words = at.cast(types::I64X2, lanes);
    let word = at.extract_lane(words, 0);
    unit.ir.replace_uses(packed, word);
    unit.journal.did(Rule::PackedPair, format_args!("the halves of {packed} are computed together"));
}

fn pair(ir: &Ir<'_>, floats: [Value; 2], depth: u32) -> Option<Pair> {
    let origin = |float| as_unpack(ir, ir.uncast(float)).map(|(wide, side)| half(ir, wide, side));
    if let [Some(Half::Of(low, Side::Low)), Some(Half::Of(high, Side::High))] = floats.map(origin) {
        return (low == high).then_some(Pair::Packed(low));
    }
    let (first, second) = (ir.def(floats[0])?, ir.def(floats[1])?);
    let opcode = ir.opcode(first);
    let is_arithmetic = matches!(opcode, Opcode::Fadd | Opcode::Fsub | Opcode::Fmul | Opcode::Fdiv);
    if depth == 0
        || !is_arithmetic
        || ir.opcode(second) != opcode
        || floats.iter().any(|&float| ir.use_count(float) > 1)
    {
        return None;
    }
    let operand = |index| pair(ir, [ir.arg(first, index), ir.arg(second, index)], depth - 1);
    Some(Pair::Operation(opcode, Box::new([operand(0)?, operand(1)?])))
}

/// The upper lanes repeat the lower ones, so they meet no denormal that those do not.
fn build(at: &mut At<'_, '_>, pair: &Pair) -> Value {
    match pair {
        Pair::Packed(word) => {
            let words = at.op(Opcode::Splat, types::I64X2, &[*word]);
            at.cast(types::F32X4, words)
        }
        Pair::Operation(opcode, operands) => {
            let (a, b) = (build(at, &operands[0]), build(at, &operands[1]));
            at.binary(*opcode, a, b)
        }
    }
}

/// An `f32` that is half of an `f64` is a lane of it, and need not go through an integer register.
pub(super) fn half_of_float(unit: &mut Unit<'_>, cast: Inst) -> Option<()> {
    let ir = &mut unit.ir;
    let only_by = |value, opcode| ir.def_by(value, opcode).filter(|_| ir.use_count(value) == 1);
    let word = ir.arg(only_by(ir.arg(cast, 0), Opcode::Ireduce).filter(|_| ir.ty(ir.result(cast)) == types::F32)?, 0);
    let shift = only_by(word, Opcode::Ushr).or(only_by(word, Opcode::Sshr));
    let (word, lane) = match shift {
        Some(shift) if ir.literal(ir.arg(shift, 1)) == Some(32) => (ir.arg(shift, 0), 1),
        _ => (word, 0),
    };
    let float = ir.arg(ir.def_by(word, Opcode::Bitcast)?, 0);
    // `retype` gives a load or a parameter of a loop the bank that suits its users.
    let is_fixed = ir.def(float).map_or(ir.def_block(float) == ir.entry(), |def| !ir.opcode(def).can_load());
    if ir.ty(float) != types::F64 || !is_fixed || !unit.journal.permits() {
        return None;
    }
    let mut at = ir.before(cast);
    let vector = at.op(Opcode::Splat, types::F64X2, &[float]);
    let lanes = at.cast(types::F32X4, vector);
    let half = at.extract_lane(lanes, lane);
    ir.replace_by(cast, half);
    unit.journal.count(Rule::HalfOfFloat);
    Some(())
}
