//! The one walk that every pass shares: it resolves aliases, links uses and takes the census.

use super::uses::{Owner, Read};
use super::{Ir, Kind, Tables, ValueInfo};
use crate::BlockCounts;
use crate::host::{Inspect, Map, operands_of};
use cranelift_codegen::entity::{EntityRef, EntitySet, SecondaryMap};
use cranelift_codegen::ir::{Block, Constant, ConstantPool, Function, Inst, InstructionData, Opcode, Value};
use smallvec::SmallVec;
use std::cell::Cell;

impl<'a> Ir<'a> {
    /// `func` must be verified and have a body. Also says how many unreachable blocks were removed: such code is
    /// exempt from dominance, so a value there may be defined by itself.
    pub fn new(func: &'a mut Function, tables: Tables, counts: &BlockCounts) -> (Self, usize) {
        renumber_sparse_constants(func);
        let mut ir = Self::outline(func, tables, counts);
        ir.tables.clear_instructions(ir.func);
        let mut resolved = Map::default();
        for position in 0..ir.blocks().len() {
            ir.scan_block(ir.blocks()[position], &mut resolved);
        }
        ir.charge(ir.func.dfg.num_insts());
        ir.pin_handlers();
        let removed = ir.remove_unscanned_blocks();
        (ir, removed)
    }

    /// Only the edges, which are enough for the loops and the heat. Instructions must be read from the function itself.
    pub fn outline(func: &'a mut Function, mut tables: Tables, counts: &BlockCounts) -> Self {
        tables.clear_blocks(func);
        let mut ir = Self {
            func,
            tables,
            priors: SecondaryMap::new(),
            edge_counts: SecondaryMap::new(),
            pinned: EntitySet::new(),
            origins: Default::default(),
            callees: Default::default(),
            has_helpers: false,
            size: 0,
            has_lost_edges: false,
            has_queued_unused: false,
            work: Cell::new(0),
        };
        ir.invalidate_analyses();
        ir.find_edges();
        ir.take_counts(counts, Some, 1.0);
        ir
    }

    /// Gives the function back. One that no pass has changed gets its aliases back too.
    pub fn finish(mut self, changed: bool) -> Tables {
        self.settle();
        self.mark_slow_paths();
        if !changed {
            for &(inst, index, alias) in &self.tables.aliases {
                self.func.dfg.inst_args_mut(inst)[index as usize] = alias;
            }
        }
        self.tables
    }

    fn find_edges(&mut self) {
        let (mut jump_tables, mut exception_tables) = (EntitySet::new(), EntitySet::new());
        let mut pending = vec![self.entry()];
        while let Some(block) = pending.pop() {
            let branch = self.terminator(block);
            // Two branches may name one table, and editing the edges of one must not edit the other's.
            let is_shared = match *self.data(branch) {
                InstructionData::BranchTable { table, .. } => !jump_tables.insert(table),
                data => data.exception_table().is_some_and(|table| !exception_tables.insert(table)),
            };
            if is_shared {
                self.func.dfg.insts[branch] = self.with_own_table(*self.data(branch));
            }
            self.add_edges(block, branch);
            for edge in self.outgoing(block) {
                if self.incoming(self[edge].to)[0] == edge {
                    pending.push(self[edge].to);
                }
            }
        }
    }

    fn scan_block(&mut self, block: Block, resolved: &mut Map<Value, Value>) {
        for index in 0..self.func.dfg.num_block_params(block) {
            self.define_param(self.func.dfg.block_params(block)[index]);
            self.touch(block);
        }
        let mut next = self.func.layout.first_inst(block);
        while let Some(inst) = next {
            next = self.func.layout.next_inst(inst);
            self.scan_inst(block, inst, resolved);
            self.size += 1;
            self.tables.blocks[block].size += 1;
        }
        let mut args = SmallVec::<[Read; 16]>::new();
        for edge in self.outgoing(block) {
            let call = self.destinations(self[edge].branch)[self[edge].slot as usize];
            args.clear();
            args.extend(call.args(&self.func.dfg.value_lists).map(Read::from));
            for arg in &mut args {
                if let Read::Value(value) = arg
                    && self.is_alias(*value)
                {
                    *value = self.resolve(*value, resolved);
                }
            }
            self.give_args(edge, &args, 0);
        }
    }

    #[inline]
    fn scan_inst(&mut self, block: Block, inst: Inst, resolved: &mut Map<Value, Value>) {
        self.tables.insts[inst].first_operand = self.tables.uses.len() as u32;
        let data = *self.data(inst);
        let (mut is_foldable, mut previous, mut index) = (false, None, 0);
        while let Some(mut operand) = operands_of(&data, &self.func.dfg).get(index).copied() {
            if self.is_alias(operand) {
                self.tables.aliases.push((inst, index as u32, operand));
                operand = self.resolve(operand, resolved);
                self.func.dfg.inst_args_mut(inst)[index] = operand;
            }
            is_foldable |= self.is_literal(operand) || previous == Some(operand);
            (previous, index) = (Some(operand), index + 1);
            self.push_node(Owner::Operand(inst), Read::Value(operand));
        }
        if matches!(data, InstructionData::TryCall { .. } | InstructionData::TryCallIndirect { .. }) {
            self.scan_contexts(inst, resolved);
        }
        self.place_as(block, inst, data.opcode());
        self.enroll(inst, is_foldable);
    }

