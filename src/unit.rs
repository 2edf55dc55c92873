//! The function being optimised, with everything that a pass may consult.

use crate::Hints;
use crate::hints::ReadOnlyMemory;
use crate::ir::Ir;
use crate::journal::Journal;
use crate::machine::Target;
use crate::safeguards::MovableLoads;

#[derive(Default)]
pub(crate) struct Options {
    pub relaxed_nans: bool,
    pub read_only: ReadOnlyMemory,
    /// Whether a value that lives across a cold call costs the hot path nothing.
    pub cold_calls_are_free: bool,
}

/// When a pass starts, every block is reachable and no instruction is plainly dead.
pub(crate) struct Unit<'a> {
    pub ir: Ir<'a>,
    pub target: &'a Target,
    pub options: &'a Options,
    pub hints: &'a Hints,
    pub journal: &'a mut Journal,
    pub promises: MovableLoads,
    /// Set by a pass whose rewrites may let earlier passes fold more.
    pub exposed_constants: bool,
    pub has_folded_branch: bool,
    /// How many slow paths have been found behind a tag test.
    pub tag_tests: usize,
    /// Set by a pass that leaves tests which only ranges decide.
    pub needs_ranges: bool,
}
