//! Counters, beside Cranelift's interpreter on random control-flow graphs.
#![cfg(all(target_arch = "x86_64", target_os = "linux"))]

mod support;

use clif_fold::cranelift_codegen::data_value::DataValue;
use clif_fold::cranelift_codegen::ir::Function;
use clif_fold::{Hints, PassManager, Profiler};
use cranelift_interpreter::instruction::DfgInstructionContext;
use cranelift_interpreter::interpreter::InterpreterState;
use cranelift_interpreter::state::State;
use cranelift_interpreter::step::{ControlFlow, step};
use fastrand::Rng;
use support::native::Loaded;
use support::profiles::numbers;

/// A function of `(seed, fuel)`, and how many edges it has. Each passes its own number, so that a run shows which it took.
///
/// It may have loops with several entries, several edges between two blocks, several returns, and blocks that nothing reaches.
fn random_graph(random: &mut Rng) -> (Function, usize) {
    let (nodes, mut edges) = (random.usize(1..12), 0);
    let mut edge = |to: usize, args: &str, text: &mut String| {
        *text += &format!("v{} = iconst.i64 {edges}\n", 10_000 + edges);
        edges += 1;
        format!("block{to}(v{}, {args})", 9_999 + edges)
    };
    let mut text = "function %graph(i64, i64) -> i64 system_v {\nblock0(v0: i64, v1: i64):\n".to_owned();
    text += "v2 = iconst.i64 6364136223846793005\nv3 = iconst.i64 1\nv4 = iconst.i64 61\n";
    let first = edge(2, "v0, v1", &mut text);
    text += &format!("jump {first}\nblock1(v5: i64, v6: i64, v7: i64):\nreturn v6\n");
    // Each node is a block that spends fuel, and one that branches on the seed.
    for block in (1..=nodes).map(|node| 2 * node) {
        let v: [String; 12] = std::array::from_fn(|index| format!("v{}", 100 * block + index));
        text += &format!("block{block}({}: i64, {}: i64, {}: i64):\n", v[0], v[1], v[2]);
        text += &format!("{} = imul {}, v2\n{} = iadd {0}, v3\n{} = isub {}, v3\n", v[3], v[1], v[4], v[5], v[2]);
        let [on, out] = [block + 1, 1].map(|to| edge(to, &format!("{}, {}", v[4], v[5]), &mut text));
        text +=
            &format!("brif {}, {on}, {out}\nblock{}({}: i64, {}: i64, {}: i64):\n", v[5], block + 1, v[6], v[7], v[8]);
        text += &format!("{} = ushr {}, v4\n{} = ireduce.i32 {0}\n", v[9], v[7], v[10]);
        let args = format!("{}, {}", v[7], v[8]);
        let arms = [0, 1, 1, 2, 2, 2, 3, 6][random.usize(..8)];
        let arms: Vec<String> = (0..arms).map(|_| edge(2 * random.usize(1..=nodes), &args, &mut text)).collect();
        text += &match &arms[..] {
            [] => format!("return {}\n", v[7]),
            [only] => format!("jump {only}\n"),
            [yes, no] => format!("brif {}, {yes}, {no}\n", v[10]),
            [default, table @ ..] => format!("br_table {}, {default}, [{}]\n", v[10], table.join(", ")),
        };
    }
    (support::parse(&(text + "}")).remove(0), edges)
}

/// Adds to the count of each edge that is taken, and returns the result and how many instructions ran.
fn interpret(func: &Function, args: [i64; 2], edges: &mut [u64]) -> (i64, u64) {
    let (mut state, mut block) = (InterpreterState::default(), func.layout.entry_block().unwrap());
    state.push_frame(func);
    let (mut args, mut executed) = (args.map(DataValue::I64).to_vec(), 0);
    loop {
        state.current_frame_mut().set_all(func.dfg.block_params(block), args.clone());
        for inst in func.layout.block_insts(block) {
            executed += 1;
            match step(&mut state, DfgInstructionContext::new(inst, &func.dfg)).unwrap() {
                ControlFlow::Assign(values) => {
                    state.current_frame_mut().set_all(func.dfg.inst_results(inst), values.to_vec())
                }
                ControlFlow::ContinueAt(next, passed) => (block, args) = (next, passed.to_vec()),
                ControlFlow::Return(results) => return (results[0].clone().try_into().unwrap(), executed),
                other => panic!("{other:?}"),
            }
        }
        let taken: i64 = args[0].clone().try_into().unwrap();
        edges[taken as usize] += 1;
    }
}

fn instrumented(func: &Function, profiler: &Profiler) -> (Function, Loaded) {
    let (isa, mut counting) = (support::isa("opt_level=speed", &support::host()), func.clone());
    PassManager::new(&*isa).instrument(&mut counting, &Hints::new(), profiler).unwrap();
    (counting.clone(), Loaded::new(&*isa, vec![counting]).unwrap())
}

#[test]
fn counts_equal_the_interpreters() {
    const CALLS: u64 = 4;
    for seed in 0..400 {
        let (mut random, profiler) = (Rng::with_seed(seed), Profiler::new());
        let (func, edges) = random_graph(&mut random);
        let (loaded, mut expected, mut executed) = (instrumented(&func, &profiler).1, vec![0; edges], 0);
        for _ in 0..CALLS {
            let args = [random.i64(..), random.i64(1..200)];
            let (result, instructions) = interpret(&func, args, &mut expected);
            executed += instructions;
            // SAFETY: the function takes two numbers, and touches only its counters.
            assert_eq!(unsafe { loaded.kernel(0)(args[0] as *mut u8, args[1]) }, result, "seed {seed}");
        }
        let profile = profiler.profile();
        assert_eq!(numbers(&profile, "edges"), expected, "seed {seed}:\n{func}");
        assert_eq!(numbers(&profile, "ran"), [CALLS, executed], "seed {seed}");
    }
}

const DIAMOND_IN_LOOP: &str = "function %f(i64, i64) -> i64 system_v {
    block0(v0: i64, v1: i64):
        v2 = iconst.i64 1
        jump block1(v1)
    block1(v3: i64):
        v4 = band v3, v2
        brif v4, block2, block3
    block2:
        jump block4
    block3:
        jump block4
    block4:
        v5 = isub v3, v2
        brif v5, block1(v5), block5
    block5:
        return v1
    }";

/// Seven edges, with the call and the return, less a spanning tree of seven nodes.
#[test]
fn only_the_edges_off_a_spanning_tree_have_counters() {
    let (counting, _) = instrumented(&support::parse(DIAMOND_IN_LOOP)[0], &Profiler::new());
    assert_eq!(counting.to_string().matches("store").count(), 7 + 2 - 6, "{counting}");
}

#[test]
fn threads_may_count_at_once_and_outlive_the_profiler() {
    const TRIPS: i64 = 200_000;
    let profiler = Profiler::new();
    let (_, loaded) = instrumented(&support::parse(DIAMOND_IN_LOOP)[0], &profiler);
    let kernel = loaded.kernel(0);
    // SAFETY: the function takes two numbers, and touches only its counters.
    let run = move || assert_eq!(unsafe { kernel(std::ptr::null_mut(), TRIPS) }, TRIPS);
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(run);
            profiler.profile();
        }
    });
    assert!((1..=4).contains(&numbers(&profiler.profile(), "ran")[0]));
    drop(profiler);
    run();
}
