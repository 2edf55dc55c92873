//! Copies the body of another function into this one.
//!
//! Cranelift's own inliner does not renumber the name in a `symbol`, drops source locations, copies every declaration
//! of the body whether it is used or not, and moves the rest of the block at each call.

use super::edit::flags_mut;
use super::uses::Read;
use super::{Guess, Ir};
use crate::BlockCounts;
use crate::host::{Flags, Inspect, Map, Set, is_call};
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::instructions::InstructionMapper;
use cranelift_codegen::ir::{
    Block, BlockArg, BlockCall, Constant, DebugTag, DynamicStackSlot, ExceptionTable, ExceptionTableData,
    ExceptionTableItem, ExtFuncData, ExternalName, FuncRef, Function, GlobalValue, GlobalValueData, Immediate, Inst,
    InstructionData, JumpTable, JumpTableData, Opcode, SigRef, SourceLoc, StackSlot, UserExternalName,
    UserStackMapEntry, Value, ValueList,
};
use cranelift_codegen::packed_option::PackedOption;
use smallvec::SmallVec;

/// What this function calls the declarations of one body. All the copies of that body share them.
#[derive(Default)]
pub(crate) struct Imports {
    signatures: Map<SigRef, SigRef>,
    functions: Map<FuncRef, FuncRef>,
    globals: Map<GlobalValue, GlobalValue>,
    /// The module's numbers for the symbols that the body spells out.
    numbers: Map<ExternalName, UserExternalName>,
}

impl Imports {
    /// Has one of the body's callees be one of this function's, whose arguments and results have the same types.
    pub fn bind(&mut self, callee: FuncRef, own: FuncRef) {
        self.functions.insert(callee, own);
    }

    pub fn rename(&mut self, name: ExternalName, number: UserExternalName) {
        self.numbers.insert(name, number);
    }
}

/// The blocks of a body to copy. An edge that is left out leads to the call itself, so nothing before it may have an effect.
pub(crate) struct Part {
    /// In reverse postorder.
    pub blocks: Vec<Block>,
    /// Those of them that are guessed to be slow paths.
    pub slow: Vec<Block>,
    /// Each is a block, and a position among its destinations.
    pub exits: Set<(Block, u32)>,
    /// How often the body took them, if it was counted.
    pub exit_count: Option<f64>,
    pub exits_are_rare: bool,
}

/// One copy of a body.
struct Import<'i, 'a> {
    ir: &'i mut Ir<'a>,
    body: &'i Function,
    part: &'i Part,
    imports: &'i mut Imports,
    values: SecondaryMap<Value, PackedOption<Value>>,
    blocks: SecondaryMap<Block, PackedOption<Block>>,
    slots: Map<StackSlot, StackSlot>,
    /// The call that the copy replaces.
    call: Inst,
    /// Where the caller goes on, with a parameter for each result.
    continuation: Block,
    /// The block that makes the call after all, if the part has exits.
    restart: Option<Block>,
}

impl Ir<'_> {
    /// Replaces a `call` by a copy of its callee, and returns the calls in that copy.
    ///
    /// The body must not depend on a frame of its own. This takes a step for
    /// each instruction after the call, so the calls of one block should be replaced from last to first. `counts` are the body's,
    /// with the share of its runs that this call makes.
    pub fn inline(
        &mut self,
        call: Inst,
        body: &Function,
        part: &Part,
        imports: &mut Imports,
        counts: Option<(&BlockCounts, f64)>,
    ) -> Vec<Inst> {
        self.begin_inlining();
        let home = self.block_of(call);
        let continuation = self.split_after_call(call);

        let (blocks, restart) = (&part.blocks, (!part.exits.is_empty()).then(|| self.new_block(home, home)));
        let mut import = Import {
            ir: self,
            body,
            part,
            restart,
            imports,
            values: SecondaryMap::new(),
            blocks: SecondaryMap::new(),
            slots: Map::default(),
            call,
            continuation,
        };
        import.make_blocks(home, blocks);
        let mut calls = Vec::new();
        for &block in blocks {
            for inst in body.layout.block_insts(block) {
                if let Some(copy) = import.copy_inst(block, inst)
                    && is_call(body.opcode(inst))
                {
                    calls.push(copy);
                }
            }
        }
        let copies = import.blocks;
        if let Some((counts, share)) = counts {
            let own = self.count(home);
            self.take_counts(counts, |block| copies[block].expand(), share);
            self.set_count(home, own);
        }
        for &block in &part.slow {
            if let Some(copy) = copies[block].expand().filter(|&copy| copy != home) {
                self.set_guess(copy, Guess::SlowPath);
            }
        }
        let Some(restart) = restart else {
            self.erase_call(call);
            return calls;
        };
        self.move_to_end(call, restart);
        self.set_restart(call);
        let results = SmallVec::<[Value; 4]>::from_slice(self.results(call));
        self.at_end(restart, call).jump(continuation, &results);
        self.set_count(restart, part.exit_count.zip(counts).map(|(count, (_, share))| count * share));
        if part.exits_are_rare && counts.is_none() {
            self.set_guess(restart, Guess::SlowPath);
        }
        calls
    }
}

