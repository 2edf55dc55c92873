//! The public API, and what the passes promise to keep.

mod support;

use clif_fold::cranelift_codegen::ir::{
    Function, InstructionData, Opcode, SourceLoc, UserExternalName, ValueLabel, ValueLabelAssignments, ValueLabelStart,
};
use clif_fold::cranelift_codegen::{Context, control::ControlPlane, ir};
use clif_fold::{Hints, Pass, PassManager, ReadOnlyData, UndefLanes};

const BOXED_LOOP: &str = "
function %f(i64, f64, i32) -> i64 {
    fn0 = %poll()
block0(v0: i64, v1: f64, v2: i32):
    v3 = load.i64 user3 v0+8
    jump block1(v3, v2)
block1(v4: i64, v5: i32):
    v6 = bitcast.f64 v4
    v7 = fadd v6, v1
    v8 = bitcast.i64 v7
    v9 = iconst.i32 1
    v10 = isub v5, v9
    v11 = load.i8 v0
    brif v11, block2, block3
block2:
    call fn0()
    jump block3
block3:
    brif v10, block1(v8, v10), block4
block4:
    return v8
}";

fn passes() -> PassManager {
    PassManager::new(&*support::isa("", support::AVX2)).verify_each(true)
}

fn function(text: &str) -> Function {
    support::parse(text).remove(0)
}

fn cold_loop() -> Function {
    function(&BOXED_LOOP.replace("block2:", "block2 cold:"))
}

fn find(func: &Function, opcode: Opcode) -> ir::Inst {
    let mut insts = func.layout.blocks().flat_map(|block| func.layout.block_insts(block));
    insts.find(|&inst| func.dfg.insts[inst].opcode() == opcode).unwrap()
}

#[test]
fn passes_run_in_the_tables_order() {
    let report = passes().only([Pass::Sweep, Pass::Retype, Pass::Slots]).run(&mut cold_loop());
    assert_eq!(report.passes().iter().map(|pass| pass.name).collect::<Vec<_>>(), ["slots", "retype", "sweep"]);
    let report = passes().run(&mut cold_loop());
    assert!(report.passes().iter().map(|pass| pass.name.parse()).eq(Pass::ALL.iter().copied().map(Ok)));
}

#[test]
fn a_second_run_changes_nothing() {
    let mut func = cold_loop();
    assert!(passes().run(&mut func).changed());
    let before = func.to_string();
    assert!(!passes().run(&mut func).changed());
    assert_eq!(func.to_string(), before);
}

#[test]
fn the_verifier_names_the_pass_at_fault() {
    let mut broken = passes().with_pass("vandal", |func| {
        let sum = find(func, Opcode::Fadd);
        func.layout.remove_inst(sum);
        1
    });
    let report = broken.run(&mut cold_loop());
    assert_eq!(report.fault().unwrap().pass, Some("vandal"));
    assert!(report.passes().iter().all(|pass| pass.name != "sweep"));
}

#[test]
fn remarks_say_why_not_and_are_off_by_default() {
    let report = passes().without(Pass::ColdBlocks).explain(true).run(&mut function(BOXED_LOOP));
    let advises = |text: &str| {
        text.starts_with("v4 stays i64: live across the call in block2") && text.contains("mark block2 cold")
    };
    assert!(report.remarks().iter().any(|remark| advises(&remark.text)), "{:?}", report.remarks());
    let report = passes().explain(true).run(&mut function(BOXED_LOOP));
    assert!(report.remarks().iter().any(|remark| remark.text == "block2 is taken for cold: its call answers a poll"));
    assert_eq!(report.regions()[0].start.to_string(), "block1");
    assert_eq!(report.regions()[0].assumed, ["rare: %poll in block2"]);
    let silent = passes().run(&mut function(BOXED_LOOP));
    assert!(silent.remarks().is_empty() && silent.regions().is_empty());
}

#[test]
fn a_profile_overrides_the_estimate_and_cold_marks() {
    for (mut func, calls, retyped) in
        [(function(BOXED_LOOP), 1, true), (function(BOXED_LOOP), 1000, false), (cold_loop(), 1000, false)]
    {
        let counts = func.layout.blocks().zip([1, 1000, calls, 1000, 1]).collect();
        let report = passes().run_with(&mut func, &Hints::new().counts(counts));
        assert_eq!(report.rules().any(|(rule, count)| rule == "retype-param" && count > 0), retyped, "{func}");
    }
}

