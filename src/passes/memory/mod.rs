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
//! A field is a base value, a constant offset and a width. [`loads`] forwards what every path has left in one, and
//! [`stores`] drops or sinks the stores that nothing can see.
//!
//! It is sound because a call, fence, atomic or store that may overlap ends what is known, and those, a load that may
//! overlap and anything that may trap all see memory. It costs a few walks of a function that is rich in `notrap`
//! stores, and nothing in any other.

mod loads;
mod stores;

use crate::host::{Access, is_scalar, is_v128};
use crate::ir::Kind;
use crate::transform::remove_dead_code;
use crate::unit::Unit;

/// A function with fewer stores than one in so many instructions does not keep its state in memory.
const INSTRUCTIONS_PER_STORE: usize = 64;

pub(crate) fn run(unit: &mut Unit<'_>) {
    if unit.ir.unordered(Kind::SafeStore).count() * INSTRUCTIONS_PER_STORE < unit.ir.dfg.num_insts() {
        return;
    }
    loads::forward(unit);
    remove_dead_code(unit);
    stores::remove_overwritten(unit);
    stores::sink(unit);
}

/// Whether the access moves a whole register as it is, and cannot trap.
fn is_field(unit: &Unit<'_>, access: &Access) -> bool {
    let has_register = is_scalar(access.ty) || is_v128(access.ty) && unit.target.is_little(access.flags);
    access.plain
        && access.flags.notrap()
        && !access.flags.readonly()
        && has_register
        && unit.target.is_native(access.flags)
}
