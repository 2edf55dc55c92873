//! Where Cranelift will put the cast that a use needs.
//!
//! Its optimiser sinks a cast to the first use, shares it with the uses that this one dominates, and hoists it
//! out of the loops that do not define its operand.

use crate::analysis::invariance::hoisted_to;
use crate::host::Inspect;
use crate::ir::{Edge, Place, Use};
use crate::unit::Unit;
use cranelift_codegen::ir::{Block, Opcode, Value};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Site {
    pub block: Block,
    /// An edge out of `block` that is worth a block of its own, because it is colder.
    pub edge: Option<Edge>,
}

impl Site {
    pub fn of(unit: &Unit<'_>, value: Value, user: Use) -> Self {
        let (home, own) = (unit.ir.def_block(value), unit.ir.block_of(user.inst));
        let dominates = |a, b| unit.ir.dominators().dominates(a, b);
        match hoisted_to(&unit.ir, own, &[home]) {
            Some(block) if dominates(home, block) && dominates(block, own) => Self { block, edge: None },
            _ => Self { block: own, edge: colder_edge(unit, user) },
        }
    }

    pub fn weight(self, unit: &Unit<'_>) -> f64 {
        match self.edge {
            Some(edge) => unit.ir.heat().edge(edge),
            None => unit.ir.heat().block(self.block),
        }
    }

    /// Sorting by this puts each site before those that it dominates, and keeps those together.
    pub fn order(self, unit: &Unit<'_>) -> (u32, Option<Edge>) {
        (unit.ir.dominators().preorder(self.block), self.edge)
    }

    pub fn dominates(self, unit: &Unit<'_>, other: Self) -> bool {
        self == other
            || self.edge.is_none()
                && (self.block == other.block || unit.ir.dominators().dominates(self.block, other.block))
    }
}

/// Whether the use is an argument of a branch with a choice, which computes all its arguments before choosing.
pub(super) fn is_conditional_argument(unit: &Unit<'_>, user: Use) -> bool {
    matches!(user.place, Place::Argument(..)) && matches!(unit.ir.opcode(user.inst), Opcode::Brif | Opcode::BrTable)
}

/// The edge of a block argument, if it runs no more than about half as often as its branch.
fn colder_edge(unit: &Unit<'_>, user: Use) -> Option<Edge> {
    let Place::Argument(id, _) = user.place else { return None };
    let is_colder = || unit.ir.heat().edge(id) < 0.6 * unit.ir.heat().block(unit.ir[id].from);
    (is_conditional_argument(unit, user) && !unit.ir.is_pinned(unit.ir[id].from) && is_colder()).then_some(id)
}
