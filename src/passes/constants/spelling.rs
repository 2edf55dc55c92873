//! Choices between spellings that depend on who uses a value, made once all else has folded.

use super::knowledge::Knowledge;
use crate::clif::{Access, Build, Inspect, before, set_constant};
use crate::eval::algebra::{RESTATEMENTS, law};
use crate::machine::{Item, Tier};
use crate::rewrite::settle_constant_cast;
use crate::rule::Rule;
use crate::unit::Unit;
use cranelift_codegen::ir::{Inst, InstructionData, Opcode};

pub(super) fn run(unit: &mut Unit<'_>, knowledge: &Knowledge, insts: &[Inst]) {
    // Folding a splat or a widening takes a user from its operand, so those go first.
    let is_constant_vector = |inst: Inst| {
        unit.func
            .only_result(inst)
            .is_some_and(|result| unit.func.ty(result).is_vector() && knowledge.is_constant(result))
    };
    let (first, second): (Vec<Inst>, Vec<Inst>) = insts.iter().partition(|&&inst| is_constant_vector(inst));
    respell(unit, knowledge, &first);
    respell(unit, knowledge, &second);
}

fn respell(unit: &mut Unit<'_>, knowledge: &Knowledge, insts: &[Inst]) {
    let before = unit.journal.rewrites;
    for &inst in insts {
        if unit.func.layout.inst_block(inst).is_none()
            || unit.func.inst_literal(inst).is_some()
            || !may_change(unit, inst)
        {
            continue;
        }
        unit.need_uses();
        unit.need_loops();
        let result = unit.func.result(inst);
        match (unit.func.opcode(inst), knowledge.constant(result)) {
            (opcode, _) if law(opcode).is_some() => merge_load(unit, inst).unwrap_or(()),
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

/// Spares the walk that finds uses when an operation has no load to merge.
fn may_change(unit: &Unit<'_>, inst: Inst) -> bool {
    let func = &*unit.func;
    law(func.opcode(inst)).is_none() || unit.target.any_x64() && func.def_by(func.arg(inst, 0), Opcode::Load).is_some()
}

/// x86-64 takes only the right operand from memory, so `load op C` becomes `C op load`, and a subtraction becomes an
/// addition first. This is for vectors: a scalar constant is a memory operand or an immediate itself.
fn merge_load(unit: &mut Unit<'_>, inst: Inst) -> Option<()> {
    let func = &mut *unit.func;
    let (opcode, loaded, mut constant) = (func.opcode(inst), func.arg(inst, 0), func.arg(inst, 1));
    let (ty, law, bits) = (func.ty(loaded), law(opcode)?, func.literal(constant)?);
    let has_avx = unit.target.tiers().all(|tier| tier >= Tier::Avx2);
    // Before AVX a vector in memory must be aligned, and the left operand is overwritten.
    let may_merge = (has_avx || law.float && Access::of(func, func.def(loaded)?)?.flags.aligned())
        && unit.target.price(Item::Op(opcode, ty)).within(1);
    // Cranelift swaps the float operations itself.
    if !may_merge || law.float && law.commutes || !unit.target.merges_load(func, unit.uses, loaded, inst) {
        return None;
    }
    let mut merged = opcode;
    if !law.commutes {
        let restatement = RESTATEMENTS
            .iter()
            .find(|row| row.from == opcode)
            .filter(|_| unit.uses.count(constant) == 1 && bits != 0)?;
        merged = restatement.to;
        constant = before(func, inst).constant(ty, restatement.constant.from(ty, Some(bits))?);
    }
    let args = if law.float { [loaded, constant] } else { [constant, loaded] };
    func.dfg.insts[inst] = InstructionData::Binary { opcode: merged, args };
    unit.journal.count(Rule::MergeLoad);
    Some(())
}
