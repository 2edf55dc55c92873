//! Unrelated code before and after a kernel's loop, dead or live, makes that loop's machine code no worse.
//!
//! `CLIF_FOLD_KERNELS` names another folder of kernels.

#[path = "../src/bin/clif-fold/hot_loop.rs"]
mod hot_loop;
mod support;

use clif_fold::PassManager;
use clif_fold::cranelift_codegen::cursor::{Cursor, FuncCursor};
use clif_fold::cranelift_codegen::ir::types::{I32X4, I64};
use clif_fold::cranelift_codegen::ir::{
    AbiParam, Block, Function, Inst, InstBuilder, MemFlagsData, Opcode, Signature, StackSlotData, StackSlotKind,
    TrapCode, Value,
};
use clif_fold::cranelift_codegen::isa::{CallConv, TargetIsa};
use fastrand::Rng;
use std::path::PathBuf;
use support::listing::Listing;

const SEEDS: u64 = 12;
/// Longer than any kernel's loop, so that a loop of padding is never taken for the hot one.
const LONG: usize = 200;

/// Writes code that shares no value with the kernel, and leaves none live.
struct Padding<'a> {
    at: FuncCursor<'a>,
    random: &'a mut Rng,
}

type Piece = fn(&mut Padding<'_>);

const PIECES: [(&str, Piece); 10] = [
    ("dead arithmetic", |padding| _ = padding.checksum()),
    ("a checksum", |padding| {
        let sum = padding.checksum();
        padding.store(sum);
    }),
    ("other fields", |padding| padding.fields()),
    ("a call", |padding| {
        let argument = padding.load();
        padding.call(argument);
    }),
    ("a slow path", |padding| padding.branch(false)),
    ("an error path", |padding| padding.branch(true)),
    ("a Spectre guard", |padding| padding.spectre_guard()),
    ("a slot that escapes", |padding| padding.slot()),
    ("vectors", |padding| padding.vectors()),
    ("another loop", |padding| padding.another_loop()),
];

impl Padding<'_> {
    fn address(&mut self) -> Value {
        self.at.ins().iconst(I64, 0x10_0000 + 8 * self.random.i64(0..1000))
    }

    fn load(&mut self) -> Value {
        let address = self.address();
        self.at.ins().load(I64, MemFlagsData::trusted(), address, 0)
    }

    fn store(&mut self, value: Value) {
        let address = self.address();
        self.at.ins().store(MemFlagsData::trusted(), value, address, 0);
    }

    fn call(&mut self, argument: Value) {
        let mut signature = Signature::new(CallConv::SystemV);
        signature.params.push(AbiParam::new(I64));
        let (signature, callee) = (self.at.func.import_signature(signature), self.load());
        self.at.ins().call_indirect(signature, callee, &[argument]);
    }

    fn checksum(&mut self) -> Value {
        let (mut older, mut sum) = (self.load(), self.load());
        for step in 0..self.random.usize(LONG..5 * LONG) {
            let next = if step % 2 == 0 { self.at.ins().imul(sum, older) } else { self.at.ins().bxor(sum, older) };
            (older, sum) = (sum, next);
        }
        sum
    }

    fn fields(&mut self) {
        let object = self.load();
        for field in 0..self.random.i32(1..100) {
            let old = self.at.ins().load(I64, MemFlagsData::trusted(), object, 8 * field);
            let new = self.at.ins().iadd(old, object);
            self.at.ins().store(MemFlagsData::trusted(), new, object, 8 * field);
        }
    }

    fn spectre_guard(&mut self) {
        let (is_outside, address, null) = (self.load(), self.load(), self.at.ins().iconst(I64, 0));
        let guarded = self.at.ins().select_spectre_guard(is_outside, null, address);
        let value = self.at.ins().load(I64, MemFlagsData::new(), guarded, 0);
        self.store(value);
    }

    fn slot(&mut self) {
        let slot = self.at.func.create_sized_stack_slot(StackSlotData::new(StackSlotKind::ExplicitSlot, 64, 3));
        let address = self.at.ins().stack_addr(I64, slot, 0);
        self.call(address);
    }

    fn vectors(&mut self) {
        let address = self.load();
        let mut vector = self.at.ins().load(I32X4, MemFlagsData::trusted(), address, 0);
        for _ in 0..self.random.usize(1..LONG) {
            let lane = self.at.ins().extractlane(vector, self.random.u8(0..4));
            let square = self.at.ins().imul(vector, vector);
            vector = self.at.ins().insertlane(square, lane, self.random.u8(0..4));
        }
        self.at.ins().store(MemFlagsData::trusted(), vector, address, 0);
    }

    /// Ends the block with a branch to a new one, which the cursor is left in, or to the rest. Returns the two.
    fn fork(&mut self) -> [Block; 2] {
        let (condition, head) = (self.load(), self.at.current_block().unwrap());
        let [arm, rest] = [self.at.func.dfg.make_block(), self.at.func.dfg.make_block()];
        let position = self.at.current_inst().unwrap();
        self.at.func.layout.split_block(rest, position);
        self.at.func.layout.insert_block(arm, rest);
        self.at.goto_bottom(head);
        self.at.ins().brif(condition, arm, &[], rest, &[]);
        self.at.goto_bottom(arm);
        [arm, rest]
    }

    fn branch(&mut self, is_error: bool) {
        let [arm, rest] = self.fork();
        self.at.func.layout.set_cold(arm);
        let sum = self.checksum();
        self.call(sum);
        if is_error {
            self.at.ins().trap(TrapCode::unwrap_user(1));
        } else {
            self.at.ins().jump(rest, &[]);
        }
        self.at.goto_first_inst(rest);
    }

    fn another_loop(&mut self) {
        let [body, rest] = self.fork();
        let sum = self.checksum();
        self.store(sum);
        self.at.ins().brif(sum, body, &[], rest, &[]);
        self.at.goto_first_inst(rest);
    }
}

