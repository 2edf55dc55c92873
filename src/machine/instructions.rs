//! What each instruction costs. A test compares these tables with what Cranelift emits.
//!
//! Where the cost depends on context, the price of adding is the high guess and the credit for deleting is the
//! low one.

use super::cost::{CROSSING, FORBIDDEN, INSTRUCTION, MEMORY};
use super::legality::is_lowered_for_vectors;
use super::patterns::is_widen;
use super::{Cost, Machine, Target, Tier, shuffles};
use crate::eval::{lane, signed, splat};
use crate::host::{Inspect, is_scalar, is_v128, ones};
use cranelift_codegen::ir::Opcode::{self, *};
use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::{Function, Inst, Type, types};

/// An instruction, as far as its cost goes. Vector types are those of the vector operand or result.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Item {
    Op(Opcode, Type),
    /// An operation that the function already has at this type, and that must therefore lower.
    Reused(Opcode, Type),
    /// A `bitselect` whose mask is a constant of whole bytes.
    Blend,
    Constant(Type, u128),
    /// A constant as the right operand of an operation, where it may need no instruction of its own.
    Operand(Opcode, Type, u128),
    Shuffle {
        mask: [u8; 16],
        same: bool,
    },
    Insert(Type, usize),
    Extract(Type, usize),
    Cast(Type, Type),
    Load,
    /// These three are of vectors. A conversion has the type of its operand.
    Compare(IntCC, Type),
    CompareFloats(FloatCC),
    Convert(Opcode, Type),
}

impl Item {
    /// Whether the opcode's lanes are of another type than its operand's.
    pub fn converts(opcode: Opcode) -> bool {
        is_widen(opcode) || matches!(opcode, Snarrow | Unarrow | FvpromoteLow | Fvdemote | FcvtFromSint | FcvtToSintSat)
    }

    /// `None` for an instruction that costs nothing of its own.
    pub fn of(func: &Function, inst: Inst) -> Option<Self> {
        let ty = func.ty(func.result(inst));
        let defined_by = |index: usize| func.def(func.arg(inst, index)).map(|def| func.opcode(def));
        Some(match func.opcode(inst) {
            Iconst => return None,
            F32const | F64const | Vconst => Item::Constant(ty, func.inst_literal(inst).unwrap_or(0)),
            Shuffle => {
                let same = func.uncast(func.arg(inst, 0)) == func.uncast(func.arg(inst, 1));
                Item::Shuffle { mask: func.shuffle_mask(inst)?, same }
            }
            Bitselect if matches!(defined_by(0), Some(Vconst | Icmp | Fcmp | Bitcast)) => Item::Blend,
            Insertlane => Item::Insert(ty, func.lane(inst).unwrap_or(0)),
            Extractlane => Item::Extract(func.ty(func.arg(inst, 0)), func.lane(inst).unwrap_or(0)),
            Bitcast => Item::Cast(func.ty(func.arg(inst, 0)), ty),
            Load => Item::Load,
            opcode => Item::Reused(opcode, ty),
        })
    }
}

impl Target {
    pub fn price(&self, item: Item) -> Cost {
        Cost::by_machine(self, |machine| price(machine, item).map_or(FORBIDDEN, |cost| cost + occupancy(item)))
    }

    /// What deleting `inst` is sure to save.
    pub fn credit(&self, func: &Function, inst: Inst) -> Cost {
        let Some(item) = Item::of(func, inst) else { return Cost::FREE };
        let defined_by = |index: usize| func.def(func.arg(inst, index)).map(|def| func.opcode(def));
        let widened = |index| matches!(defined_by(index), Some(SwidenLow | SwidenHigh | UwidenLow | UwidenHigh));
        match func.opcode(inst) {
            // These are lowered together with their operands, which are credited on their own.
            Imul | Iadd | Isub if widened(0) || widened(1) => return Cost::FREE,
            Splat | ScalarToVector if defined_by(0) == Some(Load) => return Cost::by_machine(self, |_| MEMORY),
            _ => {}
        }
        Cost::by_machine(self, |machine| match (price(machine, item), item) {
            // It may be a memory operand, or one of the constants that aarch64 builds in one instruction.
            (cost, Item::Constant(ty, _)) if machine.tier.is_x64() && ty.is_float() => cost.unwrap_or(0).min(MEMORY),
            (cost, Item::Constant(..)) => cost.unwrap_or(0).min(INSTRUCTION + MEMORY),
            (Some(cost), _) => cost + occupancy(item),
            (None, Item::Shuffle { .. }) if machine.tier == Tier::Sse2 => LIBRARY_CALLS,
            (None, _) => INSTRUCTION,
        })
    }
}

