//! Each remedy that `--explain` or docs/front-ends.md gives, followed as a user would: the obstacle is there before, and not after.

#[path = "support/folder.rs"]
mod folder;

use folder::Folder;

/// `%f(pointer, count, start)` runs `body` in a loop. That takes `v4`, and leaves its next value in `v9`. `v3` counts down.
fn looping(declarations: &str, body: &str) -> String {
    format!(
        "function %f(i64, i64, i64) -> i64 {{
        {declarations}
        block0(v0: i64, v1: i64, v2: i64):
            jump block1(v1, v2)
        block1(v3: i64, v4: i64):
            {body}
            v5 = iconst.i64 1
            v6 = isub v3, v5
            brif v6, block1(v6, v9), block2
        block2:
            return v9
        }}\n"
    )
}

const DOUBLE: &str = "function %double(i64) -> i64 {\nblock0(v0: i64):\nv1 = iadd v0, v0\nreturn v1\n}\n";
const ADD_FLOAT: &str = "v20 = bitcast.f64 v4\nv21 = fadd v20, v20\nv9 = bitcast.i64 v21";
const CALL_IN_AN_ARM: &str =
    "v7 = icmp ult v3, v0\nbrif v7, block3, block4\nblock3:\nv8 = call fn0(v3)\njump block4\nblock4:";

fn opt(clif: &str, flags: &str) -> String {
    Folder::with(&[("a.clif", clif)]).output(&format!("opt a.clif --target x86_64{flags}"))
}

/// The summary of `%f`'s hottest region.
fn summary_in(folder: &Folder, flags: &str) -> String {
    let text = folder.output(&format!("opt a.clif -o b.clif --target x86_64 --explain{flags}"));
    let mut lines = text.lines().skip_while(|line| !line.starts_with("%f: "));
    let heading = lines.next().unwrap_or_else(|| panic!("{text}"));
    lines.take_while(|line| line.starts_with(' ')).fold(heading.to_owned(), |text, line| text + "\n" + line)
}

fn summary(clif: &str, flags: &str) -> String {
    summary_in(&Folder::with(&[("a.clif", clif)]), flags)
}

fn trained_summary(clif: &str, flags: &str) -> String {
    let folder = Folder::with(&[("a.clif", clif)]);
    folder.output("profile a.clif -o p");
    summary_in(&folder, &format!(" --profile p{flags}"))
}

#[track_caller]
fn has(text: &str, present: &[&str], absent: &[&str]) {
    assert!(present.iter().all(|part| text.contains(part)), "not all of {present:?} are in\n{text}");
    assert!(!absent.iter().any(|part| text.contains(part)), "one of {absent:?} is in\n{text}");
}

#[test]
fn inlining_takes_a_call_of_the_modules_own() {
    let clif = looping("fn0 = colocated %double(i64) -> i64", "v9 = call fn0(v4)") + DOUBLE;
    has(
        &summary(&clif, ""),
        &["the loop at block1", "%double (1.0)", "if %double is small and called often, turn on inlining"],
        &[],
    );
    has(&summary(&clif, " --inline"), &["inlined calls (1)"], &["calls in each", "remedy"]);
}

#[test]
fn a_helpers_file_takes_a_call_of_the_runtime() {
    let clif = looping("fn0 = %double(i64) -> i64", "v7 = call fn0(v2)\nv9 = bxor v4, v7");
    has(&summary(&clif, ""), &["give %double a fast path or its effects, in a helpers file"], &["preserve_all"]);
    for (file, done) in [("; helper: %double pure\n", "pure calls saved (1)"), (DOUBLE, "fast paths (1)")] {
        let folder = Folder::with(&[("a.clif", &clif), ("h.clif", file)]);
        has(&summary_in(&folder, " --helpers h.clif"), &[done], &["calls in each", "remedy"]);
    }
}

#[test]
fn a_callee_can_be_described_once_it_has_a_symbol() {
    let numbered = looping("fn0 = u0:7(i64) -> i64", "v7 = call fn0(v2)\nv9 = bxor v4, v7");
    has(&summary(&numbered, ""), &["give the callee at u0:7 a symbol"], &[]);
    let addressed = looping("sig0 = (i64) -> i64", "v7 = iconst.i64 0x1000\nv9 = call_indirect sig0, v7(v2)");
    has(&summary(&addressed, ""), &["give the callee at a constant address a symbol"], &[]);
    let named = format!("; helper: %double pure\n{}", numbered.replace("u0:7", "%double"));
    has(&summary(&named, ""), &["pure calls saved (1)"], &["calls in each"]);
}

