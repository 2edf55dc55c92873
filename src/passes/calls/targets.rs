//! Makes indirect calls direct.

use crate::hints::Base;
use crate::host::Inspect;
use crate::ir::{Ir, Kind};
use crate::rule::Rule;
use crate::summary;
use crate::unit::Unit;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{FuncRef, Inst, InstructionData, Opcode, SigRef, Value};
use smallvec::SmallVec;

/// More tests take longer than the indirect call.
const MOST_TARGETS: usize = 3;
/// How many parameters and selects a target is followed back through.
const SEARCH_LIMIT: usize = 16;

pub(crate) fn run(unit: &mut Unit<'_>) {
    if !unit.ir.has_any(Kind::FunctionAddress) {
        return;
    }
    let ir = &unit.ir;
    let last_insts = ir.blocks().iter().map(|&block| ir.terminator(block));
    let tail_calls = last_insts.filter(|&inst| ir.opcode(inst) == Opcode::ReturnCallIndirect);
    let mut plans = Vec::new();
    for call in ir.all(Kind::Call).into_iter().chain(tail_calls) {
        if let Some(targets) = targets_of(ir, call)
            && targets.iter().all(|&to| can_call(unit, ir.dfg.ext_funcs[to].colocated))
            && (targets.len() == 1 || can_branch_round(ir, call) && targets.iter().all(|&to| gains(unit, to)))
        {
            plans.push((call, targets));
        }
    }
    // From the end, so that each instruction moves once.
    for (call, targets) in plans.into_iter().rev() {
        let (block, (&last, others)) = (unit.ir.block_of(call), targets.split_last().expect("it has a target"));
        if !unit.journal.permits() {
            continue;
        }
        for &target in others {
            call_directly_if_equal(&mut unit.ir, call, target, None);
        }
        unit.ir.call_directly(call, last);
        let rule = if others.is_empty() { Rule::KnownTarget } else { Rule::FewTargets };
        unit.journal.at(block).did(rule, format_args!("an indirect call in {block} becomes {} direct", targets.len()));
    }
}

pub(super) fn test_usual_targets(unit: &mut Unit<'_>) {
    let mut targets = std::mem::take(&mut unit.usual_targets);
    targets.retain(|usual| unit.ir.is_placed(usual.call) && can_branch_round(&unit.ir, usual.call));
    // A function that has no near callee may lie far from the others.
    let is_near = unit.ir.dfg.ext_funcs.values().any(|callee| callee.colocated);
    if !can_call(unit, is_near) {
        return;
    }
    for usual in targets.into_iter().rev() {
        let Some(signature) = signature_of(&unit.ir, usual.call) else { continue };
        let block = unit.ir.block_of(usual.call);
        if (is_near || unit.has_body(&usual.target)) && unit.journal.permits() {
            let ir = &mut unit.ir;
            let target = ir.import_function(&usual.target, signature, is_near);
            call_directly_if_equal(ir, usual.call, target, Some(usual.share));
            let name = usual.target;
            unit.journal.at(block).did(Rule::UsualTarget, format_args!("an indirect call in {block} tests for {name}"));
            unit.journal.at(block).note(|| summary::Kind::Condition(format!("an indirect call reaches {name}")));
        }
    }
}

/// `None` unless it is an indirect call that is no `try_call`.
fn signature_of(ir: &Ir<'_>, call: Inst) -> Option<SigRef> {
    match *ir.data(call) {
        InstructionData::CallIndirect { sig_ref, .. } => Some(sig_ref),
        _ => None,
    }
}

/// Pulley takes a direct call of a far function for a call of the host.
fn can_call(unit: &Unit<'_>, is_near: bool) -> bool {
    is_near || !unit.target.any_pulley()
}

fn can_branch_round(ir: &Ir<'_>, call: Inst) -> bool {
    !ir.is_pinned(ir.block_of(call)) && !ir.heat().is_cold(ir.block_of(call))
}

/// A far call is an indirect one in the machine code.
fn gains(unit: &Unit<'_>, target: FuncRef) -> bool {
    let callee = &unit.ir.dfg.ext_funcs[target];
    callee.colocated || Base::of_symbol(&unit.ir, &callee.name).is_some_and(|name| unit.has_body(&name))
}

/// All the functions that the call can reach, if they are known and few.
fn targets_of(ir: &Ir<'_>, call: Inst) -> Option<SmallVec<[FuncRef; MOST_TARGETS]>> {
    let signature = &ir.dfg.signatures[signature_of(ir, call)?];
    let (mut targets, mut values) =
        (SmallVec::new(), SmallVec::<[Value; SEARCH_LIMIT]>::from_slice(&[ir.arg(call, 0)]));
    for next in 0..SEARCH_LIMIT {
        let Some(&value) = values.get(next) else {
            return (1..=MOST_TARGETS).contains(&targets.len()).then_some(targets);
        };
        let sources: SmallVec<[Value; 4]> = match ir.def(value).map(|def| *ir.data(def)) {
            Some(InstructionData::FuncAddr { func_ref, .. }) => {
                let callee = &ir.dfg.ext_funcs[func_ref];
                if callee.patchable || ir.dfg.signatures[callee.signature] != *signature {
                    return None;
                }
                if !targets.contains(&func_ref) {
                    targets.push(func_ref);
                }
                continue;
            }
            Some(InstructionData::Ternary { opcode: Opcode::Select, args }) => SmallVec::from_slice(&args[1..]),
            None if (1..=SEARCH_LIMIT).contains(&ir.incoming(ir.def_block(value)).len()) => {
                ir.inputs(value).map(|(_, input)| input).collect::<Option<_>>()?
            }
            _ => return None,
        };
        for source in sources {
            if !values.contains(&source) {
                values.push(source);
            }
        }
    }
    None
}

/// Puts a test in front of the indirect call, which goes round it by a direct one. `share` is how often, if that is counted.
fn call_directly_if_equal(ir: &mut Ir<'_>, call: Inst, target: FuncRef, share: Option<f64>) {
    let (home, callee) = (ir.block_of(call), ir.arg(call, 0));
    let indirect = ir.split_block(call);
    let continuation = (!ir.opcode(call).is_terminator()).then(|| ir.split_after_call(call));
    let direct = ir.new_block(home, home);
    let copy = ir.at_end(direct, call).copy(call, |value| value, |_, to| to);
    ir.call_directly(copy, target);
    if let Some(continuation) = continuation {
        for (block, call) in [(direct, copy), (indirect, call)] {
            let results = ir.results(call).to_vec();
            ir.at_end(block, call).jump(continuation, &results);
        }
    }
    ir.erase(ir.terminator(home));
    let pointer = ir.ty(callee);
    let mut at = ir.at_end(home, call);
    let address = at.function_address(pointer, target);
    let differs = at.icmp(IntCC::NotEqual, callee, address);
    at.brif(differs, [(indirect, &[]), (direct, &[])]);
    if let Some(share) = share {
        ir.set_odds(ir.edge_from(home, 1), share, 1.0 - share);
    }
}
