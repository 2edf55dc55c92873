//! Hot loops on stock Cranelift and with the passes, in one run.
//!
//! In each file, `%name` is the input and `%name_ideal` a twin that shows what the passes should reach. The twin is
//! given to the passes too, which must not spoil it. Functions with `_callee` in their name are only called. Name a
//! folder after `--` to use other kernels of the signature `(buffer, n) -> i64`.

#[path = "../examples/common/ratio.rs"]
mod ratio;
#[path = "../tests/support/mod.rs"]
mod support;

use clif_fold::cranelift_codegen::ir::{Function, UserFuncName};
use clif_fold::cranelift_codegen::isa::OwnedTargetIsa;
use clif_fold::{Helpers, PassManager};
use ratio::{Ratio, median};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Instant;
use support::native::Kernel;
use support::placement::{PLACES, at_each_place, best_place};

/// How long one run of a stock kernel should take, in seconds.
const RUN_TIME: f64 = 1e-4;
const ROUNDS: usize = 200;
/// Below this speed-up, a loss is more than noise.
const SLOWER: f64 = 0.95;

#[derive(Clone, PartialEq)]
#[repr(C, align(16))]
struct Memory([u8; 4096]);

/// A kernel with its callees, compiled at each place.
struct Version([Kernel; PLACES]);

impl Version {
    fn load(isa: &OwnedTargetIsa, functions: &[Function]) -> Self {
        let entry = functions.iter().position(|func| !func.name.to_string().contains("_callee")).unwrap();
        // SAFETY: kernels have this signature.
        Self(at_each_place(isa, functions, entry).map(|code| unsafe { std::mem::transmute::<*const u8, Kernel>(code) }))
    }

    /// Seconds, the result, and the memory afterwards.
    fn run(&self, place: usize, n: i64) -> (f64, i64, Memory) {
        // Any four or eight of these bytes make a modest float.
        let mut memory = Memory(std::array::from_fn(|index| 0x3a + (index * 5 % 7) as u8));
        let start = Instant::now();
        // SAFETY: kernels stay inside the buffer.
        let result = unsafe { self.0[place](memory.0.as_mut_ptr(), n) };
        (start.elapsed().as_secs_f64(), result, memory)
    }

    fn seconds(&self, place: usize, n: i64) -> f64 {
        self.run(place, n).0
    }
}

/// The input's functions, and the same with each twin in its place.
fn separate(all: &[Function]) -> [Vec<Function>; 2] {
    let inputs: Vec<Function> = all.iter().filter(|func| !func.name.to_string().ends_with("_ideal")).cloned().collect();
    let twin_of = |input: &Function| {
        let name = format!("{}_ideal", input.name);
        all.iter().find(|func| func.name.to_string() == name).unwrap_or(input).clone()
    };
    let mut twins: Vec<Function> = inputs.iter().map(twin_of).collect();
    // A twin may call a callee by either name.
    for callee in inputs.iter().filter(|input| input.name.to_string().contains("_callee")) {
        if !twins.iter().any(|twin| twin.name == callee.name) {
            twins.push(Function { name: UserFuncName::clone(&callee.name), ..twin_of(callee) });
        }
    }
    [inputs, twins]
}

fn folded(isa: &OwnedTargetIsa, helpers: &Helpers, functions: &[Function]) -> Vec<Function> {
    let mut passes = PassManager::new(&**isa);
    passes.use_helpers(helpers.clone()).unwrap();
    let mut functions = functions.to_vec();
    for func in &mut functions {
        passes.run(func);
    }
    functions
}

/// Prints one row, and says whether the passes made the input or the twin slower.
fn race(isa: &OwnedTargetIsa, path: &Path) -> bool {
    let text = std::fs::read_to_string(path).unwrap();
    let ([input, twin], helpers) = (separate(&support::parse(&text)), Helpers::from_annotations(&text, path).unwrap());
    let versions = [&input, &folded(isa, &helpers, &input), &twin, &folded(isa, &helpers, &twin)]
        .map(|set| Version::load(isa, set));
    let mut n = 16;
    while versions[0].seconds(0, n).min(versions[0].seconds(0, n)) < RUN_TIME && n < 1 << 20 {
        n *= 2;
    }
    for pair in versions.chunks(2) {
        let ((_, result, memory), (_, our_result, our_memory)) = (pair[0].run(0, n), pair[1].run(0, n));
        assert!(result == our_result && memory == our_memory, "{} gives another result", path.display());
    }
    let places = versions.each_ref().map(|version| best_place(|place| version.seconds(place, n)));
    let mut times: [Vec<f64>; 4] = Default::default();
    for _ in 0..ROUNDS {
        for index in 0..versions.len() {
            times[index].push(versions[index].seconds(places[index], n));
        }
    }
    let [stock, ours, twin, folded_twin] = &times;
    let (gain, twin_gain) = (Ratio::of(stock, ours), Ratio::of(twin, folded_twin));
    let is_slower = gain.median < SLOWER || twin_gain.median < SLOWER;
    println!(
        "{:<24}{:>9.2}{gain:>22}{:>22}{twin_gain:>22}{}",
        path.file_stem().unwrap_or_default().display(),
        1e9 * median(stock) / n as f64,
        Ratio::of(stock, twin),
        if is_slower { "  SLOWER" } else { "" }
    );
    is_slower
}

fn main() -> ExitCode {
    let folder = std::env::args().skip(1).find(|arg| !arg.starts_with("--")).map(PathBuf::from);
    let folder = folder.unwrap_or_else(|| Path::new(env!("CARGO_MANIFEST_DIR")).join("benches/kernels"));
    let isa = support::isa("opt_level=speed", &support::host());
    println!(
        "{:<24}{:>9}{:>22}{:>22}{:>22}",
        "", "stock ns", "passes over stock", "twin over stock", "passes over twin"
    );
    let slower = support::clif_files(&folder).iter().filter(|path| race(&isa, path)).count();
    if slower > 0 {
        eprintln!("the passes made {slower} kernels or twins slower");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}
