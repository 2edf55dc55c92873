//! Where a rewrite must also be right on a mispredicted path.
//!
//! A `select_spectre_guard` protects code that runs after a branch has gone the wrong way, where what that branch seems
//! to show is false. Such a fact could reach the guard through its operands or through memory, and could replace its
//! result. A `select` that became a branch could be mispredicted too.
//!
//! So nothing is learnt from a branch that leads to a guard, except in a loop that has none. What is learnt there may
//! remove other branches, since each of those could have been mispredicted anyway. It changes no value that feeds a guard.

use crate::host::{Inspect, is_call};
use crate::ir::{Ir, Kind};
use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{Block, Opcode, Value};

#[derive(Default)]
pub(crate) struct Guarded {
    /// The blocks that have a guard, or lead to one.
    blocks: EntitySet<Block>,
    /// Those of them that lie in a loop with no guard.
    exempt: EntitySet<Block>,
    /// The guards' results, and what is computed from them.
    values: EntitySet<Value>,
}

impl Guarded {
    pub fn new(ir: &Ir<'_>) -> Self {
        let mut guarded = Self::default();
        let mut blocks: Vec<Block> = ir.unordered(Kind::SpectreGuard).map(|guard| ir.block_of(guard)).collect();
        let (loops, mut has_guard) = (ir.loops(), EntitySet::new());
        for &block in &blocks {
            let mut next = loops.innermost(block);
            while let Some(header) = next
                && has_guard.insert(header)
            {
                next = loops.parent(header);
            }
        }
        while let Some(block) = blocks.pop() {
            if guarded.blocks.insert(block) {
                blocks.extend(ir.predecessors(block));
                if loops.innermost(block).is_some_and(|header| !has_guard.contains(header)) {
                    guarded.exempt.insert(block);
                }
            }
        }
        let mut values: Vec<Value> = ir.unordered(Kind::SpectreGuard).map(|guard| ir.result(guard)).collect();
        while let Some(value) = values.pop() {
            if !guarded.values.insert(value) {
                continue;
            }
            for user in ir.uses(value) {
                match ir.param_fed_by(user) {
                    Some(param) => values.push(param),
                    None if ir.is_pure(user.inst) => values.extend(ir.results(user.inst)),
                    None => {}
                }
            }
        }
        guarded
    }

    pub fn leads_to_guard(&self, block: Block) -> bool {
        self.blocks.contains(block)
    }

    /// Whether anything may be learnt from the branches and traps of a block.
    #[inline]
    pub fn trusts_branches_in(&self, block: Block) -> bool {
        !self.blocks.contains(block) || self.exempt.contains(block)
    }

    /// The values that what is learnt must leave as they are: the backward slice of the guards' operands. It goes
    /// through memory only if some branch in front of a guard is trusted.
    pub fn feeders(&self, ir: &Ir<'_>) -> EntitySet<Value> {
        let (mut slice, mut followed, mut reads_memory) = (EntitySet::new(), EntitySet::new(), false);
        let mut pending: Vec<Value> = ir.unordered(Kind::SpectreGuard).flat_map(|guard| ir.args(guard)).collect();
        while let Some(value) = pending.pop() {
            if !slice.insert(value) {
                continue;
            }
            if let Some(inst) = ir.def(value)
                && followed.insert(inst)
            {
                pending.extend(ir.args(inst));
            }
            pending.extend(ir.inputs(value).filter_map(|(_, input)| input));
            let is_computed = match ir.def(value) {
                Some(inst) => !ir.opcode(inst).can_load() && !changes_state(ir.opcode(inst)),
                None => ir.is_free_param(value) || ir.def_block(value) == ir.entry(),
            };
            if !is_computed && !reads_memory && !self.exempt.is_empty() {
                reads_memory = true;
                for inst in self.blocks.iter().flat_map(|block| ir.insts(block)) {
                    if changes_state(ir.opcode(inst)) {
                        pending.extend(ir.args(inst));
                    }
                }
            }
        }
        slice
    }

    /// Whether what a branch shows of this value may be used.
    #[inline]
    pub fn may_refine(&self, value: Value) -> bool {
        !self.values.contains(value)
    }
}

/// Whether an instruction may leave its operands in memory or in a register, for another to find.
fn changes_state(opcode: Opcode) -> bool {
    opcode.can_store() || is_call(opcode) || opcode.other_side_effects()
}
