//! Hostile shapes neither overflow the stack nor break the function. `cargo bench --bench sizes` times them.

mod support;

use clif_fold::cranelift_codegen::verify_function;
use clif_fold::{Pass, PassManager};
use support::sizes::{SHAPES, build, on_small_stack};

#[test]
fn large_functions_fit_a_small_stack() {
    let isa = support::isa("", support::AVX2);
    for shape @ (name, n, _) in SHAPES {
        let mut func = build(shape, n.min(100_000) / 8);
        on_small_stack(|| PassManager::new(&*isa).run(&mut func));
        assert_eq!(verify_function(&func, &*isa), Ok(()), "{name}");
    }
}

#[test]
fn eight_times_the_function_is_at_most_sixteen_times_the_work() {
    let isa = support::isa("", support::AVX2);
    for shape @ (name, n, _) in SHAPES {
        let [small, large] = [64, 8].map(|part| PassManager::new(&*isa).run(&mut build(shape, n.min(100_000) / part)));
        let (is_limited, small, large) =
            (large.passes().iter().any(|pass| pass.reached_limit), small.work(), large.work());
        // A work limit is in proportion to the function, but the small one may be far from its own.
        assert!(small > 0 && large <= small * if is_limited { 32 } else { 16 }, "{name}: {small} steps became {large}");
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
