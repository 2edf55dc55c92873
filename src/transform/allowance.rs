//! What a pass may still add to a function by copying. It counts all that grows, before anything is copied.

use super::Ssa;
use super::copy::{distant_uses, roles};
use crate::host::{Inspect, limits};
use crate::ir::{Budget, Ir};
use cranelift_codegen::ir::Block;

/// Repairing SSA form gives merges new parameters, and edges new arguments. Each costs Cranelift about a quarter of what an
/// instruction does, so these may add as much again as the function had.
const MERGES_PER_INSTRUCTION: usize = 4;
/// So many cost under a millisecond in any function.
const MERGES_FLOOR: usize = 2000;

pub(crate) struct Allowance {
    instructions: usize,
    merges: usize,
    /// How many more parameters every block has room for. Each copied value may need one at the same merge.
    spare_params: Option<usize>,
    /// How many values have been allowed so far.
    values: usize,
    pub budget: Budget,
    ssa: Ssa,
}

impl Allowance {
    pub fn new(ir: &Ir<'_>, instructions: usize) -> Self {
        let merges = MERGES_FLOOR + MERGES_PER_INSTRUCTION * ir.size();
        Self { instructions, merges, spare_params: None, values: 0, budget: ir.budget(), ssa: Ssa::default() }
    }

    /// Says whether copies of `region` with this many instructions in all fit, and if so, counts them.
    pub fn spend(&mut self, ir: &Ir<'_>, region: &[Block], instructions: usize) -> bool {
        let Some(instructions_left) = self.instructions.checked_sub(instructions) else { return false };
        let mut shared = Vec::new();
        for &block in region {
            let results = ir.insts(block).flat_map(|inst| ir.results(inst).iter().copied());
            for value in ir.params(block).chain(results) {
                if !ir.is_literal(value) && ir.uses(value).any(|user| ir.block_of(user.inst) != block) {
                    shared.push(value);
                }
            }
        }
        let spare_params = *self.spare_params.get_or_insert_with(|| limits::spare_params(ir));
        // A copy may be given one parameter of its own, such as a counter.
        let Some(params_left) = spare_params.checked_sub(shared.len() + 1) else { return false };

        // The worst case spares a walk of each live range, where it would leave most of the allowance.
        let mut merges = shared.len() * ir.blocks().len();
        if merges > self.merges / 2 {
            merges = 0;
            for value in shared {
                let roles = roles(ir, &[value], &distant_uses(ir, &[value]));
                if self.ssa.prepare(ir, &roles, self.budget).is_none() {
                    return false;
                }
                merges += self.ssa.merges(ir).count();
                if merges > self.merges {
                    return false;
                }
            }
        }
        if !limits::has_room_for_values(ir, self.values + instructions + merges) {
            return false;
        }
        self.values += instructions + merges;
        self.merges -= merges;
        (self.instructions, self.spare_params) = (instructions_left, Some(params_left));
        true
    }

    /// The same, for one copy of the whole region, and `extra` instructions more.
    pub fn spend_on(&mut self, ir: &Ir<'_>, region: &[Block], extra: usize) -> bool {
        self.spend(ir, region, extra + region.iter().map(|&block| ir.block_size(block)).sum::<usize>())
    }

    /// The same, for arguments on edges that the pass makes itself.
    pub fn spend_arguments(&mut self, count: usize) -> bool {
        let Some(left) = self.merges.checked_sub(count) else { return false };
        self.merges = left;
        true
    }
}
