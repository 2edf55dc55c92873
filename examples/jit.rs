//! A small dynamically typed language, compiled without and with the passes.
//!
//! Its values are NaN-boxed in 64-bit integers, so stock Cranelift moves each float to a float register and back
//! round every operation. The tiered version counts first, and compiles again with that profile.
//! Run it with `cargo demo`, or name a program file after `--`.

#[path = "jit/boxed.rs"]
mod boxed;
#[path = "jit/compiler.rs"]
mod compiler;
#[path = "../src/bin/clif-fold/hot_loop.rs"]
mod hot_loop;
#[path = "jit/machine_code.rs"]
mod machine_code;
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
use machine_code::{Tier, compile};
use ratio::{Ratio, median};
use std::time::{Duration, Instant};
use tiered::Tiered;

const HEADLINE: (&str, i32) = (include_str!("jit/programs/sum.txt"), 100_000);
const PROGRAMS: [(&str, &str, i32); 7] = [
    ("n-body", include_str!("jit/programs/n_body.txt"), 10_000),
    ("spectral-norm", include_str!("jit/programs/spectral_norm.txt"), 150),
    ("mandelbrot", include_str!("jit/programs/mandelbrot.txt"), 150),
    ("prefix-sums", include_str!("jit/programs/prefix_sums.txt"), 10_000),
    ("mixed-types", include_str!("jit/programs/mixed_types.txt"), 3_000),
    ("fibonacci", include_str!("jit/programs/fibonacci.txt"), 28),
    ("particles", include_str!("jit/programs/particles.txt"), 5_000),
];
const VERSIONS: usize = 5;
const ROUNDS: usize = 30;
const HEADLINE_ROUNDS: usize = 1000;

struct Race {
    /// Without and with the passes.
    inner_loops: [String; 2],
    /// Boxed on stock Cranelift, with the passes, and with inlining too; with plain `f64`, the passes and inlining; and boxed,
    /// tiering up.
    seconds: [Vec<f64>; VERSIONS],
    result: f64,
}

impl Race {
    fn run(source: &str, n: i32, rounds: usize) -> Result<Self> {
        let program = parser::parse(source)?;
        let versions = [
            compile::<boxed::Boxed>(&program, Tier::Stock)?,
            compile::<boxed::Boxed>(&program, Tier::Guessed)?,
            compile::<boxed::Boxed>(&program, Tier::Inlined)?,
            compile::<plain::Plain>(&program, Tier::Inlined)?,
        ];
        let mut tiered = Tiered::new(&program)?;
        let (mut seconds, mut results) = (<[Vec<f64>; VERSIONS]>::default(), [0.0; VERSIONS]);
        for index in (0..rounds).flat_map(|_| 0..VERSIONS) {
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
        Ok(Self { inner_loops: [0, 1].map(|index| versions[index].inner_loop()), seconds, result: results[0] })
    }

    fn speedup(&self) -> Ratio {
        Ratio::of(&self.seconds[0], &self.seconds[1])
    }

    fn times(&self) -> [Duration; VERSIONS] {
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
    println!("Inner loop without the passes:\n{}\n", race.inner_loops[0]);
    println!("Inner loop with the passes:\n{}\n", race.inner_loops[1]);
    println!("The results are equal: {}", race.result);
    println!("Speed-up: {}, from {:.2?} to {:.2?}", race.speedup(), race.times()[0], race.times()[1]);
    if path.is_some() {
        return Ok(());
    }

    println!(
        "\n{:<15}{:>10}{:>11}{:>20}{:>15}{:>9}  equal result",
        "Whole programs", "stock", "plain f64", "gain", "with inlining", "tiered"
    );
    let mut products = [1.0; 3];
    for (name, source, n) in PROGRAMS {
        let race = Race::run(source, n, ROUNDS)?;
        let [stock, _, _, plain, _] = race.times();
        let [gain, inlined, tiered] = [1, 2, 4].map(|version| Ratio::of(&race.seconds[0], &race.seconds[version]));
        products = [products[0] * gain.median, products[1] * inlined.median, products[2] * tiered.median];
        let (inlined, tiered, result) = (inlined.median, tiered.median, race.result);
        println!("{name:<15}{stock:>10.2?}{plain:>11.2?}{gain:>20}{inlined:>14.2}x{tiered:>8.2}x  {result}");
    }
    let [gain, inlined, tiered] = products.map(|product: f64| product.powf(1.0 / PROGRAMS.len() as f64));
    println!("{:<36}{gain:>7.2}x{inlined:>26.2}x{tiered:>8.2}x", "geometric mean");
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
        assert_eq!(result(PROGRAMS[5].1, 20), 6765.0);
        assert_eq!(result(HEADLINE.0, 1000), 500.0);
    }

    #[test]
    fn particles_fall_as_they_do_in_rust() {
        let (mut particles, mut total): (Vec<(f64, f64)>, f64) = ((1..=50).map(|i| (i.into(), 0.0)).collect(), 0.0);
        for index in (0..200).flat_map(|_| 0..50) {
            let (height, speed) = &mut particles[index];
            *speed -= 9.75 / 128.0;
            *height += *speed / 128.0;
            if *height < 0.0 {
                (*height, *speed) = (-*height, -*speed);
            }
            total = total + *height + (0.5 * *speed * *speed + 9.75 * *height);
        }
        assert_eq!(result(PROGRAMS[6].1, 200), total);
    }

    #[test]
    fn a_field_is_found_in_a_record_of_another_shape() {
        let source = "record A(x, y); record B(y, z, x);
            fn grow(r) { r.x = r.x + r.y; return r.x; }
            let a = A(1, 2); let b = B(0.5, 0, 4.0); let s = 0;
            for i in 0..n { s = grow(a) + grow(b); }
            return s;";
        assert_eq!(result(source, 10), 21.0 + 9.0);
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
