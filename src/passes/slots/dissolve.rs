//! Takes apart the wide accesses that would weld a struct's fields into one value: the store that zeroes it, or the
//! words that copy it.

use super::parts;
use crate::analysis::observed::Touch;
use crate::host::{Access, Inspect, Map, is_scalar, is_v128};
use crate::ir::Ir;
use crate::rule::Rule;
use crate::unit::Unit;
use cranelift_codegen::ir::{Inst, StackSlot, Type, Value, types};
use smallvec::SmallVec;
use std::collections::BTreeSet;

/// How many copies in a row hand a struct's layout on.
const COPY_ROUNDS: usize = 8;
/// In instructions: reading a part of a value, and replacing or adding one.
const READ_PART: f64 = 1.0;
const WRITE_PART: f64 = 3.0;

/// A place between two bytes of a slot.
type Cut = (StackSlot, u32);

/// A load whose value is only stored again, and one of those stores.
struct Copy {
    from: Cut,
    to: Cut,
    size: u32,
}

/// Says whether it changed anything. `slots` holds the accesses of each private slot.
pub(super) fn wide_accesses(unit: &mut Unit<'_>, slots: &[(StackSlot, Vec<Touch>)]) -> bool {
    let touches = || slots.iter().flat_map(|(slot, touches)| touches.iter().map(move |touch| (*slot, touch)));
    let mut edges = Map::<Cut, f64>::default();
    for (slot, touch) in touches() {
        for edge in [touch.start, touch.start + touch.size] {
            edges.insert((slot, edge), 0.0);
        }
    }
    if !touches().any(|(slot, touch)| inside(slot, touch).any(|cut| edges.contains_key(&cut))) {
        return false;
    }
    let places: Map<Inst, Cut> = touches().map(|(slot, touch)| (touch.inst, (slot, touch.start))).collect();
    let (mut copies, mut costs) = (Vec::new(), Map::<Cut, f64>::default());
    for (slot, touch) in touches() {
        let frequency = unit.ir.heat().block(touch.block);
        for edge in [touch.start, touch.start + touch.size] {
            *edges.entry((slot, edge)).or_default() += frequency * if touch.writes { WRITE_PART } else { READ_PART };
        }
        // An access that straddles two others is no copy of a struct.
        let is_aligned = touch.start.is_multiple_of(touch.size.min(4));
        let cost =
            if is_aligned { frequency * price_of_cutting(unit, touch, &places, &mut copies) } else { f64::INFINITY };
        for cut in inside(slot, touch) {
            *costs.entry(cut).or_default() += cost;
        }
    }
    let pays =
        |cut: &Cut| costs.get(cut).is_some_and(|cost| *cost < edges.get(cut).copied().unwrap_or(f64::MIN_POSITIVE));
    let mut cuts: BTreeSet<Cut> = edges.keys().copied().filter(pays).collect();
    follow_copies(&copies, &mut cuts, |cut| costs.get(cut) == Some(&0.0));
    if cuts.is_empty() || !unit.journal.permits() {
        return false;
    }

    // Loads go first, so that a copy's store finds their pieces.
    let mut pieces = Map::default();
    for writes in [false, true] {
        for (slot, touch) in touches().filter(|(_, touch)| touch.writes == writes) {
            if inside(slot, touch).any(|cut| cuts.contains(&cut)) {
                let own = cuts.range((slot, touch.start + 1)..(slot, touch.start + touch.size));
                let layout = layout(own.map(|cut| cut.1 - touch.start), touch.size);
                take_apart(&mut unit.ir, touch.inst, &layout, &mut pieces);
                unit.journal.count(Rule::DissolveAccess);
            }
        }
    }
    true
}

fn inside(slot: StackSlot, touch: &Touch) -> impl Iterator<Item = Cut> + use<> {
    (touch.start + 1..touch.start + touch.size).map(move |offset| (slot, offset))
}

