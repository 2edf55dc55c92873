//! A tight loop's speed depends on where it falls in a cache line, so the benchmarks try each version at several places.

use super::link;
use clif_fold::cranelift_codegen::ir::{Function, Signature};
use clif_fold::cranelift_codegen::isa::OwnedTargetIsa;
use cranelift_module::Module;

pub const PLACES: usize = 8;
const ROUNDS: usize = 25;

/// The code of one of the functions. It is never freed.
pub fn at_each_place(isa: &OwnedTargetIsa, functions: &[Function], entry: usize) -> [*const u8; PLACES] {
    std::array::from_fn(|place| {
        let mut module = link::jit_module(isa.clone());
        let padding = module.declare_anonymous_function(&Signature::new(isa.default_call_conv())).unwrap();
        module.define_function_bytes(padding, 64, &vec![0; 1 + 8 * place], &[]).unwrap();
        let ids = link::define_all(&mut module, functions.to_vec(), std::iter::empty(), |_| {}).unwrap();
        module.finalize_definitions().unwrap();
        Box::leak(Box::new(module)).get_finalized_function(ids[entry])
    })
}

/// Each run is divided by one at the first place, since the machine's speed changes.
pub fn best_place(mut seconds: impl FnMut(usize) -> f64) -> usize {
    let times: [f64; PLACES] = std::array::from_fn(|place| {
        let mut ratios = [(); ROUNDS].map(|()| seconds(place) / seconds(0));
        ratios.sort_by(f64::total_cmp);
        ratios[ROUNDS / 2]
    });
    (0..PLACES).min_by(|&a, &b| times[a].total_cmp(&times[b])).unwrap()
}
