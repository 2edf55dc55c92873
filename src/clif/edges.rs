//! Control-flow edges. One branch can reach a block several times, with different arguments each time.

use super::{Inspect, before};
use cranelift_codegen::cursor::Cursor;
use cranelift_codegen::ir::{Block, BlockArg, BlockCall, Function, Inst, InstBuilder, InstructionData, Opcode};
use smallvec::SmallVec;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Edge {
    pub from: Block,
    pub to: Block,
    pub branch: Inst,
    /// The position among the branch's destinations.
    pub slot: u32,
    /// Where the control-flow graph keeps its copy of the arguments.
    pub first_arg: u32,
}

impl Edge {
    #[inline]
    pub fn call(&self, func: &Function) -> BlockCall {
        let dfg = &func.dfg;
        dfg.insts[self.branch].branch_destination(&dfg.jump_tables, &dfg.exception_tables)[self.slot as usize]
    }

    /// Whether the edge leads from a `try_call` to a handler. The normal return is its last destination.
    pub fn throws(&self, func: &Function) -> bool {
        let table = func.dfg.insts[self.branch].exception_table();
        table.is_some_and(|table| self.slot as usize + 1 != func.dfg.exception_tables[table].all_branches().len())
    }

    fn set_call(&self, func: &mut Function, call: BlockCall) {
        let dfg = &mut func.stencil.dfg;
        dfg.insts[self.branch].branch_destination_mut(&mut dfg.jump_tables, &mut dfg.exception_tables)
            [self.slot as usize] = call;
    }

    pub fn args(&self, func: &Function) -> SmallVec<[BlockArg; 8]> {
        self.call(func).args(&func.dfg.value_lists).map(|arg| arg.map_value(|value| func.resolve(value))).collect()
    }

    /// Builds a new list, because destinations may share theirs.
    pub fn set_args(&self, func: &mut Function, args: impl IntoIterator<Item = BlockArg>) {
        let block = self.call(func).block(&func.dfg.value_lists);
        let call = BlockCall::new(block, args, &mut func.dfg.value_lists);
        self.set_call(func, call);
    }

    /// Puts a new block on the edge, and returns the jump that leaves it.
    pub fn split(&self, func: &mut Function, cold: bool) -> Inst {
        let block = func.dfg.make_block();
        func.layout.insert_block_after(block, self.from);
        if cold {
            func.layout.set_cold(block);
        }
        let mut args = self.args(func);
        let mut produced = SmallVec::<[BlockArg; 4]>::new();
        for (index, arg) in args.iter_mut().enumerate().filter(|(_, arg)| arg.as_value().is_none()) {
            produced.push(*arg);
            let ty = func.ty(func.dfg.block_params(self.to)[index]);
            *arg = func.dfg.append_block_param(block, ty).into();
        }
        let call = BlockCall::new(block, produced, &mut func.dfg.value_lists);
        self.set_call(func, call);
        before(func, self.branch).at_bottom(block).ins().jump(self.to, &args)
    }
}

/// Replaces a branch with a jump to `destination`.
pub(crate) fn jump_instead(func: &mut Function, branch: Inst, destination: BlockCall) {
    let destination = destination.deep_clone(&mut func.dfg.value_lists);
    func.dfg.insts[branch] = InstructionData::Jump { opcode: Opcode::Jump, destination };
}
