//! The command line, as a user meets it.

use std::fs;
use std::io::Write;
use std::process::{Command, Output, Stdio};

const ROUND_TRIP: &str = "test run
set opt_level=speed
target x86_64
target aarch64

function %f(f64) -> f64 {
block0(v0: f64):
    v1 = bitcast.i64 v0 ; a comment
    v2 = bitcast.f64 v1
    return v2
}
; run: %f(0x1.0p0) == 0x1.0p0

function %g() -> i8 {
block0:
    v0 = iconst.i8 1
    return v0
}
; run
";

fn command(args: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_clif-fold"));
    command.args(args).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

/// The exit code, standard output and standard error.
fn run(args: &[&str], input: impl AsRef<[u8]>) -> (i32, String, String) {
    let mut child = command(args).spawn().unwrap();
    // Bad usage ends the command before it reads.
    _ = child.stdin.take().unwrap().write_all(input.as_ref());
    let Output { status, stdout, stderr } = child.wait_with_output().unwrap();
    (status.code().unwrap(), String::from_utf8(stdout).unwrap(), String::from_utf8(stderr).unwrap())
}

fn succeed(args: &[&str], input: &str) -> String {
    let (code, stdout, stderr) = run(args, input);
    assert_eq!(code, 0, "{stderr}");
    stdout
}

fn body(text: &str) -> String {
    format!("function %f(i32, i64) -> i32 {{\nblock0(v0: i32, v1: i64):\n    {text}\n    return v0\n}}\n")
}

#[test]
fn opt_keeps_what_clif_util_needs() {
    let text = succeed(&["opt", "-"], ROUND_TRIP);
    assert!(
        text.starts_with("test run\nset opt_level=speed\ntarget x86_64\ntarget aarch64\n") && !text.contains("bitcast")
    );
    assert!(text.contains("}\n; run: %f(0x1.0p0) == 0x1.0p0\n") && text.ends_with("}\n; run\n"), "{text}");
    assert!(succeed(&["test", "-"], &text).contains("1 files passed"));
    assert!(succeed(&["opt", "-", "--without", "retype"], ROUND_TRIP).contains("bitcast"));
    assert!(succeed(&["opt", "-", "--passes", "slots,sweep"], ROUND_TRIP).contains("bitcast"));
}

#[test]
fn target_replaces_the_files_and_brings_older_features() {
    let text = succeed(&["opt", "-", "--target", "x86_64 has_avx2"], ROUND_TRIP);
    assert!(
        text.contains("\ntarget x86_64 has_avx2 has_sse3 has_ssse3 has_sse41 has_sse42 has_avx\n")
            && !text.contains("aarch64")
    );
}

#[test]
fn other_spellings_of_a_file_give_the_same_result() {
    let clean = succeed(&["opt", "-"], ROUND_TRIP);
    let variants = [
        ROUND_TRIP.replace('\n', "\r\n"),
        format!("\u{feff}{ROUND_TRIP}"),
        ROUND_TRIP.replace("    ", "\t").replace("target ", "target\t"),
        ROUND_TRIP.trim_end().to_owned(),
        ROUND_TRIP.replace("a comment", "größer – 漢字"),
    ];
    variants.iter().for_each(|variant| assert_eq!(succeed(&["opt", "-"], variant), clean, "{variant:?}"));

    let constants = |name: &str| {
        let text = format!(
            "function %f() -> i64x2 {{\n{name} = 0x{:032x}\nblock0:\nv0 = vconst.i64x2 {name}\nv1 = vconst.i64x2 [2 3]\nv2 = iadd v0, v1\nreturn v2\n}}",
            1
        );
        succeed(&["opt", "-"], &text)
    };
    assert_eq!(constants("const1"), constants("const0"));
}

#[test]
fn bad_input_gets_its_line_and_cause() {
    let cases = [
        (ROUND_TRIP[..ROUND_TRIP.find("    v2").unwrap()].to_owned(), "<stdin>:8:", "truncated"),
        (body("v2 = iadd v0, v1"), "<stdin>:3:", "has type i64, expected i32"),
        (body("v2 = iadd v0, v9"), "<stdin>:", "v9"),
        (body("v2 = iadd_imm v0, 1"), "<stdin>:3:", "`iadd_imm` is an opcode of an older Cranelift"),
        (body("v2 = stack_load.i32 ss0"), "<stdin>:3:", "`stack_load` is an opcode of an older Cranelift"),
        (body("v4000000000 = iadd v0, v0"), "<stdin>:3:", "`v4000000000` is too large"),
        (body("v2 = vconst.i32x4 [0 0 0 0] ; undef: 4"), "<stdin>:3:", "lane 4 is out of range"),
        (body("v2 = iconst.i32 0 ; undef: 0"), "<stdin>:3:", "not a 128-bit `vconst`"),
        (body("; readonly: %table 1"), "<stdin>:3:", "two hex digits"),
        (body("v2 = vconst.i32x4 const7"), "<stdin>:3:", "undefined constant const7"),
        (String::new(), "<stdin>:1:", "no function"),
        ("(module (func))".to_owned(), "<stdin>:1:", "WebAssembly text"),
        ("\0asm\x01\0\0\0".to_owned(), "<stdin>:1:", "WebAssembly module"),
        ("define i32 @f() {\n  ret i32 0\n}".to_owned(), "<stdin>:1:", "LLVM IR"),
        (format!("target vax\n{}", body("")), "<stdin>:1:", ""),
    ];
    for (input, place, cause) in cases {
        let (code, stdout, stderr) = run(&["opt", "-"], &input);
        assert!(
            code == 1 && stdout.is_empty() && stderr.starts_with(place) && stderr.contains(cause),
            "{input}\n{code} {stderr}"
        );
        assert!(!stderr.contains("panicked"), "{stderr}");
    }
}

#[test]
fn bad_usage_exits_with_two() {
    for (args, cause) in [
        (["--passes", "retyp"], "retype"),
        (["--target", "vax"], "vax"),
        (["--target", "x86_64 has_wings"], "has_wings"),
    ] {
        let (code, _, stderr) = run(&["opt", "-", args[0], args[1]], "");
        assert!(code == 2 && stderr.contains(cause), "{stderr}");
    }
}

#[test]
fn output_is_written_whole_or_not_at_all() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("a.clif");
    let (name, broken) = (path.to_str().unwrap(), format!("{ROUND_TRIP}{}", body("v2 = iadd v0, v1")));
    fs::write(&path, &broken).unwrap();
    assert_eq!(run(&["opt", name, "-o", name], "").0, 1);
    assert_eq!(fs::read_to_string(&path).unwrap(), broken);

    fs::write(&path, ROUND_TRIP).unwrap();
    succeed(&["opt", name, "-o", name], "");
    assert_eq!(fs::read_to_string(&path).unwrap(), succeed(&["opt", "-"], ROUND_TRIP));
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
}

