//! Answers "will this help my JIT?", with no edit to the JIT.

mod advice;
mod agreement;
mod arguments;
#[path = "../../../src/call_table.rs"]
mod call_table;
mod cargo;
mod comparison;
mod criterion;
mod json;
mod mirror;
mod noise;
mod patch;
#[path = "../../common/profiling.rs"]
mod profiling;
mod program;
mod project;
#[path = "../../common/ratio.rs"]
mod ratio;
mod report;
mod run;
mod samples;
mod vendor;
#[path = "../../../src/whole_file.rs"]
mod whole_file;

use anyhow::{Result, anyhow, ensure};
use arguments::Arguments;
use clap::Parser;
use clif_fold::Helpers;
use comparison::{Comparison, Side};
use patch::{Backend, JIT};
use program::Kind;
use project::{Built, Project};
use run::{Mode, Run, Runner};
use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;
use std::process::ExitCode;
use std::time::{Duration, Instant};

/// Without `--rounds`, there are at least this many, and more while they are quick.
const LEAST_ROUNDS: u32 = 12;
const MOST_ROUNDS: u32 = 100;
const PATIENCE: Duration = Duration::from_secs(10);
/// A run is taken to hang when it has exceeded that by so many times the first run.
const LONGEST_RUN: f64 = 20.0;
const SILENCE: Duration = Duration::from_secs(3);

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

/// Says whether no difference was found in the output.
fn compare(arguments: &Arguments) -> Result<bool> {
    arguments.check()?;
    let _turn = wait_for_turn()?;
    let mut project = Project::open(arguments)?;
    let dependencies = project.dependencies()?;
    let backends = patch::backends(&dependencies)?;
    let built = build(&project, &backends, arguments)?;
    project.program.recognise_criterion(&built.executable)?;
    let mut runner = Runner { built, limit: None, project: &project, arguments };

    eprintln!("running it once on each side, untimed");
    let reference = runner.run(Mode::Stock, 0)?;
    let ending = format!("and ended with {}{}", reference.status, reference.last_words());
    ensure!(reference.functions > 0, "the program defined no function through {}, {ending}", backends[0].name);
    ensure!(
        project.program.kind != Kind::Criterion || !reference.benchmarks.is_empty(),
        "Criterion timed nothing, {ending}"
    );
    runner.limit = Some(PATIENCE + Duration::from_secs_f64(LONGEST_RUN * reference.seconds));
    let mut training = None;
    let mut profile = arguments.profiling.use_profile.as_ref().map(std::path::absolute).transpose()?;
    if arguments.profiling.trains() {
        eprintln!("training");
        let path =
            std::path::absolute(arguments.profiling.save_profile.clone().unwrap_or(project.scratch.join("profile")))?;
        training = Some(runner.train(&path)?);
        profile = Some(path);
    }
    arguments.remove_old_dumps()?;
    let explained = runner.run(Mode::Explained(profile.as_deref()), 0)?;
    eprintln!("sampling");
    let samples = if reference.has_jit_code() {
        runner.sample(Mode::Folded(profile.as_deref()), &explained)
    } else {
        Err(anyhow!("only a JIT's code can be sampled"))
    };

    let mut modes = vec![(Side::Stock, Mode::Stock), (Side::Folded, Mode::Folded(None))];
    modes.extend(arguments.helpers.as_ref().map(|_| (Side::WithoutHelpers, Mode::WithoutHelpers)));
    modes.extend(profile.as_deref().map(|path| (Side::Profiled, Mode::Folded(Some(path)))));
    let comparison = Comparison {
        arguments,
        cranelift: backends[0].version.to_string(),
        has_passes: dependencies.iter().flat_map(|package| &package.targets).any(|target| target.name == "clif_fold"),
        runs: time(&runner, &modes, &reference)?,
        reference,
        explained,
        training,
        samples,
    };
    let text = if arguments.json { json::report(&comparison).to_string() } else { report::report(&comparison) };
    // A closed pipe is no error.
    _ = writeln!(std::io::stdout(), "{text}");
    Ok(comparison.agreement().is_same() != Some(false))
}

/// Two runs would share their files, and spoil each other's timings.
fn wait_for_turn() -> Result<File> {
    std::fs::create_dir_all(cargo::work())?;
    let file = File::create(cargo::work().join("lock"))?;
    if file.try_lock().is_err() {
        eprintln!("waiting for another `try` to end");
        file.lock()?;
    }
    Ok(file)
}

fn build(project: &Project<'_>, backends: &[Backend], arguments: &Arguments) -> Result<Built> {
    ensure!(
        backends[0].name == JIT || !arguments.profiling.trains(),
        "only a JIT can be trained: an object file would hold this process's counters"
    );
    match arguments.helpers.as_ref().map(Helpers::read) {
        Some(Err(error)) if backends[0].has_our_syntax() => return Err(error.into()),
        Some(Err(error)) => eprintln!("warning: unless Cranelift {} reads it otherwise, {error}", backends[0].version),
        _ => {}
    }
    let mut patches = Vec::new();
    for backend in backends {
        eprintln!("adding the passes to a copy of {} {}", backend.name, backend.version);
        patches.extend(backend.patch()?);
        if let Some(vendored) = &project.vendored {
            vendor::complete(vendored, project, backend)?;
        }
    }
    let program = &project.program;
    eprintln!("building {} {}; the first time takes several minutes", program.kind.flag(), program.target.name);
    project.build(&patches)
}

fn time(runner: &Runner<'_>, modes: &[(Side, Mode<'_>)], reference: &Run) -> Result<BTreeMap<Side, Vec<Run>>> {
    let (rounds, mut runs) = (runner.arguments.rounds, BTreeMap::<Side, Vec<Run>>::new());
    let (start, mut last_word) = (Instant::now(), None::<Instant>);
    for round in 0..rounds.unwrap_or(MOST_ROUNDS) {
        if rounds.is_none() && round >= LEAST_ROUNDS && start.elapsed() > PATIENCE {
            break;
        }
        if last_word.is_none_or(|last| last.elapsed() > SILENCE) {
            let seconds = reference.seconds * modes.len() as f64;
            eprintln!("timing, round {}; each takes about {:.1?}", round + 1, Duration::from_secs_f64(seconds));
            last_word = Some(Instant::now());
        }
        // Each side goes first in turn.
        for (side, mode) in (0..modes.len()).map(|step| modes[(round as usize + step) % modes.len()]) {
            let run = runner.run(mode, round)?;
            ensure!(
                side != Side::Stock || run.status == reference.status,
                "the program must do the same each time, but without the passes it ends with {} and then with {}{}",
                reference.status,
                run.status,
                run.last_words()
            );
            runs.entry(side).or_default().push(run);
        }
    }
    Ok(runs)
}
