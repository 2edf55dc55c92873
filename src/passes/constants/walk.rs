//! One walk in reverse postorder that folds parameters, instructions and branches as it meets them.

use super::assume::Proved;
use super::facts::{Facts, Scope};
use super::knowledge::Knowledge;
use crate::analysis::cfg::EdgeId;
use crate::clif::{Build, Inspect, before, forward, is_scalar, is_v128, jump_instead, replace_by, set_constant};
use crate::eval::{Known, Operation, Shape, shape};
use crate::rewrite::{remove_params, remove_unreachable_blocks};
use crate::rule::Rule;
use crate::unit::Unit;
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{Block, Function, Inst, InstBuilder, InstructionData, Opcode, Type, Value, types};
use smallvec::SmallVec;

#[derive(Default)]
pub(super) struct Scratch {
    pub knowledge: Knowledge,
    /// Headers that are entered with something known in a parameter.
    pub hopeful_loops: Vec<Block>,
    /// Instructions whose best spelling depends on their users.
    pub respell: Vec<Inst>,
    facts: Facts,
    live_edges: Vec<bool>,
    scopes: SecondaryMap<Block, Scope>,
    /// The stand-ins for parameters that were folded, and which are removed when the walk is over.
    stand_ins: Vec<Value>,
}

pub(super) struct Outcome {
    /// The walk's edits have undone something that made it hold back.
    pub walk_again: bool,
    /// A loop parameter may have been left with one input.
    pub may_forward: bool,
}

pub(super) struct Walk<'a, 'u> {
    pub unit: &'a mut Unit<'u>,
    pub scratch: &'a mut Scratch,
    scope: Scope,
    pub merged_values: bool,
    edges_died: bool,
}

pub(super) fn run(unit: &mut Unit<'_>, scratch: &mut Scratch, proved: &Proved) -> Outcome {
    unit.need_loops();
    let before = unit.journal.rewrites;
    scratch.reset(unit);
    let mut walk = Walk { unit, scratch, scope: Scope::default(), merged_values: false, edges_died: false };
    for index in 0..walk.unit.cfg.rpo.len() {
        let block = walk.unit.cfg.rpo[index];
        if index == 0 || walk.enter(block, proved) {
            walk.fold_block(block);
        }
    }
    let Walk { edges_died, merged_values, .. } = walk;
    let changed = unit.journal.rewrites != before;
    let mut dead_edges = unit.cfg.edges.iter().zip(&scratch.live_edges).filter(|(_, live)| edges_died && !**live);
    let mut outcome = Outcome {
        walk_again: dead_edges.any(|(&edge, _)| unit.loops.irreducible || unit.cfg.retreats(edge)),
        may_forward: !unit.loops.headers.is_empty() && (edges_died || merged_values || !scratch.stand_ins.is_empty()),
    };
    if edges_died {
        unit.edges_changed();
        remove_unreachable_blocks(unit);
    } else if changed {
        unit.instructions_changed();
    }
    scratch.remove_stand_ins(unit);
    outcome.walk_again |= scratch.facts.protect_spectre_guards(unit.func, &unit.rarities.spectre_guards);
    outcome
}

impl Scratch {
    fn reset(&mut self, unit: &Unit<'_>) {
        self.knowledge.reset(unit.func.dfg.num_values());
        self.facts.reset(unit.func.dfg.num_values());
        self.hopeful_loops.clear();
        self.respell.clear();
        self.live_edges.clear();
        self.live_edges.resize(unit.cfg.edges.len(), false);
        self.facts.protect_spectre_guards(unit.func, &unit.rarities.spectre_guards);
    }

    fn remove_stand_ins(&mut self, unit: &mut Unit<'_>) {
        let mut blocks: Vec<Block> = self.stand_ins.iter().map(|&param| unit.func.def_block(param)).collect();
        blocks.dedup();
        for block in blocks {
            remove_params(unit.func, unit.cfg, block, |param| self.stand_ins.binary_search(&param).is_ok());
            unit.arguments_changed();
        }
        self.stand_ins.clear();
    }
}

/// The types that have a constant on every target.
fn has_literal(ty: Type) -> bool {
    is_scalar(ty) || is_v128(ty) || ty == types::I128
}

/// The destination that a branch takes when this much is known of its operand.
pub(super) fn taken_slot(func: &Function, branch: Inst, operand: Known) -> Option<u32> {
    match func.dfg.insts[branch] {
        InstructionData::Brif { .. } => operand.truth().map(|truth| u32::from(!truth)),
        InstructionData::BranchTable { table, .. } => match func.dfg.jump_tables[table].as_slice().len() as u128 {
            entries if operand.bits >= entries => Some(0),
            _ => operand.constant().map(|index| index as u32 + 1),
        },
        _ => None,
    }
}

