//! Scalar evolution: the step of each value that has one, and the conditions on which it keeps that.
//!
//! Sums and products wrap as the steps do, and need no condition. An extension or a right shift is linear while its operand
//! does not wrap round. Float arithmetic is, while it is on integers that are small enough to be exact.

use super::invariants::{Invariants, is_integer};
use super::limits::{Linear, Step};
use super::sum::{Sum, wrapped};
use super::trace::Trace;
use crate::eval::transfer::wrapping_opcode;
use crate::host::{Inspect, Map, ones};
use crate::ir::Ir;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{Inst, InstructionData, Opcode, Type, Value, types};
use smallvec::SmallVec;

#[derive(Clone)]
pub(crate) enum Condition {
    /// It comes with whether it is signed.
    NoWrap(Linear, bool),
    Compares(IntCC, Linear, Linear),
    /// In the first iteration this float holds an integer, and is not -0.
    Integral(Value),
}

impl Condition {
    pub fn within(value: &Linear, least: i64, most: i64) -> Self {
        let span = Linear::constant(value.sum.ty, most.wrapping_sub(least));
        Self::Compares(IntCC::UnsignedLessThanOrEqual, value.offset(least.wrapping_neg()), span)
    }
}

pub(crate) type Conditions = SmallVec<[Condition; 2]>;

/// A float that holds an integer of at most this magnitude.
#[derive(Clone)]
pub(crate) struct Number {
    pub linear: Linear,
    magnitude: i64,
}

/// The greatest magnitudes in a float type: of any exact integer, of a counter or an addend, and of a factor.
struct Magnitudes {
    exact: i64,
    addend: i64,
    factor: i64,
}

impl Magnitudes {
    fn of(ty: Type) -> Option<Self> {
        match ty {
            types::F64 => Some(Self { exact: 1 << 53, addend: i32::MAX.into(), factor: 1 << 20 }),
            types::F32 => Some(Self { exact: 1 << 24, addend: 1 << 20, factor: 1 << 3 }),
            _ => None,
        }
    }
}

pub(crate) struct Evolution {
    pub invariants: Invariants,
    /// These two have only values that are not invariant.
    steps: Map<Value, Step>,
    numbers: Map<Value, Number>,
    conditions: Map<Value, Conditions>,
}

impl Evolution {
    pub fn new(ir: &Ir<'_>, trace: &Trace, invariants: Invariants) -> Self {
        let mut this = Self { invariants, steps: Map::default(), numbers: Map::default(), conditions: Map::default() };
        for (index, &param) in ir.dfg.block_params(trace.header).iter().enumerate() {
            if !this.invariants.contains(param) {
                let next: Vec<Value> = trace.latches.iter().filter_map(|&edge| ir.edge_arg(edge, index)).collect();
                this.visit_param(ir, param, &next);
            }
        }
        for &inst in &trace.insts {
            let Some(&result) = ir.results(inst).first() else { continue };
            if this.invariants.leader(result) == result
                && !this.invariants.contains(result)
                && ir.args(inst).all(|arg| this.step(arg).is_some())
            {
                this.visit(ir, inst);
            }
        }
        this
    }

    /// That of a float is the step of the integer that it holds.
    pub fn step(&self, value: Value) -> Option<Step> {
        let leader = self.invariants.leader(value);
        if self.invariants.contains(leader) { Some(Step::STEADY) } else { self.steps.get(&leader).copied() }
    }

    pub fn is_steady(&self, value: Value) -> bool {
        self.step(value) == Some(Step::STEADY)
    }

    /// For an integer.
    pub fn linear(&self, ir: &Ir<'_>, value: Value) -> Option<Linear> {
        let step = self.step(value).filter(|_| is_integer(ir.ty(value)))?;
        Some(Linear { sum: self.invariants.sum(ir, value), step })
    }

    pub fn linear_sum(&self, sum: Sum) -> Option<Linear> {
        let mut step = Step::STEADY;
        for &(value, factor) in &sum.terms {
            step = step.plus(sum.ty, self.step(value)?.times(sum.ty, factor));
        }
        Some(Linear { sum, step })
    }

    /// For a float that changes.
    pub fn number(&self, value: Value) -> Option<&Number> {
        self.numbers.get(&self.invariants.leader(value))
    }

    /// What the value's step needs, beside what those of its operands do.
    pub fn conditions(&self, value: Value) -> &[Condition] {
        self.conditions.get(&value).map_or(&[], |conditions| conditions)
    }

    /// The float that an instruction makes an integer of, if that holds one already.
    pub fn converted(&self, ir: &Ir<'_>, inst: Inst) -> Option<Value> {
        use Opcode::*;
        let is_conversion = matches!(ir.opcode(inst), FcvtToSint | FcvtToSintSat | FcvtToUint | FcvtToUintSat);
        (is_conversion && self.number(ir.arg(inst, 0)).is_some() && self.step(ir.result(inst)).is_some())
            .then(|| ir.arg(inst, 0))
    }

