//! What the passes cost to run, beside stock `Context::compile`, on the CLIF of real programs.
//!
//! `cargo bench --bench compile_time -- DIR...` reads each DIR/before, as `examples/wasmtime/compare --dump DIR`
//! writes it. With no folder, it uses the kernels. `--profile` runs the passes alone, for `perf record`.

#[path = "../tests/support/mod.rs"]
mod support;

use clif_fold::PassManager;
use clif_fold::cranelift_codegen::Context;
use clif_fold::cranelift_codegen::control::ControlPlane;
use clif_fold::cranelift_codegen::ir::Function;
use clif_fold::cranelift_codegen::isa::TargetIsa;
use std::array::from_fn;
use std::path::{Path, PathBuf};
use std::time::Instant;
use support::heap::{self, Counting};
use support::listing::Listing;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

const ROUNDS: usize = 4;

/// One context and one manager serve a whole module, as they would in a compiler.
struct Compiler {
    context: Context,
    passes: Option<PassManager>,
}

impl Compiler {
    fn new(isa: &dyn TargetIsa, with_passes: bool) -> Self {
        Self { context: Context::new(), passes: with_passes.then(|| PassManager::new(isa)) }
    }

    /// Seconds in the passes, seconds in `compile`, and bytes of code.
    fn compile(&mut self, func: &Function, isa: &dyn TargetIsa) -> [f64; 3] {
        self.context.clear();
        self.context.func.clone_from(func);
        let start = Instant::now();
        self.passes.as_mut().map(|passes| passes.run(&mut self.context.func));
        let middle = Instant::now();
        let bytes = self.context.compile(isa, &mut ControlPlane::default()).unwrap().code_buffer().len();
        [(middle - start).as_secs_f64(), middle.elapsed().as_secs_f64(), bytes as f64]
    }
}

/// The sums of each function's least figures, for stock and for ours. The two take turns, function by function.
fn race(functions: &[Function], isa: &dyn TargetIsa) -> [[f64; 3]; 2] {
    let mut compilers = [false, true].map(|with_passes| Compiler::new(isa, with_passes));
    let mut least = vec![[[f64::MAX; 3]; 2]; functions.len()];
    for round in 0..ROUNDS {
        for (func, least) in functions.iter().zip(&mut least) {
            for side in [round % 2, 1 - round % 2] {
                let figures = compilers[side].compile(func, isa);
                least[side] = from_fn(|index| least[side][index].min(figures[index]));
            }
        }
    }
    from_fn(|side| from_fn(|index| least.iter().map(|figures| figures[side][index]).sum()))
}

fn peak_bytes(functions: &[Function], isa: &dyn TargetIsa, with_passes: bool) -> f64 {
    heap::peak_of(|| {
        let mut compiler = Compiler::new(isa, with_passes);
        functions.iter().for_each(|func| _ = compiler.compile(func, isa));
    }) as f64
}

/// Instructions and table lookups, without and with the passes.
fn aarch64_counts(functions: &[Function]) -> [[usize; 2]; 2] {
    let isa = support::isa("opt_level=speed enable_verifier=false preserve_frame_pointers", support::AARCH64);
    let (mut passes, mut counts) = (PassManager::new(&*isa), [[0; 2]; 2]);
    for func in functions {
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
        "{:<12}{:>10}{:>8}{:>8}{:>8}{:>8}{:>26}{:>16}",
        "", "stock", "passes", "total", "code", "memory", "aarch64 instructions", "tbl"
    );
    for folder in folders {
        let source = Some(folder.join("before")).filter(|before| before.is_dir()).unwrap_or(folder.clone());
        let texts = support::clif_files(&source).into_iter().map(|path| std::fs::read_to_string(path).unwrap());
        let functions: Vec<Function> = texts.flat_map(|text| support::parse(&text)).collect();
        if std::env::args().any(|arg| arg == "--profile") {
            let (mut passes, mut seconds) = (PassManager::new(&*isa), std::collections::BTreeMap::new());
            for report in (0..20).flat_map(|_| &functions).map(|func| passes.run(&mut func.clone())) {
                report
                    .passes()
                    .iter()
                    .for_each(|pass| *seconds.entry(pass.name).or_insert(0.0) += pass.time.as_secs_f64() / 20.0);
            }
            println!("{seconds:.4?}");
            continue;
        }
        let ([stock, ours], [before, after]) = (race(&functions, &*isa), aarch64_counts(&functions));
        println!(
            "{:<12}{:>8.1}ms{:>7.1}%{:>8.3}{:>8.3}{:>8.3}{:>26}{:>16}",
            folder.file_name().unwrap_or_default().display().to_string(),
            1e3 * stock[1],
            100.0 * ours[0] / stock[1],
            (ours[0] + ours[1]) / stock[1],
            ours[2] / stock[2],
            peak_bytes(&functions, &*isa, true) / peak_bytes(&functions, &*isa, false),
            format!("{} -> {}", before[0], after[0]),
            format!("{} -> {}", before[1], after[1]),
        );
    }
}
