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

use crate::host::Inspect;
use crate::rule::Rule;
use crate::unit::Unit;
use cranelift_codegen::entity::{EntitySet, SecondaryMap};
use cranelift_codegen::ir::{Block, Inst, Opcode};
use evidence::{Evidence, Judge};

/// Saving round unlikely calls paid in loops with this many, and lost in those with more.
const MOST_UNLIKELY_CALLS: u32 = 2;

pub(crate) fn run(unit: &mut Unit<'_>) {
    mark_error_paths(unit);
    let calls = unit.target.calls(&unit.ir);
    let unlikely = mark_slow_calls(unit, &calls);
    mark_what_only_cold_blocks_reach(unit);
    note_unlikely_calls(unit, &calls, &unlikely);
}

fn mark(unit: &mut Unit<'_>, block: Block, reason: &str) {
    if !unit.ir.is_cold(block) && unit.ir.count(block).is_none() && unit.journal.permits() {
        unit.ir.set_cold(block);
        unit.journal.did(Rule::MarkCold, format_args!("{block} is taken for cold: {reason}"));
    }
}

/// Marks the arms that can only end in a trap, where the branch has another arm that need not.
fn mark_error_paths(unit: &mut Unit<'_>) {
    let mut doomed = EntitySet::new();
    for &block in unit.ir.blocks().iter().rev() {
        let mut successors = unit.ir.outgoing(block).map(|id| unit.ir[id].to).peekable();
        let is_doomed = match successors.peek() {
            Some(_) => successors.all(|successor| doomed.contains(successor)),
            None => unit.ir.opcode(unit.ir.terminator(block)) == Opcode::Trap,
        };
        if is_doomed {
            doomed.insert(block);
        }
    }
    for block in doomed.iter() {
        if block != unit.ir.entry() && unit.ir.predecessors(block).all(|from| !doomed.contains(from)) {
            mark(unit, block, "it leads only to a trap");
        }
    }
}

/// Returns the blocks against which the evidence is weak.
fn mark_slow_calls(unit: &mut Unit<'_>, calls: &[Inst]) -> Vec<Block> {
    let judge = Judge::new(&unit.ir, calls);
    let verdicts = judge.verdicts();
    let mut unlikely = Vec::new();
    for (block, evidence) in verdicts {
        match evidence {
            Evidence::TagTest => {
                unit.tag_tests += 1;
                mark(unit, block, "its call is behind a tag test or an overflow check");
            }
            Evidence::Poll => mark(unit, block, "its call answers a poll"),
            Evidence::Weak => unlikely.push(block),
        }
    }
    unlikely
}

/// A loop is hot on its own account, however rarely it is entered.
fn mark_what_only_cold_blocks_reach(unit: &mut Unit<'_>) {
    for index in 1..unit.ir.blocks().len() {
        let (ir, block) = (&unit.ir, unit.ir.blocks()[index]);
        if unit.ir.loops().is_header(block) {
            continue;
        }
        let is_counted = |block| unit.ir.count(block).is_some();
        if ir.predecessors(block).all(|from| ir.layout.is_cold(from) && !is_counted(from)) {
            mark(unit, block, "only cold blocks reach it");
        } else if ir.incoming(block).iter().all(|&edge| ir.throws(edge)) {
            mark(unit, block, "it handles an exception");
        }
    }
}

fn note_unlikely_calls(unit: &mut Unit<'_>, calls: &[Inst], unlikely: &[Block]) {
    let mut warm_calls = SecondaryMap::<Block, u32>::new();
    for &call in calls {
        let block = unit.ir.block_of(call);
        if let Some(header) = unit.ir.loops().innermost(block)
            && !unit.ir.is_cold(block)
        {
            warm_calls[header] += 1;
        }
    }
    for &block in unlikely {
        if let Some(header) = unit.ir.loops().innermost(block)
            && warm_calls[header] <= MOST_UNLIKELY_CALLS
            && unit.ir.count(block).is_none()
        {
            unit.ir.set_unlikely(block);
            unit.journal.declined(format_args!(
                "{block} is not taken for cold, though its loop can avoid its call: no tag test or poll guards it"
            ));
        }
    }
}
