//! A copy of a counted loop without its decided checks, its hoisted loads and its conversions of indices.

use super::{Version, like_params};
use crate::eval::transfer::wrapping_opcode;
use crate::eval::{Shape, shape};
use crate::host::{Inspect, Set};
use crate::ir::{Edge, Ir};
use crate::transform::{Copier, Forwarder, Route, remove_unneeded_values};
use crate::unit::Unit;
use cranelift_codegen::ir::{Block, Inst, Opcode, Value};

/// What is left to do once all of a function's versions have been made.
#[derive(Default)]
pub(crate) struct Versions {
    copier: Copier,
    /// The copier must find each copy as it made it. So these values give way to the others only afterwards.
    replaced: Vec<(Value, Value)>,
    erased: Vec<Inst>,
}

impl Versions {
    pub fn finish(self, unit: &mut Unit<'_>, forwarder: &mut Forwarder) {
        if unit.journal.rewrites == 0 {
            return;
        }
        let ir = &mut unit.ir;
        self.copier.repair(ir);
        for (old, new) in self.replaced {
            ir.replace_uses(old, new);
        }
        for inst in self.erased {
            if ir.is_placed(inst) {
                ir.erase(inst);
            }
        }
        forwarder.tidy(ir);
        remove_unneeded_values(unit);
    }
}

impl Version<'_> {
    /// Makes up to so many iterations, one at a time. They must be safe, and more than none.
    pub fn scalar_loop(&mut self, ir: &mut Ir<'_>, versions: &mut Versions, iterations: Value) {
        let (counted, trace) = (self.counted, &self.counted.trace);
        let decided: Set<Edge> = counted.decided.iter().flat_map(|&check| trace.exits_at(ir, check)).collect();
        versions.copier.copy(
            ir,
            &trace.blocks,
            |edge| if decided.contains(&edge) { Route::Never } else { Route::Copy },
        );
        let (copy, latch) = (versions.copier.block(trace.header), self.new_block(ir));
        let next = like_params(ir, latch, trace.header);
        for edge in ir.incoming(copy).to_vec() {
            ir.redirect(edge, latch);
        }
        let (head, _) = self.enter_loop(ir, iterations, &[]);
        let mut at = self.at(ir);
        let args = self.replay.args(&mut at);
        let top = at.jump(copy, &args);
        self.simplify(ir, versions, top);
        for &exit in &counted.restarts {
            let jump = ir.split_edge(versions.copier.edge(ir, exit).expect("its check stays"));
            ir.redirect_with(ir.edge_from(ir.block_of(jump), 0), trace.header, &args);
        }
        self.block = latch;
        self.end_loop(ir, head, 1, next, &[]);
    }

    /// New values go before `top`, since Cranelift moves each to its first use.
    fn simplify(&mut self, ir: &mut Ir<'_>, versions: &mut Versions, top: Inst) {
        let (counted, evolution) = (self.counted, &self.counted.evolution);
        for &block in &counted.trace.blocks {
            for (inst, copy) in effects_and_copies(ir, block, versions.copier.block(block)) {
                if counted.decided.contains(&inst) && ir.opcode(inst) == Opcode::UaddOverflowTrap {
                    ir.rewrite_binary(copy, Opcode::Iadd, [ir.arg(copy, 0), ir.arg(copy, 1)]);
                } else if counted.decided.contains(&inst) || evolution.is_replaced(ir, inst) {
                    versions.erased.push(copy);
                }
            }
        }
        for &inst in &counted.trace.insts {
            let Some(&result) = ir.results(inst).first() else { continue };
            let copy = versions.copier.value(result);
            // The copier leaves out what only a decided branch needed.
            if copy == result {
                continue;
            }
            if evolution.is_replaced(ir, inst) {
                versions.replaced.push((copy, self.replay.value(&mut ir.before(top), result)));
            } else if shape(ir.opcode(inst)) == Some(Shape::Overflow) && counted.guards.is_assumed(result) {
                let checked = ir.def(copy).expect("it is a result");
                let (opcode, a, b) = (wrapping_opcode(ir.opcode(inst)), ir.arg(checked, 0), ir.arg(checked, 1));
                versions.replaced.push((copy, ir.before(checked).binary(opcode, a, b)));
            }
        }
    }
}

/// The block's instructions that are not pure, but for its branch, each with its copy.
fn effects_and_copies(ir: &Ir<'_>, block: Block, copy: Block) -> Vec<(Inst, Inst)> {
    let effects = |block| ir.insts(block).filter(|&inst| !ir.is_pure(inst) && !ir.opcode(inst).is_branch());
    effects(block).zip(effects(copy)).collect()
}
