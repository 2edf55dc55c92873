//! How often the blocks of one function ran.

use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::Block;

/// How often each block of a function ran, collected from `(block, count)` pairs. See [`Hints`](crate::Hints).
///
/// Counts override cold marks. A block without one is estimated from its predecessors. Wrong counts can make
/// code slower, but never wrong. A [`Profile`](crate::Profile) knows more, since it counts edges.
#[derive(Clone, Default, Debug)]
pub struct BlockCounts {
    blocks: SecondaryMap<Block, Option<u64>>,
    /// A block, a position among its destinations, and that edge's count. Only a profile has these.
    pub(crate) edges: Vec<(Block, u32, u64)>,
}

impl BlockCounts {
    /// The block's count, if it has one.
    pub fn get(&self, block: Block) -> Option<u64> {
        self.blocks[block]
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (Block, u64)> + '_ {
        self.blocks.iter().filter_map(|(block, &count)| Some((block, count?)))
    }

    pub(crate) fn add_to_block(&mut self, block: Block, count: u64) {
        self.blocks[block] = Some(self.blocks[block].unwrap_or(0).saturating_add(count));
    }
}

impl FromIterator<(Block, u64)> for BlockCounts {
    fn from_iter<I: IntoIterator<Item = (Block, u64)>>(counts: I) -> Self {
        let mut blocks = SecondaryMap::new();
        for (block, count) in counts {
            blocks[block] = Some(count);
        }
        Self { blocks, edges: Vec::new() }
    }
}
