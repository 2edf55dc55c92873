//! The passes inside any Cranelift module.
#![expect(clippy::result_large_err, reason = "the error is the one that `Module` returns")]

mod bypass;
mod deferred;

use crate::bodies::Kept;
use crate::hints::Base;
use crate::host::version;
use crate::{Helpers, HelpersError, Hints, Inliner, PassManager, Profile, Profiler, Report};
use bypass::Bypasses;
use cranelift_codegen::control::ControlPlane;
use cranelift_codegen::ir::{FuncRef, Function, GlobalValue, Signature, UserExternalName};
use cranelift_codegen::isa::{TargetFrontendConfig, TargetIsa};
use cranelift_codegen::verifier::VerifierError;
use cranelift_codegen::{CodegenError, Context};
use cranelift_module::{
    DataDescription, DataId, FuncId, FuncOrDataId, FunctionDeclaration, Linkage, Module, ModuleDeclarations,
    ModuleError, ModuleReloc, ModuleResult,
};
use deferred::{Caller, Deferred};
use std::ops::{Deref, DerefMut};

/// A [`Module`] that runs the passes on each function as it is defined. Needs the `module` feature.
///
/// It dereferences to the inner module, for calls such as `finalize_definitions`;
/// [`into_inner`](Self::into_inner) is for those that consume it, such as `finish`.
///
/// **A helper that takes `&mut JITModule` accepts a `&mut FoldingModule<JITModule>` too, and what it defines skips
/// the passes.** Have it take `&mut impl Module`. [`bypassed`](Self::bypassed) counts such functions, and a warning
/// is logged.
///
/// ```
/// use clif_fold::FoldingModule;
/// use clif_fold::cranelift_codegen::Context;
/// use cranelift_jit::{JITBuilder, JITModule};
/// use cranelift_module::{Module, default_libcall_names};
/// # let (_, func) = include!(concat!(env!("CARGO_MANIFEST_DIR"), "/src/doctest_setup.rs"));
///
/// let mut module = FoldingModule::new(JITModule::new(JITBuilder::new(default_libcall_names())?));
/// let id = module.declare_anonymous_function(&func.signature)?;
/// module.define_function(id, &mut Context::for_function(func))?;
/// module.finalize_definitions()?;
/// assert!(module.last_report().is_some_and(|report| report.changed()));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct FoldingModule<M> {
    inner: M,
    passes: PassManager,
    inliner: Option<Inliner>,
    /// While there is one, functions are instrumented.
    profiler: Option<Profiler>,
    hints: Hints,
    last_report: Option<Report>,
    bypasses: Bypasses,
    deferred: Deferred,
    /// How many of the module's functions, and of its data objects, the passes have been told the symbols of.
    symbols_declared: [usize; 2],
    /// [`Self::prepare_to_lend`], for `DerefMut`, which does not require `M` to be a module.
    before_lending: fn(&mut Self),
}

/// Without the inner module, since Cranelift's own have no `Debug`.
impl<M> std::fmt::Debug for FoldingModule<M> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut fields = f.debug_struct("FoldingModule");
        fields.field("passes", &self.passes).field("inliner", &self.inliner).finish_non_exhaustive()
    }
}

impl<M: Module> FoldingModule<M> {
    /// Wraps `inner`, with all the passes.
    pub fn new(inner: M) -> Self {
        let passes = PassManager::new(inner.isa());
        Self::with_passes(inner, passes)
    }

    /// Wraps `inner`, with passes that were set up for its ISA.
    pub fn with_passes(inner: M, passes: PassManager) -> Self {
        Self {
            inner,
            passes,
            inliner: None,
            profiler: None,
            hints: Hints::new(),
            last_report: None,
            bypasses: Bypasses::default(),
            deferred: Deferred::default(),
            symbols_declared: [0; 2],
            before_lending: Self::prepare_to_lend,
        }
    }

    /// Inlines the bodies that `inliner` has, and the small functions that are defined from now on.
    ///
    /// A function is inlined into itself too. A call that the linker may redirect stays, and so does one of a function that is
    /// defined later, unless the module is [`deferring`](Self::deferring).
    #[must_use]
    pub fn inlining(mut self, inliner: Inliner) -> Self {
        self.inliner = Some(inliner);
        self
    }

    /// While inlining, holds back each function that calls one with no definition yet, so that it can inline that too.
    ///
    /// **The `Context` of such a function gets no `compiled_code`,** so this is not for a module whose stack maps or trap tables
    /// you read from there. The function is compiled by [`define_deferred`](Self::define_deferred).
    #[must_use]
    pub fn deferring(mut self, on: bool) -> Self {
        self.deferred.is_on = on;
        self
    }

