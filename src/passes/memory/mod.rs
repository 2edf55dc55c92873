//! `memory`: fields behind a pointer become SSA values between the points that could change or see them.
//!
//! An emulator or a register VM keeps its state in a struct. Cranelift forwards a store to a load only if no other store
//! comes between, and never round a loop.
//!
//! ```text
//! block1:                                     v1 = load.i64 notrap v0
//!     v1 = load.i64 notrap v0             block1(v1):
//!     v2 = iadd v1, v3              =>        v2 = iadd v1, v3
//!     store notrap v2, v0                     brif v2, block1(v2), block2
//!     brif v2, block1, block2             block2:
//!                                             store notrap v2, v0
//! ```
//!
//! A field is a base value, a constant offset and a width. [`flow`] finds where every path has left one *known*, so that
//! a load is needless, and where every path has a store *pending*, which can wait until something could see it.
//! [`loops`] makes a field known on the way into a loop, unless that is [`short`]. The literature calls this register promotion, or load and store
//! elimination with the scalar promotion of loop-invariant code motion (LICM).
//!
//! It is sound because a call, fence, atomic or store that may overlap ends what is known, and those, a load that may
//! overlap and anything that may trap all see memory. A store that may trap never moves. For other threads' sake, only
//! what is [`carried`] passes a loop's header, and the loop gets a checkpoint. It costs a few walks of a function that
//! has a region rich in stores to fields, and nothing in any other.

mod carried;
mod fields;
mod flow;
mod loops;
mod overwritten;
pub(crate) mod pace;
mod promote;
mod repeats;
mod short;

use crate::analysis::locations::Location;
use crate::analysis::observed::Effect;
use crate::host::Inspect;
use crate::ir::{Ir, Kind, Region};
use crate::passes::Scratch;
use crate::transform::remove_dead_code;
use crate::unit::Unit;
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{Block, Opcode};
use fields::Survey;

/// A region with fewer stores than one in so many instructions does not keep its state in memory. A load and a store saved
/// for each would gain a loop 3%. Outside loops the store stays, and the load may be the field's first.
const INSTRUCTIONS_PER_STORE_IN_LOOP: usize = 64;
const INSTRUCTIONS_PER_STORE: usize = 16;
/// How many uses of a base are searched for a load.
const USE_LIMIT: usize = 16;

pub(crate) fn run(unit: &mut Unit<'_>) {
    let regions = regions_with_state(unit);
    if !regions.is_empty() {
        loops::load_on_entry(unit);
        promote_fields(unit, regions);
    }
}

/// Two loads may lie round a described helper, or in two fast paths, though nothing is copied or stored. And no field extends.
pub(crate) fn run_on_repeats(unit: &mut Unit<'_>) {
    let ir = &unit.ir;
    let is_seen_through =
        |call| !matches!(Effect::of(ir, call), Effect::Anything) && !ir.heat().is_cold(ir.block_of(call));
    if ir.has_helpers() && (unit.fast_path_room.is_some() || ir.unordered(Kind::Call).any(is_seen_through))
        || repeats::has_extending_repeat(ir)
    {
        repeats::run(unit);
    }
}

pub(crate) fn run_after_copying(unit: &mut Unit<'_>) {
    let blocks = unit.ir.blocks();
    let has_fallback = blocks.iter().any(|&block| unit.ir.is_fallback(block));
    if has_fallback {
        repeats::run(unit);
    }
    // Outside loops, that has left only the stores that are overwritten.
    if !has_fallback || !unit.ir.loops().headers.is_empty() {
        run(unit);
    }
}

/// For the loops whose fields [`run`] could not load ahead. This needs the slow paths marked.
pub(crate) fn run_on_peeled_loops(unit: &mut Unit<'_>, scratch: &mut Scratch) {
    if unit.ir.loops().headers.is_empty() {
        return;
    }
    let regions = regions_with_state(unit);
    if loops::peel(unit, scratch, &regions) {
        let regions = regions_with_state(unit);
        promote_fields(unit, regions);
    }
}

/// A round follows a limited number of fields, so the regions take turns, hottest first.
fn promote_fields(unit: &mut Unit<'_>, mut regions: Vec<Region>) {
    let budget = unit.ir.budget();
    while let Some(&next) = regions.first() {
        if !unit.ir.is_within(budget) {
            unit.journal.limit(format_args!("the fields of {next} and of cooler regions stay in memory"));
            break;
        }
        if let Some(survey) = Survey::take(unit, &mut regions) {
            promote::all(unit, &survey);
            remove_dead_code(unit);
        }
    }
    overwritten::remove(unit);
}

/// Hottest first.
fn regions_with_state(unit: &mut Unit<'_>) -> Vec<Region> {
    let ir = &unit.ir;
    if !has_several_stores(ir) {
        return Vec::new();
    }
    let (mut stores, mut regions) = (SecondaryMap::<Block, usize>::new(), ir.regions());
    for store in ir.unordered(Kind::FieldStore) {
        let (block, address) = (ir.block_of(store), ir.arg(store, 1));
        let (region, base) = (ir.region_of(block), ir.constant_sum(address).map_or(address, |(base, _)| base));
        // An array's element is a field too, until the iteration ends. Cranelift cannot tell it from the others.
        let is_element = ir.loops().contains(region, ir.def_block(base));
        let is_read = || ir.uses(base).take(USE_LIMIT).any(|user| ir.opcode(user.inst) == Opcode::Load);
        if !ir.heat().is_cold(block) && (!is_element || is_read()) {
            stores[region] += 1;
        }
    }
    let mut calls = SecondaryMap::<Block, usize>::new();
    for call in ir.unordered(Kind::Call).filter(|&call| !ir.heat().is_cold(ir.block_of(call))) {
        calls[ir.region_of(ir.block_of(call))] += usize::from(matches!(Effect::of(ir, call), Effect::Anything));
    }
    regions.retain(|region| {
        // After such a call, the last store before it is of no use.
        let (stores, size) = (stores[region.start].saturating_sub(calls[region.start]), region.size);
        let is_dense =
            stores * if region.is_loop { INSTRUCTIONS_PER_STORE_IN_LOOP } else { INSTRUCTIONS_PER_STORE } >= size;
        if stores > 0 && !is_dense {
            unit.journal.declined(format_args!(
                "{region} is passed over: {stores} of its {size} instructions are stores that might go"
            ));
        }
        is_dense
    });
    regions
}

/// One field that is written twice, in no loop, is a stack pointer or the like, and Cranelift deals with that.
fn has_several_stores(ir: &Ir<'_>) -> bool {
    let mut first: Option<Location> = None;
    for (earlier, store) in ir.unordered(Kind::FieldStore).enumerate() {
        if let Effect::Access(location, _) = Effect::of(ir, store)
            && (*first.get_or_insert(location) != location || earlier >= 2 || ir.loops().depth(ir.block_of(store)) > 0)
        {
            return true;
        }
    }
    false
}
