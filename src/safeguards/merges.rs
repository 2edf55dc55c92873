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
//!     call fn0()            =>         v3 = bitcast.i64 v0       ; once the call is inlined
//!     v2 = load.i32 v0                 v2 = load.i32 v3
//!     brif v2, block2, block1          brif v2, block2, block1
//! ```
//!
//! Cranelift does not see through the cast, which is no machine instruction. A fence would part every other pair too, so
//! `sequence_point` is the last resort. Any load may be a poll, so nothing here asks what one is for.

use super::spectre::{may_be_constant, sources_of_conditions};
use super::stock::Stock;
use crate::analysis::forwarding::{self, Forwarding, Parting};
use crate::host::version::SlotAddress;
use crate::host::{Access, Inspect};
use crate::ir::{Ir, Kind};
use crate::rule::Rule;
use crate::transform::idle_casts;
use crate::unit::Unit;
use cranelift_codegen::entity::{EntitySet, SecondaryMap};
use cranelift_codegen::ir::{Block, Inst, Opcode};
use std::cell::LazyCell;

/// The accesses that must be parted, and what Cranelift may still merge then.
pub(super) fn find(ir: &Ir<'_>, stock: &mut Stock<'_>) -> Forwarding {
    let mut spare = LazyCell::new(|| spare_accesses(ir));
    let conditions = LazyCell::new(|| sources_of_conditions(ir).0);
    let (has_guards, mut decided) = (ir.has_any(Kind::SpectreGuard), EntitySet::new());
    forwarding::analyze(ir, |repeat| {
        // A stored constant must not reach the condition of a Spectre guard, also by way of another place.
        if has_guards
            && let Some(loaded) = ir.only_result(repeat.access)
            && let Some(stored) = Access::of(ir, repeat.roots[0]).and_then(|root| root.stored)
            && may_be_constant(ir, stored, &decided)
        {
            if conditions.contains(loaded) {
                return true;
            }
            decided.insert(loaded);
        }
        if repeat.hazard.is_none() || is_settled(ir, repeat.access) {
            return false;
        }
        // A store costs only itself, and one that puts back what was loaded is seldom really needless.
        let region = ir.region_of(ir.block_of(repeat.access));
        if ir.opcode(repeat.access).can_store() && (region == ir.entry() || !ir.opcode(repeat.earlier).can_store()) {
            return true;
        }
        // A load that gets its value from before its loop may be all that keeps other work out of it.
        if region == ir.region_of(ir.block_of(repeat.roots[0])) && spare[region] > 0 {
            spare[region] -= 1;
            return true;
        }
        !stock.merges(ir, repeat)
    })
}

/// How many accesses each region can repeat unnoticed. Parting those costs less than asking whether stock merges them.
fn spare_accesses(ir: &Ir<'_>) -> SecondaryMap<Block, usize> {
    // An access and its cast are then 2% of the region.
    const INSTRUCTIONS_PER_SPARE_ACCESS: usize = 100;
    let mut spare = SecondaryMap::new();
    for region in ir.regions() {
        spare[region.start] = region.size / INSTRUCTIONS_PER_SPARE_ACCESS;
    }
    spare
}

pub(super) fn keep_apart(unit: &mut Unit<'_>, found: &Forwarding) {
    for (access, parting) in found.partings.iter().copied() {
        let (position, ir) = (unit.ir.operands(access).len() - 1, &mut unit.ir);
        match parting {
            Parting::Fence => _ = ir.before(access).nullary(Opcode::SequencePoint),
            Parting::Casts(count) => {
                let mut address = ir.arg(access, position);
                for _ in 0..count {
                    address = ir.before(access).opaque_cast(address);
                }
                ir.set_operand(access, position, address);
            }
        }
        let block = unit.ir.block_of(access);
        unit.journal.count_cleanup(Rule::KeepApart, 1);
        unit.journal.plans(format_args!("an access in {block} is kept apart from an earlier one, as in the input"));
    }
}

/// Takes away the casts of an earlier run, so that they can be counted from none.
pub(super) fn uncover_addresses(ir: &mut Ir<'_>) {
    for cast in idle_casts(ir) {
        if !ir.is_shield(cast) {
            ir.replace_by(cast, ir.arg(cast, 0));
        }
    }
}

/// Whether nothing can change the bytes behind the function's back.
fn is_settled(ir: &Ir<'_>, inst: Inst) -> bool {
    let Some(access) = Access::of(ir, inst) else { return false };
    match ir.def(access.address).map(|def| *ir.data(def)) {
        Some(SlotAddress { stack_slot, .. }) if ir.is_scratch_slot(stack_slot) => access.stored.is_none(),
        _ => access.flags.readonly(),
    }
}
