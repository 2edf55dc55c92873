//! Profiles: their file, finding a function again, and what the passes make of the counts.

#[path = "support/folder.rs"]
mod folder;
mod support;

use clif_fold::cranelift_codegen::Context;
use clif_fold::cranelift_codegen::ir::Function;
use clif_fold::{FoldingModule, Hints, PassManager, Profile, ProfileMatch, Profiler};
use cranelift_jit::{JITBuilder, JITModule};
use cranelift_module::{Linkage, Module, default_libcall_names};
use cranelift_object::{ObjectBuilder, ObjectModule};
use fastrand::Rng;
use folder::Folder;
use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

const MIXED: &str = include_str!("profiles/mixed.clif");
const SIDE_EXIT: &str = include_str!("profiles/side_exit.clif");
/// What the first release with profiles wrote for [`MIXED`]. It must never be written again.
const FORMAT_1: &str = include_str!("profiles/mixed.profile");

fn matches(clif: &str, profile: &Profile) -> Vec<ProfileMatch> {
    let mut passes = PassManager::new(&*support::isa("", support::AVX2));
    passes.use_profile(profile.clone());
    support::parse(clif).iter_mut().map(|func| passes.run(func).profile().unwrap()).collect()
}

#[test]
fn the_command_writes_format_1_with_edges_and_targets() {
    let folder = Folder::with(&[("a.clif", MIXED)]);
    folder.output("profile a.clif -o p");
    let text = folder.read("p");
    assert_eq!(text, FORMAT_1);
    assert!(text.contains("edges 1 0 100 0 100 99 1\ntarget 0 75 double\ntarget 0 25 negate\n"), "{text}");
    assert_eq!(text.parse::<Profile>().unwrap().to_string(), text);
}

#[test]
fn a_function_is_found_again_unless_it_has_changed() {
    use ProfileMatch::*;
    let profile: Profile = FORMAT_1.parse().unwrap();
    assert_eq!(matches(MIXED, &profile), [Counted, Counted, NeverRan, Counted]);
    let moved = MIXED.replace("0x7f00_1234_5678", "0x5500_0000_0010").replace("%sum", "u0:17").replace("v13", "v99");
    assert_eq!(matches(&moved, &profile), [Counted, Counted, NeverRan, Counted]);
    assert_eq!(matches(&MIXED.replace("icmp eq", "icmp ne"), &profile)[3], Changed);
    assert_eq!(matches(&MIXED.replace("block2, block3", "block3, block2"), &profile)[3], Changed);
    assert_eq!(matches(&MIXED.replace("ineg", "bnot"), &profile)[1], Changed);
    let reshaped = "function %sum(i64) -> i64 {\nblock0(v0: i64):\nv1 = ineg v0\nreturn v1\n}";
    assert_eq!(matches(reshaped, &profile), [Changed]);
    assert_eq!(matches(SIDE_EXIT, &profile), [Unknown, Unknown]);

    let folder = Folder::with(&[("a.clif", &MIXED.replace("ineg", "bnot")), ("p", FORMAT_1)]);
    assert!(folder.output("opt a.clif --profile p").contains("2 counted, 1 never ran, 1 changed, 0 unknown"));
    let report: serde_json::Value = serde_json::from_str(&folder.output("opt a.clif --profile p --json")).unwrap();
    assert_eq!((&report["profile"]["changed"], &report["functions"][1]["profile"]), (&1.into(), &"changed".into()));
}

#[test]
fn functions_of_one_shape_are_told_apart_by_constants_and_then_by_names() {
    use ProfileMatch::*;
    let function = |name: &str, result: u8| {
        format!("function {name}() -> i8 {{\nblock0:\nv0 = iconst.i8 {result}\nreturn v0\n}}\n")
    };
    let trained = function("%f1", 1) + "; run\n" + &function("%f2", 2) + &function("%f3", 1);
    let folder = Folder::with(&[("a.clif", &trained)]);
    folder.output("profile a.clif -o p");
    let profile = folder.read("p").parse().unwrap();
    assert_eq!(matches(&trained, &profile), [Counted, NeverRan, NeverRan]);
    assert_eq!(
        matches(&(function("%f1", 2) + &function("%f2", 1) + &function("u0:0", 9)), &profile),
        [NeverRan, Counted, Counted]
    );
}

