//! A price for each instruction that needs no ISA, since a body is judged before its caller's is known.

use crate::host::Inspect;
use crate::ir::Ir;
use cranelift_codegen::ir::{Inst, Opcode};

/// About what the call of a small function costs, with the moves round it.
pub(crate) const CALL_WORK: usize = 12;

/// Roughly how many simple instructions take as long, on the poorest target.
pub(crate) fn work_of(ir: &Ir<'_>, inst: Inst) -> usize {
    use Opcode::*;
    // It takes over a dozen cycles, in each of which about four simple ones run.
    const DIVISION: usize = 50;
    const CHECKED_CONVERSION: usize = 10;
    const SLOW_FLOAT_OPERATION: usize = 4;
    const LIBRARY_CALL: usize = 25;
    // Unlike other constants, one that is hoisted has to be kept.
    const LOAD_AND_SPILL: usize = 2;
    match ir.opcode(inst) {
        Fdiv | Sqrt | Udiv | Sdiv | Urem | Srem => DIVISION,
        FcvtToUint | FcvtToUintSat | FcvtToSint | FcvtToSintSat | FcvtFromUint => CHECKED_CONVERSION,
        Fmin | Fmax => SLOW_FLOAT_OPERATION,
        Fma | Ceil | Floor | Trunc | Nearest => LIBRARY_CALL,
        Vconst => LOAD_AND_SPILL,
        _ => usize::from(ir.inst_literal(inst).is_none()),
    }
}
