//! `constants`: folds what constants, known bits and ranges decide, completely, in one run.
//!
//! Cranelift folds no operation on a vector constant, no cast of a constant, and nothing through a block parameter.
//! It learns nothing from a branch, so a tag or a bound is tested again and again.
//!
//! ```text
//!     v1 = icmp ult v0, 100                       v1 = icmp ult v0, 100
//!     brif v1, block1, block3                     brif v1, block1, block3
//! block1:                               =>    block1:
//!     v2 = icmp ult v0, 200                       jump block2
//!     brif v2, block2, block3
//! ```
//!
//! [`simplify`] follows a work list of instructions with a constant or repeated operand. [`conclude`] applies what
//! [`crate::analysis::facts`] proves of the whole function.
//!
//! It is sound because the evaluator gives the machine's exact bits or nothing: it declines what would trap, and
//! arithmetic that yields NaN. It costs one visit to each block, and a few to each block of a loop.

mod conclude;
mod memory;
mod simplify;
mod spelling;

use super::Scratch;
use crate::transform::remove_dead_code;
use crate::unit::Unit;
use cranelift_codegen::ir::Inst;

/// A further round is needed only when a fact depends on two values having become one, which in turn depends on an
/// earlier fact. The bound keeps the work on each value constant.
const ROUNDS: usize = 16;

/// The state of one run.
struct Folder<'a, 'u> {
    unit: &'a mut Unit<'u>,
    has_loops: bool,
    /// Instructions whose best spelling depends on their users.
    respell: Vec<Inst>,
    /// Whether a rewrite has shown something that the facts could not.
    has_news: bool,
}

pub(crate) fn run(unit: &mut Unit<'_>, scratch: &mut Scratch) {
    unit.exposed_constants = false;
    let has_loops = !unit.ir.loops().headers.is_empty();
    let mut folder = Folder { unit, has_loops, respell: Vec::new(), has_news: false };
    scratch.forwarder.run(folder.unit);
    folder.read_symbols();
    folder.simplify_and_forward(scratch, false);
    for round in 1..=ROUNDS {
        folder.has_news = false;
        if !scratch.solver.solve(&folder.unit.ir) {
            folder.unit.journal.limit(format_args!("what loops carry is not followed"));
        }
        let before = folder.unit.journal.rewrites;
        folder.conclude(&scratch.solver);
        folder.simplify_and_forward(scratch, folder.unit.journal.rewrites != before);
        if !folder.has_news {
            break;
        }
        if round == ROUNDS {
            folder.unit.journal.limit(format_args!("some constants may remain"));
        }
    }
    spelling::run(folder.unit, folder.respell);
}

impl Folder<'_, '_> {
    /// `changed` says whether a parameter may have lost an input since they were last looked at.
    fn simplify_and_forward(&mut self, scratch: &mut Scratch, mut changed: bool) {
        for _ in 0..ROUNDS {
            remove_dead_code(self.unit);
            changed |= self.simplify();
            remove_dead_code(self.unit);
            if !std::mem::take(&mut changed) || !scratch.forwarder.run(self.unit) {
                return;
            }
            self.has_news = true;
        }
    }
}
