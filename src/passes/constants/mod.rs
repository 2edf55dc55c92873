//! `constants`: propagates and folds constants, completely, in one run.
//!
//! Cranelift folds no operation on a vector constant, no cast of a constant, and nothing through a block
//! parameter. A branch that it folds pays off only in a second run.
//!
//! ```text
//!     brif v1, block2(v2), block1    ; v1 is 1, v2 is 0
//! block1:
//!     jump block2(v0)                                       =>     return v0
//! block2(v3: i32):
//!     v4 = iadd v0, v3
//!     return v4
//! ```
//!
//! [`walk`] goes through the function once, in reverse postorder, and rewrites as it goes, so a cascade of any
//! depth folds at once. It assumes nothing about what a loop carries. [`assume`] does the opposite, by sparse
//! conditional propagation, and hands what it proves about loop parameters to another walk.
//!
//! It is sound because the evaluator gives the machine's exact bits or nothing: it declines what would trap,
//! and arithmetic that yields NaN.

mod assume;
mod facts;
mod knowledge;
mod memory;
mod simplify;
mod spelling;
mod walk;

use crate::rewrite::Forwarder;
use crate::unit::Unit;

/// A further round is needed only when a loop's result depends on a rule that the walk alone has, which in turn
/// depends on an earlier loop's result. The bound keeps the work on each value constant.
const ROUNDS: usize = 16;

#[derive(Default)]
pub(super) struct Scratch {
    walk: walk::Scratch,
    assume: assume::Solver,
}

pub(super) fn run(unit: &mut Unit<'_>, scratch: &mut Scratch, forwarder: &mut Forwarder) {
    unit.exposed_constants = false;
    let mut proved = assume::Proved::default();
    unit.need_loops();
    if !unit.loops.headers.is_empty() {
        forwarder.run(unit);
    }
    let complete = (0..ROUNDS).any(|_| {
        let outcome = walk::run(unit, &mut scratch.walk, &proved);
        let forwarded = outcome.may_forward && forwarder.run(unit);
        let again = outcome.walk_again
            || forwarded
            || scratch.assume.run(unit, &scratch.walk.knowledge, &scratch.walk.hopeful_loops, &mut proved);
        !again
    });
    if !complete {
        unit.journal.limit(format_args!("some constants may remain"));
    }
    spelling::run(unit, &scratch.walk.knowledge, &scratch.walk.respell);
}
