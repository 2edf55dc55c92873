//! How the passes' time and memory grow when a hostile function grows tenfold, on a 2 MiB stack.

#[path = "../tests/support/mod.rs"]
mod support;

use std::time::Instant;
use support::heap::{self, Counting};
use support::sizes::{SHAPES, Shape, build, on_small_stack};

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// Seconds, bytes, and the passes that reached their work limit.
fn measure(shape: Shape, n: usize) -> (f64, f64, Vec<&'static str>) {
    let (isa, original) = (support::isa("", support::AVX2), build(shape, n));
    let runs = (0..5).map(|_| {
        let (mut func, mut limited, mut seconds) = (original.clone(), Vec::new(), 0.0);
        let bytes = heap::peak_of(|| {
            let start = Instant::now();
            let report = support::sizes::manager(&*isa).everywhere(true).run(&mut func);
            seconds = start.elapsed().as_secs_f64();
            limited.extend(report.passes().iter().filter(|pass| pass.reached_limit).map(|pass| pass.name));
        });
        (seconds, bytes as f64, limited)
    });
    runs.min_by(|a, b| a.0.total_cmp(&b.0)).unwrap()
}

fn main() {
    let filter = std::env::args().skip(1).find(|arg| !arg.starts_with("--")).unwrap_or_default();
    println!("{:<30}{:>9}{:>10}{:>8}{:>10}{:>8}  work limit", "", "n", "time", "growth", "memory", "growth");
    for shape @ (name, n, _) in SHAPES.into_iter().filter(|shape| shape.0.contains(&filter)) {
        let (small, large) = on_small_stack(|| (measure(shape, n / 10), measure(shape, n)));
        let (time, memory) = (large.0 / small.0, large.1 / small.1);
        println!(
            "{name:<30}{n:>9}{:>8.0}ms{time:>7.1}x{:>7.1}MiB{memory:>7.1}x  {}",
            1e3 * large.0,
            large.1 / 1048576.0,
            large.2.join(", ")
        );
    }
}
