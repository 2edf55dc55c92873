//! Makes the fields that a loop carries known on the way into it, without a load that the input would not have made.

use super::carried::{loops_with_hoisted_loads, may_lose_if_short, room_in_loops};
use super::fields::is_field;
use super::short;
use crate::analysis::locations::{Aliasing, Location};
use crate::analysis::observed::Effect;
use crate::analysis::pressure::Pressure;
use crate::analysis::waits::Waits;
use crate::host::{Access, Inspect, Set};
use crate::ir::{Kind, Region};
use crate::passes::Scratch;
use crate::rule::Rule;
use crate::transform::{self, Allowance, Copier, Copies, Peeled, checkpoint};
use crate::unit::Unit;
use cranelift_codegen::ir::{Block, Inst, Opcode};
use std::cell::LazyCell;

/// A loop is peeled if its hot path has at most this many accesses, and this many instructions for each carried field.
const MOST_ACCESSES: usize = 128;
const SIZE_PER_FIELD: usize = 48;
/// Peeling may double a function, and add this many instructions more, so that a function of a few loops has all peeled.
const ALLOWANCE_FLOOR: usize = 1000;

/// A load that a loop is sure to make first, through a base that it stores to, can be made just before the loop too.
pub(super) fn load_on_entry(unit: &mut Unit<'_>) {
    let mut loads = first_loads(unit);
    let by_loop = loads.chunk_by(|a, b| a.header == b.header);
    let crowded: Vec<Block> =
        by_loop.filter(|own| own.len() >= short::FEWEST_FIELDS).map(|own| own[0].header).collect();
    if !crowded.is_empty() {
        short::keep_copies(unit, &crowded);
        // An address from a loop that has been copied is another value now.
        loads = first_loads(unit);
    }
    // One that turns out to be of no use is dead.
    for FirstLoad { entry, access, .. } in loads {
        if unit.ir.opcode(entry) == Opcode::Jump {
            unit.ir.before(entry).load(access.ty, access.flags, access.address, access.offset);
        }
    }
}

struct FirstLoad {
    header: Block,
    /// The only way into the loop.
    entry: Inst,
    access: Access,
}

fn first_loads(unit: &Unit<'_>) -> Vec<FirstLoad> {
    let ir = &unit.ir;
    let mut stored = Set::default();
    for store in ir.unordered(Kind::FieldStore) {
        if let Some(header) = ir.loops().innermost(ir.block_of(store))
            && let Effect::Access(location, _) = Effect::of(ir, store)
        {
            stored.insert((header, location.base));
        }
    }
    let mut loads = Vec::new();
    for &header in &ir.loops().headers {
        let Some(entry) = ir.only_entry(header) else { continue };
        if short::is_plain(ir, header) {
            continue;
        }
        for inst in ir.insts(header) {
            match Effect::of(ir, inst) {
                Effect::Access(location, access) if access.flags.notrap() => {
                    if access.stored.is_none()
                        && is_field(unit, &access)
                        && !ir.loops().contains(header, ir.def_block(access.address))
                        && stored.contains(&(header, location.base))
                    {
                        loads.push(FirstLoad { header, entry: ir[entry].branch, access });
                    }
                }
                Effect::None => {}
                _ => break,
            }
        }
    }
    loads
}

/// Peels the loops that still carry a field through memory. The first iteration, and the one after each slow path,
/// then loads it for the rest. Says whether there were any.
pub(super) fn peel(unit: &mut Unit<'_>, scratch: &mut Scratch, regions: &[Region]) -> bool {
    let ir = &unit.ir;
    if !regions.iter().any(|region| region.is_loop) {
        return false;
    }
    let aliasing = Aliasing::new(ir, &unit.noalias);
    let (waits, hoisting) = (LazyCell::new(|| Waits::new(ir)), LazyCell::new(|| loops_with_hoisted_loads(ir)));
    let (pressure, room) = (LazyCell::new(|| Pressure::new(unit)), room_in_loops(unit));
    let (mut allowance, mut chosen) = (Allowance::new(ir, ALLOWANCE_FLOOR + ir.size()), Vec::new());
    for &Region { start: header, is_loop, .. } in regions {
        let body = ir.loops().body(header);
        if !is_loop || !ir.loops().is_innermost(header) || short::is_plain(ir, header) {
            continue;
        }
        let hot: Vec<Block> = body.iter().copied().filter(|&block| !ir.heat().is_cold(block)).collect();
        let Some(accesses) = accesses_of(unit, &hot) else { continue };
        let carried = carried_fields(unit, &aliasing, header, &accesses);
        let size: usize = hot.iter().map(|&block| ir.block_size(block)).sum();
        let latches = hot.iter().flat_map(|&block| ir.successors(block)).filter(|&next| next == header);
        if size <= SIZE_PER_FIELD * carried
            && !may_lose_if_short(ir, header, carried as u32)
            && !accesses.iter().any(|&(inst, _, _)| waits.is_barrier(ir, inst))
            && pressure.of(header).integer + carried as u32 <= room[header].integer
            && Copier::can_copy_loop(ir, header)
            && latches.count() <= checkpoint::MOST_BACK_EDGES
            && !hoisting.contains(header)
            && allowance.spend(ir, &Copies::whole(ir, &hot, size + checkpoint::SIZE))
        {
            chosen.push(hot);
        }
    }

    drop((waits, hoisting, pressure));
    chosen.retain(|_| unit.journal.permits());
    if chosen.is_empty() {
        return false;
    }
    let mut copier = Copier::default();
    for hot in chosen {
        unit.journal.at(hot[0]).did(Rule::PeelForFields, format_args!("the loop at {} loads its fields once", hot[0]));
        // Going on from a checkpoint in the first iteration, and not in the steady loop, keeps what that has found out.
        let Peeled { first, steady, back_edges } = transform::peel(&mut unit.ir, &mut copier, &hot);
        checkpoint::add(&mut unit.ir, unit.target, steady, &back_edges, first);
    }
    copier.finish(unit, &mut scratch.forwarder);
    true
}

/// `None` if there are too many, or if something else may write memory.
pub(super) fn accesses_of(unit: &Unit<'_>, blocks: &[Block]) -> Option<Vec<(Inst, Location, Access)>> {
    let mut accesses = Vec::new();
    for inst in blocks.iter().flat_map(|&block| unit.ir.insts(block)) {
        match Effect::of(&unit.ir, inst) {
            Effect::Access(location, access) if accesses.len() < MOST_ACCESSES => {
                accesses.push((inst, location, access));
            }
            Effect::None | Effect::Trap | Effect::Private => {}
            _ => return None,
        }
    }
    Some(accesses)
}

/// How many loads every iteration makes of what the one before has stored.
pub(super) fn carried_fields(
    unit: &Unit<'_>,
    aliasing: &Aliasing,
    header: Block,
    accesses: &[(Inst, Location, Access)],
) -> usize {
    let (ir, mut seen, mut carried) = (&unit.ir, Set::default(), 0);
    for &(inst, location, access) in accesses {
        if !seen.insert(location)
            || access.stored.is_some()
            || !is_field(unit, &access)
            || ir.loops().contains(header, ir.def_block(location.base))
        {
            continue;
        }
        let writers =
            accesses.iter().filter(|other| other.2.stored.is_some() && aliasing.may_overlap(other.1, location));
        let mut writers = writers.peekable();
        if writers.peek().is_some()
            && writers.all(|writer| writer.1 == location)
            && ir.is_in_every_iteration(ir.block_of(inst)) == Some(true)
        {
            carried += 1;
        }
    }
    carried
}
