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
//! and which is therefore read as well. Going backwards, no source has been rewritten yet when it is consulted. It
//! costs a bounded search for each vector instruction.

mod arithmetic;
mod cancel;
mod equal_bytes;
mod patterns;

use crate::analysis::demand::{ALL, Demand, lane_width, whole_lanes};
use crate::analysis::provenance::{Bytes, Provenance, Source};
use crate::eval::algebra::law;
use crate::eval::byte_mask;
use crate::host::{Inspect, is_v128};
use crate::ir::{Ir, Kind};
use crate::machine::Target;
use crate::rule::Rule;
use crate::transform::{Gather, Id, Ledger, Offer, Plan, Searches, collapse_casts};
use crate::unit::Unit;
use cranelift_codegen::ir::{Inst, Opcode, Value};
use smallvec::SmallVec;

/// How many of the nearest moves are tried as the place to cut a chain, beside its ultimate sources.
const NEAR_CUTS: usize = 6;

pub(crate) fn run(unit: &mut Unit<'_>, searches: &mut Searches) {
    if !unit.ir.has_any(Kind::Vector) {
        return;
    }
    if unit.ir.dfg.num_values() >= Source::VALUE_LIMIT {
        return unit.journal.limit(format_args!("the function has too many values"));
    }
    cancel::permutations(unit);
    let vectors = unit.ir.all(Kind::Vector);
    let mut ledger = Ledger::new(&unit.ir, &vectors);
    let mut plan = Plan::new(unit.target);
    let (provenance, readers) = equal_bytes::merge(unit, &vectors, &mut plan);
    let demand = Demand::new(&unit.ir, &provenance, readers);

    let mut pending = vectors;
    while let Some(inst) = pending.pop() {
        if !is_worth_a_search(&unit.ir, inst) {
            continue;
        }
        plan.clear();
        let gather = Gather { ir: &unit.ir, plan: &mut plan, searches };
        let mut search =
            Search { gather, provenance: &provenance, demand: &demand, ledger: &mut ledger, inst, best: None, fuel: 0 };
        search.try_all();
        let result = unit.ir.result(inst);
        if let Some((Offer { root, .. }, rule)) = search.best {
            pending.extend(commit(unit, &mut plan, inst, root, rule));
        } else if let Some(value) = patterns::expose(&mut unit.ir, unit.target, inst)
            && unit.journal.permits()
        {
            Ledger::replace(&mut unit.ir, unit.journal, inst, value);
            unit.journal.did(Rule::ExposePattern, format_args!("{result}: a cast no longer hides its lowering"));
        } else if unit.journal.is_read() && is_chain(&unit.ir, &provenance, inst) {
            unit.journal.declined(format_args!("{result} stays: no other way to move its bytes is cheaper"));
        }
    }
    if unit.journal.rewrites > 0 {
        collapse_casts(unit, |_| true);
    }
}

fn is_worth_a_search(ir: &Ir<'_>, inst: Inst) -> bool {
    ir.is_placed(inst) && ir.use_count(ir.result(inst)) > 0 && ir.opcode(inst) != Opcode::Bitcast
}

/// Returns the extracts that scalarising left when its fuel ran out, to go on from.
fn commit(unit: &mut Unit<'_>, plan: &mut Plan<'_>, inst: Inst, root: Id, rule: Rule) -> Vec<Inst> {
    if !unit.journal.permits() {
        return Vec::new();
    }
    let (first_new, result) = (unit.ir.dfg.num_insts() as u32, unit.ir.result(inst));
    let value = plan.carry_out(&mut unit.ir, root, inst);
    Ledger::replace(&mut unit.ir, unit.journal, inst, value);
    unit.journal.did(rule, format_args!("{result}: {}", describe(rule)));
    let new = (first_new..unit.ir.dfg.num_insts() as u32).map(Inst::from_u32);
    new.filter(|&new| rule == Rule::Scalarize && unit.ir.opcode(new) == Opcode::Extractlane).collect()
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

fn is_chain(ir: &Ir<'_>, provenance: &Provenance, inst: Inst) -> bool {
    provenance.traced(ir.result(inst)).is_some() && ir.args(inst).any(|arg| provenance.traced(ir.uncast(arg)).is_some())
}

/// Whether an instruction that only moves bytes may give way to another.
fn is_replaceable(ir: &Ir<'_>, target: &Target, inst: Inst) -> bool {
    match ir.opcode(inst) {
        // Many lowering patterns start from a widening.
        Opcode::UwidenLow | Opcode::UwidenHigh => false,
        Opcode::Splat => !target.needs_shape(ir, inst, |_| true),
        _ => true,
    }
}

/// The search for the best replacement of one instruction.
struct Search<'a, 'u, 't> {
    gather: Gather<'a, 'u, 't>,
    provenance: &'a Provenance,
    demand: &'a Demand,
    ledger: &'a mut Ledger,
    inst: Inst,
    best: Option<(Offer, Rule)>,
    /// How many more operations the current attempt may look through. It bounds recursion too.
    fuel: u32,
}

