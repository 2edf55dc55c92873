//! Keeps what Cranelift does next from going wrong because of what the passes did.
//!
//! Its optimiser trusts `can_move`, and has rules that make operations which no back end lowers. Both are harmless on
//! the input, and stop being so once a rewrite has cut a dependence or made two values one.

use crate::analysis::Map;
use crate::analysis::invariance::floats_freely;
use crate::clif::{Access, Inspect, before, is_scalar, is_v128};
use cranelift_codegen::ir::{Function, Inst, InstBuilder, InstructionData, MemFlagsData, Opcode, Type, Value, types};
use cranelift_codegen::packed_option::ReservedValue;
use smallvec::SmallVec;

/// Equal numbers stand for equal expressions.
type Expression = u32;

#[derive(PartialEq, Eq, Hash)]
enum Node {
    Leaf(Value),
    /// An instruction without its operands, and their expressions.
    Operation(InstructionData, Type, SmallVec<[Expression; 3]>),
}

/// `can_move` promises that a load is safe wherever its operands are available. That is a promise about the address
/// as the front end wrote it. One that is equal only on this path may be available, and wrong, on others.
#[derive(Default)]
pub(crate) struct MovableLoads {
    expressions: Map<Node, Expression>,
    promises: Vec<(Inst, (Expression, i64))>,
}

impl MovableLoads {
    /// Whether a rewrite could change the address of this load. An entry parameter is never replaced.
    pub fn is_at_risk(func: &Function, inst: Inst) -> bool {
        let is_entry_param = |value| func.as_param(value).map(|(block, _)| block) == func.layout.entry_block();
        Access::of(func, inst)
            .is_some_and(|load| load.flags.can_move() && load.stored.is_none() && !is_entry_param(load.address))
    }

    pub fn new(func: &Function, loads: &[Inst]) -> Self {
        let (mut this, mut known) = (Self::default(), Map::default());
        for &load in loads.iter().filter(|&&load| func.layout.inst_block(load).is_some()) {
            let address = this.address(func, load, &mut known);
            this.promises.push((load, address));
        }
        this
    }

    /// Clears the flag of each load whose address is no longer the expression that it was.
    pub fn withdraw_broken_promises(mut self, func: &mut Function) {
        let mut known = Map::default();
        let mut broken = Vec::new();
        for (load, promised) in std::mem::take(&mut self.promises) {
            let is_load = func.layout.inst_block(load).is_some() && Access::of(func, load).is_some();
            if is_load && self.address(func, load, &mut known) != promised {
                broken.push(load);
            }
        }
        for load in broken {
            Access::pin(func, load);
        }
    }

    fn address(&mut self, func: &Function, load: Inst, known: &mut Map<Value, Expression>) -> (Expression, i64) {
        let access = Access::of(func, load).expect("only loads are promised");
        let (base, addend) = func.constant_sum(access.address).unwrap_or((access.address, 0));
        (self.expression(func, base, known), addend.wrapping_add(access.offset.into()))
    }

    fn expression(&mut self, func: &Function, root: Value, known: &mut Map<Value, Expression>) -> Expression {
        let mut pending = vec![root];
        while let Some(&value) = pending.last() {
            let node = match func.def(value).filter(|&inst| floats_freely(func, inst)) {
                None => Node::Leaf(value),
                Some(inst) => {
                    let waiting = pending.len();
                    pending.extend(func.args(inst).filter(|arg| !known.contains_key(arg)));
                    if pending.len() > waiting {
                        continue;
                    }
                    let mut data = func.dfg.insts[inst];
                    let mut no_lists = Default::default();
                    data.arguments_mut(&mut no_lists).fill(Value::reserved_value());
                    Node::Operation(data, func.ty(value), func.args(inst).map(|arg| known[&arg]).collect())
                }
            };
            let next = self.expressions.len() as Expression;
            known.insert(value, *self.expressions.entry(node).or_insert(next));
            pending.pop();
        }
        known[&root]
    }
}

/// Whether Cranelift would rewrite this instruction into one that it cannot lower, if its operands were related.
pub(crate) fn is_hazard(func: &Function, inst: Inst) -> bool {
    use Opcode::*;
    let is_rare = |ty: Type| !is_scalar(ty) && !is_v128(ty) && !ty.is_int();
    match func.opcode(inst) {
        // A minimum or maximum.
        Select => func.ty(func.result(inst)) == types::I128,
        // A constant, such as the zero of `x ^ x`.
        Band | Bor | Bxor | Iadd | Isub | Icmp => is_rare(func.ty(func.arg(inst, 0))),
        _ => false,
    }
}

/// Passes an operand of each hazard through a cast to its own type, which Cranelift cannot see through.
pub(crate) fn defuse(func: &mut Function, hazards: &[Inst]) {
    for &inst in hazards {
        if func.layout.inst_block(inst).is_none() || !is_hazard(func, inst) {
            continue;
        }
        let index = if func.opcode(inst) == Opcode::Select { 0 } else { 1 };
        let operand = func.arg(inst, index);
        let ty = func.ty(operand);
        let is_comparison = || {
            let tested = func.def_by(operand, Opcode::Uextend).map_or(operand, |extend| func.arg(extend, 0));
            func.def_by(tested, Opcode::Icmp).is_some_and(|compare| func.ty(func.arg(compare, 0)) == types::I128)
        };
        if !ty.is_dynamic_vector() && (index == 1 || is_comparison()) {
            func.dfg.inst_args_mut(inst)[index] = before(func, inst).ins().bitcast(ty, MemFlagsData::new(), operand);
        }
    }
}
