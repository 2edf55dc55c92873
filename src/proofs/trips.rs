//! The limits of counted loops: each holds for every iteration that it allows.
//!
//! A value is `x + k * step` in iteration `k`, wrapping as its type does. All steps are tried at once where the formulas take
//! them at run time, and awkward constants elsewhere.

use super::Claims;
use super::semantics::number;
use crate::analysis::induction::evolution::Condition;
use crate::analysis::induction::limits::{Lasting, Limit, Linear, Step};
use crate::analysis::induction::overlap::Span;
use crate::analysis::induction::sum::{Sum, wrapped};
use crate::host::ones;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{Type, Value, types};

const VARIABLES: [&str; 5] = ["v0", "v1", "s", "k", "byte"];
const WIDTHS: [Type; 3] = [types::I8, types::I32, types::I64];

/// `v0` and `v1`, with their steps. An unknown one is `s`.
struct Pair {
    ty: Type,
    steps: [Step; 2],
}

impl Pair {
    fn number(&self, value: i64) -> String {
        number(self.ty.bits(), value as u128 & ones(self.ty.bits()))
    }

    fn linear(&self, index: usize) -> Linear {
        Linear { sum: Sum::of(self.ty, Value::from_u32(index as u32)), step: self.steps[index] }
    }

    /// The sum's value in an iteration.
    fn at(&self, sum: &Sum, iteration: &str) -> String {
        sum.terms.iter().fold(self.number(sum.constant), |total, &(value, factor)| {
            let step = self.steps[value.as_u32() as usize].constant().map_or("s".to_owned(), |step| self.number(step));
            format!("(bvadd {total} (bvmul {} (bvadd {value} (bvmul {iteration} {step}))))", self.number(factor))
        })
    }

    fn first(&self, sum: &Sum) -> String {
        self.at(sum, &self.number(0))
    }

    /// As the gate computes it.
    fn allows(&self, limit: &Limit) -> String {
        let room = self.first(&limit.room);
        let stride = match limit.stride {
            Some(stride) => self.number(stride as i64),
            None => {
                let (measured, one) =
                    (format!("(bvsub {room} {})", self.at(&limit.room, &self.number(1))), self.number(1));
                format!("(ite (bvult {measured} {one}) {one} {measured})")
            }
        };
        format!("(bvule k (bvudiv {room} {stride}))")
    }

    /// That the comparison holds in the first iteration, and that `k` is within the limits which keep it so.
    fn lasts(&self, condition: IntCC, a: &Linear, b: &Linear) -> Option<(String, Lasting)> {
        let lasting = Lasting::of(condition, a, b)?;
        let wraps = lasting.unwrapped.iter().filter_map(|(value, signed)| Limit::without_wrapping(value, *signed));
        let limits: String = lasting.limit.clone().into_iter().chain(wraps).map(|limit| self.allows(&limit)).collect();
        Some((format!("(and {} {limits})", compares(condition, &self.first(&a.sum), &self.first(&b.sum))), lasting))
    }

    /// That the value has moved by exactly `k` steps, as a number that is wide enough.
    fn has_not_wrapped(&self, value: &Linear, signed: bool) -> String {
        let wide = |term: &str, signed| {
            format!("((_ {}_extend {}) {term})", if signed { "sign" } else { "zero" }, self.ty.bits() + 2)
        };
        let (first, second) = (self.first(&value.sum), self.at(&value.sum, &self.number(1)));
        let (towards, stride) = match value.step.falls() {
            true => ("bvsub", format!("(bvsub {first} {second})")),
            false => ("bvadd", format!("(bvsub {second} {first})")),
        };
        let moved =
            format!("({towards} {} (bvmul {} {}))", wide(&first, signed), wide("k", false), wide(&stride, false));
        format!("(= {} {moved})", wide(&self.at(&value.sum, "k"), signed))
    }

    fn claim(&self, claims: &mut Claims, what: &str, premise: &str, conclusion: &str) {
        let name = format!("{what} for {} with {:?}", self.ty, self.steps);
        claims.add(name, self.ty.bits(), &VARIABLES, &format!("(=> {premise} {conclusion})"));
    }
}

