//! `slots`: the fields of a private stack slot become SSA values.
//!
//! Cranelift forwards a store to a load only along one path and at one type, so a local that lives in a slot goes
//! through memory on every iteration.
//!
//! ```text
//!     store v2, v3                       jump block1(v2)
//!     jump block1                    block1(v4: f64):
//! block1:                       =>       v5 = fadd v4, v2
//!     v4 = load.f64 v3                   brif v6, block1(v5), block2
//!     v5 = fadd v4, v2
//!     store v5, v3
//!     brif v6, block1, block2
//! ```
//!
//! This is scalar replacement of aggregates (SROA), with what LLVM calls `mem2reg`.
//!
//! It is sound because every use of the slot's address is a load or store at a known offset inside it, so nothing
//! else can read or write those bytes. Bytes that were never written read as zero. It costs a walk over each
//! field's live range, within a work limit.

mod dissolve;
mod fields;
mod parts;

use crate::analysis::observed::Touch;
use crate::analysis::pressure::{self, Promotion};
use crate::host::{Access, Inspect};
use crate::ir::{Budget, Ir, Kind};
use crate::rule::Rule;
use crate::safeguards::keeping_first_uses;
use crate::transform::{Role, Ssa, dissolve_casts};
use crate::unit::Unit;
use cranelift_codegen::entity::{EntitySet, SecondaryMap};
use cranelift_codegen::ir::{Inst, StackSlot, Value};
use fields::Field;
use std::collections::BTreeSet;

pub(crate) fn run(unit: &mut Unit<'_>) {
    if unit.ir.has_any(Kind::SlotAddress) {
        keeping_first_uses(unit, promote_slots);
    }
}

fn promote_slots(unit: &mut Unit<'_>) {
    let mut slots = fields::private_slots(unit, true);
    if dissolve::wide_accesses(unit, &slots) {
        crate::transform::remove_dead_code(unit);
        slots = fields::private_slots(unit, false);
    }
    let (mut fields, mut emptied) = (Vec::new(), EntitySet::new());
    for (slot, touches) in slots {
        let (own, complete) = fields::of_slot(unit, slot, touches);
        fields.extend(own.into_iter().map(|field| (slot, field)));
        if complete {
            emptied.insert(slot);
        }
    }
    let mut ssa = Ssa::default();
    let admitted = admit(unit, &mut ssa, &fields);
    let budget = unit.ir.budget();
    let (mut kept, mut loads) = (EntitySet::new(), Vec::new());
    for ((slot, field), admitted) in fields.iter().zip(admitted) {
        if admitted && promote(unit, &mut ssa, field, budget, &mut loads).is_some() {
            unit.journal.did(Rule::PromoteField, format_args!("{slot}+{} becomes an {} value", field.start, field.ty));
            if unit.journal.is_read() {
                for region in BTreeSet::from_iter(field.touches.iter().map(|touch| unit.ir.region_of(touch.block))) {
                    unit.journal.at(region).credit(Rule::PromoteField, 1);
                }
            }
        } else {
            kept.insert(*slot);
        }
    }
    dissolve_casts(&mut unit.ir, loads);
    for slot in emptied.iter().filter(|&slot| !kept.contains(slot)) {
        unit.ir.empty_slot(slot);
    }
}

fn roles(field: &Field) -> Vec<Role> {
    field.touches.chunk_by(|a, b| a.block == b.block).map(|touches| role(field, touches)).collect()
}

/// Says for each field whether it gets a register.
fn admit(unit: &mut Unit<'_>, ssa: &mut Ssa, fields: &[(StackSlot, Field)]) -> Vec<bool> {
    let budget = unit.ir.budget();
    let mut promotions = Vec::new();
    for (slot, field) in fields {
        if ssa.prepare(&unit.ir, &roles(field), budget).is_none() {
            unit.journal.limit(format_args!("{slot}+{} and later fields stay in memory", field.start));
            break;
        }
        let accesses = field.touches.iter().map(|touch| touch.block).collect();
        promotions.push(Promotion { ty: field.ty, accesses, merges: ssa.merges(&unit.ir).collect() });
    }
    let mut admitted =
        pressure::admit(unit, &promotions, &SecondaryMap::with_default(unit.target.resident_registers()));
    for ((slot, field), _) in fields.iter().zip(&admitted).filter(|(_, admitted)| !**admitted) {
        unit.journal.declined(format_args!("{slot}+{} stays in memory: there is no register for it", field.start));
    }
    admitted.resize(fields.len(), false);
    admitted
}

/// Adds the loads that it has turned into casts to `loads`.
fn promote(unit: &mut Unit<'_>, ssa: &mut Ssa, field: &Field, budget: Budget, loads: &mut Vec<Inst>) -> Option<()> {
    let by_block: Vec<&[Touch]> = field.touches.chunk_by(|a, b| a.block == b.block).collect();
    ssa.prepare(&unit.ir, &roles(field), budget)?;
    unit.journal.permits().then_some(())?;
    ssa.build(&mut unit.ir, field.ty, |ir, index, value| {
        by_block[index].iter().fold(value, |value, touch| replace(ir, field, touch, value))
    });
    loads.extend(field.touches.iter().filter(|touch| !touch.writes).map(|touch| touch.inst));
    Some(())
}

fn role(field: &Field, touches: &[Touch]) -> Role {
    let first = touches[0];
    let overwrites = first.writes && first.size == field.ty.bytes();
    Role { block: first.block, reads: !overwrites, writes: touches.iter().any(|touch| touch.writes) }
}

/// Replaces one load or store, and returns the field's value after it.
fn replace(ir: &mut Ir<'_>, field: &Field, touch: &Touch, value: Option<Value>) -> Option<Value> {
    let access = Access::of(ir, touch.inst)?;
    let offset = touch.start - field.start;
    let result_type = ir.only_result(touch.inst).map(|result| ir.ty(result));
    let mut at = ir.before(touch.inst);
    if let Some(ty) = result_type {
        let loaded = parts::read(&mut at, value?, offset, access, ty);
        ir.set_cast(touch.inst, loaded);
        return value;
    }
    let stored = parts::write(&mut at, value, field.ty, offset, access)?;
    ir.erase(touch.inst);
    Some(stored)
}
