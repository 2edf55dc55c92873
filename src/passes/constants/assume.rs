//! Sparse conditional constant propagation (Wegman and Zadeck), for what loops carry.
//!
//! Each loop parameter is assumed to keep what it enters with, and each edge to be dead, until shown otherwise.
//! Only knowledge beyond the walk's is tracked, so an instruction that reads none costs one look. A value can
//! lose a byte 16 times, and each loss evaluates its users once.

use super::knowledge::Knowledge;
use super::walk::taken_slot;
use crate::analysis::Map;
use crate::analysis::cfg::{Cfg, EdgeId};
use crate::analysis::uses::{Place, Use};
use crate::clif::Inspect;
use crate::eval::{Known, Operation, shape};
use crate::unit::Unit;
use cranelift_codegen::entity::{EntitySet, SecondaryMap};
use cranelift_codegen::ir::{Block, Function, Inst, Value};

/// What holds for loop parameters on every iteration.
pub(super) type Proved = Map<Value, Known>;

#[derive(Default)]
pub(super) struct Solver {
    in_scope: EntitySet<Block>,
    reached: EntitySet<Block>,
    live_edges: Vec<bool>,
    assumed: Knowledge,
    /// One more than the index in `readers` of each assumed value's latest reader.
    latest_reader: SecondaryMap<Value, u32>,
    readers: Vec<(Use, u32)>,
    new_blocks: Vec<Block>,
    weakened: Vec<Value>,
}

struct Given<'a> {
    func: &'a Function,
    cfg: &'a Cfg,
    certain: &'a Knowledge,
}

impl Solver {
    /// Says whether it proved anything new.
    pub fn run(&mut self, unit: &mut Unit<'_>, certain: &Knowledge, hopeful: &[Block], proved: &mut Proved) -> bool {
        if hopeful.is_empty() {
            return false;
        }
        unit.need_loops();
        let (given, loops) = (Given { func: unit.func, cfg: unit.cfg, certain }, &*unit.loops);
        // Nearly always, the hopeful loops alone show that nothing is to be had.
        self.in_scope.clear();
        hopeful.iter().for_each(|&header| _ = self.in_scope.insert(header));
        for &block in &given.cfg.rpo {
            if loops.irreducible || loops.parent(block).is_some_and(|header| self.in_scope.contains(header)) {
                self.in_scope.insert(block);
            }
        }
        self.solve(&given);
        let params = || loops.headers.iter().flat_map(|&header| given.func.dfg.block_params(header));
        // Many loops carry a flag or a byte in an `i32`, and knowing its zeros is seldom worth a second look.
        let is_news = |param, known: Known| known.unknown == 0 || known.bits != 0 || given.func.ty(param).bits() > 32;
        if !params().any(|&param| self.assumed.get(param).is_some_and(|known| is_news(param, known))) {
            return false;
        }
        given.cfg.rpo.iter().for_each(|&block| _ = self.in_scope.insert(block));
        self.solve(&given);
        let mut found = false;
        for &param in params().filter(|&&param| self.assumed.has(param)) {
            let known = self.known(&given, param);
            found |= proved.insert(param, known) != Some(known);
        }
        let decides =
            self.live_edges.contains(&false) || given.func.dfg.values().any(|value| self.assumed.is_constant(value));
        found && decides
    }

    fn solve(&mut self, given: &Given<'_>) {
        let Given { func, cfg, .. } = *given;
        self.reached.clear();
        self.live_edges.clear();
        self.live_edges.resize(cfg.edges.len(), false);
        self.assumed.reset(func.dfg.num_values());
        self.latest_reader.clear();
        self.readers.clear();
        self.new_blocks.extend(Some(cfg.rpo[0]).filter(|&entry| self.in_scope.contains(entry)));
        for (id, edge) in (0..).zip(&cfg.edges) {
            if !self.in_scope.contains(edge.from) {
                self.follow(given, id);
            }
        }
        loop {
            if let Some(value) = self.weakened.pop() {
                let mut link = self.latest_reader[value];
                while let Some(&(reader, earlier)) = link.checked_sub(1).map(|index| &self.readers[index as usize]) {
                    link = earlier;
                    match reader.place {
                        Place::Argument(edge, index) => self.pass(given, edge, index as usize, false),
                        _ => self.evaluate(given, reader.inst, false),
                    }
                }
            } else if let Some(block) = self.new_blocks.pop() {
                func.layout.block_insts(block).for_each(|inst| self.visit(given, inst));
            } else {
                return;
            }
        }
    }

