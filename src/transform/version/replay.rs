//! Computes a loop's values elsewhere, for an iteration whose parameters are given.

use crate::analysis::induction::CountedLoop;
use crate::analysis::induction::sum::Sum;
use crate::eval::transfer::wrapping_opcode;
use crate::host::{Inspect, Map};
use crate::ir::{At, Ir};
use cranelift_codegen::ir::{Inst, Opcode, Value, types};
use smallvec::{SmallVec, smallvec};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Wanted {
    Plain(Value),
    /// The integer that a float holds, as an `i64`.
    Integer(Value),
}

#[derive(Clone)]
pub(crate) struct Replay<'a> {
    counted: &'a CountedLoop,
    made: Map<Wanted, Value>,
}

impl<'a> Replay<'a> {
    /// `args` are for the header's parameters.
    pub(super) fn first(ir: &Ir<'_>, counted: &'a CountedLoop, args: &[Value]) -> Self {
        let params = ir.params(counted.trace.header).map(Wanted::Plain);
        Self { counted, made: params.zip(args.iter().copied()).collect() }
    }

    /// Whether a copy of the loop carries this parameter as an integer, though it is a float.
    pub fn is_float_counter(&self, param: Value) -> bool {
        self.counted.evolution.number(param).is_some() && self.counted.guards.is_assumed(param)
    }

    fn carried_as(&self, param: Value) -> Wanted {
        if self.is_float_counter(param) { Wanted::Integer(param) } else { Wanted::Plain(param) }
    }

    /// What such a copy carries in this iteration, for each of the header's parameters.
    pub fn carried(&mut self, at: &mut At<'_, '_>) -> Vec<Value> {
        let params: Vec<Value> = at.ir.params(self.counted.trace.header).collect();
        params.into_iter().map(|param| self.get(at, self.carried_as(param))).collect()
    }

    /// The iteration in which it carries these. It shares what is hoisted, so this one must have been rehearsed.
    pub fn later(&self, ir: &Ir<'_>, carried: &[Value]) -> Self {
        let (evolution, mut made) = (&self.counted.evolution, self.made.clone());
        made.retain(|wanted, _| match *wanted {
            Wanted::Plain(value) => evolution.invariants.contains(value),
            Wanted::Integer(value) => evolution.is_steady(value),
        });
        made.extend(
            ir.params(self.counted.trace.header).map(|param| self.carried_as(param)).zip(carried.iter().copied()),
        );
        Self { counted: self.counted, made }
    }

    /// The arguments with which the original goes on from this iteration.
    pub fn args(&mut self, at: &mut At<'_, '_>) -> Vec<Value> {
        let params: Vec<Value> = at.ir.params(self.counted.trace.header).collect();
        params.into_iter().map(|param| self.value(at, param)).collect()
    }

    /// What a copy carries for an induction variable, so many iterations on. `None` for any other parameter.
    pub fn advanced(&mut self, at: &mut At<'_, '_>, param: Value, iterations: i64) -> Option<Value> {
        let (counted, ty) = (self.counted, at.ir.ty(param));
        let step = counted.evolution.step(param)?;
        if step.is_steady() {
            return Some(self.value(at, param));
        }
        if self.is_float_counter(param) {
            return Some(self.sum(at, &Sum::of(types::I64, param).offset(step.constant()? * iterations)));
        }
        let own = counted.evolution.linear(at.ir, param)?.sum;
        let next = at.ir.edge_arg(counted.trace.latches[0], at.ir.as_param(param)?.1)?;
        let addend = counted.evolution.invariants.sum(at.ir, next).minus(&Sum::of(ty, param));
        Some(self.sum(at, &own.plus(&addend.times(iterations))))
    }

    pub fn value(&mut self, at: &mut At<'_, '_>, value: Value) -> Value {
        self.get(at, Wanted::Plain(value))
    }

    pub fn sum(&mut self, at: &mut At<'_, '_>, sum: &Sum) -> Value {
        for term in terms(at.ir, sum) {
            self.get(at, term);
        }
        self.add_up(at, sum)
    }

    /// The integer that a float holds, if it holds one.
    pub(super) fn integer(&mut self, at: &mut At<'_, '_>, float: Value) -> Value {
        self.get(at, Wanted::Integer(float))
    }

    fn get(&mut self, at: &mut At<'_, '_>, wanted: Wanted) -> Value {
        let mut pending = vec![wanted];
        while let Some(&next) = pending.last() {
            if !self.made.contains_key(&next) {
                let waiting = pending.len();
                pending.extend(self.needs(at.ir, next).into_iter().filter(|need| !self.made.contains_key(need)));
                if pending.len() > waiting {
                    continue;
                }
                let value = self.make(at, next);
                self.made.insert(next, value);
            }
            pending.pop();
        }
        self.made[&wanted]
    }

