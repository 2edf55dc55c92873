//! Statements on integers and floats.

use super::*;
use Opcode::*;
use clif_fold::cranelift_codegen::ir::condcodes::FloatCC;

impl Generator<'_> {
    pub fn condition(&mut self) -> Value {
        let value = self.get(self.word);
        match self.random.u8(..10) {
            0 => value,
            // A tag test and a poll, behind which a call is taken for cold.
            8 => {
                let (boxed, tag) = (self.get(I64), self.exactly(I64, 0xfff9 << 48));
                self.b.ins().icmp(IntCC::UnsignedGreaterThanOrEqual, boxed, tag)
            }
            9 => self.load(I8),
            1 | 2 => self.b.ins().band_imm_u(self.n, self.random.i64(1..4)),
            3 => {
                let (a, b, code) = (self.get(self.float()), self.get(self.float()), self.pick(FloatCC::all()));
                self.b.ins().fcmp(code, a, b)
            }
            4 | 5 => {
                let (constant, code) = (self.constant(self.word), self.pick(&[IntCC::Equal, IntCC::NotEqual]));
                self.b.ins().icmp(code, value, constant)
            }
            _ => {
                let (other, code) = (self.get(self.word), self.pick(IntCC::all()));
                self.b.ins().icmp(code, value, other)
            }
        }
    }

    pub fn integer_statement(&mut self) {
        let ty = if self.one_in(4) { self.pick(&[I8, I16, I32, I64, I128]) } else { self.word };
        let (a, b) = (self.get(ty), if self.one_in(2) { self.constant(ty) } else { self.get(ty) });
        let result = match self.random.u8(..12) {
            0..4 => {
                let opcode = self.pick(&[Iadd, Iadd, Isub, Isub, Imul, Band, Bor, Bxor, Smin, Umax]);
                self.op(opcode, &[a, b])
            }
            4 => {
                let (opcode, amount) =
                    (self.pick(&[Ishl, Ushr, Sshr, Rotl, Rotr]), self.pick(&[0, 1, 8, 16, 32, 48, 64, 67]));
                let amount = self.exactly(I32, amount);
                self.op(opcode, &[a, amount])
            }
            5 => {
                let opcode = self.pick(&[Ineg, Bnot, Clz, Ctz, Popcnt, Iabs, Bitrev]);
                self.op(opcode, &[a])
            }
            6 => {
                let (other, extend) = (self.pick(&[I8, I16, I32, I64]), self.pick(&[Uextend, Sextend]));
                if other == ty {
                    a
                } else {
                    self.typed_op(if other.bits() < ty.bits() { Ireduce } else { extend }, other, &[a])
                }
            }
            7 => {
                let (opcode, condition) = (self.pick(&[Select, Select, SelectSpectreGuard]), self.condition());
                self.typed_op(opcode, ty, &[condition, a, b])
            }
            8 if ty != I128 => {
                let opcode = self.pick(&[SaddOverflow, UsubOverflow, UmulOverflow]);
                let (inst, dfg) = self.b.ins().Binary(opcode, ty, a, b);
                dfg.inst_results(inst)[self.random.usize(..2)]
            }
            9 | 10 => return self.on_a_path(),
            _ => {
                let condition = self.condition();
                self.typed_op(Bmask, self.word, &[condition])
            }
        };
        self.set(result);
    }

    /// Uses a value where a branch has found it equal to a constant, and again after the merge.
    fn on_a_path(&mut self) {
        let (ty, [equal, merge]) = (self.word, [(); 2].map(|()| self.b.create_block()));
        let (value, other, constant) = (self.get(ty), self.get(ty), self.random.i64(..4).rem_euclid(4));
        let value = self.b.ins().band_imm_u(value, 3);
        let is_equal = self.b.ins().icmp_imm_s(IntCC::Equal, value, constant);
        if self.one_in(4) {
            let also = self.b.create_block();
            self.b.ins().brif(is_equal, equal, &[], also, &[]);
            self.b.switch_to_block(also);
            let condition = self.condition();
            self.b.ins().brif(condition, equal, &[], merge, &[]);
        } else {
            self.b.ins().brif(is_equal, equal, &[], merge, &[]);
        }
        self.b.switch_to_block(equal);
        let opcode = self.pick(&[Iadd, Imul, Ishl, Isub]);
        let result = self.op(opcode, &[other, value]);
        self.set(result);
        self.b.ins().jump(merge, &[]);
        self.b.switch_to_block(merge);
        self.update(ty, |generator, old| generator.op(Iadd, &[old, value]));
    }

    pub fn float_arithmetic(&mut self, value: Value) -> Value {
        let ty = self.ty(value);
        let other = if self.one_in(3) { self.constant(ty) } else { self.get(ty) };
        match self.pick(&[Fadd, Fadd, Fsub, Fmul, Fmul, Fdiv, Fmin, Fneg, Fabs, Sqrt]) {
            opcode @ (Fneg | Fabs | Sqrt) => self.op(opcode, &[value]),
            opcode => self.op(opcode, &[value, other]),
        }
    }

    pub fn boxed_arithmetic(&mut self, bits: Value) -> Value {
        let ty = self.ty(bits);
        let float = self.cast(if ty == I32 { F32 } else { F64 }, bits);
        let result = self.float_arithmetic(float);
        self.cast(ty, result)
    }

    pub fn float_statement(&mut self) {
        let (word, float, sign) = (self.word, self.float(), 1 << (self.word.bits() - 1));
        match self.random.u8(..12) {
            0..4 => self.update(word, Self::boxed_arithmetic),
            4 => self.update(float, Self::float_arithmetic),
            5 => {
                let (from, to) = self.pick(&[(word, float), (float, word)]);
                let value = self.get(from);
                let value = self.cast(to, value);
                self.set(value);
            }
            6 => self.update(float, |generator, old| {
                let (bits, other) = (generator.cast(word, old), generator.get(word));
                generator.op(Iadd, &[bits, other])
            }),
            7 => self.update(word, |generator, old| {
                let (opcode, mask) =
                    generator.pick(&[(Bxor, sign), (Band, sign - 1), (Bor, sign), (Band, sign), (Bxor, sign - 1)]);
                let (bits, mask) = (generator.boxed_arithmetic(old), generator.exactly(word, mask));
                generator.op(opcode, &[bits, mask])
            }),
            8 => self.update(float, |generator, old| {
                let other = generator.get(float);
                let [magnitude, sign] = [(old, sign - 1), (other, sign)].map(|(value, mask)| {
                    let (bits, mask) = (generator.cast(word, value), generator.exactly(word, mask));
                    generator.op(Band, &[bits, mask])
                });
                generator.op(Bor, &[sign, magnitude])
            }),
            9 => {
                let (a, b, code) = (self.get(float), self.get(float), self.pick(FloatCC::all()));
                let (test, arms) = (self.b.ins().fcmp(code, a, b), self.pick(&[[a, b], [b, a]]));
                let chosen = self.b.ins().select(test, arms[0], arms[1]);
                self.set(chosen);
            }
            10 => self.update(word, |generator, old| {
                let (condition, new) = (generator.condition(), generator.boxed_arithmetic(old));
                generator.b.ins().select(condition, new, old)
            }),
            _ => {
                let (opcode, from, to) =
                    self.pick(&[(FcvtFromSint, word, float), (FcvtToSintSat, float, word), (Fpromote, F32, F64)]);
                let value = self.get(from);
                let value = self.typed_op(opcode, to, &[value]);
                self.set(value);
            }
        }
    }

    pub fn packed_statement(&mut self) {
        if self.seed.is_multiple_of(5) {
            return self.update(I128, |generator, old| {
                let (low, high) = generator.b.ins().isplit(old);
                let (low, high) = (generator.boxed_arithmetic(low), generator.boxed_arithmetic(high));
                generator.b.ins().iconcat(low, high)
            });
        }
        self.update(I64, |generator, old| {
            let (shift, amount) = (generator.pick(&[Ushr, Ushr, Sshr]), generator.pick(&[32, 32, 32, 32, 96, 31]));
            let amount = generator.exactly(I32, amount);
            let shifted = generator.op(shift, &[old, amount]);
            let [low, high] = [old, shifted].map(|wide| {
                let (half, extend) = (
                    generator.b.ins().ireduce(I32, wide),
                    generator.pick(&[Uextend, Uextend, Uextend, Uextend, Sextend]),
                );
                let half = generator.boxed_arithmetic(half);
                generator.typed_op(extend, I64, &[half])
            });
            let high = match generator.seed / 5 % 4 {
                0 => generator.exactly(I64, 0),
                1 => generator.exactly(I64, 7 << 32),
                _ if generator.one_in(3) => generator.b.ins().band_imm_s(old, -1 << 32),
                _ => generator.op(Ishl, &[high, amount]),
            };
            let merge = generator.pick(&[Bor, Bor, Iadd, Bxor]);
            generator.op(merge, &[low, high])
        });
    }
}