#[test]
fn renumbering_a_callee_does_not_swap_its_callers_counts() {
    let program = |helper: u8, [first, second]: [u8; 2]| {
        let caller = |name: u8, constant: u8| {
            format!(
                "function %f{name}() -> i8 {{\nfn0 = %g{helper}()\nblock0:\ncall fn0()\nv0 = iconst.i8 {constant}\nreturn v0\n}}\n"
            )
        };
        format!("function %g{helper}() {{\nblock0:\nreturn\n}}\n{}{}; run\n", caller(first, 1), caller(second, 2))
    };
    let folder = Folder::with(&[("a.clif", &program(0, [1, 2]))]);
    folder.output("profile a.clif -o p");
    let found = matches(&program(3, [2, 1]), &folder.read("p").parse().unwrap());
    assert_eq!(found, [ProfileMatch::Counted, ProfileMatch::NeverRan, ProfileMatch::Counted]);
}

#[test]
fn profiles_merge_however_they_are_brought_together() {
    let folder = Folder::with(&[("a.clif", MIXED), ("p", FORMAT_1), ("joined", &FORMAT_1.repeat(2))]);
    let mut twice: Profile = FORMAT_1.parse().unwrap();
    twice.merge(&twice.clone());
    assert!(twice.to_string().contains("edges 2 0 200 0 200 198 2\ntarget 0 150 double"));
    for line in ["profile a.clif a.clif -o q", "profile a.clif --merge p -o q", "profile --merge joined -o q"] {
        folder.output(line);
        assert_eq!(folder.read("q"), twice.to_string(), "{line}");
    }
    assert!(folder.output("opt a.clif --explain-all --profile p --profile p").contains("%double: profile: 150 calls"));
}

#[test]
fn counts_choose_the_cold_marks_and_a_function_that_never_ran_is_left_alone() {
    let folder = Folder::with(&[("a.clif", MIXED), ("p", FORMAT_1)]);
    assert!(!folder.output("opt a.clif").contains("bitcast"));
    for flags in ["", " --everywhere"] {
        let text = folder.output(&format!("opt a.clif --explain-all --profile p{flags}"));
        for expected in
            ["block2 cold:", "block3:", "v2 = bitcast.f64 v1", "it ran 100 iterations", "reached double 75 times"]
        {
            assert!(text.contains(expected), "no `{expected}` in\n{text}");
        }
    }
    assert!(folder.output("test a.clif --profile p").contains("1 files passed"));
    let listing = folder.output("compile a.clif --diff --profile p --target x86_64");
    assert!(listing.contains("1 calls, and a count of 100") && listing.contains("; count 100"), "{listing}");
    // Without counts, a loop with a call is not taken for the hot one.
    let hot_loop = |text: &str| text.lines().find(|line| line.starts_with("; its hot loop")).unwrap().to_owned();
    assert_ne!(hot_loop(&listing), hot_loop(&folder.output("compile a.clif --target x86_64")));
}

#[test]
fn a_function_that_hardly_ran_in_a_large_program_is_left_alone() {
    let other = "function 0000000000000001 0000000000000001 9000 other\nran 1 1000000000\nend";
    let folder = Folder::with(&[("a.clif", MIXED), ("p", &FORMAT_1.replace("\nend", &format!("\n{other}")))]);
    let text = folder.output("opt a.clif --explain-all --profile p");
    assert!(text.contains("ran too little") && !text.contains("block2 cold:"), "{text}");
}

#[test]
fn an_arm_that_never_ran_is_a_side_exit_and_still_works() {
    let other_input = SIDE_EXIT.replace("100, 0) == 0x4072_c000_0000_0000", "1, 1) == 0x4000_0000_0000_0000");
    let folder = Folder::with(&[("a.clif", SIDE_EXIT), ("b.clif", &other_input)]);
    folder.output("profile a.clif -o p");
    folder.output("profile a.clif b.clif -o both");
    let copies_of_arm = |profile: &str| {
        let text = folder.output(&format!("opt a.clif --explain-all --target x86_64 --profile {profile}"));
        assert!(text.contains("gets a fast copy"), "{text}");
        text.matches("bswap").count()
    };
    assert_eq!((copies_of_arm("p"), copies_of_arm("both")), (1, 2));
    assert!(folder.output("test a.clif b.clif --profile p").contains("2 files passed"));
}

