//! The options that choose passes.

use crate::input::{Section, Unit};
use crate::{output, panics};
use anyhow::{Result, bail};
use clif_fold::cranelift_codegen::ir::{Function, UserFuncName};
use clif_fold::cranelift_codegen::isa::OwnedTargetIsa;
use clif_fold::{Helpers, Inliner, Pass, PassManager, Profile, Report, UnknownPass};
use std::path::PathBuf;
use std::str::FromStr;

/// Pass names with commas between them, or `none`.
#[derive(Clone, PartialEq, Default)]
pub struct PassList(pub Vec<Pass>);

impl FromStr for PassList {
    type Err = UnknownPass;

    fn from_str(names: &str) -> Result<Self, UnknownPass> {
        let names = names.split(',').map(str::trim).filter(|name| !matches!(*name, "" | "none"));
        names.map(str::parse).collect::<Result<_, _>>().map(Self)
    }
}

#[derive(clap::Args, Clone, Default)]
pub struct Selection {
    /// Run only these passes, or `none`: calls, helpers, freeze, slots, thread, constants, memory, cold-blocks, specialize,
    /// idioms, select-shuffle, lanes, split, retype, vectorize, loops, cold-calls, layout, sweep
    #[arg(long, value_name = "A,B")]
    pub passes: Vec<PassList>,
    /// Leave these passes out
    #[arg(long, value_name = "A,B")]
    pub without: Vec<PassList>,
    /// Run the passes even on functions that promise little, as `--passes` and `test` do
    #[arg(long)]
    pub everywhere: bool,
    /// Let float identity lanes change the bits of a NaN that is only moved
    #[arg(long)]
    pub relaxed_nans: bool,
    /// Inline small functions of the same file, found by their names, before the passes
    #[arg(long)]
    pub inline: bool,
    /// Go by the counts of this profile, and not by guesses; several are merged
    #[arg(long = "profile", value_name = "PROFILE")]
    profile_paths: Vec<PathBuf>,
    #[arg(skip)]
    pub profile: Option<Profile>,
    /// Read the fast paths and effects of the runtime's helpers from this CLIF file; several are merged
    #[arg(long = "helpers", value_name = "FILE")]
    helpers_paths: Vec<PathBuf>,
    #[arg(skip)]
    helpers: Vec<Helpers>,
    /// Stop rewriting each function after this many steps, and name the last, to bisect a wrong result
    #[arg(long, value_name = "N")]
    pub rewrite_limit: Option<usize>,
}

impl Selection {
    pub fn read_files(&mut self) -> Result<()> {
        self.helpers = self.helpers_paths.iter().map(Helpers::read).collect::<Result<_, _>>()?;
        if !self.profile_paths.is_empty() {
            self.profile = Some(crate::profile::read_all(&self.profile_paths)?);
        }
        Ok(())
    }

    /// For when all the inputs have been folded.
    pub fn note_unmatched_helpers(&self) {
        for (path, helpers) in self.helpers_paths.iter().zip(&self.helpers) {
            note_unmatched(&path.display().to_string(), helpers);
        }
    }

    /// The section's bodies, if they are to be inlined.
    pub fn inliner(&self, section: &Section<'_>) -> Option<Inliner> {
        let mut inliner = self.inline.then(Inliner::new)?;
        for Unit { func, .. } in &section.units {
            match &func.name {
                UserFuncName::User(name) => inliner.add(name.clone(), func),
                name => inliner.add_named(name.to_string().trim_start_matches('%'), func),
            }
        }
        Some(inliner)
    }

    /// Passes that suit all of `isas`.
    pub fn manager(&self, isas: &[OwnedTargetIsa], section: &Section<'_>) -> Result<PassManager> {
        let mut manager = isas[1..].iter().fold(PassManager::new(&*isas[0]), |manager, isa| manager.also_for(&**isa));
        let named = |lists: &[PassList]| lists.iter().flat_map(|list| list.0.clone()).collect::<Vec<_>>();
        if !self.passes.is_empty() {
            manager = manager.only(named(&self.passes));
        }
        if self.everywhere {
            manager = manager.everywhere(true);
        }
        if let Some(profile) = &self.profile {
            manager.use_profile(profile.clone());
        }
        manager = manager.rewrite_limit(self.rewrite_limit.unwrap_or(usize::MAX));
        section.read_only().into_iter().for_each(|data| manager.add_read_only(data));
        for Unit { func, .. } in &section.units {
            manager.add_target(func.name.to_string().trim_start_matches('%'), func.name.get_user().cloned());
        }
        let mut helpers = section.helpers.clone();
        self.helpers.iter().try_for_each(|other| helpers.merge(other))?;
        manager.use_helpers(helpers)?;
        Ok(named(&self.without).into_iter().fold(manager, PassManager::without).relaxed_nans(self.relaxed_nans))
    }
}

pub fn note_unmatched(file: &str, helpers: &Helpers) {
    for symbol in helpers.unmatched() {
        output::note(format_args!("{file}: no function imports the helper %{symbol}"));
    }
}

/// Runs the passes on a copy of the function, and makes sure that the result verifies.
pub fn fold(
    manager: &mut PassManager,
    inliner: Option<&Inliner>,
    unit: &Unit<'_>,
    isa: &OwnedTargetIsa,
) -> Result<(Function, Report)> {
    let mut func = unit.func.clone();
    let report = panics::hide_caught(|| match inliner {
        Some(inliner) => manager.run_inlining(&mut func, &unit.hints, inliner),
        None => manager.run_with(&mut func, &unit.hints),
    });
    if let Some(error) = report.helpers_error() {
        bail!("{error}, in {} at {}", func.name, unit.place);
    }
    if let Some(fault) = report.fault() {
        bail!("{}: {fault}", unit.place);
    }
    if let Err(errors) = clif_fold::cranelift_codegen::verify_function(&func, &**isa) {
        bail!("{}: the passes broke {}; `--verify-each` names the one at fault: {errors}", unit.place, func.name);
    }
    Ok((func, report))
}
