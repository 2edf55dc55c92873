//! A small runtime in CLIF, with a truthful description of each helper. Each takes two words and returns one.
//!
//! Its state is a *machine* in the driver's frame. One heap is freed by hand. The other has a collector that moves every object
//! at every safepoint, and spoils what it leaves behind.

use super::state::{STATE, STATE_BYTES};
use super::*;
use clif_fold::{HelperEffect, Helpers};

pub const MIX: &str = "mix";
/// It is pure, but only for a divisor that is not zero.
pub const QUOTIENT: &str = "quotient";
pub const PEEK: &str = "peek";
pub const TICK: &str = "tick";
/// Reads what is private to [`TICK`]. Nothing describes it, so it may be inlined.
pub const TICKS: &str = "ticks";
pub const REPORT: &str = "report";
pub const GET: &str = "get";
pub const GET_TWICE: &str = "get_twice";
/// Spends fuel, and collects when that has run out.
pub const SPEND: &str = "spend";
pub const ALLOCATE: &str = "allocate";
pub const RELEASE: &str = "release";
/// A constructor, which may be inlined.
pub const MAKE: &str = "make";
pub const COLLECT: &str = "collect";
pub const NEW: &str = "new";
/// Each adds an object's words to the buffer, and changes one. The second takes the object that the last word points to.
pub const SHOW: &str = "show";
pub const SHOW_NEXT: &str = "show_next";

/// An object has a header, which the allocator writes, and three words.
pub const OBJECT_BYTES: i32 = 32;
pub const NEXT: i32 = 24;

const POOL_TOP: i32 = 0;
const FREE_LIST: i32 = 8;
const IN_USE: i32 = 16;
const COUNTER: i32 = 24;
const HEAP_TOP: i32 = 32;
const FUEL: i32 = 40;
/// It always holds an object.
pub const GLOBAL: i32 = 48;
/// The address of the program's slot of [`ROOTS`] references.
pub const FRAME: i32 = 56;
pub const ROOTS: usize = 2;
/// Each heap is a ring, which no program goes round while an object lives.
const RING_BYTES: i32 = 1 << 14;
const POOL: i32 = 64;
const HEAP: i32 = POOL + RING_BYTES;
const SPOILT: i64 = 0x5555_5555_5555_5555;
const WITNESS: i32 = 456;

type Builder<'a, 'b> = &'a mut FunctionBuilder<'b>;

pub fn load(b: Builder<'_, '_>, address: Value, offset: i32) -> Value {
    b.ins().load(I64, MemFlagsData::trusted(), address, offset)
}

pub fn store(b: Builder<'_, '_>, value: Value, address: Value, offset: i32) {
    b.ins().store(MemFlagsData::trusted(), value, address, offset);
}

fn add_to(b: Builder<'_, '_>, address: Value, offset: i32, addend: i64) {
    let old = load(b, address, offset);
    let new = b.ins().iadd_imm_s(old, addend);
    store(b, new, address, offset);
}

pub fn mixed(b: Builder<'_, '_>, first: Value, second: Value) -> Value {
    let scaled = b.ins().imul_imm_u(first, 33);
    b.ins().iadd(scaled, second)
}

fn mix_into(b: Builder<'_, '_>, value: Value, address: Value, offset: i32) -> Value {
    let old = load(b, address, offset);
    let new = mixed(b, old, value);
    store(b, new, address, offset);
    new
}

fn call(b: Builder<'_, '_>, name: &str, args: [Value; 2]) -> Value {
    let callee = import(b, name);
    let call = b.ins().call(callee, &args);
    b.inst_results(call)[0]
}

/// Returns what `quick` makes if the condition holds, and otherwise goes on.
fn return_if(b: Builder<'_, '_>, condition: Value, quick: impl FnOnce(Builder<'_, '_>) -> Value) {
    let [then, rest] = [(); 2].map(|()| b.create_block());
    b.ins().brif(condition, then, &[], rest, &[]);
    b.switch_to_block(then);
    let result = quick(b);
    b.ins().return_(&[result]);
    b.switch_to_block(rest);
}

fn trap_now_and_then(b: Builder<'_, '_>, word: Value) {
    let low = b.ins().band_imm_u(word, 31);
    let is_unlucky = b.ins().icmp_imm_u(IntCC::Equal, low, 13);
    b.ins().trapnz(is_unlucky, TrapCode::unwrap_user(14));
}

