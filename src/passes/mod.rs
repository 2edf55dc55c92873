//! The passes. Each decides first and edits afterwards, and none imports another.

mod cold_blocks;
mod cold_calls;
mod constants;
mod freeze;
mod lanes;
mod layout;
mod retype;
mod select_shuffle;
mod slots;
mod split;
mod sweep;

use crate::Pass;
use crate::rewrite::{Forwarder, Searches};
use crate::unit::Unit;

/// Memory that lasts from one function to the next.
#[derive(Default)]
pub(crate) struct Scratch {
    constants: constants::Scratch,
    pub forwarder: Forwarder,
    searches: Searches,
}

impl Scratch {
    /// Frees what grows with the function.
    pub fn release(&mut self) {
        (self.constants, self.forwarder) = Default::default();
    }
}

pub(crate) fn run(pass: Pass, unit: &mut Unit<'_>, scratch: &mut Scratch) {
    match pass {
        Pass::Freeze => freeze::run(unit),
        Pass::Slots => slots::run(unit),
        Pass::Constants => constants::run(unit, &mut scratch.constants, &mut scratch.forwarder),
        Pass::SelectShuffle => select_shuffle::run(unit, &mut scratch.searches),
        Pass::Lanes => lanes::run(unit, &mut scratch.searches),
        Pass::Split => split::run(unit),
        Pass::Retype => retype::run(unit),
        Pass::ColdBlocks => cold_blocks::run(unit),
        Pass::Layout => layout::run(unit),
        Pass::ColdCalls => cold_calls::run(unit),
        Pass::Sweep => sweep::run(unit, &mut scratch.forwarder),
    }
}
