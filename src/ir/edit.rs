//! Edits to instructions, blocks and slots that are already there.

use super::Ir;
use crate::host::version::FlagsHandle;
use crate::host::{Access, Flags, Inspect, vector_of};
use cranelift_codegen::ir::{
    Block, FuncRef, Immediate, Inst, InstructionData, Opcode, StackSlot, StackSlotData, StackSlotKind, Type, Value,
    ValueList, types,
};

impl Ir<'_> {
    /// Gives an instruction another opcode and operands. Its results stay, and it must not be a branch.
    pub fn rewrite(&mut self, inst: Inst, data: InstructionData) {
        debug_assert!(!self.opcode(inst).is_branch() && !data.opcode().is_branch());
        self.unlink_operands(inst);
        self.func.dfg.insts[inst] = data;
        self.link_operands(inst);
        self.place(self.block_of(inst), inst);
        self.enroll(inst, true);
        if let Some(result) = self.only_result(inst) {
            // It may have been kept only for an effect that it no longer has.
            self.tables.orphans.push(result);
            for user in self.users(result) {
                self.note_operand_changed(user);
            }
        }
    }

    fn users(&self, value: Value) -> smallvec::SmallVec<[Inst; 8]> {
        self.uses(value).map(|user| user.inst).collect()
    }

    pub fn rewrite_binary(&mut self, inst: Inst, opcode: Opcode, args: [Value; 2]) {
        self.rewrite(inst, InstructionData::Binary { opcode, args });
    }

    /// Turns an instruction with one result into a constant. The result keeps its name.
    pub fn set_constant(&mut self, inst: Inst, bits: u128) {
        let ty = self.ty(self.result(inst));
        if ty == types::I128 {
            let halves = [bits, bits >> 64].map(|half| self.before(inst).constant(types::I64, half));
            self.rewrite_binary(inst, Opcode::Iconcat, halves);
        } else {
            let data = self.literal_data(ty, bits);
            self.rewrite(inst, data);
        }
        // A sum that has gained a constant may join the sums that are made from it.
        for sum in self.users(self.result(inst)) {
            if matches!(self.opcode(sum), Opcode::Iadd | Opcode::Isub) {
                for user in self.users(self.result(sum)) {
                    self.note_operand_changed(user);
                }
            }
        }
    }

    /// Turns an instruction with one result into a cast of `value`, even to its own type.
    pub fn set_cast(&mut self, inst: Inst, value: Value) {
        let data = self.cast_data(self.ty(self.result(inst)), value);
        self.rewrite(inst, data);
    }

    /// Gives the users of `inst`'s one result the bytes of `value`: directly, or by turning `inst` into a cast.
    pub fn replace_by(&mut self, inst: Inst, value: Value) {
        let old = self.result(inst);
        if self.ty(old) == self.ty(value) {
            self.replace_uses(old, value);
            self.erase(inst);
        } else {
            self.set_cast(inst, value);
        }
    }

    /// Gives a load another type of its size. The old result becomes a cast of the new one.
    pub fn retype_load(&mut self, load: Inst, ty: Type) {
        let old = self.result(load);
        let new = self.func.dfg.replace_result(old, ty);
        self.place(self.block_of(load), load);
        self.enroll(load, false);
        let next = self.layout.next_inst(load).expect("a load ends no block");
        self.redefine_as_cast(old, new, next);
    }

    /// Loads only one lane of a vector, of which no other is read. The old result becomes a splat of it, so that memory
    /// is still read once.
    pub fn narrow_load(&mut self, load: Inst, lane: Type, offset: i32) -> Value {
        let access = Access::of(self, load).expect("only loads are narrowed");
        let mut at = self.before(load);
        let narrow = at.load(lane, access.flags, access.address, access.offset + offset);
        let vector = at.op(Opcode::Splat, vector_of(lane), &[narrow]);
        self.set_cast(load, vector);
        narrow
    }

    /// Gives a parameter another type of its size, with casts of its arguments. The old one becomes a cast of it.
    pub fn retype_param(&mut self, old: Value, ty: Type) {
        let (block, index) = self.as_param(old).expect("it is a parameter");
        for position in 0..self.incoming(block).len() {
            let user = self.arg_use(self.incoming(block)[position], index);
            let input = self.read_by(user).expect("the parameter is free");
            let cast = self.before(user.inst).cast(ty, input);
            self.set_use(user, cast);
        }
        let new = self.replace_param(old, ty);
        self.redefine_as_cast(old, new, self.first_inst(block));
    }

    /// Defines the detached value `old` anew, so that its users stay well typed.
    fn redefine_as_cast(&mut self, old: Value, new: Value, position: Inst) {
        self.move_labels(old, new);
        let (ty, location) = (self.ty(old), self.srcloc(position));
        let data = self.cast_data(ty, new);
        let cast = self.func.dfg.make_inst(data);
        self.func.dfg.make_inst_results_reusing(cast, ty, [Some(old)].into_iter());
        self.func.layout.insert_inst(cast, position);
        self.register(cast, self.block_of(position), location);
    }

    pub fn set_address(&mut self, inst: Inst, address: Value, new_offset: i32) {
        self.set_operand(inst, self.operands(inst).len() - 1, address);
        if let InstructionData::Load { offset, .. } | InstructionData::Store { offset, .. } =
            &mut self.func.dfg.insts[inst]
        {
            *offset = new_offset.into();
        }
    }

    /// Clears `can_move`, so that Cranelift leaves the load where it is.
    pub fn pin_load(&mut self, load: Inst) {
        let Some(access) = Access::of(self, load) else { return };
        self.set_flags(load, access.flags.pinned());
    }

    /// Changes nothing but the number by which Cranelift knows an equal mask.
    pub fn set_shuffle_mask(&mut self, shuffle: Inst, mask: Immediate) {
        if let InstructionData::Shuffle { imm, .. } = &mut self.func.dfg.insts[shuffle] {
            *imm = mask;
        }
    }

    pub fn new_shuffle_mask(&mut self, mask: [u8; 16]) -> Immediate {
        self.func.dfg.immediates.push(mask.as_slice().into())
    }

    pub fn move_before(&mut self, inst: Inst, position: Inst) {
        self.func.layout.remove_inst(inst);
        self.func.layout.insert_inst(inst, position);
        self.note_moved(inst, self.block_of(position));
    }

    pub(super) fn note_moved(&mut self, inst: Inst, block: Block) {
        let old = self.block_of(inst);
        self.tables.blocks[old].size -= 1;
        self.tables.blocks[block].size += 1;
        self.tables.insts[inst].block = block.into();
    }

    /// Deletes an instruction, with its edges if it is a branch. Its results must have no use that stays.
    pub fn erase(&mut self, inst: Inst) {
        if self.opcode(inst).is_terminator() {
            self.remove_outgoing(self.block_of(inst));
        }
        self.unlink_operands(inst);
        self.unplace(inst);
    }

    /// Deletes a call with its debug tags.
    pub fn erase_call(&mut self, call: Inst) {
        self.func.debug_tags.set(call, []);
        self.erase(call);
    }

    /// Moves what follows a call to a new block, with a parameter for each result. The call's block is left with no branch.
    pub fn split_after_call(&mut self, call: Inst) -> Block {
        let continuation = self.split_block(self.layout.next_inst(call).expect("a call ends no block"));
        self.erase(self.terminator(self.block_of(call)));
        for index in 0..self.results(call).len() {
            let result = self.results(call)[index];
            let param = self.append_param(continuation, self.ty(result));
            self.replace_uses(result, param);
        }
        continuation
    }

    /// Makes a `call_indirect` or `return_call_indirect` call a function of its signature.
    pub fn call_directly(&mut self, call: Inst, func_ref: FuncRef) {
        let opcode = if self.opcode(call).is_terminator() { Opcode::ReturnCall } else { Opcode::Call };
        let own = self.operands(call)[1..].to_vec();
        let args = ValueList::from_slice(&own, &mut self.func.dfg.value_lists);
        self.rewrite(call, InstructionData::Call { opcode, args, func_ref });
    }

    /// Clears `readonly`, `can_move` and the alias region, which are promises about one run of one function.
    pub fn withdraw_promises(&mut self, inst: Inst) {
        let Some(own) = self.data(inst).memflags() else { return };
        self.set_flags(inst, Flags::of(&self.dfg, own).without_promises());
    }

    pub fn set_flags(&mut self, inst: Inst, flags: Flags) {
        let handle = flags.handle(&mut self.func.dfg);
        *flags_mut(&mut self.func.dfg.insts[inst]) = handle;
        self.enroll(inst, false);
    }

    pub(super) fn unplace(&mut self, inst: Inst) {
        let block = self.block_of(inst);
        self.func.layout.remove_inst(inst);
        self.tables.blocks[block].size -= 1;
        self.tables.insts[inst].block = None.into();
        self.size -= 1;
    }

    /// Ends the block at a conditional trap that always fires.
    pub fn trap_instead(&mut self, inst: Inst) {
        let code = self.data(inst).trap_code().expect("it is a conditional trap");
        let block = self.block_of(inst);
        while self.terminator(block) != inst {
            self.erase(self.terminator(block));
        }
        self.rewrite(inst, InstructionData::Trap { opcode: Opcode::Trap, code });
        self.invalidate_analyses();
    }

    /// An empty block that is as hot as `model`. It must then be given instructions and a way in.
    pub fn new_block(&mut self, after: Block, model: Block) -> Block {
        let block = self.func.dfg.make_block();
        self.func.layout.insert_block_after(block, after);
        self.copy_heat(model, block);
        self.note_new_block(model, block);
        self.has_lost_edges = true;
        self.invalidate_analyses();
        block
    }

    /// The same, for one that is cold.
    pub fn new_cold_block(&mut self, after: Block) -> Block {
        let block = self.new_block(after, self.entry());
        self.set_cold(block);
        block
    }

    /// An empty slot, whose address must not escape.
    pub fn new_slot(&mut self) -> StackSlot {
        let slot = self.func.create_sized_stack_slot(StackSlotData::new(StackSlotKind::ExplicitSlot, 0, 0));
        self.origins.scratch_slots.insert(slot);
        slot
    }

    /// The same, of this size, for what `slots` is expected to take out of the frame again.
    pub fn new_helper_slot(&mut self, size: u32) -> StackSlot {
        let slot = self.new_slot();
        self.func.sized_stack_slots[slot].size = size;
        self.origins.helper_slots.push(slot);
        slot
    }

    /// Makes room in a slot for an aligned value of this type at `offset`.
    pub fn reserve_in_slot(&mut self, slot: StackSlot, offset: u32, ty: Type) {
        let data = &mut self.func.sized_stack_slots[slot];
        data.size = data.size.max(offset + ty.bytes());
        data.align_shift = data.align_shift.max(ty.bytes().ilog2() as u8);
    }

    /// A slot cannot be removed, but it can leave the frame.
    pub fn empty_slot(&mut self, slot: StackSlot) {
        let data = &mut self.func.sized_stack_slots[slot];
        (data.size, data.align_shift) = (0, 0);
    }
}

/// The instruction must have memory flags.
pub(super) fn flags_mut(data: &mut InstructionData) -> &mut FlagsHandle {
    use InstructionData::*;
    match data {
        Load { flags, .. }
        | Store { flags, .. }
        | LoadNoOffset { flags, .. }
        | StoreNoOffset { flags, .. }
        | AtomicCas { flags, .. }
        | AtomicRmw { flags, .. } => flags,
        _ => unreachable!("no other format has flags"),
    }
}
