//! What an embedder can tell the passes that CLIF cannot say.

mod counts;
mod effects;
mod read_only;
mod undef;

use cranelift_codegen::ir::{UserExternalName, Value};

pub use counts::BlockCounts;
pub(crate) use effects::Effects;
pub use effects::HelperEffect;
pub use read_only::ReadOnlyData;
pub(crate) use read_only::{Base, ReadOnlyMemory};
pub use undef::{UndefError, UndefLanes};

/// What is known about one function, for [`PassManager::run_with`](crate::PassManager::run_with).
///
/// ```
/// use clif_fold::{BlockCounts, Hints, PassManager};
/// # let (isa, mut func) = include!(concat!(env!("CARGO_MANIFEST_DIR"), "/src/doctest_setup.rs"));
///
/// let counts: BlockCounts = func.layout.blocks().zip([1, 5000, 1]).collect();
/// let report = PassManager::new(&*isa).run_with(&mut func, &Hints::new().counts(counts));
/// assert!(report.changed());
/// ```
#[derive(Clone, Default, Debug)]
pub struct Hints {
    pub(crate) undef: UndefLanes,
    pub(crate) counts: BlockCounts,
    pub(crate) noalias: Vec<Value>,
    pub(crate) name: Option<String>,
    pub(crate) reference: Option<UserExternalName>,
}

impl Hints {
    /// No hints.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds the function's undefined vector lanes.
    #[must_use]
    pub fn undef(self, undef: UndefLanes) -> Self {
        Self { undef, ..self }
    }

    /// Promises that while the function runs, the bytes that it accesses at constant offsets from this parameter
    /// of its entry block are reached through no other pointer, except by its callees.
    ///
    /// A pointer that the function computes from the parameter, or gets back from a call that was given it, is no
    /// other pointer. A false promise makes the code wrong. A value that is no such parameter is ignored.
    #[must_use]
    pub fn noalias(mut self, param: Value) -> Self {
        self.noalias.push(param);
        self
    }

    /// Adds block counts, to be used in place of the estimate, and of any [`Profile`](crate::Profile).
    #[must_use]
    pub fn counts(self, counts: BlockCounts) -> Self {
        Self { counts, ..self }
    }

    /// Gives the name that a [`Profile`](crate::Profile) knows the function by. It tells functions of one shape apart.
    /// `FoldingModule` gives the declared one, and CLIF text its `%name`.
    #[must_use]
    pub fn name(self, name: &str) -> Self {
        Self { name: Some(name.to_owned()), ..self }
    }

    /// Promises that this is how code refers to this very function. `FoldingModule` does this itself.
    ///
    /// Its `colocated` tail calls of that name then become a loop. Instrumented, it reports its own address, so that indirect
    /// calls of it are in the profile under its [`name`](Self::name).
    #[must_use]
    pub fn reference(self, reference: UserExternalName) -> Self {
        Self { reference: Some(reference), ..self }
    }
}
