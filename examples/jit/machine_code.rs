//! From a program to machine code, with the passes or without.

use crate::compiler::{Values, translate};
use crate::parser::Program;
use anyhow::{Result, anyhow};
use clif_fold::cranelift_codegen::ir::{AbiParam, UserExternalName, types};
use clif_fold::cranelift_codegen::settings::{self, Configurable};
use clif_fold::{Hints, Inliner, PassManager, Profile, Profiler};
use cranelift_frontend::{FunctionBuilder, FunctionBuilderContext};
use cranelift_jit::{JITBuilder, JITModule};
use cranelift_module::{Linkage, Module, default_libcall_names};
use std::marker::PhantomData;

/// What is done to each function before Cranelift compiles it.
pub enum Tier<'a> {
    Stock,
    /// The passes, with their own guesses.
    Guessed,
    /// The same, with inlining.
    Inlined,
    Counting(&'a Profiler),
    /// The passes with inlining, and no guesses.
    Profiled(Profile),
}

/// The code holds the addresses of the program's records.
pub struct Compiled<'a> {
    entry: extern "C" fn(i32) -> f64,
    listing: String,
    program: PhantomData<&'a Program>,
}

pub fn compile<'a, V: Values>(program: &'a Program, tier: Tier<'_>) -> Result<Compiled<'a>> {
    let mut flags = settings::builder();
    flags.set("opt_level", "speed")?;
    let isa = cranelift_native::builder().map_err(|cause| anyhow!(cause))?.finish(settings::Flags::new(flags))?;
    let mut module = JITModule::new(JITBuilder::with_isa(isa, default_libcall_names()));
    let mut declared = Vec::new();
    for (position, function) in (1..).zip(&program.functions) {
        let (param, result) =
            if position == program.functions.len() { (types::I32, types::F64) } else { (V::TYPE, V::TYPE) };
        let mut context = module.make_context();
        context.func.signature.params = vec![AbiParam::new(param); function.params.len()];
        context.func.signature.returns.push(AbiParam::new(result));
        declared.push((module.declare_function(&function.name, Linkage::Local, &context.func.signature)?, context));
    }
    let (mut inliner, mut builder_context) = (Inliner::new(), FunctionBuilderContext::new());
    for ((id, context), function) in declared.iter_mut().zip(&program.functions) {
        translate::<V>(FunctionBuilder::new(&mut context.func, &mut builder_context), function, program, &mut module)?;
        inliner.add(UserExternalName::new(0, id.as_u32()), &context.func);
    }

    let mut passes = PassManager::new(module.isa());
    if let Tier::Profiled(profile) = &tier {
        passes.use_profile(profile.clone());
    }
    for (id, context) in &mut declared {
        let (func, hints) = (&mut context.func, Hints::new().reference(UserExternalName::new(0, id.as_u32())));
        match tier {
            Tier::Stock => {}
            Tier::Guessed => _ = passes.run_with(func, &hints),
            Tier::Inlined | Tier::Profiled(_) => _ = passes.run_inlining(func, &hints, &inliner),
            Tier::Counting(profiler) => passes.instrument(func, &hints, profiler)?,
        }
        context.set_disasm(true);
        module.define_function(*id, context)?;
    }
    module.finalize_definitions()?;
    let (id, context) = &declared[declared.len() - 1];
    // SAFETY: this is the function's signature, and a dropped `JITModule` leaves its code in place.
    let entry =
        unsafe { std::mem::transmute::<*const u8, extern "C" fn(i32) -> f64>(module.get_finalized_function(*id)) };
    let listing = context.compiled_code().and_then(|code| code.vcode.clone()).unwrap_or_default();
    Ok(Compiled { entry, listing, program: PhantomData })
}

impl Compiled<'_> {
    pub fn call(&self, n: i32) -> f64 {
        (self.entry)(n)
    }

    /// The path that floats take round the first loop: the shortest cycle through float arithmetic.
    pub fn inner_loop(&self) -> String {
        crate::hot_loop::hot_loop(&self.listing, &[]).unwrap_or_default()
    }
}
