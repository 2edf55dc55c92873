//! `FoldingModule`.

use clif_fold::cranelift_codegen::Context;
use clif_fold::cranelift_codegen::control::ControlPlane;
use clif_fold::cranelift_codegen::ir::Signature;
use clif_fold::cranelift_codegen::isa::{CallConv, TargetIsa};
use clif_fold::cranelift_codegen::settings;
use clif_fold::{FoldingModule, Inliner};
use cranelift_jit::{JITBuilder, JITModule};
use cranelift_module::*;
use cranelift_object::{ObjectBuilder, ObjectModule};
use std::cell::RefCell;

fn jit() -> JITModule {
    JITModule::new(JITBuilder::new(default_libcall_names()).unwrap())
}

fn define(module: &mut impl Module, name: &str) {
    let func = cranelift_reader::parse_functions("function %f() {\nblock0:\nreturn\n}").unwrap().remove(0);
    let id = module.declare_function(name, Linkage::Local, &func.signature).unwrap();
    module.define_function(id, &mut Context::for_function(func)).unwrap();
}

/// The logger is the process's, and other tests cause warnings too.
struct Warnings;

thread_local!(static WARNINGS: RefCell<Vec<String>> = RefCell::default());

impl log::Log for Warnings {
    fn enabled(&self, metadata: &log::Metadata<'_>) -> bool {
        metadata.level() == log::Level::Warn
    }

    fn log(&self, record: &log::Record<'_>) {
        WARNINGS.with_borrow_mut(|warnings| warnings.push(record.args().to_string()));
    }

    fn flush(&self) {}
}

#[test]
fn a_helper_that_takes_the_inner_module_is_noticed() {
    log::set_logger(&Warnings).unwrap();
    log::set_max_level(log::LevelFilter::Warn);
    let helper = |module: &mut JITModule| define(module, "behind_its_back");

    let mut module = FoldingModule::new(jit());
    define(&mut module, "folded");
    module.declare_function("imported", Linkage::Import, &module.make_signature()).unwrap();
    module.finalize_definitions().unwrap();
    assert_eq!((module.bypassed(), WARNINGS.take().len()), (0, 0));

    helper(&mut module);
    define(&mut module, "folded_too");
    module.finalize_definitions().unwrap();
    module.finalize_definitions().unwrap();
    assert_eq!(module.bypassed(), 1);
    assert!(matches!(&WARNINGS.take()[..], [only] if only.contains("behind_its_back")));
}

/// A module that overrides methods which have a default.
struct Overriding {
    inner: JITModule,
    definitions: usize,
}

impl Module for Overriding {
    fn make_signature(&self) -> Signature {
        Signature::new(CallConv::Tail)
    }

    fn get_name(&self, _: &str) -> Option<FuncOrDataId> {
        Some(FuncOrDataId::Func(FuncId::from_u32(77)))
    }

    fn define_function(&mut self, id: FuncId, context: &mut Context) -> ModuleResult<()> {
        self.definitions += 1;
        self.inner.define_function(id, context)
    }

    fn isa(&self) -> &dyn TargetIsa {
        self.inner.isa()
    }

    fn declarations(&self) -> &ModuleDeclarations {
        self.inner.declarations()
    }

    fn declare_function(&mut self, name: &str, linkage: Linkage, signature: &Signature) -> ModuleResult<FuncId> {
        self.inner.declare_function(name, linkage, signature)
    }

    fn declare_anonymous_function(&mut self, signature: &Signature) -> ModuleResult<FuncId> {
        self.inner.declare_anonymous_function(signature)
    }

    fn declare_data(&mut self, name: &str, linkage: Linkage, writable: bool, tls: bool) -> ModuleResult<DataId> {
        self.inner.declare_data(name, linkage, writable, tls)
    }

    fn declare_anonymous_data(&mut self, writable: bool, tls: bool) -> ModuleResult<DataId> {
        self.inner.declare_anonymous_data(writable, tls)
    }

    fn define_function_with_control_plane(
        &mut self,
        id: FuncId,
        context: &mut Context,
        control: &mut ControlPlane,
    ) -> ModuleResult<()> {
        self.inner.define_function_with_control_plane(id, context, control)
    }

    fn define_function_bytes(
        &mut self,
        id: FuncId,
        alignment: u64,
        bytes: &[u8],
        relocs: &[ModuleReloc],
    ) -> ModuleResult<()> {
        self.inner.define_function_bytes(id, alignment, bytes, relocs)
    }

