//! Gives a variable that is written in several blocks its block parameters.
//!
//! `cranelift-frontend` does this only for a function that is still being built.

use super::UseEdits;
use crate::analysis::Budget;
use crate::analysis::cfg::Cfg;
use crate::analysis::loops::Loops;
use crate::clif::{Build, Inspect, before, limits};
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{Block, Function, Type, Value};
use cranelift_codegen::packed_option::PackedOption;

/// What one block does with the variable.
#[derive(Clone, Copy)]
pub(crate) struct Role {
    pub block: Block,
    /// It needs the value that it is entered with.
    pub reads: bool,
    pub writes: bool,
}

#[derive(Clone, Default)]
struct Node {
    /// The fields below describe the current variable only if this is the current stamp.
    stamp: u32,
    role: Option<u32>,
    live_in: bool,
    at_end: PackedOption<Value>,
}

#[derive(Default)]
pub(crate) struct Ssa {
    nodes: SecondaryMap<Block, Node>,
    /// The stamp of the last variable written inside each loop.
    written_in_loop: SecondaryMap<Block, u32>,
    stamp: u32,
    blocks: Vec<Block>,
    /// The arguments for the new parameters, to apply when all variables are done.
    pub edits: UseEdits,
}

impl Ssa {
    /// Finds where the next variable is live, from one role for each block that touches it. Edits nothing.
    pub fn prepare(
        &mut self,
        func: &Function,
        cfg: &Cfg,
        loops: &Loops,
        roles: &[Role],
        budget: &mut Budget,
    ) -> Option<()> {
        self.stamp += 1;
        self.blocks.clear();
        let mut pending = Vec::new();
        for (index, role) in (0..).zip(roles) {
            let node = self.node(role.block);
            (node.role, node.live_in) = (Some(index), role.reads);
            pending.extend(role.reads.then_some(role.block));
            for header in loops.nest(role.block).take_while(|_| role.writes) {
                budget.spend(1)?;
                if std::mem::replace(&mut self.written_in_loop[header], self.stamp) == self.stamp {
                    break;
                }
            }
        }
        while let Some(block) = pending.pop() {
            budget.spend(cfg.incoming(block).len())?;
            if !limits::has_room_for_params(func, block, 1) {
                return None;
            }
            for edge in cfg.edges_into(block) {
                let node = self.node(edge.from);
                if !node.live_in && !node.role.is_some_and(|index| roles[index as usize].writes) {
                    node.live_in = true;
                    pending.push(edge.from);
                }
            }
        }
        self.blocks.sort_unstable_by_key(|&block| cfg.order(block));
        Some(())
    }

    /// The blocks with several predecessors that the prepared variable is live into.
    pub fn merges<'a>(&'a self, cfg: &'a Cfg) -> impl Iterator<Item = Block> + 'a {
        self.blocks.iter().copied().filter(|&block| self.nodes[block].live_in && cfg.incoming(block).len() > 1)
    }

    /// Calls `visit` with the index of each role and the value that its block is entered with, if it needs one.
    /// `visit` returns the value that the block leaves. A variable that was never written is zero.
    pub fn build(
        &mut self,
        func: &mut Function,
        (cfg, loops): (&Cfg, &Loops),
        ty: Type,
        mut visit: impl FnMut(&mut Function, &mut UseEdits, usize, Option<Value>) -> Option<Value>,
    ) {
        let mut merges = Vec::new();
        for &block in &self.blocks {
            let Node { role, live_in, .. } = self.nodes[block];
            let mut value = live_in.then(|| {
                let mut inputs =
                    cfg.edges_into(block).filter(|&edge| !cfg.retreats(edge)).map(|edge| self.nodes[edge.from].at_end);
                let Some(first) = inputs.next() else {
                    let start = func.first_inst(block);
                    return before(func, start).constant(ty, 0);
                };
                let varies = loops.is_header(block) && (loops.irreducible || self.written_in_loop[block] == self.stamp);
                match first.expand().filter(|_| !varies && inputs.all(|input| input == first)) {
                    Some(value) => value,
                    None => {
                        merges.push((block, func.dfg.num_block_params(block)));
                        func.dfg.append_block_param(block, ty)
                    }
                }
            });
            if let Some(role) = role {
                value = visit(func, &mut self.edits, role as usize, value);
            }
            self.nodes[block].at_end = value.into();
        }
        for (block, index) in merges {
            for &id in cfg.incoming(block) {
                let value = self.nodes[cfg.edge(id).from].at_end.expect("the variable is live out of the block");
                self.edits.set_arg(id, index, value);
            }
        }
    }

    fn node(&mut self, block: Block) -> &mut Node {
        let node = &mut self.nodes[block];
        if node.stamp != self.stamp {
            *node = Node { stamp: self.stamp, ..Node::default() };
            self.blocks.push(block);
        }
        node
    }
}
