//! The pass table, and the one loop that runs, times and verifies.

use crate::clif::{normalize, resolve_aliases};
use crate::journal::Journal;
use crate::machine::Target;
use crate::passes::{self, Scratch};
use crate::rewrite::{Forwarder, remove_unreachable_blocks, remove_unused_instructions};
use crate::safeguards::{self, MovableLoads};
use crate::unit::{Analyses, Options, Unit};
use crate::{Fault, Hints, Pass, PassReport, ReadOnlyData, Report, UndefLanes};
use cranelift_codegen::ir::Function;
use cranelift_codegen::isa::{self, OwnedTargetIsa, TargetIsa};
use cranelift_codegen::settings::{Flags, FlagsOrIsa};
use std::time::{Duration, Instant};

enum When {
    Always,
    /// If one of these passes has changed the function since this row's pass last ran.
    After(u16),
    /// If a pass since the last `constants` has made something that may fold.
    Exposed,
}

const TABLE: &[(Pass, When)] = {
    use {Pass::*, When::*};
    &[
        // Before any user is folded, so that all users see one value.
        (Freeze, Always),
        // Memory hides values from every other pass.
        (Slots, Always),
        // Makes the masks, amounts and indices that the rest match on.
        (Constants, Always),
        // A folded index or a dead branch can make a slot private.
        (Slots, After(Constants.bit())),
        (Constants, Exposed),
        // Once dead branches are gone, and before anything weighs blocks.
        (ColdBlocks, Always),
        // Before `lanes` respells the blends.
        (SelectShuffle, Always),
        (Lanes, Always),
        // Merged shuffles can amount to a blend.
        (SelectShuffle, After(Lanes.bit())),
        // Gives `retype` parameters of a float's width.
        (Split, Always),
        (Constants, Exposed),
        // After everything that makes or removes casts.
        (Retype, Always),
        // Needs to know which values ended up as floats.
        (ColdCalls, Always),
        // Other passes add branches, and none cares which way round they are.
        (Layout, Always),
        // The others leave what they replace for it.
        (Sweep, Always),
    ]
};

/// Scratch memory for a function of more instructions than this is freed, so that it does not add to the peak of
/// the compilation that follows.
const LARGEST_KEPT: usize = 512;

type Closure = Box<dyn FnMut(&mut Function) -> usize + Send>;

/// Runs the passes on one function after another, before `Context::compile`.
///
/// It copies what it needs from the ISA, and keeps its scratch memory between runs, so make one for each
/// thread and reuse it.
///
/// ```
/// use clif_fold::{Pass, PassManager};
/// # let (isa, mut func) = include!(concat!(env!("CARGO_MANIFEST_DIR"), "/src/doctest_setup.rs"));
///
/// let mut passes = PassManager::new(&*isa).without(Pass::Lanes).verify_each(true);
/// let report = passes.run(&mut func);
/// assert!(report.changed() && report.fault().is_none());
/// ```
pub struct PassManager {
    target: Target,
    /// A copy of the ISA, for the verifier.
    isa: Option<OwnedTargetIsa>,
    flags: Flags,
    options: Options,
    verify: bool,
    explain: bool,
    closures: Vec<(&'static str, Closure)>,
    analyses: Analyses,
    scratch: Scratch,
}

impl PassManager {
    /// All the passes, tuned for `isa`.
    pub fn new(isa: &dyn TargetIsa) -> Self {
        Self {
            target: Target::new(isa),
            isa: isa::Builder::from_target_isa(isa).finish(isa.flags().clone()).ok(),
            flags: isa.flags().clone(),
            options: Options { relaxed_nans: false, read_only: Default::default(), passes: u16::MAX },
            verify: false,
            explain: false,
            closures: Vec::new(),
            analyses: Analyses::default(),
            scratch: Scratch::default(),
        }
    }

    /// Makes only rewrites that are legal, and no worse, on `isa` as well.
    #[must_use]
    pub fn also_for(mut self, isa: &dyn TargetIsa) -> Self {
        self.target.add(isa);
        self
    }

