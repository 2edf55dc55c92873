//! What must be tested in front of a loop, and what limits its iterations, for its checks to be left out.

use super::evolution::{Condition, Conditions, Evolution};
use super::limits::{Lasting, Limit, Linear, Step};
use super::sum::Sum;
use super::trace::Check;
use crate::analysis::facts::implications::is_boolean;
use crate::eval::transfer::wrapping_opcode;
use crate::eval::{Shape, integer, shape};
use crate::host::{Inspect, Set};
use crate::ir::Ir;
use cranelift_codegen::ir::condcodes::{CondCode, FloatCC, IntCC};
use cranelift_codegen::ir::{Inst, InstructionData, Opcode, Value};
use smallvec::SmallVec;

/// How many instructions deep a condition is taken apart.
const CONDITION_DEPTH: u32 = 6;

/// One step of the rehearsal of the first iteration.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum Guard {
    /// A hoisted instruction, or one that may trap before such a one.
    Runs(Inst),
    Passes(Check),
    Compares(IntCC, Sum, Sum),
    /// See [`Condition::Integral`].
    Integral(Value),
}

#[derive(Default)]
pub(crate) struct Guards {
    /// Each may rely on those before it.
    pub in_order: Vec<Guard>,
    listed: Set<Guard>,
    limits: Vec<Limit>,
    unwrapped: Vec<(Linear, bool)>,
    bounded: Vec<(Linear, bool)>,
    /// The values whose steps may be relied on.
    assumed: Set<Value>,
    /// Whether a guard compares two constants, and fails.
    pub cannot_pass: bool,
}

/// What keeps a check from failing, once it has passed.
#[derive(Default)]
pub(super) struct Decision {
    values: SmallVec<[Value; 4]>,
    needs: Conditions,
    lasting: Vec<Lasting>,
}

impl Guards {
    pub fn add(&mut self, guard: Guard) {
        if self.listed.insert(guard.clone()) {
            self.in_order.push(guard);
        }
    }

    pub fn limits(&self) -> Vec<Limit> {
        let unbounded = self.unwrapped.iter().filter(|value| !self.bounded.contains(value));
        let wraps = unbounded.filter_map(|(value, signed)| Limit::without_wrapping(value, *signed));
        let mut limits = Vec::new();
        for limit in self.limits.iter().cloned().chain(wraps) {
            if !limits.contains(&limit) {
                limits.push(limit);
            }
        }
        limits
    }

    pub fn is_assumed(&self, value: Value) -> bool {
        self.assumed.contains(&value)
    }

    /// Adds all that the value's step depends on.
    pub fn assume(&mut self, ir: &Ir<'_>, evolution: &Evolution, value: Value) {
        let (invariants, mut pending) = (&evolution.invariants, vec![(value, false)]);
        // Operands first, since a float's integer means nothing before its guards.
        while let Some((value, has_operands)) = pending.pop() {
            let value = invariants.leader(value);
            if has_operands {
                evolution.conditions(value).iter().for_each(|condition| self.require(condition));
            } else if !invariants.contains(value) && self.assumed.insert(value) {
                pending.push((value, true));
                pending.extend(ir.def(value).into_iter().flat_map(|def| ir.args(def)).map(|arg| (arg, false)));
            }
        }
    }

    pub fn require(&mut self, condition: &Condition) {
        match condition {
            Condition::NoWrap(value, signed) => self.unwrapped.push((value.clone(), *signed)),
            Condition::Integral(value) => self.add(Guard::Integral(*value)),
            Condition::Compares(condition, a, b) => {
                match (a.sum.as_constant(), b.sum.as_constant()) {
                    (Some(a), Some(b)) => self.cannot_pass |= !holds(*condition, a, b),
                    _ => self.add(Guard::Compares(*condition, a.sum.clone(), b.sum.clone())),
                }
                match Lasting::of(*condition, a, b) {
                    Some(lasting) => self.keep(lasting),
                    None => self.cannot_pass = true,
                }
            }
        }
    }

    fn keep(&mut self, lasting: Lasting) {
        self.limits.extend(lasting.limit);
        self.unwrapped.extend(lasting.unwrapped);
        self.bounded.extend(lasting.bounded);
    }

    pub(super) fn adopt(&mut self, ir: &Ir<'_>, evolution: &Evolution, decision: Decision) {
        for value in decision.values {
            self.assume(ir, evolution, value);
        }
        decision.needs.iter().for_each(|condition| self.require(condition));
        decision.lasting.into_iter().for_each(|lasting| self.keep(lasting));
    }
}

/// Both numbers are extended by sign, which keeps either order.
fn holds(condition: IntCC, a: i64, b: i64) -> bool {
    integer::compare(condition, u64::BITS, (a as u64).into(), (b as u64).into())
}

impl Decision {
    /// `None` if the check depends on more than steps.
    pub fn of(ir: &Ir<'_>, evolution: &Evolution, check: Check) -> Option<Self> {
        let mut decision = Self::default();
        match check {
            Check::Truth(condition, truth) => decision.truth(ir, evolution, condition, truth, CONDITION_DEPTH)?,
            Check::Index(condition, index, bound) => {
                decision.compare_with(ir, evolution, condition, index, bound.into())?
            }
            Check::NoCarry(sum) => decision.no_overflow(ir, evolution, ir.def(sum)?)?,
            Check::Other => return None,
        }
        Some(decision)
    }

