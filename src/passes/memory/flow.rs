//! Where each field's value is known, where its latest store can still wait, and where that store is not needed at all.
//! Each must hold on every path.

use super::fields::{FieldSet, Step, Survey};
use crate::ir::{Budget, Edge, Ir};
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::Block;

#[derive(Clone, Copy, PartialEq, Eq, Default)]
pub(super) struct State {
    pub known: FieldSet,
    /// A part of `known`.
    pub pending: FieldSet,
    /// Those that will be stored again before anything sees them. This is worked out for the start of a block only.
    pub overwritten: FieldSet,
}

impl State {
    const ALL: Self = Self { known: FieldSet::MAX, pending: FieldSet::MAX, overwritten: FieldSet::MAX };

    pub fn after(self, step: &Step) -> Self {
        Self { known: self.known & !step.changed | step.own, pending: self.pending & !step.seen | step.stored, ..self }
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
            return find_overwritten(ir, survey, on_entry, budget);
        }
    }
    None
}

fn find_overwritten(
    ir: &Ir<'_>,
    survey: &Survey,
    mut on_entry: SecondaryMap<Block, State>,
    budget: Budget,
) -> Option<SecondaryMap<Block, State>> {
    // For each block, the fields that it stores before it sees them, and those that it sees first. A store to a field
    // that has moved does not overwrite the one before.
    let mut firsts = SecondaryMap::<Block, (FieldSet, FieldSet)>::new();
    for &block in ir.blocks() {
        let (mut state, mut stored, mut seen) = (on_entry[block], 0, survey.moved[block]);
        for step in survey.steps(block) {
            seen |= (step.seen | step.own & !step.stored & !state.known) & !stored;
            stored |= step.stored & !seen;
            state = state.after(step);
        }
        firsts[block] = (stored, seen);
        on_entry[block].overwritten = FieldSet::MAX;
    }
    while ir.is_within(budget) {
        let mut has_changed = false;
        for &block in ir.blocks().iter().rev() {
            let later = ir.successors(block).map(|next| on_entry[next].overwritten).reduce(|a, b| a & b);
            let overwritten = firsts[block].0 | later.unwrap_or(0) & !firsts[block].1;
            has_changed |= std::mem::replace(&mut on_entry[block].overwritten, overwritten) != overwritten;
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
