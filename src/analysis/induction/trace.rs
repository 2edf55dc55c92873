//! The usual path of an innermost loop, and the checks by which an iteration can leave it.

use super::glance::CALL;
use crate::host::{Inspect, Set, is_call};
use crate::ir::{Edge, Ir};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{Block, Inst, Opcode, Value};

/// In instructions. This admits the fast copy of an n-body's inner loop.
const LARGEST_LOOP: usize = 800;

pub(crate) struct Trace {
    pub header: Block,
    /// The warm blocks that lead from the header round to it, in reverse postorder.
    pub blocks: Vec<Block>,
    /// Their instructions.
    pub insts: Vec<Inst>,
    inside: Set<Block>,
    /// Those that every such way passes through.
    spine: Set<Block>,
    /// The back edges from those blocks, and from the loop's others.
    pub latches: Vec<Edge>,
    pub cold_latches: Vec<Edge>,
}

/// What must hold at an instruction, for an iteration to stay on the trace.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Check {
    /// The value is not zero, or with `false`, it is.
    Truth(Value, bool),
    /// A table's index compares so with a constant.
    Index(IntCC, Value, u32),
    /// This result of `uadd_overflow_trap` has not wrapped round.
    NoCarry(Value),
    /// A table has several entries that stay, and some that leave.
    Other,
}

impl Trace {
    pub fn new(ir: &Ir<'_>, header: Block) -> Result<Self, &'static str> {
        let body = ir.loops().body(header);
        ir.charge(body.len());
        let (mut comes_round, mut inside, mut blocks) = (Set::default(), Set::default(), Vec::new());
        for &block in body.iter().rev().filter(|&&block| !ir.heat().is_cold(block)) {
            if ir.successors(block).any(|to| to == header || comes_round.contains(&to)) {
                comes_round.insert(block);
            }
        }
        for &block in body.iter().filter(|block| comes_round.contains(block)) {
            if block == header || ir.predecessors(block).any(|from| inside.contains(&from)) {
                inside.insert(block);
                blocks.push(block);
            }
        }
        if blocks.is_empty() {
            return Err("its usual path does not come round");
        }
        if blocks.iter().map(|&block| ir.block_size(block) + ir.outgoing(block).len()).sum::<usize>() > LARGEST_LOOP {
            return Err("it is too large");
        }
        if blocks.iter().any(|&block| is_call(ir.opcode(ir.terminator(block)))) {
            return Err(CALL);
        }
        let insts = blocks.iter().flat_map(|&block| ir.insts(block)).collect();
        let (latches, cold_latches) =
            ir.back_edges(header).into_iter().partition(|&edge| inside.contains(&ir[edge].from));
        let mut trace = Self { header, blocks, insts, inside, spine: Set::default(), latches, cold_latches };
        // An edge is open from its source to its destination, and a back edge to the end.
        let mut open = 0;
        for &block in &trace.blocks {
            open -= if block == header { 0 } else { trace.edges_into(ir, block).count() };
            if open == 0 {
                trace.spine.insert(block);
            }
            open += trace.edges_from(ir, block).count();
        }
        Ok(trace)
    }

    pub fn contains(&self, block: Block) -> bool {
        self.inside.contains(&block)
    }

    /// Whether every iteration that stays on the trace runs the block.
    pub fn is_on_spine(&self, block: Block) -> bool {
        self.spine.contains(&block)
    }

    pub fn edges_into<'a>(&'a self, ir: &'a Ir<'_>, block: Block) -> impl Iterator<Item = Edge> + 'a {
        ir.incoming(block).iter().copied().filter(|&edge| self.contains(ir[edge].from))
    }

    pub fn edges_from<'a>(&'a self, ir: &'a Ir<'_>, block: Block) -> impl Iterator<Item = Edge> + 'a {
        ir.outgoing(block).filter(|&edge| self.contains(ir[edge].to))
    }

    /// The edges by which an instruction leaves the trace.
    pub fn exits_at<'a>(&'a self, ir: &'a Ir<'_>, inst: Inst) -> impl Iterator<Item = Edge> + 'a {
        ir.outgoing(ir.block_of(inst)).filter(move |&edge| ir[edge].branch == inst && !self.contains(ir[edge].to))
    }

    pub fn check_at(&self, ir: &Ir<'_>, inst: Inst) -> Option<Check> {
        match ir.opcode(inst) {
            Opcode::Trapz => Some(Check::Truth(ir.arg(inst, 0), true)),
            Opcode::Trapnz => Some(Check::Truth(ir.arg(inst, 0), false)),
            Opcode::UaddOverflowTrap => Some(Check::NoCarry(ir.result(inst))),
            Opcode::Brif => {
                self.exits_at(ir, inst).next().map(|exit| Check::Truth(ir.arg(inst, 0), ir[exit].slot == 1))
            }
            Opcode::BrTable => {
                self.exits_at(ir, inst).next()?;
                let (block, index) = (ir.block_of(inst), ir.arg(inst, 0));
                let mut slots = self.edges_from(ir, block).map(|edge| ir[edge].slot);
                Some(match (slots.next(), slots.next()) {
                    (Some(0), None) => {
                        Check::Index(IntCC::UnsignedGreaterThanOrEqual, index, ir.outgoing(block).len() as u32 - 1)
                    }
                    (Some(slot), None) => Check::Index(IntCC::Equal, index, slot - 1),
                    _ => Check::Other,
                })
            }
            _ => None,
        }
    }
}
