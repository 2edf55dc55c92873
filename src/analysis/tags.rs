//! Guesses which way a test of a NaN box's tag goes.
//!
//! A dynamic language's code has a float path and an integer path for each operation, and marks neither cold. But a
//! variable mostly keeps the type that it starts with. So each 64-bit parameter is expected to have the top 16 bits
//! of its commonest input, and tests of those bits are expected to go accordingly.

use super::cfg::Cfg;
use super::loops::Loops;
use crate::clif::Inspect;
use crate::eval::{Known, Operation};
use cranelift_codegen::entity::{EntitySet, SecondaryMap};
use cranelift_codegen::ir::{Block, Function, InstructionData, Opcode, Value, types};

/// The top bits of 1.5, which stands for any float.
const FLOAT: u16 = 0x3ff8;
/// The odds for a test whose value's tag is expected.
const EXPECTED: f64 = 16.0;
/// The odds for "float" in a test against the NaN range, when nothing is expected.
const PRESUMED: f64 = 3.0;
/// How many tests along a path are looked at for one that will fail into cold code.
const LOOK_AHEAD: usize = 2;

#[derive(Default)]
pub(super) struct Tags {
    expected: SecondaryMap<Value, Option<u16>>,
    /// Loops round a `br_table`. An interpreter's registers hold whatever its program puts there.
    dispatch_loops: EntitySet<Block>,
}

impl Tags {
    pub fn clear(&mut self) {
        self.expected.clear();
        self.dispatch_loops.clear();
    }

    /// `edges` has the frequencies of the block's forward edges, and zero for the others.
    pub fn enter(&mut self, func: &Function, cfg: &Cfg, block: Block, edges: &[f64]) {
        let commonest =
            cfg.incoming(block).iter().rev().max_by(|&&a, &&b| edges[a as usize].total_cmp(&edges[b as usize]));
        let Some(edge) = commonest.map(|&id| cfg.edge(id)) else { return };
        for (index, &param) in func.dfg.block_params(block).iter().enumerate() {
            if func.ty(param) == types::I64 {
                self.expected[param] = cfg.arg(func, edge, index).and_then(|arg| self.of(func, arg));
            }
        }
    }

    fn of(&self, func: &Function, value: Value) -> Option<u16> {
        let Some(inst) = func.def(value) else { return self.expected[value] };
        let top = |value| func.literal(value).map(|bits| (bits >> 48) as u16);
        match func.opcode(inst) {
            Opcode::Iconst => top(value),
            Opcode::Bitcast if func.ty(func.arg(inst, 0)) == types::F64 => Some(FLOAT),
            Opcode::Bor => func.args(inst).find_map(top).filter(|&tag| tag != 0),
            _ => None,
        }
    }

    /// How much more often the block's branch takes its first edge than its second.
    pub fn leaning(&mut self, func: &Function, cfg: &Cfg, loops: &Loops, block: Block) -> f64 {
        let header = loops.innermost(block);
        self.dispatch_loops.extend(header.filter(|_| func.opcode(func.terminator(block)) == Opcode::BrTable));
        let is_handler = header.is_some_and(|header| self.dispatch_loops.contains(header));
        let Some((truth, odds)) = self.outcome(func, block).filter(|_| !is_handler) else { return 1.0 };
        let edges = cfg.outgoing(block);
        // Where the test itself is a guess, an arm that leads only to cold code settles it.
        let doomed = |id| odds < EXPECTED && self.ends_cold(func, cfg, cfg.edge(id).to);
        match (doomed(edges.start), doomed(edges.start + 1)) {
            (false, true) => EXPECTED,
            (true, false) => 1.0 / EXPECTED,
            _ if truth => odds,
            _ => 1.0 / odds,
        }
    }

    /// Whether a test soon after `block` is expected to fail into cold code.
    fn ends_cold(&self, func: &Function, cfg: &Cfg, mut block: Block) -> bool {
        for _ in 0..LOOK_AHEAD {
            let mut edges = cfg.outgoing(block).map(|id| cfg.edge(id));
            let (Some(yes), Some(no)) = (edges.next(), edges.next()) else { return false };
            block = match self.outcome(func, block) {
                Some((truth, odds)) if odds >= EXPECTED => {
                    if truth {
                        yes.to
                    } else {
                        no.to
                    }
                }
                _ if func.layout.is_cold(yes.to) => no.to,
                _ => yes.to,
            };
            if func.layout.is_cold(block) {
                return true;
            }
        }
        false
    }

    /// The likely outcome of the block's branch, and its odds, if it tests a tag.
    fn outcome(&self, func: &Function, block: Block) -> Option<(bool, f64)> {
        let InstructionData::Brif { arg, .. } = func.dfg.insts[func.terminator(block)] else { return None };
        let condition = func.resolve(arg);
        let test = func.def_by(
            func.def_by(condition, Opcode::Uextend).map_or(condition, |extend| func.arg(extend, 0)),
            Opcode::Icmp,
        )?;
        let tested = Some(func.arg(test, 0)).filter(|&tested| func.ty(tested) == types::I64)?;
        let bound = func.literal(func.arg(test, 1)).filter(|&bound| bound != 0)?;
        let extraction = func.def(tested).filter(|&inst| matches!(func.opcode(inst), Opcode::Ushr | Opcode::Band));
        let boxed = extraction.map_or(tested, |inst| func.arg(inst, 0));

        let (tag, odds) = match self.of(func, boxed) {
            Some(tag) => (tag, EXPECTED),
            None if bound >> 52 & 0x7ff == 0x7ff && (bound as i64) < -(1 << 32) && extraction.is_none() => {
                (FLOAT, PRESUMED)
            }
            None => return None,
        };
        let none = Known::exactly(0);
        let mut known = Known::new(u128::from(tag) << 48, (1 << 48) - 1);
        if let Some(inst) = extraction {
            known =
                Operation::of(func, inst)?.evaluate([known, Known::exactly(func.literal(func.arg(inst, 1))?), none])[0];
        }
        Some((Operation::of(func, test)?.evaluate([known, Known::exactly(bound), none])[0].truth()?, odds))
    }
}
