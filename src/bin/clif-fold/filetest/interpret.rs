//! `test interpret`.

use super::Tally;
use super::execute::RunLine;
use crate::input::Section;
use crate::panics;
use anyhow::{Result, bail};
use clif_fold::cranelift_codegen::data_value::DataValue;
use clif_fold::cranelift_codegen::ir::{Function, LibCall, TrapCode};
use cranelift_interpreter::environment::FunctionStore;
use cranelift_interpreter::interpreter::{Interpreter, InterpreterState, LibCallValues};
use cranelift_interpreter::step::{ControlFlow, CraneliftTrap};

/// Instructions for one run line, so that an endless loop is a failure.
const FUEL: u64 = 100_000_000;

pub fn run(section: &Section<'_>, functions: &[Function], tally: &mut Tally) -> Result<()> {
    let mut store = FunctionStore::default();
    for (index, func) in functions.iter().enumerate() {
        // Several functions of a file may share a name, so a run line that names its own calls it by position.
        store.add(index.to_string(), func);
        if store.index_of(&func.name.to_string()).is_none() {
            store.add(func.name.to_string(), func);
        }
    }
    for line in RunLine::all(section)? {
        let named = format!("%{}", line.name.trim_start_matches('%'));
        let is_own = line.name == "default" || functions[line.callee].name.to_string() == named;
        let callee = if is_own { line.callee.to_string() } else { named };
        let results = panics::catch(|| {
            let state = InterpreterState::default().with_function_store(store.clone()).with_libcall_handler(round);
            match Interpreter::new(state).with_fuel(Some(FUEL)).call_by_name(&callee, &line.args)? {
                ControlFlow::Return(results) => Ok(results.to_vec()),
                other => bail!("it did not return: {other:?}"),
            }
        });
        line.judge(results.flatten(), "the interpreter")?;
        tally.runs += 1;
    }
    Ok(())
}

fn round(call: LibCall, args: LibCallValues) -> Result<LibCallValues, CraneliftTrap> {
    let result = match (call, &args[..]) {
        (LibCall::CeilF32, [DataValue::F32(x)]) => DataValue::F32(x.ceil()),
        (LibCall::CeilF64, [DataValue::F64(x)]) => DataValue::F64(x.ceil()),
        (LibCall::FloorF32, [DataValue::F32(x)]) => DataValue::F32(x.floor()),
        (LibCall::FloorF64, [DataValue::F64(x)]) => DataValue::F64(x.floor()),
        (LibCall::TruncF32, [DataValue::F32(x)]) => DataValue::F32(x.trunc()),
        (LibCall::TruncF64, [DataValue::F64(x)]) => DataValue::F64(x.trunc()),
        _ => return Err(CraneliftTrap::User(TrapCode::unwrap_user(1))),
    };
    Ok([result].into_iter().collect())
}
