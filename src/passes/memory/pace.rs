//! Has a loop's own counter say when its checkpoint is due, so that the checkpoint needs none.
//!
//! Where the loop is tested at its bottom, one test then serves for both, and the checkpoint costs nothing.
//!
//! ```text
//!     brif v2 < v0, block2, block4                 brif v2 < v5, block1(v2, v5), block2    ; v5 = min(v0, v1 + PERIOD)
//! block2:                                 =>   block2:
//!     brif v3 > 0, block1(v2, ..), block3          brif v2 < v0, block3, block4
//! ```
//!
//! It is sound because the new test implies the old one, which is made wherever the new one fails.

use crate::analysis::induction::{self, Induction};
use crate::host::{Inspect, limits, ones};
use crate::ir::{Edge, Ir};
use crate::rule::Rule;
use crate::transform::checkpoint::{self, PERIOD};
use crate::transform::remove_unneeded_values;
use crate::unit::Unit;
use cranelift_codegen::ir::condcodes::{CondCode, IntCC};
use cranelift_codegen::ir::{InstructionData, Opcode, Value};

/// A step of more bits than this would move the period out of a 32-bit counter, or out of an immediate.
const STEP_BITS: u32 = 16;

/// The loop goes on while `tested condition bound`.
#[derive(Clone, Copy)]
struct Exit {
    /// The edge by which it does so, into the checkpoint's test.
    edge: Edge,
    counter: Induction,
    /// The counter's parameter or its next value.
    tested: Value,
    condition: IntCC,
    /// `None` for zero.
    bound: Option<Value>,
}

pub(crate) fn run(unit: &mut Unit<'_>) {
    let (ir, mut plans) = (&unit.ir, Vec::new());
    for &header in &ir.loops().headers {
        let counted = ir.incoming(header).iter().find(|&&edge| checkpoint::is_counted(ir, edge));
        let Some(&back_edge) = counted else { continue };
        let branch = ir[back_edge].branch;
        // Two that took turns would each start the other's period again.
        let checkpoints = ir.loops().body(header).iter().filter(|&&block| ir.is_checkpoint(ir.terminator(block)));
        if checkpoints.count() != 1
            || ir.opcode(branch) != Opcode::Brif
            || ir[back_edge].slot != 0
            || !ir.retreats(back_edge)
            || !ir.params(header).all(|param| ir.is_free_param(param))
            || !limits::has_room_for_params(ir, header, 1)
        {
            continue;
        }
        let left = ir.def_by(ir.arg(branch, 0), Opcode::Icmp).map(|test| ir.arg(test, 0));
        let counters: Vec<Induction> = induction::along(ir, back_edge)
            .filter(|counter| Some(counter.next) != left && counter.step.unsigned_abs() < 1 << STEP_BITS)
            .collect();
        if let Some(&first) = counters.first() {
            plans.push((back_edge, period_of(ir, back_edge, left), first, exit_before(ir, back_edge, &counters)));
        }
    }
    plans.retain(|_| unit.journal.permits());
    for &(back_edge, period, counter, exit) in &plans {
        let (branch, ir) = (unit.ir[back_edge].branch, &mut unit.ir);
        let goes_on = match exit {
            Some(exit) => share_test(ir, back_edge, exit, period),
            None => {
                let stride = (counter.step * i64::from(period)) as u128 & ones(ir.ty(counter.param).bits());
                let limit = add_limit(ir, back_edge, counter, |ir, edge, start| {
                    ir.before(ir[edge].branch).binary_with(Opcode::Iadd, start, stride)
                });
                ir.before(branch).icmp(IntCC::NotEqual, counter.next, limit)
            }
        };
        ir.set_operand(branch, 0, goes_on);
        unit.journal.count(Rule::PaceCheckpoint);
    }
    if !plans.is_empty() {
        remove_unneeded_values(unit);
    }
}

