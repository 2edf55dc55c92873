//! Profiles.

use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::Block;

/// How often each block of a function ran, collected from `(block, count)` pairs. See [`Hints`](crate::Hints).
///
/// Counts override cold marks. A block without one is estimated from its predecessors. Wrong counts can make
/// code slower, but never wrong.
#[derive(Clone, Default, Debug)]
pub struct BlockCounts(SecondaryMap<Block, Option<u64>>);

impl BlockCounts {
    pub(crate) fn iter(&self) -> impl Iterator<Item = (Block, u64)> + '_ {
        self.0.iter().filter_map(|(block, &count)| Some((block, count?)))
    }
}

impl FromIterator<(Block, u64)> for BlockCounts {
    fn from_iter<I: IntoIterator<Item = (Block, u64)>>(counts: I) -> Self {
        let mut map = SecondaryMap::new();
        for (block, count) in counts {
            map[block] = Some(count);
        }
        Self(map)
    }
}
