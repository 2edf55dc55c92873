//! Turns a function's tail calls of itself into a loop.

use crate::Hints;
use crate::analysis::invariance::Hoisting;
use crate::analysis::observed::slot_accesses;
use crate::analysis::promises::{can_outlast_call, needs_promises};
use crate::analysis::work::{CALL_WORK, work_of};
use crate::host::{Flags, Inspect, version};
use crate::ir::{Ir, Kind};
use crate::rule::Rule;
use crate::summary::Obstacle;
use crate::unit::{Unit, is_own_name};
use cranelift_codegen::ir::{ArgumentPurpose, Function, Inst, Opcode, Value};

/// A call costs about as much as so many loads, which Cranelift could have merged by their promises.
const MOST_PROMISES: usize = 16;
/// A loop that comes round twice has repaid this.
const MOST_HOISTED_WORK: usize = 2 * CALL_WORK;
/// How many merges may lie between a call and its `return`.
const MOST_MERGES: usize = 4;

pub(crate) fn has_tail_call_of_itself(func: &Function, hints: &Hints) -> bool {
    let is_own = |callee| is_own_name(func, hints, callee);
    let mut last_insts = func.layout.blocks().filter_map(|block| func.layout.last_inst(block));
    version::may_call_itself_in_tail(func)
        && last_insts.any(|inst| func.opcode(inst) == Opcode::ReturnCall && func.callee(inst).is_some_and(is_own))
}

pub(super) fn run(unit: &mut Unit<'_>) {
    let calls = tail_calls(unit);
    if calls.is_empty() {
        return;
    }
    let ir = &unit.ir;
    let has_promise = |&inst: &Inst| {
        ir.data(inst)
            .memflags()
            .map(|flags| Flags::of(&ir.dfg, flags))
            .is_some_and(|flags| flags != flags.without_promises())
    };
    let insts = || ir.blocks().iter().flat_map(|&block| ir.insts(block));
    let promises: Vec<Inst> = insts().filter(has_promise).collect();
    if promises.len() > MOST_PROMISES
        || !insts().all(|inst| can_outlast_call(ir, inst))
        || !promises.is_empty() && needs_promises(ir)
    {
        unit.journal.declined_all(
            Obstacle::Always,
            format_args!("its tail calls stay: a loop could not keep its promises about memory"),
        );
        return;
    }
    if !unit.journal.permits() {
        return;
    }
    for inst in promises {
        unit.ir.withdraw_promises(inst);
    }
    unit.noalias.clear();
    make_loop(&mut unit.ir, &calls);
    unit.journal
        .at(unit.ir.entry())
        .did(Rule::TailCallLoop, format_args!("{} tail calls of itself become a loop", calls.len()));
}

fn tail_calls(unit: &Unit<'_>) -> Vec<Inst> {
    let ir = &unit.ir;
    let mut calls: Vec<Inst> = ir.blocks().iter().map(|&block| ir.terminator(block)).collect();
    calls.retain(|&inst| ir.opcode(inst) == Opcode::ReturnCall && unit.calls_itself(inst));
    // A plain call has a frame of its own in a stack trace, as an inlined one would have had.
    if unit.inlining.is_some() {
        let mut plain = ir.all(Kind::Call);
        plain.retain(|&call| ir.opcode(call) == Opcode::Call && unit.calls_itself(call) && is_only_returned(ir, call));
        if !plain.is_empty() && !needs_its_frames(ir) {
            calls.extend(plain);
        }
    }
    let params: Vec<Value> = ir.params(ir.entry()).collect();
    calls.retain(|&call| {
        let mut args = ir.signature.params.iter().zip(ir.args(call).zip(&params));
        args.all(|(abi, (arg, &param))| {
            abi.purpose == ArgumentPurpose::Normal || abi.purpose == ArgumentPurpose::VMContext && arg == param
        })
    });
    // Each call checks the stack's limit, which a runtime may move in order to interrupt.
    if ir.is_pinned(ir.entry()) || version::has_stack_limit(ir) { Vec::new() } else { calls }
}

/// Whether Cranelift would move much work in front of the loop, where a call that returns at once does it too. Only the result
/// of all the passes shows that.
pub(crate) fn hoists_too_much(unit: &Unit<'_>) -> bool {
    if unit.journal.by_rule[Rule::TailCallLoop as usize] == 0 {
        return false;
    }
    let (ir, loops, mut hoisting, mut work) = (&unit.ir, unit.ir.loops(), Hoisting::default(), 0);
    // Every other loop is inside this one, or after it.
    let Some(&header) = ir.blocks().iter().find(|&&block| loops.is_header(block)) else { return false };
    for &block in ir.blocks().iter().filter(|&&block| loops.contains(header, block)) {
        for inst in ir.insts(block) {
            if hoisting.visit(ir, inst).is_some_and(|home| !loops.contains(header, home)) {
                work += work_of(ir, inst);
            }
        }
    }
    work > MOST_HOISTED_WORK
}

/// Whether nothing follows the call but the return of its results.
fn is_only_returned(ir: &Ir<'_>, call: Inst) -> bool {
    let (mut results, mut next) = (ir.results(call).to_vec(), ir.layout.next_inst(call).expect("a call ends no block"));
    for _ in 0..MOST_MERGES {
        match ir.opcode(next) {
            Opcode::Return => return ir.operands(next) == results,
            Opcode::Jump => {
                let edge = ir.edge_from(ir.block_of(next), 0);
                let params = ir.dfg.block_params(ir[edge].to);
                for result in &mut results {
                    let passed = ir.edge_args(edge).position(|arg| arg == Some(*result));
                    *result = passed.map_or(*result, |index| params[index]);
                }
                if ir.retreats(edge) {
                    return false;
                }
                next = ir.first_inst(ir[edge].to);
            }
            _ => return false,
        }
    }
    false
}

/// Whether a callee may look at its caller's frame.
fn needs_its_frames(ir: &Ir<'_>) -> bool {
    let mut insts = ir.blocks().iter().flat_map(|&block| ir.insts(block));
    ir.has_any(Kind::FrameAddress)
        || !ir.dynamic_stack_slots.is_empty()
        || slot_accesses(ir).values().any(|slot| slot.observed.is_some())
        || insts.any(|inst| matches!(ir.opcode(inst), Opcode::GetReturnAddress | Opcode::StackSwitch))
}

fn make_loop(ir: &mut Ir<'_>, calls: &[Inst]) {
    let (entry, runs) = (ir.entry(), ir.count(ir.entry()));
    let repeats: f64 = calls.iter().map(|&call| ir.heat().block(ir.block_of(call)) * ir.calls()).sum();
    let header = ir.split_block(ir.first_inst(entry));
    for (index, param) in ir.params(entry).collect::<Vec<_>>().into_iter().enumerate() {
        let variable = ir.append_param(header, ir.ty(param));
        ir.replace_uses(param, variable);
        ir.set_use(ir.arg_use(ir.edge_from(entry, 0), index), param);
    }
    for &call in calls {
        let (block, args) = (ir.block_of(call), ir.operands(call).to_vec());
        if ir.terminator(block) != call {
            ir.erase(ir.terminator(block));
        }
        ir.erase_call(call);
        ir.at_end(block, call).jump(header, &args);
    }
    ir.set_count(entry, runs.map(|runs| (runs - repeats).max(1.0)));
}
