//! The cost tables against what Cranelift really emits, so that an upgrade cannot spoil them silently.

use super::cost::INSTRUCTION;
use super::instructions::price;
use super::shuffles::{Mask, Want, single_instruction};
use super::{Bank, Item, Machine, Registers, Target, Tier};
use crate::host::Flags;
use cranelift_codegen::Context;
use cranelift_codegen::control::ControlPlane;
use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::ir::Opcode;
use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::instructions::InstructionFormat;
use cranelift_codegen::ir::types::*;
use cranelift_codegen::ir::{AbiParam, ExtFuncData, ExternalName, Function, InstBuilder, Signature, Value};
use cranelift_codegen::isa::CallConv;
use cranelift_codegen::isa::TargetIsa;

#[path = "../../tests/support/targets.rs"]
mod targets;
use std::array::from_fn;

const TIERS: [(Machine, &str); 7] = [
    (Machine::plain(Tier::Sse2), "x86_64"),
    (Machine::plain(Tier::Ssse3), "x86_64 ssse3"),
    (Machine::plain(Tier::Sse41), "x86_64 sse41"),
    (Machine { has_fma: true, ..Machine::plain(Tier::Avx2) }, "x86_64 haswell"),
    (Machine { tier: Tier::Avx2, has_fma: true, has_vpmullq: true, has_vpermi2b: false }, "x86_64 skylake-avx512"),
    (Machine { tier: Tier::Avx2, has_fma: true, has_vpmullq: true, has_vpermi2b: true }, "x86_64 icelake"),
    (Machine::plain(Tier::Aarch64), "aarch64"),
];
const VECTORS: [Type; 6] = [I8X16, I16X8, I32X4, I64X2, F32X4, F64X2];