impl Search<'_, '_, '_> {
    fn try_all(&mut self) {
        let (ir, inst) = (self.gather.ir, self.inst);
        let result = ir.result(inst);
        let read = self.demand.kept(result);
        match ir.opcode(inst) {
            Opcode::Extractlane => self.try_extract(),
            Opcode::Vconst if read != ALL => {
                let refilled = self.gather.constant(&self.provenance.of(ir, result).only(read));
                let old = self.gather.plan.constant(ir.ty(result), ir.inst_literal(inst).unwrap_or(0));
                if self.gather.plan.target.has_tables() && self.gather.plan.saves_an_instruction(refilled, old) {
                    self.best = Some((Offer { root: refilled, gain: 1 }, Rule::RefillConstant));
                }
            }
            _ if self.provenance.traced(result).is_none() => self.try_identity(read).unwrap_or(()),
            _ if is_replaceable(ir, self.gather.plan.target, inst) => self.try_moves(read),
            _ => {}
        }
    }

    /// Keeps `root` if it beats the best so far. With `tie`, costing the same as the original is enough.
    fn consider(&mut self, root: Option<Id>, rule: Rule, tie: bool) {
        let offer = root.and_then(|root| self.ledger.offer(self.gather.ir, self.gather.plan, self.inst, root));
        let to_beat = self.best.map_or(-i32::from(tie), |(best, _)| best.gain);
        if let Some(offer) = offer.filter(|offer| offer.gain > to_beat) {
            self.best = Some((offer, rule));
        }
    }

    /// The bytes of the value that `inst` makes, in terms of its operands.
    fn one_step(&self, inst: Inst) -> Option<Bytes> {
        self.provenance.step(self.gather.ir, inst, |operand| self.provenance.shallow(self.gather.ir, operand))
    }

    /// Looks through the latest move that `bytes` reads from, preferring one that nothing else uses.
    fn next_cut(&self, bytes: &Bytes) -> Option<Bytes> {
        let ir = self.gather.ir;
        let mut sources: SmallVec<[Value; 16]> = bytes.0.iter().filter_map(|source| source.value()).collect();
        sources.dedup();
        let moves = sources.into_iter().filter_map(|value| Some((self.provenance.position(value)?, value)));
        let (_, value) = moves.max_by_key(|&(position, value)| (ir.use_count(value) == 1, position))?;
        let sources = ir.def(value).and_then(|def| self.one_step(def)).unwrap_or_else(|| self.provenance.of(ir, value));
        Some(bytes.through(value, &sources))
    }

    fn try_moves(&mut self, read: u16) {
        let ir = self.gather.ir;
        let Some(near) = self.one_step(self.inst).map(|bytes| bytes.only(read)) else { return };
        let deep = self.provenance.deepen(&near);
        let unread = |operand: Value| {
            ir.ty(operand).is_vector()
                && ir.literal(ir.uncast(operand)).is_none()
                && !near.0.iter().any(|source| source.value() == Some(ir.uncast(operand)))
        };
        let drops_operand = ir.opcode(self.inst) == Opcode::Shuffle && ir.args(self.inst).any(unread);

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
        let (ir, inst) = (self.gather.ir, self.inst);
        let has_constants = deep.0.iter().any(|source| source.as_constant().is_some());
        match ir.opcode(inst) {
            _ if has_constants || deep.read() == 0 => false,
            Opcode::Shuffle => {
                near == deep && deep.in_place().is_none() && self.gather.plan.target.credit(ir, inst).within(1)
            }
            // One lane of its own goes into a vector that is needed too, and that gets its own turn.
            Opcode::Insertlane => {
                let scalar = ir.uncast(ir.arg(inst, 1));
                let own = deep.positions(|_, source| source.value() == Some(scalar));
                own.count_ones() == ir.ty(scalar).bytes()
                    && own != deep.read()
                    && ir.ty(scalar) == ir.ty(ir.arg(inst, 1))
            }
            _ => false,
        }
    }

    /// `x op C` is `x` if `C` is the identity in every lane that is read.
    fn try_identity(&mut self, read: u16) -> Option<()> {
        let (ir, inst) = (self.gather.ir, self.inst);
        let ty = ir.ty(ir.result(inst));
        let law = law(ir.opcode(inst)).filter(|law| read != ALL && !law.float && is_v128(ty))?;
        let lanes = byte_mask(whole_lanes(read, lane_width(ir, inst)?));
        let is_identity = |index| {
            ir.literal(ir.uncast(ir.arg(inst, index))).is_some_and(|bits| (bits ^ law.identity.bits(ty)) & lanes == 0)
        };
        let kept = if is_identity(1) { 0 } else { (law.commutes && is_identity(0)).then_some(1)? };
        let root = self.gather.plan.existing(ir, ir.arg(inst, kept));
        self.consider(Some(root), Rule::UnreadOperand, false);
        Some(())
    }
}