fn next_in_ring(b: Builder<'_, '_>, machine: Value, top: i32, start: i32) -> Value {
    add_to(b, machine, top, OBJECT_BYTES.into());
    let used = load(b, machine, top);
    let offset = b.ins().band_imm_u(used, i64::from(RING_BYTES) - 1);
    let place = b.ins().iadd(machine, offset);
    b.ins().iadd_imm_u(place, i64::from(start))
}

fn fill(b: Builder<'_, '_>, object: Value, header: Value) -> Value {
    let spoilt = b.ins().iconst(I64, SPOILT);
    store(b, header, object, 0);
    (8..OBJECT_BYTES).step_by(8).for_each(|offset| store(b, spoilt, object, offset));
    object
}

/// What a helper and its fast path both do first. Each returns if that is all.
fn quick_part(name: &str, b: Builder<'_, '_>, first: Value, second: Value) {
    match name {
        GET => {
            let index = b.ins().band_imm_u(second, 15);
            let is_inside = b.ins().icmp_imm_u(IntCC::UnsignedLessThan, index, 12);
            return_if(b, is_inside, |b| {
                let offset = b.ins().ishl_imm_u(index, 3);
                let place = b.ins().iadd(first, offset);
                load(b, place, 0)
            });
        }
        GET_TWICE => {
            let is_odd = b.ins().band_imm_u(second, 1);
            return_if(b, is_odd, |b| {
                let index = call(b, GET, [first, second]);
                call(b, GET, [first, index])
            });
        }
        SPEND => {
            let fuel = load(b, first, FUEL);
            return_if(b, fuel, |b| {
                add_to(b, first, FUEL, -1);
                second
            });
        }
        ALLOCATE => {
            let object = load(b, first, FREE_LIST);
            return_if(b, object, |b| {
                let next = load(b, object, 0);
                store(b, next, first, FREE_LIST);
                add_to(b, first, IN_USE, 1);
                fill(b, object, second)
            });
        }
        MIX => {
            let is_zero = b.ins().icmp_imm_u(IntCC::Equal, first, 0);
            return_if(b, is_zero, |_| second);
        }
        _ => {}
    }
}

fn rest(name: &str, b: Builder<'_, '_>, first: Value, second: Value) -> Value {
    match name {
        MIX => mixed(b, first, second),
        QUOTIENT => b.ins().udiv(first, second),
        PEEK => {
            trap_now_and_then(b, second);
            (STATE..STATE + STATE_BYTES).step_by(8).take(3).fold(second, |sum, offset| {
                let field = load(b, first, offset);
                mixed(b, sum, field)
            })
        }
        TICK => {
            trap_now_and_then(b, second);
            mix_into(b, second, first, COUNTER)
        }
        TICKS => load(b, first, COUNTER),
        REPORT | GET | GET_TWICE => mix_into(b, second, first, STATE),
        SPEND => {
            add_to(b, first, FUEL, 2);
            call(b, COLLECT, [first, second])
        }
        ALLOCATE => {
            add_to(b, first, IN_USE, 1);
            let object = next_in_ring(b, first, POOL_TOP, POOL);
            fill(b, object, second)
        }
        RELEASE => {
            add_to(b, first, IN_USE, -1);
            let next = load(b, first, FREE_LIST);
            store(b, second, first, FREE_LIST);
            fill(b, second, next)
        }
        MAKE => {
            let object = call(b, ALLOCATE, [first, second]);
            store(b, second, object, 8);
            object
        }
        COLLECT => {
            let frame = load(b, first, FRAME);
            let roots = (0..ROOTS as i32).map(|index| (frame, 8 * index));
            roots.chain([(first, GLOBAL)]).for_each(|(base, offset)| move_root(b, first, base, offset));
            second
        }
        NEW => {
            call(b, COLLECT, [first, second]);
            let object = next_in_ring(b, first, HEAP_TOP, HEAP);
            fill(b, object, second)
        }
        SHOW => {
            add_to(b, second, 16, 1);
            (0..NEXT).step_by(8).fold(second, |_, offset| {
                let word = load(b, second, offset);
                mix_into(b, word, first, WITNESS)
            })
        }
        SHOW_NEXT => {
            let next = load(b, second, NEXT);
            call(b, SHOW, [first, next])
        }
        _ => panic!("the runtime has no {name}"),
    }
}

