//! The oracles: what must hold for a program before and after the passes.

use super::compat::legalized;
use super::disturbances::{mispredict, settle_nans, spell_out_wide_offsets, throw_now_and_then};
use super::generator::{BUSY, REQUEST, Recipe, TABLE, awkward, callees, has_undefined_lanes, inlines_callees};
use super::listing::Listing;
use super::native::{Buffer, Loaded};
use super::{AARCH64, AVX2, SSE2, filetest, host, isa, panics, profiles};
use anyhow::{Context, Result, bail, ensure};
use clif_fold::cranelift_codegen::dominator_tree::DominatorTree;
use clif_fold::cranelift_codegen::flowgraph::ControlFlowGraph;
use clif_fold::cranelift_codegen::ir::{Function, TrapCode, types};
use clif_fold::cranelift_codegen::isa::{OwnedTargetIsa, TargetIsa};
use clif_fold::{BlockCounts, Hints, Inliner, Pass, PassManager, Profile, Profiler, ReadOnlyData, Report, UndefLanes};
use fastrand::Rng;
use std::collections::BTreeMap;

pub const INPUTS: u64 = 8;
/// Programs read no further.
pub const INPUT_BYTES: usize = 128;

/// One program in so many also gets the checks that say nothing of its results, and take most of the time.
const THOROUGH_EVERY: u64 = 7;

/// One executed program in so many is also trained, and run with a profile.
const PROFILED_EVERY: u64 = 3;

/// Whether Cranelift optimises, and whether it canonicalises NaNs.
pub type Setting = (usize, usize);

/// A target in each setting.
pub struct Machine {
    pub target: String,
    pub isas: [[OwnedTargetIsa; 2]; 2],
    passes: [[PassManager; 2]; 2],
    inliner: Inliner,
}

impl Machine {
    pub fn new(target: &str) -> Self {
        let isas = ["none", "speed"].map(|level| {
            [false, true].map(|nans| isa(&format!("enable_verifier=false preserve_frame_pointers opt_level={level} enable_nan_canonicalization={nans}"), target))
        });
        let mut inliner = Inliner::new();
        for callee in callees() {
            inliner.add_named(&callee.name.to_string()[1..], &legalized(callee.clone(), &*isas[0][0]));
        }
        Self {
            target: target.to_owned(),
            passes: isas.each_ref().map(|row| row.each_ref().map(manager)),
            isas,
            inliner,
        }
    }
}

pub fn manager(isa: &OwnedTargetIsa) -> PassManager {
    let mut passes = PassManager::new(&**isa).everywhere(true);
    passes.add_read_only(ReadOnlyData::named(TABLE.0, TABLE.1));
    passes
}

/// Counts by name.
#[derive(Default)]
pub struct Tally(pub BTreeMap<String, usize>);

impl Tally {
    pub fn add(&mut self, name: &str, count: usize) {
        match self.0.get_mut(name) {
            Some(total) => *total += count,
            None => _ = self.0.insert(name.to_owned(), count),
        }
    }
}

/// A program after `freeze` alone, which fixes its undefined lanes, and after all the passes.
pub struct Pair {
    pub before: Function,
    pub after: Function,
    report: Report,
    passes: Vec<Pass>,
}

impl Pair {
    /// Most programs get all the passes. Some get a random few, and some random block counts.
    pub fn new(recipe: &Recipe, machine: &mut Machine, setting: Setting) -> Result<Self> {
        Self::with_profile(recipe, machine, setting, None)
    }