impl Walk<'_, '_> {
    /// Works out the block's facts and parameters. Says whether it can be reached.
    fn enter(&mut self, block: Block, proved: &Proved) -> bool {
        let (cfg, loops) = (&*self.unit.cfg, &*self.unit.loops);
        let is_header = loops.is_header(block);
        if is_header && loops.irreducible {
            // It may be entered by an edge that the walk has yet to see.
            self.scope = Scope::default();
            self.scratch.hopeful_loops.push(block);
            return self.fold_loop_params(block, &[], proved);
        }
        let live: SmallVec<[EdgeId; 4]> =
            cfg.incoming(block).iter().copied().filter(|&id| self.scratch.live_edges[id as usize]).collect();
        let Scratch { facts, scopes, knowledge, .. } = &mut *self.scratch;
        let Some(common) = live.iter().map(|&id| scopes[cfg.edge(id).from]).reduce(|a, b| facts.common(a, b)) else {
            return false;
        };
        self.scope = match live[..] {
            [only] => facts.enter(common, &facts.on_edge(self.unit.func, knowledge, cfg.edge(only))),
            _ => common,
        };
        if is_header {
            return self.fold_loop_params(block, &live, proved);
        }
        for index in 0..self.unit.func.dfg.num_block_params(block) {
            let param = self.unit.func.dfg.block_params(block)[index];
            let arg = |&id: &EdgeId| self.unit.cfg.arg(self.unit.func, self.unit.cfg.edge(id), index);
            match arg(&live[0]).filter(|&first| live[1..].iter().all(|id| arg(id) == Some(first))) {
                Some(value) => self.replace_param(param, value, Rule::ForwardParam),
                None => self.learn_param(block, param, self.entering(param, index, &live)),
            }
        }
        true
    }

    fn fold_loop_params(&mut self, header: Block, entries: &[EdgeId], proved: &Proved) -> bool {
        let mut hopeful = false;
        for index in 0..self.unit.func.dfg.num_block_params(header) {
            let param = self.unit.func.dfg.block_params(header)[index];
            hopeful = hopeful || self.entering(param, index, entries).is_some();
            self.learn_param(header, param, proved.get(&param).copied());
        }
        self.scratch.hopeful_loops.extend(hopeful.then_some(header));
        true
    }

    /// What all of `edges` pass for a parameter.
    fn entering(&self, param: Value, index: usize, edges: &[EdgeId]) -> Option<Known> {
        let (func, Scratch { facts, knowledge, scopes, .. }) = (&*self.unit.func, &*self.scratch);
        let mut merged: Option<Known> = None;
        for edge in edges.iter().map(|&id| self.unit.cfg.edge(id)) {
            let arg = self.unit.cfg.arg(func, edge, index)?;
            let on_path = || {
                let own =
                    facts.on_edge(func, knowledge, edge).into_iter().find(|fact| fact.0 == arg).map(|fact| fact.1);
                own.or_else(|| facts.get(scopes[edge.from], arg))
            };
            let known = match knowledge.get(arg) {
                Some(known) if known.unknown == 0 => known,
                known => on_path().map(|bits| Known::exactly(bits.into())).or(known)?,
            };
            merged = Some(merged.map_or(known, |merged| merged.meet(known)));
        }
        merged.filter(|&known| known != Known::nothing(func.ty(param)))
    }

    fn learn_param(&mut self, block: Block, param: Value, known: Option<Known>) {
        let (Some(known), ty) = (known, self.unit.func.ty(param)) else { return };
        match known.constant().filter(|_| has_literal(ty)) {
            Some(bits) => {
                let start = self.unit.func.first_inst(block);
                let value = self.new_constant(start, ty, bits);
                self.replace_param(param, value, Rule::FoldParam);
            }
            None => self.scratch.knowledge.set(param, known),
        }
    }

    fn replace_param(&mut self, param: Value, value: Value, rule: Rule) {
        let func = &mut *self.unit.func;
        let ty = func.ty(param);
        self.scratch.stand_ins.push(func.dfg.replace_block_param(param, ty));
        forward(func, param, value);
        self.unit.journal.count(rule);
    }