#[test]
fn retyping_keeps_locations_flags_labels_and_tags() {
    let mut func = cold_loop();
    let (load, call) = (find(&func, Opcode::Load), find(&func, Opcode::Call));
    func.set_srcloc(load, SourceLoc::new(77));
    func.debug_tags.set(call, [ir::DebugTag::User(5)]);
    func.collect_debug_info();
    let start = ValueLabelStart { from: ir::RelSourceLoc::new(0), label: ValueLabel::from_u32(9) };
    func.dfg.values_labels.as_mut().unwrap().insert(ir::Value::from_u32(4), ValueLabelAssignments::Starts(vec![start]));

    passes().run(&mut func);
    assert_eq!(func.dfg.display_inst(load).to_string().split_once(" = ").unwrap().1, "load.f64 user3 v0+8");
    assert_eq!((func.srcloc(load), func.debug_tags.get(call)), (SourceLoc::new(77), &[ir::DebugTag::User(5)][..]));
    let mut context = Context::for_function(func);
    let code = context.compile(&*support::isa("", support::AVX2), &mut ControlPlane::default()).unwrap();
    assert!(!code.value_labels_ranges[&ValueLabel::from_u32(9)].is_empty());
}

#[test]
fn a_slot_that_a_debug_tag_names_stays() {
    let mut func = function(
        "function %f(i32) { ss0 = explicit_slot 4 fn0 = %g()\nblock0(v0: i32): v1 = stack_addr.i64 ss0\nstore v0, v1\ncall fn0()\nreturn }",
    );
    let call = find(&func, Opcode::Call);
    func.debug_tags.set(call, [ir::DebugTag::StackSlot(ir::StackSlot::from_u32(0))]);
    assert!(!passes().run(&mut func).changed());
}

#[test]
fn branches_that_share_a_table_are_edited_apart() {
    let mut func = function(
        "function %f(i32, i64) -> i64 {
        block0(v0: i32, v1: i64): v9 = bitcast.f64 v1\n brif v1, block1, block2
        block1: br_table v0, block3(v1, v9), [block4]
        block2: br_table v0, block3(v1, v9), [block4]
        block3(v2: i64, v3: f64): return v2
        block4: v4 = iconst.i64 0\n return v4 }",
    );
    let branches: Vec<_> = func.layout.blocks().filter_map(|block| func.layout.last_inst(block)).collect();
    assert!(matches!(func.dfg.insts[branches[1]], InstructionData::BranchTable { .. }));
    func.dfg.insts[branches[2]] = func.dfg.insts[branches[1]];
    let report = passes().run(&mut func);
    assert!(report.changed() && report.fault().is_none(), "{report}");
}

#[test]
fn a_gap_among_the_constants_is_no_panic() {
    let mut func = function(
        "function %f() -> i32x4 { const1 = 0x00000000000000000000000000000001\nblock0: v0 = vconst.i32x4 const1\nv1 = iadd v0, v0\nreturn v1 }",
    );
    passes().run(&mut func);
    assert_eq!(support::constants::returned_constants(&func), Some(vec![2]));
}

#[test]
fn read_only_data_is_found_by_symbol_and_by_address() {
    let mut passes = passes();
    passes.add_read_only(ReadOnlyData::symbol(UserExternalName::new(1, 7), [1, 2, 3, 4]));
    passes.add_read_only(ReadOnlyData::at_address(0x1000, [5, 6]));
    let mut func = function(
        "function %f() -> i16, i8 { fn0 = u1:7()\ngv0 = symbol userextname0
        block0: v0 = symbol_value.i64 gv0\nv1 = load.i16 v0+2\nv2 = iconst.i64 0x1000\nv3 = load.i8 v2+1\nreturn v1, v3 }",
    );
    passes.run(&mut func);
    assert_eq!(support::constants::returned_constants(&func), Some(vec![0x0403, 6]));
}

#[test]
fn a_lane_out_of_range_is_an_error() {
    let func = function("function %f(i32x4) { block0(v0: i32x4): v1 = vconst.i32x4 [0 0 0 0]\nreturn }");
    let declare = |value, lane| {
        UndefLanes::new().declare(&func, ir::Value::from_u32(value), &[lane]).map_err(|error| error.to_string())
    };
    assert_eq!(declare(1, 3), Ok(()));
    assert_eq!(declare(1, 4), Err("undefined lane 4 is out of range: i32x4 has lanes 0 to 3".to_owned()));
    assert!(declare(0, 0).is_err() && declare(99, 0).is_err());
}

#[test]
fn several_targets_get_only_what_suits_all() {
    let text = "function %f(i32x4) -> i32x4 { block0(v0: i32x4): v1 = iconst.i32 24\nv2 = iconst.i32 8
        v3 = ishl v0, v1\nv4 = ushr v0, v2\nv5 = bor v3, v4\nreturn v5 }";
    assert!(passes().run(&mut function(text)).changed());
    for other in [support::SSE2, "riscv64 has_v"] {
        assert!(!passes().also_for(&*support::isa("", other)).run(&mut function(text)).changed());
    }
}

