//! The counters that instrumented code writes, and reading them.

use super::key::{Key, spelt};
use super::spanning_tree::SpanningTree;
use super::{Counts, Profile};
use crate::host::Map;
use std::fmt;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// An indirect call with no more targets than this has exact counts.
const TARGETS_PER_SITE: usize = 8;

/// Holds the counters of the functions that [`PassManager::instrument`](crate::PassManager::instrument) has been given.
///
/// Counters are never freed, since nothing here can know that their code will not run again. They take 8 bytes each, and 128
/// for an indirect call. Any thread may run the code or read the counts; threads that count at once may lose some.
/// Clones share the counters.
///
/// ```
/// use clif_fold::{Hints, PassManager, ProfileMatch, Profiler};
/// # let (_, func) = include!(concat!(env!("CARGO_MANIFEST_DIR"), "/src/doctest_setup.rs"));
/// # use clif_fold::cranelift_codegen::settings;
/// # let isa = cranelift_native::builder()?.finish(settings::Flags::new(settings::builder()))?;
///
/// let (mut passes, profiler) = (PassManager::new(&*isa), Profiler::new());
/// let mut counting = func.clone();
/// passes.instrument(&mut counting, &Hints::new(), &profiler)?;
/// // Compile `counting`, and call it. Here it is never called.
/// passes.use_profile(profiler.profile());
/// let report = passes.run(&mut func.clone());
/// assert_eq!(report.profile(), Some(ProfileMatch::NeverRan));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Default)]
pub struct Profiler(Arc<Mutex<Registry>>);

#[derive(Default)]
struct Registry {
    functions: Vec<Instrumented>,
    names: Map<usize, String>,
}

pub(super) struct Instrumented {
    pub key: Key,
    /// Its first edge is the call of the function.
    pub tree: SpanningTree,
    pub counters: &'static [AtomicU64],
    /// How many instructions each node of the tree has.
    pub sizes: Vec<u64>,
    /// For each edge of the profile, that of the tree; `None` if nothing reaches it.
    pub edges: Vec<Option<usize>>,
    /// Each with its place among the function's indirect calls.
    pub sites: Vec<(usize, &'static Site)>,
    /// Where the code leaves its own address, and its name.
    pub address: Option<(&'static AtomicUsize, String)>,
}

/// The commonest targets of one indirect call.
#[derive(Default)]
pub(super) struct Site([(AtomicUsize, AtomicU64); TARGETS_PER_SITE]);

/// What instrumented code calls before an indirect call. It is Misra and Gries's summary (1982): a target that finds no room
/// cancels one call of each other.
pub(super) extern "C" fn note_target(site: &Site, target: usize) {
    let own = site.0.iter().find(|(address, _)| address.load(Relaxed) == target);
    if let Some((address, count)) = own.or_else(|| site.0.iter().find(|(_, count)| count.load(Relaxed) == 0)) {
        address.store(target, Relaxed);
        count.store(count.load(Relaxed).wrapping_add(1), Relaxed);
        return;
    }
    for (_, count) in &site.0 {
        count.store(count.load(Relaxed).saturating_sub(1), Relaxed);
    }
}

impl Profiler {
    /// One with no function yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Names the function at an address, so that indirect calls of it are in the profile.
    ///
    /// That is needless for one that was instrumented with a [`reference`](crate::Hints::reference), as `FoldingModule` does.
    pub fn name_address(&self, address: usize, name: &str) {
        self.registry().names.insert(address, spelt(name));
    }

    /// The counts so far.
    pub fn profile(&self) -> Profile {
        let registry = self.registry();
        let mut names: Map<usize, &str> = Map::default();
        for (address, name) in registry.functions.iter().flat_map(|function| &function.address) {
            names.insert(address.load(Relaxed), name);
        }
        // A function that has not run has left none.
        names.remove(&0);
        names.extend(registry.names.iter().map(|(&address, name)| (address, name.as_str())));
        let mut profile = Profile::new();
        for function in &registry.functions {
            profile.add(function.key.clone(), &function.read(&names));
        }
        profile
    }

    pub(super) fn register(&self, function: Instrumented) {
        self.registry().functions.push(function);
    }

    fn registry(&self) -> MutexGuard<'_, Registry> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Instrumented {
    fn read(&self, names: &Map<usize, &str>) -> Counts {
        let flows = self.tree.solve(self.counters.iter().map(|counter| counter.load(Relaxed)));
        let mut counts = Counts { size: self.sizes.iter().sum(), calls: flows[0], ..Counts::default() };
        if counts.calls == 0 {
            return counts;
        }
        for (edge, &flow) in self.tree.edges().iter().zip(&flows) {
            counts.instructions = counts.instructions.saturating_add(flow.saturating_mul(self.sizes[edge.to]));
        }
        counts.edges = self.edges.iter().map(|edge| edge.map_or(0, |edge| flows[edge])).collect();
        for &(position, site) in &self.sites {
            for (address, count) in &site.0 {
                if let (Some(&name), count @ 1..) = (names.get(&address.load(Relaxed)), count.load(Relaxed))
                    && !name.is_empty()
                {
                    counts.add_target((position, name.to_owned()), count);
                }
            }
        }
        counts
    }
}

impl fmt::Debug for Profiler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Profiler").field("functions", &self.registry().functions.len()).finish()
    }
}
