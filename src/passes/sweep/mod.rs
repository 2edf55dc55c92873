//! `sweep`: removes what nothing needs.
//!
//! Cranelift keeps a block parameter that only feeds itself, with all the work on its cycle, and a `notrap`
//! load that nobody reads.
//!
//! ```text
//! block1(v1: i64, v2: f64):                block1(v1: i64):
//!     v3 = fdiv v0, v2               =>        ...
//!     ...                                      brif v4, block1(v4), block2
//!     brif v4, block1(v4, v3), block2
//! ```
//!
//! It is sound because only instructions without effects go, and only when no effect depends on them. Loops
//! stay, even empty ones, since they may not end. It costs a look at each block and parameter, and at what dies.

mod control_flow;

use super::Scratch;
use crate::transform::remove_unneeded_values;
use crate::unit::Unit;

/// Removing a branch can kill the cycle that computed its condition, and that can empty more blocks.
const ROUNDS: usize = 8;

pub(crate) fn run(unit: &mut Unit<'_>, scratch: &mut Scratch) {
    for _ in 0..ROUNDS {
        scratch.forwarder.run(unit);
        remove_unneeded_values(unit);
        if !control_flow::remove_pointless_branches(unit) {
            return control_flow::merge_blocks(unit);
        }
    }
    unit.journal.limit(format_args!("some dead code may remain"));
}
