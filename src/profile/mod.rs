//! Edge profiles: what is counted, how a function finds its counts again, and the file that keeps them.

mod index;
mod instrument;
mod key;
mod profiler;
mod spanning_tree;
mod text;

pub(crate) use index::{Found, Usage, UsualTarget};
pub(crate) use instrument::instrument;
pub(crate) use key::spelt;
pub use profiler::Profiler;
pub use text::ProfileError;

use crate::symbols::Symbols;
use cranelift_codegen::ir::Function;
use index::Index;
use key::Key;
use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, OnceLock};

/// How often each edge of some functions ran. A [`Profiler`] makes one, and
/// [`PassManager::use_profile`](crate::PassManager::use_profile) takes it.
///
/// It prints as the text of a profile file, and parses from that. Clones share their memory. Wrong counts can make code
/// slower, but never wrong.
#[derive(Clone, Default)]
pub struct Profile(Arc<Contents>);

#[derive(Clone, Default)]
struct Contents {
    functions: BTreeMap<Key, Arc<Counts>>,
    index: OnceLock<Index>,
}

/// What is known of one function, or of several that cannot be told apart.
#[derive(Clone, Default, PartialEq)]
struct Counts {
    /// How many instructions it has.
    size: u64,
    calls: u64,
    /// How many instructions it has executed.
    instructions: u64,
    /// Each destination of each block, in layout order. Empty if it never ran.
    edges: Vec<u64>,
    /// By an indirect call's place among those of the function, and the name of what it reached.
    targets: BTreeMap<(usize, String), u64>,
}

/// What a [`Profile`] had for a function.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
#[non_exhaustive]
pub enum ProfileMatch {
    /// Its counts.
    Counted,
    /// It was compiled and never called, so it gets no passes.
    NeverRan,
    /// Other code under its name. It is treated as if there were no profile.
    Changed,
    /// Nothing. It is treated the same way.
    Unknown,
}

impl ProfileMatch {
    /// `counted`, `never_ran`, `changed` or `unknown`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Counted => "counted",
            Self::NeverRan => "never_ran",
            Self::Changed => "changed",
            Self::Unknown => "unknown",
        }
    }
}

impl Profile {
    /// One that knows no function.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds the counts of another run. A sum stops at `u64::MAX`.
    pub fn merge(&mut self, other: &Self) {
        for (key, counts) in &other.0.functions {
            self.add(key.clone(), counts);
        }
    }

    /// How many CLIF instructions its functions have executed. With a [`Profiler`] for each function, this says which are hot.
    pub fn instructions(&self) -> u64 {
        self.0.functions.values().map(|counts| counts.instructions).fold(0, u64::saturating_add)
    }

    fn add(&mut self, key: Key, counts: &Counts) {
        let contents = Arc::make_mut(&mut self.0);
        contents.index.take();
        Arc::make_mut(contents.functions.entry(key).or_default()).add(counts);
    }

    /// `func` must be as the front end wrote it, and legalised.
    pub(crate) fn find(&self, func: &Function, name: Option<&str>, symbols: &Symbols) -> Result<Found, ProfileMatch> {
        let index = self.0.index.get_or_init(|| Index::new(&self.0.functions));
        index.find(func, &Key::of(func, name, symbols))
    }
}

impl Counts {
    fn add(&mut self, other: &Self) {
        self.size = self.size.max(other.size);
        self.calls = self.calls.saturating_add(other.calls);
        self.instructions = self.instructions.saturating_add(other.instructions);
        self.edges.resize(self.edges.len().max(other.edges.len()), 0);
        for (own, &count) in self.edges.iter_mut().zip(&other.edges) {
            *own = own.saturating_add(count);
        }
        for (target, &count) in &other.targets {
            self.add_target(target.clone(), count);
        }
    }

    fn add_target(&mut self, target: (usize, String), count: u64) {
        let own = self.targets.entry(target).or_default();
        *own = own.saturating_add(count);
    }
}

impl PartialEq for Profile {
    fn eq(&self, other: &Self) -> bool {
        self.0.functions == other.0.functions
    }
}

impl fmt::Debug for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Profile").field("functions", &self.0.functions.len()).finish()
    }
}
