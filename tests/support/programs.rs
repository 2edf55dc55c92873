//! The oracle for whole programs: with the passes on every function, one must do what it does on stock Cranelift.

use super::compat::legalized;
use super::differential::{Tally, ensure_equal, input, input_seeds, manager};
use super::disturbances::settle_nans;
use super::generator::Program;
use super::native::Loaded;
use super::{SSE2, host, isa, link, panics, profiles};
use anyhow::{Context, Result, bail, ensure};
use clif_fold::cranelift_codegen::ir::{Function, InstructionData, Opcode};
use clif_fold::cranelift_codegen::isa::OwnedTargetIsa;
use clif_fold::{Hints, Inliner, Pass, Profile, Profiler};
use fastrand::Rng;

/// One program in so many is run again with counters, to see which of its side exits are taken.
const COVERED_EVERY: u64 = 16;

pub struct Checker {
    isas: Vec<OwnedTargetIsa>,
}

/// One program, on one machine.
struct Trial<'a> {
    program: &'a Program,
    isa: &'a OwnedTargetIsa,
    seed: u64,
}

impl Checker {
    pub fn new() -> Self {
        panics::install_hook();
        let mut isas = Vec::new();
        for (level, nans, target) in
            [("speed", false, &*host()), ("speed", true, &*host()), ("speed", false, SSE2), ("none", true, SSE2)]
        {
            let settings = format!(
                "enable_verifier=false preserve_frame_pointers opt_level={level} enable_nan_canonicalization={nans}"
            );
            isas.push(isa(&settings, target));
        }
        Self { isas }
    }

    pub fn check(&self, generate: fn(u64) -> Program, seed: u64, tally: &mut Tally) -> Result<()> {
        let (isa, mut program) = (&self.isas[Rng::with_seed(!seed).usize(..self.isas.len())], generate(seed));
        for functions in [&mut program.functions, &mut program.callees] {
            *functions = functions.drain(..).map(|func| legalized(func, &**isa)).collect();
        }
        let outcome = panics::catch(|| Trial { program: &program, isa, seed }.fold_and_compare(tally)).flatten();
        outcome.with_context(|| format!("whole program {seed} fails:\n{}", text_of(&program.functions)))
    }
}

