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
//! [`crate::analysis::facts`] proves: sparse conditional constant propagation (SCCP), with known bits and value ranges.
//!
//! It is sound because the evaluator gives the machine's exact bits or nothing: it declines what would trap, and
//! arithmetic that yields NaN. It costs a look at each instruction with a constant operand. Where the [`effort`] is likely
//! to pay, it also costs one visit to each block, and a few to each block of a loop.

mod conclude;
mod division;
mod effort;
mod memory;
mod simplify;
mod spelling;

use super::Scratch;
use crate::host::Inspect;
use crate::rule::Rule;
use crate::transform::{idle_casts, remove_dead_code};
use crate::unit::Unit;
use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{Block, Inst};

/// A further round is needed only when a fact depends on two values having become one, which in turn depends on an
/// earlier fact. The bound keeps the work on each value constant.
const ROUNDS: usize = 16;

/// The state of one run.
struct Folder<'a, 'u> {
    unit: &'a mut Unit<'u>,
    has_loops: bool,
    /// Instructions whose best spelling depends on their users.
    respell: Vec<Inst>,
    /// Whether a rewrite has made a constant that the facts could not, and whether one has made two values one.
    has_news: bool,
    has_merged: bool,
}

/// Folds what constants alone decide.
pub(crate) fn run(unit: &mut Unit<'_>, scratch: &mut Scratch) {
    fold(unit, scratch, &EntitySet::new());
}

/// Folds what bits and ranges decide too, where they are likely to decide anything.
pub(crate) fn run_with_ranges(unit: &mut Unit<'_>, scratch: &mut Scratch) {
    let ranged = effort::regions_with_checks(unit);
    fold(unit, scratch, &ranged);
}

/// Folds what later passes have exposed. Only a small region gets ranges a second time.
pub(crate) fn run_last(unit: &mut Unit<'_>, scratch: &mut Scratch) {
    let ranged = effort::small_regions(&unit.ir);
    fold(unit, scratch, &ranged);
}

/// Bits and ranges are followed in the `ranged` blocks, and only constants in the others.
fn fold(unit: &mut Unit<'_>, scratch: &mut Scratch, ranged: &EntitySet<Block>) {
    let has_loops = !unit.ir.loops().headers.is_empty();
    let mut folder = Folder { unit, has_loops, respell: Vec::new(), has_news: false, has_merged: false };
    folder.remove_idle_casts();
    folder.read_symbols();
    folder.simplify_and_forward(scratch);
    for round in 1..=ROUNDS {
        if ranged.is_empty() && !folder.has_news && !effort::has_constant_merge(&folder.unit.ir) {
            break;
        }
        (folder.has_news, folder.has_merged) = (false, false);
        if !scratch.solver.solve(&folder.unit.ir, ranged) {
            folder.unit.journal.limit(format_args!("what loops carry is not followed"));
        }
        folder.conclude(&scratch.solver);
        folder.simplify_and_forward(scratch);
        // What a branch shows of one value can be news about another that it has merged with. That is too rare to
        // be worth going round loops again for.
        let may_learn_more = folder.has_merged && !ranged.is_empty() && !has_loops;
        if !folder.has_news && !may_learn_more {
            break;
        }
        if round == ROUNDS {
            folder.unit.journal.limit(format_args!("some constants may remain"));
        }
    }
    spelling::run(folder.unit, folder.respell);
}

impl Folder<'_, '_> {
    /// They have no constant operand, so no work list has them.
    fn remove_idle_casts(&mut self) {
        for cast in idle_casts(&self.unit.ir) {
            if self.unit.journal.permits() {
                let operand = self.unit.ir.arg(cast, 0);
                self.unit.ir.replace_by(cast, operand);
                self.unit.journal.count(Rule::Identity);
            }
        }
    }

    fn simplify_and_forward(&mut self, scratch: &mut Scratch) {
        for round in 0..ROUNDS {
            remove_dead_code(self.unit);
            let has_forwarded = scratch.forwarder.run(self.unit);
            self.has_merged |= has_forwarded;
            if round > 0 && !has_forwarded {
                return;
            }
            self.simplify();
        }
        remove_dead_code(self.unit);
    }
}
