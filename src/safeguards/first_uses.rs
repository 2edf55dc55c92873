//! Keeps a `can_move` load from sinking when its first use goes.
//!
//! Cranelift makes such a load where its value is first needed. If that was a call or a store that is then removed, the next
//! use may come after the object has been freed. Only the loads that lose a use are pinned, since the others may well sink
//! out of a loop.

use super::movable::hoist_load;
use crate::host::{Access, Inspect, Map, Set};
use crate::ir::Ir;
use crate::unit::Unit;
use cranelift_codegen::ir::{Inst, Value};
use smallvec::SmallVec;

/// Where the results of the movable loads go.
#[derive(Default)]
struct Uses {
    /// For each value that floats with such a load, its operands that do.
    operands: Map<Value, SmallVec<[Value; 2]>>,
    /// The uses of those values by instructions that Cranelift does not move.
    fixed: Vec<(Inst, Value)>,
}

impl Uses {
    fn new(ir: &Ir<'_>) -> Self {
        let (mut this, mut pending) = (Self::default(), Vec::new());
        for inst in ir.layout.blocks().flat_map(|block| ir.layout.block_insts(block)) {
            if is_floating_load(ir, inst) {
                this.operands.insert(ir.result(inst), SmallVec::new());
                pending.push(ir.result(inst));
            }
        }
        while let Some(value) = pending.pop() {
            for user in ir.uses(value) {
                if !ir.floats_freely(user.inst) {
                    // A call that is now made only sometimes comes before no other use for sure.
                    if !ir.is_restart(user.inst) {
                        this.fixed.push((user.inst, value));
                    }
                    continue;
                }
                let result = ir.result(user.inst);
                if !this.operands.contains_key(&result) {
                    pending.push(result);
                }
                this.operands.entry(result).or_default().push(value);
            }
        }
        this
    }
}

fn is_floating_load(ir: &Ir<'_>, inst: Inst) -> bool {
    ir.opcode(inst).can_load() && ir.floats_freely(inst) && Access::of(ir, inst).is_some()
}

/// Runs `rewrite`, and pins each load that it has taken a use from.
pub(crate) fn keeping_first_uses(unit: &mut Unit<'_>, rewrite: fn(&mut Unit<'_>)) {
    let mut before = Uses::new(&unit.ir);
    rewrite(unit);
    if before.fixed.is_empty() {
        return;
    }
    let ir = &unit.ir;
    let kept: Set<(Inst, Value)> = Uses::new(ir).fixed.into_iter().collect();
    let mut pending: Vec<Value> = before.fixed.iter().filter(|used| !kept.contains(used)).map(|used| used.1).collect();
    let mut loads = Vec::new();
    while let Some(value) = pending.pop() {
        let Some(operands) = before.operands.remove(&value) else { continue };
        pending.extend(operands);
        if ir.is_defined(value) {
            loads.extend(ir.def(value).filter(|&inst| is_floating_load(ir, inst)));
        }
    }
    ir.sort(&mut loads);
    // A pinned load is invariant no longer, so all leave their loops first.
    for &load in &loads {
        hoist_load(unit, load);
    }
    for load in loads {
        unit.ir.pin_load(load);
    }
}