    fn with_profile(
        recipe: &Recipe,
        machine: &mut Machine,
        (level, nans): Setting,
        profile: Option<Profile>,
    ) -> Result<Self> {
        let (mut before, undef): (Function, UndefLanes) = recipe.build();
        let (mut random, isa) = (Rng::with_seed(recipe.seed ^ 77), &machine.isas[level][nans]);
        let (everything, profiled) = (random.u8(..6) != 0, random.u8(..12) == 0);
        let passes: Vec<Pass> =
            Pass::ALL.iter().copied().filter(|&pass| everything || pass == Pass::Freeze || random.bool()).collect();
        let counts: BlockCounts = before
            .layout
            .blocks()
            .filter(|_| profiled)
            .map(|block| (block, random.u64(..4) << random.u32(..40)))
            .collect();
        let (mut hints, mut after) = (Hints::new().undef(undef).counts(counts), before.clone());
        // Every other pointer of a program is computed from its buffer, or leads elsewhere.
        if random.bool() {
            hints = hints.noalias(before.dfg.block_params(before.layout.entry_block().unwrap())[0]);
        }
        // Copying is tested on its own, on regions that no pass would choose. A copy has no undefined lanes.
        if recipe.seed % 8 == 2 {
            let coin = std::cell::RefCell::new(random.fork());
            clif_fold::testing::copy_at_random(&mut after, &**isa, || coin.borrow_mut().bool());
        }
        // The inliner knows no ISA when it runs by itself, and vouches for two.
        let mut inliner = inlines_callees(recipe.seed).then_some(&machine.inliner);
        if let Some(alone) = inliner.take_if(|_| recipe.seed % 16 == 3 && matches!(isa.name(), "x64" | "aarch64")) {
            let mut context = clif_fold::cranelift_codegen::Context::for_function(legalized(after, &**isa));
            alone.inline_with(&mut context, &mut hints)?;
            after = context.func;
        }
        let run = |passes: &mut PassManager, func: &mut Function| match inliner {
            Some(inliner) => passes.run_inlining(func, &hints, inliner),
            None => passes.run_with(func, &hints),
        };
        let (mut again, is_thorough) = (after.clone(), recipe.seed.is_multiple_of(THOROUGH_EVERY));
        let input = again.clone();

        // The function must be right wherever a bisection stops.
        let limit = if matches!(recipe.seed % 32, 4 | 7 | 20) { random.usize(..40) } else { usize::MAX };
        // Explaining must change nothing: the run that is compared with this one does none.
        let mut fresh = manager(isa).only(passes.clone()).rewrite_limit(limit).explain(recipe.seed.is_multiple_of(3));
        if let Some(profile) = &profile {
            fresh = fresh.everywhere(random.u8(..4) != 0).explain(random.bool());
            fresh.use_profile(profile.clone());
        }
        let report = run(&mut fresh.verify_each(is_thorough || cfg!(debug_assertions)), &mut after);
        if let Some(fault) = report.fault() {
            bail!("{fault}");
        }
        clif_fold::cranelift_codegen::verify_function(&after, &**isa).context("the result does not verify")?;
        if everything && limit == usize::MAX && is_thorough && profile.is_none() {
            run(&mut machine.passes[level][nans], &mut again);
            ensure!(again.to_string() == after.to_string(), "a manager that has run before gives another result");
        }
        ensure!(report.changed() || input.to_string() == after.to_string(), "the report hides a change");
        // A function that has been given up keeps the lanes that it was written with. One that does not compile
        // must not come to by freezing, or the passes would get the blame.
        let has_frozen = report.rules().any(|rule| rule.0 == "freeze-lanes" && rule.1 > 0);
        if has_undefined_lanes(recipe.seed) && has_frozen && try_compiling(&before, &**isa).is_ok() {
            manager(&machine.isas[0][0]).only([Pass::Freeze]).run_with(&mut before, &hints);
        }
        Ok(Self { before, after, report, passes })
    }
}

/// The seeds of a program's inputs.
pub fn input_seeds(program: u64) -> impl Iterator<Item = u64> {
    (0..INPUTS).map(move |index| program.wrapping_mul(INPUTS).wrapping_add(index))
}

/// Bytes that make awkward values of one type, which the seed chooses.
pub fn input(seed: u64) -> (Buffer, i64) {
    let (mut random, mut buffer) = (Rng::with_seed(seed), Buffer([0; _]));
    let ty = [types::F32, types::F64, types::I32, types::I8][seed as usize % 4];
    for bytes in buffer.0[..INPUT_BYTES].chunks_mut(ty.bytes() as usize) {
        let bits = if seed % 8 == 7 { random.u128(..) } else { awkward(&mut random, ty) };
        bytes.copy_from_slice(&bits.to_le_bytes()[..bytes.len()]);
    }
    (buffer, random.i64(0..8))
}

pub struct Harness {
    /// The first `runnable` can be executed here.
    pub machines: Vec<Machine>,
    runnable: usize,
    callees: Vec<Function>,
    pub tally: Tally,
    /// Whether to compile each program for every machine and setting, and not for one of them.
    pub exhaustive: bool,
}

