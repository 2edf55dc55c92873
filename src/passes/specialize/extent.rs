//! Divides a function into the parts that can each get one copy. Each has a single entry.
//!
//! A loop that tests tags is copied whole, unless it holds another that does, or makes a call that is no slow path. The rest
//! falls into acyclic stretches, from one loop's header or exit to the next. A stretch's copy and its original share the code on
//! either side, so the code after a side exit is fast again from the next of those.

use crate::analysis::tag_tests::is_behind_tag_test;
use crate::host::Inspect;
use crate::ir::{Edge, Ir, Kind};
use crate::transform::Copier;
use cranelift_codegen::entity::{EntitySet, SecondaryMap};
use cranelift_codegen::ir::Block;
use cranelift_codegen::packed_option::PackedOption;
use std::fmt;

/// A stretch that runs once for so many iterations of the function's hottest loop is not worth compiling twice.
const COLDEST: f64 = 32.0;

pub(super) struct Extents {
    /// For each block, the start of its extent.
    starts: SecondaryMap<Block, PackedOption<Block>>,
    /// Those with a tag test in front of a slow path, hottest first.
    parts: Vec<Part>,
}

struct Part {
    blocks: Vec<Block>,
    is_loop: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Extent<'a> {
    starts: &'a SecondaryMap<Block, PackedOption<Block>>,
    /// Each comes after those that dominate it.
    pub blocks: &'a [Block],
    pub start: Block,
    pub is_loop: bool,
}

impl Extents {
    pub fn new(ir: &Ir<'_>) -> Self {
        let mut extents = Self { starts: SecondaryMap::new(), parts: Vec::new() };
        let slow_paths = slow_paths(ir);
        if slow_paths.is_empty() {
            return extents;
        }
        let calls = ir.count_by_region(Kind::Call);
        for header in innermost_loops(ir, &slow_paths).iter() {
            let blocks = ir.loops().body(header).to_vec();
            if calls[header] > 0 {
                continue;
            }
            for &block in &blocks {
                extents.starts[block] = header.into();
            }
            extents.parts.push(Part { blocks, is_loop: true });
        }
        extents.add_stretches(ir, &slow_paths);
        let heat = |part: &Part| ir.heat().block(part.blocks[0]);
        extents.parts.sort_by(|a, b| heat(b).total_cmp(&heat(a)));
        extents
    }

    fn add_stretches(&mut self, ir: &Ir<'_>, slow_paths: &[Block]) {
        let mut members = SecondaryMap::<Block, Vec<Block>>::new();
        for &block in ir.blocks() {
            if self.starts[block].is_some() {
                continue;
            }
            let mut earlier = ir.predecessors(block).map(|from| self.starts[from].expand());
            let start = match earlier.next().flatten() {
                Some(start)
                    if earlier.all(|other| other == Some(start))
                        && !members[start].is_empty()
                        && ir.region_of(start) == ir.region_of(block)
                        && !is_dead_end(ir, block) =>
                {
                    start
                }
                _ => block,
            };
            drop(earlier);
            self.starts[block] = start.into();
            members[start].push(block);
        }
        let hottest = ir.regions().first().map_or(1.0, |region| ir.heat().block(region.start));
        for &block in slow_paths {
            let start = self.starts[block].expect("every block has an extent");
            let blocks = std::mem::take(&mut members[start]);
            if !blocks.is_empty() && !ir.heat().is_cold(start) && ir.heat().block(start) * COLDEST > hottest {
                self.parts.push(Part { blocks, is_loop: false });
            }
        }
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = Extent<'_>> {
        self.parts.iter().map(|Part { blocks, is_loop }| Extent {
            starts: &self.starts,
            blocks,
            start: blocks[0],
            is_loop: *is_loop,
        })
    }
}

impl Extent<'_> {
    pub fn contains(self, block: Block) -> bool {
        self.starts[block].expand() == Some(self.start)
    }

    pub fn can_be_copied(self, ir: &Ir<'_>) -> bool {
        if self.is_loop { Copier::can_copy_loop(ir, self.start) } else { !ir.is_pinned(self.start) }
    }

    /// Whether a copy of the edge can stay in the copy. A stretch's first block is not its own to come round to.
    pub fn keeps(self, ir: &Ir<'_>, edge: Edge) -> bool {
        self.contains(ir[edge].to) && (self.is_loop || ir[edge].to != self.start)
    }
}

pub(super) fn describe(start: Block, is_loop: bool) -> impl fmt::Display {
    fmt::from_fn(move |f| write!(f, "{} {start}", if is_loop { "the loop at" } else { "the code from" }))
}

/// A copy can share such a block with its original.
pub(super) fn is_dead_end(ir: &Ir<'_>, block: Block) -> bool {
    ir.outgoing(block).len() == 0 && ir.is_out_of_line(block)
}

/// The cold blocks of warm regions that a tag test leads to.
fn slow_paths(ir: &Ir<'_>) -> Vec<Block> {
    // An arm that was counted needs no call to be known for rare.
    let counted = ir.blocks().iter().copied().filter(|&block| ir.count(block).is_some());
    let mut blocks: Vec<Block> = ir.unordered(Kind::Call).map(|call| ir.block_of(call)).chain(counted).collect();
    let heat = ir.heat();
    blocks.retain(|&block| heat.is_cold(block) && !heat.is_cold(ir.region_of(block)));
    blocks.sort_unstable();
    blocks.dedup();
    blocks.retain(|&block| is_behind_tag_test(ir, block));
    blocks
}

/// The loops with one of these slow paths, and no such loop inside them.
fn innermost_loops(ir: &Ir<'_>, slow_paths: &[Block]) -> EntitySet<Block> {
    let (loops, mut has_test) = (ir.loops(), EntitySet::new());
    has_test.extend(slow_paths.iter().filter_map(|&block| loops.innermost(block)));
    let (mut chosen, mut holds_another) = (EntitySet::new(), EntitySet::new());
    for &header in loops.headers.iter().rev() {
        if has_test.contains(header) && !holds_another.contains(header) {
            chosen.insert(header);
        }
        if has_test.contains(header) || holds_another.contains(header) {
            holds_another.extend(loops.parent(header));
        }
    }
    chosen
}
