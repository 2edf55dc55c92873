//! `specialize`: a fast copy of each loop that tests tags, with side exits into the original.
//!
//! In a baseline JIT every operation tests its operands and then merges with a slow path, after which nothing is known.
//! In a copy that slow paths only leave, each tag is tested once, `constants` folds the other tests, and `retype` finds
//! plain float webs.
//!
//! ```text
//! loop:  x is a float? -no-> call ..       entry: x is a float? --no--> loop    ; as it was, and it
//!        y = x * x  <-------'        =>    fast:  y = x * x                     ; comes round to entry
//!        y is a float? -no-> call ..              x = y + y
//!        x = y + y  <-------'                     jump fast
//! ```
//!
//! [`guess`] chooses the path and a [`Class`] for the values that it tests. [`build`] makes the copy, and guards that
//! establish each class. A loop with invariant trapping checks and no tags has its first iteration peeled instead.
//!
//! It is sound because the copy is exact, and a guard only chooses between the copy and the same point of the original.
//! This pass removes no test. It costs a few walks of each loop with a slow path, and the repair of SSA form. Copies may
//! add as many instructions as the function had, hottest loop first.

mod build;
mod class;
mod guess;
mod peel;

use super::Scratch;
use crate::analysis::facts::Effort;
use crate::analysis::speculation::Guarded;
use crate::analysis::tag_tests::tag_tests;
use crate::host::Inspect;
use crate::ir::{Ir, Kind};
use crate::rule::Rule;
use crate::transform::{self, Allowance, Copier, remove_dead_code};
use crate::unit::Unit;
use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{Block, Opcode};
use guess::Guess;

pub(crate) fn run(unit: &mut Unit<'_>, scratch: &mut Scratch) {
    let mut allowance = Allowance::new(&unit.ir, unit.ir.dfg.num_insts());
    let guesses = choose(unit, scratch, &mut allowance);
    let peeled = peel::choose(&unit.ir, &guesses, &mut allowance);
    let (mut copier, mut rebased) = (Copier::default(), Vec::new());
    for guess in guesses {
        if unit.journal.permits() {
            unit.journal.did(Rule::FastCopy, format_args!("{guess}"));
            rebased.extend(build::fast_copy(&mut unit.ir, &mut copier, guess));
        }
    }
    for body in peeled {
        if unit.journal.permits() {
            transform::peel(&mut unit.ir, &mut copier, &body);
            unit.journal.did(Rule::PeelLoop, format_args!("the loop at {} checks its invariants once", body[0]));
        }
    }
    if unit.journal.rewrites == 0 {
        return;
    }
    copier.repair(&mut unit.ir);
    for (param, offset) in rebased {
        class::carry_without_offset(&mut unit.ir, param, offset);
    }
    scratch.forwarder.tidy(&mut unit.ir);
    remove_dead_code(unit);
    unit.exposed_constants = true;
    unit.needs_ranges = true;
}

/// The guesses for the loops that get a copy.
fn choose(unit: &mut Unit<'_>, scratch: &mut Scratch, allowance: &mut Allowance) -> Vec<Guess> {
    let mut headers = innermost_with_tag_tests(&unit.ir);
    if headers.is_empty() {
        return Vec::new();
    }
    let ir = &unit.ir;
    headers.sort_by(|&a, &b| ir.frequency().block(b).total_cmp(&ir.frequency().block(a)));
    scratch.solver.facts.reset(ir, Effort::Ranges);
    let (guarded, mut guesses) = (Guarded::new(ir), Vec::new());
    for header in headers {
        if !ir.is_within(allowance.budget) {
            unit.journal.limit(format_args!("the loop at {header} and cooler ones are not copied"));
            break;
        }
        let guess = match refusal(ir, &guarded, header) {
            Some(reason) => Err(reason),
            None => Guess::of(ir, &mut scratch.solver.facts, header),
        };
        match guess {
            Ok(guess) if allowance.spend_on(ir, &guess.blocks) => guesses.push(guess),
            Ok(_) => {
                unit.journal.declined(format_args!("the loop at {header} is not copied: the function has grown enough"))
            }
            Err(reason) => unit.journal.declined(format_args!("the loop at {header} is not copied: {reason}")),
        }
    }
    guesses
}

fn refusal(ir: &Ir<'_>, guarded: &Guarded, header: Block) -> Option<&'static str> {
    if !guarded.trusts_branches_in(header) {
        Some("it leads to a Spectre guard, so nothing may be learnt from its branches")
    } else if !Copier::can_copy_loop(ir, header) {
        Some("it has a second entry, or a handler whose address is taken")
    } else if ir.frequency().is_cold(header) {
        Some("it is cold")
    } else {
        None
    }
}

/// The loops with a tag test in front of a slow call, and no such loop inside them.
fn innermost_with_tag_tests(ir: &Ir<'_>) -> Vec<Block> {
    let loops = ir.loops();
    let mut has_test = EntitySet::new();
    for call in ir.unordered(Kind::Call) {
        let block = ir.block_of(call);
        if let Some(header) = loops.innermost(block)
            && !has_test.contains(header)
            && guess::is_slow(ir, block)
            && is_behind_tag_test(ir, block)
        {
            has_test.insert(header);
        }
    }
    let (mut chosen, mut holds_another) = (Vec::new(), EntitySet::new());
    for &header in loops.headers.iter().rev() {
        if has_test.contains(header) && !holds_another.contains(header) {
            chosen.push(header);
        }
        if has_test.contains(header) || holds_another.contains(header) {
            holds_another.extend(loops.parent(header));
        }
    }
    chosen
}

fn is_behind_tag_test(ir: &Ir<'_>, mut block: Block) -> bool {
    const LOOK_BEHIND: usize = 4;
    for _ in 0..LOOK_BEHIND {
        match *ir.incoming(block) {
            [edge] if guess::is_slow(ir, ir[edge].from) => block = ir[edge].from,
            _ => break,
        }
    }
    ir.incoming(block).iter().take(LOOK_BEHIND).any(|&edge| {
        let branch = ir[edge].branch;
        ir.opcode(branch) == Opcode::Brif && !tag_tests(ir, ir.arg(branch, 0)).is_empty()
    })
}
