//! Keeps what Cranelift does next from going wrong because of what the passes did.
//!
//! A rewrite can be right by itself, and still take away something that kept Cranelift's own optimiser from acting: a
//! store, a call, a block parameter. No pass has to know. [`Reliances`] records what the input relies on before anything
//! is inlined, and restores it after the last pass, whichever passes ran and wherever they stopped.
//!
//! | The input relies on | Safeguard | Restored by |
//! | --- | --- | --- |
//! | A load being repeated, or a store being made, while another thread acts | [`merges`] | A cast round the address |
//! | An access with no alias region seeing those with one | [`merges`] | The same |
//! | The address that `can_move` was promised for | [`movable`] | Clearing the flag |
//! | Such a load being made at its first use, before an object moves or is freed | [`movable`], [`first_uses`] | The same |
//! | A Spectre guard's condition being computed, and not predicted | [`spectre`] | Going back to the input |
//! | An unaligned load being no operand of `cmpps` | [`alignment`] | A cast round the result |
//! | The size of its frame | [`frame`] | Inlining less, or removing fewer objects |
//! | An operation being simplified before it is lowered | [`lowering`] | Going back to the input |

mod alignment;
mod first_uses;
pub(crate) mod frame;
pub(crate) mod lowering;
mod merges;
mod movable;
mod spectre;
mod stock;

use crate::analysis::forwarding::Forwarding;
use crate::host::Inspect;
use crate::ir::{Ir, Kind};
use crate::rule::Rule;
use crate::transform::Forwarder;
use crate::unit::Unit;
use cranelift_codegen::ir::Function;
pub(crate) use first_uses::keeping_first_uses;
use movable::Promises;
use spectre::Guards;
use stock::Stock;

/// After so many rounds every load loses `can_move`. Each round past the second needs one more link in a chain of merges.
const SETTLING_ROUNDS: usize = 4;

/// What could not be restored, so that the rewritten function must be given up.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Broken {
    SpectreGuard,
    Frame,
    ObjectSlots,
    Lowering,
}

impl Broken {
    pub fn reason(self) -> &'static str {
        match self {
            Self::SpectreGuard => "the condition of a Spectre guard would become a constant",
            Self::Frame => "the inlined bodies would make the frame too large",
            Self::ObjectSlots => "fields and remembered results would make the frame too large",
            Self::Lowering => "Cranelift could not compile the result",
        }
    }
}

pub(crate) struct Reliances<'a> {
    input: &'a Function,
    promises: Promises,
    guards: Guards,
    /// Whether a stack map shows that objects may move.
    has_collector: bool,
}

impl<'a> Reliances<'a> {
    /// The unit has just been made from a clone of `input`.
    pub fn record(input: &'a Function, unit: &mut Unit<'_>, forwarder: &mut Forwarder) -> Self {
        // A front end's promise cannot rest on the parameters that Cranelift removes.
        if unit.ir.has_any(Kind::MovableLoad) {
            unit.journal.count_cleanup(Rule::ForwardParam, forwarder.tidy_as_cranelift_does(&mut unit.ir));
            movable::hoist(unit);
        }
        let ir = &unit.ir;
        let mut safepoints = ir.unordered(Kind::Call).chain(ir.unordered(Kind::Observer));
        let has_collector = ir.has_any(Kind::MovableLoad) && safepoints.any(|inst| ir.has_stack_map(inst));
        Self { input, promises: Promises::new(ir), guards: Guards::new(ir), has_collector }
    }

    /// Runs after each pass that has changed the function, since the next may move a load that has `can_move`.
    pub fn after_pass(&mut self, ir: &mut Ir<'_>) {
        self.promises.withdraw_broken(ir);
    }

    /// Runs after the last pass, if any has changed the function.
    pub fn restore(mut self, unit: &mut Unit<'_>) -> Result<(), Broken> {
        if !self.guards.are_intact(&unit.ir) {
            return Err(Broken::SpectreGuard);
        }
        if !frame::is_within_limit(unit, self.input) {
            return Err(Broken::Frame);
        }
        if !frame::has_few_object_slots(&unit.ir) {
            return Err(Broken::ObjectSlots);
        }
        if self.has_collector {
            movable::pin_all(&mut unit.ir);
        }
        alignment::part_loads_from_comparisons(unit);
        merges::uncover_addresses(&mut unit.ir);
        self.promises.withdraw_broken(&mut unit.ir);
        let forwarding = self.settle_flags(&mut unit.ir);
        merges::keep_apart(unit, &forwarding);
        self.promises.withdraw_broken(&mut unit.ir);
        Ok(())
    }

    /// A merge can cost a load its `can_move`, and Cranelift may merge a load that has lost it. So the search for merges
    /// is repeated until no flag changes. Returns the last.
    fn settle_flags(&mut self, ir: &mut Ir<'_>) -> Forwarding {
        let mut stock = Stock::new(self.input);
        for _ in 0..SETTLING_ROUNDS {
            let forwarding = merges::find(ir, &mut stock);
            let exposed = self.promises.exposed(ir, &forwarding, &mut stock);
            if exposed.is_empty() {
                return forwarding;
            }
            for load in exposed {
                ir.pin_load(load);
            }
        }
        movable::pin_all(ir);
        merges::find(ir, &mut stock)
    }
}