    /// Runs only these built-in passes.
    #[must_use]
    pub fn only(mut self, passes: impl IntoIterator<Item = Pass>) -> Self {
        self.options.passes = passes.into_iter().fold(0, |set, pass| set | pass.bit());
        self
    }

    /// Leaves a pass out.
    #[must_use]
    pub fn without(mut self, pass: Pass) -> Self {
        self.options.passes &= !pass.bit();
        self
    }

    /// Adds a pass of your own, which runs after the built-in folds and before `sweep`. It must leave valid
    /// CLIF, and return how many rewrites it made.
    ///
    /// ```
    /// # let (isa, mut func) = include!(concat!(env!("CARGO_MANIFEST_DIR"), "/src/doctest_setup.rs"));
    /// let mut passes = clif_fold::PassManager::new(&*isa).with_pass("print", |func| {
    ///     println!("{func}");
    ///     0
    /// });
    /// assert!(passes.run(&mut func).passes().iter().any(|pass| pass.name == "print"));
    /// ```
    #[must_use]
    pub fn with_pass(mut self, name: &'static str, pass: impl FnMut(&mut Function) -> usize + Send + 'static) -> Self {
        self.closures.push((name, Box::new(pass)));
        self
    }

    /// Verifies the input, and the function after each pass. The first failure ends the run, and
    /// [`Report::fault`] names the pass.
    #[must_use]
    pub fn verify_each(mut self, on: bool) -> Self {
        self.verify = on;
        self
    }

    /// Collects [`Report::remarks`].
    #[must_use]
    pub fn explain(mut self, on: bool) -> Self {
        self.explain = on;
        self
    }

    /// Lets `select-shuffle` pass a float lane through `x + -0.0` or `x * 1.0`, which can change the bits of a
    /// NaN that the input only moved.
    #[must_use]
    pub fn relaxed_nans(mut self, on: bool) -> Self {
        self.options.relaxed_nans = on;
        self
    }

    /// Describes read-only memory to every later run. It replaces data of the same symbol or start address.
    pub fn add_read_only(&mut self, data: ReadOnlyData) {
        self.options.read_only.add(data);
    }

    /// Rewrites `func`, which must be verified CLIF.
    ///
    /// The result may have value aliases, which Cranelift resolves. If its `Context` already holds a control-flow
    /// graph or dominator tree, clear or recompute them afterwards.
    pub fn run(&mut self, func: &mut Function) -> Report {
        self.run_with(func, &Hints::new())
    }

    /// [`run`](Self::run), for a function with undefined vector lanes.
    pub fn run_with_undef(&mut self, func: &mut Function, undef: UndefLanes) -> Report {
        self.run_with(func, &Hints::new().undef(undef))
    }

    /// [`run`](Self::run), with undefined lanes or a profile.
    pub fn run_with(&mut self, func: &mut Function, hints: &Hints) -> Report {
        let journal = Journal::new(self.explain);
        let mut run = Run {
            unit: Unit::new(func, &self.target, &self.options, hints, &mut self.analyses, journal),
            verifier: self.verify.then_some(FlagsOrIsa { flags: &self.flags, isa: self.isa.as_deref() }),
            passes: Vec::with_capacity(Pass::ALL.len() + self.closures.len()),
            clock: Instant::now(),
        };
        let fault = run.all(&mut self.scratch, &mut self.closures).err();
        if let Some(fault) = &fault {
            log::error!("{fault}");
        }
        let Journal { by_rule, remarks, .. } = run.unit.journal;
        let report = Report { passes: run.passes, by_rule, remarks: remarks.unwrap_or_default(), fault };
        if func.dfg.num_insts() > LARGEST_KEPT {
            self.analyses = Analyses::default();
            self.scratch.release();
        }
        report
    }
}

struct Run<'a> {
    unit: Unit<'a>,
    verifier: Option<FlagsOrIsa<'a>>,
    passes: Vec<PassReport>,
    clock: Instant,
}

