//! The loops of `loops.txt` on stock Cranelift, with the passes, and compiled by LLVM at `-O3` with 128-bit vectors.
//!
//! It needs Clang 19, as `clang-19` or named by `CLANG`. Any argument chooses the loops whose names contain it.

#[path = "../examples/common/ratio.rs"]
mod ratio;
#[path = "../tests/support/mod.rs"]
mod support;

use anyhow::{Context, Result, ensure};
use clif_fold::PassManager;
use clif_fold::cranelift_codegen::isa::OwnedTargetIsa;
use ratio::Ratio;
use std::ffi::CString;
use std::hint::black_box;
use std::process::Command;
use std::time::Instant;
use support::placement::{PLACES, at_each_place, best_place};

const LENGTHS: [i64; 4] = [1, 3, 17, 1000];
const ROUNDS: usize = 101;
/// One timed run goes over about so many elements, each call counting as a few.
const ELEMENTS: i64 = 100_000;
const ELEMENTS_PER_CALL: i64 = 8;
/// Each array has room for twice the longest length, and starts at another offset in its page.
const ARRAY_WORDS: usize = 2048 + 168;
const CLANG_FLAGS: &str = "-O3 -march=native -mprefer-vector-width=128 -ffp-contract=off -fno-math-errno -fwrapv \
                           -fno-strict-aliasing -fno-builtin -Wall -Werror -shared -fPIC";

type Kernel = unsafe extern "C" fn(*mut u64, *mut u64, *mut u64, i64) -> i64;

struct Loop<'a> {
    name: &'a str,
    types: Vec<&'a str>,
    c: &'a str,
    clif: &'a str,
}

impl<'a> Loop<'a> {
    fn parse(text: &'a str) -> Option<Self> {
        let (head, rest) = text.split_once('\n')?;
        let ((name, types), (c, clif)) = (head.split_once(' ')?, rest.split_once('\n')?);
        Some(Self { name, types: types.split(' ').collect(), c, clif })
    }

    fn carried(&self) -> &str {
        self.types.get(3).unwrap_or(&"i64")
    }

    fn in_c(&self) -> String {
        let c_type = |ty: &str| match ty {
            "f32" => "float".to_owned(),
            "f64" => "double".to_owned(),
            "u8" => "uint8_t".to_owned(),
            _ => format!("int{}_t", &ty[1..]),
        };
        let ([a, b, c], s) = ([0, 1, 2].map(|index| c_type(self.types[index])), c_type(self.carried()));
        format!(
            "int64_t loop_{}({a} *a, {b} *b, {c} *c, int64_t n) {{
                {s} s = 0; for (int64_t i = 0; i < n; i++) {{ {} }}
                int64_t bits = 0; __builtin_memcpy(&bits, &s, sizeof s); return bits; }}\n",
            self.name, self.c
        )
    }

    /// As a front end writes it, with the test at the top.
    fn in_clif(&self) -> String {
        let (s, mut addresses) = (self.carried(), String::new());
        for (index, ty) in self.types[..3].iter().enumerate() {
            let size = ty[1..].parse::<u32>().expect("a type ends in its width") / 8;
            addresses += &format!(
                "v5{index} = iconst.i64 {size}\nv6{index} = imul v4, v5{index}\nv1{index} = iadd v{index}, v6{index}\n"
            );
        }
        let zero = if s == "f64" { "f64const 0.0".to_owned() } else { format!("iconst.{s} 0") };
        let (next, widen) =
            (if self.types.len() > 3 { "v6" } else { "v5" }, if s == "i32" { "uextend" } else { "bitcast" });
        format!(
            "function %{}(i64, i64, i64, i64) -> i64 system_v {{
            block0(v0: i64, v1: i64, v2: i64, v3: i64):
                v70 = iconst.i64 0\nv71 = {zero}\njump block1(v70, v71)
            block1(v4: i64, v5: {s}):
                v72 = icmp slt v4, v3\nbrif v72, block2, block3
            block2:
                {addresses}{}
                v73 = iconst.i64 1\nv74 = iadd v4, v73\njump block1(v74, {next})
            block3:
                v75 = {widen}.i64 v5\nreturn v75
            }}",
            self.name, self.clif
        )
    }
}

