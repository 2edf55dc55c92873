//! Finds the loops that nothing but another thread can end.
//!
//! ```text
//! block1:
//!     v1 = load.i32 v0
//!     call fn0()
//!     v2 = load.i32 v0
//!     brif v1 == v2, block1, block2
//! ```
//!
//! Two accesses of one iteration may be merged elsewhere, as if the other thread had written a little later. Here that
//! would decide the exit for good. And once the wait is over, what the other thread wrote before must be seen. A loaded
//! value can reach the exit through memory, calls and branches, so no access in such a loop is merged or moved at all.
//!
//! A loop is taken to wait unless it has a warm exit that evidently depends on its own progress. Two loads of one place
//! that are compared with each other stay apart in any loop, and outside loops too.

mod progress;

use super::address_groups::shape;
use super::fingerprints;
use super::locations::Location;
use crate::host::{Access, Inspect, Map, Set, is_call};
use crate::ir::Ir;
use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{Block, Inst, Opcode, Value};
use progress::Progress;
use smallvec::SmallVec;
use std::cell::LazyCell;

/// How many values each search for a sign of progress looks at.
const SEARCH_LIMIT: usize = 32;
/// How many loops one edge is followed out of.
const NEST_LIMIT: usize = 8;
/// How many values that hold a load's bits are searched for a comparison, and how many uses of each.
const PARTS: usize = 8;
const USES: usize = 64;
/// Enough for a base plus an extended and scaled index, or for a field behind two pointers.
const ADDRESS_DEPTH: u32 = 4;

type Values<T> = SmallVec<[T; SEARCH_LIMIT]>;

pub(crate) struct Waits {
    /// The blocks in which a loop waits.
    blocks: EntitySet<Block>,
    /// The loads that decide whether such a loop is entered at all, as in `if (!flag) do pause(); while (!flag)`; and the calls
    /// that decide that, or whether any loop goes on.
    first_tests: EntitySet<Inst>,
    /// The loop depth at which an instruction that has copies waits. A copy further out is a peeled iteration of that wait.
    depths: Map<Inst, u32>,
}

impl Waits {
    pub fn new(ir: &Ir<'_>) -> Self {
        let loops = ir.loops();
        let progress = Progress::new(ir);
        let (mut ends_by_itself, mut exits) = (EntitySet::new(), Vec::new());
        for &block in ir.blocks() {
            let is_left =
                |&header: &Block| ir.successors(block).any(|to| !loops.contains(header, to) && !ir.is_out_of_line(to));
            for header in loops.nest(block).take(NEST_LIMIT).take_while(is_left) {
                if !ends_by_itself.contains(header) && progress.decides_branch(header, block) {
                    ends_by_itself.insert(header);
                }
                exits.push((header, block));
            }
        }
        // Whatever a helper is given, its answer may depend on another thread alone.
        let mut first_tests = EntitySet::new();
        if ir.has_helpers() {
            let tested = exits.iter().flat_map(|&(_, block)| loads_behind(ir, condition_of(ir, block)));
            first_tests.extend(tested.filter(|&inst| is_call(ir.opcode(inst))));
        }
        exits.retain(|&(header, _)| !ends_by_itself.contains(header));
        let polling = loops_that_only_poll(ir, &exits);

        // An inner loop that ends by itself can still be what looks for the change.
        let (mut waiting, mut waits_throughout) = (EntitySet::new(), EntitySet::new());
        for &block in ir.blocks() {
            let Some(header) = loops.innermost(block) else { continue };
            let is_inherited = loops.parent(header).is_some_and(|outer| waits_throughout.contains(outer));
            let waits = !ends_by_itself.contains(header);
            if is_inherited || waits && !polling.contains(header) {
                waits_throughout.insert(header);
            }
            if is_inherited || waits {
                waiting.insert(block);
            }
        }
        let headers = loops.headers.iter().filter(|&&header| !ends_by_itself.contains(header));
        first_tests.extend(headers.flat_map(|&header| loads_tested_before(ir, header)));
        let mut depths = Map::default();
        for block in waiting.iter() {
            for inst in ir.insts(block).filter(|&inst| ir.was_copied(inst)) {
                let depth = depths.entry(ir.original_inst(inst)).or_default();
                *depth = loops.depth(block).max(*depth);
            }
        }
        Self { blocks: waiting, first_tests, depths }
    }

