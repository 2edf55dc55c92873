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

use super::address_groups::shape;
use super::invariance::is_invariant;
use super::locations::Location;
use crate::host::{Access, Inspect, Map, Set};
use crate::ir::{Budget, Ir};
use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{Block, Inst, Opcode, Value};
use smallvec::SmallVec;
use std::cell::{OnceCell, RefCell};

/// How many values each search for a sign of progress looks at.
const SEARCH_LIMIT: usize = 32;
/// How many loops one edge is followed out of.
const NEST_LIMIT: usize = 8;

type Values<T> = SmallVec<[T; SEARCH_LIMIT]>;

pub(crate) struct Waits {
    /// The blocks in which a loop waits.
    blocks: EntitySet<Block>,
    /// The loads that decide whether such a loop is entered at all, as in `if (!flag) do pause(); while (!flag)`.
    first_tests: EntitySet<Inst>,
    /// The loop depth at which an instruction that has copies waits. A copy further out is a peeled iteration of that wait.
    depths: Map<Inst, u32>,
}

impl Waits {
    pub fn new(ir: &Ir<'_>) -> Self {
        let loops = ir.loops();
        let progress = Progress { ir, steps: OnceCell::new(), resting: RefCell::default(), budget: ir.budget() };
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
        let mut first_tests = EntitySet::new();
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

    /// Whether nothing may be merged with this access, or moved across it.
    pub fn is_barrier(&self, ir: &Ir<'_>, inst: Inst) -> bool {
        let block = ir.block_of(inst);
        let is_peeled =
            || self.depths.get(&ir.original_inst(inst)).is_some_and(|&depth| ir.loops().depth(block) < depth);
        (self.blocks.contains(block) || self.first_tests.contains(inst) || is_peeled() || looks_for_change(ir, inst))
            && Access::of(ir, inst).is_some_and(|access| !access.flags.readonly())
    }
}

/// Whether a load is compared with another of the same place. That is of use only if a thread or a handler writes there,
/// whatever ends the loop.
fn looks_for_change(ir: &Ir<'_>, load: Inst) -> bool {
    use Opcode::*;
    const USES: usize = 8;
    if !ir.opcode(load).can_load() {
        return false;
    }
    let Some(own) = Access::of(ir, load) else { return false };
    let is_extension = |inst| matches!(ir.opcode(inst), Uextend | Sextend);
    let is_same_place = |operand: Value| {
        let loaded = ir.def(operand).filter(|&inst| is_extension(inst)).map_or(operand, |inst| ir.arg(inst, 0));
        let other = ir.def(loaded).filter(|&inst| inst != load).and_then(|inst| Access::of(ir, inst));
        other.is_some_and(|other| place_of(ir, &other) == place_of(ir, &own))
    };
    let users = |inst| ir.uses(ir.result(inst)).take(USES).map(|user| user.inst);
    let mut readers = users(load).chain(users(load).filter(|&user| is_extension(user)).flat_map(users));
    readers.any(|user| matches!(ir.opcode(user), Icmp | Fcmp | Isub | Fsub | Bxor) && ir.args(user).any(is_same_place))
}

/// Equal for two accesses whose addresses are computed alike.
fn place_of(ir: &Ir<'_>, access: &Access) -> (u64, Option<i32>) {
    const ADDRESS_DEPTH: u32 = 4;
    let location = Location::of(ir, access);
    (shape(ir, location.base, ADDRESS_DEPTH), location.offset())
}

/// The loads that the last branch before a loop depends on.
fn loads_tested_before(ir: &Ir<'_>, header: Block) -> Vec<Inst> {
    let dominators = std::iter::successors(ir.dominators().idom(header), |&block| ir.dominators().idom(block));
    let mut pending = Values::from_iter(dominators.take(SEARCH_LIMIT).find_map(|block| condition_of(ir, block)));
    let mut loads = Vec::new();
    for _ in 0..SEARCH_LIMIT {
        let Some(value) = pending.pop() else { break };
        match ir.def(value) {
            Some(inst) if ir.is_pure(inst) => pending.extend(ir.args(inst)),
            Some(inst) if ir.opcode(inst).can_load() => loads.push(inst),
            _ => {}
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

/// What changes from one iteration to the next with no help from another thread: a variable whose next value is a step
/// away from its last. A flag that the loop sets or passes on is none, and nor is a count of the changes that it has seen.
struct Progress<'a, 'u> {
    ir: &'a Ir<'u>,
    /// For each loop and place in memory, the blocks that step it.
    steps: OnceCell<Map<(Block, Location), Vec<Block>>>,
    /// The places that some iteration has been found to leave as they are.
    resting: RefCell<Set<(Block, Location)>>,
    budget: Budget,
}

impl Progress<'_, '_> {
    /// Whether the block's branch depends on such a variable.
    fn decides_branch(&self, header: Block, block: Block) -> bool {
        let ir = self.ir;
        let Some(condition) = condition_of(ir, block) else { return false };
        let (mut values, mut places) = (Values::from_slice(&[condition]), SmallVec::<[Location; 4]>::new());
        for next in 0..SEARCH_LIMIT {
            let Some(&value) = values.get(next) else { break };
            match ir.def(value) {
                _ if !self.is_inside(header, value) => {}
                Some(inst) => places.extend(Access::of(ir, inst).map(|load| Location::of(ir, &load))),
                None if ir.def_block(value) == header && self.advances(header, value) => return true,
                None => {}
            }
            for source in self.sources(header, value) {
                if values.len() < SEARCH_LIMIT && !values.contains(&source) {
                    values.push(source);
                }
            }
        }
        places.into_iter().any(|place| self.is_always_stepped(header, place))
    }

    fn advances(&self, header: Block, param: Value) -> bool {
        self.always_steps(header, param, |origin| origin == param)
    }

    fn always_steps(&self, header: Block, value: Value, is_origin: impl Fn(Value) -> bool) -> bool {
        self.is_stepped(header, value, &is_origin) && !self.may_stay(header, value, &is_origin)
    }

    /// Whether every way round the loop steps the place.
    fn is_always_stepped(&self, header: Block, place: Location) -> bool {
        let ir = self.ir;
        let Some(steps) = self.steps().get(&(header, place)) else { return false };
        if self.resting.borrow().contains(&(header, place)) {
            return false;
        }
        let (mut seen, mut pending) = (Set::from_iter(steps.iter().copied()), vec![header]);
        while let Some(block) = pending.pop() {
            if !ir.loops().contains(header, block) || !seen.insert(block) {
                continue;
            }
            ir.charge(ir.outgoing(block).len());
            if ir.successors(block).any(|next| next == header) || !ir.is_within(self.budget) {
                self.resting.borrow_mut().insert((header, place));
                return false;
            }
            pending.extend(ir.successors(block));
        }
        true
    }

    fn steps(&self) -> &Map<(Block, Location), Vec<Block>> {
        self.steps.get_or_init(|| {
            let (ir, mut steps) = (self.ir, Map::<_, Vec<Block>>::default());
            for &block in ir.blocks() {
                let Some(header) = ir.loops().innermost(block) else { continue };
                for store in ir.insts(block).filter_map(|inst| Access::of(ir, inst)) {
                    let Some(stored) = store.stored else { continue };
                    let place = Location::of(ir, &store);
                    let is_last_value = |origin| match ir.def(origin) {
                        Some(inst) => Access::of(ir, inst).is_some_and(|load| Location::of(ir, &load) == place),
                        None => ir.def_block(origin) == header,
                    };
                    if is_invariant(ir, header, store.address) && self.always_steps(header, stored, is_last_value) {
                        steps.entry((header, place)).or_default().push(block);
                    }
                }
            }
            steps
        })
    }

    /// Whether one iteration computes `value` from an origin, with a step on the way.
    fn is_stepped(&self, header: Block, value: Value, is_origin: impl Fn(Value) -> bool) -> bool {
        let (mut pending, mut seen) = (Values::from_slice(&[(value, false)]), Values::new());
        while let Some((next, has_stepped)) = pending.pop() {
            if has_stepped && is_origin(next) {
                return true;
            }
            if seen.len() < SEARCH_LIMIT && !seen.contains(&(next, has_stepped)) {
                seen.push((next, has_stepped));
                let has_stepped = has_stepped || self.ir.def(next).is_some_and(|inst| is_step(self.ir.opcode(inst)));
                pending.extend(self.sources(header, next).into_iter().rev().map(|source| (source, has_stepped)));
            }
        }
        false
    }

    /// Whether in some iteration `value` is evidently an origin as it was.
    fn may_stay(&self, header: Block, value: Value, is_origin: impl Fn(Value) -> bool) -> bool {
        let (ir, mut values) = (self.ir, Values::from_slice(&[value]));
        for next in 0..SEARCH_LIMIT {
            let Some(&value) = values.get(next) else { break };
            if ir.def(value).is_none_or(|inst| ir.opcode(inst) == Opcode::Select) {
                let sources = self.sources(header, value);
                if sources.iter().any(|&source| is_origin(source)) {
                    return true;
                }
                // Any other parameter of a header holds the value of an earlier iteration.
                let is_earlier = |source| ir.def(source).is_none() && ir.loops().is_header(ir.def_block(source));
                values.extend(sources.into_iter().filter(|&source| !is_earlier(source)));
            }
        }
        false
    }

    /// The values of the loop that it computes `value` from.
    fn sources(&self, header: Block, value: Value) -> SmallVec<[Value; 4]> {
        let ir = self.ir;
        let varies = |&source: &Value| self.is_inside(header, source) && !ir.is_literal(source);
        match ir.def(value) {
            Some(inst) => ir.args(inst).take(SEARCH_LIMIT).filter(varies).collect(),
            None => ir.inputs(value).take(SEARCH_LIMIT).filter_map(|(_, input)| input).filter(varies).collect(),
        }
    }

    fn is_inside(&self, header: Block, value: Value) -> bool {
        self.ir.loops().contains(header, self.ir.def_block(value))
    }
}

/// Whether repeating the operation can yield ever new values. A load steps along a linked list.
fn is_step(opcode: Opcode) -> bool {
    use Opcode::*;
    let chooses = matches!(opcode, Band | Bor | Bxor | Bnot | Select | Umin | Umax | Smin | Smax | Icmp | Fcmp);
    !chooses && !matches!(opcode, Uextend | Sextend | Ireduce | Bitcast)
}
