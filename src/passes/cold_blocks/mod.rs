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
//! This is static branch prediction (Ball and Larus, 1993), and it writes to the table of heat. An error path gets the
//! mark at once. A call behind a tag test is guessed to be a slow path, and so is a poll, and what only
//! such blocks reach. Any other call that a loop can avoid is only noted: floats may be saved round it, which costs about
//! what their spills did, but none changes bank on its account.
//!
//! It is sound because a mark changes no behaviour. The embedder's marks stay, and a block that has a count is never
//! guessed at: [`counted`] marks it. It costs one look at each block, and a bounded look round each call.

mod counted;

pub(crate) use counted::follow_counts;

use crate::analysis::slow_paths::{Evidence, Judge, passes_error_on};
use crate::host::{Inspect, is_call};
use crate::ir::Guess;
use crate::rule::Rule;
use crate::summary;
use crate::unit::Unit;
use cranelift_codegen::entity::{EntitySet, SecondaryMap};
use cranelift_codegen::ir::{Block, Function, Inst, Opcode};

/// Saving round avoidable calls paid in loops with this many, and lost in those with more.
const MOST_AVOIDABLE_CALLS: u32 = 2;

#[derive(PartialEq)]
enum Certainty {
    Sure,
    /// It is treated as sure, but a user may know better.
    Firm,
    Guessed,
}

pub(crate) fn run(unit: &mut Unit<'_>) {
    mark_error_paths(unit);
    let (calls, mut avoidable) = (unit.target.calls(&unit.ir), Vec::new());
    for (block, evidence) in Judge::new(&unit.ir, &calls).verdicts() {
        match evidence {
            Evidence::TagTest => {
                mark(unit, block, Certainty::Guessed, "its call is behind a tag test or an overflow check")
            }
            Evidence::Poll => mark(unit, block, Certainty::Guessed, "its call answers a poll"),
            Evidence::FailedCheck => mark(unit, block, Certainty::Firm, "its call answers a failed check"),
            Evidence::Weak => avoidable.push(block),
        }
    }
    mark_exits(unit);
    mark_what_only_cold_blocks_reach(unit);
    note_avoidable_calls(unit, &calls, &avoidable);
    counted::note_avoidable_calls(&mut unit.ir, &calls);
}

fn mark(unit: &mut Unit<'_>, block: Block, certainty: Certainty, reason: &str) {
    if unit.ir.is_out_of_line(block) || unit.ir.count(block).is_some() || !unit.journal.permits() {
        return;
    }
    match certainty {
        Certainty::Sure | Certainty::Firm => unit.ir.set_cold(block),
        Certainty::Guessed => unit.ir.set_guess(block, Guess::SlowPath),
    }
    unit.journal.did(Rule::MarkCold, format_args!("{block} is taken for cold: {reason}"));
    let func: &Function = &unit.ir;
    if certainty == Certainty::Firm || certainty == Certainty::Guessed && !unit.ir.is_relay(block) {
        unit.journal.at(block).note(|| {
            let mut calls = func.layout.block_insts(block).filter(|&inst| is_call(func.opcode(inst)));
            summary::Kind::Rare(calls.next().map(|call| summary::callee_name(func, call, &unit.options.symbols)))
        });
    }
}

/// Marks the arms that can only end in a trap, where the branch has another arm that need not.
fn mark_error_paths(unit: &mut Unit<'_>) {
    let mut trapping = EntitySet::new();
    for &block in unit.ir.blocks().iter().rev() {
        let mut successors = unit.ir.successors(block).peekable();
        let must_trap = match successors.peek() {
            Some(_) => successors.all(|successor| trapping.contains(successor)),
            None => unit.ir.opcode(unit.ir.terminator(block)) == Opcode::Trap,
        };
        if must_trap {
            trapping.insert(block);
        }
    }
    for block in trapping.iter() {
        if block != unit.ir.entry() && unit.ir.predecessors(block).all(|from| !trapping.contains(from)) {
            mark(unit, block, Certainty::Sure, "it leads only to a trap");
        }
    }
}

/// Marks the empty blocks on the way to a slow path, and the returns that pass an error on.
fn mark_exits(unit: &mut Unit<'_>) {
    for index in 1..unit.ir.blocks().len() {
        let (ir, block) = (&unit.ir, unit.ir.blocks()[index]);
        if ir.is_relay(block)
            && ir.successors(block).all(|to| ir.is_out_of_line(to))
            && ir.predecessors(block).all(|from| ir.outgoing(from).len() > 1)
        {
            mark(unit, block, Certainty::Guessed, "it leads only to a slow path");
        } else if passes_error_on(ir, block) {
            mark(unit, block, Certainty::Guessed, "it passes on an error from a call");
        }
    }
}

/// A loop is hot on its own account, however rarely it is entered.
fn mark_what_only_cold_blocks_reach(unit: &mut Unit<'_>) {
    for index in 1..unit.ir.blocks().len() {
        let (ir, block) = (&unit.ir, unit.ir.blocks()[index]);
        if ir.loops().is_header(block) {
            continue;
        }
        if ir.predecessors(block).all(|from| ir.is_out_of_line(from) && ir.count(from).is_none()) {
            let is_sure = ir.predecessors(block).all(|from| ir.layout.is_cold(from));
            mark(unit, block, if is_sure { Certainty::Sure } else { Certainty::Guessed }, "only cold blocks reach it");
        } else if ir.incoming(block).iter().all(|&edge| ir.throws(edge)) {
            mark(unit, block, Certainty::Sure, "it handles an exception");
        }
    }
}

fn note_avoidable_calls(unit: &mut Unit<'_>, calls: &[Inst], avoidable: &[Block]) {
    let mut warm_calls = SecondaryMap::<Block, u32>::new();
    for &call in calls {
        let block = unit.ir.block_of(call);
        if let Some(header) = unit.ir.loops().innermost(block)
            && !unit.ir.is_out_of_line(block)
        {
            warm_calls[header] += 1;
        }
    }
    for &block in avoidable {
        if let Some(header) = unit.ir.loops().innermost(block)
            && warm_calls[header] <= MOST_AVOIDABLE_CALLS
            && unit.ir.count(block).is_none()
            && !unit.ir.is_out_of_line(block)
        {
            unit.ir.set_guess(block, Guess::AvoidableCall);
            unit.journal.declined(format_args!(
                "{block} is not taken for cold, though its loop can avoid its call: no tag test guards it"
            ));
        }
    }
}
