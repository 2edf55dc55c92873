//! Turning a function's arguments into constants, and reading the constants that it then returns.

use clif_fold::cranelift_codegen::cursor::{Cursor, FuncCursor};
use clif_fold::cranelift_codegen::data_value::DataValue;
use clif_fold::cranelift_codegen::ir::{Function, InstBuilder, InstructionData, Opcode, Value, types};

pub fn bits(value: &DataValue) -> u128 {
    let mut bytes = [0; 16];
    value.write_to_slice_le(&mut bytes);
    u128::from_le_bytes(bytes)
}

/// `None` if an argument has a type that the passes make no constants of.
pub fn with_constant_arguments(func: &Function, args: &[DataValue]) -> Option<Function> {
    let mut func = func.clone();
    let entry = func.layout.entry_block()?;
    for (param, arg) in func.dfg.block_params(entry).to_vec().into_iter().zip(args) {
        let (ty, bits) = (func.dfg.value_type(param), bits(arg));
        let mut at = FuncCursor::new(&mut func).at_first_inst(entry);
        let constant = match *arg {
            DataValue::F32(float) => at.ins().f32const(float),
            DataValue::F64(float) => at.ins().f64const(float),
            DataValue::V128(bytes) => {
                let handle = at.func.dfg.constants.insert(bytes.as_slice().into());
                at.ins().vconst(ty, handle)
            }
            DataValue::I128(_) => {
                let [low, high] = [bits, bits >> 64].map(|half| at.ins().iconst(types::I64, half as i64));
                at.ins().iconcat(low, high)
            }
            _ if ty.is_int() => at.ins().iconst(ty, bits as i64),
            _ => return None,
        };
        func.dfg.replace_block_param(param, ty);
        func.dfg.change_to_alias(param, constant);
    }
    Some(func)
}

/// The results, if the function has one `return` and all of them are constants.
pub fn returned_constants(func: &Function) -> Option<Vec<u128>> {
    let ends = func.layout.blocks().filter_map(|block| func.layout.last_inst(block));
    let &[end] = &ends.filter(|&inst| func.dfg.insts[inst].opcode().is_return()).collect::<Vec<_>>()[..] else {
        return None;
    };
    let results = Some(func.dfg.inst_args(end)).filter(|_| func.dfg.insts[end].opcode() == Opcode::Return)?;
    results.iter().map(|&result| constant(func, result)).collect()
}

fn constant(func: &Function, value: Value) -> Option<u128> {
    let operand = |value: Value| Some(func.dfg.value_type(value).bits()).zip(constant(func, value));
    Some(match func.dfg.insts[func.dfg.value_def(value).inst()?] {
        InstructionData::UnaryImm { imm, .. } => (imm.bits() as u64).into(),
        InstructionData::UnaryIeee32 { imm, .. } => imm.bits().into(),
        InstructionData::UnaryIeee64 { imm, .. } => imm.bits().into(),
        InstructionData::UnaryConst { constant_handle, .. } => {
            u128::from_le_bytes(func.dfg.constants.get(constant_handle).as_slice().try_into().ok()?)
        }
        // An `i128` has no literal.
        _ if func.dfg.value_type(value) != types::I128 => return None,
        InstructionData::Binary { opcode: Opcode::Iconcat, args } => {
            constant(func, args[0])? | constant(func, args[1])? << 64
        }
        InstructionData::Unary { opcode: Opcode::Uextend, arg } => constant(func, arg)?,
        InstructionData::Unary { opcode: Opcode::Sextend, arg } => {
            operand(arg).map(|(width, bits)| ((bits as i128) << (128 - width) >> (128 - width)) as u128)?
        }
        _ => return None,
    })
}
