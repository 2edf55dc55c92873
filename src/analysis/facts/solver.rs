//! Sparse conditional constant propagation (SCCP; Wegman and Zadeck, 1991), over bits and ranges.
//!
//! Each edge is taken for dead, and each loop parameter for what it enters with, until shown otherwise. A block is
//! visited again only when something that it reads has changed, and each loop is finished before what follows it.

use super::{Effort, Facts, Scope};
use crate::eval::Fact;
use crate::host::{Inspect, is_call};
use crate::ir::{Edge, Ir, Place};
use cranelift_codegen::entity::{EntitySet, SecondaryMap};
use cranelift_codegen::ir::{Block, Value};
use smallvec::SmallVec;
use std::cmp::Reverse;
use std::collections::BinaryHeap;

/// After this many visits to a loop header, a parameter that still changes is unknown.
const MOST_VISITS: u8 = 12;
/// How many merges before a loop parameter are searched for a call.
const CALL_DEPTH: u32 = 2;
/// The numbers and the canonical NaN, each of either sign.
const FLOAT_INTERVALS: usize = 4;

#[derive(Clone, Copy, Default)]
struct State {
    visits: u8,
    is_queued: bool,
    scope: Scope,
}

#[derive(Default)]
pub(crate) struct Solver {
    pub facts: Facts,
    live: EntitySet<Edge>,
    blocks: SecondaryMap<Block, State>,
    /// Positions in the loops' nested order.
    queue: BinaryHeap<Reverse<u32>>,
    /// The loop parameters that have lost knowledge once, and those that have been given some back.
    joined: EntitySet<Value>,
    narrowed: EntitySet<Value>,
    is_optimistic: bool,
}

impl Solver {
    /// Says whether it kept within the work limit. If not, the facts assume nothing about what loops carry.
    ///
    /// Outside the `ranged` blocks, only constants are followed.
    pub fn solve(&mut self, ir: &Ir<'_>, ranged: &EntitySet<Block>) -> bool {
        let effort = if ranged.is_empty() { Effort::Constants } else { Effort::Ranges };
        let budget = ir.budget();
        self.start(ir, effort, true);
        while ir.is_within(budget) {
            if !self.step(ir, ranged) {
                return true;
            }
        }
        self.start(ir, effort, false);
        while self.step(ir, ranged) {}
        false
    }

    pub fn is_live(&self, edge: Edge) -> bool {
        self.live.contains(edge)
    }

    pub fn is_reached(&self, block: Block) -> bool {
        self.blocks[block].visits > 0
    }

    fn start(&mut self, ir: &Ir<'_>, effort: Effort, is_optimistic: bool) {
        self.facts.reset(ir, effort);
        self.live.clear();
        self.blocks.clear();
        self.blocks.resize(ir.dfg.num_blocks());
        self.queue.clear();
        self.joined.clear();
        self.narrowed.clear();
        self.is_optimistic = is_optimistic;
        self.enqueue(ir, ir.entry());
        if !is_optimistic {
            // With every edge live from the start, each block is visited once.
            for &block in ir.blocks() {
                self.live.extend(ir.outgoing(block));
                self.enqueue(ir, block);
            }
        }
    }

    #[inline]
    fn enqueue(&mut self, ir: &Ir<'_>, block: Block) {
        let state = &mut self.blocks[block];
        if !state.is_queued && (self.is_optimistic || state.visits == 0) {
            state.is_queued = true;
            self.queue.push(Reverse(ir.loops().position(block)));
        }
    }

    /// Visits one block, and says whether there was one.
    fn step(&mut self, ir: &Ir<'_>, ranged: &EntitySet<Block>) -> bool {
        let Some(Reverse(position)) = self.queue.pop() else { return false };
        let block = ir.loops().nested_order()[position as usize];
        self.facts.effort = if ranged.contains(block) { Effort::Ranges } else { Effort::Constants };
        let is_first = self.blocks[block].visits == 0;
        let live: SmallVec<[Edge; 8]> = ir.incoming(block).iter().copied().filter(|&edge| self.is_live(edge)).collect();
        ir.charge(ir.incoming(block).len());
        let scope = self.scope_of(ir, block, &live);
        let state = &mut self.blocks[block];
        *state = State { visits: state.visits.saturating_add(1), is_queued: false, scope };
        let params_changed = self.update_params(ir, block, &live);
        let end = self.facts.visit(ir, block, scope);
        // Nothing has read a value yet when its block is first visited.
        if !is_first || params_changed && !self.is_optimistic {
            self.wake_readers(ir, block);
        }
        self.facts.changed.clear();
        if let Some(end) = end {
            self.leave(ir, block, end);
        }
        true
    }

    fn comes_round(ir: &Ir<'_>, edge: Edge) -> bool {
        ir.loops().position(ir[edge].from) >= ir.loops().position(ir[edge].to)
    }

    /// An edge from a block that this one dominates brings no less than it left with, so it need not be asked.
    fn scope_of(&self, ir: &Ir<'_>, block: Block, live: &[Edge]) -> Scope {
        if !self.facts.uses_paths {
            return Scope::default();
        }
        if ir.loops().irreducible {
            let dominators = ir.dominators();
            let is_side_entry =
                |&edge: &Edge| Self::comes_round(ir, edge) && !dominators.dominates(block, ir[edge].from);
            if ir.incoming(block).iter().any(is_side_entry) {
                return dominators.idom(block).map_or(Scope::default(), |idom| self.blocks[idom].scope);
            }
        }
        let scopes = live.iter().filter(|&&edge| !Self::comes_round(ir, edge)).map(|&edge| self.facts.scope_on(edge));
        scopes.reduce(|a, b| self.facts.common_scope(a, b)).unwrap_or_default()
    }

