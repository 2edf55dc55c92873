//! The passes, inside a copy of `cranelift-jit` or `cranelift-object`. `try` puts this file there, and steers it
//! through the environment. Each line that it logs is a word, a tab, and the rest.

mod dump;

use clif_fold::{CallSite, Helpers, Hints, Inliner, Pass, PassManager, Profile, Profiler};
use cranelift_codegen::Context;
use cranelift_codegen::ir::{Function, UserExternalName};
use cranelift_codegen::isa::TargetIsa;
use cranelift_module::{DataId, FuncId, FuncOrDataId, Linkage, ModuleDeclarations, ModuleResult};
use std::cell::Cell;
use std::collections::HashSet;
use std::env::{var, var_os};
use std::io::Write;
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{LazyLock, Mutex};
use std::time::Instant;

/// All modules share these, since a JIT may make one for each function.
static PROFILE: LazyLock<Option<Profile>> = LazyLock::new(|| {
    let profile = Profile::read(var_os("CLIF_FOLD_TRY_PROFILE")?);
    profile.inspect_err(|error| log(&format!("error\t{error}\n"))).ok()
});
static HELPERS: LazyLock<Option<Helpers>> = LazyLock::new(|| {
    let helpers = Helpers::read(var_os("CLIF_FOLD_TRY_HELPERS")?);
    helpers.inspect_err(|error| log(&format!("error\t{error}\n"))).ok()
});
static PROFILER: LazyLock<Profiler> = LazyLock::new(|| {
    // SAFETY: this is the C library's function, and the handler lives as long as the process.
    unsafe { atexit(write_profile) };
    Profiler::new()
});

thread_local! {
    /// Whether this thread is defining a function, for the sampler.
    pub(crate) static IS_COMPILING: Cell<bool> = const { Cell::new(false) };
}

/// Code is placed up to so many bytes further on, which is two cache lines.
const LARGEST_SHIFT: usize = 128;

/// How many bytes to leave free before the next function, so that each round of timing has other alignments.
pub(crate) fn shift() -> usize {
    /// Odd, and about the golden section of `LARGEST_SHIFT`, so that any few rounds are spread evenly.
    const STRIDE: usize = 79;
    static PLACED: AtomicUsize = AtomicUsize::new(0);
    let round: usize = var("CLIF_FOLD_TRY_ROUND").ok().and_then(|round| round.parse().ok()).unwrap_or_default();
    let placed = PLACED.fetch_add(1, Ordering::Relaxed);
    1 + (round + placed * placed % LARGEST_SHIFT) * STRIDE % LARGEST_SHIFT
}

unsafe extern "C" {
    fn atexit(handler: extern "C" fn()) -> std::ffi::c_int;
}

/// A program may be several processes, so each has a file of its own.
extern "C" fn write_profile() {
    let folder = PathBuf::from(var_os("CLIF_FOLD_TRY_TRAIN").unwrap_or_default());
    if let Err(error) = PROFILER.profile().write(folder.join(std::process::id().to_string())) {
        log(&format!("error\t{error}\n"));
    }
}

/// One module's passes. The lock only keeps the module `Sync`.
#[derive(Default)]
pub(crate) struct Hook(Mutex<Option<Folder>>);

struct Folder {
    passes: PassManager,
    inliner: Option<Inliner>,
    defined: HashSet<FuncId>,
    /// How many of the module's functions, and of its data objects, the passes have been told the symbols of.
    declared: [usize; 2],
}

/// Logs a function's lines, and the time since the hook was entered, once the function has been compiled.
pub(crate) struct Entry {
    start: Instant,
    lines: String,
    /// The function's symbol, a tab, and its size as it was written. A JIT may give all its functions one name.
    pub(crate) label: String,
}