#[test]
fn a_cold_mark_or_a_profile_takes_a_rare_call_off_the_usual_path() {
    let body = format!("{ADD_FLOAT}\n{CALL_IN_AN_ARM}");
    let clif = looping("fn0 = colocated %double(i64) -> i64", &body) + "; print: %f(0, 1000, 0)\n" + DOUBLE;
    has(&summary(&clif, ""), &["if the call of %double is rare, mark block3 cold or use a profile"], &[]);
    has(&summary(&clif, ""), &["assumes: rare: %double in block3"], &[]);
    for after in [summary(&clif.replace("block3:", "block3 cold:"), ""), trained_summary(&clif, "")] {
        has(&after, &["variables moved to the other register bank"], &["calls in each", "remedy"]);
    }
}

#[test]
fn no_block_of_the_caller_is_named_for_a_call_that_was_inlined_with_its_body() {
    let body = format!("{ADD_FLOAT}\n{CALL_IN_AN_ARM}");
    let callee = looping("fn0 = %other(i64) -> i64", &body).replace("%f(", "%g(");
    let caller = looping("fn0 = colocated %g(i64, i64, i64) -> i64", "v9 = call fn0(v0, v1, v4)");
    has(&summary(&(caller + &callee), " --inline"), &["inlined calls", "%other is rare, use a profile"], &["mark"]);
}

#[test]
fn a_call_beside_an_inlined_loop_is_counted_by_the_callers_iterations() {
    let callee = looping("", "v9 = imul v4, v3").replace("%f(", "%g(");
    let declarations = "fn0 = colocated %g(i64, i64, i64) -> i64\nfn1 = %other(i64) -> i64";
    let caller = looping(declarations, "v8 = call fn0(v0, v1, v4)\nv9 = call fn1(v8)");
    has(&summary(&(caller + &callee), " --inline"), &["inlined calls", "%other (1.0)", "give %other a fast path"], &[]);
}

#[test]
fn a_call_that_is_not_inlined_has_its_cause() {
    let caller = looping("fn0 = colocated %double(i64) -> i64", "v9 = call fn0(v4)");
    let callee = DOUBLE.replace("iadd v0, v0", "get_frame_pointer.i64");
    let clif = format!("set preserve_frame_pointers\ntarget x86_64\n{caller}{callee}");
    has(&summary(&clif, " --inline"), &["not inlined: its body", "needs its own frame"], &[]);
}

#[test]
fn a_guess_in_a_region_that_is_not_shown_is_listed_too() {
    let (outer, inner) = ("block8(v9: i64):", "block8(v30: i64):\njump block9(v30, v1)\nblock9(v31: i64, v32: i64):\n");
    let chain: String = (40..80).map(|value| format!("v{} = imul v{value}, v32\n", value + 1)).collect();
    let end = "v33 = ushr v32, v0\nbrif v33, block9(v80, v33), block10\nblock10:\nv9 = bxor v80, v30";
    let clif = boxed_sum().replace(outer, &format!("{inner}v40 = bxor v31, v32\n{chain}{end}"));
    has(&summary(&clif, ""), &["the loop at block9", "elsewhere in the function, rare: %double", "use a profile"], &[]);
}

#[test]
fn a_call_that_is_made_once_for_its_loop_is_not_left_in_it() {
    let chain: String =
        (100..250).map(|value| format!("v{} = imul v{value}, v3\nstore v{value}, v0+{value}\n", value + 1)).collect();
    let body = format!("v100 = iadd v4, v3\n{chain}v7 = call fn0(v2)\nv9 = bxor v250, v7");
    let remembered = format!("; helper: %hash pure\n{}", looping("fn0 = %hash(i64) -> i64", &body));
    has(&summary(&remembered, ""), &["pure calls saved (1)"], &["calls in each", "mark"]);
    let hoisted = looping("", "v7 = floor v8\nstore v7, v4\nv9 = iadd v4, v3");
    has(&summary(&hoisted.replace("jump block1", "v8 = load.f64 v0\njump block1"), ""), &[], &["`floor`"]);
}

