//! The forward walk: traces each value, and replaces it if an earlier one has exactly the same bytes.
//!
//! Matching on the whole byte map, and not only on the ultimate sources, also finds a chain that returns to a
//! value in its middle. It leaves no duplicate for the costs to count twice.

use super::is_replaceable;
use crate::analysis::Map;
use crate::analysis::cfg::Cfg;
use crate::analysis::provenance::{Bytes, Provenance};
use crate::analysis::uses::Uses;
use crate::clif::{Build, Inspect, before, forward, is_v128};
use crate::eval::algebra::law;
use crate::journal::Journal;
use crate::rewrite::{Ledger, Plan};
use crate::rule::Rule;
use cranelift_codegen::ir::{Block, Function, Inst, InstructionData, Opcode, Value};

/// How many single-predecessor blocks are climbed to find that an equal value is available.
const CLIMB_LIMIT: usize = 16;

pub(super) struct Walk<'a> {
    func: &'a mut Function,
    cfg: &'a Cfg,
    uses: &'a Uses,
    journal: &'a mut Journal,
    /// The latest value with each byte map.
    holders: Map<Bytes, Value>,
    pub provenance: Provenance,
    /// The values that demand follows.
    pub readers: Vec<Value>,
    pub exposed_constants: bool,
}

impl<'a> Walk<'a> {
    pub fn new(func: &'a mut Function, cfg: &'a Cfg, uses: &'a Uses, journal: &'a mut Journal) -> Self {
        let (holders, provenance, readers) = Default::default();
        Self { func, cfg, uses, journal, holders, provenance, readers, exposed_constants: false }
    }

    pub fn run(&mut self, ledger: &mut Ledger<'_>, plan: &mut Plan<'_>) {
        let mut insts = self.uses.vectors.iter().copied().peekable();
        for &block in &self.cfg.rpo {
            for index in 0..self.func.dfg.num_block_params(block) {
                let param = self.func.dfg.block_params(block)[index];
                if is_v128(self.func.ty(param)) && self.uses.count(param) > 0 {
                    self.visit_param(ledger, block, param);
                }
            }
            while let Some(inst) = insts.next_if(|&inst| self.func.block_of(inst) == block) {
                self.visit(ledger, plan, block, inst);
            }
        }
        // The operands of an instruction that has died are no longer counted; those of a parameter always are.
        let func = &*self.func;
        self.readers
            .retain(|&value| func.def(value).is_none_or(|inst| ledger.count(value) > 0 || func.has_effect(inst)));
    }

    fn visit_param(&mut self, ledger: &mut Ledger<'_>, block: Block, param: Value) {
        let bytes = self.provenance.of_param(self.func, self.cfg, param);
        let Some(source) = bytes.and_then(|bytes| bytes.in_place()) else {
            bytes.into_iter().for_each(|bytes| self.provenance.record(param, bytes));
            return self.readers.push(param);
        };
        let (ty, start) = (self.func.ty(param), self.func.first_inst(block));
        let value = before(self.func, start).cast(ty, source);
        // The stand-in is dead, and `sweep` removes it.
        self.func.dfg.replace_block_param(param, ty);
        ledger.add_uses(value, ledger.count(param));
        ledger.add_uses(source, i32::from(value != source));
        forward(self.func, param, value);
        self.journal.did(Rule::SameBytes, format_args!("{param} is {source} on every edge"));
    }

    fn visit(&mut self, ledger: &mut Ledger<'_>, plan: &mut Plan<'_>, block: Block, inst: Inst) {
        let result = self.func.result(inst);
        if let Some(mask) = self.func.shuffle_mask(inst)
            && let InstructionData::Shuffle { imm, .. } = &mut self.func.dfg.insts[inst]
        {
            *imm = plan.intern_mask(mask, *imm);
        }
        let func = &*self.func;
        let bytes = match func.opcode(inst) {
            Opcode::Vconst => Some(self.provenance.of(func, result)),
            _ => self.provenance.step(func, inst, |operand| self.provenance.of(func, operand)),
        };
        let Some(bytes) = bytes else {
            self.exposed_constants |= law(func.opcode(inst)).is_some_and(|law| law.on_itself.is_some())
                && func.uncast(func.arg(inst, 0)) == func.uncast(func.arg(inst, 1));
            return self.readers.push(result);
        };
        let fits =
            |&value: &Value| func.ty(value) == func.ty(result) || is_v128(func.ty(value)) && is_v128(func.ty(result));
        // A lowering pattern that needs a constant does not see it through a cast.
        let fits = |value: &Value| {
            if func.opcode(inst) == Opcode::Vconst { func.ty(*value) == func.ty(result) } else { fits(value) }
        };
        let available = |&value: &Value| ledger.count(value) > 0 && self.comes_before(func.def_block(value), block);
        let equal =
            bytes.in_place().filter(fits).or_else(|| self.holders.get(&bytes).copied().filter(fits).filter(available));
        match equal.filter(|_| is_replaceable(func, plan.target, self.uses, inst)) {
            Some(value) => {
                ledger.replace(self.func, inst, value);
                self.journal.did(Rule::SameBytes, format_args!("{result} has the same bytes as {value}"));
                self.readers.extend(self.func.only_result(inst));
            }
            None => {
                if func.opcode(inst) != Opcode::Vconst {
                    self.provenance.record(result, bytes);
                }
                self.holders.insert(bytes, result);
                self.readers.push(result);
            }
        }
    }

    /// A cheap and cautious test of dominance.
    fn comes_before(&self, earlier: Block, block: Block) -> bool {
        let only_predecessor = |&block: &Block| match *self.cfg.incoming(block) {
            [edge] => Some(self.cfg.edge(edge).from),
            _ => None,
        };
        earlier == self.cfg.rpo[0]
            || std::iter::successors(Some(block), only_predecessor).take(CLIMB_LIMIT).any(|block| block == earlier)
    }
}
