//! `calls`: an indirect call whose target is known becomes a direct one, and a function's tail call of itself a loop.
//!
//! ```text
//!     v1 = func_addr.i64 fn0
//!     v3 = call_indirect sig0, v1(v2)    =>        v3 = call fn0(v2)
//!
//! block0(v0: i64):                             block0(v0: i64):
//!     ...                                          jump block1(v0)
//!     return_call fn0(v1)    ; itself    =>    block1(v2: i64):
//!                                                  ...
//!                                                  jump block1(v1)
//! ```
//!
//! These are devirtualisation, indirect call promotion and tail-recursion elimination. Inlining then takes the direct calls, and
//! the other passes the loop.
//!
//! It is sound because a target that is only likely is compared with the real one, and because the loop keeps none of the
//! promises that held for one call. It costs a bounded look round each indirect call, and one at each block that returns.

mod tail;
mod targets;

pub(crate) use tail::{has_tail_call_of_itself, hoists_too_much};
pub(crate) use targets::run as known_targets;

use crate::unit::Unit;

/// For the function as it was written, which is how a profile knows its calls.
pub(crate) fn run(unit: &mut Unit<'_>) {
    targets::run(unit);
    targets::test_usual_targets(unit);
    if !unit.ruled_out.tail_loop {
        tail::run(unit);
    }
}
