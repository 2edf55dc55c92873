//! The order of the passes. Inlining, if it is asked for, comes before them all.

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

pub(crate) struct Row(pub Pass, pub When, pub fn(&mut Unit<'_>, &mut Scratch));

/// The rules of `idioms`, `select-shuffle`, `lanes` and `split` that can leave a constant or a repeated operand.
const LEAVE_CONSTANTS: &[Rule] = {
    use Rule::*;
    &[BlendWithOperand, BlendOfBinops, SameBytes, Reshuffle, DirectExtract, Scalarize, Vectorize, NarrowParam, Unpack]
};

pub(crate) const FOLDS: &[Row] = {
    use {Pass::*, When::*};
    &[
        // Dead code would count as a user of a value, and towards the size of its region.
        Row(Sweep, Always, |unit, _| remove_unneeded_values(unit)),
        // Before any user of an undefined lane is folded, so that all its users see one value.
        Row(Freeze, Always, |unit, _| passes::freeze::run(unit)),
        // No other pass can follow a value through a stack slot.
        Row(Slots, Always, |unit, _| passes::slots::run(unit)),
        // A dispatch loop hides the real loops, and makes every variable look as if it changed in them.
        Row(Thread, Always, passes::thread::dispatch_loops),
        // Later passes match on masks, shift amounts and lane numbers only where those are constants.
        Row(Constants, Always, passes::constants::run),
        // A slot's address may have escaped only by an index that is now constant, or on a path that is now dead.
        Row(Slots, After(&[Constants]), |unit, _| passes::slots::run(unit)),
        // With constant offsets folded into the accesses, all those to one field have the same base.
        Row(Memory, Always, |unit, _| passes::memory::run(unit)),
        // A stored constant has reached its loads.
        Row(Constants, After(&[Slots, Memory]), passes::constants::run),
        // `cold-blocks` knows a slow path by the blocks round it, and a folded branch leaves empty ones in between.
        Row(Sweep, Fired(&[Rule::FoldBranch]), passes::sweep::run),
        // Every later pass weighs blocks by its guesses.
        Row(ColdBlocks, Always, |unit, _| passes::cold_blocks::run(unit)),
        // The slow paths are known, and still lie in their loops.
        Row(Specialize, Always, passes::specialize::run),
        // In a fast copy, no slow call comes between two accesses to a field.
        Row(Memory, After(&[Specialize]), |unit, _| passes::memory::run(unit)),
        // Peeling leaves a loop's slow calls behind, so it would hide that loop from `specialize`.
        Row(Memory, Always, passes::memory::run_on_peeled_loops),
        // Ranges are dear, so they are worked out once, when all the copies are made.
        Row(Constants, Always, passes::constants::run_with_ranges),
        // The tests that have folded leave chains of small blocks, and every later pass pays for each.
        Row(Sweep, Fired(&[Rule::FoldBranch, Rule::FastCopy]), passes::sweep::run),
        // Threading takes away the merge of a fast path with its slow path, by which `cold-blocks` knows the two.
        Row(Thread, Always, passes::thread::merges),
        // It makes vectors and casts, which `lanes` and `retype` then tidy.
        Row(Idioms, Always, |unit, _| passes::idioms::run(unit)),
        // `lanes` would turn the blends that it looks for into other shuffles.
        Row(SelectShuffle, Always, |unit, scratch| passes::select_shuffle::run(unit, &mut scratch.searches)),
        Row(Lanes, Always, |unit, scratch| passes::lanes::run(unit, &mut scratch.searches)),
        // Shuffles that have merged can amount to a blend.
        Row(SelectShuffle, After(&[Lanes]), |unit, scratch| passes::select_shuffle::run(unit, &mut scratch.searches)),
        // `retype` can move only a whole parameter, of a float's width.
        Row(Split, Always, |unit, _| passes::split::run(unit)),
        Row(Constants, Fired(LEAVE_CONSTANTS), passes::constants::run_last),
        // A lane that has become a scalar may be a part of an idiom.
        Row(Idioms, After(&[Lanes]), |unit, _| passes::idioms::run(unit)),
        // After every pass that makes or removes a cast.
        Row(Retype, Always, |unit, _| passes::retype::run(unit)),
        // A loop's counter can be recognised only once it is out of memory and out of its box.
        Row(Memory, Always, |unit, _| passes::memory::pace::run(unit)),
        // It must know which values have ended up in float registers.
        Row(ColdCalls, Always, |unit, _| passes::cold_calls::run(unit)),
        // Other passes add branches, and none cares which way round they are.
        Row(Layout, Always, |unit, _| passes::layout::run(unit)),
    ]
};

/// What follows the embedder's own passes.
pub(crate) const FINISH: &[Row] = &[Row(Pass::Sweep, When::Always, passes::sweep::run)];
