//! Random programs of the signature `(buffer, n) -> i64`, with all that the passes touch or must leave alone.
//!
//! A program is a [`Recipe`] of seeds. Statements talk to one another only through variables, so dropping one
//! leaves the others as they were, and every recipe gives a valid program that ends.

mod boxed;
mod callees;
mod control;
mod hazards;
mod helper;
mod idioms;
mod loops;
mod memory;
pub mod programs;
mod runtime;
pub mod runtime_calls;
mod scalars;
mod state;
mod vectors;
mod waits;

use super::compat::*;
pub use callees::{callees, data};
pub use hazards::GUARDED_BRANCH;
pub use loops::ARENA;
pub use waits::{BUSY, REQUEST};

use clif_fold::cranelift_codegen::ir::condcodes::IntCC;
use clif_fold::cranelift_codegen::ir::immediates::{Ieee32, Ieee64};
use clif_fold::cranelift_codegen::ir::types::*;
use clif_fold::cranelift_codegen::ir::*;
use clif_fold::cranelift_codegen::isa::CallConv;
use clif_fold::{Helpers, UndefLanes};
use cranelift_frontend::{FunctionBuilder, FunctionBuilderContext, Variable};
use fastrand::Rng;
use std::collections::HashMap;

/// Programs read the first half of the buffer, and leave their variables in the second. A guard page follows.
pub const BUFFER: usize = 1024;
pub const TABLE: (&str, &[u8]) =
    ("table", b"\x01\x80\xff\x7f\0\0\xc0\x3fread-only bytes\xa0\x7f\xf8\xff, and some more of them");
const VECTORS: [Type; 6] = [I8X16, I16X8, I32X4, I64X2, F32X4, F64X2];

/// Whether the program of this seed may declare lanes undefined.
pub fn has_undefined_lanes(seed: u64) -> bool {
    seed % 8 == 1
}

/// Whether the program of this seed has its callees inlined.
pub fn inlines_callees(seed: u64) -> bool {
    seed % 4 == 3
}

/// Several functions, of which the first is the entry.
pub struct Program {
    pub functions: Vec<Function>,
    /// So many of the first get no passes.
    pub drivers: usize,
    /// These get none either, but may be inlined.
    pub callees: Vec<Function>,
    pub helpers: Helpers,
    /// Each call of these that the program has, has a stack map.
    pub needs_stack_maps: &'static [&'static str],
}

#[derive(Clone, Debug)]
pub struct Recipe {
    pub seed: u64,
    /// The seed of each block's branch, or `None` to fall through, and those of its statements.
    pub blocks: Vec<(Option<u64>, Vec<u64>)>,
    /// Whether each block is one of the [`loops`] instead.
    pub has_loops: bool,
}

impl Recipe {
    pub fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let count = [1, 1, 2, 3, 4, 5, 7][random.usize(..7)];
        let most = if count == 1 { 10 } else { 4 };
        let blocks =
            (0..count).map(|_| (Some(random.u64(..)), (0..random.usize(..most)).map(|_| random.u64(..)).collect()));
        Self { blocks: blocks.collect(), seed, has_loops: false }
    }

    pub fn of_loops(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let count = [1, 1, 1, 2][random.usize(..4)];
        let blocks = (0..count)
            .map(|_| (Some(random.u64(..)), (0..[1, 1, 2, 3][random.usize(..4)]).map(|_| random.u64(..)).collect()));
        Self { blocks: blocks.collect(), seed, has_loops: true }
    }

    /// The recipes that are one step simpler.
    pub fn simpler(&self) -> Vec<Self> {
        let mut all = Vec::new();
        let mut edited = |edit: &dyn Fn(&mut Self)| {
            all.push(self.clone());
            all.last_mut().map(edit);
        };
        for (index, (branch, statements)) in self.blocks.iter().enumerate() {
            if self.blocks.len() > 1 {
                edited(&|recipe| drop(recipe.blocks.remove(index)));
            }
            if branch.is_some() {
                edited(&|recipe| recipe.blocks[index].0 = None);
            }
            (0..statements.len()).for_each(|statement| edited(&|recipe| _ = recipe.blocks[index].1.remove(statement)));
        }
        all
    }

    pub fn build(&self) -> (Function, UndefLanes) {
        let mut func = new_function("generated");
        let mut context = FunctionBuilderContext::new();
        let mut generator = Generator::new(FunctionBuilder::new(&mut func, &mut context), self.seed);
        if self.has_loops {
            generator.loops(self)
        } else {
            generator.body(self)
        }
        let Generator { b, undef, .. } = generator;
        finish(b);
        (func, undef)
    }
}