    fn update_params(&mut self, ir: &Ir<'_>, block: Block, live: &[Edge]) -> bool {
        let params = ir.dfg.block_params(block);
        if params.is_empty() || live.is_empty() {
            return false;
        }
        let is_header = ir.incoming(block).iter().any(|&edge| Self::comes_round(ir, edge));
        let visits = self.blocks[block].visits;
        let mut changed = false;
        for (index, &param) in params.iter().enumerate() {
            if is_header && (!self.is_optimistic || visits > 1 && !self.facts.has_fact(param)) || !ir.is_defined(param)
            {
                continue;
            }
            let passed = self.facts.passed(ir, live, index);
            let fact = match passed {
                // This spares the rounds that would find out that a fallback's slow calls can be reached.
                Some(_) if is_header && visits == 1 && comes_from_fallback_call(ir, param, CALL_DEPTH) => None,
                Some(passed) if is_header && visits == 1 => Some(first_guess(ir, block, param, index, &passed)),
                Some(passed) if is_header => self.approach_fixed_point(ir, param, &passed, visits),
                other => other,
            };
            match fact {
                Some(fact) if self.facts.set(param, &fact) => {
                    changed = true;
                    if fact.constant().is_some() {
                        self.facts.notable_params.push(param);
                    }
                }
                Some(_) => {}
                None => changed |= self.facts.forget(param),
            }
        }
        changed
    }

    /// A parameter joins once and then widens. Where that overshoots, it may step back once.
    fn approach_fixed_point(&mut self, ir: &Ir<'_>, param: Value, passed: &Fact, visits: u8) -> Option<Fact> {
        let old = self.facts.of(ir, param);
        if old.includes(passed) {
            let has_overshot = old.range.hull() != passed.range.hull();
            return Some(if has_overshot && self.narrowed.insert(param) { *passed } else { old });
        }
        if visits > MOST_VISITS {
            return None;
        }
        // Widening would fill the gaps where the NaNs are, and the floats are as wide as they will get already.
        let joins = self.joined.insert(param) || passed.range.intervals().len() >= FLOAT_INTERVALS;
        let new = if joins { old.join(passed) } else { old.widen(passed) };
        debug_assert!(new.includes(&old) && new.includes(passed), "the lattice goes one way");
        Some(new)
    }

    fn wake_readers(&mut self, ir: &Ir<'_>, block: Block) {
        for index in 0..self.facts.changed.len() {
            for user in ir.uses(self.facts.changed[index]) {
                let reader = match user.place {
                    Place::Argument(edge, _) if self.is_live(edge) => ir[edge].to,
                    Place::Operand(_) if ir.block_of(user.inst) != block && reads_facts(ir, user.inst) => {
                        ir.block_of(user.inst)
                    }
                    _ => continue,
                };
                if self.is_reached(reader) {
                    self.enqueue(ir, reader);
                }
            }
        }
    }

    fn leave(&mut self, ir: &Ir<'_>, block: Block, scope: Scope) {
        for edge in ir.outgoing(block) {
            if !self.is_live(edge) && !self.facts.allows(ir, edge, scope) {
                continue;
            }
            let has_changed = self.facts.follow(ir, edge, scope);
            let to = ir[edge].to;
            // Only its parameters can tell that an edge has come round.
            let matters = !Self::comes_round(ir, edge)
                || ir.loops().irreducible
                || !self.is_reached(to)
                || ir.params(to).any(|param| self.facts.has_fact(param));
            if (self.live.insert(edge) || has_changed) && matters {
                self.enqueue(ir, to);
            }
        }
    }
}

/// Whether some input of the parameter, or of a merge a little before it, is what a call in a fallback returns.
fn comes_from_fallback_call(ir: &Ir<'_>, param: Value, depth: u32) -> bool {
    const INPUTS: usize = 4;
    let mut inputs = ir.inputs(param).take(INPUTS).filter_map(|(_, input)| input);
    inputs.any(|input| match ir.def(input) {
        Some(inst) => is_call(ir.opcode(inst)) && ir.is_fallback(ir.block_of(inst)),
        None => {
            depth > 0 && !ir.loops().is_header(ir.def_block(input)) && comes_from_fallback_call(ir, input, depth - 1)
        }
    })
}

fn reads_facts(ir: &Ir<'_>, inst: cranelift_codegen::ir::Inst) -> bool {
    let opcode = ir.opcode(inst);
    !opcode.can_load() && !opcode.can_store() && !is_call(opcode)
}

/// A counter is going to grow, so it starts out wide, which saves two rounds of its loop.
fn first_guess(ir: &Ir<'_>, header: Block, param: Value, index: usize, entering: &Fact) -> Fact {
    let step =
        ir.incoming(header).iter().rev().take(2).find_map(|&edge| match ir.constant_sum(ir.edge_arg(edge, index)?) {
            Some((base, step)) if base == param => Some(step),
            _ => None,
        });
    let (Some(step), Some(add)) =
        (step, crate::eval::Operation::plain(cranelift_codegen::ir::Opcode::Iadd, entering.ty))
    else {
        return *entering;
    };
    let step = Fact::exactly(entering.ty, step as u128 & crate::host::ones(entering.ty.bits()));
    let second = add.transfer(&[*entering, step]);
    let (low, high) = (
        entering.range.hull().low.min(second.range.hull().low),
        entering.range.hull().high.max(second.range.hull().high),
    );
    entering.widen(&Fact { range: crate::eval::range::Range::between(low, high), ..entering.join(&second) })
}