#[test]
fn a_closed_pipe_is_no_failure() {
    let mut child = command(&["opt", "-"]).spawn().unwrap();
    drop(child.stdout.take());
    child.stdin.take().unwrap().write_all(ROUND_TRIP.as_bytes()).unwrap();
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty());
}

#[test]
fn reports_are_for_people_and_for_scripts() {
    let (_, stdout, stderr) = run(&["opt", "-", "--stats"], ROUND_TRIP);
    assert!(stdout.contains("function %f") && stderr.contains("retype               1 rewrites"), "{stderr}");
    let report: serde_json::Value =
        serde_json::from_str(&succeed(&["opt", "-", "--stats", "--json"], ROUND_TRIP)).unwrap();
    let first = &report["functions"][0];
    assert_eq!((&report["version"], &first["name"], &first["changed"]), (&1.into(), &"%f".into(), &true.into()));
    assert_eq!(first["rules"]["cast-pair"], 1);
}

#[test]
fn compile_counts_both_sides_and_names_what_cannot_lower() {
    let text = succeed(&["compile", "-", "--diff"], ROUND_TRIP);
    assert!(
        text.contains("; %f on x86_64: 2 -> 0 instructions, 2 -> 0 cross-bank moves\n") && text.contains("\n-  fmov"),
        "{text}"
    );
    let bytes = "function %bytes(i8x16) -> i8x16 {\nblock0(v0: i8x16):\nv1 = imul v0, v0\nreturn v1\n}";
    let (code, _, stderr) = run(&["compile", "-", "--target", "x86_64"], bytes);
    assert!(code == 1 && stderr.contains("cannot lower %bytes"), "{stderr}");
}

