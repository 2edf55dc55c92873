//! Puts functions that call one another by their text names into a module.

use anyhow::{Context as _, Result, anyhow, bail};
use clif_fold::cranelift_codegen::Context;
use clif_fold::cranelift_codegen::ir::{ExtFuncData, ExternalName, Function, GlobalValueData, UserExternalName};
use clif_fold::cranelift_codegen::isa::{self, OwnedTargetIsa, TargetIsa};
use clif_fold::cranelift_codegen::packed_option::ReservedValue;
use clif_fold::cranelift_codegen::settings::Configurable;
use cranelift_jit::{JITBuilder, JITModule};
use cranelift_module::{DataDescription, FuncId, Linkage, Module, default_libcall_names};
use std::collections::{HashMap, HashSet};
use target_lexicon::Triple;

pub fn is_pulley(isa: &dyn TargetIsa) -> bool {
    isa.name().starts_with("pulley")
}

/// The same settings and features, for another triple of the architecture.
pub fn retarget(isa: &dyn TargetIsa, triple: Triple) -> Result<OwnedTargetIsa> {
    let mut builder = isa::lookup(triple)?;
    isa.isa_flags().iter().try_for_each(|flag| builder.set(flag.name, &flag.value_string()))?;
    Ok(builder.finish(isa.flags().clone())?)
}

/// The ISA to compile with, for code that runs in this process.
pub fn for_host(isa: &dyn TargetIsa) -> Result<OwnedTargetIsa> {
    let is_native = isa.triple().architecture == Triple::host().architecture;
    retarget(isa, if is_native { Triple::host() } else { isa.triple().clone() })
}

/// Whether one of the functions names a callee that is not among them.
pub fn imports_a_function<'a>(functions: impl Iterator<Item = &'a Function> + Clone) -> bool {
    let names: HashSet<String> = functions.clone().map(|func| func.name.to_string()).collect();
    functions.into_iter().any(|func| {
        let mut callees = func.dfg.ext_funcs.values().filter(|callee| is_declared(callee));
        callees.any(|callee| !names.contains(&callee.name.display(Some(&func.params)).to_string()))
    })
}

/// The parser fills each gap among the numbers of a function's callees with one that has no signature.
fn is_declared(callee: &ExtFuncData) -> bool {
    !callee.signature.is_reserved_value()
}

pub fn jit_module(isa: OwnedTargetIsa) -> JITModule {
    let mut builder = JITBuilder::with_isa(isa, default_libcall_names());
    #[cfg(target_arch = "x86_64")]
    builder.symbol("__cranelift_x86_pshufb", pshufb as *const u8);
    // These are looked up in the process, which need not have the C maths library.
    macro_rules! provide {
        ($($name:literal: $float:ty = $method:ident($($arg:ident),*);)*) => {$({
            extern "C" fn function($($arg: $float),*) -> $float {
                <$float>::$method($($arg),*)
            }
            builder.symbol($name, function as *const u8);
        })*};
    }
    provide! {
        "ceilf": f32 = ceil(x); "ceil": f64 = ceil(x);
        "floorf": f32 = floor(x); "floor": f64 = floor(x);
        "truncf": f32 = trunc(x); "trunc": f64 = trunc(x);
        "nearbyintf": f32 = round_ties_even(x); "nearbyint": f64 = round_ties_even(x);
        "fmaf": f32 = mul_add(x, y, z); "fma": f64 = mul_add(x, y, z);
    }
    // Functions far apart in the address space could not call one another directly.
    if let Ok(arena) = cranelift_jit::ArenaMemoryProvider::new_with_size(256 << 20) {
        builder.memory_provider(Box::new(arena));
    }
    JITModule::new(builder)
}

