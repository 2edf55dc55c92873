//! Peels a loop's first iteration, so that the others can rely on what it has checked and loaded.
//!
//! ```text
//! first:   a copy of the hot blocks, which comes round to `steady`
//! steady:  another, which comes round to itself
//! ```
//!
//! Both leave for the original's cold blocks. Those finish the iteration in the original, and come round to `first`.

use super::Copier;
use crate::host::Set;
use crate::ir::{Edge, Ir};
use cranelift_codegen::ir::Block;

/// `hot` has the header first, and each block after those that dominate it.
pub(crate) fn peel(ir: &mut Ir<'_>, copier: &mut Copier, hot: &[Block]) {
    peel_until(ir, copier, hot, hot, hot[0]);
}

/// Peels only the blocks of `start`, which every hot path leaves for `entry`. The steady loop is entered there.
pub(crate) fn peel_until(ir: &mut Ir<'_>, copier: &mut Copier, hot: &[Block], start: &[Block], entry: Block) {
    let header = hot[0];
    let into_header = ir.incoming(header).to_vec();
    let into_entry: Set<Edge> = ir.incoming(entry).iter().copied().collect();
    copier.copy(ir, hot, |_| false);
    let steady = copier.block(entry);
    copier.copy(ir, start, |edge| into_entry.contains(&edge));
    let first = copier.block(header);
    for edge in ir.incoming(entry).to_vec() {
        if !into_entry.contains(&edge) {
            ir.redirect(edge, steady);
        }
    }
    for edge in into_header {
        ir.redirect(edge, first);
    }
    for &block in hot {
        ir.set_cold(block);
    }
}
