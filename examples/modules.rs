//! `FoldingModule` round a `JITModule` and round an `ObjectModule`. The front end is the same for both.

use anyhow::{Result, anyhow, ensure};
use clif_fold::FoldingModule;
use clif_fold::cranelift_codegen::{Context, settings};
use cranelift_jit::{JITBuilder, JITModule};
use cranelift_module::{FuncId, Linkage, Module, default_libcall_names};
use cranelift_object::{ObjectBuilder, ObjectModule};

fn define_halves(module: &mut impl Module) -> Result<FuncId> {
    let text = "
        function %halves(i32) -> i64 {
        block0(v0: i32):
            v1 = iconst.i64 0
            v2 = f64const 0x1.0p-1
            jump block1(v0, v1)
        block1(v3: i32, v4: i64):
            v5 = bitcast.f64 v4
            v6 = fadd v5, v2
            v7 = bitcast.i64 v6
            v8 = iconst.i32 1
            v9 = isub v3, v8
            brif v9, block1(v9, v7), block2
        block2:
            return v7
        }";
    let mut func = cranelift_reader::parse_functions(text)?.remove(0);
    func.signature.call_conv = module.isa().default_call_conv();
    let id = module.declare_function("halves", Linkage::Export, &func.signature)?;
    module.define_function(id, &mut Context::for_function(func))?;
    Ok(id)
}

fn main() -> Result<()> {
    let mut jit = FoldingModule::new(JITModule::new(JITBuilder::new(default_libcall_names())?));
    let id = define_halves(&mut jit)?;
    jit.finalize_definitions()?;
    // SAFETY: this is the function's signature, and the module outlives the call.
    let halves = unsafe { std::mem::transmute::<*const u8, extern "C" fn(i32) -> u64>(jit.get_finalized_function(id)) };
    ensure!(f64::from_bits(halves(9)) == 4.5);
    println!("JITModule: nine halves make {}", f64::from_bits(halves(9)));

    let isa = cranelift_native::builder()
        .map_err(|cause| anyhow!(cause))?
        .finish(settings::Flags::new(settings::builder()))?;
    let mut object = FoldingModule::new(ObjectModule::new(ObjectBuilder::new(isa, "halves", default_libcall_names())?));
    define_halves(&mut object)?;
    let report =
        object.last_report().filter(|report| report.changed()).ok_or_else(|| anyhow!("the passes changed nothing"))?;
    println!("ObjectModule:\n{report}");
    println!("The object file has {} bytes.", object.into_inner().finish().emit()?.len());
    Ok(())
}

#[test]
fn both_modules_run_the_passes() {
    main().unwrap();
}