#[test]
fn test_fails_on_a_wrong_answer_and_counts_skipped_runs() {
    let (code, _, stderr) = run(&["test", "-"], ROUND_TRIP.replace("== 0x1.0p0", "== 0x1.0p1"));
    assert!(code == 1 && stderr.contains("<stdin>:6:"), "{stderr}");
    assert!(
        succeed(&["test", "-"], &ROUND_TRIP.replace("x86_64", "riscv64").replace("aarch64", "s390x"))
            .contains("0 runs executed, 4 skipped")
    );
    assert_eq!(run(&["test", "-"], format!("test fold\n{}; check: imul\n", body(""))).0, 1);
    let (code, _, stderr) = run(&["test", "-"], format!("test run\n{}; run: %f(0, 0) == 0\n", body("trapz v0, user1")));
    assert!(code == 1 && stderr.starts_with("<stdin>:2: `run: %f(0, 0) == 0` trapped"), "{stderr}");
    assert_eq!(run(&["test", "-"], format!("test folding\n{}", body(""))).0, 1);
}

#[test]
fn blessing_rewrites_only_the_expectations() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("a.clif");
    let name = path.to_str().unwrap();
    fs::write(
        &path,
        ROUND_TRIP.replace("test run", "test compile precise-output\ntest run").replace("target aarch64\n", "")
            + ";; a note\n; stale\n",
    )
    .unwrap();
    assert_eq!(run(&["test", name], "").0, 1);
    assert!(command(&["test", name]).env("CRANELIFT_TEST_BLESS", "1").output().unwrap().status.success());
    let blessed = fs::read_to_string(&path).unwrap();
    assert!(
        blessed.contains("; Disassembled:")
            && blessed.contains(";; a note")
            && blessed.contains("; run\n")
            && !blessed.contains("stale")
    );
    succeed(&["test", name], "");
}

/// Writes the files to a new folder, and runs the command there.
fn run_on_files(args: &[&str], files: &[(&str, &str)]) -> (i32, String, String) {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in files {
        fs::write(folder.path().join(name), text).unwrap();
    }
    let output = command(args).args(files.iter().map(|file| file.0)).current_dir(&folder).output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    (output.status.code().unwrap(), stdout, stderr)
}

#[test]
fn opt_writes_what_cranelifts_printer_leaves_out() {
    let atomics = body("v2 = atomic_rmw.i32 big add v1, v0\n    v3 = atomic_cas.i32 notrap v1, v2, v0");
    let text = succeed(&["opt", "-"], &atomics);
    assert!(text.contains("atomic_rmw.i32 big add v1, v0") && text.contains("atomic_cas notrap v1"), "{text}");

    let dynamic = "target aarch64\nfunction %f(i32) -> i32x4 {\ngv0 = dyn_scale_target_const.i32x4\ndt0 = i32x4*gv0
        block0(v0: i32):\nv1 = splat.dt0 v0\nv2 = extract_vector v1, 0\nreturn v2\n}";
    let text = succeed(&["opt", "-"], dynamic);
    assert_eq!(succeed(&["opt", "-"], &text), text);
}

#[test]
fn several_inputs_make_one_file_that_keeps_their_data_apart() {
    let reader = |header: &str, byte: u8| {
        format!(
            "test run\n{header}\n; readonly: %table {byte:02x}\nfunction %f(i64) -> i8 {{\ngv0 = symbol %table
            block0(v0: i64):\nv1 = symbol_value.i64 gv0\nv2 = iadd v1, v0\nv3 = load.i8 v2\nreturn v3\n}}
            ; run: %f(0) == {byte}\n"
        )
    };
    let (first, second) = (reader("set opt_level=speed", 1), reader("", 2));
    let (code, joined, stderr) = run_on_files(&["opt"], &[("a.clif", &first), ("b.clif", &second)]);
    assert!(code == 0 && stderr.contains("a.clif: the header lines"), "{stderr}");
    assert!(succeed(&["test", "-"], &joined).contains("2 runs executed"), "{joined}");
}

