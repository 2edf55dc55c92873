//! The regions of the input, which the user can find by their names, and what each had before the passes.

use crate::host::{Inspect, Map, Set};
use crate::ir::Ir;
use cranelift_codegen::ir::{Block, Function, Inst, Opcode};
use std::collections::BTreeMap;

pub(crate) struct Homes<'a> {
    /// An [outline](Ir::outline).
    input: &'a Ir<'a>,
    pub entry: Block,
    pub values: usize,
    pub slots: usize,
    /// For each block of the input, the start of its region.
    starts: Map<Block, Block>,
}

impl<'a> Homes<'a> {
    pub fn new(input: &'a Ir<'a>) -> Self {
        let starts = input.blocks().iter().map(|&block| (block, input.region_of(block))).collect();
        Self {
            input,
            entry: input.entry(),
            values: input.dfg.num_values(),
            slots: input.sized_stack_slots.len(),
            starts,
        }
    }

    pub fn of(&self, ir: &Ir<'_>, block: Block) -> Block {
        self.starts.get(&ir.original_block(block)).copied().unwrap_or(self.entry)
    }

    /// The instruction of the input that this is a copy of, with the start of its region.
    pub(super) fn original(&self, ir: &Ir<'_>, inst: Inst) -> Option<(Inst, Block)> {
        let original = ir.original_inst(inst);
        Some((original, *self.starts.get(&self.input.layout.inst_block(original)?)?))
    }

    /// The block of the input that has the call, unless the call is a callee's, or its region always makes it.
    pub(super) fn arm_with(&self, ir: &Ir<'_>, call: Inst) -> Option<Block> {
        let (original, start) = self.original(ir, call)?;
        self.input.layout.inst_block(original).filter(|&block| block != start)
    }

    /// For each region, how many of its instructions were counted.
    pub(super) fn counted(&self) -> BTreeMap<Block, f64> {
        let mut counted = BTreeMap::new();
        for &block in self.input.blocks() {
            let size = self.input.layout.block_insts(block).count() as f64;
            *counted.entry(self.starts[&block]).or_default() += size * self.input.count(block).unwrap_or_default();
        }
        counted
    }

    /// For each region, the operations of which `ir` has no copy, divisions and accesses first.
    pub(super) fn replaced(&self, ir: &Ir<'_>) -> BTreeMap<Block, Vec<Opcode>> {
        let (input, mut replaced): (&Function, _) = (self.input, BTreeMap::<Block, Vec<Opcode>>::new());
        let insts = ir.blocks().iter().flat_map(|&block| ir.insts(block));
        let kept: Set<_> = insts.map(|inst| (ir.original_inst(inst), ir.opcode(inst))).collect();
        for &block in self.input.blocks() {
            for inst in input.layout.block_insts(block) {
                let opcode = input.opcode(inst);
                if !kept.contains(&(inst, opcode)) && opcode != Opcode::Jump && !input.dfg.inst_args(inst).is_empty() {
                    replaced.entry(self.starts[&block]).or_default().push(opcode);
                }
            }
        }
        for opcodes in replaced.values_mut() {
            opcodes.sort_by_key(|opcode| (!opcode.can_trap(), !opcode.can_load() && !opcode.can_store()));
        }
        replaced
    }
}
