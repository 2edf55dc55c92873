//! Prices a replacement against the instructions that would really die, and makes it.

use super::{Id, Plan};
use crate::analysis::invariance::{Hoisting, is_invariant};
use crate::analysis::recurrence::Recurrences;
use crate::host::{Access, Inspect, Map};
use crate::ir::Ir;
use crate::journal::Journal;
use crate::machine::{Item, Target};
use crate::rule::Rule;
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{Inst, Value};

/// A saving is counted this far. Longer chains die all the same, and have long since paid for any replacement.
const CREDIT_LIMIT: usize = 192;

#[derive(Default)]
pub(crate) struct Ledger {
    recurrences: Recurrences,
    hoisting: Hoisting,
    /// How the offer in hand would change each value's number of uses. Zero between offers.
    changes: SecondaryMap<Value, i32>,
    released: Vec<Value>,
}

/// A plan for an instruction's result that is no dearer than what it replaces.
#[derive(Clone, Copy)]
pub(crate) struct Offer {
    pub root: Id,
    /// Zero only if the two cost the same on every machine.
    pub gain: i32,
}

impl Ledger {
    /// `vectors` are in reverse postorder.
    pub fn new(ir: &Ir<'_>, vectors: &[Inst]) -> Self {
        let mut ledger = Self::default();
        // Cranelift hoists what is invariant, so deleting it saves nothing inside the loop.
        for &inst in vectors {
            ledger.hoisting.visit(ir, inst);
        }
        ledger
    }

    /// The loop depth at which Cranelift will compute the value.
    fn level(&self, ir: &Ir<'_>, value: Value) -> u32 {
        ir.loops().depth(self.hoisting.home(ir, value))
    }

    /// What would die with `inst`, if its replacement read these values.
    fn credit(&mut self, ir: &Ir<'_>, target: &Target, inst: Inst, reads: &[Value]) -> crate::machine::Cost {
        let level = self.level(ir, ir.result(inst));
        for &value in reads {
            self.changes[value] += 1;
        }
        let mut credit = target.credit(ir, inst);
        self.released.clear();
        self.released.extend(ir.args(inst));
        let mut next = 0;
        while let Some(&value) = self.released.get(next) {
            next += 1;
            self.changes[value] -= 1;
            if ir.use_count(value) as i32 + self.changes[value] == 0
                && next <= CREDIT_LIMIT
                && let Some(dead) = ir.def(value).filter(|&def| !ir.has_effect(def) && ir.only_result(def).is_some())
            {
                // A constant is as cheap to hoist afterwards as it was before.
                if ir.is_literal(value) || self.level(ir, value) >= level {
                    credit += target.credit(ir, dead);
                }
                self.released.extend(ir.args(dead));
            }
        }
        ir.charge(next);
        for &value in self.released.iter().chain(reads) {
            self.changes[value] = 0;
        }
        credit
    }

    /// Prices `root` as the replacement of `inst`.
    pub fn offer(&mut self, ir: &Ir<'_>, plan: &Plan<'_>, inst: Inst, root: Id) -> Option<Offer> {
        let (cost, reads) = plan.bill(ir, root);
        let (level, credit) = (self.level(ir, ir.result(inst)), self.credit(ir, plan.target, inst, &reads));
        if !cost.no_dearer_than(credit) || level > 0 && self.delays_next_iteration(ir, plan, inst, root) {
            return None;
        }
        Some(Offer { root, gain: credit.total() - cost.total() })
    }

    /// Whether `root` would lengthen a chain that the loop carries, however many instructions it saves.
    fn delays_next_iteration(&mut self, ir: &Ir<'_>, plan: &Plan<'_>, inst: Inst, root: Id) -> bool {
        let result = ir.result(inst);
        let Some(header) = ir.loops().innermost(ir.block_of(inst)) else { return false };
        let mut before = None;
        for (read, after) in plan.latencies(root) {
            if after <= Item::of(ir, inst).map_or(0, |item| plan.target.latency(item)).min(1) {
                continue;
            }
            let before = before.get_or_insert_with(|| latencies(ir, plan.target, inst));
            let read = ir.uncast(read);
            if before.get(&read).is_none_or(|&before| after <= before) {
                continue;
            }
            // A chain may also run through memory, at an address that stays the same.
            let load = ir.def(read).and_then(|def| Access::of(ir, def));
            let is_reloaded = load.is_some_and(|load| {
                ir.loops().contains(header, ir.def_block(read)) && is_invariant(ir, header, load.address)
            });
            if is_reloaded || self.recurrences.on_one_cycle(ir, read, result) {
                return true;
            }
        }
        false
    }

    /// Makes `inst` a cast of `value`, which has the same bytes, and deletes what that leaves dead.
    ///
    /// Moving its uses instead would be quadratic along a chain that is walked backwards. The pass collapses the casts.
    pub fn replace(ir: &mut Ir<'_>, journal: &mut Journal, inst: Inst, value: Value) {
        ir.set_cast(inst, value);
        let removed = ir.remove_dead_code();
        journal.count_cleanup(Rule::DeadInstruction, removed.insts);
        journal.count_cleanup(Rule::DeadParam, removed.params);
    }
}

/// The nearest values that `inst` is computed from, each with the cycles on the longest way from there to its result.
fn latencies(ir: &Ir<'_>, target: &Target, inst: Inst) -> Map<Value, u32> {
    // More than a plan can replace: sixteen lanes, each extracted, computed and inserted.
    const VISITS: usize = 64;
    let mut delays = Map::<Value, u32>::default();
    let mut pending = std::collections::VecDeque::from([(inst, 0)]);
    for _ in 0..VISITS {
        let Some((inst, later)) = pending.pop_front() else { break };
        let delay = later + Item::of(ir, inst).map_or(0, |item| target.latency(item));
        for operand in ir.args(inst) {
            if delays.get(&operand).is_none_or(|&known| known < delay) {
                delays.insert(operand, delay);
                pending.extend(ir.def(operand).filter(|&def| ir.floats_freely(def)).map(|def| (def, delay)));
            }
        }
    }
    delays
}
