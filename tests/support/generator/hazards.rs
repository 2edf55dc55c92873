//! Statements that are right only as long as a rewrite keeps more than their values: Spectre guards, loads that may
//! move, the width of an access, and operations that Cranelift cannot lower once it has simplified them.

use super::*;
use Opcode::*;

/// The source location of the branches that are to be mispredicted.
pub const GUARDED_BRANCH: u32 = 1;

impl Generator<'_> {
    pub fn hazard_statement(&mut self) {
        match self.random.u8(..13) {
            8 => self.guarded_dispatch_statement(),
            9 => self.threaded_movable_load_statement(),
            10..13 => self.hidden_simplification_statement(),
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

    /// A state machine whose next state is a `select` on a bounds test, and guards the index too.
    fn guarded_dispatch_statement(&mut self) {
        let [header, body, exit] = [(); 3].map(|()| self.b.create_block());
        let [is_out, index] = [I32, I64].map(|ty| self.b.append_block_param(header, ty));
        let go_round = |generator: &mut Self, index: Value| {
            let [no, yes] = [0, 1].map(|bits| generator.exactly(I32, bits));
            let is_beyond = generator.b.ins().icmp_imm_u(IntCC::UnsignedGreaterThan, index, 4);
            let state = generator.b.ins().select(is_beyond, yes, no);
            generator.b.ins().jump(header, &[state.into(), index.into()])
        };
        // Only a branch that has taken the place of this jump can be mispredicted.
        let entry = go_round(self, self.n);
        self.b.func.set_srcloc(entry, SourceLoc::new(GUARDED_BRANCH));
        self.b.switch_to_block(header);
        self.b.ins().brif(is_out, exit, &[], body, &[]);
        self.b.switch_to_block(body);
        let zero = self.exactly(I64, 0);
        let clamped = self.b.ins().select_spectre_guard(is_out, zero, index);
        self.b.ins().store(MemFlagsData::trusted(), clamped, self.buffer, 496);
        let next = self.b.ins().iadd_imm_u(index, 1);
        go_round(self, next);
        self.b.switch_to_block(exit);
    }

    /// A load in a merge that is worth copying for each edge, one of which brings a pointer that may be null elsewhere.
    fn threaded_movable_load_statement(&mut self) {
        let (table, odd, null) = (self.table(), self.b.ins().band_imm_u(self.n, 1), self.exactly(I64, 0));
        let nullable = self.b.ins().select(odd, table, null);
        self.counted_loop(|generator, _| {
            let merge = generator.b.create_block();
            let [address, is_set] = [I64, I8].map(|ty| generator.b.append_block_param(merge, ty));
            let [no, yes] = [0, 1].map(|bits| generator.exactly(I8, bits));
            generator.b.ins().brif(nullable, merge, &[nullable.into(), yes.into()], merge, &[table.into(), no.into()]);
            generator.b.switch_to_block(merge);
            let value = generator.b.ins().load(I64, movable(), address, 0);
            generator.only_if(is_set, |generator| {
                generator.update(I64, |generator, old| generator.b.ins().iadd(old, value))
            });
        });
    }

    /// Operations that lower only once Cranelift has simplified them, or only while it cannot.
    fn hidden_simplification_statement(&mut self) {
        match self.random.u8(..4) {
            0 => {
                let (a, b, code) = (self.get(I128), self.get(I128), self.pick(IntCC::all()));
                let (test, same) = (self.b.ins().icmp(code, a, b), self.disguised(a));
                let wide = self.b.ins().uextend(I32, test);
                let again = self.b.ins().icmp_imm_u(IntCC::NotEqual, wide, 0);
                let chosen = self.b.ins().select(again, same, b);
                self.set(chosen);
            }
            1 => {
                let (narrow, condition, no) = (self.get(I64), self.condition(), self.exactly(I8, 0));
                let (other, merge) = (self.get(I8), self.b.create_block());
                let is_set = self.b.append_block_param(merge, I8);
                self.b.ins().brif(condition, merge, &[no.into()], merge, &[other.into()]);
                self.b.switch_to_block(merge);
                let wide = self.b.ins().sextend(I128, narrow);
                self.only_if(is_set, Self::inner_statement);
                let float = self.b.ins().fcvt_from_sint(F64, wide);
                self.set(float);
            }
            2 => self.update(I16, |generator, old| {
                let same = generator.disguised(old);
                let (high, low) = (generator.b.ins().ishl_imm_u(old, 3), generator.b.ins().ushr_imm_u(same, 13));
                generator.b.ins().bor(high, low)
            }),
            _ => self.update(I64, |generator, old| {
                let other = generator.get(I64);
                let [a, b] = [old, other].map(|bits| generator.cast(I32X2, bits));
                let negated = generator.op(Ineg, &[b]);
                generator.op(Iadd, &[a, negated])
            }),
        }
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
        let kind = self.random.u8(..4);
        let condition = match kind {
            0 => self.b.ins().icmp_imm_s(IntCC::Equal, index, FAR),
            _ => self.b.ins().icmp_imm_s(IntCC::NotEqual, nullable, 0),
        };
        self.only_if(condition, |generator| {
            let address = match kind {
                0 => generator.b.ins().iadd(table, index),
                1 => generator.b.ins().select(condition, nullable, table),
                2 => generator.call(callees::CHECKED, [nullable, generator.buffer]),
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
