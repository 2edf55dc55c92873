//! What the passes cost to run, beside stock `Context::compile`, on the CLIF of real programs.
//!
//! `cargo bench --bench compile_time -- DIR...` reads each DIR/before, as `examples/wasmtime/compare --dump DIR`
//! writes it, and goes by DIR/profile if there is one. With no folder, it uses the kernels. `--profile` runs the passes
//! alone, for `perf record`. With `--inline`, named functions are inlined, and the time includes keeping their bodies.

#[path = "../examples/common/ratio.rs"]
mod ratio;
#[path = "../tests/support/mod.rs"]
mod support;

use clif_fold::cranelift_codegen::Context;
use clif_fold::cranelift_codegen::control::ControlPlane;
use clif_fold::cranelift_codegen::ir::Function;
use clif_fold::cranelift_codegen::isa::TargetIsa;
use clif_fold::{Hints, Inliner, PassManager, Profile, Report};
use ratio::{Ratio, median};
use std::path::{Path, PathBuf};
use std::time::Instant;
use support::heap::{self, Counting};
use support::listing::Listing;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

const ROUNDS: usize = 7;

struct Program {
    functions: Vec<Function>,
    profile: Option<Profile>,
}

impl Program {
    fn read(folder: &Path) -> Self {
        let source = Some(folder.join("before")).filter(|before| before.is_dir()).unwrap_or(folder.to_owned());
        let texts = support::clif_files(&source).into_iter().map(|path| std::fs::read_to_string(path).unwrap());
        let profile = folder.join("profile");
        Self {
            functions: texts.flat_map(|text| support::parse(&text)).collect(),
            profile: profile.exists().then(|| Profile::read(profile).unwrap()),
        }
    }

    fn passes(&self, isa: &dyn TargetIsa) -> PassManager {
        let mut passes = PassManager::new(isa);
        if let Some(profile) = &self.profile {
            passes.use_profile(profile.clone());
        }
        passes
    }
}

/// One context and one manager serve a whole module, as they would in a compiler.
struct Compiler {
    context: Context,
    passes: Option<PassManager>,
    inliner: Option<Inliner>,
}

impl Compiler {
    fn new(program: &Program, isa: &dyn TargetIsa, with_passes: bool) -> Self {
        let mut inliner = (with_passes && has_flag("--inline")).then(Inliner::new);
        if let Some(inliner) = &mut inliner {
            program.functions.iter().for_each(|func| offer(inliner, func));
        }
        Self { context: Context::new(), passes: with_passes.then(|| program.passes(isa)), inliner }
    }

    fn run_passes(&mut self) -> Option<Report> {
        let (passes, func) = (self.passes.as_mut()?, &mut self.context.func);
        let Some(inliner) = &mut self.inliner else { return Some(passes.run(func)) };
        offer(inliner, func);
        Some(passes.run_inlining(func, &Hints::new(), inliner))
    }

    fn compile(&mut self, func: &Function, isa: &dyn TargetIsa) -> Sample {
        self.context.clear();
        self.context.func.clone_from(func);
        let start = Instant::now();
        self.run_passes();
        let passes = start.elapsed().as_secs_f64();
        let bytes = self.context.compile(isa, &mut ControlPlane::default()).unwrap().code_buffer().len();
        Sample { passes, total: start.elapsed().as_secs_f64(), bytes }
    }
}

fn offer(inliner: &mut Inliner, func: &Function) {
    inliner.add_named(func.name.to_string().trim_start_matches('%'), func);
}

fn has_flag(flag: &str) -> bool {
    std::env::args().any(|arg| arg == flag)
}

#[derive(Clone, Copy, Default)]
struct Sample {
    /// Seconds in the passes, and in those and `compile` together.
    passes: f64,
    total: f64,
    bytes: usize,
}

