//! What is known of each value.

use crate::clif::ones;
use crate::eval::Known;
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::Value;

const CONSTANT: u32 = 1;
const SUM: u32 = 2;
const FLAG_BITS: u32 = 2;

/// Most values are wholly unknown, and those take four bytes.
#[derive(Default)]
pub(super) struct Knowledge {
    /// Flags, and above them one more than an index into `known`.
    entries: SecondaryMap<Value, u32>,
    known: Vec<Known>,
}

impl Knowledge {
    pub fn reset(&mut self, values: usize) {
        self.entries.clear();
        self.entries.resize(values);
        self.known.clear();
        self.known.reserve(values / 3);
        self.known.extend([8, 16, 32, 64].map(|bits| Known::new(0, ones(bits))));
    }

    #[inline]
    pub fn has(&self, value: Value) -> bool {
        self.entries[value] >> FLAG_BITS != 0
    }

    #[inline]
    pub fn is_constant(&self, value: Value) -> bool {
        self.entries[value] & CONSTANT != 0
    }

    /// Whether the value may be a scalar plus or minus a constant.
    #[inline]
    pub fn is_sum(&self, value: Value) -> bool {
        self.entries[value] & SUM != 0
    }

    #[inline]
    pub fn get(&self, value: Value) -> Option<Known> {
        (self.entries[value] >> FLAG_BITS).checked_sub(1).map(|index| self.known[index as usize])
    }

    #[inline]
    pub fn constant(&self, value: Value) -> Option<u128> {
        self.is_constant(value).then(|| self.known[(self.entries[value] >> FLAG_BITS) as usize - 1].bits)
    }

    #[inline]
    pub fn set(&mut self, value: Value, known: Known) {
        self.known.push(known);
        self.entries[value] = (self.known.len() as u32) << FLAG_BITS | u32::from(known.unknown == 0);
    }

    /// Only the low `bits` bits of the value may be set.
    #[inline]
    pub fn set_extended(&mut self, value: Value, bits: u32) {
        self.entries[value] = (bits.ilog2() - 2) << FLAG_BITS;
    }

    #[inline]
    pub fn set_sum(&mut self, value: Value) {
        self.entries[value] |= SUM;
    }

    pub fn forget(&mut self, value: Value) {
        self.entries[value] = 0;
    }
}