/// Makes the kernel load its arguments and store its results, since the register allocator would spill a value that
/// lived across a call of the padding. Returns the instructions before which padding can go.
fn isolate(func: &mut Function) -> Vec<Inst> {
    let (entry, flags) = (func.layout.entry_block().unwrap(), MemFlagsData::trusted());
    let mut at = FuncCursor::new(func).at_first_inst(entry);
    let mailbox = at.ins().iconst(I64, 0x1000);
    let mut places = vec![at.func.dfg.value_def(mailbox).unwrap_inst()];
    for (offset, param) in (0..).step_by(16).zip(at.func.dfg.block_params(entry).to_vec()) {
        let ty = at.func.dfg.value_type(param);
        at.func.dfg.replace_block_param(param, ty);
        at.ins().with_result(param).load(ty, flags, mailbox, offset);
    }
    for block in at.func.layout.blocks().collect::<Vec<_>>() {
        let end = at.func.layout.last_inst(block).unwrap();
        if at.func.dfg.insts[end].opcode() == Opcode::Return {
            at.goto_inst(end);
            for result in at.func.dfg.inst_args(end).to_vec() {
                at.ins().store(flags, result, mailbox, -16);
            }
            at.func.replace(end).return_(&[]);
            places.push(end);
        }
    }
    func.signature.returns.clear();
    places
}

/// Returns the names of the pieces.
fn pad(func: &mut Function, places: &[Inst], random: &mut Rng) -> Vec<&'static str> {
    let mut names = Vec::new();
    for &place in places {
        for _ in 0..random.usize(1..=3) {
            let (name, piece) = PIECES[random.usize(..PIECES.len())];
            piece(&mut Padding { at: FuncCursor::new(func).at_inst(place), random });
            names.push(name);
        }
        names.push("|");
    }
    names
}

fn hot_loop_after_passes(mut func: Function, isa: &dyn TargetIsa) -> Option<Listing> {
    let report = PassManager::new(isa).verify_each(true).run(&mut func);
    assert!(report.fault().is_none(), "{:?}", report.fault());
    hot_loop::hot_loop(&Listing::compile(&func, isa).unwrap().0.0, &[]).map(Listing)
}

/// Leaves out copies between registers, which the allocator adds and drops by chance.
fn cost(code: &Listing) -> usize {
    let is_copy = |line: &&str| line.contains("mov") && !line.contains("cmov") && !line.contains(['(', '$', '<']);
    code.instructions() - code.0.lines().filter(is_copy).count() + 2 * code.crossings()
}

#[test]
fn unrelated_code_makes_no_loop_worse() {
    let isa = support::isa("opt_level=speed", support::AVX2);
    let own = || PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("benches/kernels");
    let folder = std::env::var_os("CLIF_FOLD_KERNELS").map(PathBuf::from).unwrap_or_else(own);
    let (mut compared, mut failures) = (0, Vec::new());
    for path in support::clif_files(&folder) {
        for mut kernel in support::parse(&std::fs::read_to_string(path).unwrap()) {
            let places = isolate(&mut kernel);
            let Some(alone) = hot_loop_after_passes(kernel.clone(), &*isa) else { continue };
            for seed in 0..SEEDS {
                let mut padded = kernel.clone();
                let pieces = pad(&mut padded, &places, &mut Rng::with_seed(seed + SEEDS * compared));
                let beside = hot_loop_after_passes(padded, &*isa).expect("the loop is still there");
                if cost(&beside) > cost(&alone) {
                    failures.push(format!("{} with {pieces:?}:\n{}\nbecame\n{}", kernel.name, alone.0, beside.0));
                }
            }
            compared += 1;
        }
    }
    assert!(compared > 0, "no kernel has a loop without a call");
    assert!(failures.is_empty(), "{} loops got worse:\n{}", failures.len(), failures.join("\n\n"));
}

#[test]
fn a_region_whose_time_is_in_calls_gets_no_passes() {
    let is_changed = |calls: usize| {
        let text = format!(
            "function %f(i64) -> i64 {{
                fn0 = %helper()
            block0(v0: i64):
                v1 = bitcast.f64 v0
                v2 = bitcast.i64 v1
                {}
                return v2
            }}",
            "call fn0()\n".repeat(calls)
        );
        PassManager::new(&*support::isa("", support::AVX2)).run(&mut support::parse(&text)[0]).changed()
    };
    assert!(is_changed(1) && !is_changed(4));
}
