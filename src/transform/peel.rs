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
    let header = hot[0];
    let into_header: Set<Edge> = ir.incoming(header).iter().copied().collect();
    copier.copy(ir, hot, |_| false);
    let steady = copier.block(header);
    copier.copy(ir, hot, |edge| into_header.contains(&edge));
    let first = copier.block(header);
    for edge in ir.incoming(header).to_vec() {
        ir.redirect(edge, if into_header.contains(&edge) { first } else { steady });
    }
    for &block in hot {
        ir.set_cold(block);
    }
}
