//! Comparisons of two values that are both unknown, such as an index and a length.
//!
//! `x + 32 <= n` implies `x + 16 <= n`, provided that neither sum wraps. So a comparison is kept as bounds on the
//! difference of two base values, taken as plain integers.

use crate::eval::Fact;
use crate::eval::transfer::{decide_by_difference, differences, is_signed};
use crate::host::{Inspect, is_scalar};
use crate::ir::Ir;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{Opcode, Value};

/// What is known of `pair[0] - pair[1]`.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Relation {
    /// In the order of their numbers.
    pub pair: [Value; 2],
    signed: bool,
    difference: Difference,
}

#[derive(Clone, Copy, PartialEq)]
enum Difference {
    Between(i128, i128),
    Not(i128),
}

/// `a condition b`, as `pair[0] - pair[1] + offset condition 0`.
pub(crate) struct Comparison {
    pub pair: [Value; 2],
    condition: IntCC,
    offset: i128,
    /// Whether both sides are the bases themselves and not negative, so that either signedness will do.
    is_signless: bool,
}

/// `value` as a base and an addend, where what is known of it shows that the addition did not wrap.
fn as_sum(ir: &Ir<'_>, value: Value, fact: &Fact, signed: bool) -> (Value, i128) {
    let mut sum = (value, 0);
    if let Some((base, addend)) = ir.constant_sum(value) {
        let ((low, high), (least, most)) = (fact.bounds(signed), Fact::nothing(fact.ty).bounds(signed));
        if least <= low - i128::from(addend) && high - i128::from(addend) <= most {
            sum = (base, addend.into());
        }
    }
    let extension = ir.def_by(sum.0, if signed { Opcode::Sextend } else { Opcode::Uextend });
    (extension.map_or(sum.0, |extend| ir.arg(extend, 0)), sum.1)
}

impl Comparison {
    pub fn new(ir: &Ir<'_>, condition: IntCC, operands: [Value; 2], facts: [&Fact; 2]) -> Option<Self> {
        if !is_scalar(facts[0].ty) || facts.iter().any(|fact| fact.constant().is_some()) {
            return None;
        }
        let [a, b] = [0, 1].map(|index| as_sum(ir, operands[index], facts[index], is_signed(condition)));
        let is_signless = [a.0, b.0] == operands && facts.iter().all(|fact| fact.bounds(true).0 >= 0);
        Some(if a.0 <= b.0 {
            Self { pair: [a.0, b.0], condition, offset: a.1 - b.1, is_signless }
        } else {
            let condition = cranelift_codegen::ir::condcodes::CondCode::swap_args(condition);
            Self { pair: [b.0, a.0], condition, offset: b.1 - a.1, is_signless }
        })
    }

    /// What it means that the comparison holds.
    pub fn relation(&self) -> Relation {
        let difference = match differences(self.condition) {
            Some((low, high)) => Difference::Between(low.saturating_sub(self.offset), high.saturating_sub(self.offset)),
            None => Difference::Not(-self.offset),
        };
        Relation { pair: self.pair, signed: is_signed(self.condition), difference }
    }

    pub fn decide<'a>(&self, relations: impl Iterator<Item = &'a Relation>) -> Option<bool> {
        let (mut low, mut high) = if self.pair[0] == self.pair[1] { (0, 0) } else { (i128::MIN, i128::MAX) };
        let mut differs = false;
        for relation in relations.filter(|relation| self.is_signless || relation.signed == is_signed(self.condition)) {
            match relation.difference {
                Difference::Between(least, most) => (low, high) = (low.max(least), high.min(most)),
                Difference::Not(excluded) => differs |= excluded == -self.offset,
            }
        }
        match self.condition {
            IntCC::Equal | IntCC::NotEqual if differs => Some(self.condition == IntCC::NotEqual),
            _ => decide_by_difference(
                self.condition,
                (low.saturating_add(self.offset), high.saturating_add(self.offset)),
            ),
        }
    }
}
