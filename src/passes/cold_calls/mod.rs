//! `cold-calls`: keeps what cold code needs out of the hot path's way.
//!
//! A call overwrites most registers. When a loop has one, however cold, the register allocator gives each value that
//! lives across it a stack slot or a callee-saved register, and the hot path pays for the spills and the moves.
//!
//! ```text
//! block2 cold:                 block2 cold:
//!     call fn0()                   store v1, slot
//!     jump block3        =>        call fn0()
//! block3:                          v2 = load.f64 slot
//!     ... v1 ...                   jump block3(v2)
//!                              block3(v3: f64):
//!                                  ... v3 ...
//! ```
//!
//! Now no value lives across the call. A pair of casts would not do, since Cranelift sinks the first past the
//! call. Cranelift also hoists invariant work out of cold blocks, where it then holds registers through the whole
//! loop; reading its operands from a slot keeps it where it is.
//!
//! It is sound because the slots are new and their addresses go nowhere, so each load reads what was stored. It costs
//! a walk over the live range of each value that a loop with a cold call uses, within a work limit.

mod choose;
mod fallback;
mod frame;
mod hoist;
mod outside;
mod pin;
mod save;
mod scopes;

use crate::unit::Unit;
use frame::Frame;
use scopes::Scopes;

pub(crate) fn run(unit: &mut Unit<'_>) {
    let Some(pointer) = unit.target.pointer else { return };
    let mut frame = Frame::new(pointer);
    pin::conditional_work(unit, &mut frame);
    outside::split_variables(unit, &mut frame);
    let (mut scopes, fast_loops) = (Scopes::with_rare_calls(unit), fallback::fast_loops(&unit.ir));
    hoist::invariants(unit, scopes.as_ref(), &fast_loops);
    if unit.journal.rewrites > 0 {
        // An instruction that is lowered as a call may have moved or gone.
        scopes = Scopes::with_rare_calls(unit);
    }
    for &header in &fast_loops {
        fallback::reload_invariants(unit, &mut frame, header);
    }
    if let Some(scopes) = scopes {
        let variables = fallback::variables(&unit.ir, &fast_loops);
        let mut plan = choose::values_to_save(unit, &scopes, &variables);
        if save::give_try_calls_landing_blocks(unit, &plan) {
            plan = choose::values_to_save(unit, &scopes, &variables);
        }
        save::all(unit, &plan, &mut frame);
    }
    pin::cold_invariants(unit, &mut frame);
}
