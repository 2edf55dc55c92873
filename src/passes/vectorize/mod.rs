//! `vectorize`: a counted loop over arrays makes several iterations at once, in the lanes of 128-bit vectors.
//!
//! ```text
//! loop:  i < n? -no-> exit                          y - x is 1 to 127? -> loop
//!        y[i] = a * x[i] + y[i]      =>     steps:  y[i..i+4] = a * x[i..i+4] + y[i..i+4]
//!        i += 1                                     (i += 4) != n & -4? -> steps
//!                                           loop:   as it was, for what is left
//! ```
//!
//! The vector loop is a [`version`], so it has no bounds checks either. [`streams`] finds the arrays and the tests of their
//! overlap, [`lanes`], [`masks`] and [`reductions`] write a [`recipe`] for one step, [`plan`] prices it, and [`build`] makes it.
//!
//! It is sound because a step runs only iterations that the original is sure to, and gives each the same operations. Two things
//! could still end the original in the middle of a step: an access that faults, and a check of the data. A loop with either
//! makes its first step as scalars, and then stays within the pages that those have touched, so no vector access faults. Such a
//! check comes before the step's first store, and hands the whole step to the original. It costs a few walks of each innermost loop.

mod build;
mod floats;
mod lanes;
mod masks;
mod plan;
mod recipe;
mod reductions;
mod streams;
mod widths;

use super::Scratch;
use crate::rule::Rule;
use crate::transform::version::{self, Versions};
use crate::unit::Unit;
use plan::Body;

pub(crate) fn run(unit: &mut Unit<'_>, scratch: &mut Scratch) {
    if !unit.target.has_tables() {
        return;
    }
    let target = unit.target;
    let plans = version::choose(
        unit,
        "vectorised",
        |glance| glance.accesses().err(),
        |ir, counted| Body::plan(ir, target, counted),
    );
    let mut versions = Versions::default();
    for (counted, terms, body) in &plans {
        if unit.journal.permits() {
            let (header, lanes, fewest) = (counted.trace.header, terms.lanes, terms.fewest);
            unit.journal.at(header).did(
                if terms.pauses { Rule::VectorLoopInPages } else { Rule::VectorLoop },
                format_args!("the loop at {header} makes {lanes} iterations at once, if it has {fewest} or more"),
            );
            version::note_terms(unit, counted, *terms);
            unit.journal.count_many(Rule::VectorReduction, body.reductions.len());
            build::vector_loop(&mut unit.ir, counted, *terms, body, &mut versions);
        }
    }
    versions.finish(unit, &mut scratch.forwarder);
}