/// What Cranelift calls for a shuffle before SSSE3.
#[cfg(target_arch = "x86_64")]
#[expect(improper_ctypes_definitions, reason = "vectors are passed in registers, as Cranelift expects")]
extern "C" fn pshufb(
    table: std::arch::x86_64::__m128i,
    indices: std::arch::x86_64::__m128i,
) -> std::arch::x86_64::__m128i {
    // SAFETY: both types are 16 plain bytes.
    let [table, indices] =
        [table, indices].map(|vector| unsafe { std::mem::transmute::<std::arch::x86_64::__m128i, [u8; 16]>(vector) });
    let bytes = indices.map(|index| if index < 128 { table[usize::from(index % 16)] } else { 0 });
    // SAFETY: as above.
    unsafe { std::mem::transmute(bytes) }
}

/// Another name that [`define_all`] gives each function, since several may have one of their own.
pub fn name_by_position(position: usize) -> UserExternalName {
    UserExternalName::new(u32::MAX, position as u32)
}

/// Defines the functions, and the data under names as CLIF spells them. `inspect` sees each function's compiled code.
pub fn define_all<'a>(
    module: &mut dyn Module,
    functions: Vec<Function>,
    data: impl Iterator<Item = (String, &'a [u8])>,
    mut inspect: impl FnMut(&Context),
) -> Result<Vec<FuncId>> {
    let mut names = HashMap::new();
    for (name, bytes) in data {
        let (id, mut description) = (module.declare_anonymous_data(false, false)?, DataDescription::new());
        description.define(bytes.into());
        description.set_align(16);
        module.define_data(id, &description)?;
        names.insert(name, UserExternalName::new(1, id.as_u32()));
    }
    let mut ids = Vec::new();
    for func in &functions {
        let id = module.declare_anonymous_function(&func.signature)?;
        names.insert(func.name.to_string(), UserExternalName::new(0, id.as_u32()));
        names.insert(name_by_position(ids.len()).to_string(), UserExternalName::new(0, id.as_u32()));
        ids.push(id);
    }
    for (mut func, &id) in functions.into_iter().zip(&ids) {
        let name = func.name.to_string();
        rename_references(module, &mut func, &names)?;
        // Pulley takes any other callee for a function of the host.
        if is_pulley(module.isa()) {
            func.dfg.ext_funcs.values_mut().for_each(|callee| callee.colocated = true);
        }
        let mut context = Context::for_function(func);
        module
            .define_function(id, &mut context)
            .map_err(|error| anyhow!("{error}"))
            .with_context(|| format!("cannot lower {name}"))?;
        inspect(&context);
    }
    Ok(ids)
}

/// A name that the file does not define is taken from the C library.
fn rename_references(
    module: &mut dyn Module,
    func: &mut Function,
    names: &HashMap<String, UserExternalName>,
) -> Result<()> {
    let old = func.params.clone();
    let Function { stencil, params, .. } = func;
    let callees = stencil
        .dfg
        .ext_funcs
        .values_mut()
        .filter(|callee| is_declared(callee))
        .map(|callee| (&mut callee.name, Some(&stencil.dfg.signatures[callee.signature])));
    let symbols = stencil.global_values.values_mut().filter_map(|global| match global {
        // A gap among the global values gets a symbol with no name.
        GlobalValueData::Symbol { name, .. } if *name != ExternalName::testcase("") => Some((name, None)),
        _ => None,
    });
    for (name, signature) in
        callees.chain(symbols).filter(|(name, _)| matches!(name, ExternalName::User(_) | ExternalName::TestCase(_)))
    {
        let text = name.display(Some(&old)).to_string();
        let resolved = match (names.get(&text), signature) {
            (Some(own), _) => own.clone(),
            (None, Some(signature)) => UserExternalName::new(
                0,
                module.declare_function(text.trim_start_matches('%'), Linkage::Import, signature)?.as_u32(),
            ),
            (None, None) => bail!("the symbol {text} is not defined; declare its bytes with `; readonly:`"),
        };
        *name = ExternalName::User(params.ensure_user_func_name(resolved));
    }
    Ok(())
}
