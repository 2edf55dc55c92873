//! What the crate's own tests need from inside it. It is no part of the API.

use crate::BlockCounts;
use crate::ir::{Edge, Ir, Tables};
use crate::machine::Target;
use crate::safeguards::{MovableLoads, hide_hazardous_operands};
use crate::transform::Copier;
use cranelift_codegen::ir::{Block, Function};
use cranelift_codegen::isa::TargetIsa;

/// Copies some blocks, with some of the edges among and into them, a few times over. `toss` makes each choice.
pub fn copy_at_random(func: &mut Function, isa: &dyn TargetIsa, toss: impl Fn() -> bool) {
    let (mut ir, _) = Ir::new(func, Tables::default(), &BlockCounts::default());
    crate::transform::Forwarder::default().tidy(&mut ir);
    let (mut promises, mut copier) = (MovableLoads::new(&ir), Copier::default());
    for _ in 0..3 {
        let region: Vec<Block> =
            ir.blocks().iter().copied().filter(|&block| Copier::can_copy(&ir, block) && toss()).collect();
        let entries: Vec<Edge> = region.iter().flat_map(|&block| ir.incoming(block)).copied().collect();
        if !region.is_empty() {
            copier.copy(&mut ir, &region, |_| toss());
        }
        for edge in entries.into_iter().filter(|_| toss()) {
            ir.redirect(edge, copier.block(ir[edge].to));
        }
    }
    copier.repair(&mut ir);
    promises.withdraw_broken_promises(&mut ir);
    hide_hazardous_operands(&mut ir, &Target::new(isa));
    ir.settle();
    ir.check("copying");
}
