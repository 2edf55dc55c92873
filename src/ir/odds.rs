//! Guesses which way a test of a NaN box's tag goes.
//!
//! A dynamic language's code has a float path and an integer path for each operation, and marks neither cold. But a
//! variable mostly keeps the type that it starts with. So each 64-bit parameter is expected to have the top 16 bits
//! of its commonest input, and tests of those bits are expected to go accordingly.

use super::{Edge, Ir, Kind};
use crate::eval::{Known, Operation};
use crate::host::{Inspect, Map, ones};
use cranelift_codegen::entity::{EntitySet, SecondaryMap};
use cranelift_codegen::ir::{Block, InstructionData, Opcode, Value, types};

const PAYLOAD_BITS: u32 = 48;
/// The odds for a test whose value's tag is expected.
const EXPECTED: f64 = 16.0;
/// The odds for "float" in a test against the NaN range, when nothing is expected.
const PRESUMED: f64 = 3.0;
/// How many tests along a path are looked at for one that will fail into cold code.
const LOOK_AHEAD: usize = 2;

#[derive(Default)]
pub(super) struct TagOdds {
    expected: Map<Value, Known>,
    /// Loops round a `br_table`. An interpreter's registers hold whatever its program puts there.
    dispatch_loops: EntitySet<Block>,
    /// Whether the function has a cast, once that has been asked. Without one it boxes no float.
    has_casts: Option<bool>,
}

fn with_top_of(bits: u128) -> Known {
    Known::new(bits, ones(PAYLOAD_BITS))
}

/// 1.5 stands for any float.
fn any_float() -> Known {
    with_top_of(1.5f64.to_bits().into())
}

/// Whether `bits` is among the negative NaNs, where NaN boxes keep their tags, and is no small negative number.
fn is_in_tag_range(bits: u128) -> bool {
    f64::from_bits(bits as u64).is_nan() && (bits as i64) < -(1 << 32)
}

impl TagOdds {
    pub fn clear(&mut self) {
        self.expected.clear();
        self.dispatch_loops.clear();
        self.has_casts = None;
    }

    /// `edges` has the frequencies of the block's forward edges, and zero for the others.
    pub fn enter(&mut self, ir: &Ir<'_>, block: Block, edges: &SecondaryMap<Edge, f64>) {
        if !*self
            .has_casts
            .get_or_insert_with(|| ir.unordered(Kind::Cast).any(|cast| ir.ty(ir.result(cast)) == types::F64))
        {
            return;
        }
        let commonest = ir.incoming(block).iter().rev().max_by(|&&a, &&b| edges[a].total_cmp(&edges[b]));
        let Some(&edge) = commonest else { return };
        for (&param, arg) in ir.dfg.block_params(block).iter().zip(ir.edge_args(edge)) {
            if ir.ty(param) == types::I64
                && let Some(tag) = arg.and_then(|arg| self.of(ir, arg))
            {
                self.expected.insert(param, tag);
            }
        }
    }

    fn of(&self, ir: &Ir<'_>, value: Value) -> Option<Known> {
        let Some(inst) = ir.def(value) else { return self.expected.get(&value).copied() };
        match ir.opcode(inst) {
            Opcode::Iconst => ir.literal(value).map(with_top_of),
            Opcode::Bitcast if ir.ty(ir.arg(inst, 0)) == types::F64 => Some(any_float()),
            Opcode::Bor => ir.args(inst).find_map(|arg| ir.literal(arg)).map(with_top_of).filter(|tag| tag.bits != 0),
            _ => None,
        }
    }

    /// How much more often the block's branch takes its first edge than its second.
    pub fn leaning(&mut self, ir: &Ir<'_>, block: Block) -> f64 {
        if self.has_casts != Some(true) {
            return 1.0;
        }
        if let Some(header) = ir.loops().innermost(block) {
            if ir.opcode(ir.terminator(block)) == Opcode::BrTable {
                self.dispatch_loops.insert(header);
            }
            if self.dispatch_loops.contains(header) {
                return 1.0;
            }
        }
        let Some((truth, odds)) = self.outcome(ir, block) else { return 1.0 };
        // Where the test itself is a guess, an arm that leads only to cold code settles it.
        let is_doomed = |slot| odds < EXPECTED && self.ends_cold(ir, ir[ir.edge_from(block, slot)].to);
        match (is_doomed(0), is_doomed(1)) {
            (false, true) => EXPECTED,
            (true, false) => 1.0 / EXPECTED,
            _ if truth => odds,
            _ => 1.0 / odds,
        }
    }

    /// Whether a test soon after `block` is expected to fail into cold code.
    fn ends_cold(&self, ir: &Ir<'_>, mut block: Block) -> bool {
        for _ in 0..LOOK_AHEAD {
            let mut successors = ir.successors(block);
            let (Some(yes), Some(no)) = (successors.next(), successors.next()) else { return false };
            let takes_first = match self.outcome(ir, block) {
                Some((truth, odds)) if odds >= EXPECTED => truth,
                _ => !ir.layout.is_cold(yes),
            };
            block = if takes_first { yes } else { no };
            if ir.layout.is_cold(block) {
                return true;
            }
        }
        false
    }

    /// The likely outcome of the block's branch, and its odds, if it tests a tag.
    fn outcome(&self, ir: &Ir<'_>, block: Block) -> Option<(bool, f64)> {
        let InstructionData::Brif { arg: condition, .. } = *ir.data(ir.terminator(block)) else { return None };
        let test = ir.def_by(ir.unextended(condition), Opcode::Icmp)?;
        let (tested, bound) = (ir.arg(test, 0), ir.literal(ir.arg(test, 1))?);
        if ir.ty(tested) != types::I64 || bound == 0 {
            return None;
        }
        let extraction = ir.def(tested).filter(|&inst| matches!(ir.opcode(inst), Opcode::Ushr | Opcode::Band));
        let boxed = extraction.map_or(tested, |inst| ir.arg(inst, 0));
        let (mut known, odds) = match self.of(ir, boxed) {
            Some(tag) => (tag, EXPECTED),
            None if extraction.is_none() && is_in_tag_range(bound) => (any_float(), PRESUMED),
            None => return None,
        };
        let apply = |inst, known, bits| {
            Some(Operation::of(ir, inst)?.evaluate([known, Known::exactly(bits), Known::exactly(0)])[0])
        };
        if let Some(inst) = extraction {
            known = apply(inst, known, ir.literal(ir.arg(inst, 1))?)?;
        }
        Some((apply(test, known, bound)?.truth()?, odds))
    }
}
