//! Drops a store that its own block overwrites before anything can see it.

use crate::analysis::locations::{Aliasing, Location};
use crate::analysis::observed::Effect;
use crate::analysis::waits::Waits;
use crate::host::Inspect;
use crate::ir::Kind;
use crate::rule::Rule;
use crate::unit::Unit;
use cranelift_codegen::entity::EntitySet;
use smallvec::SmallVec;

/// How many later stores are kept in mind.
const STORE_LIMIT: usize = 32;

pub(super) fn remove(unit: &mut Unit<'_>) {
    let (ir, mut seen, mut dead) = (&unit.ir, EntitySet::new(), Vec::new());
    let (aliasing, waits) = (Aliasing::new(ir, &unit.hints.noalias), Waits::new(ir));
    for block in ir.unordered(Kind::FieldStore).map(|store| ir.block_of(store)).filter(|&block| seen.insert(block)) {
        let mut overwritten = SmallVec::<[Location; STORE_LIMIT]>::new();
        for inst in ir.insts(block).rev() {
            match Effect::of(ir, inst) {
                Effect::None => {}
                Effect::Access(location, access) if access.flags.notrap() && !waits.is_barrier(ir, inst) => {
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
    for store in dead {
        if unit.journal.permits() {
            unit.ir.erase(store);
            unit.journal.count(Rule::DeadStore);
        }
    }
}
