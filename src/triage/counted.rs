//! Triage with a profile. A function gets the passes if they may take as large a share off the program's run as they add to
//! its compile time.

use super::{Promise, Walk};
use crate::ir::Region;
use crate::journal::Journal;
use crate::profile::Usage;
use crate::summary::Obstacle;

/// The passes take a few milliseconds on a whole program of this many instructions, and a short run may have missed where its
/// time goes. So each of its functions that ran is judged as if it were hot.
const SMALL_PROGRAM: f64 = 5000.0;
/// The share of a region's time that the passes may save.
const CLEAR_GAIN: f64 = 0.5;
const SOME_GAIN: f64 = 0.1;
/// A gain of this share of the run is taken, whatever it costs to compile.
const ALWAYS_WORTH: f64 = 0.02;
/// One of less than this share cannot be measured.
const NEVER_WORTH: f64 = 0.0005;

pub(super) fn is_large(usage: Usage) -> bool {
    usage.program_size > SMALL_PROGRAM
}

/// Whether the function is not worth the passes, whatever it has.
pub(crate) fn is_negligible(usage: Usage) -> bool {
    is_large(usage) && !is_worth(CLEAR_GAIN, usage)
}

/// `gain` is a share of the function's own time.
fn is_worth(gain: f64, usage: Usage) -> bool {
    gain * usage.share_of_run >= usage.share_of_code.clamp(NEVER_WORTH, ALWAYS_WORTH)
}

pub(super) fn repays(walk: &Walk<'_, '_>, regions: &[Region], usage: Usage, journal: &mut Journal) -> bool {
    let (mut executed, mut saved) = (0.0, 0.0);
    for &region in regions {
        let own = walk.tallies[region.start].executed;
        executed += own;
        saved += match walk.judge(region) {
            Promise::Clear => CLEAR_GAIN * own,
            Promise::Some => SOME_GAIN * own,
            Promise::None => 0.0,
        };
    }
    let repays = is_worth(saved / executed, usage);
    if !repays {
        let (gain, cost) = (100.0 * usage.share_of_run * saved / executed, 100.0 * usage.share_of_code);
        journal.declined_all(
            Obstacle::Triage,
            format_args!("no pass runs: they might save {gain:.2}% of the run, on {cost:.2}% of the code"),
        );
    }
    repays
}
