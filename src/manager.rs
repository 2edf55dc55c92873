//! The public face of the passes: choosing them, and running them on a function.

use crate::driver::{Closure, INLINE, Record, Run};
use crate::hints::Base;
use crate::host::Set;
use crate::ir::Tables;
use crate::journal::Journal;
use crate::machine::Target;
use crate::pass::PassSet;
use crate::passes::Scratch;
use crate::unit::{Inlining, Options};
use crate::{
    Helpers, HelpersError, Hints, Inliner, Pass, Profile, ProfileError, Profiler, ReadOnlyData, Report, UndefLanes,
    profile,
};
use cranelift_codegen::ir::{Function, UserExternalName};
use cranelift_codegen::isa::{self, OwnedTargetIsa, TargetIsa};
use cranelift_codegen::settings::{self, Configurable, Flags, FlagsOrIsa};
use std::fmt;

/// Scratch memory for a function of more instructions than this is freed, so that it does not add to the peak of
/// the compilation that follows.
const LARGEST_KEPT: usize = 1024;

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
    /// Copies of the ISAs, for the verifier, the legaliser and trial compilations.
    isas: Vec<OwnedTargetIsa>,
    flags: Flags,
    options: Options,
    selected: PassSet,
    rewrite_limit: usize,
    verify: bool,
    explain: bool,
    closures: Vec<(&'static str, Closure)>,
    tables: Tables,
    scratch: Scratch,
}

impl fmt::Debug for PassManager {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let built_in = Pass::ALL.iter().filter(|&&pass| self.selected.contains(pass)).map(|pass| pass.name());
        let passes: Vec<&str> = built_in.chain(self.closures.iter().map(|&(name, _)| name)).collect();
        let targets: Vec<String> = self.isas.iter().map(|isa| isa.triple().to_string()).collect();
        f.debug_struct("PassManager").field("targets", &targets).field("passes", &passes).finish_non_exhaustive()
    }
}

impl PassManager {
    /// All the passes, tuned for `isa`.
    pub fn new(isa: &dyn TargetIsa) -> Self {
        Self::for_target(Target::new(isa), vec![copy_of(isa)], isa.flags().clone())
    }

    /// One that only inlines.
    pub(crate) fn without_isa() -> Self {
        let mut manager = Self::for_target(Target::unknown(), Vec::new(), Flags::new(settings::builder())).only([]);
        manager.options.passes_follow = true;
        manager
    }

    fn for_target(target: Target, isas: Vec<OwnedTargetIsa>, flags: Flags) -> Self {
        Self {
            target,
            isas,
            flags,
            options: Options::default(),
            selected: Pass::ALL.iter().copied().collect(),
            rewrite_limit: usize::MAX,
            verify: false,
            explain: false,
            closures: Vec::new(),
            tables: Tables::default(),
            scratch: Scratch::default(),
        }
    }

    /// Makes only rewrites that are legal, and no worse, on `isa` as well.
    #[must_use]
    pub fn also_for(mut self, isa: &dyn TargetIsa) -> Self {
        self.target.add(isa);
        self.isas.push(copy_of(isa));
        self
    }

    /// Runs only these built-in passes. If that is not all of them, they run [`everywhere`](Self::everywhere) unless told
    /// not to.
    #[must_use]
    pub fn only(mut self, passes: impl IntoIterator<Item = Pass>) -> Self {
        self.selected = passes.into_iter().collect();
        if !Pass::ALL.iter().all(|&pass| self.selected.contains(pass)) {
            self.options.everywhere.get_or_insert(true);
        }
        self
    }

