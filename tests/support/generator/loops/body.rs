//! What a loop does with its elements.

use super::*;
use Opcode::*;
use clif_fold::cranelift_codegen::ir::condcodes::FloatCC;

const DEPTH: u32 = 3;

impl Writer<'_, '_> {
    pub(super) fn declare_carried(&mut self) {
        self.carried.clear();
        for _ in 0..self.g.pick(&[0, 0, 0, 1, 1, 2]) {
            let ty = if self.is_odd() {
                self.g.float()
            } else {
                self.g.pick(&[self.g.word, self.g.word, I8, I16, I32, I64])
            };
            let opcode = if ty.is_float() {
                Fadd
            } else {
                self.g.pick(&[Iadd, Iadd, Iadd, Isub, Imul, Band, Bor, Bxor, Smin, Smax, Umin, Umax])
            };
            let (variable, mut first) = (self.g.b.declare_var(ty), self.g.constant(ty));
            if self.g.random.bool() {
                first = self.away_from(opcode, first);
            }
            self.g.b.def_var(variable, first);
            self.carried.push((variable, opcode));
        }
    }

    /// Gives a value the top bit with which it loses a minimum or maximum. Then a wrong start of the lanes shows.
    fn away_from(&mut self, opcode: Opcode, value: Value) -> Value {
        let top = 1i64 << (self.g.ty(value).bits() - 1);
        match opcode {
            Smax | Umin => self.g.b.ins().bor_imm_u(value, top),
            Smin | Umax => self.g.b.ins().band_imm_u(value, top.wrapping_sub(1)),
            _ => value,
        }
    }

    pub(super) fn statement(&mut self) {
        // A step that checks its data must do so before it stores.
        match self.g.random.u8(..12) {
            0 if self.pool.is_empty() || self.is_odd() => self.check_data(),
            4..8 if self.pool.is_empty() && !self.carried.is_empty() => self.check_data(),
            1 => self.check_counter(),
            2 | 3 => self.store_in_arms(),
            _ if !self.carried.is_empty() && !self.g.one_in(3) => self.reduce(),
            _ => {
                let array = self.g.pick(&self.arrays);
                self.store(array);
            }
        }
    }

    fn store(&mut self, array: Array) {
        let is_wider = array.element.is_int() && array.element.bits() < self.g.word.bits() && !self.g.one_in(4);
        let value = self.value(if is_wider { self.g.word } else { array.element }, DEPTH);
        array.store(self, value);
    }

    /// It fails on about one element in fifty.
    fn check_data(&mut self) {
        let value = self.g.pick(&self.arrays).load(self);
        self.pool.push(value);
        let fails = if self.g.ty(value).is_float() {
            self.g.b.ins().fcmp(FloatCC::Unordered, value, value)
        } else {
            let low = self.g.b.ins().band_imm_u(value, 63);
            self.g.b.ins().icmp_imm_u(IntCC::Equal, low, self.g.random.i64(0..64))
        };
        self.check(fails, false, true);
    }

    /// A check of anything that is computed from the counter.
    fn check_counter(&mut self) {
        let mut value = self.g.b.use_var(self.counter.expect("there is a loop").variable);
        for _ in 0..self.g.random.usize(..4) {
            value = self.derive(value);
        }
        let ty = self.g.ty(value);
        self.pool.push(value);
        let bound = if self.g.one_in(2) { self.g.constant(ty) } else { self.invariant(ty) };
        let test = self.compare(value, bound);
        let truth = self.g.random.bool();
        self.check(test, truth, true);
    }

