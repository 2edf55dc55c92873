//! The one loop that runs, times and verifies the passes, between the two halves of the safeguards.

use crate::host::{limits, version};
use crate::ir::{Ir, Tables};
use crate::journal::Journal;
use crate::machine::Target;
use crate::pass::PassSet;
use crate::passes::{self, Scratch};
use crate::profile::{Found, UsualTarget};
use crate::rule::Rule;
use crate::safeguards::{Broken, Reliances, frame, lowering};
use crate::schedule::{FINISH, FOLDS, INLINED, Row, When};
use crate::summary::{self, Homes, Obstacle};
use crate::transform::remove_dead_code;
use crate::unit::{Inlining, Options, RuledOut, Unit};
use crate::{BlockCounts, CallSite, Fault, Hints, Pass, PassReport, ProfileMatch, RegionSummary, triage};
use cranelift_codegen::ir::Function;
use cranelift_codegen::isa::OwnedTargetIsa;
use cranelift_codegen::settings::FlagsOrIsa;
use std::time::{Duration, Instant};

/// The name of inlining in a report.
pub(crate) const INLINE: &str = "inline";

/// What the remarks about a function that gets no pass go by.
const TRIAGE: &str = "triage";

pub(crate) type Closure = Box<dyn FnMut(&mut Function) -> usize + Send>;

/// One run of the passes on one function.
pub(crate) struct Run<'a> {
    pub target: &'a Target,
    pub isas: &'a [OwnedTargetIsa],
    pub options: &'a Options,
    pub hints: &'a Hints,
    /// What the profile has, once it has been looked up.
    pub found: Option<Found>,
    pub inlining: Option<Inlining<'a>>,
    pub selected: PassSet,
    pub tables: &'a mut Tables,
    pub scratch: &'a mut Scratch,
    pub record: Record<'a>,
}

/// Times and verifies each pass, and keeps its totals.
pub(crate) struct Record<'a> {
    pub passes: Vec<PassReport>,
    pub work: u64,
    pub profile: Option<ProfileMatch>,
    pub counts: BlockCounts,
    pub calls: Vec<CallSite>,
    pub regions: Vec<RegionSummary>,
    verifier: Option<FlagsOrIsa<'a>>,
    /// A wasm32 host may have no clock.
    clock: Option<Instant>,
}

/// Why the passes did not come to their end.
enum Stop {
    Fault(Fault),
    Broken(Broken),
    SlowTailLoop,
}

