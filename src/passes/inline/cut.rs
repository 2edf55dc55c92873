//! Chooses the part of a body to inline. This is partial inlining.
//!
//! Until a body has had an effect, it can be given up for the call that it replaces, which starts again from the top.
//!
//! ```text
//!     v2 = call fn0(v1)    =>        brif v1 < 2, block2(v1), block1
//!                                block1:
//!                                    v3 = call fn0(v1)
//!                                    jump block2(v3)
//! ```
//!
//! So the slow paths of a body that only computes and loads are never copied, and nor is all that follows a quick return.

use crate::BlockCounts;
use crate::bodies::Body;
use crate::host::{Inspect, Map, Set};
use crate::ir::Part;
use cranelift_codegen::entity::{EntitySet, SecondaryMap};
use cranelift_codegen::ir::{Block, Opcode};

/// A boxed comparison and a return take up to this many instructions, with their constants.
const LARGEST_START: usize = 80;
/// The call does again all that a body had done when it was given up. This much may be lost where that is guessed to be
/// rare, and this much where it is not.
const MOST_WORK_AT_SLOW_PATH: usize = 128;
const MOST_WORK_IN_START: usize = 48;
/// An edge is left out if it was counted in under this share of the calls.
const RARE_SHARE: f64 = 1.0 / 32.0;
/// A start is worth its tests if this share of the counted calls return from it.
const RETURNING_SHARE: f64 = 0.2;

pub(super) struct Cut {
    pub part: Part,
    pub size: usize,
    /// Without the slow paths.
    pub hot_size: usize,
    pub observers: usize,
    pub has_loop: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Share {
    Whole,
    /// All but the slow paths that it can give up at.
    UsualPaths,
    /// The blocks by which it returns at once, with no effect.
    Start,
}

pub(super) struct Cuts {
    whole: Cut,
    usual_paths: Cut,
    start: Option<Cut>,
}

impl Cuts {
    pub fn new(body: &Body, counts: Option<&BlockCounts>) -> Self {
        let cutter = Cutter::new(body, counts);
        let whole = cutter.finish(body.blocks.clone(), Set::default(), true);
        Self { whole, usual_paths: usual_paths(&cutter), start: start(&cutter) }
    }

    pub fn get(&self, share: Share) -> Option<&Cut> {
        match share {
            Share::Whole => Some(&self.whole),
            Share::UsualPaths => Some(&self.usual_paths),
            Share::Start => self.start.as_ref(),
        }
    }
}

struct Cutter<'a> {
    body: &'a Body,
    counts: Option<&'a BlockCounts>,
    edge_counts: Map<(Block, u32), u64>,
    /// The most that is done on a usual way to the end of each block.
    work: SecondaryMap<Block, usize>,
}

fn usual_paths(cutter: &Cutter<'_>) -> Cut {
    let body = cutter.body;
    let (mut blocks, mut exits) = (Vec::new(), Set::default());
    // For each block that is reached, whether some way there has had an effect, or done much.
    let mut after_effect = SecondaryMap::<Block, Option<bool>>::new();
    after_effect[body.blocks[0]] = Some(false);
    for &block in &body.blocks {
        let notes = body.notes[block];
        let Some(was_late) = after_effect[block] else { continue };
        let risks_much = cutter.counts.is_none() && cutter.work[block] > MOST_WORK_AT_SLOW_PATH;
        let is_late = was_late || notes.has_effect || notes.is_header || risks_much;
        blocks.push(block);
        for (slot, to) in (0..).zip(body.func.destination_blocks(block)) {
            // Without an edge, the rest of an irreducible loop might be reached only by coming round.
            if !is_late && cutter.is_rare(block, slot, to) && !cutter.only_traps(to) && !body.has_irreducible_loop {
                exits.insert((block, slot));
            } else {
                after_effect[to] = Some(is_late || after_effect[to] == Some(true));
            }
        }
    }
    cutter.finish(blocks, exits, true)
}

