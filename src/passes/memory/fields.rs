//! Chooses the fields to follow, and says what each instruction does to them.

use super::short;
use crate::analysis::locations::{Aliasing, Location};
use crate::analysis::observed::Effect;
use crate::analysis::slow_paths;
use crate::analysis::waits::Waits;
use crate::host::{Access, Inspect, Map, Set, is_call, is_scalar, is_v128};
use crate::ir::Region;
use crate::machine::Bank;
use crate::unit::Unit;
use cranelift_codegen::entity::{EntitySet, SecondaryMap};
use cranelift_codegen::ir::{Block, Inst, Type};
use std::ops::Range;

/// A bit for each field that is followed.
pub(super) type FieldSet = u64;
const MOST_FIELDS: usize = FieldSet::BITS as usize;

/// The positions of the set bits.
pub(super) fn indices(mut fields: FieldSet) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let index = (fields != 0).then(|| fields.trailing_zeros() as usize);
        fields &= fields.wrapping_sub(1);
        index
    })
}

#[derive(Clone, Copy)]
pub(super) struct Field {
    pub location: Location,
    pub ty: Type,
    /// One of its stores, if they are all alike and none can trap, so that any may be made elsewhere.
    pub movable_store: Option<Inst>,
}

/// What one instruction does to the fields.
#[derive(Clone, Copy)]
pub(super) struct Step {
    pub inst: Inst,
    /// The field that it loads or stores, if any.
    pub own: FieldSet,
    /// The same, if this is a store that can wait.
    pub stored: FieldSet,
    pub changed: FieldSet,
    pub seen: FieldSet,
}

pub(super) struct Survey {
    pub fields: Vec<Field>,
    /// The fields whose base each block defines. They lie somewhere else each time that it runs.
    pub moved: SecondaryMap<Block, FieldSet>,
    steps: Vec<Step>,
    spans: SecondaryMap<Block, Range<usize>>,
}

/// Whether the access moves a whole register as it is.
pub(super) fn is_field(unit: &Unit<'_>, access: &Access) -> bool {
    let has_register = is_scalar(access.ty) || is_v128(access.ty) && unit.target.is_little(access.flags);
    access.plain && !access.flags.readonly() && has_register && unit.target.is_native(access.flags)
}

impl Survey {
    /// Follows the fields of as many of the first `regions` as fit, and takes those off the list. `None` if they have no
    /// field that is worth it.
    pub fn take(unit: &Unit<'_>, regions: &mut Vec<Region>) -> Option<Self> {
        let (ir, mut effects, mut spans) = (&unit.ir, Vec::new(), SecondaryMap::new());
        // Fields are better loaded again after a slow path than saved round it, and its loop is better copied first.
        let slow = if ir.has_helpers() { slow_paths::find(ir) } else { EntitySet::new() };
        let effect_of = |inst| {
            let is_slow_call = is_call(ir.opcode(inst)) && slow.contains(ir.block_of(inst));
            if is_slow_call { Effect::Anything } else { Effect::of(ir, inst) }
        };
        for &block in ir.blocks() {
            let start = effects.len();
            let all = ir.insts(block).map(|inst| (inst, effect_of(inst)));
            effects.extend(all.filter(|&(inst, effect)| !matches!(effect, Effect::None) || is_call(ir.opcode(inst))));
            spans[block] = start..effects.len();
        }
        let fields = most_used(unit, &effects, regions);
        if fields.is_empty() {
            return None;
        }

        let aliasing = Aliasing::new(ir, &unit.noalias);
        let mut moved = SecondaryMap::<Block, FieldSet>::new();
        for (index, field) in fields.iter().enumerate() {
            moved[ir.def_block(field.location.base)] |= 1 << index;
        }
        let mut survey = Self { fields, moved, steps: Vec::new(), spans };
        let waits = Waits::new(ir);
        for (inst, effect) in effects {
            let effect = if waits.is_barrier(ir, inst) { Effect::Anything } else { effect };
            let step = survey.step(unit, &aliasing, inst, effect);
            survey.steps.push(step);
        }
        Some(survey)
    }

    pub fn steps(&self, block: Block) -> &[Step] {
        &self.steps[self.spans[block].clone()]
    }

