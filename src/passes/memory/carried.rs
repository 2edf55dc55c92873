//! Chooses the fields that may stay in registers from one iteration of a loop to the next.
//!
//! Another thread may write or read any of them meanwhile, so the loop then needs a [`checkpoint`]. A field that the loop
//! writes in only some iterations is never carried: a write of ours that was computed from an old value would wipe out
//! one of theirs, which the input would have seen first.

use super::fields::{FieldSet, Survey, indices};
use super::flow::States;
use super::short;
use crate::analysis::forwarding;
use crate::analysis::invariance::{is_invariant, outermost_left};
use crate::analysis::polls::may_be_poll;
use crate::host::{Inspect, Map};
use crate::ir::Ir;
use crate::machine::{Registers, TEMPORARIES};
use crate::summary::Obstacle;
use crate::transform::checkpoint;
use crate::unit::Unit;
use cranelift_codegen::entity::{EntitySet, SecondaryMap};
use cranelift_codegen::ir::{Block, Inst, Opcode};
use std::cell::LazyCell;

/// A checkpoint's counter costs as much as one load, and a register.
const FEWEST_INVARIANTS: u32 = 3;
/// Checkpoints may add half as much as the function had.
const INSTRUCTIONS_PER_CHECKPOINT: usize = 2 * checkpoint::SIZE;
/// So many trips repay what a loop's entry spends on fields and their checkpoint.
const FEWEST_TRIPS: f64 = 8.0;
const CHECKPOINTS_FLOOR: usize = 32;
/// See [`may_lose_if_short`].
const FEWEST_INNER_VARIABLES: u32 = 6;
const TIGHT_LOOP: usize = 40;
/// Saving and restoring one register is 5% of an iteration of so many instructions.
const INSTRUCTIONS_PER_SAVE: usize = 40;

#[derive(Clone, Copy, Default)]
pub(super) struct Carried {
    /// Those that every iteration stores.
    pub variables: FieldSet,
    /// Those that the loop only loads.
    pub invariants: FieldSet,
}

/// By each loop's header.
pub(super) fn choose(ir: &Ir<'_>, survey: &Survey) -> SecondaryMap<Block, Carried> {
    let mut carried = SecondaryMap::new();
    for &header in &ir.loops().headers {
        if checkpoint::can_have(ir, header) && !short::is_plain(ir, header) {
            carried[header] = of_loop(ir, survey, header);
        }
    }
    carried
}

/// The loops that a value may come into or through, from an access before them to a load in a loop. Cranelift can hoist
/// what is computed from it, and a checkpoint's fence would end that.
pub(super) fn loops_with_hoisted_loads(ir: &Ir<'_>) -> EntitySet<Block> {
    // For each block, where in the nested order such a value from there is no longer needed.
    let (mut reach, mut merged) = (SecondaryMap::<Block, u32>::new(), EntitySet::new());
    for repeat in forwarding::analyze(ir, |_| false).repeats {
        let source = ir.block_of(repeat.roots[0]);
        if let Some(loaded) = ir.only_result(repeat.access)
            && let Some(header) = ir.loops().innermost(ir.block_of(repeat.access))
            && let Some(outermost) = outermost_left(ir.loops(), header, &[source])
        {
            merged.insert(loaded);
            let is_fixed = |arg| merged.contains(arg) || is_invariant(ir, header, arg);
            if ir.uses(loaded).any(|user| ir.floats_freely(user.inst) && ir.args(user.inst).all(is_fixed)) {
                let end = ir.loops().position(outermost) + ir.loops().body(outermost).len() as u32;
                reach[source] = reach[source].max(end);
            }
        }
    }
    let (mut headers, mut furthest) = (EntitySet::new(), 0);
    for &block in ir.loops().nested_order() {
        if ir.loops().is_header(block) && ir.loops().position(block) < furthest {
            headers.insert(block);
        }
        furthest = furthest.max(reach[block]);
    }
    headers
}

fn of_loop(ir: &Ir<'_>, survey: &Survey, header: Block) -> Carried {
    let (mut loaded, mut changed, mut polled) = (0, 0, 0);
    // What every path from the header to the end of a block has stored.
    let mut stored = Map::<Block, FieldSet>::default();
    for &block in ir.loops().body(header) {
        let before = ir.predecessors(block).map(|from| stored[&from]);
        let mut so_far = if block == header { 0 } else { before.reduce(|a, b| a & b).unwrap_or(0) };
        for step in survey.steps(block).iter().filter(|step| step.own != 0) {
            if ir.opcode(step.inst) == Opcode::Store {
                so_far |= step.own;
                changed |= step.own;
            } else if may_be_poll(ir, header, step.inst) {
                polled |= step.own;
            } else {
                loaded |= step.own;
            }
        }
        stored.insert(block, so_far);
    }
    let mut variables = changed;
    for edge in ir.back_edges(header) {
        variables &= stored[&ir[edge].from];
    }
    // A checkpoint must be able to name the field.
    let mut carried = Carried { variables, invariants: loaded & !changed & !polled };
    for index in indices(variables | loaded).filter(|&index| survey.fields[index].location.offset().is_none()) {
        carried.variables &= !(1 << index);
        carried.invariants &= !(1 << index);
    }
    carried
}

