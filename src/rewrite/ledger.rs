//! Use counts that stay right while a pass edits, so that a rewrite is credited only with what really dies.

use super::{Id, Plan};
use crate::analysis::Map;
use crate::analysis::cfg::Cfg;
use crate::analysis::invariance::{floats_freely, is_invariant};
use crate::analysis::loops::Loops;
use crate::analysis::recurrence::Recurrences;
use crate::analysis::uses::Uses;
use crate::clif::{Access, Inspect, replace_by};
use crate::machine::{Item, Target};
use cranelift_codegen::entity::{EntityRef, SecondaryMap};
use cranelift_codegen::ir::{Function, Inst, Value};

/// A saving is counted this far. Longer chains die all the same, and have long since paid for any replacement.
const CREDIT_LIMIT: usize = 192;

#[derive(Clone, Copy, Default)]
struct Entry {
    change: i32,
    /// One more than the loop depth at which Cranelift will compute the value, if that has been worked out.
    level: u32,
}

pub(crate) struct Ledger<'a> {
    uses: &'a Uses,
    cfg: &'a Cfg,
    loops: &'a Loops,
    recurrences: Recurrences,
    entries: SecondaryMap<Value, Entry>,
    released: Vec<Value>,
}

/// A plan for an instruction's result that is no dearer than what it replaces.
#[derive(Clone, Copy)]
pub(crate) struct Offer {
    pub root: Id,
    /// Zero only if the two cost the same on every machine.
    pub gain: i32,
}

impl<'a> Ledger<'a> {
    pub fn new(func: &Function, uses: &'a Uses, cfg: &'a Cfg, loops: &'a Loops) -> Self {
        let entries = SecondaryMap::with_capacity(func.dfg.num_values());
        let mut ledger = Self { uses, cfg, loops, recurrences: Recurrences::default(), entries, released: Vec::new() };
        // Cranelift hoists what is invariant, so deleting it saves nothing inside the loop.
        for &inst in uses.vectors.iter().filter(|&&inst| !loops.headers.is_empty() && func.is_pure(inst)) {
            let deepest = func.args(inst).map(|arg| ledger.level(func, arg)).max().unwrap_or(0);
            ledger.entries[func.result(inst)].level = 1 + deepest.min(loops.depth(func.block_of(inst)));
        }
        ledger
    }

    fn level(&self, func: &Function, value: Value) -> u32 {
        match self.entries[value].level {
            0 if func.def(value).is_some_and(|inst| func.inst_literal(inst).is_some()) => 0,
            0 => self.loops.depth(func.def_block(value)),
            level => level - 1,
        }
    }

    #[inline]
    pub fn count(&self, value: Value) -> i32 {
        self.uses.count(value) as i32 + self.entries[value].change
    }

    /// Whether the instruction still makes a value that is used.
    pub fn is_live(&self, func: &Function, inst: Inst) -> bool {
        func.only_result(inst).is_some_and(|result| self.count(result) > 0)
    }

    /// Prices `root` as the replacement of `inst`.
    pub fn offer(&mut self, func: &Function, plan: &Plan<'_>, inst: Inst, root: Id) -> Option<Offer> {
        let (cost, reads) = plan.bill(func, root);
        let level = self.level(func, func.result(inst));
        reads.iter().for_each(|&value| self.entries[value].change += 1);
        let mut credit = plan.target.credit(func, inst);
        self.release_operands(func, inst, CREDIT_LIMIT, |ledger, dead| {
            // A constant is as cheap to hoist afterwards as it was before.
            if func.inst_literal(dead).is_some() || ledger.level(func, func.result(dead)) >= level {
                credit += plan.target.credit(func, dead);
            }
        });
        self.released.iter().for_each(|&value| self.entries[value].change += 1);
        reads.iter().for_each(|&value| self.entries[value].change -= 1);
        if !cost.no_dearer_than(credit) || level > 0 && self.delays_next_iteration(func, plan, inst, root) {
            return None;
        }
        Some(Offer { root, gain: credit.total() - cost.total() })
    }

