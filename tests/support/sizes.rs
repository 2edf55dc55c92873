//! Functions whose shape would make a careless pass quadratic or recursive. Each grows linearly with `n`.

use clif_fold::PassManager;
use clif_fold::cranelift_codegen::ir::Function;
use clif_fold::cranelift_codegen::isa::TargetIsa;

/// A name, the `n` that gives about 40,000 blocks or a million instructions, and the body's text.
pub type Shape = (&'static str, usize, fn(usize) -> String);

pub const SHAPES: [Shape; 37] = [
    ("one web through every block", 40_000, one_web),
    ("br_table", 40_000, table),
    ("shuffle ladder", 1_000_000, ladder),
    ("constant branch cascade", 20_000, cascade),
    ("small webs", 40_000, small_webs),
    ("deep loop nest", 20_000, nest),
    ("floats across cold calls", 10_000, cold_calls),
    ("rotating loop parameters", 20_000, rotation),
    ("equality tests", 20_000, equality_tests),
    ("slot fields across blocks", 20_000, fields),
    ("chain of casts", 1_000_000, casts),
    ("one lane of a long chain", 500_000, one_lane),
    ("packed web", 40_000, packed),
    ("sparse chain of aliases", 100_000, aliases),
    ("parameters forwarded outwards", 10_000, forwarded_outwards),
    ("replaced lanes with readers", 100_000, replaced_lanes),
    ("loops with one initial value", 40_000, shared_start),
    ("loop of guarded operations", 10_000, guarded_loop),
    ("many guarded loops", 10_000, guarded_loops),
    ("guarded operations in no loop", 10_000, guarded_stretch),
    ("indirect calls in one block", 40_000, indirect_calls),
    ("dispatch by constants", 40_000, dispatch),
    ("nest of dispatch loops", 20_000, dispatch_nest),
    ("variables across guarded operations", 10_000, variables_across_merges),
    ("guards in one block", 40_000, guards_in_one_block),
    ("tag tests that share an arm", 40_000, shared_arm),
    ("checks and back edges", 20_000, checks_and_back_edges),
    ("exits that share values", 20_000, shared_exit),
    ("copies from field to field", 100_000, copy_chain),
    ("helper calls in one block", 40_000, helper_calls),
    ("pure calls in a loop nest", 10_000, pure_calls_in_nest),
    ("objects that escape now and then", 10_000, escaping_objects),
    ("objects that outlive many blocks", 10_000, long_lived_objects),
    ("one web of objects", 10_000, object_web),
    ("array loops in a row", 5_000, array_loops),
    ("array loop with a long chain", 100_000, long_element),
    ("tests for a NaN in a row", 100_000, nan_tests),
];

/// All the passes, with what the shapes' callees are.
pub fn manager(isa: &dyn TargetIsa) -> PassManager {
    const HELPERS: &str = "; helper: %hash pure\n; helper: %new allocates private
        function %get(i64) -> i64 {
            fn0 = %get(i64) -> i64
        block0(v0: i64):
            brif v0, block1, block2(v0)
        block1:
            v1 = call fn0(v0)
            jump block2(v1)
        block2(v2: i64):
            return v2
        }";
    let mut passes = PassManager::new(isa);
    passes.use_helpers(HELPERS.parse().unwrap()).unwrap();
    passes
}

/// `v0` is a pointer, `v1` an `i64`, `v2` an `f64`, `v3` an `i32` and `v4` an `i8x16`. Bodies number from `v10`.
pub fn build(shape: Shape, n: usize) -> Function {
    let header = format!(
        "function %f(i64, i64, f64, i32, i8x16) -> i64 system_v {{\nss0 = explicit_slot {}\nsig0 = ()\nfn0 = %poll sig0
        fn1 = %hash(i64) -> i64\nfn2 = %new(i64) -> i64\nfn3 = %get(i64) -> i64\n",
        8 * n
    );
    super::parse(&format!("{header}block0(v0: i64, v1: i64, v2: f64, v3: i32, v4: i8x16):\n{}}}", shape.2(n))).remove(0)
}

fn each(range: std::ops::Range<usize>, text: impl Fn(usize) -> String) -> String {
    range.map(text).collect()
}

/// Defines `v{first + 3}` as the boxed sum of `v{first}` and `v2`.
fn boxed_add(first: usize) -> String {
    let [p, a, b, c] = [0, 1, 2, 3].map(|step| first + step);
    format!("v{a} = bitcast.f64 v{p}\nv{b} = fadd v{a}, v2\nv{c} = bitcast.i64 v{b}\n")
}

fn one_web(n: usize) -> String {
    let block = |i: usize| {
        format!(
            "block{i}(v{p}: i64):\n{}brif v3, block{j}(v{p}), block{j}(v{})\n",
            boxed_add(10 * i),
            10 * i + 3,
            p = 10 * i,
            j = i + 1
        )
    };
    format!(
        "jump block1(v1)\n{}block{n}(v5: i64):\nbrif v1, block1(v5), block{m}\nblock{m}:\nreturn v5\n",
        each(1..n, block),
        m = n + 1
    )
}

fn table(n: usize) -> String {
    let handler =
        |i: usize| format!("block{i}(v{}: i64):\n{}jump block1(v{})\n", 10 * i, boxed_add(10 * i), 10 * i + 3);
    let entries = (3..n).map(|i| format!("block{i}(v5)")).collect::<Vec<_>>().join(", ");
    format!(
        "jump block1(v1)\nblock1(v5: i64):\nbr_table v3, block2, [{entries}]\nblock2:\nreturn v5\n{}",
        each(3..n, handler)
    )
}

fn ladder(n: usize) -> String {
    let masks = [
        "0x1f0e1d0c1b0a19081706150413021100",
        "0x03020100171615140b0a09081f1e1d1c",
        "0x100112031405160718091a0b1c0d1e0f",
    ];
    let rung = |i: usize| format!("v{i} = shuffle v{}, v{}, {}\n", i - 1, i - 2, masks[i % 3]);
    format!("v10 = load.i8x16 v0\nv11 = iadd v10, v4\n{}store v{}, v0\nreturn v1\n", each(12..n, rung), n - 1)
}

fn cascade(n: usize) -> String {
    let step = |i: usize| {
        let (block, p) = (2 * i, 10 * i);
        format!(
            "block{block}(v{p}: i64):\nv{d} = isub v{p}, v1\nbrif v{d}, block{o}, block{next}(v1)\nblock{o}:\njump block{next}(v0)\n",
            d = p + 1,
            o = block + 1,
            next = block + 2
        )
    };
    format!("jump block2(v1)\n{}block{}(v5: i64):\nreturn v5\n", each(1..n, step), 2 * n)
}

fn small_webs(n: usize) -> String {
    let web = |i: usize| {
        format!(
            "block{i}(v{}: i64):\n{}store v{c}, v0\nbrif v3, block{i}(v{c}), block{}(v1)\n",
            10 * i,
            boxed_add(10 * i),
            i + 1,
            c = 10 * i + 3
        )
    };
    format!("jump block1(v1)\n{}block{n}(v5: i64):\nreturn v5\n", each(1..n, web))
}

fn nest(n: usize) -> String {
    let header =
        |i: usize| format!("block{i}(v{}: i64):\n{}jump block{}(v{})\n", 10 * i, boxed_add(10 * i), i + 1, 10 * i + 3);
    let latch = |i: usize| {
        format!("block{i}(v{p}: i64):\nbrif v3, block{}(v{p}), block{}(v{p})\n", 2 * n - 1 - i, i + 1, p = 10 * i)
    };
    format!(
        "jump block1(v1)\n{}{}block{}(v5: i64):\nreturn v5\n",
        each(1..n, header),
        each(n..2 * n - 1, latch),
        2 * n - 1
    )
}

fn cold_calls(n: usize) -> String {
    let poll = |i: usize| {
        format!(
            "block{}:\nbrif v3, block{c}, block{next}\nblock{c} cold:\ncall fn0()\njump block{next}\n",
            2 * i,
            c = 2 * i + 1,
            next = 2 * i + 2
        )
    };
    let (loads, stores) = (
        each(0..n, |i| format!("v{} = load.f64 v0+{}\n", 10 + i, 8 * i)),
        each(0..n, |i| format!("store v{}, v1+{}\n", 10 + i, 8 * i)),
    );
    format!(
        "{loads}jump block2\n{}block{}:\n{stores}brif v1, block2, block1\nblock1:\nreturn v1\n",
        each(1..n, poll),
        2 * n
    )
}

fn rotation(n: usize) -> String {
    let list = |item: &dyn Fn(usize) -> String| (10..10 + n).map(item).collect::<Vec<_>>().join(", ");
    let (zeros, params) = (list(&|_| "v5".to_owned()), list(&|i| format!("v{i}: i64")));
    let shifted = list(&|i| format!("v{}", if i == 9 + n { 1 } else { i + 1 }));
    format!(
        "v5 = iconst.i64 0\njump block1({zeros})\nblock1({params}):\nbrif v3, block1({shifted}), block2\nblock2:\nreturn v10\n"
    )
}

fn equality_tests(n: usize) -> String {
    let test = |i: usize| {
        let [k, c, r] = [0, 1, 2].map(|step| 10 * i + step);
        let (arm, next) = (2 * i + 1, 2 * i + 2);
        format!(
            "block{}:\nv{k} = iconst.i64 {i}\nv{c} = icmp eq v1, v{k}\nbrif v{c}, block{arm}, block{next}\nblock{arm}:\nv{r} = imul v1, v1\njump block1(v{r})\n",
            2 * i
        )
    };
    format!("jump block2\n{}block{}:\njump block1(v1)\nblock1(v5: i64):\nreturn v5\n", each(1..n, test), 2 * n)
}

fn fields(n: usize) -> String {
    let write = |i: usize| {
        format!(
            "block{}:\nbrif v3, block{w}, block{next}\nblock{w}:\nstore v1, v5+{}\njump block{next}\n",
            2 * i,
            8 * i,
            w = 2 * i + 1,
            next = 2 * i + 2
        )
    };
    let read = |i: usize| format!("v{v} = load.i64 v5+{}\nstore v{v}, v0\n", 8 * i, v = 10 + i);
    format!(
        "v5 = stack_addr.i64 ss0\njump block2\n{}block{}:\n{}return v1\n",
        each(1..n, write),
        2 * n,
        each(1..n, read)
    )
}

fn casts(n: usize) -> String {
    let cast = |i: usize| format!("v{i} = bitcast.{} little v{}\n", ["i32x4", "f64x2", "i8x16"][i % 3], i - 1);
    format!("v10 = iadd v4, v4\n{}store v{}, v0\nreturn v1\n", each(11..n, cast), n - 1)
}

fn nan_tests(n: usize) -> String {
    let test = |i: usize| {
        let (float, flag, next) = (2 * i - 1, 2 * i, 2 * i + 1);
        format!("v{flag} = fcmp uno v{float}, v{float}\nv{next} = select v{flag}, v10, v{float}\n")
    };
    format!("v10 = f64const +NaN\nv11 = load.f64 v1\n{}store v{}, v0\nreturn v1\n", each(6..n, test), 2 * n - 1)
}

fn one_lane(n: usize) -> String {
    let step = |i: usize| {
        format!(
            "v{} = load.i64x2 notrap v0\nv{} = {} v{}, v{}\n",
            2 * i,
            2 * i + 1,
            ["iadd", "bxor"][i % 2],
            2 * i - 1,
            2 * i
        )
    };
    format!("v11 = load.i64x2 v1\n{}v5 = extractlane v{}, 1\nreturn v5\n", each(6..n, step), 2 * n - 1)
}

fn packed(n: usize) -> String {
    let block = |i: usize| {
        let [p, a, b, c, d, e] = [0, 1, 2, 3, 4, 5].map(|step| 10 * i + step);
        let unpack = format!(
            "v{a} = ireduce.i32 v{p}\nv{b} = bitcast.f32 v{a}\nv{c} = fadd v{b}, v{b}\nv{d} = bitcast.i32 v{c}\nv{e} = uextend.i64 v{d}"
        );
        format!("block{i}(v{p}: i64):\n{unpack}\nbrif v3, block{j}(v{p}), block{j}(v{e})\n", j = i + 1)
    };
    format!("jump block1(v1)\n{}block{n}(v5: i64):\nreturn v5\n", each(1..n, block))
}

fn aliases(n: usize) -> String {
    let link = |i| format!("v{0} -> v{1}\nstore v{0}, v0\n", 17 + 7 * i, 10 + 7 * i);
    format!("v10 -> v1\n{}return v1\n", each(0..n, link))
}

/// Each loop of a nest passes a value on unchanged, and the outermost header has it in many parameters.
fn forwarded_outwards(n: usize) -> String {
    let (deepest, all) = (10 + 2 * n - 1, |value: usize| vec![format!("v{value}"); n].join(", "));
    let params: Vec<String> = (0..n).map(|i| format!("v{}: i64", 10 + i)).collect();
    let stores = each(0..n, |i| format!("store v{}, v0\n", 10 + i));
    let headers = each(0..n, |i| format!("block{}(v{1}: i64):\njump block{2}(v{1})\n", 2 + i, 10 + n + i, 3 + i));
    let latch = |i| format!("block{}:\nbrif v3, block{}(v{deepest}), block{}\n", 3 + n + i, 1 + n - i, 4 + n + i);
    format!(
        "jump block1({})\nblock1({}):\n{stores}v9 = load.i64 v0\njump block2(v9)\n{headers}block{}(v8: i64):\njump block{}\n{}\
         block{}:\nbrif v3, block1({7}), block{6}\nblock{6}:\nreturn v1\n",
        all(1),
        params.join(", "),
        2 + n,
        3 + n,
        each(0..n, latch),
        3 + 2 * n,
        4 + 2 * n,
        all(deepest)
    )
}

fn replaced_lanes(n: usize) -> String {
    let step = |i: usize| {
        let [old, mask, lane, new] = [0, 1, 2, 3].map(|step| 10 + 3 * i + step);
        let opcode = ["bxor", "iadd"][i % 2];
        format!(
            "v{mask} = vconst.i32x4 [0 {i} 2 3]\nv{new} = {opcode} v{old}, v{mask}\nv{lane} = extractlane v{new}, 0\nstore v{lane}, v0\n"
        )
    };
    format!("v10 = bitcast.i32x4 little v4\n{}return v1\n", each(0..n, step))
}

fn shared_start(n: usize) -> String {
    let one = |i: usize| {
        let ([wide, low, sum], block, next) = ([0, 1, 2].map(|step| 10 + 3 * i + step), i + 1, i + 2);
        format!(
            "block{block}(v{wide}: i64):\nv{low} = ireduce.i32 v{wide}\nstore v{low}, v0\nv{sum} = iadd v{wide}, v1\n\
             brif v{sum}, block{block}(v{sum}), block{next}(v9)\n"
        )
    };
    format!("v9 = iconst.i64 0\njump block1(v9)\n{}block{}(v8: i64):\nreturn v8\n", each(0..n, one), n + 1)
}

/// Operation `i` starts in block `3 * i + 1`. Its fast path ends in `branch`, with SUM for the result.
fn guarded(i: usize, branch: &str) -> String {
    let (block, boxed) = (3 * i + 1, 10 + 5 * i);
    let (test, branch) = (boxed + 4, branch.replace("SUM", &format!("v{}", boxed + 3)));
    format!(
        "block{block}(v{boxed}: i64):\nv{test} = icmp ult v{boxed}, v9\nbrif v{test}, block{0}, block{1}\n\
         block{0}:\n{2}{branch}\nblock{1}:\ncall fn0()\n{3}\n",
        block + 1,
        block + 2,
        boxed_add(boxed),
        branch.replace(&format!("v{}", boxed + 3), "v1")
    )
}

const TAG: &str = "v9 = iconst.i64 0xfff9_0000_0000_0000\njump block1(v1)\n";

fn guarded_loop(n: usize) -> String {
    let (operations, latch) = (each(0..n, |i| guarded(i, &format!("jump block{}(SUM)", 3 * i + 4))), 3 * n + 1);
    format!("{TAG}{operations}block{latch}(v8: i64):\nbrif v3, block1(v8), block{0}\nblock{0}:\nreturn v8\n", latch + 1)
}

fn guarded_stretch(n: usize) -> String {
    let operations = each(0..n, |i| guarded(i, &format!("jump block{}(SUM)", 3 * i + 4)));
    format!("{TAG}{operations}block{}(v8: i64):\nreturn v8\n", 3 * n + 1)
}

/// Every other one stays scalar. Each has a bounds check, and starts where the one before has ended.
fn array_loops(n: usize) -> String {
    let one = |i: usize| {
        let (v, block) = (20 + 10 * i, 1 + i);
        let [counter, check, address, element, sum, next, more] = std::array::from_fn(|index| v + index);
        let addend = if i.is_multiple_of(2) { "v10".to_owned() } else { format!("v{counter}") };
        let store = if i.is_multiple_of(2) { "istore8" } else { "istore16" };
        format!(
            "block{block}(v{counter}: i64):\nv{check} = icmp ult v{counter}, v0\ntrapz v{check}, heap_oob
            v{address} = iadd v0, v{counter}\nv{element} = uload8.i64 notrap v{address}\nv{sum} = iadd v{element}, {addend}
            {store} notrap v{sum}, v{address}\nv{next} = iadd v{counter}, v10\nv{more} = icmp ult v{next}, v1
            brif v{more}, block{block}(v{next}), block{}(v{next})\n",
            block + 1
        )
    };
    format!("v10 = iconst.i64 1\njump block1(v10)\n{}block{}(v11: i64):\nreturn v11\n", each(0..n, one), n + 1)
}

fn long_element(n: usize) -> String {
    let chain = each(20..20 + n, |v| format!("v{} = imul v{v}, v{v}\n", v + 1));
    format!(
        "v10 = iconst.i64 4\njump block1(v0)\nblock1(v11: i64):\nv20 = load.i32 notrap v11\n{chain}store notrap v{}, v11
        v12 = iadd v11, v10\nv13 = icmp ult v12, v1\nbrif v13, block1(v12), block2\nblock2:\nreturn v12\n",
        20 + n
    )
}

fn indirect_calls(n: usize) -> String {
    format!("v10 = func_addr.i64 fn0\n{}return v1\n", "call_indirect sig0, v10()\n".repeat(n))
}

fn guarded_loops(n: usize) -> String {
    let one = |i| guarded(i, &format!("brif v3, block{}(SUM), block{}(SUM)", 3 * i + 1, 3 * i + 4));
    format!("{TAG}{}block{}(v8: i64):\nreturn v8\n", each(0..n, one), 3 * n + 1)
}

fn dispatch(n: usize) -> String {
    let targets: Vec<String> = (0..n).map(|i| format!("block{}", 3 + i)).collect();
    let state = |i: usize| {
        let [on, back, sum] = [0, 1, 2].map(|step| 10 + 3 * i + step);
        format!(
            "block{}:\nv{on} = iconst.i32 {}\nv{back} = iconst.i32 {}\nv{sum} = iadd v9, v1\n\
             brif v{sum}, block1(v{on}, v{sum}), block1(v{back}, v{sum})\n",
            3 + i,
            i + 1,
            i - i % 4
        )
    };
    format!(
        "jump block1(v3, v1)\nblock1(v8: i32, v9: i64):\nbr_table v8, block2, [{}]\nblock2:\nreturn v9\n{}",
        targets.join(", "),
        each(0..n, state)
    )
}

fn dispatch_nest(n: usize) -> String {
    let header =
        |i: usize| format!("block{i}(v{0}: i32):\nbrif v{0}, block{1}, block{2}(v9)\n", 10 + i, n + 1 + i, i + 1);
    let latch = |i: usize| format!("block{}:\ncall fn0()\nbrif v3, block{i}(v9), block{}\n", n + 1 + i, n + i);
    format!(
        "v9 = iconst.i32 0\njump block1(v9)\n{}block{n}(v8: i32):\njump block{}\n{}block{}:\nreturn v1\n",
        each(1..n, header),
        2 * n,
        each(1..n, latch),
        n + 1
    )
}

/// Loads `n` words into the values from `v{first}` on, and stores them again.
fn loads_and_stores(n: usize, first: usize) -> [String; 2] {
    [
        each(0..n, |i| format!("v{} = load.i64 v0+{}\n", first + i, 8 * i)),
        each(0..n, |i| format!("store v{}, v1+{}\n", first + i, 8 * i)),
    ]
}

fn variables_across_merges(n: usize) -> String {
    let (operations, latch) = (each(1..n, |i| guarded(i, &format!("jump block{}(SUM)", 3 * i + 4))), 3 * n + 1);
    let [loads, stores] = loads_and_stores(n, 10 + 5 * n);
    format!(
        "{TAG}block1(v7: i64):\n{loads}jump block4(v7)\n{operations}block{latch}(v8: i64):\n{stores}\
         brif v3, block1(v8), block2\nblock2:\nreturn v8\n"
    )
}

/// A loop that runs `start`, and tests the tags of the values from `v10` on. A failed test runs `slow`, and a call.
fn tag_tests(n: usize, start: &str, slow: &str) -> String {
    let test = |i: usize| {
        let ([test, float, square], next) = ([0, 1, 2].map(|step| 10 + 2 * n + 3 * i + step), 10 + i);
        format!(
            "v{test} = icmp ult v{next}, v9\nbrif v{test}, block{next}, block2\nblock{next}:\n\
             v{float} = bitcast.f64 v{next}\nv{square} = fmul v{float}, v{float}\nstore v{square}, v0\n"
        )
    };
    format!(
        "{TAG}block1(v7: i64):\n{start}{}v6 = icmp ult v10, v9\nbrif v6, block3, block5\nblock2:\n{slow}brif v3, block5, block3\n\
         block5 cold:\ncall fn0()\njump block3\nblock3:\nbrif v3, block1(v7), block4\nblock4:\nreturn v7\n",
        each(0..n, test)
    )
}

fn guards_in_one_block(n: usize) -> String {
    tag_tests(n, &loads_and_stores(n, 10)[0], "").replace("block2:", "block2 cold:")
}

fn shared_arm(n: usize) -> String {
    tag_tests(n, &loads_and_stores(n, 10)[0], &loads_and_stores(n, 10 + n).concat())
}

/// A loop that runs `start`, makes `n` invariant checks, and has `n` branches to `target`. It leaves through `end`.
fn checked_loop(n: usize, start: &str, target: &str, end: &str) -> String {
    let check = |i: usize| {
        let [bound, test] = [0, 1].map(|step| 10 + n + 2 * i + step);
        format!("v{bound} = iconst.i64 {i}\nv{test} = icmp eq v1, v{bound}\ntrapnz v{test}, user1\n")
    };
    let branch = |i: usize| format!("brif v{0}, block{0}, {target}\nblock{0}:\n", 10 + i);
    format!(
        "jump block1\nblock1:\n{start}{}{}brif v3, block1, block2\nblock2:\n{end}return v1\n",
        each(0..n, check),
        each(0..n, branch)
    )
}

fn checks_and_back_edges(n: usize) -> String {
    checked_loop(n, &loads_and_stores(n, 10)[0], "block1", "")
}

fn shared_exit(n: usize) -> String {
    let [loads, stores] = loads_and_stores(n, 10);
    checked_loop(n, &loads, "block2", &stores)
}

fn copy_chain(n: usize) -> String {
    let copy = |i: usize| format!("v{0} = load.i64 v5+{1}\nstore v{0}, v5+{2}\n", 10 + i, 8 * (n - i), 8 * (n - i - 1));
    format!(
        "v5 = stack_addr.i64 ss0\nstore v1, v5+{}\n{}v6 = load.i64 v5\n{}return v6\n",
        8 * (n - 1),
        each(1..n, copy),
        "store v6, v0\n".repeat(n)
    )
}

fn helper_calls(n: usize) -> String {
    let step = |i: usize| {
        let [last, a, b, c] = [0, 1, 2, 3].map(|step| 10 + 3 * i + step);
        format!("v{a} = call fn1(v{last})\nv{b} = call fn3(v{a})\nv{c} = call fn1(v{b})\n")
    };
    format!("v10 = iadd v0, v1\n{}return v{}\n", each(0..n, step), 10 + 3 * n)
}

fn pure_calls_in_nest(n: usize) -> String {
    let enter = |i: usize| format!("jump block{0}\nblock{0}:\nv{1} = call fn1(v1)\nstore v{1}, v0\n", 1 + i, 10 + i);
    let leave = |i: usize| format!("brif v3, block{}, block{1}\nblock{1}:\n", n - i, n + 1 + i);
    format!("{}{}return v1\n", each(0..n, enter), each(0..n, leave))
}

fn escaping_objects(n: usize) -> String {
    let object = |i: usize| {
        let (object, field, block) = (10 + 2 * i, 11 + 2 * i, 1 + 2 * i);
        format!(
            "v{object} = call fn2(v0)\nstore v1, v{object}+8\nbrif v3, block{block}, block{0}
            block{block} cold:\nstore v{object}, v0\njump block{0}
            block{0}:\nv{field} = load.i64 v{object}+8\nstore v{field}, v0+8\n",
            block + 1
        )
    };
    format!("{}return v1\n", each(0..n, object))
}

fn long_lived_objects(n: usize) -> String {
    let allocate = |i: usize| format!("v{0} = call fn2(v0)\nstore v1, v{0}\n", 10 + i);
    let read = |i: usize| {
        let (block, field) = (1 + 2 * i, 10 + n + i);
        format!(
            "brif v3, block{block}, block{0}\nblock{block}:\ncall fn0()\njump block{0}
            block{0}:\nv{field} = load.i64 v{1}\nstore v{field}, v0\n",
            block + 1,
            10 + i
        )
    };
    format!("{}{}return v1\n", each(0..n, allocate), each(0..n, read))
}

fn object_web(n: usize) -> String {
    let replace = |i: usize| {
        let (old, block) = (10 + 2 * i, 1 + 2 * i);
        format!(
            "brif v3, block{block}, block{0}(v{old})\nblock{block}:\nv{1} = call fn2(v0)\nstore v1, v{1}\njump block{0}(v{1})
            block{0}(v{2}: i64):\n",
            block + 1,
            old + 1,
            old + 2
        )
    };
    format!("v10 = call fn2(v0)\nstore v0, v10\n{}v9 = load.i64 v{}\nreturn v9\n", each(0..n, replace), 10 + 2 * n)
}

/// Compilers are often run on threads with a stack this small.
pub fn on_small_stack<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    std::thread::scope(|scope| {
        std::thread::Builder::new().stack_size(2 << 20).spawn_scoped(scope, work).unwrap().join().unwrap()
    })
}