/// The library is never closed.
fn compile_with_clang(loops: &[Loop<'_>]) -> Result<Vec<Kernel>> {
    let (folder, clang) = (tempfile::tempdir()?, std::env::var("CLANG").unwrap_or("clang-19".to_owned()));
    let (source, library) = (folder.path().join("loops.c"), folder.path().join("loops.so"));
    std::fs::write(&source, "#include <stdint.h>\n".to_owned() + &loops.iter().map(Loop::in_c).collect::<String>())?;
    let status =
        Command::new(&clang).args(CLANG_FLAGS.split_whitespace()).arg(&source).arg("-o").arg(&library).status();
    ensure!(status.with_context(|| format!("cannot start {clang}"))?.success(), "{clang} has failed");
    let path = CString::new(library.into_os_string().into_encoded_bytes())?;
    // SAFETY: the library has only the loops, which have this signature.
    unsafe {
        let handle = libc::dlopen(path.as_ptr(), libc::RTLD_NOW);
        ensure!(!handle.is_null(), "cannot load what {clang} has made");
        let symbol = |each: &Loop<'_>| Ok(libc::dlsym(handle, CString::new(format!("loop_{}", each.name))?.as_ptr()));
        loops
            .iter()
            .map(|each| symbol(each).map(|code| std::mem::transmute::<*mut libc::c_void, Kernel>(code)))
            .collect()
    }
}

#[derive(Clone, PartialEq)]
#[repr(C, align(64))]
struct Memory([[u64; ARRAY_WORDS]; 3]);

impl Memory {
    /// Any four or eight of these bytes make a modest float.
    fn new() -> Box<Self> {
        let mut random = fastrand::Rng::with_seed(1);
        Box::new(Self(
            [(); 3].map(|()| std::array::from_fn(|_| u64::from_le_bytes([(); 8].map(|()| random.u8(0x3a..0x42))))),
        ))
    }

    fn run(&mut self, kernel: Kernel, length: i64, calls: i64) -> i64 {
        const HEADER_WORDS: usize = 8;
        let ([a, b, c], mut result) = (self.0.each_mut().map(|array| array[HEADER_WORDS..].as_mut_ptr()), 0);
        for _ in 0..calls {
            // SAFETY: each loop stays inside its arrays.
            result = unsafe { black_box(kernel)(a, b, c, length) };
        }
        result
    }

    fn seconds(&mut self, kernel: Kernel, length: i64) -> f64 {
        let start = Instant::now();
        self.run(kernel, length, ELEMENTS / (length + ELEMENTS_PER_CALL));
        start.elapsed().as_secs_f64()
    }
}

/// For each length, the speed with the passes over stock's, and their time over LLVM's.
fn race(isa: &OwnedTargetIsa, each: &Loop<'_>, llvm: Kernel) -> Result<Vec<[f64; 2]>> {
    let stock = support::parse(&each.in_clif());
    let mut ours = stock.clone();
    PassManager::new(&**isa).run(&mut ours[0]);
    // SAFETY: the functions have this signature.
    let versions = [stock, ours]
        .map(|side| at_each_place(isa, &side, 0).map(|code| unsafe { std::mem::transmute::<*const u8, Kernel>(code) }));
    let mut ratios = Vec::new();
    for length in LENGTHS {
        let outcomes = [versions[0][0], versions[1][0], llvm].map(|kernel| {
            let mut memory = Memory::new();
            (memory.run(kernel, length, 1), memory)
        });
        ensure!(outcomes.iter().all(|outcome| *outcome == outcomes[0]), "{} differs at {length} elements", each.name);
        let (mut memory, mut times) = (Memory::new(), [const { Vec::new() }; 3]);
        let [stock, ours] =
            versions.map(|places: [Kernel; PLACES]| places[best_place(|place| memory.seconds(places[place], length))]);
        for _ in 0..ROUNDS {
            for (kernel, times) in [stock, ours, llvm].into_iter().zip(&mut times) {
                times.push(memory.seconds(kernel, length));
            }
        }
        ratios.push([Ratio::of(&times[0], &times[1]).median, Ratio::of(&times[1], &times[2]).median]);
    }
    Ok(ratios)
}

fn print_row(name: &str, ratio: impl Fn(usize, usize) -> f64) {
    let cells = (0..2).flat_map(|column| (0..LENGTHS.len()).map(move |length| (length, column)));
    println!(
        "{name:<16}{}",
        cells.map(|(length, column)| format!("{:>8.2}", ratio(length, column))).collect::<String>()
    );
}

fn main() -> Result<()> {
    let chosen = std::env::args().skip(1).find(|arg| !arg.starts_with("--")).unwrap_or_default();
    let texts = include_str!("loops.txt").split("\n\n").skip(1);
    let mut loops: Vec<Loop<'_>> = texts.map(Loop::parse).collect::<Option<_>>().context("a loop is incomplete")?;
    loops.retain(|each| each.name.contains(&chosen));
    let (isa, mut rows) = (support::isa("opt_level=speed", &support::host()), Vec::new());
    println!("{:16}{:>32}{:>32}", "", "speed over stock", "time over LLVM");
    println!("{:<16}{}", "elements", LENGTHS.map(|length| format!("{length:>8}")).concat().repeat(2));
    for (each, llvm) in loops.iter().zip(compile_with_clang(&loops)?) {
        let row = race(&isa, each, llvm)?;
        print_row(each.name, |length, column| row[length][column]);
        rows.push(row);
    }
    let all = |length: usize, column: usize| rows.iter().map(move |row| row[length][column]);
    print_row("geometric mean", |length, column| {
        (all(length, column).map(f64::ln).sum::<f64>() / rows.len() as f64).exp()
    });
    print_row("worst", |length, column| {
        all(length, column).reduce(if column == 0 { f64::min } else { f64::max }).unwrap_or(1.0)
    });
    Ok(())
}