#[test]
fn no_remedy_is_given_where_none_would_work() {
    let tried = "try_call fn0(v4), sig0, block3(ret0), []\nblock3(v9: i64):";
    let own = looping("sig0 = (i64) -> i64 tail\nfn0 = colocated %double sig0", tried)
        + &DOUBLE.replace("-> i64", "-> i64 tail");
    has(&summary(&own, ""), &["%double (1.0, no plain call)"], &["inlining", "helpers file"]);
    let refused = looping("fn0 = %setjmp(i64) -> i64", "v9 = call fn0(v4)");
    has(&summary(&refused, ""), &["can return twice"], &["remedy"]);
    let special = looping("fn0 = colocated %double(i64 vmctx) -> i64", "v9 = call fn0(v4)");
    has(&summary(&(special + &DOUBLE.replace("(i64)", "(i64 vmctx)")), ""), &["no plain call"], &["inlining"]);
    let computed = looping("sig0 = (i64 vmctx) -> i64", "v9 = call_indirect sig0, v0(v4)");
    has(&summary(&computed, ""), &["no plain call"], &["inlining"]);
    let by_value = looping("fn0 = %hash(i64 sarg(16)) -> i64", "v9 = call fn0(v4)");
    has(&summary(&by_value, ""), &["no plain call"], &["helpers file"]);
    let plain = by_value.replace(" sarg(16)", "");
    has(&summary(&plain, " --without helpers"), &["%hash (1.0)"], &["helpers file"]);
    let switched = looping("", "v9 = stack_switch v0, v2, v4");
    has(&summary(&switched, ""), &["`stack_switch` (1.0"], &["inlining"]);
}

#[test]
fn the_processors_features_take_a_library_call() {
    let clif = looping("", &ADD_FLOAT.replace("fadd v20, v20", "floor v20"));
    has(&summary(&clif, ""), &["`floor` (1.0)", "turn on the processor's features"], &[]);
    let folder = Folder::with(&[("a.clif", &format!("target x86_64 has_sse3 has_ssse3 has_sse41\n{clif}"))]);
    has(&folder.output("opt a.clif -o b.clif --explain"), &["the loop at block1"], &["calls in each"]);
}

/// `count` loops in a row, which each divide by a constant and make 100 trips.
fn loops_in_a_row(count: usize) -> String {
    let mut clif = "function %f(i64) -> i64 {\nblock0(v0: i64):\nv1 = iconst.i64 100\nv2 = iconst.i64 7\n".to_owned();
    clif += "v3 = iconst.i64 1\njump block1(v1, v0)\n";
    for n in 1..=count {
        clif += &format!(
            "block{n}(v{n}0: i64, v{n}1: i64):
                v{n}2 = ushr v{n}1, v3
                v{n}3 = sdiv v{n}2, v2
                v{n}4 = bxor v{n}3, v0
                v{n}5 = isub v{n}0, v3
                brif v{n}5, block{n}(v{n}5, v{n}4), block{}(v1, v{n}4)\n",
            n + 1
        );
    }
    clif + &format!("block{}(v8: i64, v9: i64):\nreturn v9\n}}\n; print: %f(5)\n", count + 1)
}

#[test]
fn each_of_many_equal_loops_is_shown_with_its_own_rewrites_and_its_counted_share() {
    let folder = Folder::with(&[("a.clif", &loops_in_a_row(11))]);
    folder.output("profile a.clif -o p");
    let heading = "(9% of the instructions that the profile counted)";
    let text = folder.output("opt a.clif -o b.clif --explain --profile p");
    assert_eq!((text.matches(heading).count(), text.matches(": sdiv").count()), (10, 10), "{text}");
    has(&folder.output("opt a.clif -o b.clif --explain --profile p --passes none"), &[heading], &["by guess"]);
}

#[test]
fn a_long_list_is_cut_short() {
    let slots: String = (0..100).map(|slot| format!("ss{slot} = explicit_slot 8\n")).collect();
    let calls: String =
        (0..100).map(|slot| format!("v1{slot:02} = stack_addr.i64 ss{slot}\ncall fn0(v1{slot:02})\n")).collect();
    let clif = looping(&(slots + "fn0 = %see(i64)"), &(calls + "v9 = iadd v4, v3"));
    has(&summary(&clif, " --everywhere"), &["ss15, and 84 more stays in memory"], &[]);
}

#[test]
fn a_profile_and_inlining_take_an_indirect_call() {
    let main = "function %main() -> i64 {
        fn0 = colocated %double(i64) -> i64
        fn1 = %f(i64, i64, i64) -> i64
    block0:
        v0 = func_addr.i64 fn0
        v1 = iconst.i64 1000
        v2 = call fn1(v0, v1, v1)
        return v2
    }
    ; print: %main()\n";
    let clif = looping("sig0 = (i64) -> i64", "v9 = call_indirect sig0, v0(v4)") + DOUBLE + main;
    has(&summary(&clif, ""), &["a computed address (1.0)", "use a profile and inlining"], &[]);
    has(
        &trained_summary(&clif, " --inline"),
        &["an indirect call reaches %double", "inlined calls"],
        &["calls in each"],
    );
}