impl Harness {
    pub fn new(exhaustive: bool) -> Self {
        panics::install_hook();
        let host = host();
        let tiers =
            [("x86_64", SSE2), ("has_ssse3", "x86_64 ssse3"), ("has_sse41", "x86_64 sse41"), ("has_avx2", AVX2)];
        let (here, elsewhere): (Vec<_>, Vec<_>) = tiers.into_iter().partition(|(needs, _)| host.contains(needs));
        // The packages for other versions of Cranelift are tested with two back ends.
        let (bytecode, others): (&[&str], &[&str]) =
            if cfg!(feature = "cli") { (&["pulley64"], &["riscv64 has_v", "s390x"]) } else { (&[], &[]) };
        let mut targets: Vec<&str> = here.iter().map(|tier| tier.1).chain([host.as_str()]).collect();
        targets.extend(bytecode);
        let runnable = targets.len();
        targets.extend(elsewhere.iter().map(|tier| tier.1).chain([AARCH64]));
        targets.extend(others);
        let machines = targets.into_iter().map(Machine::new).collect();
        Self { machines, runnable, callees: callees(), tally: Tally::default(), exhaustive }
    }

    /// On failure, the error holds a shrunk filetest.
    pub fn check_and_shrink(&mut self, recipe: &Recipe) -> Result<()> {
        let Err(mut error) = self.check(recipe) else { return Ok(()) };
        let mut recipe = recipe.clone();
        while let Some((simpler, cause)) =
            recipe.simpler().into_iter().find_map(|simpler| self.check(&simpler).err().map(|cause| (simpler, cause)))
        {
            (recipe, error) = (simpler, cause);
        }
        Err(error.context(format!("seed {} fails", recipe.seed)))
    }

    fn check(&mut self, recipe: &Recipe) -> Result<()> {
        let mut random = Rng::with_seed(recipe.seed ^ 99);
        let (native, foreign) = (random.usize(..self.runnable), random.usize(self.runnable..self.machines.len()));
        let (level, nans) = (random.usize(..3).min(1), random.usize(..2));
        self.tally.add("programs", 1);
        for index in 0..self.machines.len() {
            // One program in four is also compiled for a machine that cannot run it.
            if index != native && !self.exhaustive && (index != foreign || !recipe.seed.is_multiple_of(4)) {
                continue;
            }
            for setting in [(0, 0), (0, 1), (1, 0), (1, 1)] {
                let is_chosen = setting == (level, nans);
                if is_chosen || self.exhaustive {
                    let outcome = panics::catch(|| self.check_on(recipe, index, setting, is_chosen && index == native));
                    outcome.flatten().with_context(|| filetest::of(recipe, &self.machines[index], setting.0))?;
                }
            }
        }
        Ok(())
    }

    fn check_on(&mut self, recipe: &Recipe, index: usize, setting: Setting, executes: bool) -> Result<()> {
        let pair = Pair::new(recipe, &mut self.machines[index], setting)?;
        pair.report.rules().for_each(|(rule, count)| self.tally.add(rule, count));
        if recipe.seed.is_multiple_of(THOROUGH_EVERY) {
            self.second_runs(&pair, index)?;
        }
        if !executes {
            return self.compile(&pair, index, setting);
        }
        self.execute(&pair, index, setting, recipe.seed)?;
        if recipe.seed.is_multiple_of(PROFILED_EVERY) { self.check_profiled(recipe, index, setting) } else { Ok(()) }
    }

    /// Counters must change no result, and nor must what they have counted, or anything else in its place.
    fn check_profiled(&mut self, recipe: &Recipe, index: usize, setting: Setting) -> Result<()> {
        let (isa, profiler) = (self.machines[index].isas[setting.0][setting.1].clone(), Profiler::new());
        let mut passes = PassManager::new(&*isa);
        let mut instrumented = |mut func: Function| {
            passes.instrument(&mut func, &Hints::new(), &profiler)?;
            clif_fold::cranelift_codegen::verify_function(&func, &*isa).context("counters do not verify")?;
            Ok(func)
        };
        let (func, callees) =
            (recipe.build().0, self.callees.iter().cloned().map(&mut instrumented).collect::<Result<_>>()?);
        let sides = [func.clone(), instrumented(func)?];
        let plain_callees = std::mem::replace(&mut self.callees, callees);
        let outcome = self.compare(&sides, &*isa, recipe.seed);
        self.callees = plain_callees;
        if outcome.context("with counters")?.is_none() {
            return Ok(());
        }
        let mut random = Rng::with_seed(recipe.seed ^ 55);
        let (kind, profile) = match random.u8(..4) {
            0 => ("a stale profile", profiles::stale(&profiler.profile())),
            1 => ("a random profile", profiles::random(&profiler.profile(), &mut random)),
            _ => ("a true profile", profiler.profile()),
        };
        let context = format!("with {kind}:\n{profile}");
        let pair =
            Pair::with_profile(recipe, &mut self.machines[index], setting, Some(profile)).context(context.clone())?;
        let is_counted = pair.report.profile() == Some(clif_fold::ProfileMatch::Counted);
        self.tally.add(&format!("counted by {kind}"), is_counted.into());
        self.execute(&pair, index, setting, recipe.seed).context(context)
    }

