//! What each kind of instruction and branch promises the passes, in instructions that they may save.
//!
//! A new fold needs a sign here, or it fires only in functions that have some other. The function still has its aliases.

use super::Tally;
use crate::host::{Flags, Inspect, is_call, is_scalar};
use crate::ir::{Edge, Ir};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{Block, Function, Inst, InstructionData, Opcode, Value};

/// A crossing between the banks takes three cycles, and a tag test usually comes with it.
const CAST: u32 = 3;
/// A value that goes through memory takes about four.
const SLOT_ACCESS: u32 = 3;
pub(super) const FIELD_STORE: u32 = 4;
/// A comparison and a branch.
const CHECK: u32 = 2;
const LANE_MOVE: u32 = 1;
const IDIOM: u32 = 2;
/// A shift to unpack, and an extension, a shift and a union to pack.
const PACKING: u32 = 4;
/// It takes as long as a dozen other instructions, and one by a constant as long as four.
const DIVISION: u32 = 8;
/// What a signed division by a constant takes beyond an unsigned one.
const SIGN_CORRECTION: u32 = 3;
/// Of a float counter to an index.
const CONVERSION: u32 = 6;
/// A `br_table` takes eight instructions and two jumps, and a lookup in a word four instructions.
const TABLE: u32 = 6;
/// A slow call in a diamond has a test and a merge.
const DIAMOND: u32 = 2;
/// An indirect call takes a few cycles more, and a register.
const DIRECT_CALL: u32 = 6;
/// Whatever is computed only for the cycle goes with it.
pub(super) const DEAD_CYCLE: u32 = 8;

#[inline]
pub(super) fn of_instruction(ir: &Ir<'_>, region: Block, inst: Inst, data: &InstructionData, tally: &mut Tally) {
    use Opcode::*;
    let func: &Function = ir;
    let (opcode, ty) = (data.opcode(), || func.ty(func.result(inst)));
    let is_variable = |value| func.as_param(value).is_some_and(|(home, _)| home == region && home != ir.entry());
    match opcode {
        Bitcast if is_scalar(ty()) => tally.jit_savings += CAST,
        Trapz | Trapnz | UaddOverflowTrap => tally.jit_savings += CHECK,
        SaddOverflow | SsubOverflow | SmulOverflow | UaddOverflow | UsubOverflow | UmulOverflow => {
            tally.jit_savings += CHECK
        }
        Shuffle | Swizzle | Insertlane | Extractlane | Bitselect | Vconst => tally.other_savings += LANE_MOVE,
        Ishl | Ushr if ty().is_vector() => tally.other_savings += LANE_MOVE,
        Smulhi | FcvtToUintSat | Isplit | Iconcat => tally.other_savings += IDIOM,
        // One of the four partial products that spell out a high word.
        Imul if func.args(inst).any(|factor| is_high_half(func, factor)) => tally.other_savings += IDIOM,
        // A variable that holds two halves, or is doubled.
        Ushr if is_variable(func.arg(inst, 0)) && is_high_half(func, func.result(inst)) => {
            tally.other_savings += PACKING
        }
        Fmul if is_variable(func.arg(inst, 0)) && func.literal(func.arg(inst, 1)) == Some(2f64.to_bits().into()) => {
            tally.other_savings += IDIOM
        }
        // The divisor may be a constant that only the passes see.
        Udiv | Sdiv | Urem | Srem if starts_as_constant(ir, func.arg(inst, 1)) => tally.other_savings += DIVISION,
        Sdiv | Srem if region != ir.entry() && func.literal(func.arg(inst, 1)).is_some() => {
            tally.other_savings += SIGN_CORRECTION
        }
        FcvtToSint | FcvtToSintSat if is_variable(func.arg(inst, 0)) => tally.other_savings += CONVERSION,
        BrTable if chooses_values(ir, func.block_of(inst)) => tally.other_savings += TABLE,
        CallIndirect if is_function_address(ir, func.arg(inst, 0)) => tally.other_savings += DIRECT_CALL,
        Select if ty().is_float() => tally.other_savings += IDIOM,
        Fadd | Fsub | Fmul | Fdiv => tally.floats += 1,
        _ => match *data {
            InstructionData::Load { arg, .. } if is_in_slot(ir, arg) => tally.jit_savings += SLOT_ACCESS,
            InstructionData::Load { arg, flags, .. } if is_header(ir, region, arg, Flags::of(&func.dfg, flags)) => {
                tally.header_loads += 1
            }
            InstructionData::Store { args, .. } if is_in_slot(ir, args[1]) => tally.jit_savings += SLOT_ACCESS,
            InstructionData::Store { args, flags, .. } => {
                tally.field_stores += u32::from(is_field(ir, region, args[1], Flags::of(&func.dfg, flags)));
            }
            _ => {}
        },
    }
}

fn is_high_half(func: &Function, value: Value) -> bool {
    func.def_by(value, Opcode::Ushr).is_some_and(|shift| func.literal(func.arg(shift, 1)) == Some(32))
}

fn first_input(ir: &Ir<'_>, value: Value) -> Option<Value> {
    let (block, index) = Function::as_param(ir, value)?;
    early_arg(ir, *ir.incoming(block).first()?, index)
}