/// A function of one block, which `body` fills and returns from.
fn function(signature: Signature, body: impl FnOnce(&mut FuncCursor<'_>, &[Value])) -> Function {
    let mut func = Function::with_name_signature(Default::default(), signature.clone());
    let entry = func.dfg.make_block();
    func.layout.append_block(entry);
    let params: Vec<Value> =
        signature.params.iter().map(|param| func.dfg.append_block_param(entry, param.value_type)).collect();
    body(&mut FuncCursor::new(&mut func).at_bottom(entry), &params);
    func
}

type Body<'a> = &'a dyn Fn(&mut FuncCursor<'_>, &[Value]) -> Option<Value>;

fn vconst(at: &mut FuncCursor<'_>, bits: u128) -> Value {
    let handle = at.func.dfg.constants.insert(bits.to_le_bytes().as_slice().into());
    at.ins().vconst(I8X16, handle)
}

/// `opcode` on the parameters of [`emitted`], if it takes those.
fn apply(at: &mut FuncCursor<'_>, opcode: Opcode, ty: Type, params: &[Value]) -> Option<Value> {
    let constraints = opcode.constraints();
    if constraints.ctrl_typeset().is_some_and(|types| !types.contains(ty)) {
        return None;
    }
    let amount = at.ins().iconst(I32, 3);
    let (inst, dfg) = match (opcode, opcode.format()) {
        (Opcode::Splat | Opcode::ScalarToVector, _) => at.ins().Unary(opcode, ty, params[3]),
        (Opcode::Ishl | Opcode::Ushr | Opcode::Sshr, _) => at.ins().Binary(opcode, ty, params[0], amount),
        (_, InstructionFormat::Unary) => at.ins().Unary(opcode, ty, params[0]),
        (_, InstructionFormat::Binary) => at.ins().Binary(opcode, ty, params[0], params[1]),
        (_, InstructionFormat::Ternary) => at.ins().Ternary(opcode, ty, params[0], params[1], params[2]),
        _ => return None,
    };
    dfg.inst_results(inst).first().copied()
}

/// The instructions for what `body` makes, apart from the frame and copies between registers. `None` if the function
/// does not verify. Three parameters have type `ty`, and the fourth is a lane of it.
fn emitted((tier, target): (Machine, &str), ty: Type, result: Type, body: Body<'_>) -> Option<Vec<String>> {
    let mut signature = Signature::new(CallConv::SystemV);
    signature.params.extend([ty, ty, ty, ty.lane_type()].map(AbiParam::new));
    signature.returns.push(AbiParam::new(result));
    let func = function(signature, |at, params| {
        let made = body(at, params);
        at.ins().return_(made.as_slice());
    });
    let (text, isa) = (func.to_string(), &*targets::isa("opt_level=none", target));
    let mut context = Context::for_function(func);
    assert_eq!(Machine::of(isa), tier);
    context.verify(isa).ok()?;
    context.set_disasm(true);
    let code =
        context.compile(isa, &mut ControlPlane::default()).unwrap_or_else(|error| panic!("{text}: {:?}", error.inner));
    let is_copy = |line: &str| match line.split_once(' ') {
        Some(("movdqa" | "movq", operands)) => !operands.contains('(') && operands.matches("%xmm").count() != 1,
        Some(("mov", operands)) => {
            operands.matches(".16b").count() == 2 || operands.starts_with('x') && operands.contains(", x")
        }
        _ => false,
    };
    let lines = code.vcode.as_ref().unwrap().lines().filter_map(|line| line.strip_prefix("  "));
    let is_frame = |line: &str| ["unwind", "uninit", "push", "popq", "ret"].iter().any(|start| line.starts_with(start));
    Some(lines.filter(|line| !is_copy(line) && !is_frame(line)).map(str::to_owned).collect())
}

#[test]
fn instructions_cost_what_the_tables_say() {
    let (mut wrong, mut checked) = (Vec::new(), 0);
    for (tier, ty) in TIERS.into_iter().flat_map(|tier| VECTORS.map(|ty| (tier, ty))) {
        let mut check = |item: Item, ty: Type, result: Type, body: Body<'_>| {
            let Some(cost) = price(tier.0, item) else { return };
            let Some(code) = emitted(tier, ty, result, body) else { return };
            checked += 1;
            if code.len() as i32 != cost / INSTRUCTION {
                wrong.push(format!("{:?} {item:?}: the table says {}, but {code:?}", tier.0, cost / INSTRUCTION));
            }
        };
        for &opcode in Opcode::all() {
            for ty in [ty, ty.lane_type()] {
                check(Item::Op(opcode, ty), ty, ty, &|at, params| apply(at, opcode, ty, params));
            }
        }
        for &condition in IntCC::all().iter().filter(|_| ty.lane_type().is_int()) {
            check(Item::Compare(condition, ty), ty, ty, &|at, params| {
                Some(at.ins().icmp(condition, params[0], params[1]))
            });
        }
        for &condition in FloatCC::all().iter().filter(|_| ty.lane_type().is_float()) {
            let body: Body<'_> = &|at, params| Some(at.ins().fcmp(condition, params[0], params[1]));
            check(Item::CompareFloats(condition), ty, ty.as_int(), body);
        }
        for (&opcode, result) in Opcode::all().iter().flat_map(|opcode| VECTORS.map(|result| (opcode, result))) {
            let is_by_result = matches!(opcode, Opcode::FcvtFromSint | Opcode::FcvtToSintSat);
            if Item::converts(opcode) && (!is_by_result || result.lane_count() == ty.lane_count()) {
                let control = if is_by_result { result } else { ty };
                check(Item::Convert(opcode, ty), ty, result, &|at, params| apply(at, opcode, control, params));
            }
        }
        for lane in 0..ty.lane_count() as u8 {
            let insert: Body<'_> = &|at, params| Some(at.ins().insertlane(params[0], params[3], lane));
            check(Item::Insert(ty, lane.into()), ty, ty, insert);
            let extract: Body<'_> = &|at, params| Some(at.ins().extractlane(params[0], lane));
            check(Item::Extract(ty, lane.into()), ty, ty.lane_type(), extract);
        }
    }
    assert!(checked > 1000, "only {checked} entries were checked");
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn constants_and_blends_cost_no_more_than_the_tables_say() {
    let mut random = fastrand::Rng::with_seed(2);
    for tier in TIERS {
        let most = |item| price(tier.0, item).unwrap() / INSTRUCTION;
        for width in [8, 16, 32, 64, 128].repeat(12) {
            let lane = random.u128(..) >> (128 - width) >> random.u32(..width);
            for bits in [lane, crate::eval::splat(lane, width)] {
                let code = emitted(tier, I8X16, I8X16, &|at, _| Some(vconst(at, bits))).unwrap();
                assert!(code.len() as i32 <= most(Item::Constant(I8X16, bits)), "{tier:?} {bits:#x} {code:?}");
            }
        }
        let body: Body<'_> = &|at, params| {
            let mask = vconst(at, 0xff00ff0000ff0000ffff00ff000000ff);
            Some(at.ins().bitselect(mask, params[0], params[1]))
        };
        let blend = emitted(tier, I8X16, I8X16, body).unwrap();
        assert_eq!(blend.len() as i32, 1 + most(Item::Blend), "{tier:?} {blend:?}");
    }
}

#[test]
fn shuffles_cost_what_the_tables_say() {
    let mut random = fastrand::Rng::with_seed(3);
    for (tier, round) in TIERS.into_iter().flat_map(|tier| (0..600).map(move |round| (tier, round))) {
        // Whole-lane masks at random, and the special masks that fit a wish for one or two lanes.
        let (width, same) = (1 << random.usize(..4), random.bool());
        let lanes: Mask = from_fn(|_| random.u8(..32 / width as u8));
        let any: Mask = from_fn(|byte| lanes[byte / width] * width as u8 + (byte % width) as u8);
        let wished = [random.usize(..16 / width), random.usize(..16 / width)];
        let want = Want(from_fn(|byte| if wished.contains(&(byte / width)) { 1 << any[byte] } else { Want::ANY }));
        let special = if round % 3 == 0 { None } else { single_instruction(tier.0.tier, &want) };
        assert!(special.is_none_or(|mask| want.accepts(&mask)));
        let mask = special.unwrap_or(any);

        let body: Body<'_> = &|at, params| {
            let handle = at.func.dfg.immediates.push(mask.as_slice().into());
            Some(at.ins().shuffle(params[0], params[usize::from(!same)], handle))
        };
        let code = emitted(tier, I8X16, I8X16, body).unwrap();
        let context = format!("{:?} {mask:?} {code:?}", tier.0);
        match price(tier.0, Item::Shuffle { mask, same }) {
            None => assert!(code.iter().any(|line| line.contains("call")), "{context}"),
            Some(cost) if cost > INSTRUCTION && tier.0.tier == Tier::Aarch64 => {
                assert!(code.iter().any(|line| line.starts_with("tbl")), "{context}")
            }
            Some(cost) => assert_eq!(code.len() as i32, cost / INSTRUCTION, "{context}"),
        }
    }
}