    fn second_runs(&mut self, pair: &Pair, index: usize) -> Result<()> {
        let (machine, mut func) = (&mut self.machines[index], pair.before.clone());
        let mut triaged = func.clone();
        let report = PassManager::new(&*machine.isas[0][0]).explain(true).run(&mut triaged);
        let is_passed_over = report.remarks().iter().any(|remark| remark.pass == "triage");
        let is_intact = triaged == func || triaged == legalized(func.clone(), &*machine.isas[0][0]);
        ensure!(!is_passed_over || is_intact, "triage has edited the function");
        let cfg = ControlFlowGraph::with_function(&func);
        let order: Vec<_> = DominatorTree::with_function(&func, &cfg).cfg_postorder().to_vec();
        let has_loop =
            (0..order.len()).any(|index| cfg.succ_iter(order[index]).any(|next| !order[..index].contains(&next)));
        // Widening can lose a range that a simpler loop keeps. A large function may get no ranges, and one with a
        // Spectre guard gets them once the guard is dead.
        let is_simple = !has_loop && func.dfg.num_insts() <= 80 && !mispredict(&mut func.clone());
        let mut constants = manager(&machine.isas[0][0]).only([Pass::Constants]);
        // A second run would remove a safeguard's cast, and put it back.
        let has_casts = constants.run(&mut func).rules().any(|(rule, count)| rule == "keep-apart" && count > 0);
        let second = constants.run(&mut func);
        if is_simple && !has_casts {
            ensure!(!second.changed(), "a second run of `constants` made {:?}", second.rules().find(|rule| rule.1 > 0));
        } else if second.changed() {
            self.tally.add("second run of `constants` changes a function that is not simple", 1);
        }
        if pair.passes == Pass::ALL {
            let second = machine.passes[0][0].run(&mut pair.after.clone());
            self.tally.add("second runs", 1);
            if let Some(pass) = second.passes().iter().find(|pass| pass.rewrites > 0) {
                self.tally.add(&format!("second run changes, from {}", pass.name), 1);
                log::info!(
                    "second run: {:?}\n{}\n{}",
                    second.rules().find(|rule| rule.1 > 0),
                    machine.target,
                    pair.after
                );
            }
        }
        Ok(())
    }

    fn compile(&mut self, pair: &Pair, index: usize, (level, nans): Setting) -> Result<()> {
        let isa = &*self.machines[index].isas[level][nans];
        if try_compiling(&pair.before, isa).is_err() {
            self.tally.add("did not compile before", 1);
            return Ok(());
        }
        try_compiling(&pair.after, isa).context("it no longer compiles")?;
        self.tally.add("compiled for another machine or setting", 1);
        Ok(())
    }

    fn execute(&mut self, pair: &Pair, index: usize, setting: Setting, seed: u64) -> Result<()> {
        let isa = self.machines[index].isas[setting.0][setting.1].clone();
        let sides = [pair.before.clone(), pair.after.clone()];
        let Some(loaded) = self.compare(&sides, &*isa, seed)? else {
            self.tally.add("did not compile before", 1);
            return Ok(());
        };
        self.tally.add("executed", 1);
        if super::link::is_pulley(&*isa) {
            self.tally.add("executed on Pulley", 1);
        }
        if setting.0 == 1 && pair.passes == Pass::ALL && seed.is_multiple_of(THOROUGH_EVERY) {
            self.note_growth(pair, index, setting.1, &loaded);
        }
        type Disturbance = fn(&mut Function) -> bool;
        let disturbances: [(Disturbance, &str); 2] =
            [(mispredict, "mispredicted in front of a Spectre guard"), (throw_now_and_then, "with callees that throw")];
        for (disturb, name) in disturbances {
            let mut disturbed = sides.clone();
            if disturbed.each_mut().map(disturb) != [false; 2] {
                self.tally.add(name, 1);
                self.compare(&disturbed, &*isa, seed).context(name)?;
            }
        }
        Ok(())
    }