/// The iterations from one checkpoint to the next. A loop that starts with fewer `left` has a peeled one in front.
fn period_of(ir: &Ir<'_>, back_edge: Edge, left: Option<Value>) -> u32 {
    let starts_full =
        |param| ir.inputs(param).any(|(_, input)| input.and_then(|input| ir.literal(input)) == Some(PERIOD.into()));
    let mut counters = induction::along(ir, back_edge);
    if counters.any(|counter| Some(counter.next) == left && starts_full(counter.param)) { PERIOD } else { PERIOD - 1 }
}

/// The test of a counter that comes just before the checkpoint's.
fn exit_before(ir: &Ir<'_>, back_edge: Edge, counters: &[Induction]) -> Option<Exit> {
    let (header, test) = (ir[back_edge].to, ir[back_edge].from);
    let &[edge] = ir.incoming(test) else { return None };
    let leaves = !ir.loops().contains(header, ir[ir.other_arm(edge)?].to);
    if !leaves
        || test == header
        || !ir.insts(test).rev().skip(1).all(|inst| ir.is_pure(inst))
        || ir.params(ir[ir.other_arm(back_edge)?].to).next().is_some()
    {
        return None;
    }
    let value = ir.unextended(ir.arg(ir[edge].branch, 0));
    let counter_of = |tested: Value| counters.iter().find(|counter| [counter.param, counter.next].contains(&tested));
    let (condition, tested, bound) = match ir.def(value).map(|def| *ir.data(def)) {
        Some(InstructionData::IntCompare { cond, args: [a, b], .. }) if counter_of(a).is_some() => (cond, a, Some(b)),
        Some(InstructionData::IntCompare { cond, args: [a, b], .. }) => (cond.swap_args(), b, Some(a)),
        _ => (IntCC::NotEqual, value, None),
    };
    let condition = if ir[edge].slot == 0 { condition } else { condition.complement() };
    let counter = *counter_of(tested)?;
    let approaches = match condition {
        IntCC::Equal => false,
        IntCC::NotEqual => counter.step.unsigned_abs() == 1,
        _ => rises_to_bound(condition) == (counter.step > 0),
    };
    let is_fixed = |bound: Value| match ir.as_param(bound) {
        Some((home, index)) if home == header => ir.edge_arg(back_edge, index) == Some(bound),
        _ => {
            ir.is_literal(bound)
                || ir.dominators().dominates(ir.def_block(bound), header) && ir.def_block(bound) != header
        }
    };
    (approaches && bound.is_none_or(is_fixed)).then_some(Exit { edge, counter, tested, condition, bound })
}

fn rises_to_bound(condition: IntCC) -> bool {
    matches!(condition.unsigned(), IntCC::UnsignedLessThan | IntCC::UnsignedLessThanOrEqual)
}

