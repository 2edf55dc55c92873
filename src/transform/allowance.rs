//! What a pass may still add to a function by copying. It counts all that grows, before anything is copied.

use super::Ssa;
use super::copy::{distant_uses, remade_constant, roles};
use crate::host::{Inspect, Map, limits};
use crate::ir::{Budget, Ir, Use};
use cranelift_codegen::ir::{Block, Value};

/// Repairing SSA form gives merges new parameters, and edges new arguments. The count assumes that every merge needs one,
/// and an argument costs Cranelift far less than an instruction. Go's dispatch loops need the most of any real code.
const ARGUMENTS_PER_INSTRUCTION: usize = 12;
/// So that no small function is refused.
const ARGUMENTS_FLOOR: usize = 6000;

pub(crate) struct Allowance {
    instructions: usize,
    arguments: usize,
    /// How many more parameters every block has room for. Each copied value may need one at the same merge.
    spare_params: Option<usize>,
    /// How many values have been allowed so far.
    values: usize,
    pub budget: Budget,
    ssa: Ssa,
}

/// The copies that a pass means to make.
pub(crate) struct Copies<'a> {
    pub region: &'a [Block],
    /// How many instructions they have in all.
    pub instructions: usize,
    /// How many times a copy rejoins the original in the middle of each block.
    pub side_exits: Map<Block, usize>,
}

impl<'a> Copies<'a> {
    pub fn new(region: &'a [Block], instructions: usize) -> Self {
        Self { region, instructions, side_exits: Map::default() }
    }

    /// One copy of the whole region, and `extra` instructions more.
    pub fn whole(ir: &Ir<'_>, region: &'a [Block], extra: usize) -> Self {
        Self::new(region, extra + region.iter().map(|&block| ir.block_size(block)).sum::<usize>())
    }

    /// The values that may live into a merge of a copy with the original.
    fn shared_values(&self, ir: &Ir<'_>) -> Vec<Value> {
        let mut shared = Vec::new();
        for &block in self.region {
            let is_split = self.side_exits.contains_key(&block);
            // An edge of a branch may be given a block of its own.
            let is_distant = |user: Use| {
                ir.block_of(user.inst) != block || ir.param_fed_by(user).is_some() && ir.outgoing(block).len() > 1
            };
            let results = ir.insts(block).flat_map(|inst| ir.results(inst).iter().copied());
            for value in ir.params(block).chain(results) {
                if remade_constant(ir, value).is_none() && (is_split || ir.uses(value).any(is_distant)) {
                    shared.push(value);
                }
            }
        }
        shared
    }

    /// The most arguments that a value needs inside each block, and on the edges that the copies add to it.
    fn added_arguments(&self, ir: &Ir<'_>) -> Map<Block, usize> {
        let mut added: Map<Block, usize> = self.side_exits.iter().map(|(&block, exits)| (block, 2 * exits)).collect();
        for &block in self.region.iter().filter(|&&block| ir.outgoing(block).len() > 1) {
            for to in ir.successors(block) {
                *added.entry(to).or_default() += if ir.incoming(to).len() == 1 { 2 } else { 1 };
            }
        }
        added
    }
}

impl Allowance {
    pub fn new(ir: &Ir<'_>, instructions: usize) -> Self {
        let arguments = ARGUMENTS_FLOOR + ARGUMENTS_PER_INSTRUCTION * ir.size();
        Self { instructions, arguments, spare_params: None, values: 0, budget: ir.budget(), ssa: Ssa::default() }
    }

    /// Says whether the copies fit, and if so, counts them.
    pub fn spend(&mut self, ir: &Ir<'_>, copies: &Copies<'_>) -> bool {
        let Some(instructions_left) = self.instructions.checked_sub(copies.instructions) else { return false };
        let shared = copies.shared_values(ir);
        let spare_params = *self.spare_params.get_or_insert_with(|| limits::spare_params(ir));
        // A copy may be given one parameter of its own, such as a counter.
        let Some(params_left) = spare_params.checked_sub(shared.len() + 1) else { return false };
        let Some(arguments) = self.arguments_for(ir, copies, &shared) else { return false };
        if !limits::has_room_for_values(ir, self.values + copies.instructions + arguments) {
            return false;
        }
        self.values += copies.instructions + arguments;
        self.arguments -= arguments;
        (self.instructions, self.spare_params) = (instructions_left, Some(params_left));
        true
    }

    /// `None` if they are too many, or take too long to count.
    fn arguments_for(&mut self, ir: &Ir<'_>, copies: &Copies<'_>, shared: &[Value]) -> Option<usize> {
        let added = copies.added_arguments(ir);
        // The worst case spares a walk of each live range, where it would leave most of the allowance.
        let most = shared.len() * (ir.num_edges() + added.values().sum::<usize>());
        if most <= self.arguments / 2 {
            return Some(most);
        }
        let mut arguments = 0;
        for &value in shared {
            self.ssa.prepare(ir, &roles(ir, &[value], &distant_uses(ir, &[value])), self.budget)?;
            arguments += self.ssa.merges(ir).map(|merge| ir.incoming(merge).len()).sum::<usize>();
            arguments += self.ssa.live_blocks().filter_map(|block| added.get(&block)).sum::<usize>();
            arguments += copies.side_exits.get(&ir.def_block(value)).unwrap_or(&0);
            if arguments > self.arguments {
                return None;
            }
        }
        Some(arguments)
    }

    /// The same, for arguments on edges that the pass makes itself.
    pub fn spend_arguments(&mut self, count: usize) -> bool {
        let Some(left) = self.arguments.checked_sub(count) else { return false };
        self.arguments = left;
        true
    }
}
