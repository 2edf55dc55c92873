//! Keeps the calls of a fallback from costing its fast copy any registers.
//!
//! Saving each value round each of those calls would double the code, and slow down a wrong guess. So only the copy's
//! variables are saved. It loads its invariant floats on the way in: those loads live across no call, and the originals can be
//! spilled at no cost.

use super::frame::Frame;
use crate::analysis::invariance::is_rematerialized;
use crate::host::{Inspect, Map};
use crate::ir::{Guess, Ir};
use crate::machine::Bank;
use crate::rule::Rule;
use crate::unit::Unit;
use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{Block, Inst, Value};

/// The fast copies. A peeled one may be two loops, of which this gives the outer.
pub(super) fn fast_loops(ir: &Ir<'_>) -> Vec<Block> {
    let (loops, is_copy) = (ir.loops(), |header| ir.guess(header) == Some(Guess::FastCopy));
    let is_outermost = |&header: &Block| is_copy(header) && !loops.parent(header).is_some_and(is_copy);
    loops.headers.iter().copied().filter(is_outermost).filter(|&header| loops.is_natural(header)).collect()
}

pub(super) fn variables(ir: &Ir<'_>, fast_loops: &[Block]) -> EntitySet<Value> {
    webs_of(ir, fast_loops.iter().flat_map(|&header| ir.params(header)).collect())
}

/// The values that are passed to or from these parameters. The allocator gives each such web one place.
pub(super) fn webs_of(ir: &Ir<'_>, mut pending: Vec<Value>) -> EntitySet<Value> {
    let mut variables = EntitySet::new();
    while let Some(value) = pending.pop() {
        if !is_rematerialized(ir, value) && variables.insert(value) {
            pending.extend(ir.inputs(value).filter_map(|(_, input)| input));
            pending.extend(ir.uses(value).filter_map(|user| ir.param_fed_by(user)));
        }
    }
    variables
}

pub(super) fn reload_invariants(unit: &mut Unit<'_>, frame: &mut Frame, header: Block) {
    let reads = reads_of_invariants(unit, header);
    if reads.is_empty() || !unit.journal.permits() {
        return;
    }
    let (ir, room) = (&mut unit.ir, unit.target.resident_registers());
    let position = ir.terminator(ir.dominators().idom(header).expect("the entry block heads no loop"));
    let mut reloads = Map::<Value, Value>::default();
    for (inst, index) in reads {
        let value = ir.arg(inst, index);
        if !reloads.contains_key(&value) && reloads.len() < room.float as usize {
            reloads.insert(value, frame.home(ir, value).load(ir, position));
        }
        if let Some(&reload) = reloads.get(&value) {
            ir.set_operand(inst, index, reload);
        }
    }
    let count = reloads.len();
    unit.journal.did(Rule::ReloadInvariants, format_args!("the loop at {header} loads {count} invariants on entry"));
}

/// The float operands of the loop's warm instructions that are defined before it.
fn reads_of_invariants(unit: &Unit<'_>, header: Block) -> Vec<(Inst, usize)> {
    let (ir, mut reads) = (&unit.ir, Vec::new());
    for &block in ir.loops().body(header).iter().filter(|&&block| !ir.heat().is_cold(block)) {
        for inst in ir.insts(block) {
            for (index, operand) in ir.args(inst).enumerate() {
                if !ir.loops().contains(header, ir.def_block(operand))
                    && Bank::of(ir.ty(operand)) == Some(Bank::Float)
                    && !is_rematerialized(ir, operand)
                    && !unit.target.is_half_a_pattern(ir, operand)
                {
                    reads.push((inst, index));
                }
            }
        }
    }
    reads
}
