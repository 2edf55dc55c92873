//! The passes. None imports another.

pub(crate) mod calls;
pub(crate) mod cold_blocks;
pub(crate) mod cold_calls;
pub(crate) mod constants;
pub(crate) mod freeze;
pub(crate) mod helpers;
pub(crate) mod idioms;
pub(crate) mod inline;
pub(crate) mod lanes;
pub(crate) mod layout;
pub(crate) mod loops;
pub(crate) mod memory;
pub(crate) mod retype;
pub(crate) mod select_shuffle;
pub(crate) mod slots;
pub(crate) mod specialize;
pub(crate) mod split;
pub(crate) mod sweep;
pub(crate) mod thread;
pub(crate) mod vectorize;

use crate::analysis::facts::solver::Solver;
use crate::transform::{Forwarder, Searches};

/// Memory that lasts from one function to the next.
#[derive(Default)]
pub(crate) struct Scratch {
    pub solver: Solver,
    pub forwarder: Forwarder,
    pub searches: Searches,
}

impl Scratch {
    /// Frees what grows with the function.
    pub fn release(&mut self) {
        self.solver = Solver::default();
        self.forwarder = Forwarder::default();
    }
}
