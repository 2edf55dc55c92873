//! Each `%f` of `tests/polls` loops until a second thread sets the `i32` that it is given, whichever passes have run.
#![cfg(all(target_arch = "x86_64", target_os = "linux"))]

mod support;

use clif_fold::cranelift_codegen::ir::Function;
use clif_fold::{Hints, Inliner, Pass, PassManager};
use std::collections::HashSet;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};
use support::native::Loaded;

/// The function after all the passes, after each alone, and wherever a bisection stops.
fn variants(func: &Function, inliner: &Inliner, new_manager: impl Fn() -> PassManager) -> Vec<Function> {
    let run = |mut passes: PassManager| {
        let mut func = func.clone();
        (passes.run_inlining(&mut func, &Hints::new(), inliner).steps(), func)
    };
    let (steps, whole) = run(new_manager());
    let mut all = vec![func.clone(), whole];
    all.extend(Pass::ALL.iter().map(|&pass| run(new_manager().only([pass])).1));
    all.extend((0..steps).map(|limit| run(new_manager().rewrite_limit(limit)).1));
    let mut seen = HashSet::new();
    all.retain(|func| seen.insert(func.to_string()));
    all
}

/// The flag is set again and again, since a loop that stores to it can wipe out one write, with or without the passes.
fn ends(loaded: Loaded) -> bool {
    let words: &'static [AtomicU32; 16] = Box::leak(Box::default());
    let kernel = loaded.kernel(0);
    // SAFETY: the function takes a pointer to a few words.
    let worker = std::thread::spawn(move || unsafe { kernel(words.as_ptr().cast_mut().cast(), 0) });
    std::thread::sleep(Duration::from_millis(5));
    let start = Instant::now();
    while !worker.is_finished() {
        if start.elapsed() > Duration::from_secs(30) {
            // The worker still runs this code.
            std::mem::forget(loaded);
            return false;
        }
        words[0].store(1, Ordering::Relaxed);
    }
    true
}

#[test]
fn a_second_thread_can_end_each_loop() {
    let isa = support::isa("opt_level=speed", &support::host());
    let paths = support::clif_files(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/polls").as_ref());
    assert!(paths.len() >= 10);
    for path in paths {
        let mut callees = support::parse(&std::fs::read_to_string(&path).unwrap());
        let (func, mut inliner) = (callees.pop().unwrap(), Inliner::new());
        callees.iter().for_each(|callee| inliner.add_named(&callee.name.to_string()[1..], callee));
        for variant in variants(&func, &inliner, || PassManager::new(&*isa).everywhere(true)) {
            let functions = [&variant].into_iter().chain(&callees).cloned().collect();
            assert!(ends(Loaded::new(&*isa, functions).unwrap()), "{} never ends as\n{variant}", path.display());
        }
    }
}
