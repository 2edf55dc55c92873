//! Loops as a baseline JIT writes them, in a boxing scheme that the seed invents.

use super::*;
use Opcode::*;

/// How floats are told from the rest. Integers have `integer_tag` in their top 16 bits, unless the tag is apart.
#[derive(Clone, Copy)]
enum Floats {
    Below(u64),
    NotAllOf(u64),
    OtherTopByte(u64),
    Offset(u64),
    /// A second word holds this number.
    Apart(u64),
    /// There are none, and an integer has its lowest bit set.
    Absent,
}

#[derive(Clone, Copy)]
pub struct Scheme {
    floats: Floats,
    integer_tag: u64,
    pub marks_cold: bool,
}

/// A payload, and a tag that is zero unless the scheme keeps it apart.
pub type Boxed = [Value; 2];

impl Scheme {
    pub fn invent(random: &mut Rng) -> Self {
        let tag = random.u64(0xfff9..=0xfffe);
        let (floats, integer_tag) = match random.u8(..7) {
            0 | 1 => (Floats::Below(tag << 48), tag + random.u64(..2)),
            2 => (Floats::NotAllOf(0x7ffc << 48), random.u64(0x7ffc..=0x7fff)),
            3 => (Floats::OtherTopByte(0x7f), 0x7f03),
            4 => (Floats::Offset(1 << random.u32(48..50)), 0xfffe),
            5 => (Floats::Apart(random.u64(2..9)), random.u64(..2)),
            _ => (Floats::Absent, 0),
        };
        Self { floats, integer_tag, marks_cold: random.u32(..3) == 0 }
    }
}

