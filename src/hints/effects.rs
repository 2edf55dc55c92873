//! What is promised of the calls of one function.

use cranelift_codegen::ir::LibCall;
use std::fmt;

/// A promise about a helper, for [`Helpers::add_effect`](crate::Helpers::add_effect). **A false one makes the code wrong,**
/// but for [`Cold`](Self::Cold).
///
/// A helper that may collect garbage, call back into the JIT's code, or synchronise with another thread is none of the first three.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
#[non_exhaustive]
pub enum HelperEffect {
    /// It returns, with results that depend only on the bits of its arguments, and does nothing else.
    Pure,
    /// It writes no memory.
    ReadOnly,
    /// It touches only memory that the JIT's code never does.
    Private,
    /// It is rarely called. With a fast path, that seldom makes the call.
    Cold,
    /// It returns a new object that nothing else can reach, and may be left out if that is never seen.
    Allocates,
    /// It takes back the object that is this argument, counted from 0, and may be left out with the allocation.
    Frees(usize),
}

/// As an annotation spells it.
impl fmt::Display for HelperEffect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pure => f.write_str("pure"),
            Self::ReadOnly => f.write_str("read-only"),
            Self::Private => f.write_str("private"),
            Self::Cold => f.write_str("cold"),
            Self::Allocates => f.write_str("allocates"),
            Self::Frees(position) => write!(f, "frees {position}"),
        }
    }
}

/// All that is known of one callee.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Effects {
    pub is_pure: bool,
    pub is_read_only: bool,
    pub is_private: bool,
    pub is_cold: bool,
    pub allocates: bool,
    pub frees: Option<usize>,
    pub has_fast_path: bool,
    /// It is `memcpy`, `memmove` or `memset`.
    pub writes_bytes: bool,
}

impl Effects {
    pub fn of_library_call(call: LibCall) -> Self {
        use LibCall::*;
        let nothing = Self::default();
        match call {
            CeilF32 | CeilF64 | FloorF32 | FloorF64 | TruncF32 | TruncF64 | NearestF32 | NearestF64 | FmaF32
            | FmaF64 => Self { is_pure: true, ..nothing },
            Memcmp => Self { is_read_only: true, ..nothing },
            Memcpy | Memmove | Memset => Self { writes_bytes: true, ..nothing },
            _ => nothing,
        }
    }

    pub fn add(&mut self, effect: HelperEffect) {
        match effect {
            HelperEffect::Pure => self.is_pure = true,
            HelperEffect::ReadOnly => self.is_read_only = true,
            HelperEffect::Private => self.is_private = true,
            HelperEffect::Cold => self.is_cold = true,
            HelperEffect::Allocates => self.allocates = true,
            HelperEffect::Frees(position) => self.frees = Some(position),
        }
    }

    pub fn is_described(self) -> bool {
        self != Self::default()
    }

    /// Whether a call may be left out altogether, which its fast path would hide.
    pub fn may_go(self) -> bool {
        self.is_pure || self.allocates || self.frees.is_some()
    }
}