    /// Leaves a pass out. Without [`Pass::Helpers`], no other pass relies on a helper's effects either.
    #[must_use]
    pub fn without(mut self, pass: Pass) -> Self {
        self.selected.remove(pass);
        self.options.ignores_effects |= pass == Pass::Helpers;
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

    /// Stops rewriting each function after `limit` steps, to bisect a wrong result.
    ///
    /// The least limit that gives the wrong result names the step at fault, and [`Report::last_step`] describes it.
    ///
    /// ```
    /// # let (isa, mut func) = include!(concat!(env!("CARGO_MANIFEST_DIR"), "/src/doctest_setup.rs"));
    /// let report = clif_fold::PassManager::new(&*isa).rewrite_limit(1).run(&mut func);
    /// assert_eq!(report.steps(), 1);
    /// assert!(report.last_step().is_some());
    /// ```
    #[must_use]
    pub fn rewrite_limit(mut self, limit: usize) -> Self {
        self.rewrite_limit = limit;
        self
    }

    /// Collects [`Report::regions`] and [`Report::remarks`].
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

    /// Runs the passes on every function. Otherwise one is left alone if no loop of it, nor the code outside its loops,
    /// promises to gain much. On code from an optimising compiler, this adds a third or more to the compile time.
    #[must_use]
    pub fn everywhere(mut self, on: bool) -> Self {
        self.options.everywhere = Some(on);
        self
    }

    /// Describes read-only memory to every later run. It replaces data of the same symbol or start address.
    pub fn add_read_only(&mut self, data: ReadOnlyData) {
        self.options.read_only.add(data);
    }

    /// Says which symbol a module's function has, where CLIF knows it only by number. `FoldingModule` does this itself.
    ///
    /// The passes know `setjmp` and its like by their symbols, and leave a function that calls one alone.
    pub fn declare_function(&mut self, name: UserExternalName, symbol: &str) {
        self.options.symbols.declare(name, symbol);
    }

    /// Lets an indirect call test for this function, and call it directly, where a profile says that it is the usual target.
    /// `FoldingModule` does this itself, for what it has defined.
    ///
    /// The function must be defined by the time that the callers are linked, and be as near to them as their `colocated` callees.
    /// `name` is how CLIF refers to it, or `None` for `%symbol`.
    pub fn add_target(&mut self, symbol: &str, name: Option<UserExternalName>) {
        let name = name.map_or_else(|| Base::Named(symbol.to_owned()), Base::User);
        self.options.symbols.add_target(profile::spelt(symbol), name);
    }

    /// Adds counters to `func`, which must be verified CLIF, in place of running the passes. See [`Profiler`].
    ///
    /// The code holds the counters' addresses. **It must run in this process, and never be cached or written to a file.**
    ///
    /// # Errors
    ///
    /// If the ISA is not the host's, or Pulley for the host.
    pub fn instrument(&mut self, func: &mut Function, hints: &Hints, profiler: &Profiler) -> Result<(), ProfileError> {
        profile::instrument(func, &*self.isas[0], &self.target, hints, &self.options.symbols, profiler)
    }

    /// Has every later run go by these counts, in place of guesses and of any earlier profile.
    ///
    /// A function that never ran gets no passes, nor does one that hardly ran. [`Report::profile`] says what
    /// was found for each.
    pub fn use_profile(&mut self, profile: Profile) {
        self.options.profile = Some(profile);
    }

    /// Has every later run go by this description of the runtime, in place of any earlier one.
    ///
    /// A numbered callee is known by the symbol that [`declare_function`](Self::declare_function) gives it. So is any function
    /// or data that a fast path names. See [`Report::helpers_error`].
    ///
    /// # Errors
    ///
    /// If a fast path does not verify for the ISA, or cannot be inlined.
    pub fn use_helpers(&mut self, helpers: Helpers) -> Result<(), HelpersError> {
        for fast_path in helpers.fast_paths() {
            self.isas.iter().try_for_each(|isa| fast_path.prepare(&**isa)).map_err(HelpersError)?;
        }
        self.options.helpers = helpers;
        Ok(())
    }

    #[cfg(feature = "module")]
    pub(crate) fn helpers(&self) -> &Helpers {
        &self.options.helpers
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

    /// [`run`](Self::run), with any [`Hints`].
    pub fn run_with(&mut self, func: &mut Function, hints: &Hints) -> Report {
        self.run_all(func, hints, None)
    }

    /// [`run_with`](Self::run_with), after inlining the bodies that `inliner` has. The report has an entry `inline`.
    pub fn run_inlining(&mut self, func: &mut Function, hints: &Hints, inliner: &Inliner) -> Report {
        self.run_inlining_if(func, hints, inliner, &|_| true)
    }

    pub(crate) fn run_inlining_if(
        &mut self,
        func: &mut Function,
        hints: &Hints,
        inliner: &Inliner,
        is_final: &dyn Fn(&Base) -> bool,
    ) -> Report {
        self.run_all(func, hints, Some(Inlining { bodies: &inliner.bodies, is_final, frame_bytes: u64::MAX }))
    }

    fn run_all(&mut self, func: &mut Function, hints: &Hints, inlining: Option<Inlining<'_>>) -> Report {
        self.options.cold_calls_are_free = self.selected.contains(Pass::ColdCalls);
        let helpers_error = self.options.helpers.check(func, &self.options.symbols).err().map(HelpersError);
        helpers_error.iter().for_each(|error| log::warn!("{error}"));
        let mut journal = Journal::new(self.explain, self.rewrite_limit);
        let names = |last: bool| {
            let passes = Pass::ALL.iter().filter(move |&&pass| (pass == Pass::Sweep) == last);
            passes.filter(|&&pass| self.selected.contains(pass)).map(|pass| pass.name())
        };
        let mut entries: Vec<&str> = inlining.map(|_| INLINE).into_iter().chain(names(false)).collect();
        for name in self.closures.iter().map(|closure| closure.0).chain(names(true)) {
            if !entries.contains(&name) {
                entries.push(name);
            }
        }
        let verifier =
            self.verify.then_some(FlagsOrIsa { flags: &self.flags, isa: self.isas.first().map(|isa| &**isa) });
        let mut run = Run {
            record: Record::new(&entries, verifier),
            target: &self.target,
            isas: &self.isas,
            options: &self.options,
            hints,
            found: None,
            inlining,
            selected: self.selected,
            tables: &mut self.tables,
            scratch: &mut self.scratch,
        };
        let fault = run.all(func, &mut journal, &mut self.closures).err();
        if let Some(fault) = &fault {
            log::error!("{fault}");
        }
        let Record { mut passes, work, profile, counts, calls, regions, .. } = run.record;
        if let Some(fault) = &fault {
            passes.truncate(
                passes.iter().position(|report| Some(report.name) == fault.pass).map_or(0, |index| index + 1),
            );
        }
        let Journal { by_rule, remarks, steps, last_step, .. } = journal;
        // A pass that runs again gives the same reasons again.
        let (mut remarks, mut reasons) = (remarks.unwrap_or_default(), Set::default());
        remarks.retain(|remark| remark.applied || reasons.insert((remark.pass, remark.text.clone())));
        if func.dfg.num_insts() > LARGEST_KEPT {
            self.tables = Tables::default();
            self.scratch.release();
        }
        Report {
            passes,
            by_rule,
            remarks,
            regions,
            fault,
            work,
            steps,
            last_step,
            profile,
            counts,
            calls,
            helpers_error,
        }
    }
}

/// The copy does not verify, since the legaliser would do so once more for each function.
fn copy_of(isa: &dyn TargetIsa) -> OwnedTargetIsa {
    let mut builder = settings::builder();
    for flag in isa.flags().iter() {
        builder.set(flag.name, &flag.value_string()).expect("a setting takes its own value");
    }
    builder.set("enable_verifier", "false").expect("there is such a setting");
    isa::Builder::from_target_isa(isa).finish(Flags::new(builder)).expect("these settings have made an ISA before")
}
