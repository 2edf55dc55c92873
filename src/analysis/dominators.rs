//! Cranelift's dominator tree, with the preorder numbers that it keeps private.

use cranelift_codegen::dominator_tree::DominatorTree;
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::flowgraph::ControlFlowGraph;
use cranelift_codegen::ir::{Block, Function};

#[derive(Default)]
pub(crate) struct Dominators {
    tree: Option<(ControlFlowGraph, DominatorTree)>,
    preorder: SecondaryMap<Block, u32>,
}

impl Dominators {
    pub fn compute(&mut self, func: &Function) {
        let (graph, tree) = self.tree.get_or_insert_with(|| (ControlFlowGraph::new(), DominatorTree::new()));
        graph.compute(func);
        tree.compute(func, graph);
        let mut stack = Vec::from_iter(func.layout.entry_block());
        let mut number = 0;
        while let Some(block) = stack.pop() {
            self.preorder[block] = number;
            number += 1;
            stack.extend(tree.children(block));
        }
    }

    pub fn dominates(&self, a: Block, b: Block) -> bool {
        self.tree.as_ref().is_some_and(|(_, tree)| tree.block_dominates(a, b))
    }

    pub fn idom(&self, block: Block) -> Option<Block> {
        self.tree.as_ref()?.1.idom(block)
    }

    /// Sorting by this puts each block before those that it dominates, and keeps those together.
    pub fn preorder(&self, block: Block) -> u32 {
        self.preorder[block]
    }
}