impl Import<'_, '_> {
    /// The body's entry block goes at the end of the call's, `home`.
    fn make_blocks(&mut self, home: Block, blocks: &[Block]) {
        self.blocks[blocks[0]] = home.into();
        for (index, &param) in self.body.dfg.block_params(blocks[0]).iter().enumerate() {
            self.values[param] = self.ir.arg(self.call, index).into();
        }
        let mut last = home;
        for &block in &blocks[1..] {
            last = self.ir.new_block(last, home);
            self.ir.priors[last].count = None;
            if self.body.layout.is_cold(block) {
                self.ir.set_cold(last);
            }
            self.blocks[block] = last.into();
            for &param in self.body.dfg.block_params(block) {
                self.values[param] = self.ir.append_param(last, self.body.ty(param)).into();
            }
        }
    }

    /// Returns the copy, unless the instruction is a `return`.
    fn copy_inst(&mut self, block: Block, inst: Inst) -> Option<Inst> {
        let (body, model, block) = (self.body, block, self.map_block(block));
        if body.opcode(inst) == Opcode::Return {
            let results: SmallVec<[Value; 4]> = body.args(inst).map(|arg| self.map_value(arg)).collect();
            self.ir.at_end(block, self.call).jump(self.continuation, &results);
            return None;
        }
        let mut data = body.data(inst).map(&mut *self);
        match &mut data {
            InstructionData::Call { opcode, .. } => *opcode = Opcode::Call,
            InstructionData::CallIndirect { opcode, .. } => *opcode = Opcode::CallIndirect,
            _ => {}
        }
        self.copy_flags(inst, &mut data);
        let copy = self.ir.at_end(block, self.call).insert(data, body.dfg.ctrl_typevar(inst));
        self.copy_location(body.srcloc(inst), copy);
        for (index, &result) in body.results(inst).iter().enumerate() {
            self.values[result] = self.ir.results(copy)[index].into();
        }
        self.copy_frame_notes(inst, copy);
        if body.opcode(inst).is_return() {
            // A tail call returns to the caller.
            let results = SmallVec::<[Value; 4]>::from_slice(self.ir.results(copy));
            self.ir.at_end(block, copy).jump(self.continuation, &results);
        } else if body.opcode(inst).is_branch() {
            self.connect(model, inst, copy);
        }
        Some(copy)
    }

    /// What a function promises of memory holds within that function. The caller may write what the body only reads,
    /// may test a pointer before it calls, and may put the same bytes in another region.
    fn copy_flags(&mut self, inst: Inst, data: &mut InstructionData) {
        if let Some(own) = self.body.data(inst).memflags() {
            *flags_mut(data) = Flags::of(&self.body.dfg, own).without_promises().handle(&mut self.ir.func.dfg);
        }
    }

    /// An instruction with no location of its own keeps the call's.
    fn copy_location(&mut self, location: SourceLoc, copy: Inst) {
        if location.is_default() {
            return;
        }
        // Cranelift keeps a location as its distance from a base, and takes -1 for none.
        let (of_call, base) = (self.ir.srcloc(copy), self.ir.func.params.ensure_base_srcloc(SourceLoc::new(0)));
        for choice in [location, of_call, base] {
            self.ir.func.set_srcloc(copy, choice);
            if !self.ir.srcloc(copy).is_default() {
                return;
            }
        }
    }

    /// A collector or debugger that stops in the body must find the caller's slots as well as the body's.
    fn copy_frame_notes(&mut self, inst: Inst, copy: Inst) {
        let body = self.body;
        if self.ir.opcode(copy).is_safepoint() {
            let mut entries = self.ir.dfg.user_stack_map_entries(self.call).unwrap_or_default().to_vec();
            for entry in body.dfg.user_stack_map_entries(inst).unwrap_or_default() {
                entries.push(UserStackMapEntry { slot: self.map_stack_slot(entry.slot), ..entry.clone() });
            }
            for entry in entries {
                self.ir.func.dfg.append_user_stack_map_entry(copy, entry);
            }
        }
        if body.debug_tags.has(inst) || is_call(self.ir.opcode(copy)) {
            let mut tags = self.ir.debug_tags.get(self.call).to_vec();
            for tag in body.debug_tags.get(inst) {
                tags.push(match *tag {
                    DebugTag::StackSlot(slot) => DebugTag::StackSlot(self.map_stack_slot(slot)),
                    DebugTag::User(number) => DebugTag::User(number),
                });
            }
            self.ir.func.debug_tags.set(copy, tags);
        }
    }

