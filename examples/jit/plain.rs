//! Every value is an unchecked `f64`: what the programs would cost with no boxing at all.

use crate::compiler::{Code, Values};
use crate::parser::{Arithmetic, Relation};
use clif_fold::cranelift_codegen::ir::{Block, InstBuilder, Opcode, Type, Value, types};

pub struct Plain;

impl Values for Plain {
    const TYPE: Type = types::F64;

    fn from_integer(code: &mut Code<'_>, integer: Value) -> Value {
        code.builder.ins().fcvt_from_sint(types::F64, integer)
    }

    fn from_float(_: &mut Code<'_>, float: Value) -> Value {
        float
    }

    fn from_object(code: &mut Code<'_>, pointer: Value, _: u64) -> Value {
        code.bitcast(types::F64, pointer)
    }

    fn to_integer(code: &mut Code<'_>, value: Value) -> Value {
        // A loop counter used as an index needs no round trip.
        let dfg = &code.builder.func.dfg;
        let converted = dfg
            .value_def(dfg.resolve_aliases(value))
            .inst()
            .filter(|&inst| dfg.insts[inst].opcode() == Opcode::FcvtFromSint);
        match converted {
            Some(inst) => dfg.inst_args(inst)[0],
            None => code.builder.ins().fcvt_to_sint_sat(types::I32, value),
        }
    }

    fn to_float(_: &mut Code<'_>, value: Value) -> Value {
        value
    }

    fn to_object(code: &mut Code<'_>, value: Value, _: u64) -> Value {
        code.bitcast(types::I64, value)
    }

    fn arithmetic(code: &mut Code<'_>, operator: Arithmetic, operands: [Value; 2]) -> Value {
        code.float_arithmetic(operator, operands)
    }

    fn compare(code: &mut Code<'_>, relation: Relation, operands: [Value; 2], targets: [Block; 2]) {
        code.float_branch(relation, operands, targets);
    }
}