/// How many lines other than their loads come before a call that `count` values live across, and what the table
/// says of that call.
fn survive_call(isa: &dyn TargetIsa, convention: &str, ty: Type, count: u32) -> (u32, Registers) {
    let signature = Signature::new(convention.parse().unwrap());
    // They come from one constant address and go to another, so that no pointer lives across the call.
    let func = function(signature.clone(), |at, _| {
        let (flags, from) = (Flags::NONE.data(), at.ins().iconst(I64, 64));
        let values: Vec<Value> = (0..count as i32).map(|index| at.ins().load(ty, flags, from, 8 * index)).collect();
        let (name, signature) = (ExternalName::testcase("g"), at.func.import_signature(signature));
        let callee = at.func.import_function(ExtFuncData { name, signature, colocated: true, patchable: false });
        at.ins().call(callee, &[]);
        let to = at.ins().iconst(I64, 1024);
        for (index, value) in (0..).zip(values) {
            at.ins().store(flags, value, to, 8 * index);
        }
        at.ins().return_(&[]);
    });
    let mut insts = func.layout.block_insts(func.layout.entry_block().unwrap());
    let call = insts.find(|&inst| func.dfg.insts[inst].opcode() == Opcode::Call).unwrap();
    let claimed = Target::new(isa).survivors(&func, call);
    let mut context = Context::for_function(func);
    context.set_disasm(true);
    let code = context.compile(isa, &mut ControlPlane::default()).unwrap();
    let body = code.vcode.as_deref().unwrap().split_once("block0:").unwrap().1;
    let is_call = |line: &&str| ["call", "bl ", "brasl"].iter().any(|name| line.trim_start().starts_with(name));
    (body.lines().take_while(|line| !is_call(line)).count() as u32 - count, claimed)
}

#[test]
fn registers_survive_calls_as_the_table_says() {
    let machines = [
        ("x86_64", "system_v"),
        ("x86_64", "windows_fastcall"),
        ("x86_64", "tail"),
        ("aarch64", "system_v"),
        ("riscv64", "system_v"),
        ("s390x", "system_v"),
    ];
    // The packages for other versions of Cranelift are tested with two back ends.
    for &(target, convention) in &machines[..if cfg!(feature = "cli") { machines.len() } else { 4 }] {
        let isa = &*targets::isa("opt_level=none preserve_frame_pointers", target);
        for (bank, ty) in [(Bank::Integer, I64), (Bank::Float, F64)] {
            let claimed = survive_call(isa, convention, ty, 0).1[bank];
            let overhead = |count| survive_call(isa, convention, ty, count).0;
            // The address takes an instruction of its own on some machines, once there is a load.
            let fits = |count| count == 0 || overhead(count) <= survive_call(isa, "preserve_all", ty, 1).0;
            assert!(fits(claimed) && !fits(claimed + 1), "{claimed} of {ty} on {target} with {convention}");
        }
    }
}
