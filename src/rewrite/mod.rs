//! Edits that more than one pass makes.

mod casts;
mod dead;
mod gather;
mod ledger;
mod params;
mod plan;
mod ssa;

pub(crate) use casts::{collapse_casts, settle_constant_cast};
pub(crate) use dead::{delete, remove_unreachable_blocks, remove_unused_instructions};
pub(crate) use gather::{Gather, Searches, whole_lane};
pub(crate) use ledger::{Ledger, Offer};
pub(crate) use params::{Forwarder, UseEdits, remove_params};
pub(crate) use plan::{Id, Plan};
pub(crate) use ssa::{Role, Ssa};
