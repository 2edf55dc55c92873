//! The loop forest, with each loop named by its header.
//!
//! Cranelift's `LoopAnalysis` needs a dominator tree first, overlooks irreducible cycles, and climbs the nest
//! for every containment query. This one collapses loops with a union-find and answers in constant time.

use super::cfg::Cfg;
use cranelift_codegen::entity::EntityRef;
use cranelift_codegen::ir::Block;
use cranelift_codegen::packed_option::PackedOption;

#[derive(Clone, Default)]
struct Node {
    is_header: bool,
    /// The innermost loop round this block, other than the one that it heads.
    parent: PackedOption<Block>,
    /// The union-find link: some loop round this block.
    collapsed_into: PackedOption<Block>,
    depth: u32,
    /// A loop owns the numbers `number..number + size`, and its inner loops own parts of them.
    number: u32,
    size: u32,
    next_number: u32,
}

#[derive(Default)]
pub(crate) struct Loops {
    /// In reverse postorder, so outer loops come first.
    pub headers: Vec<Block>,
    /// Some cycle has two entries. The forest is then good for estimates only.
    pub irreducible: bool,
    nodes: Vec<Node>,
    stack: Vec<Block>,
}

impl Loops {
    pub fn compute(&mut self, cfg: &Cfg, num_blocks: usize) {
        self.headers.clear();
        self.irreducible = false;
        self.nodes.clear();
        self.nodes.resize(num_blocks, Node::default());
        for &header in cfg.rpo.iter().rev() {
            self.stack.extend(cfg.edges_into(header).filter(|&edge| cfg.retreats(edge)).map(|edge| edge.from));
            if !self.stack.is_empty() {
                self.collect_body(cfg, header);
            }
        }
        self.headers.reverse();
        self.number_loops();
    }

    fn collect_body(&mut self, cfg: &Cfg, header: Block) {
        self.headers.push(header);
        let mut size = 1;
        while let Some(block) = self.stack.pop() {
            let block = self.outermost_so_far(block);
            if block == header {
                continue;
            }
            if !cfg.descends_from(block, header) {
                self.irreducible = true;
                continue;
            }
            let node = &mut self.nodes[block.index()];
            node.parent = header.into();
            node.collapsed_into = header.into();
            size += node.size;
            self.stack.extend(cfg.edges_into(block).map(|edge| edge.from));
        }
        let node = &mut self.nodes[header.index()];
        node.is_header = true;
        node.size = size;
    }

    fn outermost_so_far(&mut self, mut block: Block) -> Block {
        while let Some(up) = self.nodes[block.index()].collapsed_into.expand() {
            let further = self.nodes[up.index()].collapsed_into.expand().unwrap_or(up);
            self.nodes[block.index()].collapsed_into = further.into();
            block = further;
        }
        block
    }

    fn number_loops(&mut self) {
        let mut next_top_number = 0;
        for &header in &self.headers {
            let Node { parent, size, .. } = self.nodes[header.index()];
            let (depth, next) = match parent.expand() {
                Some(parent) => {
                    let parent = &mut self.nodes[parent.index()];
                    (parent.depth + 1, &mut parent.next_number)
                }
                None => (1, &mut next_top_number),
            };
            let number = *next;
            *next += size;
            let node = &mut self.nodes[header.index()];
            (node.depth, node.number, node.next_number) = (depth, number, number + 1);
        }
    }

    #[inline]
    pub fn is_header(&self, block: Block) -> bool {
        self.nodes[block.index()].is_header
    }

    #[inline]
    pub fn innermost(&self, block: Block) -> Option<Block> {
        if self.is_header(block) { Some(block) } else { self.parent(block) }
    }

    /// The loop round the one that `header` heads.
    #[inline]
    pub fn parent(&self, header: Block) -> Option<Block> {
        self.nodes[header.index()].parent.expand()
    }

    /// The loops round `block`, innermost first.
    pub fn nest(&self, block: Block) -> impl Iterator<Item = Block> + '_ {
        std::iter::successors(self.innermost(block), |&header| self.parent(header))
    }

    #[inline]
    pub fn depth(&self, block: Block) -> u32 {
        self.innermost(block).map_or(0, |header| self.nodes[header.index()].depth)
    }

    #[inline]
    pub fn contains(&self, header: Block, block: Block) -> bool {
        let outer = &self.nodes[header.index()];
        self.innermost(block)
            .is_some_and(|inner| self.nodes[inner.index()].number.wrapping_sub(outer.number) < outer.size)
    }
}
