//! The reachable blocks in reverse postorder, and every edge between them.
//!
//! Cranelift's `ControlFlowGraph` merges the edges that one branch has to one block. Passes that follow block
//! arguments need them apart.

use crate::clif::{Edge, Inspect};
use cranelift_codegen::entity::EntityRef;
use cranelift_codegen::ir::{Block, Function, Value};
use cranelift_codegen::packed_option::PackedOption;
use std::ops::Range;

/// An index into [`Cfg::edges`].
pub(crate) type EdgeId = u32;

#[derive(Clone, Default)]
struct Node {
    /// One more than the position in preorder; zero when unreachable.
    preorder: u32,
    order: u32,
    outgoing: Range<EdgeId>,
    incoming: Range<u32>,
}

#[derive(Default)]
pub(crate) struct Cfg {
    pub rpo: Vec<Block>,
    pub edges: Vec<Edge>,
    nodes: Vec<Node>,
    incoming: Vec<EdgeId>,
    /// A `BlockCall` reaches its nth argument only by decoding those before it.
    args: Vec<PackedOption<Value>>,
    stack: Vec<(Block, EdgeId)>,
}

impl Cfg {
    pub fn compute(&mut self, func: &Function) {
        self.rpo.clear();
        self.edges.clear();
        self.args.clear();
        self.nodes.clear();
        self.nodes.resize(func.dfg.num_blocks(), Node::default());
        let mut visited = 0;
        let mut next = func.layout.entry_block();
        loop {
            if let Some(block) = next.take() {
                visited += 1;
                self.enter(func, block, visited);
            }
            let Some((block, cursor)) = self.stack.last_mut() else { break };
            // The last destination is visited first, so that the first comes first in reverse postorder.
            if *cursor == self.nodes[block.index()].outgoing.start {
                self.rpo.push(*block);
                self.stack.pop();
            } else {
                *cursor -= 1;
                next = Some(self.edges[*cursor as usize].to).filter(|&to| !self.is_reachable(to));
            }
        }
        self.rpo.reverse();
        self.index_incoming();
    }

    fn enter(&mut self, func: &Function, from: Block, preorder: u32) {
        let (dfg, branch) = (&func.dfg, func.terminator(from));
        let start = self.edges.len() as EdgeId;
        for (slot, call) in (0..).zip(dfg.insts[branch].branch_destination(&dfg.jump_tables, &dfg.exception_tables)) {
            let to = call.block(&dfg.value_lists);
            self.nodes[to.index()].incoming.end += 1;
            self.edges.push(Edge { from, to, branch, slot, first_arg: self.args.len() as u32 });
            self.args.extend(call.args(&dfg.value_lists).map(|arg| PackedOption::from(arg.as_value())));
        }
        let node = &mut self.nodes[from.index()];
        node.preorder = preorder;
        node.outgoing = start..self.edges.len() as EdgeId;
        self.stack.push((from, node.outgoing.end));
    }

    fn index_incoming(&mut self) {
        let mut start = 0;
        for (order, block) in (0..).zip(&self.rpo) {
            let node = &mut self.nodes[block.index()];
            let count = node.incoming.end;
            node.order = order;
            node.incoming = start..start;
            start += count;
        }
        self.incoming.resize(self.edges.len(), 0);
        for (id, edge) in (0..).zip(&self.edges) {
            let end = &mut self.nodes[edge.to.index()].incoming.end;
            self.incoming[*end as usize] = id;
            *end += 1;
        }
    }

    #[inline]
    pub fn is_reachable(&self, block: Block) -> bool {
        self.nodes[block.index()].preorder != 0
    }

    /// The block's position in reverse postorder.
    #[inline]
    pub fn order(&self, block: Block) -> u32 {
        self.nodes[block.index()].order
    }

    #[inline]
    pub fn edge(&self, id: EdgeId) -> Edge {
        self.edges[id as usize]
    }

    /// The value passed for parameter `index`; `None` for what a `try_call` returns or throws.
    #[inline]
    pub fn arg(&self, func: &Function, edge: Edge, index: usize) -> Option<Value> {
        self.args[edge.first_arg as usize + index].expand().map(|arg| func.resolve(arg))
    }

    /// What each edge passes for a parameter. Nothing, for any other value.
    pub fn inputs<'a>(
        &'a self,
        func: &'a Function,
        param: Value,
    ) -> impl Iterator<Item = (EdgeId, Option<Value>)> + 'a {
        let (ids, index) = func.as_param(param).map_or((&[][..], 0), |(block, index)| (self.incoming(block), index));
        ids.iter().map(move |&id| (id, self.arg(func, self.edge(id), index)))
    }

    /// Whether `value` is a parameter whose type is ours to change: not the entry's, nor fed by a `try_call`.
    pub fn is_free_param(&self, func: &Function, value: Value) -> bool {
        let mut inputs = self.inputs(func, value).peekable();
        inputs.peek().is_some() && inputs.all(|(_, input)| input.is_some())
    }

    #[inline]
    pub fn outgoing(&self, block: Block) -> Range<EdgeId> {
        self.nodes[block.index()].outgoing.clone()
    }

    #[inline]
    pub fn incoming(&self, block: Block) -> &[EdgeId] {
        let range = &self.nodes[block.index()].incoming;
        &self.incoming[range.start as usize..range.end as usize]
    }

    #[inline]
    pub fn edges_into(&self, block: Block) -> impl Iterator<Item = Edge> + Clone + '_ {
        self.incoming(block).iter().map(|&id| self.edge(id))
    }

    /// Whether the edge closes a cycle.
    #[inline]
    pub fn retreats(&self, edge: Edge) -> bool {
        self.order(edge.from) >= self.order(edge.to)
    }

    /// Whether the depth-first search reached `block` through `ancestor`.
    pub fn descends_from(&self, block: Block, ancestor: Block) -> bool {
        let (node, ancestor) = (&self.nodes[block.index()], &self.nodes[ancestor.index()]);
        node.preorder >= ancestor.preorder && node.order >= ancestor.order
    }
}
