//! The generator and its oracles, with the fuzzer choosing the seed of each statement and branch.
#![no_main]

#[path = "../../tests/support/mod.rs"]
mod support;

use std::cell::RefCell;
use support::differential::Harness;
use support::generator::Recipe;

thread_local! {
    static HARNESS: RefCell<Harness> = RefCell::new(Harness::new(false));
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let seeds: Vec<u64> = bytes.as_chunks().0.iter().take(64).map(|&word| u32::from_le_bytes(word).into()).collect();
    let Some((&seed, rest)) = seeds.split_first() else { return };
    // A block ends at each seed that is a multiple of four, which chooses its branch.
    let blocks = rest
        .split_inclusive(|seed| seed % 4 == 0)
        .map(|seeds| (seeds.last().copied(), seeds[..seeds.len() - 1].to_vec()));
    let recipe = Recipe { seed, blocks: blocks.collect(), has_loops: seed % 7 == 6 };
    HARNESS.with_borrow_mut(|harness| harness.check_and_shrink(&recipe)).unwrap_or_else(|error| panic!("{error:#}"));
});
