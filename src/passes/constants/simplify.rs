//! Instructions that are not constant, but that a constant or a repeated operand makes simpler.

use super::Folder;
use super::spelling::{constant_of, has_literal};
use crate::analysis::facts::{Verdict, taken_edge};
use crate::eval::algebra::{Law, OnItself, chain, law};
use crate::eval::{Fact, Known, Operation, shape};
use crate::host::{Inspect, is_scalar, is_v128, ones};
use crate::ir::{Budget, Ir};
use crate::rule::Rule;
use crate::transform::only_input;
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{Block, Inst, InstructionData, Opcode, Type, Value};
use smallvec::SmallVec;

impl Folder<'_, '_> {
    /// Works until nothing is foldable.
    pub fn simplify(&mut self) {
        let (mut pending, mut positions, budget) = (Vec::new(), SecondaryMap::new(), self.unit.ir.budget());
        loop {
            self.unit.ir.take_foldable(&mut pending);
            if pending.is_empty() {
                break;
            }
            self.unit.ir.charge(pending.len());
            for &inst in &pending {
                self.unit.ir.unlist(inst);
                if !self.unit.ir.is_placed(inst) {
                    continue;
                }
                match self.unit.ir.opcode(inst) {
                    Opcode::Iadd | Opcode::Isub if self.fold_offsets(inst) => {}
                    _ if is_plainly_needed(&self.unit.ir, inst) => {}
                    Opcode::Brif | Opcode::BrTable => self.simplify_branch(inst, &mut positions, budget),
                    Opcode::Trapz | Opcode::Trapnz => self.simplify_trap(inst),
                    opcode if shape(opcode).is_some() => self.simplify_operation(inst),
                    opcode if opcode.can_load() || opcode.can_store() => self.fold_access(inst),
                    _ => {}
                }
            }
        }
    }

    fn simplify_trap(&mut self, inst: Inst) {
        let ir = &self.unit.ir;
        let survives = |bits: u128| (bits != 0) == (ir.opcode(inst) == Opcode::Trapz);
        match ir.literal(ir.arg(inst, 0)).map(survives) {
            Some(true) => self.apply(inst, Verdict::NeverTraps),
            // What follows it may still be on the work list, so the facts deal with it.
            Some(false) => self.has_news = true,
            None => {}
        }
    }

    /// Folds a branch on a constant, and follows the edges that die, so that a cascade of any depth folds at once.
    fn simplify_branch(&mut self, branch: Inst, positions: &mut SecondaryMap<Block, u32>, budget: Budget) {
        let ir = &self.unit.ir;
        let (block, operand) = (ir.block_of(branch), ir.arg(branch, 0));
        if ir.outgoing(block).len() == 0 || ir.is_pinned(block) {
            return;
        }
        let Some(bits) = ir.literal(operand) else {
            return;
        };
        let Some(edge) = taken_edge(ir, block, &Fact::exactly(ir.ty(operand), bits)) else { return };
        if positions.is_empty() {
            for (position, &block) in (0..).zip(ir.blocks()) {
                positions[block] = position;
            }
        }
        let mut shrunk: Vec<Block> = ir.successors(block).collect();
        self.fold_branch(edge);
        self.has_news = true;
        while let Some(block) = shrunk.pop()
            && self.unit.ir.is_within(budget)
        {
            let ir = &mut self.unit.ir;
            if ir.incoming(block).is_empty() {
                shrunk.extend(ir.successors(block));
                ir.remove_outgoing(block);
                continue;
            }
            for param in ir.params(block).collect::<SmallVec<[Value; 8]>>() {
                // A loop that has been cut off would come to define a value by itself.
                if let Some(input) = only_input(ir, param)
                    && ir.predecessors(block).all(|from| positions[from] < positions[block])
                    && self.unit.journal.permits()
                {
                    ir.replace_uses(param, input);
                    ir.remove_param(param);
                    self.unit.journal.count(Rule::ForwardParam);
                }
            }
        }
    }

    /// Whether the operands are constants on which the instruction does not trap.
    pub fn is_evaluated(&self, inst: Inst) -> bool {
        let ir = &self.unit.ir;
        let operands: Option<SmallVec<[u128; 3]>> = ir.args(inst).map(|arg| constant_of(ir, arg)).collect();
        operands.is_some_and(|operands| {
            Operation::of(ir, inst).is_some_and(|operation| operation.constant(&operands).is_some())
        })
    }

