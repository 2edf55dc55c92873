//! Branches that earlier ones decide: correlated tests, booleans through merges, dispatch by constants, and checks that
//! a loop repeats.

use super::*;
use Opcode::*;

impl Generator<'_> {
    pub fn control_statement(&mut self) {
        match self.random.u8(..9) {
            8 => self.dispatches_in_a_row(),
            0..3 => self.correlated_tests(),
            3 | 4 => self.boxed_condition(),
            5 | 6 => self.dispatch(),
            _ => self.invariant_check(),
        }
    }

    /// Compares `value`, or a simple function of it, with a bound beside `near`.
    fn test_near(&mut self, value: Value, near: i64) -> Value {
        let ty = self.ty(value);
        let small = self.random.u128(1..9);
        let small = self.exactly(ty, small);
        let tested = match self.random.u8(..12) {
            0..5 => value,
            5 => self.b.ins().sadd_overflow(value, small).1,
            6 => self.b.ins().umul_overflow(value, small).1,
            _ => {
                let opcode = self.pick(&[Iadd, Isub, Band, Bor, Bxor, Ishl, Ushr, Sshr, Imul, Urem, Udiv, Umin, Smax]);
                self.op(opcode, &[value, small])
            }
        };
        let bound = near.wrapping_add(self.random.i64(-1..2));
        let (bound, condition) = (self.exactly(self.ty(tested), bound as u128), self.pick(IntCC::all()));
        self.b.ins().icmp(condition, tested, bound)
    }

    /// Leaves a trace of the path that was taken.
    fn mark(&mut self) {
        let offset = 384 + self.random.i32(0..64);
        let old = self.b.ins().load(I8, MemFlagsData::trusted(), self.buffer, offset);
        let new = self.b.ins().iadd_imm_u(old, 1);
        self.b.ins().store(MemFlagsData::trusted(), new, self.buffer, offset);
    }

    fn correlated_tests(&mut self) {
        let ty = self.pick(&[I8, self.word]);
        let (value, other) = (if self.one_in(2) { self.get(ty) } else { self.n }, self.get(ty));
        let near = if self.one_in(3) { awkward(&mut self.random, ty) as i64 } else { self.random.i64(0..8) };
        let is_relation = self.one_in(4) && self.ty(value) == ty;
        let test = |generator: &mut Self| {
            let condition = generator.pick(IntCC::all());
            if is_relation { generator.b.ins().icmp(condition, value, other) } else { generator.test_near(value, near) }
        };
        let mut outer = test(self);
        if self.one_in(3) {
            let (second, opcode) = (test(self), self.pick(&[Band, Bor]));
            outer = self.op(opcode, &[outer, second]);
        }
        self.only_if(outer, |generator| {
            for _ in 0..3 {
                let inner = test(generator);
                if generator.one_in(16) {
                    generator.b.ins().trapz(inner, TrapCode::unwrap_user(generator.random.u8(1..9)));
                }
                generator.only_if(inner, Self::mark);
            }
        });
    }

    fn boxed_condition(&mut self) {
        let [yes, no] = [(); 2].map(|()| self.constant(I64));
        let (variable, first) = (self.b.declare_var(I64), self.condition());
        let boxed = self.b.ins().select(first, yes, no);
        self.b.def_var(variable, boxed);
        if !self.one_in(3) {
            let second = self.condition();
            self.only_if(second, |generator| {
                generator.inner_statement();
                generator.b.def_var(variable, no);
            });
        }
        let (merged, expected) = (self.b.use_var(variable), self.pick(&[yes, no]));
        let test = self.b.ins().icmp(IntCC::Equal, merged, expected);
        self.only_if(test, Self::mark);
        self.set(merged);
    }

    /// A state machine whose every jump returns to one table, and that may start in any state.
    pub fn dispatch(&mut self) {
        let [header, relay, exit] = [(); 3].map(|()| self.b.create_block());
        let states: Vec<Block> = (0..self.random.usize(2..6)).map(|_| self.b.create_block()).collect();
        let (state, fuel) = (self.b.declare_var(I32), self.b.declare_var(I64));
        let start = if self.one_in(4) { self.exactly(I32, 0) } else { self.b.ins().ireduce(I32, self.n) };
        let steps = self.exactly(I64, 12);
        self.b.def_var(state, start);
        self.b.def_var(fuel, steps);
        self.b.ins().jump(header, &[]);
        self.b.switch_to_block(header);
        let calls: Vec<BlockCall> =
            states.iter().chain([&exit]).map(|&block| self.b.func.dfg.block_call(block, &[])).collect();
        let table = self.b.create_jump_table(JumpTableData::new(calls[states.len()], &calls[..states.len()]));
        let current = self.b.use_var(state);
        self.b.ins().br_table(current, table);
        for &block in &states {
            self.b.switch_to_block(block);
            self.mark();
            self.inner_statement();
            let (left, going) = (self.b.use_var(fuel), self.b.create_block());
            let left = self.b.ins().iadd_imm_s(left, -1);
            self.b.def_var(fuel, left);
            self.b.ins().brif(left, going, &[], exit, &[]);
            self.b.switch_to_block(going);
            let [mut next, other] = [(); 2].map(|()| self.b.ins().iconst(I32, self.random.i64(0..states.len() as i64)));
            let is_select = self.one_in(3);
            if is_select {
                let condition = self.condition();
                next = self.b.ins().select(condition, next, other);
            }
            self.b.def_var(state, next);
            let way = if !is_select && self.one_in(2) { relay } else { header };
            self.b.ins().jump(way, &[]);
        }
        self.b.switch_to_block(relay);
        self.b.ins().jump(header, &[]);
        self.b.switch_to_block(exit);
    }

    /// Loops that each branch on a constant, and hand a sum to the next through a block that only passes it on.
    fn dispatches_in_a_row(&mut self) {
        let ([no, yes], steps) = ([0, 1].map(|bits| self.exactly(I8, bits)), self.exactly(I64, 3));
        let (mut state, mut sum) = (yes, self.get(I64));
        for _ in 0..self.random.usize(2..4) {
            let [header, body, finished, relay] = [(); 4].map(|()| self.b.create_block());
            let [goes_on, total, left] = [I8, I64, I64].map(|ty| self.b.append_block_param(header, ty));
            self.b.ins().jump(header, &[state, sum, steps].map(Into::into));
            self.b.switch_to_block(header);
            self.b.ins().brif(goes_on, body, &[], relay, &[yes.into()]);
            self.b.switch_to_block(body);
            let (more, fewer) = (self.b.ins().iadd(total, left), self.b.ins().iadd_imm_s(left, -1));
            self.b.ins().brif(fewer, header, &[yes, more, fewer].map(Into::into), finished, &[]);
            self.b.switch_to_block(finished);
            let (condition, passed) = (self.condition(), self.pick(&[no, yes]));
            self.b.ins().brif(condition, header, &[no, more, fewer].map(Into::into), relay, &[passed.into()]);
            (state, sum) = (self.b.append_block_param(relay, I8), total);
            self.b.switch_to_block(relay);
        }
        self.set(sum);
    }

    fn invariant_check(&mut self) {
        let (checked, near) = (self.n, self.random.i64(0..8));
        self.counted_loop(|generator, index| {
            generator.mark();
            let fails = generator.b.ins().icmp_imm_u(IntCC::Equal, checked, near);
            generator.b.ins().trapnz(fails, TrapCode::unwrap_user(9));
            // What the counter can be decides some of these.
            let test = generator.test_near(index, near);
            generator.only_if(test, Self::mark);
        });
    }
}
