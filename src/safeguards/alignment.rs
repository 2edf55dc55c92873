//! Keeps an unaligned vector load out of an instruction that would fault on it.
//!
//! Without AVX, Cranelift merges any load into `cmpps` and `cmppd`, though their operand must be aligned. A cast on the load's
//! result parts the two. It costs nothing, since such a load is merged into no other instruction there.

use crate::host::{Access, Inspect};
use crate::ir::Kind;
use crate::machine::Tier;
use crate::rule::Rule;
use crate::unit::Unit;
use cranelift_codegen::ir::Opcode;

pub(super) fn part_loads_from_comparisons(unit: &mut Unit<'_>) {
    let ir = &mut unit.ir;
    let compares = || ir.unordered(Kind::Vector).any(|inst| ir.opcode(inst) == Opcode::Fcmp);
    if unit.target.tiers().all(|tier| tier >= Tier::Avx2) || !compares() {
        return;
    }
    for inst in ir.all(Kind::Vector) {
        let loaded = ir.result(inst);
        let readers: Vec<_> = ir.uses(loaded).collect();
        if Access::of(ir, inst).is_some_and(|load| !load.flags.aligned() && load.ty.lane_type().is_float())
            && readers.iter().any(|reader| !matches!(ir.opcode(reader.inst), Opcode::Bitcast | Opcode::Store))
        {
            let cast = ir.after(inst).opaque_cast(loaded);
            readers.into_iter().for_each(|reader| ir.set_use(reader, cast));
            unit.journal.count_cleanup(Rule::KeepApart, 1);
        }
    }
}