    /// Compiles the functions that have been held back. `finalize_definitions`, and anything else that borrows the inner module
    /// mutably, does this first; but that can only log an error, and keep it for the next call of this.
    ///
    /// # Errors
    ///
    /// The first that `define_function` would have returned for them. The others are compiled all the same. One that
    /// has failed cannot be defined again, since its callers may have inlined it.
    pub fn define_deferred(&mut self) -> ModuleResult<()> {
        while let Some(Caller { id, func, hints }) = self.deferred.callers.pop_front() {
            let mut context = Context::for_function(func);
            if let Err(error) =
                self.define_now(id, &mut context, hints, |inner, context| inner.define_function(id, context))
            {
                log::error!("{}: {error}", self.inner.declarations().get_function_decl(id).linkage_name(id));
                self.deferred.error.get_or_insert(error);
                self.remember(id, None);
            }
        }
        self.deferred.error.take().map_or(Ok(()), Err)
    }

    fn catch_up(&mut self) {
        self.deferred.error = self.define_deferred().err();
    }

    fn prepare_to_lend(&mut self) {
        self.catch_up();
        self.bypasses.begin(self.inner.declarations());
    }

    /// Gives the functions that are defined from now on counters, in place of the passes. Run them, and ask the
    /// [`Profiler`] for their profile.
    ///
    /// This is for a JIT: the code holds addresses of this process. In an `ObjectModule`, defining a function then fails.
    pub fn collect_profile(&mut self) -> Profiler {
        self.catch_up();
        self.profiler.get_or_insert_default().clone()
    }

    /// Has the passes go by `profile` in the functions that are defined from now on. Those get no counters.
    pub fn use_profile(&mut self, profile: Profile) {
        self.catch_up();
        self.profiler = None;
        self.passes.use_profile(profile);
    }

    /// Has the passes go by this description of the runtime, in the functions that are defined from now on. If the module has
    /// declared a helper with another signature, defining them fails.
    ///
    /// # Errors
    ///
    /// As for [`PassManager::use_helpers`].
    pub fn use_helpers(&mut self, helpers: Helpers) -> Result<(), HelpersError> {
        self.passes_mut().use_helpers(helpers)?;
        self.symbols_declared = [0; 2];
        Ok(())
    }

    /// The wrapped module.
    pub fn into_inner(mut self) -> M {
        self.prepare_to_lend();
        self.inner
    }

    /// The pass manager, to describe read-only data to. Functions that have been held back are compiled first.
    pub fn passes_mut(&mut self) -> &mut PassManager {
        self.catch_up();
        &mut self.passes
    }

    /// Sets the hints for the next function that is defined.
    pub fn hint_next(&mut self, hints: Hints) {
        self.hints = hints;
    }

    /// What the passes did to the function that was defined last.
    pub fn last_report(&self) -> Option<&Report> {
        self.last_report.as_ref()
    }

    /// How many functions may have been defined on the inner module directly, and so without the passes.
    ///
    /// A module cannot be asked what it has defined. So this counts the functions that need a definition, have had
    /// none through the wrapper, and existed while the inner module was borrowed mutably. It is exact once every
    /// declared function is defined.
    pub fn bypassed(&self) -> usize {
        self.bypasses.bypassed(self.inner.declarations())
    }

    /// Runs the passes, and has `compile` give the result to the inner module.
    fn define(
        &mut self,
        id: FuncId,
        context: &mut Context,
        compile: impl FnOnce(&mut M, &mut Context) -> ModuleResult<()>,
    ) -> ModuleResult<()> {
        let mut hints = std::mem::take(&mut self.hints);
        // A front end's mistake should be the error that it is without the passes, not a panic in one.
        context.verify_if(self.inner.isa())?;
        self.declare_callees(&context.func);
        if !self.passes.helpers().is_empty() {
            self.declare_new_symbols()?;
        }
        if hints.name.is_none() {
            hints.name.clone_from(&self.inner.declarations().get_function_decl(id).name);
        }
        self.refuse_if_deferred(id)?;
        if !self.must_wait(id, &context.func) {
            return self.define_now(id, context, hints, compile);
        }
        let body = self.body_of(&mut context.func);
        self.remember(id, body);
        self.last_report = None;
        self.deferred.callers.push_back(Caller { id, func: context.func.clone(), hints });
        self.deferred.accepted.insert(id);
        Ok(())
    }

    /// The inner module may not know that it has such a function.
    fn refuse_if_deferred(&self, id: FuncId) -> ModuleResult<()> {
        if self.deferred.accepted.contains(id) {
            let name = self.inner.declarations().get_function_decl(id).linkage_name(id);
            return Err(ModuleError::DuplicateDefinition(name.into_owned()));
        }
        Ok(())
    }

