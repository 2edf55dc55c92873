//! Gives a variable that is written in several blocks its block parameters.
//!
//! `cranelift-frontend` does this only for a function that is still being built.

use crate::host::{Inspect, limits};
use crate::ir::{Budget, Ir};
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{Block, Type, Value};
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
    /// Those that the current variable touches or is live in, each with room for a key to sort by.
    blocks: Vec<(u32, Block)>,
    pending: Vec<Block>,
}

impl Ssa {
    /// Finds where the next variable is live, from one role for each block that touches it. Edits nothing.
    pub fn prepare(&mut self, ir: &Ir<'_>, roles: &[Role], budget: Budget) -> Option<()> {
        self.stamp += 1;
        self.blocks.clear();
        self.nodes.resize(ir.dfg.num_blocks());
        let mut pending = std::mem::take(&mut self.pending);
        for (index, role) in (0..).zip(roles) {
            let node = self.node(role.block);
            (node.role, node.live_in) = (Some(index), role.reads);
            if role.reads {
                pending.push(role.block);
            }
            if !role.writes {
                continue;
            }
            for header in ir.loops().nest(role.block) {
                ir.charge(1);
                if !ir.is_within(budget) {
                    return None;
                }
                if std::mem::replace(&mut self.written_in_loop[header], self.stamp) == self.stamp {
                    break;
                }
            }
        }
        while let Some(block) = pending.pop() {
            if !ir.is_within(budget) || !limits::has_room_for_params(ir, block, 1) {
                return None;
            }
            for from in ir.predecessors(block) {
                let node = self.node(from);
                if !node.live_in && !node.role.is_some_and(|index| roles[index as usize].writes) {
                    node.live_in = true;
                    pending.push(from);
                }
            }
        }
        self.pending = pending;
        Some(())
    }

    /// The blocks that the prepared variable is live into.
    pub fn live_blocks(&self) -> impl Iterator<Item = Block> + '_ {
        self.blocks.iter().map(|entry| entry.1).filter(|&block| self.nodes[block].live_in)
    }

    /// Those of them with several predecessors.
    pub fn merges<'a>(&'a self, ir: &'a Ir<'_>) -> impl Iterator<Item = Block> + 'a {
        self.live_blocks().filter(|&block| ir.incoming(block).len() > 1)
    }

    /// Calls `visit` with the index of each role and the value that its block is entered with, if it needs one.
    /// `visit` returns the value that the block leaves. A variable that was never written is zero.
    /// Returns the new parameters.
    pub fn build(
        &mut self,
        ir: &mut Ir<'_>,
        ty: Type,
        mut visit: impl FnMut(&mut Ir<'_>, usize, Option<Value>) -> Option<Value>,
    ) -> Vec<Value> {
        let mut params = Vec::new();
        let order = ir.order();
        for (position, block) in &mut self.blocks {
            *position = order.position(*block);
        }
        self.blocks.sort_unstable_by_key(|&(position, _)| position);
        for index in 0..self.blocks.len() {
            let (_, block) = self.blocks[index];
            let Node { role, live_in, .. } = self.nodes[block];
            let mut value = if live_in { Some(self.entering(ir, block, ty, &mut params)) } else { None };
            if let Some(role) = role {
                value = visit(ir, role as usize, value);
            }
            self.nodes[block].at_end = value.into();
        }
        for &param in &params {
            let (block, index) = ir.as_param(param).expect("it is a parameter");
            for position in 0..ir.incoming(block).len() {
                let edge = ir.incoming(block)[position];
                let value = self.nodes[ir[edge].from].at_end.expect("the variable is live out of the block");
                ir.set_use(ir.arg_use(edge, index), value);
            }
        }
        params
    }

    fn entering(&self, ir: &mut Ir<'_>, block: Block, ty: Type, params: &mut Vec<Value>) -> Value {
        let forward = ir.incoming(block).iter().filter(|&&edge| !ir.retreats(edge));
        let mut inputs = forward.map(|&edge| self.nodes[ir[edge].from].at_end);
        let Some(first) = inputs.next() else { return ir.before(ir.first_inst(block)).constant(ty, 0) };
        let loops = ir.loops();
        let varies = loops.is_header(block) && (loops.irreducible || self.written_in_loop[block] == self.stamp);
        if let Some(value) = first.expand()
            && !varies
            && inputs.all(|input| input == first)
        {
            return value;
        }
        params.push(ir.append_param(block, ty));
        params[params.len() - 1]
    }

    fn node(&mut self, block: Block) -> &mut Node {
        let node = &mut self.nodes[block];
        if node.stamp != self.stamp {
            *node = Node { stamp: self.stamp, ..Node::default() };
            self.blocks.push((0, block));
        }
        node
    }
}
