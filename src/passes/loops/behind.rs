//! Carries a counter one step behind, where it would otherwise cost the back edge a move and a jump.
//!
//! Cranelift computes a branch's condition before its arguments. If an argument needs the counter, its old and new values
//! are live at once.
//!
//! ```text
//! block1(v1, v2):                          block1(v1, v5):                 ; v5 starts one lower
//!     v3 = bxor v1, v2                         v2 = iadd v5, 1
//!     v4 = iadd v2, 1               =>         v3 = bxor v1, v2
//!     brif v4 != v0, block1(v3, v4), ..        brif v2 != v0 - 1, block1(v3, v2), ..
//! ```
//!
//! It is sound because sums wrap. An ordered test is moved only if the counter's constant start shows that it cannot.

use crate::analysis::induction::{self, Induction};
use crate::analysis::invariance::is_invariant;
use crate::eval::signed;
use crate::eval::transfer::is_signed;
use crate::host::{Inspect, Set};
use crate::ir::{Edge, Ir, Use};
use crate::machine::Target;
use crate::rule::Rule;
use crate::unit::Unit;
use cranelift_codegen::ir::condcodes::{CondCode, IntCC};
use cranelift_codegen::ir::{Inst, InstructionData, Opcode, Value};

/// A move and a jump are under 3% of a loop that computes its arguments from more values.
const SEARCH_LIMIT: usize = 64;

/// The back edge is taken or not by `counter.next condition bound`.
struct Plan {
    back_edge: Edge,
    counter: Induction,
    condition: IntCC,
    /// The comparison and the position of the bound in it, since another plan may change that operand. `None` for zero.
    bound: Option<(Inst, usize)>,
    /// Whether both sides can have the step taken off.
    can_shift: bool,
}

pub(crate) fn run(unit: &mut Unit<'_>) {
    let ir = &unit.ir;
    let warm = ir.loops().headers.iter().filter(|&&header| !ir.heat().is_cold(header));
    let back_edges = warm.flat_map(|&header| ir.back_edges(header).into_iter().take(1));
    let plans: Vec<Plan> = back_edges.filter_map(|edge| Plan::new(ir, unit.target, edge)).collect();
    for plan in plans {
        if unit.journal.permits() {
            plan.carry_out(&mut unit.ir);
            unit.journal.count(Rule::CounterBehind);
        }
    }
}

impl Plan {
    fn new(ir: &Ir<'_>, target: &Target, back_edge: Edge) -> Option<Self> {
        let (header, branch) = (ir[back_edge].to, ir[back_edge].branch);
        if ir.opcode(branch) != Opcode::Brif {
            return None;
        }
        let tested = ir.unextended(ir.arg(branch, 0));
        let counter_of = |value| induction::along(ir, back_edge).find(|counter| counter.next == value);
        let (counter, condition, bound) = match ir.def(tested).map(|def| (def, *ir.data(def))) {
            Some((def, InstructionData::IntCompare { cond, args: [a, b], .. })) => match counter_of(a) {
                Some(counter) => (counter, cond, Some((def, 1))),
                None => (counter_of(b)?, cond.swap_args(), Some((def, 0))),
            },
            _ => (counter_of(tested)?, IntCC::NotEqual, None),
        };
        let mut plan = Self { back_edge, counter, condition, bound, can_shift: false };
        if !ir.is_free_param(counter.param) || !ir.loops().is_natural(header) || !plan.needs_move(ir, target) {
            return None;
        }
        plan.can_shift = match condition {
            IntCC::Equal | IntCC::NotEqual => plan.bound(ir).is_none_or(|bound| is_invariant(ir, header, bound)),
            _ => plan.never_wraps(ir).unwrap_or(false),
        };
        Some(plan)
    }

    fn bound(&self, ir: &Ir<'_>) -> Option<Value> {
        self.bound.map(|(compare, position)| ir.arg(compare, position))
    }

