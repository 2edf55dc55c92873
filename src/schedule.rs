//! The order of the passes. Inlining, if it is asked for, comes before them all.

use crate::Pass;
use crate::passes::{self, Scratch};
use crate::transform::remove_unneeded_values;
use crate::unit::Unit;

pub(crate) enum When {
    Always,
    /// If this pass has changed the function since the row's own pass last ran.
    After(Pass),
    /// If a pass since the last `constants` has made something that may fold.
    Exposed,
    /// If a branch has become a jump.
    BranchFolded,
}

pub(crate) struct Row(pub Pass, pub When, pub fn(&mut Unit<'_>, &mut Scratch));

pub(crate) const FOLDS: &[Row] = {
    use {Pass::*, When::*};
    &[
        // Dead code would count as a user.
        Row(Sweep, Always, |unit, _| remove_unneeded_values(unit)),
        // Before any user is folded, so that all users see one value.
        Row(Freeze, Always, |unit, _| passes::freeze::run(unit)),
        // Memory hides values from every other pass.
        Row(Slots, Always, |unit, _| passes::slots::run(unit)),
        // A dispatch hides the real loops, and makes every parameter look variable.
        Row(Thread, Always, passes::thread::dispatch_loops),
        // Makes the masks, amounts and indices that the rest match on.
        Row(Constants, Always, passes::constants::run),
        // A folded index or a dead branch can make a slot private.
        Row(Slots, After(Constants), |unit, _| passes::slots::run(unit)),
        // With offsets folded, accesses to one field have one base.
        Row(Memory, Always, |unit, _| passes::memory::run(unit)),
        Row(Constants, Exposed, passes::constants::run),
        // What is left of a folded test would hide the shape of a slow path.
        Row(Sweep, BranchFolded, passes::sweep::run),
        // Once dead branches are gone, and before anything weighs blocks.
        Row(ColdBlocks, Always, |unit, _| passes::cold_blocks::run(unit)),
        // Needs the slow paths marked, and leaves the tests that it has decided for `constants`.
        Row(Specialize, Always, passes::specialize::run),
        // No slow call comes between the accesses of a fast copy.
        Row(Memory, After(Specialize), |unit, _| passes::memory::run(unit)),
        // Earlier, it would take the slow calls out of the loops where `specialize` looks for them.
        Row(Memory, Always, passes::memory::run_on_peeled_loops),
        // Once, now that the copies are made.
        Row(Constants, Always, passes::constants::run_with_ranges),
        // Earlier, it would blur the shapes that those two look for.
        Row(Thread, Always, passes::thread::merges),
        // Leaves vectors and casts for the passes after it to tidy.
        Row(Idioms, Always, |unit, _| passes::idioms::run(unit)),
        // Before `lanes` respells the blends.
        Row(SelectShuffle, Always, |unit, scratch| passes::select_shuffle::run(unit, &mut scratch.searches)),
        Row(Lanes, Always, |unit, scratch| passes::lanes::run(unit, &mut scratch.searches)),
        // Merged shuffles can amount to a blend.
        Row(SelectShuffle, After(Lanes), |unit, scratch| passes::select_shuffle::run(unit, &mut scratch.searches)),
        // Gives `retype` parameters of a float's width.
        Row(Split, Always, |unit, _| passes::split::run(unit)),
        Row(Constants, Exposed, passes::constants::run_last),
        // Lanes that have become scalars are new to it.
        Row(Idioms, After(Lanes), |unit, _| passes::idioms::run(unit)),
        // After everything that makes or removes casts.
        Row(Retype, Always, |unit, _| passes::retype::run(unit)),
        // These two work on the floats that `retype` leaves, and go by its name.
        Row(Retype, Always, |unit, _| passes::min_max::run(unit)),
        Row(Retype, Always, |unit, _| passes::gathers::run(unit)),
        // A loop's counter shows only once it is out of memory and out of its box.
        Row(Memory, Always, |unit, _| passes::memory::pace::run(unit)),
        // Needs to know which values ended up as floats.
        Row(ColdCalls, Always, |unit, _| passes::cold_calls::run(unit)),
        // Other passes add branches, and none cares which way round they are.
        Row(Layout, Always, |unit, _| passes::layout::run(unit)),
    ]
};

/// What follows the embedder's own passes.
pub(crate) const FINISH: &[Row] = &[Row(Pass::Sweep, When::Always, passes::sweep::run)];
