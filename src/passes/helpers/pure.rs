//! Dead code elimination, value numbering and loop-invariant code motion, for the calls of pure helpers.
//!
//! A helper may fail on arguments that the program never gives it, so no call is made ahead on a guess. One that its loop is
//! sure to make first goes in front of the loop. One in every iteration of a short loop repeats that of a peeled iteration.

use super::calls_with;
use crate::analysis::invariance::is_invariant;
use crate::analysis::observed::Effect;
use crate::host::{Inspect, Map, is_call};
use crate::ir::{Edge, Ir};
use crate::rule::Rule;
use crate::transform::{Allowance, Copier, Copies, hoist, peel, remove_dead_code};
use crate::unit::Unit;
use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{Block, ExternalName, Inst, InstructionData, Opcode, Type, Value};

/// Beside more instructions, the test of a remembered result is nothing.
const LARGEST_PEELED: usize = 64;

pub(super) fn run(unit: &mut Unit<'_>) {
    if pure_calls(&unit.ir).is_empty() {
        return;
    }
    remove_unused(unit);
    hoist_sure_calls(unit);
    peel_short_loops(unit);
    merge(unit);
}

pub(super) fn pure_calls(ir: &Ir<'_>) -> Vec<Inst> {
    calls_with(ir, |effects| effects.is_pure)
}

fn remove_unused(unit: &mut Unit<'_>) {
    for call in pure_calls(&unit.ir).into_iter().rev() {
        if unit.ir.results(call).iter().all(|&result| unit.ir.use_count(result) == 0) && unit.journal.permits() {
            let block = unit.ir.block_of(call);
            unit.ir.erase_call(call);
            unit.ir.remove_dead_code();
            unit.journal.at(block).did(Rule::UnusedCall, format_args!("a pure call in {block} is unused"));
        }
    }
    remove_dead_code(unit);
}

fn merge(unit: &mut Unit<'_>) {
    if pure_calls(&unit.ir).len() < 2 {
        return;
    }
    // For each value, the first that is the same expression, where that is another.
    let mut numbers = Map::<Value, Value>::default();
    let mut operations = Map::<(InstructionData, Type), Value>::default();
    let mut calls = Map::<(ExternalName, Vec<Value>), Inst>::default();
    let mut blocks = unit.ir.blocks().to_vec();
    blocks.sort_by_key(|&block| unit.ir.dominators().preorder(block));
    for inst in blocks.into_iter().flat_map(|block| unit.ir.insts(block)).collect::<Vec<_>>() {
        let (ir, number) = (&mut unit.ir, |value: Value| numbers.get(&value).copied().unwrap_or(value));
        if let Some(result) = ir.only_result(inst).filter(|_| ir.is_pure(inst)) {
            let mut data = *ir.data(inst);
            data.arguments_mut(&mut Default::default()).iter_mut().for_each(|arg| *arg = number(*arg));
            numbers.insert(result, *operations.entry((data, ir.ty(result))).or_insert(result));
        } else if ir.effects_of(inst).is_pure {
            let name = ir.dfg.ext_funcs[ir.callee(inst).expect("it is a direct call")].name.clone();
            let first = calls.entry((name, ir.args(inst).map(number).collect())).or_insert(inst);
            let signature_of = |call| ir.dfg.call_signature(call).map(|signature| &ir.dfg.signatures[signature]);
            let block = ir.block_of(inst);
            if *first == inst
                || !ir.dominators().dominates(ir.block_of(*first), block)
                || signature_of(*first) != signature_of(inst)
            {
                *first = inst;
            } else if unit.journal.permits() {
                for index in 0..ir.results(inst).len() {
                    ir.replace_uses(ir.results(inst)[index], ir.results(*first)[index]);
                }
                ir.erase_call(inst);
                unit.journal
                    .at(block)
                    .did(Rule::RepeatedCall, format_args!("a pure call in {block} repeats an earlier one"));
            }
        }
    }
    remove_dead_code(unit);
}

/// The one edge by which a loop is entered, if a call can be put on it.
fn entry_of(ir: &Ir<'_>, header: Block) -> Option<Edge> {
    ir.only_entry(header).filter(|&entry| !ir.is_pinned(ir[entry].from))
}

