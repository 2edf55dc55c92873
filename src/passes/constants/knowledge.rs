//! What is known of each value.

use crate::eval::Known;
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::Value;

/// Most values are wholly unknown, and those take four bytes.
#[derive(Default)]
pub(super) struct Knowledge {
    /// One more than an index into `known`.
    index: SecondaryMap<Value, u32>,
    known: Vec<Known>,
}

impl Knowledge {
    pub fn reset(&mut self, values: usize) {
        self.index.clear();
        self.index.resize(values);
        self.known.clear();
    }

    #[inline]
    pub fn has(&self, value: Value) -> bool {
        self.index[value] != 0
    }

    #[inline]
    pub fn get(&self, value: Value) -> Option<Known> {
        self.index[value].checked_sub(1).map(|index| self.known[index as usize])
    }

    #[inline]
    pub fn constant(&self, value: Value) -> Option<u128> {
        self.get(value)?.constant()
    }

    #[inline]
    pub fn set(&mut self, value: Value, known: Known) {
        self.known.push(known);
        self.index[value] = self.known.len() as u32;
    }

    pub fn forget(&mut self, value: Value) {
        self.index[value] = 0;
    }
}