/// No two roots are one object.
fn move_root(b: Builder<'_, '_>, machine: Value, base: Value, offset: i32) {
    let ([moving, done], old) = ([(); 2].map(|()| b.create_block()), load(b, base, offset));
    b.ins().brif(old, moving, &[], done, &[]);
    b.switch_to_block(moving);
    let new = next_in_ring(b, machine, HEAP_TOP, HEAP);
    for word in (0..NEXT).step_by(8) {
        let (value, spoilt) = (load(b, old, word), b.ins().iconst(I64, !SPOILT));
        store(b, value, new, word);
        store(b, spoilt, old, word);
    }
    store(b, new, base, offset);
    b.ins().jump(done, &[]);
    b.switch_to_block(done);
}

fn function(name: &str, rest: impl FnOnce(Builder<'_, '_>, Value, Value) -> Value) -> Function {
    callees::callee(name, |b, first, second| {
        quick_part(name, b, first, second);
        rest(b, first, second)
    })
}

/// The helpers that the program can reach.
pub fn helpers_of(program: &Function) -> Vec<Function> {
    let named_by = |func: &Function| -> Vec<String> {
        let names = func.dfg.ext_funcs.values().filter(|callee| matches!(callee.name, ExternalName::TestCase(_)));
        names.map(|callee| callee.name.display(None).to_string()[1..].to_owned()).collect()
    };
    let (mut pending, mut seen, mut helpers) = (named_by(program), Vec::new(), Vec::new());
    while let Some(name) = pending.pop() {
        if !seen.contains(&name) {
            let helper = function(&name, |b, first, second| rest(&name, b, first, second));
            pending.extend(named_by(&helper));
            helpers.push(helper);
            seen.push(name);
        }
    }
    helpers
}

/// Most of what is true of these helpers.
pub fn describe(functions: &[Function], random: &mut Rng) -> Helpers {
    use HelperEffect::*;
    let mut helpers = Helpers::new();
    for name in functions.iter().map(|func| func.name.to_string()[1..].to_owned()) {
        // Each effect, and in how many programs of eight the helper has it; and the same for its fast path.
        let (effects, fast_path): (&[(HelperEffect, u8)], u8) = match &*name {
            MIX => (&[(Pure, 7), (ReadOnly, 2), (Private, 2)], 2),
            QUOTIENT => (&[(Pure, 8)], 0),
            PEEK => (&[(ReadOnly, 7), (Cold, 1)], 0),
            TICK => (&[(Private, 7)], 1),
            REPORT | SHOW => (&[(Cold, 3)], 0),
            GET | GET_TWICE | SPEND => (&[(Cold, 2)], 7),
            ALLOCATE => (&[(Allocates, 8), (Private, 3)], 2),
            RELEASE => (&[(Frees(1), 7), (Private, 3)], 1),
            NEW => (&[(Allocates, 8)], 1),
            _ => (&[], 0),
        };
        for &(effect, _) in effects.iter().filter(|&&(_, odds)| random.u8(..8) < odds) {
            helpers.add_effect(&name, effect).unwrap();
        }
        if random.u8(..8) < fast_path {
            helpers.add_fast_path(&name, function(&name, |b, first, second| call(b, &name, [first, second]))).unwrap();
        }
    }
    helpers
}

/// `%generated(buffer, n)` sets a machine up, and runs the program on it. If that frees all that it allocates, its result shows
/// any leak.
pub fn driver(program: &Function, frees_all: bool) -> Function {
    callees::callee("generated", |b, buffer, n| {
        let size = (HEAP + RING_BYTES) as u32;
        let slot = b.create_sized_stack_slot(StackSlotData::new(StackSlotKind::ExplicitSlot, size, 4));
        let (machine, zero) = (b.ins().stack_addr(I64, slot, 0), b.ins().iconst(I64, 0));
        (0..POOL).step_by(8).for_each(|offset| store(b, zero, machine, offset));
        let first = b.ins().iadd_imm_u(machine, i64::from(HEAP));
        let global = fill(b, first, n);
        store(b, global, machine, GLOBAL);
        let (name, signature) = (ExternalName::testcase("program"), b.import_signature(program.signature.clone()));
        let callee = b.import_function(ExtFuncData { name, signature, colocated: true, patchable: false });
        let call = b.ins().call(callee, &[buffer, n, machine]);
        let (result, ticks) = (b.inst_results(call)[0], load(b, machine, COUNTER));
        let result = mixed(b, result, ticks);
        let in_use = if frees_all { load(b, machine, IN_USE) } else { zero };
        mixed(b, result, in_use)
    })
}