/// An empty function of the signature `(i64, i64) -> i64`.
pub fn new_function(name: &str) -> Function {
    let mut signature = Signature::new(CallConv::SystemV);
    signature.params = vec![AbiParam::new(I64); 2];
    signature.returns.push(AbiParam::new(I64));
    Function::with_name_signature(UserFuncName::testcase(name), signature)
}

fn import(b: &mut FunctionBuilder<'_>, name: &str) -> FuncRef {
    let (name, signature) = (ExternalName::testcase(name), b.import_signature(new_function(name).signature.clone()));
    b.import_function(ExtFuncData { name, signature, colocated: true, patchable: false })
}

struct Generator<'a> {
    b: FunctionBuilder<'a>,
    random: Rng,
    seed: u64,
    /// A program keeps to a few types and kinds of statement, so that its statements meet.
    word: Type,
    vector: Type,
    themes: [u8; 3],
    variables: HashMap<(Type, usize), Variable>,
    declared: Vec<(Type, Variable)>,
    buffer: Value,
    n: Value,
    slots: Vec<StackSlot>,
    helper: FuncRef,
    undef: UndefLanes,
}

impl<'a> Generator<'a> {
    fn new(mut b: FunctionBuilder<'a>, seed: u64) -> Self {
        let mut random = Rng::with_seed(!seed);
        if random.u8(..8) == 0 {
            b.func.collect_debug_info();
        }
        let entry = b.create_block();
        b.append_block_params_for_function_params(entry);
        b.switch_to_block(entry);
        let helper = import(&mut b, "helper");
        let (buffer, n) = (b.block_params(entry)[0], b.block_params(entry)[1]);
        let (word, vector, themes) =
            ([I32, I64][random.usize(..2)], VECTORS[random.usize(..6)], [(); 3].map(|()| random.u8(..)));
        let (variables, declared, slots, undef) = Default::default();
        Self { b, random, seed, word, vector, themes, variables, declared, buffer, n, slots, helper, undef }
    }

    fn body(&mut self, recipe: &Recipe) {
        // Variables and slots get their first values when the others have shown which are needed.
        let (start, exit) = (self.b.create_block(), self.b.create_block());
        let blocks: Vec<Block> = recipe.blocks.iter().map(|_| self.b.create_block()).chain([exit]).collect();
        let fuel = self.b.declare_var(I64);
        self.b.def_var(fuel, self.n);
        self.b.ins().jump(start, &[]);
        for (index, (branch, statements)) in recipe.blocks.iter().enumerate() {
            self.b.switch_to_block(blocks[index]);
            for &seed in statements {
                self.random.seed(seed);
                self.b.set_srcloc(SourceLoc::new(seed as u32 >> 1));
                self.statement();
            }
            self.random.seed(branch.unwrap_or(0));
            match branch {
                Some(_) => self.branch(&blocks, index, fuel),
                None => _ = self.b.ins().jump(blocks[index + 1], &[]),
            }
        }
        self.b.switch_to_block(exit);
        self.write_results();
        self.b.switch_to_block(start);
        self.initialize();
        self.b.ins().jump(blocks[0], &[]);
    }

    fn initialize(&mut self) {
        for (ty, variable) in self.declared.clone() {
            self.random.seed(self.seed ^ u64::from(ty.bits() + ty.lane_count()) ^ u64::from(variable.as_u32()) << 20);
            let value = if self.one_in(3) { self.constant(ty) } else { self.load(ty) };
            self.b.def_var(variable, value);
        }
        for slot in self.slots.clone() {
            let (address, ty) = (self.b.ins().stack_addr(I64, slot, 0), self.pick(&[I32, I64, I64, self.vector]));
            for offset in (0..memory::SLOT).step_by(ty.bytes() as usize) {
                let value = self.load(ty);
                self.b.ins().store(MemFlagsData::trusted(), value, address, offset);
            }
        }
    }

    /// Some variables are stored whole, some in part, and some not at all.
    fn write_results(&mut self) {
        for (index, (ty, variable)) in (0..).zip(self.declared.clone()) {
            self.random.seed(self.seed.rotate_left(9) ^ u64::from(ty.bits() + ty.lane_count()) ^ index as u64);
            let mut value = self.b.use_var(variable);
            match self.random.u8(..8) {
                0 => continue,
                1..4 if ty.is_vector() => value = self.extract(value),
                _ => {}
            }
            self.b.ins().store(MemFlagsData::trusted(), value, self.buffer, 512 + 16 * (index % 32));
        }
        let result = self.get(I64);
        self.b.ins().return_(&[result]);
    }

