//! A small function's loop keeps a plain copy for the calls in which it makes few trips.
//!
//! To load five fields, set a checkpoint up and store them again takes three cycles, and such a call took only six.
//!
//! ```text
//!                                         brif v1 < 8, block3(v1), block2
//!     jump block1(v1)           =>    block2:
//!                                         jump block1(v1)         ; its fields get registers
//!                                     block3(v3):                 ; as the loop was
//! ```
//!
//! It is sound because the test only chooses between two loops that do the same. It costs a copy of each such loop.

use super::carried::is_counted_long;
use super::loops::{accesses_of, carried_fields};
use crate::analysis::induction::{CountedLoop, Surroundings};
use crate::host::Inspect;
use crate::ir::{Edge, Ir};
use crate::rule::Rule;
use crate::transform::{Allowance, Copier, Copies, Route, version};
use crate::unit::Unit;
use cranelift_codegen::ir::{Block, Inst, Value, types};

/// With fewer fields the way in takes a cycle or two, and such loops are too common to copy.
pub(super) const FEWEST_FIELDS: usize = 3;
const FEWEST_TRIPS: u64 = 8;
/// A longer iteration hides the way in.
const LARGEST_LOOP: usize = 96;

struct Plan {
    counted: CountedLoop,
    /// The header comes first.
    body: Vec<Block>,
    entry: Edge,
    has_one_exit: bool,
}

/// Each of these loops is entered by one jump, and still is afterwards.
pub(super) fn keep_copies(unit: &mut Unit<'_>, headers: &[Block]) {
    let mut plans = choose(unit, headers);
    plans.retain(|_| unit.journal.permits());
    if plans.is_empty() {
        return;
    }
    let mut copier = Copier::default();
    for plan in &plans {
        add_copy(&mut unit.ir, &mut copier, plan);
        let header = plan.body[0];
        unit.journal.did(Rule::ShortLoopCopy, format_args!("the loop at {header} keeps a copy for few iterations"));
        version::note_fewest(unit, header, FEWEST_TRIPS);
    }
    copier.repair(&mut unit.ir);
}

fn add_copy(ir: &mut Ir<'_>, copier: &mut Copier, plan: &Plan) {
    copier.copy(ir, &plan.body, |_| Route::Copy);
    for &block in &plan.body {
        ir.set_fallback(copier.block(block));
    }
    let short = copier.block(plan.body[0]);
    ir.set_versioned(short);

    let (front, args): (Block, Vec<Value>) = (ir[plan.entry].from, ir.edge_args(plan.entry).flatten().collect());
    let jump = ir.split_edge(plan.entry);
    let long = ir.block_of(jump);
    ir.erase(ir.terminator(front));
    let mut at = ir.at_end(front, jump);
    let is_short = version::seems_short(&mut at, &plan.counted, &args, FEWEST_TRIPS);
    at.brif(is_short, [(short, &args), (long, &[])]);
    // The copy then runs on into what follows. Any other exit might be laid out in the middle of the loop.
    if plan.has_one_exit {
        for &block in plan.body.iter().chain([&long]) {
            ir.set_aside(block);
        }
    }
}

/// The other versions are made after the last field has been promoted.
pub(super) fn is_in_copy(ir: &Ir<'_>, inst: Inst) -> bool {
    ir.is_versioned(ir.region_of(ir.block_of(inst)))
}

fn choose(unit: &Unit<'_>, headers: &[Block]) -> Vec<Plan> {
    let (ir, loops, mut chosen) = (&unit.ir, unit.ir.loops(), Vec::new());
    if headers.is_empty() || unit.target.pointer != Some(types::I64) {
        return chosen;
    }
    let (surroundings, mut allowance) = (Surroundings::new(ir, &unit.noalias), Allowance::new(ir, ir.size()));
    for &header in headers {
        if loops.depth(header) > 1 || is_counted_long(ir, header) || !ir.is_within(allowance.budget) {
            continue;
        }
        let body = loops.body(header);
        let copies = Copies::whole(ir, body, 0);
        // A loop with a slow path is left for `specialize` to copy.
        if copies.instructions <= LARGEST_LOOP
            && loops.is_innermost(header)
            && body.iter().all(|&block| !ir.heat().is_cold(block))
            && let Some(accesses) = accesses_of(unit, body)
            && carried_fields(unit, surroundings.aliasing(), header, &accesses) >= FEWEST_FIELDS
            && Copier::can_copy_loop(ir, header)
            && let Some(entry) = ir.only_entry(header)
            && let Ok(counted) = CountedLoop::new(&surroundings, header)
            && version::can_judge_length(ir, &counted)
            && allowance.spend(ir, &copies)
        {
            let exits = body.iter().flat_map(|&block| ir.successors(block)).filter(|&to| !loops.contains(header, to));
            chosen.push(Plan { counted, body: body.to_vec(), entry, has_one_exit: exits.count() == 1 });
        }
    }
    chosen
}
