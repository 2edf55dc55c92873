//! A small dynamically typed language, compiled without and with the passes.
//!
//! Its values are NaN-boxed in 64-bit integers, so stock Cranelift moves each float to a float register and back
//! round every operation. The tiered version counts first, and compiles again with that profile. Run it with `cargo demo`, or name a program file after `--`.

#[path = "jit/boxed.rs"]
mod boxed;
#[path = "jit/compiler.rs"]
mod compiler;
#[path = "../src/bin/clif-fold/hot_loop.rs"]
mod hot_loop;
#[path = "jit/parser.rs"]
mod parser;
#[path = "jit/plain.rs"]
mod plain;
#[path = "common/ratio.rs"]
mod ratio;
#[path = "jit/runtime.rs"]
mod runtime;
#[path = "jit/tiered.rs"]
mod tiered;

use anyhow::{Context, Result, ensure};
use compiler::{Compiled, Tier};
use ratio::{Ratio, median};
use std::time::{Duration, Instant};
use tiered::Tiered;

const HEADLINE: (&str, i32) = (include_str!("jit/programs/sum.txt"), 100_000);
const PROGRAMS: [(&str, &str, i32); 5] = [
    ("n-body", include_str!("jit/programs/n_body.txt"), 10_000),
    ("spectral-norm", include_str!("jit/programs/spectral_norm.txt"), 150),
    ("mandelbrot", include_str!("jit/programs/mandelbrot.txt"), 150),
    ("prefix-sums", include_str!("jit/programs/prefix_sums.txt"), 10_000),
    ("mixed-types", include_str!("jit/programs/mixed_types.txt"), 3_000),
];
const ROUNDS: usize = 30;
const HEADLINE_ROUNDS: usize = 1000;

struct Race {
    /// Boxed on stock Cranelift, boxed with the passes, and with plain `f64` and the passes, which is the limit.
    versions: [Compiled; 3],
    /// Theirs, and then those of the version that tiers up.
    seconds: [Vec<f64>; 4],
    result: f64,
}

impl Race {
    fn run(source: &str, n: i32, rounds: usize) -> Result<Self> {
        let program = parser::parse(source)?;
        let versions = [
            compiler::compile::<boxed::Boxed>(&program, Tier::Stock)?,
            compiler::compile::<boxed::Boxed>(&program, Tier::Guessed)?,
            compiler::compile::<plain::Plain>(&program, Tier::Guessed)?,
        ];
        let mut tiered = Tiered::new(&program)?;
        let (mut seconds, mut results) = (<[Vec<f64>; 4]>::default(), [0.0; 4]);
        for index in (0..rounds).flat_map(|_| 0..4) {
            let start = Instant::now();
            results[index] = match versions.get(index) {
                Some(version) => version.call(n),
                None => tiered.call(n)?,
            };
            seconds[index].push(start.elapsed().as_secs_f64());
        }
        ensure!(
            results.iter().all(|result| result.to_bits() == results[0].to_bits()),
            "the results differ: {results:?}"
        );
        Ok(Self { versions, seconds, result: results[0] })
    }

    fn speedup(&self) -> Ratio {
        Ratio::of(&self.seconds[0], &self.seconds[1])
    }

    fn times(&self) -> [Duration; 4] {
        self.seconds.each_ref().map(|seconds| Duration::from_secs_f64(median(seconds)))
    }
}

fn main() -> Result<()> {
    let path = std::env::args().nth(1);
    let source = path
        .as_ref()
        .map(|path| std::fs::read_to_string(path).with_context(|| format!("cannot read {path}")))
        .transpose()?;
    let source = source.as_deref().unwrap_or(HEADLINE.0);
    let n = std::env::args()
        .nth(2)
        .map_or(Ok(HEADLINE.1), |n| n.parse())
        .context("the second argument is `n`, an integer")?;
    let race = Race::run(source, n, if path.is_some() { ROUNDS } else { HEADLINE_ROUNDS })?;
    println!("{source}");
    println!("Inner loop without the passes:\n{}\n", race.versions[0].inner_loop());
    println!("Inner loop with the passes:\n{}\n", race.versions[1].inner_loop());
    println!("The results are equal: {}", race.result);
    println!("Speed-up: {}, from {:.2?} to {:.2?}", race.speedup(), race.times()[0], race.times()[1]);
    if path.is_some() {
        return Ok(());
    }

    println!(
        "\n{:<15}{:>10}{:>10}{:>10}{:>11}{:>20}{:>13}  equal result",
        "Whole programs", "stock", "passes", "tiered", "plain f64", "gain", "tiered gain"
    );
    let mut products = [1.0; 2];
    for (name, source, n) in PROGRAMS {
        let race = Race::run(source, n, ROUNDS)?;
        let [stock, ours, plain, tiered] = race.times();
        let (gain, tiered_gain) = (race.speedup(), Ratio::of(&race.seconds[0], &race.seconds[3]).median);
        println!(
            "{name:<15}{stock:>10.2?}{ours:>10.2?}{tiered:>10.2?}{plain:>11.2?}{gain:>20}{tiered_gain:>12.2}x  {}",
            race.result
        );
        products = [products[0] * gain.median, products[1] * tiered_gain];
    }
    let [gain, tiered_gain] = products.map(|product: f64| product.powf(1.0 / PROGRAMS.len() as f64));
    println!("{:<56}{gain:>7.2}x{tiered_gain:>24.2}x", "geometric mean");
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn result(source: &str, n: i32) -> f64 {
        Race::run(source, n, 2).unwrap().result
    }

    #[test]
    fn programs_give_the_published_answers() {
        assert!((result(PROGRAMS[0].1, 1000) - -0.169087605).abs() < 1e-9);
        assert!((result(PROGRAMS[1].1, 100) - 1.274219991).abs() < 1e-9);
        assert!(result(PROGRAMS[2].1, 40) > 300.0);
        assert_eq!(result(PROGRAMS[3].1, 1), 160.0);
        assert_eq!(result(PROGRAMS[4].1, 1), 82_283.875);
        assert_eq!(result(HEADLINE.0, 1000), 500.0);
    }

    #[test]
    fn a_function_is_compiled_again_once_it_is_hot() {
        let program = parser::parse(HEADLINE.0).unwrap();
        let mut tiered = Tiered::new(&program).unwrap();
        assert_eq!((tiered.call(10).unwrap(), tiered.is_counting()), (5.0, true));
        assert_eq!((tiered.call(100_000).unwrap(), tiered.is_counting()), (50_000.0, false));
        assert_eq!(tiered.call(1000).unwrap(), 500.0);
    }

    #[test]
    fn slow_paths_mix_integers_with_floats_and_overflow() {
        let source = "let x = 0.5; let k = 2000000000; for i in 0..n { x = x + i; k = k + k; } return x + k / 1024;";
        assert_eq!(result(source, 10), 45.5 + 2e9);
    }
}
