//! Whether there is a reason to take a value for a float, where an integer would make no slow call either.
//!
//! Values that meet in arithmetic have one type, or some operation would need its slow path. So this is type inference by
//! unification. A value is likely to be a float if it meets one that surely is, or that starts out as one.

use super::trace::Trace;
use crate::eval::Fact;
use crate::host::{Inspect, Map, Set};
use crate::ir::Ir;
use cranelift_codegen::ir::{Inst, Opcode, Value, types};

/// How many loops and merges a variable is followed back through, to the value that it starts with.
const START_DEPTH: usize = 8;

#[derive(Default)]
pub(super) struct FloatEvidence {
    /// A union-find.
    parents: Map<Value, Value>,
    floats: Vec<Value>,
    /// The values whose tests were decided by a guess.
    speculated: Vec<Value>,
}

impl FloatEvidence {
    /// Notes that the trace takes `payload` for a float, where `tested` has this fact. In a NaN box the two are one.
    pub fn speculate(&mut self, ir: &Ir<'_>, tested: Value, payload: Value, fact: &Fact) {
        self.speculated.push(tested);
        self.link(tested, payload);
        let start = starting_value(ir, tested);
        let starts_as_float = match ir.literal(start) {
            Some(bits) => fact.includes(&Fact::exactly(fact.ty, bits)),
            None => ir.ty(ir.uncast(ir.constant_sum(start).map_or(start, |(base, _)| base))) == types::F64,
        };
        if starts_as_float {
            self.floats.push(tested);
        }
    }

    pub fn link(&mut self, a: Value, b: Value) {
        let (a, b) = (self.find(a), self.find(b));
        if a != b {
            self.parents.insert(a, b);
        }
    }

    fn find(&mut self, mut value: Value) -> Value {
        while let Some(&parent) = self.parents.get(&value) {
            let further = self.parents.get(&parent).copied().unwrap_or(parent);
            self.parents.insert(value, further);
            value = further;
        }
        value
    }

    /// The speculated values for which there is evidence; `None` if that is all of them.
    pub fn unless_all_are_founded(&mut self, ir: &Ir<'_>, trace: &Trace) -> Option<Set<Value>> {
        if self.speculated.is_empty() {
            return None;
        }
        for &block in &trace.blocks {
            for edge in trace.edges_into(ir, block) {
                for (&param, arg) in ir.dfg.block_params(block).iter().zip(ir.edge_args(edge)) {
                    // Where an integer can be converted on the way to an `f64`, that says nothing of what was unboxed.
                    if let Some(arg) = arg
                        && ir.ty(param) == types::I64
                        && !ir.is_literal(arg)
                    {
                        self.link(param, arg);
                    }
                }
            }
            for inst in ir.insts(block) {
                self.unify(ir, inst);
            }
        }
        let floats: Set<Value> = std::mem::take(&mut self.floats).into_iter().map(|float| self.find(float)).collect();
        let mut founded = std::mem::take(&mut self.speculated);
        let count = founded.len();
        founded.retain(|&value| floats.contains(&self.find(value)));
        if founded.len() == count { None } else { Some(founded.into_iter().collect()) }
    }

    fn unify(&mut self, ir: &Ir<'_>, inst: Inst) {
        use Opcode::*;
        let Some(result) = ir.only_result(inst) else { return };
        match ir.opcode(inst) {
            Bitcast | Fadd | Fsub | Fmul | Fneg | Fabs | Fcmp | Fdiv | Sqrt => {
                for operand in ir.args(inst) {
                    let unboxed = ir.def(operand).and_then(|def| ir.cast_operand(def)).unwrap_or(operand);
                    let (boxed, _) = ir.constant_sum(unboxed).unwrap_or((unboxed, 0));
                    self.link(result, operand);
                    self.link(result, boxed);
                    let is_computed =
                        ir.def(boxed).is_some_and(|def| matches!(ir.opcode(def), Fadd | Fsub | Fmul | Fneg | Fabs));
                    if ir.is_literal(boxed) || ir.ty(boxed) == types::F64 && !is_computed {
                        self.floats.push(result);
                    }
                }
                // No language makes an integer of these without a call.
                if matches!(ir.opcode(inst), Fdiv | Sqrt) {
                    self.floats.push(result);
                }
            }
            // A box may hold a float plus an offset.
            Iadd | Isub => {
                if let Some((base, _)) = ir.constant_sum(result) {
                    self.link(result, base);
                }
            }
            _ => {}
        }
    }
}

fn starting_value(ir: &Ir<'_>, mut value: Value) -> Value {
    for _ in 0..START_DEPTH {
        match ir.inputs(value).take(START_DEPTH).find(|&(edge, _)| !ir.retreats(edge)) {
            Some((_, Some(input))) => value = input,
            _ => break,
        }
    }
    value
}