fn starts_as_constant(ir: &Ir<'_>, value: Value) -> bool {
    first_input(ir, value).is_some_and(|input| Function::literal(ir, input).is_some())
}

fn is_function_address(ir: &Ir<'_>, value: Value) -> bool {
    let func: &Function = ir;
    let value = first_input(ir, value).unwrap_or(value);
    let value = func.def_by(value, Opcode::Select).map_or(value, |select| func.arg(select, 1));
    func.def_by(value, Opcode::FuncAddr).is_some()
}

#[inline]
fn is_in_slot(ir: &Ir<'_>, address: Value) -> bool {
    // A front end's variable may carry the address round some loops.
    const PARAMETERS: usize = 4;
    let func: &Function = ir;
    if func.sized_stack_slots.is_empty() {
        return false;
    }
    let mut base = base_of(func, address);
    for _ in 0..PARAMETERS {
        let Some(input) = first_input(ir, base) else { break };
        base = input;
    }
    func.def_by(base, Opcode::StackAddr).is_some()
}

/// An outline takes a step for each argument before the one that is wanted, so it is not asked for a late one.
pub(super) fn early_arg(ir: &Ir<'_>, edge: Edge, index: usize) -> Option<Value> {
    const MOST_STEPS: usize = 256;
    ir.written_args(edge).take(MOST_STEPS).nth(index)?
}

/// Whether a store goes to one place in each iteration. Beside loops, the few stores outside them are of no account.
fn is_field(ir: &Ir<'_>, region: Block, address: Value, flags: Flags) -> bool {
    let (func, loops): (&Function, _) = (ir, ir.loops());
    let base = base_of(func, address);
    (loops.is_header(region) || loops.headers.is_empty())
        && (flags.notrap() || func.def(base).is_none())
        && !loops.contains(region, func.def_block(base))
}

/// Whether a load is of one place in each iteration of a loop, and Cranelift leaves it there.
fn is_header(ir: &Ir<'_>, region: Block, address: Value, flags: Flags) -> bool {
    ir.loops().is_header(region) && flags.notrap() && !flags.can_move() && is_field(ir, region, address, flags)
}

/// Whether the arms of a small table do no more than make a value each.
fn chooses_values(ir: &Ir<'_>, block: Block) -> bool {
    const MOST_EDGES: usize = 32;
    const LARGEST_ARM: usize = 3;
    let func: &Function = ir;
    let passes_value = |edge| ir.written_args(edge).next().is_some();
    let is_small = |arm| func.layout.block_insts(arm).nth(LARGEST_ARM).is_none() && ir.outgoing(arm).len() == 1;
    ir.outgoing(block).len() <= MOST_EDGES
        && ir
            .outgoing(block)
            .all(|edge| passes_value(edge) || is_small(ir[edge].to) && passes_value(ir.edge_from(ir[edge].to, 0)))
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
            tally.other_savings += DIAMOND;
        }
        return;
    };
    let (loops, other) = (ir.loops(), ir[second].to);
    if func.opcode(branch) != Opcode::Brif {
        return;
    }
    if ir.heat().is_cold(to) || ir.heat().is_cold(other) {
        tally.other_savings += CHECK;
    } else if block == region && to != region && loops.contains(region, to) && !loops.contains(region, other) {
        // A counted loop as a front end writes it. An optimising compiler would have moved the test to the bottom.
        let test = func
            .def_by(func.unextended(func.arg(branch, 0)), Opcode::Icmp)
            .or(func.def_by(func.arg(branch, 0), Opcode::Fcmp));
        let is_counter = |value| func.as_param(value).is_some_and(|(home, _)| home == region);
        let is_equality = |test| matches!(func.data(test).cond_code(), Some(IntCC::Equal | IntCC::NotEqual));
        let jumps_back = |&edge: &Edge| !ir.retreats(edge) || ir.outgoing(ir[edge].from).len() == 1;
        tally.has_misplaced_exit = test.is_some_and(|test| !is_equality(test) && func.args(test).any(is_counter))
            && ir.incoming(region).iter().all(jumps_back);
    }
}

fn is_returned(func: &Function, value: Value) -> bool {
    func.def(func.unextended(value)).is_some_and(|def| is_call(func.opcode(def)))
}

/// Whether a loop parameter that no effect is known to need comes round changed, and is not just handed on to another.
pub(super) fn only_feeds_itself(ir: &Ir<'_>, param: Value) -> bool {
    const SEARCH_LIMIT: usize = 8;
    let func: &Function = ir;
    let (header, index) = func.as_param(param).expect("it is a parameter");
    let latch = ir.incoming(header).iter().rev().take(SEARCH_LIMIT).find(|&&edge| ir.retreats(edge));
    let mut values: Vec<Value> = latch.and_then(|&edge| early_arg(ir, edge, index)).into_iter().collect();
    for next in 0..SEARCH_LIMIT {
        let Some(def) = values.get(next).and_then(|&value| func.def(value)) else { continue };
        if func.args(def).take(SEARCH_LIMIT).any(|arg| func.dfg.resolve_aliases(arg) == param) {
            return true;
        }
        values.extend(func.args(def).take(SEARCH_LIMIT));
    }
    false
}
