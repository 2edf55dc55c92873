//! Instructions that are not constant, but that a constant or a repeated operand makes simpler.

use super::walk::Walk;
use crate::clif::{Inspect, is_scalar, is_v128, ones, replace_by};
use crate::eval::algebra::{Law, OnItself, chain, law};
use crate::eval::{Known, Operation, Shape, shape, signed};
use crate::rule::Rule;
use cranelift_codegen::ir::{Inst, InstructionData, Opcode, Type, Value};

impl Walk<'_, '_> {
    pub fn simplify(&mut self, inst: Inst, shape: Shape, values: &[Value], known: &[Option<Known>]) {
        let func = &*self.unit.func;
        let (opcode, ty) = (func.opcode(inst), func.ty(func.result(inst)));
        let constant = |index: usize| known[index].and_then(Known::constant);
        let same = match (opcode, values) {
            (Opcode::Select | Opcode::Bitselect, &[_, a, b]) if a == b => Some((a, Rule::FoldSelect)),
            (Opcode::Select, &[_, a, b]) => {
                known[0].and_then(Known::truth).map(|truth| (if truth { a } else { b }, Rule::FoldSelect))
            }
            (Opcode::Bitselect, &[_, a, _]) if constant(0) == Some(ones(ty.bits())) => Some((a, Rule::FoldSelect)),
            (Opcode::Bitselect, &[_, _, b]) if constant(0) == Some(0) => Some((b, Rule::FoldSelect)),
            (Opcode::Ishl | Opcode::Ushr | Opcode::Sshr | Opcode::Rotl | Opcode::Rotr, &[a, _]) => {
                constant(1).filter(|amount| amount % u128::from(ty.lane_bits()) == 0).map(|_| (a, Rule::Identity))
            }
            _ => None,
        };
        if let Some((value, rule)) = same {
            return self.replace(inst, value, rule);
        }
        if let Some(law) = law(opcode).filter(|_| is_scalar(ty) || is_v128(ty) || ty.is_int())
            && self.apply_law(inst, law, ty, [values[0], values[1]], [constant(0), constant(1)])
        {
            return;
        }
        if ty.is_int() && shape != Shape::Choice {
            self.use_path_constants(inst, values, known);
        }
    }

    fn replace(&mut self, inst: Inst, value: Value, rule: Rule) {
        replace_by(self.unit.func, inst, value);
        self.merged_values = true;
        self.unit.journal.count(rule);
    }

    /// Says whether the instruction was replaced.
    fn apply_law(&mut self, inst: Inst, law: Law, ty: Type, values: [Value; 2], constants: [Option<u128>; 2]) -> bool {
        if is_v128(ty) && constants[1].is_some() {
            self.scratch.respell.push(inst);
        }
        if law.float {
            return false;
        }
        let (operand, constant) = match (constants, law.on_itself.filter(|_| values[0] == values[1])) {
            (_, Some(OnItself::Zero)) => {
                self.fold_to(inst, 0, Rule::Identity);
                return true;
            }
            (_, Some(OnItself::Itself)) => (values[0], law.identity.bits(ty)),
            ([_, Some(constant)], _) => (values[0], constant),
            ([Some(constant), _], _) if law.commutes => (values[1], constant),
            _ => return false,
        };
        if constant == law.identity.bits(ty) {
            self.replace(inst, operand, Rule::Identity);
            return true;
        }
        self.join_chain(inst, ty, operand, constant).is_some()
    }

    /// `(x op a) op b` becomes `x op c`. Cranelift does this for scalars, but sums are joined here too, so that
    /// an address is never more than one addition from its base.
    fn join_chain(&mut self, inst: Inst, ty: Type, operand: Value, outer: u128) -> Option<()> {
        let func = &*self.unit.func;
        let InstructionData::Binary { opcode: inner_opcode, args } = func.dfg.insts[func.def(operand)?] else {
            return None;
        };
        let opcode = func.opcode(inst);
        let is_joined = is_v128(ty) || is_scalar(ty) && matches!(opcode, Opcode::Iadd | Opcode::Isub);
        let join = chain(inner_opcode, opcode).filter(|_| is_joined)?;
        let [left, right] = args.map(|arg| func.resolve(arg));
        let split = |base, constant| Some((base, self.scratch.knowledge.constant(constant)?));
        let (base, inner) = split(left, right)
            .or_else(|| split(right, left).filter(|_| law(inner_opcode).is_some_and(|law| law.commutes)))?;
        let inner_law = law(inner_opcode)?;
        let joined = Operation::plain(join, ty)?.constant(&[inner, outer])?;
        if joined == inner_law.identity.bits(ty) {
            self.replace(inst, base, Rule::Chain);
        } else if inner_law.absorber.is_some_and(|absorber| absorber.bits(ty) == joined) {
            self.fold_to(inst, joined, Rule::Chain);
        } else {
            let constant = self.new_constant(inst, ty, joined);
            self.unit.func.dfg.insts[inst] = InstructionData::Binary { opcode: inner_opcode, args: [base, constant] };
            self.unit.journal.count(Rule::Chain);
            // The new operands may decide more. The base is no such chain itself, so this goes no deeper.
            self.fold_operation(inst, shape(inner_opcode)?);
        }
        Some(())
    }

    /// Spells out an operand that is constant on this path only, where the constant is cheaper than the register.
    fn use_path_constants(&mut self, inst: Inst, values: &[Value], known: &[Option<Known>]) {
        use Opcode::*;
        const SMALL: i128 = 2048;
        for (index, (&value, known)) in values.iter().zip(known).enumerate() {
            let Some(bits) =
                known.and_then(Known::constant).filter(|_| self.scratch.knowledge.constant(value).is_none())
            else {
                continue;
            };
            let ty = self.unit.func.ty(value);
            let small = || (-SMALL..SMALL).contains(&signed(bits, ty.bits()));
            let pays = match (self.unit.func.opcode(inst), index) {
                (Udiv | Sdiv | Urem | Srem, 1) => bits != 0,
                (Ishl | Ushr | Sshr | Rotl | Rotr, 1) => true,
                (Imul, _) => bits.is_power_of_two(),
                (Iadd | Icmp, _) | (Isub, 1) => small(),
                _ => false,
            };
            if pays && is_scalar(ty) {
                let constant = self.new_constant(inst, ty, bits);
                self.unit.func.dfg.inst_args_mut(inst)[index] = constant;
                self.unit
                    .journal
                    .did(Rule::PathConstant, format_args!("{value} is {bits} where a branch has found it so"));
            }
        }
    }
}