    fn scan_contexts(&mut self, inst: Inst, resolved: &mut Map<Value, Value>) {
        let contexts: Vec<Value> = self.contexts(inst).collect();
        let contexts: Vec<Value> = contexts.into_iter().map(|context| self.resolve(context, resolved)).collect();
        self.write_contexts(inst, contexts);
        self.link_contexts(inst);
    }

    /// Notes where an instruction is, and what it defines.
    pub(super) fn place(&mut self, block: Block, inst: Inst) {
        self.place_as(block, inst, self.data(inst).opcode());
    }

    #[inline(always)]
    fn place_as(&mut self, block: Block, inst: Inst, opcode: Opcode) {
        use Opcode::*;
        let is_literal = match opcode {
            Iconst | F16const | F32const | F64const => true,
            Vconst | F128const => self.inst_literal(inst).is_some(),
            _ => false,
        };
        let results = self.func.dfg.inst_results(inst);
        let info = &mut self.tables.insts[inst];
        (info.block, info.opcode, info.first_result) = (block.into(), Some(opcode), results.first().copied().into());
        for &result in results {
            let info = &mut self.tables.values[result];
            (info.def, info.ty, info.is_literal) = (inst.into(), self.func.dfg.value_type(result), is_literal);
            info.is_removed = false;
        }
    }

    #[inline]
    pub(super) fn define_param(&mut self, param: Value) {
        let info = &mut self.tables.values[param];
        *info = ValueInfo { ty: self.func.dfg.value_type(param), ..ValueInfo::default() };
    }

    /// In reverse postorder every definition comes before its uses, so a value that has none yet is an alias.
    #[inline]
    fn is_alias(&self, value: Value) -> bool {
        self.ty(value).is_invalid()
    }

    /// Remembers the answer for the whole chain, which may be as long as the function.
    fn resolve(&mut self, alias: Value, resolved: &mut Map<Value, Value>) -> Value {
        let (mut chain, mut value) = (SmallVec::<[Value; 4]>::new(), alias);
        while self.is_alias(value) {
            self.charge(1);
            chain.push(value);
            value = match resolved.get(&value) {
                Some(&original) => original,
                None => self.func.dfg.value_alias_dest_for_serialization(value).expect("the value is defined"),
            };
        }
        if chain.len() > 2 {
            resolved.extend(chain.iter().map(|&link| (link, value)));
        }
        for link in chain {
            self.move_labels(link, value);
        }
        value
    }

    /// The address of a handler names a block and one of its edges, which must therefore stay and be reachable.
    fn pin_handlers(&mut self) {
        let mut pending: Vec<Block> =
            self.unordered(Kind::HandlerAddress).filter_map(|inst| self.handler_block(inst)).collect();
        while let Some(block) = pending.pop() {
            if self.pinned.insert(block) {
                pending.extend(self.predecessors(block));
            }
        }
    }

    fn handler_block(&self, inst: Inst) -> Option<Block> {
        match *self.data(inst) {
            InstructionData::ExceptionHandlerAddress { block, .. } => Some(block),
            _ => None,
        }
    }

    /// Whether the function takes the address of a handler in unreachable code, which Cranelift cannot compile.
    pub fn names_unreachable_handler(&self) -> bool {
        self.pinned.iter().any(|block| !self.order().is_reachable(block))
    }

    fn remove_unscanned_blocks(&mut self) -> usize {
        if self.names_unreachable_handler() {
            return 0;
        }
        let unreachable: Vec<Block> = self.layout.blocks().filter(|&block| !self.order().is_reachable(block)).collect();
        for &block in &unreachable {
            while let Some(inst) = self.func.layout.first_inst(block) {
                self.func.layout.remove_inst(inst);
            }
            self.func.layout.remove_block(block);
        }
        unreachable.len()
    }
}

/// The first edit should not have to move a whole table.
fn with_room(count: usize) -> usize {
    count + count / 16 + 8
}

impl Tables {
    fn clear_blocks(&mut self, func: &Function) {
        self.blocks.clear();
        self.blocks.resize(with_room(func.dfg.num_blocks()));
        self.edges.clear();
        self.edges.reserve(2 * func.dfg.num_blocks());
        self.edge_lists.clear();
        self.touched.clear();
        self.aliases.clear();
    }

    fn clear_instructions(&mut self, func: &Function) {
        self.values.clear();
        self.values.resize(with_room(func.dfg.num_values()));
        self.insts.clear();
        self.insts.resize(with_room(func.dfg.num_insts()));
        self.uses.clear();
        self.uses.reserve(2 * func.dfg.num_insts());
        self.census.clear();
        self.orphans.clear();
    }
}

/// The pool takes its length for the next handle, and panics if that handle is in use.
fn renumber_sparse_constants(func: &mut Function) {
    let pool = &func.dfg.constants;
    if pool.iter().last().is_none_or(|(last, _)| last.index() + 1 == pool.len()) {
        return;
    }
    let old: Vec<Constant> = pool.iter().map(|(&handle, _)| handle).collect();
    let mut dense = ConstantPool::new();
    for (index, (_, data)) in pool.iter().enumerate() {
        dense.set(Constant::new(index), data.clone());
    }
    func.dfg.constants = dense;
    for inst in (0..func.dfg.num_insts()).map(Inst::new) {
        if let InstructionData::UnaryConst { constant_handle, .. } = &mut func.dfg.insts[inst]
            && let Ok(index) = old.binary_search(constant_handle)
        {
            *constant_handle = Constant::new(index);
        }
    }
}
