//! `freeze`: gives undefined vector lanes one good value.
//!
//! A front end that pads a three-lane vector has to put something in the fourth lane, and zero is often the
//! one value that stops a fold.
//!
//! ```text
//! v1 = vconst.i32x4 [1 1 1 0]  ; undef: 3   =>   v1 = vconst.i32x4 [1 1 1 1]
//! v2 = imul v0, v1                               v2 = imul v0, v1       ; `constants` removes this
//! ```
//!
//! Any value is allowed, provided that all users see the same one. That holds because the choice is made once,
//! in the `vconst` itself, before any user is folded.

use crate::eval::algebra::law;
use crate::eval::{lane, uniform_fills};
use crate::host::{Inspect, is_v128, ones};
use crate::ir::{Ir, Place, Use};
use crate::rule::Rule;
use crate::unit::Unit;
use cranelift_codegen::ir::{Opcode, Value};
use smallvec::{SmallVec, smallvec};

/// How many uses of one constant are heard.
const USE_LIMIT: usize = 512;

/// A constant of which only some bits are decided.
#[derive(Clone, Copy)]
struct Partial {
    bits: u128,
    defined: u128,
}

impl Partial {
    fn filled(self, with: u128) -> u128 {
        self.bits & self.defined | with & !self.defined
    }

    fn can_be(self, whole: u128) -> bool {
        self.filled(whole) == whole
    }
}

/// The completed constants that one user would like, best first.
struct Wish {
    values: SmallVec<[u128; 2]>,
    strength: Strength,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Strength {
    /// The user folds away.
    Folds,
    /// The user becomes simpler, or some of its lanes become constant.
    Simplifies,
    /// No more than a tie-break.
    Prefers,
}

pub(crate) fn run(unit: &mut Unit<'_>) {
    if unit.hints.undef.lanes.is_empty() {
        return;
    }
    // The choice must not depend on whether `sweep` has run.
    crate::transform::remove_unneeded_values(unit);
    let constants: Vec<(Value, u16)> = unit.hints.undef.iter(&unit.ir).collect();
    for (value, lanes) in constants {
        let (Some(inst), Some(bits)) = (unit.ir.def(value), unit.ir.literal(value)) else { continue };
        let width = unit.ir.ty(value).lane_bits();
        let defined = (0..128 / width)
            .filter(|lane| lanes >> lane & 1 == 0)
            .fold(0, |mask, lane| mask | ones(width) << (lane * width));
        let partial = Partial { bits, defined };
        let chosen = choose(partial, width, &wishes(unit, value, partial));
        if chosen != bits && unit.journal.permits() {
            unit.ir.set_constant(inst, chosen);
            unit.journal.did(Rule::FreezeLanes, format_args!("{value} becomes {chosen:#034x}"));
        }
    }
}

fn choose(partial: Partial, width: u32, wishes: &[Wish]) -> u128 {
    let agreed = |strength: Strength| {
        let mut heard = wishes.iter().filter(|wish| wish.strength == strength);
        let first = heard.next()?;
        Some(first.values.iter().copied().find(|value| heard.clone().all(|wish| wish.values.contains(value))))
    };
    let uniform = |fills: fn(&u128) -> bool| uniform_fills(partial.bits, partial.defined).find(fills);
    let splat = || {
        let first = (0..128 / width).find(|&index| lane(partial.defined, width, index) != 0)?;
        Some(crate::eval::splat(lane(partial.bits, width, first), width)).filter(|&splat| partial.can_be(splat))
    };
    let cheapest = || uniform(|&fill| fill == 0 || fill == u128::MAX).or_else(splat);
    let chosen = match agreed(Strength::Folds).or_else(|| agreed(Strength::Simplifies)) {
        Some(Some(value)) => Some(value),
        Some(None) => cheapest(),
        None => cheapest().or_else(|| agreed(Strength::Prefers).flatten()),
    };
    chosen.unwrap_or(partial.filled(0))
}

/// Follows the constant through casts and block parameters.
fn wishes(unit: &mut Unit<'_>, constant: Value, partial: Partial) -> Vec<Wish> {
    let ir = &unit.ir;
    let (mut carriers, mut wishes, mut next, mut heard) = (vec![constant], Vec::new(), 0, 0);
    while let Some(&value) = carriers.get(next) {
        next += 1;
        for user in unit.ir.uses(value) {
            heard += 1;
            if heard > USE_LIMIT {
                unit.journal.limit(format_args!("{constant} has users that were not asked"));
                return wishes;
            }
            let param = ir.param_fed_by(user);
            match param.or_else(|| ir.cast_operand(user.inst).map(|_| ir.result(user.inst))) {
                Some(carrier) if carriers.contains(&carrier) || !is_v128(ir.ty(carrier)) => {}
                Some(carrier) => {
                    carriers.push(carrier);
                    // A parameter whose inputs are all equal is a constant itself.
                    let others =
                        ir.inputs(carrier).take(USE_LIMIT).filter_map(|(_, input)| input.map(|input| ir.uncast(input)));
                    let equal = others
                        .filter(|&other| other != constant)
                        .filter_map(|other| ir.literal(other))
                        .find(|&bits| partial.can_be(bits));
                    wishes.extend(equal.map(|bits| Wish { values: smallvec![bits], strength: Strength::Simplifies }));
                }
                None => wishes.extend(wish(ir, user, partial)),
            }
        }
    }
    wishes
}

fn wish(ir: &Ir<'_>, user: Use, partial: Partial) -> Option<Wish> {
    let Place::Operand(position) = user.place else { return None };
    let (opcode, ty) = (ir.opcode(user.inst), ir.ty(ir.only_result(user.inst)?));
    let (ideals, fallback): (SmallVec<[u128; 2]>, _) = if opcode == Opcode::Bitselect && position == 0 {
        let is_constant = |index| ir.literal(ir.uncast(ir.arg(user.inst, index))).is_some();
        let ideals = if is_constant(1) && !is_constant(2) { [u128::MAX, 0] } else { [0, u128::MAX] };
        // With one lane from the other arm, the blend is a lane insert.
        let differing = |fill: u128| {
            let difference = partial.filled(fill) ^ fill;
            (0..ty.lane_count()).filter(|&index| lane(difference, ty.lane_bits(), index) != 0).count()
        };
        let nearest = ideals.into_iter().min_by_key(|&fill| differing(fill))?;
        (
            ideals.into_iter().collect(),
            (nearest, if differing(nearest) == 1 { Strength::Simplifies } else { Strength::Prefers }),
        )
    } else {
        let law = law(opcode).filter(|law| law.commutes || position == 1)?;
        let ideals: SmallVec<_> =
            law.absorber.into_iter().chain([law.identity]).map(|element| element.bits(ty)).collect();
        // Float identities change NaNs, so they do not fold.
        if law.float {
            return Some(Wish { values: smallvec![partial.filled(ideals[0])], strength: Strength::Prefers });
        }
        let first = ideals[0];
        (ideals, (first, if opcode == Opcode::Bor { Strength::Simplifies } else { Strength::Prefers }))
    };
    let values: SmallVec<_> = ideals.into_iter().filter(|&ideal| partial.can_be(ideal)).collect();
    Some(match values.is_empty() {
        true => Wish { values: smallvec![partial.filled(fallback.0)], strength: fallback.1 },
        false => Wish { values, strength: Strength::Folds },
    })
}