/// What an instruction costs beyond its place in the code, because the divider takes only one at a time.
fn occupancy(item: Item) -> i32 {
    match item {
        Item::Op(Fdiv | Sqrt, _) | Item::Reused(Fdiv | Sqrt, _) => 4 * INSTRUCTION,
        _ => 0,
    }
}

/// A shuffle that SSE2 has no instruction for.
const LIBRARY_CALLS: i32 = 16 * INSTRUCTION;

/// `None` for what must not be created.
pub(super) fn price(machine: Machine, item: Item) -> Option<i32> {
    let tier = machine.tier;
    let instructions = |count: u8| i32::from(count) * INSTRUCTION;
    let crossing = |ty: Type| if ty.lane_type().is_int() { CROSSING } else { 0 };
    Some(match item {
        Item::Cast(from, to) if from == to => 0,
        // A big-endian machine swaps lanes for a little-endian cast.
        Item::Cast(from, to) if is_v128(from) && is_v128(to) => i32::from(tier == Tier::Other),
        Item::Cast(..) => INSTRUCTION + CROSSING,
        Item::Load => INSTRUCTION,
        Item::Reused(opcode, ty) => price(machine, Item::Op(opcode, ty)).unwrap_or(INSTRUCTION),
        Item::Constant(..) | Item::Operand(..) | Item::Extract(..) if tier == Tier::Other => INSTRUCTION,
        _ if tier == Tier::Other => return None,
        Item::Op(opcode @ (Splat | ScalarToVector), ty) => instructions(from_scalar(tier, opcode, ty)?) + crossing(ty),
        Item::Op(opcode, ty) if is_scalar(ty) => instructions(scalar(tier, opcode, ty)?),
        Item::Op(_, ty) if !is_v128(ty) => return None,
        Item::Op(opcode, ty) if tier == Tier::Aarch64 => instructions(neon(opcode, ty)?),
        Item::Op(Imul, types::I64X2) if machine.has_vpmullq => INSTRUCTION,
        Item::Op(Fma, _) if machine.has_fma => INSTRUCTION,
        Item::Op(opcode, ty) => instructions(sse(tier, opcode, ty)?),
        Item::Compare(condition, ty) => instructions(comparison(tier, condition, ty)?),
        Item::CompareFloats(condition) => instructions(float_comparison(tier, condition)?),
        Item::Convert(opcode, ty) => instructions(conversion(tier, opcode, ty)?),
        Item::Blend => instructions(if tier < Tier::Sse41 { 3 } else { 1 }) + MEMORY,
        Item::Operand(_, ty, _) if tier.is_x64() && ty.is_float() => MEMORY,
        Item::Operand(opcode, ty, bits) if ty.is_int() && is_immediate(tier, opcode, ty, bits) => 0,
        Item::Constant(ty, bits) | Item::Operand(_, ty, bits) => {
            instructions(constant(tier, ty, bits))
                + if ty.is_vector() && bits != 0 && bits != u128::MAX { MEMORY } else { 0 }
        }
        Item::Shuffle { mask, same } => shuffles::price(machine, mask, same)?,
        Item::Insert(ty, lane) => instructions(insert(tier, ty, lane)) + crossing(ty),
        Item::Extract(ty, lane) => instructions(extract(tier, ty, lane)) + crossing(ty),
    })
}

