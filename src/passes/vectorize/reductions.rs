//! Integer reductions: a variable that each iteration combines with values of its own, by one operation.
//!
//! Those operations are associative and commutative, also when they wrap. So each lane keeps a partial result, and the lanes
//! are combined after the loop. Float sums are neither, and keep their loop scalar.

use super::lanes::{CARRIED, Lanes, Outcome};
use super::masks::{Choice, Predicate};
use super::recipe::{Id, Kind, integers};
use super::widths::Vector;
use crate::analysis::induction::glance;
use crate::analysis::induction::invariants::is_integer;
use crate::host::{Inspect, Set, ones};
use crate::ir::Edge;
use cranelift_codegen::ir::{InstructionData, Opcode, Value};
use smallvec::smallvec;

/// How many values are followed from a variable's next value back to itself.
const SEARCH_LIMIT: usize = 32;

pub(super) struct Reduction {
    pub param: Value,
    pub opcode: Opcode,
    /// What a step combines the partial results with.
    pub operand: Id,
}

/// A value that is combined with the variable, in the iterations where all the predicates hold.
struct Term {
    opcode: Opcode,
    value: Value,
    predicates: Vec<Predicate>,
}

/// What leaves a lane of this width as it is.
pub(super) fn identity(opcode: Opcode, width: u32) -> u128 {
    match opcode {
        Opcode::Imul => 1,
        Opcode::Band | Opcode::Umin => ones(width),
        Opcode::Smin => ones(width - 1),
        Opcode::Smax => 1 << (width - 1),
        _ => 0,
    }
}

impl Lanes<'_, '_> {
    pub fn reduction(&mut self, param: Value) -> Outcome<Reduction> {
        if !is_integer(self.ir.ty(param)) {
            return Err(glance::why_not_carried(self.ir.ty(param)));
        }
        let (terms, width) = (self.terms(param).ok_or(CARRIED)?, self.ir.ty(param).bits());
        let kind_of = |term: &Term| if term.opcode == Opcode::Isub { Opcode::Iadd } else { term.opcode };
        let opcode = terms
            .first()
            .map(kind_of)
            .filter(|&opcode| terms.iter().all(|term| kind_of(term) == opcode))
            .ok_or(CARRIED)?;
        let mut operands = Vector::new();
        for term in &terms {
            let (mut fit, signed) =
                self.narrow_fit(term.value).filter(|_| opcode == Opcode::Iadd).unwrap_or((width, false));
            let mut vector = self.bits(term.value, fit)?;
            for &predicate in &term.predicates {
                let neutral = self.constant(fit, identity(opcode, fit));
                vector = self.select(predicate, integers(fit), [vector, neutral])?;
            }
            // Sixteen lanes add up to at most four bits more, which twice the width has room for.
            while fit < width {
                let sums: Vector = vector.iter().map(|&part| self.widening_sum(part, fit, signed)).collect();
                fit *= 2;
                vector = smallvec![self.fold(opcode, fit, &sums)];
            }
            let operand = self.fold(opcode, width, &vector);
            operands.push(if term.opcode == Opcode::Isub {
                self.recipe.op(Opcode::Ineg, integers(width), &[operand])
            } else {
                operand
            });
        }
        Ok(Reduction { param, opcode, operand: self.fold(opcode, width, &operands) })
    }

    fn widening_sum(&mut self, part: Id, width: u32, signed: bool) -> Id {
        let halves = self.recipe.widen(part, width, signed);
        let is_one_instruction = self.recipe.target.adds_widened_pairs(width);
        self.recipe.op(
            if is_one_instruction { Opcode::IaddPairwise } else { Opcode::Iadd },
            integers(2 * width),
            &halves,
        )
    }