#[test]
fn a_fallback_that_never_runs_gets_no_count() {
    let folder = Folder::with(&[("a.clif", SIDE_EXIT)]);
    folder.output("profile a.clif -o p");
    let mut passes = PassManager::new(&*support::isa("", support::AVX2)).explain(true);
    passes.use_profile(folder.read("p").parse().unwrap());
    let mut func = support::parse(SIDE_EXIT).remove(1);
    let report = passes.run(&mut func);
    let counts: BTreeSet<u64> = func.layout.blocks().filter_map(|block| report.counts().get(block)).collect();
    assert_eq!(counts, BTreeSet::from([0, 1, 100]), "{func}");
}

#[test]
fn an_inlined_body_brings_its_counts() {
    let caller = "function %main() -> i64 {
        fn0 = colocated %grow(i64, i64, i64) -> i64
    block0:
        v0 = iconst.i64 0
        v1 = iconst.i64 300
        v2 = call fn0(v0, v1, v0)
        return v2
    }
    ; print: %main()";
    let folder = Folder::with(&[("a.clif", &(SIDE_EXIT.replace("; run", "; not run") + caller))]);
    folder.output("profile a.clif -o p");
    let text = folder.output("opt a.clif --inline --explain-all --profile p");
    assert!(
        text.lines().any(|line| line.starts_with("%main: profile: the loop") && line.ends_with("300 iterations")),
        "{text}"
    );
}

/// The loop's header runs once in 128 calls, and its exit in all. The arm of `block4` never runs.
#[test]
fn a_side_entry_keeps_its_count_and_a_trivial_cold_call_is_inlined() {
    let text = "function %id(i64) -> i64 {\nblock0(v0: i64):\nreturn v0\n}
    function %resume(i64) -> i64 {
        fn0 = colocated %id(i64) -> i64
    block0(v0: i64):
        v1 = iconst.i64 0
        brif v0, block2(v0), block1
    block1:
        v2 = iconst.i64 1
        jump block2(v2)
    block2(v3: i64):
        brif v3, block3, block1
    block3:
        v4 = icmp slt v0, v1
        brif v4, block4, block5(v3)
    block4:
        v5 = call fn0(v3)
        jump block5(v5)
    block5(v6: i64):
        return v6
    }\n";
    let lines: String = (0..128).map(|n| format!("; run: %resume({n}) == {}\n", n.max(1))).collect();
    let folder = Folder::with(&[("a.clif", &(text.to_owned() + &lines))]);
    folder.output("profile a.clif -o p");
    let marked = folder.output("opt a.clif --passes cold-blocks --profile p");
    assert!(marked.contains("block3:") && marked.contains("block4 cold:"), "{marked}");
    assert!(!folder.output("opt a.clif --inline --profile p").contains("call fn0"));
}

#[test]
fn a_bad_file_is_refused_with_its_line() {
    let cut = &FORMAT_1[..FORMAT_1.find("edges").unwrap() + 9];
    let cases = [
        ("", "p:1: the file is empty"),
        (cut, "is truncated"),
        (MIXED, "p:1: a profile starts with `clif-fold profile 1`"),
        ("clif-fold profile 2\nend\n", "p:1: the profile has format 2"),
        ("clif-fold profile 1\nran 1 1\nend\n", "p:2: this belongs after a `function` line"),
        ("clif-fold profile 1\nfunction HASHES 3\nran 1 1\nedges 1 -1\nend\n", "p:4: `-1` is not a whole number"),
        ("clif-fold profile 1\nfunction HASHES 3\nedges 1\nend\n", "p:3: this belongs after the function's `ran`"),
        ("clif-fold profile 1\nfunction HASHES 3\nran 0 0\nran 1 1\nend\n", "p:4: the function has a `ran` line"),
        ("clif-fold profile 1\nfunction 1 2 3\nend\n", "p:2: `1` is not a hash of 16"),
        ("clif-fold profile 1\nfunction HASHES\nend\n", "p:2: the line ends where a number should be"),
        ("clif-fold profile 1\nend\nfunction 1 2 3\n", "p:3: a profile starts with"),
    ];
    for (text, expected) in cases {
        let folder =
            Folder::with(&[("a.clif", MIXED), ("p", &text.replace("HASHES", "0000000000000001 0000000000000002"))]);
        for command in ["opt", "compile", "test"] {
            let (code, message) = folder.run(&format!("{command} a.clif --profile p"));
            assert!(code == 1 && message.starts_with("p:") && message.contains(expected), "{message}");
        }
    }
    let folder = Folder::with(&[("a.clif", MIXED)]);
    fs::File::create(folder.0.path().join("huge")).unwrap().set_len(1 << 36).unwrap();
    assert!(
        folder.run("opt a.clif --profile huge").1.starts_with("huge:1: the profile is larger than the limit of 64 MiB")
    );
    assert!(Profile::read(Path::new("no/such")).unwrap_err().to_string().starts_with("no/such: cannot read"));
    let windows = format!("\u{feff}{}", FORMAT_1.replace('\n', "\r\n"));
    assert_eq!(windows.parse::<Profile>(), FORMAT_1.parse());
}

