//! Writes a generated program as a filetest that `clif-fold test` can run.

use super::differential::{INPUT_BYTES, Machine, input, input_seeds, manager};
use super::generator::{BUFFER, Recipe, callees, data, has_undefined_lanes};
use super::native::Loaded;
use super::panics;
use clif_fold::Pass;
use target_lexicon::Triple;

const MULTIPLIER: i64 = 0x100_0000_01b3;

/// The run lines hold a hash of the result and the memory that stock Cranelift gives, where it does not trap.
pub fn of(recipe: &Recipe, machine: &Machine, level: usize) -> String {
    let ((mut func, undef), isa) = (recipe.build(), &machine.isas[level][1]);
    if has_undefined_lanes(recipe.seed) {
        _ = panics::catch(|| manager(isa).only([Pass::Freeze]).run_with_undef(&mut func, undef));
    }
    let mut declarations = String::new();
    for (name, bytes) in data() {
        let bytes: String = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
        declarations += &format!("; readonly: {name} {bytes}\n");
    }
    declarations.extend(callees().iter().map(|callee| format!("{callee}\n")));
    let mut text = format!(
        "as a filetest:\n\ntest compile\ntest run\nset opt_level={} enable_nan_canonicalization enable_llvm_abi_extensions \
         preserve_frame_pointers\ntarget {}\n{declarations}{func}\n{}",
        isa.flags().opt_level(),
        machine.target,
        checker(),
    );
    // Loops need an arena and its guard pages.
    let runs_here = isa.triple().architecture == Triple::host().architecture && !recipe.has_loops;
    let Some(Ok(loaded)) = runs_here.then(|| Loaded::new(&**isa, [func].into_iter().chain(callees()).collect())) else {
        return text;
    };
    for (mut buffer, n) in input_seeds(recipe.seed).map(input) {
        let args: String = buffer.0[..INPUT_BYTES]
            .as_chunks()
            .0
            .iter()
            .map(|&bytes| format!("{:#034x}, ", u128::from_le_bytes(bytes)))
            .collect();
        if let Ok(result) = loaded.call(0, &mut buffer, n) {
            let words = buffer.0.as_chunks().0.iter().map(|&bytes| i64::from_le_bytes(bytes));
            let hash = words.fold(result, |hash, word| (hash ^ word).wrapping_mul(MULTIPLIER).rotate_left(29));
            text += &format!("; run: %check({args}{n}) == {hash}\n");
        }
    }
    text + "\n"
}

/// Fills a buffer from its arguments, calls the program, and hashes.
fn checker() -> String {
    let vectors = 0..INPUT_BYTES / 16;
    let params: String = vectors.clone().map(|index| format!("v{index}: i8x16, ")).collect();
    let stores: String = vectors.clone().map(|index| format!("    store v{index}, v21+{}\n", 16 * index)).collect();
    let types = "i8x16, ".repeat(vectors.len());
    format!(
        "function %check({types}i64) -> i64 {{
    ss0 = explicit_slot {BUFFER}, align = 16
    fn0 = %generated(i64, i64) -> i64 system_v
    fn1 = %memset(i64, i64, i64) system_v
block0({params}v20: i64):
    v21 = stack_addr.i64 ss0
    v22 = iconst.i64 0
    v23 = iconst.i64 {BUFFER}
    call fn1(v21, v22, v23)
{stores}    v24 = call fn0(v21, v20)
    jump block1(v22, v24)
block1(v25: i64, v26: i64):
    v27 = iadd v21, v25
    v28 = load.i64 v27
    v29 = bxor v26, v28
    v30 = iconst.i64 {MULTIPLIER}
    v31 = imul v29, v30
    v32 = iconst.i64 29
    v33 = rotl v31, v32
    v34 = iconst.i64 8
    v35 = iadd v25, v34
    v36 = icmp ult v35, v23
    brif v36, block1(v35, v33), block2
block2:
    return v33
}}
"
    )
}