    fn derive(&mut self, value: Value) -> Value {
        let ty = self.g.ty(value);
        let other = if self.g.one_in(3) { self.invariant(ty) } else { self.g.constant(ty) };
        if ty.is_float() {
            let factor = self.g.pick(&[1.0, 3.0, -7.0, 1e6, 4194304.0, 0.0]);
            let (other, opcode) =
                (if self.g.one_in(2) { self.float(ty, factor) } else { other }, self.g.pick(&[Fadd, Fsub, Fmul, Fmul]));
            return match self.g.random.u8(..4) {
                0 => {
                    let (opcode, to) = (
                        self.g.pick(&[FcvtToSint, FcvtToSintSat, FcvtToUint, FcvtToUintSat]),
                        self.g.pick(&[I32, I64]),
                    );
                    self.g.typed_op(opcode, to, &[value])
                }
                _ => self.g.op(opcode, &[value, other]),
            };
        }
        let (to, signed) = (self.g.pick(&[I8, I16, I32, I64]), self.g.random.bool());
        match self.g.random.u8(..10) {
            0 | 1 => self.resize(to, value, signed),
            2 => self.checked(value, other),
            3 => {
                let opcode = self.g.pick(&[SsubOverflow, UsubOverflow, SmulOverflow, UmulOverflow]);
                let result = self.g.op(opcode, &if signed { [value, other] } else { [other, value] });
                let inst = self.g.b.func.dfg.value_def(result).unwrap_inst();
                self.check(self.g.b.inst_results(inst)[1], false, true);
                result
            }
            4 if ty.bits() >= 32 => {
                self.g.typed_op(if signed { FcvtFromSint } else { FcvtFromUint }, self.g.float(), &[value])
            }
            5 => {
                let (scaled, amount) = (self.g.b.ins().ishl_imm_u(value, 2), self.one_of(0..4));
                let opcode = self.g.pick(&[Ushr, Sshr]);
                self.g.op(opcode, &[scaled, amount])
            }
            _ => {
                let opcode = self.g.pick(&[Iadd, Isub, Imul, Imul, Band, Bor, Bxor, Smax, Smin, Umin, Ishl]);
                self.g.op(opcode, &[value, other])
            }
        }
    }

    fn invariant(&mut self, ty: Type) -> Value {
        let (product, signed) = (self.g.b.ins().imul_imm_u(self.g.n, self.g.random.i64(-3..40)), self.g.random.bool());
        match ty.is_float() {
            _ if self.g.one_in(8) => self.field_unless_null(ty),
            _ if self.g.one_in(3) => {
                self.g.b.ins().load(ty, MemFlagsData::trusted(), self.g.buffer, 8 * self.g.random.i32(1..16))
            }
            true => self.g.b.ins().fcvt_from_sint(ty, product),
            false => self.resize(ty, product, signed),
        }
    }

    /// A `can_move` load that only a merge of equal addresses keeps behind its test.
    fn field_unless_null(&mut self, ty: Type) -> Value {
        let (variable, otherwise, is_odd) =
            (self.g.b.declare_var(ty), self.g.constant(ty), self.g.b.ins().band_imm_u(self.g.n, 1));
        self.g.b.def_var(variable, otherwise);
        let (object, choice) = (self.g.b.ins().imul(self.g.buffer, is_odd), self.below(2));
        self.g.only_if(object, |g| {
            let [first, second, merge] = [(); 3].map(|()| g.b.create_block());
            let address = g.b.append_block_param(merge, I64);
            g.b.ins().brif(choice, first, &[], second, &[]);
            for arm in [first, second] {
                g.b.switch_to_block(arm);
                let field = g.b.ins().iadd_imm_u(object, 8);
                g.b.ins().jump(merge, &[field.into()]);
            }
            g.b.switch_to_block(merge);
            let field = g.b.ins().load(ty, movable(), address, 0);
            g.b.def_var(variable, field);
        });
        self.g.b.use_var(variable)
    }

