//! Recognises a branch on the tag of a dynamically typed value, by its shape alone.
//!
//! No boxing scheme is listed here. A tag test compares some bits of a value with a constant, and schemes differ
//! only in which bits. The answer is a guess, and may only choose between equivalent programs.

use crate::eval::signed;
use crate::host::Inspect;
use crate::ir::Ir;
use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::{Block, Inst, Opcode, Value, types};
use smallvec::SmallVec;

/// How many instructions of a condition are looked at.
const CONDITION_LIMIT: usize = 24;
/// Tags in the low bits sit under a pointer's alignment.
const LOW_TAG_MASK: u128 = 0xf;

/// Where a test looks for the tag.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub(crate) enum TagPlace {
    /// The upper half of a word, as in a NaN box.
    HighBits,
    LowBits,
    /// A small number of its own, beside the payload. Many tests that are about no tag look like this.
    Apart,
}

#[derive(Clone, Copy)]
pub(crate) struct TagTest {
    /// The boxed value, or the tag if that is apart.
    pub subject: Value,
    pub place: TagPlace,
}

/// The tests that a branch condition joins with `band` and `bor`.
pub(crate) fn tag_tests(ir: &Ir<'_>, condition: Value) -> SmallVec<[TagTest; 2]> {
    let mut tests = SmallVec::new();
    // A value, and where the instructions between it and the branch have put the tag.
    let mut pending = SmallVec::<[(Value, Option<TagPlace>); 8]>::from_slice(&[(condition, None)]);
    let mut next = 0;
    while next < pending.len().min(CONDITION_LIMIT) {
        let (value, place) = pending[next];
        next += 1;
        match ir.def(value).and_then(|inst| look_through(ir, inst, place)) {
            Some((operands, place)) => pending.extend(operands.into_iter().map(|operand| (operand, place))),
            None => tests.extend(place.map(|place| TagTest { subject: value, place })),
        }
    }
    tests
}

/// Whether a tag test leads to this cold block, or to the cold blocks just before it.
pub(crate) fn is_behind_tag_test(ir: &Ir<'_>, mut block: Block) -> bool {
    const LOOK_BEHIND: usize = 4;
    for _ in 0..LOOK_BEHIND {
        match *ir.incoming(block) {
            [edge] if ir.heat().is_cold(ir[edge].from) => block = ir[edge].from,
            _ => break,
        }
    }
    ir.incoming(block).iter().take(LOOK_BEHIND).any(|&edge| {
        let branch = ir[edge].branch;
        ir.opcode(branch) == Opcode::Brif && !tag_tests(ir, ir.arg(branch, 0)).is_empty()
    })
}

/// The operands that hold the tag which `inst` helps to test, and its place in them.
fn look_through(ir: &Ir<'_>, inst: Inst, place: Option<TagPlace>) -> Option<(SmallVec<[Value; 2]>, Option<TagPlace>)> {
    use Opcode::*;
    let opcode = ir.opcode(inst);
    if !matches!(opcode, Icmp | Fcmp | Band | Bor | Bxor | Iadd | Isub | Ushr | Sshr | Uextend | Ireduce | Isplit) {
        return None;
    }
    let constant = ir.args(inst).find_map(|arg| ir.literal(arg));
    let operands: SmallVec<[Value; 2]> = ir.args(inst).filter(|&arg| ir.literal(arg).is_none()).collect();
    let ty = ir.ty(*operands.first()?);
    let is_word = ty == types::I64 || ty == types::I128;
    let is_high = |bits: u128| is_word && i32::try_from(signed(bits, 64)).is_err() && bits > u32::MAX.into();
    let place = match (opcode, constant) {
        (Fcmp, _) => return tests_for_nan(ir, inst).map(|boxed| (boxed, Some(TagPlace::HighBits))),
        (Icmp | Band | Bxor | Iadd | Isub, Some(bits)) if is_high(bits) => Some(TagPlace::HighBits),
        (Ushr | Sshr, Some(amount)) if is_word && amount >= 32 => Some(TagPlace::HighBits),
        (Band, Some(mask)) if is_word && mask <= LOW_TAG_MASK => Some(TagPlace::LowBits),
        (Icmp, Some(_)) => {
            let is_equality = matches!(ir.dfg.insts[inst].cond_code(), Some(IntCC::Equal | IntCC::NotEqual));
            if is_equality { Some(TagPlace::Apart) } else { None }
        }
        (Icmp | Iadd | Isub | Ushr | Sshr, None) => return None,
        _ => place,
    };
    Some((operands, place))
}

/// The integers whose bits an `fcmp` tests for being a NaN.
fn tests_for_nan(ir: &Ir<'_>, compare: Inst) -> Option<SmallVec<[Value; 2]>> {
    if !matches!(ir.dfg.insts[compare].fp_cond_code(), Some(FloatCC::Ordered | FloatCC::Unordered)) {
        return None;
    }
    ir.args(compare).map(|arg| ir.cast_operand(ir.def(arg)?)).collect()
}

/// Whether `condition` is the flag of checked arithmetic.
pub(crate) fn is_overflow_flag(ir: &Ir<'_>, condition: Value) -> bool {
    ir.def(condition).is_some_and(|inst| is_checked_arithmetic(ir, inst) && ir.result(inst) != condition)
}

fn is_checked_arithmetic(ir: &Ir<'_>, inst: Inst) -> bool {
    crate::eval::shape(ir.opcode(inst)) == Some(crate::eval::Shape::Overflow)
}

/// Whether `inst` does what a fast path does with a payload: makes it a float, or computes with a check.
pub(crate) fn uses_payload(ir: &Ir<'_>, inst: Inst) -> bool {
    match ir.cast_operand(inst) {
        Some(operand) => ir.ty(operand).is_int() && ir.ty(ir.result(inst)).is_float(),
        None => is_checked_arithmetic(ir, inst),
    }
}
