//! Statements that are right only as long as a rewrite keeps more than their values: Spectre guards, loads that may
//! move, the width of an access, and operations that Cranelift cannot lower once it has simplified them.

use super::*;
use Opcode::*;
use cranelift_codegen::cursor::{Cursor, FuncCursor};

/// The source location of the branches that [`mispredict`] turns round.
const GUARDED_BRANCH: u32 = 1;

/// Sends each branch in front of a Spectre guard the wrong way, as a processor may. Says whether there was one.
///
/// What depends on a guard must then come out the same without and with the passes.
pub fn mispredict(func: &mut Function) -> bool {
    let branches: Vec<Inst> = func.layout.blocks().filter_map(|block| func.layout.last_inst(block)).collect();
    let mut found = false;
    for branch in branches {
        if func.srcloc(branch).bits() == GUARDED_BRANCH
            && let InstructionData::Brif { blocks, .. } = &mut func.dfg.insts[branch]
        {
            blocks.swap(0, 1);
            found = true;
        }
    }
    found
}

/// Makes each callee of a `try_call` throw its result, if a certain bit of that is set. Says whether there was one.
///
/// Nothing here can unwind, so the instruction becomes a call and a branch along the same two edges.
pub fn throw_now_and_then(func: &mut Function) -> bool {
    const THROWING_BIT: i64 = 1 << 52;
    let branches: Vec<Inst> = func.layout.blocks().filter_map(|block| func.layout.last_inst(block)).collect();
    let mut found = false;
    for branch in branches {
        let InstructionData::TryCall { func_ref, exception, .. } = func.dfg.insts[branch] else { continue };
        let (args, edges) =
            (func.dfg.inst_args(branch).to_vec(), func.dfg.exception_tables[exception].all_branches().to_vec());
        let mut at = FuncCursor::new(func).at_inst(branch);
        let call = at.ins().call(func_ref, &args);
        let result = at.func.dfg.first_result(call);
        let [handler, normal] = [edges[0], edges[1]].map(|edge| {
            let pool = &at.func.dfg.value_lists;
            let args: Vec<BlockArg> = edge.args(pool).map(|arg| arg.as_value().unwrap_or(result).into()).collect();
            (edge.block(pool), args)
        });
        let throws = at.ins().band_imm_u(result, THROWING_BIT);
        at.ins().brif(throws, handler.0, &handler.1, normal.0, &normal.1);
        at.func.layout.remove_inst(branch);
        found = true;
    }
    found
}

