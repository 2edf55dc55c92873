//! Making instructions. Each gets the source location of the one that it is made for.

use super::uses::Read;
use super::{Edge, Ir};
use crate::hints::Base;
use crate::host::version::SlotAddress;
use crate::host::{Flags, Inspect, is_call, ones};
use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::immediates::{Ieee32, Ieee64};
use cranelift_codegen::ir::{
    Block, BlockCall, ExtFuncData, ExternalName, FuncRef, Immediate, Inst, InstructionData, Opcode, SigRef, Signature,
    SourceLoc, StackSlot, Type, UserExternalName, Value, ValueList, types,
};
use smallvec::SmallVec;
use std::cmp::Ordering;

/// A place to insert instructions.
pub(crate) struct At<'i, 'a> {
    pub ir: &'i mut Ir<'a>,
    block: Block,
    /// `None` for the end of a block that has no branch yet.
    before: Option<Inst>,
    location: SourceLoc,
}

impl<'a> Ir<'a> {
    pub fn before(&mut self, inst: Inst) -> At<'_, 'a> {
        At { block: self.block_of(inst), before: Some(inst), location: self.srcloc(inst), ir: self }
    }

    pub fn after(&mut self, inst: Inst) -> At<'_, 'a> {
        let before = self.layout.next_inst(inst);
        debug_assert!(before.is_some(), "nothing can follow the end of a block");
        At { block: self.block_of(inst), before, location: self.srcloc(inst), ir: self }
    }

    /// The first instruction that can read the value.
    pub fn point_after(&self, value: Value) -> Inst {
        match self.def(value) {
            Some(def) => self.layout.next_inst(def).expect("no instruction with a result ends a block"),
            None => self.first_inst(self.def_block(value)),
        }
    }

    /// The end of a new block, with the source location of `origin`.
    pub fn at_end(&mut self, block: Block, origin: Inst) -> At<'_, 'a> {
        At { block, before: None, location: self.srcloc(origin), ir: self }
    }

    pub fn import_signature(&mut self, signature: Signature) -> SigRef {
        self.func.import_signature(signature)
    }

    /// Declares a function that the embedder has named.
    pub fn import_function(&mut self, name: &Base, signature: SigRef, colocated: bool) -> FuncRef {
        let name = match name {
            Base::User(name) => ExternalName::User(self.func.declare_imported_user_function(name.clone())),
            Base::Named(name) => ExternalName::testcase(name),
            Base::Absolute => unreachable!("an address is no name"),
        };
        self.func.import_function(ExtFuncData { name, signature, colocated, patchable: false })
    }

    /// Enters an instruction that has just been laid out in the tables.
    pub(super) fn register(&mut self, inst: Inst, block: Block, location: SourceLoc) {
        if !location.is_default() {
            self.func.set_srcloc(inst, location);
        }
        self.size += 1;
        self.tables.blocks[block].size += 1;
        self.link_operands(inst);
        self.place(block, inst);
        self.enroll(inst, !self.operands(inst).is_empty());
        self.tables.orphans.extend(self.tables.insts[inst].first_result.expand());
        self.charge(1);
    }

    /// A scalar of up to 64 bits, or a 128-bit vector.
    pub(super) fn literal_data(&mut self, ty: Type, bits: u128) -> InstructionData {
        match ty {
            types::F32 => {
                InstructionData::UnaryIeee32 { opcode: Opcode::F32const, imm: Ieee32::with_bits(bits as u32) }
            }
            types::F64 => {
                InstructionData::UnaryIeee64 { opcode: Opcode::F64const, imm: Ieee64::with_bits(bits as u64) }
            }
            _ if ty.is_vector() => {
                let constant_handle = self.func.dfg.constants.insert(bits.to_le_bytes().as_slice().into());
                InstructionData::UnaryConst { opcode: Opcode::Vconst, constant_handle }
            }
            _ => InstructionData::UnaryImm { opcode: Opcode::Iconst, imm: ((bits & ones(ty.bits())) as i64).into() },
        }
    }

    pub(super) fn cast_data(&mut self, ty: Type, value: Value) -> InstructionData {
        let flags = if self.ty(value).lane_count() == ty.lane_count() { Flags::NONE } else { Flags::LITTLE };
        InstructionData::LoadNoOffset { opcode: Opcode::Bitcast, arg: value, flags: flags.handle(&mut self.func.dfg) }
    }

