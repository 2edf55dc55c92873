//! `select-shuffle`: a blend of operations becomes one operation.
//!
//! A masked update computes every lane and then blends the old ones back in. Putting the operation's identity
//! in those lanes does the same without the blend.
//!
//! ```text
//! v1 = vconst.i32x4 [3 5 7 9]
//! v2 = iadd v0, v1                        =>    v1 = vconst.i32x4 [3 0 7 0]
//! v3 = lanes 0 and 2 of v2, others of v0        v3 = iadd v0, v1
//! ```
//!
//! Each side is written as `a op b` in every way that the algebra allows, the plain `x` as `x op identity`.
//! Where the two sides share an `op`, blending the operands first gives the same lanes, because `op` works lane by
//! lane. Float identities quieten a signalling NaN, so they need an operand that is not NaN, or consent. It costs
//! a bounded search for each blend.

mod forms;

use crate::analysis::demand::whole_lanes;
use crate::eval::route::{Step, route};
use crate::eval::{Known, Operation, Shape, byte_mask, shape};
use crate::host::{Inspect, is_v128};
use crate::ir::{Ir, Kind};
use crate::machine::Item;
use crate::rule::Rule;
use crate::transform::{Gather, Id, Ledger, Plan, Searches, collapse_casts};
use crate::unit::Unit;
use cranelift_codegen::ir::{Inst, Opcode, Value};
use forms::{Form, Operand};

/// A result whose every byte is the same byte of one of two vectors.
struct Blend {
    sides: [Value; 2],
    from_first: u16,
}

impl Blend {
    fn of(ir: &Ir<'_>, inst: Inst) -> Option<Self> {
        let mut known = [Known::new(0, u128::MAX); 3];
        let first: u8 = match ir.opcode(inst) {
            Opcode::Shuffle => 0,
            Opcode::Bitselect => {
                known[0] = Known::exactly(ir.literal(ir.uncast(ir.arg(inst, 0)))?);
                1
            }
            _ => return None,
        };
        let mut from_first = 0;
        for (index, step) in (0..).zip(route(&Operation::of(ir, inst)?, known)?.steps) {
            match step {
                Step::Copy { operand, byte } if byte == index => from_first |= u16::from(operand == first) << index,
                _ => return None,
            }
        }
        let sides = [first, first + 1].map(|index| ir.uncast(ir.arg(inst, index.into())));
        (from_first != 0 && from_first != u16::MAX && sides[0] != sides[1]).then_some(Self { sides, from_first })
    }
}

pub(crate) fn run(unit: &mut Unit<'_>, searches: &mut Searches) {
    if !unit.ir.unordered(Kind::Vector).any(|inst| Blend::of(&unit.ir, inst).is_some()) {
        return;
    }
    let vectors = unit.ir.all(Kind::Vector);
    let (mut ledger, mut plan) = (Ledger::new(&unit.ir, &vectors), Plan::new(unit.target));
    for inst in vectors {
        if !unit.ir.is_placed(inst) {
            continue;
        }
        let Some(blend) = Blend::of(&unit.ir, inst) else { continue };
        plan.clear();
        let mut gather = Gather { ir: &unit.ir, plan: &mut plan, searches };
        let result = unit.ir.result(inst);
        match best_operation(&mut gather, &mut ledger, inst, &blend, unit.options.relaxed_nans) {
            Ok((root, rule)) if unit.journal.permits() => {
                let value = plan.carry_out(&mut unit.ir, root, inst);
                Ledger::replace(&mut unit.ir, unit.journal, inst, value);
                unit.journal.did(rule, format_args!("{result}: the blend becomes one operation"));
            }
            Err(Some(reason)) => unit.journal.declined(format_args!("{result} stays a blend: {reason}")),
            _ => {}
        }
    }
    if unit.journal.rewrites > 0 {
        collapse_casts(unit, is_v128);
    }
}

/// The cheapest single operation that makes the blend, or why there is none, if one came close.
fn best_operation(
    gather: &mut Gather<'_, '_, '_>,
    ledger: &mut Ledger,
    inst: Inst,
    blend: &Blend,
    relaxed_nans: bool,
) -> Result<(Id, Rule), Option<&'static str>> {
    let ir = gather.ir;
    let forms = blend.sides.map(|side| forms::of(ir, side));
    let (mut best, mut refusal) = (None, None);
    for (side, own) in [0, 1].into_iter().flat_map(|side| forms[side].iter().map(move |own| (side, own))) {
        let (other, from_own) = (blend.sides[1 - side], if side == 0 { blend.from_first } else { !blend.from_first });
        let width = if shape(own.opcode) == Some(Shape::Bitwise) { 1 } else { own.ty.lane_bits() as usize / 8 };
        if whole_lanes(from_own, width) != from_own {
            continue;
        }
        let mut partners = Vec::new();
        if let Some(plain) = own.identity_on(other) {
            if !own.is_float() || relaxed_nans || forms::is_never_nan(ir, other, own.ty, !from_own) {
                partners.push((plain, Rule::BlendWithOperand));
            } else {
                refusal = refusal.or(Some("an identity lane would change the bits of a NaN"));
            }
        }
        let twins = forms[1 - side].iter().filter(|twin| side == 0 && twin.matches(own)).flat_map(Form::spellings);
        partners.extend(twins.map(|form| (form, Rule::BlendOfBinops)));
        for (twin, rule) in partners {
            refusal = refusal.or(Some("one operation would be no cheaper"));
            let Some(root) = merged(gather, own, &twin, from_own) else { continue };
            let Some(offer) = ledger.offer(ir, gather.plan, inst, root) else { continue };
            // A tie still shortens the chain, unless the blend only moves to the operands.
            let least = i32::from(rule == Rule::BlendOfBinops && !own.shares_value_with(&twin));
            if offer.gain >= least && best.is_none_or(|(gain, _)| offer.gain > gain) {
                best = Some((offer.gain, (root, rule)));
            }
        }
    }
    best.map(|(_, choice)| choice).ok_or(refusal)
}

/// `own`'s operation, on operands blended from both forms.
fn merged(gather: &mut Gather<'_, '_, '_>, own: &Form, twin: &Form, from_own: u16) -> Option<Id> {
    let mut blended = |a: Operand, b: Operand| {
        let (ir, mask) = (gather.ir, byte_mask(from_own));
        let mut step = |operand| match operand {
            Operand::Value(value) => gather.plan.existing(ir, value),
            Operand::Constant(bits) => gather.plan.constant(own.ty, bits),
        };
        match (a, b) {
            (Operand::Constant(a), Operand::Constant(b)) => Some(step(Operand::Constant(a & mask | b & !mask))),
            _ if a == b => Some(step(a)),
            _ => {
                let (a, b) = (step(a), step(b));
                gather.blend(a, b, from_own, u16::MAX)
            }
        }
    };
    let operands = [blended(own.operands[0], twin.operands[0])?, blended(own.operands[1], twin.operands[1])?];
    let item = if own.is_written || twin.is_written && twin.ty == own.ty { Item::Reused } else { Item::Op };
    Some(gather.plan.op(item(own.opcode, own.ty), &operands))
}