#[test]
fn a_function_without_a_body_is_left_alone() {
    assert!(!PassManager::new(&*support::isa("", support::SSE2)).run(&mut Function::new()).changed());
}

#[test]
fn no_block_gets_more_parameters_than_cranelift_can_number() {
    const FULL: usize = 1 << 16;
    let list = |item: &dyn Fn(usize) -> String| (10..10 + FULL).map(item).collect::<Vec<_>>().join(", ");
    let mut func = function(&format!(
        "function %f(i8) -> i8 {{\nss0 = explicit_slot 1\nblock0(v0: i8):\nv1 = stack_addr.i64 ss0\nstore v0, v1
        jump block1({})\nblock1({}):\nv2 = load.i8 v1\nv3 = iadd v2, v10\nstore v3, v1
        brif v3, block1({}), block2\nblock2:\nreturn v3\n}}",
        list(&|_| "v0".to_owned()),
        list(&|number| format!("v{number}: i8")),
        list(&|_| "v3".to_owned()),
    ));
    PassManager::new(&*support::isa("", support::AVX2)).only([Pass::Slots]).run(&mut func);
    assert!(func.layout.blocks().all(|block| func.dfg.num_block_params(block) <= FULL));
}

#[test]
fn removing_unreachable_code_is_not_credited_to_freeze() {
    let report = passes().run(&mut function("function %f() {\nblock0:\nreturn\nblock1:\nreturn\n}"));
    let credited: Vec<_> = report.passes().iter().filter(|pass| pass.rewrites > 0).map(|pass| pass.name).collect();
    assert_eq!(credited, ["sweep"]);
}

#[test]
fn a_rewrite_limit_stops_at_each_step_in_turn() {
    let isa = support::isa("", support::AVX2);
    let input = support::parse(include_str!("../benches/kernels/nanbox_guard.clif")).remove(0);
    let all = PassManager::new(&*isa).run(&mut input.clone()).steps();
    assert!(all > 1);
    for limit in 0..=all {
        let report = PassManager::new(&*isa).rewrite_limit(limit).verify_each(true).run(&mut input.clone());
        assert_eq!((report.steps(), report.last_step().is_some(), report.fault()), (limit, limit > 0, None));
    }
}

/// A long sum, in which only dead code is left for the passes.
fn plain_arithmetic(tail: &str) -> Function {
    let sums: String = (10..110).map(|value| format!("v{value} = imul v{}, v0\n", value - 1)).collect();
    function(&format!("function %f(i64) -> i64 {{\nblock0(v0: i64):\nv8 = ineg v0\nv9 = bnot v0\n{sums}{tail}\n}}"))
}

#[test]
fn a_function_that_promises_nothing_is_left_alone_with_a_remark() {
    let input = plain_arithmetic("return v109");
    let mut func = input.clone();
    let report = passes().explain(true).run(&mut func);
    assert!(!report.changed() && func == input);
    let [remark] = report.remarks() else { panic!("{:?}", report.remarks()) };
    assert!(remark.pass == "triage" && remark.text.contains("the code outside loops"), "{remark:?}");

    assert!(passes().everywhere(true).run(&mut input.clone()).changed());
    assert!(passes().only([Pass::Sweep]).run(&mut input.clone()).changed());
    assert!(!passes().everywhere(false).only([Pass::Sweep]).run(&mut input.clone()).changed());
}

#[test]
fn one_small_loop_that_promises_a_gain_brings_the_passes() {
    let mut func = plain_arithmetic(
        "jump block1(v109)\nblock1(v1: i64):\nv2 = bitcast.f64 v1\nv3 = fadd v2, v2\nv4 = bitcast.i64 v3\n\
         v5 = load.i8 v0\nbrif v5, block1(v4), block2\nblock2:\nreturn v4",
    );
    assert!(passes().run(&mut func).rules().any(|(rule, count)| rule == "retype-param" && count > 0));
}

#[test]
fn a_manager_prints_its_passes() {
    let text = format!("{:?}", passes().only([Pass::Slots]).with_pass("mine", |_| 0));
    assert!(text.contains(r#"passes: ["slots", "mine"]"#), "{text}");
}

#[test]
fn triage_reads_a_function_with_gaps_in_its_numbering_or_a_long_chain_of_aliases() {
    for length in [3, 1000] {
        let chain: String = (0..length).map(|link| format!("v{} -> v{}\n", 211 + 2 * link, 209 + 2 * link)).collect();
        let mut func = plain_arithmetic(&format!("v209 -> v109\n{chain}return v{}", 209 + 2 * length));
        assert_eq!(passes().run(&mut func).changed(), length > 3);
    }
}