/// Adds a boxed float to itself, and calls `%double` for any other type.
fn boxed_sum() -> String {
    let body = "v10 = iconst.i64 0xfff9_0000_0000_0000
        v11 = icmp ult v4, v10
        brif v11, block3, block4
    block3:
        v12 = bitcast.f64 v4
        v13 = fadd v12, v12
        v14 = bitcast.i64 v13
        jump block5(v14)
    block4:
        v15 = call fn0(v4)
        v16 = bor v15, v10
        jump block5(v16)
    block5(v17: i64):
        v18 = icmp ult v17, v10
        brif v18, block6, block7
    block6:
        v19 = bitcast.f64 v17
        v20 = fmul v19, v19
        v21 = bitcast.i64 v20
        jump block8(v21)
    block7:
        v22 = call fn0(v17)
        v23 = bor v22, v10
        jump block8(v23)
    block8(v9: i64):";
    looping("fn0 = colocated %double(i64) -> i64", body) + "; print: %f(0, 1000, -1)\n" + DOUBLE
}

#[test]
fn a_profile_corrects_a_wrong_assumption() {
    let assumptions = ["v4 is a float", "rare: %double in block4, block7"];
    has(&summary(&boxed_sum(), ""), &[assumptions[0], assumptions[1], "if an assumption is wrong, use a profile"], &[]);
    has(&trained_summary(&boxed_sum(), ""), &["%double (2.0)", "that the profile counted"], &assumptions);
}

#[test]
fn a_branch_that_a_copy_leaves_by_is_among_its_assumptions() {
    let clif = include_str!("profiles/side_exit.clif");
    let folder = Folder::with(&[("a.clif", clif)]);
    folder.output("profile a.clif -o p");
    has(&folder.output("opt a.clif -o b.clif --explain --profile p"), &["branches that are not taken: block"], &[]);
}

#[test]
fn training_again_mends_a_stale_profile() {
    let changed = boxed_sum().replace("fmul", "fsub");
    let renamed = changed.replace("%f(", "%g(");
    for (old, cause) in [(&changed, "this function has changed"), (&renamed, "it lacks this function")] {
        let folder = Folder::with(&[("a.clif", &boxed_sum()), ("old.clif", old)]);
        folder.output("profile old.clif -o p");
        has(&summary_in(&folder, " --profile p"), &["train the profile again", cause], &[]);
        folder.output("profile a.clif -o p");
        has(&summary_in(&folder, " --profile p"), &["that the profile counted"], &["train"]);
    }
}

#[test]
fn everywhere_runs_the_passes_on_what_triage_left() {
    let chain: String = (10..90).map(|value| format!("v{} = imul v{value}, v3\n", value + 1)).collect();
    let clif = looping("", &format!("v10 = bxor v4, v3\n{chain}v7 = bitcast.f64 v90\nv9 = bitcast.i64 v7"));
    has(&summary(&clif, ""), &["done:    nothing", "no pass runs on the loop at block1", "`everywhere`"], &[]);
    has(
        &opt(&clif, " --everywhere --explain"),
        &["instructions replaced or removed (2: bitcast)"],
        &["= bitcast", "remedy"],
    );
}

#[test]
fn inlining_frees_a_slot_whose_address_a_callee_gets() {
    let bump = "function %bump(i64) {\nblock0(v0: i64):\nv1 = load.i64 notrap v0\nv2 = imul v1, v1\nstore notrap v2, v0\nreturn\n}";
    let body = "v7 = stack_addr.i64 ss0\nstore notrap v4, v7\ncall fn0(v7)\nv9 = load.i64 notrap v7";
    let clif = looping("ss0 = explicit_slot 8\nfn0 = colocated %bump(i64)", body) + bump;
    has(&summary(&clif, " --everywhere"), &["ss0 stays in memory: its address escapes", "turn on inlining"], &[]);
    has(&summary(&clif, " --inline"), &["fields in registers (1)"], &["stays in memory"]);
}

#[test]
fn a_private_allocator_lets_an_object_go() {
    let body = "v7 = call fn0()\nstore notrap v4, v7\nv8 = load.i64 notrap v7\nv9 = imul v8, v3";
    let clif = looping("fn0 = %new() -> i64", body);
    has(&summary(&clif, ""), &["give %new a fast path or its effects"], &[]);
    let described = format!("; helper: %new allocates private\n{clif}");
    has(&summary(&described, ""), &["objects not allocated (1)"], &["calls in each"]);
}

