//! Loop rotation: a test at a loop's top is repeated at its bottom, which saves each iteration a jump.

use super::{Allowance, Copier, Copies, Forwarder, Route};
use crate::host::Inspect;
use crate::rule::Rule;
use crate::unit::Unit;
use cranelift_codegen::ir::{Block, Opcode};

/// In blocks. In a larger loop, one jump is of no account.
const LARGEST_ROTATED: usize = 12;

/// Rotates the small innermost loops among these. Each header is copied, so it must be small.
pub(crate) fn rotate(unit: &mut Unit<'_>, forwarder: &mut Forwarder, headers: Vec<Block>, mut allowance: Allowance) {
    let (ir, loops, mut latches) = (&unit.ir, unit.ir.loops(), Vec::new());
    for header in headers.into_iter().filter(|&header| !ir.heat().is_cold(header)) {
        let &[latch] = &ir.back_edges(header)[..] else { continue };
        if ir.opcode(ir[latch].branch) == Opcode::Jump
            && loops.body(header).len() <= LARGEST_ROTATED
            && loops.is_innermost(header)
            && ir.opcode(ir.terminator(header)) == Opcode::Brif
            && ir.successors(header).any(|next| !loops.contains(header, next))
            && Copier::can_copy_loop(ir, header)
            && allowance.spend(ir, &Copies::whole(ir, &[header], 0))
        {
            latches.push(latch);
        }
    }
    if latches.is_empty() || !unit.journal.permits() {
        return;
    }
    let mut copier = Copier::default();
    for latch in latches {
        let header = unit.ir[latch].to;
        copier.copy(&mut unit.ir, &[header], |_| Route::Original);
        unit.ir.redirect(latch, copier.block(header));
        unit.journal.count(Rule::RotateLoop);
    }
    copier.finish(unit, forwarder);
}