fn scalar(tier: Tier, opcode: Opcode, ty: Type) -> Option<u8> {
    let wide = ty.bits() >= 32;
    Some(match opcode {
        Iadd | Isub | Imul | Ineg | Fadd | Fsub | Fmul | Fdiv => 1,
        Band | Bor | Bxor | Bnot if ty.is_int() => 1,
        Ishl | Ushr | Sshr if wide => 1,
        Smin | Smax | Umin | Umax if wide => 2,
        Fneg | Fabs | Sqrt | Fmin | Fmax if tier == Tier::Aarch64 => 1,
        Fneg | Fabs => 3,
        Sqrt => 2,
        _ => return None,
    })
}

/// Shifts are by a constant.
fn sse(tier: Tier, opcode: Opcode, ty: Type) -> Option<u8> {
    let sse41 = tier >= Tier::Sse41;
    Some(match (opcode, ty.lane_bits()) {
        (Iadd | Isub | Band | Bor | Bxor | Fadd | Fsub | Fmul | Fdiv | Sqrt, _) => 1,
        (UaddSat | SaddSat | UsubSat | SsubSat | AvgRound, 8 | 16) => 1,
        (Imul | Smin | Smax, 16) | (Umin | Umax, 8) | (Ishl | Ushr, 16..) | (Sshr, 16 | 32) => 1,
        (Imul | Smin | Smax | Umin | Umax, 32) | (Smin | Smax, 8) | (Umin | Umax, 16) if sse41 => 1,
        (Iabs, ..64) if tier >= Tier::Ssse3 => 1,
        (Ceil | Floor | Trunc | Nearest, _) if sse41 => 1,
        (Fmin, _) => 7,
        (Fmax, _) => 8,
        (Imul, 32) => 7,
        (Imul, 64) => 8,
        (Bnot | Ineg, _) => 2,
        (Fneg | Fabs, _) | (Bitselect, _) => 3,
        (Swizzle, _) if tier >= Tier::Ssse3 => 2,
        _ => return None,
    })
}

fn neon(opcode: Opcode, ty: Type) -> Option<u8> {
    Some(match (opcode, ty.lane_bits()) {
        (Imul, 64) => 7,
        (Smin | Smax | Umin | Umax, 64) => 2,
        (AvgRound, 64) => return None,
        (Iadd | Isub | Imul | Ineg | Iabs | Band | Bor | Bxor | Bnot | Bitselect | Swizzle, _) => 1,
        (Smin | Smax | Umin | Umax | UaddSat | SaddSat | UsubSat | SsubSat | AvgRound | Ishl | Ushr | Sshr, _) => 1,
        (Fadd | Fsub | Fmul | Fdiv | Sqrt | Fneg | Fabs | Fmin | Fmax | Fma, _) => 1,
        (Ceil | Floor | Trunc | Nearest, _) => 1,
        _ => return None,
    })
}

fn comparison(tier: Tier, condition: IntCC, ty: Type) -> Option<u8> {
    use IntCC::*;
    let (width, sse41) = (ty.lane_bits(), tier >= Tier::Sse41);
    Some(match condition {
        _ if tier == Tier::Aarch64 => 1 + u8::from(condition == NotEqual),
        Equal if width < 64 || sse41 => 1,
        SignedGreaterThan | SignedLessThan if width < 64 || tier >= Tier::Avx2 => 1,
        UnsignedGreaterThanOrEqual | UnsignedLessThanOrEqual if width == 8 || width < 64 && sse41 => 2,
        UnsignedGreaterThan | UnsignedLessThan if width == 64 && tier >= Tier::Avx2 => 4,
        _ => return None,
    })
}

fn float_comparison(tier: Tier, condition: FloatCC) -> Option<u8> {
    is_lowered_for_vectors(condition).then_some(match condition {
        FloatCC::NotEqual if tier == Tier::Aarch64 => 2,
        FloatCC::Ordered if tier == Tier::Aarch64 => 3,
        FloatCC::Unordered if tier == Tier::Aarch64 => 4,
        _ => 1,
    })
}

