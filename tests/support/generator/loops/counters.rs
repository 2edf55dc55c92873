//! A loop's counter, its test, and the index that it gives.

use super::*;
use clif_fold::cranelift_codegen::ir::condcodes::{CondCode, FloatCC};

/// A loop with masked indices may run so much longer, which is past the period of a checkpoint.
const LONG_RUN: i64 = 8200;

#[derive(Clone, Copy)]
pub(super) struct Counter {
    pub variable: Variable,
    ty: Type,
    start: Value,
    /// It is `step`, but the passes may not see that.
    stride: Value,
    step: i64,
    bound: Value,
    /// The loop goes on while `counter condition bound`.
    condition: IntCC,
    is_tested_first: bool,
    /// A second counter, from zero by ones, where the first does not show how many trips have been made.
    trips: Option<Variable>,
    /// Whether the first may wrap round or miss its bound, so that the second must end the loop.
    is_wild: bool,
    pub is_long: bool,
}

impl Counter {
    pub fn new(w: &mut Writer<'_, '_>) -> Self {
        let ty = w.g.pick(&[I64, I64, I64, I32, I32, I32, F64, F64, F32, I16, I8]);
        let (is_wild, is_long) = (w.g.one_in(5) || ty == I8, w.g.one_in(24) && ty.bits() >= 32);
        let step = if w.g.one_in(4) { w.g.pick(&[2, -2, 3, 4, 7, 8, -8]) } else { w.g.pick(&[1, 1, 1, -1]) };
        let mut count = if w.g.one_in(8) { w.one_of(0..MOST_TRIPS) } else { w.below(MOST_TRIPS) };
        if is_long {
            let more = w.below(LONG_RUN);
            count = w.g.b.ins().iadd(count, more);
        }
        let distance = w.g.b.ins().imul_imm_u(count, step);
        let start = match w.g.random.u8(..4) {
            _ if is_wild && ty.is_int() && !w.g.one_in(4) => {
                let (end, lead) = (w.g.pick(&[0, 1 << (ty.bits() - 1)]), w.below(MOST_TRIPS));
                let lead = w.g.b.ins().imul_imm_u(lead, -step);
                w.g.b.ins().iadd_imm_u(lead, end)
            }
            _ if step < 0 => w.g.b.ins().ineg(distance),
            0 => w.below(9),
            _ => w.g.exactly(I64, 0),
        };
        let bound = w.g.b.ins().iadd(start, distance);
        let mut stride = w.g.exactly(I64, step as u128);
        if w.is_odd() {
            let zero = w.below(1);
            let zero = w.g.b.ins().imul(zero, w.g.n);
            stride = w.g.b.ins().iadd(stride, zero);
        }
        let [mut start, bound, stride] = [start, bound, stride].map(|value| match (ty.is_float(), value == stride) {
            (true, true) if !w.is_odd() => w.float(ty, step as f64),
            (true, _) => w.g.b.ins().fcvt_from_sint(ty, value),
            (false, _) => w.resize(ty, value, true),
        });
        if is_wild && ty.is_float() {
            let odd = w.g.pick(&[-0.0, 0.5, 2147483600.0, -2147483600.0, 1048550.0, 16777200.0, 9007199254740960.0]);
            let odd = w.float(ty, odd);
            let choice = w.below(2);
            start = w.g.b.ins().select(choice, odd, start);
        }
        let is_tested_first = w.g.random.bool();
        // Only these are sure to end a loop that is not wild.
        let condition = match w.g.random.u8(..4) {
            0 if is_tested_first || is_wild => IntCC::NotEqual,
            1 => IntCC::SignedLessThanOrEqual,
            _ => IntCC::SignedLessThan,
        };
        // A fraction takes a rising counter no further.
        if ty.is_float() && step > 0 && condition != IntCC::NotEqual && w.g.random.bool() {
            let (choice, fraction) = (w.below(2), w.float(ty, 0.25));
            let later = w.g.b.ins().fadd(start, fraction);
            start = w.g.b.ins().select(choice, later, start);
        }
        let condition = if (step > 0 || is_wild) && w.g.random.bool() { condition.unsigned() } else { condition };
        let condition = if step < 0 { condition.swap_args() } else { condition };
        let variable = w.g.b.declare_var(ty);
        w.g.b.def_var(variable, start);
        let trips = (is_wild || step.abs() > 3 || w.g.one_in(6)).then(|| {
            let (trips, zero) = (w.g.b.declare_var(I64), w.g.exactly(I64, 0));
            w.g.b.def_var(trips, zero);
            trips
        });
        Self { variable, ty, start, stride, step, bound, condition, is_tested_first, trips, is_wild, is_long }
    }

