//! The evaluator against the JIT, for every opcode and type that it folds.

mod support;

use clif_fold::cranelift_codegen::data_value::DataValue;
use clif_fold::cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use clif_fold::cranelift_codegen::ir::instructions::InstructionFormat as Format;
use clif_fold::cranelift_codegen::ir::types::*;
use clif_fold::cranelift_codegen::ir::{Function, Opcode};
use clif_fold::cranelift_codegen::verify_function;
use clif_fold::{Pass, PassManager};
use cranelift_interpreter::environment::FunctionStore;
use cranelift_interpreter::interpreter::{Interpreter, InterpreterState};
use cranelift_interpreter::step::ControlFlow;
use fastrand::Rng;
use std::collections::BTreeSet;
use support::constants::{returned_constants, with_constant_arguments};
use support::generator::awkward;
use support::native::{Buffer, Loaded};

const TYPES: [Type; 13] = [I8, I16, I32, I64, I128, F32, F64, I8X16, I16X8, I32X4, I64X2, F32X4, F64X2];
const ROUNDS: usize = 60;

/// Constants need no folding. The addresses and registers are not known before run time. A spectre guard must stay. The rest are rare, or
/// belong to one back end.
const LEFT_OUT: &str = "dynamic_stack_addr extract_vector f128const f16const f32const f64const func_addr \
    get_exception_handler_address get_frame_pointer get_return_address get_stack_pointer iconst nop sadd_overflow_cin select_spectre_guard \
    ssub_overflow_bin stack_addr symbol_value tls_value uadd_overflow_cin usub_overflow_bin vconst x86_cvtt2dq \
    x86_pmaddubsw x86_pmulhrsw";

/// Every way to spell the opcode with operands `v0`, `v1` and `v2`, and their types. Most will not verify.
fn spellings(opcode: Opcode, random: &mut Rng) -> Vec<(String, Vec<Type>)> {
    let constraints = opcode.constraints();
    let arity = constraints.num_fixed_value_arguments();
    let operands = ["v0", "v1", "v2"][..arity].join(", ");
    let mut all = Vec::new();
    for (control, free) in TYPES.into_iter().flat_map(|control| TYPES.map(|free| (control, free))) {
        if !constraints.ctrl_typeset().map_or(control == I8, |set| set.contains(control)) {
            continue;
        }
        use clif_fold::cranelift_codegen::ir::instructions::ResolvedConstraint::{Bound, Free};
        let types: Vec<Type> = (0..arity)
            .map(|index| match constraints.value_argument_constraint(index, control) {
                Bound(ty) => ty,
                Free(_) => free,
            })
            .collect();
        let name = if constraints.is_polymorphic() { format!("{opcode}.{control}") } else { opcode.to_string() };
        let texts: Vec<String> = match opcode.format() {
            Format::Unary | Format::Binary | Format::Ternary => vec![format!("{name} {operands}")],
            Format::IntCompare => IntCC::all().iter().map(|code| format!("{name} {code} {operands}")).collect(),
            Format::FloatCompare => FloatCC::all().iter().map(|code| format!("{name} {code} {operands}")).collect(),
            Format::BinaryImm8 | Format::TernaryImm8 => {
                (0..control.lane_count()).map(|lane| format!("{name} {operands}, {lane}")).collect()
            }
            Format::Shuffle => {
                vec![format!("{name} {operands}, {:#034x}", random.u128(..) & (u128::MAX / 0xff * 0x1f))]
            }
            Format::LoadNoOffset => vec![format!("{name} little {operands}")],
            Format::IntAddTrap => vec![format!("{name} {operands}, user1")],
            _ => Vec::new(),
        };
        all.extend(
            texts
                .into_iter()
                .map(|text| (text, types.clone()))
                .filter(|spelling| !all.contains(spelling))
                .collect::<Vec<_>>(),
        );
    }
    all
}

/// The instruction as a function of its operands, and as a kernel that has them in a buffer.
fn functions(opcode: Opcode, text: &str, types: &[Type]) -> Option<[Function; 2]> {
    let results = ["v8", "v9"][..opcode.constraints().num_fixed_results()].join(", ");
    let loads: String =
        (0..).zip(types).map(|(index, ty)| format!("v{index} = load.{ty} v6+{}\n", 16 * index)).collect();
    let stores: String = (0..)
        .zip(results.split(", "))
        .map(|(index, result)| format!("store {result}, v6+{}\n", 64 + 16 * index))
        .collect();
    let kernel = format!(
        "function %k(i64, i64) -> i64 system_v {{\nblock0(v6: i64, v7: i64):\n{loads}{results} = {text}\n{stores}return v7\n}}"
    );
    let kernel = support::panics::catch(|| cranelift_reader::parse_functions(&kernel)).ok()?.ok()?.remove(0);
    let list = |items: Vec<String>| items.join(", ");
    let returns =
        kernel.dfg.values().filter(|value| value.as_u32() >= 8).map(|value| kernel.dfg.value_type(value).to_string());
    let params = (0..).zip(types).map(|(index, ty)| format!("v{index}: {ty}"));
    let signature = format!("({}) -> {}", list(types.iter().map(Type::to_string).collect()), list(returns.collect()));
    let plain = format!(
        "function %f{signature} {{\nblock0({}):\n{results} = {text}\nreturn {results}\n}}",
        list(params.collect())
    );
    Some([support::parse(&plain).remove(0), kernel])
}

