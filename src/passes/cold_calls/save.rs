//! Inserts the stores and loads, and gives each later use the latest copy.

use super::choose::Saved;
use super::frame::{Cell, Frame};
use crate::host::{Inspect, Map};
use crate::ir::{Ir, Use};
use crate::machine::Bank;
use crate::rule::Rule;
use crate::summary;
use crate::transform::{Allowance, Role, Ssa};
use crate::unit::Unit;
use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{Block, Inst, Value};

/// Something that happens to the value in a block. At one instruction, they happen in this order.
#[derive(Clone, Copy)]
enum Event {
    /// A reload at the start of a block that a `try_call` lands in.
    Land(Cell),
    Define,
    Use(Use),
    /// A call to reload after, and whether to store before it.
    Call(Cell, bool),
}

impl Event {
    fn rank(self) -> u8 {
        match self {
            Self::Land(_) => 0,
            Self::Define => 1,
            Self::Use(_) => 2,
            Self::Call(..) => 3,
        }
    }
}

/// A `try_call` ends its block, so the reloads need a block on each of its edges. Says whether any was made.
pub(super) fn give_try_calls_landing_blocks(unit: &mut Unit<'_>, plan: &[Saved]) -> bool {
    let mut seen = EntitySet::new();
    let mut edges = Vec::new();
    for &call in plan.iter().flat_map(|saved| &saved.calls) {
        if unit.ir.opcode(call).is_terminator() && seen.insert(call) {
            let block = unit.ir.block_of(call);
            edges.extend(unit.ir.outgoing(block));
        }
    }
    edges.retain(|_| unit.journal.permits());
    for &edge in &edges {
        unit.ir.split_edge(edge);
        unit.journal.count(Rule::SaveAcrossCall);
    }
    !edges.is_empty()
}

pub(super) fn all(unit: &mut Unit<'_>, plan: &[Saved], frame: &mut Frame) {
    let (mut ssa, budget, mut first_reloads) = (Ssa::default(), unit.ir.budget(), Map::default());
    let (mut allowance, mut noted) = (Allowance::new(&unit.ir, 0), EntitySet::new());
    for saved in plan.iter().filter(|saved| has_landing_blocks(unit, saved)).collect::<Vec<_>>() {
        if !unit.journal.permits() {
            return;
        }
        let events = events(unit, saved, frame);
        let by_block: Vec<_> = events.chunk_by(|a, b| a.0 == b.0).collect();
        let role = |events: &&[(Block, Inst, Event)]| Role {
            block: events[0].0,
            reads: matches!(events[0].2, Event::Use(_) | Event::Call(_, true)),
            writes: events.iter().any(|event| !matches!(event.2, Event::Use(_))),
        };
        if ssa.prepare(&unit.ir, &by_block.iter().map(role).collect::<Vec<_>>(), budget).is_none()
            || !allowance.spend_arguments(ssa.merges(&unit.ir).map(|merge| unit.ir.incoming(merge).len()).sum())
        {
            unit.journal.limit(format_args!("{} and later values are not saved", saved.value));
            break;
        }
        let ty = unit.ir.ty(saved.value);
        ssa.build(&mut unit.ir, ty, |ir, index, mut value| {
            for &(block, inst, event) in by_block[index] {
                match event {
                    Event::Land(cell) => value = Some(cell.load(ir, ir.first_inst(block))),
                    Event::Define => value = Some(saved.value),
                    Event::Use(user) => ir.set_use(user, value?),
                    Event::Call(cell, stores) => {
                        if stores {
                            cell.store(ir, first_reloads.get(&inst).copied().unwrap_or(inst), value?);
                        }
                        if saved.bank == Bank::Integer {
                            reload_arguments(ir, inst, value, cell, &mut first_reloads);
                        }
                        if let Some(next) = ir.layout.next_inst(inst) {
                            value = Some(cell.load(ir, next));
                        }
                    }
                }
            }
            value
        });
        unit.journal
            .did(Rule::SaveAcrossCall, format_args!("{} is saved round {} rare calls", saved.value, saved.calls.len()));
        if unit.journal.notes.is_some() {
            for &call in saved.calls.iter().filter(|&&call| noted.insert(call)) {
                note_call(unit, call);
            }
        }
    }
}

