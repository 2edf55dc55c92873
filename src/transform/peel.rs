//! Peels a loop's first iteration, so that the others can rely on what it has checked and loaded.
//!
//! ```text
//! first:   a copy of the hot blocks, which comes round to `steady`
//! steady:  another, which comes round to itself
//! ```
//!
//! Both leave for the original's cold blocks. Those finish the iteration in the original, and come round to `first`.

use super::{Copier, Route};
use crate::ir::{Edge, Ir};
use cranelift_codegen::ir::Block;

/// The headers of the two copies.
pub(crate) struct Peeled {
    pub first: Block,
    pub steady: Block,
    /// The edges that come round to `steady`.
    pub back_edges: Vec<Edge>,
}

/// `hot` has the header first, and each block after those that dominate it.
pub(crate) fn peel(ir: &mut Ir<'_>, copier: &mut Copier, hot: &[Block]) -> Peeled {
    let header = hot[0];
    let into_header = ir.incoming(header).to_vec();
    copier.copy(ir, hot, |_| Route::Copy);
    let steady = copier.block(header);
    let back_edges = ir.incoming(steady).to_vec();
    copier.copy(ir, hot, |_| Route::Copy);
    let first = copier.block(header);
    for edge in ir.incoming(first).to_vec() {
        ir.redirect(edge, steady);
    }
    for edge in into_header {
        ir.redirect(edge, first);
    }
    // It takes only a small part of what its model ran.
    ir.set_count(first, None);
    for &block in hot {
        ir.set_cold(block);
    }
    Peeled { first, steady, back_edges }
}