impl Hook {
    pub(crate) fn run(
        &mut self,
        id: FuncId,
        context: &mut Context,
        isa: &dyn TargetIsa,
        declarations: &ModuleDeclarations,
    ) -> ModuleResult<Entry> {
        let declaration = declarations.get_function_decl(id);
        let label = format!("{}\t{}", declaration.linkage_name(id).escape_debug(), context.func.dfg.num_insts());
        let mut entry = Entry { start: Instant::now(), lines: String::new(), label };
        IS_COMPILING.set(true);
        if var_os("CLIF_FOLD_TRY_ON").is_none() {
            return Ok(entry);
        }
        context.verify_if(isa)?;
        let folder = self.0.get_mut().expect("it is never locked").get_or_insert_with(|| Folder::new(isa));
        let dump = dump::Dump::of(id, isa, declarations);
        dump.iter().for_each(|dump| dump.write("before", &context.func, None));
        folder.declare_new_symbols(declarations);
        let mut hints = Hints::new().reference(UserExternalName::new(0, id.as_u32()));
        if let Some(name) = &declaration.name {
            hints = hints.name(name);
        }
        if var_os("CLIF_FOLD_TRY_TRAIN").is_some() {
            if env!("CARGO_PKG_NAME") == "cranelift-object" {
                log("error\tonly a JIT can be trained: an object file would hold this process's counters\n");
            } else if let Err(error) = folder.passes.instrument(&mut context.func, &hints, &PROFILER) {
                log(&format!("error\t{error}\n"));
            }
            context.cfg.clear();
            context.domtree.clear();
            return Ok(entry);
        }
        let report = match &mut folder.inliner {
            Some(inliner) => {
                let no_body = Function::new();
                // A later declaration may have let the linker replace a function.
                for (other, _) in
                    declarations.get_functions().filter(|(_, other)| other.linkage == Linkage::Preemptible)
                {
                    inliner.add(UserExternalName::new(0, other.as_u32()), &no_body);
                }
                crate::clif_fold_legalize(context, isa)?;
                // This cannot see which of two definitions succeeds, so it keeps neither.
                let is_first = folder.defined.insert(id);
                let is_final = declaration.linkage != Linkage::Preemptible;
                let name = UserExternalName::new(0, id.as_u32());
                inliner.add(name, if is_first && is_final { &context.func } else { &no_body });
                folder.passes.run_inlining(&mut context.func, &hints, inliner)
            }
            None => folder.passes.run_with(&mut context.func, &hints),
        };
        if let Some(symbol) = declaration.name.as_deref().filter(|_| declaration.linkage.is_final()) {
            folder.passes.add_target(symbol, Some(UserExternalName::new(0, id.as_u32())));
        }
        context.cfg.clear();
        context.domtree.clear();
        dump.iter().for_each(|dump| dump.write("after", &context.func, Some(&report)));
        if let Some(region) = report.regions().first() {
            let (remedy, lines) = (region.remedy.as_deref().unwrap_or_default(), region.to_string());
            entry.lines += &format!("region\t{}\t{remedy}\t{}\n", entry.label, lines.replace('\n', "\t"));
        }
        if let Some(found) = report.profile() {
            entry.lines += &format!("profile\t{}\n", found.name());
        }
        if let Some(error) = report.helpers_error() {
            entry.lines += &format!("error\t{error}\n");
        }
        if let Some(helpers) = HELPERS.as_ref().filter(|_| var_os("CLIF_FOLD_TRY_EXPLAIN").is_some()) {
            entry.lines += &format!("unmatched\t{}\n", Vec::from_iter(helpers.unmatched()).join("\t"));
        }
        for CallSite { callee, block, count, .. } in report.calls() {
            if !is_own_function(declarations, callee) {
                let caller = declaration.linkage_name(id);
                entry.lines +=
                    &format!("call\t{count}\t{}\t{block} of {}\n", callee.escape_debug(), caller.escape_debug());
            }
        }
        for remark in report.remarks().iter().filter(|remark| !remark.applied && remark.pass != "profile") {
            entry.lines += &format!("declined\t{remark}\n");
        }
        Ok(entry)
    }
}

impl Folder {
    fn new(isa: &dyn TargetIsa) -> Self {
        let mut passes = PassManager::new(isa).explain(var_os("CLIF_FOLD_TRY_EXPLAIN").is_some());
        if var_os("CLIF_FOLD_TRY_PASSES").is_some() {
            passes = passes.only(named_in("CLIF_FOLD_TRY_PASSES"));
        }
        if var_os("CLIF_FOLD_TRY_EVERYWHERE").is_some() {
            passes = passes.everywhere(true);
        }
        if let Some(profile) = &*PROFILE {
            passes.use_profile(profile.clone());
        }
        if let Some(Err(error)) = HELPERS.clone().map(|helpers| passes.use_helpers(helpers)) {
            log(&format!("error\t{error}\n"));
        }
        Self {
            passes: named_in("CLIF_FOLD_TRY_WITHOUT").into_iter().fold(passes, PassManager::without),
            inliner: var_os("CLIF_FOLD_TRY_INLINE").map(|_| Inliner::new()),
            defined: HashSet::new(),
            declared: [0; 2],
        }
    }

    fn declare_new_symbols(&mut self, declarations: &ModuleDeclarations) {
        let now = [declarations.get_functions().size_hint().0, declarations.get_data_objects().size_hint().0];
        let [functions, data] = std::mem::replace(&mut self.declared, now);
        for index in functions as u32..now[0] as u32 {
            if let Some(symbol) = &declarations.get_function_decl(FuncId::from_u32(index)).name {
                self.passes.declare_function(UserExternalName::new(0, index), symbol);
            }
        }
        for index in data as u32..now[1] as u32 {
            if let Some(symbol) = &declarations.get_data_decl(DataId::from_u32(index)).name {
                self.passes.declare_function(UserExternalName::new(1, index), symbol);
            }
        }
    }
}

fn is_own_function(declarations: &ModuleDeclarations, symbol: &str) -> bool {
    let Some(FuncOrDataId::Func(id)) = declarations.get_name(symbol) else { return false };
    declarations.get_function_decl(id).linkage != Linkage::Import
}

fn named_in(variable: &str) -> Vec<Pass> {
    let (names, mut passes) = (var(variable).unwrap_or_default(), Vec::new());
    for name in names.split(',').filter(|name| !matches!(*name, "" | "none")) {
        match name.parse() {
            Ok(pass) => passes.push(pass),
            Err(error) => log(&format!("error\t{error}\n")),
        }
    }
    passes
}

fn log(lines: &str) {
    if let Some(path) = var_os("CLIF_FOLD_TRY_LOG") {
        let file = std::fs::OpenOptions::new().append(true).open(path);
        file.and_then(|mut file| file.write_all(lines.as_bytes())).expect("`try` has made the log");
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        IS_COMPILING.set(false);
        log(&format!("{}compiled\t{}\t{}\n", self.lines, self.start.elapsed().as_secs_f64(), env!("CARGO_PKG_NAME")));
    }
}
