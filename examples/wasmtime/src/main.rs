//! Compiles a module without and with the passes, runs both in turn, and compares them.

#[path = "../../common/profiling.rs"]
mod profiling;
#[path = "../../common/ratio.rs"]
mod ratio;
mod session;
mod side;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use clif_fold::{Pass, Profile, Profiler};
use profiling::{ProfileFlags, describe_matches};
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

/// The sides, in order. The last two are there only with a profile, and with training.
const STOCK: usize = 0;
const FOLDED: usize = 1;
const PROFILED: usize = 2;
const COUNTING: usize = 3;
const HEADINGS: [&str; 4] = ["stock", "with the passes", "and the profile", "counting"];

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
    #[command(flatten)]
    profiling: ProfileFlags,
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
    let mut settings = vec![stock.clone(), Settings { passes, ..stock.clone() }];
    let compile = |settings: &Settings| {
        Side::compile(&bytes, settings.clone(), arguments.perfmap).with_context(|| module.display().to_string())
    };
    let job = if arguments.wasi { Job::Command(words) } else { Job::Export(&words[0], &words[1..]) };
    let (mut profile, mut counting) = (arguments.profiling.use_profile.as_ref().map(Profile::read).transpose()?, None);
    if arguments.profiling.trains() {
        eprintln!("training");
        let profiler = Profiler::new();
        let side = counting.insert(compile(&Settings { profiler: Some(profiler.clone()), ..stock })?);
        side.name_functions(&profiler);
        side.run(&job)?;
        side.run_seconds.clear();
        let trained = profile.insert(profiler.profile());
        arguments.profiling.save_profile.iter().try_for_each(|path| trained.write(path))?;
    }
    if profile.is_some() {
        settings.push(Settings { profile, ..settings[FOLDED].clone() });
    }
    if let Some(folder) = &arguments.dump {
        eprintln!("writing CLIF to {}", folder.display());
        ["before", "after"].iter().try_for_each(|stage| std::fs::create_dir_all(folder.join(stage)))?;
        let dumping = Settings { dump: Some(folder.clone()), ..settings[settings.len() - 1].clone() };
        Side::compile(&bytes, dumping, false).with_context(|| module.display().to_string())?;
    }

    eprintln!("compiling {} without and with the passes", module.display());
    let start = Instant::now();
    let mut sides = settings.iter().map(compile).collect::<Result<Vec<_>>>()?;
    for _ in (1..LEAST_ROUNDS).take_while(|_| start.elapsed() < PATIENCE) {
        for (side, settings) in sides.iter_mut().zip(&settings) {
            side.compile_seconds.extend(compile(settings)?.compile_seconds);
        }
    }
    ensure!(
        sides[FOLDED].totals.functions > 0,
        "the passes never ran: the module has no function, or the patch is unused"
    );
    sides.extend(counting);

    let (start, mut last_word, mut same, mut rounds) = (Instant::now(), Instant::now(), true, 0);
    while arguments
        .rounds
        .map_or(rounds < LEAST_ROUNDS || start.elapsed() < PATIENCE && rounds < 1000, |wanted| rounds < wanted)
    {
        if rounds == 0 || last_word.elapsed() > PATIENCE {
            eprintln!("running, round {}", rounds + 1);
            last_word = Instant::now();
        }
        // Each side goes first in turn.
        for step in 0..sides.len() {
            let side = (rounds as usize + step) % sides.len();
            sides[side].run(&job)?;
        }
        same &= sides.iter().all(|side| side.result == sides[STOCK].result);
        rounds += 1;
    }
    let text = if arguments.json { as_json(&sides, same, rounds) } else { as_table(&sides, same) };
    // A closed pipe is no error.
    _ = writeln!(std::io::stdout(), "{text}");
    Ok(same)
}

fn speedup(sides: &[Side], side: usize) -> Ratio {
    Ratio::of(&sides[STOCK].run_seconds, &sides[side].run_seconds)
}

fn compile_ratio(sides: &[Side], side: usize) -> Ratio {
    Ratio::of(&sides[side].compile_seconds, &sides[STOCK].compile_seconds)
}

/// How much longer the code with counters takes, if there is any.
fn counting_ratio(sides: &[Side]) -> Option<Ratio> {
    Some(Ratio::of(&sides.get(COUNTING)?.run_seconds, &sides[STOCK].run_seconds))
}

fn as_json(sides: &[Side], same: bool, rounds: u32) -> String {
    let figures = |side: &Side| {
        json!({
            "compile_seconds": median(&side.compile_seconds),
            "code_bytes": side.code_size(),
            "run_seconds": median(&side.run_seconds),
            "result": side.result.to_string(),
        })
    };
    let passes = |side: &Side| -> Vec<_> {
        let passes = side.totals.passes.iter();
        passes
            .map(|(name, rewrites, time)| json!({ "name": name, "rewrites": rewrites, "seconds": time.as_secs_f64() }))
            .collect()
    };
    let gain = speedup(sides, FOLDED);
    let mut report = json!({
        "version": 1,
        "same": same,
        "speedup": gain.median,
        "spread": [gain.low, gain.high],
        "compile_ratio": compile_ratio(sides, FOLDED).median,
        "rounds": rounds,
        "stock": figures(&sides[STOCK]),
        "ours": figures(&sides[FOLDED]),
        "passes": passes(&sides[FOLDED]),
    });
    if let Some(profiled) = sides.get(PROFILED) {
        let gain = speedup(sides, PROFILED);
        report["profiled"] = figures(profiled);
        report["profile"] = json!({
            "speedup": gain.median,
            "spread": [gain.low, gain.high],
            "compile_ratio": compile_ratio(sides, PROFILED).median,
            "counting_ratio": counting_ratio(sides).map(|ratio| ratio.median),
            "functions": profiled.totals.matches,
            "passes": passes(profiled),
        });
    }
    report.to_string()
}

fn as_table(sides: &[Side], same: bool) -> String {
    let row = |name: &str, cell: &dyn Fn(&Side) -> String| {
        format!("{name:<14}{}", String::from_iter(sides.iter().map(|side| format!("{:>20}", cell(side)))))
    };
    let headings = HEADINGS[..sides.len()].iter().map(|heading| format!("{heading:>20}"));
    let mut lines = vec![
        format!("{:<14}{}", "", String::from_iter(headings)),
        row("compile time", &|side| format!("{:.2?}", Duration::from_secs_f64(median(&side.compile_seconds)))),
        row("code size", &|side| format!("{} B", side.code_size())),
        row("run time", &|side| format!("{:.2?}", Duration::from_secs_f64(median(&side.run_seconds)))),
        row("result", &|side| format!(" {}", side.result)),
        String::new(),
    ];
    let passes = sides[FOLDED].totals.passes.iter();
    lines.extend(passes.map(|(name, rewrites, time)| format!("{name:<15}{rewrites:>8} rewrites {time:>10.1?}")));
    lines.push(format!("\ncompile time {}", compile_ratio(sides, FOLDED)));
    lines.push(format!("the results {}; speed-up {}", if same { "agree" } else { "DIFFER" }, speedup(sides, FOLDED)));
    lines.extend(counting_ratio(sides).map(|ratio| format!("with counters, the run takes {ratio}")));
    if let Some(profiled) = sides.get(PROFILED) {
        lines.push(describe_matches(&profiled.totals.matches));
        let (cost, gain) = (compile_ratio(sides, PROFILED), speedup(sides, PROFILED));
        lines.push(format!("with the profile, compile time {cost}; speed-up {gain}"));
    }
    lines.join("\n")
}
