//! `helpers`: calls of the runtime become what the embedder has said that they are.
//!
//! A helper is native code. Its call takes time, empties the float registers, and may write any memory.
//!
//! ```text
//!     v2 = call fn0(v0)      ; allocates
//!     store v1, v2+8
//!     v3 = load.i64 v2+8               =>        return v1
//!     call fn1(v0, v2)       ; frees 1
//!     return v3
//! ```
//!
//! [`fast_paths`] are inlined, [`pure`] calls are merged and leave their loops or are [`remember`]ed, [`objects`] that do not escape are never
//! allocated, and short calls of `memcpy` and its like become loads and stores in [`bytes`]. What a call leaves of memory is in
//! [`Effect`](crate::analysis::observed::Effect), for every pass.
//!
//! It is sound if the embedder's promises are true, and asks no more of them than they say. No call is made that the input would
//! not have made, and none that may collect is made in any other state. It costs nothing in a function that calls no helper.

mod bytes;
mod fast_paths;
mod objects;
mod pure;
mod remember;

use crate::hints::Effects;
use crate::host::Inspect;
use crate::ir::{Ir, Kind};
use crate::rule::Rule;
use crate::safeguards::keeping_first_uses;
use crate::unit::{Options, Unit};
use cranelift_codegen::ir::{Function, Inst, InstructionData, Opcode};

/// Whether a function that still has its aliases calls a helper that the pass, or `memory`, can do something with.
pub(crate) fn has_work(func: &Function, options: &Options) -> bool {
    let is_described = |callee| options.effects_of(func, callee).is_described();
    if !func.dfg.ext_funcs.keys().any(is_described) {
        return false;
    }
    func.layout.blocks().flat_map(|block| func.layout.block_insts(block)).any(|inst| {
        let InstructionData::Call { opcode: Opcode::Call, func_ref, .. } = *func.data(inst) else { return false };
        let effects = options.effects_of(func, func_ref);
        if effects.writes_bytes { bytes::known_size(func, inst).is_some() } else { effects.is_described() }
    })
}

/// Opens up the calls that cannot go altogether.
pub(crate) fn open(unit: &mut Unit<'_>) {
    if unit.ir.has_helpers() {
        mark_cold_calls(unit);
        keeping_first_uses(unit, |unit| {
            fast_paths::inline(unit, |effects| !effects.may_go());
            bytes::expand(unit);
        });
    }
}

pub(crate) fn remove_calls(unit: &mut Unit<'_>) {
    if unit.ir.has_helpers() {
        keeping_first_uses(unit, |unit| {
            bytes::expand(unit);
            pure::run(unit);
            objects::run(unit);
        });
    }
}

/// For the calls that are left when [`remove_calls`] has had its turns.
pub(crate) fn open_the_rest(unit: &mut Unit<'_>) {
    if unit.ir.has_helpers() {
        keeping_first_uses(unit, |unit| fast_paths::inline(unit, |_| true));
        mark_cold_calls(unit);
        // It must see the Spectre guards of every fast path.
        keeping_first_uses(unit, remember::run);
    }
}

/// In reverse postorder.
fn calls_with(ir: &Ir<'_>, is_wanted: impl Fn(Effects) -> bool) -> Vec<Inst> {
    let mut calls: Vec<Inst> = ir.unordered(Kind::Call).filter(|&call| is_wanted(ir.effects_of(call))).collect();
    ir.sort(&mut calls);
    calls
}

/// A count overrides the promise, as it does any mark.
fn mark_cold_calls(unit: &mut Unit<'_>) {
    let (ir, mut blocks) = (&unit.ir, Vec::new());
    for call in calls_with(ir, |effects| effects.is_cold) {
        let block = ir.block_of(call);
        let reaches_helper = !ir.effects_of(call).has_fast_path || ir.is_real_call(call);
        if reaches_helper && block != ir.region_of(block) && ir.count(block).is_none() {
            blocks.push(block);
        }
    }
    for block in blocks {
        if !unit.ir.layout.is_cold(block) && unit.journal.permits() {
            unit.ir.set_cold(block);
            unit.journal.did(Rule::ColdHelper, format_args!("{block} is cold, as its helper is"));
        }
    }
}
