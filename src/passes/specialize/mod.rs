//! `specialize`: a fast copy of the code that tests tags, with side exits into the original.
//!
//! In a baseline JIT every operation tests its operands and then merges with a slow path, after which nothing is known.
//! In a copy that slow paths only leave, each tag is tested once, and `retype` finds plain float webs. This is type
//! speculation by loop versioning, and the copy is a superblock.
//!
//! ```text
//! loop:  x is a float? -no-> call ..       entry: x is a float? --no--> loop    ; as it was, and it
//!        y = x * x  <-------'        =>    fast:  y = x * x                     ; comes round to entry
//!        y is a float? -no-> call ..              x = y + y
//!        x = y + y  <-------'                     jump fast
//! ```
//!
//! Each [`extent`], a loop or a stretch of other code, is copied by itself. [`trace`] chooses the path through its [`sites`], by
//! counts or [`evidence`], and a [`class`] for the values that it tests. [`plan`] places the guards that establish each class,
//! and proves which tests they decide. [`build`] makes the copy, without those. The original is the *fallback*: no later pass
//! tunes it, so a wrong guess runs much as the input did. A loop with invariant trapping checks and no tags has its first
//! iteration [`peel`]ed instead.
//!
//! It is sound because a guard only chooses between the copy and the same point of the original, and a test is left out
//! only on the strength of guards. It costs a few walks of each extent with a slow path, and the repair of SSA form.

mod build;
mod class;
mod evidence;
mod explain;
mod extent;
mod gate;
mod peel;
mod plan;
mod sites;
mod trace;

use super::Scratch;
use crate::analysis::facts::Effort;
use crate::rule::Rule;
use crate::summary::Obstacle;
use crate::transform::{self, Allowance, Copier, Ssa, remove_dead_code};
use crate::unit::Unit;
use cranelift_codegen::entity::EntitySet;
use evidence::Evidence;
use extent::Extents;
use plan::Plan;
use sites::Sites;

pub(crate) fn run(unit: &mut Unit<'_>, scratch: &mut Scratch) {
    // Twice, since a peeled loop has two copies.
    let mut allowance = Allowance::new(&unit.ir, 2 * unit.ir.size());
    let extents = Extents::new(&unit.ir);
    let plans = choose(unit, scratch, &extents, &mut allowance);
    let peeled = peel::choose(&unit.ir, &plans, &mut allowance);
    let (mut copier, mut gates, mut offset_params) = (Copier::default(), Vec::new(), Vec::new());
    let feeders = if plans.is_empty() { EntitySet::new() } else { scratch.solver.facts.guarded.feeders(&unit.ir) };
    for plan in plans {
        if unit.journal.permits() {
            explain::copy(unit, &plan);
            gates.extend(build::fast_copy(&mut unit.ir, &mut copier, plan, &feeders, &mut offset_params));
        }
    }
    for body in peeled {
        if unit.journal.permits() {
            transform::peel(&mut unit.ir, &mut copier, &body);
            unit.journal
                .at(body[0])
                .did(Rule::PeelLoop, format_args!("the loop at {} checks its invariants once", body[0]));
        }
    }
    if unit.journal.rewrites == 0 {
        return;
    }
    copier.repair(&mut unit.ir);
    let mut ssa = Ssa::default();
    // A stretch's copy may have shown that a loop is never reached.
    gates.retain(|gate| unit.ir.layout.is_block_inserted(gate.block));
    for gate in gates {
        gate.connect_count(&mut unit.ir, &mut ssa);
    }
    for (param, offset) in offset_params {
        class::carry_without_offset(&mut unit.ir, param, offset);
    }
    scratch.forwarder.tidy(&mut unit.ir);
    remove_dead_code(unit);
}

/// The plans for the extents that get a copy.
fn choose(unit: &mut Unit<'_>, scratch: &mut Scratch, extents: &Extents, allowance: &mut Allowance) -> Vec<Plan> {
    let (ir, facts) = (&unit.ir, &mut scratch.solver.facts);
    if extents.iter().len() == 0 {
        return Vec::new();
    }
    facts.reset(ir, Effort::Ranges);
    facts.keeps_loads = true;
    let sites = Sites::new(ir);
    let (mut evidence, mut plans) = (Evidence::gather(unit, &sites), Vec::new());
    for extent in extents.iter() {
        let name = extent::describe(extent.start, extent.is_loop);
        if !ir.is_within(allowance.budget) {
            unit.journal.limit(format_args!("{name} and cooler code is not copied"));
            break;
        }
        let plan = if !facts.guarded.trusts_branches_in(extent.start) {
            Err("it has a Spectre guard, so nothing may be learnt from its branches")
        } else if !extent.can_be_copied(ir) {
            Err("it has a second entry, or a handler whose address is taken")
        } else {
            let trace = trace::choose(ir, facts, extent, &sites, &mut evidence);
            Plan::new(ir, facts, extent, trace)
        };
        match plan {
            Ok(plan) if allowance.spend(ir, &plan.copies(ir)) => plans.push(plan),
            Ok(_) => unit.journal.limit(format_args!("{name} is not copied, for its size")),
            Err(reason) => {
                unit.journal.declined(format_args!("{name} is not copied: {reason}"));
                let which = if extent.is_loop { ir.loop_in_summary(extent.start) } else { "a stretch of code" };
                unit.journal.at(extent.start).left(Obstacle::NoCopy, format_args!("{which} is not copied: {reason}"));
            }
        }
    }
    plans
}
