//! Runs the passes inside Wasmtime. It has no way to pass options to its hook, so they are global.

use clif_fold::{Hints, Pass, PassManager, Profile, Profiler};
use clif_fold_hook::{Function, HOOK, TargetIsa};
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Mutex;
use std::time::Duration;

#[derive(Clone, Default)]
pub struct Settings {
    /// Empty for stock Wasmtime.
    pub passes: Vec<Pass>,
    pub verify: bool,
    pub everywhere: bool,
    pub inline: bool,
    /// A folder with `before` and `after` folders in it.
    pub dump: Option<PathBuf>,
    /// With this, functions get counters and no passes.
    pub profiler: Option<Profiler>,
    pub profile: Option<Profile>,
}

#[derive(Default)]
pub struct Totals {
    pub functions: usize,
    /// Name, rewrites and time.
    pub passes: Vec<(&'static str, usize, Duration)>,
    pub errors: Vec<String>,
    /// How many functions the profile had counts for, and so on.
    pub matches: BTreeMap<&'static str, usize>,
    /// Those of the instrumented functions.
    pub symbols: Vec<String>,
}

struct Session {
    settings: Settings,
    manager: Option<PassManager>,
    totals: Totals,
}

static SESSION: Mutex<Option<Session>> = Mutex::new(None);

/// Applies `settings` to the functions that `compile` compiles.
pub fn with<T>(settings: Settings, compile: impl FnOnce() -> T) -> (T, Totals) {
    HOOK.get_or_init(|| run);
    *SESSION.lock().unwrap() = Some(Session { settings, manager: None, totals: Totals::default() });
    let result = compile();
    (result, SESSION.lock().unwrap().take().map(|session| session.totals).unwrap_or_default())
}

fn run(func: &mut Function, isa: &dyn TargetIsa, symbol: &str) {
    let mut session = SESSION.lock().unwrap();
    let Some(Session { settings, manager, totals }) = session.as_mut() else { return };
    totals.functions += 1;
    if let Some(profiler) = &settings.profiler {
        let outcome =
            manager.get_or_insert_with(|| PassManager::new(isa)).instrument(func, &Hints::new().name(symbol), profiler);
        totals.errors.extend(outcome.err().map(|error| error.to_string()));
        totals.symbols.push(symbol.to_owned());
        return;
    }
    if settings.passes.is_empty() {
        return;
    }
    let dump = |stage: &str, func: &Function| {
        let name: String = symbol.chars().take(160).map(|c| if c.is_ascii_alphanumeric() { c } else { '-' }).collect();
        let path = settings.dump.as_ref()?.join(stage).join(format!("{name}.clif"));
        std::fs::write(&path, func.to_string()).err().map(|error| format!("{}: {error}", path.display()))
    };
    totals.errors.extend(dump("before", func));
    let manager = manager.get_or_insert_with(|| {
        let mut manager = PassManager::new(isa).only(settings.passes.clone());
        if let Some(profile) = &settings.profile {
            manager.use_profile(profile.clone());
        }
        manager.everywhere(settings.everywhere).verify_each(settings.verify)
    });
    let report = manager.run_with(func, &Hints::new().name(symbol));
    if let Some(found) = report.profile() {
        *totals.matches.entry(found.name()).or_default() += 1;
    }
    totals.errors.extend(dump("after", func));
    totals.errors.extend(report.fault().map(|fault| format!("{symbol}: {fault}")));
    totals.passes.resize(report.passes().len(), Default::default());
    for (total, pass) in totals.passes.iter_mut().zip(report.passes()) {
        *total = (pass.name, total.1 + pass.rewrites, total.2 + pass.time);
    }
}
