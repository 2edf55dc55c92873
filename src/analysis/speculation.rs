//! Where a rewrite must also be right on a mispredicted path.
//!
//! A `select_spectre_guard` protects code that runs after a branch has gone the wrong way, where what that branch seems
//! to show is false. Such a fact could reach the guard through its operands or through memory, and could replace its
//! result. A `select` that became a branch could be mispredicted too.

use crate::host::Inspect;
use crate::ir::{Ir, Kind};
use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{Block, Value};

#[derive(Default)]
pub(crate) struct Guarded {
    /// The blocks that have a guard, or lead to one.
    blocks: EntitySet<Block>,
    /// The guards' results, and what is computed from them.
    values: EntitySet<Value>,
}

impl Guarded {
    pub fn new(ir: &Ir<'_>) -> Self {
        let mut guarded = Self::default();
        let mut blocks: Vec<Block> = ir.unordered(Kind::SpectreGuard).map(|guard| ir.block_of(guard)).collect();
        while let Some(block) = blocks.pop() {
            if guarded.blocks.insert(block) {
                blocks.extend(ir.predecessors(block));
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

    /// Whether anything may be learnt from the branches and traps of a block, and its `select`s may become branches.
    #[inline]
    pub fn trusts_branches_in(&self, block: Block) -> bool {
        !self.blocks.contains(block)
    }

    /// Whether what a branch shows of this value may be used.
    #[inline]
    pub fn may_refine(&self, value: Value) -> bool {
        !self.values.contains(value)
    }
}
