//! Counted loops over arrays that overlap, cross a page or end at a guard page, with checks that fail on the way.
//!
//! Each block of a recipe is one loop: its branch's seed gives the counter and the arrays, and its statements the body.

mod arrays;
mod body;
mod counters;

use super::*;
use arrays::Array;
use counters::Counter;

/// So many bytes lie between a guard page and the buffer. A page ends in their middle.
pub const ARENA: usize = 8192 - BUFFER;
/// The buffer's second half is for the arrays that end at its guard page.
const TAIL: i64 = 512;
/// Where the program leaves a hash of its variables.
const WITNESS: i32 = 128;
/// No loop makes more trips, unless its indices are masked.
const MOST_TRIPS: i64 = 71;

struct Writer<'a, 'g> {
    g: &'a mut Generator<'g>,
    /// How often a choice goes against what the passes can deal with.
    odd: u32,
    hash: Variable,
    arrays: Vec<Array>,
    counter: Option<Counter>,
    /// The variables that the loop carries, each with its operation.
    carried: Vec<(Variable, Opcode)>,
    /// Values of this iteration that dominate what is being written.
    pool: Vec<Value>,
    /// Where the loop ends.
    exit: Block,
}

impl Generator<'_> {
    pub(super) fn loops(&mut self, recipe: &Recipe) {
        let (hash, exit) = (self.b.declare_var(I64), self.b.create_block());
        self.b.def_var(hash, self.n);
        self.fill(-(ARENA as i64), 0);
        self.fill(TAIL, BUFFER as i64);
        let (arrays, carried, pool) = (Vec::new(), Vec::new(), Vec::new());
        let mut writer = Writer { g: self, odd: 0, hash, arrays, counter: None, carried, pool, exit };
        for (shape, statements) in &recipe.blocks {
            writer.g.random.seed(shape.unwrap_or(0));
            writer.odd = writer.g.pick(&[4, 12, 40, 40]);
            if writer.g.one_in(6) {
                writer.twice(|writer| writer.one_loop(statements));
            } else {
                writer.one_loop(statements);
            }
        }
        let result = self.b.use_var(hash);
        self.b.ins().return_(&[result]);
    }

    /// Repeats the input's words in an order of their own, and in half the programs stirs them.
    fn fill(&mut self, start: i64, end: i64) {
        let ([header, exit], stir) = ([(); 2].map(|()| self.b.create_block()), self.seed as i64 >> 2 & 1);
        let [offset, state] = [I64; 2].map(|ty| self.b.append_block_param(header, ty));
        let first = self.b.ins().iconst(I64, start);
        self.b.ins().jump(header, &[first.into(), self.n.into()]);
        self.b.switch_to_block(header);
        let product = self.b.ins().imul_imm_u(state, 0x5851_f42d_4c95_7f2d);
        let state = self.b.ins().iadd_imm_u(product, 1);
        let high = self.b.ins().ushr_imm_u(state, 40);
        let source = self.b.ins().band_imm_u(high, 120);
        let [source, place] = [source, offset].map(|offset| self.b.ins().iadd(self.buffer, offset));
        let word = self.b.ins().load(I64, MemFlagsData::trusted(), source, 0);
        let noise = self.b.ins().imul_imm_u(state, stir);
        let word = self.b.ins().bxor(word, noise);
        self.b.ins().store(MemFlagsData::trusted(), word, place, 0);
        let next = self.b.ins().iadd_imm_u(offset, 8);
        let more = self.b.ins().icmp_imm_s(IntCC::NotEqual, next, end);
        self.b.ins().brif(more, header, &[next.into(), state.into()], exit, &[]);
        self.b.switch_to_block(exit);
    }
}

impl Writer<'_, '_> {
    fn is_odd(&mut self) -> bool {
        self.g.one_in(self.odd)
    }

    fn twice(&mut self, body: impl FnOnce(&mut Self)) {
        let [header, exit] = [(); 2].map(|()| self.g.b.create_block());
        let (round, zero) = (self.g.b.append_block_param(header, I64), self.g.exactly(I64, 0));
        self.g.b.ins().jump(header, &[zero.into()]);
        self.g.b.switch_to_block(header);
        body(self);
        let next = self.g.b.ins().iadd_imm_u(round, 1);
        self.g.b.ins().brif(round, exit, &[], header, &[next.into()]);
        self.g.b.switch_to_block(exit);
    }

    /// An `i64` constant.
    fn one_of(&mut self, numbers: impl IntoIterator<Item = i64>) -> Value {
        let number = self.g.pick(&Vec::from_iter(numbers));
        self.g.exactly(I64, number as u128)
    }