/// Updates a field behind `v0` with `flags`, and then does `rest`.
fn field_loop(declarations: &str, flags: &str, rest: &str) -> String {
    looping(declarations, &format!("v7 = load.i64 {flags} v0\nv9 = imul v7, v3\nstore {flags} v9, v0\n{rest}"))
}

const SINKS: &str = "is stored only where it can be seen";

#[test]
fn notrap_lets_a_store_leave_its_loop() {
    has(&opt(&field_loop("", "", ""), " --explain-all"), &[], &[SINKS]);
    has(&opt(&field_loop("", "notrap", ""), " --explain-all"), &[SINKS], &[]);
}

#[test]
fn noalias_or_alias_regions_keep_a_field_apart_from_other_stores() {
    let other = |flags| format!("v10 = iadd v2, v9\nstore notrap {flags} v3, v10");
    let regions = "region0 = 0 \"state\"\nregion1 = 1 \"heap\"";
    has(&opt(&field_loop("", "notrap", &other("")), " --explain-all"), &[], &[SINKS, "is kept in a register"]);
    has(&opt(&field_loop("; noalias: v0", "notrap", &other("")), " --explain-all"), &[SINKS], &[]);
    has(&opt(&field_loop(regions, "notrap region0", &other("region1")), " --explain-all"), &[SINKS], &[]);
}

#[test]
fn a_loop_of_one_element_to_an_iteration_is_vectorised() {
    let element = |first: u32, offset| {
        let [old, new] = [first, first + 1];
        format!("v{old} = load.i32 notrap v4+{offset}\nv{new} = bnot v{old}\nstore notrap v{new}, v4+{offset}\n")
    };
    let plain = looping("", &format!("{}v7 = iconst.i64 4\nv9 = iadd v4, v7", element(10, 0)));
    let unrolled = looping("", &format!("{}{}v7 = iconst.i64 8\nv9 = iadd v4, v7", element(10, 0), element(12, 4)));
    has(&summary(&unrolled, " --everywhere"), &["the loop is not vectorised"], &[]);
    has(&summary(&plain, ""), &["vector loops (1)", "or more iterations"], &["not vectorised"]);
}

#[test]
fn a_boxed_loop_with_no_spectre_guard_is_copied() {
    let guard = "v30 = icmp ult v3, v1\nv31 = select_spectre_guard v30, v0, v2\nv32 = load.i8 v31\nv11 = ";
    has(&summary(&boxed_sum().replace("v11 = ", guard), ""), &["it has a Spectre guard"], &["fast copies"]);
    has(&summary(&boxed_sum(), ""), &["fast copies (1)"], &[]);
}

#[test]
fn opt_level_speed_hoists_what_the_passes_leave_to_cranelift() {
    let clif = looping("", "v7 = imul v2, v2\nv8 = imul v7, v7\nv9 = bxor v4, v8");
    let hot_loop = |level: &str| {
        let folder = Folder::with(&[("a.clif", &format!("set opt_level={level}\ntarget x86_64\n{clif}"))]);
        let text = folder.output("compile a.clif");
        let line = text.lines().find(|line| line.starts_with("; its hot loop")).unwrap_or_else(|| panic!("{text}"));
        line.split(' ').filter_map(|word| word.parse::<usize>().ok()).nth(1).unwrap_or_else(|| panic!("{line}"))
    };
    assert!(hot_loop("speed") < hot_loop("none"));
}

#[test]
fn every_function_gets_a_line_and_the_full_list_needs_its_flag() {
    let many: String =
        (0..30).map(|number| boxed_sum().replace("%f(", &format!("%f{number}(")).replace(DOUBLE, "")).collect();
    let text = opt(&many, " -o b.clif --explain");
    assert!((0..30).all(|number| text.contains(&format!("%f{number}: the loop at block1"))), "{text}");
    assert!(text.lines().count() < 100 && !text.contains("cold-blocks: "), "{text}");
    has(&opt(&many, " -o b.clif --explain-all"), &["%f0: cold-blocks: block4 is taken for cold"], &[]);

    let report: serde_json::Value = serde_json::from_str(&opt(&boxed_sum(), " --json --explain")).unwrap();
    let function = &report["functions"][0];
    assert!(report["version"] == 1 && function["remarks"][0]["pass"].is_string());
    assert_eq!(function["regions"][0]["start"], "block1");
}