impl Generator<'_> {
    pub fn boxed_statement(&mut self) {
        let scheme = Scheme::invent(&mut self.random);
        let variables = [(); 3].map(|()| [I64; 2].map(|ty| self.b.declare_var(ty)));
        for variable in variables {
            let value = self.any_box(scheme, None);
            self.assign(variable, value);
        }
        self.counted_loop(|generator, index| {
            for _ in 0..generator.random.usize(1..4) {
                let [a, b] = [(); 2].map(|()| match generator.one_in(4) {
                    true => generator.any_box(scheme, Some(index)),
                    false => generator.pick(&variables).map(|part| generator.b.use_var(part)),
                });
                let (result, target) = (generator.dynamic_operation(scheme, a, b), generator.pick(&variables));
                if generator.one_in(6) {
                    let condition = generator.condition();
                    generator.only_if(condition, |generator| generator.assign(target, result));
                } else {
                    generator.assign(target, result);
                }
            }
            if generator.one_in(3) {
                generator.inner_statement();
            }
        });
        for (offset, part) in (448..).step_by(8).zip(variables.into_iter().flatten()) {
            let value = self.b.use_var(part);
            self.b.ins().store(MemFlagsData::trusted(), value, self.buffer, offset);
        }
    }

    /// Runs `body` once, and three times more for each unit of the program's argument.
    pub fn counted_loop(&mut self, body: impl FnOnce(&mut Self, Value)) {
        let [header, exit] = [(); 2].map(|()| self.b.create_block());
        let (index, zero) = (self.b.append_block_param(header, I64), self.exactly(I64, 0));
        let last = self.b.ins().imul_imm_u(self.n, 3);
        self.b.ins().jump(header, &[zero.into()]);
        self.b.switch_to_block(header);
        body(self, index);
        let (next, more) = (self.b.ins().iadd_imm_u(index, 1), self.b.ins().icmp(IntCC::SignedLessThan, index, last));
        self.b.ins().brif(more, header, &[next.into()], exit, &[]);
        self.b.switch_to_block(exit);
    }

    pub fn assign(&mut self, variable: [Variable; 2], value: Boxed) {
        for (part, value) in variable.into_iter().zip(value) {
            self.b.def_var(part, value);
        }
    }

    /// A float, an integer, or any word of the input, which may have any tag or be either kind of NaN.
    pub fn any_box(&mut self, scheme: Scheme, index: Option<Value>) -> Boxed {
        let mut address = self.buffer;
        if let Some(index) = index {
            let offset = self.b.ins().ishl_imm_u(index, 3);
            address = self.b.ins().iadd(address, offset);
        }
        let word = self.b.ins().load(I64, MemFlagsData::trusted(), address, 8 * self.random.i32(0..16));
        match self.random.u8(..9) {
            0 => {
                let constant = self.constant(F64);
                self.box_float(scheme, constant)
            }
            1 | 2 => {
                let integer = if self.one_in(2) { self.constant(I32) } else { self.b.ins().ireduce(I32, word) };
                self.box_integer(scheme, integer)
            }
            3 | 4 => {
                let float = self.b.ins().bitcast(F64, MemFlagsData::new(), word);
                self.box_float(scheme, float)
            }
            // Arithmetic on a float of which little is known can make a NaN that reads as a tag.
            5 => {
                // One bit of the word decides between a large number and such a NaN.
                let bits = self.pick(&[0xffef_u64, 0x7fef]) << 48;
                let partly_known = self.b.ins().bor_imm_u(word, bits as i64);
                let operands = [self.b.ins().bitcast(F64, MemFlagsData::new(), partly_known), self.constant(F64)];
                let opcode = self.pick(&[Fadd, Fmul, Fdiv]);
                let float = self.op(opcode, &operands);
                self.box_float(scheme, float)
            }
            _ => {
                let float_tag = if let Floats::Apart(tag) = scheme.floats { tag } else { 0 };
                let (odd, tag) = (self.b.ins().band_imm_u(word, 1), self.exactly(I64, float_tag.into()));
                [word, self.b.ins().select(odd, odd, tag)]
            }
        }
    }

    pub fn box_float(&mut self, scheme: Scheme, float: Value) -> Boxed {
        let bits = self.b.ins().bitcast(I64, MemFlagsData::new(), float);
        match scheme.floats {
            Floats::Offset(offset) => [self.b.ins().iadd_imm_u(bits, offset as i64), self.exactly(I64, 0)],
            Floats::Apart(tag) => [bits, self.exactly(I64, tag.into())],
            _ => [bits, self.exactly(I64, 0)],
        }
    }

    pub fn box_integer(&mut self, scheme: Scheme, integer: Value) -> Boxed {
        let wide = self.b.ins().uextend(I64, integer);
        match scheme.floats {
            Floats::Apart(_) => [wide, self.exactly(I64, scheme.integer_tag.into())],
            Floats::Absent => {
                let shifted = self.b.ins().ishl_imm_u(wide, 1);
                [self.b.ins().bor_imm_u(shifted, 1), self.exactly(I64, 0)]
            }
            _ => [self.b.ins().bor_imm_u(wide, (scheme.integer_tag << 48) as i64), self.exactly(I64, 0)],
        }
    }

    pub fn is_float(&mut self, scheme: Scheme, [word, tag]: Boxed) -> Value {
        let (condition, tested, bound) = match scheme.floats {
            Floats::Below(bound) => (IntCC::UnsignedLessThan, word, bound),
            Floats::NotAllOf(mask) => (IntCC::NotEqual, self.b.ins().band_imm_u(word, mask as i64), mask),
            Floats::OtherTopByte(byte) => (IntCC::NotEqual, self.b.ins().ushr_imm_u(word, 56), byte),
            Floats::Offset(offset) => {
                let above = self.b.ins().icmp_imm_u(IntCC::UnsignedGreaterThanOrEqual, word, offset as i64);
                let below = self.b.ins().icmp_imm_u(IntCC::UnsignedLessThan, word, (scheme.integer_tag << 48) as i64);
                return self.b.ins().band(above, below);
            }
            Floats::Apart(float_tag) => (IntCC::Equal, tag, float_tag),
            Floats::Absent => return self.exactly(I8, 0),
        };
        self.b.ins().icmp_imm_u(condition, tested, bound as i64)
    }

    pub fn is_integer(&mut self, scheme: Scheme, [word, tag]: Boxed) -> Value {
        let tag = match scheme.floats {
            Floats::Absent => return self.b.ins().band_imm_u(word, 1),
            Floats::Apart(_) => tag,
            _ => self.b.ins().ushr_imm_u(word, 48),
        };
        self.b.ins().icmp_imm_u(IntCC::Equal, tag, scheme.integer_tag as i64)
    }

    /// Goes on in a new block if both operands pass the test, which is made in one branch or two.
    fn require(&mut self, operands: [Boxed; 2], otherwise: Block, test: impl Fn(&mut Self, Boxed) -> Value) {
        let (mut first, is_joined) = (None, self.one_in(2));
        for (index, operand) in operands.into_iter().enumerate() {
            let mut passes = test(self, operand);
            if is_joined && index == 0 {
                first = Some(passes);
                continue;
            }
            if let Some(first) = first {
                passes = self.b.ins().band(first, passes);
            }
            let next = self.b.create_block();
            self.b.ins().brif(passes, next, &[], otherwise, &[]);
            self.b.switch_to_block(next);
        }
    }

    /// Calls a helper that is recursive, or one that is small enough for any slow path.
    pub fn slow_call(&mut self, word: Value) -> Value {
        if self.one_in(4) {
            return self.call(callees::SWAP, [word, self.buffer]);
        }
        let call = self.b.ins().call(self.helper, &[self.buffer; 2]);
        self.b.inst_results(call)[0]
    }

    pub fn dynamic_operation(&mut self, scheme: Scheme, a: Boxed, b: Boxed) -> Boxed {
        let [integers, slow, merge] = [(); 3].map(|()| self.b.create_block());
        let result = [I64; 2].map(|ty| self.b.append_block_param(merge, ty));
        self.require([a, b], integers, |generator, operand| generator.is_float(scheme, operand));
        let floats = [a, b].map(|[word, _]| {
            let offset = if let Floats::Offset(offset) = scheme.floats { offset as i64 } else { 0 };
            let bits = if offset == 0 { word } else { self.b.ins().iadd_imm_s(word, -offset) };
            self.b.ins().bitcast(F64, MemFlagsData::new(), bits)
        });
        let opcode = self.pick(&[Fadd, Fsub, Fmul, Fdiv, Fmin, Fcopysign]);
        let mut float = self.op(opcode, &floats);
        if self.one_in(8) {
            // Before SSE4.1 this is a library call, and it is often invariant.
            let variable = self.get(F64);
            let rounded = self.op(Floor, &[variable]);
            float = self.op(Fadd, &[float, rounded]);
        }
        let boxed = self.box_float(scheme, float);
        self.b.ins().jump(merge, &boxed.map(Into::into));

        self.b.switch_to_block(integers);
        self.require([a, b], slow, |generator, operand| generator.is_integer(scheme, operand));
        let [x, y] = [a, b].map(|[word, _]| self.b.ins().ireduce(I32, word));
        let (sum, overflows) =
            if self.one_in(2) { self.b.ins().sadd_overflow(x, y) } else { self.b.ins().smul_overflow(x, y) };
        let boxed = self.box_integer(scheme, sum);
        self.b.ins().brif(overflows, slow, &[], merge, &boxed.map(Into::into));

        // The helper changes memory, so one slow call more or less shows.
        self.b.switch_to_block(slow);
        if scheme.marks_cold {
            self.b.set_cold_block(slow);
        }
        let float = self.slow_call(a[0]);
        let float = self.b.ins().bitcast(F64, MemFlagsData::new(), float);
        let boxed = self.box_float(scheme, float);
        self.b.ins().jump(merge, &boxed.map(Into::into));
        self.b.switch_to_block(merge);
        result
    }
}
