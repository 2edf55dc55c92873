//! A small function's loop keeps a plain copy for the calls in which it makes few trips.
//!
//! To load five fields, set a checkpoint up and store them again takes three cycles, and such a call took only six.
//!
//! ```text
//!                                         brif v1 < 5, block3(v1), block2
//!     jump block1(v1)           =>    block2:
//!                                         jump block1(v1)         ; its fields get registers
//!                                     block3(v3):                 ; as the loop was
//! ```
//!
//! It is sound because the test only chooses between two loops that do the same. It costs a copy of each such loop.

use super::carried::{loops_with_hoisted_loads, makes_float, may_run_once, room_in_loops};
use super::loops::{accesses_of, carried_fields};
use crate::analysis::induction::{CountedLoop, Surroundings};
use crate::analysis::locations::Location;
use crate::analysis::pressure::Pressure;
use crate::host::{Access, Inspect};
use crate::ir::{Edge, Ir};
use crate::rule::Rule;
use crate::summary::Obstacle;
use crate::transform::version::{self, Span};
use crate::transform::{Allowance, Copier, Copies, Route};
use crate::unit::Unit;
use cranelift_codegen::ir::{Block, Inst, Value, types};
use std::cell::LazyCell;

/// With fewer fields the way in takes a cycle or two, and so would the jumps round a copy.
pub(super) const FEWEST_FIELDS: usize = 5;
/// With fewer to spare, most of the fields stay in memory in any case.
const FEWEST_REGISTERS: u32 = 4;
/// The way in is repaid at about so many trips.
const EVEN_TRIPS: u64 = 4;
/// A longer iteration hides the way in.
const LARGEST_LOOP: usize = 96;

struct Plan {
    counted: CountedLoop,
    /// The header comes first.
    body: Vec<Block>,
    entry: Edge,
    has_one_exit: bool,
}

/// Each of these loops has one entry, which is a jump once it has a copy. One that is known to be short needs no copy.
pub(super) fn keep_copies(unit: &mut Unit<'_>, headers: &[Block]) {
    let mut plans = Vec::new();
    for plan in choose(unit, headers) {
        match version::constant_trips(&unit.ir, &plan.counted) {
            // A counter with a longer step might pass its bound, and go round.
            Some(trips) if trips < EVEN_TRIPS && plan.counted.end.limit.stride == Some(1) => {
                let header = plan.body[0];
                unit.ir.set_versioned(header);
                let why = format_args!("the fields of the loop at {header} stay in memory: it makes too few trips");
                unit.journal.at(header).declined(Obstacle::Always, why);
            }
            None if unit.journal.permits() => plans.push(plan),
            _ => {}
        }
    }
    if plans.is_empty() {
        return;
    }
    let mut copier = Copier::default();
    // A loop may be entered by another's exit, which that one's copy will share.
    let jumps: Vec<Inst> = plans.iter().map(|plan| unit.ir.split_edge(plan.entry)).collect();
    for (plan, jump) in plans.iter().zip(jumps) {
        add_copy(&mut unit.ir, &mut copier, plan, jump);
        let header = plan.body[0];
        unit.journal.did(Rule::ShortLoopCopy, format_args!("the loop at {header} keeps a copy for few iterations"));
        version::note_fewest(unit, header, EVEN_TRIPS + 1);
    }
    copier.repair(&mut unit.ir);
}

/// `jump` is the way into the loop, in a block of its own.
fn add_copy(ir: &mut Ir<'_>, copier: &mut Copier, plan: &Plan, jump: Inst) {
    copier.copy(ir, &plan.body, |_| Route::Copy);
    let short = copier.block(plan.body[0]);
    ir.set_versioned(short);

    let (front, origin) = (ir.block_of(jump), plan.counted.end.check);
    let args: Vec<Value> = ir.edge_args(ir.edge_from(front, 0)).flatten().collect();
    let into_long = ir.split_edge(ir.edge_from(front, 0));
    let long = ir.block_of(into_long);
    ir.erase(ir.terminator(front));
    let mut at = ir.at_end(front, origin);
    // A limit of all ones means none. To take a long loop for short would cost far more than the reverse.
    let is_short = version::seems_short(&mut at, &plan.counted, &args, EVEN_TRIPS, Span::Unsigned);
    at.brif(is_short, [(short, &args), (long, &[])]);
    // The copy then runs on into what follows. Any other exit might be laid out in the middle of the loop.
    if plan.has_one_exit {
        for &block in plan.body.iter().chain([&long]) {
            ir.set_aside(block);
        }
    }
}

/// Whether the block is in a loop whose fields stay in memory. Other loops get their versions after the last promotion.
pub(super) fn is_plain(ir: &Ir<'_>, block: Block) -> bool {
    ir.is_versioned(ir.region_of(block))
}

fn choose(unit: &Unit<'_>, headers: &[Block]) -> Vec<Plan> {
    let (ir, loops, mut chosen) = (&unit.ir, unit.ir.loops(), Vec::new());
    if headers.is_empty() || unit.target.pointer != Some(types::I64) {
        return chosen;
    }
    let (surroundings, mut allowance) = (Surroundings::new(ir, &unit.noalias), Allowance::new(ir, ir.size()));
    let (pressure, room) = (LazyCell::new(|| Pressure::new(unit)), LazyCell::new(|| room_in_loops(unit)));
    let hoisting = LazyCell::new(|| loops_with_hoisted_loads(ir));
    let is_always_stored = |&(inst, _, access): &(Inst, Location, Access)| {
        access.stored.is_some() && ir.is_in_every_iteration(ir.block_of(inst)) == Some(true)
    };
    for &header in headers {
        if !may_run_once(ir, header) || !ir.is_within(allowance.budget) {
            continue;
        }
        let body = loops.body(header);
        let copies = Copies::whole(ir, body, 0);
        // A loop with a slow path is left for `specialize` to copy.
        if copies.instructions <= LARGEST_LOOP
            && loops.is_innermost(header)
            && !makes_float(ir, header)
            && body.iter().all(|&block| !ir.heat().is_cold(block))
            && let Some(accesses) = accesses_of(unit, body)
            && carried_fields(unit, surroundings.aliasing(), header, &accesses) >= FEWEST_FIELDS
            && accesses.iter().filter(|access| is_always_stored(access)).count() >= FEWEST_FIELDS
            && pressure.of(header).integer + FEWEST_REGISTERS <= room[header].integer
            && !hoisting.contains(header)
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
