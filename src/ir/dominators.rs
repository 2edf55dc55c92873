//! The dominator tree, by the semi-NCA algorithm of Georgiadis.
//!
//! Cranelift's own needs a `ControlFlowGraph` of the settled function first, which costs more than the tree does.

use super::Ir;
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::Block;
use cranelift_codegen::packed_option::PackedOption;

#[derive(Clone, Copy, Default)]
struct Node {
    idom: PackedOption<Block>,
    /// A block dominates those with the numbers `number..number + size`.
    number: u32,
    size: u32,
    next_number: u32,
}

/// A block during the computation, where all are named by their preorder numbers.
#[derive(Clone, Copy, Default)]
struct Vertex {
    ancestor: u32,
    /// The least semidominator on the way up to `ancestor`.
    label: u32,
    semi: u32,
    idom: u32,
}

#[derive(Default)]
pub(crate) struct Dominators {
    nodes: SecondaryMap<Block, Node>,
    vertices: Vec<Vertex>,
    path: Vec<u32>,
}

impl Dominators {
    pub(super) fn compute(&mut self, ir: &Ir<'_>) {
        let order = ir.order();
        self.vertices.clear();
        self.vertices.push(Vertex::default());
        for (own, &(_, parent)) in (1..).zip(&order.tree) {
            self.vertices.push(Vertex { ancestor: parent, label: own, semi: parent, idom: parent });
        }
        for own in (2..self.vertices.len()).rev() {
            let mut semi = self.vertices[own].semi;
            for predecessor in ir.predecessors(order.tree[own - 1].0).filter(|&block| order.is_reachable(block)) {
                semi = semi.min(self.least_semi_above(order.preorder(predecessor), own as u32));
            }
            (self.vertices[own].semi, self.vertices[own].label) = (semi, semi);
        }
        self.nodes.clear();
        self.nodes.resize(ir.dfg.num_blocks());
        for own in 2..self.vertices.len() {
            let Vertex { mut idom, semi, .. } = self.vertices[own];
            while idom > semi {
                ir.charge(1);
                idom = self.vertices[idom as usize].idom;
            }
            self.vertices[own].idom = idom;
            self.nodes[order.tree[own - 1].0].idom = order.tree[idom as usize - 1].0.into();
        }
        self.number(ir.blocks());
    }

    /// Looks at the ancestors of `start` that come after `current`, and compresses the path through them.
    fn least_semi_above(&mut self, start: u32, current: u32) -> u32 {
        let mut top = start;
        while self.vertices[top as usize].ancestor > current {
            self.path.push(top);
            top = self.vertices[top as usize].ancestor;
        }
        while let Some(below) = self.path.pop() {
            let Vertex { ancestor, label, .. } = self.vertices[top as usize];
            let vertex = &mut self.vertices[below as usize];
            (vertex.ancestor, vertex.label) = (ancestor, vertex.label.min(label));
            top = below;
        }
        self.vertices[start as usize].label
    }

    fn number(&mut self, blocks: &[Block]) {
        for &block in blocks.iter().rev() {
            self.nodes[block].size += 1;
            if let Some(idom) = self.idom(block) {
                self.nodes[idom].size += self.nodes[block].size;
            }
        }
        for &block in blocks {
            let mut number = 0;
            if let Some(idom) = self.idom(block) {
                number = self.nodes[idom].next_number;
                self.nodes[idom].next_number += self.nodes[block].size;
            }
            (self.nodes[block].number, self.nodes[block].next_number) = (number, number + 1);
        }
    }

    #[inline]
    pub fn dominates(&self, a: Block, b: Block) -> bool {
        self.nodes[b].number.wrapping_sub(self.nodes[a].number) < self.nodes[a].size
    }

    pub fn idom(&self, block: Block) -> Option<Block> {
        self.nodes[block].idom.expand()
    }

    /// Sorting by this puts each block before those that it dominates, and keeps those together.
    pub fn preorder(&self, block: Block) -> u32 {
        self.nodes[block].number
    }
}