    fn define_data(&mut self, id: DataId, data: &DataDescription) -> ModuleResult<()> {
        self.inner.define_data(id, data)
    }
}

#[test]
fn the_inner_modules_overrides_are_used() {
    let mut module = FoldingModule::new(Overriding { inner: jit(), definitions: 0 });
    define(&mut module, "f");
    assert!(module.last_report().is_some());
    assert_eq!(module.definitions, 1);
    assert_eq!(Module::make_signature(&module).call_conv, CallConv::Tail);
    assert_eq!(Module::get_name(&module, "any"), Some(FuncOrDataId::Func(FuncId::from_u32(77))));
}

#[test]
fn a_callee_that_is_defined_first_and_cannot_be_replaced_is_inlined() {
    let text = "function %seven() -> i32 {\nblock0:\nv0 = iconst.i32 7\nreturn v0\n}
        function %caller() -> i32 {\nfn0 = u0:0() -> i32\nblock0:\nv0 = call fn0()\nreturn v0\n}";
    let keeps_call = |linkage, order: [usize; 2]| {
        let mut module = FoldingModule::new(jit()).inlining(Inliner::new());
        let mut contexts: Vec<Context> =
            cranelift_reader::parse_functions(text).unwrap().into_iter().map(Context::for_function).collect();
        let signature = contexts[0].func.signature.clone();
        let ids = ["seven", "caller"].map(|name| module.declare_function(name, linkage, &signature).unwrap());
        for index in order {
            module.define_function(ids[index], &mut contexts[index]).unwrap();
        }
        contexts[1].func.to_string().contains("call fn0")
    };
    assert!(!keeps_call(Linkage::Export, [0, 1]));
    assert!(keeps_call(Linkage::Export, [1, 0]));
    assert!(keeps_call(Linkage::Preemptible, [0, 1]));
}

const SEVEN: &str = "function %f() -> i32 {\nblock0:\nv0 = iconst.i32 7\nreturn v0\n}";
const EIGHT: &str = "function %f() -> i32 {\nblock0:\nv0 = iconst.i32 8\nreturn v0\n}";
const CALLER: &str = "function %f() -> i32 {\nfn0 = u0:0() -> i32\nblock0:\nv0 = call fn0()\nreturn v0\n}";

fn object() -> ObjectModule {
    let isa = cranelift_native::builder().unwrap().finish(settings::Flags::new(settings::builder())).unwrap();
    ObjectModule::new(ObjectBuilder::new(isa, "test", default_libcall_names()).unwrap())
}

/// The function as the module has compiled it.
fn define_text(module: &mut impl Module, name: &str, linkage: Linkage, text: &str) -> Option<String> {
    let mut context = Context::for_function(cranelift_reader::parse_functions(text).unwrap().remove(0));
    let id = module.declare_function(name, linkage, &context.func.signature).unwrap();
    module.define_function(id, &mut context).ok().map(|()| context.func.to_string())
}

#[test]
fn a_definition_that_fails_is_not_inlined() {
    fn check<M: Module>(new_module: fn() -> M) {
        let mut module = FoldingModule::new(new_module()).inlining(Inliner::new());
        // The inner module has a definition that the wrapper has not seen.
        define_text(&mut *module, "callee", Linkage::Local, SEVEN).unwrap();
        assert_eq!(define_text(&mut module, "callee", Linkage::Local, EIGHT), None);
        assert!(define_text(&mut module, "caller", Linkage::Local, CALLER).unwrap().contains("call fn0"));

        let mut module = FoldingModule::new(new_module()).inlining(Inliner::new());
        define_text(&mut module, "callee", Linkage::Local, SEVEN).unwrap();
        assert_eq!(define_text(&mut module, "callee", Linkage::Local, EIGHT), None);
        assert!(define_text(&mut module, "caller", Linkage::Local, CALLER).unwrap().contains("iconst.i32 7"));
    }
    check(jit);
    check(object);
}

