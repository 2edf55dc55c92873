//! `try` on projects as users have them. These build Cranelift twice, and need the registry.

use serde_json::Value;
use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::SystemTime;
use walkdir::WalkDir;

const WORKSPACE: &str = r#"
[workspace]
members = ["app", "tool"]
resolver = "3"

# Quick to build.
[profile.release]
opt-level = 0
strip = true
"#;
const JIT: &str = r#"
[package]
name = "jit"
edition = "2024"

[dependencies]
cranelift-codegen = "0.131"
cranelift-frontend = "0.131"
cranelift-jit = "0.131"
cranelift-module = "0.131"
"#;
const APP: &str = r#"
[package]
name = "app"
edition = "2024"

[features]
default = ["compiler"]
compiler = ["dep:jit"]

[dependencies]
jit = { path = "../../jit", optional = true }
"#;
const BENCH: &str = r#"
[dev-dependencies]
criterion = { version = "0.5", default-features = false }

[[bench]]
name = "totals"
harness = false
required-features = ["compiler"]
"#;
/// It writes into its own folder, and changes a file that is there.
const BUILD_SCRIPT: &str = r#"fn main() {
    std::fs::create_dir_all("src").unwrap();
    std::fs::write("src/generated.rs", "const ROUNDS: u32 = 50;").unwrap();
    std::fs::write("stamp", "built").unwrap();
    println!("cargo::rerun-if-changed=build.rs");
}"#;
const RUN: &str = r#"fn main() {
    let (start, total) = (std::time::Instant::now(), jit::compile()(200_000, &mut 0));
    if std::env::args().len() == 1 { println!("{total}"); }
    println!("{:?}", start.elapsed());
}"#;
const LIE: &str = "function %scramble(i64) -> i64 {\nblock0(v0: i64):\nreturn v0\n}";
const TOTALS: &str = r#"
fn bench(c: &mut criterion::Criterion) {
    let total = jit::compile();
    c.bench_function("ten", |b| b.iter(|| total(10, &mut 0)));
}
criterion::criterion_group!(all, bench);
criterion::criterion_main!(all);"#;

/// A workspace with several binaries in `space`, and beside it the JIT that they use.
struct Project(PathBuf);

impl Project {
    /// The folder is the same each time, so that its copy and its build are used again.
    fn new(name: &str, more_of_app: &str) -> Self {
        let project = Self(std::env::temp_dir().join(format!("clif-fold-try-{name}")));
        _ = fs::remove_dir_all(&project.0);
        for (path, text) in [
            ("jit/Cargo.toml", JIT),
            ("jit/build.rs", BUILD_SCRIPT),
            ("jit/stamp", "new"),
            ("jit/src/lib.rs", include_str!("project/jit.rs")),
            ("space/Cargo.toml", WORKSPACE),
            ("space/app/Cargo.toml", &format!("{APP}{more_of_app}")),
            ("space/app/build.rs", BUILD_SCRIPT),
            ("space/app/src/bin/run.rs", RUN),
            ("space/app/src/bin/other.rs", "fn main() {}"),
            ("space/app/tests/total.rs", "#[test] fn total() { assert_ne!(jit::compile()(9, &mut 0), 0); }"),
            ("space/tool/Cargo.toml", "[package]\nname = \"tool\"\nedition = \"2024\""),
            ("space/tool/src/main.rs", "fn main() {}"),
        ] {
            project.write(path, text);
        }
        project
    }

    fn write(&self, path: &str, text: &str) {
        fs::create_dir_all(self.0.join(path).parent().unwrap()).unwrap();
        fs::write(self.0.join(path), text).unwrap();
    }

    fn contents(&self) -> BTreeMap<PathBuf, (Option<Vec<u8>>, SystemTime)> {
        let entries = WalkDir::new(&self.0).into_iter().map(|entry| entry.unwrap().into_path());
        entries
            .map(|path| (path.clone(), (fs::read(&path).ok(), path.metadata().unwrap().modified().unwrap())))
            .collect()
    }

    /// Runs the script from inside the workspace, and checks that no byte there has changed.
    fn run(&self, line: &str) -> (bool, String, String) {
        let (before, script) = (self.contents(), Path::new(env!("CARGO_MANIFEST_DIR")).join("try"));
        let output = Command::new(script).args(line.split(' ')).current_dir(self.0.join("space")).output().unwrap();
        assert!(self.contents() == before, "`try {line}` has changed the project");
        (output.status.success(), String::from_utf8(output.stdout).unwrap(), String::from_utf8(output.stderr).unwrap())
    }