#[test]
fn run_lines_mean_what_they_do_in_clif_util() {
    let (code, _, stderr) = run(&["test", "-"], format!("test run\n{}; run %f(1, 0) == 1\n", body("")));
    assert!(code == 1 && stderr.contains("bad run line"), "{stderr}");

    let two = ROUND_TRIP.replace("test run", "test interpret") + "; run: %h() == 2\n";
    let two = two.replace("function %g", "function %h() -> i8 {\nblock0:\nv0 = iconst.i8 2\nreturn v0\n}\nfunction %g");
    succeed(&["test", "-"], &two);

    let pulley =
        |expected| format!("test run\ntarget pulley64\ntarget i686\n{}; run: %f(1, 0) == {expected}\n", body(""));
    assert!(succeed(&["test", "-"], &pulley(1)).contains("1 runs executed, 1 skipped"));
    assert_eq!(run(&["test", "-"], pulley(2)).0, 1);
}

#[test]
fn a_trap_fails_its_file_and_no_other() {
    let trapping = format!("test run\n{}; run: %f(0, 0) == 0\n", body("trapz v0, user1"));
    let (code, stdout, _) = run_on_files(&["test"], &[("a.clif", &trapping), ("b.clif", ROUND_TRIP)]);
    assert!(code == 1 && stdout.contains("1 files passed, 1 failed"), "{stdout}");
}

#[test]
fn clif_utils_other_commands_are_checked() {
    let ill_typed = |comment| format!("test verifier\n{}", body(&format!("v2 = iadd v0, v1 {comment}")));
    succeed(&["test", "-"], &ill_typed("; error: arg 1 (v1) has type i64"));
    assert_eq!(run(&["test", "-"], ill_typed("")).0, 1);
    assert_eq!(run(&["test", "-"], ill_typed("; error: something else")).0, 1);

    let short_constant =
        "function %f() {\nconst9 = 0x0102\nblock0:\nv0 = vconst.i8x16 const9 ; error: expects const9 to\nreturn\n}";
    succeed(&["test", "-"], &format!("test verifier\n{short_constant}"));

    let two_blocks = body("jump block1\nblock1:");
    succeed(&["test", "-"], &format!("test cat\n{two_blocks}; check: jump\n; nextln: \n; nextln: block1:\n"));
    let unknown = succeed(&["test", "-"], &format!("test compile\ntarget i686\n{}", body("")));
    assert!(unknown.contains("skipped 1: Cranelift has no back end for `target i686`"), "{unknown}");
    assert_eq!(run(&["test", "-"], format!("test cat precise-output\n{}; nonsense\n", body(""))).0, 1);
    assert_eq!(run(&["test", "-"], format!("test bogus\ntarget i686\n{}", body(""))).0, 1);

    succeed(&["test", "-"], &format!("test cat\n{}; check: return v0\n", body("")));
    succeed(&["test", "-"], &format!("test print-cfg\n{}; check: digraph\n", body("")));

    let expects_failure = |line| format!("test compile expect-fail\ntarget x86_64\n{}", body(line));
    succeed(&["test", "-"], &expects_failure("v2 = load.i32 big v1"));
    assert_eq!(run(&["test", "-"], expects_failure("")).0, 1);

    let bytecode = "; VCode:\n; block0:\n;   ret\n;\n; Disassembled:\n; ret\n";
    succeed(&["test", "-"], &format!("test compile precise-output\ntarget pulley64\n{}{bytecode}", body("")));
}

#[test]
fn opt_writes_the_stack_map_of_a_stack_switch() {
    let text =
        std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/filetests/slots/stack_switch.clif")).unwrap();
    assert!(
        succeed(&["opt", "--passes", "none", "-"], &text).contains("stack_switch v0, v1, v0, stack_map=[i64 @ ss0+0]")
    );
}

#[test]
fn a_panic_that_the_passes_catch_is_not_shown() {
    let (code, _, stderr) = run(&["test", "filetests/safeguards/still_compiles.clif"], "");
    assert!(code == 0 && !stderr.contains("panicked"), "{stderr}");
}