#[test]
fn the_linkage_that_counts_is_the_merged_one() {
    fn keeps_call(inner: impl Module, defined_as: Linkage, declared_later_as: Linkage) -> bool {
        let mut module = FoldingModule::new(inner).inlining(Inliner::new());
        define_text(&mut module, "callee", defined_as, SEVEN).unwrap();
        let signature = module.declarations().get_function_decl(FuncId::from_u32(0)).signature.clone();
        module.declare_function("callee", declared_later_as, &signature).unwrap();
        define_text(&mut module, "caller", Linkage::Local, CALLER).unwrap().contains("call fn0")
    }
    for (defined_as, declared_later_as, expected) in [
        (Linkage::Local, Linkage::Preemptible, true),
        (Linkage::Hidden, Linkage::Preemptible, true),
        (Linkage::Preemptible, Linkage::Export, false),
        (Linkage::Local, Linkage::Import, false),
    ] {
        assert_eq!(keeps_call(jit(), defined_as, declared_later_as), expected, "{defined_as:?}");
        assert_eq!(keeps_call(object(), defined_as, declared_later_as), expected, "{defined_as:?}");
    }
}

#[test]
fn a_call_that_returns_twice_is_known_by_its_symbol() {
    let text = "function %f() -> i32 {\nss0 = explicit_slot 4\nfn0 = u0:0() -> i32\nblock0:\nv0 = stack_addr.i64 ss0
        v1 = call fn0()\nstore v1, v0\nv2 = load.i32 v0\nreturn v2\n}";
    let keeps_slot = |symbol| {
        let mut module = FoldingModule::new(object());
        let signature = cranelift_reader::parse_functions(SEVEN).unwrap().remove(0).signature.clone();
        module.declare_function(symbol, Linkage::Import, &signature).unwrap();
        define_text(&mut module, "caller", Linkage::Local, text).unwrap().contains("store")
    };
    assert!(keeps_slot("vfork") && keeps_slot("__sigsetjmp") && !keeps_slot("getpid"));
}

fn declare(module: &mut impl Module, names: [&str; 2]) -> [FuncId; 2] {
    let signature = cranelift_reader::parse_functions(SEVEN).unwrap().remove(0).signature.clone();
    names.map(|name| module.declare_function(name, Linkage::Local, &signature).unwrap())
}

#[test]
fn a_caller_that_is_held_back_inlines_a_later_callee() {
    let mut module = FoldingModule::new(jit()).inlining(Inliner::new()).deferring(true);
    let [_, caller] = declare(&mut module, ["callee", "caller"]);
    define_text(&mut module, "caller", Linkage::Local, CALLER).unwrap();
    assert_eq!(define_text(&mut module, "caller", Linkage::Local, EIGHT), None);
    define_text(&mut module, "callee", Linkage::Local, SEVEN).unwrap();
    module.finalize_definitions().unwrap();
    assert!(module.last_report().unwrap().rules().any(|(rule, count)| rule == "inline-call" && count == 1));
    // SAFETY: this is the function's signature.
    let run =
        unsafe { std::mem::transmute::<*const u8, extern "C" fn() -> i32>(module.get_finalized_function(caller)) };
    assert_eq!((run(), module.bypassed()), (7, 0));
}

#[test]
fn a_late_failure_is_reported_and_final() {
    let mut module = FoldingModule::new(jit()).inlining(Inliner::new()).deferring(true);
    declare(&mut module, ["callee", "caller"]);
    define_text(&mut *module, "caller", Linkage::Local, EIGHT).unwrap();
    define_text(&mut module, "caller", Linkage::Local, CALLER).unwrap();
    // This compiles it, since what is set from here on is not meant for it.
    module.passes_mut();
    assert!(module.last_report().is_some());
    assert!(matches!(module.define_deferred(), Err(ModuleError::DuplicateDefinition(_))));
    assert_eq!(define_text(&mut module, "caller", Linkage::Local, SEVEN), None);
}

#[test]
fn a_function_is_inlined_into_itself() {
    let text = "function %f(i64) -> i64 {\nfn0 = colocated u0:0(i64) -> i64\nblock0(v0: i64):\nbrif v0, block1, block2
        block1:\nv1 = iconst.i64 1\nv2 = isub v0, v1\nv3 = call fn0(v2)\nv4 = imul v3, v0\nreturn v4
        block2:\nv5 = iconst.i64 1\nreturn v5\n}";
    let products = |linkage| {
        let mut module = FoldingModule::new(object()).inlining(Inliner::new());
        define_text(&mut module, "factorial", linkage, text).unwrap().matches("imul").count()
    };
    assert_eq!((products(Linkage::Local), products(Linkage::Preemptible)), (2, 1));
}
