//! Drops a store that its own block overwrites before anything can see it.

use crate::analysis::locations::{Aliasing, Location};
use crate::analysis::observed::Effect;
use crate::analysis::waits::Waits;
use crate::host::Inspect;
use crate::ir::Kind;
use crate::rule::Rule;
use crate::unit::Unit;
use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::Inst;
use smallvec::SmallVec;

/// How many later stores are kept in mind.
const STORE_LIMIT: usize = 32;

pub(super) fn remove(unit: &mut Unit<'_>) {
    // There seldom are any, and then it does not matter which loops wait.
    if find(unit, |_| false).is_empty() {
        return;
    }
    let waits = Waits::new(&unit.ir);
    for store in find(unit, |inst| waits.is_barrier(&unit.ir, inst)) {
        if unit.journal.permits() {
            unit.ir.erase(store);
            unit.journal.count(Rule::DeadStore);
        }
    }
}

fn find(unit: &Unit<'_>, is_barrier: impl Fn(Inst) -> bool) -> Vec<Inst> {
    let (ir, mut seen, mut dead) = (&unit.ir, EntitySet::new(), Vec::new());
    let aliasing = Aliasing::new(ir, &unit.noalias);
    for block in ir.unordered(Kind::FieldStore).map(|store| ir.block_of(store)).filter(|&block| seen.insert(block)) {
        let mut overwritten = SmallVec::<[Location; STORE_LIMIT]>::new();
        for inst in ir.insts(block).rev() {
            match Effect::of(ir, inst) {
                Effect::None => {}
                Effect::Access(location, access) if access.flags.notrap() && !is_barrier(inst) => {
                    if access.stored.is_none() {
                        overwritten.retain(|later| !aliasing.may_overlap(*later, location));
                    } else if overwritten.contains(&location) && access.ty.bytes() > 0 {
                        dead.push(inst);
                    } else if overwritten.len() < STORE_LIMIT {
                        overwritten.push(location);
                    }
                }
                _ => overwritten.clear(),
            }
        }
    }
    dead
}