    fn fold_block(&mut self, block: Block) {
        self.scratch.scopes[block] = self.scope;
        let mut next = self.unit.func.layout.first_inst(block);
        while let Some(inst) = next {
            next = self.unit.func.layout.next_inst(inst);
            let data = self.unit.func.dfg.insts[inst];
            match data {
                InstructionData::UnaryImm { imm, .. } => {
                    self.scratch.knowledge.set(self.unit.func.result(inst), Known::exactly((imm.bits() as u64).into()));
                }
                InstructionData::Load { arg, .. } | InstructionData::Store { args: [_, arg], .. } => {
                    if self.scratch.knowledge.is_sum(self.unit.func.resolve(arg))
                        || !self.unit.options.read_only.is_empty()
                    {
                        self.fold_access(inst);
                    }
                }
                InstructionData::Unary { opcode: Opcode::Uextend, arg } if self.is_plain_extension(inst, arg) => {}
                InstructionData::Binary { opcode, args } if self.is_plain_binary(inst, opcode, args) => {}
                InstructionData::CondTrap { .. } if self.always_traps(inst) => return,
                InstructionData::CondTrap { .. } => {}
                _ if next.is_none() => self.fold_branch(block, inst),
                _ => match shape(data.opcode()) {
                    Some(shape) => self.fold_operation(inst, shape),
                    None => {
                        if let Some(bits) = self.unit.func.inst_literal(inst) {
                            self.scratch.knowledge.set(self.unit.func.result(inst), Known::exactly(bits));
                        }
                    }
                },
            }
        }
    }

    /// What is known of `value` in the current block.
    #[inline]
    pub fn known(&self, value: Value) -> Option<Known> {
        let Scratch { facts, knowledge, .. } = &*self.scratch;
        if facts.mentions(value)
            && let Some(bits) = facts.get(self.scope, value)
        {
            return Some(
                knowledge.get(value).filter(|known| known.unknown == 0).unwrap_or(Known::exactly(bits.into())),
            );
        }
        knowledge.get(value)
    }

    /// Deals with an extension of an unknown value without the evaluator, and says whether this is one.
    #[inline]
    fn is_plain_extension(&mut self, inst: Inst, arg: Value) -> bool {
        let (func, Scratch { knowledge, facts, .. }) = (&*self.unit.func, &mut *self.scratch);
        let arg = func.resolve(arg);
        let is_plain = !knowledge.has(arg) && !facts.mentions(arg) && func.ty(arg) != types::I128;
        if is_plain {
            knowledge.set_extended(func.result(inst), func.ty(arg).bits());
        }
        is_plain
    }

    /// Likewise for the commonest binary instructions that cannot fold.
    #[inline]
    fn is_plain_binary(&mut self, inst: Inst, opcode: Opcode, args: [Value; 2]) -> bool {
        let (func, Scratch { knowledge, facts, .. }) = (&*self.unit.func, &mut *self.scratch);
        let (a, b) = (func.resolve(args[0]), func.resolve(args[1]));
        if a == b || facts.mentions(a) || facts.mentions(b) {
            return false;
        }
        match (opcode, knowledge.is_constant(a), knowledge.constant(b)) {
            _ if !knowledge.has(a) && !knowledge.has(b) => true,
            // A sum of scalars is known only if both operands are.
            (Opcode::Iadd | Opcode::Isub, false, None) => func.ty(a).is_int(),
            (Opcode::Iadd | Opcode::Isub, false, Some(1..)) if !knowledge.is_sum(a) && func.ty(a).is_int() => {
                knowledge.set_sum(func.result(inst));
                true
            }
            _ => false,
        }
    }

    pub fn fold_operation(&mut self, inst: Inst, shape: Shape) {
        let func = &*self.unit.func;
        let result = func.result(inst);
        let (mut values, mut known) = ([result; 3], [None; 3]);
        let arity = func.dfg.inst_args(inst).len();
        for (index, arg) in func.args(inst).enumerate() {
            (values[index], known[index]) = (arg, self.known(arg));
        }
        let (values, known) = (&values[..arity], &known[..arity]);
        let some_known = known.iter().any(Option::is_some);
        let makes_zeros = || {
            matches!(
                func.opcode(inst),
                Opcode::Uextend | Opcode::ScalarToVector | Opcode::UwidenLow | Opcode::UwidenHigh | Opcode::Fvdemote
            )
        };
        if (some_known || makes_zeros())
            && let Some(operation) = Operation::of(func, inst)
        {
            let operand = |index: usize| match known.get(index) {
                Some(known) => known.unwrap_or_else(|| Known::nothing(func.ty(values[index]))),
                None => Known::exactly(0),
            };
            let results = operation.evaluate([operand(0), operand(1), operand(2)]);
            if self.learn_results(inst, results) {
                return;
            }
        }
        if some_known && matches!(self.unit.func.opcode(inst), Opcode::Iadd | Opcode::Isub) {
            self.scratch.knowledge.set_sum(result);
        }
        if some_known || arity > 1 && (values[arity - 2] == values[arity - 1]) {
            self.simplify(inst, shape, values, known);
        }
    }