    #[inline]
    fn visit(&mut self, given: &Given<'_>, inst: Inst) {
        let data = &given.func.dfg.insts[inst];
        let (is_branch, mut reads_assumed) = (data.opcode().is_branch(), false);
        if !is_branch && shape(data.opcode()).is_none() {
            return;
        }
        for &arg in data.arguments(&given.func.dfg.value_lists) {
            reads_assumed |= self.subscribe(given.func.resolve(arg), Use { inst, place: Place::Operand(0) });
        }
        if reads_assumed || is_branch {
            self.evaluate(given, inst, true);
        }
    }

    #[inline]
    fn subscribe(&mut self, value: Value, reader: Use) -> bool {
        let assumed = self.assumed.has(value);
        if assumed {
            self.readers.push((reader, self.latest_reader[value]));
            self.latest_reader[value] = self.readers.len() as u32;
        }
        assumed
    }

    fn evaluate(&mut self, given: &Given<'_>, inst: Inst, first: bool) {
        let func = given.func;
        let args = func.dfg.inst_args(inst);
        let operand =
            |index: usize| args.get(index).map_or(Known::exactly(0), |&arg| self.known(given, func.resolve(arg)));
        if func.opcode(inst).is_branch() {
            let edges = given.cfg.outgoing(func.block_of(inst));
            match taken_slot(func, inst, operand(0)) {
                Some(slot) => self.follow(given, edges.start + slot),
                None => edges.for_each(|edge| self.follow(given, edge)),
            }
        } else if let Some(operation) = Operation::of(func, inst) {
            let results = operation.evaluate([operand(0), operand(1), operand(2)]);
            for (&result, known) in func.dfg.inst_results(inst).iter().zip(results) {
                self.update(given, result, known, first);
            }
        }
    }

    fn follow(&mut self, given: &Given<'_>, id: EdgeId) {
        let edge = given.cfg.edge(id);
        if !self.in_scope.contains(edge.to) || std::mem::replace(&mut self.live_edges[id as usize], true) {
            return;
        }
        let first = self.reached.insert(edge.to);
        self.new_blocks.extend(first.then_some(edge.to));
        for index in 0..given.func.dfg.num_block_params(edge.to) {
            if let Some(arg) = given.cfg.arg(given.func, edge, index) {
                self.subscribe(arg, Use { inst: edge.branch, place: Place::Argument(id, index as u32) });
            }
            self.pass(given, id, index, first);
        }
    }

    fn pass(&mut self, given: &Given<'_>, id: EdgeId, index: usize, first: bool) {
        let edge = given.cfg.edge(id);
        let param = given.func.dfg.block_params(edge.to)[index];
        if first || self.assumed.has(param) {
            let arg = given.cfg.arg(given.func, edge, index);
            self.update(
                given,
                param,
                arg.map_or(Known::nothing(given.func.ty(param)), |arg| self.known(given, arg)),
                first,
            );
        }
    }

    /// After its first value, a value only ever loses knowledge.
    fn update(&mut self, given: &Given<'_>, value: Value, known: Known, first: bool) {
        let old = self.assumed.get(value);
        let Some(new) = old.or(first.then_some(known)).map(|old| old.meet(known)).filter(|&new| Some(new) != old)
        else {
            return;
        };
        let certain = given.certain.get(value).unwrap_or_else(|| Known::nothing(given.func.ty(value)));
        if certain.unknown & !new.unknown == 0 {
            self.assumed.forget(value);
        } else {
            self.assumed.set(value, new);
        }
        self.weakened.extend(old.map(|_| value));
    }

    fn known(&self, given: &Given<'_>, value: Value) -> Known {
        let certain = given.certain.get(value).unwrap_or_else(|| Known::nothing(given.func.ty(value)));
        self.assumed.get(value).map_or(certain, |assumed| {
            Known::new(certain.bits | assumed.bits & certain.unknown, certain.unknown & assumed.unknown)
        })
    }
}
