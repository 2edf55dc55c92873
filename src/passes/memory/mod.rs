//! `memory`: fields behind a pointer become SSA values between the points that could change or see them.
//!
//! An emulator or a register VM keeps its state in a struct. Cranelift forwards a store to a load only if no other store
//! comes between, and never round a loop.
//!
//! ```text
//! block1:                                     v1 = load.i64 notrap v0
//!     v1 = load.i64 notrap v0             block1(v1):
//!     v2 = iadd v1, v3              =>        v2 = iadd v1, v3
//!     store notrap v2, v0                     brif v2, block1(v2), block2
//!     brif v2, block1, block2             block2:
//!                                             store notrap v2, v0
//! ```
//!
//! A field is a base value, a constant offset and a width. [`flow`] finds where every path has left one *known*, so that
//! a load is needless, and where every path has a store *pending*, which can wait until something could see it.
//! [`loops`] makes a field known on the way into a loop.
//!
//! It is sound because a call, fence, atomic or store that may overlap ends what is known, and those, a load that may
//! overlap and anything that may trap all see memory. A store that may trap never moves. For other threads' sake, only
//! what is [`carried`] passes a loop's header, and the loop gets a checkpoint. It costs a few walks of a function that
//! is rich in stores to fields, and nothing in any other.

mod carried;
mod fields;
mod flow;
mod loops;
mod overwritten;
pub(crate) mod pace;
mod promote;

use crate::analysis::locations::Location;
use crate::analysis::observed::Effect;
use crate::host::Inspect;
use crate::ir::{Ir, Kind};
use crate::passes::Scratch;
use crate::transform::remove_dead_code;
use crate::unit::Unit;

/// A function with fewer stores than one in so many instructions does not keep its state in memory. A store in a loop
/// counts for several.
const INSTRUCTIONS_PER_STORE: usize = 16;
const WEIGHT_IN_LOOP: usize = 4;

pub(crate) fn run(unit: &mut Unit<'_>) {
    if keeps_state_in_memory(&unit.ir) {
        loops::load_on_entry(unit);
        promote_fields(unit);
    }
}

/// For the loops whose fields [`run`] could not load ahead. This needs the slow paths marked.
pub(crate) fn run_on_peeled_loops(unit: &mut Unit<'_>, scratch: &mut Scratch) {
    if !unit.ir.loops().headers.is_empty() && keeps_state_in_memory(&unit.ir) && loops::peel(unit, scratch) {
        promote_fields(unit);
    }
}

fn promote_fields(unit: &mut Unit<'_>) {
    promote::all(unit);
    remove_dead_code(unit);
    overwritten::remove(unit);
}

/// One field that is written twice, in no loop, is a stack pointer or the like, and Cranelift deals with that.
fn keeps_state_in_memory(ir: &Ir<'_>) -> bool {
    let weight = |store| if ir.loops().depth(ir.block_of(store)) > 0 { WEIGHT_IN_LOOP } else { 1 };
    if ir.unordered(Kind::FieldStore).map(weight).sum::<usize>() * INSTRUCTIONS_PER_STORE < ir.dfg.num_insts() {
        return false;
    }
    let mut first: Option<Location> = None;
    for (earlier, store) in ir.unordered(Kind::FieldStore).enumerate() {
        if let Effect::Access(location, _) = Effect::of(ir, store)
            && (*first.get_or_insert(location) != location || earlier >= 2 || ir.loops().depth(ir.block_of(store)) > 0)
        {
            return true;
        }
    }
    false
}
