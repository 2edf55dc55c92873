//! What each copy was made from, and what the passes have added, so that the safeguards can compare it with the input.

use super::Ir;
use crate::host::Inspect;
use cranelift_codegen::entity::{EntitySet, SecondaryMap};
use cranelift_codegen::ir::{Block, Inst, Opcode, StackSlot, Value};
use cranelift_codegen::packed_option::PackedOption;

#[derive(Default)]
pub(super) struct Origins {
    insts: SecondaryMap<Inst, PackedOption<Inst>>,
    values: SecondaryMap<Value, PackedOption<Value>>,
    blocks: SecondaryMap<Block, PackedOption<Block>>,
    copied: EntitySet<Inst>,
    checkpoints: EntitySet<Inst>,
    restarts: EntitySet<Inst>,
    real_calls: EntitySet<Inst>,
    versioned: EntitySet<Block>,
    shields: EntitySet<Inst>,
    forwarded: Vec<(Inst, Option<Inst>)>,
    /// The first instruction of the first body that was inlined.
    first_inlined: Option<Inst>,
    pub scratch_slots: EntitySet<StackSlot>,
    /// Those of them that stand for an object or a call's results.
    pub helper_slots: Vec<StackSlot>,
}

impl Ir<'_> {
    /// The instruction that this one is a copy of, through any number of copies; or itself.
    pub fn original_inst(&self, inst: Inst) -> Inst {
        self.origins.insts[inst].expand().unwrap_or(inst)
    }

    /// Says that the next instructions do a callee's work.
    pub fn begin_inlining(&mut self) {
        self.origins.first_inlined.get_or_insert(Inst::from_u32(self.func.dfg.num_insts() as u32));
    }

    pub fn helper_slots(&self) -> &[StackSlot] {
        &self.origins.helper_slots
    }

    pub fn has_inlined(&self) -> bool {
        self.origins.first_inlined.is_some()
    }

    /// Whether the instruction is from a callee, or was made by a pass that may have had one of those for its model.
    pub fn may_be_inlined(&self, inst: Inst) -> bool {
        self.origins.first_inlined.is_some_and(|first| self.original_inst(inst) >= first)
    }

    /// What the summary of a region calls one of its loops, whose header may be no block of the input.
    pub fn loop_in_summary(&self, header: Block) -> &'static str {
        if self.may_be_inlined(self.terminator(header)) { "a loop with inlined code" } else { "the loop" }
    }

    /// Whether the instruction is a copy, or has ever had one.
    pub fn was_copied(&self, inst: Inst) -> bool {
        self.origins.copied.contains(self.original_inst(inst))
    }

    /// What [`Self::original_inst`] is for a value. A parameter in which the copies of one value meet is a copy too.
    pub fn original_value(&self, value: Value) -> Value {
        self.origins.values[value].expand().unwrap_or(value)
    }

    /// The block of the input that this one is a copy or a part of, or was made for.
    pub fn original_block(&self, block: Block) -> Block {
        self.origins.blocks[block].expand().unwrap_or(block)
    }

    pub(super) fn note_new_block(&mut self, model: Block, block: Block) {
        self.origins.blocks[block] = self.original_block(model).into();
    }

    pub(super) fn note_copied_inst(&mut self, inst: Inst, copy: Inst) {
        self.origins.insts[copy] = self.original_inst(inst).into();
        self.origins.copied.insert(self.original_inst(inst));
        if self.opcode(copy) == Opcode::Load {
            self.enroll(copy, true);
        }
    }

    /// Says that `copy` holds what `value` would, wherever `copy` is defined.
    pub fn note_copied_value(&mut self, value: Value, copy: Value) {
        self.origins.values[copy] = self.original_value(value).into();
        self.copy_labels(value, copy);
    }

    /// Says that the result of `load` also stands for that of a load that is gone; with `None`, perhaps for several.
    pub fn note_forwarded(&mut self, load: Inst, gone: Option<Inst>) {
        self.origins.forwarded.push((self.original_inst(load), gone.map(|gone| self.original_inst(gone))));
    }

    /// What [`Self::note_forwarded`] has been told, in order, of the originals.
    pub fn forwarded_loads(&self) -> &[(Inst, Option<Inst>)] {
        &self.origins.forwarded
    }

    /// Whether the branch is the test of a [checkpoint](crate::transform::checkpoint), or a copy of one.
    pub fn is_checkpoint(&self, branch: Inst) -> bool {
        self.origins.checkpoints.contains(self.original_inst(branch))
    }

    pub fn set_checkpoint(&mut self, branch: Inst) {
        self.origins.checkpoints.insert(branch);
    }

    /// Whether the call is what a partly inlined body, a removed object or a remembered result falls back on, or a copy of that.
    pub fn is_restart(&self, call: Inst) -> bool {
        self.origins.restarts.contains(self.original_inst(call))
    }

    pub fn set_restart(&mut self, call: Inst) {
        self.origins.restarts.insert(self.original_inst(call));
    }

    /// Whether the call is a fast path's of its own helper, or a copy of that.
    pub fn is_real_call(&self, call: Inst) -> bool {
        self.origins.real_calls.contains(self.original_inst(call))
    }

    pub fn set_real_call(&mut self, call: Inst) {
        self.origins.real_calls.insert(self.original_inst(call));
    }

    /// Whether the block heads a loop that has a [version](crate::transform::version), or is one.
    pub fn is_versioned(&self, header: Block) -> bool {
        self.origins.versioned.contains(header)
    }

    pub fn set_versioned(&mut self, header: Block) {
        self.origins.versioned.insert(header);
    }

    /// Whether the cast is a [shield](super::At::shield), or a copy of one.
    pub fn is_shield(&self, cast: Inst) -> bool {
        self.origins.shields.contains(self.original_inst(cast))
    }

    pub(super) fn set_shield(&mut self, cast: Inst) {
        self.origins.shields.insert(cast);
    }

    /// Whether a pass made the slot for its own use, so that nothing else can reach it.
    pub fn is_scratch_slot(&self, slot: StackSlot) -> bool {
        self.origins.scratch_slots.contains(slot)
    }
}