    /// Runs both sides on the same inputs. `None` if the first does not compile.
    fn compare(&mut self, sides: &[Function; 2], isa: &dyn TargetIsa, seed: u64) -> Result<Option<Loaded>> {
        let mut functions: Vec<Function> = sides.iter().chain(&self.callees).cloned().collect();
        if super::link::is_pulley(isa) {
            functions.iter_mut().for_each(spell_out_wide_offsets);
        }
        let loaded = match Loaded::new(isa, functions.clone()) {
            Ok(loaded) => loaded,
            Err(_) if try_compiling(&functions[0], isa).is_err() => return Ok(None),
            Err(error) => return Err(error.context("it no longer compiles")),
        };
        let Err(difference) = self.run_both(&loaded, seed) else { return Ok(Some(loaded)) };
        // Only the NaNs of arithmetic may differ. With canonicalisation not even those do.
        if isa.flags().enable_nan_canonicalization() {
            return Err(difference.context(sides[1].to_string()));
        }
        functions.iter_mut().for_each(settle_nans);
        self.tally.add("differed in a NaN of arithmetic", 1);
        self.run_both(&Loaded::new(isa, functions)?, seed).with_context(|| sides[1].to_string())?;
        Ok(Some(loaded))
    }

    fn run_both(&mut self, loaded: &Loaded, program: u64) -> Result<()> {
        let mut has_waited = false;
        for seed in input_seeds(program) {
            let run = |side, is_busy: bool| {
                let (mut buffer, n) = input(seed);
                buffer.0[BUSY as usize] = is_busy.into();
                (loaded.call(side, &mut buffer, n), buffer)
            };
            let before = run(0, false);
            self.tally.add("runs that trapped", before.0.is_err().into());
            ensure_equal(&before, &run(1, false), seed)?;
            if before.1.0[REQUEST as usize] == 0 || std::mem::replace(&mut has_waited, true) {
                continue;
            }
            // Where stock Cranelift itself loads the flag only once, the program has no end to compare.
            if run(0, true) == before {
                self.tally.add("waits that a second thread ended", 1);
                ensure_equal(&before, &run(1, true), seed).context("with a second thread")?;
            } else {
                self.tally.add("waits that stock Cranelift does not end", 1);
            }
        }
        Ok(())
    }

    fn note_growth(&mut self, pair: &Pair, index: usize, nans: usize, loaded: &Loaded) {
        self.tally.add("sizes compared", 1);
        let isa = &*self.machines[index].isas[1][nans];
        let count = |func| Listing::compile(func, isa).map_or(0, |(listing, _)| listing.instructions());
        if loaded.code_sizes[1] <= loaded.code_sizes[0] || count(&pair.after) <= count(&pair.before) {
            return;
        }
        let fired = |names: &[&str]| pair.report.rules().any(|(rule, count)| count > 0 && names.contains(&rule));
        let cause = match () {
            () if fired(&["save-across-call", "hoist-invariant"]) => "saves on cold paths",
            () if fired(&["retype-param", "split-param", "narrow-param", "place-cast"]) => {
                "casts moved to colder places"
            }
            () if fired(&["promote-field"]) => "slots promoted",
            () => "other",
        };
        self.tally.add(&format!("code grows: {cause}"), 1);
        log::info!("grows: {cause}\n{}\n{}\n{}", self.machines[index].target, pair.before, pair.after);
    }
}

fn try_compiling(func: &Function, isa: &dyn TargetIsa) -> Result<()> {
    panics::catch(|| Listing::compile(func, isa)).flatten().map(drop)
}

type Outcome = (Result<i64, Option<TrapCode>>, Buffer);

pub fn ensure_equal(before: &Outcome, after: &Outcome, seed: u64) -> Result<()> {
    let byte = before.1.0.iter().zip(&after.1.0).position(|(a, b)| a != b);
    ensure!(before == after, "input {seed}: {:x?} became {:x?}; memory first differs at {byte:?}", before.0, after.0);
    Ok(())
}
