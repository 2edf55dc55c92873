//! `retype`: chooses the register bank of block parameters, loads and stores.
//!
//! A float that a loop carries in an integer parameter crosses between the banks twice on every iteration.
//!
//! ```text
//! block1(v1: i64):                         block1(v2: f64):
//!     v2 = bitcast.f64 v1                      v3 = fadd v2, v0
//!     v3 = fadd v2, v0              =>         brif v5, block1(v3), block2
//!     v4 = bitcast.i64 v3                  block2:
//!     brif v5, block1(v4), block2              v4 = bitcast.i64 v3
//! ```
//!
//! With the casts dissolved, whatever works in either bank picks one by a minimum cut ([`costs`]), which weighs
//! each cast by how often it runs and whether it delays the next iteration. So an integer user such as a tag test
//! is a cost and not a veto. The casts that remain then go to the coldest places ([`placement`]). Last,
//! [`min_max`] respells the float `select`s that x86-64 would lower as branches.
//!
//! It is sound because parameters, plain loads and stores, lane moves and sign operations carry the same bits in
//! either bank. Each changes type in place and is wrapped in casts, so the function is well typed throughout.
//! It costs one minimum cut for each web, within a work limit.

mod costs;
mod flexible;
mod min_max;
mod placement;
mod sites;
mod vectors;
mod webs;

use crate::ir::Kind;
use crate::transform::{collapse_casts, remove_dead_code};
use crate::unit::Unit;

pub(crate) fn run(unit: &mut Unit<'_>) {
    if unit.ir.has_any(Kind::Cast) || unit.ir.has_any(Kind::Vector) {
        move_between_banks(unit);
        remove_dead_code(unit);
    }
    min_max::run(unit);
}

fn move_between_banks(unit: &mut Unit<'_>) {
    collapse_casts(unit, |_| true);
    // Webs are found through one cast at a time, which a bisection that stops here would not leave.
    if unit.journal.has_stopped() {
        return;
    }
    let scalars = webs::choose_banks(unit);
    let vectors = vectors::choose_types(unit);
    let has_changes = !scalars.is_empty() || !vectors.is_empty();
    let has_vector_web = vectors.iter().any(|(node, _)| node.inst().is_none());
    for (node, operands) in scalars {
        node.flip(unit, &operands);
    }
    for (node, ty) in vectors {
        node.retype(unit, ty);
    }
    if has_changes {
        collapse_casts(unit, |_| true);
    }
    if has_vector_web {
        vectors::sink_casts(unit);
    }
    placement::run(unit);
}