/// Gives up the loops where a checkpoint would cost more than it saves. Says whether there were any.
pub(super) fn drop_unprofitable(
    unit: &mut Unit<'_>,
    states: &States,
    carried: &mut SecondaryMap<Block, Carried>,
) -> bool {
    let ir = &unit.ir;
    let (mut has_dropped, hoisting) = (false, LazyCell::new(|| loops_with_hoisted_loads(ir)));
    let (mut headers, mut room) =
        (ir.loops().headers.clone(), CHECKPOINTS_FLOOR + ir.size() / INSTRUCTIONS_PER_CHECKPOINT);
    headers.sort_by(|&a, &b| ir.heat().block(b).total_cmp(&ir.heat().block(a)));
    for header in headers {
        let (Carried { variables, invariants }, state) = (carried[header], states[header]);
        let (variables, invariants) = (variables & (state.known | state.overwritten), invariants & state.known);
        if variables | invariants == 0 {
            continue;
        }
        let is_free = || ir.back_edges(header).into_iter().all(|edge| checkpoint::is_counted(ir, edge));
        let reason = if variables == 0 && invariants.count_ones() < FEWEST_INVARIANTS && !is_free() {
            "a checkpoint would cost as much as their loads"
        } else if !is_free() && may_lose_if_short(ir, header, variables.count_ones()) {
            "it may be short, and is entered often"
        } else if hoisting.contains(header) {
            "a checkpoint would keep Cranelift from hoisting work out of it, or out of a later loop"
        } else if room == 0 && !is_free() {
            "the function has too many checkpoints already"
        } else {
            room -= usize::from(!is_free());
            continue;
        };
        unit.journal.declined(format_args!("the fields of the loop at {header} stay in memory: {reason}"));
        let which = unit.ir.loop_in_summary(header);
        unit.journal.at(header).left(Obstacle::Always, format_args!("the fields of {which} stay in memory: {reason}"));
        carried[header] = Carried::default();
        has_dropped = true;
    }
    has_dropped
}

/// Each entry costs a checkpoint four instructions. With two trips, a tight inner loop on three integers ran at 0.7x for that.
pub(super) fn may_lose_if_short(ir: &Ir<'_>, header: Block, variables: u32) -> bool {
    ir.loops().depth(header) > 1
        && !is_counted_long(ir, header)
        && variables < FEWEST_INNER_VARIABLES
        && insts_of(ir, header).nth(TIGHT_LOOP).is_none()
        && !makes_float(ir, header)
}

/// A float's trip through memory is so slow that one always repays the way into its loop.
pub(super) fn makes_float(ir: &Ir<'_>, header: Block) -> bool {
    insts_of(ir, header).any(|inst| ir.results(inst).iter().any(|&result| !ir.ty(result).is_int()))
}

fn insts_of<'a>(ir: &'a Ir<'_>, header: Block) -> impl Iterator<Item = Inst> + 'a {
    ir.loops().body(header).iter().flat_map(|&block| ir.insts(block))
}

/// A loop in no other may run once for each call.
pub(super) fn may_run_once(ir: &Ir<'_>, header: Block) -> bool {
    ir.loops().depth(header) == 1 && !is_counted_long(ir, header)
}

fn is_counted_long(ir: &Ir<'_>, header: Block) -> bool {
    ir.counted_trips(header).is_some_and(|trips| trips >= FEWEST_TRIPS)
}

/// In a loop that runs once, a field saves nothing, and must not cost the prologue a register.
pub(super) fn room_in_loops(unit: &Unit<'_>) -> SecondaryMap<Block, Registers> {
    let (ir, resident) = (&unit.ir, unit.target.resident_registers());
    let mut room = SecondaryMap::with_default(resident);
    for region in ir.regions() {
        if may_run_once(ir, region.start) {
            let free = unit.target.scratch_registers(ir).integer.saturating_sub(TEMPORARIES)
                + (region.size / INSTRUCTIONS_PER_SAVE) as u32;
            room[region.start].integer = free.min(resident.integer);
        }
    }
    room
}