impl Run<'_> {
    fn all(&mut self, scratch: &mut Scratch, closures: &mut [(&'static str, Closure)]) -> Result<(), Fault> {
        self.verify(None)?;
        let selected = self.unit.options.passes;
        let (mut prepared, mut promises, mut preparation) = (false, MovableLoads::default(), 0);
        // For each pass, the passes that have changed the function since it last ran.
        let mut changed_since = [0; Pass::ALL.len()];
        for &(pass, ref when) in TABLE {
            if pass == Pass::Sweep {
                for (name, closure) in closures.iter_mut() {
                    self.one(name, |unit| {
                        resolve_aliases(unit.func);
                        unit.journal.rewrites = closure(unit.func);
                        unit.edges_changed();
                    })?;
                    prepared = false;
                }
            }
            let due = match *when {
                When::Always => true,
                When::After(passes) => changed_since[pass as usize] & passes != 0,
                When::Exposed => self.unit.exposed_constants,
            };
            if due && selected & pass.bit() != 0 {
                let changed = self.one(pass.name(), |unit| {
                    if !std::mem::replace(&mut prepared, true) {
                        let before = unit.journal.rewrites;
                        promises = prepare(unit, &mut scratch.forwarder);
                        preparation = std::mem::replace(&mut unit.journal.rewrites, before) - before;
                    }
                    if let Some(reason) = unit.rarities.veto {
                        unit.journal.declined(format_args!("{reason}"));
                    } else if unit.func.layout.entry_block().is_some() {
                        passes::run(pass, unit, scratch);
                    }
                    if unit.journal.rewrites > 0 && selected & Pass::Sweep.bit() == 0 {
                        remove_unused_instructions(unit);
                    }
                })?;
                changed_since.iter_mut().for_each(|since| *since |= if changed { pass.bit() } else { 0 });
                changed_since[pass as usize] = 0;
            }
        }
        // Removing dead code is the work of `sweep`, and so of the last pass.
        if let Some(last) = self.passes.last_mut() {
            last.rewrites += preparation;
        }
        if self.passes.iter().any(|pass| pass.rewrites > 0) {
            promises.withdraw_broken_promises(self.unit.func);
            safeguards::defuse(self.unit.func, &self.unit.rarities.hazards);
        }
        Ok(())
    }

    /// Whether the pass changed anything.
    fn one(&mut self, name: &'static str, pass: impl FnOnce(&mut Unit<'_>)) -> Result<bool, Fault> {
        let journal = &mut self.unit.journal;
        (journal.pass, journal.rewrites, journal.reached_limit) = (name, 0, false);
        pass(&mut self.unit);
        let Journal { rewrites, reached_limit, .. } = self.unit.journal;
        let index = self.passes.iter().position(|report| report.name == name).unwrap_or_else(|| {
            self.passes.push(PassReport { name, rewrites: 0, time: Duration::ZERO, reached_limit: false });
            self.passes.len() - 1
        });
        let (report, now) = (&mut self.passes[index], Instant::now());
        report.rewrites += rewrites;
        report.reached_limit |= reached_limit;
        report.time += now - std::mem::replace(&mut self.clock, now);
        self.verify(Some(name))?;
        Ok(rewrites > 0)
    }

    fn verify(&mut self, pass: Option<&'static str>) -> Result<(), Fault> {
        let Some(flags) = self.verifier else { return Ok(()) };
        let verdict = cranelift_codegen::verify_function(self.unit.func, flags);
        self.clock = Instant::now();
        verdict.map_err(|errors| Fault { pass, errors: errors.to_string().trim_end().to_owned() })
    }
}

/// Unreachable code is exempt from dominance, so a value there may be defined by itself. It goes first.
fn prepare(unit: &mut Unit<'_>, forwarder: &mut Forwarder) -> MovableLoads {
    unit.rarities = normalize(unit.func, |func, inst| unit.target.is_fragile(func, inst));
    if unit.rarities.veto.is_none() {
        remove_unreachable_blocks(unit);
        // Cranelift does this too, so a front end's promise cannot rest on such parameters.
        if !unit.rarities.movable_loads.is_empty() {
            forwarder.run(unit);
        }
        return MovableLoads::new(unit.func, &unit.rarities.movable_loads);
    }
    MovableLoads::default()
}
