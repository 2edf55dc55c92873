//! Generated programs, without and with the passes. docs/testing.md describes the oracles.

mod support;

use std::ops::Range;
use support::differential::{Harness, Tally};
use support::generator::programs::program;
use support::generator::runtime_calls::calling_program;
use support::generator::{Program, Recipe};
use support::programs::Checker;

fn check(recipe: fn(u64) -> Recipe, seeds: impl Iterator<Item = u64>, exhaustive: bool, most_failures: usize) -> Tally {
    let mut harness = Harness::new(exhaustive);
    let failures = seeds.filter_map(|seed| harness.check_and_shrink(&recipe(seed)).err());
    let failures: Vec<String> = failures.take(most_failures).map(|error| format!("{error:#}")).collect();
    assert!(failures.is_empty(), "{}", failures.join("\n\n"));
    harness.tally
}

fn check_whole_programs(generate: fn(u64) -> Program, seeds: impl Iterator<Item = u64>, most_failures: usize) -> Tally {
    let (checker, mut tally) = (Checker::new(), Tally::default());
    let failures = seeds.filter_map(|seed| checker.check(generate, seed, &mut tally).err());
    let failures: Vec<String> = failures.take(most_failures).map(|error| format!("{error:#}")).collect();
    assert!(failures.is_empty(), "{}", failures.join("\n\n"));
    tally
}

fn seeds(default: u64) -> Range<u64> {
    let number = |name, default| std::env::var(name).map_or(default, |text| text.parse().expect(name));
    let first = number("FUZZ_SEED", 0);
    first..first + number("FUZZ_PROGRAMS", default)
}

#[test]
#[cfg_attr(not(all(target_arch = "x86_64", target_os = "linux")), ignore = "traps are caught on x86-64 Linux only")]
fn results_are_equal_and_every_rule_fires() {
    // The packages for other versions of Cranelift build it unoptimised, and run fewer.
    let programs = if cfg!(feature = "cli") { 4000 } else { 2000 };
    let whole_programs = std::thread::spawn(move || {
        let [whole, calling] =
            [program, calling_program].map(|generate| check_whole_programs(generate, 0..programs / 4, 1));
        [whole, calling, check(Recipe::of_loops, 0..programs / 2, false, 1)]
    });
    let mut tally = check(Recipe::new, 0..programs, false, 1);
    whole_programs
        .join()
        .unwrap()
        .into_iter()
        .flat_map(|tally| tally.0)
        .for_each(|(name, count)| tally.add(&name, count));
    let Tally(counts) = tally;
    assert!(counts["runs of whole programs that returned"] > programs as usize, "{counts:#?}");
    assert!(4 * counts["side exits in the sample that were taken"] > counts["side exits in the sample"], "{counts:#?}");
    assert!(counts["executed"] > programs as usize * 4 / 5, "{counts:#?}");
    assert_eq!(counts.contains_key("executed on Pulley"), cfg!(feature = "cli"));
    let silent: Vec<_> = counts.iter().filter(|(_, count)| **count == 0).collect();
    assert!(silent.is_empty(), "these never happened, so they are untested: {silent:?}");
}

#[test]
#[cfg_attr(not(all(target_arch = "x86_64", target_os = "linux")), ignore = "traps are caught on x86-64 Linux only")]
fn what_compiled_still_compiles_on_every_target() {
    check(Recipe::of_loops, 10_000..10_060, true, 1);
    let Tally(counts) = check(Recipe::new, 10_000..10_120, true, 1);
    let least = if cfg!(feature = "cli") { 2500 } else { 1800 };
    assert!(counts["compiled for another machine or setting"] > least, "{counts:#?}");
}

#[cfg(feature = "cli")]
fn emulate(architecture: &str, recipe: fn(u64) -> Recipe) {
    const BATCH: u64 = 500;
    let (seeds, mut compared) = (seeds(3 * BATCH), 0);
    for start in seeds.clone().step_by(BATCH as usize) {
        compared += support::emulated::check(architecture, recipe, start..seeds.end.min(start + BATCH))
            .unwrap_or_else(|error| panic!("{error:#}"));
    }
    println!("{compared} programs agree on {architecture}");
    assert!(2 * compared > seeds.count(), "most programs should compile");
}

#[cfg(feature = "cli")]
#[test]
#[ignore = "needs gcc-aarch64-linux-gnu and qemu-user"]
fn emulated_aarch64() {
    emulate("aarch64", Recipe::new);
}

#[cfg(feature = "cli")]
#[test]
#[ignore = "needs gcc-aarch64-linux-gnu and qemu-user"]
fn emulated_loops() {
    emulate("aarch64", Recipe::of_loops);
}

#[cfg(feature = "cli")]
#[test]
#[ignore = "needs gcc-s390x-linux-gnu and qemu-user"]
fn emulated_s390x() {
    emulate("s390x", Recipe::new);
}

#[test]
#[ignore = "takes long; FUZZ_SEED and FUZZ_PROGRAMS choose the programs"]
fn long_run() {
    run_long("programs", |seeds| check(Recipe::new, seeds, false, 8));
}

#[test]
#[ignore = "takes long; FUZZ_SEED and FUZZ_PROGRAMS choose the programs"]
fn many_counted_loops() {
    run_long("programs", |seeds| check(Recipe::of_loops, seeds, false, 8));
}

#[test]
#[ignore = "takes long; FUZZ_SEED and FUZZ_PROGRAMS choose the programs"]
fn many_whole_programs() {
    run_long("whole programs", |seeds| check_whole_programs(program, seeds, 8));
}

#[test]
#[ignore = "takes long; FUZZ_SEED and FUZZ_PROGRAMS choose the programs"]
fn many_programs_with_helpers() {
    run_long("whole programs", |seeds| check_whole_programs(calling_program, seeds, 8));
}

fn run_long(counted_as: &str, check: fn(&mut dyn Iterator<Item = u64>) -> Tally) {
    #[cfg(feature = "cli")]
    let _ = env_logger::try_init();
    let (seeds, threads) = (seeds(100_000), std::thread::available_parallelism().map_or(1, usize::from));
    let mut total = Tally::default();
    std::thread::scope(|scope| {
        let share = |thread| seeds.clone().filter(move |seed| (seed / 64) as usize % threads == thread);
        let workers: Vec<_> = (0..threads).map(|thread| scope.spawn(move || check(&mut share(thread)))).collect();
        workers
            .into_iter()
            .flat_map(|worker| worker.join().unwrap().0)
            .for_each(|(name, count)| total.add(&name, count));
    });
    total.0.iter().for_each(|(name, count)| println!("{count:>10}  {name}"));
    assert_eq!(total.0[counted_as], seeds.count());
}
