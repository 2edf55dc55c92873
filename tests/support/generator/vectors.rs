//! Statements on vectors.

use super::*;
use Opcode::*;
use clif_fold::cranelift_codegen::ir::condcodes::FloatCC;
use std::array::from_fn;

type Mask = [u8; 16];

fn widen_mask(width: usize, lanes: Mask) -> Mask {
    from_fn(|byte| lanes[byte / width] * width as u8 + (byte % width) as u8)
}

impl Generator<'_> {
    fn width(&mut self) -> usize {
        if self.one_in(4) { self.pick(&[1, 2, 4, 8]) } else { self.vector.lane_bits() as usize / 8 }
    }

    fn shuffle(&mut self, a: Value, b: Value, mask: Mask) -> Value {
        let (ty, same) = (self.ty(a), a == b);
        let a = self.cast(I8X16, a);
        let b = if same { a } else { self.cast(I8X16, b) };
        let mask = self.b.func.dfg.immediates.push(mask.as_slice().into());
        let shuffled = self.b.ins().shuffle(a, b, mask);
        self.cast(ty, shuffled)
    }

    /// A permutation of lanes, and its inverse.
    fn permutation(&mut self) -> [Mask; 2] {
        let (width, mut lanes) = (self.width(), from_fn(|lane| lane as u8));
        self.random.shuffle(&mut lanes[..16 / width]);
        let inverse = from_fn(|lane| lanes.iter().position(|&source| usize::from(source) == lane).unwrap() as u8);
        [lanes, inverse].map(|lanes| widen_mask(width, lanes))
    }

    fn lane_mask(&mut self) -> u128 {
        let (width, chosen) = (self.width(), self.random.u16(..));
        u128::from_le_bytes(from_fn(|byte| if chosen >> (byte / width) & 1 == 1 { 0xff } else { 0 }))
    }

    pub fn extract(&mut self, vector: Value) -> Value {
        let ty = self.any_vector();
        let vector = self.cast(ty, vector);
        self.b.ins().extractlane(vector, self.random.u8(..ty.lane_count() as u8))
    }

    fn scalar_for(&mut self, ty: Type) -> Value {
        if self.one_in(3) {
            return if self.one_in(2) { self.load(ty.lane_type()) } else { self.get(ty.lane_type()) };
        }
        let vector = self.get(ty);
        self.b.ins().extractlane(vector, self.random.u8(..ty.lane_count() as u8))
    }

    pub fn move_statement(&mut self) {
        let ty = self.any_vector();
        let (a, b, int) = (self.get(ty), self.get(ty), self.pick(&[I16X8, I32X4, I64X2]));
        let result = match self.random.u8(..20) {
            0..5 => {
                let (width, other) = (self.width(), self.pick(&[a, b, b]));
                let lanes = from_fn(|_| self.random.u8(..(32 / width) as u8));
                self.shuffle(a, other, widen_mask(width, lanes))
            }
            5 | 6 => {
                let [there, back] = self.permutation();
                let moved = self.shuffle(a, a, there);
                if self.one_in(3) {
                    self.set(moved);
                }
                self.shuffle(moved, b, back)
            }
            7..10 => {
                let scalar = self.scalar_for(ty);
                self.b.ins().insertlane(a, scalar, self.random.u8(..ty.lane_count() as u8))
            }
            10 | 11 => self.extract(a),
            12 => {
                let (opcode, scalar) = (
                    if ty.lane_bits() >= 32 { self.pick(&[Splat, ScalarToVector]) } else { Splat },
                    self.scalar_for(ty),
                );
                self.typed_op(opcode, ty, &[scalar])
            }
            13 => {
                let indices =
                    u128::from_le_bytes(from_fn(|_| self.pick(&[0, 0, 0, 0, 0, 16, 128]) + self.random.u8(..16)));
                let (opcode, table, indices) = (
                    self.pick(&[Swizzle, Swizzle, Swizzle, X86Pshufb]),
                    self.cast(I8X16, a),
                    self.exactly(I8X16, indices),
                );
                self.op(opcode, &[table, indices])
            }
            14 | 15 => {
                let (amount, value) =
                    (8 * self.random.u32(..int.lane_bits() / 8) + u32::from(self.one_in(8)), self.cast(int, a));
                let right = self.pick(&[Ushr, Ushr, Ushr, Sshr]);
                let halves = [(Ishl, amount), (right, int.lane_bits().wrapping_sub(amount))].map(|(opcode, amount)| {
                    let amount = self.exactly(I32, amount.into());
                    self.op(opcode, &[value, amount])
                });
                let merge = self.pick(&[Bor, Bxor]);
                if self.one_in(4) { halves[1] } else { self.op(merge, &halves) }
            }
            16 | 17 => {
                let masks = [self.lane_mask(), self.lane_mask()];
                let [a, b] = [(a, masks[0]), (b, !masks[0] & if self.one_in(2) { masks[1] } else { u128::MAX })].map(
                    |(value, mask)| {
                        let mask = self.exactly(ty, mask);
                        self.op(Band, &[value, mask])
                    },
                );
                let merge = self.pick(&[Bor, Bxor, Band]);
                self.op(merge, &[a, b])
            }
            _ => {
                let narrow = self.pick(&[I8X16, I16X8]);
                let halves = [
                    (a, [SwidenLow, UwidenLow, SwidenHigh]),
                    (self.pick(&[a, a, b]), [SwidenHigh, UwidenHigh, UwidenLow]),
                ];
                let which = self.random.usize(..3);
                let halves = halves.map(|(value, opcodes)| {
                    let value = self.cast(narrow, value);
                    self.op(opcodes[which], &[value])
                });
                let opcode = self.pick(&[Snarrow, Unarrow, Snarrow, Unarrow, IaddPairwise, Imul]);
                self.op(opcode, &halves)
            }
        };
        self.set(result);
    }

    /// An opcode that lowers at this type on x86-64 and aarch64.
    fn binop(&mut self, ty: Type) -> Opcode {
        match ty {
            F32X4 | F64X2 => self.pick(&[Fadd, Fadd, Fsub, Fmul, Fmul, Fdiv, Fmax, Bxor]),
            I8X16 | I16X8 if self.one_in(3) => self.pick(&[UaddSat, SaddSat, UsubSat, SsubSat, AvgRound]),
            I8X16 => self.pick(&[Iadd, Isub, Band, Bor, Bxor, Smin, Umax]),
            _ => self.pick(&[Iadd, Iadd, Isub, Isub, Imul, Band, Bor, Bxor, Smin, Smax, Umin, Umax]),
        }
    }

    fn with_constant(&mut self, opcode: Opcode, value: Value) -> Value {
        let constant = self.constant(self.ty(value));
        if self.one_in(5) { self.op(opcode, &[constant, value]) } else { self.op(opcode, &[value, constant]) }
    }

    /// Something that can be restated as another operation.
    fn restatable(&mut self, value: Value) -> Value {
        let ty = self.ty(value);
        let amount = self.b.ins().iconst(I32, self.random.i64(0..40));
        match self.pick(if ty.lane_type().is_float() {
            &[Fneg, Fabs, Fsub][..]
        } else {
            &[Ishl, Ineg, Bnot, Isub, Bor][..]
        }) {
            Ishl => self.op(Ishl, &[value, amount]),
            opcode @ (Fsub | Isub | Bor) => self.with_constant(opcode, value),
            opcode => self.op(opcode, &[value]),
        }
    }

    pub fn blend_statement(&mut self) {
        let ty = self.vector;
        let (mut x, opcode) = (self.get(ty), self.binop(ty));
        if self.one_in(4) {
            let source = self.get(ty.as_int());
            x = if ty == F32X4 { self.b.ins().fcvt_from_sint(ty, source) } else { self.with_constant(Band, x) };
        }
        let (first, y) = (self.with_constant(opcode, x), if self.one_in(3) { self.get(ty) } else { x });
        let second = match self.random.u8(..5) {
            0 | 1 => x,
            2 => self.restatable(y),
            _ => self.with_constant(opcode, y),
        };
        if self.one_in(6) {
            self.set(first);
        }
        let (mask, [a, b]) = (self.lane_mask(), self.pick(&[[first, second], [second, first]]));
        let blended = if self.one_in(3) {
            let mask = self.exactly(ty, mask);
            self.b.ins().bitselect(mask, a, b)
        } else {
            self.shuffle(a, b, from_fn(|byte| byte as u8 + (!mask.to_le_bytes()[byte] & 16)))
        };
        self.set(blended);
    }

    /// Arithmetic lane by lane, or between a permutation and its inverse.
    pub fn lane_statement(&mut self) {
        let ty = self.vector;
        let (a, b, opcode) = (self.get(ty), self.get(ty), self.binop(ty));
        if ty.lane_count() > 4 && !self.one_in(4)
            || self.one_in(3)
            || matches!(opcode, UaddSat | SaddSat | UsubSat | SsubSat | AvgRound)
        {
            let ([there, back], other) = (self.permutation(), self.one_in(2));
            let (a, b) = (self.shuffle(a, a, there), if other { self.shuffle(b, b, there) } else { self.constant(ty) });
            let computed = self.op(opcode, &[a, b]);
            let result = self.shuffle(computed, computed, back);
            return self.set(result);
        }
        let (mut result, rotation, constants) = (self.pick(&[a, a, b]), self.random.u8(..4) / 3, self.one_in(4));
        for lane in 0..ty.lane_count() as u8 {
            let x = self.b.ins().extractlane(a, (lane + rotation) % ty.lane_count() as u8);
            let y = if constants { self.constant(ty.lane_type()) } else { self.b.ins().extractlane(b, lane) };
            let operands = if self.one_in(8) { [y, x] } else { [x, y] };
            let scalar = self.op(opcode, &operands);
            if !self.one_in(8) {
                result = self.b.ins().insertlane(result, scalar, lane);
            }
        }
        self.set(result);
    }

    pub fn vector_statement(&mut self) {
        let ty = self.any_vector();
        let (a, b, opcode) = (self.get(ty), self.get(ty), self.binop(ty));
        let result = match self.random.u8(..12) {
            0..3 => self.op(opcode, &[a, b]),
            3 | 4 => {
                let (inner, outer) = (self.with_constant(opcode, a), self.binop(ty));
                let outer = self.pick(&[opcode, opcode, outer]);
                self.with_constant(outer, inner)
            }
            5 => self.restatable(a),
            6 => {
                let loaded = self.load(ty);
                self.with_constant(opcode, loaded)
            }
            7 => {
                let (not, other) = (self.b.ins().bnot(a), self.any_vector());
                let (not, b) = (self.cast(other, not), self.cast(other, b));
                self.b.ins().band(b, not)
            }
            8 => {
                let (reduce, ints) = (self.pick(&[VanyTrue, VallTrue]), self.cast(ty.as_int(), a));
                self.op(reduce, &[ints])
            }
            _ => {
                use FloatCC::*;
                let (int, float) =
                    (self.pick(IntCC::all()), self.pick(&[LessThan, GreaterThan, GreaterThan, Equal, LessThanOrEqual]));
                let mask =
                    if ty.lane_type().is_int() { self.b.ins().icmp(int, a, b) } else { self.b.ins().fcmp(float, a, b) };
                let (other, third) = (self.any_vector(), self.get(ty));
                let operands =
                    self.pick(&[[mask, a, b], [mask, b, a], [mask, third, a]]).map(|value| self.cast(other, value));
                self.op(Bitselect, &operands)
            }
        };
        self.set(result);
    }

    /// What the passes must leave alone. Not every back end can lower it.
    pub fn rare_statement(&mut self) {
        match self.random.u8(..24) {
            0 => self.update(I64, |generator, old| {
                let small = generator.pick(&[I32X2, I16X4, F32X2]);
                let vector = generator.cast(small, old);
                if generator.one_in(4) { generator.op(Bnot, &[vector]) } else { vector }
            }),
            1 => self.update(I32X4, |generator, old| {
                let scale =
                    generator.b.create_global_value(GlobalValueData::DynScaleTargetConst { vector_type: I32X4 });
                generator.b.func.dfg.make_dynamic_ty(DynamicTypeData::new(I32X4, scale));
                let scalar = generator.b.ins().extractlane(old, 1);
                let dynamic = generator.b.ins().splat(I32X4XN, scalar);
                let opcode = generator.pick(&[Iadd, Isub]);
                let dynamic = generator.op(opcode, &[dynamic, dynamic]);
                generator.b.ins().extract_vector(dynamic, 0)
            }),
            2..6 => self.update(I128, |generator, old| {
                let vector = generator.cast(generator.vector, old);
                generator.restatable(vector)
            }),
            6..9 => {
                // Code that nothing reaches, where a value may define itself.
                let [lost, next] = [(); 2].map(|()| self.b.create_block());
                self.b.ins().jump(next, &[]);
                self.b.switch_to_block(lost);
                let constant = self.constant(self.word);
                let float = self.cast(self.float(), constant);
                let bits = self.cast(self.word, float);
                let cast = self.b.func.dfg.value_def(float).unwrap_inst();
                self.b.func.dfg.inst_args_mut(cast)[0] = bits;
                self.set(bits);
                self.b.ins().jump(next, &[]);
                self.b.switch_to_block(next);
            }
            9..12 => {
                let (a, b) = (self.get(I8), self.get(I8));
                let splats = [a, b].map(|scalar| self.b.ins().splat(I8X16, scalar));
                let product = self.op(Imul, &splats);
                self.set(product);
            }
            _ => self.integer_statement(),
        }
    }
}
