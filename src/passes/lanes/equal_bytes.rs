//! The forward walk: traces each value, and replaces it if an earlier one has exactly the same bytes.
//!
//! Matching on the whole byte map, and not only on the ultimate sources, also finds a chain that returns to a
//! value in its middle. It leaves no duplicate for the costs to count twice.

use super::is_replaceable;
use crate::analysis::provenance::{Bytes, Provenance};
use crate::host::{Inspect, Map, is_v128};
use crate::rule::Rule;
use crate::transform::{Plan, remove_dead_code};
use crate::unit::Unit;
use cranelift_codegen::ir::{Block, Inst, InstructionData, Opcode, Value};

struct Walk<'a, 'u> {
    unit: &'a mut Unit<'u>,
    /// The latest value with each byte map.
    holders: Map<Bytes, Value>,
    provenance: Provenance,
    readers: Vec<Value>,
}

/// Returns the sources of the values that remain, and the values for demand to follow.
pub(super) fn merge(unit: &mut Unit<'_>, vectors: &[Inst], plan: &mut Plan<'_>) -> (Provenance, Vec<Value>) {
    let mut walk = Walk { unit, holders: Map::default(), provenance: Provenance::default(), readers: Vec::new() };
    let mut insts = vectors.iter().copied().peekable();
    for block in walk.unit.ir.blocks().to_vec() {
        for index in 0..walk.unit.ir.dfg.num_block_params(block) {
            let param = walk.unit.ir.dfg.block_params(block)[index];
            if is_v128(walk.unit.ir.ty(param)) && walk.unit.ir.use_count(param) > 0 {
                walk.visit_param(block, param);
            }
        }
        while let Some(inst) = insts.next_if(|&inst| walk.unit.ir.block_of(inst) == block) {
            walk.visit(plan, block, inst);
        }
    }
    let Walk { provenance, mut readers, .. } = walk;
    remove_dead_code(unit);
    readers.retain(|&value| unit.ir.is_defined(value));
    (provenance, readers)
}

impl Walk<'_, '_> {
    fn visit_param(&mut self, block: Block, param: Value) {
        let ir = &mut self.unit.ir;
        let bytes = self.provenance.of_param(ir, param);
        let source = match bytes.and_then(|bytes| bytes.in_place()) {
            Some(source) if self.unit.journal.permits() => source,
            _ => {
                if let Some(bytes) = bytes {
                    self.provenance.record(param, bytes);
                }
                return self.readers.push(param);
            }
        };
        let (ty, start) = (ir.ty(param), ir.first_inst(block));
        let value = ir.before(start).cast(ty, source);
        ir.replace_uses(param, value);
        self.unit.journal.did(Rule::SameBytes, format_args!("{param} is {source} on every edge"));
    }

    fn visit(&mut self, plan: &mut Plan<'_>, block: Block, inst: Inst) {
        let ir = &mut self.unit.ir;
        let result = ir.result(inst);
        if let (Some(mask), &InstructionData::Shuffle { imm, .. }) = (ir.shuffle_mask(inst), ir.data(inst)) {
            ir.set_shuffle_mask(inst, plan.intern_mask(mask, imm));
        }
        let bytes = match ir.opcode(inst) {
            Opcode::Vconst => Some(self.provenance.of(ir, result)),
            _ => self.provenance.step(ir, inst, |operand| self.provenance.of(ir, operand)),
        };
        let Some(bytes) = bytes else {
            return self.readers.push(result);
        };
        let fits = |&value: &Value| ir.ty(value) == ir.ty(result) || is_v128(ir.ty(value)) && is_v128(ir.ty(result));
        // A lowering pattern that needs a constant does not see it through a cast.
        let fits = |value: &Value| {
            if ir.opcode(inst) == Opcode::Vconst { ir.ty(*value) == ir.ty(result) } else { fits(value) }
        };
        let available =
            |&value: &Value| ir.use_count(value) > 0 && ir.dominators().dominates(ir.def_block(value), block);
        let equal =
            bytes.in_place().filter(fits).or_else(|| self.holders.get(&bytes).copied().filter(fits).filter(available));
        match equal {
            Some(value) if is_replaceable(ir, plan.target, inst) && self.unit.journal.permits() => {
                ir.replace_by(inst, value);
                self.unit.journal.did(Rule::SameBytes, format_args!("{result} has the same bytes as {value}"));
                self.readers.push(result);
            }
            _ => {
                if ir.opcode(inst) != Opcode::Vconst {
                    self.provenance.record(result, bytes);
                }
                self.holders.insert(bytes, result);
                self.readers.push(result);
            }
        }
    }
}
