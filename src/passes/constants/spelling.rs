//! Choices between spellings that depend on who uses a value, made once all else has folded.

use super::knowledge::Knowledge;
use crate::clif::{Access, Build, Inspect, before, set_constant};
use crate::eval::algebra::RESTATEMENTS;
use crate::rewrite::settle_constant_cast;
use crate::rule::Rule;
use crate::target::Tier;
use crate::unit::Unit;
use cranelift_codegen::ir::{Inst, InstructionData, Opcode};

pub(super) fn run(unit: &mut Unit<'_>, knowledge: &Knowledge, insts: &[Inst]) {
    let before = unit.journal.rewrites;
    for &inst in insts {
        if unit.func.layout.inst_block(inst).is_none() || !may_change(unit, inst) {
            continue;
        }
        unit.need_uses();
        unit.need_loops();
        let result = unit.func.result(inst);
        match (unit.func.opcode(inst), knowledge.constant(result)) {
            (Opcode::Fsub, _) => subtract_as_add(unit, inst).unwrap_or(()),
            (Opcode::Bitcast, _) if settle_constant_cast(unit, inst) => unit.journal.count(Rule::FoldConstant),
            (Opcode::Bitcast, _) | (_, None) => {}
            _ if unit.target.needs_shape(unit.func, unit.uses, inst, |value| knowledge.constant(value).is_none()) => {
                unit.journal.declined(format_args!("{result} stays unfolded: it is lowered together with its user"));
            }
            (_, Some(bits)) => {
                set_constant(unit.func, inst, bits);
                unit.journal.count(Rule::FoldConstant);
            }
        }
    }
    if unit.journal.rewrites != before {
        unit.instructions_changed();
    }
}

/// Spares the walk that finds uses when a subtraction has no load to merge.
fn may_change(unit: &Unit<'_>, inst: Inst) -> bool {
    let func = &*unit.func;
    func.opcode(inst) != Opcode::Fsub || unit.target.any_x64() && func.def_by(func.arg(inst, 0), Opcode::Load).is_some()
}

/// x86-64 takes only the right operand from memory, and an addition may swap its operands. A scalar
/// constant is a memory operand itself, so this is for vectors.
fn subtract_as_add(unit: &mut Unit<'_>, inst: Inst) -> Option<()> {
    let func = &mut *unit.func;
    let (loaded, constant) = (func.arg(inst, 0), func.arg(inst, 1));
    let ty = func.ty(loaded);
    let access = Access::of(func, func.def(loaded)?)?;
    // Before AVX, a vector operand in memory must be aligned.
    let may_merge = access.flags.aligned() || unit.target.tiers().all(|tier| tier >= Tier::Avx2);
    if !may_merge || unit.uses.count(constant) != 1 || !unit.target.merges_load(func, unit.uses, loaded, inst) {
        return None;
    }
    let restatement = RESTATEMENTS.iter().find(|restatement| restatement.from == Opcode::Fsub)?;
    let negated = restatement.constant.from(ty, func.literal(constant).filter(|&bits| bits != 0))?;
    let negated = before(func, inst).constant(ty, negated);
    func.dfg.insts[inst] = InstructionData::Binary { opcode: restatement.to, args: [loaded, negated] };
    unit.journal.count(Rule::SubtractAsAdd);
    Some(())
}
