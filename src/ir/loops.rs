//! The loop forest, with each loop named by its header.
//!
//! Cranelift's `LoopAnalysis` needs a dominator tree first, overlooks irreducible cycles, and climbs the nest
//! for every containment query. This one collapses loops with a union-find and answers in constant time.

use super::Ir;
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::Block;
use cranelift_codegen::packed_option::PackedOption;

#[derive(Clone, Copy, Default)]
struct Node {
    is_header: bool,
    /// Some edge enters this loop elsewhere than at its header.
    is_irreducible: bool,
    /// The innermost loop round this block, other than the one that it heads.
    parent: PackedOption<Block>,
    /// The union-find link: some loop round this block.
    collapsed_into: PackedOption<Block>,
    depth: u32,
    /// A loop has the blocks at `position..position + size` of the nested order.
    position: u32,
    size: u32,
    next_position: u32,
}

#[derive(Default)]
pub(crate) struct Loops {
    /// In reverse postorder, so outer loops come first.
    pub headers: Vec<Block>,
    /// Some cycle has two entries. The forest is then good for estimates only, round that cycle.
    pub irreducible: bool,
    nested: Vec<Block>,
    nodes: SecondaryMap<Block, Node>,
    stack: Vec<Block>,
}

impl Loops {
    pub(super) fn compute(&mut self, ir: &Ir<'_>) {
        self.headers.clear();
        self.irreducible = false;
        self.nodes.clear();
        self.nodes.resize(ir.dfg.num_blocks());
        let order = ir.order();
        for &header in order.blocks().iter().rev() {
            let own = order.position(header);
            self.stack.extend(ir.predecessors(header).filter(|&from| order.position(from) >= own));
            if !self.stack.is_empty() {
                self.collect_body(ir, header);
            }
        }
        self.headers.reverse();
        self.arrange(order.blocks());
    }

    fn collect_body(&mut self, ir: &Ir<'_>, header: Block) {
        self.headers.push(header);
        let mut size = 1;
        while let Some(block) = self.stack.pop() {
            let block = self.outermost_so_far(block);
            if block == header {
                continue;
            }
            if !ir.order().descends_from(block, header) {
                self.irreducible = true;
                self.nodes[header].is_irreducible = true;
                continue;
            }
            let node = &mut self.nodes[block];
            node.parent = header.into();
            node.collapsed_into = header.into();
            size += node.size.max(1);
            // The side entries of an inner loop are not followed, so what they mean for this one is unknown.
            self.nodes[header].is_irreducible |= node.is_irreducible;
            self.stack.extend(ir.predecessors(block));
        }
        let node = &mut self.nodes[header];
        node.is_header = true;
        node.size = size;
    }

    fn outermost_so_far(&mut self, mut block: Block) -> Block {
        while let Some(up) = self.nodes[block].collapsed_into.expand() {
            let further = self.nodes[up].collapsed_into.expand().unwrap_or(up);
            self.nodes[block].collapsed_into = further.into();
            block = further;
        }
        block
    }

    fn arrange(&mut self, blocks: &[Block]) {
        self.nested.clear();
        self.nested.extend(blocks);
        let mut next_outside = 0;
        for &block in blocks {
            let Node { parent, size, is_header, .. } = self.nodes[block];
            let (depth, next) = match parent.expand() {
                Some(parent) => {
                    let parent = &mut self.nodes[parent];
                    (parent.depth, &mut parent.next_position)
                }
                None => (0, &mut next_outside),
            };
            let position = *next;
            *next += size.max(1);
            let node = &mut self.nodes[block];
            (node.depth, node.position, node.next_position) = (depth + u32::from(is_header), position, position + 1);
            self.nested[position as usize] = block;
        }
    }

    /// The blocks in reverse postorder, except that each loop comes whole before what follows it.
    pub fn nested_order(&self) -> &[Block] {
        &self.nested
    }

    #[inline]
    pub fn position(&self, block: Block) -> u32 {
        self.nodes[block].position
    }

    /// The blocks of a loop and of those in it, in that order.
    pub fn body(&self, header: Block) -> &[Block] {
        let Node { position, size, .. } = self.nodes[header];
        &self.nested[position as usize..][..size as usize]
    }

    #[inline]
    pub fn is_header(&self, block: Block) -> bool {
        self.nodes[block].is_header
    }

    pub fn is_innermost(&self, header: Block) -> bool {
        self.body(header)[1..].iter().all(|&block| !self.is_header(block))
    }

    /// Whether the loop, and each in it, is entered only at its header.
    pub fn is_natural(&self, header: Block) -> bool {
        !self.nodes[header].is_irreducible
    }

    #[inline]
    pub fn innermost(&self, block: Block) -> Option<Block> {
        if self.is_header(block) { Some(block) } else { self.parent(block) }
    }

    /// The loop round the one that `header` heads.
    #[inline]
    pub fn parent(&self, header: Block) -> Option<Block> {
        self.nodes[header].parent.expand()
    }

    /// The loops round `block`, innermost first.
    pub fn nest(&self, block: Block) -> impl Iterator<Item = Block> + '_ {
        std::iter::successors(self.innermost(block), |&header| self.parent(header))
    }

    #[inline]
    pub fn depth(&self, block: Block) -> u32 {
        self.nodes[block].depth
    }

    #[inline]
    pub fn contains(&self, header: Block, block: Block) -> bool {
        let outer = &self.nodes[header];
        self.position(block).wrapping_sub(outer.position) < outer.size
    }
}
