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
//! would decide the exit for good. And once the wait is over, what the other thread wrote before must be seen. So no
//! access is merged or moved across an awaited load.
//!
//! A loop is taken to wait unless it has a warm exit that evidently depends on its own progress.

use super::invariance::is_invariant;
use super::locations::Location;
use crate::host::{Access, Inspect, Set};
use crate::ir::Ir;
use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{Block, Inst, Opcode, Value};
use smallvec::SmallVec;
use std::cell::OnceCell;

/// How many values each search for a sign of progress looks at.
const SEARCH_LIMIT: usize = 32;
/// How many loops round a block are asked whether they wait.
const NEST_LIMIT: usize = 8;

type Values<T> = SmallVec<[T; SEARCH_LIMIT]>;

/// The loads that the tests of such loops depend on, apart from the tests of their own progress.
pub(crate) fn awaited_loads(ir: &Ir<'_>) -> EntitySet<Inst> {
    let (loops, progress) = (ir.loops(), Progress { ir, stepped_places: OnceCell::new() });
    let leaves_warmly = |block, header| ir.successors(block).any(|to| !loops.contains(header, to) && !ir.is_cold(to));
    let mut ends_by_itself = EntitySet::new();
    for &block in ir.blocks() {
        for header in loops.nest(block).take(NEST_LIMIT).take_while(|&header| leaves_warmly(block, header)) {
            if !ends_by_itself.contains(header)
                && let Some(condition) = condition_of(ir, ir.terminator(block))
                && progress.decides(header, condition, Pace::EveryIteration)
            {
                ends_by_itself.insert(header);
            }
        }
    }

    let mut conditions = Vec::new();
    for &block in ir.blocks() {
        let mut nest = loops.nest(block).take(NEST_LIMIT);
        let Some(waiting) = nest.find(|&header| !ends_by_itself.contains(header)) else { continue };
        let innermost = loops.innermost(block).expect("some loop is round it");
        let is_awaited = |header, condition| !progress.decides(header, condition, Pace::Sometimes);
        if waiting == innermost {
            let tested = ir.insts(block).filter_map(|inst| condition_of(ir, inst));
            conditions.extend(tested.filter(|&value| is_awaited(waiting, value)).map(|value| (waiting, value)));
        } else if let Some(condition) = condition_of(ir, ir.terminator(block))
            && ir.successors(block).any(|to| !loops.contains(innermost, to))
            && is_awaited(if leaves_warmly(block, waiting) { waiting } else { innermost }, condition)
        {
            // A bounded spin, which the loop round it starts again and again.
            conditions.push((waiting, condition));
        }
    }
    loads_behind(ir, conditions)
}

fn condition_of(ir: &Ir<'_>, inst: Inst) -> Option<Value> {
    use Opcode::*;
    matches!(ir.opcode(inst), Brif | BrTable | Trapz | Trapnz).then(|| ir.arg(inst, 0))
}

/// The loads within each loop that its values are computed from.
fn loads_behind(ir: &Ir<'_>, mut pending: Vec<(Block, Value)>) -> EntitySet<Inst> {
    let (mut loads, mut seen) = (EntitySet::new(), EntitySet::new());
    while let Some((header, value)) = pending.pop() {
        if !ir.loops().contains(header, ir.def_block(value)) || !seen.insert(value) {
            continue;
        }
        match ir.def(value) {
            Some(inst) if ir.opcode(inst).is_call() => {}
            Some(inst) => {
                if ir.opcode(inst).can_load() && !ir.floats_freely(inst) {
                    loads.insert(inst);
                }
                pending.extend(ir.args(inst).map(|arg| (header, arg)));
            }
            None => pending.extend(ir.inputs(value).filter_map(|(_, input)| Some((header, input?)))),
        }
    }
    loads
}

/// How often a variable must move on to count as progress.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Pace {
    EveryIteration,
    /// As a count of the changes that a wait has seen does too.
    Sometimes,
}

/// What changes from one iteration to the next with no help from another thread: a variable whose next value is a step
/// away from its last. A flag that the loop sets or passes on is none.
struct Progress<'a, 'u> {
    ir: &'a Ir<'u>,
    /// For each loop, the places in memory that hold such a variable.
    stepped_places: OnceCell<Set<(Block, Location)>>,
}

impl Progress<'_, '_> {
    /// Whether `condition` depends on such a variable, or on what a call returns.
    fn decides(&self, header: Block, condition: Value, pace: Pace) -> bool {
        let ir = self.ir;
        let (mut values, mut places) = (Values::from_slice(&[condition]), SmallVec::<[Location; 4]>::new());
        for next in 0..SEARCH_LIMIT {
            let Some(&value) = values.get(next) else { break };
            match ir.def(value) {
                _ if !self.is_inside(header, value) => {}
                Some(inst) if ir.opcode(inst).is_call() => return true,
                Some(inst) => places.extend(Access::of(ir, inst).map(|load| Location::of(ir, &load))),
                None if ir.def_block(value) == header && self.advances(header, value, pace) => return true,
                None => {}
            }
            for source in self.sources(header, value) {
                if values.len() < SEARCH_LIMIT && !values.contains(&source) {
                    values.push(source);
                }
            }
        }
        places.into_iter().any(|place| self.stepped_places().contains(&(header, place)))
    }

    fn advances(&self, header: Block, param: Value, pace: Pace) -> bool {
        self.is_stepped(header, param, |origin| origin == param)
            && (pace == Pace::Sometimes || !self.may_stay(header, param))
    }

    fn stepped_places(&self) -> &Set<(Block, Location)> {
        self.stepped_places.get_or_init(|| {
            let (ir, mut places) = (self.ir, Set::default());
            for &block in ir.blocks() {
                let Some(header) = ir.loops().innermost(block) else { continue };
                for store in ir.insts(block).filter_map(|inst| Access::of(ir, inst)) {
                    let Some(stored) = store.stored else { continue };
                    let place = Location::of(ir, &store);
                    let is_last_value = |origin| match ir.def(origin) {
                        Some(inst) => Access::of(ir, inst).is_some_and(|load| Location::of(ir, &load) == place),
                        None => ir.def_block(origin) == header,
                    };
                    if is_invariant(ir, header, store.address) && self.is_stepped(header, stored, is_last_value) {
                        places.insert((header, place));
                    }
                }
            }
            places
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

    /// Whether some iteration evidently passes a parameter on as it is.
    fn may_stay(&self, header: Block, param: Value) -> bool {
        let (ir, mut values) = (self.ir, Values::from_slice(&[param]));
        for next in 0..SEARCH_LIMIT {
            let Some(&value) = values.get(next) else { break };
            if ir.def(value).is_none_or(|inst| ir.opcode(inst) == Opcode::Select) {
                let sources = self.sources(header, value);
                if sources.contains(&param) {
                    return true;
                }
                // Any other parameter of a header holds the value of an earlier iteration.
                values.extend(sources.into_iter().filter(|&source| !ir.loops().is_header(ir.def_block(source))));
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
