//! One run of the built program, and what the hook logged in it.

use crate::call_table::CallTable;
use crate::{Arguments, whole_file};
use anyhow::{Context, Result, bail, ensure};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::time::Instant;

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

pub struct Program<'a> {
    pub path: PathBuf,
    pub log: PathBuf,
    pub arguments: &'a Arguments,
}

pub struct Run {
    pub status: ExitStatus,
    pub stdout: Vec<u8>,
    stderr: Vec<u8>,
    /// The whole process, and the part of that in which it defined functions.
    pub seconds: f64,
    pub compile_seconds: f64,
    pub functions: usize,
    pub refusals: Vec<String>,
    /// How many functions the profile had counts for, and so on.
    pub matches: BTreeMap<String, usize>,
    /// The helpers of the file that no function has imported.
    pub unmatched: Option<Vec<String>>,
    pub calls: CallTable,
}

impl Program<'_> {
    pub fn run(&self, mode: Mode<'_>) -> Result<Run> {
        let Arguments { words, passes, without, inline, dump, helpers, .. } = self.arguments;
        let mut command = Command::new(&self.path);
        command.args(words).stdin(Stdio::null()).env("CLIF_FOLD_TRY_LOG", &self.log);
        if mode != Mode::Stock {
            command.env("CLIF_FOLD_TRY_ON", "1");
            command.envs(passes.iter().map(|names| ("CLIF_FOLD_TRY_PASSES", names)));
            command.envs(without.iter().map(|names| ("CLIF_FOLD_TRY_WITHOUT", names)));
            command.envs(inline.then_some(("CLIF_FOLD_TRY_INLINE", "1")));
        }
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

        std::fs::write(&self.log, "")?;
        let start = Instant::now();
        let output = command.output().with_context(|| format!("cannot run {}", self.path.display()))?;
        let mut run = Run {
            seconds: start.elapsed().as_secs_f64(),
            status: output.status,
            stdout: output.stdout,
            stderr: output.stderr,
            compile_seconds: 0.0,
            functions: 0,
            refusals: Vec::new(),
            matches: BTreeMap::new(),
            unmatched: None,
            calls: CallTable::default(),
        };
        for line in std::fs::read_to_string(&self.log)?.lines() {
            match line.split_once('\t') {
                Some(("compiled", seconds)) => {
                    run.compile_seconds += seconds.parse::<f64>()?;
                    run.functions += 1;
                }
                Some(("declined", reason)) => run.refusals.push(reason.to_owned()),
                Some(("profile", found)) => *run.matches.entry(found.to_owned()).or_default() += 1,
                Some(("unmatched", symbols)) => {
                    let symbols: Vec<String> = symbols.split_terminator('\t').map(str::to_owned).collect();
                    run.unmatched.get_or_insert_with(|| symbols.clone()).retain(|symbol| symbols.contains(symbol));
                }
                Some(("call", fields)) if let [count, callee, site] = fields.split('\t').collect::<Vec<_>>()[..] => {
                    run.calls.add(callee, site.to_owned(), count.parse()?);
                }
                Some(("error", cause)) => bail!("{cause}"),
                _ => bail!("the log has a strange line: {line}"),
            }
        }
        Ok(run)
    }

    /// Runs it with counters, and writes the profile to `path`.
    pub fn train(&self, path: &Path) -> Result<Run> {
        let folder = self.log.with_file_name("profiles");
        if folder.exists() {
            std::fs::remove_dir_all(&folder)?;
        }
        std::fs::create_dir(&folder)?;
        let run = self.run(Mode::Training(&folder))?;
        // Profiles that are joined are one profile.
        let mut text = String::new();
        for entry in std::fs::read_dir(&folder)? {
            text += &std::fs::read_to_string(entry?.path())?;
        }
        ensure!(
            !text.is_empty(),
            "the program left no profile, which it writes in `exit`; it ended with {}",
            run.status
        );
        whole_file::write(path, &text).with_context(|| format!("{}: cannot write", path.display()))?;
        Ok(run)
    }
}

impl Run {
    /// The end of standard error, on lines of its own.
    pub fn last_words(&self) -> String {
        const LINES: usize = 5;
        let text = String::from_utf8_lossy(&self.stderr);
        let lines: Vec<&str> = text.lines().collect();
        lines[lines.len().saturating_sub(LINES)..].iter().map(|line| format!("\n  {line}")).collect()
    }
}
