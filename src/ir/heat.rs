//! The one table of heat: how often each edge and block runs, for one run of the function, and how that is known.
//!
//! It is a static profile in the manner of Wu and Larus (1994). Counts, cold marks and the guesses of `cold-blocks` give
//! each branch its odds, and flow is pushed along the edges in reverse postorder. Loop depth alone would give both arms
//! of a branch their parent's weight.

use super::{Edge, Ir, Place, Use};
use crate::host::Inspect;
use cranelift_codegen::entity::{EntitySet, SecondaryMap};
use cranelift_codegen::ir::{Block, Layout, Opcode};

/// The trips of a loop that has no count. Wu and Larus measured that a back edge is taken 88% of the time.
const ITERATIONS: f64 = 8.0;
/// A cold edge must stay colder than the code round its loop, even three loops deep.
const COLD_ODDS: f64 = 1.0 / 1024.0;
/// A counted block is cold when its loop's header runs this many times as often. Saving a dozen values round its call
/// then costs under one instruction in each iteration.
const COUNTED_COLD_RATIO: f64 = 32.0;
/// Deep nests and long chains of branches stay within what the arithmetic can tell apart.
const LEAST: f64 = 1e-30;
const MOST: f64 = 1e30;

/// How a figure is known. A guess allows only what is nearly free when it is wrong.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Basis {
    #[default]
    Guessed,
    /// The front end marked the block cold, or it can only trap.
    Marked,
    Counted,
}

/// What a pass takes a block for, where it has no count.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Guess {
    /// It has a call that its loop can avoid. Nothing says that the loop does.
    AvoidableCall,
    /// It gets Cranelift's cold mark when the passes are done.
    SlowPath,
    /// It heads the copy of a loop that is expected to run in place of the fallback.
    FastCopy,
    /// It chooses between the two, and runs in each iteration of the fallback.
    Gate,
}

/// What is known of a block before any flow is worked out. Cranelift's cold mark is in the layout.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Prior {
    pub count: Option<f64>,
    pub guess: Option<Guess>,
    /// Whether it belongs to a loop that has a fast copy. It is cold if the copy's guesses are right. If they are wrong
    /// it is as hot as ever, so nothing is moved into it, and it is laid out as it was.
    pub is_fallback: bool,
    /// Whether it gets Cranelift's cold mark when the passes are done, only so as to be laid out after the other blocks.
    pub is_aside: bool,
}

#[derive(Clone, Copy, Default)]
struct BlockHeat {
    frequency: f64,
    /// `None` unless the block is cold.
    cold: Option<Basis>,
}

#[derive(Default)]
pub(crate) struct Heat {
    blocks: SecondaryMap<Block, BlockHeat>,
    edges: SecondaryMap<Edge, f64>,
    rare_edges: EntitySet<Edge>,
}

impl Heat {
    pub(super) fn compute(&mut self, ir: &Ir<'_>) {
        self.edges.clear();
        self.rare_edges.clear();
        self.edges.resize(ir.num_edges());
        self.blocks.resize(ir.dfg.num_blocks());
        for &block in ir.blocks() {
            let heat = self.weigh(ir, block);
            self.blocks[block] = BlockHeat { frequency: heat.frequency.clamp(LEAST, MOST), ..heat };
            self.share_out(ir, block);
        }
    }

