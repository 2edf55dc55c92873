//! How a constant is written. Some choices depend on who uses it, and are made once all else has folded.

use super::Folder;
use crate::analysis::facts::implications::evident;
use crate::eval::algebra::{RESTATEMENTS, law};
use crate::host::{Access, Inspect, is_scalar, is_v128};
use crate::ir::Ir;
use crate::machine::{Item, Tier};
use crate::rule::Rule;
use crate::transform::{remove_dead_code, settle_constant_cast};
use crate::unit::Unit;
use cranelift_codegen::ir::{Inst, Opcode, Type, Value, types};

/// The types that have a constant on every target.
pub(super) fn has_literal(ty: Type) -> bool {
    is_scalar(ty) || is_v128(ty) || ty == types::I128
}

/// The bits of a constant in any of the spellings that folding leaves.
#[inline]
pub(super) fn constant_of(ir: &Ir<'_>, value: Value) -> Option<u128> {
    use Opcode::*;
    let def = ir.def(value)?;
    match ir.opcode(def) {
        Splat | SwidenLow | SwidenHigh | UwidenLow | UwidenHigh => evident(ir, value).constant(),
        Bitcast => ir.literal(ir.cast_operand(def)?),
        Iconcat | Uextend | Sextend if ir.is_literal(ir.arg(def, 0)) => evident(ir, value).constant(),
        _ => ir.literal(value),
    }
}

impl Folder<'_, '_> {
    /// Whether a constant of this type is spelled as a cast of an integer until its users are known.
    fn is_hoistable_float(&self, ty: Type, bits: u128) -> bool {
        ty.is_float() && bits != 0 && self.has_loops
    }

    pub fn new_constant(&mut self, position: Inst, ty: Type, bits: u128) -> Value {
        let spelled_as = if self.is_hoistable_float(ty, bits) { ty.as_int() } else { ty };
        let mut at = self.unit.ir.before(position);
        let literal = at.constant(spelled_as, bits);
        at.cast(ty, literal)
    }

    /// Makes the instruction's one result a constant.
    pub fn fold_to(&mut self, inst: Inst, bits: u128, rule: Rule) {
        use Opcode::*;
        let ir = &self.unit.ir;
        let ty = ir.ty(ir.result(inst));
        let of_literals = || ir.args(inst).all(|arg| ir.def_by(arg, Iconst).is_some());
        match ir.opcode(inst) {
            // These are how an `i128` constant is written.
            Iconcat | Uextend | Sextend if ty == types::I128 && of_literals() => return,
            Splat | SwidenLow | SwidenHigh | UwidenLow | UwidenHigh if constant_of(ir, ir.result(inst)).is_some() => {
                return self.respell.push(inst);
            }
            Bitcast if self.is_hoistable_float(ty, bits) && of_literals() => return self.respell.push(inst),
            _ if !self.unit.journal.permits() => return,
            _ if self.is_hoistable_float(ty, bits) => {
                let integer = self.unit.ir.before(inst).constant(ty.as_int(), bits);
                self.unit.ir.replace_by(inst, integer);
            }
            _ => self.unit.ir.set_constant(inst, bits),
        }
        self.unit.journal.count(rule);
    }
}

pub(super) fn run(unit: &mut Unit<'_>, mut insts: Vec<Inst>) {
    insts.retain(|&inst| unit.ir.is_placed(inst));
    unit.ir.sort(&mut insts);
    insts.dedup();
    // Folding a splat or a widening takes a user from its operand, so those go first.
    for &inst in &insts {
        if unit.ir.ty(unit.ir.result(inst)).is_vector() && unit.ir.inst_literal(inst).is_none() {
            fold_vector(unit, inst);
        }
    }
    remove_dead_code(unit);
    for inst in insts {
        if !unit.ir.is_placed(inst) {
            continue;
        }
        if law(unit.ir.opcode(inst)).is_some() {
            merge_load(unit, inst);
        } else if settle_constant_cast(unit, inst) {
            unit.journal.count(Rule::FoldConstant);
        }
    }
}

fn fold_vector(unit: &mut Unit<'_>, inst: Inst) {
    let (ir, result) = (&unit.ir, unit.ir.result(inst));
    let Some(bits) = constant_of(ir, result) else { return };
    if unit.target.needs_shape(ir, inst, |value| evident(ir, value).constant().is_none()) {
        unit.journal.declined(format_args!("{result} stays unfolded: it is lowered together with its user"));
    } else if unit.journal.permits() {
        unit.ir.set_constant(inst, bits);
        unit.journal.count(Rule::FoldConstant);
    }
}

/// x86-64 takes only the right operand from memory, so `load op C` becomes `C op load`, and a subtraction becomes an
/// addition first. This is for vectors: a scalar constant is a memory operand or an immediate itself.
fn merge_load(unit: &mut Unit<'_>, inst: Inst) -> Option<()> {
    let ir = &mut unit.ir;
    let (opcode, loaded, mut constant) = (ir.opcode(inst), ir.arg(inst, 0), ir.arg(inst, 1));
    let (ty, law, bits) = (ir.ty(loaded), law(opcode)?, ir.literal(constant)?);
    let has_avx = unit.target.tiers().all(|tier| tier >= Tier::Avx2);
    // Before AVX a vector in memory must be aligned, and the left operand is overwritten.
    let may_merge = (has_avx || law.float && Access::of(ir, ir.def(loaded)?)?.flags.aligned())
        && unit.target.price(Item::Op(opcode, ty)).within(1);
    // Cranelift swaps the float operations itself.
    if !may_merge || law.float && law.commutes || !unit.target.merges_load(ir, loaded, inst) || !unit.journal.permits()
    {
        return None;
    }
    let mut merged = opcode;
    if !law.commutes {
        if ir.use_count(constant) != 1 || bits == 0 {
            return None;
        }
        let restatement = RESTATEMENTS.iter().find(|row| row.from == opcode)?;
        merged = restatement.to;
        constant = ir.before(inst).constant(ty, restatement.constant.from(ty, Some(bits))?);
    }
    let args = if law.float { [loaded, constant] } else { [constant, loaded] };
    ir.rewrite_binary(inst, merged, args);
    unit.journal.count(Rule::MergeLoad);
    Some(())
}