    /// The fields that no register would hold through a call. Their own memory is as good as a spill slot.
    fn spilled_by(&self, unit: &Unit<'_>, call: Inst) -> FieldSet {
        let (survivors, mut spilled) = (unit.target.survivors(&unit.ir, call), 0);
        for (index, field) in self.fields.iter().enumerate() {
            spilled |= FieldSet::from(Bank::of(field.ty).is_none_or(|bank| survivors[bank] == 0)) << index;
        }
        spilled
    }

    fn step(&self, unit: &Unit<'_>, aliasing: &Aliasing, inst: Inst, effect: Effect) -> Step {
        let mut step = Step { inst, own: 0, stored: 0, changed: 0, seen: FieldSet::MAX };
        let Effect::Access(location, access) = effect else {
            match effect {
                Effect::Anything => return Step { changed: FieldSet::MAX, ..step },
                Effect::Private => {
                    for (index, field) in self.fields.iter().enumerate() {
                        step.changed |= FieldSet::from(aliasing.is_for_callees(field.location)) << index;
                    }
                }
                Effect::None => step.seen = 0,
                _ => {}
            }
            if is_call(unit.ir.opcode(inst)) {
                let spilled = self.spilled_by(unit, inst);
                step.changed |= spilled;
                step.seen |= spilled;
            }
            return step;
        };
        let (mut overlapped, mut movable) = (0, 0);
        for (index, field) in self.fields.iter().enumerate() {
            step.own |= FieldSet::from(field.location == location) << index;
            overlapped |= FieldSet::from(aliasing.may_overlap(field.location, location)) << index;
            movable |= FieldSet::from(field.movable_store.is_some()) << index;
        }
        if !is_field(unit, &access) {
            step.own = 0;
        }
        if access.flags.notrap() {
            step.seen = overlapped & !step.own;
        }
        // A store that waited would be parted from its load, which it shares an instruction with.
        if short::is_plain(&unit.ir, unit.ir.block_of(inst)) {
            (step.seen, movable) = (step.seen | step.own, 0);
        }
        if access.stored.is_some() {
            (step.changed, step.stored) = (overlapped, step.own & movable);
        }
        step
    }
}

/// The fields that are loaded after an earlier access, or stored in a loop.
fn most_used(unit: &Unit<'_>, effects: &[(Inst, Effect)], regions: &mut Vec<Region>) -> Vec<Field> {
    let ir = &unit.ir;
    let (mut fields, mut indices, mut pinned) = (Vec::<Field>::new(), Map::default(), Set::default());
    // For each region, how often it makes an access to each field that may go.
    let mut weights = Map::<Block, Map<usize, f64>>::default();
    for &(inst, effect) in effects {
        let Effect::Access(location, access) = effect else { continue };
        if !is_field(unit, &access) {
            continue;
        }
        let (block, index) = (ir.block_of(inst), *indices.entry(location).or_insert(fields.len()));
        let is_first = index == fields.len();
        if is_first {
            fields.push(Field { location, ty: access.ty, movable_store: None });
        }
        let may_go = match access.stored {
            Some(_) => {
                let model = Access::of(ir, *fields[index].movable_store.get_or_insert(inst)).expect("it is a store");
                if !access.flags.notrap() || access.flags != model.flags || location.offset().is_none() {
                    pinned.insert(index);
                }
                access.flags.notrap() && ir.loops().depth(block) > 0
            }
            None => !is_first,
        };
        if may_go {
            *weights.entry(ir.region_of(block)).or_default().entry(index).or_default() += ir.heat().block(block);
        }
    }

    let (mut chosen, mut served) = (Vec::new(), 0);
    for region in regions.iter() {
        let mut own: Vec<(usize, f64)> = weights.remove(&region.start).unwrap_or_default().into_iter().collect();
        own.retain(|(index, _)| !chosen.contains(index));
        own.sort_by(|a, b| b.1.total_cmp(&a.1).then(a.0.cmp(&b.0)));
        own.truncate(MOST_FIELDS);
        if chosen.len() + own.len() > MOST_FIELDS {
            break;
        }
        chosen.extend(own.into_iter().map(|(index, _)| index));
        served += 1;
    }
    regions.drain(..served);
    for index in pinned {
        fields[index].movable_store = None;
    }
    chosen.into_iter().map(|index| fields[index]).collect()
}