/// The sums over all functions in each round, for stock and for ours. The two take turns, function by function.
fn race(program: &Program, isa: &dyn TargetIsa) -> [[Sample; ROUNDS]; 2] {
    let mut compilers = [false, true].map(|with_passes| Compiler::new(program, isa, with_passes));
    let rounds: [[Sample; 2]; ROUNDS] = std::array::from_fn(|round| {
        let mut sums = [Sample::default(); 2];
        for (index, func) in program.functions.iter().enumerate() {
            let first = (round + index) % 2;
            for side in [first, 1 - first] {
                let (sample, sum) = (compilers[side].compile(func, isa), &mut sums[side]);
                sum.passes += sample.passes;
                sum.total += sample.total;
                sum.bytes += sample.bytes;
            }
        }
        sums
    });
    [0, 1].map(|side| rounds.map(|sums| sums[side]))
}

fn peak_bytes(program: &Program, isa: &dyn TargetIsa, with_passes: bool) -> f64 {
    heap::peak_of(|| {
        let mut compiler = Compiler::new(program, isa, with_passes);
        program.functions.iter().for_each(|func| _ = compiler.compile(func, isa));
    }) as f64
}

/// Instructions and table lookups, without and with the passes.
fn aarch64_counts(program: &Program) -> [[usize; 2]; 2] {
    let isa = support::isa("opt_level=speed enable_verifier=false preserve_frame_pointers", support::AARCH64);
    let (mut passes, mut counts) = (program.passes(&*isa), [[0; 2]; 2]);
    for func in &program.functions {
        let mut folded = func.clone();
        passes.run(&mut folded);
        for (count, func) in counts.iter_mut().zip([func, &folded]) {
            let listing = Listing::compile(func, &*isa).unwrap().0;
            *count = [count[0] + listing.instructions(), count[1] + listing.0.matches(" tbl ").count()];
        }
    }
    counts
}

fn main() {
    let mut folders: Vec<PathBuf> =
        std::env::args().skip(1).filter(|arg| !arg.starts_with("--")).map(PathBuf::from).collect();
    if folders.is_empty() {
        folders.push(Path::new(env!("CARGO_MANIFEST_DIR")).join("benches/kernels"));
    }
    let isa = support::isa("opt_level=speed enable_verifier=false preserve_frame_pointers", &support::host());
    println!(
        "{:<12}{:>10}{:>8}{:>20}{:>8}{:>8}{:>26}{:>16}",
        "", "stock", "passes", "total", "code", "memory", "aarch64 instructions", "tbl"
    );
    for folder in folders {
        let program = Program::read(&folder);
        if has_flag("--profile") {
            let (mut compiler, mut seconds) = (Compiler::new(&program, &*isa, true), std::collections::BTreeMap::new());
            for func in (0..20).flat_map(|_| &program.functions) {
                compiler.context.func.clone_from(func);
                for pass in compiler.run_passes().expect("it has passes").passes() {
                    *seconds.entry(pass.name).or_insert(0.0) += pass.time.as_secs_f64() / 20.0;
                }
            }
            println!("{seconds:.4?}");
            continue;
        }
        let ([stock, ours], [before, after]) = (race(&program, &*isa), aarch64_counts(&program));
        let stock_seconds = stock.map(|sample| sample.total);
        println!(
            "{:<12}{:>8.1}ms{:>7.1}%{:>20}{:>8.3}{:>8.3}{:>26}{:>16}",
            folder.file_name().unwrap_or_default().display().to_string(),
            1e3 * median(&stock_seconds),
            100.0 * Ratio::of(&ours.map(|sample| sample.passes), &stock_seconds).median,
            Ratio::of(&ours.map(|sample| sample.total), &stock_seconds),
            ours[0].bytes as f64 / stock[0].bytes as f64,
            peak_bytes(&program, &*isa, true) / peak_bytes(&program, &*isa, false),
            format!("{} -> {}", before[0], after[0]),
            format!("{} -> {}", before[1], after[1]),
        );
    }
}
