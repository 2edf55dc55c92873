//! Compiles a module without and with the passes, runs both in turn, and compares them.

#[path = "../../common/ratio.rs"]
mod ratio;
mod session;
mod side;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use clif_fold::Pass;
use ratio::{Ratio, median};
use serde_json::json;
use session::Settings;
use side::{Job, Side};
use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

/// Without `--rounds`, there are at least this many, and more while they are quick.
const LEAST_ROUNDS: u32 = 9;
const PATIENCE: Duration = Duration::from_secs(2);

/// Run a WebAssembly module on Wasmtime without and with clif-fold. Exits with 1 if the results differ.
#[derive(Parser)]
#[command(name = "compare", bin_name = "compare")]
struct Arguments {
    /// A .wasm or .wat file
    module: PathBuf,
    /// The function to call, then its arguments; with --wasi, the command's arguments
    #[arg(value_name = "EXPORT ARG", required_unless_present = "wasi", allow_negative_numbers = true)]
    words: Vec<String>,
    /// Run a WASI command, and compare its output and exit code
    #[arg(long)]
    wasi: bool,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Run only these passes
    #[arg(long, value_delimiter = ',', value_name = "A,B")]
    passes: Option<Vec<Pass>>,
    /// Leave these passes out
    #[arg(long, value_delimiter = ',', value_name = "A,B")]
    without: Vec<Pass>,
    /// Turn on Wasmtime's own inlining, on both sides
    #[arg(long)]
    inline: bool,
    /// Turn Cranelift's verifier on, and run it after each pass too
    #[arg(long)]
    verify: bool,
    /// Run the passes even on functions that promise little
    #[arg(long)]
    everywhere: bool,
    /// Write each function's CLIF to DIR/before and DIR/after
    #[arg(long, value_name = "DIR")]
    dump: Option<PathBuf>,
    /// Name the compiled functions for `perf record`
    #[arg(long)]
    perfmap: bool,
    /// How often to run each side; the median ratio of adjacent runs counts
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: Option<u32>,
}

fn main() -> ExitCode {
    match compare(&Arguments::parse()) {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) => {
            eprintln!("compare: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn compare(arguments: &Arguments) -> Result<bool> {
    let Arguments { module, words, verify, .. } = arguments;
    let bytes = std::fs::read(module).with_context(|| format!("cannot read {}", module.display()))?;
    let chosen = arguments.passes.as_deref().unwrap_or(Pass::ALL).iter().copied();
    let passes = chosen.filter(|pass| !arguments.without.contains(pass)).collect();
    let stock =
        Settings { verify: *verify, inline: arguments.inline, everywhere: arguments.everywhere, ..Settings::default() };
    let settings = [stock.clone(), Settings { passes, ..stock }];
    if let Some(folder) = &arguments.dump {
        eprintln!("writing CLIF to {}", folder.display());
        ["before", "after"].iter().try_for_each(|stage| std::fs::create_dir_all(folder.join(stage)))?;
        Side::compile(&bytes, Settings { dump: Some(folder.clone()), ..settings[1].clone() }, false)?;
    }

    eprintln!("compiling {} without and with the passes", module.display());
    let start = Instant::now();
    let compile = |side: usize| {
        Side::compile(&bytes, settings[side].clone(), arguments.perfmap).with_context(|| module.display().to_string())
    };
    let mut sides = [compile(0)?, compile(1)?];
    for _ in (1..LEAST_ROUNDS).take_while(|_| start.elapsed() < PATIENCE) {
        for (index, side) in sides.iter_mut().enumerate() {
            side.compile_seconds.extend(compile(index)?.compile_seconds);
        }
    }
    ensure!(sides[1].totals.functions > 0, "the passes never ran: the module has no function, or the patch is unused");

    let job = if arguments.wasi { Job::Command(words) } else { Job::Export(&words[0], &words[1..]) };
    let (start, mut last_word, mut same, mut rounds) = (Instant::now(), Instant::now(), true, 0);
    while arguments
        .rounds
        .map_or(rounds < LEAST_ROUNDS || start.elapsed() < PATIENCE && rounds < 1000, |wanted| rounds < wanted)
    {
        if rounds == 0 || last_word.elapsed() > PATIENCE {
            eprintln!("running, round {}", rounds + 1);
            last_word = Instant::now();
        }
        // Each side goes first in every other round.
        let first = rounds as usize % 2;
        sides[first].run(&job)?;
        sides[1 - first].run(&job)?;
        same &= sides[0].result == sides[1].result;
        rounds += 1;
    }
    let text = if arguments.json { as_json(&sides, same, rounds) } else { as_table(&sides, same) };
    // A closed pipe is no error.
    _ = writeln!(std::io::stdout(), "{text}");
    Ok(same)
}

fn speedup([stock, ours]: &[Side; 2]) -> Ratio {
    Ratio::of(&stock.run_seconds, &ours.run_seconds)
}

fn compile_ratio([stock, ours]: &[Side; 2]) -> Ratio {
    Ratio::of(&ours.compile_seconds, &stock.compile_seconds)
}

fn as_json(sides: &[Side; 2], same: bool, rounds: u32) -> String {
    let [stock, ours] = sides.each_ref().map(|side| {
        json!({
            "compile_seconds": median(&side.compile_seconds),
            "code_bytes": side.code_size(),
            "run_seconds": median(&side.run_seconds),
            "result": side.result.to_string(),
        })
    });
    let passes = sides[1]
        .totals
        .passes
        .iter()
        .map(|(name, rewrites, time)| json!({ "name": name, "rewrites": rewrites, "seconds": time.as_secs_f64() }));
    let passes: Vec<_> = passes.collect();
    let speedup = speedup(sides);
    let report = json!({
        "version": 1,
        "same": same,
        "speedup": speedup.median,
        "spread": [speedup.low, speedup.high],
        "compile_ratio": compile_ratio(sides).median,
        "rounds": rounds,
        "stock": stock,
        "ours": ours,
        "passes": passes,
    });
    report.to_string()
}

fn as_table(sides: &[Side; 2], same: bool) -> String {
    let row = |name: &str, cell: &dyn Fn(&Side) -> String| {
        format!("{name:<14}{:>20}{:>20}", cell(&sides[0]), cell(&sides[1]))
    };
    let mut lines = vec![
        format!("{:<14}{:>20}{:>20}", "", "stock", "with the passes"),
        row("compile time", &|side| format!("{:.2?}", Duration::from_secs_f64(median(&side.compile_seconds)))),
        row("code size", &|side| format!("{} B", side.code_size())),
        row("run time", &|side| format!("{:.2?}", Duration::from_secs_f64(median(&side.run_seconds)))),
        row("result", &|side| format!(" {}", side.result)),
        String::new(),
    ];
    let passes = sides[1].totals.passes.iter();
    lines.extend(passes.map(|(name, rewrites, time)| format!("{name:<15}{rewrites:>8} rewrites {time:>10.1?}")));
    lines.push(format!("\ncompile time {}", compile_ratio(sides)));
    lines.push(format!("the results {}; speed-up {}", if same { "agree" } else { "DIFFER" }, speedup(sides)));
    lines.join("\n")
}
