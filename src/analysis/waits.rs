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

/// How many values of a condition are searched for a sign of progress.
const CONDITION_LIMIT: usize = 32;

/// The loads that the tests of such loops depend on, apart from the tests of their own progress.
pub(crate) fn awaited_loads(ir: &Ir<'_>) -> EntitySet<Inst> {
    let (loops, progress) = (ir.loops(), Progress { ir, varying_places: OnceCell::new() });
    let mut ends_by_itself = EntitySet::new();
    for &block in ir.blocks() {
        if let Some(header) = loops.innermost(block)
            && !ends_by_itself.contains(header)
            && ir.successors(block).any(|next| !loops.contains(header, next) && !ir.is_cold(next))
            && condition_of(ir, ir.terminator(block)).is_some_and(|condition| progress.decides(header, condition))
        {
            ends_by_itself.insert(header);
        }
    }
    let mut conditions = Vec::new();
    for &block in ir.blocks() {
        if let Some(header) = loops.innermost(block).filter(|&header| !ends_by_itself.contains(header)) {
            let tested = ir.insts(block).filter_map(|inst| condition_of(ir, inst));
            conditions.extend(tested.filter(|&value| !progress.decides(header, value)).map(|value| (header, value)));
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

/// What changes from one iteration to the next with no help from another thread.
struct Progress<'a, 'u> {
    ir: &'a Ir<'u>,
    /// For each loop, the places where it stores a value that is not invariant.
    varying_places: OnceCell<Set<(Block, Location)>>,
}

impl Progress<'_, '_> {
    /// Whether `condition` depends on a loop's parameter, on what a call returns, or on a varying place.
    fn decides(&self, header: Block, condition: Value) -> bool {
        let ir = self.ir;
        let mut values = SmallVec::<[Value; CONDITION_LIMIT]>::from_slice(&[condition]);
        let mut places = SmallVec::<[Location; 4]>::new();
        for next in 0..CONDITION_LIMIT {
            let Some(&value) = values.get(next) else { break };
            let home = ir.def_block(value);
            if !ir.loops().contains(header, home) {
                continue;
            }
            match ir.def(value) {
                None if ir.loops().is_header(home) => return true,
                None => values.extend(ir.inputs(value).take(CONDITION_LIMIT).filter_map(|(_, input)| input)),
                Some(inst) if ir.opcode(inst).is_call() => return true,
                Some(inst) => {
                    places.extend(Access::of(ir, inst).map(|load| Location::of(ir, &load)));
                    values.extend(ir.args(inst).filter(|&arg| !ir.is_literal(arg)));
                }
            }
        }
        places.into_iter().any(|place| self.varying_places().contains(&(header, place)))
    }

    fn varying_places(&self) -> &Set<(Block, Location)> {
        self.varying_places.get_or_init(|| {
            let (ir, mut places) = (self.ir, Set::default());
            for &block in ir.blocks() {
                let Some(header) = ir.loops().innermost(block) else { continue };
                for access in ir.insts(block).filter_map(|inst| Access::of(ir, inst)) {
                    if access.stored.is_some_and(|stored| !is_invariant(ir, header, stored)) {
                        places.insert((header, Location::of(ir, &access)));
                    }
                }
            }
            places
        })
    }
}