    /// Whether an argument is computed from the old value, and nothing needs the new one but the branch.
    fn needs_move(&self, ir: &Ir<'_>, target: &Target) -> bool {
        let (header, Induction { param, next, .. }) = (ir[self.back_edge].to, self.counter);
        let (mut pending, mut seen): (Vec<Value>, _) =
            (ir.edge_args(self.back_edge).flatten().collect(), Set::default());
        let mut reads_old = false;
        pending.retain(|&arg| arg != next && ir.def(arg).is_some());
        while let Some(value) = pending.pop() {
            if value == next || seen.len() == SEARCH_LIMIT {
                return false;
            }
            reads_old |= value == param;
            let Some(def) = ir.def(value).filter(|&def| ir.loops().contains(header, ir.block_of(def))) else {
                continue;
            };
            // What an effect of the loop reads has been computed by then.
            let is_late = |user: Use| {
                ir.is_pure(user.inst)
                    || ir.param_fed_by(user).is_some()
                    || !ir.loops().contains(header, ir.block_of(user.inst))
            };
            let is_merged = || ir.sole_use(value).is_some_and(|user| target.merges_load(ir, value, user.inst));
            if (ir.is_pure(def) || is_merged()) && seen.insert(value) && ir.uses(value).take(SEARCH_LIMIT).all(is_late)
            {
                pending.extend(ir.args(def));
            }
        }
        reads_old
    }

    fn never_wraps(&self, ir: &Ir<'_>) -> Option<bool> {
        let (header, Induction { index, step, param, .. }) = (ir[self.back_edge].to, self.counter);
        let (bits, is_signed) = (ir.ty(param).bits(), is_signed(self.condition));
        let number =
            |value| ir.literal(value).map(|literal| if is_signed { signed(literal, bits) } else { literal as i128 });
        let (start, bound) = (number(ir.edge_arg(ir.only_entry(header)?, index)?)?, number(self.bound(ir)?)?);
        let least = if is_signed { -1 << (bits - 1) } else { 0 };
        let fits = |number: i128| (least..least + (1 << bits)).contains(&number);
        let goes_on = if ir[self.back_edge].slot == 0 { self.condition } else { self.condition.complement() };
        let rises = matches!(goes_on.unsigned(), IntCC::UnsignedLessThan | IntCC::UnsignedLessThanOrEqual);
        let step = i128::from(step);
        Some(
            ir.incoming(header).len() == 2
                && rises == (step > 0)
                && [start + step, bound + step, bound - step].into_iter().all(fits),
        )
    }

    fn carry_out(&self, ir: &mut Ir<'_>) {
        let (header, branch) = (ir[self.back_edge].to, ir[self.back_edge].branch);
        let Induction { param, index, step, .. } = self.counter;
        let readers: Vec<_> = ir.uses(param).collect();
        let mut at = ir.before(ir.first_inst(header));
        let own = at.binary_with(Opcode::Iadd, param, step as u128);
        // Cranelift would fold the step into a sum or an address, and so read the parameter late after all.
        let own = at.shield(own);
        for reader in readers {
            ir.set_use(reader, own);
        }
        ir.move_labels(param, own);
        for edge in ir.incoming(header).to_vec() {
            let passed = ir.edge_arg(edge, index).expect("the parameter is free");
            let behind = if edge == self.back_edge {
                own
            } else {
                ir.before(ir[edge].branch).binary_with(Opcode::Isub, passed, step as u128)
            };
            ir.set_use(ir.arg_use(edge, index), behind);
        }
        if self.can_shift {
            let ty = ir.ty(param);
            let mut at = ir.before(branch);
            let bound = self.bound(at.ir).unwrap_or_else(|| at.constant(ty, 0));
            let is_constant = at.ir.is_literal(bound);
            let bound = at.binary_with(Opcode::Isub, bound, step as u128);
            // Cranelift would make the difference again in each iteration.
            let bound = if is_constant { bound } else { at.shield(bound) };
            let test = at.icmp(self.condition, own, bound);
            ir.set_operand(branch, 0, test);
        }
    }
}
