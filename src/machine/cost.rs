//! A price on every machine of a target at once.

use super::{Machine, Target};
use std::ops::{Add, AddAssign};

/// One machine instruction. Smaller amounts only break ties.
pub(super) const INSTRUCTION: i32 = 16;
/// The tie-break for reading a constant from memory.
pub(super) const MEMORY: i32 = 1;
/// The tie-break for crossing between register banks.
pub(super) const CROSSING: i32 = 2;
/// What cannot be lowered, or only to a library call. No saving outweighs it.
pub(super) const FORBIDDEN: i32 = 1 << 20;

#[derive(Clone, Copy, Default, PartialEq, Eq, Debug)]
pub(crate) struct Cost([i32; Machine::MOST]);

impl Cost {
    pub const FREE: Self = Self([0; Machine::MOST]);

    #[inline]
    pub(super) fn by_machine(target: &Target, mut price: impl FnMut(Machine) -> i32) -> Self {
        let mut cost = Self::FREE;
        for (own, machine) in cost.0.iter_mut().zip(target.machines()) {
            *own = price(machine);
        }
        cost
    }

    pub fn no_dearer_than(self, other: Self) -> bool {
        self.0.iter().zip(other.0).all(|(&own, other)| own <= other)
    }

    pub fn saves_an_instruction(self, other: Self) -> bool {
        self.no_dearer_than(other) && other.total() - self.total() > INSTRUCTION / 2
    }

    /// Whether a sum of totals includes nothing forbidden.
    pub fn is_legal(total: i32) -> bool {
        total < FORBIDDEN
    }

    /// On the machine where they are most. `None` if it includes anything forbidden.
    pub fn instructions(self) -> Option<usize> {
        self.0.into_iter().max().filter(|&cost| cost < FORBIDDEN).map(|cost| (cost / INSTRUCTION) as usize)
    }

    /// For ranking alternatives.
    pub fn total(self) -> i32 {
        self.0.iter().sum()
    }

    /// Whether this is at most `count` instructions everywhere, tie-breaks aside.
    pub fn within(self, count: i32) -> bool {
        self.0.iter().all(|&cost| cost < count * INSTRUCTION + INSTRUCTION / 2)
    }
}

impl Add for Cost {
    type Output = Self;

    #[inline]
    fn add(self, other: Self) -> Self {
        Self(std::array::from_fn(|machine| (self.0[machine] + other.0[machine]).min(FORBIDDEN)))
    }
}

impl AddAssign for Cost {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}
