//! The cost tables against what Cranelift really emits, so that an upgrade cannot spoil them silently.

use super::cost::INSTRUCTION;
use super::instructions::price;
use super::shuffles::{Mask, Want, single_instruction};
use super::{Bank, Item, Machine, Registers, Target, Tier};
use cranelift_codegen::Context;
use cranelift_codegen::control::ControlPlane;
use cranelift_codegen::ir::Opcode;
use cranelift_codegen::ir::instructions::InstructionFormat;
use cranelift_codegen::ir::types::*;
use cranelift_codegen::isa::TargetIsa;
use cranelift_reader::{ParseOptions, parse_test};
use std::array::from_fn;

const TIERS: [(Machine, &str); 7] = [
    (Machine::plain(Tier::Sse2), "x86_64"),
    (Machine::plain(Tier::Ssse3), "x86_64 ssse3"),
    (Machine::plain(Tier::Sse41), "x86_64 sse41"),
    (Machine::plain(Tier::Avx2), "x86_64 haswell"),
    (Machine { tier: Tier::Avx2, has_vpmullq: true, has_vpermi2b: false }, "x86_64 skylake-avx512"),
    (Machine { tier: Tier::Avx2, has_vpmullq: true, has_vpermi2b: true }, "x86_64 icelake"),
    (Machine::plain(Tier::Aarch64), "aarch64"),
];
const VECTORS: [Type; 6] = [I8X16, I16X8, I32X4, I64X2, F32X4, F64X2];

/// The instructions for `v9 = ...`, apart from the frame and copies between registers. `None` if the function does
/// not verify. `v0`, `v1` and `v2` have type `ty`, and `v3` is a lane of it.
fn emitted((tier, target): (Machine, &str), ty: Type, result: Type, body: &str) -> Option<Vec<String>> {
    let lane = ty.lane_type();
    let text = format!(
        "set opt_level=none\ntarget {target}\nfunction %f({ty}, {ty}, {ty}, {lane}) -> {result} system_v {{
         block0(v0: {ty}, v1: {ty}, v2: {ty}, v3: {lane}):\n{body}\nreturn v9\n}}"
    );
    let mut file = parse_test(&text, ParseOptions::default()).ok()?;
    let (isa, mut context) = (file.isa_spec.unique_isa().unwrap(), Context::for_function(file.functions.remove(0).0));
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
        let mut check = |item: Item, ty: Type, result: Type, body: String| {
            let Some(cost) = price(tier.0, item) else { return };
            let Some(code) = emitted(tier, ty, result, &body) else { return };
            checked += 1;
            if code.len() as i32 != cost / INSTRUCTION {
                wrong.push(format!("{:?} {item:?}: the table says {}, but {code:?}", tier.0, cost / INSTRUCTION));
            }
        };
        for &opcode in Opcode::all() {
            let body = match (opcode, opcode.format()) {
                (Opcode::Splat | Opcode::ScalarToVector, _) => format!("v9 = {opcode}.{ty} v3"),
                (Opcode::Ishl | Opcode::Ushr | Opcode::Sshr, _) => format!("v8 = iconst.i32 3\nv9 = {opcode} v0, v8"),
                (_, InstructionFormat::Unary) => format!("v9 = {opcode} v0"),
                (_, InstructionFormat::Binary) => format!("v9 = {opcode} v0, v1"),
                (_, InstructionFormat::Ternary) => format!("v9 = {opcode} v0, v1, v2"),
                _ => continue,
            };
            [ty, ty.lane_type()].into_iter().for_each(|ty| check(Item::Op(opcode, ty), ty, ty, body.clone()));
        }
        for lane in 0..ty.lane_count() as usize {
            check(Item::Insert(ty, lane), ty, ty, format!("v9 = insertlane v0, v3, {lane}"));
            check(Item::Extract(ty, lane), ty, ty.lane_type(), format!("v9 = extractlane v0, {lane}"));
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
                let code = emitted(tier, I8X16, I8X16, &format!("v9 = vconst.i8x16 {bits:#034x}")).unwrap();
                assert!(code.len() as i32 <= most(Item::Constant(I8X16, bits)), "{tier:?} {bits:#x} {code:?}");
            }
        }
        let blend = emitted(
            tier,
            I8X16,
            I8X16,
            "v8 = vconst.i8x16 0xff00ff0000ff0000ffff00ff000000ff\nv9 = bitselect v8, v0, v1",
        )
        .unwrap();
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
        let special = single_instruction(tier.0.tier, &want).filter(|_| round % 3 != 0);
        assert!(special.is_none_or(|mask| want.accepts(&mask)));
        let mask = special.unwrap_or(any);

        let body = format!("v9 = shuffle v0, v{}, {:#034x}", u8::from(!same), u128::from_le_bytes(mask));
        let code = emitted(tier, I8X16, I8X16, &body).unwrap();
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
    let each = |line: &dyn Fn(u32) -> String| (0..count).map(line).collect::<String>();
    // They come from one constant address and go to another, so that no pointer lives across the call.
    let text = format!(
        "function %f() {convention} {{\nfn0 = colocated %g() {convention}\nblock0:\nv0 = iconst.i64 64\n{}\
         call fn0()\nv1 = iconst.i64 1024\n{}return\n}}",
        each(&|index| format!("v{} = load.{ty} v0+{}\n", 10 + index, 8 * index)),
        each(&|index| format!("store v{}, v1+{}\n", 10 + index, 8 * index)),
    );
    let func = cranelift_reader::parse_functions(&text).unwrap().remove(0);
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
    for (target, convention) in machines {
        let text = format!("set opt_level=none preserve_frame_pointers\ntarget {target}\n");
        let file = parse_test(&text, ParseOptions::default()).unwrap();
        let isa = file.isa_spec.unique_isa().unwrap();
        for (bank, ty) in [(Bank::Integer, I64), (Bank::Float, F64)] {
            let claimed = survive_call(isa, convention, ty, 0).1[bank];
            let overhead = |count| survive_call(isa, convention, ty, count).0;
            // The address takes an instruction of its own on some machines, once there is a load.
            let fits = |count| count == 0 || overhead(count) <= survive_call(isa, "preserve_all", ty, 1).0;
            assert!(fits(claimed) && !fits(claimed + 1), "{claimed} of {ty} on {target} with {convention}");
        }
    }
}
