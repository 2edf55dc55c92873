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
//! would decide the exit for good.

use super::invariance::is_invariant;
use super::locations::Location;
use crate::host::{Access, Inspect, Set};
use crate::ir::Ir;
use cranelift_codegen::entity::{EntitySet, SecondaryMap};
use cranelift_codegen::ir::{Block, Inst, Value};
use smallvec::SmallVec;

/// How many values of an exit's condition are looked at.
const CONDITION_LIMIT: usize = 16;

/// The loads that decide the exits of such loops. A cold exit that depends on something else is taken for an error's.
pub(crate) fn awaited_loads(ir: &Ir<'_>) -> EntitySet<Inst> {
    let (loops, mut ends_by_itself, mut exits) = (ir.loops(), EntitySet::new(), Vec::new());
    for &block in ir.blocks() {
        let Some(header) = loops.innermost(block) else { continue };
        let mut targets = ir.successors(block).filter(|&next| !loops.contains(header, next)).peekable();
        if targets.peek().is_none() {
            continue;
        }
        let is_cold = targets.all(|next| ir.is_cold(next));
        match loads_tested_by(ir, header, block) {
            Some(loads) => exits.push((header, is_cold, loads)),
            None if is_cold => {}
            None => _ = ends_by_itself.insert(header),
        }
    }
    exits.retain(|(header, _, _)| !ends_by_itself.contains(*header));

    let mut may_wait = SecondaryMap::<Block, bool>::new();
    for &(header, _, _) in &exits {
        may_wait[header] = true;
    }
    let varying = varying_places(ir, &may_wait);
    let place_of = |load| Location::of(ir, &Access::of(ir, load).expect("it is a load"));
    for (header, is_cold, loads) in &mut exits {
        if loads.iter().any(|&load| varying.contains(&(*header, place_of(load)))) {
            may_wait[*header] &= *is_cold;
            loads.clear();
        }
    }
    let mut awaited = EntitySet::new();
    for (_, _, loads) in exits.into_iter().filter(|&(header, _, _)| may_wait[header]) {
        awaited.extend(loads);
    }
    awaited
}

/// The loads that the block's branch depends on, if each reads one place throughout the loop and all else is invariant.
fn loads_tested_by(ir: &Ir<'_>, header: Block, block: Block) -> Option<SmallVec<[Inst; 2]>> {
    let branch = ir.terminator(block);
    let mut loads = SmallVec::new();
    if ir.opcode(branch).is_call() {
        return None;
    }
    let mut pending: SmallVec<[Value; CONDITION_LIMIT]> = ir.args(branch).collect();
    for _ in 0..CONDITION_LIMIT {
        let Some(value) = pending.pop() else { return Some(loads) };
        if !ir.loops().contains(header, ir.def_block(value)) {
            continue;
        }
        let inst = ir.def(value)?;
        if ir.floats_freely(inst) {
            pending.extend(ir.args(inst));
        } else if is_invariant(ir, header, Access::of(ir, inst)?.address) {
            loads.push(inst);
        } else {
            return None;
        }
    }
    None
}

/// For each of these loops, the places where it stores a value that may differ from one iteration to the next.
fn varying_places(ir: &Ir<'_>, headers: &SecondaryMap<Block, bool>) -> Set<(Block, Location)> {
    let mut places = Set::default();
    for &block in ir.blocks() {
        let Some(header) = ir.loops().innermost(block).filter(|&header| headers[header]) else { continue };
        for access in ir.insts(block).filter_map(|inst| Access::of(ir, inst)) {
            if access.stored.is_some_and(|stored| !is_invariant(ir, header, stored)) {
                places.insert((header, Location::of(ir, &access)));
            }
        }
    }
    places
}