fn conversion(tier: Tier, opcode: Opcode, from: Type) -> Option<u8> {
    Some(match (opcode, from.lane_bits()) {
        (FvpromoteLow | FcvtFromSint, 32) | (Fvdemote, 64) => 1,
        (Snarrow | Unarrow, 16 | 32) if tier == Tier::Aarch64 => 2,
        (FcvtToSintSat, 32) if tier == Tier::Aarch64 => 1,
        (_, ..64) if is_widen(opcode) && tier == Tier::Aarch64 => 1,
        (FcvtToSintSat, 32) => 7,
        (Snarrow, 16 | 32) | (Unarrow, 16) => 1,
        (Unarrow, 32) | (SwidenLow | UwidenLow, ..64) if tier >= Tier::Sse41 => 1,
        (UwidenLow | UwidenHigh, ..64) => 2,
        (SwidenLow | SwidenHigh, ..32) => 2,
        (SwidenHigh, 32) if tier >= Tier::Sse41 => 2,
        (SwidenLow, 32) => 3,
        (SwidenHigh, 32) => 4,
        _ => return None,
    })
}

fn from_scalar(tier: Tier, opcode: Opcode, ty: Type) -> Option<u8> {
    let float = ty.lane_type().is_float();
    Some(match (opcode, ty.lane_bits()) {
        (ScalarToVector, 8 | 16) => return None,
        _ if tier == Tier::Aarch64 => 1,
        (ScalarToVector, _) => 1 + u8::from(float),
        (_, 32 | 64) => 2 - u8::from(float),
        _ if tier >= Tier::Avx2 => 2,
        (_, 8) if tier == Tier::Sse2 => 4,
        _ => 3,
    })
}

fn insert(tier: Tier, ty: Type, lane: usize) -> u8 {
    match (ty, lane) {
        _ if tier >= Tier::Sse41 => 1,
        (types::I16X8 | types::F64X2, _) | (types::F32X4, 0) => 1,
        (types::I64X2 | types::F32X4, _) | (types::I32X4, 0) => 2,
        (types::I32X4, _) => 3,
        _ => 6,
    }
}

fn extract(tier: Tier, ty: Type, lane: usize) -> u8 {
    match ty {
        types::F32X4 | types::F64X2 => u8::from(lane != 0),
        types::I32X4 | types::I64X2 if tier < Tier::Sse41 => 1 + u8::from(lane != 0),
        types::I8X16 if tier < Tier::Sse41 => 1 + lane as u8 % 2,
        _ => 1,
    }
}

fn is_immediate(tier: Tier, opcode: Opcode, ty: Type, bits: u128) -> bool {
    match opcode {
        Ishl | Ushr | Sshr => true,
        Iadd | Isub if tier == Tier::Aarch64 => bits < 4096,
        Iadd | Isub | Imul | Band | Bor | Bxor => tier.is_x64() && i32::try_from(signed(bits, ty.bits())).is_ok(),
        _ => false,
    }
}

/// A sign, three bits of exponent and four of fraction.
pub(super) fn is_fmov_immediate(ty: Type, bits: u128) -> bool {
    let (fraction, bias) = match ty {
        types::F32 => (23, 127),
        types::F64 => (52, 1023),
        _ => return false,
    };
    bits & ones(fraction - 4) == 0 && (bias - 3..=bias + 4).contains(&((bits & ones(ty.bits() - 1)) >> fraction))
}

/// An upper bound.
fn constant(tier: Tier, ty: Type, bits: u128) -> u8 {
    if tier.is_x64() {
        return 1 + u8::from(ty.is_float() && bits != 0);
    }
    let moves = |bits: u128, width: u32| {
        let chunks = |blank| (0..width / 16).filter(|&index| lane(bits, 16, index) != blank).count();
        chunks(0).min(chunks(0xffff)).max(1) as u8
    };
    let low = bits & ones(64);
    let repeats =
        [8, 16, 32, 64].into_iter().find(|&width| ty.is_vector() && splat(lane(bits, width, 0), width) == bits);
    match repeats {
        _ if ty.is_int() => moves(bits, ty.bits()),
        _ if bits == 0 || is_fmov_immediate(ty, bits) => 1,
        Some(8) => 1,
        Some(width) => 1 + moves(lane(bits, width, 0), width),
        None if bits != low => 1,
        None if low >> 32 == 0 || low & ones(32) == 0 => 1 + moves(low, 64),
        None => 1,
    }
}