    /// `model` is the block of the body's `branch`.
    fn connect(&mut self, model: Block, branch: Inst, copy: Inst) {
        let (dfg, block) = (&self.body.dfg, self.map_block(model));
        let mut destinations = Vec::new();
        for (slot, call) in (0..).zip(dfg.insts[branch].branch_destination(&dfg.jump_tables, &dfg.exception_tables)) {
            let mut args = SmallVec::new();
            if let Some(restart) = self.restart.filter(|_| self.part.exits.contains(&(model, slot))) {
                destinations.push((restart, args));
                continue;
            }
            for arg in call.args(&dfg.value_lists) {
                args.push(match arg {
                    BlockArg::Value(value) => Read::Value(self.map_value(value)),
                    other => Read::from(other),
                });
            }
            destinations.push((self.map_block(call.block(&dfg.value_lists)), args));
        }
        self.ir.connect(block, copy, &destinations);
    }

    /// A function knows a module's symbol by its own number for it.
    fn map_name(&mut self, name: &ExternalName) -> ExternalName {
        let number = match *name {
            ExternalName::User(number) => Some(&self.body.params.user_named_funcs()[number]),
            _ => self.imports.numbers.get(name),
        };
        match number {
            Some(number) => ExternalName::User(self.ir.func.declare_imported_user_function(number.clone())),
            None => name.clone(),
        }
    }
}

impl InstructionMapper for Import<'_, '_> {
    fn map_value(&mut self, value: Value) -> Value {
        self.values[self.body.dfg.resolve_aliases(value)].expect("a definition comes before its uses")
    }

    fn map_value_list(&mut self, list: ValueList) -> ValueList {
        let own = list.as_slice(&self.body.dfg.value_lists);
        let values: SmallVec<[Value; 8]> = own.iter().map(|&value| self.map_value(value)).collect();
        ValueList::from_slice(&values, &mut self.ir.func.dfg.value_lists)
    }

    fn map_global_value(&mut self, global: GlobalValue) -> GlobalValue {
        if let Some(&known) = self.imports.globals.get(&global) {
            return known;
        }
        let GlobalValueData::Symbol { ref name, offset, colocated, tls } = self.body.global_values[global] else {
            unreachable!("any other global value belongs to a frame");
        };
        let name = self.map_name(name);
        let imported = self.ir.func.create_global_value(GlobalValueData::Symbol { name, offset, colocated, tls });
        self.imports.globals.insert(global, imported);
        imported
    }

    fn map_jump_table(&mut self, table: JumpTable) -> JumpTable {
        let own = self.body.dfg.jump_tables[table].all_branches();
        let calls: Vec<BlockCall> = own.iter().map(|&call| self.map_block_call(call)).collect();
        self.ir.func.create_jump_table(JumpTableData::new(calls[0], &calls[1..]))
    }

    fn map_exception_table(&mut self, table: ExceptionTable) -> ExceptionTable {
        let own = &self.body.dfg.exception_tables[table];
        let mut items = Vec::new();
        for item in own.items() {
            items.push(match item {
                ExceptionTableItem::Tag(tag, call) => ExceptionTableItem::Tag(tag, self.map_block_call(call)),
                ExceptionTableItem::Default(call) => ExceptionTableItem::Default(self.map_block_call(call)),
                ExceptionTableItem::Context(value) => ExceptionTableItem::Context(self.map_value(value)),
            });
        }
        let (signature, normal) = (self.map_sig_ref(own.signature()), self.map_block_call(*own.normal_return()));
        self.ir.func.dfg.exception_tables.push(ExceptionTableData::new(signature, normal, items))
    }

    /// [`Import::connect`] gives it its block and its arguments.
    fn map_block_call(&mut self, _: BlockCall) -> BlockCall {
        BlockCall::new(self.continuation, [], &mut self.ir.func.dfg.value_lists)
    }

    fn map_block(&mut self, block: Block) -> Block {
        self.blocks[block].expect("every reachable block has been made")
    }

    fn map_func_ref(&mut self, callee: FuncRef) -> FuncRef {
        if let Some(&known) = self.imports.functions.get(&callee) {
            return known;
        }
        let own = &self.body.dfg.ext_funcs[callee];
        let (name, signature) = (self.map_name(&own.name), self.map_sig_ref(own.signature));
        let imported = self.ir.func.import_function(ExtFuncData { name, signature, ..own.clone() });
        self.imports.functions.insert(callee, imported);
        imported
    }

    fn map_sig_ref(&mut self, signature: SigRef) -> SigRef {
        let import = || self.ir.func.import_signature(self.body.dfg.signatures[signature].clone());
        *self.imports.signatures.entry(signature).or_insert_with(import)
    }

    fn map_stack_slot(&mut self, slot: StackSlot) -> StackSlot {
        let create = || self.ir.func.create_sized_stack_slot(self.body.sized_stack_slots[slot].clone());
        *self.slots.entry(slot).or_insert_with(create)
    }

    fn map_dynamic_stack_slot(&mut self, _: DynamicStackSlot) -> DynamicStackSlot {
        unreachable!("a dynamic type needs a global value that is no symbol");
    }

    fn map_constant(&mut self, constant: Constant) -> Constant {
        self.ir.func.dfg.constants.insert(self.body.dfg.constants.get(constant).clone())
    }

    fn map_immediate(&mut self, immediate: Immediate) -> Immediate {
        self.ir.func.dfg.immediates.push(self.body.dfg.immediates[immediate].clone())
    }
}
