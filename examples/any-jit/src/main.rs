//! Answers "will this help my JIT?", with no edit to the JIT.

#[path = "../../../src/call_table.rs"]
mod call_table;
mod patch;
#[path = "../../common/profiling.rs"]
mod profiling;
mod project;
#[path = "../../common/ratio.rs"]
mod ratio;
mod report;
mod run;
#[path = "../../../src/whole_file.rs"]
mod whole_file;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use profiling::ProfileFlags;
use project::Project;
use report::{Comparison, Side};
use run::{Mode, Program};
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

/// Without `--rounds`, there are at least this many, and more while they are quick.
const LEAST_ROUNDS: u32 = 5;
const MOST_ROUNDS: u32 = 100;
const PATIENCE: Duration = Duration::from_secs(3);

/// Build a project that uses cranelift-jit or cranelift-object, and run it without and with clif-fold.
///
/// The project's files stay as they are. Exits with 1 if the output differs or anything fails.
#[derive(Parser)]
#[command(name = "try", bin_name = "try")]
pub struct Arguments {
    /// The project's folder, or its Cargo.toml
    project: PathBuf,
    /// The program's own arguments
    #[arg(last = true, value_name = "ARGS")]
    words: Vec<OsString>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Run only these passes
    #[arg(long, value_name = "A,B")]
    passes: Option<String>,
    /// Leave these passes out
    #[arg(long, value_name = "A,B")]
    without: Option<String>,
    /// Inline small functions before the passes
    #[arg(long)]
    inline: bool,
    /// Describe the runtime's helpers by this file, and compare the output without and with it
    #[arg(long, value_name = "FILE")]
    helpers: Option<PathBuf>,
    #[command(flatten)]
    profiling: ProfileFlags,
    /// Write each function's CLIF to DIR/before, and with the passes' remarks to DIR/after
    #[arg(long, value_name = "DIR")]
    dump: Option<PathBuf>,
    /// How often to run each side; the median ratio of adjacent runs counts
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: Option<u32>,
    /// The workspace member to build
    #[arg(short, long)]
    package: Option<String>,
    /// The binary to run, if there are several
    #[arg(long, conflicts_with = "example")]
    bin: Option<String>,
    /// The example to run, in place of a binary
    #[arg(long)]
    example: Option<String>,
    /// The project's features to turn on
    #[arg(long, value_name = "A,B")]
    features: Option<String>,
}

fn main() -> ExitCode {
    match compare(&Arguments::parse()) {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) => {
            eprintln!("try: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn compare(arguments: &Arguments) -> Result<bool> {
    for path in arguments.profiling.use_profile.iter().chain(&arguments.helpers) {
        std::fs::File::open(path).with_context(|| format!("{}: cannot read", path.display()))?;
    }
    let project = Project::open(arguments)?;
    let backends = patch::backends(&project.metadata()?)?;
    let mut patches = Vec::new();
    for backend in &backends {
        eprintln!("adding the passes to a copy of {} {}", backend.name, backend.version);
        patches.extend(backend.patch()?);
    }
    eprintln!("building {}; the first time takes several minutes", arguments.project.display());
    let program = Program { path: project.build(&patches)?, log: project.scratch.join("log"), arguments };

    if let Some(folder) = &arguments.dump {
        for stage in ["before", "after"] {
            std::fs::create_dir_all(folder.join(stage)).with_context(|| format!("cannot make {}", folder.display()))?;
        }
    }
    // A program that fails without the passes has nothing to say about them.
    eprintln!("running it once on each side, untimed");
    let reference = program.run(Mode::Stock)?;
    ensure!(
        reference.functions > 0,
        "the program defined no function through {}, and ended with {}{}",
        backends[0].name,
        reference.status,
        reference.last_words()
    );
    let mut training = None;
    let mut profile = arguments.profiling.use_profile.as_ref().map(std::path::absolute).transpose()?;
    if arguments.profiling.trains() {
        eprintln!("training");
        let path =
            std::path::absolute(arguments.profiling.save_profile.clone().unwrap_or(project.scratch.join("profile")))?;
        training = Some(program.train(&path)?);
        profile = Some(path);
    }
    let explained = program.run(Mode::Explained(profile.as_deref()))?;
    let mut modes = vec![(Side::Stock, Mode::Stock), (Side::Folded, Mode::Folded(None))];
    modes.extend(arguments.helpers.as_ref().map(|_| (Side::WithoutHelpers, Mode::WithoutHelpers)));
    modes.extend(profile.as_deref().map(|path| (Side::Profiled, Mode::Folded(Some(path)))));
    let mut comparison =
        Comparison { cranelift: backends[0].version.clone(), reference, explained, training, runs: BTreeMap::new() };

    let (start, mut last_word) = (Instant::now(), None::<Instant>);
    for round in 0..arguments.rounds.unwrap_or(MOST_ROUNDS) {
        if arguments.rounds.is_none() && round >= LEAST_ROUNDS && start.elapsed() > PATIENCE {
            break;
        }
        if last_word.is_none_or(|last| last.elapsed() > PATIENCE) {
            eprintln!("timing, round {}", round + 1);
            last_word = Some(Instant::now());
        }
        // Each side goes first in turn.
        for (side, mode) in (0..modes.len()).map(|step| modes[(round as usize + step) % modes.len()]) {
            comparison.runs.entry(side).or_default().push(program.run(mode)?);
        }
    }
    // A closed pipe is no error.
    _ = writeln!(std::io::stdout(), "{}", if arguments.json { comparison.as_json() } else { comparison.as_table() });
    Ok(comparison.agreement().is_same())
}
