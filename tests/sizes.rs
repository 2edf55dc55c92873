//! Hostile shapes neither overflow the stack nor break the function. `cargo bench --bench sizes` times them.

mod support;

use clif_fold::cranelift_codegen::verify_function;
use clif_fold::{Pass, PassManager};
use support::sizes::{SHAPES, build, manager, on_small_stack};

#[test]
fn large_functions_fit_a_small_stack() {
    let isa = support::isa("", support::AVX2);
    for shape @ (name, n, _) in SHAPES {
        let mut func = build(shape, n.min(100_000) / 8);
        on_small_stack(|| manager(&*isa).everywhere(true).run(&mut func));
        assert_eq!(verify_function(&func, &*isa), Ok(()), "{name}");
    }
}

#[test]
fn eight_times_the_function_is_at_most_sixteen_times_the_work() {
    let isa = support::isa("", support::AVX2);
    for shape @ (name, n, _) in SHAPES {
        for everywhere in [true, false] {
            let mut passes = manager(&*isa).everywhere(everywhere);
            let [small, large] = [64, 8].map(|part| passes.run(&mut build(shape, n.min(100_000) / part)));
            let factor = if large.passes().iter().any(|pass| pass.reached_limit) { 32 } else { 16 };
            // A work limit is in proportion to the function, but the small one may be far from its own.
            let (small, large) = (small.work(), large.work());
            assert!(large <= small * factor && (small > 0 || !everywhere), "{name}: {small} steps became {large}");
        }
    }
}

#[test]
fn no_shape_grows_more_than_threefold() {
    let isa = support::isa("", support::AVX2);
    for shape @ (name, _, _) in SHAPES {
        for n in [100, 300, 1000] {
            let mut func = build(shape, n);
            let before = func.to_string().len();
            manager(&*isa).everywhere(true).run(&mut func);
            let after = func.to_string().len();
            assert!(after <= 3 * before, "{name}, at {n}: {before} bytes of text became {after}");
        }
    }
}

#[test]
fn past_the_work_limit_a_pass_says_so() {
    let (isa, shape) =
        (support::isa("", support::AVX2), SHAPES.into_iter().find(|shape| shape.0.contains("slot")).unwrap());
    let mut func = build(shape, 2000);
    let report = PassManager::new(&*isa).only([Pass::Slots]).explain(true).run(&mut func);
    assert!(report.changed() && report.passes()[0].reached_limit);
    assert!(report.remarks().iter().any(|remark| !remark.applied && remark.text.contains("work limit")));
    assert_eq!(verify_function(&func, &*isa), Ok(()));
}

#[test]
fn a_loop_is_not_copied_if_a_merge_would_need_too_many_parameters() {
    fn crowded(n: usize) -> String {
        let loads: String = (0..n).map(|i| format!("v{} = load.i8 v0+{i}\n", 100 + i)).collect();
        let stores: String = (0..n).map(|i| format!("store v{}, v0+{}\n", 100 + i, i + 1)).collect();
        format!(
            "v10 = iconst.i64 0xfff9_0000_0000_0000\njump block1(v1)\nblock1(v11: i64):\n{loads}
            v12 = icmp ult v11, v10\nbrif v12, block2, block3
            block2:\nv13 = bitcast.f64 v11\nv14 = fadd v13, v13\nv15 = bitcast.i64 v14\njump block6(v15)
            block3:\ncall fn0()\njump block6(v1)
            block6(v17: i64):\nv18 = icmp ult v17, v10\nbrif v18, block7, block8
            block7:\nv19 = bitcast.f64 v17\nv20 = fadd v19, v19\nv21 = bitcast.i64 v20\njump block4(v21)
            block8:\ncall fn0()\njump block4(v1)
            block4(v16: i64):\n{stores}brif v3, block1(v16), block5\nblock5:\nreturn v16\n"
        )
    }
    let isa = support::isa("", support::AVX2);
    let is_copied = |n| {
        let mut func = build(("crowded merge", n, crowded), n);
        let report = PassManager::new(&*isa).only([Pass::ColdBlocks, Pass::Specialize]).run(&mut func);
        report.rules().any(|(rule, count)| rule == "fast-copy" && count > 0)
    };
    assert!(is_copied(10) && !is_copied(66_000));
}
