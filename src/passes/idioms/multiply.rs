//! Wide and checked multiplication, as languages without them write it, and products that are cheaper as sums.

use crate::analysis::invariance::may_be_hoisted;
use crate::host::Inspect;
use crate::ir::Ir;
use crate::machine::Tier;
use crate::rule::Rule;
use crate::unit::Unit;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{Inst, InstructionData, Opcode, Value, types};

/// The usual ways to add up the high word. `HL` is the product of one factor's high half and the other's low half,
/// `hi` and `lo` take 32 bits of a sum, and terms are sorted. No sum in them can carry out of 64 bits.
const HIGH_WORDS: [&str; 3] = [
    "HH+hi(HL+hi(LL))+hi(LH+lo(HL+hi(LL)))",
    "HH+hi(HL)+hi(LH+hi(LL)+lo(HL))",
    "HH+hi(HL)+hi(LH)+hi(hi(LL)+lo(HL)+lo(LH))",
];
/// The longest of those sums, and the deepest.
const MOST_TERMS: usize = 4;
const DEPTH: u32 = 9;

/// `product` may be the one of the two high halves.
pub(super) fn high_word(unit: &mut Unit<'_>, product: Inst) {
    let ir = &unit.ir;
    let [Some(("hi", a)), Some(("hi", b))] = [0, 1].map(|index| half(ir, ir.arg(product, index))) else { return };
    let mut sum = ir.result(product);
    for _ in 1..MOST_TERMS {
        let Some(add) =
            ir.uses(sum).take(MOST_TERMS).map(|user| user.inst).find(|&inst| ir.opcode(inst) == Opcode::Iadd)
        else {
            return;
        };
        sum = ir.result(add);
        let is_known = |factors| {
            spell(ir, sum, factors, DEPTH).is_some_and(|terms| HIGH_WORDS.contains(&terms.join("+").as_str()))
        };
        if is_known([a, b]) || is_known([b, a]) {
            if unit.journal.permits() {
                unit.ir.rewrite_binary(add, Opcode::Umulhi, [a, b]);
                unit.journal.did(Rule::WideMultiply, format_args!("{sum} is the high word of {a} times {b}"));
            }
            return;
        }
    }
}

/// Which 32 bits of which 64-bit value this is.
fn half(ir: &Ir<'_>, value: Value) -> Option<(&'static str, Value)> {
    if ir.ty(value) != types::I64 {
        return None;
    }
    let inst = ir.def(value)?;
    match ir.opcode(inst) {
        Opcode::Ushr if ir.literal(ir.arg(inst, 1)) == Some(32) => Some(("hi", ir.arg(inst, 0))),
        Opcode::Band if ir.literal(ir.arg(inst, 1)) == Some(u32::MAX.into()) => Some(("lo", ir.arg(inst, 0))),
        Opcode::Uextend if ir.ty(ir.arg(inst, 0)) == types::I32 => {
            let whole = ir.arg(ir.def_by(ir.arg(inst, 0), Opcode::Ireduce)?, 0);
            (ir.ty(whole) == types::I64).then_some(("lo", whole))
        }
        _ => None,
    }
}

/// The sorted terms of a sum of partial products.
fn spell(ir: &Ir<'_>, value: Value, factors: [Value; 2], depth: u32) -> Option<Vec<String>> {
    if depth == 0 {
        return None;
    }
    let inst = ir.def(value)?;
    if let Some((side, whole)) = half(ir, value) {
        return Some(vec![format!("{side}({})", spell(ir, whole, factors, depth - 1)?.join("+"))]);
    }
    let InstructionData::Binary { opcode, args } = *ir.data(inst) else { return None };
    if opcode == Opcode::Imul {
        let mut halves = [half(ir, args[0])?, half(ir, args[1])?];
        if halves[0].1 != factors[0] {
            halves.reverse();
        }
        let name = halves.map(|(side, _)| if side == "hi" { "H" } else { "L" }).concat();
        return (halves.map(|(_, whole)| whole) == factors).then(|| vec![name]);
    }
    if opcode != Opcode::Iadd {
        return None;
    }
    let mut terms = spell(ir, args[0], factors, depth - 1)?;
    terms.extend(spell(ir, args[1], factors, depth - 1)?);
    terms.sort();
    (terms.len() <= MOST_TERMS).then_some(terms)
}

