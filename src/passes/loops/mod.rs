//! `loops`: a counted loop gets a copy without its bounds checks, its header loads and its float counter.
//!
//! Cranelift takes no check and no load out of a loop. This is range-check elimination by loop versioning.
//!
//! ```text
//! loop:  i < n? -no-> exit                        len = load a+8
//!        len = load a+8                           end = min(n, len, i + PERIOD)
//!        i < len? -no-> trap       =>      fast:  sum += load a+16+8*i
//!        sum += load a+16+8*i                     ++i != end? -> fast
//!        i += 1                            loop:  as it was, for what is left
//! ```
//!
//! [`crate::analysis::induction`] finds how many iterations are sure to pass the checks, and [`version`] runs those in the copy.
//! It is sound because the original runs every other. [`behind`] then spares any counter a move on its back edge. It costs a
//! few walks of each innermost loop, and the repair of SSA form after those that are copied.

mod behind;

use super::Scratch;
use crate::analysis::induction::CountedLoop;
use crate::analysis::induction::glance::Glance;
use crate::analysis::polls::may_be_poll;
use crate::analysis::work::{CALL_WORK, work_of};
use crate::host::{Inspect, is_call};
use crate::ir::Ir;
use crate::rule::Rule;
use crate::transform::version::{self, Terms, Version, Versions};
use crate::transform::{Allowance, rotate};
use crate::unit::Unit;
use cranelift_codegen::ir::{Inst, Opcode};

/// A comparison and a branch.
const CHECK_WORK: usize = 2;
/// A copy must save one instruction in so many. The constants among them are not counted.
const INSTRUCTIONS_PER_SAVING: usize = 8;
/// A header of more instructions does more than test the counter.
const LARGEST_TEST: usize = 6;

const TOO_LITTLE: &str = "too few of its instructions are checks, loads or conversions that could leave it";

pub(crate) fn run(unit: &mut Unit<'_>, scratch: &mut Scratch) {
    let obstacle = |glance: &mut Glance<'_, '_>| (!glance.has_removable()).then_some(TOO_LITTLE);
    let plans = version::choose(unit, "copied", obstacle, |ir, counted| Ok((terms(ir, counted)?, ())));
    let mut versions = Versions::default();
    for (counted, terms, ()) in &plans {
        if unit.journal.permits() {
            note(unit, counted);
            version::note_terms(unit, counted, *terms);
            let ir = &mut unit.ir;
            let mut version = Version::open(ir, counted, *terms);
            let iterations = version.at(ir).binary_with(Opcode::Iadd, version.last, 1);
            version.scalar_loop(ir, &mut versions, iterations);
            version.close(ir);
        }
    }
    versions.finish(unit, &mut scratch.forwarder);
}

/// Makes up for the test in front of a version, where its original runs only a few iterations; and spares counters their moves.
pub(crate) fn tune_latches(unit: &mut Unit<'_>, scratch: &mut Scratch) {
    let (ir, mut originals) = (&unit.ir, unit.ir.loops().headers.clone());
    // `cold-calls` knows a fast copy by its header.
    originals.retain(|&header| {
        ir.is_versioned(header) && ir.guess(header).is_none() && ir.block_size(header) <= LARGEST_TEST
    });
    if !originals.is_empty() {
        rotate(unit, &mut scratch.forwarder, originals, Allowance::new(&unit.ir, unit.ir.size()));
    }
    behind::run(unit);
}

fn terms(ir: &Ir<'_>, counted: &CountedLoop) -> Result<Terms, &'static str> {
    let (evolution, mut work, mut saved) = (&counted.evolution, 0, 0);
    let polls = polls(ir, counted);
    for &inst in &counted.trace.insts {
        let own = if is_call(ir.opcode(inst)) { CALL_WORK } else { work_of(ir, inst) };
        work += own;
        if counted.decided.contains(&inst) {
            // The copy has a test of its own, and a checkpoint shares the loop's.
            let is_kept = inst == counted.end.check || ir.is_checkpoint(inst) || polls.contains(&inst);
            // An arm may never run, and a short loop would pay for the test in front all the same.
            let is_invariant_in_arm = !counted.trace.is_on_spine(ir.block_of(inst))
                && ir.count(counted.trace.header).is_none()
                && evolution.is_steady(ir.arg(inst, 0));
            if !is_kept && !is_invariant_in_arm {
                saved += CHECK_WORK;
            }
        } else if evolution.is_replaced(ir, inst) && !polls.contains(&inst) {
            saved += own;
        }
    }
    if saved < CHECK_WORK || saved * INSTRUCTIONS_PER_SAVING < work {
        return Err(TOO_LITTLE);
    }
    Ok(Terms {
        fewest: (version::entry_work(counted).div_ceil(saved) + 1) as u64,
        lanes: 1,
        pauses: false,
        size: counted.trace.insts.len(),
    })
}

/// A poll costs next to nothing, and is no reason to repeat it less often. This gives the loads that are only tested, by a
/// branch after which the loop goes on either way, and those branches.
fn polls(ir: &Ir<'_>, counted: &CountedLoop) -> Vec<Inst> {
    let (header, mut polls) = (counted.trace.header, Vec::new());
    for &load in counted.evolution.invariants.hoisted.iter().filter(|&&inst| may_be_poll(ir, header, inst)) {
        let branch = ir.terminator(ir.block_of(load));
        if counted.trace.exits_at(ir, branch).any(|exit| ir.loops().contains(header, ir[exit].to)) {
            polls.extend([load, branch]);
        }
    }
    polls
}

fn note(unit: &mut Unit<'_>, counted: &CountedLoop) {
    let (ir, evolution) = (&unit.ir, &counted.evolution);
    let header = counted.trace.header;
    let checks = counted.decided.len() - 1;
    let hoisted = counted.trace.insts.iter().filter(|&&inst| evolution.invariants.is_hoisted(ir, inst)).count();
    let converted = counted.trace.insts.iter().filter(|&&inst| evolution.converted(ir, inst).is_some()).count();
    for (rule, count) in [(Rule::LoopCheck, checks), (Rule::LoopLoad, hoisted), (Rule::IntegerIndex, converted)] {
        unit.journal.count_many(rule, count);
        unit.journal.at(header).credit(rule, count);
    }
    unit.journal.plans(format_args!(
        "the loop at {header} gets a copy without {checks} checks, {hoisted} loads and {converted} conversions"
    ));
}
