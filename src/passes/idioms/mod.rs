//! `idioms`: scalar code that spells out what the machine has an instruction for, or computes bits that nobody reads.
//!
//! ```text
//! v2 = imul v0, v1
//! v3 = smulhi v0, v1           =>    v2, v5 = smul_overflow v0, v1
//! v4 = sshr v2, 63
//! v5 = icmp ne v3, v4
//! ```
//!
//! Each rule is an identity on every input, and says on which machines it pays. It costs a bounded look round each
//! multiplication, mask, union, cast, saturating conversion, float `select` and `br_table`.

mod masks;
mod multiply;
mod nans;
mod overflow;
mod pairs;
mod switch;

use crate::analysis::recurrence::Recurrences;
use crate::host::Inspect;
use crate::ir::Kind;
use crate::machine::Tier;
use crate::rule::Rule;
use crate::unit::Unit;
use cranelift_codegen::ir::{Inst, InstructionData, Opcode, types};

pub(crate) fn run(unit: &mut Unit<'_>) {
    let is_x64 = unit.target.tiers().all(Tier::is_x64);
    let mut recurrences = Recurrences::default();
    for inst in unit.ir.unordered(Kind::Idiom).collect::<Vec<_>>() {
        match unit.ir.opcode(inst) {
            Opcode::Band if is_x64 && !unit.ir.is_literal(unit.ir.arg(inst, 1)) => overflow::of_sum(unit, inst),
            Opcode::Band => masks::skip_unread_bits(unit, inst),
            Opcode::Bor if unit.ir.is_literal(unit.ir.arg(inst, 1)) => masks::skip_unread_bits(unit, inst),
            Opcode::Bor if unit.target.has_tables() => pairs::compute_together(unit, inst),
            Opcode::Fmul => multiply::by_two(unit, inst),
            Opcode::Imul if unit.ir.is_literal(unit.ir.arg(inst, 1)) => multiply::by_shift_and_add(unit, inst),
            Opcode::Imul if unit.target.has_tables() => multiply::high_word(unit, inst),
            Opcode::Smulhi if is_x64 => multiply::overflow(unit, inst),
            Opcode::FcvtToUintSat if is_x64 => float_to_index(unit, inst, &mut recurrences),
            _ => {}
        }
    }
    if unit.target.has_tables() {
        for cast in unit.ir.unordered(Kind::Cast).collect::<Vec<_>>() {
            pairs::half_of_float(unit, cast);
        }
    }
    nans::run(unit);
    switch::run(unit);
}

/// On x86-64 the unsigned 32-bit conversion has three branches. The signed 64-bit one and a clamp have one, and take two
/// cycles longer, which is a loss if the next iteration waits for them.
fn float_to_index(unit: &mut Unit<'_>, convert: Inst, recurrences: &mut Recurrences) {
    let ir = &mut unit.ir;
    let (float, index) = (ir.arg(convert, 0), ir.result(convert));
    if ir.ty(index) != types::I32 || recurrences.on_one_cycle(ir, float, index) || !unit.journal.permits() {
        return;
    }
    let mut at = ir.before(convert);
    let wide = at.op(Opcode::FcvtToSintSat, types::I64, &[float]);
    let positive = at.binary_with(Opcode::Smax, wide, 0);
    let arg = at.binary_with(Opcode::Smin, positive, u32::MAX.into());
    ir.rewrite(convert, InstructionData::Unary { opcode: Opcode::Ireduce, arg });
    unit.journal.count(Rule::FloatToIndex);
}