    fn reduce(&mut self) {
        let (variable, opcode) = self.g.pick(&self.carried);
        let old = self.g.b.use_var(variable);
        let (ty, opcode) = (self.g.ty(old), if self.is_odd() && opcode != Fadd { Iadd } else { opcode });
        if self.is_odd() {
            self.pool.push(old);
        }
        let mut operand = self.value(ty, DEPTH - 1);
        if self.g.random.bool() {
            operand = self.away_from(opcode, operand);
        }
        let order = match opcode {
            Smin => Some(IntCC::SignedLessThan),
            Umax => Some(IntCC::UnsignedGreaterThanOrEqual),
            _ => None,
        };
        let (condition, new) = match order {
            Some(order) if !self.g.one_in(3) => (Some(self.g.b.ins().icmp(order, operand, old)), operand),
            _ => {
                let args = if self.g.one_in(4) { [operand, old] } else { [old, operand] };
                (self.g.one_in(3).then(|| self.condition()), self.g.op(opcode, &args))
            }
        };
        match condition {
            Some(condition) if self.g.random.bool() => _ = self.g.only_if(condition, |g| g.b.def_var(variable, new)),
            Some(condition) => {
                let chosen = self.g.b.ins().select(condition, new, old);
                self.g.b.def_var(variable, chosen);
            }
            None => self.g.b.def_var(variable, new),
        }
    }

    fn store_in_arms(&mut self) {
        let (array, skipped) = (self.g.pick(&self.arrays), if self.is_odd() { self.g.random.usize(..2) } else { 2 });
        self.branch(|writer, arm| {
            if arm != skipped {
                writer.store(array);
            }
        });
    }

    fn branch(&mut self, mut body: impl FnMut(&mut Self, usize)) {
        let (condition, [first, second, merge]) = (self.condition(), [(); 3].map(|()| self.g.b.create_block()));
        self.g.b.ins().brif(condition, first, &[], second, &[]);
        for (arm, block) in [first, second].into_iter().enumerate() {
            let known = self.pool.len();
            self.g.b.switch_to_block(block);
            body(self, arm);
            self.g.b.ins().jump(merge, &[]);
            self.pool.truncate(known);
        }
        self.g.b.switch_to_block(merge);
    }

    pub(super) fn condition(&mut self) -> Value {
        let element = self.g.pick(&self.arrays).element;
        let ty = if element.is_int() && self.g.random.bool() { self.g.word } else { element };
        let a = self.value(ty, 1);
        if ty.is_int() && self.g.one_in(8) {
            return a;
        }
        let b = if self.g.random.bool() { self.small(ty) } else { self.value(ty, 0) };
        let test = self.compare(a, b);
        if !self.g.one_in(6) {
            return test;
        }
        let (other, opcode) = (self.condition(), self.g.pick(&[Band, Bor, Bxor]));
        let other = self.resize(I8, other, false);
        self.g.op(opcode, &[test, other])
    }

    fn compare(&mut self, a: Value, b: Value) -> Value {
        use FloatCC::*;
        if self.g.ty(a).is_int() {
            let condition = self.g.pick(IntCC::all());
            return self.g.b.ins().icmp(condition, a, b);
        }
        let condition =
            self.g.pick(&[Equal, NotEqual, LessThan, GreaterThanOrEqual, Ordered, Unordered, UnorderedOrLessThan]);
        self.g.b.ins().fcmp(condition, a, b)
    }

    /// A constant near the ends of a narrow type's range.
    fn small(&mut self, ty: Type) -> Value {
        if ty.is_float() || self.g.one_in(4) {
            return self.g.constant(ty);
        }
        let number: i64 = self.g.pick(&[0, 1, 26, 127, 128, 255, 255, 256, 32767, 65535, -1, -60, -128, -129]);
        self.g.exactly(ty, number as u128)
    }

    fn value(&mut self, ty: Type, depth: u32) -> Value {
        let value = match self.g.random.u8(..16) {
            _ if depth == 0 => return self.leaf(ty),
            0..4 => return self.leaf(ty),
            4 => {
                let (condition, arms) = (self.condition(), [(); 2].map(|()| self.value(ty, depth - 1)));
                self.g.b.ins().select(condition, arms[0], arms[1])
            }
            5 => {
                let variable = self.g.b.declare_var(ty);
                self.branch(|writer, _| {
                    let value = writer.value(ty, depth - 1);
                    writer.g.b.def_var(variable, value);
                });
                self.g.b.use_var(variable)
            }
            _ if ty.is_float() => self.float_value(ty, depth - 1),
            _ => self.integer_value(ty, depth - 1),
        };
        self.pool.push(value);
        value
    }

