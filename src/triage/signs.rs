//! What each kind of instruction and branch promises the passes, in instructions that they may save.
//!
//! A new fold needs a sign here, or it fires only in functions that have some other. The function still has its aliases.

use super::Tally;
use crate::host::{Access, Inspect, is_scalar};
use crate::ir::Ir;
use cranelift_codegen::ir::{Block, Function, Inst, InstructionData, Opcode, Value};

/// A crossing between the banks takes three cycles, and a tag test usually comes with it.
const CAST: u32 = 3;
/// A value that goes through memory takes about four.
const SLOT_ACCESS: u32 = 3;
const FIELD_STORE: u32 = 4;
/// A comparison and a branch.
const CHECK: u32 = 2;
const LANE_MOVE: u32 = 1;
const IDIOM: u32 = 2;
/// A slow call in a diamond has a test and a merge.
const DIAMOND: u32 = 2;
/// Whatever is computed only for the cycle goes with it.
pub(super) const DEAD_CYCLE: u32 = 8;

#[inline]
pub(super) fn of_instruction(ir: &Ir<'_>, region: Block, inst: Inst, tally: &mut Tally) {
    use Opcode::*;
    let func: &Function = ir;
    let (opcode, ty) = (func.opcode(inst), || func.ty(func.result(inst)));
    tally.savings += match opcode {
        Iconst | Jump | Brif | Return | Call => return,
        Bitcast if is_scalar(ty()) => CAST,
        Load | Store | Uload8 | Uload16 | Uload32 | Sload8 | Sload16 | Sload32 | Istore8 | Istore16 | Istore32 => {
            return of_access(ir, region, inst, tally);
        }
        Trapz | Trapnz | UaddOverflowTrap => CHECK,
        SaddOverflow | SsubOverflow | SmulOverflow | UaddOverflow | UsubOverflow | UmulOverflow => CHECK,
        Shuffle | Swizzle | Insertlane | Extractlane | Bitselect => LANE_MOVE,
        Ishl | Ushr if ty().is_vector() => LANE_MOVE,
        Smulhi | FcvtToUintSat | Isplit | Iconcat => IDIOM,
        Select if ty().is_float() => IDIOM,
        Splat | ScalarToVector | Vconst | Select | Ireduce | Bitcast | Imul | StackAddr => {
            tally.has_faint_sign = true;
            0
        }
        Fadd | Fsub | Fmul | Fdiv => {
            tally.floats += 1;
            0
        }
        _ => 0,
    };
    // Cranelift folds these itself, but for floats and vectors.
    if !tally.has_faint_sign && tally.size <= super::SMALL_FUNCTION && opcode != Uextend {
        let mut operands = func.args(inst).peekable();
        tally.has_faint_sign = operands.peek().is_some() && operands.all(|operand| func.literal(operand).is_some());
    }
}

fn of_access(ir: &Ir<'_>, region: Block, inst: Inst, tally: &mut Tally) {
    let func: &Function = ir;
    let is_store = matches!(func.data(inst), InstructionData::Store { .. });
    let address = func.arg(inst, usize::from(is_store));
    if !func.sized_stack_slots.is_empty() && func.def_by(base_of(func, address), Opcode::StackAddr).is_some() {
        tally.savings += SLOT_ACCESS;
    } else if is_store && ir.loops().is_header(region) {
        let may_be_field = Access::of(func, inst).is_some_and(|store| store.flags.notrap()) || func.def(address).is_none();
        if may_be_field && !ir.loops().contains(region, func.def_block(base_of(func, address))) {
            tally.savings += FIELD_STORE;
        }
    }
}

fn base_of(func: &Function, address: Value) -> Value {
    func.constant_sum(address).map_or(address, |(base, _)| base)
}

pub(super) fn of_branch(ir: &Ir<'_>, region: Block, block: Block, has_call: bool, tally: &mut Tally) {
    let func: &Function = ir;
    let mut edges = ir.outgoing(block);
    let Some(first) = edges.next() else { return };
    let (branch, to) = (ir[first].branch, ir[first].to);
    let Some(second) = edges.next() else {
        if has_call && ir.incoming(to).len() > 1 && ir.written_args(first).flatten().any(|arg| is_returned(func, arg)) {
            tally.savings += DIAMOND;
        }
        return;
    };
    if func.opcode(branch) != Opcode::Brif {
        tally.has_faint_sign = true;
        return;
    }
    if ir.heat().is_cold(to) || ir.heat().is_cold(ir[second].to) {
        tally.savings += CHECK / 2;
    } else if block == region && ir.loops().contains(region, to) && to != region {
        tally.has_misplaced_exit |= !ir.loops().contains(region, ir[second].to);
    }
    // One test may decide another, or a parameter may be a constant.
    tally.has_faint_sign |= block != ir.entry() || func.literal(func.arg(branch, 0)).is_some();
}

fn is_returned(func: &Function, value: Value) -> bool {
    func.def(func.unextended(value)).is_some_and(|def| func.opcode(def).is_call())
}

/// Whether a loop parameter that no effect is known to need comes round changed, and is not just handed on to another.
pub(super) fn only_feeds_itself(ir: &Ir<'_>, param: Value) -> bool {
    const SEARCH_LIMIT: usize = 8;
    let func: &Function = ir;
    let (header, index) = func.as_param(param).expect("it is a parameter");
    let latch = ir.incoming(header).iter().rev().take(SEARCH_LIMIT).find(|&&edge| ir.retreats(edge));
    let mut values: Vec<Value> = latch.and_then(|&edge| ir.written_args(edge).nth(index)?).into_iter().collect();
    for next in 0..SEARCH_LIMIT {
        let Some(def) = values.get(next).and_then(|&value| func.def(value)) else { continue };
        if func.args(def).any(|arg| func.dfg.resolve_aliases(arg) == param) {
            return true;
        }
        values.extend(func.args(def).take(SEARCH_LIMIT));
    }
    false
}