/// Gives the loop a parameter that stays the same along its back edge. On any other edge, `first` makes it from what
/// the counter starts with there.
fn add_limit(
    ir: &mut Ir<'_>,
    back_edge: Edge,
    counter: Induction,
    first: impl Fn(&mut Ir<'_>, Edge, Value) -> Value,
) -> Value {
    let header = ir[back_edge].to;
    let limit = ir.append_param(header, ir.ty(counter.param));
    let (_, position) = ir.as_param(limit).expect("it is a parameter");
    for edge in ir.incoming(header).to_vec() {
        let start = ir.edge_arg(edge, counter.index).expect("the parameter is free");
        let passed = if edge == back_edge { limit } else { first(ir, edge, start) };
        ir.set_use(ir.arg_use(edge, position), passed);
    }
    limit
}

/// Moves the loop's test behind the checkpoint's, and returns a condition that stands for both.
fn share_test(ir: &mut Ir<'_>, back_edge: Edge, exit: Exit, period: u32) -> Value {
    let (branch, old_branch) = (ir[back_edge].branch, ir[exit.edge].branch);
    let limit = add_limit(ir, back_edge, exit.counter, |ir, edge, start| first_limit(ir, edge, start, exit, period));
    let goes_on = ir.before(branch).icmp(exit.condition, exit.tested, limit);
    let [to_visit, to_exit] = [back_edge, exit.edge].map(|edge| ir.other_arm(edge).expect("it is a `brif`"));
    let exit_args: Vec<Value> = ir.edge_args(to_exit).flatten().collect();
    let mut arms = [(ir[to_visit].to, &[][..]), (ir[to_exit].to, &exit_args[..])];
    arms.rotate_left(ir[exit.edge].slot as usize);
    let (retest, condition) = (ir.new_block(ir[back_edge].from, ir[back_edge].from), ir.arg(old_branch, 0));
    ir.at_end(retest, old_branch).brif(condition, arms);
    if let (Some(stays), Some(leaves)) = (ir.edge_count(exit.edge), ir.edge_count(to_exit)) {
        let (visits, to_fence) = (stays / f64::from(period), ir.edge_from(retest, ir[exit.edge].slot));
        ir.set_odds(back_edge, stays - visits, visits + leaves);
        ir.set_odds(to_fence, visits, leaves);
    }
    ir.redirect(to_visit, retest);
    ir.jump_instead(exit.edge);
    goes_on
}

/// The bound, or where the counter will be after a period if that comes first, for a run that starts along `edge`.
fn first_limit(ir: &mut Ir<'_>, edge: Edge, start: Value, exit: Exit, period: u32) -> Value {
    let (Exit { counter, condition, .. }, ty) = (exit, ir.ty(exit.tested));
    let bound = bound_on(ir, edge, exit);
    let mut at = ir.before(ir[edge].branch);
    let lead = if exit.tested == counter.next { counter.step } else { 0 };
    let first = at.binary_with(Opcode::Iadd, start, lead as u128 & ones(ty.bits()));
    let (low, high, towards) =
        if counter.step > 0 { (first, bound, Opcode::Iadd) } else { (bound, first, Opcode::Isub) };
    // A test that lets the limit itself pass gives one iteration more.
    let is_inclusive =
        matches!(condition.unsigned(), IntCC::UnsignedLessThanOrEqual | IntCC::UnsignedGreaterThanOrEqual);
    let stride = u128::from(u64::from(period - 1 - u32::from(is_inclusive)) * counter.step.unsigned_abs());
    // A limit that wraps round lies behind the counter, and only brings the checkpoints early. So a counter that is
    // seldom near the end of its type spares each entry the clamp.
    let falls_to_zero = counter.step < 0 && condition == condition.unsigned();
    let last = if condition != IntCC::NotEqual && ty.bits() >= 32 && !falls_to_zero {
        at.binary_with(towards, first, stride)
    } else {
        let distance = at.binary(Opcode::Isub, high, low);
        let stride = at.binary_with(Opcode::Umin, distance, stride);
        at.binary(towards, first, stride)
    };
    if condition == IntCC::NotEqual {
        return last;
    }
    let (all, step) = (ones(ty.bits()), u128::from(counter.step.unsigned_abs()));
    let (nearer, last_safe) = match (rises_to_bound(condition), condition == condition.unsigned()) {
        (true, true) => (Opcode::Umin, all - step),
        (true, false) => (Opcode::Smin, all / 2 - step),
        (false, true) => (Opcode::Umax, step),
        (false, false) => (Opcode::Smax, all / 2 + 1 + step),
    };
    // The counter may start beyond its bound.
    let limit = at.binary(nearer, bound, last);
    // It could also wrap round without ever passing a limit at the end of its type.
    if step > 1 || is_inclusive { at.binary_with(nearer, limit, last_safe) } else { limit }
}

/// The loop's bound, as a value that is available on an edge into it.
fn bound_on(ir: &mut Ir<'_>, edge: Edge, exit: Exit) -> Value {
    let (branch, ty) = (ir[edge].branch, ir.ty(exit.tested));
    let Some(bound) = exit.bound else { return ir.before(branch).constant(ty, 0) };
    match (ir.literal(bound), ir.as_param(bound)) {
        (Some(bits), _) => ir.before(branch).constant(ty, bits),
        (_, Some((home, index))) if home == ir[edge].to => ir.edge_arg(edge, index).expect("the parameter is free"),
        _ => bound,
    }
}
