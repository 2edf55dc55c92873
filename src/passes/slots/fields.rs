//! Finds the slots that nothing else can observe, and divides them into fields.

use crate::analysis::observed::{SlotAccesses, Touch, slot_accesses};
use crate::host::{Access, Inspect, is_scalar, is_v128};
use crate::unit::Unit;
use cranelift_codegen::ir::{Inst, StackSlot, Type, types};

/// A block that runs less often than this share of its loop, or of the function, is off the usual path.
const USUAL_SHARE: f64 = 0.9;

/// Bytes that one access covers whole, and that no access straddles.
pub(super) struct Field {
    pub start: u32,
    pub ty: Type,
    /// Those of one block are together and in order.
    pub touches: Vec<Touch>,
}

/// The slots that nothing else can observe, with their accesses.
pub(super) fn private_slots(unit: &mut Unit<'_>, explain: bool) -> Vec<(StackSlot, Vec<Touch>)> {
    let mut accesses = slot_accesses(&unit.ir);
    let mut private = Vec::new();
    for slot in unit.ir.sized_stack_slots.keys() {
        match std::mem::take(&mut accesses[slot]) {
            SlotAccesses { touches, .. } if touches.is_empty() => {}
            SlotAccesses { touches, observed: None } => private.push((slot, touches)),
            SlotAccesses { observed: Some(reason), .. } if explain => {
                unit.journal.declined(format_args!("{slot} stays in memory: {reason}"));
            }
            _ => {}
        }
    }
    private
}

/// The fields that can be promoted, and whether those are all that the slot holds.
pub(super) fn of_slot(unit: &mut Unit<'_>, slot: StackSlot, mut touches: Vec<Touch>) -> (Vec<Field>, bool) {
    touches.sort_by_key(|touch| (touch.start, std::cmp::Reverse(touch.size)));
    let (mut fields, mut complete, mut rest) = (Vec::new(), true, &touches[..]);
    while let Some(first) = rest.first() {
        let mut end = first.start + first.size;
        let overlapping = rest.iter().take_while(|touch| {
            let overlaps = touch.start < end;
            end = if overlaps { end.max(touch.start + touch.size) } else { end };
            overlaps
        });
        let cluster;
        (cluster, rest) = rest.split_at(overlapping.count());
        match field(unit, cluster, end) {
            Ok(field) => fields.push(field),
            Err(reason) => {
                complete = false;
                unit.journal.declined(format_args!("{slot}+{} stays in memory: {reason}", first.start));
            }
        }
    }
    (fields, complete)
}

/// `cluster` is sorted by start, the larger access first.
fn field(unit: &mut Unit<'_>, cluster: &[Touch], end: u32) -> Result<Field, &'static str> {
    let (start, size) = (cluster[0].start, cluster[0].size);
    if start + size != end {
        return Err("accesses overlap in part");
    }
    let (ir, target) = (&unit.ir, unit.target);
    let accesses = || cluster.iter().filter_map(|touch| Some((touch, Access::of(ir, touch.inst)?)));
    let mut ty = accesses().next().map_or(types::INVALID, |(_, access)| access.ty);
    let mixed = accesses().any(|(_, access)| access.ty != ty || !access.plain);
    for (touch, access) in accesses() {
        let is_part = touch.size != size;
        let supported = is_scalar(access.ty) || is_v128(access.ty) || access.ty == types::I128 && !mixed;
        // A cast between lane counts, and a part's position, follow the bytes only in little-endian order.
        let in_order = if is_part || access.ty.lane_count() != ty.lane_count() {
            target.is_little(access.flags)
        } else {
            target.is_native(access.flags)
        };
        let is_lane = (touch.start - start).is_multiple_of(touch.size) && target.has_tables();
        if !supported || !in_order || is_part && ty.is_vector() && !is_lane {
            return Err("its accesses differ in type or byte order");
        }
        if is_part && !ty.is_vector() {
            ty = ty.as_int();
        }
    }
    // `retype` would leave a float as it is, to be spilled round every call.
    if mixed && ty.is_float() {
        let vote = |(touch, access): (&Touch, Access)| {
            ir.heat().block(touch.block) * if access.ty.is_int() { 1.0 } else { -1.0 }
        };
        if accesses().map(vote).sum::<f64>() > 0.0 {
            ty = ty.as_int();
        }
    }
    let mut touches = cluster.to_vec();
    touches.sort_by(|a, b| match a.block == b.block {
        true => ir.layout.pp_cmp(a.inst, b.inst),
        false => unit.ir.order().position(a.block).cmp(&unit.ir.order().position(b.block)),
    });
    if only_serves_rare_code(unit, &touches) {
        return Err("it only carries a value round a call or into cold code, which spares a register");
    }
    Ok(Field { start, ty, touches })
}

/// Whether the field is a save that somebody has made on purpose. Promoting it would gain the usual path nothing,
/// and make a value live where there is no register for it. `touches` are in program order.
fn only_serves_rare_code(unit: &mut Unit<'_>, touches: &[Touch]) -> bool {
    let ir = &unit.ir;
    let is_computed = |touch: &Touch| {
        Access::of(ir, touch.inst).and_then(|access| access.stored).is_some_and(|stored| ir.literal(stored).is_none())
    };
    if unit.ir.blocks().len() == 1 || !touches.iter().any(is_computed) || touches.iter().all(|touch| touch.writes) {
        return false;
    }
    let ir = &unit.ir;
    let is_conditional = |block| {
        let around = unit.ir.loops().innermost(block).unwrap_or(unit.ir.entry());
        unit.ir.heat().block(block) < USUAL_SHARE * unit.ir.heat().block(around)
    };
    let mut shallowest_load = u32::MAX;
    for load in touches.iter().filter(|touch| !touch.writes) {
        let is_in_cold_part = ir.hot_loop_round_cold(load.block).is_some();
        if !(is_in_cold_part || is_conditional(load.block) && follows_call(unit, load.inst, touches)) {
            return false;
        }
        shallowest_load = shallowest_load.min(unit.ir.loops().depth(ir.block_of(load.inst)));
    }
    let mut stores = touches.iter().filter(|touch| touch.writes);
    stores.all(|store| is_conditional(store.block) || unit.ir.loops().depth(store.block) < shallowest_load)
}

/// Whether a call comes shortly before `load`, with no store to the field in between.
fn follows_call(unit: &Unit<'_>, load: Inst, touches: &[Touch]) -> bool {
    // Room for a front end to reload every register after a call.
    const NEARBY: usize = 128;
    let ir = &unit.ir;
    let previous = |&inst: &Inst| match (ir.layout.prev_inst(inst), ir.incoming(ir.block_of(inst))) {
        (None, &[only]) => Some(ir[only].branch),
        (previous, _) => previous,
    };
    for inst in std::iter::successors(Some(load), previous).take(NEARBY) {
        if unit.target.clobbers_registers(ir, inst) {
            return true;
        }
        if ir.opcode(inst).can_store() && touches.iter().take(NEARBY).any(|touch| touch.inst == inst) {
            return false;
        }
    }
    false
}