    fn must_wait(&self, id: FuncId, func: &Function) -> bool {
        let declarations = self.inner.declarations();
        let is_awaited = |name: &UserExternalName| {
            let callee = FuncId::from_u32(name.index);
            declaration_of(declarations, name).is_some_and(|it| it.linkage.is_final())
                && callee != id
                && !self.bypasses.is_defined(callee)
        };
        let is_first = declarations.get_function_decl(id).linkage.is_definable() && !self.bypasses.is_defined(id);
        self.deferred.is_on
            && self.inliner.is_some()
            && self.profiler.is_none()
            && is_first
            && func.params.user_named_funcs().values().any(is_awaited)
    }

    fn define_now(
        &mut self,
        id: FuncId,
        context: &mut Context,
        hints: Hints,
        compile: impl FnOnce(&mut M, &mut Context) -> ModuleResult<()>,
    ) -> ModuleResult<()> {
        let hints = hints.reference(name_of(id));
        let body = match self.profiler.clone() {
            Some(profiler) => self.instrument(&mut context.func, &hints, &profiler)?,
            None => self.fold(id, context, &hints)?,
        };
        context.cfg.clear();
        context.domtree.clear();
        compile(&mut self.inner, context)?;
        self.note_definition(id, body);
        Ok(())
    }

    /// Returns the body to inline, as [`Self::fold`] does.
    fn instrument(&mut self, func: &mut Function, hints: &Hints, profiler: &Profiler) -> ModuleResult<Option<Kept>> {
        // `Module` cannot be asked where its code will run. A JIT's is never position-independent.
        if self.inner.isa().flags().is_pic() || std::any::type_name::<M>().contains("ObjectModule") {
            return Err(unsupported("counters in an object file, which would hold addresses of this process"));
        }
        let body = self.body_of(func);
        self.last_report = None;
        self.passes.instrument(func, hints, profiler).map_err(unsupported)?;
        Ok(body)
    }

    fn body_of(&self, func: &mut Function) -> Option<Kept> {
        self.inliner.as_ref()?;
        version::legalize(func, self.inner.isa());
        Kept::new(func)
    }

    /// Returns the body that later callers may inline.
    fn fold(&mut self, id: FuncId, context: &mut Context, hints: &Hints) -> ModuleResult<Option<Kept>> {
        // It is there for the function's own calls, and for others only once the definition has succeeded.
        let body = self.body_of(&mut context.func);
        let earlier = self.remember(id, body);
        let report = match &self.inliner {
            None => self.passes.run_with(&mut context.func, hints),
            Some(inliner) => {
                // A later declaration may have changed a linkage.
                let declarations = self.inner.declarations();
                let is_final = |name: &Base| match name {
                    Base::User(name) => declaration_of(declarations, name).is_none_or(|it| can_inline(it.linkage)),
                    _ => true,
                };
                self.passes.run_inlining_if(&mut context.func, hints, inliner, &is_final)
            }
        };
        let (body, report) = (self.remember(id, earlier), self.last_report.insert(report));
        if let Some(error) = report.helpers_error() {
            return Err(unsupported(error));
        }
        if let Some(fault) = report.fault() {
            let error = VerifierError::from((cranelift_codegen::ir::entities::AnyEntity::Function, fault.to_string()));
            return Err(ModuleError::Compilation(CodegenError::Verifier(vec![error].into())));
        }
        Ok(body)
    }

    fn note_definition(&mut self, id: FuncId, body: Option<Kept>) {
        self.bypasses.define(id);
        self.remember(id, body);
        let declaration = self.inner.declarations().get_function_decl(id);
        if let Some(symbol) = declaration.name.as_deref().filter(|_| declaration.linkage.is_final()) {
            self.passes.add_target(symbol, Some(name_of(id)));
        }
    }

    /// Returns the body that the inliner had.
    fn remember(&mut self, id: FuncId, body: Option<Kept>) -> Option<Kept> {
        self.inliner.as_mut()?.bodies.replace(Base::User(name_of(id)), body)
    }

    /// A fast path may name any symbol of the module.
    fn declare_new_symbols(&mut self) -> ModuleResult<()> {
        let (declarations, [functions, data]) = (self.inner.declarations(), &mut self.symbols_declared);
        while *functions < bypass::count(declarations) {
            let id = FuncId::from_u32(*functions as u32);
            if let FunctionDeclaration { name: Some(symbol), signature, .. } = declarations.get_function_decl(id) {
                self.passes.helpers().check_declaration(symbol, signature).map_err(unsupported)?;
                self.passes.declare_function(name_of(id), symbol);
            }
            *functions += 1;
        }
        while *data < declarations.get_data_objects().size_hint().0 {
            if let Some(symbol) = &declarations.get_data_decl(DataId::from_u32(*data as u32)).name {
                self.passes.declare_function(UserExternalName::new(1, *data as u32), symbol);
            }
            *data += 1;
        }
        Ok(())
    }

