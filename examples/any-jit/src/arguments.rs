//! The command line, and what can be checked of it before anything is built.

use crate::profiling::ProfileFlags;
use anyhow::{Context, Result, ensure};
use clap::Parser;
use clif_fold::{Pass, Profile};
use regex::Regex;
use std::ffi::OsString;
use std::path::PathBuf;

/// Build a project that uses cranelift-jit or cranelift-object, and run it without and with clif-fold.
///
/// The project is built from a copy. Exits with 1 if the output differs, or if it cannot be built and compared.
#[derive(Parser)]
#[command(name = "try", bin_name = "try")]
pub struct Arguments {
    /// The project's folder, or its Cargo.toml
    pub project: PathBuf,
    /// The program's own arguments
    #[arg(last = true, value_name = "ARGS")]
    pub words: Vec<OsString>,
    /// Print one JSON object
    #[arg(long)]
    pub json: bool,
    /// Run only these passes; `none` times stock Cranelift against itself
    #[arg(long, value_name = "A,B")]
    pub passes: Option<String>,
    /// Leave these passes out
    #[arg(long, value_name = "A,B")]
    pub without: Option<String>,
    /// Run the passes even on functions that promise little
    #[arg(long)]
    pub everywhere: bool,
    /// Inline small functions before the passes
    #[arg(long)]
    pub inline: bool,
    /// Describe the runtime's helpers by this file, and compare the output without and with it
    #[arg(long, value_name = "FILE")]
    pub helpers: Option<PathBuf>,
    #[command(flatten)]
    pub profiling: ProfileFlags,
    /// Write each function's CLIF to DIR/before, and with what the passes say of it to DIR/after
    #[arg(long, value_name = "DIR")]
    pub dump: Option<PathBuf>,
    /// How often to run each side; the median ratio of adjacent runs counts
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..))]
    pub rounds: Option<u32>,
    /// The workspace member to build
    #[arg(short, long)]
    pub package: Option<String>,
    /// The binary to run, if there are several and no `default-run`
    #[arg(long, group = "program")]
    pub bin: Option<String>,
    /// The example to run, in place of a binary
    #[arg(long, group = "program")]
    pub example: Option<String>,
    /// The benchmark to run; Criterion's are compared one by one
    #[arg(long, group = "program")]
    pub bench: Option<String>,
    /// The integration test to run
    #[arg(long, group = "program")]
    pub test: Option<String>,
    /// The project's features to turn on, beside those that the program requires
    #[arg(short = 'F', long, value_name = "A,B")]
    pub features: Vec<String>,
    /// Turn the project's default features off
    #[arg(long)]
    pub no_default_features: bool,
    /// Build for this target, in place of the project's `build.target`
    #[arg(long, value_name = "TRIPLE")]
    pub target: Option<String>,
}

impl Arguments {
    pub fn check(&self) -> Result<()> {
        for name in self.passes.iter().chain(&self.without).flat_map(|names| names.split(',')) {
            if !matches!(name, "" | "none") {
                name.parse::<Pass>()?;
            }
        }
        if let Some(path) = &self.profiling.use_profile {
            Profile::read(path)?;
        }
        if let Some(path) = &self.helpers {
            std::fs::read(path).with_context(|| format!("{}: cannot read", path.display()))?;
        }
        if let Some(path) = &self.profiling.save_profile {
            let has_folder = std::path::absolute(path)?.parent().is_some_and(|folder| folder.is_dir());
            ensure!(has_folder && !path.is_dir(), "{}: cannot write a file there", path.display());
        }
        for folder in self.dump_folders() {
            std::fs::create_dir_all(&folder).with_context(|| format!("cannot make {}", folder.display()))?;
        }
        Ok(())
    }

    fn dump_folders(&self) -> impl Iterator<Item = PathBuf> {
        self.dump.iter().flat_map(|folder| ["before", "after"].map(|stage| folder.join(stage)))
    }

    /// Only files that are named as dumps are.
    pub fn remove_old_dumps(&self) -> Result<()> {
        let name_of_dump = Regex::new(r"^[0-9]{4,}-\w+\.clif$")?;
        for folder in self.dump_folders() {
            for entry in std::fs::read_dir(folder)? {
                let entry = entry?;
                if name_of_dump.is_match(&entry.file_name().to_string_lossy()) {
                    std::fs::remove_file(entry.path())?;
                }
            }
        }
        Ok(())
    }

    /// Whether the side with the passes is stock Cranelift too.
    pub fn selects_nothing(&self) -> bool {
        self.passes.as_deref() == Some("none") && !self.inline
    }
}