    fn float_value(&mut self, ty: Type, depth: u32) -> Value {
        let opcode = self.g.pick(&[Fadd, Fadd, Fsub, Fmul, Fmul, Fdiv, Fmin, Fmax, Sqrt, Fneg, Fabs, Floor, Fma]);
        let count = opcode.constraints().num_fixed_value_arguments();
        let args: Vec<Value> = (0..count).map(|_| self.value(ty, depth)).collect();
        self.g.op(opcode, &args)
    }

    fn integer_value(&mut self, ty: Type, depth: u32) -> Value {
        let a = self.value(ty, depth);
        let b = if self.g.one_in(3) { self.small(ty) } else { self.value(ty, depth) };
        match self.g.random.u8(..16) {
            0..3 => {
                let amount =
                    if self.g.one_in(6) { self.invariant(I32) } else { self.one_of([1, 1, 2, 7, 8, 9, 16, 31, 33]) };
                let opcode = self.g.pick(&[Ishl, Ushr, Ushr, Sshr, Sshr, Rotl, Rotr]);
                self.g.op(opcode, &[a, amount])
            }
            3 => {
                let opcode = self.g.pick(&[Bnot, Ineg, Iabs, Iabs]);
                self.g.op(opcode, &[a])
            }
            4 => {
                let flag = self.compare(a, b);
                self.resize(ty, flag, false)
            }
            5 => {
                let (first, second) =
                    self.g.pick(&[(Iadd, Umin), (Iadd, Smin), (Isub, Smax), (Iadd, Ushr), (Iadd, Sshr)]);
                let mut sum = self.g.op(first, &[a, b]);
                let constant = match second {
                    Smax => 0,
                    Umin | Smin => self.g.pick(&[255, 65535]),
                    _ => {
                        sum = self.g.b.ins().iadd_imm_u(sum, 1);
                        1
                    }
                };
                let constant = self.g.exactly(ty, constant);
                self.g.op(second, &[sum, constant])
            }
            6 if self.is_odd() => self.checked(a, b),
            7 if self.is_odd() => self.g.op(Udiv, &[a, b]),
            _ => {
                let opcode =
                    self.g.pick(&[Iadd, Iadd, Isub, Isub, Imul, Imul, Band, Bor, Bxor, Smin, Smax, Umin, Umax]);
                self.g.op(opcode, &[a, b])
            }
        }
    }

    fn leaf(&mut self, ty: Type) -> Value {
        let is_in_arm = self.pool.len() > 1 && !self.is_odd();
        let value = match self.g.random.u8(..12) {
            0 => return self.small(ty),
            1 => return self.invariant(ty),
            2 => self.g.b.use_var(self.counter.expect("there is a loop").variable),
            3..9 if is_in_arm => self.g.pick(&self.pool),
            _ => {
                let loaded = self.g.pick(&self.arrays).load(self);
                self.pool.push(loaded);
                loaded
            }
        };
        self.convert(ty, value)
    }

    fn convert(&mut self, ty: Type, value: Value) -> Value {
        let (from, signed) = (self.g.ty(value), self.g.random.bool());
        match (from.is_float(), ty.is_float()) {
            _ if from == ty => value,
            (false, false) => self.resize(ty, value, signed),
            (true, true) => self.g.typed_op(if ty == F64 { Fpromote } else { Fdemote }, ty, &[value]),
            (false, true) if from.bits() == ty.bits() && self.g.one_in(3) => self.g.cast(ty, value),
            (false, true) => {
                let word = if from == I64 && !self.is_odd() { self.resize(I32, value, false) } else { value };
                self.g.typed_op(if signed || from == I64 { FcvtFromSint } else { FcvtFromUint }, ty, &[word])
            }
            (true, false) => {
                let integer = if signed {
                    self.g.typed_op(FcvtToSintSat, I32, &[value])
                } else {
                    self.g.cast(from.as_int(), value)
                };
                self.resize(ty, integer, signed)
            }
        }
    }
}
