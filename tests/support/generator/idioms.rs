//! Operations that are spelled out, now and then with a slip that makes them something else.

use super::*;
use Opcode::*;
use clif_fold::cranelift_codegen::ir::condcodes::FloatCC;

impl Generator<'_> {
    pub fn idiom_statement(&mut self) {
        let value = match self.random.u8(..14) {
            9 => self.half_of_float(),
            10 => self.nan_chain(),
            11 => self.small_switch(),
            12 => self.signed_division(),
            13 => self.repeated_byte(),
            8 => self.checked_sum(),
            0 => self.high_word(),
            6 => self.small_product(),
            1 => self.checked_product(),
            2 => self.bit_field(),
            3 => self.packed_arithmetic(),
            4 => self.half_of_wide_mask(),
            5 => self.permuted_twice(),
            _ => {
                let float = self.get(self.float());
                self.typed_op(FcvtToUintSat, I32, &[float])
            }
        };
        self.set(value);
    }

    fn half_of_float(&mut self) -> Value {
        let float = self.get(F64);
        let (negated, amount) = (self.op(Fneg, &[float]), self.random.i64(0..2) * self.or_slip(32));
        let word = self.cast(I64, negated);
        let shifted = if amount == 0 { word } else { self.b.ins().ushr_imm_u(word, amount) };
        let half = self.b.ins().ireduce(I32, shifted);
        self.cast(F32, half)
    }

    fn nan_chain(&mut self) -> Value {
        let ty = if self.one_in(4) { self.float().by(128 / self.word.bits()).unwrap() } else { self.float() };
        let mut value = self.get(ty);
        for _ in 0..self.random.usize(1..4) {
            let (other, opcode) = (self.get(ty), self.pick(&[Fadd, Fmul, Fmin, Fdiv, Fneg, Fcopysign]));
            let result = if opcode == Fneg || ty.is_vector() && opcode == Fcopysign {
                self.op(Fneg, &[value])
            } else {
                self.op(opcode, &[other, value])
            };
            let canonical = if self.word == I32 { 0x7fc0_0000 } else { 0x7ff8 << 48 };
            let nan = if self.one_in(8) { self.constant(self.float()) } else { self.exactly(self.float(), canonical) };
            let condition = self.pick(&[FloatCC::Unordered, FloatCC::NotEqual, FloatCC::Ordered, FloatCC::Equal]);
            let compared = if self.one_in(12) { other } else { result };
            let test = self.b.ins().fcmp(condition, result, compared);
            let mut arms = [if ty.is_vector() { self.b.ins().splat(ty, nan) } else { nan }, result];
            arms.rotate_left(usize::from(matches!(condition, FloatCC::Ordered | FloatCC::Equal) != self.one_in(12)));
            value = if self.one_in(6) {
                result
            } else if ty.is_vector() {
                let mask = self.cast(ty, test);
                self.b.ins().bitselect(mask, arms[0], arms[1])
            } else {
                self.b.ins().select(test, arms[0], arms[1])
            };
        }
        value
    }

    fn small_switch(&mut self) -> Value {
        let (ty, mut index, merge) =
            (self.pick(&[I8, self.word, self.word, F32]), self.get(I32), self.b.create_block());
        if self.one_in(2) {
            index = self.b.ins().band_imm_u(index, self.random.i64(1..16));
        }
        let (chosen, spread, bias) =
            (self.b.append_block_param(merge, ty), self.pick(&[2, 16, 300]), awkward(&mut self.random, ty));
        let (arms, variable): (Vec<Block>, _) =
            ((0..self.random.usize(2..6)).map(|_| self.b.create_block()).collect(), self.get(ty));
        let targets: Vec<Block> = (0..self.random.usize(2..12)).map(|_| self.pick(&arms)).collect();
        let targets: Vec<BlockCall> = targets.into_iter().map(|arm| self.b.func.dfg.block_call(arm, &[])).collect();
        let table = self.b.create_jump_table(JumpTableData::new(targets[0], &targets[1..]));
        self.b.ins().br_table(index, table);
        for arm in arms {
            self.b.switch_to_block(arm);
            let bits = bias.wrapping_add(self.random.u128(..spread));
            let mut value = self.exactly(ty, bits);
            if ty.is_int() && self.one_in(8) {
                let opcode = self.pick(&[Iadd, Bxor, Udiv]);
                value = self.op(opcode, &[variable, value]);
            }
            self.b.ins().jump(merge, &[value.into()]);
        }
        self.b.switch_to_block(merge);
        chosen
    }

    fn signed_division(&mut self) -> Value {
        let operands = [(); 2].map(|()| {
            let (word, amount) = (self.get(self.word), self.or_slip(1));
            let small = self.random.u128(1..50);
            if self.one_in(4) {
                self.constant(self.word)
            } else if self.one_in(3) {
                self.exactly(self.word, small)
            } else {
                self.b.ins().ushr_imm_u(word, amount)
            }
        });
        let opcode = self.pick(&[Sdiv, Srem]);
        self.op(opcode, &operands)
    }

    /// Two loads of one byte, round a store that may reach it.
    fn repeated_byte(&mut self) -> Value {
        const PLACE: i32 = 464;
        let (flags, stored, word) = (MemFlagsData::new().with_notrap(), self.get(I16), self.get(I32));
        self.b.ins().store(flags, word, self.buffer, PLACE);
        let first = self.b.ins().uload8(self.word, flags, self.buffer, PLACE);
        self.b.ins().store(flags, stored, self.buffer, PLACE + self.random.i32(-2..2));
        let second = match self.one_in(4) {
            true => self.b.ins().sload8(self.word, flags, self.buffer, PLACE),
            false => self.b.ins().uload8(self.word, flags, self.buffer, PLACE),
        };
        self.op(Imul, &[first, second])
    }

    fn small_product(&mut self) -> Value {
        if self.one_in(2) {
            let (float, two) = (self.get(F64), self.or_slip(2f64.to_bits() as i64));
            let two = self.exactly(F64, two as u128);
            return self.op(Fmul, &[float, two]);
        }
        let (word, factor, addend) = (self.get(self.word), self.or_slip(9), self.or_slip(16));
        let product = self.b.ins().imul_imm_u(word, factor);
        let sum = self.b.ins().iadd_imm_u(product, addend);
        if self.one_in(2) { self.b.ins().band_imm_u(sum, 13) } else { self.b.ins().bor_imm_u(sum, 0x7fff_fff2) }
    }

    fn or_slip(&mut self, right: i64) -> i64 {
        if self.one_in(24) { right - 1 } else { right }
    }

    /// The low and the high 32 bits.
    fn halves(&mut self, word: Value) -> [Value; 2] {
        let (mask, amount) = (self.or_slip(0xffff_ffff), self.or_slip(32));
        [self.b.ins().band_imm_u(word, mask), self.b.ins().ushr_imm_u(word, amount)]
    }

    fn sum(&mut self, terms: &mut [Value]) -> Value {
        self.random.shuffle(terms);
        terms[1..].iter().fold(terms[0], |sum, &term| self.b.ins().iadd(sum, term))
    }

    fn high_word(&mut self) -> Value {
        let [a, b] = [(); 2].map(|()| self.load(I64));
        let (a, b) = (self.halves(a), self.halves(b));
        let [ll, hl, lh, hh] = [(0, 0), (1, 0), (0, 1), (1, 1)].map(|(x, y)| self.b.ins().imul(a[x], b[y]));
        let (carry, hl_halves, lh_halves) = (self.halves(ll)[1], self.halves(hl), self.halves(lh));
        let (mut inner, mut outer) = match self.random.u8(..3) {
            0 => {
                let first = self.sum(&mut [hl, carry]);
                let first = self.halves(first);
                (vec![lh, first[0]], vec![hh, first[1]])
            }
            1 => (vec![carry, hl_halves[0], lh], vec![hh, hl_halves[1]]),
            _ => (vec![carry, hl_halves[0], lh_halves[0]], vec![hh, hl_halves[1], lh_halves[1]]),
        };
        let middle = self.sum(&mut inner);
        outer.push(self.halves(middle)[1]);
        self.sum(&mut outer)
    }

    fn checked_product(&mut self) -> Value {
        let [a, b] = [(); 2].map(|()| self.get(self.word));
        let (low, high) = (self.op(Imul, &[a, b]), self.op(Smulhi, &[b, a]));
        let amount = self.or_slip(i64::from(self.word.bits()) - 1);
        let (sign, condition) = (self.b.ins().sshr_imm_u(low, amount), self.pick(&[IntCC::Equal, IntCC::NotEqual]));
        let flag = self.b.ins().icmp(condition, high, sign);
        self.b.ins().select(flag, low, a)
    }

    fn checked_sum(&mut self) -> Value {
        let [a, b, other] = [(); 3].map(|()| self.get(self.word));
        let (sum, slipped) = (self.op(Iadd, &[a, b]), if self.one_in(8) { other } else { b });
        let differences = [self.op(Bxor, &[sum, a]), self.op(Bxor, &[slipped, sum])];
        let (both, amount) = (self.op(Band, &differences), self.or_slip(i64::from(self.word.bits()) - 1));
        let overflows = match self.one_in(2) {
            true => self.b.ins().sshr_imm_u(both, amount),
            false => self.b.ins().icmp_imm_s(IntCC::SignedLessThan, both, 0),
        };
        self.only_if(overflows, |generator| {
            generator.update(I32, |generator, old| generator.b.ins().iadd_imm_u(old, 1))
        });
        sum
    }

    fn bit_field(&mut self) -> Value {
        let mut word = self.get(self.word);
        for _ in 0..self.random.usize(1..4) {
            let (field, mask) = (self.get(self.word), self.random.i64(1..8) << self.random.u32(..8));
            let (kept, field) = (self.b.ins().band_imm_s(word, !mask), self.b.ins().band_imm_u(field, mask));
            word = self.b.ins().bor(kept, field);
        }
        if self.one_in(2) {
            word = self.b.ins().ushr_imm_u(word, self.random.i64(0..8));
        }
        self.b.ins().band_imm_u(word, self.random.i64(1..4) << self.random.u32(..8))
    }

    fn packed_arithmetic(&mut self) -> Value {
        let (words, opcode) = ([(); 2].map(|()| self.get(I64)), self.pick(&[Fadd, Fsub, Fmul, Fdiv]));
        let [low, high] = [0, 32].map(|position| {
            let floats = words.map(|word| {
                let position = if self.one_in(16) { 32 - position } else { position };
                let shifted = self.b.ins().ushr_imm_u(word, position);
                let bits = self.b.ins().ireduce(I32, shifted);
                self.cast(F32, bits)
            });
            let float = self.op(opcode, &floats);
            let bits = self.cast(I32, float);
            let wide = self.b.ins().uextend(I64, bits);
            self.b.ins().ishl_imm_u(wide, position)
        });
        self.b.ins().bor(low, high)
    }

    fn half_of_wide_mask(&mut self) -> Value {
        let (wide, mask, opcode) = (self.get(I128), self.constant(I128), self.pick(&[Band, Bor, Bxor]));
        let masked = self.op(opcode, &[wide, mask]);
        let shifted = self.b.ins().ushr_imm_u(masked, self.random.i64(0..2) * 64);
        self.b.ins().ireduce(I64, shifted)
    }

    fn with_bytes_swapped(&mut self, vector: Value, distance: u8) -> Value {
        let (ty, mask) = (self.ty(vector), std::array::from_fn::<u8, 16, _>(|byte| byte as u8 ^ distance));
        let (bytes, mask) = (self.cast(I8X16, vector), self.b.func.dfg.immediates.push(mask.as_slice().into()));
        let swapped = self.b.ins().shuffle(bytes, bytes, mask);
        self.cast(ty, swapped)
    }

    fn permuted_twice(&mut self) -> Value {
        let (ty, distance) = (self.pick(&[I8X16, I16X8, I32X4]), self.random.u8(1..4) << self.random.u8(..3));
        let (vector, constant) = (self.get(ty), self.constant(ty));
        let permuted = self.with_bytes_swapped(vector, distance);
        let between = if self.one_in(2) {
            self.b.ins().icmp(IntCC::SignedGreaterThan, permuted, constant)
        } else {
            let (variable, condition) = (self.b.declare_var(ty), self.condition());
            self.b.def_var(variable, constant);
            self.only_if(condition, |generator| generator.b.def_var(variable, permuted));
            self.b.use_var(variable)
        };
        self.with_bytes_swapped(between, distance)
    }
}
