//! Keeps what Cranelift does next from going wrong because of what the passes did.
//!
//! Its optimiser trusts `can_move`, and has rules that make operations which no back end lowers. Both are harmless on
//! the input, and stop being so once a rewrite has cut a dependence or made two values one.

use crate::host::{Access, Inspect, Map, is_scalar, is_v128};
use crate::ir::{Ir, Kind};
use crate::machine::Target;
use crate::machine::patterns::moves_to_scalars;
use crate::rule::Rule;
use crate::transform::Forwarder;
use crate::unit::Unit;
use cranelift_codegen::ir::{Inst, InstructionData, Opcode, Type, Value, types};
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
    pub fn new(ir: &Ir<'_>) -> Self {
        let (mut this, mut known) = (Self::default(), Map::default());
        for load in ir.unordered(Kind::MovableLoad) {
            let address = this.address(ir, load, &mut known);
            this.promises.push((load, address));
        }
        this
    }

    /// Clears the flag of each load whose address is no longer the expression that it was, or that is a copy.
    pub fn withdraw_broken_promises(&mut self, ir: &mut Ir<'_>) {
        let mut known = Map::default();
        let promises: Map<Inst, (Expression, i64)> = self.promises.iter().copied().collect();
        let promised = self.promises.iter().map(|promise| promise.0);
        let loads: Vec<Inst> =
            promised.chain(ir.unordered(Kind::MovableLoad).filter(|load| !promises.contains_key(load))).collect();
        let mut broken = Vec::new();
        for load in loads {
            let is_load = ir.is_placed(load) && Access::of(ir, load).is_some();
            if is_load && Some(&self.address(ir, load, &mut known)) != promises.get(&load) {
                broken.push(load);
            }
        }
        for load in broken {
            ir.pin_load(load);
        }
    }

    fn address(&mut self, ir: &Ir<'_>, load: Inst, known: &mut Map<Value, Expression>) -> (Expression, i64) {
        let access = Access::of(ir, load).expect("only loads are promised");
        let (base, addend) = ir.constant_sum(access.address).unwrap_or((access.address, 0));
        (self.expression(ir, base, known), addend.wrapping_add(access.offset.into()))
    }

    fn expression(&mut self, ir: &Ir<'_>, root: Value, known: &mut Map<Value, Expression>) -> Expression {
        let mut pending = vec![root];
        while let Some(&value) = pending.last() {
            let node = match ir.def(value).filter(|&inst| ir.floats_freely(inst)) {
                None => Node::Leaf(value),
                Some(inst) => {
                    let waiting = pending.len();
                    pending.extend(ir.args(inst).filter(|arg| !known.contains_key(arg)));
                    if pending.len() > waiting {
                        continue;
                    }
                    let mut data = ir.dfg.insts[inst];
                    let mut no_lists = Default::default();
                    data.arguments_mut(&mut no_lists).fill(Value::reserved_value());
                    Node::Operation(data, ir.ty(value), ir.args(inst).map(|arg| known[&arg]).collect())
                }
            };
            let next = self.expressions.len() as Expression;
            known.insert(value, *self.expressions.entry(node).or_insert(next));
            pending.pop();
        }
        known[&root]
    }
}

/// Runs before the first pass.
pub(crate) fn prepare(unit: &mut Unit<'_>, forwarder: &mut Forwarder) {
    if unit.ir.has_any(Kind::MovableLoad) {
        // Cranelift does this too, so a front end's promise cannot rest on such parameters.
        forwarder.run(unit);
        unit.promises = MovableLoads::new(&unit.ir);
    }
    scalarize_fragile_operations(unit);
    unit.journal.cleanups += std::mem::take(&mut unit.journal.rewrites);
}

/// Runs after the last pass, if any has changed the function.
pub(crate) fn finish(unit: &mut Unit<'_>) {
    unit.promises.withdraw_broken_promises(&mut unit.ir);
    hide_hazardous_operands(&mut unit.ir, unit.target);
}

pub(crate) fn hide_hazardous_operands(ir: &mut Ir<'_>, target: &Target) {
    let mut hazards = ir.all(Kind::RareType);
    if target.any_pulley() {
        hazards.extend(ir.unordered(Kind::Vector));
    }
    for inst in hazards {
        if let Some(index) = hazardous_operand(ir, target, inst) {
            let operand = ir.arg(inst, index);
            let ty = ir.ty(operand);
            let hidden = ir.before(inst).opaque_cast(ty, operand);
            ir.set_operand(inst, index, hidden);
        }
    }
}

/// The operand to hide, if Cranelift could rewrite the instruction into one that it cannot lower.
fn hazardous_operand(ir: &Ir<'_>, target: &Target, inst: Inst) -> Option<usize> {
    use Opcode::*;
    let is_rare = |ty: Type| !is_scalar(ty) && !is_v128(ty) && !ty.is_int() && !ty.is_dynamic_vector();
    let ty = ir.ty(ir.result(inst));
    match ir.opcode(inst) {
        // A minimum or maximum.
        Select if ty == types::I128 => {
            let compare = ir.def_by(ir.unextended(ir.arg(inst, 0)), Icmp)?;
            (ir.ty(ir.arg(compare, 0)) == types::I128).then_some(0)
        }
        Icmp if ty == types::I64X2 && target.any_pulley() => Some(1),
        // A constant, such as the zero of `x ^ x`.
        Band | Bor | Bxor | Iadd | Isub | Icmp if is_rare(ty) => Some(1),
        _ => None,
    }
}

/// Some vector operations lower only because Cranelift moves them from splats to the scalars. This does the same
/// first, so that no pass can take the splats apart.
fn scalarize_fragile_operations(unit: &mut Unit<'_>) {
    use Opcode::*;
    let is_fragile = |inst| match unit.ir.opcode(inst) {
        Imul => unit.ir.ty(unit.ir.result(inst)) == types::I8X16,
        opcode => matches!(opcode, Umulhi | Smulhi | Rotl | Rotr),
    };
    if !unit.ir.unordered(Kind::Vector).any(is_fragile) {
        return;
    }
    let ir = &mut unit.ir;
    for inst in ir.all(Kind::Vector) {
        let (opcode, ty) = (ir.opcode(inst), ir.ty(ir.result(inst)));
        let moves = moves_to_scalars(opcode)
            || matches!(opcode, Ishl | Ushr | Sshr | Rotl | Rotr | Ineg | Iabs | Bnot | Popcnt);
        let scalar_of = |value: Value| match ir.def_by(value, Splat) {
            Some(splat) => Some(ir.arg(splat, 0)),
            None => Some(value).filter(|&amount| ir.ty(amount).is_int()),
        };
        let scalars: Option<SmallVec<[Value; 2]>> = ir.args(inst).map(scalar_of).collect();
        if let Some(scalars) = scalars.filter(|_| moves && ty.lane_type().is_int()) {
            let arg = ir.before(inst).op(opcode, ty.lane_type(), &scalars);
            ir.rewrite(inst, InstructionData::Unary { opcode: Splat, arg });
            unit.journal.count_cleanup(Rule::Scalarize, 1);
        }
    }
}
