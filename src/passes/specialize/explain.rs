//! Says what a fast copy assumes: the class of each guarded value, and each branch that it leaves by.

use super::class::Class;
use super::extent::describe;
use super::plan::Plan;
use crate::rule::Rule;
use crate::summary::Kind;
use crate::unit::Unit;
use cranelift_codegen::ir::Value;
use std::fmt;

fn guards(plan: &Plan) -> impl Iterator<Item = (Value, Class)> {
    plan.on_entry.iter().copied().chain(plan.within.iter().map(|&(_, value, class)| (value, class)))
}

pub(super) fn copy(unit: &mut Unit<'_>, plan: &Plan) {
    let classes = fmt::from_fn(|f| guards(plan).try_for_each(|(value, class)| write!(f, ", where {value} is {class}")));
    unit.journal.at(plan.start).did(
        if plan.is_loop { Rule::FastCopy } else { Rule::FastStretch },
        format_args!(
            "{} gets a fast copy of {} blocks{classes}",
            describe(plan.start, plan.is_loop),
            plan.blocks.len()
        ),
    );
    if !unit.journal.is_read() {
        return;
    }
    let ir = &unit.ir;
    for (value, class) in guards(plan) {
        unit.journal.at(plan.start).note(|| Kind::Guard(ir.original_value(value), class.to_string()));
    }
    for edge in plan.blocks.iter().flat_map(|&block| ir.outgoing(block)) {
        // A guard stands for an exit that it rules out, and `cold-blocks` has spoken of its own guesses.
        let (from, to) = (ir[edge].from, ir[edge].to);
        if plan.side_exits.contains(&edge) && !plan.impossible.contains(&edge) && !ir.is_out_of_line(to) {
            let [from, to] = [from, to].map(|block| ir.original_block(block));
            unit.journal.plans(format_args!("the copy is left where {from} goes to {to}"));
            unit.journal.at(from).note(|| Kind::Exit(from, to));
        }
    }
}
