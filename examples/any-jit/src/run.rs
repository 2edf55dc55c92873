//! One run of the built program, and what the hook logged in it.

use crate::Arguments;
use anyhow::{Context, Result, bail};
use std::path::PathBuf;
use std::process::{Command, ExitStatus, Stdio};
use std::time::Instant;

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Stock,
    Folded,
    /// With remarks and dumps, which take time of their own.
    Explained,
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
}

impl Program<'_> {
    pub fn run(&self, mode: Mode) -> Result<Run> {
        let Arguments { words, passes, without, inline, dump, .. } = self.arguments;
        let mut command = Command::new(&self.path);
        command.args(words).stdin(Stdio::null()).env("CLIF_FOLD_TRY_LOG", &self.log);
        if mode != Mode::Stock {
            command.env("CLIF_FOLD_TRY_ON", "1");
            command.envs(passes.iter().map(|names| ("CLIF_FOLD_TRY_PASSES", names)));
            command.envs(without.iter().map(|names| ("CLIF_FOLD_TRY_WITHOUT", names)));
            command.envs(inline.then_some(("CLIF_FOLD_TRY_INLINE", "1")));
        }
        if mode == Mode::Explained {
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
        };
        for line in std::fs::read_to_string(&self.log)?.lines() {
            match line.split_once('\t') {
                Some(("compiled", seconds)) => {
                    run.compile_seconds += seconds.parse::<f64>()?;
                    run.functions += 1;
                }
                Some(("declined", reason)) => run.refusals.push(reason.to_owned()),
                Some(("error", cause)) => bail!("{cause}"),
                _ => bail!("the log has a strange line: {line}"),
            }
        }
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