    /// The same branch, with a copy of its jump table or exception table.
    pub(super) fn with_own_table(&mut self, mut data: InstructionData) -> InstructionData {
        let dfg = &mut self.func.dfg;
        match &mut data {
            InstructionData::BranchTable { table, .. } => {
                *table = dfg.jump_tables.push(dfg.jump_tables[*table].clone())
            }
            InstructionData::TryCall { exception, .. } | InstructionData::TryCallIndirect { exception, .. } => {
                *exception = dfg.exception_tables.push(dfg.exception_tables[*exception].clone());
            }
            _ => {}
        }
        data
    }

    /// Makes the edges of a branch that has just been laid out.
    pub(super) fn connect(&mut self, block: Block, branch: Inst, destinations: &[(Block, SmallVec<[Read; 8]>)]) {
        for (slot, &(to, _)) in destinations.iter().enumerate() {
            let dfg = &mut self.func.stencil.dfg;
            let call = BlockCall::new(to, [], &mut dfg.value_lists);
            dfg.insts[branch].branch_destination_mut(&mut dfg.jump_tables, &mut dfg.exception_tables)[slot] = call;
        }
        self.add_edges(block, branch);
        for (edge, (_, args)) in self.outgoing(block).zip(destinations) {
            self.give_args(edge, args, 0);
            self.mark_unwritten(edge);
        }
        self.invalidate_analyses();
    }
}