    fn output(&self, line: &str) -> String {
        let (succeeds, stdout, stderr) = self.run(line);
        assert!(succeeds, "{line}: {stdout}{stderr}");
        stdout
    }

    fn report(&self, line: &str) -> Value {
        serde_json::from_str(&self.output(&format!("--json {line}"))).unwrap()
    }

    #[track_caller]
    fn refuses(&self, line: &str, cause: &str) {
        let (succeeds, _, stderr) = self.run(line);
        assert!(!succeeds && stderr.contains(cause) && !stderr.contains("building --"), "{line}: {stderr}");
    }
}

#[test]
fn what_cannot_work_is_refused_before_the_build() {
    let project = Project::new("refusals", "");
    project.refuses(".", "several binaries; choose one of\n  --bin other, run, tool\n  --test total");
    project.refuses(". --bench totals", "has no `--bench totals`");
    project.refuses(". --package none", "has no package `none`");
    project.refuses(". --bin tool", "does not use Cranelift");
    project.refuses(". --bin run --no-default-features", "does not use Cranelift");
    project.refuses(". --bin run --features none", "does not");
    project.refuses(". --bin run --without retipe", "retipe");
    project.refuses(". --bin run --use-profile Cargo.toml", "Cargo.toml:");
    project.refuses(". --bin run --helpers none.clif", "none.clif");
    project.refuses(". --bin run --save-profile none/profile", "cannot write");
    project.write("space/.cargo/config.toml", "[build]\ntarget = \"wasm32-unknown-unknown\"");
    project.refuses(". --bin run", "is built for wasm32-unknown-unknown, which cannot run here");
}

#[test]
fn the_copy_has_every_package_that_cargo_reads_and_no_other() {
    const NO_JIT: &str = "does not use Cranelift";
    let project = Project::new("members", "");
    let package = |folder: &str, name: &str, more: &str| {
        project
            .write(&format!("{folder}/Cargo.toml"), &format!("[package]\nname = {name:?}\nedition = \"2024\"\n{more}"));
        project.write(&format!("{folder}/src/lib.rs"), "");
    };
    project.write("space/Cargo.toml", &WORKSPACE.replace("\"app\",", "\"crates/*\", \"../outer\","));
    project.write("space/.cargo/config.toml", "[patch.crates-io]\nitoa = { path = \"../side\" }");
    package("outer", "outer", "workspace = \"../space\"");
    package("side", "itoa", "version = \"1.99.0\"");
    package("space/crates/old", "inner", "[dependencies]\nitoa = \"1.99\"");
    project.refuses(". --bin tool", NO_JIT);
    fs::rename(project.0.join("space/crates/old"), project.0.join("space/crates/new")).unwrap();
    project.refuses("../outer --bin tool", NO_JIT);
}

#[test]
fn linked_settings_and_a_worktrees_git_data_are_copied_and_not_written() {
    let project = Project::new("linked", "");
    project.write("side/Cargo.toml", "[package]\nname = \"itoa\"\nversion = \"1.99.0\"\nedition = \"2024\"");
    project.write("side/src/lib.rs", "");
    project
        .write("settings/config.toml", &format!("[patch.crates-io]\nitoa = {{ path = {:?} }}", project.0.join("side")));
    std::os::unix::fs::symlink("../settings", project.0.join("space/.cargo")).unwrap();
    project.write("main.git/worktrees/space/commondir", "../..\n");
    project.write("main.git/worktrees/space/index", "old");
    project.write("space/.git", &format!("gitdir: {}\n", project.0.join("main.git/worktrees/space").display()));
    // As `git describe --dirty` does.
    let refresh = r#"let own = std::fs::read_to_string("../.git").unwrap()["gitdir: ".len()..].trim().to_owned();
        std::fs::read(own.clone() + "/../../worktrees/space/index").unwrap();
        std::fs::write(own + "/index", "new").unwrap();"#;
    project.write("space/app/build.rs", &format!("fn main() {{ {refresh} }}"));
    for _ in 0..2 {
        assert_eq!(project.report(". --bin run --rounds 1")["same"], true);
    }
}

#[test]
fn two_checkouts_of_one_package_are_kept_apart() {
    let checkouts = [("first", 3), ("second", 4)].map(|(name, code)| {
        let project = Project::new(name, "");
        project
            .write("space/app/src/bin/run.rs", &format!("fn main() {{ jit::compile(); std::process::exit({code}) }}"));
        (project, code)
    });
    for (project, code) in [&checkouts[0], &checkouts[1], &checkouts[0]] {
        assert_eq!(project.report(". --bin run --rounds 1")["exit_code"], *code);
    }
}

