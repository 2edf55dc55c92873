//! Escape analysis: an object that only this function sees lives in a stack slot, which `slots` then takes apart.
//!
//! [`uses`] follows each object's address, through any [`tags`]. [`webs`] removes those that never escape, also where several
//! meet in a block parameter. [`exits`] removes the others from the paths on which they do not.
//!
//! Only bytes that the function has stored are read from the slot, since the allocator may have filled in the others.

mod exits;
mod home;
mod tags;
mod uses;
mod webs;

use super::calls_with;
use crate::summary::Obstacle;
use crate::transform::remove_dead_code;
use crate::unit::Unit;
use cranelift_codegen::ir::Block;

/// Objects whose live ranges share a block take turns.
const ROUNDS: usize = 3;

const READS_HEADER: &str = "it is read where the function may not have stored to it";

pub(super) fn run(unit: &mut Unit<'_>) {
    let allocations = |unit: &Unit<'_>| calls_with(&unit.ir, |effects| effects.allocates);
    if unit.object_room == 0 || allocations(unit).is_empty() {
        return;
    }
    let has_folded = tags::fold_tests(unit, &allocations(unit));
    remove_dead_code(unit);
    webs::remove(unit, &allocations(unit));
    remove_dead_code(unit);
    // What looks like an exit may be a branch that is about to fold.
    if has_folded {
        return;
    }
    for _ in 0..ROUNDS {
        if unit.object_room == 0 || !exits::sink(unit, &allocations(unit)) {
            break;
        }
        remove_dead_code(unit);
    }
}

fn leave_allocated(unit: &mut Unit<'_>, block: Block, reason: &str) {
    let written = unit.ir.original_block(block);
    unit.journal.at(block).declined(Obstacle::Object, format_args!("the object in {written} is allocated: {reason}"));
}

/// Another turn would only spend the budget again.
fn give_up(unit: &mut Unit<'_>, block: Block) {
    unit.journal.limit(format_args!("the objects from {block} on are allocated"));
    unit.object_room = 0;
}

/// Says whether slots of so many bytes may be made, and if so, counts them.
fn take_room(unit: &mut Unit<'_>, block: Block, bytes: u32) -> bool {
    let Some(left) = unit.object_room.checked_sub(bytes) else {
        give_up(unit, block);
        return false;
    };
    unit.object_room = left;
    true
}
