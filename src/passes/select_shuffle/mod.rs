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
//! lane. Float identities quieten a signalling NaN, so they need an operand that is not NaN, or consent.

mod forms;

use crate::analysis::demand::whole_lanes;
use crate::clif::{Inspect, is_v128};
use crate::eval::route::{Step, route};
use crate::eval::{Known, Operation, Shape, byte_mask, shape};
use crate::machine::Item;
use crate::rewrite::{Gather, Id, Ledger, Plan, Searches, collapse_casts};
use crate::rule::Rule;
use crate::unit::Unit;
use cranelift_codegen::ir::{Function, Inst, Opcode, Value};
use forms::{Form, Operand};

/// A result whose every byte is the same byte of one of two vectors.
struct Blend {
    sides: [Value; 2],
    from_first: u16,
}

impl Blend {
    fn of(func: &Function, inst: Inst) -> Option<Self> {
        let mut known = [Known::new(0, u128::MAX); 3];
        let first: u8 = match func.opcode(inst) {
            Opcode::Shuffle => 0,
            Opcode::Bitselect => {
                known[0] = Known::exactly(func.literal(func.uncast(func.arg(inst, 0)))?);
                1
            }
            _ => return None,
        };
        let mut from_first = 0;
        for (index, step) in (0..).zip(route(&Operation::of(func, inst)?, known)?.steps) {
            match step {
                Step::Copy { operand, byte } if byte == index => from_first |= u16::from(operand == first) << index,
                _ => return None,
            }
        }
        let sides = [first, first + 1].map(|index| func.uncast(func.arg(inst, index.into())));
        (from_first != 0 && from_first != u16::MAX && sides[0] != sides[1]).then_some(Self { sides, from_first })
    }
}

pub(super) fn run(unit: &mut Unit<'_>, searches: &mut Searches) {
    unit.need_uses();
    let Some(start) = unit.uses.vectors.iter().position(|&inst| Blend::of(unit.func, inst).is_some()) else { return };
    unit.need_loops();
    let before = unit.journal.rewrites;
    let mut ledger = Ledger::new(unit.func, unit.uses, unit.cfg, unit.loops);
    let mut plan = Plan::new(unit.target);
    for &inst in &unit.uses.vectors[start..] {
        let func = &*unit.func;
        let Some(blend) = Blend::of(func, inst).filter(|_| ledger.is_live(func, inst)) else { continue };
        plan.clear();
        let mut gather = Gather { func, plan: &mut plan, searches };
        let forms = blend.sides.map(|side| forms::of(func, side));
        let (mut best, mut refusal) = (None, None);
        for (side, own) in [0, 1].into_iter().flat_map(|side| forms[side].iter().map(move |own| (side, own))) {
            let (other, from_own) =
                (blend.sides[1 - side], if side == 0 { blend.from_first } else { !blend.from_first });
            let width = if shape(own.opcode) == Some(Shape::Bitwise) { 1 } else { own.ty.lane_bits() as usize / 8 };
            if whole_lanes(from_own, width) != from_own {
                continue;
            }
            let plain = own.identity_on(other).filter(|_| {
                let exact =
                    !own.is_float() || unit.options.relaxed_nans || forms::is_never_nan(func, other, own.ty, !from_own);
                refusal = refusal.or((!exact).then_some("an identity lane would change the bits of a NaN"));
                exact
            });
            let twins = forms[1 - side].iter().filter(|twin| side == 0 && twin.matches(own)).flat_map(Form::spellings);
            for (twin, rule) in plain
                .map(|form| (form, Rule::BlendWithOperand))
                .into_iter()
                .chain(twins.map(|form| (form, Rule::BlendOfBinops)))
            {
                refusal = refusal.or(Some("one operation would be no cheaper"));
                let offer = merged(&mut gather, own, &twin, from_own)
                    .and_then(|root| ledger.offer(func, gather.plan, inst, root));
                // A tie still shortens the chain, unless the blend only moves to the operands.
                let least = i32::from(rule == Rule::BlendOfBinops && !own.shares_value_with(&twin));
                if let Some(offer) =
                    offer.filter(|offer| offer.gain >= least && best.is_none_or(|(gain, _, _)| offer.gain > gain))
                {
                    best = Some((offer.gain, offer.root, rule));
                }
            }
        }
        let result = func.result(inst);
        if let Some((_, root, rule)) = best {
            ledger.commit(unit.func, &mut plan, inst, root);
            unit.journal.did(rule, format_args!("{result}: the blend becomes one operation"));
        } else if let Some(reason) = refusal {
            unit.journal.declined(format_args!("{result} stays a blend: {reason}"));
        }
    }
    if unit.journal.rewrites != before {
        let mut casts = unit.uses.casts.clone();
        casts.retain(|&cast| is_v128(unit.func.ty(unit.func.result(cast))));
        collapse_casts(unit, &casts);
        unit.exposed_constants = true;
        unit.instructions_changed();
    }
}

/// `own`'s operation, on operands blended from both forms.
fn merged(gather: &mut Gather<'_, '_>, own: &Form, twin: &Form, from_own: u16) -> Option<Id> {
    let mut blended = |a: Operand, b: Operand| {
        let (func, mask) = (gather.func, byte_mask(from_own));
        let mut step = |operand| match operand {
            Operand::Value(value) => gather.plan.existing(func, value),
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
