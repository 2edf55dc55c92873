//! Where each field's value is known, where its latest store can still wait, and where that store is not needed at all.
//! Each must hold on every path.

use super::carried::Carried;
use super::fields::{FieldSet, Step, Survey};
use crate::ir::{Edge, Ir};
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::Block;

#[derive(Clone, Copy, PartialEq, Eq, Default)]
pub(super) struct State {
    pub known: FieldSet,
    /// A part of `known`.
    pub pending: FieldSet,
    /// Those that will be stored again in this iteration, before anything sees them. This is worked out for the start of a block only.
    pub overwritten: FieldSet,
}

impl State {
    const ALL: Self = Self { known: FieldSet::MAX, pending: FieldSet::MAX, overwritten: FieldSet::MAX };

    pub fn after(self, step: &Step) -> Self {
        Self { known: self.known & !step.changed | step.own, pending: self.pending & !step.seen | step.stored, ..self }
    }
}

/// The state on entry to each block.
pub(super) type States = SecondaryMap<Block, State>;

/// Only what a loop has `carried` passes its header. `None` past the work limit.
pub(super) fn solve(ir: &Ir<'_>, survey: &Survey, carried: &SecondaryMap<Block, Carried>) -> Option<States> {
    let budget = ir.budget();
    let (mut on_entry, mut on_exit) = (States::new(), SecondaryMap::with_default(State::ALL));
    while ir.is_within(budget) {
        let mut has_changed = false;
        for &block in ir.blocks() {
            let mut state = if block == ir.entry() { State::default() } else { State::ALL };
            for &edge in ir.incoming(block) {
                let before: State = on_exit[ir[edge].from];
                state.known &= before.known;
                state.pending &= if lets_stores_wait(ir, edge) { before.pending } else { 0 };
                if ir.retreats(edge) {
                    state.known &= carried[block].variables | carried[block].invariants;
                    state.pending &= carried[block].variables;
                }
            }
            state.pending &= state.known;
            on_entry[block] = state;
            ir.charge(ir.incoming(block).len() + survey.steps(block).len());
            state = survey.steps(block).iter().fold(state, State::after);
            has_changed |= std::mem::replace(&mut on_exit[block], state) != state;
        }
        if !has_changed {
            find_overwritten(ir, survey, &mut on_entry);
            return Some(on_entry);
        }
    }
    None
}

/// A loop may never end, so nothing that follows a back edge counts.
fn find_overwritten(ir: &Ir<'_>, survey: &Survey, states: &mut States) {
    for &block in ir.blocks().iter().rev() {
        // The fields that the block stores before it sees them, and those that it sees first. A store to a field that
        // has moved does not overwrite the one before.
        let (mut state, mut stored, mut seen) = (states[block], 0, survey.moved[block]);
        for step in survey.steps(block) {
            seen |= (step.seen | step.own & !step.stored & !state.known) & !stored;
            stored |= step.stored & !seen;
            state = state.after(step);
        }
        let later = ir.outgoing(block).map(|edge| if ir.retreats(edge) { 0 } else { states[ir[edge].to].overwritten });
        states[block].overwritten = stored | later.reduce(|a, b| a & b).unwrap_or(0) & !seen;
    }
}

/// Beyond its loop's exit, a store would only keep a register busy.
fn lets_stores_wait(ir: &Ir<'_>, edge: Edge) -> bool {
    let (from, to) = (ir[edge].from, ir[edge].to);
    ir.loops().innermost(from).is_none_or(|header| ir.loops().contains(header, to))
}