    /// The sum that a float holds, unless the float is one of the terms that such sums are made of.
    fn sum_held_by(&self, float: Value) -> Option<&'a Sum> {
        let sum = &self.counted.evolution.number(float)?.linear.sum;
        (*sum != Sum::of(types::I64, float)).then_some(sum)
    }

    /// The instruction that makes such a term from others.
    fn maker_of_term(&self, ir: &Ir<'_>, float: Value) -> Option<Inst> {
        ir.def(float).filter(|_| self.counted.evolution.number(float).is_some())
    }

    fn needs(&self, ir: &Ir<'_>, wanted: Wanted) -> SmallVec<[Wanted; 3]> {
        let evolution = &self.counted.evolution;
        let (Wanted::Plain(value) | Wanted::Integer(value)) = wanted;
        let leader = evolution.invariants.leader(value);
        match wanted {
            Wanted::Plain(_) if leader != value => smallvec![Wanted::Plain(leader)],
            Wanted::Integer(_) if leader != value => smallvec![Wanted::Integer(leader)],
            Wanted::Plain(_) if !evolution.invariants.is_inside(value) => smallvec![],
            Wanted::Plain(_) => match ir.def(value) {
                Some(inst) if evolution.converted(ir, inst).is_none() => ir.args(inst).map(Wanted::Plain).collect(),
                Some(conversion) => smallvec![Wanted::Integer(ir.arg(conversion, 0))],
                None => {
                    assert!(self.made.contains_key(&Wanted::Integer(value)), "{value} depends on a branch");
                    smallvec![]
                }
            },
            Wanted::Integer(_) => match (self.sum_held_by(value), self.maker_of_term(ir, value)) {
                (Some(sum), _) => terms(ir, sum).collect(),
                (None, Some(inst)) => ir.args(inst).map(|arg| as_term(ir, arg)).collect(),
                (None, None) => smallvec![Wanted::Plain(value)],
            },
        }
    }

    /// All that it needs has been made.
    fn make(&mut self, at: &mut At<'_, '_>, wanted: Wanted) -> Value {
        let operands: SmallVec<[Value; 3]> = self.needs(at.ir, wanted).iter().map(|need| self.made[need]).collect();
        let evolution = &self.counted.evolution;
        match wanted {
            Wanted::Plain(value) | Wanted::Integer(value) if evolution.invariants.leader(value) != value => operands[0],
            Wanted::Plain(value) if !evolution.invariants.is_inside(value) => value,
            Wanted::Plain(value) => match at.ir.def(value) {
                Some(inst) if evolution.converted(at.ir, inst).is_none() => self.copy(at, inst, value, &operands),
                Some(_) => at.resize(at.ir.ty(value), operands[0]),
                None => at.op(Opcode::FcvtFromSint, at.ir.ty(value), &[self.made[&Wanted::Integer(value)]]),
            },
            Wanted::Integer(value) => {
                match (self.sum_held_by(value), self.maker_of_term(at.ir, value), &operands[..]) {
                    (Some(sum), ..) => self.add_up(at, sum),
                    (None, Some(_), &[a, b]) => at.binary(Opcode::Imul, a, b),
                    (None, Some(_), _) => at.op(Opcode::Sextend, types::I64, &operands),
                    (None, None, _) => at.op(Opcode::FcvtToSintSat, types::I64, &operands),
                }
            }
        }
    }

    /// Checked arithmetic becomes plain, unless its flag is what is wanted.
    fn copy(&self, at: &mut At<'_, '_>, inst: Inst, result: Value, operands: &[Value]) -> Value {
        let opcode = at.ir.opcode(inst);
        if wrapping_opcode(opcode) != opcode && result == at.ir.result(inst) {
            return at.binary(wrapping_opcode(opcode), operands[0], operands[1]);
        }
        let position = at.ir.results(inst).iter().position(|&own| own == result).expect("it is a result");
        let copy = at.copy(inst, |operand| self.made[&Wanted::Plain(operand)], |_, to| to);
        at.ir.results(copy)[position]
    }

    fn add_up(&self, at: &mut At<'_, '_>, sum: &Sum) -> Value {
        let mut terms = sum.terms.clone();
        terms.sort_by_key(|&(_, factor)| factor < 0);
        let mut total = None;
        for (term, factor) in terms {
            let mut value = self.made[&as_term(at.ir, term)];
            if factor.unsigned_abs() != 1 {
                value = at.binary_with(Opcode::Imul, value, factor.unsigned_abs().into());
            }
            total = Some(match total {
                Some(total) => at.binary(if factor < 0 { Opcode::Isub } else { Opcode::Iadd }, total, value),
                None if factor < 0 => at.op(Opcode::Ineg, sum.ty, &[value]),
                None => value,
            });
        }
        match total {
            Some(total) if sum.constant == 0 => total,
            Some(total) => at.binary_with(Opcode::Iadd, total, sum.constant as u128),
            None => at.constant(sum.ty, sum.constant as u128),
        }
    }
}

fn as_term(ir: &Ir<'_>, value: Value) -> Wanted {
    if ir.ty(value).is_float() { Wanted::Integer(value) } else { Wanted::Plain(value) }
}

fn terms(ir: &Ir<'_>, sum: &Sum) -> smallvec::IntoIter<[Wanted; 3]> {
    sum.terms.iter().map(|&(term, _)| as_term(ir, term)).collect::<SmallVec<_>>().into_iter()
}
