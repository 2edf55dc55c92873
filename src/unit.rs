//! The function being optimised, with everything that a pass may consult.

use crate::Hints;
use crate::bodies::Bodies;
use crate::hints::{Base, ReadOnlyMemory};
use crate::ir::Ir;
use crate::journal::Journal;
use crate::machine::Target;
use crate::symbols::Symbols;
use cranelift_codegen::ir::Value;

#[derive(Default)]
pub(crate) struct Options {
    pub relaxed_nans: bool,
    pub read_only: ReadOnlyMemory,
    pub symbols: Symbols,
    /// Whether a value that lives across a cold call costs the hot path nothing.
    pub cold_calls_are_free: bool,
    /// Whether this run only inlines, for no ISA, and leaves the passes to another.
    pub passes_follow: bool,
}

#[derive(Clone, Copy)]
pub(crate) struct Inlining<'a> {
    pub bodies: &'a Bodies,
    /// Whether calls of this name are sure to reach its body, whatever a linker does.
    pub is_final: &'a dyn Fn(&Base) -> bool,
    /// How many bytes of stack slots the bodies may bring, before any is promoted.
    pub frame_bytes: u64,
}

/// When a pass starts, every block is reachable, no instruction is plainly dead, and every `can_move` is true.
pub(crate) struct Unit<'a> {
    pub ir: Ir<'a>,
    pub target: &'a Target,
    pub options: &'a Options,
    pub hints: &'a Hints,
    /// Those of the hints' parameters for which the promise still holds.
    pub noalias: &'a [Value],
    pub inlining: Option<Inlining<'a>>,
    pub journal: &'a mut Journal,
    /// Set by a pass whose rewrites may let earlier passes fold more.
    pub exposed_constants: bool,
    pub has_folded_branch: bool,
    /// How many slow paths have been found behind a tag test.
    pub tag_tests: usize,
    /// Set by a pass that leaves tests which only ranges decide.
    pub needs_ranges: bool,
}

impl<'a> Unit<'a> {
    pub fn new(
        ir: Ir<'a>,
        target: &'a Target,
        options: &'a Options,
        hints: &'a Hints,
        journal: &'a mut Journal,
    ) -> Self {
        Self {
            ir,
            target,
            options,
            hints,
            noalias: &hints.noalias,
            inlining: None,
            journal,
            exposed_constants: false,
            has_folded_branch: false,
            tag_tests: 0,
            needs_ranges: false,
        }
    }
}
