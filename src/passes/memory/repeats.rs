//! Value numbering for a fast copy, round helpers or beside extending loads, with loads: common subexpression elimination (CSE).
//!
//! Each operation of a baseline JIT finds its object again, and loads its shape again. Cranelift merges some of that, but only
//! after the last chance to fold the tests of it. One forward walk does it here, since merging two loads can show that two
//! addresses are equal, and so on. Nothing that is loaded passes a loop's header.

use super::fields::is_field;
use crate::analysis::address_groups::shape;
use crate::analysis::locations::Location;
use crate::analysis::observed::Effect;
use crate::analysis::waits::Waits;
use crate::host::{Access, Inspect, Map, Set, is_call};
use crate::ir::{Ir, Kind};
use crate::machine::{Bank, TEMPORARIES};
use crate::rule::Rule;
use crate::transform::remove_dead_code;
use crate::unit::Unit;
use cranelift_codegen::entity::{EntitySet, SecondaryMap};
use cranelift_codegen::ir::{Block, Inst, InstructionData, Opcode, Type, Value};

/// Each access is compared with so many of the latest.
const MOST_KNOWN: usize = 24;
/// Each that outlives a call costs the prologue a saved register, which one load does not repay.
const MOST_KEPT_OUTSIDE_LOOPS: u32 = 1;

/// Enough for a base plus a scaled index.
const ADDRESS_DEPTH: u32 = 3;

/// Places, each with a kind of load and the value that this would give.
type Known = Vec<(Location, Opcode, Value)>;

/// Whether a warm region seems to make the same extending load twice, of an object's header or for a test.
pub(super) fn has_extending_repeat(ir: &Ir<'_>) -> bool {
    let mut seen = Set::default();
    ir.unordered(Kind::ExtendingLoad).any(|inst| {
        let (Some(load), block) = (Access::of(ir, inst), ir.block_of(inst)) else { return false };
        let is_tested = || ir.sole_use(ir.result(inst)).is_some_and(|user| ir.opcode(user.inst) == Opcode::Icmp);
        (load.flags.notrap() || is_tested())
            && !ir.heat().is_cold(block)
            && !seen.insert((ir.region_of(block), shape(ir, load.address, ADDRESS_DEPTH), load.offset, ir.opcode(inst)))
    })
}

pub(super) fn run(unit: &mut Unit<'_>) {
    let waits = Waits::new(&unit.ir);
    let mut blocks = unit.ir.blocks().to_vec();
    blocks.retain(|&block| !unit.ir.heat().is_cold(block));
    // What makes a load a barrier may itself be merged.
    let mut barriers = EntitySet::new();
    barriers
        .extend(blocks.iter().flat_map(|&block| unit.ir.insts(block)).filter(|&inst| waits.is_barrier(&unit.ir, inst)));
    let (mut computed, mut at_end) = (Map::default(), SecondaryMap::<Block, Known>::new());
    for block in blocks {
        let mut known = known_on_entry(&unit.ir, block, &at_end);
        let mut next = Some(unit.ir.first_inst(block));
        while let Some(inst) = next {
            next = unit.ir.layout.next_inst(inst);
            match Effect::of(&unit.ir, inst) {
                _ if barriers.contains(inst) => known.clear(),
                Effect::None if unit.ir.is_pure(inst) && !unit.ir.results(inst).is_empty() => {
                    merge_operation(unit, inst, &mut computed)
                }
                Effect::None | Effect::Trap => {}
                Effect::Access(location, access) => merge_access(unit, inst, location, access, &mut known),
                // Merging gives the places new bases, so those of inlined bodies cannot be told apart.
                Effect::Private if !unit.ir.has_inlined() => {}
                Effect::Private | Effect::Anything => known.clear(),
            }
            if unit.ir.is_placed(inst) && is_call(unit.ir.opcode(inst)) {
                forget_spilled(unit, inst, &mut known);
            }
        }
        at_end[block] = known;
    }
    remove_dead_code(unit);
}

/// A block that has not been walked leaves nothing known. That covers the cold ones, and the ends of a loop.
fn known_on_entry(ir: &Ir<'_>, block: Block, at_end: &SecondaryMap<Block, Known>) -> Known {
    let mut earlier = ir.predecessors(block).map(|from| &at_end[from]);
    let mut known = earlier.next().cloned().unwrap_or_default();
    for other in earlier {
        known.retain(|entry| other.contains(entry));
    }
    known
}

/// A value that has no register to wait in is cheaper loaded again than spilled. The earliest stay, as bases come first.
fn forget_spilled(unit: &Unit<'_>, call: Inst, known: &mut Known) {
    let (ir, mut room) = (&unit.ir, unit.target.survivors(&unit.ir, call));
    if ir.loops().depth(ir.block_of(call)) == 0 {
        room.integer = room.integer.min(TEMPORARIES + MOST_KEPT_OUTSIDE_LOOPS);
    }
    known.retain(|&(.., value)| {
        let Some(bank) = Bank::of(ir.ty(value)) else { return false };
        if ir.def_by(value, Opcode::Iconst).is_some() {
            return true;
        }
        let has_register = room[bank] > TEMPORARIES;
        room[bank] -= u32::from(has_register);
        has_register
    });
}

fn merge_operation(unit: &mut Unit<'_>, inst: Inst, computed: &mut Map<(InstructionData, Type), Inst>) {
    let ir = &mut unit.ir;
    let first = computed.entry((*ir.data(inst), ir.ty(ir.result(inst)))).or_insert(inst);
    if *first == inst || !ir.dominators().dominates(ir.block_of(*first), ir.block_of(inst)) {
        *first = inst;
    } else if unit.journal.permits() {
        for index in 0..ir.results(inst).len() {
            ir.replace_uses(ir.results(inst)[index], ir.results(*first)[index]);
        }
        unit.journal.count(Rule::Repeat);
    }
}

fn merge_access(unit: &mut Unit<'_>, inst: Inst, location: Location, access: Access, known: &mut Known) {
    if access.stored.is_some() {
        known.retain(|&(other, ..)| !location.may_overlap(other));
    }
    // A load that extends its bytes repeats only another of its kind.
    let is_extending = !access.plain && access.stored.is_none();
    if !is_field(unit, &Access { plain: access.plain || is_extending, ..access }) {
        return;
    }
    let ir = &mut unit.ir;
    let (opcode, own) = match access.stored {
        Some(stored) => (Opcode::Load, stored),
        None => (ir.opcode(inst), ir.result(inst)),
    };
    let is_same =
        |entry: &&(Location, Opcode, Value)| (entry.0, entry.1, ir.ty(entry.2)) == (location, opcode, ir.ty(own));
    if let Some(&(.., value)) = known.iter().find(is_same) {
        if unit.journal.permits() {
            if let Some(source) = ir.def_by(ir.uncast(value), opcode) {
                ir.note_forwarded(source, Some(inst));
            }
            ir.replace_by(inst, value);
            unit.journal.count(Rule::Repeat);
        }
        return;
    }
    if known.len() == MOST_KNOWN {
        known.remove(0);
    }
    known.push((location, opcode, own));
}
