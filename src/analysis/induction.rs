//! Induction variables: loop parameters that move by a constant step along a back edge.

use crate::host::Inspect;
use crate::ir::{Edge, Ir};
use cranelift_codegen::ir::{Value, types};

#[derive(Clone, Copy)]
pub(crate) struct Induction {
    pub param: Value,
    /// The parameter's position in its header.
    pub index: usize,
    /// What the back edge passes for it.
    pub next: Value,
    /// Never zero.
    pub step: i64,
}

/// Those of 32 or 64 bits.
pub(crate) fn along<'a>(ir: &'a Ir<'_>, back_edge: Edge) -> impl Iterator<Item = Induction> + 'a {
    let params = ir.dfg.block_params(ir[back_edge].to).iter().enumerate();
    params.filter_map(move |(index, &param)| {
        let next = ir.edge_arg(back_edge, index)?;
        let (base, step) = ir.constant_sum(next)?;
        let is_counter = base == param && step != 0 && matches!(ir.ty(param), types::I32 | types::I64);
        is_counter.then_some(Induction { param, index, next, step })
    })
}
