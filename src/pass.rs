//! The names of the passes.

use std::fmt;
use std::str::FromStr;

/// A built-in pass. However they are chosen, passes run in the order of [`Pass::ALL`].
///
/// ```
/// use clif_fold::Pass;
///
/// assert_eq!("select-shuffle".parse(), Ok(Pass::SelectShuffle));
/// assert!("retyp".parse::<Pass>().unwrap_err().to_string().contains("retype"));
/// ```
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
#[non_exhaustive]
pub enum Pass {
    /// Gives undefined vector lanes the value that suits their users.
    Freeze,
    /// Turns the fields of private stack slots into SSA values.
    Slots,
    /// Propagates and folds constants.
    Constants,
    /// Merges a blend of vector operations into one operation.
    SelectShuffle,
    /// Traces vector bytes, and moves them in the cheapest way.
    Lanes,
    /// Takes packed block parameters apart.
    Split,
    /// Chooses the register bank of block parameters, loads and stores.
    Retype,
    /// Saves values round a cold call, so that they are not spilled on the hot path.
    ColdCalls,
    /// Removes dead code and tidies control flow.
    Sweep,
    /// Finds the slow paths that nobody marked cold.
    ColdBlocks,
    /// Turns branches round, so that Cranelift keeps each loop in one piece.
    Layout,
    /// Sends an edge that decides the next branch straight to its target.
    Thread,
    /// Makes a fast copy of each loop that tests tags.
    Specialize,
    /// Finds scalar operations that are spelled out, and bits that nobody reads.
    Idioms,
    /// Keeps fields behind a pointer in registers, and drops the stores that nothing can see.
    Memory,
    /// Makes indirect calls direct, and a function's tail calls of itself a loop.
    Calls,
    /// Inlines the fast paths of a runtime's helpers, and leaves out the calls that their effects make needless.
    Helpers,
    /// Takes bounds checks, header loads and float counters out of counted loops.
    Loops,
    /// Makes several iterations of a loop over arrays at once, in the lanes of vectors.
    Vectorize,
}

impl Pass {
    /// Every pass, in the order in which they first run.
    pub const ALL: &'static [Self] = &[
        Self::Calls,
        Self::Helpers,
        Self::Freeze,
        Self::Slots,
        Self::Thread,
        Self::Constants,
        Self::Memory,
        Self::ColdBlocks,
        Self::Specialize,
        Self::Idioms,
        Self::SelectShuffle,
        Self::Lanes,
        Self::Split,
        Self::Retype,
        Self::Vectorize,
        Self::Loops,
        Self::ColdCalls,
        Self::Layout,
        Self::Sweep,
    ];

    /// The name on the command line, in filetests and in reports.
    pub fn name(self) -> &'static str {
        match self {
            Self::Freeze => "freeze",
            Self::Slots => "slots",
            Self::Constants => "constants",
            Self::SelectShuffle => "select-shuffle",
            Self::Lanes => "lanes",
            Self::Split => "split",
            Self::Retype => "retype",
            Self::ColdCalls => "cold-calls",
            Self::Sweep => "sweep",
            Self::Thread => "thread",
            Self::Specialize => "specialize",
            Self::Idioms => "idioms",
            Self::Calls => "calls",
            Self::Helpers => "helpers",
            Self::Loops => "loops",
            Self::Vectorize => "vectorize",
            Self::Memory => "memory",
            Self::Layout => "layout",
            Self::ColdBlocks => "cold-blocks",
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct PassSet(u64);

impl PassSet {
    pub const NONE: Self = Self(0);

    pub fn contains(self, pass: Pass) -> bool {
        self.0 >> pass as u32 & 1 == 1
    }

    pub fn insert(&mut self, pass: Pass) {
        self.0 |= 1 << pass as u32;
    }

    pub fn remove(&mut self, pass: Pass) {
        self.0 &= !(1 << pass as u32);
    }
}

impl FromIterator<Pass> for PassSet {
    fn from_iter<I: IntoIterator<Item = Pass>>(passes: I) -> Self {
        Self(passes.into_iter().fold(0, |set, pass| set | 1 << pass as u32))
    }
}

impl fmt::Display for Pass {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Pass {
    type Err = UnknownPass;

    fn from_str(name: &str) -> Result<Self, UnknownPass> {
        Self::ALL.iter().copied().find(|pass| pass.name() == name).ok_or_else(|| UnknownPass(name.to_owned()))
    }
}

/// A name that no [`Pass`] has. Its message lists the valid names.
#[derive(Clone, PartialEq, Eq, Debug)]
pub struct UnknownPass(String);

impl fmt::Display for UnknownPass {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<_> = Pass::ALL.iter().map(|pass| pass.name()).collect();
        write!(f, "unknown pass `{}`; the passes are {}", self.0, names.join(", "))
    }
}

impl std::error::Error for UnknownPass {}
