//! `lanes`: traces every vector byte, and moves it in the cheapest way.
//!
//! Cranelift emits each shuffle, insert and extract as written, even one that moves nothing, and most masks
//! become a table lookup.
//!
//! ```text
//! v1 = extractlane v0, 1
//! v2 = extractlane v0, 0          =>    v4 = shuffle v0, v0, [8 9 10 11 12 13 14 15 0 1 2 3 4 5 6 7]
//! v3 = insertlane v0, v1, 0
//! v4 = insertlane v3, v2, 1
//! ```
//!
//! A forward walk finds each byte's source, and merges values whose bytes are all equal. Then demand says which
//! bytes are read, and a backward walk prices other ways to make just those against the instructions that would
//! die.
//!
//! It is sound because every read byte keeps its value: a replacement takes it from a byte that it was a copy of,
//! and which is therefore read as well. Going backwards, no source has been rewritten yet when it is consulted.

mod arithmetic;
mod equal_bytes;
mod patterns;

use crate::analysis::demand::{ALL, Demand, lane_width, whole_lanes};
use crate::analysis::provenance::{Bytes, Provenance, Source};
use crate::analysis::uses::Uses;
use crate::clif::{Inspect, is_v128};
use crate::eval::algebra::law;
use crate::eval::byte_mask;
use crate::machine::Target;
use crate::rewrite::{Gather, Id, Ledger, Offer, Plan, Searches, collapse_casts};
use crate::rule::Rule;
use crate::unit::Unit;
use cranelift_codegen::ir::{Function, Inst, Opcode, Value};
use smallvec::SmallVec;

/// How many of the nearest moves are tried as the place to cut a chain, beside its ultimate sources.
const NEAR_CUTS: usize = 6;

pub(super) fn run(unit: &mut Unit<'_>, searches: &mut Searches) {
    unit.need_uses();
    if unit.uses.vectors.is_empty() {
        return;
    }
    if unit.func.dfg.num_values() >= Source::VALUE_LIMIT {
        return unit.journal.limit(format_args!("the function has too many values"));
    }
    unit.need_loops();
    let (before, first_new) = (unit.journal.rewrites, unit.func.dfg.num_insts());
    let mut ledger = Ledger::new(unit.func, unit.uses, unit.cfg, unit.loops);
    let mut plan = Plan::new(unit.target);
    let mut forward = equal_bytes::Walk::new(unit.func, unit.cfg, unit.uses, &mut unit.journal);
    forward.run(&mut ledger, &mut plan);
    let equal_bytes::Walk { provenance, readers, mut exposed_constants, .. } = forward;
    let demand = Demand::new(unit.func, unit.cfg, &provenance, readers, |value| ledger.count(value));

    let mut pending = unit.uses.vectors.clone();
    while let Some(inst) = pending.pop() {
        if !ledger.is_live(unit.func, inst) || unit.func.opcode(inst) == Opcode::Bitcast {
            continue;
        }
        plan.clear();
        let gather = Gather { func: unit.func, plan: &mut plan, searches };
        let mut search =
            Search { gather, provenance: &provenance, demand: &demand, ledger: &mut ledger, inst, best: None, fuel: 0 };
        search.try_all(unit.uses);
        let result = unit.func.result(inst);
        if let Some((Offer { root, .. }, rule)) = search.best {
            let made = unit.func.dfg.num_insts();
            exposed_constants |= plan.as_constant(root).is_some() || rule == Rule::Vectorize;
            ledger.commit(unit.func, &mut plan, inst, root);
            unit.journal.did(rule, format_args!("{result}: {}", describe(rule)));
            // Scalarising stops when its fuel runs out, and goes on from the extracts that it leaves.
            let new = (made..unit.func.dfg.num_insts()).map(|index| Inst::from_u32(index as u32));
            pending.extend(new.filter(|&new| rule == Rule::Scalarize && unit.func.opcode(new) == Opcode::Extractlane));
        } else if patterns::expose(unit.func, unit.target, &mut ledger, inst).is_some() {
            unit.journal.did(Rule::ExposePattern, format_args!("{result}: a cast no longer hides its lowering"));
        } else if unit.journal.is_read() && is_chain(unit.func, &provenance, inst) {
            unit.journal.declined(format_args!("{result} stays: no other way to move its bytes is cheaper"));
        }
    }
    unit.exposed_constants |= exposed_constants;
    if unit.journal.rewrites != before {
        let new = (first_new..unit.func.dfg.num_insts()).map(|index| Inst::from_u32(index as u32));
        let casts: Vec<Inst> = new.chain(unit.uses.vectors.iter().copied()).collect();
        collapse_casts(unit, &casts);
        unit.instructions_changed();
    }
}