#[test]
fn a_cache_a_hang_and_a_failed_training_are_reported() {
    const MOODS: &str = r#"fn main() {
        let (mood, cache) = (std::env::args().nth(1).unwrap(), std::env::args().nth(2).unwrap_or_default());
        if mood == "cached" && std::fs::File::create_new(&cache).is_err() { return; }
        if mood == "partly" && std::fs::File::create_new(&cache).is_ok() { jit::compile(); }
        let total = jit::compile();
        while mood == "waiting" && total(1, &mut 0) == 1 { std::thread::sleep(std::time::Duration::from_millis(10)); }
        std::process::exit((mood == "failing").into());
    }"#;
    let (project, folder) = (Project::new("moods", ""), tempfile::tempdir().unwrap());
    project.write("space/app/src/bin/run.rs", MOODS);
    project.write("lie.clif", LIE);
    let file = folder.path().join("file");
    let fails = |line: String, cause| {
        let (succeeds, _, stderr) = project.run(&format!(". --bin run {line}"));
        assert!(!succeeds && stderr.contains(cause), "{stderr}");
    };
    fails(format!("-- cached {}", file.display()), "turn off its cache");
    fails(format!("--save-profile {} -- failing", file.display()), "is left as it is");
    assert!(fs::read(file).unwrap().is_empty());
    let text = project.output(&format!(". --bin run --rounds 1 -- partly {}", folder.path().join("other").display()));
    assert!(text.contains("1 functions of the first's 2: the others were NOT COMPARED"), "{text}");
    fails("--helpers ../lie.clif -- waiting".to_owned(), "with the passes, the program has not ended");
}

#[test]
fn objects_that_are_written_beside_a_jit_are_said_to_be_unchecked() {
    const COMPILER: &str = r#"use cranelift_codegen::{ir::*, isa, settings};
    use cranelift_module::Module;
    fn main() {
        jit::compile();
        let isa = isa::lookup_by_name(env!("HOST")).unwrap().finish(settings::Flags::new(settings::builder())).unwrap();
        let builder = cranelift_object::ObjectBuilder::new(isa, "a", cranelift_module::default_libcall_names());
        let mut module = cranelift_object::ObjectModule::new(builder.unwrap());
        let mut context = module.make_context();
        let block = context.func.dfg.make_block();
        context.func.layout.append_block(block);
        let mut cursor = cranelift_codegen::cursor::FuncCursor::new(&mut context.func);
        cranelift_codegen::cursor::Cursor::goto_bottom(&mut cursor, block);
        cursor.ins().return_(&[]);
        let id = module.declare_anonymous_function(&context.func.signature).unwrap();
        module.define_function(id, &mut context).unwrap();
    }"#;
    let crates = ["codegen", "module", "object"].map(|name| format!("cranelift-{name} = \"0.131\"\n"));
    let project = Project::new("objects", &crates.concat());
    let script = r#"fn main() { println!("cargo::rustc-env=HOST={}", std::env::var("HOST").unwrap()); }"#;
    project.write("space/app/build.rs", script);
    project.write("space/app/src/bin/run.rs", COMPILER);
    let text = project.output(". --bin run --rounds 1");
    assert!(text.contains("functions: 2") && text.contains("NOT TIMED OR CHECKED"), "{text}");
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "sampling needs Linux")]
fn a_program_that_a_test_starts_finds_its_library_and_is_sampled_by_its_own_symbols() {
    const SCRIPT: &str = r#"fn main() {
        let folder = std::env::var("OUT_DIR").unwrap();
        let mut rustc = std::process::Command::new(std::env::var("RUSTC").unwrap());
        assert!(rustc.args(["--crate-type=cdylib", "runtime.rs", "--out-dir", &folder]).status().unwrap().success());
        println!("cargo::rustc-link-search=native={folder}");
    }"#;
    const PROGRAM: &str = r#"#[link(name = "runtime")]
    unsafe extern "C" { safe fn steps() -> u32; }
    fn interpret(mut left: u32) { while left > 0 { left -= 1; } }
    fn main() { jit::compile(); interpret(steps()); }"#;
    const TEST: &str = r#"#[test] fn run() { assert!(std::process::Command::new(env!("CARGO_BIN_EXE_run")).status().unwrap().success()); }"#;
    let project = Project::new("child", "");
    project.write("space/app/build.rs", SCRIPT);
    project.write("space/app/runtime.rs", r#"#[no_mangle] pub extern "C" fn steps() -> u32 { 200_000_000 }"#);
    project.write("space/app/src/bin/run.rs", PROGRAM);
    project.write("space/app/tests/total.rs", TEST);
    let text = project.output(". --test total --rounds 1");
    assert!(text.contains("run::interpret"), "{text}");
}

