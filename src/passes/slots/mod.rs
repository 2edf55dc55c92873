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
//! It is sound because every use of the slot's address is a load or store at a known offset inside it, so nothing
//! else can read or write those bytes. Bytes that were never written read as zero.

mod fields;
mod parts;

use crate::analysis::Budget;
use crate::clif::{Access, Inspect, before, replace_by};
use crate::rewrite::{Role, Ssa};
use crate::rule::Rule;
use crate::unit::Unit;
use cranelift_codegen::ir::{Function, Value};
use fields::{Field, Touch};

pub(super) fn run(unit: &mut Unit<'_>) {
    if unit.func.sized_stack_slots.values().all(|slot| slot.size == 0) {
        return;
    }
    unit.need_uses();
    unit.need_loops();
    let mut budget = Budget::for_size(unit.func.dfg.num_insts());
    let mut ssa = Ssa::default();
    let before = unit.journal.rewrites;
    for (slot, fields, mut emptied) in fields::of_private_slots(unit) {
        for field in fields {
            let by_block: Vec<&[Touch]> = field.touches.chunk_by(|a, b| a.block == b.block).collect();
            let roles: Vec<Role> = by_block.iter().map(|touches| role(&field, touches)).collect();
            if ssa.prepare(unit.cfg, unit.loops, &roles, &mut budget).is_none() {
                unit.journal.limit(format_args!("{slot}+{} stays in memory", field.start));
                emptied = false;
                continue;
            }
            ssa.build(unit.func, (unit.cfg, unit.loops), field.ty, |func, _, index, value| {
                by_block[index].iter().fold(value, |value, touch| replace(func, &field, touch, value))
            });
            unit.journal.did(Rule::PromoteField, format_args!("{slot}+{} becomes an {} value", field.start, field.ty));
        }
        // A slot cannot be removed, but it can leave the frame.
        if emptied {
            let data = &mut unit.func.sized_stack_slots[slot];
            (data.size, data.align_shift) = (0, 0);
        }
    }
    if unit.journal.rewrites != before {
        ssa.edits.apply(unit);
        unit.arguments_changed();
        unit.exposed_constants = true;
    }
}

fn role(field: &Field, touches: &[Touch]) -> Role {
    let first = touches[0];
    let overwrites = first.writes && first.size == field.ty.bytes();
    Role { block: first.block, reads: !overwrites, writes: touches.iter().any(|touch| touch.writes) }
}

/// Replaces one load or store, and returns the field's value after it.
fn replace(func: &mut Function, field: &Field, touch: &Touch, value: Option<Value>) -> Option<Value> {
    let access = Access::of(func, touch.inst)?;
    let offset = touch.start - field.start;
    let result_type = func.only_result(touch.inst).map(|result| func.ty(result));
    let mut at = before(func, touch.inst);
    if let Some(ty) = result_type {
        let loaded = parts::read(&mut at, value?, offset, access, ty);
        replace_by(func, touch.inst, loaded);
        return value;
    }
    let stored = parts::write(&mut at, value, field.ty, offset, access)?;
    func.layout.remove_inst(touch.inst);
    Some(stored)
}
