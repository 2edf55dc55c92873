//! A region is the unit of work: a loop without the loops inside it, or a function's body outside its loops.
//!
//! A pass judges each region by that region's own warm instructions, so that no code elsewhere can switch it off.

use super::{Ir, Kind};
use crate::host::Inspect;
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::Block;
use std::fmt;

/// Named by its first block: a loop's header, or the entry.
#[derive(Clone, Copy)]
pub(crate) struct Region {
    pub start: Block,
    pub is_loop: bool,
    /// How many instructions its warm blocks have.
    pub size: usize,
}

impl Ir<'_> {
    /// The start of the block's region.
    #[inline]
    pub fn region_of(&self, block: Block) -> Block {
        self.loops().innermost(block).unwrap_or(self.blocks()[0])
    }

    /// Whether every warm way round the block's region leads through it. `None` if the header has too many edges to tell.
    pub fn is_in_every_iteration(&self, block: Block) -> Option<bool> {
        const MOST_EDGES: usize = 64;
        let header = self.region_of(block);
        if self.incoming(header).len() > MOST_EDGES {
            return None;
        }
        let mut latches = self.back_edges(header).into_iter().map(|edge| self[edge].from);
        Some(latches.all(|latch| self.dominators().dominates(block, latch) || self.heat().is_cold(latch)))
    }

    /// The regions that are not cold, hottest first.
    pub fn regions(&self) -> Vec<Region> {
        let (heat, mut sizes) = (self.heat(), SecondaryMap::<Block, usize>::with_capacity(self.dfg.num_blocks()));
        for &block in self.blocks() {
            if !heat.is_cold(block) {
                sizes[self.region_of(block)] += self.block_size(block);
            }
        }
        self.charge(self.blocks().len());
        let mut regions = Vec::new();
        for &start in self.loops().headers.iter().chain(&self.blocks()[..1]) {
            if !heat.is_cold(start) {
                regions.push(Region { start, is_loop: start != self.blocks()[0], size: sizes[start] });
            }
        }
        regions.sort_by(|a, b| heat.block(b.start).total_cmp(&heat.block(a.start)));
        regions
    }

    /// How many instructions of a kind the warm blocks of each region have.
    pub fn count_by_region(&self, kind: Kind) -> SecondaryMap<Block, usize> {
        let mut counts = SecondaryMap::new();
        for inst in self.unordered(kind) {
            let block = self.block_of(inst);
            if !self.heat().is_cold(block) {
                counts[self.region_of(block)] += 1;
            }
        }
        counts
    }
}

impl fmt::Display for Region {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_loop { write!(f, "the loop at {}", self.start) } else { f.write_str("the code outside loops") }
    }
}
