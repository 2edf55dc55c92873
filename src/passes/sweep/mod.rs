//! `sweep`: removes what nothing needs.
//!
//! Cranelift keeps a block parameter that only feeds itself, with all the work on its cycle, and a `notrap`
//! load that nobody reads. The other passes also leave what they replace for this one.
//!
//! ```text
//! block1(v1: i64, v2: f64):                block1(v1: i64):
//!     v3 = fdiv v0, v2               =>        ...
//!     ...                                      brif v4, block1(v4), block2
//!     brif v4, block1(v4, v3), block2
//! ```
//!
//! It is sound because only instructions without effects go, and only when no effect depends on them. Loops
//! stay, even empty ones, since they may not end.

mod control_flow;

use crate::rewrite::{Forwarder, delete, remove_params};
use crate::rule::Rule;
use crate::unit::Unit;

/// Removing a branch can kill the cycle that computed its condition, and that can empty more blocks.
const ROUNDS: usize = 8;

pub(super) fn run(unit: &mut Unit<'_>, forwarder: &mut Forwarder) {
    for _ in 0..ROUNDS {
        forwarder.run(unit);
        remove_dead_values(unit);
        if !control_flow::remove_pointless_branches(unit) {
            return control_flow::merge_blocks(unit);
        }
    }
    unit.journal.limit(format_args!("some dead code may remain"));
}

/// Leaves the use counts as they are, since those never included dead code.
fn remove_dead_values(unit: &mut Unit<'_>) {
    unit.need_uses();
    for inst in unit.uses.dead.drain(..) {
        delete(unit.func, inst);
        unit.journal.count(Rule::DeadInstruction);
    }
    let mut removed = false;
    for &block in &unit.cfg.rpo[1..] {
        for _ in 0..remove_params(unit.func, unit.cfg, block, |param| unit.uses.count(param) == 0) {
            unit.journal.count(Rule::DeadParam);
            removed = true;
        }
    }
    if removed {
        unit.arguments_changed();
    }
}
