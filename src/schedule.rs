//! The order of the passes, and the one loop that runs, times and verifies them.

use crate::host::{limits, version};
use crate::ir::{Ir, Tables};
use crate::journal::Journal;
use crate::machine::Target;
use crate::pass::PassSet;
use crate::passes::{self, Scratch};
use crate::rule::Rule;
use crate::safeguards::{self, MovableLoads};
use crate::transform::{remove_dead_code, remove_unneeded_values};
use crate::unit::{Options, Unit};
use crate::{Fault, Hints, Pass, PassReport};
use cranelift_codegen::ir::Function;
use cranelift_codegen::isa::TargetIsa;
use cranelift_codegen::settings::FlagsOrIsa;
use std::time::{Duration, Instant};

enum When {
    Always,
    /// If this pass has changed the function since the row's own pass last ran.
    After(Pass),
    /// If a pass since the last `constants` has made something that may fold.
    Exposed,
    /// If a branch has become a jump.
    BranchFolded,
}

struct Row(Pass, When, fn(&mut Unit<'_>, &mut Scratch));

const FOLDS: &[Row] = {
    use {Pass::*, When::*};
    &[
        // Dead code would count as a user.
        Row(Sweep, Always, |unit, _| remove_unneeded_values(unit)),
        // Before any user is folded, so that all users see one value.
        Row(Freeze, Always, |unit, _| passes::freeze::run(unit)),
        // Memory hides values from every other pass.
        Row(Slots, Always, |unit, _| passes::slots::run(unit)),
        // A dispatch hides the real loops, and makes every parameter look variable.
        Row(Thread, Always, passes::thread::dispatch_loops),
        // Makes the masks, amounts and indices that the rest match on.
        Row(Constants, Always, passes::constants::run),
        // A folded index or a dead branch can make a slot private.
        Row(Slots, After(Constants), |unit, _| passes::slots::run(unit)),
        // With offsets folded, accesses to one field have one base.
        Row(Memory, Always, |unit, _| passes::memory::run(unit)),
        Row(Constants, Exposed, passes::constants::run),
        // What is left of a folded test would hide the shape of a slow path.
        Row(Sweep, BranchFolded, passes::sweep::run),
        // Once dead branches are gone, and before anything weighs blocks.
        Row(ColdBlocks, Always, |unit, _| passes::cold_blocks::run(unit)),
        // Needs the slow paths marked, and leaves the tests that it has decided for `constants`.
        Row(Specialize, Always, passes::specialize::run),
        // No slow call comes between the accesses of a fast copy.
        Row(Memory, After(Specialize), |unit, _| passes::memory::run(unit)),
        // Earlier, it would take the slow calls out of the loops where `specialize` looks for them.
        Row(Memory, Always, passes::memory::run_on_peeled_loops),
        // Once, now that the copies are made.
        Row(Constants, Always, passes::constants::run_with_ranges),
        // Earlier, it would blur the shapes that those two look for.
        Row(Thread, Always, passes::thread::merges),
        // Leaves vectors and casts for the passes after it to tidy.
        Row(Idioms, Always, |unit, _| passes::idioms::run(unit)),
        // Before `lanes` respells the blends.
        Row(SelectShuffle, Always, |unit, scratch| passes::select_shuffle::run(unit, &mut scratch.searches)),
        Row(Lanes, Always, |unit, scratch| passes::lanes::run(unit, &mut scratch.searches)),
        // Merged shuffles can amount to a blend.
        Row(SelectShuffle, After(Lanes), |unit, scratch| passes::select_shuffle::run(unit, &mut scratch.searches)),
        // Gives `retype` parameters of a float's width.
        Row(Split, Always, |unit, _| passes::split::run(unit)),
        Row(Constants, Exposed, passes::constants::run_last),
        // Lanes that have become scalars are new to it.
        Row(Idioms, After(Lanes), |unit, _| passes::idioms::run(unit)),
        // After everything that makes or removes casts.
        Row(Retype, Always, |unit, _| passes::retype::run(unit)),
        // These two work on the floats that `retype` leaves, and go by its name.
        Row(Retype, Always, |unit, _| passes::min_max::run(unit)),
        Row(Retype, Always, |unit, _| passes::gathers::run(unit)),
        // Needs to know which values ended up as floats.
        Row(ColdCalls, Always, |unit, _| passes::cold_calls::run(unit)),
        // Other passes add branches, and none cares which way round they are.
        Row(Layout, Always, |unit, _| passes::layout::run(unit)),
    ]
};

/// What follows the embedder's own passes.
const FINISH: &[Row] = &[Row(Pass::Sweep, When::Always, passes::sweep::run)];

pub(crate) type Closure = Box<dyn FnMut(&mut Function) -> usize + Send>;

/// One run of the passes on one function.
pub(crate) struct Run<'a> {
    pub target: &'a Target,
    pub isa: Option<&'a dyn TargetIsa>,
    pub options: &'a Options,
    pub hints: &'a Hints,
    pub selected: PassSet,
    pub tables: &'a mut Tables,
    pub scratch: &'a mut Scratch,
    pub record: Record<'a>,
}

/// Times and verifies each pass, and keeps its totals.
pub(crate) struct Record<'a> {
    pub passes: Vec<PassReport>,
    pub work: u64,
    verifier: Option<FlagsOrIsa<'a>>,
    /// A wasm32 host may have no clock.
    clock: Option<Instant>,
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
            return self.rows(func, journal, FOLDS.iter().chain(FINISH));
        }
        self.rows(func, journal, FOLDS.iter())?;
        for (name, closure) in closures {
            journal.start(name);
            // A closure may delete a value that only an alias still names.
            func.dfg.resolve_all_aliases();
            journal.rewrites = closure(func);
            self.record.note(journal);
            self.record.verify(func, Some(name))?;
        }
        self.rows(func, journal, FINISH.iter())
    }

    fn rows(
        &mut self,
        func: &mut Function,
        journal: &mut Journal,
        rows: impl Iterator<Item = &'static Row>,
    ) -> Result<(), Fault> {
        let selected = self.selected;
        let mut rows = rows.filter(|row| selected.contains(row.0)).peekable();
        let (Some(first), Some(_)) = (rows.peek(), func.layout.entry_block()) else { return Ok(()) };
        journal.start(first.0.name());
        if let Some(reason) = limits::exhausted(func) {
            journal.declined(format_args!("{reason}"));
            return Ok(());
        }
        let legacy = version::count_legacy_instructions(func);
        match self.isa.filter(|_| self.target.pointer.is_some()) {
            _ if legacy == 0 => {}
            Some(isa) => version::legalize(func, isa),
            None => {
                journal.declined(format_args!("the function cannot be legalised for all its targets at once"));
                return Ok(());
            }
        }
        journal.cleanups += legacy;
        let (ir, unreachable) = Ir::new(func, std::mem::take(self.tables), &self.hints.counts);
        let (target, options, hints, promises) = (self.target, self.options, self.hints, MovableLoads::default());
        let mut unit = Unit {
            ir,
            target,
            options,
            hints,
            journal,
            promises,
            exposed_constants: false,
            has_folded_branch: false,
            tag_tests: 0,
            needs_ranges: false,
        };
        let mut outcome = Ok(());
        if unit.ir.names_unreachable_handler() {
            unit.journal.declined(format_args!("the function takes the address of a handler that nothing reaches"));
        } else {
            unit.journal.count_cleanup(Rule::UnreachableBlock, unreachable);
            safeguards::prepare(&mut unit, &mut self.scratch.forwarder);
            outcome = self.on_unit(&mut unit, rows);
        }
        // Cleaning up is the work of `sweep`, or without it, of the last pass.
        if let Some(last) = self.record.passes.last_mut() {
            last.rewrites += std::mem::take(&mut unit.journal.cleanups);
        }
        let changed = self.record.passes.iter().any(|pass| pass.rewrites > 0);
        if changed {
            safeguards::finish(&mut unit);
        }
        self.record.work += unit.ir.work();
        *self.tables = unit.ir.finish(changed);
        outcome
    }

    fn on_unit(&mut self, unit: &mut Unit<'_>, rows: impl Iterator<Item = &'static Row>) -> Result<(), Fault> {
        // For each pass, the passes that have changed the function since it last ran.
        let mut changed_since = [PassSet::NONE; Pass::ALL.len()];
        for &Row(pass, ref when, run) in rows {
            let is_due = match *when {
                When::Always => true,
                When::After(other) => changed_since[pass as usize].contains(other),
                When::Exposed => unit.exposed_constants,
                When::BranchFolded => unit.has_folded_branch,
            };
            if !is_due {
                continue;
            }
            unit.journal.start(pass.name());
            let made = unit.ir.dfg.num_insts();
            run(unit, self.scratch);
            remove_dead_code(unit);
            if unit.journal.rewrites > 0 {
                for passes in &mut changed_since {
                    passes.insert(pass);
                }
            }
            changed_since[pass as usize] = PassSet::NONE;
            self.record.note(unit.journal);
            let may_differ = unit.journal.rewrites > 0 || unit.ir.dfg.num_insts() != made || pass == Pass::Sweep;
            if may_differ && (cfg!(debug_assertions) || self.record.verifier.is_some()) {
                unit.ir.settle();
                self.record.verify(&unit.ir, Some(pass.name()))?;
            }
            if may_differ && cfg!(debug_assertions) {
                unit.ir.check(pass.name());
            }
        }
        Ok(())
    }
}

impl<'a> Record<'a> {
    /// `names` are the passes in the order of the report.
    pub fn new(names: impl Iterator<Item = &'static str>, verifier: Option<FlagsOrIsa<'a>>) -> Self {
        let mut passes = Vec::<PassReport>::with_capacity(Pass::ALL.len());
        for name in names {
            if passes.iter().all(|pass| pass.name != name) {
                passes.push(PassReport { name, rewrites: 0, time: Duration::ZERO, reached_limit: false });
            }
        }
        let clock = if cfg!(target_arch = "wasm32") { None } else { Some(Instant::now()) };
        Self { passes, work: 0, verifier, clock }
    }

    fn note(&mut self, journal: &Journal) {
        let time = self.lap();
        let report =
            self.passes.iter_mut().find(|report| report.name == journal.pass).expect("every pass has an entry");
        report.rewrites += journal.rewrites;
        report.reached_limit |= journal.reached_limit;
        report.time += time;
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
