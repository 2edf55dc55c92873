//! Hot loops on stock Cranelift and with the passes, in one run.
//!
//! In each file, `%name` is the input and `%name_ideal` a twin that shows what the passes should reach. Name a
//! folder after `--` to use other kernels of the signature `(buffer, n) -> i64`.

#[path = "../tests/support/mod.rs"]
mod support;

use clif_fold::PassManager;
use clif_fold::cranelift_codegen::Context;
use clif_fold::cranelift_codegen::ir::Function;
use clif_fold::cranelift_codegen::isa::OwnedTargetIsa;
use cranelift_module::Module;
use std::path::{Path, PathBuf};
use std::time::Instant;
use support::native::{Buffer, Kernel};

const ITERATIONS: i64 = 100_000;
/// A tight loop's speed depends on where it falls in a cache line, so each version is tried at several places.
const PLACES: usize = 8;
const ROUNDS: usize = 20 * PLACES;

fn load(isa: &OwnedTargetIsa, func: &Function, place: usize) -> Kernel {
    let mut module = support::link::jit_module(isa.clone());
    let [padding, id] = [(); 2].map(|()| module.declare_anonymous_function(&func.signature).unwrap());
    module.define_function_bytes(padding, 64, &vec![0; 1 + 8 * place], &[]).unwrap();
    module.define_function(id, &mut Context::for_function(func.clone())).unwrap();
    module.finalize_definitions().unwrap();
    // SAFETY: kernels have this signature, and the module is never freed.
    unsafe { std::mem::transmute(Box::leak(Box::new(module)).get_finalized_function(id)) }
}

fn main() {
    let folder = std::env::args().skip(1).find(|arg| !arg.starts_with("--")).map(PathBuf::from);
    let folder = folder.unwrap_or_else(|| Path::new(env!("CARGO_MANIFEST_DIR")).join("benches/kernels"));
    let isa = support::isa("opt_level=speed", &support::host());
    println!("{:<22}{:>8}{:>8}{:>8}{:>10}", "ns per iteration", "stock", "passes", "twin", "speed-up");
    for path in support::clif_files(&folder) {
        let functions = support::parse(&std::fs::read_to_string(&path).unwrap());
        let mut folded = functions[0].clone();
        PassManager::new(&*isa).run(&mut folded);
        let versions = [&functions[0], &folded, functions.last().unwrap()];
        let kernels = versions.map(|func| (0..PLACES).map(|place| load(&isa, func, place)).collect::<Vec<_>>());
        let mut best = [f64::MAX; 3];
        for round in 0..ROUNDS {
            let outcomes: [_; 3] = std::array::from_fn(|version| {
                // Any four or eight of these bytes make a modest float.
                let mut buffer = Buffer(std::array::from_fn(|index| 0x3a + (index * 5 % 7) as u8));
                let start = Instant::now();
                // SAFETY: kernels stay inside the buffer.
                let result = unsafe { kernels[version][round % PLACES](buffer.0.as_mut_ptr(), ITERATIONS) };
                best[version] = best[version].min(start.elapsed().as_secs_f64() * 1e9 / ITERATIONS as f64);
                (result, buffer)
            });
            assert!(outcomes[0] == outcomes[1], "{} gives another result with the passes", path.display());
        }
        let name = path.file_stem().unwrap_or_default().display().to_string();
        println!("{name:<22}{:>8.2}{:>8.2}{:>8.2}{:>9.2}x", best[0], best[1], best[2], best[0] / best[1]);
    }
}
