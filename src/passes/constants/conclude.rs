//! Rewrites what the facts have decided.

use super::Folder;
use super::spelling::has_literal;
use crate::analysis::facts::solver::Solver;
use crate::analysis::facts::{Facts, Verdict};
use crate::eval::transfer::wrapping_opcode;
use crate::eval::{Shape, shape};
use crate::host::Inspect;
use crate::ir::{Edge, Ir};
use crate::rule::Rule;
use cranelift_codegen::ir::{Inst, Opcode, Value};

impl Folder<'_, '_> {
    pub fn conclude(&mut self, solver: &Solver) {
        let facts = &solver.facts;
        let decided = decided_branches(&self.unit.ir, solver);
        let feeders = facts.guarded.feeders(&self.unit.ir);
        let mut insts = facts.notable_insts.clone();
        insts.retain(|&inst| self.unit.ir.results(inst).iter().all(|&result| !feeders.contains(result)));
        self.unit.ir.sort(&mut insts);
        insts.dedup();
        // Facts are found by value, so they are all read before any value is replaced.
        let results: Vec<[Option<u128>; 2]> =
            insts.iter().map(|&inst| constant_results(&self.unit.ir, facts, inst)).collect();
        for &param in &facts.notable_params {
            if !feeders.contains(param) {
                self.fold_param(param, facts.constant(param));
            }
        }
        for (&inst, constants) in insts.iter().zip(results) {
            if constants != [None; 2] {
                self.fold_results(inst, constants);
            }
            if let Some(verdict) = facts.verdict(inst)
                && constants[0].is_none()
                && verdict != Verdict::AlwaysTraps
            {
                self.apply(inst, verdict);
            }
        }
        for edge in decided {
            self.fold_branch(edge);
        }
        for &inst in &insts {
            if facts.verdict(inst) == Some(Verdict::AlwaysTraps) {
                self.apply(inst, Verdict::AlwaysTraps);
            }
        }
    }

    fn fold_param(&mut self, param: Value, constant: Option<u128>) {
        let ir = &self.unit.ir;
        if let Some(bits) = constant
            && has_literal(ir.ty(param))
            && ir.use_count(param) > 0
            && self.unit.journal.permits()
        {
            let value = self.new_constant(ir.first_inst(ir.def_block(param)), ir.ty(param), bits);
            self.unit.ir.replace_uses(param, value);
            self.unit.journal.count(Rule::FoldParam);
        }
    }

    pub fn fold_results(&mut self, inst: Inst, constants: [Option<u128>; 2]) {
        let ir = &self.unit.ir;
        let may_trap = ir.has_effect(inst) && !self.is_evaluated(inst);
        if let (Some(_), Some(bits), false) = (ir.only_result(inst), constants[0], may_trap) {
            return self.fold_to(inst, bits, Rule::FoldConstant);
        }
        for (index, bits) in constants.into_iter().enumerate() {
            let Some(bits) = bits else { continue };
            let result = self.unit.ir.results(inst)[index];
            if self.unit.ir.use_count(result) > 0 && self.unit.journal.permits() {
                let value = self.new_constant(inst, self.unit.ir.ty(result), bits);
                self.unit.ir.replace_uses(result, value);
                self.unit.journal.count(Rule::FoldConstant);
            }
        }
        // Checked arithmetic whose flag is known is plain arithmetic.
        let ir = &mut self.unit.ir;
        if let [None, Some(_)] = constants
            && shape(ir.opcode(inst)) == Some(Shape::Overflow)
            && ir.use_count(ir.result(inst)) > 0
            && self.unit.journal.permits()
        {
            let (opcode, a, b) = (wrapping_opcode(ir.opcode(inst)), ir.arg(inst, 0), ir.arg(inst, 1));
            let plain = ir.before(inst).binary(opcode, a, b);
            ir.replace_uses(ir.result(inst), plain);
            self.unit.journal.count(Rule::FoldOverflow);
        }
    }

    pub fn apply(&mut self, inst: Inst, verdict: Verdict) {
        let ir = &mut self.unit.ir;
        let is_barred = verdict == Verdict::AlwaysTraps && ir.is_placed(inst) && ir.is_pinned(ir.block_of(inst));
        if !ir.is_placed(inst) || is_barred || !self.unit.journal.permits() {
            return;
        }
        let rule = match verdict {
            Verdict::SameAs(index) => {
                let rule = if ir.opcode(inst) == Opcode::Select { Rule::FoldSelect } else { Rule::NeedlessMask };
                ir.replace_by(inst, ir.arg(inst, index.into()));
                self.has_merged = true;
                rule
            }
            Verdict::NeverTraps if ir.opcode(inst) == Opcode::UaddOverflowTrap => {
                ir.rewrite_binary(inst, Opcode::Iadd, [ir.arg(inst, 0), ir.arg(inst, 1)]);
                Rule::FoldOverflow
            }
            Verdict::NeverTraps => {
                ir.erase(inst);
                Rule::FoldTrap
            }
            Verdict::AlwaysTraps => {
                ir.trap_instead(inst);
                Rule::FoldTrap
            }
            Verdict::Unsigned => {
                super::division::make_unsigned(ir, inst);
                self.has_merged = true;
                Rule::UnsignedDivision
            }
            Verdict::PathConstant(index, bits) => {
                let operand = ir.arg(inst, index.into());
                let ty = ir.ty(operand);
                let constant = ir.before(inst).constant(ty, bits.into());
                ir.set_operand(inst, index.into(), constant);
                self.unit.journal.plans(format_args!("{operand} is {bits} where a branch has found it so"));
                Rule::PathConstant
            }
        };
        self.unit.journal.count(rule);
    }

    pub fn fold_branch(&mut self, edge: Edge) {
        let (from, to) = (self.unit.ir[edge].from, self.unit.ir[edge].to);
        if self.unit.journal.permits() {
            self.unit.ir.jump_instead(edge);
            self.unit.journal.at(from).did(Rule::FoldBranch, format_args!("{from} always goes to {to}"));
        }
    }
}

fn constant_results(ir: &Ir<'_>, facts: &Facts, inst: Inst) -> [Option<u128>; 2] {
    [0, 1].map(|index| facts.constant(*ir.results(inst).get(index).filter(|&&result| has_literal(ir.ty(result)))?))
}

/// The edges that are the only live one of their branch.
fn decided_branches(ir: &Ir<'_>, solver: &Solver) -> Vec<Edge> {
    let mut decided = Vec::new();
    for &block in ir.blocks() {
        let mut live = ir.outgoing(block).filter(|&edge| solver.is_live(edge));
        if let (Some(edge), None) = (live.next(), live.next())
            && matches!(ir.opcode(ir[edge].branch), Opcode::Brif | Opcode::BrTable)
            && !ir.is_pinned(block)
        {
            decided.push(edge);
        }
    }
    decided
}
