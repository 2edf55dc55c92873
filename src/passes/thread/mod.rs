//! `thread`: an edge that decides the next branch goes straight to that branch's target.
//!
//! A boolean that passes through a block parameter is tested again. Some compilers, Go's among them, write every jump
//! as a constant and a return to one `br_table`, so that Cranelift sees no loop but that one.
//!
//! ```text
//!     jump block1(v2)    ; v2 is 1                jump block3
//! block1(v3: i32):                       =>
//!     br_table v3, block4, [block2, block3]
//! ```
//!
//! The block in between is copied for each target. A loop header is bypassed only if every edge that comes round to it
//! is decided, and [`natural`] then gives each new loop one entry.
//!
//! It is sound because each copy does what the block did on that edge. It costs a look at each merge that ends in a
//! branch, and the repair of SSA form. Copies add at most an eighth to the function, and cold ones as much again as the
//! loops that they lead into.

mod decide;
mod natural;

use super::Scratch;
use crate::analysis::speculation::Guarded;
use crate::host::{Inspect, is_call};
use crate::ir::{Ir, Kind};
use crate::rule::Rule;
use crate::transform::{Allowance, Copier, Copies};
use crate::unit::Unit;
use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{Block, Opcode};
use decide::Decided;

/// The most instructions, other than constants, that a copied block may have.
const LARGEST_COPY: usize = 8;
/// Copies may add one instruction for this many, and a few to any function.
const GROWTH_DIVISOR: usize = 8;
const GROWTH_FLOOR: usize = 64;
/// A copy can decide the branch after it in turn.
const ROUNDS: usize = 3;

/// Bypasses the loop headers that only dispatch. The passes that look for loops need that done first.
pub(crate) fn dispatch_loops(unit: &mut Unit<'_>, scratch: &mut Scratch) {
    let ir = &unit.ir;
    let mut allowance = allowance(ir);
    let (guarded, mut plans, mut planned) = (Guarded::new(ir), Vec::new(), EntitySet::new());
    for &header in &ir.loops().headers {
        // Exposing one header's edges replaces branches, which must not be in another's plan.
        if is_candidate(ir, header)
            && !ir.predecessors(header).any(|from| planned.contains(from))
            && !planned.contains(header)
            && let Some(ways) = decide::dispatch(ir, &guarded, header)
            && !decide::joins_entries(ir, header, &ways)
            && allowance.spend_arguments(decide::relayed_arguments(ir, header, &ways))
            && allowance
                .spend(ir, &Copies::new(&[header], ways.len().min(ir.outgoing(header).len()) * size(ir, header)))
        {
            planned.extend(ir.predecessors(header).chain([header]));
            plans.push((header, ways));
        }
    }
    if plans.is_empty() || !unit.journal.permits() {
        return;
    }
    let mut copier = Copier::default();
    for (header, ways) in plans {
        let decided = decide::expose(&mut unit.ir, &guarded, header, &ways);
        copy_for_each_target(unit, &mut copier, header, decided);
        natural::test_first_entry_first(&mut unit.ir, &mut copier, header);
    }
    copier.finish(unit, &mut scratch.forwarder);
    natural::loops(unit, scratch);
    // A dispatch leaves each loop's test at its top, with a jump back to it.
    let mut headers = unit.ir.loops().headers.clone();
    headers.retain(|&header| size(&unit.ir, header) <= LARGEST_COPY);
    crate::transform::rotate(unit, &mut scratch.forwarder, headers, self::allowance(&unit.ir));
}

pub(crate) fn merges(unit: &mut Unit<'_>, scratch: &mut Scratch) {
    let mut allowance = allowance(&unit.ir);
    for select in unit.ir.all(Kind::BoxedCondition) {
        decide::test_condition_of_select(unit, select);
    }
    for _ in 0..ROUNDS {
        let ir = &unit.ir;
        let (guarded, mut plans) = (Guarded::new(ir), Vec::new());
        for &block in ir.blocks() {
            if is_candidate(ir, block) && !ir.loops().is_header(block) && !ir.heat().is_cold(block) {
                let decided = decide::warm_edges(ir, &guarded, block);
                if !decided.is_empty()
                    && allowance.spend(
                        ir,
                        &Copies::new(&[block], decided.len().min(ir.outgoing(block).len()) * size(ir, block)),
                    )
                {
                    plans.push((block, decided));
                }
            }
        }
        plans.retain(|_| unit.journal.permits());
        if plans.is_empty() {
            return;
        }
        let mut copier = Copier::default();
        for (block, decided) in plans {
            copy_for_each_target(unit, &mut copier, block, decided);
        }
        copier.finish(unit, &mut scratch.forwarder);
    }
}

fn allowance(ir: &Ir<'_>) -> Allowance {
    Allowance::new(ir, GROWTH_FLOOR + ir.size() / GROWTH_DIVISOR)
}

/// A small merge that ends in a branch on its parameters.
fn is_candidate(ir: &Ir<'_>, block: Block) -> bool {
    ir.incoming(block).len() > 1
        && ir.outgoing(block).len() > 1
        && ir.params(block).next().is_some()
        && decide::tested_param(ir, block).is_some()
        && Copier::can_copy(ir, block)
        && size(ir, block) <= LARGEST_COPY
}

/// The instructions before the branch that cost anything. A call or a long block is too large. So is a division, since
/// Cranelift could no longer merge a later one with it.
fn size(ir: &Ir<'_>, block: Block) -> usize {
    let mut size = 0;
    for (count, inst) in ir.insts(block).rev().skip(1).enumerate() {
        let divides = matches!(ir.opcode(inst), Opcode::Udiv | Opcode::Sdiv | Opcode::Urem | Opcode::Srem);
        if is_call(ir.opcode(inst)) || divides || ir.is_of_kind(inst, Kind::Division) || count > 4 * LARGEST_COPY {
            return usize::MAX;
        }
        size += usize::from(ir.inst_literal(inst).is_none());
    }
    size
}

fn copy_for_each_target(unit: &mut Unit<'_>, copier: &mut Copier, block: Block, mut decided: Vec<Decided>) {
    decided.sort_by_key(|decided| (decided.target, decided.edge));
    for group in decided.chunk_by(|a, b| a.target == b.target) {
        let copy = copier.copy_along(&mut unit.ir, group[0].target);
        for decided in group {
            unit.ir.redirect(decided.edge, copy);
        }
    }
    unit.journal.plans(format_args!("{} edges into {block} go straight to where it would send them", decided.len()));
    unit.journal.count_many(Rule::ThreadEdge, decided.len());
    unit.journal.at(block).credit(Rule::ThreadEdge, decided.len());
}
