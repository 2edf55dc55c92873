//! Helpers files, on the command line and in a module.

use clif_fold::cranelift_codegen::Context;
use clif_fold::{FoldingModule, HelperEffect, Helpers, Pass, PassManager};
use cranelift_jit::{JITBuilder, JITModule};
use cranelift_module::{DataDescription, FuncId, Linkage, Module, ModuleResult, default_libcall_names};
use std::process::Command;
use std::sync::atomic::{AtomicU64, Ordering};

const RUNTIME: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/helpers/runtime.clif");
const CALLER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/helpers/caller.clif");

/// Whether it succeeded, standard output and standard error.
fn run(args: &[&str]) -> (bool, String, String) {
    let output = Command::new(env!("CARGO_BIN_EXE_clif-fold")).args(args).output().unwrap();
    (output.status.success(), String::from_utf8(output.stdout).unwrap(), String::from_utf8(output.stderr).unwrap())
}

/// Runs `opt` with this helpers file. Its path is left out of the messages.
fn opt_with(helpers: impl AsRef<[u8]>) -> (bool, String, String) {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, helpers).unwrap();
    let path = file.path().to_str().unwrap();
    let (succeeded, stdout, stderr) = run(&["opt", CALLER, "--helpers", path]);
    (succeeded, stdout, stderr.replace(path, "FILE"))
}

#[test]
fn each_command_takes_the_stored_file_and_reports_what_never_matches() {
    for command in ["opt", "compile", "test"] {
        let (succeeded, _, stderr) = run(&[command, CALLER, "--helpers", RUNTIME]);
        assert!(succeeded && stderr.contains("no function imports the helper %grow"), "{command}: {stderr}");
        assert!(stderr.lines().count() == 6 && !stderr.contains("%get"), "{command}: {stderr}");
    }
    assert!(!run(&["test", CALLER]).0, "without the file, there is no fast path to check");
}

#[test]
fn a_helper_that_two_files_describe_matches_in_both() {
    let cold = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&cold, "; helper: %get cold").unwrap();
    let (succeeded, _, stderr) =
        run(&["opt", CALLER, "--helpers", RUNTIME, "--helpers", cold.path().to_str().unwrap()]);
    assert!(succeeded && !stderr.contains("%get"), "{stderr}");
}

#[test]
fn other_spellings_of_the_file_give_the_same_result() {
    let text = std::fs::read_to_string(RUNTIME).unwrap();
    for spelling in [text.replace('\n', "\r\n"), format!("\u{feff}{text}"), text.replace(' ', "\t")] {
        assert_eq!(opt_with(spelling), opt_with(&text));
    }
}

#[test]
fn a_mistake_names_its_line() {
    let function = |signature: &str, body: &str| format!("\nfunction %get{signature} {{\n{body}\n}}\n");
    let returns = "block0(v0: i64, v1: i64):\nreturn v0";
    let cases = [
        ("\n; helper: %get puer".to_owned(), "`puer` is not"),
        ("\n; helper: %get pure ; helper: %set puer".to_owned(), "`puer` is not"),
        ("\n; helper: get pure".to_owned(), "write `; helper: %name"),
        ("; helper: %get cold\n; Helper %get pure".to_owned(), "write `; helper: %name"),
        ("\n; helper: %get".to_owned(), "write `; helper: %name"),
        ("\n; helper: %get frees".to_owned(), "`frees` needs"),
        ("\n; helper: %get frees 2".to_owned(), "a pointer for argument 2"),
        ("; helper: %get pure\n; helper: %get allocates".to_owned(), "cannot be both"),
        (function("(i64) -> i64", "block0(v0: i64):\nreturn v0"), "is imported as (i64, i64) -> i64"),
        (function("(i64, i64) -> i32", returns), "does not verify"),
        (
            function("(i64, i64) -> i64", "fn0 = %get(i64)\nblock0(v0: i64, v1: i64):\ncall fn0(v0)\nreturn v0"),
            "another signature",
        ),
        (function("(i64, i64) -> i64", &format!("fn0 = u0:1(i64)\n{returns}")), "write `%symbol`"),
        (
            function("(i64, i64) -> i64", "block0(v0: i64, v1: i64):\nv2 = get_return_address.i64\nreturn v2"),
            "fast path",
        ),
        (
            "\nfunction %other() {\nfn0 = %get(i64, i64) -> i64 tail\nblock0:\nv0 = func_addr.i64 fn0\nreturn\n}"
                .to_owned(),
            "and not as (i64, i64) -> i64 tail",
        ),
        (function("(i64, i64) -> i64", &format!("gv0 = symbol userextname0\n{returns}")), "stands for nothing"),
        ("\nfunction %get(".to_owned(), "expected"),
        ("\nfunction %get() { block4000000000: return }".to_owned(), "too large"),
    ];
    for (text, cause) in cases {
        let (succeeded, stdout, stderr) = opt_with(&text);
        assert!(!succeeded && stdout.is_empty() && stderr.starts_with("FILE:2: "), "{text}: {stderr}");
        assert!(stderr.contains(cause), "{text}: {stderr}");
    }
    assert!(opt_with("").2.contains("no function and no `; helper:` line"));
}

#[test]
fn a_comment_without_a_name_is_no_annotation() {
    let helpers = Helpers::from_annotations("; helper: the one below\n  v0 = iconst.i8 0 ; helper: %f cold", "-");
    assert_eq!(Vec::from_iter(helpers.unwrap().unmatched()), ["f"]);
}

