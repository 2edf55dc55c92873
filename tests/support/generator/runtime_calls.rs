//! Programs that call the [runtime](super::runtime) and the C library. No result depends on an object's address.

use super::runtime::{self, *};
use super::state::STATE;
use super::*;

/// The bytes that copies and fills work on lie here in the buffer, and in a slot.
const SCRATCH: i64 = 640;
const SCRATCH_BYTES: i64 = 192;
const SLOT_BYTES: i64 = 48;
const DEEPEST: u32 = 3;

/// The helpers whose calls need a stack map, in a program that has any.
pub const COLLECTING: [&str; 3] = [COLLECT, NEW, SPEND];

#[derive(Clone, Copy)]
struct Object {
    variable: Variable,
    is_collected: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum StackMaps {
    None,
    WhereNeeded,
    /// As `cranelift-frontend` would have it.
    Everywhere,
}

struct Writer<'a> {
    b: FunctionBuilder<'a>,
    random: Rng,
    /// A program keeps to a few kinds of statement, so that they meet.
    themes: [u8; 3],
    buffer: Value,
    n: Value,
    machine: Value,
    variables: [Variable; 3],
    /// The objects that are in scope.
    held: Vec<Object>,
    roots: StackSlot,
    scratch: Option<StackSlot>,
    stack_maps: StackMaps,
    frees_all: bool,
    depth: u32,
}

pub fn calling_program(seed: u64) -> Program {
    let (mut func, mut context) = (new_function("program"), FunctionBuilderContext::new());
    func.signature.params.push(AbiParam::new(I64));
    let mut writer = Writer::new(FunctionBuilder::new(&mut func, &mut context), seed);
    writer.body();
    let Writer { b, mut random, frees_all, stack_maps, .. } = writer;
    finish(b);
    let callees = runtime::helpers_of(&func);
    Program {
        helpers: runtime::describe(&callees, &mut random),
        functions: vec![runtime::driver(&func, frees_all), func],
        drivers: 1,
        callees,
        needs_stack_maps: if stack_maps == StackMaps::None { &[] } else { &COLLECTING },
    }
}

impl<'a> Writer<'a> {
    fn new(mut b: FunctionBuilder<'a>, seed: u64) -> Self {
        let (mut random, entry) = (Rng::with_seed(seed), b.create_block());
        b.append_block_params_for_function_params(entry);
        b.switch_to_block(entry);
        let &[buffer, n, machine] = b.block_params(entry) else { unreachable!() };
        let stack_maps = [StackMaps::None, StackMaps::None, StackMaps::WhereNeeded, StackMaps::Everywhere];
        Self {
            variables: [(); 3].map(|()| b.declare_var(I64)),
            roots: b.create_sized_stack_slot(StackSlotData::new(StackSlotKind::ExplicitSlot, 8 * ROOTS as u32, 3)),
            themes: [(); 3].map(|()| random.u8(..)),
            stack_maps: stack_maps[random.usize(..4)],
            frees_all: random.u8(..4) != 0,
            held: Vec::new(),
            scratch: None,
            depth: 0,
            b,
            random,
            buffer,
            n,
            machine,
        }
    }

    fn body(&mut self) {
        let (roots, zero) = (self.b.ins().stack_addr(I64, self.roots, 0), self.b.ins().iconst(I64, 0));
        (0..ROOTS as i32).for_each(|index| store(&mut self.b, zero, roots, 8 * index));
        store(&mut self.b, roots, self.machine, FRAME);
        for (offset, variable) in (0..).step_by(8).zip(self.variables) {
            let word = load(&mut self.b, self.buffer, offset);
            self.b.def_var(variable, word);
        }
        if self.one_in(4) {
            self.statements()
        } else {
            self.repeat(Self::statements)
        }
        let mut result = zero;
        for variable in self.variables {
            let word = self.b.use_var(variable);
            result = mixed(&mut self.b, result, word);
        }
        self.b.ins().return_(&[result]);
    }

