//! The small functions that programs call, and may have inlined. Each takes a word and the buffer.

use super::state::STATE;
use super::*;

pub const PAUSE: &str = "pause";
/// Returns the word, and traps if that is null.
pub const CHECKED: &str = "checked";
pub const LOOK_UP: &str = "look_up";
/// Stores the word in the state, under a region of its own naming.
pub const SET: &str = "set";
/// The same, for another word of the buffer and with no region.
pub const SWAP: &str = "swap";

/// Two data objects of a module. A function knows each by a number of its own, in the order of first mention.
pub const OBJECTS: [(&str, &[u8]); 2] = [("u1:0", b"the first object"), ("u1:1", b"and another one.")];

/// The data that programs and their callees name.
pub fn data() -> impl Iterator<Item = (String, &'static [u8])> {
    OBJECTS.into_iter().map(|(name, bytes)| (name.to_owned(), bytes)).chain([(format!("%{}", TABLE.0), TABLE.1)])
}

pub fn object_address(b: &mut FunctionBuilder<'_>, index: u32) -> Value {
    let name = ExternalName::User(b.func.declare_imported_user_function(UserExternalName::new(1, index)));
    let symbol = b.create_global_value(GlobalValueData::Symbol { name, offset: 0.into(), colocated: true, tls: false });
    b.ins().symbol_value(I64, symbol)
}

pub fn callees() -> Vec<Function> {
    let pause = callee(PAUSE, |_, word, _| word);
    let checked = callee(CHECKED, |b, word, _| {
        b.ins().trapz(word, TrapCode::unwrap_user(12));
        word
    });
    let look_up = callee(LOOK_UP, |b, word, _| {
        let (object, index) = (object_address(b, 1), b.ins().band_imm_u(word, 7));
        let address = b.ins().iadd(object, index);
        b.ins().load(I64, movable(), address, 0)
    });
    let set = callee(SET, |b, word, buffer| {
        let flags = MemFlagsData::trusted().with_alias_region(Some(alias_region(b.func, 1)));
        let old = b.ins().load(I64, flags, buffer, STATE);
        b.ins().store(flags, word, buffer, STATE);
        old
    });
    let swap = callee(SWAP, |b, word, buffer| {
        const PLACE: i32 = 440;
        let old = b.ins().load(I64, MemFlagsData::trusted(), buffer, PLACE);
        b.ins().store(MemFlagsData::trusted(), word, buffer, PLACE);
        old
    });
    vec![helper::helper(), pause, checked, look_up, set, swap]
}

pub fn callee(name: &str, body: impl FnOnce(&mut FunctionBuilder<'_>, Value, Value) -> Value) -> Function {
    let (mut func, mut context) = (new_function(name), FunctionBuilderContext::new());
    let mut b = FunctionBuilder::new(&mut func, &mut context);
    let entry = b.create_block();
    b.append_block_params_for_function_params(entry);
    b.switch_to_block(entry);
    let (word, buffer) = (b.block_params(entry)[0], b.block_params(entry)[1]);
    let result = body(&mut b, word, buffer);
    b.ins().return_(&[result]);
    finish(b);
    func
}

impl Generator<'_> {
    pub fn call(&mut self, name: &str, args: [Value; 2]) -> Value {
        let callee = import(&mut self.b, name);
        let call = self.b.ins().call(callee, &args);
        self.b.inst_results(call)[0]
    }

    /// Names one object, and calls a function that names the other.
    pub fn symbol_statement(&mut self) {
        let own = object_address(&mut self.b, 0);
        let word = self.b.ins().load(I64, MemFlagsData::trusted(), own, self.random.i32(0..8));
        let key = self.get(I64);
        let key = self.b.ins().bxor(key, word);
        let found = self.call(LOOK_UP, [key, self.buffer]);
        self.set(found);
    }

    /// One word of the state, stored under a region and loaded under none, in ways that stock Cranelift gets right.
    pub fn mixed_regions_statement(&mut self) {
        let named = MemFlagsData::trusted().with_alias_region(Some(alias_region(self.b.func, 0)));
        let load = |generator: &mut Self, flags| {
            let word = generator.b.ins().load(I64, flags, generator.buffer, STATE);
            generator.update(I64, |generator, old| generator.b.ins().iadd(old, word));
            word
        };
        let round = |generator: &mut Self, _| {
            if generator.one_in(3) {
                generator.b.ins().trapz(generator.buffer, TrapCode::unwrap_user(11));
            }
            for position in 0..generator.random.usize(1..4) {
                if position > 0 {
                    generator.removable_fence();
                }
                let flags = if position == 0 && generator.one_in(4) { named } else { MemFlagsData::trusted() };
                let old = load(generator, flags);
                let new = generator.b.ins().iadd_imm_s(old, 1);
                if generator.one_in(4) {
                    generator.call(SET, [new, generator.buffer]);
                    load(generator, named);
                    if generator.one_in(2) {
                        generator.call(SET, [old, generator.buffer]);
                    }
                } else {
                    // Without this, Cranelift would take the store before the load for dead.
                    generator.removable_fence();
                    generator.b.ins().store(named, new, generator.buffer, STATE);
                }
            }
        };
        self.b.ins().fence();
        if self.one_in(2) {
            self.counted_loop(round)
        } else {
            round(self, self.n)
        }
        self.b.ins().fence();
    }
}
