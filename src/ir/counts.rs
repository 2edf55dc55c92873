//! Keeps a profile's counts true through edits.
//!
//! An edge's count is read only beside the others of its branch, as its odds, and those survive copying, threading and folding.
//! The [table of heat](super::heat) works the blocks out from them. It reads a block's own count only at a loop's header, or
//! where no edge is counted.

use super::{Edge, Ir};
use crate::BlockCounts;
use cranelift_codegen::ir::Block;

impl Ir<'_> {
    /// `place` says which block of this function each counted one is. Their counts are multiplied by `scale`.
    pub(super) fn take_counts(&mut self, counts: &BlockCounts, place: impl Fn(Block) -> Option<Block>, scale: f64) {
        for (block, count) in counts.iter() {
            if let Some(block) = place(block) {
                self.priors[block].count = Some(count as f64 * scale);
            }
        }
        for &(block, slot, count) in &counts.edges {
            if let Some(edge) = place(block).and_then(|block| self.outgoing(block).nth(slot as usize)) {
                self.edge_counts[edge] = Some(count as f64);
            }
        }
    }

    /// `None` if only guesses are known of the block.
    #[inline]
    pub fn count(&self, block: Block) -> Option<f64> {
        self.priors[block].count
    }

    #[inline]
    pub fn edge_count(&self, edge: Edge) -> Option<f64> {
        self.edge_counts[edge]
    }

    #[inline]
    pub fn has_edge_counts(&self) -> bool {
        !self.edge_counts.is_empty()
    }

    /// What the table of heat takes for one run of the function.
    pub fn calls(&self) -> f64 {
        self.count(self.entry()).unwrap_or(1.0).max(1.0)
    }

    /// How many times a loop's header runs for each entry, if that is counted.
    pub fn counted_trips(&self, header: Block) -> Option<f64> {
        self.count(header)?;
        let entries = self.incoming(header).iter().filter(|&&edge| !self.retreats(edge));
        Some(self.heat().block(header) / entries.map(|&edge| self.heat().edge(edge)).sum::<f64>())
    }

    pub fn set_count(&mut self, block: Block, count: Option<f64>) {
        self.priors[block].count = count;
        self.tables.heat.invalidate();
    }

    /// Gives counts to an edge of a new `brif`, and to its other arm.
    pub fn set_odds(&mut self, edge: Edge, own: f64, other: f64) {
        let other_arm = self.other_arm(edge).expect("it is a `brif`");
        (self.edge_counts[edge], self.edge_counts[other_arm]) = (Some(own), Some(other));
        self.tables.heat.invalidate();
    }

    /// The two blocks end in the same branch.
    pub(super) fn copy_edge_counts(&mut self, model: Block, block: Block) {
        if self.has_edge_counts() {
            for (original, copy) in self.outgoing(model).zip(self.outgoing(block)) {
                self.edge_counts[copy] = self.edge_counts[original];
            }
        }
    }

    pub(super) fn swap_edge_counts(&mut self, a: Edge, b: Edge) {
        if self.has_edge_counts() {
            (self.edge_counts[a], self.edge_counts[b]) = (self.edge_counts[b], self.edge_counts[a]);
        }
    }

    /// How often each block runs, as the function stands.
    pub fn block_counts(&self) -> BlockCounts {
        self.blocks().iter().map(|&block| (block, (self.heat().block(block) * self.calls()).round() as u64)).collect()
    }
}
