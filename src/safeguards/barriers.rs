//! Keeps Cranelift from merging accesses that it left apart in the input.
//!
//! Runtimes poll a flag with a plain load, and mix accesses that have an alias region with ones that have none. Both
//! work while some call or store lies in between, or no earlier access lies on every path. Inlining the call, promoting
//! the store or peeling an iteration ends that.
//!
//! ```text
//!     v1 = load.i32 v0                 v1 = load.i32 v0
//!     jump block1                      jump block1
//! block1:                          block1:
//!     call fn0()            =>         sequence_point       ; in place of the call, once that is inlined
//!     v2 = load.i32 v0                 v2 = load.i32 v0
//!     brif v2, block2, block1          brif v2, block2, block1
//! ```
//!
//! A `sequence_point` is a fence to Cranelift's alias analysis, and no machine instruction. Any load may be a poll, so
//! nothing here asks what one is for.

use super::stock::Stock;
use crate::analysis::forwarding::{Hazard, Repeat, repeats};
use crate::host::version::SlotAddress;
use crate::host::{Access, Inspect};
use crate::ir::Ir;
use crate::rule::Rule;
use crate::unit::Unit;
use cranelift_codegen::ir::{Inst, Opcode};

/// Returns the repeats that Cranelift may still find.
pub(super) fn restore(unit: &mut Unit<'_>, stock: &mut Stock<'_>) -> Vec<Repeat> {
    let (ir, mut parted) = (&unit.ir, Vec::new());
    let left = repeats(ir, |repeat| {
        let Some(hazard) = repeat.hazard else { return false };
        if is_settled(ir, repeat.access) || stock.forwards(ir, repeat) {
            return false;
        }
        parted.push((repeat.access, hazard));
        true
    });
    for (access, hazard) in parted {
        unit.ir.before(access).nullary(Opcode::SequencePoint);
        let between = match hazard {
            Hazard::Loop => "a loop",
            Hazard::OtherRegion => "an access of another alias region",
            Hazard::ByteOrder => "a change of byte order",
        };
        let block = unit.ir.block_of(access);
        unit.journal.count_cleanup(Rule::Barrier, 1);
        unit.journal.plans(format_args!("a barrier in {block} keeps Cranelift from merging accesses across {between}"));
    }
    left
}

/// Whether nothing can change the bytes behind the function's back.
fn is_settled(ir: &Ir<'_>, inst: Inst) -> bool {
    let Some(access) = Access::of(ir, inst) else { return false };
    match ir.def(access.address).map(|def| *ir.data(def)) {
        Some(SlotAddress { stack_slot, .. }) if ir.is_scratch_slot(stack_slot) => true,
        _ => access.flags.readonly(),
    }
}