fn describe(rule: Rule) -> &'static str {
    match rule {
        Rule::DirectExtract => "read straight from its source",
        Rule::Scalarize => "only this lane is computed",
        Rule::NarrowLoad => "only this lane is loaded",
        Rule::Vectorize => "its lanes are computed together",
        Rule::PermuteOperands => "the permutation moves to the operands",
        Rule::UnreadOperand => "an operand that changes no read byte is dropped",
        Rule::RefillConstant => "unread bytes make the constant cheaper",
        _ => "its bytes are moved in a cheaper way",
    }
}

fn is_chain(func: &Function, provenance: &Provenance, inst: Inst) -> bool {
    provenance.traced(func.result(inst)).is_some()
        && func.args(inst).any(|arg| provenance.traced(func.uncast(arg)).is_some())
}

/// Whether an instruction that only moves bytes may give way to another.
fn is_replaceable(func: &Function, target: &Target, uses: &Uses, inst: Inst) -> bool {
    match func.opcode(inst) {
        // Many lowering patterns start from a widening.
        Opcode::UwidenLow | Opcode::UwidenHigh => false,
        Opcode::Splat => !target.needs_shape(func, uses, inst, |_| true),
        _ => true,
    }
}

/// The search for the best replacement of one instruction.
struct Search<'a, 'l, 't> {
    gather: Gather<'a, 't>,
    provenance: &'a Provenance,
    demand: &'a Demand,
    ledger: &'a mut Ledger<'l>,
    inst: Inst,
    best: Option<(Offer, Rule)>,
    /// How many more operations the current attempt may look through. It bounds recursion too.
    fuel: u32,
}