    /// Whether `root` would lengthen a chain that the loop carries, however many instructions it saves.
    fn delays_next_iteration(&mut self, func: &Function, plan: &Plan<'_>, inst: Inst, root: Id) -> bool {
        let result = func.result(inst);
        let Some(header) = self.loops.innermost(func.block_of(inst)) else { return false };
        let mut before = None;
        for (read, after) in plan.latencies(root) {
            if after <= Item::of(func, inst).map_or(0, |item| plan.target.latency(item)).min(1) {
                continue;
            }
            let before = before.get_or_insert_with(|| latencies(func, plan.target, inst));
            let read = func.uncast(read);
            if before.get(&read).is_none_or(|&before| after <= before) {
                continue;
            }
            // A chain may also run through memory, at an address that stays the same.
            let load = func.def(read).and_then(|def| Access::of(func, def));
            let is_reloaded = load.is_some_and(|load| {
                self.loops.contains(header, func.def_block(read))
                    && is_invariant(func, self.loops, header, load.address)
            });
            if is_reloaded || self.recurrences.on_one_cycle(func, self.cfg, self.loops, read, result) {
                return true;
            }
        }
        false
    }

    /// Replaces `inst` with `root`.
    pub fn commit(&mut self, func: &mut Function, plan: &mut Plan<'_>, inst: Inst, root: Id) {
        self.commit_with(func, inst, |func| plan.carry_out(func, root, inst));
    }

    /// Replaces `inst` with the value that `build` makes, by adding instructions and no more.
    pub fn commit_with(&mut self, func: &mut Function, inst: Inst, build: impl FnOnce(&mut Function) -> Value) {
        let first_new = func.dfg.num_insts();
        let value = build(func);
        for new in (first_new..func.dfg.num_insts()).map(Inst::new) {
            func.args(new).for_each(|arg| self.entries[arg].change += 1);
        }
        self.replace(func, inst, value);
    }

    /// Replaces `inst` with a value that has the same bytes.
    pub fn replace(&mut self, func: &mut Function, inst: Inst, value: Value) {
        let old = func.result(inst);
        self.entries[value].change += if func.ty(old) == func.ty(value) { self.count(old) } else { 1 };
        self.release_operands(func, inst, usize::MAX, |_, _| {});
        replace_by(func, inst, value);
    }

    /// Notes that `value` has `count` more uses.
    pub fn add_uses(&mut self, value: Value, count: i32) {
        self.entries[value].change += count;
    }

    fn release_operands(&mut self, func: &Function, inst: Inst, limit: usize, mut on_death: impl FnMut(&Self, Inst)) {
        self.released.clear();
        self.released.extend(func.args(inst));
        let mut next = 0;
        while let Some(&value) = self.released.get(next) {
            next += 1;
            self.entries[value].change -= 1;
            if self.count(value) == 0
                && next <= limit
                && let Some(def) =
                    func.def(value).filter(|&def| !func.has_effect(def) && func.only_result(def).is_some())
            {
                on_death(self, def);
                self.released.extend(func.args(def));
            }
        }
    }
}

/// The nearest values that `inst` is computed from, each with the cycles on the longest way from there to its result.
fn latencies(func: &Function, target: &Target, inst: Inst) -> Map<Value, u32> {
    const VISITS: usize = 64;
    let mut delays = Map::<Value, u32>::default();
    let mut pending = std::collections::VecDeque::from([(inst, 0)]);
    for _ in 0..VISITS {
        let Some((inst, later)) = pending.pop_front() else { break };
        let delay = later + Item::of(func, inst).map_or(0, |item| target.latency(item));
        for operand in func.args(inst) {
            if delays.get(&operand).is_none_or(|&known| known < delay) {
                delays.insert(operand, delay);
                pending.extend(func.def(operand).filter(|&def| floats_freely(func, def)).map(|def| (def, delay)));
            }
        }
    }
    delays
}
