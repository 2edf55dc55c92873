//! Demanded bits: a mask need not wait for the fields that it drops to be inserted.

use crate::analysis::facts::implications::evident;
use crate::host::{Inspect, ones};
use crate::ir::Ir;
use crate::rule::Rule;
use crate::unit::Unit;
use cranelift_codegen::ir::{Inst, InstructionData, Opcode, Value};

/// How many insertions are looked through.
const DEPTH: usize = 16;

pub(super) fn skip_unread_bits(unit: &mut Unit<'_>, mask: Inst) {
    let ir = &unit.ir;
    let Some(mut demanded) = ir.literal(ir.arg(mask, 1)) else { return };
    if ir.opcode(mask) == Opcode::Bor {
        demanded ^= ones(ir.ty(ir.result(mask)).bits());
    }
    let (mut reader, word) = (mask, ir.arg(mask, 0));
    if let Some(shift) = ir.def_by(word, Opcode::Ushr)
        && ir.use_count(word) == 1
    {
        let Some(amount) = ir.literal(ir.arg(shift, 1)) else { return };
        (reader, demanded) = (shift, demanded << (amount as u32 % ir.ty(word).bits()) & ones(ir.ty(word).bits()));
    }
    let (old, mut source) = (ir.arg(reader, 0), ir.arg(reader, 0));
    // If the word is needed anyway, reading round it would only keep another register busy.
    if ir.use_count(old) > 1 {
        return;
    }
    for _ in 0..DEPTH {
        let Some(earlier) = supplier(ir, source, demanded) else { break };
        source = earlier;
    }
    if source != old && unit.journal.permits() {
        unit.ir.set_operand(reader, 0, source);
        unit.journal.count(Rule::UnreadBits);
    }
}

/// The operand that has the same `demanded` bits as `value`.
fn supplier(ir: &Ir<'_>, value: Value, demanded: u128) -> Option<Value> {
    let InstructionData::Binary { opcode, args: [a, b] } = *ir.data(ir.def(value)?) else { return None };
    let is_neutral = |other| match opcode {
        Opcode::Bor | Opcode::Bxor => evident(ir, other).known.possible() & demanded == 0,
        Opcode::Band => ir.literal(other).is_some_and(|kept| demanded & !kept == 0),
        // A carry goes only upwards.
        Opcode::Iadd | Opcode::Isub => {
            other == b && ir.literal(b).is_some_and(|addend| addend & ones(u128::BITS - demanded.leading_zeros()) == 0)
        }
        _ => false,
    };
    [(a, b), (b, a)].into_iter().find(|&(_, other)| is_neutral(other)).map(|(kept, _)| kept)
}