#[test]
fn counters_keep_no_dead_reference_alive() {
    let text = "function %f() -> i8 {\nfn0 = %not_linked()\nblock0:\nv0 = func_addr.i64 fn0\nv1 = iconst.i8 1\nreturn v1\n}\n; run";
    let folder = Folder::with(&[("a.clif", text)]);
    folder.output("profile a.clif -o p");
    assert!(folder.read("p").contains("ran 1 3"));
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_function_that_would_not_compile_with_counters_gets_none() {
    let folder = Folder::with(&[("a.clif", include_str!("profiles/unlowerable.clif"))]);
    folder.output("profile a.clif -o p");
    assert_eq!(folder.read("p"), "clif-fold profile 1\nend\n");
}

#[test]
fn a_failed_training_leaves_the_old_profile() {
    let (wrong, silent) = (MIXED.replace("6200", "1"), MIXED.replace("; run", "; no"));
    let folder = Folder::with(&[("wrong.clif", &wrong), ("silent.clif", &silent), ("p", "old")]);
    assert_eq!(folder.run("profile wrong.clif -o p").0, 1);
    assert!(folder.run("profile silent.clif -o p").1.contains("no `; run:` or `; print:` line"));
    assert_eq!((folder.read("p"), fs::read_dir(folder.0.path()).unwrap().count()), ("old".to_owned(), 3));
}

/// Whatever parses is written and read again unchanged, and gives valid code. No prefix parses.
#[test]
fn the_parser_survives_damage() {
    const WORDS: [&str; 10] =
        ["0", "18446744073709551615", "18446744073709551616", "\n", " ", "end\n", "ran ", "edges ", "\u{feff}", "\0é"];
    assert!((0..FORMAT_1.trim_end().len()).all(|end| FORMAT_1[..end].parse::<Profile>().is_err()));
    let (isa, mut parsed) = (support::isa("", support::AVX2), 0);
    for seed in 0..5000 {
        let (mut random, mut bytes) = (Rng::with_seed(seed), FORMAT_1.as_bytes().to_vec());
        for _ in 0..random.usize(1..4) {
            let start = random.usize(..bytes.len());
            let end = (start + random.usize(..4)).min(bytes.len());
            bytes.splice(start..end, WORDS[random.usize(..WORDS.len())].bytes());
        }
        let Ok(profile) = String::from_utf8_lossy(&bytes).parse::<Profile>() else { continue };
        parsed += 1;
        assert_eq!(profile.to_string().parse().as_ref(), Ok(&profile), "seed {seed}");
        let mut passes = PassManager::new(&*isa).verify_each(true).explain(true);
        passes.use_profile(profile);
        assert!(support::parse(MIXED).iter_mut().all(|func| passes.run(func).fault().is_none()), "seed {seed}");
    }
    assert!(parsed > 100, "{parsed}");
}

/// A function of the host's calling convention.
fn host_function(module: &impl Module, text: &str) -> Function {
    let convention = module.isa().default_call_conv();
    support::parse(&text.replace("-> i64", &format!("-> i64 {convention}"))).remove(0)
}

const APPLY: &str =
    "function %f(i64) -> i64 {\nsig0 = (i64) -> i64\nblock0(v0: i64):\nv1 = call_indirect sig0, v0(v0)\nreturn v1\n}";
const SEVEN: &str = "function %f(i64) -> i64 {\nblock0(v0: i64):\nv1 = iconst.i64 7\nreturn v1\n}";

fn define(module: &mut impl Module, name: &str, text: &str) -> Result<cranelift_module::FuncId, String> {
    let func = host_function(module, text);
    let id = module.declare_function(name, Linkage::Local, &func.signature).unwrap();
    module.define_function(id, &mut Context::for_function(func)).map_err(|error| format!("{error:?}"))?;
    Ok(id)
}

#[test]
fn a_module_collects_a_profile_and_then_uses_it() {
    extern "C" fn nine(_: usize) -> i64 {
        9
    }
    let mut module = FoldingModule::new(JITModule::new(JITBuilder::new(default_libcall_names()).unwrap()));
    let profiler = module.collect_profile();
    let ids = [("apply", APPLY), ("the seven", SEVEN)].map(|(name, text)| define(&mut module, name, text).unwrap());
    module.finalize_definitions().unwrap();
    let [apply, seven] = ids.map(|id| module.get_finalized_function(id));
    // SAFETY: it has this signature, and calls its argument with it.
    let apply = unsafe { std::mem::transmute::<*const u8, extern "C" fn(usize) -> i64>(apply) };
    let nine = nine as *const () as usize;
    assert_eq!([seven as usize, nine, seven as usize].map(|target| apply(target)), [7, 9, 7]);
    assert!(!profiler.profile().to_string().contains("nine"));
    profiler.name_address(nine, "nine");
    let text = profiler.profile().to_string();
    assert!(text.contains("target 0 1 nine\ntarget 0 2 the\\u{20}seven\n"), "{text}");

    module.use_profile(profiler.profile());
    define(&mut module, "apply again", APPLY).unwrap();
    assert_eq!(module.last_report().unwrap().profile(), Some(ProfileMatch::Counted));
}

#[test]
fn code_that_would_run_elsewhere_gets_no_counters() {
    let builder = ObjectBuilder::new(support::isa("", &support::host()), "object", default_libcall_names()).unwrap();
    let mut module = FoldingModule::new(ObjectModule::new(builder));
    module.collect_profile();
    assert!(define(&mut module, "seven", SEVEN).unwrap_err().contains("object file"));

    let mut func = support::parse(SEVEN).remove(0);
    let outcome = PassManager::new(&*support::isa("", "s390x")).instrument(&mut func, &Hints::new(), &Profiler::new());
    assert!(outcome.unwrap_err().to_string().contains("cannot run in this process"));
}

#[test]
fn only_a_usual_target_is_tested_for() {
    let text = |runs: &str| {
        format!(
            "test run\ntarget x86_64
            function %negate(i64) -> i64 {{\nblock0(v0: i64):\nv1 = ineg v0\nreturn v1\n}}
            function %invert(i64) -> i64 {{\nblock0(v0: i64):\nv1 = bnot v0\nreturn v1\n}}
            function %apply(i64, i64) -> i64 {{\nsig0 = (i64) -> i64\nblock0(v0: i64, v1: i64):
            v2 = call_indirect sig0, v0(v1)\nreturn v2\n}}
            function %choose(i64) -> i64 {{\nfn0 = colocated %negate(i64) -> i64\nfn1 = colocated %invert(i64) -> i64
            fn2 = colocated %apply(i64, i64) -> i64\nblock0(v0: i64):\nv1 = func_addr.i64 fn0\nv2 = func_addr.i64 fn1
            v3 = select v0, v1, v2\nv4 = call fn2(v3, v0)\nreturn v4\n}}\n{runs}"
        )
    };
    let [negate, invert] = ["; run: %choose(5) == -5\n", "; run: %choose(0) == -1\n"];
    for (others, is_tested) in [(1, true), (20, false)] {
        let folder = Folder::with(&[("a.clif", &text(&(negate.repeat(20) + &invert.repeat(others))))]);
        folder.output("profile a.clif -o p");
        let remarks = folder.output("opt a.clif --inline --profile p --explain-all -o b.clif");
        assert_eq!(remarks.contains("tests for %negate"), is_tested, "{remarks}");
        folder.output("test b.clif --passes none");
    }
}

#[test]
fn the_work_on_usual_targets_is_in_proportion() {
    let work = |calls: usize| {
        let text = format!(
            "function %idle() {{\nblock0:\nreturn\n}}
            function %many() {{\nsig0 = ()\nfn0 = colocated %idle()\nblock0:\nv0 = func_addr.i64 fn0\nv1 = bor v0, v0
            {}return\n}}\n; print: %many()\n",
            "call_indirect sig0, v1()\n".repeat(calls)
        );
        let folder = Folder::with(&[("a.clif", &text)]);
        folder.output("profile a.clif -o p");
        let mut passes = PassManager::new(&*support::isa("", support::AVX2)).only([clif_fold::Pass::Calls]);
        passes.use_profile(Profile::read(folder.0.path().join("p")).unwrap());
        passes.add_target("idle", None);
        let report = passes.run(&mut support::parse(&text).remove(1));
        assert!(report.rules().any(|rule| rule == ("usual-target", calls)));
        report.work()
    };
    assert!(work(800) <= 16 * work(100));
}