impl Trial<'_> {
    fn fold_and_compare(&self, tally: &mut Tally) -> Result<()> {
        let (before, isa, seed) = (&self.program.functions, self.isa, self.seed);
        tally.add("whole programs", 1);
        let Ok(stock) = self.load(before, |_| {}) else {
            tally.add("whole programs that did not compile before", 1);
            return Ok(());
        };
        let after = self.fold(tally)?;
        let ours = self.load(&after, |_| {}).context("it no longer compiles")?;
        if let Err(difference) = compare(&stock, &ours, seed, tally) {
            // Only the NaNs of arithmetic may differ. With canonicalisation not even those do.
            if isa.flags().enable_nan_canonicalization() {
                return Err(difference.context(text_of(&after)));
            }
            let [stock, ours] = [before, &after].map(|side| self.load(side, settle_nans));
            compare(&stock?, &ours?, seed, tally).with_context(|| text_of(&after))?;
        }
        if seed.is_multiple_of(COVERED_EVERY) {
            self.note_side_exits(&after, tally)?;
        }
        Ok(())
    }

    /// Most programs get all the passes, with inlining. Some get a few, a profile, or a limit on their steps.
    fn fold(&self, tally: &mut Tally) -> Result<Vec<Function>> {
        let (before, isa, seed) = (&self.program.functions, self.isa, self.seed);
        let (mut random, mut inliner) = (Rng::with_seed(seed ^ 77), Inliner::new());
        let everything = random.u8(..8) != 0;
        let passes: Vec<Pass> = Pass::ALL.iter().copied().filter(|_| everything || random.bool()).collect();
        let limit = if random.u8(..10) == 0 { random.usize(..60) } else { usize::MAX };
        let mut passes = manager(isa).only(passes).rewrite_limit(limit).verify_each(cfg!(debug_assertions));
        if random.u8(..4) == 0 {
            let profile = self.train(before, input_seeds(seed).take(2))?;
            passes.use_profile(match random.u8(..4) {
                0 => profiles::stale(&profile),
                1 => profiles::random(&profile, &mut random),
                _ => profile,
            });
        }
        passes.use_helpers(self.program.helpers.clone())?;
        let inlines = random.u8(..3) != 0;
        for func in before.iter().chain(&self.program.callees) {
            let name = &func.name.to_string()[1..];
            passes.add_target(name, None);
            if inlines {
                inliner.add_named(name, func);
            }
        }
        let mut after = before.to_vec();
        for func in &mut after[self.program.drivers..] {
            let report = if inlines { passes.run_inlining(func, &Hints::new(), &inliner) } else { passes.run(func) };
            if let Some(fault) = report.fault() {
                bail!("{fault}");
            }
            clif_fold::cranelift_codegen::verify_function(func, &**isa).context("the result does not verify")?;
            self.check_stack_maps(func)?;
            report.rules().for_each(|(rule, count)| tally.add(rule, count));
        }
        Ok(after)
    }

    fn check_stack_maps(&self, func: &Function) -> Result<()> {
        for inst in func.layout.blocks().flat_map(|block| func.layout.block_insts(block)) {
            let InstructionData::Call { func_ref, .. } = func.dfg.insts[inst] else { continue };
            let name = func.dfg.ext_funcs[func_ref].name.display(None).to_string();
            let is_needed = self.program.needs_stack_maps.contains(&&name[1..]);
            ensure!(!is_needed || func.dfg.user_stack_map_entries(inst).is_some(), "{name} has no stack map:\n{func}");
        }
        Ok(())
    }

    fn load(&self, functions: &[Function], edit: fn(&mut Function)) -> Result<Loaded> {
        let mut functions: Vec<Function> = functions.iter().chain(&self.program.callees).cloned().collect();
        functions.iter_mut().for_each(edit);
        Loaded::new(&**self.isa, functions)
    }

    fn train(&self, functions: &[Function], inputs: impl Iterator<Item = u64>) -> Result<Profile> {
        let (profiler, mut passes, mut counting) = (Profiler::new(), manager(self.isa), functions.to_vec());
        for (position, func) in counting.iter_mut().enumerate() {
            let hints = Hints::new().name(&func.name.to_string()[1..]).reference(link::name_by_position(position));
            passes.instrument(func, &hints, &profiler)?;
        }
        let loaded = self.load(&counting, |_| {})?;
        for (mut buffer, n) in inputs.map(input) {
            _ = loaded.call(0, &mut buffer, n);
        }
        Ok(profiler.profile())
    }

    /// A side exit is a cold block that does nothing but pass values on, from a branch that has run.
    fn note_side_exits(&self, after: &[Function], tally: &mut Tally) -> Result<()> {
        let mut idle = manager(self.isa).rewrite_limit(0).explain(true);
        idle.use_profile(self.train(after, input_seeds(self.seed))?);
        for func in after {
            let report = idle.run(&mut func.clone());
            let has_run = |block| report.counts().get(block).is_some_and(|count| count > 0);
            for block in func.layout.blocks().filter(|&block| has_run(block) && !func.layout.is_cold(block)) {
                for exit in func.block_successors(block).filter(|&exit| func.layout.is_cold(exit)) {
                    let opcodes = || func.layout.block_insts(exit).map(|inst| func.dfg.insts[inst].opcode());
                    if opcodes().all(|opcode| !opcode.is_call()) && opcodes().any(|opcode| opcode == Opcode::Jump) {
                        tally.add("side exits in the sample", 1);
                        tally.add("side exits in the sample that were taken", has_run(exit).into());
                    }
                }
            }
        }
        Ok(())
    }
}

fn compare(stock: &Loaded, ours: &Loaded, program: u64, tally: &mut Tally) -> Result<()> {
    for seed in input_seeds(program) {
        let [before, after] = [stock, ours].map(|loaded| {
            let (mut buffer, n) = input(seed);
            (loaded.call(0, &mut buffer, n), buffer)
        });
        tally.add("runs of whole programs that returned", before.0.is_ok().into());
        ensure_equal(&before, &after, seed)?;
    }
    Ok(())
}

fn text_of(functions: &[Function]) -> String {
    functions.iter().map(Function::to_string).collect()
}