    pub fn contains(&self, block: Block) -> bool {
        self.blocks.contains(block)
    }

    /// Whether nothing may be merged with this access, or moved across it or this call. A helper may load the flag.
    pub fn is_barrier(&self, ir: &Ir<'_>, inst: Inst) -> bool {
        let block = ir.block_of(inst);
        let is_peeled =
            || self.depths.get(&ir.original_inst(inst)).is_some_and(|&depth| ir.loops().depth(block) < depth);
        (self.blocks.contains(block) || self.first_tests.contains(inst) || is_peeled() || looks_for_change(ir, inst))
            && Access::of(ir, inst).map_or(is_call(ir.opcode(inst)), |access| !access.flags.readonly())
    }
}

/// Whether a load is compared with another of the same place. That is of use only if a thread or a handler writes there,
/// whatever ends the loop.
pub(crate) fn looks_for_change(ir: &Ir<'_>, load: Inst) -> bool {
    let Some(access) = Access::of(ir, load).filter(|access| access.stored.is_none()) else { return false };
    let place = LazyCell::new(|| fingerprints::of_place(ir, &access));
    let is_twin = |value| {
        let other = ir.def(value).filter(|&other| other != load).and_then(|other| Access::of(ir, other));
        // An address that is too long to follow may be any.
        other.is_some_and(|other| {
            place.is_none_or(|place| fingerprints::of_place(ir, &other).is_none_or(|own| own == place))
        })
    };
    let mut values = Values::from_slice(&[ir.result(load)]);
    for next in 0..PARTS {
        let Some(&value) = values.get(next) else { break };
        for user in ir.uses(value).take(USES) {
            if let Some(param) = ir.param_fed_by(user) {
                values.extend((!ir.loops().is_header(ir.def_block(param))).then_some(param));
            } else if passes_on(ir, user.inst) {
                values.push(ir.result(user.inst));
            } else if (compares(ir.opcode(user.inst)) || ir.effects_of(user.inst).is_described())
                && let Some(other) = ir.args(user.inst).find(|&other| other != value && !ir.is_literal(other))
                && origins_of_bits(ir, other).into_iter().any(is_twin)
            {
                return true;
            }
        }
    }
    false
}

fn compares(opcode: Opcode) -> bool {
    use Opcode::*;
    matches!(opcode, Icmp | Fcmp | Bxor | Isub | Fsub | SsubOverflow | UsubOverflow | SsubSat | UsubSat)
}

/// Whether the result is picked from the operands' bits, or is a function of one value.
fn passes_on(ir: &Ir<'_>, inst: Inst) -> bool {
    use Opcode::*;
    matches!(ir.opcode(inst), Band | Bor | Ishl | Ushr | Sshr | Rotl | Rotr | Select | SelectSpectreGuard | Bitselect)
        || (ir.is_pure(inst) || ir.effects_of(inst).is_pure && !ir.results(inst).is_empty())
            && ir.args(inst).filter(|&arg| !ir.is_literal(arg)).count() == 1
}

/// The value, and the nearest of those that it takes its bits from within one iteration.
fn origins_of_bits(ir: &Ir<'_>, value: Value) -> Values<Value> {
    let mut values = Values::from_slice(&[value]);
    for next in 0..PARTS {
        let Some(&value) = values.get(next) else { break };
        match ir.def(value) {
            Some(inst) if passes_on(ir, inst) => values.extend(ir.args(inst).filter(|&arg| !ir.is_literal(arg))),
            None if !ir.loops().is_header(ir.def_block(value)) => {
                values.extend(ir.inputs(value).take(PARTS).filter_map(|(_, input)| input))
            }
            _ => {}
        }
    }
    values
}

