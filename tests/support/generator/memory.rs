//! Statements with effects: memory, slots, traps and calls.

use super::*;
use Opcode::*;

pub const SLOT: i32 = 16;

impl Generator<'_> {
    fn flags(&mut self) -> MemFlagsData {
        let flags = if self.one_in(3) { MemFlagsData::new() } else { MemFlagsData::new().with_notrap() };
        match self.random.u8(..16) {
            0 | 1 => flags.with_endianness(Endianness::Little),
            2..6 if self.seed.is_multiple_of(64) => flags.with_endianness(Endianness::Big),
            _ => flags,
        }
    }

    /// An aligned place in the first half of the buffer, reached through a chain of additions.
    fn place(&mut self, ty: Type) -> (Value, i32) {
        let (mut address, mut offset) = (self.buffer, self.random.i32(0..8) * ty.bytes() as i32);
        while self.one_in(4) {
            let (opcode, step) = (self.pick(&[Iadd, Isub]), self.random.i32(-40..40));
            let constant = self.b.ins().iconst(I64, i64::from(step));
            address = self.op(opcode, &[address, constant]);
            offset -= if opcode == Iadd { step } else { -step };
        }
        (address, offset)
    }

    pub fn load(&mut self, ty: Type) -> Value {
        let ((address, offset), flags) = (self.place(ty), self.flags());
        self.b.ins().load(ty, flags, address, offset)
    }

    /// A load of any kind. `offset` is told the type that it reads.
    fn any_load(&mut self, address: Value, offset: impl FnOnce(&mut Self, Type) -> i32) -> Value {
        let ty = self.any_type();
        let (opcode, read, result) = match self.random.u8(..12) {
            0 => (Sload8, I8, I32),
            1 => (Uload16, I16, I64),
            2 => (Sload32, I32, I64),
            3 => self.pick(&[(Sload8x8, I64, I64), (Uload16x4, I64, I64)]),
            _ => (Load, ty, ty),
        };
        let (offset, flags) = (offset(self, read), self.flags());
        let flags = flags_handle(self.b.func, flags);
        let (inst, dfg) = self.b.ins().Load(opcode, result, flags, offset.into(), address);
        dfg.first_result(inst)
    }

    fn offset_within(&mut self, size: i32, ty: Type) -> i32 {
        let (bytes, aligned) = (ty.bytes() as i32, !self.one_in(12));
        if aligned { self.random.i32(0..size / bytes) * bytes } else { self.random.i32(0..=size - bytes) }
    }

    pub fn slot_statement(&mut self) {
        if self.slots.is_empty() {
            self.slots.push(self.b.create_sized_stack_slot(StackSlotData::new(
                StackSlotKind::ExplicitSlot,
                SLOT as u32,
                4,
            )));
        }
        let (start, step) = (self.pick(&[0, 0, 4, 8]), self.pick(&[0, 0, 0, 8, -4]));
        let base = self.b.ins().stack_addr(I64, self.slots[0], start);
        let address = if step == 0 { base } else { self.b.ins().iadd_imm_s(base, i64::from(step)) };
        let (back, flags) = (start + step, self.flags());
        match self.random.u8(..24) {
            0..8 => {
                let value = self.any_load(address, |generator, ty| generator.offset_within(SLOT, ty) - back);
                self.set(value);
            }
            8..15 => {
                let ty = self.any_type();
                let (value, offset) = (self.get(ty), self.offset_within(SLOT, ty) - back);
                match ty {
                    I32 | I64 if self.one_in(6) => self.b.ins().istore16(flags, value, address, offset),
                    _ => self.b.ins().store(flags, value, address, offset),
                };
            }
            15..22 => {
                let offset = self.offset_within(SLOT, self.word) - back;
                let old = self.b.ins().load(self.word, flags, address, offset);
                let new = self.boxed_arithmetic(old);
                self.b.ins().store(flags, new, address, offset);
            }
            22 => _ = self.b.ins().call(self.helper, &[base, self.buffer]),
            _ => {
                let index = self.get(I64);
                let index = self.b.ins().band_imm_u(index, 4);
                let address = self.b.ins().iadd(base, index);
                let value = self.b.ins().load(I32, flags, address, 0);
                self.set(value);
            }
        }
    }

    /// The address of the fifth byte of the read-only table.
    pub fn table(&mut self) -> Value {
        let name = ExternalName::testcase(TABLE.0);
        let symbol = GlobalValueData::Symbol { name, offset: 4.into(), colocated: true, tls: false };
        let symbol = self.b.create_global_value(symbol);
        self.b.ins().symbol_value(I64, symbol)
    }

    pub fn effect_statement(&mut self) {
        let (word, code) = (self.word, TrapCode::unwrap_user(self.random.u8(1..9)));
        let value = match self.random.u8(..16) {
            0..6 => {
                let ty = self.any_type();
                let (value, (address, offset), flags) = (self.get(ty), self.place(ty), self.flags());
                self.b.ins().store(flags, value, address, offset);
                return;
            }
            6 | 7 => self.any_load(self.buffer, |generator, ty| generator.offset_within(64, ty)),
            8 | 9 => {
                let address = self.table();
                let address = self.b.ins().iadd_imm_s(address, 8);
                self.any_load(address, |generator, ty| generator.offset_within(32, ty) - 12)
            }
            10 => {
                let condition = self.condition();
                if self.one_in(2) {
                    self.b.ins().trapz(condition, code)
                } else {
                    self.b.ins().trapnz(condition, code)
                };
                return;
            }
            11 => {
                let (opcode, a, b) = (self.pick(&[Udiv, Sdiv, Urem, Srem]), self.get(word), self.get(word));
                self.op(opcode, &[a, b])
            }
            12 => {
                let (opcode, float) = (self.pick(&[FcvtToSint, FcvtToUint]), self.get(self.float()));
                self.typed_op(opcode, word, &[float])
            }
            13 => {
                // A load that may fault, and whose value may go unused.
                let (condition, null, ty) = (self.condition(), self.exactly(I64, 0), self.any_type());
                let address = self.b.ins().select(condition, self.buffer, null);
                self.b.ins().load(ty, MemFlagsData::new().with_trap_code(Some(code)), address, 16)
            }
            14 => self.b.ins().atomic_load(word, MemFlagsData::trusted(), self.buffer),
            _ => {
                let (operand, operation) = (self.get(word), self.pick(&[AtomicRmwOp::Add, AtomicRmwOp::Xchg]));
                self.b.ins().atomic_rmw(word, MemFlagsData::trusted(), operation, self.buffer, operand)
            }
        };
        self.set(value);
    }

    /// One or more calls, mostly on a cold path.
    pub fn call_statement(&mut self) {
        let (condition, [side, merge]) = (self.condition(), [(); 2].map(|()| self.b.create_block()));
        let cold = !self.one_in(3);
        self.b.ins().brif(condition, side, &[], merge, &[]);
        let enter = |generator: &mut Self, block| {
            generator.b.switch_to_block(block);
            if cold {
                generator.b.set_cold_block(block);
            }
        };
        enter(self, side);
        for _ in 0..self.random.u8(1..3) {
            let root = self.one_in(6).then(|| self.load(I64));
            root.inspect(|&root| self.b.declare_value_needs_stack_map(root));
            let result = if self.one_in(4) {
                let [returned, caught] = [(); 2].map(|()| self.b.create_block());
                let (result, thrown) =
                    (self.b.append_block_param(returned, I64), self.b.append_block_param(caught, I64));
                let dfg = &mut self.b.func.stencil.dfg;
                let (normal, handler) = (
                    dfg.block_call(returned, &[BlockArg::TryCallRet(0)]),
                    dfg.block_call(caught, &[BlockArg::TryCallExn(0)]),
                );
                let table = ExceptionTableData::new(
                    dfg.ext_funcs[self.helper].signature,
                    normal,
                    [ExceptionTableItem::Default(handler)],
                );
                let table = dfg.exception_tables.push(table);
                self.b.ins().try_call(self.helper, &[self.buffer; 2], table);
                enter(self, caught);
                self.set(thrown);
                self.b.ins().jump(merge, &[]);
                enter(self, returned);
                result
            } else {
                let call = self.b.ins().call(self.helper, &[self.buffer; 2]);
                self.b.inst_results(call)[0]
            };
            match (root, self.random.u8(..3)) {
                (Some(root), _) => self.set(root),
                (_, 0) => self.set(result),
                (_, 1) => self.float_statement(),
                _ => {}
            }
        }
        self.b.ins().jump(merge, &[]);
        self.b.switch_to_block(merge);
        if self.one_in(2) {
            self.float_statement();
        }
    }
}