#[test]
fn a_plain_benchmark_of_several_processes_is_dumped_whole_and_survives_a_cleaning() {
    const PLAIN: &str = r#"// Too slow for Criterion.
    fn main() {
        jit::compile();
        if std::env::args().len() > 1 {
            std::process::Command::new(std::env::current_exe().unwrap()).status().unwrap();
            std::process::Command::new("sh").args(["-c", "sleep 0.1; echo late; sleep 30"]).spawn().unwrap();
            std::process::exit(std::env::var("CARGO_PKG_NAME").unwrap().len() as i32);
        }
    }"#;
    let (project, dump) = (Project::new("processes", BENCH), tempfile::tempdir().unwrap());
    project.write("space/app/benches/totals.rs", PLAIN);
    project.write("jit/src/generated.rs", "const ROUNDS: u32 = 50;");
    let report = project.report(&format!(". --bench totals --rounds 1 --dump {}", dump.path().display()));
    assert!(report["exit_code"] == 3 && report["next_step"].as_str().unwrap().contains("its result"), "{report}");
    assert_eq!(fs::read_dir(dump.path().join("after")).unwrap().count(), 2);
    // The process that it leaves behind is heard, but not waited for.
    assert!(report["stock"]["run_seconds"].as_f64().unwrap() < 30.0 && report["lines"]["compared"] == 1, "{report}");

    fs::remove_file(project.0.join("jit/src/generated.rs")).unwrap();
    let text = project.output(". --bench totals --rounds 1");
    assert!(text.contains("leaves a process behind"), "{text}");
}

#[test]
fn a_workspace_that_has_the_passes_already_is_timed_sampled_and_dumped() {
    let passes = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../versions/131");
    let project = Project::new("workspace", &format!("clif-fold-131 = {{ path = {passes:?} }}\n{BENCH}"));
    project.write("space/app/benches/totals.rs", TOTALS);
    let dump = tempfile::tempdir().unwrap();
    let report = project.report(&format!(". --bin run --rounds 2 --dump {}", dump.path().display()));
    assert!(
        report["same"] == true && report["has_passes"] == true && report["verdict"] == "too few rounds",
        "{report}"
    );
    if cfg!(target_os = "linux") {
        assert_eq!(report["time"]["hottest_helpers"][0]["name"], "scramble", "{report}");
        assert!(report["next_step"].as_str().unwrap().contains("a fast path for %scramble"), "{report}");
    }
    for stage in ["before", "after"] {
        let text = fs::read_to_string(dump.path().join(stage).join("0000-script_total_funcid1.clif")).unwrap();
        assert!(text.contains("fn0 = %scramble") && text.contains("aligned region2"), "{text}");
        let functions = cranelift_reader::parse_functions(&text).unwrap();
        let flags =
            clif_fold::cranelift_codegen::settings::Flags::new(clif_fold::cranelift_codegen::settings::builder());
        clif_fold::cranelift_codegen::verify_function(&functions[0], &flags).unwrap();
    }

    let text = project.output(". --bin run --rounds 2 -- only-timings");
    assert!(text.contains("NOT COMPARED") && !text.contains("agrees") && text.contains("steady state"), "{text}");
    assert_eq!(project.report("app --test total --rounds 1")["same"], true);
    for words in ["", " -- --quick"] {
        let report = project.report(&format!(". --bench totals --no-default-features --rounds 1{words}"));
        assert!(report["benchmarks"]["ten"]["speedup"].is_f64() && report["same"].is_null(), "{report}");
    }

    // A helpers file that lies is caught, and an edit is seen.
    project.write("lie.clif", LIE);
    project.write("space/app/Cargo.toml", &APP.replace("[features]", "default-run = \"run\"\n[features]"));
    let (succeeds, stdout, stderr) = project.run(". --helpers ../lie.clif --rounds 1");
    assert!(!succeeds && stdout.contains("DIFFERS: only with the helpers file"), "{stdout}{stderr}");
}

#[test]
fn a_vendored_project_with_a_target_keeps_its_own_sources() {
    let project = Project::new("vendored", "");
    let run = |program, line: &str| {
        let output = Command::new(program).args(line.split(' ')).current_dir(project.0.join("space")).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    };
    let (sources, host) = (run("cargo", "vendor --respect-source-config"), run("rustc", "--print host-tuple"));
    project.write("space/.cargo/config.toml", &format!("[build]\ntarget = {:?}\n{sources}", host.trim()));
    assert!(!project.0.join("space/vendor/cranelift-reader").exists());
    assert_eq!(project.report(". --bin run --profile --rounds 1")["same"], true);
}
