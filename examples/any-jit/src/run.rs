//! One run of the built program, and what the hook logged in it.

use crate::arguments::Arguments;
use crate::call_table::CallTable;
use crate::cargo::empty_folder;
use crate::patch::JIT;
use crate::program::Kind;
use crate::project::{Built, Project};
use crate::samples::{Label, Samples};
use crate::{criterion, whole_file};
use anyhow::{Context, Result, bail, ensure};
use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, Receiver, TryRecvError};
use std::time::{Duration, Instant};
use std::{fmt, fs, thread};
use wait_timeout::ChildExt;

/// Sampling goes on until it has so many samples, or has taken so long.
const ENOUGH_SAMPLES: usize = 1000;
const SAMPLING_TIME: Duration = Duration::from_secs(4);
const FEWEST_SAMPLES: usize = 30;
/// A process that the program has left behind may go on printing for so long.
const LAST_OUTPUT: Duration = Duration::from_secs(1);

/// The error of a program that gives too few samples.
#[derive(Debug)]
pub struct TooShort;

impl fmt::Display for TooShort {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the program is too short")
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Mode<'a> {
    Stock,
    /// With the passes and any helpers file, and perhaps a profile.
    Folded(Option<&'a Path>),
    /// The same with remarks and dumps, which take time of their own.
    Explained(Option<&'a Path>),
    /// With the passes alone.
    WithoutHelpers,
    /// With counters. Each process leaves its profile in this folder.
    Training(&'a Path),
}

pub struct Runner<'a> {
    pub built: Built,
    /// A run that takes longer is stopped.
    pub limit: Option<Duration>,
    pub project: &'a Project<'a>,
    pub arguments: &'a Arguments,
}

/// What the passes say of a function's hottest region.
pub struct Region {
    pub lines: Vec<String>,
    pub remedy: Option<String>,
}

#[derive(Default)]
pub struct Run {
    pub status: ExitStatus,
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
    /// Whether a process that it left behind might have printed more.
    pub is_cut_short: bool,
    /// The whole process, and the part of that in which it defined functions.
    pub seconds: f64,
    pub compile_seconds: f64,
    /// The seconds for one iteration of each of Criterion's.
    pub benchmarks: BTreeMap<String, f64>,
    pub functions: usize,
    /// Those of them that went into object files.
    pub in_objects: usize,
    pub regions: BTreeMap<Label, Region>,
    pub refusals: Vec<String>,
    /// How many functions the profile had counts for, and so on.
    pub matches: BTreeMap<String, usize>,
    /// The helpers of the file that no function has imported.
    pub unmatched: Option<Vec<String>>,
    pub calls: CallTable,
}

impl Runner<'_> {
    fn log(&self) -> PathBuf {
        self.project.scratch.join("log")
    }

    fn criterion_home(&self) -> PathBuf {
        self.project.scratch.join("criterion")
    }

    /// The program with its own arguments, as Cargo would start it.
    fn plain_command(&self) -> Result<Command> {
        let (words, kind) = (&self.arguments.words, self.project.program.kind);
        let mut command = Command::new(&self.built.executable);
        command.envs(self.project.environment(&self.built)?).stdin(Stdio::null());
        if !matches!(kind, Kind::Binary | Kind::Example) {
            command.current_dir(self.project.package_folder());
        }
        match kind {
            Kind::Binary | Kind::Example => {}
            Kind::Benchmark => _ = command.arg("--bench"),
            Kind::Criterion => {
                empty_folder(&self.criterion_home())?;
                command.arg("--bench").args(criterion::flags(words)).env("CRITERION_HOME", self.criterion_home());
            }
            // Threads would print their results in any order.
            Kind::Test => _ = command.env("RUST_TEST_THREADS", "1"),
        }
        command.args(words);
        Ok(command)
    }

    fn command(&self, mode: Mode<'_>, round: u32) -> Result<Command> {
        let Arguments { passes, without, everywhere, inline, dump, helpers, .. } = self.arguments;
        let mut command = self.plain_command()?;
        fs::write(self.log(), "")?;
        command.env("CLIF_FOLD_TRY_LOG", self.log()).env("CLIF_FOLD_TRY_ROUND", round.to_string());
        if mode == Mode::Stock || mode == Mode::Folded(None) && self.arguments.selects_nothing() {
            return Ok(command);
        }
        command.env("CLIF_FOLD_TRY_ON", "1");
        command.envs(passes.iter().map(|names| ("CLIF_FOLD_TRY_PASSES", names)));
        command.envs(without.iter().map(|names| ("CLIF_FOLD_TRY_WITHOUT", names)));
        command.envs(everywhere.then_some(("CLIF_FOLD_TRY_EVERYWHERE", "1")));
        command.envs(inline.then_some(("CLIF_FOLD_TRY_INLINE", "1")));
        match mode {
            Mode::Folded(Some(profile)) | Mode::Explained(Some(profile)) => {
                _ = command.env("CLIF_FOLD_TRY_PROFILE", profile)
            }
            Mode::Training(folder) => _ = command.env("CLIF_FOLD_TRY_TRAIN", folder),
            _ => {}
        }
        if let (Mode::Folded(_) | Mode::Explained(_), Some(path)) = (mode, helpers) {
            command.env("CLIF_FOLD_TRY_HELPERS", std::path::absolute(path)?);
        }
        if let Mode::Explained(_) = mode {
            command.env("CLIF_FOLD_TRY_EXPLAIN", "1");
            if let Some(folder) = dump {
                command.env("CLIF_FOLD_TRY_DUMP", folder.canonicalize()?);
            }
        }
        Ok(command)
    }

    /// `None` if it has to be stopped.
    fn wait_for(&self, mut command: Command) -> Result<Option<Run>> {
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
        let start = Instant::now();
        let mut child = command.spawn().with_context(|| format!("cannot run {}", self.built.executable.display()))?;
        let pipes = [read_aside(child.stdout.take()), read_aside(child.stderr.take())];
        let status = match self.limit {
            Some(limit) => child.wait_timeout(limit)?,
            None => Some(child.wait()?),
        };
        let Some(status) = status else {
            child.kill()?;
            child.wait()?;
            return Ok(None);
        };
        let (seconds, deadline) = (start.elapsed().as_secs_f64(), Instant::now() + LAST_OUTPUT);
        let [stdout, stderr] = pipes.each_ref().map(|pipe| collect_until(pipe, deadline));
        let is_cut_short = pipes[0].try_recv() != Err(TryRecvError::Disconnected);
        Ok(Some(Run { seconds, status, stdout, stderr, is_cut_short, ..Run::default() }))
    }

    /// The `round` decides where the code is placed.
    pub fn run(&self, mode: Mode<'_>, round: u32) -> Result<Run> {
        let mut run = self.wait_for(self.command(mode, round)?)?.with_context(|| {
            let (side, advice) = match mode {
                Mode::Stock => ("without", ""),
                _ => ("with", "; find the cause by leaving out passes with --without, and any helpers file"),
            };
            format!(
                "{side} the passes, the program has not ended after {:.0?}, which is many times its first run. It has been \
                 stopped, but not any processes that it started{advice}",
                self.limit.unwrap_or_default()
            )
        })?;
        match self.project.program.kind {
            Kind::Criterion => {
                run.benchmarks = criterion::estimates(&self.criterion_home())?;
                // It prints no result, and any number of lines on outliers.
                run.stdout.clear();
            }
            // This time is rounded so coarsely that it may differ only with the passes.
            Kind::Test => {
                let text = String::from_utf8_lossy(&run.stdout);
                run.stdout = text.rsplit_once("; finished in ").map_or(&*text, |(results, _)| results).into();
            }
            _ => {}
        }
        fs::read_to_string(self.log())?.lines().try_for_each(|line| run.read_line(line))?;
        // One of these is the second run.
        let is_cached = matches!(mode, Mode::Training(_) | Mode::Explained(_)) && run.functions == 0;
        ensure!(
            !is_cached || !run.status.success(),
            "the program compiled nothing in its second run, so the passes cannot be compared; turn off its cache"
        );
        Ok(run)
    }

    /// Runs it with counters, and writes the profile to `path`.
    pub fn train(&self, path: &Path) -> Result<Run> {
        let folder = self.project.scratch.join("profiles");
        empty_folder(&folder)?;
        let run = self.run(Mode::Training(&folder), 0)?;
        // Profiles that are joined are one profile.
        let mut text = String::new();
        for entry in fs::read_dir(&folder)? {
            text += &fs::read_to_string(entry?.path())?;
        }
        ensure!(
            !text.is_empty(),
            "the program left no profile, which it writes in `exit`; it ended with {}",
            run.status
        );
        let is_kept = self.arguments.profiling.save_profile.is_some() && path.exists();
        ensure!(
            run.status.success() || !is_kept,
            "the training run ended with {}, so {} is left as it is{}",
            run.status,
            path.display(),
            run.last_words()
        );
        whole_file::write(path, &text).with_context(|| format!("{}: cannot write", path.display()))?;
        Ok(run)
    }

    /// Runs it with the sampler. `model` is a run of that mode without.
    pub fn sample(&self, mode: Mode<'_>, model: &Run) -> Result<Samples> {
        ensure!(cfg!(target_os = "linux"), "sampling needs Linux");
        let folder = self.project.scratch.join("samples");
        let (start, mut samples, mut round) = (Instant::now(), Samples::default(), 0);
        while round == 0 || samples.total() < ENOUGH_SAMPLES && start.elapsed() < SAMPLING_TIME {
            empty_folder(&folder)?;
            let mut command = self.command(mode, round)?;
            command.env("CLIF_FOLD_TRY_SAMPLES", &folder);
            // The unwinder has a lock, which the program may hold when a sample is due.
            let Run { status, .. } = self.wait_for(command)?.context("the program hangs when it is sampled")?;
            ensure!(status == model.status, "the program ends with {status} when it is sampled");
            let texts = fs::read_dir(&folder)?.map(|entry| fs::read_to_string(entry?.path()));
            samples.add_run(&texts.collect::<io::Result<Vec<_>>>()?)?;
            round += 1;
        }
        ensure!(samples.total() >= FEWEST_SAMPLES, TooShort);
        Ok(samples)
    }
}

fn read_aside(pipe: Option<impl Read + Send + 'static>) -> Receiver<Vec<u8>> {
    let (mut pipe, (sender, receiver)) = (BufReader::new(pipe.expect("it is piped")), mpsc::channel());
    thread::spawn(move || {
        while let Ok(bytes @ [_, ..]) = pipe.fill_buf() {
            let count = bytes.len();
            _ = sender.send(bytes.to_vec());
            pipe.consume(count);
        }
    });
    receiver
}

fn collect_until(pipe: &Receiver<Vec<u8>>, deadline: Instant) -> Vec<u8> {
    let mut all = Vec::new();
    while let Ok(bytes) = pipe.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
        all.extend(bytes);
    }
    all
}

