//! Replaces a load by what every path to it has stored or loaded there.

use super::is_field;
use crate::analysis::locations::{Effect, Location};
use crate::analysis::pressure::{self, Promotion};
use crate::host::{Access, Inspect, Map, Set};
use crate::ir::{Budget, Ir, Kind};
use crate::rule::Rule;
use crate::transform::{Role, Ssa};
use crate::unit::Unit;
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{Block, Inst, Opcode, Type};

/// A bit for each field that is followed. Those are the most used.
type Fields = u64;

struct Field {
    location: Location,
    ty: Type,
    weight: f64,
    /// In reverse postorder, each with whether the field's value is known before it.
    accesses: Vec<(Inst, bool)>,
}

pub(super) fn forward(unit: &mut Unit<'_>) {
    load_before_loops(unit);
    let mut fields = most_used_fields(unit);
    if fields.is_empty() {
        return;
    }
    let Some(known) = known_on_entry(unit, &fields) else {
        return unit.journal.limit(format_args!("loads are not forwarded"));
    };
    for &block in unit.ir.blocks() {
        let mut known = known[block];
        for inst in unit.ir.insts(block) {
            let (made, lost) = effect_on(unit, &fields, inst);
            if made != 0 {
                fields[made.trailing_zeros() as usize].accesses.push((inst, known & made != 0));
            }
            known = known & !lost | made;
        }
    }
    fields.retain(|field| field.accesses.iter().any(|&access| is_redundant(&unit.ir, access)));

    let (mut ssa, budget, mut promotions) = (Ssa::default(), unit.ir.budget(), Vec::new());
    for field in &fields {
        if ssa.prepare(&unit.ir, &roles(&unit.ir, field), budget).is_none() {
            break;
        }
        let accesses = field.accesses.iter().map(|&(inst, _)| unit.ir.block_of(inst)).collect();
        promotions.push(Promotion { ty: field.ty, accesses, merges: ssa.merges(&unit.ir).collect() });
    }
    for (field, is_admitted) in fields.iter().zip(pressure::admit(unit, &promotions)) {
        if !is_admitted {
            unit.journal.declined(format_args!(
                "a field behind {} stays in memory: there is no register for it",
                field.location.base
            ));
        } else if ssa.prepare(&unit.ir, &roles(&unit.ir, field), Budget::UNLIMITED).is_some() && unit.journal.permits()
        {
            promote(&mut unit.ir, &mut ssa, field);
            unit.journal
                .did(Rule::ForwardField, format_args!("a field behind {} is kept in a register", field.location.base));
            unit.exposed_constants = true;
        }
    }
}

fn is_redundant(ir: &Ir<'_>, (inst, is_known): (Inst, bool)) -> bool {
    is_known && ir.opcode(inst) == Opcode::Load
}

/// A load that a loop is sure to make first, of a field that it stores, can be made just before the loop too.
fn load_before_loops(unit: &mut Unit<'_>) {
    let ir = &unit.ir;
    let mut stored = Set::default();
    for store in ir.unordered(Kind::SafeStore) {
        if let (Some(header), Effect::Access(location, _)) =
            (ir.loops().innermost(ir.block_of(store)), Effect::of(ir, store))
        {
            stored.insert((header, location.base));
        }
    }
    let mut loads = Vec::new();
    for &header in ir.loops().headers.iter().filter(|&&header| ir.loops().is_natural(header)) {
        let mut entries = ir.incoming(header).iter().filter(|&&edge| !ir.loops().contains(header, ir[edge].from));
        let (Some(&entry), None) = (entries.next(), entries.next()) else { continue };
        for inst in ir.insts(header).take_while(|_| ir.opcode(ir[entry].branch) == Opcode::Jump) {
            match Effect::of(ir, inst) {
                Effect::Access(location, access) if access.flags.notrap() => {
                    let is_invariant = !ir.loops().contains(header, ir.def_block(access.address));
                    if access.stored.is_none()
                        && is_field(unit, &access)
                        && is_invariant
                        && stored.contains(&(header, location.base))
                    {
                        loads.push((ir[entry].branch, access));
                    }
                }
                Effect::None => {}
                _ => break,
            }
        }
    }
    // One that turns out to be of no use is dead.
    for (jump, access) in loads {
        unit.ir.before(jump).load(access.ty, access.flags, access.address, access.offset);
    }
}

