//! A front end for three-lane vectors declares the fourth lane undefined, and gets shorter code.
//!
//! It compiles `(position * scale) & mask`, where this use happens to have a scale of one and a full mask. Padded
//! with zeros, both operations must stay, to clear a lane that nobody wanted.

use anyhow::{Result, anyhow, ensure};
use clif_fold::cranelift_codegen::control::ControlPlane;
use clif_fold::cranelift_codegen::ir::{AbiParam, InstBuilder, types};
use clif_fold::cranelift_codegen::isa::TargetIsa;
use clif_fold::cranelift_codegen::{Context, settings};
use clif_fold::{PassManager, UndefLanes};
use cranelift_frontend::{FunctionBuilder, FunctionBuilderContext};

fn compile(isa: &dyn TargetIsa, padding: Option<u64>) -> Result<String> {
    let (mut context, mut undef) = (Context::new(), UndefLanes::new());
    context.func.signature.params.push(AbiParam::new(types::I32X4));
    context.func.signature.returns.push(AbiParam::new(types::I32X4));
    let mut scratch = FunctionBuilderContext::new();
    let mut builder = FunctionBuilder::new(&mut context.func, &mut scratch);
    let block = builder.create_block();
    builder.append_block_params_for_function_params(block);
    builder.switch_to_block(block);
    builder.seal_block(block);

    let mut vec3 = |lane: u64| undef.vconst(&mut builder, types::I32X4, &[Some(lane), Some(lane), Some(lane), padding]);
    let (scale, mask) = (vec3(1), vec3(u64::MAX));
    let position = builder.block_params(block)[0];
    let scaled = builder.ins().imul(position, scale);
    let masked = builder.ins().band(scaled, mask);
    builder.ins().return_(&[masked]);
    builder.finalize(isa.frontend_config());

    PassManager::new(isa).run_with_undef(&mut context.func, undef);
    context.set_disasm(true);
    let code = context.compile(isa, &mut ControlPlane::default()).map_err(|error| error.inner)?;
    Ok(code.vcode.clone().unwrap_or_default())
}

fn main() -> Result<()> {
    let isa = cranelift_native::builder()
        .map_err(|cause| anyhow!(cause))?
        .finish(settings::Flags::new(settings::builder()))?;
    let (zero, undefined) = (compile(&*isa, Some(0))?, compile(&*isa, None)?);
    println!("Padded with zero:\n{zero}\nPadding undefined:\n{undefined}");
    ensure!(undefined.lines().count() < zero.lines().count(), "the code should be shorter");
    Ok(())
}

#[test]
fn undefined_padding_gives_shorter_code() {
    main().unwrap();
}