    fn weigh(&self, ir: &Ir<'_>, block: Block) -> BlockHeat {
        let (entry, loops) = (ir.blocks()[0], ir.loops());
        if block == entry {
            return BlockHeat { frequency: 1.0, cold: None };
        }
        let outer = loops.parent(block).unwrap_or(entry);
        let (around, fallback) = (self.block(outer), ir.is_fallback(block).then_some(Basis::Guessed));
        let counted = ir.count(block).map(|count| count / ir.calls());
        if let Some(frequency) = counted
            && !ir.has_edge_counts()
        {
            let cold = (frequency * COUNTED_COLD_RATIO < around).then_some(Basis::Counted);
            return BlockHeat { frequency, cold: cold.or(fallback) };
        }
        // A block that only cold ones reach is known to be cold as well as the least sure of them.
        let (mut flow, mut inherited, mut is_rarely_chosen) = (0.0, Some(Basis::Counted), true);
        for &edge in ir.incoming(block) {
            let from = ir[edge].from;
            if !ir.retreats(edge) {
                flow += self.edges[edge];
                inherited = if ir.is_fallback(from) { None } else { inherited.min(self.blocks[from].cold) };
                is_rarely_chosen &= self.is_cold(from) || self.is_rare(edge) || loops.depth(from) > loops.depth(block);
            }
        }
        ir.charge(ir.incoming(block).len());
        // Each exit of a loop is guessed alone, so together they can exceed what went in.
        let has_side_entry = counted.is_some() && !loops.is_natural(outer);
        let flow = if has_side_entry { flow } else { around.min(flow) };
        if let Some(counted) = counted {
            // Each arm of an interpreter's dispatch is a small part of the loop, but together they are all of it.
            let frequency = if loops.is_header(block) { counted } else { flow };
            let usual = if self.is_cold(outer) { around.max(1.0) } else { around };
            let cold = (is_rarely_chosen && frequency * COUNTED_COLD_RATIO < usual).then_some(Basis::Counted);
            return BlockHeat { frequency, cold: fallback.or(cold) };
        }
        let own = ir.out_of_line(block).or(fallback);
        if loops.is_header(block) {
            // A loop is hot on its own account, however rarely it is entered.
            BlockHeat { frequency: flow * ITERATIONS, cold: own }
        } else {
            BlockHeat { frequency: flow, cold: own.max(inherited) }
        }
    }

    fn share_out(&mut self, ir: &Ir<'_>, block: Block) {
        if ir.outgoing(block).len() == 1 {
            self.edges[ir.edge_from(block, 0)] = self.block(block);
            return;
        }
        let mut total = 0.0;
        for edge in ir.outgoing(block) {
            self.edges[edge] = self.odds(ir, edge).max(LEAST);
            total += self.edges[edge];
        }
        let rare_below = total / (COUNTED_COLD_RATIO * (ir.outgoing(block).len() as f64 - 1.0));
        for edge in ir.outgoing(block) {
            if ir.edge_count(edge).is_some() && self.edges[edge] < rare_below {
                self.rare_edges.insert(edge);
            }
            self.edges[edge] *= self.block(block) / total;
        }
    }

    /// The weight of an edge beside the others of its branch.
    fn odds(&self, ir: &Ir<'_>, edge: Edge) -> f64 {
        let (from, to, loops) = (ir[edge].from, ir[edge].to, ir.loops());
        if let Some(count) = ir.edge_count(edge) {
            count
        } else if let (Some(to_count), Some(from_count), false) = (ir.count(to), ir.count(from), ir.has_edge_counts()) {
            self.block(from) * to_count.min(from_count) / from_count.max(1.0)
        } else if ir.throws(edge) || ir.is_out_of_line(to) || ir.is_fallback(to) && !ir.is_fallback(from) {
            COLD_ODDS
        } else if loops.innermost(from).is_some_and(|header| !loops.contains(header, to)) {
            1.0 / (ITERATIONS - 1.0)
        } else {
            1.0
        }
    }

    #[inline]
    pub fn block(&self, block: Block) -> f64 {
        self.blocks[block].frequency
    }

    #[inline]
    pub fn edge(&self, edge: Edge) -> f64 {
        self.edges[edge]
    }

    /// Whether the block runs rarely beside the loop or the function round it.
    #[inline]
    pub fn is_cold(&self, block: Block) -> bool {
        self.blocks[block].cold.is_some()
    }

    /// Whether the edge is counted, and all such edges of its branch together are cold.
    #[inline]
    pub fn is_rare(&self, edge: Edge) -> bool {
        self.rare_edges.contains(edge)
    }

    /// Whether it is cold by more than a guess.
    pub fn is_surely_cold(&self, block: Block) -> bool {
        self.blocks[block].cold > Some(Basis::Guessed)
    }
}

