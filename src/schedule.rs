//! The order of the passes.

use crate::Pass;
use crate::passes::{self, Scratch};
use crate::rule::Rule;
use crate::transform::remove_unneeded_values;
use crate::unit::Unit;

/// "Since" is since the row's own pass last ran.
pub(crate) enum When {
    Always,
    /// If one of these passes has changed the function since.
    After(&'static [Pass]),
    /// If one of these rules has fired since.
    Fired(&'static [Rule]),
}

type Run = fn(&mut Unit<'_>, &mut Scratch);

pub(crate) struct Row {
    /// `None` for inlining, which runs if it is asked for.
    pub pass: Option<Pass>,
    pub when: When,
    pub run: Run,
}

const fn row(pass: Pass, when: When, run: Run) -> Row {
    Row { pass: Some(pass), when, run }
}

const fn inlining(when: When, run: Run) -> Row {
    Row { pass: None, when, run }
}

/// The rules of `idioms`, `select-shuffle`, `lanes` and `split` that can leave a constant or a repeated operand.
const LEAVE_CONSTANTS: &[Rule] = {
    use Rule::*;
    &[BlendWithOperand, BlendOfBinops, SameBytes, Reshuffle, DirectExtract, Scalarize, Vectorize, NarrowParam, Unpack]
};

pub(crate) const INLINED: &[Rule] = &[Rule::InlineCall, Rule::InlineStart];

pub(crate) const FOLDS: &[Row] = {
    use {Pass::*, When::*};
    &[
        // A profile knows the calls as they were written, and a function that has become a loop needs no inlining into itself.
        row(Calls, Always, |unit, _| passes::calls::run(unit)),
        // Every other pass does better with the bodies in sight.
        inlining(Always, |unit, _| passes::inline::run(unit)),
        // So it does with the fast paths, and a call of `memcpy` would keep its slots in memory.
        row(Helpers, Always, |unit, _| passes::helpers::open(unit)),
        // Dead code would count as a user of a value, and towards the size of its region.
        row(Sweep, Always, |unit, _| remove_unneeded_values(unit)),
        // Before any user of an undefined lane is folded, so that all its users see one value.
        row(Freeze, Always, |unit, _| passes::freeze::run(unit)),
        // No other pass can follow a value through a stack slot.
        row(Slots, Always, |unit, _| passes::slots::run(unit)),
        // A dispatch loop hides the real loops, and makes every variable look as if it changed in them.
        row(Thread, Always, passes::thread::dispatch_loops),
        // Later passes match on masks, shift amounts and lane numbers only where those are constants.
        row(Constants, Always, passes::constants::run),
        // A variable that a loop only passes on is no parameter any more, so an object has one name and an argument is invariant.
        row(Helpers, Always, |unit, _| passes::helpers::remove_calls(unit)),
        // A slot's address may have escaped only by an index that is now constant, or on a path that is now dead.
        row(Slots, After(&[Constants, Helpers]), |unit, _| passes::slots::run(unit)),
        // With constant offsets folded into the accesses, all those to one field have the same base.
        row(Memory, Always, |unit, _| passes::memory::run(unit)),
        // A stored constant has reached its loads.
        row(Constants, After(&[Helpers, Slots, Memory]), passes::constants::run),
        // So has a function's address, from a closure in a slot or from an inlined body's caller.
        row(Calls, Always, |unit, _| passes::calls::known_targets(unit)),
        inlining(Fired(&[Rule::KnownTarget, Rule::FewTargets]), |unit, _| passes::inline::run(unit)),
        // The bodies that this has brought in start from the top.
        row(Slots, Fired(INLINED), |unit, _| passes::slots::run(unit)),
        row(Constants, Fired(INLINED), passes::constants::run),
        // An object that was in a slot, in another object or behind a test of its tag comes to light one level at a time.
        row(Helpers, Always, |unit, _| passes::helpers::remove_calls(unit)),
        row(Slots, After(&[Helpers]), |unit, _| passes::slots::run(unit)),
        row(Constants, After(&[Helpers]), passes::constants::run),
        row(Helpers, After(&[Slots, Constants]), |unit, _| passes::helpers::remove_calls(unit)),
        // A fast path's tests must be there to be copied.
        row(Helpers, Always, |unit, _| passes::helpers::open_the_rest(unit)),
        row(Slots, After(&[Helpers]), |unit, _| passes::slots::run(unit)),
        row(Constants, After(&[Helpers]), passes::constants::run),
        // `cold-blocks` knows a slow path by the blocks round it, and a folded branch leaves empty ones in between.
        row(Sweep, Fired(&[Rule::FoldBranch]), passes::sweep::run),
        // Every later pass weighs blocks by its guesses.
        row(ColdBlocks, Always, |unit, _| passes::cold_blocks::run(unit)),
        // The slow paths are known, and still lie in their loops.
        row(Specialize, Always, passes::specialize::run),
        // A slow path has been told from a fast one, and is in no copy.
        inlining(Always, |unit, _| passes::inline::helpers(unit)),
        // In a fast copy, no slow call comes between two accesses to a field.
        row(Memory, After(&[Specialize]), |unit, _| passes::memory::run_after_copying(unit)),
        // Value numbering any earlier would blur the evidence that `specialize` guesses from.
        row(Memory, Always, |unit, _| passes::memory::run_on_repeats(unit)),
        // Peeling leaves a loop's slow calls behind, so it would hide that loop from `specialize`.
        row(Memory, Always, passes::memory::run_on_peeled_loops),
        // Ranges are dear, so they are worked out once, when all the copies are made.
        row(Constants, Always, passes::constants::run_with_ranges),
        // The tests that have folded leave chains of small blocks, and every later pass pays for each.
        row(Sweep, Fired(&[Rule::FoldBranch, Rule::FastCopy, Rule::FastStretch]), passes::sweep::run),
        // In a fast copy, an object no longer meets the results of slow paths.
        row(Helpers, After(&[Specialize, Memory]), |unit, _| passes::helpers::remove_calls(unit)),
        row(Slots, After(&[Helpers]), |unit, _| passes::slots::run(unit)),
        row(Constants, After(&[Helpers]), passes::constants::run_with_ranges),
        // Threading takes away the merge of a fast path with its slow path, by which `cold-blocks` knows the two.
        row(Thread, Always, passes::thread::merges),
        // It makes vectors and casts, which `lanes` and `retype` then tidy.
        row(Idioms, Always, |unit, _| passes::idioms::run(unit)),
        // `lanes` would turn the blends that it looks for into other shuffles.
        row(SelectShuffle, Always, |unit, scratch| passes::select_shuffle::run(unit, &mut scratch.searches)),
        row(Lanes, Always, |unit, scratch| passes::lanes::run(unit, &mut scratch.searches)),
        // Shuffles that have merged can amount to a blend.
        row(SelectShuffle, After(&[Lanes]), |unit, scratch| passes::select_shuffle::run(unit, &mut scratch.searches)),
        // `retype` can move only a whole parameter, of a float's width.
        row(Split, Always, |unit, _| passes::split::run(unit)),
        row(Constants, Fired(LEAVE_CONSTANTS), passes::constants::run_last),
        // A lane that has become a scalar may be a part of an idiom.
        row(Idioms, After(&[Lanes]), |unit, _| passes::idioms::run(unit)),
        // After every pass that makes or removes a cast.
        row(Retype, Always, |unit, _| passes::retype::run(unit)),
        // A loop's counter can be recognised only once it is out of memory and out of its box.
        row(Vectorize, Always, passes::vectorize::run),
        // A loop gets one version, and a vector loop has no checks either.
        row(Loops, Always, passes::loops::run),
        // A version has no checkpoint, and its original keeps the test that the version was made from.
        row(Memory, Always, |unit, _| passes::memory::pace::run(unit)),
        // Pacing gives a loop another test.
        row(Loops, Always, passes::loops::tune_latches),
        // It must know which values have ended up in float registers.
        row(ColdCalls, Always, |unit, _| passes::cold_calls::run(unit)),
        // Other passes add branches, and none cares which way round they are.
        row(Layout, Always, |unit, _| passes::layout::run(unit)),
    ]
};

/// What follows the embedder's own passes.
pub(crate) const FINISH: &[Row] = &[row(Pass::Sweep, When::Always, passes::sweep::run)];
