//! NaN-boxed values. Each operation tries floats, then integers, and calls the runtime for the rest.

use crate::compiler::{Code, Values};
use crate::parser::{Arithmetic, Relation};
use crate::runtime::{self, INTEGER_TAG};
use clif_fold::cranelift_codegen::ir::condcodes::IntCC;
use clif_fold::cranelift_codegen::ir::{Block, InstBuilder, Type, Value, types};

pub struct Boxed;

fn is_tagged(code: &mut Code<'_>, value: Value) -> Value {
    code.builder.ins().icmp_imm_s(IntCC::UnsignedGreaterThanOrEqual, value, INTEGER_TAG.cast_signed())
}

fn lacks_tag(code: &mut Code<'_>, value: Value, tag: u64) -> Value {
    let top = code.builder.ins().ushr_imm_u(value, 48);
    code.builder.ins().icmp_imm_s(IntCC::NotEqual, top, (tag >> 48).cast_signed())
}

fn floats_or(code: &mut Code<'_>, operands: [Value; 2], otherwise: Block) -> [Value; 2] {
    operands.map(|operand| {
        let is_tagged = is_tagged(code, operand);
        code.leave_if(is_tagged, otherwise);
        code.bitcast(types::F64, operand)
    })
}

fn integers_or(code: &mut Code<'_>, operands: [Value; 2], otherwise: Block) -> [Value; 2] {
    operands.map(|operand| {
        let not_integer = lacks_tag(code, operand, INTEGER_TAG);
        code.leave_if(not_integer, otherwise);
        code.builder.ins().ireduce(types::I32, operand)
    })
}

impl Values for Boxed {
    const TYPE: Type = types::I64;

    fn from_integer(code: &mut Code<'_>, integer: Value) -> Value {
        let payload = code.builder.ins().uextend(types::I64, integer);
        code.builder.ins().bor_imm_s(payload, INTEGER_TAG.cast_signed())
    }

    fn from_float(code: &mut Code<'_>, float: Value) -> Value {
        code.bitcast(types::I64, float)
    }

    fn from_object(code: &mut Code<'_>, pointer: Value, tag: u64) -> Value {
        code.builder.ins().bor_imm_s(pointer, tag.cast_signed())
    }

    fn to_integer(code: &mut Code<'_>, value: Value) -> Value {
        let not_integer = lacks_tag(code, value, INTEGER_TAG);
        code.fail_if(not_integer);
        code.builder.ins().ireduce(types::I32, value)
    }

    fn to_float(code: &mut Code<'_>, value: Value) -> Value {
        let [not_float, done] = [(); 2].map(|()| code.builder.create_block());
        let is_tagged = is_tagged(code, value);
        code.leave_if(is_tagged, not_float);
        let float = code.bitcast(types::F64, value);
        code.builder.ins().jump(done, &[float.into()]);

        code.builder.switch_to_block(not_float);
        let integer = Self::to_integer(code, value);
        let converted = code.builder.ins().fcvt_from_sint(types::F64, integer);
        code.builder.ins().jump(done, &[converted.into()]);

        code.builder.switch_to_block(done);
        code.builder.append_block_param(done, types::F64)
    }

    fn to_object(code: &mut Code<'_>, value: Value, tag: u64) -> Value {
        let is_other = lacks_tag(code, value, tag);
        code.fail_if(is_other);
        code.builder.ins().bxor_imm_s(value, tag.cast_signed())
    }

    fn arithmetic(code: &mut Code<'_>, operator: Arithmetic, operands: [Value; 2]) -> Value {
        let (slow, done) = (code.builder.create_block(), code.builder.create_block());
        let result = code.builder.append_block_param(done, types::I64);
        let not_floats = if operator == Arithmetic::Divide { slow } else { code.builder.create_block() };

        let floats = floats_or(code, operands, not_floats);
        let float = code.float_arithmetic(operator, floats);
        let boxed = Self::from_float(code, float);
        code.builder.ins().jump(done, &[boxed.into()]);

        if not_floats != slow {
            code.builder.switch_to_block(not_floats);
            let [a, b] = integers_or(code, operands, slow);
            let (integer, overflowed) = match operator {
                Arithmetic::Add => code.builder.ins().sadd_overflow(a, b),
                Arithmetic::Subtract => code.builder.ins().ssub_overflow(a, b),
                _ => code.builder.ins().smul_overflow(a, b),
            };
            let boxed = Self::from_integer(code, integer);
            code.builder.ins().brif(overflowed, slow, &[], done, &[boxed.into()]);
        }

        code.builder.switch_to_block(slow);
        let operator = code.builder.ins().iconst(types::I64, operator as i64);
        let boxed = code.call(runtime::arithmetic as *const (), &[operator, operands[0], operands[1]]);
        code.builder.ins().jump(done, &[boxed.into()]);

        code.builder.switch_to_block(done);
        result
    }

    fn compare(code: &mut Code<'_>, relation: Relation, operands: [Value; 2], [yes, no]: [Block; 2]) {
        let (not_floats, slow) = (code.builder.create_block(), code.builder.create_block());
        let floats = floats_or(code, operands, not_floats);
        code.float_branch(relation, floats, [yes, no]);

        code.builder.switch_to_block(not_floats);
        let [a, b] = integers_or(code, operands, slow);
        let condition = [IntCC::SignedLessThan, IntCC::SignedLessThanOrEqual, IntCC::Equal][relation as usize];
        let holds = code.builder.ins().icmp(condition, a, b);
        code.builder.ins().brif(holds, yes, &[], no, &[]);

        code.builder.switch_to_block(slow);
        let relation = code.builder.ins().iconst(types::I64, relation as i64);
        let holds = code.call(runtime::compare as *const (), &[relation, operands[0], operands[1]]);
        code.builder.ins().brif(holds, yes, &[], no, &[]);
    }
}