/// The pure calls that a loop makes before anything can stop it. One with a stack map belongs where that is true.
fn first_calls(ir: &Ir<'_>, header: Block) -> Vec<Inst> {
    let (mut calls, mut block) = (Vec::new(), header);
    loop {
        for inst in ir.insts(block) {
            match Effect::of(ir, inst) {
                Effect::None if is_call(ir.opcode(inst)) => calls.push(inst),
                Effect::None => {}
                Effect::Access(_, access) if access.flags.notrap() => {}
                _ => return calls,
            }
        }
        match ir.successors(block).next() {
            Some(next) if ir.outgoing(block).len() == 1 && ir.incoming(next).len() == 1 => block = next,
            _ => return calls,
        }
    }
}

fn has_invariant_args(ir: &Ir<'_>, header: Block, call: Inst) -> bool {
    ir.args(call).all(|arg| is_invariant(ir, header, arg))
}

fn hoist_sure_calls(unit: &mut Unit<'_>) {
    // Splitting an edge drops the analyses, so all are split first.
    let (ir, mut entries) = (&unit.ir, Vec::new());
    for &header in &ir.loops().headers {
        if let Some(entry) = entry_of(ir, header).filter(|&entry| ir.opcode(ir[entry].branch) != Opcode::Jump)
            && first_calls(ir, header).into_iter().any(|call| has_invariant_args(ir, header, call))
        {
            entries.push(entry);
        }
    }
    for entry in entries {
        if !unit.journal.has_stopped() {
            unit.ir.split_edge(entry);
        }
    }
    let budget = unit.ir.budget();
    for header in unit.ir.loops().headers.clone().into_iter().rev() {
        let Some(jump) = entry_of(&unit.ir, header).map(|entry| unit.ir[entry].branch) else { continue };
        if !unit.ir.is_within(budget) {
            return unit.journal.limit(format_args!("pure calls stay in the loop at {header}, and in earlier ones"));
        }
        if unit.ir.opcode(jump) != Opcode::Jump {
            continue;
        }
        for call in first_calls(&unit.ir, header) {
            if has_invariant_args(&unit.ir, header, call) && unit.journal.permits() {
                hoist(&mut unit.ir, header, call, jump);
                unit.journal.at(header).did(Rule::HoistCall, format_args!("a pure call leaves the loop at {header}"));
            }
        }
    }
}

fn peel_short_loops(unit: &mut Unit<'_>) {
    let (ir, loops) = (&unit.ir, unit.ir.loops());
    let (mut allowance, mut seen, mut bodies) = (Allowance::new(ir, ir.size()), EntitySet::new(), Vec::new());
    for call in pure_calls(ir) {
        let block = ir.block_of(call);
        let Some(header) = loops.innermost(block) else { continue };
        if ir.is_in_every_iteration(block) != Some(true) || !has_invariant_args(ir, header, call) {
            continue;
        }
        let body = loops.body(header);
        let insts = || body.iter().flat_map(|&block| ir.insts(block));
        // A loop with a slow path is left for `specialize` to copy.
        let is_plain = |inst| !is_call(ir.opcode(inst)) || ir.effects_of(inst).is_pure;
        if seen.insert(header)
            && insts().nth(LARGEST_PEELED).is_none()
            && insts().all(is_plain)
            && body.iter().all(|&block| !ir.heat().is_cold(block))
            && loops.is_innermost(header)
            && Copier::can_copy_loop(ir, header)
            && allowance.spend(ir, &Copies::whole(ir, body, 0))
        {
            bodies.push(body.to_vec());
        }
    }
    bodies.retain(|_| unit.journal.permits());
    if bodies.is_empty() {
        return;
    }
    let mut copier = Copier::default();
    for body in bodies {
        unit.journal
            .at(body[0])
            .did(Rule::PeelForCall, format_args!("the loop at {} makes a pure call only at first", body[0]));
        peel(&mut unit.ir, &mut copier, &body);
    }
    copier.repair(&mut unit.ir);
    remove_dead_code(unit);
}
