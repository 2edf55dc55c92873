//! Read-only analyses.

pub(crate) mod address_groups;
pub(crate) mod cfg;
pub(crate) mod demand;
pub(crate) mod dominators;
pub(crate) mod frequency;
pub(crate) mod invariance;
pub(crate) mod live_range;
pub(crate) mod loops;
pub(crate) mod pressure;
pub(crate) mod provenance;
pub(crate) mod recurrence;
pub(crate) mod tag_tests;
mod tags;
pub(crate) mod uses;

use cranelift_codegen::FxHashMap;

/// A hash map with a fixed hash function. Output never depends on its iteration order.
pub(crate) type Map<K, V> = FxHashMap<K, V>;

/// An allowance of steps for work that would otherwise grow faster than the function.
pub(crate) struct Budget(usize);

impl Budget {
    const FLOOR: usize = 100_000;
    const PER_ITEM: usize = 64;

    pub fn for_size(items: usize) -> Self {
        Self(Self::FLOOR + Self::PER_ITEM * items)
    }

    /// `None` once the allowance is used up.
    #[inline]
    pub fn spend(&mut self, steps: usize) -> Option<()> {
        let left = self.0.checked_sub(steps);
        self.0 = left.unwrap_or(0);
        left.map(drop)
    }
}