/// For what the host's back end cannot lower.
fn interpret(func: &Function, args: &[DataValue]) -> Option<Vec<u128>> {
    let mut store = FunctionStore::default();
    store.add("f".to_owned(), func);
    let run = || Interpreter::new(InterpreterState::default().with_function_store(store)).call_by_name("f", args);
    let ControlFlow::Return(results) = support::panics::catch(run).ok()?.ok()? else { return None };
    Some(results.iter().map(support::constants::bits).collect())
}

#[test]
#[cfg_attr(not(all(target_arch = "x86_64", target_os = "linux")), ignore = "traps are caught on x86-64 Linux only")]
fn folding_agrees_with_execution() {
    support::panics::install_hook();
    let (isa, mut random) = (support::isa("", &support::host()), Rng::with_seed(5));
    let mut constants = PassManager::new(&*isa).only([Pass::Constants]);
    let verifies = |func: &Function| support::panics::catch(|| verify_function(func, &*isa).is_ok()).unwrap_or(false);
    let is_pure = |opcode: &&Opcode| {
        !(opcode.is_terminator()
            || opcode.is_call()
            || opcode.can_load()
            || opcode.can_store()
            || opcode.other_side_effects())
    };
    let (mut never_folded, mut unchecked, mut wrong, mut counts) =
        (BTreeSet::new(), BTreeSet::new(), BTreeSet::new(), [0; 2]);
    for &opcode in Opcode::all()
        .iter()
        .filter(is_pure)
        .filter(|opcode| opcode.constraints().num_fixed_results() > 0 || !opcode.can_trap())
    {
        let mut folded = false;
        for (text, types) in spellings(opcode, &mut random) {
            let Some([plain, kernel]) = functions(opcode, &text, &types).filter(|[plain, _]| verifies(plain)) else {
                continue;
            };
            let loaded = Loaded::new(&*isa, vec![kernel]).ok();
            for _ in 0..ROUNDS {
                let mut buffer = Buffer([0; _]);
                for (bytes, ty) in buffer.0.chunks_mut(16).zip(&types) {
                    let lanes = (0..ty.lane_count())
                        .map(|index| awkward(&mut random, ty.lane_type()) << (index * ty.lane_bits()));
                    bytes.copy_from_slice(&lanes.sum::<u128>().to_le_bytes());
                }
                let args: Vec<DataValue> = buffer
                    .0
                    .chunks(16)
                    .zip(&types)
                    .map(|(bytes, &ty)| DataValue::read_from_slice_le(bytes, ty))
                    .collect();
                let mut func = with_constant_arguments(&plain, &args).unwrap();
                constants.run(&mut func);
                let Some(actual) = returned_constants(&func) else { continue };
                folded = true;
                let expected = match &loaded {
                    Some(loaded) => Some(match loaded.call(0, &mut buffer, 0) {
                        Ok(_) => buffer.0[64..].as_chunks().0[..actual.len()]
                            .iter()
                            .map(|&bytes| u128::from_le_bytes(bytes))
                            .collect(),
                        Err(_) => Vec::new(),
                    }),
                    None => interpret(&plain, &args),
                };
                match expected {
                    Some(expected) if expected != actual => {
                        wrong.insert(format!(
                            "{text} on {args:x?}: folds to {actual:x?}, not {expected:x?} (JIT: {})",
                            loaded.is_some()
                        ));
                        break;
                    }
                    Some(_) => counts[usize::from(loaded.is_none())] += 1,
                    None => _ = unchecked.insert(format!("{text} on {types:?}")),
                }
            }
        }
        never_folded.extend((!folded).then(|| opcode.to_string()));
    }
    println!("{} folds checked against the JIT, {} against the interpreter", counts[0], counts[1]);
    assert!(
        wrong.is_empty() && unchecked.is_empty(),
        "wrong: {wrong:#?}\nfolded, but with nothing to check against: {unchecked:#?}"
    );
    assert_eq!(Vec::from_iter(never_folded).join(" "), LEFT_OUT, "a new opcode needs folding, or a place on the list");
}