fn most_used_fields(unit: &Unit<'_>) -> Vec<Field> {
    let ir = &unit.ir;
    let (mut fields, mut indices) = (Vec::<(Field, bool)>::new(), Map::default());
    for &block in ir.blocks() {
        for access in ir.insts(block).filter_map(|inst| Access::of(ir, inst)).filter(|access| is_field(unit, access)) {
            let location = Location::of(ir, &access);
            let index = *indices.entry(location).or_insert(fields.len());
            match fields.get_mut(index) {
                Some((field, is_reloaded)) if access.stored.is_none() => {
                    field.weight += ir.frequency().block(block);
                    *is_reloaded = true;
                }
                Some(_) => {}
                None => fields.push((Field { location, ty: access.ty, weight: 0.0, accesses: Vec::new() }, false)),
            }
        }
    }
    let mut fields: Vec<Field> =
        fields.into_iter().filter(|&(_, is_reloaded)| is_reloaded).map(|(field, _)| field).collect();
    fields.sort_by(|a, b| b.weight.total_cmp(&a.weight));
    fields.truncate(Fields::BITS as usize);
    fields
}

/// The field that an instruction makes known, and those that it may change.
fn effect_on(unit: &Unit<'_>, fields: &[Field], inst: Inst) -> (Fields, Fields) {
    match Effect::of(&unit.ir, inst) {
        Effect::None | Effect::Trap => (0, 0),
        Effect::Anything => (0, Fields::MAX),
        Effect::Access(location, access) => {
            let (mut made, mut lost) = (0, 0);
            for (index, field) in fields.iter().enumerate() {
                made |= Fields::from(field.location == location && is_field(unit, &access)) << index;
                lost |= Fields::from(access.stored.is_some() && field.location.may_overlap(location)) << index;
            }
            (made, lost)
        }
    }
}

/// The fields that every path to each block leaves known; `None` past the work limit.
fn known_on_entry(unit: &Unit<'_>, fields: &[Field]) -> Option<SecondaryMap<Block, Fields>> {
    let (ir, budget) = (&unit.ir, unit.ir.budget());
    let mut effects = SecondaryMap::<Block, (Fields, Fields)>::new();
    for &block in ir.blocks() {
        for (made, lost) in ir.insts(block).map(|inst| effect_on(unit, fields, inst)) {
            effects[block] = (effects[block].0 & !lost | made, effects[block].1 | lost);
        }
    }
    let mut known = SecondaryMap::with_default(Fields::MAX);
    known[ir.entry()] = 0;
    while ir.is_within(budget) {
        let mut has_changed = false;
        for &block in &ir.blocks()[1..] {
            let on_entry = ir
                .predecessors(block)
                .fold(Fields::MAX, |all, from| all & (known[from] & !effects[from].1 | effects[from].0));
            has_changed |= std::mem::replace(&mut known[block], on_entry) != on_entry;
        }
        if !has_changed {
            return Some(known);
        }
    }
    None
}

fn by_block<'a>(ir: &Ir<'_>, field: &'a Field) -> Vec<&'a [(Inst, bool)]> {
    field.accesses.chunk_by(|a, b| ir.block_of(a.0) == ir.block_of(b.0)).collect()
}

fn roles(ir: &Ir<'_>, field: &Field) -> Vec<Role> {
    let role = |accesses: &[(Inst, bool)]| Role {
        block: ir.block_of(accesses[0].0),
        reads: is_redundant(ir, accesses[0]),
        writes: accesses.iter().any(|&access| !is_redundant(ir, access)),
    };
    by_block(ir, field).into_iter().map(role).collect()
}

fn promote(ir: &mut Ir<'_>, ssa: &mut Ssa, field: &Field) {
    let (by_block, mut replaced) = (by_block(ir, field), Vec::new());
    ssa.build(ir, field.ty, |ir, index, mut value| {
        for &(inst, is_known) in by_block[index] {
            if is_redundant(ir, (inst, is_known)) {
                replaced.push((inst, value.expect("the field is known here")));
            } else {
                let (own, mut at) = match ir.only_result(inst) {
                    Some(loaded) => (loaded, ir.after(inst)),
                    None => (ir.arg(inst, 0), ir.before(inst)),
                };
                value = Some(at.cast(field.ty, own));
            }
        }
        value
    });
    // A stored value may be one of these loads, so each stays as a cast until all have their values.
    for &(load, value) in &replaced {
        ir.set_cast(load, value);
    }
    for (load, _) in replaced {
        ir.replace_by(load, ir.arg(load, 0));
    }
}
