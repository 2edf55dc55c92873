//! Drops a store that is overwritten unseen, and sinks a loop's stores to its exits.

use super::is_field;
use crate::analysis::locations::{Effect, Location};
use crate::host::Inspect;
use crate::ir::{Edge, Kind};
use crate::rule::Rule;
use crate::unit::Unit;
use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{Block, Inst};
use smallvec::SmallVec;

/// How many later stores of a block, and how many stores of a loop, are kept in mind.
const STORE_LIMIT: usize = 32;
/// Each exit gets a copy of each store, and every stored value must stay in a register until then.
const MOST_EXITS: usize = 4;

pub(super) fn remove_overwritten(unit: &mut Unit<'_>) {
    let (ir, mut seen, mut dead) = (&unit.ir, EntitySet::new(), Vec::new());
    for block in ir.unordered(Kind::SafeStore).map(|store| ir.block_of(store)).filter(|&block| seen.insert(block)) {
        let mut overwritten = SmallVec::<[Location; STORE_LIMIT]>::new();
        for inst in ir.insts(block).rev() {
            match Effect::of(ir, inst) {
                Effect::Access(location, access) if access.stored.is_some() && access.flags.notrap() => {
                    if overwritten.contains(&location) && access.ty.bytes() > 0 {
                        dead.push(inst);
                    } else if overwritten.len() < STORE_LIMIT {
                        overwritten.push(location);
                    }
                }
                effect => overwritten.retain(|location| !effect.may_see(*location)),
            }
        }
    }
    for store in dead {
        if unit.journal.permits() {
            unit.ir.erase(store);
            unit.journal.count(Rule::DeadStore);
        }
    }
}

pub(super) fn sink(unit: &mut Unit<'_>) {
    let ir = &unit.ir;
    let plans: Vec<_> = ir.loops().headers.iter().filter_map(|&header| sinkable(unit, header)).collect();
    for (stores, exits) in plans {
        if !unit.journal.permits() {
            return;
        }
        let ir = &mut unit.ir;
        for exit in exits {
            let jump = ir.split_edge(exit, ir.is_cold(ir[exit].to));
            for &store in &stores {
                ir.before(jump).copy(store, |value| value, |_, to| to);
            }
        }
        for &store in &stores {
            ir.erase(store);
        }
        unit.journal.count_many(Rule::SinkStore, stores.len());
    }
}

/// The stores of an innermost loop that every way out has made, and that nothing in it can see; and its exits.
fn sinkable(unit: &Unit<'_>, header: Block) -> Option<(Vec<Inst>, Vec<Edge>)> {
    let (ir, loops) = (&unit.ir, unit.ir.loops());
    let (mut accesses, mut exits) = (Vec::new(), Vec::new());
    for &block in loops.body(header) {
        if block != header && loops.is_header(block) || ir.is_pinned(block) || !loops.is_natural(header) {
            return None;
        }
        for inst in ir.insts(block) {
            match Effect::of(ir, inst) {
                Effect::Access(location, access) if access.flags.notrap() => accesses.push((inst, location, access)),
                Effect::None => {}
                _ => return None,
            }
        }
        exits.extend(ir.outgoing(block).filter(|&edge| !loops.contains(header, ir[edge].to)));
    }
    let mut stores = Vec::new();
    for &(store, location, access) in accesses.iter().filter(|(_, _, access)| access.stored.is_some()).take(STORE_LIMIT)
    {
        if is_field(unit, &access)
            && exits.len() <= MOST_EXITS
            && !loops.contains(header, ir.def_block(access.address))
            && exits.iter().all(|&exit| ir.dominators().dominates(ir.block_of(store), ir[exit].from))
            && accesses.iter().all(|&(other, place, _)| other == store || !place.may_overlap(location))
        {
            stores.push(store);
        }
    }
    stores.truncate(unit.target.resident_registers().integer as usize / 2);
    (!stores.is_empty() && !exits.is_empty()).then_some((stores, exits))
}