impl Run<'_> {
    pub fn all(
        &mut self,
        func: &mut Function,
        journal: &mut Journal,
        closures: &mut [(&'static str, Closure)],
    ) -> Result<(), Fault> {
        self.record.verify(func, None)?;
        if closures.is_empty() {
            return self.first_stage(func, journal, &[FOLDS, FINISH]);
        }
        self.first_stage(func, journal, &[FOLDS])?;
        for (name, closure) in closures {
            journal.start(name);
            // A closure may delete a value that only an alias still names.
            func.dfg.resolve_all_aliases();
            journal.rewrites = closure(func);
            self.record.note(journal);
            self.record.verify(func, Some(name))?;
        }
        // The edges are no longer those that were counted, and the last stage needs none.
        self.found = None;
        self.inlining = None;
        self.stage(func, journal, &[FINISH])
    }

    /// A function that gets no pass has a summary too. That of a later stage would not be in the input's terms.
    fn first_stage(
        &mut self,
        func: &mut Function,
        journal: &mut Journal,
        tables: &[&'static [Row]],
    ) -> Result<(), Fault> {
        self.stage(func, journal, tables)?;
        if journal.notes.is_some() && self.record.regions.is_empty() && func.layout.entry_block().is_some() {
            self.summarize_input(func.clone(), journal);
        }
        journal.notes = None;
        Ok(())
    }

    fn summarize_input(&mut self, mut func: Function, journal: &mut Journal) {
        // It has not been looked up if no pass was selected, or none may run.
        if self.options.profile.is_some() && self.record.profile.is_none() {
            if let Some(isa) = self.isas.first().filter(|_| version::count_legacy_instructions(&func) > 0) {
                version::legalize(&mut func, &**isa);
            }
            self.find_profile(&func, journal);
        }
        if self.record.profile != Some(ProfileMatch::NeverRan) {
            let outline = Ir::outline(&mut func, Tables::default(), self.counts());
            self.record.regions = self.summarize(&outline, &Homes::new(&outline), journal, false);
        }
    }

    fn summarize(&self, ir: &Ir<'_>, homes: &Homes<'_>, journal: &Journal, has_run: bool) -> Vec<RegionSummary> {
        let context = summary::Context {
            target: self.target,
            options: self.options,
            hints: self.hints,
            passes: &self.record.passes,
            profile: self.record.profile,
            share_of_run: self.found.as_ref().map(|found| found.usage.share_of_run),
            is_inlining: self.record.passes.iter().any(|pass| pass.name == INLINE),
            has_run,
        };
        summary::summarize(ir, homes, journal.notes.as_deref().unwrap_or_default(), &context)
    }

    /// Runs some rows. If the safeguards refuse the result, it tries again with less, or leaves the input.
    fn stage(&mut self, func: &mut Function, journal: &mut Journal, tables: &[&'static [Row]]) -> Result<(), Fault> {
        let is_wanted = |row: &&Row| row.pass.map_or(self.inlining.is_some(), |pass| self.selected.contains(pass));
        let mut rows: Vec<&Row> = tables.iter().copied().flatten().filter(is_wanted).collect();
        let Some(first) = rows.first() else { return Ok(()) };
        journal.start(if self.inlining.is_some() { INLINE } else { name_of(first) });
        if func.layout.entry_block().is_none() {
            return Ok(());
        }
        if let Some(reason) = self.refusal(func) {
            journal.declined_all(Obstacle::Refusal, format_args!("{reason}"));
            return Ok(());
        }
        let legacy = version::count_legacy_instructions(func);
        if legacy > 0 {
            version::legalize(func, &*self.isas[0]);
            self.record.credit_cleanups(legacy);
        }
        if self.options.profile.is_some() {
            self.find_profile(func, journal);
            self.record.credit_time();
        }
        if self.record.profile == Some(ProfileMatch::NeverRan) || !self.is_worthwhile(func, journal, &rows) {
            return Ok(());
        }
        let (input, mut ruled_out) = (func.clone(), RuledOut::default());
        loop {
            let (journal_before, passes_before) = (journal.clone(), self.record.passes.clone());
            let broken = match self.attempt(func, &input, journal, &rows, ruled_out) {
                Ok(()) => return Ok(()),
                Err(Stop::Fault(fault)) => return Err(fault),
                Err(Stop::Broken(broken)) => Some(broken),
                Err(Stop::SlowTailLoop) => None,
            };
            let has_inlined = INLINED.iter().any(|&rule| journal.by_rule[rule as usize] > 0);
            let has_fast_paths = journal.by_rule[Rule::FastPath as usize] > 0;
            func.clone_from(&input);
            *journal = journal_before;
            self.record.forget_rewrites_since(&passes_before);
            let Some(broken) = broken else {
                journal.declined_all(
                    Obstacle::Always,
                    format_args!("its tail calls stay: every call would pay for what a loop's arms hoist"),
                );
                ruled_out.tail_loop = true;
                continue;
            };
            match &mut self.inlining {
                _ if broken == Broken::ObjectSlots && !ruled_out.large_slots => {
                    journal.start(Pass::Helpers.name());
                    journal.declined_all(
                        Obstacle::Always,
                        format_args!("only a few calls are removed: {}", broken.reason()),
                    );
                    ruled_out.large_slots = true;
                }
                Some(inlining) if broken == Broken::Frame && inlining.frame_bytes > frame::RECURSIVE_GROWTH => {
                    journal.declined_all(
                        Obstacle::Always,
                        format_args!("only bodies with few slots are inlined: {}", broken.reason()),
                    );
                    inlining.frame_bytes = frame::RECURSIVE_GROWTH;
                }
                Some(_) if has_inlined => {
                    journal.declined_all(Obstacle::Always, format_args!("nothing is inlined: {}", broken.reason()));
                    self.inlining = None;
                    rows.retain(|row| row.pass.is_some());
                }
                _ if has_fast_paths => {
                    journal.start(Pass::Helpers.name());
                    journal
                        .declined_all(Obstacle::Always, format_args!("no fast path is inlined: {}", broken.reason()));
                    ruled_out.fast_paths = true;
                }
                // A constant has probably reached the guard through memory.
                _ if broken == Broken::SpectreGuard && rows.iter().any(|row| forwards_stores(row)) => {
                    journal
                        .declined_all(Obstacle::Always, format_args!("all memory stays as it is: {}", broken.reason()));
                    rows.retain(|row| !forwards_stores(row));
                }
                _ => {
                    journal.declined_all(
                        Obstacle::Refusal,
                        format_args!("the function is left alone: {}", broken.reason()),
                    );
                    return Ok(());
                }
            }
        }
    }

    /// Only the first stage sees the function as the front end wrote it.
    fn find_profile(&mut self, func: &Function, journal: &mut Journal) {
        let Some(profile) = &self.options.profile else { return };
        if self.record.profile.is_some() || self.hints.counts.iter().next().is_some() {
            return;
        }
        let found = profile.find(func, self.hints.name.as_deref(), &self.options.symbols);
        self.record.profile = Some(found.as_ref().err().copied().unwrap_or(ProfileMatch::Counted));
        if journal.is_read() {
            match &found {
                Ok(found) => {
                    found.explain(func, journal);
                    self.record.counts = found.counts.clone();
                    self.record.calls = found.call_sites(func, &self.options.symbols);
                }
                Err(ProfileMatch::NeverRan) => journal.counted(format_args!("no pass runs: the function never ran")),
                Err(ProfileMatch::Changed) => {
                    journal.counted(format_args!("the function has changed, so it has no counts"))
                }
                Err(_) => journal.counted(format_args!("the function is not in the profile")),
            }
        }
        self.found = found.ok();
    }

    fn usual_targets(&self, func: &Function) -> Vec<UsualTarget> {
        self.found.as_ref().map_or_else(Vec::new, |found| found.usual_targets(func, &self.options.symbols))
    }

    fn counts(&self) -> &BlockCounts {
        self.found.as_ref().map_or(&self.hints.counts, |found| &found.counts)
    }

    /// A function that is not worth the passes still gets the cold marks that its counts call for, unless it hardly ran.
    fn is_worthwhile(&mut self, func: &mut Function, journal: &mut Journal, rows: &[&Row]) -> bool {
        // However little a caller runs itself, a body that it inlines may be where the time goes.
        if self.options.everywhere == Some(true)
            || self.inlining.is_some_and(|inlining| inlining.has_body_for_any_callee(func))
        {
            return true;
        }
        let usage = self.found.as_ref().map(|found| found.usage);
        if usage.is_some_and(triage::is_negligible) {
            journal.start(TRIAGE);
            journal
                .declined_all(Obstacle::Triage, format_args!("no pass runs: the function ran too little for its size"));
            return false;
        }
        // What the embedder has said of a function is itself a sign of work.
        if !self.options.read_only.is_empty() || !self.hints.undef.lanes.is_empty() || !self.hints.noalias.is_empty() {
            return true;
        }
        if passes::calls::has_tail_call_of_itself(func, self.hints) || !self.usual_targets(func).is_empty() {
            return true;
        }
        if passes::helpers::has_work(func, self.options) {
            return true;
        }
        let pass = std::mem::replace(&mut journal.pass, TRIAGE);
        let mut outline = Ir::outline(func, std::mem::take(self.tables), self.counts());
        let is_worthwhile = triage::is_worthwhile(&outline, usage, journal);
        self.record.credit_time();
        if !is_worthwhile {
            self.follow_counts(&mut outline, journal, rows);
        }
        journal.start(pass);
        self.record.work += outline.work();
        *self.tables = outline.finish(false);
        is_worthwhile
    }

    /// Marks come last, so that no pass or safeguard can take them for the front end's.
    fn follow_counts(&mut self, ir: &mut Ir<'_>, journal: &mut Journal, rows: &[&Row]) {
        if self.found.is_none() || !rows.iter().any(|row| row.pass == Some(Pass::ColdBlocks)) {
            return;
        }
        journal.start(Pass::ColdBlocks.name());
        passes::cold_blocks::follow_counts(ir, journal);
        self.record.note(journal);
    }

    /// Why no pass may touch the function, if none may.
    fn refusal(&self, func: &Function) -> Option<&'static str> {
        if self.options.symbols.has_second_return(func) {
            Some("the function makes a call that can return twice, along an edge that it does not show")
        } else if self.target.pointer.is_none() && version::count_legacy_instructions(func) > 0 {
            Some("the function cannot be legalised for all its targets at once")
        } else if self.options.passes_follow && self.target.may_fail_to_lower(func) {
            Some("with no ISA, the result could not be compiled on trial")
        } else {
            limits::exhausted(func)
        }
    }

    fn attempt(
        &mut self,
        func: &mut Function,
        input: &Function,
        journal: &mut Journal,
        rows: &[&Row],
        ruled_out: RuledOut,
    ) -> Result<(), Stop> {
        let rewrites_before = self.record.rewrites();
        let usual_targets = self.usual_targets(func);
        let (ir, unreachable) = Ir::new(func, std::mem::take(self.tables), self.counts());
        let mut unit = Unit::new(ir, self.target, self.options, self.hints, journal);
        unit.inlining = self.inlining;
        unit.usual_targets = usual_targets;
        unit.ruled_out = ruled_out;
        if ruled_out.large_slots {
            unit.object_room = frame::OBJECT_GROWTH;
        }
        let (mut outcome, mut new_counts) = (Ok(()), None);
        if unit.ir.names_unreachable_handler() {
            unit.journal.declined_all(
                Obstacle::Refusal,
                format_args!("the function takes the address of a handler that nothing reaches"),
            );
        } else {
            unit.journal.count_cleanup(Rule::UnreachableBlock, unreachable);
            let mut reliances = Reliances::record(input, &mut unit, &mut self.scratch.forwarder);
            outcome = self.on_unit(&mut unit, &mut reliances, rows).map_err(Stop::Fault);
            if outcome.is_ok() && !ruled_out.tail_loop && passes::calls::hoists_too_much(&unit) {
                outcome = Err(Stop::SlowTailLoop);
            }
            if outcome.is_ok() && self.record.rewrites() + unit.journal.cleanups > rewrites_before {
                outcome = reliances.restore(&mut unit).map_err(Stop::Broken);
            }
            if outcome.is_ok() {
                self.follow_counts(&mut unit.ir, unit.journal, rows);
            }
            if self.found.is_some() && unit.journal.is_read() {
                new_counts = Some(unit.ir.block_counts());
            }
        }
        self.record.credit_cleanups(std::mem::take(&mut unit.journal.cleanups));
        self.record.work += unit.ir.work();
        let changed = self.record.rewrites() > rewrites_before;
        unit.ir.close_gaps();
        let mut regions = None;
        if outcome.is_ok() && unit.journal.notes.is_some() {
            let mut input = input.clone();
            let outline = Ir::outline(&mut input, Tables::default(), self.counts());
            regions = Some(self.summarize(&unit.ir, &Homes::new(&outline), unit.journal, true));
        }
        let needs_trial = changed && outcome.is_ok() && self.target.may_fail_to_lower(&unit.ir);
        *self.tables = unit.ir.finish(changed);
        if needs_trial && self.isas.iter().any(|isa| lowering::is_lost(input, func, &**isa)) {
            outcome = Err(Stop::Broken(Broken::Lowering));
        }
        if let (Ok(()), Some(counts)) = (&outcome, new_counts) {
            self.record.counts = counts;
        }
        if let (Ok(()), Some(regions)) = (&outcome, regions) {
            self.record.regions = regions;
        }
        self.record.credit_time();
        outcome
    }

    fn on_unit(&mut self, unit: &mut Unit<'_>, reliances: &mut Reliances<'_>, rows: &[&Row]) -> Result<(), Fault> {
        let has_passes = rows.iter().any(|row| row.pass.is_some());
        if has_passes {
            lowering::scalarize_fragile_operations(unit);
        }
        // For each pass and then for inlining, what has changed the function since it last ran.
        let mut changed_since = [PassSet::NONE; Pass::ALL.len() + 1];
        let mut fired_before = [unit.journal.by_rule; Pass::ALL.len() + 1];
        for row in rows {
            let own = row.pass.map_or(Pass::ALL.len(), |pass| pass as usize);
            let has_fired = |&rule: &Rule| unit.journal.by_rule[rule as usize] > fired_before[own][rule as usize];
            let is_due = match row.when {
                When::Always => true,
                When::After(others) => others.iter().any(|&other| changed_since[own].contains(other)),
                When::Fired(rules) => rules.iter().any(has_fired),
            };
            if !is_due {
                continue;
            }
            self.one_pass(unit, reliances, name_of(row), row.run)?;
            if unit.journal.rewrites > 0 {
                if let Some(pass) = row.pass {
                    changed_since.iter_mut().for_each(|passes| passes.insert(pass));
                }
                if has_passes && matches!(row.pass, None | Some(Pass::Helpers)) {
                    lowering::scalarize_fragile_operations(unit);
                }
            }
            changed_since[own] = PassSet::NONE;
            fired_before[own] = unit.journal.by_rule;
        }
        Ok(())
    }

    fn one_pass(
        &mut self,
        unit: &mut Unit<'_>,
        reliances: &mut Reliances<'_>,
        name: &'static str,
        run: fn(&mut Unit<'_>, &mut Scratch),
    ) -> Result<(), Fault> {
        unit.journal.start(name);
        let (made, cleanups) = (unit.ir.dfg.num_insts(), unit.journal.cleanups);
        run(unit, self.scratch);
        unit.describe_callees();
        remove_dead_code(unit);
        if unit.journal.rewrites > 0 {
            reliances.after_pass(&mut unit.ir);
        }
        self.record.note(unit.journal);
        let may_differ =
            unit.journal.rewrites > 0 || unit.ir.dfg.num_insts() != made || unit.journal.cleanups != cleanups;
        if may_differ && (cfg!(debug_assertions) || self.record.verifier.is_some()) {
            unit.ir.settle();
            self.record.verify(&unit.ir, Some(name))?;
        }
        if may_differ && cfg!(debug_assertions) {
            unit.ir.check(name);
        }
        Ok(())
    }
}

fn name_of(row: &Row) -> &'static str {
    row.pass.map_or(INLINE, Pass::name)
}

fn forwards_stores(row: &Row) -> bool {
    matches!(row.pass, Some(Pass::Slots | Pass::Memory | Pass::Helpers))
}

impl<'a> Record<'a> {
    /// `names` are the passes in the order of the report, each once.
    pub fn new(names: &[&'static str], verifier: Option<FlagsOrIsa<'a>>) -> Self {
        let entry = |&name| PassReport { name, rewrites: 0, time: Duration::ZERO, reached_limit: false };
        let passes = names.iter().map(entry).collect();
        let clock = if cfg!(target_arch = "wasm32") { None } else { Some(Instant::now()) };
        Self {
            passes,
            work: 0,
            profile: None,
            counts: BlockCounts::default(),
            calls: Vec::new(),
            regions: Vec::new(),
            verifier,
            clock,
        }
    }

    fn note(&mut self, journal: &Journal) {
        let time = self.lap();
        let report =
            self.passes.iter_mut().find(|report| report.name == journal.pass).expect("every pass has an entry");
        report.rewrites += journal.rewrites;
        report.reached_limit |= journal.reached_limit;
        report.time += time;
    }

    fn rewrites(&self) -> usize {
        self.passes.iter().map(|pass| pass.rewrites).sum()
    }

    /// Cleaning up, and the safeguards, are the work of `sweep`; or without it, of the last pass.
    fn credit_cleanups(&mut self, count: usize) {
        self.passes.last_mut().expect("some pass is selected").rewrites += count;
    }

    fn credit_time(&mut self) {
        let time = self.lap();
        self.passes.last_mut().expect("some pass is selected").time += time;
    }

    /// The time has been spent all the same.
    fn forget_rewrites_since(&mut self, earlier: &[PassReport]) {
        for (report, earlier) in self.passes.iter_mut().zip(earlier) {
            report.rewrites = earlier.rewrites;
        }
    }

    fn lap(&mut self) -> Duration {
        let Some(last) = &mut self.clock else { return Duration::ZERO };
        let now = Instant::now();
        now - std::mem::replace(last, now)
    }

    fn verify(&mut self, func: &Function, pass: Option<&'static str>) -> Result<(), Fault> {
        let Some(flags) = self.verifier else { return Ok(()) };
        let verdict = cranelift_codegen::verify_function(func, flags);
        self.lap();
        verdict.map_err(|errors| Fault { pass, errors: errors.to_string().trim_end().to_owned() })
    }
}