    fn declare_callees(&mut self, func: &Function) {
        for name in func.params.user_named_funcs().values() {
            if let Some(symbol) = declaration_of(self.inner.declarations(), name).and_then(|it| it.name.as_deref()) {
                self.passes.declare_function(name.clone(), symbol);
            }
        }
    }
}

fn unsupported(cause: impl ToString) -> ModuleError {
    ModuleError::Compilation(CodegenError::Unsupported(cause.to_string()))
}

fn name_of(id: FuncId) -> UserExternalName {
    UserExternalName::new(0, id.as_u32())
}

fn declaration_of<'a>(
    declarations: &'a ModuleDeclarations,
    name: &UserExternalName,
) -> Option<&'a FunctionDeclaration> {
    let is_function = name.namespace == 0 && (name.index as usize) < bypass::count(declarations);
    is_function.then(|| declarations.get_function_decl(FuncId::from_u32(name.index)))
}

/// An import has a body only if the embedder has vouched for one.
fn can_inline(linkage: Linkage) -> bool {
    linkage.is_final() || linkage == Linkage::Import
}

impl<M> Deref for FoldingModule<M> {
    type Target = M;

    fn deref(&self) -> &M {
        &self.inner
    }
}

impl<M> DerefMut for FoldingModule<M> {
    fn deref_mut(&mut self) -> &mut M {
        (self.before_lending)(self);
        &mut self.inner
    }
}

impl<M: Module> Module for FoldingModule<M> {
    fn define_function_with_control_plane(
        &mut self,
        id: FuncId,
        context: &mut Context,
        control: &mut ControlPlane,
    ) -> ModuleResult<()> {
        self.define(id, context, |inner, context| inner.define_function_with_control_plane(id, context, control))
    }

    /// The passes run here too. The inner module's own `define_function` is then what compiles.
    fn define_function(&mut self, id: FuncId, context: &mut Context) -> ModuleResult<()> {
        self.define(id, context, |inner, context| inner.define_function(id, context))
    }

    fn get_name(&self, name: &str) -> Option<FuncOrDataId> {
        self.inner.get_name(name)
    }

    fn target_config(&self) -> TargetFrontendConfig {
        self.inner.target_config()
    }

    fn make_context(&self) -> Context {
        self.inner.make_context()
    }

    fn clear_context(&self, context: &mut Context) {
        self.inner.clear_context(context);
    }

    fn make_signature(&self) -> Signature {
        self.inner.make_signature()
    }

    fn clear_signature(&self, signature: &mut Signature) {
        self.inner.clear_signature(signature);
    }

    fn declare_func_in_data(&self, id: FuncId, data: &mut DataDescription) -> FuncRef {
        self.inner.declare_func_in_data(id, data)
    }

    fn declare_data_in_data(&self, id: DataId, data: &mut DataDescription) -> GlobalValue {
        self.inner.declare_data_in_data(id, data)
    }

    fn isa(&self) -> &dyn TargetIsa {
        self.inner.isa()
    }

    fn declarations(&self) -> &ModuleDeclarations {
        self.inner.declarations()
    }

    fn declare_function(&mut self, name: &str, linkage: Linkage, signature: &Signature) -> ModuleResult<FuncId> {
        self.bypasses.end(self.inner.declarations());
        self.inner.declare_function(name, linkage, signature)
    }

    fn declare_anonymous_function(&mut self, signature: &Signature) -> ModuleResult<FuncId> {
        self.bypasses.end(self.inner.declarations());
        self.inner.declare_anonymous_function(signature)
    }

    fn declare_data(&mut self, name: &str, linkage: Linkage, writable: bool, tls: bool) -> ModuleResult<DataId> {
        self.inner.declare_data(name, linkage, writable, tls)
    }

    fn declare_anonymous_data(&mut self, writable: bool, tls: bool) -> ModuleResult<DataId> {
        self.inner.declare_anonymous_data(writable, tls)
    }

    fn declare_func_in_func(&mut self, id: FuncId, func: &mut Function) -> FuncRef {
        self.inner.declare_func_in_func(id, func)
    }

    fn declare_data_in_func(&self, id: DataId, func: &mut Function) -> GlobalValue {
        self.inner.declare_data_in_func(id, func)
    }

    fn define_function_bytes(
        &mut self,
        id: FuncId,
        alignment: u64,
        bytes: &[u8],
        relocs: &[ModuleReloc],
    ) -> ModuleResult<()> {
        self.refuse_if_deferred(id)?;
        self.inner.define_function_bytes(id, alignment, bytes, relocs)?;
        self.note_definition(id, None);
        Ok(())
    }

    fn define_data(&mut self, id: DataId, data: &DataDescription) -> ModuleResult<()> {
        self.inner.define_data(id, data)
    }
}
