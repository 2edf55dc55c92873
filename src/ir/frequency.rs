//! How often each block and edge runs, for one run of the function.
//!
//! Flow is pushed along the edges in reverse postorder. Loop depth alone would give both arms of a branch
//! their parent's weight.

use super::odds::TagOdds;
use super::{Edge, Ir, Place, Use};
use crate::host::Inspect;
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::Block;

const ITERATIONS: f64 = 8.0;
const COLD_ODDS: f64 = 1.0 / 1024.0;
/// A counted block is cold when its loop's header runs this many times as often.
const COUNTED_COLD_RATIO: f64 = 32.0;
/// Deep nests and long chains of branches stay within what the arithmetic can tell apart.
const LEAST: f64 = 1e-30;
const MOST: f64 = 1e30;

#[derive(Default)]
pub(crate) struct Frequency {
    blocks: SecondaryMap<Block, f64>,
    cold: SecondaryMap<Block, bool>,
    edges: SecondaryMap<Edge, f64>,
    tags: TagOdds,
}

impl Frequency {
    pub(super) fn compute(&mut self, ir: &Ir<'_>) {
        self.tags.clear();
        self.edges.clear();
        self.edges.resize(ir.num_edges());
        self.blocks.resize(ir.dfg.num_blocks());
        self.cold.resize(ir.dfg.num_blocks());
        for &block in ir.blocks() {
            let (flow, cold) = self.weigh(ir, block);
            self.blocks[block] = flow.clamp(LEAST, MOST);
            self.cold[block] = cold;
            self.tags.enter(ir, block, &self.edges);
            self.share_out(ir, block);
        }
    }

    /// The block's frequency, and whether it is cold.
    fn weigh(&self, ir: &Ir<'_>, block: Block) -> (f64, bool) {
        let (entry, loops) = (ir.blocks()[0], ir.loops());
        if block == entry {
            return (1.0, false);
        }
        let around = self.blocks[loops.parent(block).unwrap_or(entry)];
        if let Some(count) = ir.count(block) {
            let flow = count / ir.count(entry).unwrap_or(1.0).max(1.0);
            return (flow, flow * COUNTED_COLD_RATIO < around);
        }
        let (mut flow, mut only_from_cold) = (0.0, true);
        for &edge in ir.incoming(block) {
            if !ir.retreats(edge) {
                flow += self.edges[edge];
                only_from_cold &= self.cold[ir[edge].from];
            }
        }
        ir.charge(ir.incoming(block).len());
        // Each exit of a loop is guessed alone, so together they can exceed what went in.
        let flow = around.min(flow);
        if loops.is_header(block) {
            // A loop is hot on its own account, however rarely it is entered.
            (flow * ITERATIONS, ir.layout.is_cold(block))
        } else {
            (flow, only_from_cold || ir.is_cold(block))
        }
    }

    fn share_out(&mut self, ir: &Ir<'_>, block: Block) {
        if ir.outgoing(block).len() == 1 {
            self.edges[ir.edge_from(block, 0)] = self.blocks[block];
            return;
        }
        let leaning = self.tags.leaning(ir, block);
        let mut total = 0.0;
        for edge in ir.outgoing(block) {
            self.edges[edge] = self.odds(ir, edge, leaning).max(LEAST);
            total += self.edges[edge];
        }
        for edge in ir.outgoing(block) {
            self.edges[edge] *= self.blocks[block] / total;
        }
    }

    /// The weight of an edge beside the others of its branch, which favours its first edge by `leaning`.
    fn odds(&self, ir: &Ir<'_>, edge: Edge, leaning: f64) -> f64 {
        let (from, to, loops) = (ir[edge].from, ir[edge].to, ir.loops());
        if let (Some(to_count), Some(from_count)) = (ir.count(to), ir.count(from)) {
            self.blocks[from] * to_count.min(from_count) / from_count.max(1.0)
        } else if ir.throws(edge) || ir.is_cold(to) {
            COLD_ODDS
        } else if loops.innermost(from).is_some_and(|header| !loops.contains(header, to)) {
            1.0 / (ITERATIONS - 1.0)
        } else if ir[edge].slot == 0 {
            leaning
        } else {
            1.0
        }
    }

    pub fn block(&self, block: Block) -> f64 {
        self.blocks[block]
    }

    pub fn edge(&self, edge: Edge) -> f64 {
        self.edges[edge]
    }

    pub fn is_cold(&self, block: Block) -> bool {
        self.cold[block]
    }
}

impl Ir<'_> {
    /// How often a use runs. A block argument runs with its edge.
    pub fn frequency_of(&self, user: Use) -> f64 {
        match user.place {
            Place::Argument(edge, _) => self.frequency().edge(edge),
            _ => self.frequency().block(self.block_of(user.inst)),
        }
    }

    /// Whether Cranelift lays the block out of line: it has the mark, or ends in a trap.
    #[inline]
    pub fn is_cold(&self, block: Block) -> bool {
        self.layout.is_cold(block)
            || self.outgoing(block).len() == 0
                && self.opcode(self.terminator(block)) == cranelift_codegen::ir::Opcode::Trap
    }

    /// The hot loop that `block` is a cold part of.
    pub fn hot_loop_round_cold(&self, block: Block) -> Option<Block> {
        let header = self.loops().innermost(block)?;
        (self.frequency().is_cold(block) && !self.frequency().is_cold(header)).then_some(header)
    }
}