    fn statement(&mut self) {
        let theme = if self.one_in(6) { self.random.u8(..) } else { self.pick(&self.themes.clone()) };
        match theme % 28 {
            27 => self.wait_statement(),
            26 => self.mixed_regions_statement(),
            25 => self.symbol_statement(),
            24 => self.hazard_statement(),
            22 | 23 => self.state_statement(),
            21 => self.idiom_statement(),
            17 | 18 => self.boxed_statement(),
            19 | 20 => self.control_statement(),
            simple => self.simple_statement(simple),
        }
    }

    /// Something for the middle of a generated loop, which must not nest without end.
    fn inner_statement(&mut self) {
        let theme = self.random.u8(..15);
        self.simple_statement(theme);
    }

    fn simple_statement(&mut self, theme: u8) {
        match theme {
            0 => self.integer_statement(),
            1..4 => self.float_statement(),
            4 => self.packed_statement(),
            5 | 6 => self.slot_statement(),
            7 => self.effect_statement(),
            8 => self.call_statement(),
            9..12 => self.move_statement(),
            12 => self.blend_statement(),
            13 => self.lane_statement(),
            14 => self.vector_statement(),
            15 => self.hazard_statement(),
            _ => self.rare_statement(),
        }
    }

    /// Any block may be the target of a backward branch, so loops are often irreducible. Each costs fuel.
    fn branch(&mut self, blocks: &[Block], index: usize, fuel: Variable) {
        let ahead = |generator: &mut Self| generator.pick(&blocks[index + 1..blocks.len().min(index + 4)]);
        let (next, other) = (blocks[index + 1], ahead(self));
        match self.random.u8(..10) {
            0..4 => {
                let left = self.b.use_var(fuel);
                let left = self.b.ins().iadd_imm_s(left, -1);
                self.b.def_var(fuel, left);
                let (more, back) =
                    (self.b.ins().icmp_imm_s(IntCC::SignedGreaterThan, left, 0), self.pick(&blocks[..=index]));
                self.b.ins().brif(more, back, &[], next, &[]);
            }
            4..7 => {
                let condition = self.condition();
                let (a, b) = if self.one_in(2) { (next, other) } else { (other, next) };
                self.b.ins().brif(condition, a, &[], b, &[]);
            }
            7 => {
                let selector = self.get(I32);
                let selector = self.b.ins().band_imm_u(selector, 3);
                let targets =
                    [other, next, ahead(self), ahead(self)].map(|block| self.b.func.dfg.block_call(block, &[]));
                let table = self.b.create_jump_table(JumpTableData::new(targets[0], &targets[1..]));
                self.b.ins().br_table(selector, table);
            }
            8 => {
                // One branch names a block twice, with different arguments.
                let (ty, merge, condition) = (self.any_type(), self.b.create_block(), self.condition());
                let (param, a, b) = (self.b.append_block_param(merge, ty), self.get(ty), self.get(ty));
                self.b.ins().brif(condition, merge, &[a.into()], merge, &[b.into()]);
                self.b.switch_to_block(merge);
                self.set(param);
                self.b.ins().jump(next, &[]);
            }
            _ => _ = self.b.ins().jump(other, &[]),
        }
    }