    /// The limit at which two sides of the check meet, if they do.
    pub fn limit(&self) -> Option<&Limit> {
        self.lasting.iter().find_map(|lasting| lasting.limit.as_ref())
    }

    fn truth(&mut self, ir: &Ir<'_>, evolution: &Evolution, condition: Value, truth: bool, depth: u32) -> Option<()> {
        use {InstructionData::*, Opcode::*};
        let (condition, depth) = (evolution.invariants.leader(condition), depth.checked_sub(1)?);
        if evolution.is_steady(condition) {
            self.values.push(condition);
            return Some(());
        }
        let of_integer = if truth { IntCC::NotEqual } else { IntCC::Equal };
        let Some(inst) = ir.def(condition).filter(|_| evolution.step(condition).is_none()) else {
            return self.compare_with(ir, evolution, of_integer, condition, 0);
        };
        let is_flag = |value| is_boolean(ir, value);
        match *ir.data(inst) {
            Unary { opcode: Uextend | Sextend, arg } => self.truth(ir, evolution, arg, truth, depth),
            Binary { opcode, args }
                if opcode == Bor && !truth || opcode == Band && truth && args.into_iter().all(is_flag) =>
            {
                args.into_iter().try_for_each(|part| self.truth(ir, evolution, part, truth, depth))
            }
            Binary { opcode: Bxor, args: [flag, one] } if is_flag(flag) && ir.literal(one) == Some(1) => {
                self.truth(ir, evolution, flag, !truth, depth)
            }
            IntCompare { cond: cond @ (IntCC::Equal | IntCC::NotEqual), args: [value, zero], .. }
                if ir.literal(zero) == Some(0) =>
            {
                self.truth(ir, evolution, value, truth == (cond == IntCC::NotEqual), depth)
            }
            IntCompare { cond, args, .. } => {
                self.values.extend(args);
                let [a, b] = args.map(|arg| evolution.linear(ir, arg));
                self.compare(if truth { cond } else { cond.complement() }, &a?, &b?)
            }
            FloatCompare { cond, args, .. } => {
                self.values.extend(args);
                let [a, b] = evolution.compared(ir, args, &mut self.needs)?;
                match if truth { cond } else { cond.complement() } {
                    FloatCC::Ordered => Some(()),
                    cond => self.compare(on_integers(cond)?, &a, &b),
                }
            }
            ref data if shape(data.opcode()) == Some(Shape::Overflow) && !truth && condition != ir.result(inst) => {
                self.no_overflow(ir, evolution, inst)
            }
            _ => None,
        }
    }

    fn compare_with(
        &mut self,
        ir: &Ir<'_>,
        evolution: &Evolution,
        condition: IntCC,
        value: Value,
        bound: i64,
    ) -> Option<()> {
        self.values.push(value);
        let linear = evolution.linear(ir, value)?;
        self.compare(condition, &linear, &Linear::constant(linear.sum.ty, bound))
    }

    fn compare(&mut self, condition: IntCC, a: &Linear, b: &Linear) -> Option<()> {
        self.lasting.push(Lasting::of(condition, a, b)?);
        Some(())
    }

    /// If the first iteration does not overflow, nor does another until the operand or the result wraps round.
    fn no_overflow(&mut self, ir: &Ir<'_>, evolution: &Evolution, inst: Inst) -> Option<()> {
        use Opcode::*;
        let signed = matches!(ir.opcode(inst), SaddOverflow | SsubOverflow | SmulOverflow);
        let values = [ir.arg(inst, 0), ir.arg(inst, 1), ir.result(inst)];
        let [a, b, result] = values.map(|value| evolution.linear(ir, value));
        let (a, b, result) = (a?, b?, result?);
        let (moving, steady) = if b.step.is_steady() { (&a, &b) } else { (&b, &a) };
        let factor = match wrapping_opcode(ir.opcode(inst)) {
            Imul => steady.sum.as_constant().filter(|&factor| signed || factor >= 0)?,
            Isub if !b.step.is_steady() => -1,
            _ => 1,
        };
        // The result's true step must fit its type.
        let fits = match moving.step {
            Step::By(step) => result.step == Step::By(step.checked_mul(factor)?),
            Step::Unknown { .. } => factor == 1 && result.step == moving.step,
        };
        if !fits || !steady.step.is_steady() {
            return None;
        }
        self.values.extend(values);
        self.needs.extend([moving.clone(), result].map(|value| Condition::NoWrap(value, signed)));
        Some(())
    }
}

/// What a comparison of floats means if both hold integers.
fn on_integers(condition: FloatCC) -> Option<IntCC> {
    use FloatCC::*;
    Some(match condition {
        Equal | UnorderedOrEqual => IntCC::Equal,
        NotEqual | OrderedNotEqual => IntCC::NotEqual,
        LessThan | UnorderedOrLessThan => IntCC::SignedLessThan,
        LessThanOrEqual | UnorderedOrLessThanOrEqual => IntCC::SignedLessThanOrEqual,
        GreaterThan | UnorderedOrGreaterThan => IntCC::SignedGreaterThan,
        GreaterThanOrEqual | UnorderedOrGreaterThanOrEqual => IntCC::SignedGreaterThanOrEqual,
        Ordered | Unordered => return None,
    })
}
