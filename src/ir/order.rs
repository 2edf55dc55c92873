//! The depth-first search of the control-flow graph.

use super::Ir;
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::Block;

#[derive(Clone, Copy, Default)]
struct Numbers {
    /// Counts from one, and is zero for a block that is unreachable.
    preorder: u32,
    position: u32,
}

#[derive(Default)]
pub(crate) struct Order {
    /// In reverse postorder.
    blocks: Vec<Block>,
    /// In preorder, each with the preorder number of the block that it was reached from.
    pub(super) tree: Vec<(Block, u32)>,
    numbers: SecondaryMap<Block, Numbers>,
    /// A block, and how many of its edges are left to follow.
    stack: Vec<(Block, u32)>,
}

impl Order {
    pub(super) fn compute(&mut self, ir: &Ir<'_>) {
        self.blocks.clear();
        self.tree.clear();
        self.numbers.clear();
        self.numbers.resize(ir.dfg.num_blocks());
        self.enter(ir, ir.entry(), 0);
        while let Some((block, left)) = self.stack.last_mut() {
            let block = *block;
            if *left == 0 {
                self.blocks.push(block);
                self.stack.pop();
                continue;
            }
            // The last destination is visited first, so that the first comes first in reverse postorder.
            *left -= 1;
            let next = ir[ir.edge_from(block, *left)].to;
            if !self.is_reachable(next) {
                self.enter(ir, next, self.preorder(block));
            }
        }
        self.blocks.reverse();
        for (position, &block) in (0..).zip(&self.blocks) {
            self.numbers[block].position = position;
        }
        ir.charge(self.blocks.len());
    }

    #[inline]
    fn enter(&mut self, ir: &Ir<'_>, block: Block, parent: u32) {
        self.tree.push((block, parent));
        self.numbers[block].preorder = self.tree.len() as u32;
        self.stack.push((block, ir.outgoing(block).len() as u32));
    }

    #[inline]
    pub fn blocks(&self) -> &[Block] {
        &self.blocks
    }

    #[inline]
    pub fn is_reachable(&self, block: Block) -> bool {
        self.preorder(block) != 0
    }

    /// The block's position in reverse postorder.
    #[inline]
    pub fn position(&self, block: Block) -> u32 {
        self.numbers[block].position
    }

    #[inline]
    pub(super) fn preorder(&self, block: Block) -> u32 {
        self.numbers[block].preorder
    }

    /// Whether the search reached `block` through `ancestor`.
    pub(super) fn descends_from(&self, block: Block, ancestor: Block) -> bool {
        self.preorder(block) >= self.preorder(ancestor) && self.position(block) >= self.position(ancestor)
    }
}