impl Ir<'_> {
    /// How often a use runs. A block argument runs with its edge.
    pub fn frequency_of(&self, user: Use) -> f64 {
        match user.place {
            Place::Argument(edge, _) => self.heat().edge(edge),
            _ => self.heat().block(self.block_of(user.inst)),
        }
    }

    /// Whether the block is a warm arm of a branch in a loop, and only a guess says how often it runs.
    pub fn is_guessed_arm(&self, block: Block) -> bool {
        let (heat, header) = (self.heat(), self.loops().innermost(block));
        !heat.is_cold(block)
            && self.count(block).is_none()
            && header.is_some_and(|header| 2.0 * heat.block(block) <= heat.block(header))
    }

    /// The hot loop that `block` is a cold part of.
    pub fn hot_loop_round_cold(&self, block: Block) -> Option<Block> {
        let header = self.loops().innermost(block)?;
        (self.heat().is_cold(block) && !self.heat().is_cold(header)).then_some(header)
    }

    /// Whether Cranelift will lay the block out after the others. Unlike the table, this can be asked between edits.
    #[inline]
    pub fn is_out_of_line(&self, block: Block) -> bool {
        self.out_of_line(block).is_some()
    }

    #[inline]
    fn out_of_line(&self, block: Block) -> Option<Basis> {
        let traps = || self.outgoing(block).len() == 0 && self.data(self.terminator(block)).opcode() == Opcode::Trap;
        if self.layout.is_cold(block) || traps() {
            Some(Basis::Marked)
        } else {
            (self.guess(block) == Some(Guess::SlowPath)).then_some(Basis::Guessed)
        }
    }

    #[inline]
    pub fn guess(&self, block: Block) -> Option<Guess> {
        self.priors[block].guess
    }

    /// Whether nothing but a guess says that the block's call is often avoided.
    pub fn is_guessed_avoidable(&self, block: Block) -> bool {
        self.guess(block) == Some(Guess::AvoidableCall) && self.count(block).is_none()
    }

    #[inline]
    pub fn is_fallback(&self, block: Block) -> bool {
        self.priors[block].is_fallback
    }

    /// Whether one block could be appended to the other, and neither would be taken for hotter or colder than it is.
    pub fn is_marked_alike(&self, a: Block, b: Block) -> bool {
        let is_slow = |block| self.layout.is_cold(block) || self.guess(block) == Some(Guess::SlowPath);
        is_slow(a) == is_slow(b)
            && self.is_fallback(a) == self.is_fallback(b)
            && self.priors[a].is_aside == self.priors[b].is_aside
    }

    pub fn set_guess(&mut self, block: Block, guess: Guess) {
        self.priors[block].guess = Some(guess);
        self.tables.heat.invalidate();
    }

    pub fn set_aside(&mut self, block: Block) {
        self.priors[block].is_aside = true;
    }

    pub fn set_fallback(&mut self, block: Block) {
        self.priors[block] = Prior { is_fallback: true, guess: None, ..self.priors[block] };
        self.tables.heat.invalidate();
    }

    /// Gives the block Cranelift's mark. Any count that it has is from before it became cold.
    pub fn set_cold(&mut self, block: Block) {
        self.func.layout.set_cold(block);
        self.set_count(block, None);
    }

    /// Gives Cranelift's mark to each block of `changed` that lacks it, and takes it off the others. Their counts stay.
    pub fn toggle_marks(&mut self, changed: &EntitySet<Block>) {
        let layout = &mut self.func.layout;
        if changed.iter().all(|block| !layout.is_cold(block)) {
            changed.iter().for_each(|block| layout.set_cold(block));
            return;
        }
        // Cranelift has no call that takes a mark off.
        let old = std::mem::replace(layout, Layout::new());
        for block in old.blocks() {
            layout.append_block(block);
            old.block_insts(block).for_each(|inst| layout.append_inst(inst, block));
            if old.is_cold(block) != changed.contains(block) {
                layout.set_cold(block);
            }
        }
    }

    /// Says that a new block runs when `model` does.
    pub(super) fn copy_heat(&mut self, model: Block, block: Block) {
        if self.layout.is_cold(model) {
            self.func.layout.set_cold(block);
        }
        if self.priors[model] != Prior::default() {
            self.priors[block] = self.priors[model];
        }
    }

    pub(super) fn mark_slow_paths(&mut self) {
        for (block, prior) in self.priors.iter() {
            if prior.guess == Some(Guess::SlowPath) || prior.is_aside {
                self.func.layout.set_cold(block);
            }
        }
    }
}
