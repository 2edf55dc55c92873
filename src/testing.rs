//! What the crate's own tests need from inside it. It is no part of the API.

use crate::ir::{Edge, Ir, Tables};
use crate::journal::Journal;
use crate::machine::Target;
use crate::safeguards::{Reliances, lowering};
use crate::transform::{Copier, Forwarder, Route};
use crate::unit::{Options, Unit};
use crate::{BlockCounts, Hints};
use cranelift_codegen::ir::{Block, Function};
use cranelift_codegen::isa::TargetIsa;

/// Copies some blocks, with some of the edges among and into them, a few times over. `toss` makes each choice.
///
/// It is a pass that knows nothing of any hazard, and gets the safeguards as any other does.
pub fn copy_at_random(func: &mut Function, isa: &dyn TargetIsa, toss: impl Fn() -> bool) {
    let (input, target, options, hints) = (func.clone(), Target::new(isa), Options::default(), Hints::new());
    let (ir, _) = Ir::new(func, Tables::default(), &BlockCounts::default());
    let mut journal = Journal::new(false, usize::MAX);
    let mut unit = Unit::new(ir, &target, &options, &hints, &mut journal);
    let reliances = Reliances::record(&input, &mut unit, &mut Forwarder::default());
    let (ir, mut copier) = (&mut unit.ir, Copier::default());
    for _ in 0..3 {
        let region: Vec<Block> =
            ir.blocks().iter().copied().filter(|&block| Copier::can_copy(ir, block) && toss()).collect();
        let entries: Vec<Edge> = region.iter().flat_map(|&block| ir.incoming(block)).copied().collect();
        if !region.is_empty() {
            copier.copy(ir, &region, |_| if toss() { Route::Original } else { Route::Copy });
        }
        for edge in entries {
            if toss() {
                ir.redirect(edge, copier.block(ir[edge].to));
            }
        }
    }
    copier.repair(ir);
    let is_restored = reliances.restore(&mut unit).is_ok();
    unit.ir.settle();
    unit.ir.check("copying");
    if !is_restored || target.may_fail_to_lower(&*func) && lowering::is_lost(&input, func, isa) {
        *func = input;
    }
}