/// What each cut through the access adds, in instructions. Notes the copies that it is the source of.
fn price_of_cutting(unit: &Unit<'_>, touch: &Touch, places: &Map<Inst, Cut>, copies: &mut Vec<Copy>) -> f64 {
    let ir = &unit.ir;
    let can_be_cut = |access: &Access| {
        let has_parts = is_scalar(access.ty) || is_v128(access.ty) && unit.target.has_tables();
        let offsets_fit = access.offset.checked_add(access.ty.bytes() as i32).is_some();
        access.plain && has_parts && offsets_fit && unit.target.is_little(access.flags)
    };
    let Some(access) = Access::of(ir, touch.inst).filter(can_be_cut) else { return f64::INFINITY };
    if let Some(stored) = access.stored {
        let is_free = ir.literal(stored).is_some() || ir.def(stored).is_some_and(|load| places.contains_key(&load));
        return if is_free { 0.0 } else { WRITE_PART };
    }
    let mut price = 0.0;
    for user in unit.ir.uses(ir.result(touch.inst)) {
        match places.get(&user.inst) {
            Some(&to) => copies.push(Copy { from: places[&touch.inst], to, size: touch.size }),
            None => price = WRITE_PART,
        }
    }
    price
}

/// Gives both sides of each copy the same cuts, where those are free.
fn follow_copies(copies: &[Copy], cuts: &mut BTreeSet<Cut>, is_free: impl Fn(&Cut) -> bool) {
    for _ in 0..COPY_ROUNDS {
        let before = cuts.len();
        for copy in copies.iter().chain(copies.iter().rev()) {
            for offset in 1..copy.size {
                let sides = [copy.from, copy.to].map(|(slot, start)| (slot, start + offset));
                if sides.iter().any(|cut| cuts.contains(cut)) {
                    cuts.extend(sides.into_iter().filter(&is_free));
                }
            }
        }
        if cuts.len() == before {
            return;
        }
    }
}

/// The offset and type of each piece. Pieces are aligned powers of two, so padding may take several.
fn layout(cuts: impl Iterator<Item = u32>, size: u32) -> SmallVec<[(u32, Type); 4]> {
    let (mut pieces, mut start) = (SmallVec::new(), 0);
    for end in cuts.chain([size]) {
        while start < end {
            let fits = |ty: &Type| start % ty.bytes() == 0 && start + ty.bytes() <= end;
            let ty = [types::I64, types::I32, types::I16].into_iter().find(fits).unwrap_or(types::I8);
            pieces.push((start, ty));
            start += ty.bytes();
        }
    }
    pieces
}

/// `pieces` remembers what each wide load was put together from.
fn take_apart(ir: &mut Ir<'_>, inst: Inst, layout: &[(u32, Type)], pieces: &mut Map<(Value, u32, Type), Value>) {
    let access = Access::of(ir, inst).expect("a touch is an access");
    let mut at = ir.before(inst);
    if let Some(stored) = access.stored {
        let whole = if access.ty.is_float() { at.cast(access.ty.as_int(), stored) } else { stored };
        for &(offset, ty) in layout {
            let known = pieces.get(&(stored, offset, ty)).copied();
            let piece = known.unwrap_or_else(|| parts::extract(&mut at, whole, offset, ty));
            at.store(access.flags, piece, access.address, access.offset + offset as i32);
        }
        ir.erase(inst);
        return;
    }
    let mut whole = at.constant(if access.ty.is_float() { access.ty.as_int() } else { access.ty }, 0);
    let mut loaded = SmallVec::<[_; 4]>::new();
    for &(offset, ty) in layout {
        let piece = at.load(ty, access.flags, access.address, access.offset + offset as i32);
        whole = parts::insert(&mut at, whole, offset, piece);
        loaded.push((offset, ty, piece));
    }
    let whole = at.cast(access.ty, whole);
    pieces.extend(loaded.into_iter().map(|(offset, ty, piece)| ((whole, offset, ty), piece)));
    ir.replace_by(inst, whole);
}
