//! The operations that a back end may fail to lower, or that Cranelift's optimiser may turn into such.
//!
//! It errs towards doubt, which costs a trial compilation. A test compiles every operation that it is sure of.

use super::Target;
use crate::host::{Flags, Inspect, is_scalar, is_v128};
use cranelift_codegen::ir::Opcode::*;
use cranelift_codegen::ir::condcodes::FloatCC;
use cranelift_codegen::ir::types::*;
use cranelift_codegen::ir::{Function, Inst, Opcode, Type};

impl Target {
    pub fn doubts_function(&self, func: &Function) -> bool {
        let has_tables = self.has_tables();
        let is_rare = |ty: Type| !is_scalar(ty) && !(has_tables && (is_v128(ty) || ty == I128));
        for block in func.layout.blocks() {
            if func.dfg.block_params(block).iter().any(|&param| is_rare(func.ty(param))) {
                return true;
            }
            for inst in func.layout.block_insts(block) {
                let result = func.results(inst).first().map_or(I32, |&result| func.ty(result));
                let operand = func.operands(inst).first().map_or(result, |&operand| func.ty(operand));
                if func.results(inst).iter().any(|&result| is_rare(func.ty(result)))
                    || self.doubts_flags(func, inst)
                    || doubts_everywhere(func, inst, operand, result)
                    || !has_tables && doubts_without_table(func.opcode(inst), result)
                {
                    return true;
                }
            }
        }
        false
    }

    fn doubts_flags(&self, func: &Function, inst: Inst) -> bool {
        let is_foreign = |flags| !self.is_native(Flags::of(&func.dfg, flags));
        func.opcode(inst) != Bitcast && func.data(inst).memflags().is_some_and(is_foreign)
    }
}

/// What x86-64 or aarch64 may lack, in some version. `operand` and `result` are the types of the first of each.
fn doubts_everywhere(func: &Function, inst: Inst, operand: Type, result: Type) -> bool {
    let (opcode, is_vector) = (func.opcode(inst), result.is_vector());
    if operand == I128 || result == I128 {
        // The optimiser makes a minimum or maximum of a `select`.
        let is_move = matches!(opcode, Load | Store | Bitcast | Iconcat | Isplit | Uextend | Sextend | Ireduce);
        let is_plain =
            matches!(opcode, Band | Bor | Bxor | Bnot | Iadd | Isub | Ineg | Imul | Icmp | Ishl | Ushr | Sshr);
        return !(is_move || is_plain || opcode.is_call() || opcode.is_terminator());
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

fn is_lowered_for_vectors(condition: FloatCC) -> bool {
    use FloatCC::*;
    matches!(
        condition,
        Equal | NotEqual | LessThan | LessThanOrEqual | GreaterThan | GreaterThanOrEqual | Ordered | Unordered
    )
}

/// What riscv64, s390x or Pulley may lack as well.
fn doubts_without_table(opcode: Opcode, result: Type) -> bool {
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
