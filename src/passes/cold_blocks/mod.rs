//! `cold-blocks`: finds the slow paths that nobody marked.
//!
//! Most front ends set no cold mark. Then a slow call that never runs looks as likely as the fast path beside it,
//! and keeps every float of the loop out of the registers.
//!
//! ```text
//!     v2 = icmp ult v1, 0xfff9_0000_0000_0000
//!     brif v2, block1, block2
//! block1:
//!     ... fadd ...
//! block2:                                        =>    block2 cold:
//!     v3 = call fn0(v1)                                    v3 = call fn0(v1)
//! ```
//!
//! Evidence comes in two grades. An error path, a poll, or a call behind a tag test gets the mark, and so does what
//! only such blocks reach. Any other call that a loop can avoid is only noted as unlikely: values may be saved round
//! it, which costs no more than the spill did, but none changes bank on its account.
//!
//! It is sound because a mark changes no behaviour. The embedder's marks stay, and a block that has a count is never
//! guessed at. It costs one look at each block, and a bounded look round each call.

mod evidence;

use crate::clif::Inspect;
use crate::rule::Rule;
use crate::unit::Unit;
use cranelift_codegen::entity::{EntitySet, SecondaryMap};
use cranelift_codegen::ir::{Block, Opcode};
use evidence::{Evidence, Judge};

/// Saving round unlikely calls paid in loops with this many, and lost in those with more.
const MOST_UNLIKELY_CALLS: u32 = 2;

pub(super) fn run(unit: &mut Unit<'_>) {
    unit.need_uses();
    unit.need_loops();
    mark_error_paths(unit);
    let unlikely = mark_slow_calls(unit);
    mark_what_only_cold_blocks_reach(unit);
    note_unlikely_calls(unit, &unlikely);
}

fn mark(unit: &mut Unit<'_>, block: Block, reason: &str) {
    if !unit.func.is_effectively_cold(block) && unit.hints.counts.get(block).is_none() {
        unit.func.layout.set_cold(block);
        unit.cold_marks_changed();
        unit.journal.did(Rule::MarkCold, format_args!("{block} is taken for cold: {reason}"));
    }
}

/// Marks the arms that can only end in a trap, where the branch has another arm that need not.
fn mark_error_paths(unit: &mut Unit<'_>) {
    let mut doomed = EntitySet::new();
    for &block in unit.cfg.rpo.iter().rev() {
        let mut successors = unit.cfg.outgoing(block).map(|id| unit.cfg.edge(id).to).peekable();
        let is_doomed = match successors.peek() {
            Some(_) => successors.all(|successor| doomed.contains(successor)),
            None => unit.func.opcode(unit.func.terminator(block)) == Opcode::Trap,
        };
        if is_doomed {
            doomed.insert(block);
        }
    }
    for block in doomed.iter() {
        let mut edges = unit.cfg.edges_into(block).peekable();
        if edges.peek().is_some() && edges.all(|edge| !doomed.contains(edge.from)) {
            drop(edges);
            mark(unit, block, "it leads only to a trap");
        }
    }
}

/// Returns the blocks against which the evidence is weak.
fn mark_slow_calls(unit: &mut Unit<'_>) -> Vec<Block> {
    let judge = Judge::new(unit);
    let verdicts = judge.verdicts();
    let mut unlikely = Vec::new();
    for (block, evidence) in verdicts {
        match evidence {
            Evidence::Strong(reason) => mark(unit, block, reason),
            Evidence::Weak => unlikely.push(block),
        }
    }
    unlikely
}

/// A loop is hot on its own account, however rarely it is entered.
fn mark_what_only_cold_blocks_reach(unit: &mut Unit<'_>) {
    for index in 1..unit.cfg.rpo.len() {
        let (func, block) = (&*unit.func, unit.cfg.rpo[index]);
        if unit.loops.is_header(block) {
            continue;
        }
        let is_counted = |block| unit.hints.counts.get(block).is_some();
        if unit.cfg.edges_into(block).all(|edge| func.layout.is_cold(edge.from) && !is_counted(edge.from)) {
            mark(unit, block, "only cold blocks reach it");
        } else if unit.cfg.edges_into(block).all(|edge| edge.throws(func)) {
            mark(unit, block, "it handles an exception");
        }
    }
}

fn note_unlikely_calls(unit: &mut Unit<'_>, unlikely: &[Block]) {
    let mut warm_calls = SecondaryMap::<Block, u32>::new();
    for &call in &unit.uses.calls {
        let block = unit.func.block_of(call);
        if let Some(header) = unit.loops.innermost(block)
            && !unit.func.is_effectively_cold(block)
        {
            warm_calls[header] += 1;
        }
    }
    for &block in unlikely {
        if let Some(header) = unit.loops.innermost(block)
            && warm_calls[header] <= MOST_UNLIKELY_CALLS
            && unit.hints.counts.get(block).is_none()
        {
            unit.unlikely.insert(block);
            unit.journal.declined(format_args!(
                "{block} is not taken for cold, though its loop can avoid its call: no tag test or poll guards it"
            ));
        }
    }
}