fn compares(condition: IntCC, a: &str, b: &str) -> String {
    match condition {
        IntCC::Equal => format!("(= {a} {b})"),
        IntCC::NotEqual => format!("(distinct {a} {b})"),
        _ => format!("(bv{condition} {a} {b})"),
    }
}

/// Bit-blasting is too slow for a wide division, so only bytes get strides that are no power of two.
fn pairs(ty: Type) -> Vec<Pair> {
    let by = |step| Step::By(wrapped(ty, step));
    let mut steps =
        vec![[by(0), by(0)], [by(1), by(0)], [by(-1), by(0)], [by(0), by(8)], [by(1), by(-1)], [by(1), by(1)]];
    if ty == types::I8 {
        let awkward = [-128, -7, -1, 0, 1, 3, 127];
        steps = awkward.into_iter().flat_map(|a| awkward.map(|b| [by(a), by(b)])).collect();
        for unknown in [true, false].map(|rises| Step::Unknown { rises }) {
            steps.extend([[unknown, Step::STEADY], [Step::STEADY, unknown]]);
        }
    }
    steps.into_iter().map(|steps| Pair { ty, steps }).collect()
}

#[test]
#[ignore = "needs z3"]
fn a_comparison_lasts_for_its_trip_count() {
    let mut claims = Claims::default();
    // The other conditions are these with their sides swapped, which the bytes show.
    let few = [IntCC::NotEqual, IntCC::UnsignedLessThan, IntCC::SignedLessThanOrEqual];
    let conditions = |ty| if ty == types::I8 { IntCC::all() } else { &few };
    let cases = WIDTHS.map(pairs);
    for (pair, &condition) in
        cases.iter().flatten().flat_map(|pair| conditions(pair.ty).iter().map(move |each| (pair, each)))
    {
        let [a, b] = [0, 1].map(|index| pair.linear(index));
        let Some((premise, lasting)) = pair.lasts(condition, &a, &b) else { continue };
        pair.claim(
            &mut claims,
            &format!("{condition}"),
            &premise,
            &compares(condition, &pair.at(&a.sum, "k"), &pair.at(&b.sum, "k")),
        );
        for (value, signed) in lasting.bounded.iter().filter(|_| pair.ty == types::I8) {
            let first = compares(condition, &pair.first(&a.sum), &pair.first(&b.sum));
            let premise = format!(
                "(and {first} {})",
                lasting.limit.as_ref().map_or("true".to_owned(), |limit| pair.allows(limit))
            );
            pair.claim(
                &mut claims,
                &format!("a bound by {condition}"),
                &premise,
                &pair.has_not_wrapped(value, *signed),
            );
        }
    }
    claims.prove();
}

#[test]
#[ignore = "needs z3"]
fn a_value_does_not_wrap_within_its_limit() {
    let mut claims = Claims::default();
    for pair in WIDTHS.into_iter().flat_map(pairs).filter(|pair| pair.steps[1].is_steady()) {
        for signed in [false, true] {
            let value = pair.linear(0);
            let premise =
                Limit::without_wrapping(&value, signed).map_or("true".to_owned(), |limit| pair.allows(&limit));
            pair.claim(
                &mut claims,
                if signed { "sextend" } else { "uextend" },
                &premise,
                &pair.has_not_wrapped(&value, signed),
            );
        }
    }
    claims.prove();
}

#[test]
#[ignore = "needs z3"]
fn spans_that_pass_their_test_share_no_byte() {
    let mut claims = Claims::default();
    for sizes in [[1, 1], [8, 1], [4, 24], [16, 64]] {
        let pair = Pair { ty: types::I64, steps: [Step::STEADY; 2] };
        let spans =
            [0, 1].map(|index| Span { start: pair.linear(index), bytes: Linear::constant(pair.ty, sizes[index]) });
        let Condition::Compares(condition, a, b) = spans[0].misses(&spans[1]) else {
            unreachable!("it is a comparison")
        };
        let has_byte = |index: usize| format!("(bvult (bvsub byte v{index}) {})", pair.number(sizes[index]));
        let passes = compares(condition, &pair.first(&a.sum), &pair.first(&b.sum));
        pair.claim(
            &mut claims,
            &format!("{sizes:?} bytes"),
            &passes,
            &format!("(not (and {} {}))", has_byte(0), has_byte(1)),
        );
    }
    claims.prove();
}