/// A product overflows if its high word is not the sign of its low word. Only x86-64 has a flag for that.
pub(super) fn overflow(unit: &mut Unit<'_>, high: Inst) {
    let ir = &mut unit.ir;
    let Some((compare, low)) = comparison_with_sign(ir, high) else { return };
    if may_be_hoisted(ir, low) {
        return unit
            .journal
            .declined(format_args!("{} stays: with two results it would not be hoisted", ir.result(low)));
    }
    if !unit.journal.permits() {
        return;
    }
    let factors = [ir.arg(low, 0), ir.arg(low, 1)];
    let [product, mut flag] = ir.before(low).pair(Opcode::SmulOverflow, &factors);
    if ir.data(compare).cond_code() == Some(IntCC::Equal) {
        flag = ir.before(compare).icmp_with(IntCC::Equal, flag, 0);
    }
    ir.replace_uses(ir.result(low), product);
    ir.replace_uses(ir.result(compare), flag);
    unit.journal.did(Rule::CheckedMultiply, format_args!("{product} is a checked multiplication"));
}

/// The comparison that is the only use of `high`, and the low word whose sign it reads.
fn comparison_with_sign(ir: &Ir<'_>, high: Inst) -> Option<(Inst, Inst)> {
    let (word, ty) = (ir.result(high), ir.ty(ir.result(high)));
    let compare = ir.sole_use(word)?.inst;
    if ty.bits() < 32 || !matches!(ir.data(compare).cond_code(), Some(IntCC::Equal | IntCC::NotEqual)) {
        return None;
    }
    let sign = ir.args(compare).find_map(|arg| ir.def_by(arg, Opcode::Sshr))?;
    let low = ir.def_by(ir.arg(sign, 0), Opcode::Imul)?;
    let has_same_factors = ir.args(low).eq(ir.args(high)) || ir.args(low).rev().eq(ir.args(high));
    (has_same_factors && ir.literal(ir.arg(sign, 1)) == Some((ty.bits() - 1).into())).then_some((compare, low))
}

/// `x * 2.0` rounds as `x + x` does, and that needs no constant.
pub(super) fn by_two(unit: &mut Unit<'_>, product: Inst) {
    let ir = &mut unit.ir;
    let two = if ir.ty(ir.result(product)) == types::F32 { 2f32.to_bits().into() } else { 2f64.to_bits().into() };
    let constant = (0..2).find(|&index| ir.literal(ir.uncast(ir.arg(product, index))) == Some(two));
    if let Some(index) = constant
        && unit.journal.permits()
    {
        ir.rewrite_binary(product, Opcode::Fadd, [ir.arg(product, 1 - index); 2]);
        unit.journal.count(Rule::ProductAsSum);
    }
}

/// On aarch64 a factor must be put in a register first, and an addition can shift its operand.
pub(super) fn by_shift_and_add(unit: &mut Unit<'_>, product: Inst) {
    let ir = &mut unit.ir;
    let (value, factor) = (ir.arg(product, 0), ir.literal(ir.arg(product, 1)).unwrap_or(0));
    // A product that is added to something is one `madd` already.
    let is_added = || {
        ir.uses(ir.result(product)).any(|user| {
            matches!(ir.opcode(user.inst), Opcode::Iadd | Opcode::Isub) && !ir.is_literal(ir.arg(user.inst, 1))
        })
    };
    if unit.target.tiers().all(|tier| tier == Tier::Aarch64)
        && factor > 2
        && (factor - 1).is_power_of_two()
        && !is_added()
        && unit.journal.permits()
    {
        let shifted = ir.before(product).binary_with(Opcode::Ishl, value, factor.ilog2().into());
        ir.rewrite_binary(product, Opcode::Iadd, [value, shifted]);
        unit.journal.count(Rule::ProductAsSum);
    }
}
