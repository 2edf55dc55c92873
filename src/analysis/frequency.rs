//! How often each block and edge runs, for one run of the function.
//!
//! Flow is pushed along the edges in reverse postorder. Loop depth alone would give both arms of a branch
//! their parent's weight.

use super::cfg::{Cfg, EdgeId};
use super::loops::Loops;
use super::tags::Tags;
use crate::BlockCounts;
use crate::clif::Edge;
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{Block, Function};

const ITERATIONS: f64 = 8.0;
const COLD_ODDS: f64 = 1.0 / 1024.0;
/// A counted block is cold when its loop's header runs this many times as often.
const COUNTED_COLD_RATIO: f64 = 32.0;
/// Deep nests and long chains of branches stay within what the arithmetic can tell apart.
const RANGE: (f64, f64) = (1e-30, 1e30);

#[derive(Default)]
pub(crate) struct Frequency {
    blocks: SecondaryMap<Block, f64>,
    cold: SecondaryMap<Block, bool>,
    edges: Vec<f64>,
    tags: Tags,
}

impl Frequency {
    pub fn compute(&mut self, func: &Function, cfg: &Cfg, loops: &Loops, counts: &BlockCounts) {
        self.tags.clear();
        self.edges.clear();
        self.edges.resize(cfg.edges.len(), 0.0);
        let Some(&entry) = cfg.rpo.first() else { return };
        for &block in &cfg.rpo {
            let forward = || cfg.incoming(block).iter().filter(|&&id| !cfg.retreats(cfg.edge(id)));
            let around = loops.parent(block).unwrap_or(entry);
            let (flow, cold) = match counts.get(block) {
                Some(count) => {
                    let flow = count as f64 / counts.get(entry).unwrap_or(1).max(1) as f64;
                    (flow, block != entry && flow * COUNTED_COLD_RATIO < self.blocks[around])
                }
                None if block == entry => (1.0, false),
                None => {
                    // Each exit of a loop is guessed alone, so together they can exceed what went in.
                    let flow = forward().map(|&id| self.edge(id)).sum::<f64>().min(self.blocks[around]);
                    let only_from_cold = forward().all(|&id| self.cold[cfg.edge(id).from]);
                    // A loop is hot on its own account, however rarely it is entered.
                    match loops.is_header(block) {
                        true => (flow * ITERATIONS, func.layout.is_cold(block)),
                        false => (flow, only_from_cold || func.is_effectively_cold(block)),
                    }
                }
            };
            self.blocks[block] = flow.clamp(RANGE.0, RANGE.1);
            self.cold[block] = cold;
            self.tags.enter(func, cfg, block, &self.edges);
            let outgoing = cfg.outgoing(block);
            let shares = &mut self.edges[outgoing.start as usize..outgoing.end as usize];
            let leaning = self.tags.leaning(func, cfg, loops, block);
            for (share, id) in shares.iter_mut().zip(outgoing) {
                *share = odds(func, loops, counts, cfg.edge(id), (flow, leaning)).max(RANGE.0);
            }
            let scale = self.blocks[block] / shares.iter().sum::<f64>();
            shares.iter_mut().for_each(|share| *share *= scale);
        }
    }

    pub fn block(&self, block: Block) -> f64 {
        self.blocks[block]
    }

    pub fn edge(&self, id: EdgeId) -> f64 {
        self.edges[id as usize]
    }

    pub fn is_cold(&self, block: Block) -> bool {
        self.cold[block]
    }

    /// The hot loop that `block` is a cold part of.
    pub fn hot_loop_round_cold(&self, loops: &Loops, block: Block) -> Option<Block> {
        loops.innermost(block).filter(|&header| self.cold[block] && !self.cold[header])
    }
}

/// The weight of an edge beside the others of its branch, whose block runs `flow` times and favours its
/// first edge by `leaning`.
fn odds(func: &Function, loops: &Loops, counts: &BlockCounts, edge: Edge, (flow, leaning): (f64, f64)) -> f64 {
    if let (Some(to), Some(from)) = (counts.get(edge.to), counts.get(edge.from)) {
        return flow * to.min(from) as f64 / from.max(1) as f64;
    }
    let exits = loops.innermost(edge.from).is_some_and(|header| !loops.contains(header, edge.to));
    match (edge.throws(func) || func.is_effectively_cold(edge.to), exits) {
        (true, _) => COLD_ODDS,
        (false, true) => 1.0 / (ITERATIONS - 1.0),
        (false, false) if edge.slot == 0 => leaning,
        (false, false) => 1.0,
    }
}