impl<'a> At<'_, 'a> {
    pub fn reborrow(&mut self) -> At<'_, 'a> {
        At { ir: self.ir, block: self.block, before: self.before, location: self.location }
    }

    /// The same place, with the source location of `origin`.
    pub fn like(self, origin: Inst) -> Self {
        Self { location: self.ir.srcloc(origin), ..self }
    }

    pub(super) fn insert(&mut self, data: InstructionData, ty: Type) -> Inst {
        let inst = self.ir.func.dfg.make_inst(data);
        self.ir.func.dfg.make_inst_results(inst, ty);
        match self.before {
            Some(position) => self.ir.func.layout.insert_inst(inst, position),
            None => self.ir.func.layout.append_inst(inst, self.block),
        }
        self.ir.register(inst, self.block, self.location);
        inst
    }

    fn value(&mut self, data: InstructionData, ty: Type) -> Value {
        let inst = self.insert(data, ty);
        self.ir.result(inst)
    }

    /// A scalar of up to 128 bits, or a 128-bit vector.
    pub fn constant(&mut self, ty: Type, bits: u128) -> Value {
        if ty == types::I128 {
            let halves = [bits, bits >> 64].map(|half| self.constant(types::I64, half));
            return self.op(Opcode::Iconcat, types::I64, &halves);
        }
        let data = self.ir.literal_data(ty, bits);
        self.value(data, ty)
    }

    /// The same bytes as another type; `value` itself if it has that type.
    pub fn cast(&mut self, ty: Type, value: Value) -> Value {
        if self.ir.ty(value) == ty { value } else { self.bitcast(ty, value) }
    }

    /// An integer's low bits, or the same with zeros above.
    pub fn resize(&mut self, ty: Type, value: Value) -> Value {
        match ty.bits().cmp(&self.ir.ty(value).bits()) {
            Ordering::Less => self.op(Opcode::Ireduce, ty, &[value]),
            Ordering::Equal => value,
            Ordering::Greater => self.op(Opcode::Uextend, ty, &[value]),
        }
    }

    /// A cast to the value's own type, which Cranelift's optimiser cannot see through.
    pub fn opaque_cast(&mut self, value: Value) -> Value {
        self.bitcast(self.ir.ty(value), value)
    }

    /// An opaque cast that keeps Cranelift from computing a sum again wherever it is used. The safeguards do not count it among
    /// the casts round an address, so the cast and the sum must not both be addresses.
    pub fn shield(&mut self, sum: Value) -> Value {
        let cast = self.opaque_cast(sum);
        self.ir.set_shield(self.ir.def(cast).expect("it is a result"));
        cast
    }

    fn bitcast(&mut self, ty: Type, value: Value) -> Value {
        let data = self.ir.cast_data(ty, value);
        self.value(data, ty)
    }

    /// The first result of an instruction with one to three operands and no immediate. `ty` is its controlling type.
    pub fn op(&mut self, opcode: Opcode, ty: Type, args: &[Value]) -> Value {
        let data = match *args {
            [arg] => InstructionData::Unary { opcode, arg },
            [a, b] => InstructionData::Binary { opcode, args: [a, b] },
            _ => InstructionData::Ternary { opcode, args: [args[0], args[1], args[2]] },
        };
        self.value(data, ty)
    }

    pub fn binary(&mut self, opcode: Opcode, a: Value, b: Value) -> Value {
        self.op(opcode, self.ir.ty(a), &[a, b])
    }

    /// `a op constant`, for a scalar integer.
    pub fn binary_with(&mut self, opcode: Opcode, a: Value, bits: u128) -> Value {
        let is_shift = matches!(opcode, Opcode::Ishl | Opcode::Ushr | Opcode::Sshr);
        let constant = self.constant(if is_shift { types::I32 } else { self.ir.ty(a) }, bits);
        self.binary(opcode, a, constant)
    }

    /// An instruction with one operand and two results, or two of each.
    pub fn pair(&mut self, opcode: Opcode, args: &[Value]) -> [Value; 2] {
        let first = self.op(opcode, self.ir.ty(args[0]), args);
        [first, self.ir.results(self.ir.def(first).expect("it is a result"))[1]]
    }

    pub fn icmp(&mut self, cond: IntCC, a: Value, b: Value) -> Value {
        self.value(InstructionData::IntCompare { opcode: Opcode::Icmp, cond, args: [a, b] }, self.ir.ty(a))
    }

    pub fn icmp_with(&mut self, cond: IntCC, a: Value, bits: u128) -> Value {
        let constant = self.constant(self.ir.ty(a), bits);
        self.icmp(cond, a, constant)
    }

    pub fn fcmp(&mut self, cond: FloatCC, a: Value, b: Value) -> Value {
        self.value(InstructionData::FloatCompare { opcode: Opcode::Fcmp, cond, args: [a, b] }, self.ir.ty(a))
    }

    pub fn shuffle(&mut self, a: Value, b: Value, imm: Immediate) -> Value {
        self.value(InstructionData::Shuffle { opcode: Opcode::Shuffle, args: [a, b], imm }, types::INVALID)
    }

    pub fn insert_lane(&mut self, vector: Value, scalar: Value, imm: u8) -> Value {
        let data = InstructionData::TernaryImm8 { opcode: Opcode::Insertlane, args: [vector, scalar], imm };
        self.value(data, self.ir.ty(vector))
    }

    pub fn extract_lane(&mut self, arg: Value, imm: u8) -> Value {
        self.value(InstructionData::BinaryImm8 { opcode: Opcode::Extractlane, arg, imm }, self.ir.ty(arg))
    }

    pub fn slot_address(&mut self, pointer: Type, stack_slot: StackSlot) -> Value {
        self.value(SlotAddress { opcode: Opcode::StackAddr, stack_slot, offset: 0.into() }, pointer)
    }

    pub fn load(&mut self, ty: Type, flags: Flags, address: Value, offset: i32) -> Value {
        let flags = flags.handle(&mut self.ir.func.dfg);
        self.value(InstructionData::Load { opcode: Opcode::Load, arg: address, flags, offset: offset.into() }, ty)
    }

    pub fn store(&mut self, flags: Flags, value: Value, address: Value, offset: i32) -> Inst {
        let flags = flags.handle(&mut self.ir.func.dfg);
        let data =
            InstructionData::Store { opcode: Opcode::Store, args: [value, address], flags, offset: offset.into() };
        self.insert(data, self.ir.ty(value))
    }

    /// An instruction with no operand and no result, such as `fence`.
    pub fn nullary(&mut self, opcode: Opcode) -> Inst {
        self.insert(InstructionData::NullAry { opcode }, types::INVALID)
    }

    pub fn call_indirect(&mut self, sig_ref: SigRef, callee: Value, args: &[Value]) -> Inst {
        let args =
            ValueList::from_iter([callee].into_iter().chain(args.iter().copied()), &mut self.ir.func.dfg.value_lists);
        self.insert(InstructionData::CallIndirect { opcode: Opcode::CallIndirect, args, sig_ref }, self.ir.ty(callee))
    }

    /// The address of this function, which has that name.
    pub fn own_address(&mut self, pointer: Type, name: UserExternalName) -> Value {
        let signature = self.ir.import_signature(self.ir.signature.clone());
        let own = self.ir.import_function(&Base::User(name), signature, true);
        self.function_address(pointer, own)
    }

    pub fn function_address(&mut self, pointer: Type, func_ref: FuncRef) -> Value {
        self.value(InstructionData::FuncAddr { opcode: Opcode::FuncAddr, func_ref }, pointer)
    }

    fn destination(&self, to: Block, args: &[Value]) -> (Block, SmallVec<[Read; 8]>) {
        (to, self.ir.spread(to, args.iter().map(|&arg| Read::Value(arg))))
    }

    pub fn jump(&mut self, to: Block, args: &[Value]) -> Inst {
        let (_, args) = self.destination(to, args);
        self.jump_reading(to, &args)
    }

    pub(super) fn jump_reading(&mut self, to: Block, args: &[Read]) -> Inst {
        let destination = BlockCall::new(to, [], &mut self.ir.func.dfg.value_lists);
        let jump = self.insert(InstructionData::Jump { opcode: Opcode::Jump, destination }, types::INVALID);
        self.ir.connect(self.block, jump, &[(to, args.into())]);
        jump
    }

    pub fn brif(&mut self, condition: Value, arms: [(Block, &[Value]); 2]) -> Inst {
        let destinations = arms.map(|(to, args)| self.destination(to, args));
        let blocks = arms.map(|(to, _)| BlockCall::new(to, [], &mut self.ir.func.dfg.value_lists));
        let data = InstructionData::Brif { opcode: Opcode::Brif, arg: condition, blocks };
        let branch = self.insert(data, self.ir.ty(condition));
        self.ir.connect(self.block, branch, &destinations);
        branch
    }

    /// A copy of `original`, with its source location, stack map, debug tags and labels. It reads what `rename` makes
    /// of each value, and a branch goes where `retarget` sends each edge and its destination.
    pub fn copy(
        &mut self,
        original: Inst,
        rename: impl Fn(Value) -> Value,
        retarget: impl Fn(Edge, Block) -> Block,
    ) -> Inst {
        let ir = &mut *self.ir;
        let (ty, data) = (ir.dfg.ctrl_typevar(original), *ir.data(original));
        let mut data = if is_call(data.opcode()) || data.opcode().is_return() {
            data.deep_clone(&mut ir.func.dfg.value_lists)
        } else {
            data
        };
        for arg in data.arguments_mut(&mut ir.func.dfg.value_lists) {
            *arg = rename(*arg);
        }
        let data = ir.with_own_table(data);
        self.location = ir.srcloc(original);
        let copy = self.insert(data, ty);
        let ir = &mut *self.ir;
        for (index, context) in (0..).zip(ir.current_contexts(original)) {
            ir.set_use(super::Use { inst: copy, place: super::Place::Context(index) }, rename(context));
        }
        if data.opcode().is_safepoint() {
            for entry in ir.dfg.user_stack_map_entries(original).unwrap_or_default().to_vec() {
                ir.func.dfg.append_user_stack_map_entry(copy, entry);
            }
        }
        if ir.debug_tags.has(original) {
            ir.func.debug_tags.clone_tags(original, copy);
        }
        ir.note_copied_inst(original, copy);
        for index in 0..ir.results(copy).len() {
            ir.note_copied_value(ir.results(original)[index], ir.results(copy)[index]);
        }
        if data.opcode().is_branch() {
            let renamed = |read: Read| read.value().map_or(read, |value| Read::Value(rename(value)));
            let edges = ir.outgoing(ir.block_of(original));
            let destinations: Vec<_> = edges
                .map(|edge| (retarget(edge, ir[edge].to), ir.reads(edge).into_iter().map(renamed).collect()))
                .collect();
            ir.connect(self.block, copy, &destinations);
            ir.copy_edge_counts(ir.block_of(original), self.block);
        }
        copy
    }
}