fn note_call(unit: &mut Unit<'_>, call: Inst) {
    let (ir, block) = (&unit.ir, unit.ir.block_of(call));
    let mut spot = unit.journal.at(block);
    spot.credit(Rule::SaveAcrossCall, 1);
    if ir.is_guessed_avoidable(block) {
        spot.note(|| summary::Kind::Rare(Some(summary::callee_name(ir, call, &unit.options.symbols))));
    }
}

/// An argument must be in one fixed register, and the allocator would move it there and back on the hot path too. So
/// the call gets a copy from the slot. `first_reloads` has the first of those for each call. Every store goes before
/// that, so that Cranelift can forward only the last.
fn reload_arguments(
    ir: &mut Ir<'_>,
    call: Inst,
    value: Option<Value>,
    cell: Cell,
    first_reloads: &mut Map<Inst, Inst>,
) {
    for index in 0..ir.operands(call).len() {
        if Some(ir.arg(call, index)) == value {
            let before = ir.layout.prev_inst(call);
            let reload = cell.load(ir, call);
            let first = before.and_then(|before| ir.layout.next_inst(before));
            first_reloads.entry(call).or_insert(first.unwrap_or_else(|| ir.first_inst(ir.block_of(call))));
            ir.set_operand(call, index, reload);
        }
    }
}

fn has_landing_blocks(unit: &Unit<'_>, saved: &Saved) -> bool {
    let ir = &unit.ir;
    let try_calls = saved.calls.iter().filter(|&&call| ir.opcode(call).is_terminator());
    let mut edges = try_calls.flat_map(|&call| ir.outgoing(ir.block_of(call)));
    edges.all(|edge| ir.incoming(ir[edge].to).len() == 1 && ir.edge_args(edge).all(|arg| arg != Some(saved.value)))
}

/// The events of each block, together and in order.
fn events(unit: &mut Unit<'_>, saved: &Saved, frame: &mut Frame) -> Vec<(Block, Inst, Event)> {
    let ir = &mut unit.ir;
    let def_block = ir.def_block(saved.value);
    // What is defined in front of all the loops can be stored once, there. That pays for many calls, and for one
    // that may be frequent after all.
    const FEW_CALLS: usize = 2;
    let blocks = || saved.calls.iter().map(|&call| ir.block_of(call));
    let is_invariant = ir.loops().depth(def_block) == 0 && blocks().all(|block| ir.loops().depth(block) > 0);
    let stores_once = saved.calls.len() > FEW_CALLS || blocks().any(|block| !ir.heat().is_cold(block));
    // A variable that went through memory round each of many calls would be a long chain, if the guess that they are rare
    // is wrong. One store in each iteration is nearly free.
    let is_guessed = |&block: &Block| ir.guess(block).is_some() && !ir.is_fallback(block);
    let would_chain = blocks().filter(is_guessed).count() > FEW_CALLS;
    let home = if is_invariant && stores_once || would_chain { Some(frame.home(ir, saved.value)) } else { None };

    let definition = ir.def(saved.value).unwrap_or_else(|| ir.first_inst(def_block));
    let mut events = vec![(def_block, definition, Event::Define)];
    events.extend(ir.uses(saved.value).map(|user| (ir.block_of(user.inst), user.inst, Event::Use(user))));
    let by_block: Vec<&[Inst]> = saved.calls.chunk_by(|&a, &b| ir.block_of(a) == ir.block_of(b)).collect();
    for calls in by_block {
        let block = ir.block_of(calls[0]);
        let cell = home.unwrap_or_else(|| frame.scratch(ir, block, ir.ty(saved.value)));
        events.extend(calls.iter().map(|&call| (block, call, Event::Call(cell, home.is_none() && call == calls[0]))));
        for edge in ir.outgoing(block).map(|id| ir[id]).filter(|edge| calls.last() == Some(&edge.branch)) {
            events.push((edge.to, ir.first_inst(edge.to), Event::Land(cell)));
        }
    }
    events.sort_by(|a, b| match a.0 == b.0 {
        true => ir.layout.pp_cmp(a.1, b.1).then(a.2.rank().cmp(&b.2.rank())),
        false => a.0.cmp(&b.0),
    });
    events
}
