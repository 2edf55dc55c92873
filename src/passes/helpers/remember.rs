//! Memoisation: a loop makes an invariant pure call once, where it stands, and remembers its results.

use super::pure::pure_calls;
use crate::analysis::invariance::{HOIST_LIMIT, is_made_outside};
use crate::analysis::speculation::Guarded;
use crate::host::{Flags, Inspect};
use crate::ir::{Guess, Ir};
use crate::machine::Bank;
use crate::rule::Rule;
use crate::unit::Unit;
use cranelift_codegen::entity::{EntitySet, SecondaryMap};
use cranelift_codegen::ir::{Block, Inst, Type, types};

/// Remembering costs each entry a store and a jump out of line, which a second iteration repays.
const FEWEST_TRIPS: f64 = 2.0;
/// Each costs a few bytes of the frame.
const MOST_REMEMBERED: usize = 32;
/// Without counts. In a loop that ran once, four calls of a trivial helper lost 7%, and eight 23%.
const MOST_IN_SHORT_LOOP: usize = 3;
/// Room in a slot for any one result.
const CELL: u32 = 16;

/// A call whose results the loop at `header` remembers, until `entry` runs again.
struct Memo {
    call: Inst,
    header: Block,
    entry: Inst,
    frequency: f64,
    is_counted: bool,
}

pub(super) fn run(unit: &mut Unit<'_>) {
    if unit.ruled_out.large_slots || pure_calls(&unit.ir).is_empty() {
        return;
    }
    let (ir, loops, mut plans, mut fixed) = (&unit.ir, unit.ir.loops(), Vec::new(), EntitySet::new());
    // On a mispredicted path, a guard would be given the results that an earlier entry had.
    let guarded = Guarded::new(ir);
    for call in pure_calls(ir) {
        let block = ir.block_of(call);
        let floats = |inst| ir.floats_freely(inst) || fixed.contains(inst);
        let is_left = |&header: &Block| {
            loops.is_natural(header)
                && ir.args(call).all(|arg| is_made_outside(ir, loops, header, arg, floats) == Some(true))
        };
        let Some(header) = loops.nest(block).take(HOIST_LIMIT).take_while(is_left).last() else { continue };
        fixed.insert(call);
        let before = ir.dominators().idom(header).expect("the entry block heads no loop");
        let is_repeated = match ir.count(block) {
            Some(_) => ir.heat().block(block) >= FEWEST_TRIPS * ir.heat().block(before),
            None => ir.is_in_every_iteration(block) == Some(true),
        };
        let has_registers = ir.results(call).iter().all(|&result| Bank::of(ir.ty(result)).is_some());
        if is_repeated
            && has_registers
            && !guarded.leads_to_guard(block)
            && !ir.heat().is_cold(block)
            && !ir.is_pinned(block)
        {
            plans.push(Memo {
                call,
                header,
                entry: ir.terminator(before),
                frequency: ir.heat().block(block),
                is_counted: ir.count(block).is_some(),
            });
        }
    }
    let Some(pointer) = unit.target.pointer else { return };
    plans.sort_by(|a, b| b.frequency.total_cmp(&a.frequency));
    let mut guessed = SecondaryMap::<Block, usize>::new();
    plans.retain(|plan| {
        guessed[plan.header] += usize::from(!plan.is_counted);
        plan.is_counted || guessed[plan.header] <= MOST_IN_SHORT_LOOP
    });
    plans.truncate(MOST_REMEMBERED);
    for Memo { call, header, entry, is_counted, .. } in plans {
        if unit.journal.permits() {
            remember(&mut unit.ir, pointer, call, entry);
            // The loop may well run once for each entry, and would pay for the jump out of line every time.
            let block = unit.ir.block_of(call);
            if is_counted {
                unit.ir.set_cold(block)
            } else {
                unit.ir.set_guess(block, Guess::AvoidableCall)
            }
            unit.journal
                .at(header)
                .did(Rule::RememberCall, format_args!("the loop at {header} makes a pure call only once"));
        }
    }
}

/// A slot holds whether the call has been made since `entry`, and then its results. `slots` makes values of those.
fn remember(ir: &mut Ir<'_>, pointer: Type, call: Inst, entry: Inst) {
    let (slot, home, results) = (ir.new_helper_slot(0), ir.block_of(call), ir.results(call).to_vec());
    let flag = CELL * results.len() as u32;
    ir.reserve_in_slot(slot, flag, types::I8);
    let mut at = ir.before(entry);
    let (address, no) = (at.slot_address(pointer, slot), at.constant(types::I8, 0));
    at.store(Flags::TRUSTED, no, address, flag as i32);

    let first = ir.split_block(call);
    let rest = ir.split_block(ir.layout.next_inst(call).expect("a call ends no block"));
    ir.set_restart(call);
    for (offset, &result) in (0..).step_by(CELL as usize).zip(&results) {
        let ty = ir.ty(result);
        ir.reserve_in_slot(slot, offset, ty);
        let remembered = ir.before(ir.first_inst(rest)).load(ty, Flags::TRUSTED, address, offset as i32);
        ir.replace_uses(result, remembered);
        ir.after(call).store(Flags::TRUSTED, result, address, offset as i32);
    }
    let mut at = ir.after(call);
    let yes = at.constant(types::I8, 1);
    at.store(Flags::TRUSTED, yes, address, flag as i32);

    ir.erase(ir.terminator(home));
    let mut at = ir.at_end(home, call);
    let is_known = at.load(types::I8, Flags::TRUSTED, address, flag as i32);
    at.brif(is_known, [(rest, &[]), (first, &[])]);
}