/// Equal for two accesses whose addresses are computed alike.
fn place_of(ir: &Ir<'_>, access: &Access) -> (u64, Option<i32>) {
    let location = Location::of(ir, access);
    (shape(ir, location.base, ADDRESS_DEPTH), location.offset())
}

/// The loads and calls that the last branch before a loop depends on.
fn loads_tested_before(ir: &Ir<'_>, header: Block) -> Vec<Inst> {
    let dominators = std::iter::successors(ir.dominators().idom(header), |&block| ir.dominators().idom(block));
    loads_behind(ir, dominators.take(SEARCH_LIMIT).find_map(|block| condition_of(ir, block)))
}

/// An inlined test may give its answer by branches alone, so those in front of a merge count too.
fn loads_behind(ir: &Ir<'_>, condition: Option<Value>) -> Vec<Inst> {
    let (mut values, mut loads) = (Values::from_iter(condition), Vec::new());
    for next in 0..SEARCH_LIMIT {
        let Some(&value) = values.get(next) else { break };
        let mut sources = Values::new();
        match ir.def(value) {
            Some(inst) if ir.is_pure(inst) || ir.effects_of(inst).is_pure => sources.extend(ir.args(inst).take(PARTS)),
            Some(inst) if ir.opcode(inst).can_load() || is_call(ir.opcode(inst)) => loads.push(inst),
            None if !ir.loops().is_header(ir.def_block(value)) => {
                for (edge, input) in ir.inputs(value).take(PARTS) {
                    let way = std::iter::successors(Some(ir[edge].from), |&block| ir.dominators().idom(block));
                    sources.extend(input);
                    sources.extend(way.take(PARTS).find_map(|block| condition_of(ir, block)));
                }
            }
            _ => {}
        }
        for source in sources {
            if !ir.is_literal(source) && !values.contains(&source) {
                values.push(source);
            }
        }
    }
    loads
}

/// The loops that their inner loops cannot end: each exit tests only invariants, calls of those, and places that the loop
/// never stores to. `exits` has each loop's header with the block of each of its exits.
fn loops_that_only_poll(ir: &Ir<'_>, exits: &[(Block, Block)]) -> EntitySet<Block> {
    let (loops, mut polling, mut stored) = (ir.loops(), EntitySet::new(), Set::default());
    polling.extend(exits.iter().map(|&(header, _)| header));
    for &block in ir.blocks() {
        for header in loops.nest(block).take(NEST_LIMIT).filter(|&header| polling.contains(header)) {
            let stores =
                ir.insts(block).filter_map(|inst| Access::of(ir, inst)).filter(|access| access.stored.is_some());
            stored.extend(stores.map(|store| (header, place_of(ir, &store))));
        }
    }
    let is_polled = |header: Block, condition: Value| {
        let mut pending = Values::from_slice(&[condition]);
        for _ in 0..SEARCH_LIMIT {
            let Some(value) = pending.pop() else { return true };
            if loops.contains(header, ir.def_block(value)) {
                let Some(inst) = ir.def(value).filter(|&inst| loops.innermost(ir.block_of(inst)) == Some(header))
                else {
                    return false;
                };
                if Access::of(ir, inst).is_some_and(|load| stored.contains(&(header, place_of(ir, &load)))) {
                    return false;
                }
                pending.extend(ir.args(inst).take(SEARCH_LIMIT));
            }
        }
        false
    };
    for &(header, block) in exits {
        let mut latches = ir.predecessors(header).filter(|&from| loops.contains(header, from));
        let only_polls = loops.innermost(block) == Some(header)
            && ir.incoming(header).len() <= SEARCH_LIMIT
            && latches.all(|latch| ir.dominators().dominates(block, latch))
            && condition_of(ir, block).is_some_and(|condition| is_polled(header, condition));
        if !only_polls {
            polling.remove(header);
        }
    }
    polling
}

fn condition_of(ir: &Ir<'_>, block: Block) -> Option<Value> {
    let branch = ir.terminator(block);
    matches!(ir.opcode(branch), Opcode::Brif | Opcode::BrTable).then(|| ir.arg(branch, 0))
}