    /// A number below `limit` that differs from one input to the next, as an `i64`. It may depend on an earlier loop.
    fn below(&mut self, limit: i64) -> Value {
        let mut word = self.g.b.ins().load(I64, MemFlagsData::trusted(), self.g.buffer, 8 * self.g.random.i32(0..16));
        if self.g.one_in(8) {
            word = self.g.b.use_var(self.hash);
        }
        let spread = self.g.b.ins().imul_imm_u(self.g.n, self.g.random.i64(1..40));
        let sum = self.g.b.ins().iadd(word, spread);
        let (sum, limit) =
            (self.g.b.ins().iadd_imm_u(sum, self.g.random.i64(0..limit)), self.g.exactly(I64, limit as u128));
        self.g.b.ins().urem(sum, limit)
    }

    fn one_loop(&mut self, statements: &[u64]) {
        let header = self.g.b.create_block();
        self.exit = self.g.b.create_block();
        self.pool.clear();
        let counter = Counter::new(self);
        self.arrays = (0..self.g.random.usize(1..4)).fold(Vec::new(), |mut arrays, _| {
            arrays.push(Array::new(self, &counter, arrays.first()));
            arrays
        });
        self.counter = Some(counter);
        self.declare_carried();
        let latch_seed = self.g.random.u64(..);
        self.g.b.ins().jump(header, &[]);
        self.g.b.switch_to_block(header);
        counter.top(self);
        for &seed in statements {
            self.g.random.seed(seed);
            if self.g.seed & 8 != 0 {
                self.g.b.set_srcloc(SourceLoc::new(seed as u32 >> 1));
            }
            self.statement();
        }
        self.g.random.seed(latch_seed);
        counter.bottom(self, header);
        self.g.b.switch_to_block(self.exit);
        self.note_variables();
    }

    /// Mixes the counter and all that is carried into the hash, and stores that.
    fn note_variables(&mut self) {
        let variables =
            self.carried.iter().map(|carried| carried.0).chain(self.counter.map(|counter| counter.variable));
        for variable in variables.collect::<Vec<_>>() {
            let value = self.g.b.use_var(variable);
            self.note(value);
        }
        let hash = self.g.b.use_var(self.hash);
        self.g.b.ins().store(MemFlagsData::trusted(), hash, self.g.buffer, WITNESS);
    }

    fn note(&mut self, value: Value) {
        let bits = self.g.cast(self.g.ty(value).as_int(), value);
        let (word, hash) = (self.resize(I64, bits, false), self.g.b.use_var(self.hash));
        let product = self.g.b.ins().imul_imm_u(hash, 0x100_0000_01b3);
        let hash = self.g.b.ins().iadd(product, word);
        self.g.b.def_var(self.hash, hash);
    }

    fn resize(&mut self, ty: Type, value: Value, signed: bool) -> Value {
        match ty.bits().cmp(&self.g.ty(value).bits()) {
            std::cmp::Ordering::Less => self.g.b.ins().ireduce(ty, value),
            std::cmp::Ordering::Equal => value,
            std::cmp::Ordering::Greater if signed => self.g.b.ins().sextend(ty, value),
            std::cmp::Ordering::Greater => self.g.b.ins().uextend(ty, value),
        }
    }

    /// Goes on only if the condition is `truth`. Otherwise it traps, returns or leaves the loop; or if it `may_go_on`, calls.
    fn check(&mut self, condition: Value, truth: bool, may_go_on: bool) {
        let (code, style) = (TrapCode::unwrap_user(self.g.random.u8(20..24)), self.g.random.u8(..8));
        if style < 3 {
            _ = if truth { self.g.b.ins().trapz(condition, code) } else { self.g.b.ins().trapnz(condition, code) };
            return;
        }
        let [failed, next] = [(); 2].map(|()| self.g.b.create_block());
        let [first, second] = if truth { [next, failed] } else { [failed, next] };
        self.g.b.ins().brif(condition, first, &[], second, &[]);
        self.g.b.switch_to_block(failed);
        if !self.is_odd() {
            self.g.b.set_cold_block(failed);
        }
        if let Some(&last) = self.pool.last().filter(|_| style < 6) {
            self.note(last);
        }
        match style {
            3 => _ = self.g.b.ins().trap(code),
            4 => _ = self.g.b.ins().jump(self.exit, &[]),
            6.. if may_go_on => {
                self.g.b.ins().call(self.g.helper, &[self.g.buffer; 2]);
                self.g.b.ins().jump(next, &[]);
            }
            _ => {
                self.note_variables();
                let hash = self.g.b.use_var(self.hash);
                self.g.b.ins().return_(&[hash]);
            }
        }
        self.g.b.switch_to_block(next);
    }
}