    fn fold(&mut self, opcode: Opcode, width: u32, parts: &[Id]) -> Id {
        if let (Opcode::Iadd, 32, &[low, high]) = (opcode, width, parts)
            && self.is_dot_product(low, high)
        {
            return self.recipe.op(Opcode::IaddPairwise, integers(width), parts);
        }
        let mut total = smallvec![parts[0]];
        for &part in &parts[1..] {
            total = self.combine(opcode, width, &total, &smallvec![part]);
        }
        total[0]
    }

    /// x86-64 multiplies and adds the two halves of two vectors in one instruction.
    fn is_dot_product(&self, low: Id, high: Id) -> bool {
        let recipe = &self.recipe;
        let source = |product: Id, index: usize, half| {
            let factor = &recipe[*recipe[product].operands.get(index)?];
            (recipe[product].kind == Kind::Op(Opcode::Imul) && factor.kind == Kind::Op(half))
                .then(|| factor.operands[0])
        };
        (0..2).all(|index| {
            source(low, index, Opcode::SwidenLow)
                .is_some_and(|own| source(high, index, Opcode::SwidenHigh) == Some(own))
        })
    }

    /// `None` unless each way from the variable to its next value only combines it with other values.
    fn terms(&self, param: Value) -> Option<Vec<Term>> {
        let (ir, trace, dependent) = (self.ir, &self.counted.trace, self.dependent_on(param));
        let mut pending = self.inputs(param, &[]);
        let mut terms = Vec::new();
        for _ in 0..SEARCH_LIMIT {
            let Some((value, predicates)) = pending.pop() else { return Some(terms) };
            if value == param {
                continue;
            }
            if !dependent.contains(&value) {
                return None;
            }
            let plain = match ir.def(value).map(|def| *ir.data(def)) {
                Some(InstructionData::Binary { opcode, args }) if is_associative(opcode) => Some((opcode, args)),
                _ => None,
            };
            if let Some((opcode, [a, b])) = self.as_extreme(value).or(plain) {
                let (earlier, other) = if dependent.contains(&a) || opcode == Opcode::Isub { (a, b) } else { (b, a) };
                terms.push(Term { opcode, value: other, predicates: predicates.clone() });
                pending.push((earlier, predicates));
            } else if let Some(Choice { condition, arms }) = self.as_choice(value) {
                for (arm, truth) in arms.into_iter().zip([true, false]) {
                    pending.push((arm, [&predicates[..], &[Predicate::Truth(condition, truth)]].concat()));
                }
            } else if ir.as_param(value).is_some_and(|(block, _)| block != trace.header) {
                pending.extend(self.inputs(value, &predicates));
            } else {
                return None;
            }
        }
        None
    }

    /// What each edge of the trace passes for a parameter, and when.
    fn inputs(&self, param: Value, predicates: &[Predicate]) -> Vec<(Value, Vec<Predicate>)> {
        let (ir, (block, index)) = (self.ir, self.ir.as_param(param).expect("it is a parameter"));
        let edges: Vec<Edge> = self.counted.trace.edges_into(ir, block).collect();
        let when =
            |edge| predicates.iter().copied().chain((edges.len() > 1).then_some(Predicate::Edge(edge))).collect();
        edges.iter().map(|&edge| (ir.edge_arg(edge, index).expect("the parameter is free"), when(edge))).collect()
    }

    fn dependent_on(&self, param: Value) -> Set<Value> {
        let (ir, trace, mut dependent) = (self.ir, &self.counted.trace, Set::from_iter([param]));
        for &block in &trace.blocks {
            for own in ir.params(block).filter(|_| block != trace.header) {
                if self.inputs(own, &[]).iter().any(|(input, _)| dependent.contains(input)) {
                    dependent.insert(own);
                }
            }
            for inst in ir.insts(block) {
                if ir.args(inst).any(|arg| dependent.contains(&arg)) {
                    dependent.extend(ir.results(inst));
                }
            }
        }
        dependent
    }
}

fn is_associative(opcode: Opcode) -> bool {
    use Opcode::*;
    matches!(opcode, Iadd | Isub | Imul | Band | Bor | Bxor)
}