    fn one_in(&mut self, odds: u32) -> bool {
        self.random.u32(..odds) == 0
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.random.usize(..choices.len())]
    }

    fn ty(&self, value: Value) -> Type {
        self.b.func.dfg.value_type(value)
    }

    fn float(&self) -> Type {
        if self.word == I32 { F32 } else { F64 }
    }

    fn any_vector(&mut self) -> Type {
        if self.one_in(3) { self.pick(&VECTORS) } else { self.vector }
    }

    fn any_type(&mut self) -> Type {
        let rare = self.pick(&[I8, I16, I32, I64, F32, F64, I128]);
        self.pick(&[self.word, self.word, self.float(), self.vector, rare])
    }

    fn variable(&mut self, ty: Type) -> Variable {
        let index = self.random.usize(..5) / 3 + usize::from(self.one_in(8));
        *self.variables.entry((ty, index)).or_insert_with(|| {
            let variable = self.b.declare_var(ty);
            self.declared.push((ty, variable));
            variable
        })
    }

    /// Vectors are often kept as another type, as Wasmtime keeps them all as `i8x16`.
    fn holder(&mut self, ty: Type) -> Type {
        match (ty.is_vector(), self.seed % 3) {
            (true, 0) => I8X16,
            (true, 1) => self.vector,
            _ => ty,
        }
    }

    fn get(&mut self, ty: Type) -> Value {
        if self.one_in(8) {
            return if self.one_in(3) { self.load(ty) } else { self.constant(ty) };
        }
        let holder = self.holder(ty);
        let variable = self.variable(holder);
        let value = self.b.use_var(variable);
        self.cast(ty, value)
    }

    fn set(&mut self, value: Value) {
        let holder = self.holder(self.ty(value));
        let (variable, value) = (self.variable(holder), self.cast(holder, value));
        self.b.set_val_label(value, ValueLabel::from_u32(variable.as_u32()));
        self.b.def_var(variable, value);
    }

    /// Reads and writes one variable, which makes a recurrence in a loop.
    fn update(&mut self, ty: Type, compute: impl FnOnce(&mut Self, Value) -> Value) {
        let holder = self.holder(ty);
        let variable = self.variable(holder);
        let old = self.b.use_var(variable);
        let old = self.cast(ty, old);
        let new = compute(self, old);
        let new = self.cast(holder, new);
        self.b.def_var(variable, new);
    }

    fn cast(&mut self, ty: Type, value: Value) -> Value {
        let from = self.ty(value);
        if from == ty && !self.one_in(32) {
            return value;
        }
        let order = if self.seed.is_multiple_of(16) && self.one_in(4) { Endianness::Big } else { Endianness::Little };
        let flags = if from.lane_count() == ty.lane_count() {
            MemFlagsData::new()
        } else {
            MemFlagsData::new().with_endianness(order)
        };
        self.b.ins().bitcast(ty, flags, value)
    }

    fn op(&mut self, opcode: Opcode, args: &[Value]) -> Value {
        let ty = self.ty(args[0]);
        self.typed_op(opcode, ty, args)
    }

    fn typed_op(&mut self, opcode: Opcode, ty: Type, args: &[Value]) -> Value {
        let (inst, dfg) = match *args {
            [a] => self.b.ins().Unary(opcode, ty, a),
            [a, b] => self.b.ins().Binary(opcode, ty, a, b),
            _ => self.b.ins().Ternary(opcode, ty, args[0], args[1], args[2]),
        };
        dfg.first_result(inst)
    }

    fn constant(&mut self, ty: Type) -> Value {
        let (uniform, first) = (self.one_in(3), awkward(&mut self.random, ty.lane_type()));
        let lanes = (0..ty.lane_count())
            .map(|_| if uniform || self.one_in(4) { first } else { awkward(&mut self.random, ty.lane_type()) });
        let bits = (0..).zip(lanes).fold(0, |bits, (index, lane)| bits | lane << (index * ty.lane_bits()));
        let value = self.exactly(ty, bits);
        if ty.is_vector() && has_undefined_lanes(self.seed) && self.one_in(2) {
            self.undef.declare(self.b.func, value, &[self.random.usize(..ty.lane_count() as usize)]).unwrap();
        }
        value
    }

    fn exactly(&mut self, ty: Type, bits: u128) -> Value {
        match ty {
            F32 => self.b.ins().f32const(Ieee32::with_bits(bits as u32)),
            F64 => self.b.ins().f64const(Ieee64::with_bits(bits as u64)),
            I128 => {
                let [low, high] = [bits, bits >> 64].map(|half| self.exactly(I64, half));
                self.b.ins().iconcat(low, high)
            }
            _ if ty.is_int() => self.b.ins().iconst(ty, (bits & u128::MAX >> (128 - ty.bits())) as i64),
            _ => {
                let handle = self.b.func.dfg.constants.insert(bits.to_le_bytes().as_slice().into());
                self.b.ins().vconst(ty, handle)
            }
        }
    }
}

/// The bits of a scalar, with edge cases far more often than chance would give them.
pub fn awkward(random: &mut Rng, ty: Type) -> u128 {
    let (all, sign) = (u128::MAX >> (128 - ty.bits()), 1u128 << (ty.bits() - 1));
    let float = |number: f64| if ty == F32 { u128::from((number as f32).to_bits()) } else { number.to_bits().into() };
    all & match random.u8(..12) {
        0 => 0,
        1 => all,
        2 => sign,
        3 => sign - 1,
        4 => 1,
        5 => random.u128(..),
        // Infinities, and with a payload, signalling NaNs.
        6 if ty.is_float() => float(f64::INFINITY) | (random.u128(..) & (sign | 1)),
        7 if ty.is_float() => {
            float([1.0, -1.0, 0.5, 2.5, 2147483648.0, -2147483649.0, 4294967296.0, 9.3e18, 1.9e19][random.usize(..9)])
        }
        _ if ty.is_float() => float(f64::from(random.i32(-64..64)) / 8.0),
        6 => 1 << random.u32(..ty.bits()),
        7 => 0xff << (8 * random.u32(..ty.bytes())),
        8 => random.u128(..300),
        _ => random.u128(..9),
    }
}