    fn one_in(&mut self, odds: u8) -> bool {
        self.random.u8(..odds) == 0
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.random.usize(..choices.len())]
    }

    fn word(&mut self) -> Value {
        let variable = self.pick(&self.variables.clone());
        self.b.use_var(variable)
    }

    /// Half of them are the same in every iteration.
    fn argument(&mut self) -> Value {
        match self.random.u8(..6) {
            0 => self.n,
            1 => self.b.ins().iadd_imm_u(self.n, 1),
            2 => self.b.ins().iconst(I64, self.random.i64(0..3)),
            _ => self.word(),
        }
    }

    fn note(&mut self, value: Value) {
        let variable = self.pick(&self.variables.clone());
        let old = self.b.use_var(variable);
        let new = mixed(&mut self.b, old, value);
        self.b.def_var(variable, new);
    }

    /// References wait in the roots while a helper may collect.
    fn call(&mut self, name: &str, args: [Value; 2]) -> Value {
        let collects = COLLECTING.contains(&name);
        let moving: Vec<Object> = self.held.iter().copied().filter(|object| collects && object.is_collected).collect();
        for (offset, object) in (0..).step_by(8).zip(&moving) {
            let (root, reference) = (self.b.ins().stack_addr(I64, self.roots, offset), self.b.use_var(object.variable));
            store(&mut self.b, reference, root, 0);
        }
        let callee = import(&mut self.b, name);
        let call = self.b.ins().call(callee, &args);
        if self.stack_maps == StackMaps::Everywhere || self.stack_maps == StackMaps::WhereNeeded && collects {
            self.b
                .func
                .dfg
                .append_user_stack_map_entry(call, UserStackMapEntry { ty: I64, slot: self.roots, offset: 0 });
        }
        for (offset, object) in (0..).step_by(8).zip(&moving) {
            let (root, zero) = (self.b.ins().stack_addr(I64, self.roots, offset), self.b.ins().iconst(I64, 0));
            let reference = load(&mut self.b, root, 0);
            self.b.def_var(object.variable, reference);
            store(&mut self.b, zero, root, 0);
        }
        self.b.inst_results(call)[0]
    }

    fn statements(&mut self) {
        for _ in 0..self.random.usize(1..4) {
            self.statement();
        }
    }

    fn statement(&mut self) {
        let kind = if self.one_in(4) { self.random.u8(..) } else { self.pick(&self.themes.clone()) };
        let can_nest = self.depth < DEEPEST;
        self.depth += 1;
        match kind % 16 {
            0 | 1 => self.pure_call(),
            2 | 3 => self.state_round_call(),
            4 | 5 => self.plain_call(),
            6 | 7 => self.library_call(),
            8 if can_nest => self.sometimes(Self::statements),
            9 if can_nest => self.repeat(Self::statements),
            10 if can_nest => self.merged_objects(),
            11..16 if can_nest => self.object(),
            _ => self.update_state(),
        }
        self.depth -= 1;
    }

    /// Up to four iterations, with the test at the top or at the bottom.
    fn repeat(&mut self, body: impl FnOnce(&mut Self)) {
        let [header, first, exit] = [(); 3].map(|()| self.b.create_block());
        let (index, limit) = (self.b.append_block_param(header, I64), self.b.ins().band_imm_u(self.n, 3));
        let (zero, tests_first) = (self.b.ins().iconst(I64, 0), self.one_in(2));
        if self.one_in(3) {
            self.b.ins().brif(self.n, header, &[zero.into()], exit, &[]);
        } else {
            self.b.ins().jump(header, &[zero.into()]);
        }
        self.b.switch_to_block(header);
        let more = self.b.ins().icmp(IntCC::SignedLessThan, index, limit);
        if tests_first {
            self.b.ins().brif(more, first, &[], exit, &[]);
            self.b.switch_to_block(first);
        }
        body(self);
        let next = self.b.ins().iadd_imm_u(index, 1);
        if tests_first {
            self.b.ins().jump(header, &[next.into()]);
        } else {
            self.b.ins().brif(more, header, &[next.into()], exit, &[]);
        }
        self.b.switch_to_block(exit);
    }

    /// The first arm may be marked cold, and runs about as often as the second all the same.
    fn choose(&mut self, condition: Value, then: impl FnOnce(&mut Self), otherwise: impl FnOnce(&mut Self)) {
        let [first, second, merge] = [(); 3].map(|()| self.b.create_block());
        self.b.ins().brif(condition, first, &[], second, &[]);
        self.b.switch_to_block(first);
        if self.one_in(2) {
            self.b.set_cold_block(first);
        }
        then(self);
        self.b.ins().jump(merge, &[]);
        self.b.switch_to_block(second);
        otherwise(self);
        self.b.ins().jump(merge, &[]);
        self.b.switch_to_block(merge);
    }

    fn condition(&mut self) -> Value {
        let word = self.word();
        self.b.ins().band_imm_u(word, 1 << self.random.u8(..3))
    }

    fn sometimes(&mut self, then: impl FnOnce(&mut Self)) {
        let condition = self.condition();
        self.choose(condition, then, |_| {});
    }

    fn pure_call(&mut self) {
        let args = [self.argument(), self.argument()];
        match self.random.u8(..6) {
            0 => _ = self.call(MIX, args),
            1 | 4 => {
                let divisor = self.b.ins().band_imm_u(self.n, 3);
                let divide = |writer: &mut Self| {
                    let quotient = writer.call(QUOTIENT, [writer.n, divisor]);
                    writer.note(quotient);
                };
                if self.one_in(2) {
                    self.choose(divisor, divide, |_| {});
                } else {
                    self.b.ins().trapz(divisor, TrapCode::unwrap_user(15));
                    divide(self);
                }
            }
            2 => {
                let inner = self.call(MIX, args);
                let outer = self.call(MIX, [inner, args[1]]);
                self.note(outer);
            }
            3 => {
                for _ in 0..3 {
                    let second = self.pick(&args);
                    let mix = |writer: &mut Self| {
                        let result = writer.call(MIX, [args[0], second]);
                        writer.note(result);
                    };
                    if self.one_in(3) { self.sometimes(mix) } else { mix(self) }
                }
            }
            _ => {
                let result = self.call(MIX, args);
                self.note(result);
            }
        }
    }

    fn update_state(&mut self) {
        let offset = STATE + self.pick(&[0, 0, 8, 16]);
        let (old, word) = (load(&mut self.b, self.buffer, offset), self.word());
        let new = mixed(&mut self.b, old, word);
        store(&mut self.b, new, self.buffer, offset);
        self.note(old);
    }

    fn state_round_call(&mut self) {
        self.update_state();
        for _ in 0..self.random.usize(1..4) {
            let (name, first) = self.pick(&[(PEEK, self.buffer), (TICK, self.machine), (TICKS, self.machine)]);
            let word = self.argument();
            let result = self.call(name, [first, word]);
            self.note(result);
        }
        self.update_state();
    }

    fn plain_call(&mut self) {
        let (buffer, machine, word) = (self.buffer, self.machine, self.argument());
        let (name, first) =
            self.pick(&[(GET, buffer), (GET, buffer), (GET_TWICE, buffer), (REPORT, buffer), (SPEND, machine)]);
        let result = self.call(name, [first, word]);
        self.note(result);
    }

    fn library(&mut self, name: LibCall, args: &[Value], result: Type) -> Value {
        let mut signature = Signature::new(CallConv::SystemV);
        signature.params = args.iter().map(|&arg| AbiParam::new(self.b.func.dfg.value_type(arg))).collect();
        signature.returns.push(AbiParam::new(result));
        let (name, signature) = (ExternalName::LibCall(name), self.b.import_signature(signature));
        let callee = self.b.import_function(ExtFuncData { name, signature, colocated: false, patchable: false });
        let call = self.b.ins().call(callee, args);
        self.b.inst_results(call)[0]
    }

    /// An address with room for `size` bytes. Two in the buffer may overlap.
    fn scratch_address(&mut self, size: i64, in_slot: bool) -> Value {
        let step = self.pick(&[1, 4, 8, 8]);
        if !in_slot {
            let offset = self.random.i64(0..=(SCRATCH_BYTES - size).min(32)) / step * step;
            return self.b.ins().iadd_imm_u(self.buffer, SCRATCH + offset);
        }
        let slot = self.scratch.expect("the slot has been filled");
        self.b.ins().stack_addr(I64, slot, (self.random.i64(0..=SLOT_BYTES - size) / step * step) as i32)
    }

    fn library_call(&mut self) {
        let bytes = if self.one_in(2) { 8 * self.random.i64(0..6) } else { self.random.i64(0..140) };
        let (size, word) = (self.b.ins().iconst(I64, bytes), self.argument());
        let has_slot = bytes <= SLOT_BYTES && self.one_in(2);
        if has_slot {
            let data = StackSlotData::new(StackSlotKind::ExplicitSlot, SLOT_BYTES as u32, 3);
            self.scratch = Some(self.b.create_sized_stack_slot(data));
            let (all, from) = (self.scratch_address(SLOT_BYTES, true), self.buffer);
            let size = self.b.ins().iconst(I64, SLOT_BYTES);
            self.library(LibCall::Memcpy, &[all, from, size], I64);
        }
        let [to, from] = [has_slot, false].map(|in_slot| self.scratch_address(bytes, in_slot));
        for offset in (0..bytes as i32 - 7).step_by(self.pick(&[4, 8, 16])).take(self.random.usize(..4)) {
            let word = self.word();
            let value = if self.one_in(3) { self.b.ins().ireduce(I32, word) } else { word };
            self.b.ins().store(MemFlagsData::new().with_notrap(), value, from, offset);
        }
        let to = match self.random.u8(..5) {
            0 => {
                let byte =
                    if self.one_in(2) { self.b.ins().ireduce(I32, word) } else { self.b.ins().iconst(I32, 0x1a5) };
                self.library(LibCall::Memset, &[to, byte, size], I64)
            }
            1 => {
                let order = self.library(LibCall::Memcmp, &[to, from, size], I32);
                let is_less = self.b.ins().icmp_imm_s(IntCC::SignedLessThan, order, 0);
                let float = self.b.ins().fcvt_from_sint(F64, word);
                let rounded = self.library(LibCall::FloorF64, &[float], F64);
                let bits = self.b.ins().bitcast(I64, MemFlagsData::new(), rounded);
                let chosen = self.b.ins().select(is_less, bits, word);
                self.note(chosen);
                to
            }
            _ => self.library(LibCall::Memmove, &[to, from, size], I64),
        };
        if bytes >= 8 {
            let copied =
                self.b.ins().load(I64, MemFlagsData::new().with_notrap(), to, self.random.i32(0..=bytes as i32 - 8));
            self.note(copied);
        }
    }

    fn allocate(&mut self, is_collected: bool) -> Value {
        let name = if is_collected { NEW } else { self.pick(&[ALLOCATE, ALLOCATE, ALLOCATE, MAKE]) };
        let header = self.argument();
        let object = self.call(name, [self.machine, header]);
        if self.one_in(12) {
            self.b.ins().trapz(object, TrapCode::unwrap_user(16));
        }
        for offset in [8, 16] {
            let word = self.word();
            match self.random.u8(..16) {
                0 => {}
                1 | 2 => self.sometimes(|writer| store(&mut writer.b, word, object, offset)),
                _ => store(&mut self.b, word, object, offset),
            }
        }
        object
    }

    fn hold(&mut self) -> Object {
        let has_root = self.held.iter().filter(|object| object.is_collected).count() < ROOTS;
        let object = Object { variable: self.b.declare_var(I64), is_collected: has_root && self.one_in(3) };
        let address = self.allocate(object.is_collected);
        self.b.def_var(object.variable, address);
        self.held.push(object);
        object
    }

    fn release(&mut self, object: Object, address: Value) {
        if !object.is_collected && self.frees_all {
            self.call(RELEASE, [self.machine, address]);
        }
    }

    fn release_last(&mut self) {
        let object = self.held.pop().expect("one is held");
        let address = self.b.use_var(object.variable);
        self.release(object, address);
    }

    fn object(&mut self) {
        self.hold();
        for _ in 0..self.random.usize(1..5) {
            let object = self.pick(&self.held.clone());
            match self.random.u8(..12) {
                0..3 => self.sometimes(|writer| writer.show(object)),
                3 => self.statement(),
                4 => self.sometimes(|writer| writer.access(object)),
                5 if self.one_in(2) => self.update_state(),
                5 => {
                    let word = load(&mut self.b, self.buffer, STATE);
                    self.note(word);
                }
                6 => self.link(object),
                _ => self.access(object),
            }
        }
        self.release_last();
    }

    fn show(&mut self, object: Object) {
        let address = self.b.use_var(object.variable);
        self.call(SHOW, [self.buffer, address]);
    }

    /// Has it point to the global object, which the next collection moves, or to one that is held.
    fn link(&mut self, object: Object) {
        let other = self.pick(&self.held.clone());
        let next =
            if self.one_in(2) { load(&mut self.b, self.machine, GLOBAL) } else { self.b.use_var(other.variable) };
        let address = self.b.use_var(object.variable);
        store(&mut self.b, next, address, NEXT);
        if self.one_in(2) {
            self.update_state();
        }
        if self.one_in(3) {
            let next = load(&mut self.b, address, NEXT);
            let field = load(&mut self.b, next, 8);
            self.note(field);
        } else {
            self.sometimes(|writer| _ = writer.call(SHOW_NEXT, [writer.buffer, address]));
        }
    }

    /// The address, perhaps after it has been given a tag, been tested for it, and lost it again.
    fn address_of(&mut self, object: Object) -> Value {
        let address = self.b.use_var(object.variable);
        if !self.one_in(4) {
            return address;
        }
        let (tag, mask) = self.pick(&[(0xfffc << 48, 0xffff << 48), (0x7ffd << 48, 0xffff << 48), (1, 7), (5, 7)]);
        let boxed = self.b.ins().bor_imm_u(address, tag);
        let found = self.b.ins().band_imm_s(boxed, mask);
        self.note(found);
        if self.one_in(2) { self.b.ins().band_imm_s(boxed, !mask) } else { self.b.ins().iadd_imm_s(boxed, -tag) }
    }

    fn access(&mut self, object: Object) {
        let (address, flags) = (self.address_of(object), MemFlagsData::trusted());
        let offset = if self.one_in(16) { 0 } else { self.pick(&[8, 16]) };
        let value = match self.random.u8(..12) {
            0..3 => {
                let word = self.word();
                return store(&mut self.b, word, address, offset);
            }
            3 => {
                let word = self.word();
                self.b.ins().istore16(flags, word, address, offset + 2);
                return;
            }
            4 => self.b.ins().sload32(flags, address, offset + 4),
            5 => {
                let field = self.b.ins().iadd_imm_u(address, i64::from(offset));
                load(&mut self.b, field, 0)
            }
            _ => load(&mut self.b, address, offset),
        };
        self.note(value);
    }

    /// An object is replaced in one arm, or in each iteration. The old one may be read after the new one is made.
    fn merged_objects(&mut self) {
        let object = self.hold();
        let replace = |writer: &mut Self| {
            writer.access(object);
            let (new, old) = (writer.allocate(object.is_collected), writer.b.use_var(object.variable));
            if writer.one_in(2) {
                let field = load(&mut writer.b, old, 8);
                store(&mut writer.b, field, new, 16);
            }
            writer.release(object, old);
            writer.b.def_var(object.variable, new);
        };
        match self.random.u8(..4) {
            0 => self.sometimes(replace),
            1 => self.either_object(object),
            _ => self.repeat(replace),
        }
        if self.one_in(6) {
            self.show(object)
        } else {
            self.access(object)
        }
        self.release_last();
    }

    /// Gives this object or a new one a second name, and changes it by that.
    fn either_object(&mut self, first: Object) {
        let second = self.hold();
        let (either, condition) = (Object { variable: self.b.declare_var(I64), ..first }, self.condition());
        let name = |object: Object| {
            move |writer: &mut Self| {
                let address = writer.b.use_var(object.variable);
                writer.b.def_var(either.variable, address);
            }
        };
        self.choose(condition, name(first), name(second));
        let (address, word) = (self.b.use_var(either.variable), self.word());
        store(&mut self.b, word, address, 8);
        self.access(second);
        self.release_last();
    }
}