impl Generator<'_> {
    pub fn hazard_statement(&mut self) {
        match self.random.u8(..8) {
            0 | 1 => self.spectre_statement(),
            2 | 3 => self.movable_load_statement(),
            4 | 5 => self.wide_access_statement(),
            _ => self.unlowerable_statement(),
        }
    }

    /// Runs `body` only if the condition holds.
    pub fn only_if(&mut self, condition: Value, body: impl FnOnce(&mut Self)) -> Inst {
        let [then, merge] = [(); 2].map(|()| self.b.create_block());
        let branch = self.b.ins().brif(condition, then, &[], merge, &[]);
        self.b.switch_to_block(then);
        body(self);
        self.b.ins().jump(merge, &[]);
        self.b.switch_to_block(merge);
        branch
    }

    /// The same value, by a way that only the passes see through.
    pub fn disguised(&mut self, value: Value) -> Value {
        let (ty, flags) = (self.ty(value), MemFlagsData::trusted());
        let slot = self.b.create_sized_stack_slot(StackSlotData::new(StackSlotKind::ExplicitSlot, 16, 4));
        let address = self.b.ins().stack_addr(I64, slot, 0);
        stack_store(&mut self.b, value, slot);
        self.b.ins().fence();
        self.b.ins().load(ty, flags, address, 0)
    }

    fn spectre_statement(&mut self) {
        let index = self.b.ins().band_imm_u(self.n, 7);
        let in_bounds = self.b.ins().icmp_imm_u(IntCC::UnsignedLessThan, index, 4);
        let mut branches = Vec::new();
        let check = self.only_if(in_bounds, |generator| {
            let mut condition = generator.b.ins().uextend(I64, in_bounds);
            if generator.one_in(2) {
                condition = generator.disguised(condition);
            }
            let zero = generator.exactly(I64, 0);
            let clamped = generator.b.ins().select_spectre_guard(condition, index, zero);
            generator.b.ins().store(MemFlagsData::trusted(), clamped, generator.buffer, 496);
            let is_two = generator.b.ins().icmp_imm_u(IntCC::Equal, clamped, 2);
            branches.push(generator.only_if(is_two, |generator| {
                let address = generator.b.ins().iadd(generator.buffer, clamped);
                let byte = generator.b.ins().load(I8, MemFlagsData::trusted(), address, 0);
                generator.b.ins().store(MemFlagsData::trusted(), byte, generator.buffer, 504);
            }));
        });
        branches.push(check);
        let marked = self.pick(&branches);
        self.b.func.set_srcloc(marked, SourceLoc::new(GUARDED_BRANCH));
    }

    /// A loop with a load whose address is good wherever it is available, and bad if a path's facts are put into it.
    fn movable_load_statement(&mut self) {
        const FAR: i64 = 1 << 37;
        let (table, flags) = (self.table(), movable());
        let (odd, null) = (self.b.ins().band_imm_u(self.n, 1), self.exactly(I64, 0));
        let nullable = self.b.ins().select(odd, table, null);
        let [header, exit] = [(); 2].map(|()| self.b.create_block());
        let index = self.b.append_block_param(header, I64);
        self.b.ins().jump(header, &[null.into()]);
        self.b.switch_to_block(header);
        let kind = self.random.u8(..3);
        let condition = match kind {
            0 => self.b.ins().icmp_imm_s(IntCC::Equal, index, FAR),
            _ => self.b.ins().icmp_imm_s(IntCC::NotEqual, nullable, 0),
        };
        self.only_if(condition, |generator| {
            let address = match kind {
                0 => generator.b.ins().iadd(table, index),
                1 => generator.b.ins().select(condition, nullable, table),
                _ => generator.disguised(nullable),
            };
            let value = generator.b.ins().load(I64, flags, address, 0);
            generator.update(I64, |generator, old| generator.b.ins().iadd(old, value));
        });
        let next = self.b.ins().iadd_imm_s(index, 1);
        let again = self.b.ins().icmp_imm_u(IntCC::UnsignedLessThan, next, 3);
        self.b.ins().brif(again, header, &[next.into()], exit, &[]);
        self.b.switch_to_block(exit);
    }

    /// Sixteen bytes at an address that is only 8-aligned, or that straddles the guard page.
    fn wide_access_statement(&mut self) {
        let (own, other) = self.pick(&[(I128, self.vector), (self.vector, I128)]);
        if own == I128 && self.one_in(2) {
            let loaded = self.b.ins().load(I128, MemFlagsData::trusted(), self.buffer, 8);
            let (vector, old) = (self.cast(other, loaded), self.get(other));
            let mixed = self.op(Bxor, &[old, vector]);
            return self.set(mixed);
        }
        let (value, is_last) = (self.get(other), self.b.ins().icmp_imm_u(IntCC::Equal, self.n, 5));
        let value = self.op(Bnot, &[value]);
        self.only_if(is_last, |generator| {
            let value = generator.cast(own, value);
            generator.b.ins().store(MemFlagsData::new(), value, generator.buffer, BUFFER as i32 - 8);
        });
    }

    fn unlowerable_statement(&mut self) {
        if self.one_in(2) {
            let (a, b, code) = (self.get(I128), self.get(I128), self.pick(IntCC::all()));
            let (test, same) = (self.b.ins().icmp(code, a, b), self.disguised(a));
            let chosen = self.b.ins().select(test, same, b);
            return self.set(chosen);
        }
        let (bits, ty, opcode) =
            self.pick(&[(I16, F16, Bxor), (I128, F128, Bxor), (I64, I32X2, Isub), (I64, I16X4, Bxor)]);
        self.update(bits, |generator, old| {
            let (value, always) = (generator.cast(ty, old), generator.exactly(I8, 1));
            let (other, merge) = (generator.get(bits), generator.b.create_block());
            let (other, same) = (generator.cast(ty, other), generator.b.append_block_param(merge, ty));
            generator.b.ins().brif(always, merge, &[value.into()], merge, &[other.into()]);
            generator.b.switch_to_block(merge);
            generator.op(opcode, &[value, same])
        });
    }
}
