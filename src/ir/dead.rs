//! Deleting what has no use or no way in.

use super::Ir;
use crate::host::Inspect;
use cranelift_codegen::entity::EntityRef;
use cranelift_codegen::ir::{Block, Inst, Value};

/// How many instructions and parameters were deleted.
#[derive(Clone, Copy, Default)]
pub(crate) struct Removed {
    pub insts: usize,
    pub params: usize,
}

impl Ir<'_> {
    /// Queues the values that the input left without a use. Those that lose theirs later queue themselves.
    pub fn queue_unused_values(&mut self) {
        if std::mem::replace(&mut self.has_queued_unused, true) {
            return;
        }
        for (index, info) in self.tables.values.values().enumerate() {
            if info.use_count == 0 && !info.ty.is_invalid() {
                self.tables.orphans.push(Value::new(index));
            }
        }
        self.charge(self.func.dfg.num_values() / 8);
    }

    /// Deletes the queued values that have no use and no effect, and then whatever only they used.
    pub fn remove_dead_code(&mut self) -> Removed {
        let mut removed = Removed::default();
        while let Some(value) = self.tables.orphans.pop() {
            if self.use_count(value) > 0 || !self.is_defined(value) {
                continue;
            }
            match self.def(value) {
                Some(inst) if self.is_dead(inst) => {
                    self.erase_unused(inst);
                    removed.insts += 1;
                }
                None if self.def_block(value) != self.entry() => {
                    self.remove_param(value);
                    removed.params += 1;
                }
                _ => {}
            }
        }
        removed
    }

    fn is_dead(&self, inst: Inst) -> bool {
        !self.has_effect(inst) && self.results(inst).iter().all(|&result| self.use_count(result) == 0)
    }

    /// Erases an instruction that nothing needs. A debugger finds a cast's bits in its operand.
    pub fn erase_unused(&mut self, inst: Inst) {
        if self.dfg.values_labels.is_some()
            && let Some(operand) = self.cast_operand(inst)
        {
            self.move_labels(self.result(inst), operand);
        }
        self.erase(inst);
    }

    /// Says how many blocks the edits since the last call have cut off.
    pub fn remove_unreachable_blocks(&mut self) -> usize {
        if !self.has_lost_edges {
            return 0;
        }
        let unreachable: Vec<Block> = self.layout.blocks().filter(|&block| !self.order().is_reachable(block)).collect();
        // The order of the reachable blocks stays as it is.
        let order = self.tables.order.fresh.take();
        for &block in &unreachable {
            self.remove_outgoing(block);
        }
        for &block in &unreachable {
            while let Some(inst) = self.layout.last_inst(block) {
                self.charge(1);
                self.erase(inst);
            }
            for &param in self.func.dfg.block_params(block) {
                self.tables.values[param].is_removed = true;
            }
            self.func.layout.remove_block(block);
        }
        if let Some(order) = order {
            self.tables.order.fresh = order.into();
        }
        self.has_lost_edges = false;
        unreachable.len()
    }
}
