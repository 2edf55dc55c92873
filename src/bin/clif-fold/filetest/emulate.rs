//! Run lines for another architecture: an object file, Debian's cross compiler as the linker, and qemu-user.

use super::execute::Call;
use super::link;
use anyhow::{Context as _, Result, anyhow, ensure};
use clif_fold::cranelift_codegen::Context;
use clif_fold::cranelift_codegen::cursor::{Cursor, FuncCursor};
use clif_fold::cranelift_codegen::ir::{AbiParam, Function, InstBuilder, types};
use clif_fold::cranelift_codegen::isa::TargetIsa;
use cranelift_module::{DataDescription, Linkage, Module, default_libcall_names};
use cranelift_object::{ObjectBuilder, ObjectModule};
use std::process::Command;
use target_lexicon::Architecture;

pub fn supports(isa: &dyn TargetIsa) -> bool {
    const TOO_NEW_FOR_QEMU: [&str; 2] = ["has_mie4", "has_vxrs_ext3"];
    let too_new =
        isa.isa_flags().iter().any(|flag| TOO_NEW_FOR_QEMU.contains(&flag.name) && flag.as_bool() == Some(true));
    matches!(isa.triple().architecture, Architecture::Aarch64(_) | Architecture::S390x) && !too_new
}

pub fn run(isa: &dyn TargetIsa, prepare: impl FnOnce(&mut dyn Module) -> Result<Vec<Call>>) -> Result<Vec<Call>> {
    let name = isa.triple().architecture;
    let triple = format!("{name}-unknown-linux-gnu").parse().map_err(|error| anyhow!("{error}"))?;
    let mut module =
        ObjectModule::new(ObjectBuilder::new(link::retarget(isa, triple)?, "filetest", default_libcall_names())?);
    let mut calls = prepare(&mut module)?;
    define_main(&mut module, &calls)?;

    let folder = tempfile::tempdir()?;
    let (object, program) = (folder.path().join("test.o"), folder.path().join("test"));
    std::fs::write(&object, module.finish().emit()?)?;
    capture(
        Command::new(format!("{name}-linux-gnu-gcc")).arg("-static").arg(&object).args(["-lm", "-o"]).arg(&program),
    )?;
    let bytes = capture(Command::new(format!("qemu-{name}")).arg(&program))?;

    let mut results = bytes.as_chunks().0.iter();
    for slot in calls.iter_mut().flat_map(|(_, slots)| slots) {
        slot.0 = *results.next().context("the emulated program wrote too little")?;
    }
    Ok(calls)
}

fn capture(command: &mut Command) -> Result<Vec<u8>> {
    let name = command.get_program().display().to_string();
    let output = command.output().with_context(|| format!("cannot start {name}"))?;
    ensure!(output.status.success(), "{name} failed ({}): {}", output.status, String::from_utf8_lossy(&output.stderr));
    Ok(output.stdout)
}

/// A `main` that makes every call and then writes all the slots to standard output.
fn define_main(module: &mut ObjectModule, calls: &[Call]) -> Result<()> {
    let bytes: Vec<u8> = calls.iter().flat_map(|(_, slots)| slots).flat_map(|slot| slot.0).collect();
    let size = bytes.len() as i64;
    let (data, mut description) = (module.declare_anonymous_data(true, false)?, DataDescription::new());
    description.define(bytes.into());
    description.set_align(16);
    module.define_data(data, &description)?;

    let mut signature = module.make_signature();
    signature.params = vec![AbiParam::new(types::I64); 3];
    let write = module.declare_function("write", Linkage::Import, &signature)?;
    let mut func = Function::new();
    func.signature = module.make_signature();
    func.signature.returns.push(AbiParam::new(types::I64));
    let block = func.dfg.make_block();
    func.layout.append_block(block);
    let data = module.declare_data_in_func(data, &mut func);

    let mut at = FuncCursor::new(&mut func).at_bottom(block);
    let start = at.ins().symbol_value(types::I64, data);
    let mut offset = 0;
    for (trampoline, slots) in calls {
        let (callee, address) = (module.declare_func_in_func(*trampoline, at.func), at.ins().iadd_imm_s(start, offset));
        at.ins().call(callee, &[address]);
        offset += 16 * slots.len() as i64;
    }
    let [stdout, size, success] = [1, size, 0].map(|number| at.ins().iconst(types::I64, number));
    let write = module.declare_func_in_func(write, at.func);
    at.ins().call(write, &[stdout, start, size]);
    at.ins().return_(&[success]);

    let main = module.declare_function("main", Linkage::Export, &func.signature)?;
    Ok(module.define_function(main, &mut Context::for_function(func))?)
}
