//! Where each field's value is known, and where its latest store can still wait. Both must hold on every path.

use super::fields::{FieldSet, Step, Survey};
use crate::ir::{Edge, Ir};
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::Block;

#[derive(Clone, Copy, PartialEq, Eq, Default)]
pub(super) struct State {
    pub known: FieldSet,
    /// A part of `known`.
    pub pending: FieldSet,
}

impl State {
    const ALL: Self = Self { known: FieldSet::MAX, pending: FieldSet::MAX };

    pub fn after(self, step: &Step) -> Self {
        Self { known: self.known & !step.changed | step.own, pending: self.pending & !step.seen | step.stored }
    }
}

/// The state on entry to each block; `None` past the work limit.
pub(super) fn solve(ir: &Ir<'_>, survey: &Survey) -> Option<SecondaryMap<Block, State>> {
    let budget = ir.budget();
    let (mut on_entry, mut on_exit) = (SecondaryMap::new(), SecondaryMap::with_default(State::ALL));
    while ir.is_within(budget) {
        let mut has_changed = false;
        for &block in ir.blocks() {
            let mut state = if block == ir.entry() { State::default() } else { State::ALL };
            for &edge in ir.incoming(block) {
                let before: State = on_exit[ir[edge].from];
                state.known &= before.known & !survey.polled[block];
                state.pending &= if lets_stores_wait(ir, edge) { before.pending & state.known } else { 0 };
            }
            on_entry[block] = state;
            ir.charge(ir.incoming(block).len() + survey.steps(block).len());
            state = survey.steps(block).iter().fold(state, State::after);
            has_changed |= std::mem::replace(&mut on_exit[block], state) != state;
        }
        if !has_changed {
            return Some(on_entry);
        }
    }
    None
}

/// Beyond its loop's exit, a store would only keep a register busy.
fn lets_stores_wait(ir: &Ir<'_>, edge: Edge) -> bool {
    let (from, to) = (ir[edge].from, ir[edge].to);
    ir.loops().innermost(from).is_none_or(|header| ir.loops().contains(header, to))
}