    fn simplify_operation(&mut self, inst: Inst) {
        let ir = &self.unit.ir;
        let (opcode, ty, values) = (ir.opcode(inst), ir.ty(ir.result(inst)), ir.operands(inst));
        let mut constants = [None; 3];
        for (constant, &value) in constants.iter_mut().zip(values) {
            *constant = constant_of(ir, value);
        }
        if constants[..values.len()].iter().all(Option::is_some)
            && let Some(operation) = Operation::of(ir, inst)
            && has_literal(ty)
        {
            let known = operation.evaluate(constants.map(|bits| Known::exactly(bits.unwrap_or(0))));
            let results =
                [0, 1].map(|index| if index < ir.results(inst).len() { known[index].constant() } else { None });
            if results[0].is_some() {
                return self.fold_results(inst, results);
            }
        }
        let same = match (opcode, values) {
            (Opcode::Select | Opcode::Bitselect, &[_, a, b]) if a == b => Some((a, Rule::FoldSelect)),
            (Opcode::Select, &[_, a, b]) => constants[0].map(|bits| (if bits != 0 { a } else { b }, Rule::FoldSelect)),
            (Opcode::Bitselect, &[_, a, _]) if constants[0] == Some(ones(ty.bits())) => Some((a, Rule::FoldSelect)),
            (Opcode::Bitselect, &[_, _, b]) if constants[0] == Some(0) => Some((b, Rule::FoldSelect)),
            (Opcode::Ishl | Opcode::Ushr | Opcode::Sshr | Opcode::Rotl | Opcode::Rotr, &[a, _]) => {
                constants[1].filter(|&amount| amount as u32 & (ty.lane_bits() - 1) == 0).map(|_| (a, Rule::Identity))
            }
            _ => None,
        };
        if let Some((value, rule)) = same {
            self.replace(inst, value, rule);
        } else if let Some(law) = law(opcode)
            && has_literal(ty)
        {
            self.apply_law(inst, law, ty, [values[0], values[1]], [constants[0], constants[1]]);
        }
    }

    fn replace(&mut self, inst: Inst, value: Value, rule: Rule) {
        if self.unit.journal.permits() {
            self.unit.ir.replace_by(inst, value);
            self.has_merged = true;
            self.unit.journal.count(rule);
        }
    }

    /// Says whether the instruction was replaced.
    fn apply_law(&mut self, inst: Inst, law: Law, ty: Type, values: [Value; 2], constants: [Option<u128>; 2]) -> bool {
        if is_v128(ty) && constants[1].is_some() {
            self.respell.push(inst);
        }
        if law.float {
            return false;
        }
        let on_itself = if values[0] == values[1] { law.on_itself } else { None };
        let (operand, constant) = match (constants, on_itself) {
            (_, Some(OnItself::Zero)) => {
                self.fold_to(inst, 0, Rule::Identity);
                self.has_news = true;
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
        if is_scalar(ty) && law.absorber.is_some_and(|absorber| absorber.bits(ty) == constant) {
            self.fold_to(inst, constant, Rule::Identity);
            return true;
        }
        self.join_chain(inst, ty, operand, constant).is_some()
    }

    /// `(x op a) op b` becomes `x op c`. Cranelift does this for scalars, but sums are joined here too, so that
    /// an address is never more than one addition from its base.
    fn join_chain(&mut self, inst: Inst, ty: Type, operand: Value, outer: u128) -> Option<()> {
        let ir = &self.unit.ir;
        let InstructionData::Binary { opcode: inner_opcode, args } = ir.dfg.insts[ir.def(operand)?] else {
            return None;
        };
        let opcode = ir.opcode(inst);
        let is_joined = is_v128(ty) || is_scalar(ty) && matches!(opcode, Opcode::Iadd | Opcode::Isub);
        if !is_joined {
            return None;
        }
        let join = chain(inner_opcode, opcode)?;
        let [left, right] = args;
        let split = |base, constant| Some((base, constant_of(ir, constant)?));
        let inner_law = law(inner_opcode)?;
        let (base, inner) = match split(left, right) {
            None if inner_law.commutes => split(right, left)?,
            found => found?,
        };
        let joined = Operation::plain(join, ty)?.constant(&[inner, outer])?;
        if joined == inner_law.identity.bits(ty) {
            self.replace(inst, base, Rule::Chain);
        } else if inner_law.absorber.is_some_and(|absorber| absorber.bits(ty) == joined) {
            self.fold_to(inst, joined, Rule::Chain);
        } else if self.unit.journal.permits() {
            let constant = self.new_constant(inst, ty, joined);
            self.unit.ir.rewrite_binary(inst, inner_opcode, [base, constant]);
            self.unit.journal.count(Rule::Chain);
        }
        Some(())
    }
}

/// The commonest case by far: scalar arithmetic on a variable and a constant that is no identity and joins no other.
#[inline]
fn is_plainly_needed(ir: &Ir<'_>, inst: Inst) -> bool {
    let (InstructionData::Binary { args: [variable, constant], .. }
    | InstructionData::IntCompare { args: [variable, constant], .. }) = *ir.data(inst)
    else {
        return false;
    };
    let Some(def) = ir.def_by(constant, Opcode::Iconst) else { return false };
    let is_variable = ir.def(variable).is_none_or(|def| match ir.opcode(def) {
        Opcode::Iadd | Opcode::Isub => !matches!(ir.opcode(inst), Opcode::Iadd | Opcode::Isub),
        opcode => opcode.can_load() || matches!(opcode, Opcode::Band | Opcode::Bor | Opcode::Ishl | Opcode::Ushr),
    });
    let is_ordinary = |bits: u128| {
        let is_shift =
            matches!(ir.opcode(inst), Opcode::Ishl | Opcode::Ushr | Opcode::Sshr | Opcode::Rotl | Opcode::Rotr);
        (2..if is_shift { ir.ty(variable).bits().into() } else { ones(ir.ty(constant).bits() - 1) }).contains(&bits)
    };
    is_variable
        && is_scalar(ir.ty(variable))
        && (ir.opcode(inst) == Opcode::Icmp || ir.inst_literal(def).is_some_and(is_ordinary))
}
