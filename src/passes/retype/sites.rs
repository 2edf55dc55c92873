//! Where Cranelift will put the cast that a use needs.
//!
//! Its optimiser sinks a cast to the first use, shares it with the uses that this one dominates, and hoists it
//! out of the loops that do not define its operand.

use crate::analysis::cfg::EdgeId;
use crate::analysis::invariance::outermost_left;
use crate::analysis::uses::{Place, Use};
use crate::clif::Inspect;
use crate::unit::Unit;
use cranelift_codegen::ir::{Block, Opcode, Value};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Site {
    pub block: Block,
    /// An edge out of `block` that is worth a block of its own, because it is colder.
    pub edge: Option<EdgeId>,
}

impl Site {
    /// Needs frequencies, and dominators if the use is in another block than the definition.
    pub fn of(unit: &Unit<'_>, value: Value, user: Use) -> Self {
        let (home, own) = (unit.func.def_block(value), unit.func.block_of(user.inst));
        let hoisted = outermost_left(unit.loops, own, &[home]).and_then(|header| unit.dominators.idom(header));
        match hoisted.filter(|&block| unit.dominators.dominates(home, block) && unit.dominators.dominates(block, own)) {
            Some(block) => Self { block, edge: None },
            None => Self { block: own, edge: colder_edge(unit, user) },
        }
    }

    pub fn weight(self, unit: &Unit<'_>) -> f64 {
        self.edge.map_or_else(|| unit.frequency.block(self.block), |edge| unit.frequency.edge(edge))
    }

    /// Sorting by this puts each site before those that it dominates, and keeps those together.
    pub fn order(self, unit: &Unit<'_>) -> (u32, Option<EdgeId>) {
        (unit.dominators.preorder(self.block), self.edge)
    }

    pub fn dominates(self, unit: &Unit<'_>, other: Self) -> bool {
        self == other
            || self.edge.is_none() && (self.block == other.block || unit.dominators.dominates(self.block, other.block))
    }
}

/// Whether the use is an argument of a branch with a choice, which computes all its arguments before choosing.
pub(super) fn is_conditional_argument(unit: &Unit<'_>, user: Use) -> bool {
    matches!(user.place, Place::Argument(..)) && matches!(unit.func.opcode(user.inst), Opcode::Brif | Opcode::BrTable)
}

/// The edge of a block argument, if it runs no more than about half as often as its branch. Needs frequencies.
fn colder_edge(unit: &Unit<'_>, user: Use) -> Option<EdgeId> {
    let Place::Argument(id, _) = user.place else { return None };
    let is_colder = || unit.frequency.edge(id) < 0.6 * unit.frequency.block(unit.cfg.edge(id).from);
    (is_conditional_argument(unit, user) && is_colder()).then_some(id)
}