/// `None` if there is no quick return, or it is seldom taken.
fn start(cutter: &Cutter<'_>) -> Option<Cut> {
    let body = cutter.body;
    let mut ways = Vec::new();
    let (mut reached, mut returns) = (EntitySet::new(), EntitySet::new());
    reached.insert(body.blocks[0]);
    for &block in &body.blocks {
        let notes = body.notes[block];
        let is_quick = cutter.work[block] <= MOST_WORK_IN_START || cutter.returns(block);
        if reached.contains(block) && !notes.has_effect && !notes.is_header && is_quick {
            ways.push(block);
            reached.extend(cutter.usual_successors(block));
        }
    }
    for &block in ways.iter().rev() {
        if cutter.returns(block) || cutter.usual_successors(block).any(|to| returns.contains(to)) {
            returns.insert(block);
        }
    }
    ways.retain(|&block| returns.contains(block));
    let mut exits = Set::default();
    for &block in &ways {
        for (slot, to) in (0..).zip(body.func.destination_blocks(block)) {
            if !returns.contains(to) || cutter.is_rare(block, slot, to) {
                exits.insert((block, slot));
            }
        }
    }
    let cut = cutter.finish(ways, exits, false);
    let is_usual = cut.part.exit_count.is_none_or(|count| count <= (1.0 - RETURNING_SHARE) * cutter.calls());
    (cut.size > 0 && cut.size <= LARGEST_START && is_usual).then_some(cut)
}

impl<'a> Cutter<'a> {
    fn new(body: &'a Body, counts: Option<&'a BlockCounts>) -> Self {
        let edges = counts.iter().flat_map(|counts| &counts.edges);
        let edge_counts = edges.map(|&(block, slot, count)| ((block, slot), count)).collect();
        let (cutter, mut work) = (Self { body, counts, edge_counts, work: SecondaryMap::new() }, SecondaryMap::new());
        for &block in &body.blocks {
            work[block] += body.notes[block].work;
            for to in cutter.usual_successors(block) {
                work[to] = usize::max(work[to], work[block]);
            }
        }
        Self { work, ..cutter }
    }

    fn calls(&self) -> f64 {
        self.counts.and_then(|counts| counts.get(self.body.blocks[0])).unwrap_or(1) as f64
    }

    fn is_rare(&self, from: Block, slot: u32, to: Block) -> bool {
        match self.edge_counts.get(&(from, slot)) {
            Some(&count) => (count as f64) < RARE_SHARE * self.calls(),
            None => self.body.notes[to].is_slow,
        }
    }

    fn is_slow(&self, block: Block) -> bool {
        match self.counts.and_then(|counts| counts.get(block)) {
            Some(count) => (count as f64) < RARE_SHARE * self.calls(),
            None => self.body.notes[block].is_slow,
        }
    }

    fn usual_successors(&self, block: Block) -> impl Iterator<Item = Block> + '_ {
        let all = (0..).zip(self.body.func.destination_blocks(block));
        all.filter(move |&(slot, to)| !self.is_rare(block, slot, to)).map(|(_, to)| to)
    }

    fn returns(&self, block: Block) -> bool {
        self.body.func.opcode(self.body.func.terminator(block)) == Opcode::Return
    }

    fn only_traps(&self, block: Block) -> bool {
        self.body.func.opcode(self.body.func.first_inst(block)) == Opcode::Trap
    }

    fn finish(&self, blocks: Vec<Block>, exits: Set<(Block, u32)>, exits_are_rare: bool) -> Cut {
        let (mut size, mut hot_size, mut observers, mut has_loop) = (0, 0, 0, false);
        for &block in &blocks {
            let notes = self.body.notes[block];
            size += notes.size;
            hot_size += if self.is_slow(block) { 0 } else { notes.size };
            observers += notes.observers;
            has_loop |= notes.is_header;
        }
        let taken =
            exits.iter().filter_map(|exit| self.edge_counts.get(exit)).fold(0, |sum, &count| count.saturating_add(sum));
        let exit_count = self.counts.map(|_| taken as f64);
        let slow = blocks.iter().copied().filter(|&block| self.counts.is_none() && self.is_slow(block)).collect();
        Cut { part: Part { blocks, slow, exits, exit_count, exits_are_rare }, size, hot_size, observers, has_loop }
    }
}