    pub fn top(&self, w: &mut Writer<'_, '_>) {
        if self.is_tested_first {
            let (counter, body) = (w.g.b.use_var(self.variable), w.g.b.create_block());
            self.branch(w, counter, body);
            w.g.b.switch_to_block(body);
        }
        if let Some(trips) = self.trips.filter(|_| self.is_wild) {
            let trips = w.g.b.use_var(trips);
            let is_within = w.g.b.ins().icmp_imm_u(IntCC::UnsignedLessThan, trips, MOST_TRIPS);
            w.check(is_within, true, false);
        }
    }

    pub fn bottom(&self, w: &mut Writer<'_, '_>, header: Block) {
        if let Some(variable) = self.trips {
            let trips = w.g.b.use_var(variable);
            let next = w.g.b.ins().iadd_imm_u(trips, 1);
            w.g.b.def_var(variable, next);
        }
        let counter = w.g.b.use_var(self.variable);
        let next = match w.g.random.u8(..8) {
            _ if self.ty.is_float() => w.g.b.ins().fadd(counter, self.stride),
            0 => w.checked(counter, self.stride),
            _ => w.g.b.ins().iadd(counter, self.stride),
        };
        w.g.b.def_var(self.variable, next);
        if !self.is_tested_first {
            self.branch(w, next, header);
        } else if w.is_odd() {
            let condition = w.condition();
            w.g.b.ins().brif(condition, header, &[], header, &[]);
        } else {
            w.g.b.ins().jump(header, &[]);
        }
    }

    fn branch(&self, w: &mut Writer<'_, '_>, counter: Value, onward: Block) {
        let is_inverted = w.g.random.bool();
        let condition = if is_inverted { self.condition.complement() } else { self.condition };
        let test = if self.ty.is_float() {
            let condition = match condition.unsigned() {
                IntCC::Equal => FloatCC::Equal,
                IntCC::NotEqual => FloatCC::NotEqual,
                IntCC::UnsignedLessThan => FloatCC::LessThan,
                IntCC::UnsignedLessThanOrEqual => FloatCC::LessThanOrEqual,
                IntCC::UnsignedGreaterThan => FloatCC::GreaterThan,
                _ => FloatCC::GreaterThanOrEqual,
            };
            w.g.b.ins().fcmp(condition, counter, self.bound)
        } else if w.g.random.bool() {
            w.g.b.ins().icmp(condition, counter, self.bound)
        } else {
            w.g.b.ins().icmp(condition.swap_args(), self.bound, counter)
        };
        let [first, second] = if is_inverted { [w.exit, onward] } else { [onward, w.exit] };
        w.g.b.ins().brif(test, first, &[], second, &[]);
    }

    /// How far [`Self::index`] moves in each trip, unless the counter is wild.
    pub fn index_step(&self) -> i64 {
        if self.trips.is_some() || self.step.abs() == 2 { 1 } else { self.step.abs() }
    }

    /// An `i64` that starts near zero and rises, and whether it can be anything, so that it must be checked.
    pub fn index(&self, w: &mut Writer<'_, '_>) -> (Value, bool) {
        let counter = w.g.b.use_var(self.variable);
        if let Some(trips) = self.trips.filter(|_| !self.is_wild || w.g.seed & 16 != 0) {
            return (w.g.b.use_var(trips), false);
        }
        let (signed, [high, low]) =
            (w.g.seed & 32 != 0, if self.step < 0 { [self.start, counter] } else { [counter, self.start] });
        let index = if self.ty.is_float() {
            let difference = if self.step > 0 && !self.is_wild { counter } else { w.g.b.ins().fsub(high, low) };
            let (opcode, ty) =
                (w.g.pick(&[Opcode::FcvtToSint, Opcode::FcvtToSintSat, Opcode::FcvtToUintSat]), w.g.word);
            let integer = w.g.typed_op(opcode, ty, &[difference]);
            w.resize(I64, integer, true)
        } else if self.step > 0 && !self.is_wild {
            w.resize(I64, counter, signed)
        } else {
            let [high, low] = [high, low].map(|value| w.resize(I64, value, signed || !self.is_wild));
            w.g.b.ins().isub(high, low)
        };
        // A tagged integer counts in twos.
        (if self.step.abs() == 2 { w.g.b.ins().sshr_imm_u(index, 1) } else { index }, self.is_wild)
    }
}

impl Writer<'_, '_> {
    pub(super) fn float(&mut self, ty: Type, number: f64) -> Value {
        self.g.exactly(ty, if ty == F32 { (number as f32).to_bits().into() } else { number.to_bits().into() })
    }

    /// A sum, with a check for overflow.
    pub(super) fn checked(&mut self, a: Value, b: Value) -> Value {
        let (sum, overflows) = match self.g.random.u8(..4) {
            0 if self.g.ty(a).bits() >= 32 => {
                return self.g.b.ins().uadd_overflow_trap(a, b, TrapCode::INTEGER_OVERFLOW);
            }
            1 => self.g.b.ins().uadd_overflow(a, b),
            _ => self.g.b.ins().sadd_overflow(a, b),
        };
        self.check(overflows, false, true);
        sum
    }
}