#[test]
fn a_call_that_answers_a_failed_check_is_among_the_assumptions() {
    let check =
        "v7 = load.i64 v0\nbrif v7, block4, block3\nblock3:\nv8 = call fn0(v0)\nbrif v8, block4, block2\nblock4:";
    let clif = looping("fn0 = %refill(i64) -> i64", &format!("{ADD_FLOAT}\n{check}"));
    has(&summary(&clif, ""), &["assumes: rare: %refill in block3", "use a profile"], &[]);
}

#[test]
fn a_call_that_only_the_loops_exit_avoids_is_not_taken_for_rare() {
    let body = format!("{ADD_FLOAT}\nbrif v4, block3, block2\nblock3:\nv8 = call fn0(v3)");
    has(&summary(&looping("fn0 = %other(i64) -> i64", &body), " --everywhere"), &["calls in each"], &["rare"]);
}

#[test]
fn an_interpreters_handlers_are_listed_though_each_is_slight() {
    let handlers = 10..22;
    let declarations: String = handlers.clone().map(|at| format!("fn{} = %op{at}(i64)\n", at - 10)).collect();
    let table = Vec::from_iter(handlers.clone().map(|at| format!("block{at}"))).join(", ");
    let arms: String = handlers.map(|at| format!("block{at}:\ncall fn{}(v4)\njump block3\n", at - 10)).collect();
    let body = format!("v7 = uload8.i32 v4\nbr_table v7, block3, [{table}]\n{arms}block3:\nv9 = iadd v4, v0");
    has(&summary(&looping(&declarations, &body), ""), &["calls in each iteration: %op10", "and 9 more"], &[]);
}

#[test]
fn a_function_that_is_shown_in_full_keeps_the_assumptions_of_its_cooler_loop() {
    let chain = |end| (40..end).map(|value| format!("v{} = imul v{value}, v40\n", value + 1)).collect::<String>();
    let hotter =
        format!("block2:\njump block9(v9)\nblock9(v40: i64):\n{}brif v55, block9(v55), block10\nblock10:", chain(55));
    let other = |number| {
        looping("", &format!("v40 = bxor v3, v4\n{}v9 -> v50", chain(50))).replace("%f(", &format!("%g{number}("))
    };
    let clif = boxed_sum().replace("block2:", &hotter) + &(0..9).map(other).collect::<String>();
    let text = opt(&clif, " -o b.clif --explain --everywhere");
    let position = |part| text.find(part).expect(&text);
    assert!(position("%g8: ") < position("%f: the loop at block1"), "{text}");
    has(&text, &["%f: the loop at block9", "v4 is a float"], &["elsewhere in the function"]);
}

#[test]
fn the_call_that_fetches_an_interpreters_next_operation_is_not_taken_for_rare() {
    for count in [8, 70] {
        let cases = Vec::from_iter((10..10 + count).map(|number| format!("block{number}")));
        let mut clif = format!(
            "function %f(i64, f64) -> f64 {{
            fn0 = %fetch(i64) -> i32
            block0(v0: i64, v1: f64):
                jump block1(v0, v1)
            block1(v2: i64, v3: f64):
                brif v2, block2, block3
            block3:
                return v3
            block2:
                v4 = call fn0(v2)
                v5 = iconst.i64 1
                v6 = isub v2, v5
                br_table v4, block10, [{}]\n",
            cases.join(", ")
        );
        for (number, case) in (10..).zip(&cases) {
            clif += &format!("{case}:\nv{number} = fadd.f64 v3, v3\njump block1(v6, v{number})\n");
        }
        has(&summary(&(clif + "}"), " --everywhere"), &["%fetch"], &["rare"]);
    }
}

#[test]
fn a_loop_that_carries_a_vector_is_not_said_to_carry_a_float() {
    has(
        &opt(include_str!("../benches/kernels/scalarized_add.clif"), " -o b.clif --explain"),
        &[],
        &["carries a float"],
    );
}

#[test]
fn a_hoisted_library_call_is_not_left_however_often_its_operands_are_shared() {
    let squares: String = (20..25).map(|value| format!("v{} = fmul v{value}, v{value}\n", value + 1)).collect();
    let body = format!("v20 = bitcast.f64 v0\n{squares}v26 = floor v25\nv27 = bitcast.i64 v26\nv9 = iadd v4, v27");
    has(&summary(&looping("", &body), ""), &["the loop at block1"], &["calls in each"]);
}
