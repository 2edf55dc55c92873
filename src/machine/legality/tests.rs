//! Compiles each operation, with each type, of which [`Target::may_fail_to_lower`] is sure.

use crate::machine::Target;
use cranelift_codegen::control::ControlPlane;
use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::instructions::{InstructionFormat, ResolvedConstraint};
use cranelift_codegen::ir::types::*;
use cranelift_codegen::ir::*;
use cranelift_codegen::isa::{self, OwnedTargetIsa};
use cranelift_codegen::settings::{self, Configurable};
use cranelift_codegen::{Context, verify_function};
use std::collections::BTreeSet;
use std::panic::{AssertUnwindSafe, catch_unwind};

const TYPES: [Type; 13] = [I8, I16, I32, I64, I128, F32, F64, I8X16, I16X8, I32X4, I64X2, F32X4, F64X2];

/// Those whose back ends are compiled in.
fn isas() -> Vec<OwnedTargetIsa> {
    let mut flags = settings::builder();
    for flag in ["enable_llvm_abi_extensions", "enable_multi_ret_implicit_sret"] {
        flags.enable(flag).unwrap();
    }
    let mut isas = Vec::new();
    for line in ["x86_64", "x86_64 haswell has_avx has_avx2", "aarch64", "riscv64", "s390x", "pulley64"] {
        let mut words = line.split(' ');
        if let Ok(mut builder) = isa::lookup_by_name(words.next().unwrap()) {
            words.for_each(|feature| builder.enable(feature).unwrap());
            isas.push(builder.finish(settings::Flags::new(flags.clone())).unwrap());
        }
    }
    isas
}

/// Each way to write the opcode with these operands.
fn spellings(func: &mut Function, opcode: Opcode, values: &[Value]) -> Vec<InstructionData> {
    use {InstructionData as Data, InstructionFormat as Format};
    let little = crate::host::Flags::LITTLE.handle(&mut func.dfg);
    let flags = if opcode == Opcode::Bitcast { little } else { crate::host::Flags::NONE.handle(&mut func.dfg) };
    let (offset, code) = (0.into(), TrapCode::HEAP_OUT_OF_BOUNDS);
    match (opcode.format(), values) {
        (Format::NullAry, []) => vec![Data::NullAry { opcode }],
        (Format::Unary, &[arg]) => vec![Data::Unary { opcode, arg }],
        (Format::Binary, &[a, b]) => vec![Data::Binary { opcode, args: [a, b] }],
        (Format::Ternary, &[a, b, c]) => vec![Data::Ternary { opcode, args: [a, b, c] }],
        (Format::BinaryImm8, &[arg]) => vec![Data::BinaryImm8 { opcode, arg, imm: 1 }],
        (Format::TernaryImm8, &[a, b]) => vec![Data::TernaryImm8 { opcode, args: [a, b], imm: 1 }],
        (Format::CondTrap, &[arg]) => vec![Data::CondTrap { opcode, arg, code }],
        (Format::IntAddTrap, &[a, b]) => vec![Data::IntAddTrap { opcode, args: [a, b], code }],
        (Format::Load, &[arg]) => vec![Data::Load { opcode, arg, flags, offset }],
        (Format::Store, &[a, b]) => vec![Data::Store { opcode, args: [a, b], flags, offset }],
        (Format::LoadNoOffset, &[arg]) => vec![Data::LoadNoOffset { opcode, arg, flags }],
        (Format::StoreNoOffset, &[a, b]) => vec![Data::StoreNoOffset { opcode, args: [a, b], flags }],
        (Format::AtomicCas, &[a, b, c]) => vec![Data::AtomicCas { opcode, args: [a, b, c], flags }],
        (Format::AtomicRmw, &[a, b]) => {
            AtomicRmwOp::all().iter().map(|&op| Data::AtomicRmw { opcode, args: [a, b], flags, op }).collect()
        }
        (Format::IntCompare, &[a, b]) => {
            IntCC::all().iter().map(|&cond| Data::IntCompare { opcode, args: [a, b], cond }).collect()
        }
        (Format::FloatCompare, &[a, b]) => {
            FloatCC::all().iter().map(|&cond| Data::FloatCompare { opcode, args: [a, b], cond }).collect()
        }
        _ => Vec::new(),
    }
}

/// Functions that return what the operation makes of their parameters. `free` is the type of each operand that the
/// controlling type leaves open.
fn functions(opcode: Opcode, controlling: Type, free: Type) -> Vec<Function> {
    let (constraints, mut func) = (opcode.constraints(), Function::new());
    let block = func.dfg.make_block();
    func.layout.append_block(block);
    for index in 0..constraints.num_fixed_value_arguments() {
        let ty = match constraints.value_argument_constraint(index, controlling) {
            ResolvedConstraint::Bound(ty) => ty,
            ResolvedConstraint::Free(_)
                if index + 1 == constraints.num_fixed_value_arguments() && opcode.can_store() =>
            {
                I64
            }
            ResolvedConstraint::Free(_) => free,
        };
        func.signature.params.push(AbiParam::new(ty));
        func.dfg.append_block_param(block, ty);
    }
    let (params, mut all) = (func.dfg.block_params(block).to_vec(), Vec::new());
    for data in spellings(&mut func, opcode, &params) {
        let mut func = func.clone();
        let inst = func.dfg.make_inst(data);
        func.dfg.make_inst_results(inst, controlling);
        func.layout.append_inst(inst, block);
        let results = func.dfg.inst_results(inst).to_vec();
        func.signature.returns = results.iter().map(|&result| AbiParam::new(func.dfg.value_type(result))).collect();
        let args = ValueList::from_slice(&results, &mut func.dfg.value_lists);
        let end = func.dfg.make_inst(InstructionData::MultiAry { opcode: Opcode::Return, args });
        func.layout.append_inst(end, block);
        all.push(func);
    }
    all
}

#[test]
fn what_is_taken_for_legal_is_lowered() {
    let mut all = std::collections::BTreeMap::new();
    for &opcode in Opcode::all() {
        let controlling = match opcode.constraints().ctrl_typeset() {
            Some(types) => TYPES.into_iter().filter(|&ty| types.contains(ty)).collect(),
            None => vec![INVALID],
        };
        for ty in controlling {
            // Cranelift panics where it cannot derive a type, such as half of an `i8`.
            let made = TYPES.into_iter().filter_map(|free| catch_unwind(|| functions(opcode, ty, free)).ok());
            all.extend(made.flatten().map(|func| (func.to_string(), func)));
        }
    }
    let (mut failures, mut compiled) = (BTreeSet::new(), 0);
    for isa in isas() {
        let target = Target::new(&*isa);
        for func in all.values().filter(|func| verify_function(func, &*isa).is_ok() && !target.may_fail_to_lower(*func))
        {
            let compile = || Context::for_function(func.clone()).compile(&*isa, &mut ControlPlane::default()).is_ok();
            if catch_unwind(AssertUnwindSafe(compile)).unwrap_or(false) {
                compiled += 1;
            } else {
                let inst = func.layout.first_inst(func.layout.entry_block().unwrap()).unwrap();
                failures.insert(format!("{}: {}: {}", isa.name(), func.dfg.display_inst(inst), func.signature));
            }
        }
    }
    assert!(failures.is_empty(), "{failures:#?}");
    assert!(compiled > 2000, "only {compiled} operations were compiled");
}