    /// Whether a version has the instruction's result without it, since that is hoisted or an index that is an integer already.
    pub fn is_replaced(&self, ir: &Ir<'_>, inst: Inst) -> bool {
        self.invariants.is_hoisted(ir, inst) || self.converted(ir, inst).is_some()
    }

    /// The two sides of a comparison of floats.
    pub fn compared(&self, ir: &Ir<'_>, sides: [Value; 2], needs: &mut Conditions) -> Option<[Linear; 2]> {
        let exact = Magnitudes::of(ir.ty(sides[0]))?.exact;
        let [a, b] = sides.map(|side| self.operand(ir, side, exact, needs));
        Some([a?.linear, b?.linear])
    }

    fn visit_param(&mut self, ir: &Ir<'_>, param: Value, next: &[Value]) -> Option<()> {
        if is_integer(ir.ty(param)) {
            let sum = self.invariants.sum(ir, next[0]);
            let addend = sum.minus(&Sum::of(sum.ty, param));
            if next.iter().any(|&other| self.invariants.sum(ir, other) != sum)
                || addend.terms.iter().any(|&(term, _)| !self.invariants.contains(term))
            {
                return None;
            }
            let step = match addend.terms.first() {
                Some(&(_, factor)) => Step::Unknown { rises: factor > 0 },
                None => Step::By(addend.constant),
            };
            self.steps.insert(param, step);
            return Some(());
        }
        let (most, leader) = (Magnitudes::of(ir.ty(param))?.addend, self.invariants.leader(next[0]));
        let InstructionData::Binary { opcode, args: [a, b] } = *ir.data(ir.def(leader)?) else { return None };
        let is_param = |value| self.invariants.leader(value) == param;
        let step = match opcode {
            Opcode::Fadd if is_param(b) => integer_literal(ir, a)?,
            Opcode::Fadd if is_param(a) => integer_literal(ir, b)?,
            Opcode::Fsub if is_param(a) => -integer_literal(ir, b)?,
            _ => return None,
        };
        if step == 0 || step.abs() > most || next.iter().any(|&other| self.invariants.leader(other) != leader) {
            return None;
        }
        let linear = Linear { sum: Sum::of(types::I64, param), step: Step::By(step) };
        let needs = Conditions::from_iter([Condition::Integral(param), Condition::within(&linear, -most, most)]);
        self.set_number(param, Number { linear, magnitude: most }, needs);
        Some(())
    }

    fn set_number(&mut self, value: Value, number: Number, needs: Conditions) {
        self.steps.insert(value, number.linear.step);
        self.numbers.insert(value, number);
        self.conditions.insert(value, needs);
    }

    /// Each operand has a step.
    fn visit(&mut self, ir: &Ir<'_>, inst: Inst) {
        let (result, mut needs) = (ir.result(inst), Conditions::new());
        let is_computed = self.invariants.is_free(ir, inst) || ir.opcode(inst) == Opcode::UaddOverflowTrap;
        if is_computed && ir.args(inst).all(|arg| self.is_steady(arg)) {
            self.steps.extend(ir.results(inst).iter().map(|&result| (result, Step::STEADY)));
        } else if !is_integer(ir.ty(result)) {
            if let Some(number) = self.number_of(ir, inst, &mut needs) {
                self.set_number(result, number, needs);
            }
        } else if let Some(step) = self.step_of(ir, inst, &mut needs) {
            self.steps.insert(result, step);
            self.conditions.insert(result, needs);
        }
    }

    fn step_of(&self, ir: &Ir<'_>, inst: Inst, needs: &mut Conditions) -> Option<Step> {
        use Opcode::*;
        let (result, opcode) = (ir.result(inst), ir.opcode(inst));
        let (ty, sum) = (ir.ty(result), self.invariants.sum(ir, result));
        if sum != Sum::of(ty, result) {
            return Some(self.linear_sum(sum)?.step);
        }
        if matches!(opcode, FcvtToSint | FcvtToSintSat | FcvtToUint | FcvtToUintSat) && ty.bits() >= 32 {
            let Number { linear, magnitude } = self.number(ir.arg(inst, 0))?;
            let most = (ones(ty.bits() - 1) as i64).min(*magnitude);
            let least = if matches!(opcode, FcvtToSint | FcvtToSintSat) { -most } else { 0 };
            if least > -magnitude {
                needs.push(Condition::within(linear, least, most));
            }
            return Some(linear.step.times(ty, 1));
        }
        let operand = self.linear(ir, *ir.operands(inst).first()?)?;
        match wrapping_opcode(opcode) {
            Ireduce => Some(operand.step.times(ty, 1)),
            Uextend | Sextend => {
                needs.push(Condition::NoWrap(operand.clone(), opcode == Sextend));
                Some(operand.step)
            }
            Imul | Ishl if self.is_steady(ir.arg(inst, 1)) => Some(Step::Unknown { rises: operand.step.rises() }),
            Imul if operand.step.is_steady() => Some(Step::Unknown { rises: self.step(ir.arg(inst, 1))?.rises() }),
            _ => step_with_literal(opcode, &operand, ir.literal(*ir.operands(inst).get(1)?)? as i64, needs),
        }
    }

