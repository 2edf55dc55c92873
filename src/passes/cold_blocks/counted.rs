//! Cold marks from a profile. Cranelift emits marked blocks last, so they choose the order of blocks too.

use crate::host::Inspect;
use crate::ir::{Edge, Guess, Ir};
use crate::journal::Journal;
use crate::rule::Rule;
use cranelift_codegen::entity::{EntitySet, SecondaryMap};
use cranelift_codegen::ir::{Block, Inst};

/// An arm that is laid out after the rest takes two jumps, and one that is in the way makes the other arm take one. So they
/// break even at a third.
const UNLIKELY: f64 = 0.2;
/// Saves round a call cost what spills in each iteration would, if the call is made this often.
const AVOIDABLE_SHARE: f64 = 0.75;
/// How many loops `--explain` gives counts for.
const LOOPS_SHOWN: usize = 5;

/// Gives the mark to the counted blocks that are cold or unlikely, and takes it off the others. `ir` may be an outline.
pub(crate) fn follow_counts(ir: &mut Ir<'_>, journal: &mut Journal) {
    let (heat, loops) = (ir.heat(), ir.loops());
    let (mut out_of_line, mut changed) = (EntitySet::new(), EntitySet::new());
    for &block in &ir.blocks()[1..] {
        let is_unlikely = |&edge: &Edge| {
            let from = ir[edge].from;
            let is_choice = ir.outgoing(from).len() == 2 && loops.depth(from) == loops.depth(block);
            out_of_line.contains(from) || is_choice && heat.edge(edge) < UNLIKELY * heat.block(from)
        };
        // Many unlikely ways in can add up to the usual one.
        let is_aside = || heat.block(block) < UNLIKELY * heat.block(ir.region_of(block));
        let is_counted = ir.count(block).is_some();
        let wants_mark = match is_counted {
            true => heat.is_cold(block) || is_aside() && ir.incoming(block).iter().all(is_unlikely),
            false => ir.is_out_of_line(block),
        };
        if wants_mark {
            out_of_line.insert(block);
        }
        if is_counted && wants_mark != ir.layout.is_cold(block) {
            changed.insert(block);
        }
    }
    if journal.is_read() {
        explain_loops(ir, journal);
    }
    if changed.is_empty() || !journal.permits() {
        return;
    }
    let unmarked = changed.iter().filter(|&block| ir.layout.is_cold(block)).count();
    let marked = changed.iter().count() - unmarked;
    journal.plans(format_args!("by their counts, {marked} blocks get the cold mark, and {unmarked} lose it"));
    journal.count_many(Rule::MarkCold, marked + unmarked);
    ir.toggle_marks(&changed);
}

fn explain_loops(ir: &Ir<'_>, journal: &mut Journal) {
    let loops = ir.regions().into_iter().filter(|region| region.is_loop && ir.count(region.start).is_some());
    for region in loops.take(LOOPS_SHOWN) {
        let count = ir.heat().block(region.start) * ir.calls();
        journal.counted(format_args!("{region} is hot: it ran {count:.0} iterations"));
    }
}

/// Notes the warm calls that most iterations of their loop go round.
pub(super) fn note_avoidable_calls(ir: &mut Ir<'_>, calls: &[Inst]) {
    if !ir.has_edge_counts() {
        return;
    }
    let mut made = SecondaryMap::<Block, f64>::new();
    for &call in calls {
        made[ir.region_of(ir.block_of(call))] += ir.heat().block(ir.block_of(call));
    }
    let mut blocks: Vec<Block> = calls.iter().map(|&call| ir.block_of(call)).collect();
    blocks.retain(|&block| {
        let is_seldom = |header| made[header] <= AVOIDABLE_SHARE * ir.heat().block(header);
        ir.count(block).is_some() && !ir.heat().is_cold(block) && ir.loops().innermost(block).is_some_and(is_seldom)
    });
    for block in blocks {
        ir.set_guess(block, Guess::AvoidableCall);
    }
}
