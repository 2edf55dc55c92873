//! Edits that more than one pass makes.

mod allowance;
mod casts;
pub(crate) mod checkpoint;
mod copy;
mod dead;
mod gather;
mod hoist;
mod ledger;
mod params;
mod peel;
mod plan;
mod rotate;
mod ssa;
pub(crate) mod version;

pub(crate) use allowance::{Allowance, Copies};
pub(crate) use casts::{collapse_casts, dissolve_casts, idle_casts, settle_constant_cast};
pub(crate) use copy::{Copier, Route};
pub(crate) use dead::{remove_dead_code, remove_unneeded_values};
pub(crate) use gather::{Gather, Searches, whole_lane};
pub(crate) use hoist::hoist;
pub(crate) use ledger::{Ledger, Offer};
pub(crate) use params::{Forwarder, only_input};
pub(crate) use peel::{Peeled, peel};
pub(crate) use plan::{Id, Plan};
pub(crate) use rotate::rotate;
pub(crate) use ssa::{Role, Ssa};