    /// Says whether the results are constant.
    fn learn_results(&mut self, inst: Inst, known: [Known; 2]) -> bool {
        let func = &mut *self.unit.func;
        if let &[first, second] = func.dfg.inst_results(inst) {
            return self.learn_pair(inst, [first, second], known);
        }
        let result = func.result(inst);
        let ty = func.ty(result);
        match known[0].constant() {
            Some(bits) if has_literal(ty) => self.fold_to(inst, bits, Rule::FoldConstant),
            _ if known[0] != Known::nothing(ty) => self.scratch.knowledge.set(result, known[0]),
            _ => {}
        }
        known[0].unknown == 0
    }

    fn learn_pair(&mut self, inst: Inst, results: [Value; 2], known: [Known; 2]) -> bool {
        let (Some(first), Some(second)) = (known[0].constant(), known[1].constant()) else {
            for (result, known) in results.into_iter().zip(known) {
                if known != Known::nothing(self.unit.func.ty(result)) {
                    self.scratch.knowledge.set(result, known);
                }
            }
            return false;
        };
        self.unit.func.dfg.clear_results(inst);
        for (result, bits) in results.into_iter().zip([first, second]) {
            let value = self.new_constant(inst, self.unit.func.ty(result), bits);
            forward(self.unit.func, result, value);
        }
        self.unit.func.layout.remove_inst(inst);
        self.unit.journal.count(Rule::FoldConstant);
        true
    }

    /// Whether a constant of this type is spelled as a cast of an integer until its users are known.
    fn is_hoistable_float(&self, ty: Type, bits: u128) -> bool {
        ty.is_float() && bits != 0 && !self.unit.loops.headers.is_empty()
    }

    pub fn new_constant(&mut self, position: Inst, ty: Type, bits: u128) -> Value {
        let spelled_as = if self.is_hoistable_float(ty, bits) { ty.as_int() } else { ty };
        let mut at = before(self.unit.func, position);
        let literal = at.constant(spelled_as, bits);
        let value = at.cast(ty, literal);
        self.scratch.respell.extend(self.unit.func.def(value).filter(|_| value != literal));
        self.scratch.knowledge.set(value, Known::exactly(bits));
        value
    }

    /// Makes the instruction's one result a constant.
    pub fn fold_to(&mut self, inst: Inst, bits: u128, rule: Rule) {
        use Opcode::*;
        let func = &*self.unit.func;
        let result = func.result(inst);
        let ty = func.ty(result);
        self.scratch.knowledge.set(result, Known::exactly(bits));
        let of_literals = || func.args(inst).all(|arg| func.def_by(arg, Iconst).is_some());
        match func.opcode(inst) {
            // These are how an `i128` constant is written.
            Iconcat | Uextend | Sextend if ty == types::I128 && of_literals() => return,
            Splat | SwidenLow | SwidenHigh | UwidenLow | UwidenHigh => return self.scratch.respell.push(inst),
            Bitcast if self.is_hoistable_float(ty, bits) && of_literals() => return self.scratch.respell.push(inst),
            _ if self.is_hoistable_float(ty, bits) => {
                let integer = before(self.unit.func, inst).constant(ty.as_int(), bits);
                replace_by(self.unit.func, inst, integer);
                self.scratch.respell.push(inst);
            }
            _ => set_constant(self.unit.func, inst, bits),
        }
        self.unit.journal.count(rule);
    }

    /// Folds a conditional trap, and says whether the block now ends there.
    fn always_traps(&mut self, inst: Inst) -> bool {
        let func = &*self.unit.func;
        let truth = self.known(func.arg(inst, 0)).and_then(Known::truth);
        let (Some(truth), Some(code)) = (truth, func.dfg.insts[inst].trap_code()) else { return false };
        let (traps, func) = (truth == (func.opcode(inst) == Opcode::Trapnz), &mut *self.unit.func);
        if traps {
            while let Some(after) = func.layout.next_inst(inst) {
                func.layout.remove_inst(after);
            }
            func.replace(inst).trap(code);
            self.edges_died = true;
        } else {
            func.layout.remove_inst(inst);
        }
        self.unit.journal.count(Rule::FoldTrap);
        traps
    }

    fn fold_branch(&mut self, block: Block, branch: Inst) {
        let func = &*self.unit.func;
        let mut live = self.unit.cfg.outgoing(block);
        let operand = func.args(branch).next().and_then(|operand| self.known(operand));
        if let Some(slot) = operand.and_then(|known| taken_slot(func, branch, known)) {
            live = live.start + slot..live.start + slot + 1;
            let edge = self.unit.cfg.edge(live.start);
            let destination = edge.call(func);
            jump_instead(self.unit.func, branch, destination);
            self.unit.journal.did(Rule::FoldBranch, format_args!("{block} always goes to {}", edge.to));
            self.edges_died = true;
        }
        self.scratch.live_edges[live.start as usize..live.end as usize].fill(true);
    }
}