impl Search<'_, '_, '_> {
    fn try_all(&mut self, uses: &Uses) {
        let (func, inst) = (self.gather.func, self.inst);
        let result = func.result(inst);
        let read = self.demand.of(result);
        match func.opcode(inst) {
            Opcode::Extractlane => self.try_extract(),
            Opcode::Vconst if read != ALL => {
                let refilled = self.gather.constant(&self.provenance.of(func, result).only(read));
                let old = self.gather.plan.constant(func.ty(result), func.inst_literal(inst).unwrap_or(0));
                if self.gather.plan.target.has_tables() && self.gather.plan.saves_an_instruction(refilled, old) {
                    self.best = Some((Offer { root: refilled, gain: 1 }, Rule::RefillConstant));
                }
            }
            _ if self.provenance.traced(result).is_none() => self.try_identity(read).unwrap_or(()),
            _ if is_replaceable(func, self.gather.plan.target, uses, inst) => self.try_moves(read),
            _ => {}
        }
    }

    /// Keeps `root` if it beats the best so far. With `tie`, costing the same as the original is enough.
    fn consider(&mut self, root: Option<Id>, rule: Rule, tie: bool) {
        let offer = root.and_then(|root| self.ledger.offer(self.gather.func, self.gather.plan, self.inst, root));
        let to_beat = self.best.map_or(-i32::from(tie), |(best, _)| best.gain);
        if let Some(offer) = offer.filter(|offer| offer.gain > to_beat) {
            self.best = Some((offer, rule));
        }
    }

    /// The bytes of the value that `inst` makes, in terms of its operands.
    fn one_step(&self, inst: Inst) -> Option<Bytes> {
        self.provenance.step(self.gather.func, inst, |operand| self.provenance.shallow(self.gather.func, operand))
    }

    /// Looks through the latest move that `bytes` reads from, preferring one that nothing else uses.
    fn next_cut(&self, bytes: &Bytes) -> Option<Bytes> {
        let func = self.gather.func;
        let mut sources: SmallVec<[Value; 16]> = bytes.0.iter().filter_map(|source| source.value()).collect();
        sources.dedup();
        let moves = sources.into_iter().filter_map(|value| Some((self.provenance.position(value)?, value)));
        let (_, value) = moves.max_by_key(|&(position, value)| (self.ledger.count(value) == 1, position))?;
        let sources =
            func.def(value).and_then(|def| self.one_step(def)).unwrap_or_else(|| self.provenance.of(func, value));
        Some(bytes.through(value, &sources))
    }

    fn try_moves(&mut self, read: u16) {
        let func = self.gather.func;
        let Some(near) = self.one_step(self.inst).map(|bytes| bytes.only(read)) else { return };
        let deep = self.provenance.deepen(&near);
        let unread = |operand: Value| {
            func.ty(operand).is_vector()
                && func.literal(func.uncast(operand)).is_none()
                && !near.0.iter().any(|source| source.value() == Some(func.uncast(operand)))
        };
        let drops_operand = func.opcode(self.inst) == Opcode::Shuffle && func.args(self.inst).any(unread);

        if !drops_operand && self.is_plainly_needed(&near, &deep) {
            return self.try_arithmetic(&deep);
        }
        let root = self.gather.vector(&deep);
        self.consider(root, Rule::Reshuffle, drops_operand && near == deep);
        if deep.in_place().is_none() || self.best.is_none() {
            let mut cut = near;
            for step in 0..NEAR_CUTS {
                if cut == deep {
                    break;
                }
                let root = self.gather.vector(&cut);
                self.consider(root, Rule::Reshuffle, drops_operand && step == 0);
                cut = self.next_cut(&cut).unwrap_or(deep);
            }
        }
        self.try_arithmetic(&deep);
    }

    /// Spares the search for the commonest moves that nothing can beat.
    fn is_plainly_needed(&self, near: &Bytes, deep: &Bytes) -> bool {
        let (func, inst) = (self.gather.func, self.inst);
        let has_constants = deep.0.iter().any(|source| source.as_constant().is_some());
        match func.opcode(inst) {
            _ if has_constants || deep.read() == 0 => false,
            Opcode::Shuffle => {
                near == deep && deep.in_place().is_none() && self.gather.plan.target.credit(func, inst).within(1)
            }
            // One lane of its own goes into a vector that is needed too, and that gets its own turn.
            Opcode::Insertlane => {
                let scalar = func.uncast(func.arg(inst, 1));
                let own = deep.positions(|_, source| source.value() == Some(scalar));
                own.count_ones() == func.ty(scalar).bytes()
                    && own != deep.read()
                    && func.ty(scalar) == func.ty(func.arg(inst, 1))
            }
            _ => false,
        }
    }

    /// `x op C` is `x` if `C` is the identity in every lane that is read.
    fn try_identity(&mut self, read: u16) -> Option<()> {
        let (func, inst) = (self.gather.func, self.inst);
        let ty = func.ty(func.result(inst));
        let law = law(func.opcode(inst)).filter(|law| read != ALL && !law.float && is_v128(ty))?;
        let lanes = byte_mask(whole_lanes(read, lane_width(func, inst)?));
        let is_identity = |index| {
            func.literal(func.uncast(func.arg(inst, index)))
                .is_some_and(|bits| (bits ^ law.identity.bits(ty)) & lanes == 0)
        };
        let kept = if is_identity(1) { 0 } else { (law.commutes && is_identity(0)).then_some(1)? };
        let root = self.gather.plan.existing(func, func.arg(inst, kept));
        self.consider(Some(root), Rule::UnreadOperand, false);
        Some(())
    }
}