impl Run {
    pub fn writes_objects(&self) -> bool {
        self.in_objects > 0
    }

    pub fn has_jit_code(&self) -> bool {
        self.functions > self.in_objects
    }

    fn read_line(&mut self, line: &str) -> Result<()> {
        match Vec::from_iter(line.split('\t'))[..] {
            ["compiled", seconds, backend] => {
                self.in_objects += usize::from(backend != JIT);
                self.compile_seconds += seconds.parse::<f64>()?;
                self.functions += 1;
            }
            ["declined", ref reason @ ..] => self.refusals.push(reason.join("\t")),
            ["profile", found] => *self.matches.entry(found.to_owned()).or_default() += 1,
            ["unmatched", ref symbols @ ..] => {
                let all =
                    || symbols.iter().filter(|symbol| !symbol.is_empty()).map(|&symbol| symbol.to_owned()).collect();
                self.unmatched.get_or_insert_with(all).retain(|symbol| symbols.contains(&symbol.as_str()));
            }
            ["call", count, callee, site] => self.calls.add(callee, site.to_owned(), count.parse()?),
            ["region", symbol, size, remedy, ref lines @ ..] => {
                let lines = lines.iter().map(|&line| line.to_owned()).collect();
                let remedy = (!remedy.is_empty()).then(|| remedy.to_owned());
                self.regions.insert((symbol.to_owned(), size.parse()?), Region { lines, remedy });
            }
            ["error", ref cause @ ..] => bail!("{}", cause.join("\t")),
            _ => bail!("the log has a strange line: {line}"),
        }
        Ok(())
    }

    /// The end of standard error before any backtrace, on lines of its own.
    pub fn last_words(&self) -> String {
        const LINES: usize = 5;
        let text = String::from_utf8_lossy(&self.stderr);
        let lines: Vec<&str> = text.lines().take_while(|&line| line != "stack backtrace:").collect();
        lines[lines.len().saturating_sub(LINES)..].iter().map(|line| format!("\n  {line}")).collect()
    }
}