    fn number_of(&self, ir: &Ir<'_>, inst: Inst, needs: &mut Conditions) -> Option<Number> {
        use Opcode::*;
        let (result, opcode) = (ir.result(inst), ir.opcode(inst));
        let most = Magnitudes::of(ir.ty(result))?;
        let own = |step| Linear { sum: Sum::of(types::I64, result), step };
        let number = match opcode {
            Floor | Ceil | Trunc | Nearest => self.number(ir.arg(inst, 0))?.clone(),
            FcvtFromSint | FcvtFromUint if ir.ty(ir.arg(inst, 0)).bits() >= 32 => {
                let integer = self.linear(ir, ir.arg(inst, 0))?;
                needs.push(Condition::within(
                    &integer,
                    if opcode == FcvtFromSint { -most.addend } else { 0 },
                    most.addend,
                ));
                let linear = if integer.sum.ty == types::I64 { integer } else { own(integer.step) };
                Number { linear, magnitude: most.addend }
            }
            Fadd | Fsub => {
                let [a, b] = [0, 1].map(|index| self.operand(ir, ir.arg(inst, index), most.addend, needs));
                let (a, b) = (a?, b?);
                let linear = if opcode == Fadd { a.linear.plus(&b.linear) } else { a.linear.minus(&b.linear) };
                Number { linear, magnitude: a.magnitude + b.magnitude }
            }
            Fmul => {
                let first = usize::from(self.is_steady(ir.arg(inst, 0)));
                let [a, b] = [first, 1 - first].map(|index| self.operand(ir, ir.arg(inst, index), most.factor, needs));
                let (a, b) = (a?, b.filter(|factor| factor.linear.step.is_steady())?);
                let linear = match b.linear.sum.as_constant() {
                    Some(factor) => a.linear.times(factor),
                    None => own(Step::Unknown { rises: a.linear.step.rises() }),
                };
                Number { linear, magnitude: a.magnitude.checked_mul(b.magnitude)? }
            }
            _ => return None,
        };
        // A steady float is taken for the same bits in each iteration, and a zero may change its sign.
        (number.magnitude <= most.exact && !number.linear.step.is_steady()).then_some(number)
    }

    /// A steady float is guessed to hold an integer of at most this magnitude.
    fn operand(&self, ir: &Ir<'_>, value: Value, most: i64, needs: &mut Conditions) -> Option<Number> {
        if !self.is_steady(value) {
            return self.number(value).cloned();
        }
        let leader = self.invariants.leader(value);
        if ir.is_literal(ir.uncast(leader)) {
            let number = integer_literal(ir, leader)?;
            return Some(Number { linear: Linear::constant(types::I64, number), magnitude: number.abs() });
        }
        let linear = Linear { sum: Sum::of(types::I64, leader), step: Step::STEADY };
        needs.extend([Condition::Integral(leader), Condition::within(&linear, -most, most)]);
        Some(Number { linear, magnitude: most })
    }
}

/// For what tags, untags or clamps an integer.
fn step_with_literal(opcode: Opcode, operand: &Linear, literal: i64, needs: &mut Conditions) -> Option<Step> {
    use Opcode::*;
    let ty = operand.sum.ty;
    // An index is clamped at zero, or far beyond any array's end.
    let (literal, is_far) = (wrapped(ty, literal), literal as u64 >= i32::MAX as u64);
    let clamp = match opcode {
        Smax if literal <= 0 => Some(IntCC::SignedGreaterThanOrEqual),
        Smin if is_far && literal > 0 => Some(IntCC::SignedLessThanOrEqual),
        Umin if is_far => Some(IntCC::UnsignedLessThanOrEqual),
        Band if is_far && literal > 0 && (literal as u64 + 1).is_power_of_two() => Some(IntCC::UnsignedLessThanOrEqual),
        _ => None,
    };
    if let Some(condition) = clamp {
        needs.push(Condition::Compares(condition, operand.clone(), Linear::constant(ty, literal)));
        return Some(operand.step);
    }
    let step = operand.step.constant().filter(|&step| step != 0)?;
    // No step changes the bits below its own lowest.
    let moving = literal >> step.trailing_zeros();
    match opcode {
        Band if moving == 0 => Some(Step::STEADY),
        Band if moving == -1 => Some(operand.step),
        Bor | Bxor if moving == 0 => Some(operand.step),
        Ushr | Sshr if (literal as u32 % ty.bits()) <= step.trailing_zeros() => {
            needs.push(Condition::NoWrap(operand.clone(), opcode == Sshr));
            Some(Step::By(step >> (literal as u32 % ty.bits())))
        }
        _ => None,
    }
}

/// The integer that a float constant holds, if arithmetic on it can be exact.
fn integer_literal(ir: &Ir<'_>, value: Value) -> Option<i64> {
    let (ty, bits) = (ir.ty(value), ir.literal(ir.uncast(value))?);
    let float = if ty == types::F32 { f32::from_bits(bits as u32).into() } else { f64::from_bits(bits as u64) };
    (float.fract() == 0.0 && float.abs() <= Magnitudes::of(ty)?.exact as f64).then_some(float as i64)
}
