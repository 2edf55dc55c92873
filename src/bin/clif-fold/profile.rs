//! `clif-fold profile`, and what the other commands say of a profile.

use crate::filetest::{self, Tally};
use crate::input::{LENIENT_SETTINGS, Source, Unit};
use crate::{output, panics};
use anyhow::{Result, ensure};
use clif_fold::{PassManager, Profile, ProfileMatch, Profiler, Report};
use std::collections::BTreeMap;
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Options {
    /// CLIF files with `; run:` or `; print:` lines; `-` is standard input
    #[arg(required_unless_present = "merge", value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Add the counts of this profile
    #[arg(long, value_name = "PROFILE")]
    merge: Vec<PathBuf>,
    /// Write the profile here, whole or not at all
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,
}

pub fn run(options: &Options) -> Result<()> {
    let (mut profile, mut tally) = (read_all(&options.merge)?, Tally::default());
    for path in &options.files {
        let source = Source::read(path)?;
        let file = source.parse(Some(&"native".parse()?), LENIENT_SETTINGS)?;
        let (isa, mut passes) = (&file.isas[0], PassManager::new(&*file.isas[0]));
        for section in &file.sections {
            let (profiler, mut functions) = (Profiler::new(), Vec::new());
            for unit in &section.units {
                let mut func = unit.func.clone();
                let hints = unit.hints.clone().reference(filetest::name_by_position(functions.len()));
                // It may compile the function on trial.
                panics::catch(|| passes.instrument(&mut func, &hints, &profiler))??;
                functions.push(func);
            }
            profile.merge(&filetest::train(section, functions, isa, &profiler, &mut tally)?);
        }
    }
    if let Some(first) = options.files.first() {
        ensure!(tally.runs > 0, "{}:1: there is no `; run:` or `; print:` line to execute", first.display());
    }
    Ok(profile.write(&options.output)?)
}

pub fn read_all(paths: &[PathBuf]) -> Result<Profile> {
    let mut profile = Profile::new();
    for path in paths {
        profile.merge(&Profile::read(path)?);
    }
    Ok(profile)
}

/// What the profile had for each function, by its place. A function that is folded for several targets counts once.
#[derive(Default)]
pub struct Matches(BTreeMap<String, ProfileMatch>);

impl Matches {
    pub fn add(&mut self, unit: &Unit<'_>, report: &Report) {
        self.0.extend(report.profile().map(|found| (unit.place.clone(), found)));
    }

    pub fn totals(&self) -> [(&'static str, usize); 4] {
        use ProfileMatch::*;
        [Counted, NeverRan, Changed, Unknown]
            .map(|kind| (kind.name(), self.0.values().filter(|&&own| own == kind).count()))
    }

    /// A profile that fits is not worth a line, unless the user has asked for figures.
    pub fn print(&self, is_asked_for: bool) {
        let [counted, never_ran, changed, unknown] = self.totals().map(|(_, count)| count);
        if changed + unknown > 0 || is_asked_for && !self.0.is_empty() {
            output::note(format_args!(
                "functions by the profile: {counted} counted, {never_ran} never ran, {changed} changed, {unknown} unknown"
            ));
        }
    }
}
