//! The operations that a back end may fail to lower, or that Cranelift's optimiser may turn into such.
//!
//! Any that it is not sure of costs a trial compilation. A test compiles every operation that it is sure of.

use super::Target;
use crate::host::{Flags, Inspect, is_call, is_scalar, is_v128, operands_of};
use cranelift_codegen::ir::Opcode::*;
use cranelift_codegen::ir::condcodes::FloatCC;
use cranelift_codegen::ir::types::*;
use cranelift_codegen::ir::{Inst, Opcode, Type};

impl Target {
    pub fn may_fail_to_lower(&self, func: &impl Inspect) -> bool {
        let (has_tables, dfg, layout) = (self.has_tables(), &func.func().dfg, &func.func().layout);
        let is_rare =
            |value| !is_scalar(func.ty(value)) && !(has_tables && (is_v128(func.ty(value)) || func.ty(value) == I128));
        for block in layout.blocks() {
            if dfg.block_params(block).iter().any(|&param| is_rare(param)) {
                return true;
            }
            for inst in layout.block_insts(block) {
                let (opcode, data) = (func.opcode(inst), func.data(inst));
                if matches!(opcode, Iconst | Jump) {
                    continue;
                }
                let results = func.results(inst);
                let result = results.first().map_or(I32, |&result| func.ty(result));
                let operand = operands_of(data, dfg).first().map_or(result, |&operand| func.ty(operand));
                let is_foreign = |flags| !self.is_native(Flags::of(dfg, flags));
                if results.iter().any(|&result| is_rare(result))
                    || (opcode.can_load() || opcode.can_store()) && data.memflags().is_some_and(is_foreign)
                    || may_lack_anywhere(func, inst, operand, result)
                    || !has_tables && may_lack_without_table(opcode, result)
                {
                    return true;
                }
            }
        }
        false
    }
}

/// What x86-64 or aarch64 may lack, in some version. `operand` and `result` are the types of the first of each.
fn may_lack_anywhere(func: &impl Inspect, inst: Inst, operand: Type, result: Type) -> bool {
    let (opcode, is_vector) = (func.opcode(inst), result.is_vector());
    if operand == I128 || result == I128 {
        // The optimiser makes a minimum or maximum of a `select`.
        let is_move = matches!(opcode, Load | Store | Bitcast | Iconcat | Isplit | Uextend | Sextend | Ireduce);
        let is_plain =
            matches!(opcode, Band | Bor | Bxor | Bnot | Iadd | Isub | Ineg | Imul | Icmp | Ishl | Ushr | Sshr);
        return !(is_move || is_plain || is_call(opcode) || opcode.is_terminator());
    }
    match opcode {
        X86Cvtt2dq | X86Pmaddubsw | X86Pmulhrsw | X86Pshufb | Blendv | StackSwitch | TlsValue | Cls => true,
        SaddOverflowCin | UaddOverflowCin | SsubOverflowBin | UsubOverflowBin | Iconcat | Isplit | Uunarrow => true,
        Rotl | Rotr | Smulhi | Umulhi | Fcopysign => is_vector,
        FcvtFromSint | FcvtFromUint => (is_vector || operand.is_vector()) && operand != result.as_int(),
        FcvtToSint | FcvtToUint | FcvtToSintSat | FcvtToUintSat if is_vector || operand.is_vector() => {
            (operand, result) != (F32X4, I32X4)
        }
        FcvtToSint | FcvtToUint | FcvtToSintSat | FcvtToUintSat => result.bits() < 32,
        Snarrow | Unarrow => operand == I64X2,
        SaddSat | UaddSat | SsubSat | UsubSat | AvgRound | SqmulRoundSat => result.lane_bits() > 16,
        Popcnt => is_vector && result != I8X16,
        Imul | ScalarToVector => result == I8X16,
        VhighBits => operand.lane_type().is_float(),
        Bitselect => result.is_float(),
        Ishl | Ushr | Sshr => func.ty(func.arg(inst, 1)) == I128,
        Fcmp => match func.data(inst).fp_cond_code() {
            Some(FloatCC::OrderedNotEqual | FloatCC::UnorderedOrEqual) => true,
            condition => is_vector && !condition.is_some_and(is_lowered_for_vectors),
        },
        _ => false,
    }
}

pub(super) fn is_lowered_for_vectors(condition: FloatCC) -> bool {
    use FloatCC::*;
    matches!(
        condition,
        Equal | NotEqual | LessThan | LessThanOrEqual | GreaterThan | GreaterThanOrEqual | Ordered | Unordered
    )
}

/// What riscv64, s390x or Pulley may lack as well.
fn may_lack_without_table(opcode: Opcode, result: Type) -> bool {
    match opcode {
        AtomicLoad | AtomicStore | AtomicRmw | AtomicCas | Fence | Debugtrap | SelectSpectreGuard => true,
        SaddOverflow | UaddOverflow | SsubOverflow | UsubOverflow | SmulOverflow | UmulOverflow => true,
        Bitrev | Fma | Bitselect | Rotl | Rotr => true,
        // The optimiser makes a rotation of two shifts, with the type of one's amount.
        Ishl => true,
        Band | Bor | Bxor | Bnot => result.is_float(),
        _ => false,
    }
}

#[cfg(all(test, feature = "testing"))]
mod tests;