#[test]
fn a_profile_lists_the_callees() {
    let profile = tempfile::NamedTempFile::new().unwrap();
    let path = profile.path().to_str().unwrap();
    assert!(run(&["profile", CALLER, "-o", path]).0);
    let (_, _, stderr) = run(&["opt", CALLER, "--profile", path, "--stats"]);
    assert!(stderr.contains("2  get\n") && stderr.contains("2 from block0 of %element"), "{stderr}");
    let report: serde_json::Value = run(&["opt", CALLER, "--profile", path, "--json"]).1.parse().unwrap();
    assert_eq!(report["calls"][0]["calls"], 2);
    assert_eq!(report["functions"][0]["remarks"], serde_json::json!([]));
}

/// Adds its argument to a module's own data, and has the real helper double an odd one.
const SPEND: &str = "
    function %spend(i64) -> i64 {
        gv0 = symbol %spent
        fn0 = %spend(i64) -> i64
    block0(v0: i64):
        v1 = ireduce.i8 v0
        v2 = iconst.i8 1
        v3 = band v1, v2
        brif v3, block2, block1
    block1:
        v4 = symbol_value.i64 gv0
        v5 = load.i64 notrap aligned v4
        v6 = iadd v5, v0
        store notrap aligned v6, v4
        return v6
    block2:
        v7 = call fn0(v0)
        return v7
    }";

static REAL_CALLS: AtomicU64 = AtomicU64::new(0);

extern "C" fn spend(amount: u64) -> u64 {
    REAL_CALLS.fetch_add(1, Ordering::Relaxed);
    2 * amount
}

fn module_with(helpers: &Helpers) -> FoldingModule<JITModule> {
    let mut builder = JITBuilder::new(default_libcall_names()).unwrap();
    builder.symbol("spend", spend as *const u8);
    let mut module = FoldingModule::new(JITModule::new(builder));
    module.use_helpers(helpers.clone()).unwrap();
    module
}

/// Defines a function that passes its argument, of this type, to `spend`.
#[expect(clippy::result_large_err, reason = "the error is the one that `Module` returns")]
fn define_caller(module: &mut FoldingModule<JITModule>, ty: &str) -> ModuleResult<FuncId> {
    let convention = module.isa().default_call_conv();
    let text = format!(
        "function %f({ty}) -> {ty} {convention} {{
            fn0 = u0:0({ty}) -> {ty} {convention}
        block0(v0: {ty}):
            v1 = call fn0(v0)
            return v1
        }}"
    );
    let func = cranelift_reader::parse_functions(&text).unwrap().remove(0);
    module.declare_function("spend", Linkage::Import, &func.signature)?;
    let id = module.declare_anonymous_function(&func.signature)?;
    module.define_function(id, &mut Context::for_function(func)).map(|()| id)
}

fn has_fast_path(module: &FoldingModule<JITModule>) -> bool {
    module.last_report().unwrap().rules().any(|(rule, count)| rule == "fast-path" && count == 1)
}

#[test]
fn a_fast_path_reaches_a_modules_import_and_its_data() {
    let mut helpers: Helpers = SPEND.parse().unwrap();
    helpers.add_effect("misspelt", HelperEffect::Pure).unwrap();
    let mut module = module_with(&helpers);
    define_caller(&mut module, "i64").unwrap();
    assert!(!has_fast_path(&module), "the module has no such data yet");

    let (data, mut zeros) =
        (module.declare_data("spent", Linkage::Local, true, false).unwrap(), DataDescription::new());
    zeros.define_zeroinit(8);
    zeros.set_align(8);
    module.define_data(data, &zeros).unwrap();
    let id = define_caller(&mut module, "i64").unwrap();
    module.finalize_definitions().unwrap();
    // SAFETY: that is the function's signature.
    let caller: extern "C" fn(u64) -> u64 = unsafe { std::mem::transmute(module.get_finalized_function(id)) };
    assert_eq!([2, 4, 5].map(|amount| caller(amount)), [2, 6, 10]);
    assert_eq!(REAL_CALLS.load(Ordering::Relaxed), 1);
    assert_eq!(Vec::from_iter(helpers.unmatched()), ["misspelt"]);
}

#[test]
fn an_import_with_another_signature_fails_its_definition() {
    let error = define_caller(&mut module_with(&SPEND.parse().unwrap()), "i32").unwrap_err();
    assert!(format!("{error:?}").contains("line 2: %spend is imported as (i32) -> i32"), "{error:?}");
}

#[test]
fn objects_that_stay_in_slots_add_little_to_the_frame() {
    let object = |index: usize| format!("v{index} = call fn0()\nstore v0, v{index}\nstore v0, v{index}+120\n");
    let objects: String = (1..40).map(object).collect();
    let text = format!("function %f(i64) {{\nfn0 = %new() -> i64\nblock0(v0: i64):\n{objects}return\n}}");
    let frame_and_calls = |without: &[Pass]| {
        let module = module_with(&Helpers::new());
        let mut passes = without.iter().copied().fold(PassManager::new(module.isa()), PassManager::without);
        passes.use_helpers("; helper: %new allocates".parse().unwrap()).unwrap();
        let mut func = cranelift_reader::parse_functions(&text).unwrap().remove(0);
        passes.run(&mut func);
        (func.fixed_stack_size(), func.to_string().matches("call").count())
    };
    assert_eq!(frame_and_calls(&[]), (0, 0));
    assert_eq!(frame_and_calls(&[Pass::Slots]), (256, 37));
    assert_eq!(frame_and_calls(&[Pass::Helpers]), (0, 39));
}
